"""The repulsion and Z, by the particle-particle particle-mesh method (Hockney and Eastwood).

As in FIt-SNE (Linderman and others, 2019), the points are interpolated on a grid, where the sum
over pairs is a convolution. But the grid carries only the smooth part of the kernel, and the rest
is summed directly over pairs in adjacent cells. So the grid may be coarse, however far the points
spread. A pair with a point outside the grid is summed directly, with the whole kernel.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import (
    fma,
    lane_numbers,
    lanes,
    load,
    minimum,
    sqrt,
    store,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import check_interrupt, spans
from fastml_kernels.tsne.cells import (
    PADDING,
    Cells,
    Grid,
    X,
    Y,
    Z,
    empty_cells,
    sort_into_cells,
)
from fastml_kernels.tsne.far_field import NO_SPLIT, FarField, Split
from fastml_kernels.tsne.plan import plan_grid
from fastml_kernels.tsne.splines import interpolate, spread

POINTS_PER_TASK = 128
PAIRS_PER_CALL = 2**28
# A grid serves so many calls, unless so many more points have left it. Higher numbers spend less
# on planning and on the kernel's spectrum, and more on a grid that no longer fits.
CALLS_PER_GRID, MAX_ESCAPED = 20, 16
KERNEL = 3  # the sum of w comes after the forces along X, Y and Z


@inline
def _add_pairs(
    sums: Any, coordinates: Floats, first: int, start: int, stop: int, split: Split, is_3d: bool
) -> Any:
    """Add what the sorted points `start:stop` do to the vector of points that begins at `first`."""
    force_x, force_y, force_z, total = sums
    width = lanes(coordinates)
    x, y = load(coordinates, (X, first), width), load(coordinates, (Y, first), width)
    z, values, strengths = load(coordinates, (Z, first), width), split.values, split.strengths
    for signed in range(start, stop):
        j = np.uint64(signed)
        dx, dy, dz = x - coordinates[X, j], y - coordinates[Y, j], z - coordinates[Z, j]
        if is_3d:
            a = minimum(fma(fma(dx, dx, fma(dy, dy, dz * dz)), 0.5, 1), split.limit)
            inverse = 1 / a
            w = inverse * sqrt(inverse)
        else:
            a = minimum(fma(dx, dx, fma(dz, dz, 1)), split.limit)
            w = inverse = 1 / a
        t = fma(a, -1 / split.limit, 1)
        strength = fma(w, inverse, fma(fma(t, -strengths[2], -strengths[1]), t, -strengths[0]))
        w -= fma(fma(fma(t, values[3], values[2]), t, values[1]), t, values[0])
        if np.uint64(signed - first) < np.uint64(width):
            w = where(lane_numbers(w) == signed - first, 0, w)
        force_x, force_z, total = fma(strength, dx, force_x), fma(strength, dz, force_z), total + w
        if is_3d:
            force_y = fma(strength, dy, force_y)
    return force_x, force_y, force_z, total


@inline
def _direct_sums(grid: Grid, cells: Cells, split: Split, first: int, stop: int) -> tuple[int, Any]:
    """Return where the next vector of points ends, before `stop`, and its direct sums.

    Its points lie in one line of cells along z, so that those near them are a few ranges.
    """
    coordinates, starts, (n_x, n_y, n_z) = cells.coordinates, cells.starts, grid.n_cells
    zero, n_inside = zeros(coordinates, lanes(coordinates)), starts[len(starts) - 2]
    sums, stop = (zero, zero, zero, zero), min(stop, first + lanes(coordinates))
    if first < n_inside:
        line, z = divmod(cells.numbers[first], n_z)
        stop = min(stop, starts[(line + 1) * n_z])
        if grid.cutoff:
            x, y = divmod(line, n_y)
            low, high = max(z - 1, 0), min(cells.numbers[stop - 1] - line * n_z + 2, n_z)
            for near_x in range(max(x - 1, 0), min(x + 2, n_x)):
                for near_y in range(max(y - 1, 0), min(y + 2, n_y)):
                    cell = (near_x * n_y + near_y) * n_z
                    begin, end = starts[cell + low], starts[cell + high]
                    sums = _add_pairs(sums, coordinates, first, begin, end, split, grid.is_3d)
    begin, end = n_inside if first < n_inside else 0, len(cells.rows)
    return stop, _add_pairs(sums, coordinates, first, begin, end, NO_SPLIT, grid.is_3d)


@inline
def _repel_block(
    task: int,
    thread: int,
    first_block: int,
    grid: Grid,
    cells: Cells,
    split: Split,
    potential: Floats,
    workspace: Floats,
    forces: Floats,
    totals: Floats,
) -> None:
    block, direct = first_block + task, workspace[thread]
    first, n_inside = block * POINTS_PER_TASK, cells.starts[len(cells.starts) - 2]
    last = min(first + POINTS_PER_TASK, len(forces))
    # The repulsion is −ν / (ν + 1) times the potential's gradient.
    scale, total = (-2 / 3 if grid.is_3d else -1 / 2) / grid.spacing, 0.0
    while first < last:
        stop, sums = _direct_sums(grid, cells, split, first, last)
        store(direct, (X, 0), sums[X])
        store(direct, (Y, 0), sums[Y])
        store(direct, (Z, 0), sums[Z])
        store(direct, (KERNEL, 0), sums[KERNEL])
        for lane in range(stop - first):
            i, value, by_x, by_y, by_z = first + lane, 0.0, 0.0, 0.0, 0.0
            if i < n_inside:
                value, by_x, by_y, by_z = interpolate(grid, cells, potential, i)
            row = np.uint32(cells.rows[i])
            forces[row, 0] = direct[X, lane] + scale * by_x
            forces[row, forces.shape[1] - 1] = direct[Z, lane] + scale * by_z
            if grid.is_3d:
                forces[row, 1] = direct[Y, lane] + scale * by_y
            total += direct[KERNEL, lane] + value
        first = stop
    totals[block] = total


@kernel
def _repel(
    team: Team,
    blocks: tuple[int, int],
    grid: Grid,
    cells: Cells,
    split: Split,
    potential: Floats,
    workspace: Floats,
    forces: Floats,
    totals: Floats,
) -> None:
    """Write the repulsion of some blocks of sorted points to their rows of `forces`.

    Each block's sum of the potential and of the direct part of w goes to `totals`.
    """
    arguments = blocks[0], grid, cells, split, potential, workspace, forces, totals
    parallel_for(team, blocks[1] - blocks[0], _repel_block, arguments)


class Repulsion:
    """Sums over all pairs of float32 points in two or three dimensions, as they move."""

    def __init__(self, n_samples: int, angle: float, team: Team) -> None:
        self._angle, self._team = angle, team
        self._workspace = np.empty((team.n_threads, KERNEL + 1, 2 * PADDING), np.float32)
        self._totals = np.empty(-(-n_samples // POINTS_PER_TASK))
        self._calls_left = 0

    def _sort(self, points: Floats) -> int:
        """Fill the cells, and return the number of points inside the grid."""
        sort_into_cells(self._team, self._plan.grid, points, self._sorting, self._cells)
        return int(self._cells.starts[-2])

    def _place(self, points: Floats) -> int:
        """Like `_sort`, but on a new grid if the last one is out of date."""
        self._calls_left -= 1
        if self._calls_left >= 0 and (n_inside := self._sort(points)) >= self._min_inside:
            return n_inside
        self._plan = plan_grid(points, self._angle)
        self._cells, self._sorting = empty_cells(self._plan.grid, len(points))
        n_inside = self._sort(points)
        self._far_field = FarField(self._plan.grid) if n_inside else None
        self._min_inside: int = n_inside - MAX_ESCAPED
        self._calls_left = CALLS_PER_GRID - 1
        return n_inside

    def local_order(self, points: Floats) -> Ints:
        """Return an order of the points in which near ones tend to be close together."""
        self._place(points)
        return self._cells.rows.copy()

    def __call__(self, points: Floats, forces: Floats) -> float:
        """Write Σⱼ wᵢⱼ·(yᵢ − yⱼ) / aᵢⱼ to `forces`, which is like the points, and return Z."""
        n_inside = self._place(points)
        team, grid, cells, totals = self._team, self._plan.grid, self._cells, self._totals
        split, potential, correction = NO_SPLIT, np.empty((0, 0, 0), np.float32), 0.0
        if field := self._far_field:
            density = np.zeros(field.shape)
            spread(team, grid, cells, density)
            split, potential = field.split, field.potential(density, team.n_threads)
            correction = n_inside * (n_inside * field.offset - field.at_zero)
        n_calls = max(1, self._plan.n_pairs / (PAIRS_PER_CALL * team.n_threads))
        for span in spans(len(totals), len(totals) / n_calls):
            check_interrupt()
            blocks = span.start, span.stop
            _repel(team, blocks, grid, cells, split, potential, self._workspace, forces, totals)
        return float(totals.sum()) + correction
