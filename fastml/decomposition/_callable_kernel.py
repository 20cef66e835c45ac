"""The values of a kernel that the user gives as a function of two rows."""

from typing import Any

import numpy as np

from fastml._shared.metric_callables import distance_function
from fastml.metrics import pairwise_kernels
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.rows import row_range
from fastml_kernels.distance.pairwise import new_matrix
from fastml_kernels.projection.kernel_rows import Expansion
from fastml_kernels.projection.kernel_tiles import TILE_SIDE
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.svm.gram import check_kernel_magnitude


def _checked(values: Floats) -> Floats:
    largest = max_abs(values, 1)
    if np.isnan(largest):
        raise ValueError("The kernel returned NaN.")
    check_kernel_magnitude(largest)
    return values


def callable_matrix(
    kernel: Any, options: dict[str, Any] | None, X: Matrix, n_jobs: int | None
) -> Floats:
    """Return K(X, X), with one call for each unordered pair of rows."""
    if hasattr(kernel, "is_stationary"):  # a Gaussian process's kernel, which takes whole matrices
        return _checked(pairwise_kernels(X, None, kernel, n_jobs=n_jobs, **(options or {})))
    function = distance_function(kernel, options or {}, X)
    n_samples = X.shape[0]
    K = new_matrix(n_samples, n_samples, np.float64)

    def fill(i: int) -> None:
        K[i, i:] = K[i:, i] = function(X[i : i + 1], X[i:])[0]

    parallel_map(fill, range(n_samples), thread_count(n_jobs or 1))
    return _checked(K)


def callable_expansion(
    kernel: Any, options: dict[str, Any] | None, X: Matrix, coef: Floats
) -> Expansion:
    """Return the function from new rows Y to K(Y, X)·coef."""

    def expand(Y: Matrix, n_jobs: int | None) -> Floats:
        parts = []
        for rows in spans(Y.shape[0], TILE_SIDE):
            K = pairwise_kernels(row_range(Y, rows), X, kernel, n_jobs=n_jobs, **(options or {}))
            parts.append(_checked(K) @ coef)
        return np.vstack(parts)

    return expand
