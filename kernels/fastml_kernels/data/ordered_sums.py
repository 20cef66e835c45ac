"""Adding up the results of threads in a fixed order, so that the bits do not depend on them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fastml_kernels.runtime.threads import parallel_map, spans

Result = TypeVar("Result")

# Results that wait to be added, for each thread. More keep threads busier and take more memory.
PENDING_PER_THREAD = 16


def add_results(left: Any, right: Any, in_place: bool = False) -> Any:
    """Return left + right, in left's arrays if `in_place`. Tuples add field by field."""
    if isinstance(left, tuple):
        sums = map(partial(add_results, in_place=in_place), left, right)
        return getattr(left, "_make", tuple)(sums)
    are_arrays = in_place and type(left) is type(right) is np.ndarray
    if are_arrays and (left.dtype, left.shape) == (right.dtype, right.shape):
        return np.add(left, right, out=left)
    return left + right


def ordered_total(
    function: Callable[[Any], Result], items: Sequence[Any], n_threads: int
) -> Result:
    """Return the sum of the function's results, in order. Tuples add field by field."""
    total: Any = None
    for batch in spans(len(items), PENDING_PER_THREAD * n_threads):
        for i, result in enumerate(parallel_map(function, items[batch], n_threads), batch.start):
            # The first result is the function's own. From the first sum on, the total is ours.
            total = add_results(total, result, in_place=i > 1) if i else result
    return total
