"""Work on a kernel matrix a tile at a time. Call it all inside `single_threaded_blas`.

The tiles depend on the shape alone, and their sums are added in order, so the bits do not depend
on the threads.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import linalg

from fastml_kernels.distance.pairwise import new_matrix
from fastml_kernels.runtime.arrays import Floats, Scratch
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# Takes rows, columns and an array of the tile's shape, in which it may return the tile.
Tiles: TypeAlias = Callable[[slice, slice, Floats], Floats]

# Larger tiles spend less time in Python, and smaller ones stay in cache. With a power of two, a
# tile's rows would evict each other.
TILE_SIDE = 480
# The tiles that each thread multiplies before their products are added. More take more memory.
TILES_PER_THREAD = 16
# The least cost of one kernel value, in multiply-adds.
VALUE_COST = 32
# Fewer right-hand sides at a time answer Ctrl-C sooner, and read the factor more often.
RIGHT_SIDES_PER_TASK = 64


def _shape(rows: slice, columns: slice) -> tuple[int, int]:
    return rows.stop - rows.start, columns.stop - columns.start


def lower_tiles(n: int) -> list[tuple[slice, slice]]:
    """Return the rows and columns of the tiles on and below the diagonal."""
    blocks = spans(n, TILE_SIDE)
    return [(rows, columns) for i, rows in enumerate(blocks) for columns in blocks[: i + 1]]


def symmetric_matrix(tiles: Tiles, n: int, n_jobs: int | None) -> Floats:
    """Return the whole matrix, from its lower tiles."""
    K = new_matrix(n, n, np.float64)
    scratch = Scratch()

    def fill(place: tuple[slice, slice]) -> None:
        rows, columns = place
        tile = tiles(rows, columns, scratch("tile", *_shape(rows, columns)))
        K[rows, columns] = tile
        if rows != columns:
            K[columns, rows] = tile.T

    parallel_map(fill, lower_tiles(n), thread_count(n_jobs, VALUE_COST * K.size))
    return K


def transposed_product(tiles: Tiles, n_columns: int, V: Floats, n_jobs: int | None) -> Floats:
    """Return Kᵀ·V, where K has V's rows and so many columns."""
    out = new_matrix(n_columns, V.shape[1], np.float64)
    scratch = Scratch()

    def fill(columns: slice) -> None:
        out[columns] = 0
        for rows in spans(len(V), TILE_SIDE):
            check_interrupt()
            out[columns] += (
                tiles(rows, columns, scratch("tile", *_shape(rows, columns))).T @ V[rows]
            )

    work = n_columns * (V.size + VALUE_COST * len(V))
    parallel_map(fill, spans(n_columns, TILE_SIDE), thread_count(n_jobs, work))
    return out


class SymmetricTiles:
    """A symmetric matrix of order n, whose lower tiles are made again for each product.

    The first ones are kept, as many as `cache_bytes` holds. That changes no bit of a product.
    """

    def __init__(self, tiles: Tiles, n: int, cache_bytes: float, n_jobs: int | None) -> None:
        self._tiles = tiles
        self._places = lower_tiles(n)
        self._n_threads = thread_count(n_jobs, VALUE_COST * n * n)
        self._ends = np.cumsum([0, *(np.prod(_shape(*place)) for place in self._places)])
        self._n_cached = int(np.count_nonzero(8 * self._ends[1:] <= cache_bytes))
        self._cache = np.empty(self._ends[self._n_cached])
        self._kept: dict[int, Floats] = {}
        self._scratch = Scratch()

    def _tile(self, index: int) -> Floats:
        if index in self._kept:
            return self._kept[index]
        rows, columns = self._places[index]
        shape = _shape(rows, columns)
        if index < self._n_cached:
            out = self._cache[self._ends[index] : self._ends[index + 1]].reshape(shape)
        else:
            out = self._scratch("tile", *shape)
        tile = self._tiles(rows, columns, out)
        if rows == columns:  # rounding may have left it asymmetric
            tile = np.multiply(tile + tile.T, 0.5, out=out)
        if index < self._n_cached:
            self._kept[index] = tile
        return tile

    def _tile_products(self, V: Floats, index: int) -> list[tuple[slice, Floats]]:
        rows, columns = self._places[index]
        tile = self._tile(index)
        if rows == columns:
            return [(rows, tile @ V[columns])]
        return [(rows, tile @ V[columns]), (columns, tile.T @ V[rows])]

    def multiply(self, V: Floats, advance: Advance) -> Floats:
        """Return K·V, and advance by one step for each tile."""
        out = np.zeros_like(V)
        indices = range(len(self._places))
        products_of = functools.partial(self._tile_products, V)
        for group in spans(len(indices), TILES_PER_THREAD * self._n_threads):
            for products in parallel_map(products_of, indices[group], self._n_threads):
                for rows, product in products:
                    out[rows] += product
            advance(len(indices[group]))
        return out


def solve_positive_definite(K: Floats, B: Floats, n_jobs: int | None) -> Floats:
    """Return K⁻¹·B, by Cholesky's method on tiles. The factor replaces K's lower triangle."""
    blocks = spans(len(K), TILE_SIDE)
    n_threads = thread_count(n_jobs, len(K) ** 3 / 6)

    def eliminate(columns: slice, rows: slice) -> None:
        K[rows, columns] -= K[rows, : columns.start] @ K[columns, : columns.start].T

    def divide(columns: slice, rows: slice) -> None:
        factor = K[columns, columns]
        K[rows, columns] = linalg.solve_triangular(factor, K[rows, columns].T, lower=True).T

    for j, columns in enumerate(blocks):
        parallel_map(functools.partial(eliminate, columns), blocks[j:], n_threads)
        K[columns, columns] = np.linalg.cholesky(K[columns, columns])
        parallel_map(functools.partial(divide, columns), blocks[j + 1 :], n_threads)

    def solve(part: slice) -> Floats:
        return linalg.cho_solve((K.T, False), B[:, part], check_finite=False)

    return np.hstack(parallel_map(solve, spans(B.shape[1], RIGHT_SIDES_PER_TASK), n_threads))
