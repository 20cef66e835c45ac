"""The grid of a self-organising map: where its units lie, and how far neighbours differ."""

from collections.abc import Sequence

import numpy as np

from fastml_kernels.runtime.arrays import Floats


def grid(shape: Sequence[int], is_hexagonal: bool) -> Floats:
    """Return the units' places, row by row, as (x, y). Neighbours are 1 apart."""
    y, x = np.indices(shape).reshape(2, -1)
    return np.column_stack([x + y % 2 / 2, y * 0.75**0.5] if is_hexagonal else [x, 1.0 * y])


def u_matrix(units: Floats, shape: Sequence[int], is_hexagonal: bool) -> Floats:
    """Return each unit's mean distance to those that share a side with it."""
    places, numbers = grid(shape, is_hexagonal), np.arange(len(units))
    sums, counts = np.zeros((2, len(units)))
    for offset in {1, shape[1] - 1, shape[1], shape[1] + 1} - {0}:
        first = numbers[: max(0, len(units) - offset)]
        first = first[np.square(places[first] - places[first + offset]).sum(axis=1) < 1.5]
        gaps = np.linalg.norm(units[first] - units[first + offset], axis=1)
        for ends in (first, first + offset):
            sums[ends], counts[ends] = sums[ends] + gaps, counts[ends] + 1
    return (sums / np.maximum(1, counts)).reshape(shape)
