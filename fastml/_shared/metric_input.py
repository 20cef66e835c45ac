"""From the user's X and metric to the `Space` that clusterings and validity indices work in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scipy import sparse

from fastml._base.checks import check_finite, check_non_negative
from fastml._base.schema import Schema, learn
from fastml._shared.learned_metrics import learned_metric
from fastml._shared.metric_callables import (
    distance_function,
    estimated_metric_params,
    warn_of_degrees,
)
from fastml._shared.metric_names import canonical, strategy_for, takes_sparse
from fastml_kernels.distance.metrics import Manhattan, check_magnitude
from fastml_kernels.distance.space import (
    Space,
    callable_space,
    dense_space,
    precomputed_space,
    sparse_space,
)
from fastml_kernels.runtime.arrays import Matrix, working


class MetricInput(NamedTuple):
    """The validated X, its schema, and the distances among its rows."""

    matrix: Matrix
    schema: Schema
    space: Space


def check_graph_format(X: Any, metric: Any) -> None:
    """Raise TypeError for a sparse graph of distances in a format that drops zeros."""
    if metric == "precomputed" and sparse.issparse(X) and X.format in ("bsr", "dia", "dok"):
        raise TypeError(
            f"Sparse format {X.format!r} is not supported due to its handling of explicit zeros: "
            "it can't tell a distance of zero from none. Pass the graph as CSR."
        )


def check_square(X: Matrix) -> None:
    """Raise ValueError unless precomputed distances are those of the rows among themselves."""
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"Precomputed matrix must be square. Its shape is {X.shape}.")


def read_space(
    X: Any,
    metric: Any,
    options: Mapping[str, Any],
    n_jobs: int | None,
    y: Any = None,
    allow_negative: bool = False,
) -> MetricInput:
    """Validate X for a metric. One that needs labels learns from y.

    `allow_negative` lets precomputed distances be below zero.
    """
    if learned := learned_metric(metric, options, X, y):
        matrix = learned._conform(X)
        space = dense_space(learned._strategy(), learned._embed(matrix), n_jobs)
        return MetricInput(matrix, learned._schema, space)
    matrix, schema = learn(X)
    metric = canonical(metric)
    max_abs = check_finite(matrix, schema, n_jobs, allow_nan=metric == "nan_euclidean")
    if metric == "precomputed":
        check_square(matrix)
        if not allow_negative:
            check_non_negative(matrix, "precomputed distances")
        check_magnitude(Manhattan(), max_abs)
        return MetricInput(matrix, schema, precomputed_space(matrix, n_jobs))
    strategy, is_sparse = strategy_for(metric, options, matrix.shape[1]), sparse.issparse(matrix)
    if strategy and (takes_sparse(strategy) or not is_sparse):
        check_magnitude(strategy, max_abs)
        rows = matrix if is_sparse else working(matrix)
        space = (sparse_space if is_sparse else dense_space)(strategy, rows, n_jobs)
        return MetricInput(matrix, schema, space)
    warn_of_degrees(matrix, metric)
    estimated = {} if is_sparse else estimated_metric_params(metric, options, matrix)
    function = distance_function(metric, {**options, **estimated}, matrix)
    function(matrix[:1], matrix[:1])  # so that a wrong parameter shows now
    # A user's function may not be safe on threads.
    n_jobs = n_jobs or (1 if callable(metric) else None)
    return MetricInput(matrix, schema, callable_space(function, matrix, n_jobs))
