"""The matrix of a kernel function between two sets of rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base import params
from fastml._base.checks import check_non_negative, check_products
from fastml._base.schema import for_users
from fastml._shared.metric_callables import distance_function
from fastml.metrics._pairwise import check_shapes, pairwise_by_function, read_points
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.distance.dot_products import dot_products
from fastml_kernels.distance.metrics import Product, cosine, prepare_queries
from fastml_kernels.distance.pairwise import pairwise
from fastml_kernels.distance.sparse import prepare
from fastml_kernels.runtime.arrays import Floats, Matrix, csr_of
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.matrix import kernel_matrix

_GAMMA = {"gamma": params.real(0) | params.NONE}
_AFFINE = {**_GAMMA, "coef0": params.real(ends="()")}
_POWER = {**_AFFINE, "degree": params.real(1)}
_DENSE_OUTPUT = {"dense_output": params.BOOLEAN}
_PARAMETERS: dict[str, dict[str, params.Rule]] = {
    "linear": _DENSE_OUTPUT,
    "cosine": _DENSE_OUTPUT,
    "poly": _POWER,
    "polynomial": _POWER,
    "sigmoid": _AFFINE,
    "rbf": _GAMMA,
    "laplacian": _GAMMA,
    "chi2": {"gamma": params.real(0, ends="()")},
    "additive_chi2": {},
}
_RULES = {
    "metric": params.one_of(*_PARAMETERS, "precomputed") | params.CALLABLE,
    "filter_params": params.BOOLEAN,
    "n_jobs": params.N_JOBS,
}


def _named(
    name: str, options: dict[str, Any], X: Matrix, Y: Matrix, dtype: Any, n_jobs: int | None
) -> Floats:
    if name == "cosine" and not sparse.issparse(X):
        A, B = (prepare_queries(cosine(X.shape[1]), rows)[:, :-2] for rows in (X, Y))
        return dot_products(2 * A, B, dtype, n_jobs)  # prepared rows have the length √½
    if name == "cosine":
        distances = pairwise(cosine(X.shape[1]), X, Y, dtype, n_jobs)
        return np.subtract(1, distances, out=distances)
    if name.endswith("chi2"):
        if sparse.issparse(X):
            raise TypeError(f"The {name} kernel does not take sparse rows. Pass dense arrays.")
        check_non_negative(X, f"X of the {name} kernel")
        check_non_negative(Y, f"Y of the {name} kernel")
        Y = Y.astype(dtype, copy=False)
    gamma, degree = options.get("gamma"), options.get("degree", 3)
    gamma = (1 if name == "chi2" else 1 / X.shape[1]) if gamma is None else gamma
    whole_degree = int(degree) if degree % 1 == 0 else 1
    function = KernelFunction(
        name.removesuffix("nomial"), gamma, options.get("coef0", 1), whole_degree
    )
    if name == "linear" and not sparse.issparse(X):
        values = dot_products(X, Y, dtype, n_jobs)
    else:
        values = kernel_matrix(function, X, Y, dtype, n_jobs)
    if degree % 1:
        if values.min() < 0:
            raise ValueError(f"gamma * x @ y + coef0 is negative, and has no power {degree}.")
        with np.errstate(over="ignore"):
            values **= degree
    if X is Y and function.is_radial:
        np.fill_diagonal(values, 1)
    return values


def _sparse_products(X: Matrix, Y: Matrix, of_directions: bool) -> Matrix:
    X, Y = (
        sparse.csr_array((rows.values, rows.columns, rows.starts), matrix.shape)
        for matrix in (X, Y)
        for rows in [prepare(cosine(0) if of_directions else Product(), matrix).X]
    )
    return (2 * X if of_directions else X) @ Y.T  # prepared directions have the length √½


def pairwise_kernels(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: Any = "linear",
    *,
    filter_params: bool = False,
    n_jobs: int | None = None,
    **kwds: Any,
) -> Floats:
    """Return the kernel function's value for each row of X and each row of Y.

    The "rbf" and "laplacian" kernels are right far from the origin.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples_X, n_features)
        The rows, or the values themselves if `metric` is "precomputed".
    Y : array or sparse matrix of shape (n_samples_Y, n_features), default=None
        The other rows. None is X.
    metric : str or callable, default="linear"
        A function of two rows, or one of these:

        - "linear": ``x @ y``
        - "poly" or "polynomial": ``(gamma * x @ y + coef0) ** degree``
        - "sigmoid": ``tanh(gamma * x @ y + coef0)``
        - "rbf": ``exp(-gamma * sum((x - y) ** 2))``
        - "laplacian": ``exp(-gamma * sum(abs(x - y)))``
        - "cosine": ``x @ y / (|x| * |y|)``
        - "additive_chi2": ``-sum((x - y) ** 2 / (x + y))``, on dense rows with no negative value
        - "chi2": ``exp(gamma * additive_chi2)``
    filter_params : bool, default=False
        Whether to drop the parameters that the named kernel does not take.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable.
    **kwds : dict
        The kernel's parameters. `degree` is 3, `coef0` is 1, and `gamma` is ``1 / n_features``, or
        1 for "chi2".

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Y)
        In float32 for a named kernel between float32 rows, otherwise in float64.

    Examples
    --------
    >>> from fastml.metrics import pairwise_kernels
    >>> pairwise_kernels([[3, 3], [4, 3], [1, 1]])
    array([[18., 21.,  6.],
           [21., 25.,  7.],
           [ 6.,  7.,  2.]])
    >>> pairwise_kernels([[1.7e9]], [[1.7e9 + 1]], metric="rbf").round(4)
    array([[0.3679]])
    """
    params.check_params("pairwise_kernels", _RULES, locals())
    A, largest = read_points(X, "X", metric, True, n_jobs)
    B, largest_other = (
        (A, 0.0) if Y is None or Y is X else read_points(Y, "Y", metric, True, n_jobs)
    )
    check_shapes(A, B, metric)
    if metric == "precomputed":
        return A if A.dtype.kind == "f" else A.astype(np.float64)
    if hasattr(metric, "is_stationary"):  # a Gaussian process's kernel takes whole matrices
        return metric(A, None if B is A else B, **kwds)
    if callable(metric):
        return pairwise_by_function(
            distance_function(metric, kwds, A), A, B, np.float64, n_jobs or 1
        )

    rules = _PARAMETERS[metric]
    if (unknown := sorted(set(kwds) - set(rules))) and not filter_params:
        raise TypeError(f"The {metric} kernel got an unexpected keyword argument {unknown[0]!r}.")
    options = {name: kwds[name] for name in rules if name in kwds}
    params.check_params(f"the {metric} kernel", rules, options)
    largest = max(largest, largest_other)
    if metric != "cosine":
        check_products(largest, "X and Y")
    dtype = np.float32 if A.dtype.type is B.dtype.type is np.float32 else np.float64
    if sparse.issparse(A) and sparse.issparse(B) and not options.get("dense_output", True):
        return for_users(_sparse_products(A, B, metric == "cosine").astype(dtype))
    if sparse.issparse(A) or sparse.issparse(B):
        A, B = csr_of(A), csr_of(B)
    values = _named(metric, options, A, B, dtype, n_jobs)
    may_overflow = (
        metric.startswith("poly") or largest * A.shape[1] > float(np.finfo(dtype).max) ** 0.5
    )
    if may_overflow and not np.isfinite(max_abs(values, n_jobs)):
        raise ValueError(f"The {metric} kernel overflows {values.dtype}. Scale the columns.")
    return values
