"""Thresholds between the sorted values of a feature."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats

# A CART threshold is raised by this fraction of the distance between its two values. That is above
# the rounding errors of values with six digits, and below their last digit.
TIE_MARGIN = 2e-10


def midpoints(below: Floats, above: Floats) -> Floats:
    """Return the thresholds halfway between pairs of values, so that below ≤ threshold < above.

    Between neighbouring floats, the threshold is the lower of the two.
    """
    middle = below / 2 + above / 2  # the sum itself could overflow
    return np.where((below <= middle) & (middle < above), middle, below)


def cart_thresholds(below: Floats, above: Floats) -> Floats:
    """Return the midpoints, such that a value halfway between goes left in any units.

    Between 0.1 and 0.3, or between whole numbers after a scaler, rounding would choose its side. So
    the midpoint is raised by `TIE_MARGIN`, unless both values are float32, which makes it exact.
    """
    middle = midpoints(below, above)
    with np.errstate(over="ignore", under="ignore"):
        is_exact = (below.astype(np.float32) == below) & (above.astype(np.float32) == above)
        raised = middle + (TIE_MARGIN * above - TIE_MARGIN * below)
    return np.where(is_exact | (raised >= above), middle, raised)
