"""Thresholds between the sorted values of a feature."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats


def midpoints(below: Floats, above: Floats) -> Floats:
    """Return the thresholds halfway between pairs of values, so that below ≤ threshold < above.

    Between neighbouring floats, the threshold is the lower of the two.
    """
    middle = below / 2 + above / 2  # the sum itself could overflow
    return np.where((below <= middle) & (middle < above), middle, below)
