"""Counting pairs of a true and a predicted label, in one pass over whole numbers as they are."""

import numpy as np

from fastml_kernels.data.rows import ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import spans, thread_count

# Labels in a block, which stays in cache if its dtype must be converted.
BLOCK = 2**17
# Small tables are counted in so many copies, so that an addition need not wait for the last.
COPIES, SMALL_SIDE = 4, 32
_NO_WEIGHTS = frozen(np.empty(0))


@kernel
def _count(first: Ints, second: Ints, weights: Floats, low: int, side: int, tables: Floats) -> int:
    """Add each pair's weight, or 1, to its cell. Return 1 at once if a label is out of range."""
    last = len(tables) - 1
    for i in range(len(first)):
        a, b = np.uint64(first[i] - low), np.uint64(second[i] - low)
        if max(a, b) >= np.uint64(side):
            return 1
        tables[np.uint64(i & last), a * np.uint64(side) + b] += weights[i] if len(weights) else 1.0
    return 0


def pair_table(
    first: Ints, second: Ints, weights: Floats | None, low: int, side: int
) -> Floats | None:
    """Return the weight of each pair of the `side` labels from `low` up, or None if there are
    others.
    """

    def count(cut: slice) -> tuple[int, Floats]:
        tables = np.zeros((COPIES if side <= SMALL_SIDE else 1, side * side))
        own = _NO_WEIGHTS if weights is None else frozen(weights[cut], float)
        n_strays = _count(
            frozen(first[cut], np.int64), frozen(second[cut], np.int64), own, low, side, tables
        )
        return n_strays, tables.sum(axis=0)

    cuts = spans(len(first), max(BLOCK, 8 * side * side))
    n_strays, table = ordered_total(count, cuts, thread_count(None, 16 * len(first)))
    return None if n_strays else table.reshape(side, side)
