"""Buffers with one row for each thread, from which a task of a parallel loop takes its own."""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, aligned_empty, round_up

# The bytes between two threads' buffers. CPUs fetch cache lines in pairs.
SEPARATION = 2 * CACHE_LINE


def empty_per_thread(n_threads: int, shape: tuple[int, ...], dtype: Any) -> Any:
    """Return an array whose item t is thread t's buffer, which is a little longer than `shape`."""
    row_bytes = np.dtype(dtype).itemsize * math.prod(shape[1:])
    padding = math.ceil(SEPARATION / row_bytes)
    return aligned_empty((n_threads, round_up(shape[0], padding) + padding, *shape[1:]), dtype)


def zeros_per_thread(n_threads: int, length: int, dtype: Any) -> Any:
    """Return an array whose row t is thread t's vector of at least `length` zeros."""
    return np.zeros((n_threads, length + SEPARATION // np.dtype(dtype).itemsize), dtype)
