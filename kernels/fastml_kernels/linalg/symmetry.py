"""A square matrix beside its transpose, dense or CSR, a block at a time."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import parallel_map, spans

Result = TypeVar("Result")

# A square block of this side stays in cache while it meets its transpose.
BLOCK_SIDE = 192
# The stored values in a band of sparse rows. Fewer answer Ctrl-C sooner, and take less memory.
ENTRIES_PER_BAND = 2**20


def _compare_blocks(
    compare: Callable[[Matrix, Matrix], Result], A: Matrix, n_threads: int
) -> list[Result]:
    """Return `compare(block of A, same block of Aᵀ)`, for blocks that cover the upper triangle."""
    n_rows = A.shape[0]
    if sparse.issparse(A):
        transpose = A.T.tocsr()
        bands = spans(n_rows, ENTRIES_PER_BAND * n_rows / max(A.nnz, 1))
        return parallel_map(lambda band: compare(A[band], transpose[band]), bands, n_threads)

    blocks = spans(n_rows, BLOCK_SIDE)

    def compare_band(i: int) -> list[Result]:
        return [compare(A[blocks[i], others], A[others, blocks[i]].T) for others in blocks[i:]]

    by_band = parallel_map(compare_band, range(len(blocks)), n_threads)
    return [result for results in by_band for result in results]


def asymmetry_of(A: Matrix, n_threads: int) -> float:
    """Return the largest value of |A − Aᵀ|, for finite floats."""
    return float(max(_compare_blocks(lambda a, b: abs(a - b).max(), A, n_threads)))


def is_symmetric(A: Matrix, rtol: float, atol: float, n_threads: int) -> bool:
    """Return whether each entry is within atol + rtol·|b| of its mirror image b.

    Equal infinities of a dense matrix are symmetric.
    """

    def are_close(a: Matrix, b: Matrix) -> bool:
        if sparse.issparse(a):
            return bool((abs(a - b) - rtol * abs(b)).max() <= atol)
        return np.array_equal(a, b) or np.allclose(a, b, rtol, atol)

    return all(_compare_blocks(are_close, A, n_threads))


def symmetrised(A: Matrix, n_threads: int) -> tuple[Matrix, float]:
    """Return ½·(A + Aᵀ) in float64, which may be A itself, and the largest value of |A − Aᵀ|."""
    if sparse.issparse(A):
        A = sparse.csr_array(A, dtype=np.float64)
        transpose = A.T.tocsr()  # it takes most of the time, so both results share it
        asymmetry = float(abs((A - transpose).data).max(initial=0))
        return 0.5 * (A + transpose) if asymmetry else A, asymmetry

    A = A.T if A.flags.f_contiguous else A
    asymmetry = asymmetry_of(A, n_threads)
    if not asymmetry and A.dtype == np.float64 and A.flags.c_contiguous:
        return A, 0.0
    require_memory(A.nbytes + 8 * A.size, f"A symmetric copy of a matrix of {len(A):,} rows")
    W, blocks = np.empty(A.shape), spans(len(A), BLOCK_SIDE)

    def average(rows: slice) -> None:
        for others in blocks:
            W[rows, others] = 0.5 * np.add(A[rows, others], A[others, rows].T, dtype=np.float64)

    parallel_map(average, blocks, n_threads)
    return W, asymmetry
