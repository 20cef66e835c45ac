"""What becomes of each tile of totals.

For each strip of points, `open` returns a state, `take` folds one tile into it, and `close` writes
the result. `first` is the strip's first point, and `row` the tile's first row.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    TILE_ROWS,
    Vector,
    append,
    bits,
    column_min,
    convert,
    fma,
    full_like,
    lane_numbers,
    lanes,
    load,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    store_some,
    where,
)


@strategy
class Store(NamedTuple):
    """Keep every total, or its square root, in `out[row, first_column + point]`."""

    out: Floats
    first_column: int
    root: bool

    def open(self, start: Vector) -> Any:
        return 0

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        out, column = self.out, self.first_column + first
        if self.root:
            tile = sqrt(tile)
        for r in range(TILE_ROWS):
            if row + r < len(out):
                store_some(out, (row + r, column), convert(tile[r], out), out.shape[1] - column)
                prefetch(out, (row + r, column + 2 * lanes(tile)))
                prefetch(out, (row + r, column + 2 * lanes(tile) + lanes(out)))
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


@strategy
class TwoNearest(NamedTuple):
    """Find each point's nearest row, the first of equals, and a gap that the next is beyond.

    The totals are squared distances, or the screen's bounds of them with its `error` and `floor`.
    Distances are multiplied by `unit`. A gap that is not positive leaves the label in doubt.
    """

    labels: Ints
    gaps: Floats
    error: float
    floor: float
    unit: float

    def open(self, start: Vector) -> Any:
        far = full_like(start, np.inf)
        return far, far, full_like(lane_numbers(start), 0)

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        best, second, label = state
        for r in range(TILE_ROWS):
            label = where(tile[r] < best, row + r, label)
            second = minimum(maximum(tile[r], best), second)
            best = minimum(tile[r], best)
        return best, second, label

    def close(self, state: Any, start: Vector, first: int) -> None:
        best, second, label = state
        # The screen's upper bound, with |y|² ≤ 2·|x|² + 2·|x − y|² for the unknown |y|².
        at_most = fma(start, 7 * self.error, best + 2 * self.floor) * (1 + 5 * self.error)
        gap = convert(sqrt(second) - sqrt(at_most), self.gaps) * self.unit
        store_some(self.labels, first, label, len(self.labels) - first)
        store_some(self.gaps, first, gap, len(self.gaps) - first)


@strategy
class Offer(NamedTuple):
    """Offer a collector the totals that are within its limit for their point."""

    collector: Any
    totals: Floats  # scratch for one tile
    places: Ints  # scratch: where in the tile the offers are

    def open(self, start: Vector) -> Any:
        return 0

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        width = lanes(tile)
        limits = load(self.collector.limits, first, width)
        if bits(column_min(tile) <= limits):
            # List the offers without branching: which lanes pass can't be predicted.
            count = 0
            for r in range(TILE_ROWS):
                store(self.totals, r * width, tile[r])
                places = lane_numbers(limits) + r * width
                count = append(self.places, count, places, tile[r] <= limits)
            for offer in range(count):
                place = np.uint32(self.places[offer])
                self.collector.offer(first + place % width, row + place // width, self.totals[place])
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


def offer_to(collector: Any) -> Offer:
    """Return the reduction that feeds this collector."""
    size = TILE_ROWS * STRIP_BYTES // collector.limits.itemsize
    return Offer(collector, aligned_empty((size,), collector.limits.dtype), np.empty(size, np.int32))
