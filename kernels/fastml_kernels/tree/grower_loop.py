"""The loop that grows a binary tree: examine each new node, then split one that waits."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.streams import draw
from fastml_kernels.tree.criteria import doubling, summarise
from fastml_kernels.tree.grower_records import Node
from fastml_kernels.tree.sorting import PLACE
from fastml_kernels.tree.splitter import Job, search

# The counters of a `Sapling`.
N_NODES, N_EXAMINED, N_WAITING, N_MEMBERS, N_ROWS_DONE = range(5)
# Why `advance` returns.
FINISHED, PAUSED, FULL, TOO_LARGE = range(4)
NO_ROW = 2**63 - 1


class Sapling(NamedTuple):
    """A tree in progress. Node 0 is its root."""

    rows: Ints  # each node's are together
    nodes: Any
    values: Floats
    waiting: Ints  # nodes that have a cut: a stack, or a heap by gain
    members: Ints  # node·2³² + code, for the categories that don't go where missing values do
    counters: Ints


@inline
def _examine(ranks: Any, job: Job, node: Node, rows: Ints, value: Floats) -> None:
    limits = job.limits
    summarise(job.sums, job.targets, job.weights, rows, node, value)
    job.finder.settle(job, rows, node, value)
    if limits.is_constrained:
        value[-1] = min(max(value[-1], node.lower), node.upper)
        if len(value) == 2:
            value[0] = 1 - value[1]
    is_small = len(rows) < limits.min_rows_split or node.weight < 2 * limits.min_weight_leaf
    if node.width and node.depth < limits.max_depth and not is_small:
        search(ranks, job, node, rows)
        node.gain *= doubling(job.targets, node.width)
        node.tolerance *= doubling(job.targets, node.width)


@inline
def _is_before(nodes: Any, a: int, b: int) -> bool:
    return nodes[a].gain > nodes[b].gain or (nodes[a].gain == nodes[b].gain and a < b)


@inline
def _push(tree: Sapling, index: int, is_heap: bool) -> None:
    place = tree.counters[N_WAITING]
    tree.counters[N_WAITING] += 1
    while is_heap and place and _is_before(tree.nodes, index, tree.waiting[(place - 1) // 2]):
        tree.waiting[place], place = tree.waiting[(place - 1) // 2], (place - 1) // 2
    tree.waiting[place] = index


@inline
def _pop(tree: Sapling, is_heap: bool) -> int:
    tree.counters[N_WAITING] -= 1
    waiting, count = tree.waiting, tree.counters[N_WAITING]
    first, last, place = waiting[0], waiting[count], 0
    if not is_heap:
        return last
    while 2 * place + 1 < count:
        child = 2 * place + 1
        child += child + 1 < count and _is_before(tree.nodes, waiting[child + 1], waiting[child])
        if not _is_before(tree.nodes, waiting[child], last):
            break
        waiting[place], place = waiting[child], child
    waiting[place] = last
    return first


@inline
def _partition(node: Node, rows: Ints, line: Ints, keys: Ints, missing: int, spare: Ints) -> None:
    """Put the rows up to the cut first, stably and with no branch."""
    n_left: Any
    gap_side: Any
    n_left, gap_side, below, above, low = 0, 0, -1, NO_ROW, node.low
    coming = rows[0], keys[0], line[0]
    for i in range(len(rows)):
        (row, key, rank), j = coming, np.uint64(min(i + 1, len(rows) - 1))
        coming = rows[j], keys[j], line[j]  # read ahead of the stores, which loads may wait for
        is_left, is_known = np.int64(key <= low), np.int64(rank != missing)
        rows[np.uint64(n_left)] = spare[np.uint64(i - n_left)] = row
        n_left, gap_side = n_left + is_left, gap_side | (1 - is_known) << is_left
        entry = (np.int64(rank) << 32) + row
        below = max(below, entry | (is_left & is_known) - 1)
        above = min(above, (entry | (1 - is_left & is_known) - 1) & NO_ROW)
    for i in range(len(rows) - n_left):
        rows[np.uint64(n_left + i)] = spare[i]
    node.middle, node.below, node.above = node.start + n_left, below & PLACE, above & PLACE
    node.is_gap_left = gap_side >> 1 if gap_side else 2 * n_left > len(rows)


@inline
def _divide(ranks: Any, job: Job, tree: Sapling, index: int, rows: Ints) -> None:
    """Apply the cut of the node that was just searched."""
    node, room, counters = tree.nodes[index], job.room, tree.counters
    keys, column, n_categories = room.line, job.columns.chosen[node.column], 0
    ranks.line(column, rows, room.line)
    if job.columns.n_categories[column] or job.limits.is_random or node.turn & 1:
        keys = room.rekeyed
        n_categories = job.keying.rekey(job, node, column, node.turn, len(rows))[2]
    _partition(node, rows, room.line, keys, job.columns.missing[column], room.entries)
    categories = job.keying.categories
    for c in range(n_categories):
        if (categories.keys[c] <= node.low) != node.is_gap_left:
            tree.members[counters[N_MEMBERS]] = (index << 32) + categories.present[c] - 1
            counters[N_MEMBERS] += 1


@inline
def _sprout(tree: Sapling, node: Node, sign: int) -> None:
    node.left = tree.counters[N_NODES]
    tree.counters[N_NODES] += 2
    for side in range(2):
        child = tree.nodes[node.left + side]
        child.start, child.end = (node.middle, node.end) if side else (node.start, node.middle)
        child.seed, child.depth, child.left = draw(node.seed, 1 + side), node.depth + 1, 0
        child.lower = node.between if sign == 2 * side - 1 else node.lower
        child.upper = node.between if sign == 1 - 2 * side else node.upper


@kernel
def advance(ranks: Any, job: Job, tree: Sapling, given: int, most_rows: int, most_work: int) -> int:
    """Grow the tree by about `most_work` values, and return why it stopped.

    It is TOO_LARGE at a node of over `most_rows`, unless that is `given`: examined by the caller.
    """
    limits, counters, work = job.limits, tree.counters, 0
    is_heap, n_tried = limits.max_leaves > 0, min(len(job.columns.chosen), limits.max_columns)
    while True:
        index, n_members = counters[N_EXAMINED], len(job.keying.categories.present)
        if index < counters[N_NODES]:
            node = tree.nodes[index]
            rows = tree.rows[node.start : node.end]
            if index != given:
                if counters[N_MEMBERS] + n_members > len(tree.members):
                    return FULL
                if len(rows) > most_rows:
                    return TOO_LARGE
                _examine(ranks, job, node, rows, tree.values[index])
                work += (len(rows) + 8) * n_tried
            if node.gain + node.tolerance >= limits.min_gain:
                if index != given:
                    _divide(ranks, job, tree, index, rows)
                _push(tree, index, is_heap)
            elif index != given:
                counters[N_ROWS_DONE] += len(rows)
            counters[N_EXAMINED] += 1
        elif not counters[N_WAITING] or counters[N_NODES] == 2 * limits.max_leaves - 1:
            return FINISHED
        elif work >= most_work:
            return PAUSED
        elif counters[N_NODES] + 2 > len(tree.nodes):
            return FULL
        else:
            parent = tree.nodes[_pop(tree, is_heap)]
            _sprout(tree, parent, job.columns.signs[parent.column])
