"""The grid of a self-organising map: the units' positions, and the U-matrix."""

from collections.abc import Sequence

import numpy as np

from fastml_kernels.runtime.arrays import Floats


def grid_positions(shape: Sequence[int], is_hexagonal: bool) -> Floats:
    """Return the units' positions, row by row, as (x, y). Neighbours are 1 apart."""
    y, x = np.indices(shape).reshape(2, -1)
    return np.column_stack([x + y % 2 / 2, y * 0.75**0.5] if is_hexagonal else [x, 1.0 * y])


def u_matrix(codebook: Floats, shape: Sequence[int], is_hexagonal: bool) -> Floats:
    """Return each unit's mean distance, in feature space, to those that share a side with it."""
    positions, n_units, n_columns = grid_positions(shape, is_hexagonal), len(codebook), shape[1]
    totals, counts = np.zeros((2, n_units))
    for offset in {1, n_columns - 1, n_columns, n_columns + 1} - {0}:
        units = np.arange(max(0, n_units - offset))
        are_adjacent = np.square(positions[units] - positions[units + offset]).sum(axis=1) < 1.5
        units = units[are_adjacent]
        distances = np.linalg.norm(codebook[units] - codebook[units + offset], axis=1)
        for ends in (units, units + offset):
            totals[ends] += distances
            counts[ends] += 1
    return (totals / np.maximum(1, counts)).reshape(shape)
