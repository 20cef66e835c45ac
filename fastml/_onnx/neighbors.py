"""The exporters of the models that predict by the nearest rows, centres or prototypes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._onnx.answers import Answers, exports, labels_of, refuse
from fastml._onnx.functions import (
    manhattan_distances,
    one_hot,
    rows_of,
    sqrt,
    squared_distances,
    where,
)
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, conformed
from fastml._onnx.trees import by_output_probabilities
from fastml.cluster import LVQ
from fastml.cluster._centroids import BaseKMeans
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor, KNeighborsTransformer
from fastml.neural_network import SelfOrganizingMap
from fastml_kernels.distance.metrics import Chebyshev, Euclidean, Manhattan
from fastml_kernels.runtime.arrays import Floats, dense

# The rows beyond the k nearest that are ranked again, since rounding may have misplaced them.
N_SPARE_CANDIDATES = 64
# Multiplying by this splits a float64 into two halves, whose products are exact (Veltkamp).
SPLITTER = 2.0**27 + 1


def _add_square(total: Tensor, x: Tensor) -> Tensor:
    """Return total + x² rounded once, as by a fused multiply-add, which ONNX lacks.

    The rounding errors of the square (Dekker) and of the sum (Knuth) are found, and added back.
    """
    scaled = x * SPLITTER
    high = scaled - (scaled - x)
    low = x - high
    square = x * x
    square_error = high * high - square + 2 * high * low + low * low
    rounded = total + square
    added = rounded - total
    sum_error = (total - (rounded - added)) + (square - added)
    return rounded + (sum_error + square_error)


def _chebyshev_distances(X: Tensor, points: Floats) -> Tensor:
    return abs(X.expand_dims(1) - points).max(axis=2)


# For each metric: all the reduced distances but for rounding, and the step of the metric's kernel.
METRICS: dict[type, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    Euclidean: (squared_distances, _add_square),
    Manhattan: (manhattan_distances, lambda total, x: total + abs(x)),
    Chebyshev: (_chebyshev_distances, lambda total, x: total.apply("Max", abs(x))),
}


def nearest_rows(model: Any, X: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return each sample's k nearest rows, and the distances to them. Call it on blocks.

    On decimal data many distances are equal but for rounding, which then chooses the neighbours.
    So those of the candidates are computed again, feature by feature as the model does.
    """
    if type(model._strategy) not in METRICS or not isinstance(model.effective_metric_, str):
        advice = (
            "Use the Euclidean, Manhattan or Chebyshev metric, without weights. "
            "After a Normalizer, the Euclidean one ranks rows as the cosine does."
        )
        refuse(model, f"the metric {model.effective_metric_!r} has no graph", advice)
    distances_to, step = METRICS[type(model._strategy)]
    points = X.like(dense(model._fit_X))
    n_candidates = min(model.n_samples_fit_, k + N_SPARE_CANDIDATES)
    rough, candidates = distances_to(X, points).smallest(n_candidates)
    candidates = candidates.smallest(n_candidates)[0]  # ties then go to the first row
    differences = X.expand_dims(1) - points.take(candidates, axis=0)
    exact = X.graph.fold(step, rough * 0, differences.transpose(2, 0, 1))
    reduced, nearest = exact.smallest(k)
    rows = candidates.apply("GatherElements", nearest, axis=1)
    return rows, sqrt(reduced) if model._strategy.power == 2 else reduced


def _neighbours_and_weights(model: Any, X: Tensor) -> tuple[Tensor, Tensor]:
    """Return each sample's k nearest rows, and their weights."""
    rows, distances = nearest_rows(model, X, model.n_neighbors)
    if model.weights != "distance":
        return rows, distances * 0 + 1
    smallest = distances.take([0], axis=1)
    return rows, where(distances > smallest, smallest / distances, 1)


def _neighbour_means(model: Any, table: Table, values_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the weighted mean of `values_of(rows)`, which is (n_samples, k, n_values)."""
    if callable(model.weights):
        refuse(model, "its weights are a Python function", "Use 'uniform' or 'distance'.")

    def of_block(block: Tensor) -> Tensor:
        rows, weights = _neighbours_and_weights(model, block)
        sums = (values_of(rows) * weights.expand_dims(2)).sum(axis=1)
        return sums / weights.sum(axis=1, keepdims=True)

    X = conformed(model, table)
    return X.graph.by_blocks(of_block, X, model.n_samples_fit_ * table.width)


@exports(KNeighborsClassifier)
def _classifier(model: Any, table: Table) -> Answers:
    counts = [len(classes) for classes in model._classes]

    def indicators(rows: Tensor) -> Tensor:
        pairs = zip(model._labels.T.astype(np.int64), counts, strict=True)
        parts = [one_hot(rows_of(codes, rows), n_classes) for codes, n_classes in pairs]
        return parts[0].apply("Concat", *parts[1:], axis=2)

    means = _neighbour_means(model, table, indicators)
    columns = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    return by_output_probabilities(model, model._classes, [means.take(c, axis=1) for c in columns])


@exports(KNeighborsRegressor)
def _regressor(model: Any, table: Table) -> Answers:
    means = _neighbour_means(model, table, lambda rows: rows_of(model._targets.astype(float), rows))
    return {"predict": means.take(0, axis=1) if model._is_flat else means}


@exports(KNeighborsTransformer)
def _transformer(model: Any, table: Table) -> Answers:
    """The graph is dense, with zero where there is no edge."""
    if model.algorithm == "approximate":
        cause = "its search is approximate, and a graph would find other neighbours"
        refuse(model, cause, "Call set_params(algorithm='auto') first, to search exactly.")

    def of_block(block: Tensor) -> Tensor:
        rows, distances = nearest_rows(model, block, model._n_edges)
        no_edges = distances.take([0], axis=1) * np.zeros(model.n_samples_fit_)
        values = distances if model.mode == "distance" else distances * 0 + 1
        return no_edges.apply("ScatterElements", rows, values, axis=1)

    X = conformed(model, table)
    edges = X.graph.by_blocks(of_block, X, model.n_samples_fit_ * table.width)
    return {"transform": Table.of(edges, model.n_samples_fit_)}


def _by_nearest(model: Any, table: Table, points: Floats) -> Answers:
    """Return the number of the nearest point, and the distances to them all."""
    X = conformed(model, table)
    squares = X.graph.by_blocks(lambda block: squared_distances(block, points), X, points.size)
    distances = sqrt(squares).astype(np.result_type(table.float_dtype, points))
    return {"predict": (-squares).argmax(), "transform": Table.of(distances, len(points))}


@exports(BaseKMeans)
def _k_means(model: Any, table: Table) -> Answers:
    return _by_nearest(model, table, np.asarray(model.cluster_centers_))


@exports(SelfOrganizingMap)
def _map(model: Any, table: Table) -> Answers:
    return _by_nearest(model, table, model._codebook)


@exports(LVQ)
def _lvq(model: Any, table: Table) -> Answers:
    answers = _by_nearest(model, table, model.prototypes_)
    return answers | {"predict": labels_of(model, answers["predict"], model.prototype_labels_)}
