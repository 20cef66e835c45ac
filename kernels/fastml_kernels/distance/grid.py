"""A coarser screen, on 16-bit integers, whose products take half the time of float32's.

Rows are centred, drawn in to a ball, and rounded to a grid. Drawing in takes no two rows further
apart, and rounding moves each by at most √d / 2 steps. So for their grid points x̂ and ŷ, in steps,

    |x − y| ≥ |x̂ − ŷ| − √d

A tile's total is the whole number ⌊|ŷ|² / 2⌋ − x̂·ŷ, with no rounding of its own.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.screen import MOST_COLUMNS
from fastml_kernels.distance.tiles import Points, exact_points
from fastml_kernels.runtime.arrays import Floats, Ints, round_up
from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import TILE_ROWS, VECTOR_BYTES, Vector, pair_products
from fastml_kernels.runtime.threads import check_interrupt, spans

# The ball's radius in steps. Grid points then fit in int16, and totals in int32.
RADIUS = 32_600
# The ball is so many times as wide as this share of a sample of the rows. Outliers then cost the
# others no steps.
LEEWAY, SHARE_INSIDE, SAMPLE = 1.25, 0.99, 512
LEAST_RADIUS = 1e-140  # its square does not underflow
# With fewer columns, the products are too little of the work.
FEWEST_COLUMNS = 16
VALUES_AT_ONCE = 2**15


@strategy
class PairProduct(NamedTuple):
    """Σ a·b, where a column of int32 holds two of int16."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        return total + pair_products(a, b)


def suits_grid(n_columns: int) -> bool:
    """Return whether the grid is faster than float32, which needs AVX2's products of pairs."""
    return VECTOR_BYTES >= 32 and FEWEST_COLUMNS <= n_columns <= MOST_COLUMNS


def _lengths(X: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", X, X))


class Grid:
    """Rows made ready to be screened by `PairProduct`."""

    def __init__(self, X: Floats) -> None:
        self._origin = sample_median(X).astype(np.float64)
        lengths = np.sort(_lengths(X[:: -(-len(X) // SAMPLE)] - self._origin))
        self._radius = max(LEEWAY * lengths[int(SHARE_INSIDE * (len(lengths) - 1))], LEAST_RADIUS)
        self.rows = self._snapped(X, 1)

    def _snapped(self, X: Floats, sign: int) -> Ints:
        """Return the rows' grid points and half their squares, padded to whole tiles."""
        rows = np.zeros((round_up(len(X), TILE_ROWS), (X.shape[1] + 1) // 2 + 1), np.int32)
        rows[len(X) :, -1] = np.iinfo(np.int32).max
        for cut in spans(len(X), VALUES_AT_ONCE / X.shape[1]):
            check_interrupt()
            y = X[cut] - self._origin
            y *= (sign * RADIUS / np.maximum(_lengths(y), self._radius))[:, None]
            rows.view(np.int16)[cut, : X.shape[1]] = np.rint(y, out=y)
            rows[cut, -1] = np.einsum("ij,ij->i", y, y) // 2
        return rows

    def points(self, X: Floats) -> tuple[Points, Ints]:
        """Return queries as tiles take them, and half their squares."""
        snapped = self._snapped(X, -1)[: len(X)]
        return exact_points(snapped[:, :-1]), snapped[:, -1]

    def bounds(self, totals: Floats) -> Floats:
        """Return lower bounds of squared distances, from tiles' totals plus the queries' halves."""
        steps = np.sqrt(2 * np.maximum(totals, 0)) - np.sqrt(len(self._origin) + 1)
        return np.square(np.maximum(steps, 0) * (self._radius / RADIUS))
