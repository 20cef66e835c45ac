"""The one loop behind every dense distance: register tiles with a fused reduction.

It is laid out like the micro-kernel of a matrix product. A *strip* of queries lies along the vector
lanes, and is transposed into a buffer, the *panel*. Reference points are broadcast, `TILE_ROWS` at
a time. The reduced distances between the two make a *tile*, which goes straight from the registers
to a reduction, such as an argmin. So no distance matrix need exist.

The last row of the panel and the last column of the packed references hold the values from which
the sums start. They are zero for exact distances, the squared norms where the sum is of products,
and infinity for references that only pad a tile.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen, round_up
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

# The width of every strip, on every CPU, divides this many lanes.
WIDEST_STRIP = 32
# The cache lines of each point that are prefetched a strip ahead. The CPU finds the rest itself.
PREFETCHED_CACHE_LINES = 4


class Points(NamedTuple):
    """Some rows of X, as the points y = (x − origin)·scale. They are computed when packed."""

    X: Floats
    chosen: Ints  # the indices of the rows
    origin: Floats
    scale: float
    shrink: float  # a point's sums start from this multiple of |y|²


def exact_points(X: Floats, indices: Ints | None = None) -> Points:
    """Return the points `X[indices]` of a float32 or float64 matrix, unchanged."""
    if indices is None:
        indices = np.arange(len(X))
    return Points(
        X=frozen(X),
        chosen=frozen(indices, np.int64),
        origin=np.zeros(X.shape[1], X.dtype),
        scale=1.0,
        shrink=0.0,
    )


def padded_rows(shape: tuple[int, ...], dtype: Any) -> Floats:
    """Return a buffer for packed reference points, in whole tiles. Only its padding is filled."""
    n_references, n_features = shape
    references = np.empty((round_up(n_references, TILE_ROWS), n_features + 1), dtype)
    references[n_references:, :-1] = 0
    references[n_references:, -1] = np.inf
    return references


def exact_references(X: Floats) -> Floats:
    """Return the points of X as packed references, unchanged but for conversion to float64."""
    references = padded_rows(X.shape, np.float64)
    references[: len(X), :-1] = X
    references[: len(X), -1] = 0
    return references


@kernel
def gather(points: Points, factor: float, offset: float, references: Floats) -> float:
    """Pack the points y as references, and return the largest |y|².

    Row i of `references`, which has n_features + 1 columns, gets factor·y and then the start of
    its sums, minus `offset`. Points beyond `len(references)` only count towards the result.
    """
    X, origin = points.X, points.origin
    n_features = X.shape[1]
    width = lanes(origin)
    max_squared_norm = 0.0
    for i in range(len(points.chosen)):
        squares = zeros(origin, width)
        for j in range(0, n_features, width):
            x = convert(load_masked(X, (points.chosen[i], j), width, n_features - j), origin)
            y = (x - load_masked(origin, j, width, n_features - j)) * points.scale
            squares = fma(y, y, squares)
            if i < len(references):
                store_masked(references, (i, j), convert(y * factor, references), n_features - j)
        max_squared_norm = max(max_squared_norm, lane_sum(squares))
        if i < len(references):
            references[i, n_features] = points.shrink * lane_sum(squares) - offset
    return max_squared_norm


def new_panel(n_features: int, dtype: Any) -> Floats:
    """Return the buffer for one transposed strip of points."""
    n_rows = round_up(n_features, WIDEST_STRIP) + 1
    return aligned_empty((n_rows, STRIP_BYTES // np.dtype(dtype).itemsize), dtype)


@inline
def _pack_strip(points: Points, first: int, panel: Floats) -> None:
    """Transpose the strip of points that begins at `first` into the panel: a row per feature."""
    X, indices = points.X, points.chosen
    n_features = X.shape[1]
    side = lanes(X)  # of the square blocks that are transposed in registers
    width = strip_lanes(panel)
    for lane in range(0, width, side):
        rows = load_masked(indices, first + lane, side, len(indices) - first - lane)
        for j in range(0, n_features, side):
            block = convert(load_rows(X, rows, j, n_features - j), points.origin)
            block = (block - load_masked(points.origin, j, side, n_features - j)) * points.scale
            store_rows(panel, j, lane, convert(transpose(block), panel))
    per_cache_line = CACHE_LINE // X.itemsize
    for upcoming in range(first + width, min(first + 2 * width, len(indices))):
        for j in range(0, min(n_features, PREFETCHED_CACHE_LINES * per_cache_line), per_cache_line):
            prefetch(X, (indices[upcoming], j))
    # The squared norms are summed in two halves, so that one addition need not wait for the last.
    even_sum = odd_sum = zeros(panel, width)
    if points.shrink != 0:
        for j in range(0, n_features, 2):
            even, odd = load(panel, (j, 0), width), load(panel, (j + 1, 0), width)
            even_sum, odd_sum = fma(even, even, even_sum), fma(odd, odd, odd_sum)
    store(panel, (len(panel) - 1, 0), (even_sum + odd_sum) * points.shrink)


@inline
def _add_feature(rdists: Vector, reference: Vector, context: tuple[Any, Vector, int]) -> Vector:
    """Add feature j's term to one row of a tile."""
    metric, queries, j = context
    return metric.step(rdists, reference, queries, j)


