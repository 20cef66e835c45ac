"""The steps of growing a tree between visits to its rows: search two new nodes, then split one."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.histograms import Source
from fastml_kernels.boosting.partition import LEFT, NODE, ROOT, SIDE, TESTED
from fastml_kernels.boosting.splitter import (
    Layout,
    Rules,
    choose_split,
    draw_columns,
    mark_sides,
    try_columns,
)
from fastml_kernels.data.binning import BYTE
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline

MOST_ROWS = 2**30
N_NODES, N_OPEN, N_FREE, N_TALLIES = range(4)


class Growth(NamedTuple):
    """A tree in progress."""

    nodes: Any
    subsets: Ints  # for each split of categories in turn: the bins that go left
    sides: Ints  # whether each bin of the latest split goes right
    open: Ints  # the leaves that have a split
    pool: Ints  # their histograms
    free: Ints  # slots of the pool
    request: Ints  # for `visit`
    is_right: Ints  # for each value of the byte or word that it tests
    counters: Ints


@inline
def _can_split(rules: Rules, layout: Layout, tree: Growth, node: Any) -> bool:
    has_rows = node.h & (1 << layout.count_bits) - 1 >= 2 * rules.min_rows
    return (
        has_rows
        and node.depth < rules.max_depth
        and tree.counters[N_NODES] < 2 * rules.max_leaves - 1
    )


@inline
def begin_search(rules: Rules, layout: Layout, tree: Growth, tallies: Ints, seed: int) -> bool:
    """Find slots and columns for the nodes just visited. Return whether they are to be rated."""
    parent, left, side = tree.request[NODE], tree.request[LEFT], tree.request[SIDE]
    nodes, counters = tree.nodes, tree.counters
    if side < 0:
        tree.free[counters[N_FREE]] = nodes[parent].slot
        counters[N_FREE] += 1
        return False
    counters[N_FREE] -= 1
    small = nodes[left + side]
    small.slot = tree.free[counters[N_FREE]]
    if parent == ROOT:
        for part in range(len(tallies)):
            for k in range(0, layout.starts[1], 2):
                small.g, small.h = small.g + tallies[part, k], small.h + tallies[part, k + 1]
    else:
        nodes[left + 1 - side].slot = nodes[parent].slot
    for index in range(left, counters[N_NODES]):
        share = rules.share_of_columns * _can_split(rules, layout, tree, nodes[index])
        draw_columns(rules, layout, nodes, index, share, layout.peaks[index - left], seed)
    return True


@inline
def rate(
    rules: Rules, layout: Layout, tree: Growth, tallies: Ints, part: int, n_parts: int
) -> None:
    """Turn one part of the tallies' columns into those nodes' histograms, and rate them."""
    left, side, starts = tree.request[LEFT], tree.request[SIDE], layout.starts
    first, end, n_sums = 0, 0, tree.pool.shape[1]
    for j in range(len(starts) - 1):
        first += starts[j] * n_parts < part * n_sums
        end += starts[j] * n_parts < (part + 1) * n_sums
    histogram = tree.pool[tree.nodes[left + side].slot, starts[first] : starts[end]]
    for t in range(len(tallies)):
        tally = tallies[t, starts[first] :]
        for k in range(len(histogram)):
            histogram[k] = tally[k] + (histogram[k] if t else 0)
    if tree.request[NODE] != ROOT:
        whole = tree.pool[tree.nodes[left + 1 - side].slot, starts[first] :]
        for k in range(len(histogram)):
            whole[k] -= histogram[k]
    for index in range(left, tree.counters[N_NODES]):
        node, peaks = tree.nodes[index], layout.peaks[index - left]
        try_columns(rules, layout, part, node, tree.pool[node.slot], peaks, (first, end), np.inf)


@inline
def end_search(rules: Rules, layout: Layout, tree: Growth) -> None:
    """Open those of the rated nodes that have a split, and free the others' slots."""
    nodes, counters, left = tree.nodes, tree.counters, tree.request[LEFT]
    for index in range(left, counters[N_NODES]):
        histogram = tree.pool[nodes[index].slot]
        choose_split(rules, layout, nodes[index], histogram, layout.peaks[index - left])
        if nodes[index].column >= 0:
            tree.open[counters[N_OPEN]] = index
            counters[N_OPEN] += 1
        else:
            tree.free[counters[N_FREE]] = nodes[index].slot
            counters[N_FREE] += 1


@inline
def split_best(rules: Rules, layout: Layout, source: Source, tree: Growth) -> None:
    """Make the children of the best open leaf, and the request that divides its rows."""
    nodes, counters, mask = tree.nodes, tree.counters, (1 << layout.count_bits) - 1
    best = last = counters[N_OPEN] - 1
    # With no limit on leaves the order is free, and the newest first keeps few histograms.
    for place in range(last if rules.max_leaves < MOST_ROWS else 0):
        if nodes[tree.open[place]].gain > nodes[tree.open[best]].gain:
            best = place
    index, left = tree.open[best], counters[N_NODES]
    tree.open[best], counters[N_OPEN], counters[N_NODES] = tree.open[last], last, left + 2
    node, is_wanted = nodes[index], False
    node.left, sign = left, rules.signs[node.column]
    mark_sides(rules, layout, node, tree.pool[node.slot], tree.sides, tree.subsets[left // 2])
    n_bins = (layout.starts[node.column + 1] - layout.starts[node.column]) // 2
    if n_bins > BYTE:
        for b in range(n_bins):
            tree.is_right[b] = tree.sides[b]
    else:
        for value, b in enumerate(source.bundles.bins[node.column]):
            tree.is_right[value] = tree.sides[b]
    for unused in range(max(BYTE, n_bins), len(tree.is_right)):
        tree.is_right[unused] = 0  # so that equal requests compare equal
    for side in range(2):
        child = nodes[left + side]
        child.g, child.h = (
            (node.g - node.left_g, node.h - node.left_h) if side else (node.left_g, node.left_h)
        )
        child.parent = index
        child.depth = node.depth + 1
        child.left = 0
        child.column = -1
        child.gain = 0
        child.lower = node.between if sign == 2 * side - 1 else node.lower
        child.upper = node.between if sign == 1 - 2 * side else node.upper
        is_wanted |= _can_split(rules, layout, tree, child)
    smaller = int(2 * (node.left_h & mask) > node.h & mask)
    tree.request[NODE], tree.request[LEFT] = index, left
    tree.request[TESTED] = source.bundles.bytes[node.column]
    tree.request[SIDE] = smaller if is_wanted else -1
