"""The steps of leaf-wise growth that read no rows. The leaf whose split gains most is split next.

For each split, in order:

1. `split_best_leaf` makes two children, and a request for their rows (see `partition`).
2. The request is served: the rows are partitioned, and the smaller child's histogram is built.
3. `begin_search` finds a place for the children's histograms, and draws their features.
4. `score_children` gets the larger child's histogram by subtraction, and scores the features.
5. `end_search` finds each child's best split, and makes the child a candidate if it has one.

`leafwise_loop` runs these steps on threads, and `distributed_tree` over several machines.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.feature_sampling import draw_features
from fastml_kernels.boosting.histograms import (
    n_bins_of,
    read_bin,
    subtract_histogram,
    sum_histograms,
)
from fastml_kernels.boosting.nodes import (
    LEFT,
    NO_FEATURE,
    NO_LIMIT,
    NO_PARENT,
    RIGHT,
    SplitRules,
    count_of,
    is_left_larger,
    max_nodes,
    sum_hessians_of,
)
from fastml_kernels.boosting.partition import (
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    NO_HISTOGRAM,
    NODE,
    ROOT_REQUEST,
    SPLIT_BYTE,
    START_ROOT,
)
from fastml_kernels.boosting.splitter import (
    HistogramSplitter,
    find_best_split,
    mark_right_bins,
    score_features,
    value_and_score,
)
from fastml_kernels.data.binning import BYTE_VALUES, Bundles
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, kernel

# The counters of a tree.
N_NODES, N_CANDIDATES, N_FREE_SLOTS, N_COUNTERS = range(4)


class LeafwiseTree(NamedTuple):
    """A tree while it grows. Its arrays have spare capacity: `counters` says how much is used."""

    nodes: Any  # of `NODE_DTYPE`, in the order that they were made
    left_categories: Ints  # row `left_child // 2` lists the bins that a split sends left
    bin_goes_right: Ints  # for each bin of the latest split's feature
    candidates: Ints  # the leaves that have a split
    histograms: Ints  # (n_slots, histogram_length): a pool for candidates and new nodes
    free_slots: Ints  # a stack of the unused rows of that pool
    request: Ints  # the work on rows that is needed next
    goes_right: Ints  # for each value of the byte or word that the request tests
    counters: Ints


@inline
def _clear_split(node: Any) -> None:
    node.left_child = 0
    node.feature = NO_FEATURE
    node.gain = 0


@kernel
def start_tree(tree: LeafwiseTree) -> None:
    """Reset a tree to a root with no sums and no bounds, whose histogram is requested."""
    root = tree.nodes[0]
    _clear_split(root)
    root.parent = NO_PARENT
    root.depth = 0
    root.sum_gradients = 0
    root.hessians_and_count = 0
    root.lower_bound = -np.inf
    root.upper_bound = np.inf
    for field, value in enumerate(ROOT_REQUEST):
        tree.request[field] = value
    for slot in range(len(tree.free_slots)):
        tree.free_slots[slot] = slot
    tree.counters[N_NODES] = 1
    tree.counters[N_CANDIDATES] = 0
    tree.counters[N_FREE_SLOTS] = len(tree.free_slots)


@inline
def _release_histogram(tree: LeafwiseTree, node: Any) -> None:
    tree.free_slots[tree.counters[N_FREE_SLOTS]] = node.histogram_slot
    tree.counters[N_FREE_SLOTS] += 1


@inline
def _may_be_split(rules: SplitRules, count_bits: int, tree: LeafwiseTree, node: Any) -> bool:
    return (
        count_of(node, count_bits) >= 2 * rules.min_samples_leaf
        and node.depth < rules.max_depth
        and tree.counters[N_NODES] < max_nodes(rules)
    )


@inline
def can_grow(rules: SplitRules, tree: LeafwiseTree) -> bool:
    """Return whether some leaf has a split, and the tree may have another leaf."""
    return tree.counters[N_CANDIDATES] > 0 and tree.counters[N_NODES] < max_nodes(rules)


@inline
def begin_search(
    rules: SplitRules,
    splitter: HistogramSplitter,
    tree: LeafwiseTree,
    partial_histograms: Ints,
    seed: int,
) -> bool:
    """Prepare the split search of the newest nodes, and return whether they need one.

    They are the root, or the two children of the request that was just served.
    """
    nodes = tree.nodes
    parent = tree.request[NODE]
    left_child = tree.request[LEFT_CHILD]
    side = tree.request[HISTOGRAM_SIDE]
    if side == NO_HISTOGRAM:
        _release_histogram(tree, nodes[parent])
        return False
    smaller = nodes[left_child + side]
    tree.counters[N_FREE_SLOTS] -= 1
    smaller.histogram_slot = tree.free_slots[tree.counters[N_FREE_SLOTS]]
    if parent == START_ROOT:
        # The root's sums are those of all the bins of any one feature.
        for thread in range(len(partial_histograms)):
            bins = partial_histograms[thread, : splitter.feature_starts[1]]
            for b in range(n_bins_of(bins)):
                sum_gradients, hessians_and_count = read_bin(bins, b)
                smaller.sum_gradients += sum_gradients
                smaller.hessians_and_count += hessians_and_count
    else:
        larger = nodes[left_child + 1 - side]
        larger.histogram_slot = nodes[parent].histogram_slot
    for index in range(left_child, tree.counters[N_NODES]):
        node = nodes[index]
        denominator = sum_hessians_of(node, splitter.count_bits) + rules.l2_regularization
        _, node.score = value_and_score(node, float(node.sum_gradients), denominator)
        may_be_split = _may_be_split(rules, splitter.count_bits, tree, node)
        fraction = rules.feature_fraction if may_be_split else 0.0
        score_bounds = splitter.score_bounds[index - left_child]
        draw_features(rules, nodes, index, fraction, seed, splitter.is_on_path, score_bounds)
    return True


@inline
def _features_of_thread(feature_starts: Ints, thread: int, n_threads: int) -> tuple[int, int]:
    """Return the range of the features that start in the thread's equal part of a histogram."""
    histogram_length = feature_starts[len(feature_starts) - 1]
    first = 0
    end = 0
    for j in range(len(feature_starts) - 1):
        if feature_starts[j] * n_threads < thread * histogram_length:
            first += 1
        if feature_starts[j] * n_threads < (thread + 1) * histogram_length:
            end += 1
    return first, end


