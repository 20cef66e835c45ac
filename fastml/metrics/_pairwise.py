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
from fastml._shared.metric_callables import Measure, slow_measure, spread_of, warn_of_degrees
from fastml._shared.metric_names import METRIC, canonical, strategy_for, takes_sparse
from fastml_kernels.distance.dot_products import quick_pairwise
from fastml_kernels.distance.metrics import check_magnitude
from fastml_kernels.distance.pairwise import VALUES_PER_PIECE, new_matrix
from fastml_kernels.runtime.arrays import Floats, Matrix, csr_of
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

_RULES = {
    "metric": METRIC,
    "n_jobs": params.N_JOBS,
    "ensure_all_finite": params.BOOLEAN | params.one_of("allow-nan"),
}
# These metrics answer float32 rows in float32, unless that could overflow.
_KEEP_FLOAT32, _LARGEST_FOR_FLOAT32 = ("euclidean", "cosine", "nan_euclidean"), 1e15


def read_rows(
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
    """Raise ValueError unless the two sets of rows can meet."""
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


def in_pieces(measure: Measure, X: Matrix, Y: Matrix, dtype: Any, n_jobs: int | None) -> Floats:
    """Return the matrix that a slow measure gives, a few rows of X at a time."""
    out = new_matrix(X.shape[0], Y.shape[0], dtype)

    def fill(cut: slice) -> None:
        out[cut] = measure(X[cut], Y)

    cuts = spans(len(out), 8 * VALUES_PER_PIECE / max(Y.size, 8 * Y.shape[0]))
    parallel_map(fill, cuts, thread_count(n_jobs))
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
    columns on, Euclidean and cosine distances are products, right to about 12 digits, unless those
    would cancel.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples_X, n_features)
        The rows, or the distances themselves if `metric` is "precomputed".
    Y : array or sparse matrix of shape (n_samples_Y, n_features), default=None
        The other rows. None is X.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        Kernels compute "euclidean", "sqeuclidean", "manhattan" and "cosine", on sparse rows too,
        and "chebyshev", "minkowski" and a fitted `ValueDifferenceMetric`. scikit-learn's other
        names, and a function of two rows, work far more slowly.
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
        return learned._between(X, Y, n_jobs or learned.n_jobs)
    metric, to_itself = canonical(metric), Y is None or Y is X
    A, largest = read_rows(X, "X", metric, ensure_all_finite, n_jobs)
    B, largest_other = (
        (A, 0.0) if to_itself else read_rows(Y, "Y", metric, ensure_all_finite, n_jobs)
    )
    check_shapes(A, B, metric)
    if metric == "precomputed":
        check_non_negative(A, "precomputed distances")
        return A if A.dtype.kind == "f" else A.astype(np.float64)
    largest = max(largest, largest_other)
    narrow = metric in _KEEP_FLOAT32 and A.dtype.type is B.dtype.type is np.float32
    dtype = np.float32 if narrow and largest < _LARGEST_FOR_FLOAT32 else np.float64
    strategy = strategy_for(metric, kwds, A.shape[-1])
    if sparse.issparse(A) or sparse.issparse(B):
        strategy = strategy if takes_sparse(strategy) and metric != "minkowski" else None
        A, B = (A, B) if callable(metric) else (csr_of(A), csr_of(B))
    if strategy is None:
        for rows in (A,) if to_itself else (A, B):
            warn_of_degrees(rows, metric)
        spread = spread_of(metric, kwds, A) if to_itself and not sparse.issparse(A) else {}
        measure = slow_measure(metric, kwds | spread, B if A.dtype == bool else A)
        distances = in_pieces(measure, A, B, dtype, n_jobs or (1 if callable(metric) else None))
    else:
        check_magnitude(strategy, largest)
        distances = quick_pairwise(strategy, A, B, dtype, n_jobs)
    if to_itself and isinstance(metric, str) and metric not in ("nan_euclidean", "pyfunc"):
        np.fill_diagonal(distances, 0)  # even where the formula says otherwise, as cosine's may
    return distances
