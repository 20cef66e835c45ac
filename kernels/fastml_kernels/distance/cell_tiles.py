"""The loops of a search in cells: which cells a query probes, and its tiles with their points.

A cell's points y are stored less its centre, so float32 resolves them however far the cell is from
the origin. They lie in *panels*: a strip of points along the lanes, with a row −2·y for each
feature and a last row (1 − ε)·|y|². The queries that probe the cell are centred alike, a *block* at
a time, and broadcast. The tiles are then the lower bounds of `float32_filter.py`.

`probes` is a matrix of bits: bit q % 64 of `probes[cell, q // 64]` says that query q probes it.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import first_bits, without_lowest_bit
from fastml_kernels.distance.candidates import MASK_LANES, MAX_COORDINATE, Candidates, collect
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    TILE_ROWS,
    bits,
    convert,
    fma,
    full_like,
    lane_sum,
    lanes,
    load,
    load_column,
    load_masked,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    store_rows,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL

PANEL_LANES = STRIP_BYTES // 4
# A block of queries meets a span of points at once. Their bounds stay in the first-level cache.
BLOCK_SIZE = 16
SPAN = 256
# The values of a query that are prefetched as it joins a block. The CPU finds the rest itself.
PREFETCHED_VALUES = 64


class PackedCells(NamedTuple):
    """Points that are grouped by their nearest centre. A *slot* is a lane of a panel."""

    centres: Floats  # (n_cells, n_features)
    centre_columns: Floats  # their transpose, padded to whole panels
    first_slots: Ints  # (n_cells,)
    panels: Floats  # (n_slots / PANEL_LANES, n_features + 1, PANEL_LANES)
    scale: float  # multiplies the centred points, to bring them near 1


class QueryBlock(NamedTuple):
    """The workspace for a block of queries."""

    queries: Ints  # (BLOCK_SIZE,): their numbers
    centred: Floats  # (BLOCK_SIZE, n_features and padding)
    starts: Floats  # (BLOCK_SIZE, 1): the values from which their sums start
    values: Floats  # (BLOCK_SIZE, SPAN): the tiles


def new_block(n_features: int) -> QueryBlock:
    """Return the workspace."""
    centred = aligned_empty((BLOCK_SIZE, round_up(n_features, PANEL_LANES)), np.float32)
    centred[:] = 0
    return QueryBlock(
        queries=np.empty(BLOCK_SIZE, np.int64),
        centred=centred,
        starts=np.zeros((BLOCK_SIZE, 1), np.float32),
        values=aligned_empty((BLOCK_SIZE, SPAN), np.float32),
    )


def no_probes(n_cells: int, n_queries: int) -> Ints:
    """Return the matrix of bits, with none set."""
    return np.zeros((n_cells, -(-n_queries // 64)), np.int64)


@inline
def _add_probe(probes: Ints, cell: int, q: int) -> None:
    probes[cell, q >> 6] |= 1 << (q & 63)


@inline
def _centre(point: Floats, centre: Floats, scale: float, out: Floats) -> float:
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


@kernel
def pack_points(
    cells: PackedCells,
    cell: int,
    points: Floats,
    first_slot: int,
    shrink: float,
    block: QueryBlock,
    keys: Floats,
) -> None:
    """Write the points to the panels from `first_slot` on, and pad the last panel.

    A point's sums start from shrink·|y|². `keys` gets a hash of each, the same for equal points.
    """
    n_features, centre, y = points.shape[1], cells.centres[cell], block.centred[0]
    for i in range(-(-len(points) // PANEL_LANES) * PANEL_LANES):
        panel, lane = cells.panels[(first_slot + i) // PANEL_LANES], i % PANEL_LANES
        if i >= len(points):
            panel[:, lane] = 0
            panel[n_features, lane] = np.inf
            continue
        panel[n_features, lane] = shrink * _centre(points[i], centre, cells.scale, y)
        key = 0.0
        for j in range(n_features):
            panel[j, lane] = -2 * y[j]
            key += (points[i, j] - centre[j]) * np.sqrt(np.float32(j + 2))
        keys[i] = key


@subroutine
def _fill_tiles(
    block: QueryBlock, n_queries: int, panels: Floats, first_slot: int, count: int
) -> None:
    """Write values[b, s] = starts[b] + panel[−1, s] + Σ_j centred[b, j]·panel[j, s].

    s runs over `count` slots from `first_slot`, and on to a multiple of MASK_LANES.
    """
    n_features = panels.shape[1] - 1
    for column in range(0, -(-count // MASK_LANES) * MASK_LANES, PANEL_LANES):
        panel = panels[(first_slot + column) // PANEL_LANES]
        for b in range(0, n_queries, TILE_ROWS):
            tile = load_column(block.starts, b, 0) + load(panel, (n_features, 0), PANEL_LANES)
            if column < count:
                for j in range(n_features):
                    points = load(panel, (j, 0), PANEL_LANES)
                    tile = fma(load_column(block.centred, b, j), points, tile)
            else:
                tile = full_like(tile, np.inf)
            store_rows(block.values, b, column, tile)


@subroutine
def _scan_block(
    cells: PackedCells,
    cell: int,
    size: int,
    queries: Floats,
    block: QueryBlock,
    count: int,
    found: Candidates,
) -> None:
    """Collect candidates among the cell's first `size` points, for the block's `count` queries."""
    for b in range(count):
        q = block.queries[b]
        square = _centre(queries[q], cells.centres[cell], cells.scale, block.centred[b])
        prefetch(found.bounds, (q, found.counts[q]))
        prefetch(found.slots, (q, found.counts[q]))
        block.starts[b, 0] = (1 - found.relative_error) * square
        found.slacks[q] = max(found.slacks[q], 7 * found.relative_error * square)
    for first in range(0, size, SPAN):
        first_slot, n_points = cells.first_slots[cell] + first, min(SPAN, size - first)
        _fill_tiles(block, count, cells.panels, first_slot, n_points)
        for b in range(count):
            collect(found, block.queries[b], block.values[b], n_points, first_slot)


@kernel
def scan_cells(
    cells: PackedCells,
    sizes: Ints,
    queries: Floats,
    probes: Ints,
    block: QueryBlock,
    found: Candidates,
) -> int:
    """Collect each query's candidates in the cells that it probes, in the order of the cells.

    Only the first `sizes[cell]` points count. It clears the bits that it has dealt with, stops
    after WORK_PER_CALL, and returns how many pairs it has compared: zero when no bit is left.
    """
    n_pairs = 0
    for cell in range(len(probes)):
        count = 0
        for word in range(probes.shape[1]):
            while probes[cell, word]:
                block.queries[count] = 64 * word + lowest_bit(probes[cell, word])
                probes[cell, word] = without_lowest_bit(probes[cell, word])
                for j in range(0, min(queries.shape[1], PREFETCHED_VALUES), CACHE_LINE // 8):
                    prefetch(queries, (block.queries[count], j))
                count += 1
                n_pairs += sizes[cell]
                if count == BLOCK_SIZE:
                    _scan_block(cells, cell, sizes[cell], queries, block, count, found)
                    count = 0
            if n_pairs * queries.shape[1] > WORK_PER_CALL:
                break
        if count:
            _scan_block(cells, cell, sizes[cell], queries, block, count, found)
        if n_pairs * queries.shape[1] > WORK_PER_CALL:
            break
    return n_pairs


@kernel
def probe_listed_cells(starts: Ints, listed: Ints, homes: Ints, probes: Ints) -> None:
    """Let each query probe the cells `listed[starts[home]:starts[home + 1]]` of its home cell."""
    for q in range(len(homes)):
        for i in range(starts[homes[q]], starts[homes[q] + 1]):
            _add_probe(probes, listed[i], q)


@inline
def _pack_bisectors(cells: PackedCells, home: int, panels: Floats) -> None:
    """Write a lane for each centre c: the unit vector from c to the home's, and half their gap."""
    centre = cells.centres[home]
    for p in range(len(panels)):
        squares = zeros(centre, PANEL_LANES)
        for j in range(len(centre)):
            offset = centre[j] - load(cells.centre_columns, (j, p * PANEL_LANES), PANEL_LANES)
            squares = fma(offset, offset, squares)
        gaps = sqrt(squares)
        inverses = where(gaps > 0, 1 / gaps, 0)
        for j in range(len(centre)):
            offset = centre[j] - load(cells.centre_columns, (j, p * PANEL_LANES), PANEL_LANES)
            store(panels, (p, j, 0), convert(offset * inverses, panels))
        store(panels, (p, len(centre), 0), convert(gaps * (cells.scale / 2), panels))


