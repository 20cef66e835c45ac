"""The one loop behind every dense distance: register tiles with a fused reduction.

Two sets of rows meet in a tile. *Points* lie along the vector lanes, a strip of them at a time,
transposed into a `panel`. *Rows* are broadcast, `TILE_ROWS` at a time. Each finished tile of
totals goes straight to a reduction, so no distance matrix need exist.

The last line of the panel and the last column of the rows hold the value from which each total
starts. It is zero, or a squared length for the screen, or infinity for rows that only pad.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    TILE_ROWS,
    Vector,
    convert,
    fma,
    lane_sum,
    lanes,
    load,
    load_column,
    load_masked,
    load_rows,
    map_rows,
    prefetch,
    store,
    store_masked,
    store_rows,
    strip_lanes,
    transpose,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# Every strip, on every target, divides this many lanes.
WIDEST_STRIP = 32
# Cache lines of each point that are asked for a strip ahead. The CPU finds the rest by itself.
PREFETCHED_LINES = 4


class Points(NamedTuple):
    """The rows `(X[chosen] − origin)·scale`, whose totals start at `shrink` times their square."""

    X: Floats
    chosen: Ints
    origin: Floats
    scale: float
    shrink: float


def exact_points(X: Floats, chosen: Ints | None = None) -> Points:
    """Return rows of a float32 or float64 matrix, as they are."""
    chosen = np.arange(len(X)) if chosen is None else chosen
    return Points(frozen(X), frozen(chosen, np.int64), np.zeros(X.shape[1], X.dtype), 1.0, 0.0)


def padded_rows(shape: tuple[int, ...], dtype: Any) -> Floats:
    """Return room for rows in whole tiles, with the padding filled in."""
    n_rows, n_columns = shape
    rows = np.empty((n_rows + -n_rows % TILE_ROWS, n_columns + 1), dtype)
    rows[n_rows:, :-1] = 0
    rows[n_rows:, -1] = np.inf
    return rows


def exact_rows(X: Floats) -> Floats:
    """Return rows as they are, in float64."""
    rows = padded_rows(X.shape, np.float64)
    rows[: len(X), :-1] = X
    rows[: len(X), -1] = 0
    return rows


@kernel
def gather(points: Points, factor: float, floor: float, rows: Floats) -> float:
    """Write factor·y and then shrink·|y|² − floor, for as many points y as `rows` has room for.

    Return the largest |y|² of all the points.
    """
    X, origin, largest = points.X, points.origin, 0.0
    n_columns, width = X.shape[1], lanes(origin)
    for i in range(len(points.chosen)):
        square = zeros(origin, width)
        for j in range(0, n_columns, width):
            x = convert(load_masked(X, (points.chosen[i], j), width, n_columns - j), origin)
            y = (x - load_masked(origin, j, width, n_columns - j)) * points.scale
            square = fma(y, y, square)
            if i < len(rows):
                store_masked(rows, (i, j), convert(y * factor, rows), n_columns - j)
        largest = max(largest, lane_sum(square))
        if i < len(rows):
            rows[i, n_columns] = points.shrink * lane_sum(square) - floor
    return largest


def new_panel(n_columns: int, dtype: Any) -> Floats:
    """Return scratch space for one strip of points."""
    n_lines = n_columns + -n_columns % WIDEST_STRIP + 1
    return aligned_empty((n_lines, STRIP_BYTES // np.dtype(dtype).itemsize), dtype)


@inline
def pack(points: Points, first: int, panel: Floats) -> None:
    """Write the strip of points that begins at `first` to the panel: one line for each column."""
    X, chosen = points.X, points.chosen
    n_columns, side, width = X.shape[1], lanes(X), strip_lanes(panel)
    for lane in range(0, width, side):
        picks = load_masked(chosen, first + lane, side, len(chosen) - first - lane)
        for j in range(0, n_columns, side):
            square = convert(load_rows(X, picks, j, n_columns - j), points.origin)
            square = (square - load_masked(points.origin, j, side, n_columns - j)) * points.scale
            store_rows(panel, j, lane, convert(transpose(square), panel))
    line = CACHE_LINE // X.itemsize
    for ahead in range(first + width, min(first + 2 * width, len(chosen))):
        for j in range(0, min(n_columns, PREFETCHED_LINES * line), line):
            prefetch(X, (chosen[ahead], j))
    even = odd = zeros(panel, width)
    if points.shrink:
        for j in range(0, n_columns, 2):
            this, following = load(panel, (j, 0), width), load(panel, (j + 1, 0), width)
            even, odd = fma(this, this, even), fma(following, following, odd)
    store(panel, (len(panel) - 1, 0), (even + odd) * points.shrink)


@inline
def _step(totals: Vector, a: Vector, given: tuple[Any, Vector, int]) -> Vector:
    metric, b, j = given
    return metric.step(totals, a, b, j)


@kernel
def sweep_strips(
    metric: Any,
    reduction: Any,
    points: Points,
    span: tuple[int, int],
    rows: Floats,
    first_row: int,
    panel: Floats,
) -> None:
    """Give the reduction the totals between a span of the points and all the rows."""
    n_columns, width = points.X.shape[1], strip_lanes(panel)
    for first in range(span[0], span[1], width):
        pack(points, first, panel)
        start = load(panel, (len(panel) - 1, 0), width)
        state = reduction.open(start)
        for i in range(0, len(rows), TILE_ROWS):
            tile = load_column(rows, i, n_columns) + start
            for j in range(n_columns):
                given = metric, load(panel, (j, 0), width), j
                tile = map_rows(_step, tile, load_column(rows, i, j), given)
            state = reduction.take(state, tile, first_row + i, first)
        reduction.close(state, start, first)


def sweep(metric: Any, reduction: Any, points: Points, rows: Floats, first_row: int = 0) -> None:
    """Run `sweep_strips` over all the points, in calls short enough to be interrupted."""
    panel = new_panel(points.X.shape[1], rows.dtype)
    n_strips = max(1, WORK_PER_CALL // (rows.size * WIDEST_STRIP))
    for span in spans(len(points.chosen), n_strips * WIDEST_STRIP):
        check_interrupt()
        sweep_strips(metric, reduction, points, (span.start, span.stop), rows, first_row, panel)


@kernel
def recheck(
    metric: Any, queries: Floats, starts: Ints, points: Points, panel: Floats, totals: Floats
) -> None:
    """Write the exact totals between query q and the points `starts[q]:starts[q + 1]`."""
    width = strip_lanes(panel)
    for q in range(len(queries)):
        for first in range(starts[q], starts[q + 1], width):
            pack(points, first, panel)
            total = zeros(panel, width)
            for j in range(queries.shape[1]):
                total = metric.step(total, load(queries, (q, j), 1), load(panel, (j, 0), width), j)
            store_masked(totals, first, total, starts[q + 1] - first)
