"""The loops of a search in cells: which cells a query probes, and its tiles with their points.

A cell's points y are stored less its centre, so they are resolved however far the cell is from the
origin. The queries x that probe it are centred alike. With starts of (1 − ε)·|x|² and (1 − ε)·|y|²,
and the unit of y multiplied by −2, the tiles are lower bounds of |x − y|².

`probes` is a matrix of bits: bit q % 64 of `probes[cell, q // 64]` says that query q probes it.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import first_bits, without_lowest_bit
from fastml_kernels.distance.candidates import MASK_LANES, Candidates, collect
from fastml_kernels.distance.panels import (
    BLOCK_SIZE,
    PANEL_LANES,
    SPAN,
    Panels,
    QueryBlock,
    centre_point,
    fill_tiles,
    put_in_block,
)
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    fma,
    load,
    lowest_bit,
    prefetch,
    sqrt,
    store,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL

# The values of a query that are prefetched as it joins a block. The CPU finds the rest itself.
PREFETCHED_VALUES = 64


class PackedCells(NamedTuple):
    """Points that are grouped by their nearest centre."""

    centres: Floats  # (n_cells, n_features)
    centre_columns: Floats  # their transpose, padded to whole panels
    first_slots: Ints  # (n_cells,)
    panels: Panels
    scale: float  # multiplies the centred points, to bring them near 1


def no_probes(n_cells: int, n_queries: int) -> Ints:
    """Return the matrix of bits, with none set."""
    return np.zeros((n_cells, -(-n_queries // 64)), np.int64)


@inline
def _add_probe(probes: Ints, cell: int, q: int) -> None:
    probes[cell, q >> 6] |= 1 << (q & 63)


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
    panels, centre = cells.panels, cells.centres[cell]
    for i in range(-(-len(points) // PANEL_LANES) * PANEL_LANES):
        slot = first_slot + i
        panel, lane = panels.words[slot // PANEL_LANES], slot % PANEL_LANES
        if i >= len(points):
            panel[:, lane] = 0
            continue
        panels.starts[slot] = shrink * put_in_block(block, 0, points[i], centre, cells.scale)
        panels.units[slot] = -2 * block.units[0, 0]
        for j in range(len(panel)):
            panel[j, lane] = block.words[0, j]
        key = 0.0
        for j in range(len(centre)):
            key += (points[i, j] - centre[j]) * np.sqrt(np.float32(j + 2))
        keys[i] = key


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
        square = put_in_block(block, b, queries[q], cells.centres[cell], cells.scale)
        prefetch(found.bounds, (q, found.counts[q]))
        prefetch(found.slots, (q, found.counts[q]))
        block.starts[b, 0] = (1 - found.relative_error) * square
        found.slacks[q] = max(found.slacks[q], 7 * found.relative_error * square)
    for first in range(0, size, SPAN):
        first_slot, n_points = cells.first_slots[cell] + first, min(SPAN, size - first)
        fill_tiles(block, count, cells.panels, first_slot, n_points)
        for b in range(count):
            collect(found, block.queries[b], block.tiles[b], n_points, first_slot)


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
def _pack_bisectors(cells: PackedCells, home: int, panels: Panels) -> None:
    """Write a lane for each centre c: the unit vector from c to the home's, and half their gap."""
    centre = cells.centres[home]
    for p in range(cells.centre_columns.shape[1] // PANEL_LANES):
        squares = zeros(centre, PANEL_LANES)
        for j in range(len(centre)):
            offset = centre[j] - load(cells.centre_columns, (j, p * PANEL_LANES), PANEL_LANES)
            squares = fma(offset, offset, squares)
        gaps = sqrt(squares)
        inverses = where(gaps > 0, 1 / gaps, 0)
        for j in range(len(centre)):
            offset = centre[j] - load(cells.centre_columns, (j, p * PANEL_LANES), PANEL_LANES)
            store(panels.words, (p, j, 0), convert(offset * inverses, panels.words))
        store(panels.starts, p * PANEL_LANES, convert(gaps * (cells.scale / 2), panels.starts))


@kernel
def probe_near_cells(
    cells: PackedCells,
    queries: Floats,
    homes: Ints,
    limits: Floats,
    block: QueryBlock,
    panels: Panels,
    probes: Ints,
) -> None:
    """Let query q probe each cell whose bisector with its home cell is within `limits[q]` of it.

    The distance from x to the plane midway between the home's centre h and another centre c is

        |h − c| / 2 + (x − h)·(h − c) / |h − c|

    and no point of that other cell is nearer. Queries of one home should be adjacent. `limits` are
    in the cells' scale, and the new `block` and `panels`, a slot for each cell, are of float32.
    """
    n_cells, first_query = len(cells.centres), 0
    while first_query < len(homes):
        home, count = homes[first_query], 0
        if first_query == 0 or home != homes[first_query - 1]:
            _pack_bisectors(cells, home, panels)
        while count < min(BLOCK_SIZE, len(homes) - first_query):
            if homes[first_query + count] != home:
                break
            query = queries[first_query + count]
            centre_point(query, cells.centres[home], cells.scale, block.centred[count])
            count += 1
        for first_cell in range(0, n_cells, SPAN):
            n_planes = min(SPAN, n_cells - first_cell)
            fill_tiles(block, count, panels, first_cell, n_planes)
            for b in range(count):
                q = first_query + b
                for i in range(0, n_planes, MASK_LANES):
                    near = bits(load(block.tiles, (b, i), MASK_LANES) <= limits[q])
                    near &= first_bits(min(n_planes - i, MASK_LANES))
                    while near:
                        _add_probe(probes, first_cell + i + lowest_bit(near), q)
                        near = without_lowest_bit(near)
        first_query += count
