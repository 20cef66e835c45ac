"""Arithmetic that stands in for an `if` whose outcome the CPU could not predict.

In the loops that use these, the condition depends on the data and is true about half of the time.
A mispredicted branch would cost more than the rest of the iteration.
"""

from typing import Any

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline

MAX_INT64 = 2**63 - 1


@inline
def add_if(total: Any, amount: Any, condition: Any) -> Any:
    """Return `total + amount` if the condition holds, and otherwise `total`."""
    return total + amount * condition


@inline
def last_at_most(ascending: Ints, start: int, size: int, limit: Any) -> int:
    """Return the index of the last item of `ascending[start:start + size]` that is ≤ `limit`.

    This is a binary search. It returns `start` if there is no such item.
    """
    while size > 1:
        half = size >> 1
        start = add_if(start, half, ascending[start + half] <= limit)
        size -= half
    return start
