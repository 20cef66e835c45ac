"""CART's loop: search each new node, partition its samples, and give a waiting node its children.

A node that has a valid split waits in the *frontier*. That is a stack, for depth-first growth, or
under `max_leaf_nodes` a heap by gain, for best-first growth. The loop returns to Python from time
to time, and can be resumed, since all its state is in a `PartialTree`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.branch_free import MAX_INT64, max_if, min_if
from fastml_kernels.tree.node import Node, has_missing_on_left
from fastml_kernels.tree.node_statistics import PURE, impurity_factor, summarise_node
from fastml_kernels.tree.packing import entry_position, make_entry, pack_category
from fastml_kernels.tree.random_draws import child_seed
from fastml_kernels.tree.splitter import SplitContext, find_best_split

# The items of `PartialTree.counters`.
N_NODES = 0
N_SEARCHED = 1  # nodes are searched in the order of their numbers
N_FRONTIER = 2
N_CATEGORIES = 3
N_SAMPLES_DONE = 4  # samples that have reached their leaves, for the progress bar
N_COUNTERS = 5
# Why `grow_nodes` returns.
FINISHED, PAUSED, BUFFER_FULL, LARGE_NODE = range(4)
NO_NODE = -1
# The fixed work of searching one feature of a node, as a number of samples.
SEARCH_OVERHEAD = 8
# The bits that record on which side the missing values were seen.
SEEN_ON_RIGHT, SEEN_ON_LEFT = 1, 2


class PartialTree(NamedTuple):
    """A tree that is being grown. Node 0 is its root."""

    sample_indices: Ints  # partitioned so that each node's samples are contiguous
    nodes: Any  # records of `NODE`
    values: Floats  # (capacity, n_values)
    frontier: Ints
    split_categories: Ints  # `pack_category(node, code)` of the categories that the splits list
    counters: Ints


@inline
def _search_node(
    ranks: Any, context: SplitContext, node: Node, samples: Ints, value: Floats
) -> None:
    """Write a node's value and impurity and, unless a stopping rule applies, its best split."""
    limits = context.limits
    summarise_node(context.stats, context.targets, context.sample_weight, samples, node, value)
    context.splitter.finish_summary(context, samples, node, value)
    if limits.has_monotonic_cst:  # on the only output, or on the second of two classes
        value[-1] = min(max(value[-1], node.lower_bound), node.upper_bound)
        if len(value) == 2:
            value[0] = 1 - value[1]
    is_small = len(samples) < limits.min_samples_split or node.weight < 2 * limits.min_weight_leaf
    if node.n_sums != PURE and node.depth < limits.max_depth and not is_small:
        find_best_split(ranks, context, node, samples)
        factor = impurity_factor(context.targets, node.n_sums)
        node.gain *= factor
        node.tolerance *= factor


@inline
def _has_priority(nodes: Any, a: int, b: int) -> bool:
    """Return whether node a is split before node b: by greater gain, and then by age."""
    return nodes[a].gain > nodes[b].gain or (nodes[a].gain == nodes[b].gain and a < b)


@inline
def _push_frontier(tree: PartialTree, index: int, is_best_first: bool) -> None:
    """Add a node to the stack, or to the binary heap."""
    frontier = tree.frontier
    hole = tree.counters[N_FRONTIER]
    tree.counters[N_FRONTIER] += 1
    while is_best_first and hole > 0:
        parent = (hole - 1) // 2
        if not _has_priority(tree.nodes, index, frontier[parent]):
            break
        frontier[hole] = frontier[parent]
        hole = parent
    frontier[hole] = index


@inline
def _pop_frontier(tree: PartialTree, is_best_first: bool) -> int:
    """Remove and return the newest node of the stack, or the best of the binary heap."""
    frontier = tree.frontier
    tree.counters[N_FRONTIER] -= 1
    size = tree.counters[N_FRONTIER]
    last = frontier[size]
    if not is_best_first:
        return last
    best = frontier[0]
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size and _has_priority(tree.nodes, frontier[child + 1], frontier[child]):
            child += 1
        if not _has_priority(tree.nodes, frontier[child], last):
            break
        frontier[hole] = frontier[child]
        hole = child
    frontier[hole] = last
    return best


@inline
def _note_missing_side(sides: Any, is_known: Any, is_left: Any) -> Any:
    """Return `sides` with `SEEN_ON_LEFT` or `SEEN_ON_RIGHT` set if the value is missing.

    The flags are 0 or 1, and there is no branch.
    """
    return sides | ((1 - is_known) << is_left)


