"""Thresholds between the sorted values of a column."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats


def midpoints(below: Floats, above: Floats) -> Floats:
    """Return thresholds halfway. Between neighbouring floats, that is the lower."""
    middle = below / 2 + above / 2
    return np.where((below <= middle) & (middle < above), middle, below)
