"""Preconditioned conjugate gradients: solve A·x = b, for a symmetric positive definite A.

The method (Hestenes and Stiefel, 1952) needs only products with A, and a preconditioner M⁻¹ that
is a cheap approximation of A⁻¹. From x = 0, r = b and p = M⁻¹·b, each iteration does

    alpha = r·M⁻¹r / p·Ap,      x += alpha·p,      r −= alpha·Ap,      p = M⁻¹r + beta·p

where beta is the new r·M⁻¹r over the previous one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import blas

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import Advance, silent

# A linear map, given as a function that returns a new array.
Operator: TypeAlias = Callable[[Floats], Floats]

# The default limit on iterations, for each digit of `rtol` beyond the first. A higher one solves
# worse-conditioned systems, but spends longer on those that it cannot solve.
MAX_ITER_PER_DIGIT = 500


class CGResult(NamedTuple):
    """The last iterate, and whether it met the tolerance."""

    x: Floats
    converged: bool


def diagonal_operator(diagonal: Floats) -> Operator:
    """Return the product with a diagonal matrix, such as the Jacobi preconditioner.

    `diagonal.__mul__` will not do: NumPy may take a large array that nothing else holds for a
    temporary, and overwrite it with the product.
    """
    return lambda v: diagonal * v


def _dot(u: Floats, v: Floats) -> Any:
    """Return the inner product of two vectors, or of each pair of columns of two matrices."""
    return u @ v if u.ndim == 1 else (u * v).sum(axis=0)


def _add_multiple(y: Floats, multiple: Any, x: Floats) -> Floats:
    """Return y + multiple·x, with a multiple for each column. It may overwrite y."""
    return blas.daxpy(x, y, a=multiple) if y.ndim == 1 else y + multiple * x


def conjugate_gradients(
    matvec: Operator,
    precondition: Operator,
    b: Floats,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    max_iter: int | None = None,
    check_curvature: bool = False,
    advance: Advance = silent,
) -> CGResult:
    """Solve matvec(x) = b. Both operators must return new arrays.

    `b` is (n,), or (n, n_systems) for independent systems that share each product with A. A system
    has converged once √(r·M⁻¹r) is at most `rtol` times its first value, or |r| is at most `atol`.
    `max_iter` is required if there is no `rtol`. With `check_curvature`, the iteration gives up at
    a direction with p·Ap ≤ 0, which shows that A is not positive definite.
    """
    if max_iter is None:
        max_iter = MAX_ITER_PER_DIGIT * max(1, int(-np.log10(rtol)) - 1)
    has_columns = b.ndim == 2
    x = np.zeros(b.shape)
    residual = b.copy()
    direction = precondition(residual)
    rho = _dot(residual, direction)
    min_rho = rtol**2 * rho
    for iteration in range(max_iter + 1):
        is_active = rho > min_rho
        if atol:
            is_active &= np.linalg.norm(residual, axis=0) > atol
        if not (is_active.any() if has_columns else is_active):
            return CGResult(x, converged=bool(np.isfinite(rho).all()))
        if iteration == max_iter:
            break
        if has_columns:  # a system that has converged takes steps of zero
            direction = direction * is_active
            rho = np.where(is_active, rho, 1)
        product = matvec(direction)
        curvature = _dot(direction, product)
        if has_columns:
            curvature = np.where(is_active, curvature, 1)
        if check_curvature and not np.all(curvature > 0):
            break
        alpha = rho / curvature
        x = _add_multiple(x, alpha, direction)
        residual = _add_multiple(residual, -alpha, product)
        preconditioned = precondition(residual)
        previous_rho = rho
        rho = _dot(residual, preconditioned)
        direction = _add_multiple(preconditioned, rho / previous_rho, direction)
        advance(1)
    return CGResult(x, converged=False)
