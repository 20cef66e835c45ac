"""The weighted Gram matrix XᵀWX, in one pass over the rows.

Newton steps, least squares and projections start from it. With z = √weight·x it is Σ z·zᵀ, of
which only the upper triangle is computed.
"""

import itertools

import numpy as np

from fastml_kernels.data.access import Access, DenseAccess
from fastml_kernels.linalg.transpose import add_tile
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen, round_up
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
    load_masked,
    prefetch,
    store,
    strip_lanes,
    zero_tile,
    zeros,
)
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    check_interrupt,
    parallel_map,
    spans,
    thread_count,
)

STRIP = STRIP_BYTES // 8
# Rows that every tile takes in turn. More spend less on adding tiles up; fewer stay in cache.
CHUNK = 128
# Columns that are mirrored together, so that the rows they are read from stay in cache.
MIRRORED_COLUMNS = 32
# Larger tiles spend less on BLAS's packing; smaller ones divide more evenly among threads.
BLAS_TILE = 512


@inline
def _pack(rows: DenseAccess, indices: Ints, sqrt_weights: Floats, packed: Floats) -> None:
    """Write z = √weight·x for these rows to `packed`, which is (n_strips, CHUNK, STRIP)."""
    width, n_features = strip_lanes(packed), len(rows.origin)
    for j in range(0, n_features, width):
        origin = load_masked(rows.origin, j, width, n_features - j)
        for k in range(len(indices)):
            x = convert(load_masked(rows.X, (indices[k], j), width, n_features - j), packed)
            store(packed, (j // width, k, 0), (x - origin) * load(sqrt_weights, k, 1))


@kernel
def _add_dense(
    rows: DenseAccess, indices: Ints, factors: Floats, packed: Floats, upper: Floats, cross: Floats
) -> None:
    """Add Σ z·zᵀ to the upper triangle of the Gram matrix, and Σ factors[t]·z to `cross[t]`.

    `factors` is (n_factors, len(indices)), and its first row holds the √weights. `upper` is square
    and `cross` is (n_factors, its side), padded to whole strips. `packed` is workspace.
    """
    width, n_features, n_strips = strip_lanes(packed), len(rows.origin), len(packed)
    per_cache_line = lanes(rows.X) * CACHE_LINE // VECTOR_BYTES
    n_tiles = n_strips * (n_strips + 1) // 2 * width // TILE_ROWS
    prefetches_per_tile = 1 + CHUNK * -(-n_features // per_cache_line) // n_tiles
    for first in range(0, len(indices), CHUNK):
        count = min(CHUNK, len(indices) - first)
        _pack(rows, indices[first : first + count], factors[0, first:], packed)
        next_row, next_column = first + CHUNK, 0
        for strip in range(n_strips):
            right, j = packed[strip], strip * width
            for t in range(len(factors)):
                total = zeros(packed, width)
                for k in range(count):
                    factor = load(factors, (t, first + k), 1)
                    total = fma(factor, load(right, (k, 0), width), total)
                store(cross, (t, j), load(cross, (t, j), width) + total)
            for i in range(0, min(j + width, n_features), TILE_ROWS):
                # The next chunk comes from memory while this one is multiplied.
                for _ in range(prefetches_per_tile):
                    prefetch(rows.X, (indices[min(next_row, len(indices) - 1)], next_column))
                    next_column += per_cache_line
                    if next_column >= n_features:
                        next_row, next_column = next_row + 1, 0
                left = packed[i // width].reshape(-1, 1)[i % width :]
                tile = zero_tile(packed)
                for k in range(count):
                    tile = fma(load_column(left, k * width, 0), load(right, (k, 0), width), tile)
                add_tile(upper, i, j, tile)


@kernel
def _add_sparse(rows: Access, indices: Ints, factors: Floats, upper: Floats, cross: Floats) -> None:
    """Add to the Gram matrix as `_add_dense` does, over the pairs of each row's stored values."""
    for position, i in enumerate(indices):
        start, end = rows.places(i)
        sqrt_weight = factors[0, position]
        for t in range(len(factors)):
            rows.add(i, sqrt_weight * factors[t, position], cross[t])
        for first in range(start, end):
            j, x = rows.entry(i, first)
            for second in range(first, end):
                k, y = rows.entry(i, second)
                upper[j, k] += sqrt_weight * sqrt_weight * x * y


def upper_products(
    rows: Access, n_features: int, indices: Ints, factors: Floats
) -> tuple[Floats, Floats]:
    """Return the upper triangle of Σ w·x·xᵀ, and Σ √w·s·x for each row s of `factors`.

    The sums are over the rows at `indices`, and `factors[0]` is their √w. So a row √w·y of
    `factors` gives XᵀWy. Ignore what the lower triangle holds.
    """
    side = round_up(n_features, STRIP)
    upper, cross = np.zeros((side, side)), np.zeros((len(factors), side))
    if isinstance(rows, DenseAccess):
        packed = aligned_empty((side // STRIP, CHUNK, STRIP), np.float64)
        work_per_row: float = side * (side + len(factors))
    else:
        work_per_row = len(rows.values) / len(rows.starts) * side
    rows_per_call = round_up(1 + int(8 * WORK_PER_CALL / (1 + work_per_row)), CHUNK)
    for span in spans(len(indices), rows_per_call):
        check_interrupt()
        own_indices, own_factors = frozen(indices[span]), frozen(factors[:, span])
        if isinstance(rows, DenseAccess):
            _add_dense(rows, own_indices, own_factors, packed, upper, cross)
        else:
            _add_sparse(rows, own_indices, own_factors, upper, cross)
    return upper[:n_features, :n_features], cross[:, :n_features]


@kernel
def _mirror(matrix: Floats) -> None:
    """Copy a square matrix's upper triangle to its lower one."""
    for first in range(0, len(matrix), MIRRORED_COLUMNS):
        for i in range(first + 1, len(matrix)):
            for j in range(first, min(first + MIRRORED_COLUMNS, i)):
                matrix[i, j] = matrix[j, i]


def mirrored(upper: Floats) -> Floats:
    """Return the symmetric matrix that has this upper triangle. `upper` may be overwritten."""
    matrix = np.require(upper, requirements=["C", "W"])
    _mirror(matrix)
    return matrix


def square_of(A: Floats, n_jobs: int | None) -> Floats:
    """Return A·Aᵀ, by BLAS on a tile at a time. Call it inside `single_threaded_blas`."""
    gram = np.empty((len(A), len(A)))

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        gram[rows, columns] = A[rows] @ A[columns].T
        gram[columns, rows] = gram[rows, columns].T

    tiles = list(itertools.combinations_with_replacement(spans(len(A), BLAS_TILE), 2))
    parallel_map(fill, tiles, thread_count(n_jobs, len(A) * A.size / 2))
    return gram
