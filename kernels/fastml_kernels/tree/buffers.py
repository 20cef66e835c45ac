"""Enlarging the arrays of a tree whose final size is not known while it grows."""

from typing import Any

import numpy as np

from fastml_kernels.runtime.capacity import require_memory

# The number of nodes that the buffers first grow to. They then double.
INITIAL_CAPACITY = 2**10


def enlarged(array: Any, length: int) -> Any:
    """Return a longer array that begins with this one."""
    require_memory(length * array[:1].nbytes, "The tree")
    larger = np.empty((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
