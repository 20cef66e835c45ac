"""Undirected graphs, from directed weights or from lists of neighbours."""

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import parallel_map, spans
from fastml_kernels.spectral.graph import csr_from

# A square block of this side stays in cache while it meets its transpose.
BLOCK_SIDE = 192


def symmetrised(A: Matrix, n_threads: int) -> tuple[Matrix, float]:
    """Return ½·(A + Aᵀ) in float64, which may be A itself, and the largest value of |A − Aᵀ|."""
    if sparse.issparse(A):
        A = sparse.csr_array(A, dtype=np.float64)
        transpose = A.T.tocsr()
        asymmetry = float(abs((A - transpose).data).max(initial=0))
        return 0.5 * (A + transpose) if asymmetry else A, asymmetry
    A = A.T if A.flags.f_contiguous else A
    blocks = spans(len(A), BLOCK_SIDE)

    def asymmetry_of(i: int) -> float:
        rows = blocks[i]
        return max(float(abs(A[rows, others] - A[others, rows].T).max()) for others in blocks[i:])

    asymmetry = max(parallel_map(asymmetry_of, range(len(blocks)), n_threads))
    if not asymmetry and A.dtype == np.float64 and A.flags.c_contiguous:
        return A, 0.0
    require_memory(A.nbytes + 8 * A.size, f"A symmetric copy of {len(A):,} rows' affinities")
    W = np.empty(A.shape)

    def average(rows: slice) -> None:
        for others in blocks:
            W[rows, others] = 0.5 * np.add(A[rows, others], A[others, rows].T, dtype=np.float64)

    parallel_map(average, blocks, n_threads)
    return W, asymmetry


def undirected_neighbours(nearest: Ints, n_threads: int) -> Matrix:
    """Return ½·(A + Aᵀ) in canonical CSR, where A[i, j] is 1 for each j in `nearest[i]`."""
    n_rows, n_neighbors = nearest.shape
    ascending = np.empty(nearest.shape, np.int32)

    def sort(rows: slice) -> None:
        ascending[rows] = nearest[rows]
        ascending[rows].sort(axis=1)

    parallel_map(sort, spans(n_rows, BLOCK_SIDE**2 / n_neighbors), n_threads)
    starts = n_neighbors * np.arange(n_rows + 1)
    A = csr_from(np.ones(nearest.size, np.int8), ascending.ravel(), starts)
    counts = A + A.T
    return csr_from(0.5 * counts.data, counts.indices, counts.indptr)
