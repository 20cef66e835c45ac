"""Householder's reduction of a symmetric matrix to tridiagonal form, A = Q·T·Qᵀ, on threads.

Q is a product of reflections I − 2·v·vᵀ, one for each row. A reflection changes the rest of A by
−v·wᵀ − w·vᵀ, and those changes are put off until a *panel* of rows is done, to make them matrix
products (Golub and Van Loan, *Matrix Computations*, 8.3.1). Call it inside `single_threaded_blas`.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.data.chunks import Chunks, chunks_of, sum_over_chunks
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import fma, lane_sum, load, store, strip_lanes, zeros
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# Taller panels make quicker products, and cost more for each of their rows.
PANEL_ROWS = 48
# The rows that one task changes after a panel. Fewer waste less below the diagonal.
BLOCK_ROWS = 192
# So many reflections are applied at once, to so many vectors.
REFLECTIONS_PER_PRODUCT, VECTORS_PER_TASK = 128, 256
# A value that comes from memory takes as long as this many multiply-adds.
READ_COST = 8


class Tridiagonal(NamedTuple):
    """T's entries, and the reflections that make up Q."""

    diagonal: Floats
    off_diagonal: Floats
    reflections: Floats  # row j has its v, of length 1 or 0, to the right of the diagonal


@inline
def _add_four_rows(A: Floats, v: Floats, i: int, first_column: int, sums: Floats) -> None:
    """Add the terms of four rows' whole strips. Four streams come from memory sooner than one."""
    width = strip_lanes(A)
    total_0 = total_1 = total_2 = total_3 = zeros(A, width)
    v_0, v_1, v_2, v_3 = load(v, i, 1), load(v, i + 1, 1), load(v, i + 2, 1), load(v, i + 3, 1)
    for j in range(first_column, len(A), width):
        row_0, row_1 = load(A, (i, j), width), load(A, (i + 1, j), width)
        row_2, row_3 = load(A, (i + 2, j), width), load(A, (i + 3, j), width)
        v_j = load(v, j, width)
        total_0, total_1 = fma(row_0, v_j, total_0), fma(row_1, v_j, total_1)
        total_2, total_3 = fma(row_2, v_j, total_2), fma(row_3, v_j, total_3)
        partial = fma(row_1, v_1, fma(row_0, v_0, load(sums, j, width)))
        store(sums, j, fma(row_3, v_3, fma(row_2, v_2, partial)))
    sums[i] += lane_sum(total_0)
    sums[i + 1] += lane_sum(total_1)
    sums[i + 2] += lane_sum(total_2)
    sums[i + 3] += lane_sum(total_3)


@inline
def _add_rows(
    start: int, stop: int, thread: int, sums: Floats, A: Floats, v: Floats, first: int
) -> None:
    n = len(A)
    for top in range(first + start, first + stop, 4):  # only the last chunk may end amid four rows
        bottom = min(top + 4, n)
        first_strip = bottom + (n - bottom) % strip_lanes(A)
        for i in range(top, bottom):
            sums[i] += A[i, i] * v[i]
            for j in range(i + 1, first_strip):
                sums[i] += A[i, j] * v[j]
                sums[j] += A[i, j] * v[i]
        if first_strip < n:
            _add_four_rows(A, v, top, first_strip, sums)


@kernel
def _add_trailing_product(chunks: Chunks, A: Floats, v: Floats, first: int) -> None:
    """Add the product of `trailing_product` to `chunks.total`, of shape (n,), from `first` on."""
    sum_over_chunks(chunks, _add_rows, (A, v, first))


def trailing_product(A: Floats, v: Floats, first: int, n_jobs: int | None) -> Floats:
    """Return A[first:, first:] @ v[first:], reading each entry of the upper triangle once."""
    n_rows = len(A) - first
    n_threads = thread_count(n_jobs, READ_COST * n_rows**2 / 2)
    chunks = chunks_of(n_rows, len(A), n_rows**2, n_threads)
    _add_trailing_product(chunks, A, v, first)
    return chunks.total[first:]


def _reflect(x: Floats) -> float:
    """Replace x by the v whose reflection zeroes all but its first entry, and return that entry."""
    largest = abs(x).max()
    if largest == 0:
        return 0.0
    x /= largest  # so that no square underflows
    length = np.copysign(np.sqrt(x @ x), x[0])
    x[0] += length
    x /= np.sqrt(x @ x)
    return -length * largest


def _subtract_changes(A: Floats, left: Floats, right: Floats, first: int) -> None:
    rows = slice(first, first + BLOCK_ROWS)
    A[rows, first:] -= left[:, rows].T @ right[:, first:]


def tridiagonalise(A: Floats, n_jobs: int | None) -> Tridiagonal:
    """Reduce a C-ordered symmetric matrix, which the reflections replace."""
    n = len(A)
    off_diagonal = np.empty(n - 1)
    for panel in spans(n - 1, PANEL_ROWS):
        # The changes so far are leftᵀ·right. Their rows are v, w, v, w… and w, v, w, v…
        left, right = np.zeros((2, 2 * (panel.stop - panel.start), n))
        for i, j in enumerate(range(panel.start, panel.stop)):
            done, rest = slice(2 * i), slice(j + 1, n)
            A[j, j:] -= left[done, j] @ right[done, j:]
            v = A[j, rest]
            off_diagonal[j] = _reflect(v)
            product = trailing_product(A, A[j], j + 1, n_jobs)
            product -= (right[done, rest] @ v) @ left[done, rest]
            left[2 * i, rest] = right[2 * i + 1, rest] = v
            left[2 * i + 1, rest] = right[2 * i, rest] = 2 * (product - (product @ v) * v)
        subtract = functools.partial(_subtract_changes, A, left, right)
        n_threads = thread_count(n_jobs, PANEL_ROWS * (n - panel.stop) ** 2)
        parallel_map(subtract, range(panel.stop, n, BLOCK_ROWS), n_threads)
    return Tridiagonal(A.diagonal().copy(), off_diagonal, A)


def reflect_back(reduced: Tridiagonal, vectors: Floats, n_jobs: int | None) -> None:
    """Multiply the columns by Q in place, which takes T's eigenvectors to A's.

    A run of reflections with the rows V is I − Vᵀ·S⁻¹·V, where S is V·Vᵀ above its diagonal, and ½
    on it.
    """
    n, n_vectors = vectors.shape

    def apply(V: Floats, weighted: Floats, columns: slice) -> None:
        part = vectors[n - V.shape[1] :, columns]
        part -= V.T @ (weighted @ part)

    for run in reversed(spans(n - 1, REFLECTIONS_PER_PRODUCT)):
        check_interrupt()
        V = np.triu(reduced.reflections[run, run.start + 1 :])
        S = np.triu(V @ V.T, 1) + np.eye(len(V)) / 2
        weighted = linalg.solve_triangular(S, np.eye(len(V))) @ V
        n_threads = thread_count(n_jobs, 2 * V.size * n_vectors)
        tasks = spans(n_vectors, VECTORS_PER_TASK)
        parallel_map(functools.partial(apply, V, weighted), tasks, n_threads)