@inline
def score_children(
    rules: SplitRules,
    splitter: HistogramSplitter,
    tree: LeafwiseTree,
    partial_histograms: Ints,
    thread: int,
    n_threads: int,
) -> None:
    """Complete the newest nodes' histograms for one thread's features, and score those features."""
    left_child = tree.request[LEFT_CHILD]
    side = tree.request[HISTOGRAM_SIDE]
    feature_range = _features_of_thread(splitter.feature_starts, thread, n_threads)
    first_feature, end_feature = feature_range
    start = splitter.feature_starts[first_feature]
    end = splitter.feature_starts[end_feature]
    smaller = tree.histograms[tree.nodes[left_child + side].histogram_slot, start:end]
    sum_histograms(partial_histograms, start, smaller)
    if tree.request[NODE] != START_ROOT:
        # The larger child has inherited its parent's histogram.
        larger = tree.histograms[tree.nodes[left_child + 1 - side].histogram_slot, start:end]
        subtract_histogram(larger, smaller)
    for index in range(left_child, tree.counters[N_NODES]):
        node = tree.nodes[index]
        histogram = tree.histograms[node.histogram_slot]
        score_bounds = splitter.score_bounds[index - left_child]
        score_features(rules, splitter, thread, node, histogram, score_bounds, feature_range)


@inline
def end_search(rules: SplitRules, splitter: HistogramSplitter, tree: LeafwiseTree) -> None:
    """Find the best split of each of the newest nodes. Those that have one become candidates."""
    left_child = tree.request[LEFT_CHILD]
    for index in range(left_child, tree.counters[N_NODES]):
        node = tree.nodes[index]
        histogram = tree.histograms[node.histogram_slot]
        find_best_split(rules, splitter, node, histogram, splitter.score_bounds[index - left_child])
        if node.feature == NO_FEATURE:
            _release_histogram(tree, node)
        else:
            tree.candidates[tree.counters[N_CANDIDATES]] = index
            tree.counters[N_CANDIDATES] += 1


