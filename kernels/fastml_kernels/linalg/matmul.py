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
    load_masked,
    load_rows,
    load_spaced,
    store,
    store_masked,
    store_rows,
    strip_lanes,
    transpose,
    zeros,
)

# Sides that are multiples of this hold whole vectors on every target.
PADDING = 16
# These are NumPy's booleans, because Numba would compile a product again for each of Python's.
NOT_TRANSPOSED, TRANSPOSED = np.False_, np.True_


@inline
def _add_row(i: int, row: Vector, r: int, target: tuple[Floats, int, int]) -> int:
    C, j, count = target
    store_masked(C, (i + r, j), row + load_masked(C, (i + r, j), lanes(row), count), count)
    return i


@inline
def _add_strip(
    A: tuple[Floats, int, int], B: Floats, C: Floats, i: int, j: int, n: int, zero: Vector
) -> None:
    """Add to the tile of C at (i, j), or to its last few rows one by one.

    A is given flat, with its strides, so that the same code multiplies by A and by Aᵀ.
    """
    flat, row_stride, column_stride = A
    if i + TILE_ROWS <= len(C):
        tile = full_like(load_spaced(flat, i * row_stride, row_stride) * zero, 0)
        for k in range(len(B)):
            column = load_spaced(flat, i * row_stride + k * column_stride, row_stride)
            tile = fma(column, load(B, (k, j), lanes(zero)), tile)
        fold_rows(_add_row, i, tile, (C, j, n - j))
        return
    for r in range(i, len(C)):
        row = zero
        for k in range(len(B)):
            row = fma(
                load(flat, r * row_stride + k * column_stride, 1), load(B, (k, j), lanes(zero)), row
            )
        _add_row(r, row, 0, (C, j, n - j))


@subroutine
def add_product(A: Floats, is_transposed: np.bool_, B: Floats, C: Floats, n: int) -> None:
    """Add A·B, or Aᵀ·B, to the first n columns of C. B's rows are padded to whole vectors."""
    flat = A.reshape(A.size)
    left = (flat, 1, A.shape[1]) if is_transposed else (flat, A.shape[1], 1)
    if not len(B):
        return
    for i in range(0, len(C), TILE_ROWS):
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
    """Write `X[rows].T` to `out`, padded to whole vectors with row 0 and with zeros."""
    width = lanes(X)
    for i in range(0, len(rows), width):
        indices = load_masked(rows, i, width, len(rows) - i)
        for j in range(0, X.shape[1], width):
            store_rows(out, j, i, transpose(load_rows(X, indices, j, X.shape[1] - j)))


@subroutine
def fill(matrix: Floats, values: Floats, n: int) -> None:
    """Set the first n columns of row i, padded to whole vectors, to `values[i]`."""
    width = lanes(matrix)
    for i in range(len(matrix)):
        for j in range(0, n, width):
            store(matrix, (i, j), zeros(matrix, width) + values[i])
