"""The matrix of distances between two sets of rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from fastml._base import params
from fastml._base.checks import check_finite, check_non_negative
from fastml._base.schema import learn
from fastml._shared.learned_metrics import learned_metric
from fastml._shared.metric_callables import (
    DistanceFunction,
    distance_function,
    estimated_metric_params,
    warn_of_degrees,
)
from fastml._shared.metric_names import METRIC, canonical, strategy_for, takes_sparse
from fastml_kernels.distance.dot_products import pairwise_by_blas_if_wide
from fastml_kernels.distance.metrics import check_magnitude
from fastml_kernels.distance.pairwise import VALUES_PER_CHUNK, new_matrix
from fastml_kernels.runtime.arrays import Floats, Matrix, csr_of
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

_RULES = {
    "metric": METRIC,
    "n_jobs": params.N_JOBS,
    "ensure_all_finite": params.BOOLEAN | params.one_of("allow-nan"),
}
# These metrics answer float32 rows in float32, unless that could overflow.
_KEEP_FLOAT32 = ("euclidean", "cosine", "nan_euclidean")
_MAX_ABS_FOR_FLOAT32 = 1e15


def read_points(
    rows: Any, name: str, metric: Any, finite: bool | str, n_jobs: int | None
) -> tuple[Matrix, float]:
    """Return the rows and their largest absolute value."""
    if callable(metric) and not sparse.issparse(rows):  # it may measure anything, such as words
        return check_array(
            rows, dtype=None, ensure_2d=False, ensure_all_finite=finite, input_name=name
        ), 0
    matrix, schema = learn(rows, name=name)
    if not finite:
        return matrix, 0
    allow_nan = finite == "allow-nan" or metric == "nan_euclidean"
    return matrix, check_finite(matrix, schema, n_jobs, allow_nan, name)


def check_shapes(X: Matrix, Y: Matrix, metric: Any) -> None:
    """Raise ValueError unless the two sets of rows have shapes that can be compared."""
    if metric == "precomputed":
        if X.shape[1] != Y.shape[0]:
            raise ValueError(
                "Precomputed metric requires shape (n_queries, n_indexed). "
                f"Got {X.shape} for {Y.shape[0]} indexed."
            )
    elif X.ndim == Y.ndim == 2 and X.shape[1] != Y.shape[1]:
        raise ValueError(
            "Incompatible dimension for X and Y matrices: "
            f"X.shape[1] == {X.shape[1]} while Y.shape[1] == {Y.shape[1]}"
        )


def pairwise_by_function(
    function: DistanceFunction, X: Matrix, Y: Matrix, dtype: Any, n_jobs: int | None
) -> Floats:
    """Return the matrix of a distance function that is not compiled, a few rows of X at a time."""
    out = new_matrix(X.shape[0], Y.shape[0], dtype)

    def fill(span: slice) -> None:
        out[span] = function(X[span], Y)

    chunks = spans(len(out), 8 * VALUES_PER_CHUNK / max(Y.size, 8 * Y.shape[0]))
    parallel_map(fill, chunks, thread_count(n_jobs))
    return out


def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: Any = "euclidean",
    *,
    n_jobs: int | None = None,
    ensure_all_finite: bool | str = True,
    **kwds: Any,
) -> Floats:
    """Return the distance from each row of X to each row of Y.

    Distances come from differences, in float64, so they are right far from the origin. From 80
    features on, Euclidean and cosine distances come from dot products, and are right to about 12
    digits. Where those would cancel, differences are used.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples_X, n_features)
        The rows, or the distances themselves if `metric` is "precomputed".
    Y : array or sparse matrix of shape (n_samples_Y, n_features), default=None
        The other rows. None is X.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        Compiled code computes "euclidean", "sqeuclidean", "manhattan" and "cosine", on sparse rows
        too, and "chebyshev", "minkowski" and a fitted `ValueDifferenceMetric`. scikit-learn's
        other names, and a function of two rows, work far more slowly.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable.
    ensure_all_finite : bool or "allow-nan", default=True
        Whether NaN and infinity are refused. If they are let through, they reach the distances.
    **kwds : dict
        The metric's parameters. "minkowski" is ``(sum(w * abs(x - y)**p))**(1 / p)``.

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Y)
        In float32 for Euclidean and cosine distances between float32 rows, otherwise in float64.

    Examples
    --------
    >>> from fastml.metrics import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]], metric="manhattan")
    array([[0., 7.],
           [7., 0.]])
    >>> pairwise_distances([[1.7e9]], [[1.7e9 + 0.25]])
    array([[0.25]])
    """
    params.check_params("pairwise_distances", _RULES, locals())
    if learned := learned_metric(metric, kwds, X, None):
        return learned._pairwise(X, Y, n_jobs or learned.n_jobs)
    metric, to_itself = canonical(metric), Y is None or Y is X
    A, max_abs_X = read_points(X, "X", metric, ensure_all_finite, n_jobs)
    B, max_abs_Y = (A, 0.0) if to_itself else read_points(Y, "Y", metric, ensure_all_finite, n_jobs)
    check_shapes(A, B, metric)
    if metric == "precomputed":
        check_non_negative(A, "precomputed distances")
        return A if A.dtype.kind == "f" else A.astype(np.float64)
    max_abs = max(max_abs_X, max_abs_Y)
    keeps_float32 = metric in _KEEP_FLOAT32 and A.dtype.type is B.dtype.type is np.float32
    dtype = np.float32 if keeps_float32 and max_abs < _MAX_ABS_FOR_FLOAT32 else np.float64
    strategy = strategy_for(metric, kwds, A.shape[-1])
    if sparse.issparse(A) or sparse.issparse(B):
        strategy = strategy if takes_sparse(strategy) and metric != "minkowski" else None
        A, B = (A, B) if callable(metric) else (csr_of(A), csr_of(B))
    if strategy is None:
        for rows in (A,) if to_itself else (A, B):
            warn_of_degrees(rows, metric)
        estimated = (
            estimated_metric_params(metric, kwds, A) if to_itself and not sparse.issparse(A) else {}
        )
        function = distance_function(metric, kwds | estimated, B if A.dtype == bool else A)
        distances = pairwise_by_function(
            function, A, B, dtype, n_jobs or (1 if callable(metric) else None)
        )
    else:
        check_magnitude(strategy, max_abs)
        distances = pairwise_by_blas_if_wide(strategy, A, B, dtype, n_jobs)
    if to_itself and isinstance(metric, str) and metric not in ("nan_euclidean", "pyfunc"):
        np.fill_diagonal(distances, 0)  # even where the formula says otherwise, as cosine's may
    return distances
