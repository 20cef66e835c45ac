"""Points sorted into the cells of a grid, by two rounds of a stable counting sort.

The axes are x, y and z. Points in a plane have only x and z, and the grid is one node thick in y.
A *cell* is a cube of a few spacings. Cells are numbered in C order, and those of one x are a
*slab*. The points outside the grid come last, as one more cell in one more slab.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for

X, Y, Z = range(3)
# Vectors may read this many elements past the last point.
PADDING = 16
# The first round cuts the points into chunks. More divide more evenly, and have more counts to add.
MIN_CHUNK, MAX_CHUNKS = 1024, 64


class Grid(NamedTuple):
    """Node k of an axis lies at origin + (k − 1)·spacing, and the cells begin at node 1."""

    origin: tuple[float, float, float]
    spacing: float
    cell_size: int  # in spacings
    n_cells: tuple[int, int, int]
    cutoff: float  # nearer pairs are summed directly: the side of a cell, or 0
    is_3d: bool


class Cells(NamedTuple):
    """Cell c holds the sorted points `starts[c]:starts[c + 1]`."""

    starts: Ints
    rows: Ints  # (n_samples,): where each sorted point came from
    numbers: Ints  # (n_samples,): the cell of each sorted point
    coordinates: Floats  # (3, n_samples + PADDING)


class SlabOrder(NamedTuple):
    """What the first round leaves for the second."""

    numbers: Ints  # the cell of each point
    slabs: Ints  # the slab of each point
    by_slab: Ints  # the points in the order of their slabs
    cursors: Ints  # (n_chunks, n_slabs + 1)


def empty_cells(grid: Grid, n_samples: int) -> tuple[Cells, SlabOrder]:
    """Return the arrays that `sort_into_cells` fills."""
    rows, numbers, unsorted_numbers, slabs, by_slab = np.empty((5, n_samples), np.int32)
    starts = np.zeros(np.prod(grid.n_cells) + 2, np.int32)
    coordinates = np.zeros((3, n_samples + PADDING), np.float32)
    n_chunks = min(-(-n_samples // MIN_CHUNK), MAX_CHUNKS)
    cursors = np.empty((n_chunks, grid.n_cells[X] + 1), np.int32)
    workspace = SlabOrder(unsorted_numbers, slabs, by_slab, cursors)
    return Cells(starts, rows, numbers, coordinates), workspace


@inline
def in_spacings(grid: Grid, axis: int, coordinate: float) -> float:
    """Return how far a coordinate is from the origin."""
    return (coordinate - grid.origin[axis]) * (1 / grid.spacing)


@inline
def _cell_along(grid: Grid, axis: int, coordinate: float) -> int:
    """Return a coordinate's cell, or −1 outside the grid."""
    position = in_spacings(grid, axis, coordinate)
    if not 0 <= position < grid.n_cells[axis] * grid.cell_size:
        return -1
    return int((int(position) + 0.5) * (1 / grid.cell_size))


@inline
def _chunk_bounds(chunk: int, workspace: SlabOrder) -> tuple[int, int]:
    n_samples, n_chunks = len(workspace.slabs), len(workspace.cursors)
    return chunk * n_samples // n_chunks, (chunk + 1) * n_samples // n_chunks


@inline
def _count_chunk(chunk: int, thread: int, grid: Grid, points: Floats, workspace: SlabOrder) -> None:
    n_x, n_y, n_z = grid.n_cells
    counts = workspace.cursors[chunk]
    for slab in range(len(counts)):
        counts[slab] = 0
    start, stop = _chunk_bounds(chunk, workspace)
    for i in range(start, stop):
        x = _cell_along(grid, X, points[i, 0])
        y = _cell_along(grid, Y, points[i, 1]) if grid.is_3d else 0
        z = _cell_along(grid, Z, points[i, points.shape[1] - 1])
        if x < 0 or y < 0 or z < 0:
            x, y, z = n_x, 0, 0
        workspace.numbers[i], workspace.slabs[i] = (x * n_y + y) * n_z + z, x
        counts[x] += 1


@inline
def _scatter_chunk(chunk: int, thread: int, workspace: SlabOrder) -> None:
    cursors = workspace.cursors[chunk]
    start, stop = _chunk_bounds(chunk, workspace)
    for i in range(start, stop):
        slab = np.uint32(workspace.slabs[i])
        workspace.by_slab[np.uint32(cursors[slab])] = i
        cursors[slab] += 1


@inline
def _sort_slab(
    slab: int, thread: int, grid: Grid, points: Floats, workspace: SlabOrder, cells: Cells
) -> None:
    slab_ends, cursors = workspace.cursors[len(workspace.cursors) - 1], cells.starts[1:]
    start = slab_ends[slab - 1] if slab else 0
    members = workspace.by_slab[start : slab_ends[slab]]
    slab_size = grid.n_cells[Y] * grid.n_cells[Z]
    first, last = slab * slab_size, min((slab + 1) * slab_size, len(cursors))
    for cell in range(first, last):
        cursors[cell] = 0
    for i in members:
        cursors[np.uint32(workspace.numbers[np.uint32(i)])] += 1
    for cell in range(first, last):
        cursors[cell], start = start, start + cursors[cell]
    for member in members:
        i = np.uint32(member)
        number = np.uint32(workspace.numbers[i])
        place = np.uint32(cursors[number])
        cursors[number] += 1
        cells.rows[place], cells.numbers[place] = i, number
        cells.coordinates[X, place] = points[i, 0]
        cells.coordinates[Z, place] = points[i, points.shape[1] - 1]
        if grid.is_3d:
            cells.coordinates[Y, place] = points[i, 1]


@kernel
def sort_into_cells(
    team: Team, grid: Grid, points: Floats, workspace: SlabOrder, cells: Cells
) -> None:
    """Fill `cells` from float32 points, which are (n_samples, 2) or (n_samples, 3)."""
    n_chunks, n_slabs = workspace.cursors.shape
    parallel_for(team, n_chunks, _count_chunk, (grid, points, workspace))
    start = 0
    for slab in range(n_slabs):
        for chunk in range(n_chunks):
            workspace.cursors[chunk, slab], start = start, start + workspace.cursors[chunk, slab]
    parallel_for(team, n_chunks, _scatter_chunk, (workspace,))
    parallel_for(team, n_slabs, _sort_slab, (grid, points, workspace, cells))
