"""Predicting by small trees: every split meets a whole block of rows, a vector at a time.

Each row holds the first leaf that it may still reach. In preorder, a row is at a split just if it
holds that split's first leaf. If it goes right, it takes the right child's. A tree of 31 leaves
costs 30 such steps for a vector of rows, which is less than walking each row.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import full_like, load, store, strip_lanes, where
from fastml_kernels.tree.predictor_layout import LEFT, RIGHT, TEST, WORDS, Links, child_of

BLOCK_ROWS = 256
# Sweeping pays for trees of up to this many leaves on average, given rows and trees enough.
MOST_LEAVES, FEWEST_ROWS, FEWEST_TREES = 80, 128, 4


class Sweep(NamedTuple):
    """What sweeping needs besides the links."""

    columns: Ints  # those that are tested
    lines: Ints  # for each split: its column's place among them
    firsts: Ints  # for each split: its first leaf
    limits: Floats  # thresholds in the rows' dtype, rounded down


def plan_sweep(links: Links, dtype: np.dtype) -> Sweep:
    """Return the plan for rows of this dtype."""
    words, thresholds = links.words.reshape(-1, WORDS), links.thresholds[:: WORDS // 2]
    columns, lines = np.unique(words[:, TEST] >> 1, return_inverse=True)
    leaves = np.where(words[:, LEFT] < 0, ~words[:, LEFT], np.iinfo(np.int32).max)
    with np.errstate(over="ignore", under="ignore"):
        limits = thresholds.astype(dtype)
        limits = np.where(limits > thresholds, np.nextafter(limits, dtype.type(-np.inf)), limits)
    whole = (frozen(a, int) for a in (columns, lines, np.minimum.accumulate(leaves[::-1])[::-1]))
    return Sweep(next(whole), next(whole), next(whole), frozen(limits))


@kernel
def _sweep(
    links: Links,
    plan: Sweep,
    X: Floats,
    values: Floats,
    sums: Floats,
    panel: Floats,
    totals: Floats,
) -> None:
    held, width, words = panel[len(plan.columns)], strip_lanes(panel), links.words
    for start in range(0, len(X), BLOCK_ROWS):
        block = X[start : start + BLOCK_ROWS]
        for line, column in enumerate(plan.columns):
            for i in range(len(block)):
                panel[line, i] = block[i, np.uint64(column)]
        for k in range(len(totals)):
            for i in range(BLOCK_ROWS):
                totals[k, i] = 0
        for root in links.roots:
            origin, split, n_open = plan.firsts[root] if root >= 0 else ~root, root, int(root >= 0)
            for i in range(BLOCK_ROWS):
                held[i] = 0
            while n_open:
                left, right = words[WORDS * split + LEFT], words[WORDS * split + RIGHT]
                here = plan.firsts[split] - origin
                there = (plan.firsts[right] if right >= 0 else ~right) - origin
                x = panel[plan.lines[split]]
                limit = plan.limits[split]
                is_gap_left = words[WORDS * split + TEST] & 1
                if limit != limit:
                    for i in range(len(block)):
                        if held[i] == here and child_of(links, split, x[i]) == right:
                            held[i] = there
                else:
                    for i in range(0, BLOCK_ROWS, width):
                        leaf, value = load(held, i, width), load(x, i, width)
                        move = where(leaf == here, full_like(leaf, there - here), 0)
                        move = (
                            where(value > limit, move, 0)
                            if is_gap_left
                            else where(value <= limit, 0, move)
                        )
                        store(held, i, leaf + move)
                split, n_open = split + 1, n_open - 1 + (left >= 0) + (right >= 0)
            own = values[origin:]
            for k in range(len(totals)):
                for i in range(len(block)):
                    totals[k, i] += own[np.uint32(np.int32(held[i])), k]
        for k in range(len(totals)):
            for i in range(len(block)):
                sums[start + i, k] = totals[k, i]


def sweep(links: Links, plan: Sweep, X: Floats, values: Floats, sums: Floats) -> None:
    """Write each row's sum of its leaves' values, added in the trees' order."""
    panel = aligned_empty((len(plan.columns) + 1, BLOCK_ROWS), X.dtype)
    panel[:, len(X) :] = 0
    _sweep(links, plan, X, values, sums, panel, np.empty((values.shape[1], BLOCK_ROWS)))
