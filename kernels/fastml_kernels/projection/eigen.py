"""The leading eigenvectors of symmetric matrices. Call these inside `single_threaded_blas`."""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import stream

# The Lanczos method beats a factorisation if the matrix's order is above the first number, and at
# least the second for each eigenvector.
MIN_LANCZOS_ORDER, ORDER_PER_EIGENVECTOR = 512, 20


def lanczos(
    operator: Any, k: int, rng: np.random.Generator, tol: float = 0
) -> tuple[Floats, Floats]:
    """Return the k largest eigenvalues of a symmetric operator, ascending, and their vectors."""
    start = rng.uniform(-1, 1, operator.shape[0])
    # ARPACK draws a new vector from `rng` when it has used up the operator's rank.
    return sparse.linalg.eigsh(operator, k, which="LA", v0=start, tol=tol, rng=rng)


def dense_eigenpairs(matrix: Floats, k: int) -> tuple[Floats, Floats]:
    """Return what `top_eigenpairs` does, always by a factorisation of the lower triangle."""
    n = len(matrix)
    if 4 * k < n:
        values, vectors = linalg.eigh(matrix, subset_by_index=(n - k, n - 1))
        if len(values) == k:  # LAPACK may find fewer, if the k-th is one of many equal ones
            return values[::-1], vectors[:, ::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:k], vectors[:, ::-1][:, :k]


def top_eigenpairs(matrix: Floats, k: int) -> tuple[Floats, Floats]:
    """Return a symmetric matrix's k largest eigenvalues, descending, and vectors as columns."""
    n = len(matrix)
    if n <= MIN_LANCZOS_ORDER or k * ORDER_PER_EIGENVECTOR > n or not matrix.any():
        return dense_eigenpairs(matrix, k)
    matvec = partial(linalg.blas.dsymv, 1.0, np.asfortranarray(matrix.T))  # reads one triangle
    operator = sparse.linalg.LinearOperator(matrix.shape, matvec, dtype=float)
    values, vectors = lanczos(operator, k, stream(0))
    return values[::-1], vectors[:, ::-1]


def flip_signs(vectors: Floats) -> Floats:
    """Return the rows with the signs that make each one's largest entry positive.

    Of entries that are equally large but for rounding, the first decides.
    """
    is_peak = abs(vectors) >= (1 - 1e-9) * abs(vectors).max(axis=1, keepdims=True)
    peaks = np.take_along_axis(vectors, is_peak.argmax(axis=1)[:, None], 1)
    return np.where(peaks < 0, -vectors, vectors)


def double_centre(matrix: Floats) -> Floats:
    """Subtract the column means and then the row means from a square matrix, in place."""
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return matrix
