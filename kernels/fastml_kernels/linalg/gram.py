"""Sums of products of columns, in one pass: the Gram matrix that Newton steps, least squares and
projections start from.
"""

import itertools

import numpy as np

from fastml_kernels.data.access import Access, DenseAccess
from fastml_kernels.linalg.transpose import add_tile
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen, padded
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    TILE_ROWS,
    VECTOR_BYTES,
    convert,
    fma,
    lanes,
    load,
    load_column,
    load_some,
    prefetch,
    store,
    strip_lanes,
    zero_tile,
    zeros,
)
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    checkpoint,
    parallel_map,
    spans,
    thread_count,
)

STRIP = STRIP_BYTES // 8
# Rows that every tile takes in turn. More spend less on adding tiles up; fewer stay in cache.
CHUNK = 128
# Columns that are mirrored together, whose lines stay in cache.
MIRRORED_COLUMNS = 32
# Larger tiles spend less on BLAS's packing; smaller ones share out more evenly.
BLAS_TILE = 512


@inline
def _pack(rows: DenseAccess, chosen: Ints, roots: Floats, room: Floats) -> None:
    """Write z = root·x, as (strips, rows, a strip's lanes)."""
    width, n_columns = strip_lanes(room), len(rows.origin)
    for j in range(0, n_columns, width):
        origin = load_some(rows.origin, j, width, n_columns - j)
        for k in range(len(chosen)):
            x = convert(load_some(rows.X, (chosen[k], j), width, n_columns - j), room)
            store(room, (j // width, k, 0), (x - origin) * load(roots, k, 1))


@kernel
def _add_dense(
    rows: DenseAccess, chosen: Ints, sides: Floats, room: Floats, upper: Floats, cross: Floats
) -> None:
    """Add z·zᵀ to the upper triangle, and sides[t]·z to cross[t]. The first side is the roots."""
    width, line = strip_lanes(room), lanes(rows.X) * CACHE_LINE // VECTOR_BYTES
    n_columns, n_tiles = len(rows.origin), len(room) * (len(room) + 1) // 2 * width // TILE_ROWS
    share = 1 + CHUNK * -(-n_columns // line) // n_tiles
    for first in range(0, len(chosen), CHUNK):
        count, coming, column = min(CHUNK, len(chosen) - first), first + CHUNK, 0
        _pack(rows, chosen[first : first + count], sides[0, first:], room)
        for strip in range(len(room)):
            right, j = room[strip], strip * width
            for t in range(len(sides)):
                total = zeros(room, width)
                for k in range(count):
                    total = fma(load(sides, (t, first + k), 1), load(right, (k, 0), width), total)
                store(cross, (t, j), load(cross, (t, j), width) + total)
            for i in range(0, min(j + width, n_columns), TILE_ROWS):
                left, tile = room[i // width].reshape(-1, 1)[i % width :], zero_tile(room)
                for _ in range(share):  # each tile fetches its share of the next chunk's lines
                    prefetch(rows.X, (chosen[min(coming, len(chosen) - 1)], column))
                    column = column + line if column + line < n_columns else 0
                    coming += column == 0
                for k in range(count):
                    tile = fma(load_column(left, k * width, 0), load(right, (k, 0), width), tile)
                add_tile(upper, i, j, tile)


@kernel
def _add_sparse(rows: Access, chosen: Ints, sides: Floats, upper: Floats, cross: Floats) -> None:
    for place, i in enumerate(chosen):
        (start, end), root = rows.places(i), sides[0, place]
        for t in range(len(sides)):
            rows.add(i, root * sides[t, place], cross[t])
        for first in range(start, end):
            j, x = rows.entry(i, first)
            for second in range(first, end):
                k, y = rows.entry(i, second)
                upper[j, k] += root * root * x * y


def upper_products(
    rows: Access, n_columns: int, chosen: Ints, sides: Floats
) -> tuple[Floats, Floats]:
    """Return the upper triangle of Σ r²·x·xᵀ, and Σ r·s·x for each line s of the sides.

    The sums are over the chosen rows, and r is the first of the sides. Ignore the lower triangle.
    """
    width, is_dense = padded(n_columns, STRIP), isinstance(rows, DenseAccess)
    upper, cross = np.zeros((width, width)), np.zeros((len(sides), width))
    room = aligned_empty((width // STRIP * is_dense, CHUNK, STRIP), np.float64)
    cost = width * (width + len(sides)) if is_dense else len(rows.values) / len(rows.starts) * width  # type: ignore[union-attr]
    for cut in spans(len(chosen), padded(1 + int(8 * WORK_PER_CALL / (1 + cost)), CHUNK)):
        checkpoint()
        some = rows, frozen(chosen[cut]), frozen(sides[:, cut])
        if isinstance(rows, DenseAccess):
            _add_dense(rows, *some[1:], room, upper, cross)
        else:
            _add_sparse(*some, upper, cross)
    return upper[:n_columns, :n_columns], cross[:, :n_columns]


@kernel
def _mirror(matrix: Floats) -> None:
    for first in range(0, len(matrix), MIRRORED_COLUMNS):
        for i in range(first + 1, len(matrix)):
            for j in range(first, min(first + MIRRORED_COLUMNS, i)):
                matrix[i, j] = matrix[j, i]


def mirrored(upper: Floats) -> Floats:
    """Return the symmetric matrix of an upper triangle, which is used up."""
    _mirror(matrix := np.require(upper, requirements=["C", "W"]))
    return matrix


def square_of(lines: Floats, n_jobs: int | None) -> Floats:
    """Return lines·linesᵀ, by BLAS on a tile at a time. Call it inside `single_threaded_blas`."""
    square = np.empty((len(lines), len(lines)))

    def fill(tile: tuple[slice, slice]) -> None:
        square[tile] = lines[tile[0]] @ lines[tile[1]].T
        square[tile[::-1]] = square[tile].T

    tiles = list(itertools.combinations_with_replacement(spans(len(lines), BLAS_TILE), 2))
    parallel_map(fill, tiles, thread_count(n_jobs, len(lines) * lines.size / 2))
    return square