@inline
def _pop_best_candidate(rules: SplitRules, tree: LeafwiseTree) -> int:
    """Remove the candidate of highest gain, and return its index among the nodes."""
    candidates = tree.candidates
    last = tree.counters[N_CANDIDATES] - 1
    best = last
    # With no limit on leaves the order is free, and taking the newest keeps few histograms.
    if rules.max_leaf_nodes < NO_LIMIT:
        for k in range(last):
            if tree.nodes[candidates[k]].gain > tree.nodes[candidates[best]].gain:
                best = k
    index = candidates[best]
    candidates[best] = candidates[last]
    tree.counters[N_CANDIDATES] = last
    return index


@inline
def _make_children(rules: SplitRules, nodes: Any, index: int) -> None:
    """Write the sums and the bounds of a split node's two children."""
    node = nodes[index]
    for side in range(2):
        child = nodes[node.left_child + side]
        child.parent = index
        child.depth = node.depth + 1
        _clear_split(child)
        child.lower_bound = node.lower_bound
        child.upper_bound = node.upper_bound
    left = nodes[node.left_child]
    right = nodes[node.left_child + 1]
    left.sum_gradients = node.left_sum_gradients
    left.hessians_and_count = node.left_hessians_and_count
    right.sum_gradients = node.sum_gradients - left.sum_gradients
    right.hessians_and_count = node.hessians_and_count - left.hessians_and_count
    if rules.monotonic_cst[node.feature] > 0:
        left.upper_bound = node.middle_value
        right.lower_bound = node.middle_value
    elif rules.monotonic_cst[node.feature] < 0:
        left.lower_bound = node.middle_value
        right.upper_bound = node.middle_value


@inline
def _mark_right_values(bundles: Bundles, tree: LeafwiseTree, feature: int, n_bins: int) -> None:
    """Turn `bin_goes_right` into `goes_right`, which is indexed by what a binned row stores."""
    if n_bins > BYTE_VALUES:
        for b in range(n_bins):
            tree.goes_right[b] = tree.bin_goes_right[b]
    else:
        for value, b in enumerate(bundles.bin_of_value[feature]):
            tree.goes_right[value] = tree.bin_goes_right[b]
    for unused in range(max(BYTE_VALUES, n_bins), len(tree.goes_right)):
        tree.goes_right[unused] = 0  # so that equal requests compare equal


@inline
def split_best_leaf(
    rules: SplitRules, splitter: HistogramSplitter, bundles: Bundles, tree: LeafwiseTree
) -> None:
    """Split the candidate of highest gain, and write the request that partitions its rows."""
    index = _pop_best_candidate(rules, tree)
    node = tree.nodes[index]
    left_child = tree.counters[N_NODES]
    node.left_child = left_child
    tree.counters[N_NODES] += 2
    _make_children(rules, tree.nodes, index)

    histogram = tree.histograms[node.histogram_slot]
    left_categories = tree.left_categories[left_child // 2]
    mark_right_bins(rules, splitter, node, histogram, tree.bin_goes_right, left_categories)
    starts = splitter.feature_starts
    n_bins = n_bins_of(histogram[starts[node.feature] : starts[node.feature + 1]])
    _mark_right_values(bundles, tree, node.feature, n_bins)

    tree.request[NODE] = index
    tree.request[LEFT_CHILD] = left_child
    tree.request[SPLIT_BYTE] = bundles.byte_offsets[node.feature]
    smaller_side = RIGHT if is_left_larger(node, splitter.count_bits) else LEFT
    larger = tree.nodes[left_child + 1 - smaller_side]
    # If the larger child may not be split, nor may the smaller, and no histogram is needed.
    if _may_be_split(rules, splitter.count_bits, tree, larger):
        tree.request[HISTOGRAM_SIDE] = smaller_side
    else:
        tree.request[HISTOGRAM_SIDE] = NO_HISTOGRAM