@kernel
def probe_near_cells(
    cells: PackedCells,
    queries: Floats,
    homes: Ints,
    limits: Floats,
    block: QueryBlock,
    panels: Floats,
    probes: Ints,
) -> None:
    """Let query q probe each cell whose bisector with its home cell is within `limits[q]` of it.

    The distance from x to the plane midway between the home's centre h and another centre c is

        |h − c| / 2 + (x − h)·(h − c) / |h − c|

    and no point of that other cell is nearer. Queries of one home should be adjacent. `limits` are
    in the cells' scale, and `panels` is a workspace with a lane for each cell.
    """
    n_cells, first_query = len(cells.centres), 0
    block.starts[:] = 0
    while first_query < len(homes):
        home, count = homes[first_query], 0
        if first_query == 0 or home != homes[first_query - 1]:
            _pack_bisectors(cells, home, panels)
        while count < min(BLOCK_SIZE, len(homes) - first_query):
            if homes[first_query + count] != home:
                break
            query = queries[first_query + count]
            _centre(query, cells.centres[home], cells.scale, block.centred[count])
            count += 1
        for first_cell in range(0, n_cells, SPAN):
            n_planes = min(SPAN, n_cells - first_cell)
            _fill_tiles(block, count, panels, first_cell, n_planes)
            for b in range(count):
                q = first_query + b
                for i in range(0, n_planes, MASK_LANES):
                    near = bits(load(block.values, (b, i), MASK_LANES) <= limits[q])
                    near &= first_bits(min(n_planes - i, MASK_LANES))
                    while near:
                        _add_probe(probes, first_cell + i + lowest_bit(near), q)
                        near = without_lowest_bit(near)
        first_query += count
