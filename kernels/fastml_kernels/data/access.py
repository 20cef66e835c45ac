"""One row at a time, dense or sparse: all that the linear kernels ask of their data.

Sums are float64, whatever the rows' dtype.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import (
    CACHE_LINE,
    Floats,
    Ints,
    Matrix,
    frozen,
    is_mapped,
    shifted,
    sparse_rows,
    working,
)
from fastml_kernels.runtime.capacity import memory_limit
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import (
    VECTOR_BYTES,
    Vector,
    convert,
    fma,
    lane_sum,
    lanes,
    load,
    load_masked,
    prefetch,
    store,
    strip_lanes,
    zeros,
)

# Cache lines of a row that are asked for ahead. The CPU finds the rest by itself.
PREFETCHED_LINES = 8
# Rows in another order or dtype are converted once, if that takes at most this fraction of memory.
MAX_COPY_FRACTION = 0.25
ONE = np.uint64(1)


@inline
def _strip(rows: "DenseAccess", i: int, j: int) -> Vector:
    width = strip_lanes(rows.origin)
    return convert(load(rows.X, (i, j), width), rows.origin) - load(rows.origin, j, width)


@inline
def _tail(rows: "DenseAccess", i: int, j: int) -> Vector:
    width, count = strip_lanes(rows.origin), len(rows.origin) - j
    x = convert(load_masked(rows.X, (i, j), width, count), rows.origin)
    return x - load_masked(rows.origin, j, width, count)


@strategy
class DenseAccess(NamedTuple):
    """The rows x = X[i] − origin."""

    X: Floats
    origin: Floats

    def dot(self, i: int, w: Floats) -> float:
        """Return x·w."""
        width = strip_lanes(w)
        total, n_left = zeros(w, width), len(w) & (width - 1)
        end = len(w) - n_left
        for j in range(0, end, width):
            total = fma(_strip(self, i, j), load(w, j, width), total)
        if n_left:
            total = fma(_tail(self, i, end), load_masked(w, end, width, n_left), total)
        return lane_sum(total)

    def add(self, i: int, scale: float, w: Floats) -> None:
        """Add scale·x to w."""
        width = strip_lanes(w)
        end = len(w) - (len(w) & (width - 1))
        for j in range(0, end, width):
            store(w, j, fma(_strip(self, i, j), scale, load(w, j, width)))
        for j in range(end, len(w)):
            w[j] += scale * (self.X[i, j] - self.origin[j])

    def add_squares(self, i: int, scale: float, w: Floats) -> None:
        """Add scale·x², element by element, to w."""
        row = self.X[i]
        for j in range(len(w)):
            w[j] += scale * (row[j] - self.origin[j]) ** 2

    def places(self, i: int) -> tuple[int, int]:
        """Return the range of the positions of the row's stored values, which `entry` takes."""
        return 0, len(self.origin)

    def entry(self, i: int, position: int) -> tuple[int, float]:
        """Return the column and the value that are stored at a position."""
        return position, self.X[i, position] - self.origin[position]

    def expect(self, i: int) -> None:
        """Prefetch a row that is needed soon."""
        step = lanes(self.X) * CACHE_LINE // VECTOR_BYTES  # the values in a cache line
        last = len(self.origin) - 1
        for j in range(0, min(last + step, PREFETCHED_LINES * step), step):
            prefetch(self.X, (i, min(j, last)))


@inline
def _unsigned_range(rows: "SparseAccess", i: int) -> tuple[np.uint64, np.uint64]:
    """Return a row's range of positions, unsigned so that indexing needs no test of their sign."""
    return np.uint64(rows.starts[np.uint64(i)]), np.uint64(rows.starts[np.uint64(i + 1)])


@strategy
class SparseAccess(NamedTuple):
    """CSR rows, with the methods of `DenseAccess`."""

    starts: Ints
    columns: Ints
    values: Floats

    def dot(self, i: int, w: Floats) -> float:
        position, end = _unsigned_range(self, i)
        total = 0.0
        while position < end:
            total += self.values[position] * w[np.uint32(self.columns[position])]
            position += ONE
        return total

    def add(self, i: int, scale: float, w: Floats) -> None:
        position, end = _unsigned_range(self, i)
        while position < end:
            w[np.uint32(self.columns[position])] += scale * self.values[position]
            position += ONE

    def add_squares(self, i: int, scale: float, w: Floats) -> None:
        position, end = _unsigned_range(self, i)
        while position < end:
            w[np.uint32(self.columns[position])] += scale * self.values[position] ** 2
            position += ONE

    def places(self, i: int) -> tuple[int, int]:
        return self.starts[i], self.starts[i + 1]

    def entry(self, i: int, position: int) -> tuple[int, float]:
        return np.int64(self.columns[position]), self.values[position]  # type: ignore[return-value]

    def expect(self, i: int) -> None:
        start = self.starts[i]
        prefetch(self.columns, start)
        prefetch(self.values, start)
        prefetch(self.values, start + CACHE_LINE // 8)


Access: TypeAlias = DenseAccess | SparseAccess


def access(X: Matrix, origin: Floats | None = None) -> Access:
    """Return the rows X − origin. If X is sparse, the origin is zero where it stores nothing."""
    if sparse.issparse(X):
        return SparseAccess(*sparse_rows(X if origin is None else shifted(X, origin)))
    return DenseAccess(working(X), frozen(np.zeros(X.shape[1]) if origin is None else origin))


def row_size(X: Matrix) -> float:
    """Return the multiply-adds of visiting one row, with the cost of getting to it."""
    return 16 + X.size / X.shape[0]


def for_many_passes(X: Matrix) -> Matrix:
    """Return the rows in the form that kernels read, unless the copy would be too large."""
    is_in_memory = isinstance(X, np.ndarray) and not is_mapped(X)
    if is_in_memory and 8 * X.size < MAX_COPY_FRACTION * memory_limit():
        return working(X)
    return X
