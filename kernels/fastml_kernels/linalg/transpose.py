"""Transposing a matrix, and adding to one, a register tile at a time."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    fold_rows,
    lane_numbers,
    lanes,
    load,
    load_rows,
    minimum,
    store,
    store_rows,
    transpose,
    zeros,
)


@inline
def transpose_rows(X: Floats, first: int, n_rows: int, out: Floats) -> None:
    """Write `X[first : first + n_rows].T` to `out`, padded to whole vectors with later rows."""
    width = lanes(X)
    numbers = convert(lane_numbers(zeros(X, width)), np.int64)
    for i in range(0, n_rows, width):
        rows = minimum(numbers + (first + i), len(X) - 1)
        for j in range(0, min(X.shape[1], len(out)), width):
            store_rows(out, j, i, transpose(load_rows(X, rows, j, X.shape[1] - j)))


@kernel
def transpose_matrix(X: Floats, out: Floats) -> None:
    """Write the transpose of X to `out`, whose sides are padded to whole vectors."""
    transpose_rows(X, 0, out.shape[1], out)


@inline
def _add_row(i: int, row: Vector, r: int, target: tuple[Floats, int]) -> int:
    matrix, j = target
    store(matrix, (i + r, j), load(matrix, (i + r, j), lanes(row)) + row)
    return i


@inline
def add_tile(matrix: Floats, i: int, j: int, tile: Vector) -> None:
    """Add a tile to the matrix, from `matrix[i, j]`."""
    fold_rows(_add_row, i, tile, (matrix, j))
