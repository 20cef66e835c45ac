"""Quickselect (Hoare, 1961): the value of a given rank, in linear expected time."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, subroutine


@inline
def _partition(values: Floats, low: int, high: int, pivot: float) -> int:
    """Move the `values[low:high]` that are below the pivot to the front, and return their end.

    This is Lomuto's partition. It always swaps, and adds the comparison to `end`, because a branch
    on it would be mispredicted half the time.
    """
    end = np.uint64(low)
    for i in range(np.uint64(low), np.uint64(high)):
        value = values[i]
        values[i], values[end] = values[end], value
        end += np.uint64(value < pivot)
    return np.int64(end)  # type: ignore[return-value]


@subroutine
def quickselect(values: Floats, rank: int) -> tuple[float, int]:
    """Return the value of this rank, and how many values are below it. It reorders the values."""
    low, high = 0, len(values)
    state = 1  # of a 31-bit linear congruential generator
    while True:
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        # The pivot is the median of three evenly spaced values, from a random offset.
        third = (high - low) // 3
        first = low + (state * (high - low - 2 * third) >> 31)
        a, b, c = values[first], values[first + third], values[first + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        below_end = _partition(values, low, high, pivot)
        if rank < below_end:
            high = below_end
        elif below_end > low:
            low = below_end
        else:  # the pivot is the smallest value that is left, so set its equals aside
            equal_end = _partition(values, low, high, np.nextafter(pivot, np.inf))
            if rank < equal_end:
                return pivot, low
            low = equal_end