@inline
def partition_samples(
    node: Node, samples: Ints, ranks: Ints, keys: Ints, missing_rank: int, right_buffer: Ints
) -> None:
    """Move the samples with key ≤ `node.threshold_key` to the front, keeping their order.

    Write to the node where the right child starts, where missing values go, and the samples whose
    values are nearest to the threshold on each side. The loop has no branch on a sample's side.
    """
    n_samples = len(samples)
    threshold_key = node.threshold_key
    n_left: Any = 0
    missing_sides = 0
    # Entries (rank, sample). Either of these starting values gives the sample −1 as an int32.
    highest_on_left = -1
    lowest_on_right = MAX_INT64
    upcoming = samples[0], keys[0], ranks[0]
    for i in range(n_samples):
        sample, key, rank = upcoming
        j = np.uint64(min(i + 1, n_samples - 1))
        upcoming = samples[j], keys[j], ranks[j]  # read before the stores, which loads may wait for
        is_left = np.int64(key <= threshold_key)
        is_known = np.int64(rank != missing_rank)

        # The sample is written to both children, and the wrong copy is overwritten later.
        samples[np.uint64(n_left)] = sample
        right_buffer[np.uint64(i - n_left)] = sample
        n_left += is_left

        missing_sides = _note_missing_side(missing_sides, is_known, is_left)
        entry = make_entry(rank, sample)
        highest_on_left = max_if(highest_on_left, entry, is_left & is_known)
        lowest_on_right = min_if(lowest_on_right, entry, (1 - is_left) & is_known)
    for i in range(n_samples - n_left):
        samples[np.uint64(n_left + i)] = right_buffer[i]

    node.right_start = node.start + n_left
    node.sample_below = entry_position(highest_on_left)
    node.sample_above = entry_position(lowest_on_right)
    if missing_sides:
        node.missing_go_to_left = missing_sides == SEEN_ON_LEFT
    else:  # in prediction, they follow the larger child
        node.missing_go_to_left = 2 * n_left > n_samples


@inline
def _apply_split(
    ranks: Any, context: SplitContext, tree: PartialTree, index: int, samples: Ints
) -> None:
    """Partition the samples of the node that was just searched, and list its split's categories."""
    node = tree.nodes[index]
    workspace = context.workspace
    features = context.features
    feature = features.chosen[node.feature]
    ranks.gather_feature(feature, samples, workspace.feature_ranks)
    keys = workspace.feature_ranks
    n_present = 0
    is_categorical = features.n_categories[feature] > 0
    if is_categorical or context.limits.random_thresholds or has_missing_on_left(node.scan):
        keys = workspace.feature_keys
        _, _, n_present = context.key_encoder.compute_keys(
            context, node, feature, node.scan, len(samples)
        )
    missing_rank = features.missing_ranks[feature]
    partition_samples(node, samples, workspace.feature_ranks, keys, missing_rank, workspace.entries)

    categories = context.key_encoder.categories
    for c in range(n_present):
        goes_left = categories.keys[c] <= node.threshold_key
        if goes_left != node.missing_go_to_left:
            code = categories.ranks[c] - 1
            tree.split_categories[tree.counters[N_CATEGORIES]] = pack_category(index, code)
            tree.counters[N_CATEGORIES] += 1


@inline
def _add_children(tree: PartialTree, parent: Node, sign: int) -> None:
    """Append the children of a node whose feature has this sign of monotonic constraint."""
    parent.left_child = tree.counters[N_NODES]
    tree.counters[N_NODES] += 2
    for side in range(2):
        child = tree.nodes[parent.left_child + side]
        child.seed = child_seed(parent.seed, side)
        child.depth = parent.depth + 1
        child.left_child = 0
        child.lower_bound = parent.lower_bound
        child.upper_bound = parent.upper_bound
    left = tree.nodes[parent.left_child]
    right = tree.nodes[parent.left_child + 1]
    left.start = parent.start
    left.end = right.start = parent.right_start
    right.end = parent.end
    if sign > 0:
        left.upper_bound = right.lower_bound = parent.middle_value
    elif sign < 0:
        left.lower_bound = right.upper_bound = parent.middle_value


@kernel
def grow_nodes(
    ranks: Any,
    context: SplitContext,
    tree: PartialTree,
    node_from_caller: int,
    max_node_samples: int,
    max_work: int,
) -> int:
    """Run CART's loop on `tree`, in place, and return why it stopped.

    FINISHED     No node can be split, or the tree has `max_leaf_nodes` leaves.
    PAUSED       About `max_work` values (samples × features) have been searched.
    BUFFER_FULL  `nodes` or `split_categories` must be enlarged.
    LARGE_NODE   The next node has more than `max_node_samples`. The caller searches and partitions
                 it, and passes its number as `node_from_caller`, which is otherwise `NO_NODE`.
    """
    limits = context.limits
    counters = tree.counters
    is_best_first = limits.max_leaf_nodes > 0
    max_features = min(len(context.features.chosen), limits.max_features)
    max_split_categories = len(context.key_encoder.categories.ranks)
    work = 0
    while True:
        while counters[N_SEARCHED] < counters[N_NODES]:
            index = counters[N_SEARCHED]
            node = tree.nodes[index]
            if index != node_from_caller:
                samples = tree.sample_indices[node.start : node.end]
                if counters[N_CATEGORIES] + max_split_categories > len(tree.split_categories):
                    return BUFFER_FULL
                if len(samples) > max_node_samples:
                    return LARGE_NODE
                _search_node(ranks, context, node, samples, tree.values[index])
                work += (len(samples) + SEARCH_OVERHEAD) * max_features
                if node.gain + node.tolerance >= limits.min_gain:
                    _apply_split(ranks, context, tree, index, samples)
                else:
                    counters[N_SAMPLES_DONE] += len(samples)
            if node.gain + node.tolerance >= limits.min_gain:
                _push_frontier(tree, index, is_best_first)
            counters[N_SEARCHED] += 1

        n_leaves = (counters[N_NODES] + 1) // 2
        if counters[N_FRONTIER] == 0 or n_leaves == limits.max_leaf_nodes:
            return FINISHED
        if work >= max_work:
            return PAUSED
        if counters[N_NODES] + 2 > len(tree.nodes):
            return BUFFER_FULL
        parent = tree.nodes[_pop_frontier(tree, is_best_first)]
        _add_children(tree, parent, context.features.signs[parent.feature])
