"""Reading dense or sparse samples a *strip* at a time: as many as fill two SIMD registers.

`stage_strip(first, stop, thread)` returns the row of `dense` at which samples `first:stop` start.
Sparse samples are scattered into the thread's buffer, so one kernel serves both kinds of X.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Matrix, SparseRows, sparse_rows
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    convert,
    lane_numbers,
    lanes,
    load_rows,
    minimum,
    prefetch,
    store_rows,
    transpose,
    zeros,
)

STRIP = STRIP_BYTES // 8
# X is prefetched so many values ahead: far enough to hide the latency of memory.
PREFETCH_DISTANCE = 512
FLOATS_PER_CACHE_LINE = CACHE_LINE // 8


@strategy
class DenseStrips(NamedTuple):
    """A C-ordered array, whose strips are read where they are."""

    dense: Floats

    def stage_strip(self, first: int, stop: int, thread: int) -> int:
        return first


@strategy
class SparseStrips(NamedTuple):
    """A CSR matrix, with a buffer of `STRIP` dense rows for each thread."""

    csr: SparseRows
    dense: Floats

    def stage_strip(self, first: int, stop: int, thread: int) -> int:
        for i in range(first, stop):
            row = self.dense[thread * STRIP + i - first]
            for j in range(len(row)):
                row[j] = 0
            for k in range(self.csr.starts[i], self.csr.starts[i + 1]):
                row[self.csr.columns[k]] = self.csr.values[k]
        return thread * STRIP


Strips: TypeAlias = DenseStrips | SparseStrips


def strips_of(X: Matrix, n_buffers: int) -> Strips:
    """Return a block of a row source, for threads whose numbers are below `n_buffers`."""
    if isinstance(X, np.ndarray):
        return DenseStrips(X)
    return SparseStrips(sparse_rows(X), np.empty((n_buffers * STRIP, X.shape[1])))


@inline
def transpose_strip(X: Floats, first: int, count: int, features: Floats) -> None:
    """Write features[j, r] = X[first + r, j] in float64, so that each SIMD lane is one sample.

    `features` is (n_features padded to whole vectors, STRIP). Lanes past `count` repeat the last.
    """
    n_features = X.shape[1]
    width = lanes(features)
    lane_indices = convert(lane_numbers(zeros(features, width)), np.int64)
    for r in range(0, STRIP, width):
        rows = minimum(lane_indices + r, count - 1) + first
        for j in range(0, n_features, width):
            for offset in range(0, width * width, FLOATS_PER_CACHE_LINE):
                prefetch(X, (first + r + STRIP, j * width + offset + PREFETCH_DISTANCE))
            square = convert(load_rows(X, rows, j, n_features - j), features)
            store_rows(features, j, r, transpose(square))
