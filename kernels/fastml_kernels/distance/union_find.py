"""Disjoint sets, which several threads may join at once.

Each item's parent is itself or a higher item. The sets end up the same in whatever order they are
joined, and so do their roots, which are their highest items.
"""

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.crew import raise_to


@inline
def root(parents: Ints, item: int) -> int:
    """Return the root of an item's set, and halve the way to it."""
    while True:
        parent = parents[item]
        above = parents[parent]
        if above == parent:
            return parent
        parents[item] = item = above


@inline
def unite(parents: Ints, a: int, b: int) -> None:
    """Join the sets of two items."""
    while True:
        a, b = root(parents, a), root(parents, b)
        low, b = min(a, b), max(a, b)
        if low == b:
            return
        # If another thread has just given `low` a parent, that one is still to be joined.
        a = raise_to(parents[low:], b)
        if a == low:
            return
