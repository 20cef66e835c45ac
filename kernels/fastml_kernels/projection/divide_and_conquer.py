"""Many eigenvectors of a large symmetric matrix, in short steps that threads share.

LAPACK does the same in one call, which neither takes our threads nor answers Ctrl-C. The matrix is
made tridiagonal, and is then two tridiagonal halves plus a matrix of rank one. In the basis of the
halves' eigenvectors that is D + ρ·z·zᵀ, whose eigenvalues are the roots of the *secular equation*

    1 + ρ·Σᵢ zᵢ² / (dᵢ − λ) = 0

and whose eigenvectors are zᵢ / (dᵢ − λ). The source is section 5.3.3 of Demmel, *Applied Numerical
Linear Algebra*. Call it inside `single_threaded_blas`.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.projection.eigen import dense_eigenpairs
from fastml_kernels.projection.tridiagonal import reflect_back, tridiagonalise
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# Up to this order, LAPACK's one call takes about half a second.
MAX_LAPACK_ORDER = 1400
# LAPACK solves tridiagonal parts of up to this order.
LEAF_ORDER = 400
# A coupling below this fraction of the matrix's norm is rounding error.
NEGLIGIBLE = 8 * float(np.finfo(np.float64).eps)
# The side of one task's part of a matrix product.
PRODUCT_SIDE = 480


class _Rotation(NamedTuple):
    """A rotation of two coordinates, which moves all of zᵢ to zⱼ."""

    i: int
    j: int
    cosine: float
    sine: float


def _deflate(d: Floats, z: Floats, rho: float) -> tuple[Ints, list[_Rotation]]:
    """Uncouple the dᵢ that are eigenvalues already, in place, and return the others, ascending.

    They are those whose zᵢ is negligible, perhaps after a rotation with a nearly equal dⱼ.
    """
    tol = NEGLIGIBLE * max(abs(d).max(), rho)
    order = np.argsort(d, kind="stable")
    coupled: list[int] = []
    rotations = []
    for j in order[rho * abs(z[order]) > tol]:
        if coupled:
            i = coupled[-1]
            length = math.hypot(z[i], z[j])
            cosine, sine = z[j] / length, z[i] / length
            if abs((d[j] - d[i]) * cosine * sine) <= tol:
                shift = (d[j] - d[i]) * sine**2
                d[i], d[j] = d[i] + shift, d[j] - shift
                z[i], z[j] = 0, length
                rotations.append(_Rotation(coupled.pop(), j, cosine, sine))
        coupled.append(j)
    return np.array(coupled, int), rotations


def _secular_eigenpairs(d: Floats, z: Floats, rho: float) -> tuple[Floats, Floats]:
    """Return the eigenvalues of D + ρ·z·zᵀ, for d that are apart, and the eigenvectors as rows."""
    if len(d) <= 2:
        values, columns = np.linalg.eigh(np.diag(d) + rho * np.outer(z, z))
        return values, columns.T
    # SciPy has LAPACK's root finder for squares, so the poles are shifted to start at zero.
    scale, length = max(abs(d).max(), rho), np.linalg.norm(z)
    poles = np.sqrt((d - d[0]) / scale)
    unit_z, weight = z / length, rho * length**2 / scale
    values = np.empty(len(d))
    vectors = np.empty((len(d), len(d)))
    # The z whose exact roots are the computed ones gives orthogonal vectors (Gu and Eisenstat).
    z_squared = np.ones(len(d))
    for j, pole in enumerate(poles):
        check_interrupt()
        differences, root, sums, has_failed = linalg.lapack.dlasd4(j, poles, unit_z, weight)
        if has_failed:
            values, columns = np.linalg.eigh(np.diag(d) + rho * np.outer(z, z))
            return values, columns.T
        values[j] = d[0] + scale * root**2
        vectors[j] = differences * sums  # dᵢ − λⱼ, with all its digits
        pole_gaps = (poles - pole) * (poles + pole)
        pole_gaps[j] = 1
        z_squared *= vectors[j] / pole_gaps
    exact_z = np.copysign(np.sqrt(abs(z_squared)), z)
    for vector in vectors:
        np.divide(exact_z, vector, out=vector)
        vector /= np.sqrt(vector @ vector)
    return values, vectors


def _rank_one_eigenpairs(d: Floats, z: Floats, rho: float, k: int) -> tuple[Floats, Floats]:
    """Return the k leading eigenpairs of D + ρ·z·zᵀ, for z of length 1. It changes d and z."""
    coupled, rotations = _deflate(d, z, rho)
    d[coupled], coupled_vectors = _secular_eigenpairs(d[coupled], z[coupled], rho)
    leading = np.argsort(-d, kind="stable")[:k]
    by_index = dict(zip(coupled, coupled_vectors, strict=True))
    vectors = np.zeros((k, len(d)))
    for vector, i in zip(vectors, leading, strict=True):
        if i in by_index:
            vector[coupled] = by_index[i]
        else:
            vector[i] = 1
    columns = vectors.T
    for i, j, cosine, sine in reversed(rotations):
        columns[i], columns[j] = (
            cosine * columns[i] + sine * columns[j],
            cosine * columns[j] - sine * columns[i],
        )
    return d[leading], columns


def _multiply(A: Floats, B: Floats, out: Floats, n_jobs: int | None) -> None:
    def fill(place: tuple[slice, slice]) -> None:
        rows, columns = place
        out[rows, columns] = A[rows] @ B[:, columns]

    places = itertools.product(spans(len(A), PRODUCT_SIDE), spans(B.shape[1], PRODUCT_SIDE))
    parallel_map(fill, list(places), thread_count(n_jobs, len(A) * B.size))


def tridiagonal_eigenpairs(
    diagonal: Floats, off_diagonal: Floats, k: int, n_jobs: int | None
) -> tuple[Floats, Floats]:
    """Return a tridiagonal matrix's k largest eigenvalues, descending, and vectors as columns."""
    n = len(diagonal)
    if n <= LEAF_ORDER:
        values, vectors = linalg.eigh_tridiagonal(diagonal, off_diagonal, lapack_driver="stevd")
        return values[::-1][:k], np.ascontiguousarray(vectors[:, ::-1][:, :k])
    half = n // 2
    coupling = off_diagonal[half - 1]
    diagonal = diagonal.copy()
    diagonal[half - 1 : half + 1] -= abs(coupling)
    top_values, top = tridiagonal_eigenpairs(
        diagonal[:half], off_diagonal[: half - 1], half, n_jobs
    )
    bottom_values, bottom = tridiagonal_eigenpairs(
        diagonal[half:], off_diagonal[half:], n - half, n_jobs
    )
    d = np.concatenate([top_values, bottom_values])
    z = np.concatenate([top[-1], np.copysign(1, coupling) * bottom[0]]) / np.sqrt(2)
    values, coordinates = _rank_one_eigenpairs(d, z, 2 * abs(coupling), k)
    vectors = np.empty((n, k))
    _multiply(top, coordinates[:half], vectors[:half], n_jobs)
    _multiply(bottom, coordinates[half:], vectors[half:], n_jobs)
    return values, vectors


def many_eigenpairs(matrix: Floats, k: int, n_jobs: int | None) -> tuple[Floats, Floats]:
    """Return the k largest eigenvalues, descending, and vectors as columns. It spoils `matrix`."""
    if len(matrix) <= MAX_LAPACK_ORDER:
        return dense_eigenpairs(matrix, k)
    reduced = tridiagonalise(matrix, n_jobs)
    values, vectors = tridiagonal_eigenpairs(reduced.diagonal, reduced.off_diagonal, k, n_jobs)
    reflect_back(reduced, vectors, n_jobs)
    return values, vectors
