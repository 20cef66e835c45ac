"""What becomes of each tile of totals.

For each strip of points, `open` returns a state, `take` folds one tile into it, and `close` writes
the result. `first` is the strip's first point, and `row` the tile's first row.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import (
    CAN_COMPRESS,
    STRIP_BYTES,
    TILE_ROWS,
    Vector,
    append,
    bits,
    column_min,
    convert,
    fma,
    fold_rows,
    full_like,
    lane_numbers,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    store_masked,
    where,
)


@inline
def _store_row(row: int, totals: Vector, r: int, place: tuple[Floats, int]) -> int:
    out, column = place
    if row < len(out):
        store_masked(out, (row, column), convert(totals, out), out.shape[1] - column)
        prefetch(out, (row, column + 2 * lanes(totals)))
        prefetch(out, (row, column + 2 * lanes(totals) + lanes(out)))
    return row + 1


@strategy
class Store(NamedTuple):
    """Keep every total, or its square root, in `out[row, first_column + point]`."""

    out: Floats
    first_column: int
    root: bool

    def open(self, start: Vector) -> Any:
        return 0

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        if self.root:
            tile = sqrt(tile)
        fold_rows(_store_row, row, tile, (self.out, self.first_column + first))
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


@inline
def _keep_two(state: Any, totals: Vector, r: int, row: int) -> Any:
    best, second, label = state
    label = where(totals < best, row + r, label)
    return minimum(totals, best), minimum(maximum(totals, best), second), label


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
        return fold_rows(_keep_two, state, tile, row)

    def close(self, state: Any, start: Vector, first: int) -> None:
        best, second, label = state
        # The screen's upper bound, with |y|² ≤ 2·|x|² + 2·|x − y|² for the unknown |y|².
        at_most = fma(start, 7 * self.error, best + 2 * self.floor) * (1 + 5 * self.error)
        gap = convert(sqrt(second) - sqrt(at_most), self.gaps) * self.unit
        store_masked(self.labels, first, label, len(self.labels) - first)
        store_masked(self.gaps, first, gap, len(self.gaps) - first)


@inline
def _list_offers(count: int, totals: Vector, r: int, context: Any) -> int:
    offer, limits = context
    store(offer.totals, r * lanes(totals), totals)
    return append(offer.places, count, lane_numbers(totals) + r * lanes(totals), totals <= limits)


@inline
def _mark_offers(marks: int, totals: Vector, r: int, context: Any) -> int:
    offer, limits = context
    store(offer.totals, r * lanes(totals), totals)
    return marks | bits(totals <= limits) << r * lanes(totals)


@inline
def _hand_over(offer: Any, place: int, width: int, row: int, first: int) -> None:
    at = np.uint32(place)
    offer.collector.offer(first + at % width, row + at // width, offer.totals[at])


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
        if not bits(column_min(tile) <= limits):
            return state
        # Which lanes pass can't be predicted, so they are found without branching.
        if CAN_COMPRESS:
            for offer in range(fold_rows(_list_offers, 0, tile, (self, limits))):
                _hand_over(self, self.places[offer], width, row, first)
        else:  # these CPUs' tiles have no more lanes than an integer has bits
            marks = fold_rows(_mark_offers, 0, tile, (self, limits))
            while marks:
                _hand_over(self, lowest_bit(marks), width, row, first)
                marks &= marks - 1
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


def offer_to(collector: Any) -> Offer:
    """Return the reduction that feeds this collector."""
    size = TILE_ROWS * STRIP_BYTES // collector.limits.itemsize
    return Offer(
        collector, aligned_empty((size,), collector.limits.dtype), np.empty(size, np.int32)
    )
