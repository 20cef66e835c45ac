"""Reductions, which consume each tile of reduced distances while it is still in registers.

`tiles.sweep_strips` calls three methods for each strip of queries:

    open(start)                     returns the strip's initial state
    take(state, tile, row, first)   folds one tile into the state, and returns it
    close(state, start, first)      writes the strip's result

`first` is the strip's first query, `row` is the tile's first reference point, and `start` holds
the value from which each query's sums start. A tile has a row for each reference point, and a lane
for each query.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import without_lowest_bit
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
def _store_row(row: int, values: Vector, r: int, destination: tuple[Floats, int]) -> int:
    """Write one row of a tile unless it is padding, and return the number of the next row."""
    out, column = destination
    if row < len(out):
        store_masked(out, (row, column), convert(values, out), out.shape[1] - column)
        prefetch(out, (row, column + 2 * lanes(values)))
        prefetch(out, (row, column + 2 * lanes(values) + lanes(out)))
    return row + 1


@strategy
class StoreDistances(NamedTuple):
    """Write each value, or its square root, to `out[reference, first_column + query]`."""

    out: Floats
    first_column: int
    take_sqrt: bool

    def open(self, start: Vector) -> Any:
        return 0

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        if self.take_sqrt:
            tile = sqrt(tile)
        fold_rows(_store_row, row, tile, (self.out, self.first_column + first))
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


@inline
def _update_two_nearest(state: Any, rdists: Vector, r: int, row: int) -> Any:
    """Update each query's two smallest values and its argmin with reference point `row + r`."""
    smallest, second_smallest, argmin = state
    argmin = where(rdists < smallest, row + r, argmin)
    second_smallest = minimum(maximum(rdists, smallest), second_smallest)
    return minimum(rdists, smallest), second_smallest, argmin


@strategy
class ArgminWithMargin(NamedTuple):
    """Find each query's nearest reference point, and the margin by which it is the nearest.

        labels[q] = argmin_r |x_q − y_r|, the lowest r among equals
        margins[q] = (lower bound of the second smallest distance) − (upper bound of the smallest)

    The tiles hold squared distances, or a filter's lower bounds of them, with these errors. A
    margin that is not positive means that the label may be wrong.
    """

    labels: Ints
    margins: Floats
    relative_error: float
    absolute_error: float
    distance_unit: float  # converts the tiles' distances to those of the margins

    def open(self, start: Vector) -> Any:
        infinity = full_like(start, np.inf)
        return infinity, infinity, full_like(lane_numbers(start), 0)

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        return fold_rows(_update_two_nearest, state, tile, row)

    def close(self, state: Any, start: Vector, first: int) -> None:
        smallest, second_smallest, argmin = state
        # The filter's upper bound, with |y|² ≤ 2·|x|² + 2·|x − y|² in place of the unknown |y|².
        error = self.relative_error
        upper_bound = fma(start, 7 * error, smallest + 2 * self.absolute_error) * (1 + 5 * error)
        margin = convert(sqrt(second_smallest) - sqrt(upper_bound), self.margins)
        store_masked(self.labels, first, argmin, len(self.labels) - first)
        store_masked(self.margins, first, margin * self.distance_unit, len(self.margins) - first)


@inline
def _list_candidates(count: int, rdists: Vector, r: int, context: Any) -> int:
    """Save row r of a tile, and append the cells that are within the thresholds to a list."""
    reduction, thresholds = context
    store(reduction.tile_buffer, r * lanes(rdists), rdists)
    cells = lane_numbers(rdists) + r * lanes(rdists)
    return append(reduction.candidate_cells, count, cells, rdists <= thresholds)


@inline
def _mask_candidates(mask: int, rdists: Vector, r: int, context: Any) -> int:
    """Save row r of a tile, and add the cells that are within the thresholds to a bit mask."""
    reduction, thresholds = context
    store(reduction.tile_buffer, r * lanes(rdists), rdists)
    return mask | (bits(rdists <= thresholds) << (r * lanes(rdists)))


@inline
def _push_cell(reduction: Any, cell: int, width: int, row: int, first: int) -> None:
    unsigned = np.uint32(cell)
    query, index = first + unsigned % width, row + unsigned // width
    reduction.collector.push(query, index, reduction.tile_buffer[unsigned])


@strategy
class PushCandidates(NamedTuple):
    """Push to a collector the reference points that are within its threshold for their query."""

    collector: Any
    tile_buffer: Floats  # a copy of one tile
    candidate_cells: Ints  # the candidates' positions in that copy

    def open(self, start: Vector) -> Any:
        return 0

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        width = lanes(tile)
        thresholds = load(self.collector.thresholds, first, width)
        if not bits(column_min(tile) <= thresholds):
            return state
        # Which cells pass cannot be predicted, so they are found without branching.
        if CAN_COMPRESS:
            n_candidates = fold_rows(_list_candidates, 0, tile, (self, thresholds))
            for i in range(n_candidates):
                _push_cell(self, self.candidate_cells[i], width, row, first)
        else:  # on these CPUs, a tile has no more cells than an integer has bits
            candidates = fold_rows(_mask_candidates, 0, tile, (self, thresholds))
            while candidates:
                _push_cell(self, lowest_bit(candidates), width, row, first)
                candidates = without_lowest_bit(candidates)
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


def push_to(collector: Any) -> PushCandidates:
    """Return the reduction that feeds this collector."""
    dtype = collector.thresholds.dtype
    n_cells = TILE_ROWS * STRIP_BYTES // dtype.itemsize
    return PushCandidates(collector, aligned_empty((n_cells,), dtype), np.empty(n_cells, np.int32))
