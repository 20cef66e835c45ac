"""Products of tall matrices, whose rows the threads share. Call them in `single_threaded_blas`.

The blocks of rows depend on the shapes alone, so the bits do not depend on the threads.
"""

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.threads import WORK_PER_THREAD, parallel_map, spans, thread_count

# Fewer rows in a block would spend their time packing the small factor.
MIN_BLOCK_ROWS = 512
# The blocks that each thread multiplies before their products are added. More take more memory.
BLOCKS_PER_THREAD = 8


def _blocks(n_rows: int, work_per_row: int) -> list[slice]:
    return spans(n_rows, max(MIN_BLOCK_ROWS, WORK_PER_THREAD / max(1, work_per_row)))


def tall_product(tall: Floats, small: Floats, n_jobs: int | None) -> Floats:
    """Return tall @ small."""
    out = np.empty((len(tall), small.shape[1]))
    blocks = _blocks(len(tall), small.size)
    n_threads = thread_count(n_jobs, len(tall) * small.size)
    parallel_map(lambda rows: np.matmul(tall[rows], small, out[rows]), blocks, n_threads)
    return out


def inner_products(A: Floats, B: Floats, n_jobs: int | None) -> Floats:
    """Return Aᵀ·B."""
    work_per_row = A.shape[1] * B.shape[1]
    n_threads = thread_count(n_jobs, len(A) * work_per_row)
    blocks = _blocks(len(A), work_per_row)
    total = np.zeros((A.shape[1], B.shape[1]))
    for group in spans(len(blocks), BLOCKS_PER_THREAD * n_threads):
        for part in parallel_map(lambda rows: A[rows].T @ B[rows], blocks[group], n_threads):
            total += part
    return total
