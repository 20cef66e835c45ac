"""Cubic B-splines, which carry points to the nodes of a grid, and a potential back to the points.

A point touches four nodes along each axis. Arrays of nodes are (n_x, n_y, n_z).
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import convert, fma, lane_sum, load, store, zeros
from fastml_kernels.tsne.cells import Cells, Grid, X, Y, Z, in_spacings

SUPPORT = 4
# The weight of the k-th node is Σₚ POWERS[p, k]·fᵖ, where f is the fraction of a spacing.
POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


@inline
def _locate(grid: Grid, cells: Cells, axis: int, i: int) -> tuple[int, float]:
    """Return the first node that a sorted point touches, and its fraction of a spacing."""
    position = in_spacings(grid, axis, cells.coordinates[axis, i])
    return int(position), position - int(position)


@inline
def _weight(k: int, f: float) -> tuple[float, float]:
    """Return the weight of the k-th node, and its derivative."""
    linear, square, cube = POWERS[1, k], POWERS[2, k], POWERS[3, k]
    weight = POWERS[0, k] + f * (linear + f * (square + f * cube))
    return weight, linear + f * (2 * square + f * (3 * cube))


@inline
def _weights(f: float) -> tuple[Any, Any]:
    """Return `_weight` of all four nodes, as two vectors."""
    constant, linear = load(POWERS, (0, 0), SUPPORT), load(POWERS, (1, 0), SUPPORT)
    square, cube = load(POWERS, (2, 0), SUPPORT), load(POWERS, (3, 0), SUPPORT)
    weights = fma(fma(fma(cube, f, square), f, linear), f, constant)
    return weights, fma(fma(cube * 3, f, square * 2), f, linear)


@inline
def _spread_slab(
    task: int, thread: int, parity: int, grid: Grid, cells: Cells, density: Floats
) -> None:
    slab, slab_size = 2 * task + parity, grid.n_cells[Y] * grid.n_cells[Z]
    for i in range(cells.starts[slab * slab_size], cells.starts[(slab + 1) * slab_size]):
        x, fraction_x = _locate(grid, cells, X, i)
        y, fraction_y = _locate(grid, cells, Y, i) if grid.is_3d else (0, 0.0)
        z, fraction_z = _locate(grid, cells, Z, i)
        along_z = _weights(fraction_z)[0]
        for b in range(SUPPORT if grid.is_3d else 1):
            line = along_z * _weight(b, fraction_y)[0] if grid.is_3d else along_z
            for a in range(SUPPORT):
                node = x + a, y + b, z
                added = fma(line, _weight(a, fraction_x)[0], load(density, node, SUPPORT))
                store(density, node, added)


@kernel
def spread(team: Team, grid: Grid, cells: Cells, density: Floats) -> None:
    """Add each inside point's weights to the float64 `density`.

    A cell is at least three spacings wide, so slabs of one parity touch no node in common.
    """
    for parity in range(2):
        n_slabs = (grid.n_cells[X] + 1 - parity) // 2
        parallel_for(team, n_slabs, _spread_slab, (parity, grid, cells, density))


@inline
def interpolate(
    grid: Grid, cells: Cells, potential: Floats, i: int
) -> tuple[float, float, float, float]:
    """Return the potential at a sorted point, and its derivatives by x, y and z in spacings."""
    x, fraction_x = _locate(grid, cells, X, i)
    y, fraction_y = _locate(grid, cells, Y, i) if grid.is_3d else (0, 0.0)
    z, fraction_z = _locate(grid, cells, Z, i)
    value = by_x = by_y = zero = zeros(POWERS, SUPPORT)
    for b in range(SUPPORT if grid.is_3d else 1):
        line = line_by_x = zero
        for a in range(SUPPORT):
            nodes = convert(load(potential, (x + a, y + b, z), SUPPORT), zero)
            weight, derivative = _weight(a, fraction_x)
            line, line_by_x = fma(nodes, weight, line), fma(nodes, derivative, line_by_x)
        weight, derivative = _weight(b, fraction_y) if grid.is_3d else (1.0, 0.0)
        value, by_x = fma(line, weight, value), fma(line_by_x, weight, by_x)
        by_y = fma(line, derivative, by_y)
    weights, derivatives = _weights(fraction_z)
    return (
        lane_sum(value * weights),
        lane_sum(by_x * weights),
        lane_sum(by_y * weights),
        lane_sum(value * derivatives),
    )
