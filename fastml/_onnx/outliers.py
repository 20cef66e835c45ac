"""The exporters of the isolation forest and the local outlier factor."""

from typing import Any

import numpy as np

from fastml._onnx.answers import Answers, exports
from fastml._onnx.functions import exp, rows_of, where
from fastml._onnx.graph import Tensor
from fastml._onnx.neighbors import nearest_rows
from fastml._onnx.tables import Table, conformed, encoded
from fastml._onnx.tree_ensemble import sum_of_values
from fastml.ensemble import IsolationForest
from fastml.neighbors import LocalOutlierFactor
from fastml_kernels.outliers.isolation_forest import LENGTH_TOLERANCE

# A score often equals the offset, which is one of the training rows' scores. It is an inlier's, and
# must stay so though the graph adds in another order. This is relative to the offset.
TIE_TOLERANCE = 2.0**-40


def _by_scores(model: Any, scores: Tensor) -> Answers:
    decisions = scores - model.offset_
    is_outlier = decisions < -TIE_TOLERANCE * abs(model.offset_)
    return {"predict": 1 - 2 * is_outlier.astype(np.int64), "decision_function": decisions}


@exports(IsolationForest)
def _isolation_forest(model: Any, table: Table) -> Answers:
    values, trees = model._predictor().values, [member._get_tree() for member in model]
    X = encoded(model, table)  # no value is refused
    lengths = sum_of_values(X, trees, values, model._member_columns()).take(0, axis=1)
    expected = len(model) * model._expected_length
    ratios = lengths / expected if expected else lengths + 1  # trees of one row have no paths
    scores = where(abs(ratios - 1) < LENGTH_TOLERANCE, -0.5, -exp(ratios * -np.log(2)))
    return _by_scores(model, scores)


@exports(LocalOutlierFactor)
def _local_outlier_factor(model: Any, table: Table) -> Answers:
    k = model.n_neighbors_

    def factors_of(block: Tensor) -> Tensor:
        rows, distances = nearest_rows(model, block, k)
        reach = distances.apply("Max", rows_of(model._k_distances, rows))
        density_around = rows_of(model._densities, rows).sum(axis=1, keepdims=True) / k
        return density_around * (reach.sum(axis=1, keepdims=True) / k + model._smoothing)

    X = conformed(model, table)
    factors = X.graph.by_blocks(factors_of, X, model.n_samples_fit_ * table.width).take(0, axis=1)
    return _by_scores(model, -factors.astype(model.negative_outlier_factor_.dtype).astype(float))
