"""Products of tall matrices, whose rows the threads share. Call them in `single_threaded_blas`.

The blocks of rows depend on the shapes alone, so the bits do not depend on the threads.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.threads import WORK_PER_THREAD, parallel_map, spans, thread_count

Result = TypeVar("Result")

# Fewer rows in a block would spend their time packing the small factor.
MIN_BLOCK_ROWS = 512


def _map_blocks(
    function: Callable[[slice], Result], n_rows: int, work_per_row: int, n_jobs: int | None
) -> list[Result]:
    blocks = spans(n_rows, max(MIN_BLOCK_ROWS, WORK_PER_THREAD / max(1, work_per_row)))
    return parallel_map(function, blocks, thread_count(n_jobs, n_rows * work_per_row))


def tall_product(tall: Floats, small: Floats, n_jobs: int | None) -> Floats:
    """Return tall @ small."""
    out = np.empty((len(tall), small.shape[1]))
    _map_blocks(lambda rows: np.matmul(tall[rows], small, out[rows]), len(tall), small.size, n_jobs)
    return out


def inner_products(A: Floats, B: Floats, n_jobs: int | None) -> Floats:
    """Return Aᵀ·B."""
    work_per_row = A.shape[1] * B.shape[1]
    total, *others = _map_blocks(lambda rows: A[rows].T @ B[rows], len(A), work_per_row, n_jobs)
    for part in others:
        total += part
    return total
