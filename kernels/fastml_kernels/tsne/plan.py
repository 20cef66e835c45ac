"""The grid on which the repulsion costs least. Every threshold of that choice is here.

A coarser grid has shorter transforms, and more near pairs. One that is fine enough for w itself
has no near pairs. With no grid at all, every pair is summed directly.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tsne.cells import Grid

# Costs, in pairs that are summed directly in the same time: of a node of the transforms' period,
# of a point on the grid, and of using a grid at all.
NODE_COST, POINT_COST, GRID_COST = 22, 100, 1_200_000
# The transforms' period has at most so many nodes, which bounds their memory.
MAX_NODES = 2**25
# Along the longest axis a grid has at least so many cells, so that threads can share its slabs.
MIN_CELLS, MIN_CELLS_PER_ROOT = 4, 1 / 16
# Up to so many points at each end of an axis stay outside the grid, if they are further from the
# others than this fraction of the others' range. Each costs a direct sum over all the points.
MAX_OUTLIERS, OUTLIER_GAP = 32, 0.25
# The grid is this much wider than the points, which lets them move for some iterations.
MARGIN = 1.04
MIN_EXTENT = 1e-9
# The spacings that are tried, as fractions of the coarsest.
LADDER = 2 ** (-np.arange(64) / 6)


class Plan(NamedTuple):
    """A grid, and about how many pairs it leaves to the direct sum."""

    grid: Grid
    n_pairs: float


def _bounds(values: Floats) -> tuple[float, float]:
    """Return the range of the values, without their outliers."""
    k = min(MAX_OUTLIERS, len(values) // 4)
    ends = np.partition(values, (k, -k - 1))
    lowest, highest = ends[: k + 1].astype(float), ends[-k - 1 :].astype(float)
    gap = OUTLIER_GAP * (highest[0] - lowest[k])
    return lowest[lowest >= lowest[k] - gap].min(), highest[highest <= highest[0] + gap].max()


def _count_near_pairs(points: Floats, reaches: Floats) -> Floats:
    """Estimate from a sample how many pairs are within each reach along every axis."""
    n_samples = len(points)
    first, second = stream(0).integers(n_samples, size=(2, n_samples // 4 + 1))
    gaps = np.abs(points.take(first, axis=0) - points.take(second, axis=0))
    distances = np.sort(np.ascontiguousarray(gaps.T).max(axis=0))
    return (distances.searchsorted(reaches) + 1) / len(distances) * n_samples**2


def plan_grid(points: Floats, angle: float) -> Plan:
    """Return the cheapest grid whose error is at most about that of Barnes-Hut at this angle."""
    n_samples, n_axes = points.shape
    is_3d = n_axes == 3
    direct = Plan(Grid((0.0, 0.0, 0.0), 1.0, 1, (0, 1, 1), 0.0, is_3d), n_samples**2)
    fixed_cost = GRID_COST + POINT_COST * n_samples
    if angle == 0 or direct.n_pairs <= fixed_cost:
        return direct
    cell_size = round(min(max(1.5 / angle, 3), 16))
    low, high = np.transpose([_bounds(values) for values in points.T])
    extents = np.maximum(MARGIN * (high - low), MIN_EXTENT)
    min_cells = max(MIN_CELLS, int(MIN_CELLS_PER_ROOT * n_samples ** (1 / n_axes)))
    sides = extents.max() / min_cells * LADDER
    n_cells = np.ceil(extents / sides[:, None] - 1e-9).clip(1)
    n_nodes = np.prod(2 * (n_cells * cell_size + 3), axis=1)
    # The splines follow w itself once a cell is no wider than its peak.
    cutoffs = np.where(sides > 1, sides, 0)
    n_pairs = np.where(cutoffs, _count_near_pairs(points, 1.5 * sides), 0)
    costs = np.where(n_nodes <= MAX_NODES, fixed_cost + NODE_COST * n_nodes + n_pairs, np.inf)
    best = costs.argmin()
    if costs[best] >= direct.n_pairs:
        return direct
    origin = ((low + high - n_cells[best] * sides[best]) / 2).tolist()
    counts = n_cells[best].astype(int).tolist()
    if not is_3d:
        origin.insert(1, 0.0)
        counts.insert(1, 1)
    spacing, cutoff = float(sides[best] / cell_size), float(cutoffs[best])
    return Plan(
        Grid(tuple(origin), spacing, cell_size, tuple(counts), cutoff, is_3d), n_pairs[best]
    )
