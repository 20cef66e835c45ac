"""A Cholesky factor inside kernels: factorise, solve, and remove a variable by Givens rotations.

Active-set methods solve with the Hessian of the free variables, and then fix one at a bound.
Downdating the factor takes O(n²), where factorising again would take O(n³) (Golub and Van Loan,
Matrix Computations, 6.5).

The factor is the upper triangle of `R[:size, :size]`, with RᵀR = H, and R is C-ordered. Nothing
here reads or writes the rest of R, so it may be a larger workspace.
"""

import math

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel


@inline
def add_multiple(y: Floats, x: Floats, multiple: float) -> None:
    """Add multiple·x to the vector y."""
    for k in range(len(y)):
        y[k] += multiple * x[k]


@inline
def modified_cholesky(R: Floats, size: int, min_curvature: float) -> None:
    """Overwrite the upper triangle of H with the factor of H + E, for a diagonal E ≥ 0.

    This is Gill and Murray's modified Cholesky: pivots are raised where H is not positive definite.
    Every pivot is at least size·min_curvature.
    """
    max_entry = min_curvature
    for i in range(size):
        for j in range(i, size):
            max_entry = max(max_entry, abs(R[i, j]))
    for i in range(size):
        pivot = abs(R[i, i]) + size * min_curvature
        for j in range(i + 1, size):
            pivot = max(pivot, R[i, j] ** 2 / max_entry)
        root = math.sqrt(pivot)
        R[i, i] = root
        for j in range(i + 1, size):
            R[i, j] /= root
        for j in range(i + 1, size):
            add_multiple(R[j, j:size], R[i, j:size], -R[i, j])


@inline
def forward_substitute(R: Floats, size: int, b: Floats) -> None:
    """Overwrite b[:size] with the solution of Rᵀ·x = b."""
    for i in range(size):
        b[i] /= R[i, i]
        add_multiple(b[i + 1 : size], R[i, i + 1 : size], -b[i])


@inline
def back_substitute(R: Floats, size: int, b: Floats) -> None:
    """Overwrite b[:size] with the solution of R·x = b."""
    for i in range(size - 1, -1, -1):
        remainder = b[i]
        for j in range(i + 1, size):
            remainder -= R[i, j] * b[j]
        b[i] = remainder / R[i, i]


@inline
def givens_downdate(R: Floats, size: int, removed: int) -> None:
    """Make R the factor of H with row and column `removed` replaced by the identity's.

    The other variables keep their places. A Givens rotation of the removed row with each later row
    i zeroes R[removed, i], and leaves RᵀR as it was.
    """
    for i in range(removed):
        R[i, removed] = 0
    R[removed, removed] = 1
    for i in range(removed + 1, size):
        row = R[i, i:size]
        removed_row = R[removed, i:size]
        norm = math.hypot(row[0], removed_row[0])
        cosine = row[0] / norm
        sine = removed_row[0] / norm
        for k in range(len(row)):
            upper, lower = row[k], removed_row[k]
            row[k] = cosine * upper + sine * lower
            removed_row[k] = cosine * lower - sine * upper
        removed_row[0] = 0


@kernel
def remove_variable(R: Floats, removed: int) -> None:
    """Apply `givens_downdate` to a whole (n, n) factor, in place. This is its form for drivers.

    Afterwards RᵀR is the old RᵀR with row and column `removed` replaced by the identity's.
    """
    givens_downdate(R, len(R), removed)
