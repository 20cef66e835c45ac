"""From users' rows and metric to the space that clusterings and their indices work in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scipy import sparse

from fastml._base.checks import check_finite, check_non_negative
from fastml._base.schema import Schema, learn
from fastml._shared.learned_metrics import learned_metric
from fastml._shared.metric_callables import slow_measure, spread_of, warn_of_degrees
from fastml._shared.metric_names import canonical, strategy_for, takes_sparse
from fastml_kernels.distance.metrics import Manhattan, check_magnitude
from fastml_kernels.distance.space import (
    Space,
    dense_space,
    given_space,
    measured_space,
    sparse_space,
)
from fastml_kernels.runtime.arrays import Matrix, working


class Reading(NamedTuple):
    """Checked rows."""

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
    signed: bool = False,
) -> Reading:
    """Return the rows. A metric that needs labels learns from y. `signed` distances may be < 0."""
    if learned := learned_metric(metric, options, X, y):
        matrix = learned._conform(X)
        space = dense_space(learned._strategy(), learned._points(matrix), n_jobs)
        return Reading(matrix, learned._schema, space)
    (matrix, schema), metric = learn(X), canonical(metric)
    largest = check_finite(matrix, schema, n_jobs, allow_nan=metric == "nan_euclidean")
    if metric == "precomputed":
        check_square(matrix)
        if not signed:
            check_non_negative(matrix, "precomputed distances")
        check_magnitude(Manhattan(), largest)
        return Reading(matrix, schema, given_space(matrix, n_jobs))
    strategy, is_sparse = strategy_for(metric, options, matrix.shape[1]), sparse.issparse(matrix)
    if strategy and (takes_sparse(strategy) or not is_sparse):
        check_magnitude(strategy, largest)
        rows = matrix if is_sparse else working(matrix)
        space = (sparse_space if is_sparse else dense_space)(strategy, rows, n_jobs)
        return Reading(matrix, schema, space)
    warn_of_degrees(matrix, metric)
    spread = {} if is_sparse else spread_of(metric, options, matrix)
    measure = slow_measure(metric, {**options, **spread}, matrix)
    measure(matrix[:1], matrix[:1])  # so that a wrong parameter shows now
    # A user's function may not be safe on threads.
    n_jobs = n_jobs or (1 if callable(metric) else None)
    return Reading(matrix, schema, measured_space(measure, matrix, n_jobs))
