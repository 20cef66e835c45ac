"""Gaussian log-densities, as a table of (components, rows).

Rows lie across the lanes, so that any number of components fills the vectors. Each component
subtracts its own mean first: no digit is lost far from the origin, or in a tight cluster.
"""

import numpy as np

from fastml_kernels.linalg.transpose import transpose_rows
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    Vector,
    fma,
    fold_rows,
    load,
    load_column,
    store,
    strip_lanes,
    where,
    zero_tile,
    zeros,
)


@kernel
def weigh_diagonal(
    X: Floats,
    means: Floats,
    factors: Floats,
    heights: Floats,
    has_gaps: bool,
    table: Floats,
    columns: Floats,
) -> None:
    """Write Σⱼ heightⱼ − ½·(factorⱼ·(xⱼ − meanⱼ))², over the columns that are not NaN.

    The last of a component's heights is the sum of the others.
    """
    width = strip_lanes(X)
    for first in range(0, len(X), width):
        transpose_rows(X, first, width, columns)
        for k in range(len(means)):
            mean, factor, height, total = means[k], factors[k], heights[k], zeros(X, width)
            for j in range(len(mean) if has_gaps else 0):
                z = (load(columns, (j, 0), width) - mean[np.uint64(j)]) * factor[np.uint64(j)]
                total += where(z == z, z * z, 2 * height[np.uint64(j)])
            for j in range(0 if has_gaps else len(mean)):
                z = (load(columns, (j, 0), width) - load(mean, j, 1)) * load(factor, j, 1)
                total = fma(z, z, total)
            store(table, (k, first), fma(total, -0.5, height[len(mean)]))


@inline
def _add_square(total: Vector, z: Vector, _: int, __: int) -> Vector:
    return fma(z, z, total)


@kernel
def weigh_full(
    X: Floats, means: Floats, factors: Floats, heights: Floats, table: Floats, room: Floats
) -> None:
    """Write height − ½·|factor·(x − mean)|². A factor is lower triangular, in whole tiles."""
    width, n_columns, columns, centred = strip_lanes(X), X.shape[1], room[0], room[1]
    for first in range(0, len(X), width):
        transpose_rows(X, first, width, columns)
        for k in range(len(means)):
            mean, factor, total = means[k], factors[k], zeros(X, width)
            for j in range(n_columns):
                store(centred, (j, 0), load(columns, (j, 0), width) - mean[j])
            for i in range(0, n_columns, TILE_ROWS):
                z = zero_tile(X)
                for j in range(min(n_columns, i + TILE_ROWS)):
                    z = fma(load_column(factor, i, j), load(centred, (j, 0), width), z)
                total = fold_rows(_add_square, total, z, 0)
            store(table, (k, first), where(total == total, fma(total, -0.5, heights[k]), -np.inf))
