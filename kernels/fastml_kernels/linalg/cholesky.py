"""Cholesky factorisations of symmetric matrices by LAPACK, and solves with their factors.

`cholesky_update.py` has the compiled counterparts, which kernels can call.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastml_kernels.linalg.conjugate_gradients import Operator
from fastml_kernels.runtime.arrays import Floats, Ints

EPS = float(np.finfo(float).eps)
# Fractions by which the diagonal is raised, tried in turn until a factorisation succeeds. They run
# from a Gram matrix's rounding error to enough for 1,024 columns to be diagonally dominant.
JITTERS = (0, *np.geomspace(1e-13, 1024, 8))
# The largest condition number at which a scaled Gram matrix is used. It loses 8 digits, which one
# step of iterative refinement recovers. A lower limit sends more problems to the slower QR.
MAX_GRAM_CONDITION = 1e8
# Sums of squares below this have lost digits to underflow.
MIN_SQUARE = 1e-280


def upper_cholesky(matrix: Floats) -> Floats:
    """Return the upper triangular R with RᵀR = matrix, or raise `LinAlgError` if there is none.

    SciPy's `cholesky` takes 4 times as long on 16 columns.
    """
    factor, failed = lapack.dpotrf(matrix.T)  # the transpose is already in LAPACK's order
    if failed:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return factor


def jittered_cholesky(matrix: Floats, ridge: Floats | float = 0) -> Floats:
    """Return the lower triangular L, in Fortran order, with L·Lᵀ = matrix + diag(ridge).

    If rounding has left the sum indefinite, its diagonal is raised by the least jitter that works.
    """
    for jitter in JITTERS:
        shifted = np.array(matrix.T, order="F")
        np.fill_diagonal(shifted, (matrix.diagonal() + ridge) * (1 + jitter))
        factor, failed = lapack.dpotrf(shifted, lower=True, overwrite_a=True)
        if not failed:
            break
    return factor


def cholesky_solver(lower: Floats) -> Operator:
    """Return the map from b to the x with L·Lᵀ·x = b. It sees later changes to the factor L."""
    if not len(lower):
        return lambda b: b
    return lambda b: blas.dtrsv(lower, blas.dtrsv(lower, b, lower=True), lower=True, trans=1)


def inverse_operator(matrix: Floats, ridge: Floats | float = 0) -> Operator:
    """Return the product with (matrix + diag(ridge))⁻¹, for a positive semi-definite matrix."""
    return cholesky_solver(jittered_cholesky(matrix, ridge))


class PivotedCholesky(NamedTuple):
    """A factor with RᵀR = matrix[pivots][:, pivots], but for the pivots that were too small."""

    R: Floats  # (rank, n), upper trapezoidal
    pivots: Ints  # (n,)
    condition: float  # an estimate, for the scaled matrix's first `rank` pivots


def pivoted_cholesky(matrix: Floats, scales: Floats) -> PivotedCholesky:
    """Factorise a positive semi-definite matrix, as far as its numerical rank.

    Rows and columns are first divided by `scales`, so that the rank does not depend on their units.
    """
    scales = np.where(scales > 0, scales, 1)
    scaled = matrix / scales / scales[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(scaled, 1 / MAX_GRAM_CONDITION)
    pivots = pivots - 1  # LAPACK counts from 1
    factor = np.triu(factor[:rank])
    reciprocal_condition = 1.0
    if rank:
        one_norm = abs(scaled).sum(axis=0).max()
        reciprocal_condition, _ = lapack.dpocon(factor[:, :rank], one_norm)
    return PivotedCholesky(factor * scales[pivots], pivots, 1 / max(reciprocal_condition, EPS))
