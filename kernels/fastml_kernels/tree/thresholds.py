"""CART's threshold between two values: their midpoint, raised a little for two reasons.

- A value halfway between must go left in any units. Between 0.1 and 0.3, or between whole numbers
  after a scaler, rounding would otherwise choose its side.
- scikit-learn's trees round X to float32. They can copy a split exactly if its threshold is the
  last number that rounds to some float32.

Two values may be too near for the second. `rounding.py` measures what that does.
"""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import inline, kernel

# The least and the greatest rise, as fractions of the distance between the two values. The least is
# above the rounding errors of values with six digits.
TIE_MARGIN, MAX_RISE = 2e-10, 1 / 64
# The bits of a float64 that a float32 lacks.
N_EXTRA_BITS = 29


@inline
def _next_halfway(x: float) -> float:
    """Return the least float64 from x on that is halfway between two normal float32 values."""
    mask, last_bits = (1 << N_EXTRA_BITS) - 1, 1 << (N_EXTRA_BITS - 1)
    bits = np.float64(x).view(np.int64)
    if x < 0:  # its bits count away from zero
        return np.int64(bits - ((bits - last_bits) & mask)).view(np.float64)
    return np.int64(bits + ((last_bits - bits) & mask)).view(np.float64)


@inline
def _last_with_same_float32(x: float) -> float:
    """Return the greatest float64 that rounds to the same float32 as x, in its normal range."""
    halfway = _next_halfway(x)
    if np.float32(halfway) == np.float32(x):
        return halfway
    bits = np.float64(halfway).view(np.int64)
    return np.int64(bits + 1 if halfway < 0 else bits - 1).view(np.float64)


@inline
def is_exact_in_float32(threshold: float) -> bool:
    """Return whether every x is on the same side of the threshold as float32(x)."""
    if not np.isfinite(threshold):  # a split of categories, or of the missing values
        return True
    following = np.nextafter(threshold, np.inf)
    return np.float32(threshold) <= threshold < np.float32(following)  # type: ignore[return-value]


@inline
def exact_if_room(threshold: float, below: float, above: float) -> float:
    """Return the next threshold that is exact in float32, unless that is far for these values."""
    exact = _last_with_same_float32(threshold)
    has_room = threshold <= exact <= threshold + (MAX_RISE * above - MAX_RISE * below)
    return exact if has_room and exact < above else threshold


@inline
def cart_threshold(below: float, above: float) -> float:
    """Return the threshold t, with below ≤ t < above. Between float32 values it needs no rise."""
    middle = below / 2 + above / 2  # the sum itself could overflow
    if not below <= middle < above:
        return below
    if np.float32(below) == below and np.float32(above) == above:
        return middle
    raised = middle + (TIE_MARGIN * above - TIE_MARGIN * below)
    return exact_if_room(raised, below, above) if raised < above else middle


@kernel
def _write_thresholds(below: Floats, above: Floats, thresholds: Floats) -> None:
    """Write `cart_threshold` of each pair, in three vectors of one length."""
    for i in range(len(thresholds)):
        thresholds[i] = cart_threshold(below[i], above[i])


def cart_thresholds(below: Floats, above: Floats) -> Floats:
    """Return `cart_threshold` of each pair of values."""
    thresholds = np.empty(below.shape)
    _write_thresholds(
        frozen(below.ravel(), float), frozen(above.ravel(), float), thresholds.ravel()
    )
    return thresholds