@kernel
def sweep_strips(
    metric: Any,
    reduction: Any,
    queries: Points,
    span: tuple[int, int],
    references: Floats,
    first_reference: int,
    panel: Floats,
) -> None:
    """Give the reduction every tile of reduced distances, for the queries in `range(*span)`.

    tile[r, q] = start[r] + start[q] + Σ_j term(references[r, j], queries[q, j])

    `references` is packed, (whole tiles, n_features + 1), and the reduction numbers its rows from
    `first_reference`. `panel` is a workspace. Only the reduction writes results.
    """
    n_features = queries.X.shape[1]
    width = strip_lanes(panel)
    first_query, end_query = span
    for first in range(first_query, end_query, width):
        _pack_strip(queries, first, panel)
        start = load(panel, (len(panel) - 1, 0), width)
        state = reduction.open(start)
        for i in range(0, len(references), TILE_ROWS):
            tile = load_column(references, i, n_features) + start
            for j in range(n_features):
                context = metric, load(panel, (j, 0), width), j
                tile = map_rows(_add_feature, tile, load_column(references, i, j), context)
            state = reduction.take(state, tile, first_reference + i, first)
        reduction.close(state, start, first)


def reduce_tiles(
    metric: Any, reduction: Any, queries: Points, references: Floats, first_reference: int = 0
) -> None:
    """Give the reduction the tiles of all the queries, in calls short enough to be interrupted."""
    panel = new_panel(queries.X.shape[1], references.dtype)
    strips_per_call = max(1, WORK_PER_CALL // (references.size * WIDEST_STRIP))
    for span in spans(len(queries.chosen), strips_per_call * WIDEST_STRIP):
        check_interrupt()
        bounds = span.start, span.stop
        sweep_strips(metric, reduction, queries, bounds, references, first_reference, panel)


@kernel
def listed_rdists(
    metric: Any, queries: Floats, starts: Ints, points: Points, panel: Floats, out: Floats
) -> None:
    """Write out[i] = rdist(queries[q], points[i]), exactly, for i in `starts[q]:starts[q + 1]`.

    `queries` is (n_queries, n_features), and `panel` is a workspace.
    """
    width = strip_lanes(panel)
    for q in range(len(queries)):
        for first in range(starts[q], starts[q + 1], width):
            _pack_strip(points, first, panel)
            rdists = zeros(panel, width)
            for j in range(queries.shape[1]):
                x = load(queries, (q, j), 1)
                rdists = metric.step(rdists, x, load(panel, (j, 0), width), j)
            store_masked(out, first, rdists, starts[q + 1] - first)
