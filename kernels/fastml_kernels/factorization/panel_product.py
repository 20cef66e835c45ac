"""The products of a panel of dense rows with a thin factor, without packing either.

Unlike `linalg/matmul.py`, whose operands are in cache, this fetches the next panel meanwhile.
"""

from typing import NamedTuple

from fastml_kernels.factorization.sparse_product import PADDING
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    Vector,
    fma,
    lanes,
    load,
    prefetch,
    store,
    strip_lanes,
    zeros,
)

# A tile has twelve registers of sums, so that the multipliers have work while an operand is late.
TILE_HEIGHT = 6


class StridedMatrix(NamedTuple):
    """The matrix whose entry (i, j) is `values[i·row_stride + j·column_stride]`."""

    values: Floats
    n_rows: int
    row_stride: int
    column_stride: int


@inline
def _add_to(C: Floats, i: int, j: int, sums: Vector) -> None:
    store(C, (i, j), load(C, (i, j), lanes(sums)) + sums)


@inline
def _add_tile(A: StridedMatrix, B: Floats, C: Floats, i: int, j: int, zero: Vector) -> None:
    """Add the tile of A·B at (i, j) to C. A's last row stands in for any beyond it."""
    last, stride = A.n_rows - 1, A.row_stride
    a0, a1, a2 = i * stride, min(i + 1, last) * stride, min(i + 2, last) * stride
    a3, a4, a5 = min(i + 3, last) * stride, min(i + 4, last) * stride, min(i + 5, last) * stride
    c0 = c1 = c2 = c3 = c4 = c5 = zero
    for k in range(len(B)):
        b, offset = load(B, (k, j), lanes(zero)), k * A.column_stride
        c0 = fma(load(A.values, a0 + offset, 1), b, c0)
        c1 = fma(load(A.values, a1 + offset, 1), b, c1)
        c2 = fma(load(A.values, a2 + offset, 1), b, c2)
        c3 = fma(load(A.values, a3 + offset, 1), b, c3)
        c4 = fma(load(A.values, a4 + offset, 1), b, c4)
        c5 = fma(load(A.values, a5 + offset, 1), b, c5)
    _add_to(C, i, j, c0)
    _add_to(C, i + 1, j, c1)
    _add_to(C, i + 2, j, c2)
    _add_to(C, i + 3, j, c3)
    _add_to(C, i + 4, j, c4)
    _add_to(C, i + 5, j, c5)


@subroutine
def add_panel_product(A: StridedMatrix, B: Floats, C: Floats, upcoming: Floats) -> None:
    """Add A·B to C, and prefetch `upcoming`. C has `TILE_HEIGHT` spare rows, which get rubbish."""
    width, line = B.shape[1], CACHE_LINE // upcoming.itemsize
    # Prefetches are spread evenly, since a burst would hold up the tiles' own loads.
    n_tiles = -(-A.n_rows // TILE_HEIGHT) * -(-width // strip_lanes(B))
    n_fetched, per_tile = 0, -(-len(upcoming) // (n_tiles * line)) * line
    for i in range(0, A.n_rows, TILE_HEIGHT):
        for j in range(0, width, strip_lanes(B)):
            for position in range(n_fetched, n_fetched + per_tile, line):
                prefetch(upcoming, position)
            n_fetched += per_tile
            if width - j > lanes(B):
                _add_tile(A, B, C, i, j, zeros(B, strip_lanes(B)))
            else:
                _add_tile(A, B, C, i, j, zeros(B, lanes(B)))


@inline
def add_lower_gram(F: Floats, C: Floats) -> None:
    """Add the lower triangle of Fᵀ·F to C, with some of the rest. C has spare rows, as above."""
    width = F.shape[1]
    columns = StridedMatrix(F.reshape(F.size), width, 1, width)
    for i in range(0, width, TILE_HEIGHT):
        for j in range(0, min(i + TILE_HEIGHT, width), PADDING):
            _add_tile(columns, F, C, i, j, zeros(F, PADDING))
