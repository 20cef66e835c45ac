"""Union-find (a disjoint-set forest) with path halving, which several threads may update at once.

Each item's parent is itself or a higher item. The sets end up the same in whatever order they are
united, and so do their roots, which are their highest items.
"""

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.atomics import compare_exchange
from fastml_kernels.runtime.compilation import inline


@inline
def find(parents: Ints, item: int) -> int:
    """Return the root of an item's set, and halve the path to it.

    The halving needs no atomic store. It writes only to items that are not roots, which `union`
    never changes, and whichever thread writes last leaves an ancestor there.
    """
    while True:
        parent = parents[item]
        grandparent = parents[parent]
        if grandparent == parent:
            return parent
        parents[item] = grandparent
        item = grandparent


@inline
def union(parents: Ints, a: int, b: int) -> None:
    """Merge the sets of two items, without a lock."""
    while True:
        a, b = find(parents, a), find(parents, b)
        low, high = min(a, b), max(a, b)
        # The exchange acts on the slice's first item, `parents[low]`. It fails if another thread
        # has just given `low` a parent.
        if low == high or compare_exchange(parents[low:], low, high):
            return
