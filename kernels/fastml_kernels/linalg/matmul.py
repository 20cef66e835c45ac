"""Small matrix products in kernels, for networks and the softmax. Weights need no packing."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    Vector,
    fma,
    fold_rows,
    full_like,
    lane_sum,
    lanes,
    load,
    load_rows,
    load_some,
    load_spaced,
    store,
    store_rows,
    store_some,
    strip_lanes,
    transpose,
    zeros,
)

# Sides that are multiples of this hold whole vectors on every target.
WHOLE = 16
# Numba would compile a product again for each of Python's own constants.
PLAIN, TURNED = np.False_, np.True_


@inline
def _add_row(i: int, row: Vector, r: int, place: tuple[Floats, int, int]) -> int:
    C, j, count = place
    store_some(C, (i + r, j), row + load_some(C, (i + r, j), lanes(row), count), count)
    return i


@inline
def _add_strip(
    A: tuple[Floats, int, int], B: Floats, C: Floats, i: int, j: int, n: int, zero: Vector
) -> None:
    """Add to a tile of C, or to its last few rows one by one. A[i, k] is at i·down + k·across."""
    flat, down, across = A
    if i + TILE_ROWS <= len(C):
        tile = full_like(load_spaced(flat, i * down, down) * zero, 0)
        for k in range(len(B)):
            column = load_spaced(flat, i * down + k * across, down)
            tile = fma(column, load(B, (k, j), lanes(zero)), tile)
        fold_rows(_add_row, i, tile, (C, j, n - j))
        return
    for r in range(i, len(C)):
        row = zero
        for k in range(len(B)):
            row = fma(load(flat, r * down + k * across, 1), load(B, (k, j), lanes(zero)), row)
        _add_row(r, row, 0, (C, j, n - j))


@subroutine
def add_product(A: Floats, is_turned: np.bool_, B: Floats, C: Floats, n: int) -> None:
    """Add A·B, or Aᵀ·B if A is turned, to the first n columns of C. B's rows are whole vectors."""
    flat = A.reshape(A.size)
    left = (flat, 1, A.shape[1]) if is_turned else (flat, A.shape[1], 1)
    for i in range(0, len(C) if len(B) else 0, TILE_ROWS):
        for j in range(0, n, strip_lanes(B)):
            if n - j > lanes(B):
                _add_strip(left, B, C, i, j, n, zeros(B, strip_lanes(B)))
            else:
                _add_strip(left, B, C, i, j, n, zeros(B, lanes(B)))


@inline
def add_dots(A: Floats, B: Floats, C: Floats, n: int) -> None:
    """Add A·Bᵀ to C, over the vectors that hold n columns. It is quicker where B has few rows."""
    width = lanes(A)
    for i in range(len(A)):
        for k in range(len(B)):
            total = zeros(A, width)
            for j in range(0, n, width):
                total = fma(load(A, (i, j), width), load(B, (k, j), width), total)
            C[i, k] += lane_sum(total)


@subroutine
def gather(X: Floats, rows: Ints, out: Floats) -> None:
    """Write `X[rows].T` in whole squares, which row 0 and zeros fill up."""
    width = lanes(X)
    for i in range(0, len(rows), width):
        chosen = load_some(rows, i, width, len(rows) - i)
        for j in range(0, X.shape[1], width):
            store_rows(out, j, i, transpose(load_rows(X, chosen, j, X.shape[1] - j)))


@subroutine
def fill(table: Floats, levels: Floats, n: int) -> None:
    """Set the first n columns of each row to its level."""
    width = lanes(table)
    for u in range(len(table)):
        for j in range(0, n, width):
            store(table, (u, j), zeros(table, width) + levels[u])
