"""Centred points in the form that tiles multiply fastest, and those tiles.

Points y lie in *panels*: a strip of them along the lanes, with a row for each word. A *slot* is a
lane of a panel. Queries x come a *block* at a time, and are broadcast. Each point has a *unit* and
a *start*, and a tile holds

    start(x) + start(y) + unit(x)·unit(y)·Σ_j word(x, j)·word(y, j)

With AVX2, a word is two features as 16-bit integers, whose products take half the time. The unit
is |x| / RADIUS_IN_STEPS, so rounding moves x by at most √d / 2 units, and 2·x·y by a fixed fraction
of |x|² + |y|², as float32's own rounding does. Elsewhere a word is a float32, and the unit is 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.candidates import MASK_LANES, MAX_COORDINATE
from fastml_kernels.distance.float32_filter import ABSOLUTE_ERROR, relative_error_of
from fastml_kernels.distance.int16_filter import RADIUS_IN_STEPS, Int16Product
from fastml_kernels.distance.metrics import Product
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    HAS_AVX2,
    STRIP_BYTES,
    TILE_ROWS,
    Vector,
    convert,
    fma,
    full_like,
    lane_sum,
    lanes,
    load,
    load_column,
    load_masked,
    map_rows,
    maximum,
    minimum,
    reinterpret,
    store,
    store_rows,
    zero_tile,
    zeros,
)

USES_INT16 = HAS_AVX2
PANEL_LANES = STRIP_BYTES // 4
# A block of queries meets a span of points at once. Their tiles stay in the first-level cache.
BLOCK_SIZE = 16
SPAN = 256
# Adding this to a float32 rounds it to a whole number, which the low bits of the sum then hold.
ROUNDER = 1.5 * 2.0**23


class Panels(NamedTuple):
    """Packed points. Padding has a start of infinity."""

    product: Any  # the strategy that multiplies words
    words: Any  # (n_slots / PANEL_LANES, n_words, PANEL_LANES)
    units: Floats  # (n_slots,)
    starts: Floats  # (n_slots,)


class QueryBlock(NamedTuple):
    """The workspace for a block of queries."""

    queries: Ints  # (BLOCK_SIZE,): their numbers
    centred: Floats  # (BLOCK_SIZE, n_features and padding)
    rounded: Ints  # the same in int16
    words: Any  # a view of one of those two
    units: Floats  # (BLOCK_SIZE, 1)
    starts: Floats  # (BLOCK_SIZE, 1)
    tiles: Floats  # (BLOCK_SIZE, SPAN)


def product_error(n_features: int) -> float:
    """Return ε, such that a squared distance from a tile is wrong by at most ε·(|x|² + |y|²)."""
    rounding = 1.01 * math.sqrt(n_features) / RADIUS_IN_STEPS if USES_INT16 else 0.0
    return relative_error_of(n_features) + rounding


def empty_panels(n_slots: int, n_features: int, is_int16: bool = USES_INT16) -> Panels:
    """Return panels of padding, whose words are not set. Tiles read on to whole masks."""
    n_slots = round_up(n_slots, MASK_LANES) + MASK_LANES
    n_words, dtype = ((n_features + 1) // 2, np.int32) if is_int16 else (n_features, np.float32)
    return Panels(
        product=Int16Product() if is_int16 else Product(),
        words=aligned_empty((n_slots // PANEL_LANES, n_words, PANEL_LANES), dtype),
        units=np.ones(n_slots, np.float32),
        starts=np.full(n_slots, np.inf, np.float32),
    )


def new_block(n_features: int, is_int16: bool = USES_INT16) -> QueryBlock:
    """Return the workspace, with units of 1 and starts of 0."""
    shape = BLOCK_SIZE, round_up(n_features, PANEL_LANES)
    centred, rounded = np.zeros(shape, np.float32), np.zeros(shape, np.int16)
    return QueryBlock(
        queries=np.empty(BLOCK_SIZE, np.int64),
        centred=centred,
        rounded=rounded,
        words=rounded.view(np.int32) if is_int16 else centred,
        units=np.ones((BLOCK_SIZE, 1), np.float32),
        starts=np.zeros((BLOCK_SIZE, 1), np.float32),
        tiles=aligned_empty((BLOCK_SIZE, SPAN), np.float32),
    )


@inline
def centre_point(point: Floats, centre: Floats, scale: float, out: Floats) -> float:
    """Write x = (point − centre)·scale, clipped, to `out`, and return |x|²."""
    width, n_features = lanes(out), len(point)
    squares = zeros(out, width)
    for j in range(0, n_features, width):
        offset = load_masked(point, j, width, n_features - j)
        offset -= load_masked(centre, j, width, n_features - j)
        x = maximum(minimum(convert(offset * scale, out), MAX_COORDINATE), -MAX_COORDINATE)
        store(out, j, x)
        squares = fma(x, x, squares)
    return lane_sum(squares)


@subroutine
def put_in_block(block: QueryBlock, b: int, point: Floats, centre: Floats, scale: float) -> float:
    """Write the words and the unit of x = (point − centre)·scale to row b, and return |x|²."""
    square = centre_point(point, centre, scale, block.centred[b])
    if USES_INT16:
        norm, width = np.sqrt(max(square, ABSOLUTE_ERROR)), lanes(block.centred)
        block.units[b, 0] = norm * (1 / RADIUS_IN_STEPS)
        for j in range(0, len(point), width):
            steps = fma(load(block.centred, (b, j), width), RADIUS_IN_STEPS / norm, ROUNDER)
            store(block.rounded, (b, j), convert(reinterpret(steps), block.rounded))
    return square


@inline
def _add_word(sums: Vector, query: Vector, context: tuple[Any, Vector, int]) -> Vector:
    product, points, j = context
    return product.step(sums, query, points, j)


@subroutine
def fill_tiles(block: QueryBlock, n_queries: int, panels: Panels, first: int, count: int) -> None:
    """Write the block's tiles with the `count` slots from `first`, and pad them to whole masks."""
    for column in range(0, -(-count // MASK_LANES) * MASK_LANES, PANEL_LANES):
        panel = panels.words[(first + column) // PANEL_LANES]
        n_words = len(panel) if column < count else 0
        for b in range(0, n_queries, TILE_ROWS):
            sums = zero_tile(panel)
            for j in range(n_words):
                context = panels.product, load(panel, (j, 0), PANEL_LANES), j
                sums = map_rows(_add_word, sums, load_column(block.words, b, j), context)
            units = load_column(block.units, b, 0) * load(panels.units, first + column, PANEL_LANES)
            starts = load(panels.starts, first + column, PANEL_LANES)
            if column >= count:
                starts = full_like(starts, np.inf)
            tile = fma(convert(sums, units), units, load_column(block.starts, b, 0) + starts)
            store_rows(block.tiles, b, column, tile)
