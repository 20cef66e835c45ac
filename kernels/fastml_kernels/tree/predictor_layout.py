"""Binary trees as the predictors read them."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.structure import LEAF

# A split is six words: its threshold's two, and these. A child is a split, or ~leaf.
TEST, LEFT, RIGHT, FIRST_MEMBERS, WORDS = 2, 3, 4, 5, 6
# Members below this code are bits of `FIRST_MEMBERS`. The others are listed in `Links.members`.
FIRST_CODES = 32


class Links(NamedTuple):
    """The splits of all the trees."""

    roots: Ints
    words: Ints
    thresholds: Floats  # the same memory: every third is one
    members: Ints


@kernel
def link(tests: Ints, first_split: int, first_leaf: int, words: Ints, stack: Ints) -> int:
    """Write the words of one tree's splits, from its last node back. Return its root."""
    split, leaf, count = first_split + len(tests) // 2, first_leaf + len(tests) // 2 + 1, 0
    for node in range(len(tests) - 1, -1, -1):
        if tests[node] == LEAF:
            leaf -= 1
            stack[count], count = ~leaf, count + 1
        else:
            split, count = split - 1, count - 1
            words[split, TEST], words[split, FIRST_MEMBERS] = tests[node], 0
            words[split, LEFT], words[split, RIGHT] = stack[count], stack[count - 1]
            stack[count - 1] = split
    return stack[0]


@inline
def _is_member(links: Links, split: int, code: int) -> bool:
    if code < FIRST_CODES:
        return code >= 0 and links.words[WORDS * split + FIRST_MEMBERS] >> code & 1 > 0
    low, size, wanted = 0, len(links.members), (split << 32) + code
    while size > 1:
        low, size = low + (size >> 1) * (links.members[low + (size >> 1)] <= wanted), size + 1 >> 1
    return size > 0 and links.members[low] == wanted


@inline
def child_of(links: Links, split: int, x: float) -> int:
    """Return where a value goes from a split."""
    threshold = links.thresholds[np.uint64(WORDS // 2 * split)]
    side = int(x > threshold)
    if (x != x) | (threshold != threshold):
        is_left = links.words[WORDS * split + TEST] & 1
        side = 1 - is_left ^ int(x == x and _is_member(links, split, int(x)))
    return links.words[np.uint64(WORDS * split + LEFT + side)]
