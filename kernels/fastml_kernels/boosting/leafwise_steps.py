"""The steps of leaf-wise growth that read no rows. The leaf whose split gains most is split next.

For each split, in order:

1. `split_best_leaf` makes two children, and a request for their rows (see `requests`).
2. The request is served: the rows are partitioned, and the smaller child's histogram is built.
3. `begin_search` finds a place for the children's histograms, and draws their features.
4. `dense_search` gets the larger child's histogram by subtraction, and scores the features.
5. `end_search` finds each child's best split, and makes the child a candidate if it has one.

`leafwise_loop` runs these steps on threads, and `distributed_tree` over several machines.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.columns import Columns, feature_span
from fastml_kernels.boosting.cumulative import HistogramPool
from fastml_kernels.boosting.feature_sampling import EXCLUDED, draw_features, draw_tree_features
from fastml_kernels.boosting.histograms import TreeGradients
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
)
from fastml_kernels.boosting.partition import RowSample
from fastml_kernels.boosting.quantisation import choose_fixed_point
from fastml_kernels.boosting.requests import (
    FEATURE,
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    LISTED,
    N_LISTED,
    N_LOW,
    NO_HISTOGRAM,
    NODE,
    START_ROOT,
    TreeInput,
)
from fastml_kernels.boosting.splitter import (
    HistogramSplitter,
    find_best_split,
    list_left_categories,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine

# The counters of a tree.
N_NODES, N_CANDIDATES, N_FREE_SLOTS, N_DRAWN_COLUMNS, SEED, N_COUNTERS = range(6)


class LeafwiseTree(NamedTuple):
    """A tree while it grows. Its arrays have spare capacity: `counters` says how much is used."""

    nodes: Any  # of `NODE_DTYPE`, in the order that they were made
    values: Floats  # of the nodes, once the tree is grown. Those of inner nodes are not used.
    left_categories: Ints  # row `left_child // 2` lists the bins that a split sends left
    candidates: Ints  # the leaves that have a split
    pool: HistogramPool  # for candidates and new nodes
    free_slots: Ints  # a stack of the unused slots of that pool
    drawn_columns: Ints  # those that hold one of the tree's features, in order
    request: Ints  # the work on rows that is needed next
    counters: Ints


@inline
def _clear_split(node: Any) -> None:
    node.left_child = 0
    node.feature = NO_FEATURE
    node.gain = 0


@inline
def _list_drawn_columns(columns: Columns, is_in_tree: Ints, drawn_columns: Ints) -> int:
    """Write the columns that hold one of the tree's features, and return their number."""
    n_drawn = 0
    for column in range(len(columns.n_values)):
        for j in columns.features[feature_span(columns, column)]:
            if is_in_tree[j]:
                drawn_columns[n_drawn] = column
                n_drawn += 1
                break
    return n_drawn


@kernel
def start_tree(
    rules: SplitRules,
    columns: Columns,
    splitter: HistogramSplitter,
    tree: LeafwiseTree,
    abs_sums: Floats,
    abs_maxima: Floats,
    n_samples: int,
    may_quantise: bool,
    seed: int,
) -> None:
    """Choose a tree's fixed point and features, and reset it to a root that requests its rows.

    `abs_sums` and `abs_maxima` are those of (|gradient|, |hessian|) over all the rows.
    """
    choose_fixed_point(
        rules,
        abs_sums,
        abs_maxima,
        n_samples,
        splitter.count_bits,
        may_quantise,
        splitter.fixed_point[0],
    )
    if rules.tree_feature_fraction < 1:
        draw_tree_features(rules.tree_feature_fraction, seed, splitter.is_in_tree)
    root = tree.nodes[0]
    _clear_split(root)
    root.parent = NO_PARENT
    root.depth = 0
    root.lower_bound = -np.inf
    root.upper_bound = np.inf
    tree.request[NODE] = START_ROOT
    tree.request[LEFT_CHILD] = 0
    tree.request[HISTOGRAM_SIDE] = LEFT
    for slot in range(len(tree.free_slots)):
        tree.free_slots[slot] = slot
    counters = tree.counters
    counters[N_NODES] = 1
    counters[N_CANDIDATES] = 0
    counters[N_FREE_SLOTS] = len(tree.free_slots)
    counters[N_DRAWN_COLUMNS] = _list_drawn_columns(
        columns, splitter.is_in_tree, tree.drawn_columns
    )
    counters[SEED] = seed


@inline
def input_of_tree(
    rules: SplitRules,
    splitter: HistogramSplitter,
    tree: LeafwiseTree,
    pairs: Floats,
    quantised: Ints,
    n_samples: int,
) -> TreeInput:
    """Return what serving a started tree's requests needs, given two fields of `TreeGradients`."""
    fixed_point = splitter.fixed_point[0]
    gradients = TreeGradients(
        pairs,
        quantised,
        bool(fixed_point.is_quantised),
        fixed_point.gradient_scale,
        fixed_point.hessian_scale,
        splitter.count_bits,
    )
    sample = RowSample(rules.subsample, tree.counters[SEED], 0, n_samples)
    return TreeInput(gradients, sample, tree.drawn_columns[: tree.counters[N_DRAWN_COLUMNS]])


@inline
def _release_histogram(tree: LeafwiseTree, node: Any) -> None:
    tree.free_slots[tree.counters[N_FREE_SLOTS]] = node.histogram_slot
    tree.counters[N_FREE_SLOTS] += 1


@inline
def may_be_split(rules: SplitRules, count_bits: int, tree: LeafwiseTree, node: Any) -> bool:
    """Return whether the limits on a tree's size allow a split of this node."""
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
def assign_slots(tree: LeafwiseTree) -> bool:
    """Find a place for the histograms of the newest nodes, and return whether they need any.

    They are the root, or the two children of the request that was just served.
    """
    nodes = tree.nodes
    parent = tree.request[NODE]
    left_child = tree.request[LEFT_CHILD]
    side = tree.request[HISTOGRAM_SIDE]
    if side == NO_HISTOGRAM:
        _release_histogram(tree, nodes[parent])
        return False
    tree.counters[N_FREE_SLOTS] -= 1
    nodes[left_child + side].histogram_slot = tree.free_slots[tree.counters[N_FREE_SLOTS]]
    if parent != START_ROOT:
        nodes[left_child + 1 - side].histogram_slot = nodes[parent].histogram_slot
    return True


@subroutine
def draw_nodes_features(rules: SplitRules, splitter: HistogramSplitter, tree: LeafwiseTree) -> None:
    """Mark in `splitter.score_bounds` which features the newest nodes may split on."""
    nodes = tree.nodes
    parent = tree.request[NODE]
    left_child = tree.request[LEFT_CHILD]
    seed = tree.counters[SEED]
    for index in range(left_child, tree.counters[N_NODES]):
        bounds = splitter.score_bounds[index - left_child]
        if parent == START_ROOT or may_be_split(rules, splitter.count_bits, tree, nodes[index]):
            draw_features(
                rules, nodes, index, seed, splitter.is_in_tree, splitter.is_on_path, bounds
            )
        else:
            for j in range(len(bounds)):
                bounds[j] = EXCLUDED


@inline
def begin_search(rules: SplitRules, splitter: HistogramSplitter, tree: LeafwiseTree) -> bool:
    """Prepare the split search of the newest nodes, and return whether they need one."""
    if not assign_slots(tree):
        return False
    draw_nodes_features(rules, splitter, tree)
    return True


@inline
def add_candidate(tree: LeafwiseTree, index: int) -> None:
    """Make a node a candidate if its search has found a split. Otherwise free its histogram."""
    if tree.nodes[index].feature == NO_FEATURE:
        _release_histogram(tree, tree.nodes[index])
    else:
        tree.candidates[tree.counters[N_CANDIDATES]] = index
        tree.counters[N_CANDIDATES] += 1


@subroutine
def end_search(rules: SplitRules, splitter: HistogramSplitter, tree: LeafwiseTree) -> None:
    """Find the best split of each of the newest nodes. Those that have one become candidates."""
    left_child = tree.request[LEFT_CHILD]
    for index in range(left_child, tree.counters[N_NODES]):
        score_bounds = splitter.score_bounds[index - left_child]
        find_best_split(rules, splitter, tree.nodes[index], tree.pool, score_bounds)
        add_candidate(tree, index)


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
def _drop_hopeless_candidates(rules: SplitRules, tree: LeafwiseTree) -> None:
    """Keep no more candidates than the tree has splits to come, so that fewer histograms live."""
    candidates = tree.candidates
    n_splits_to_come = (max_nodes(rules) - tree.counters[N_NODES]) // 2
    while tree.counters[N_CANDIDATES] > n_splits_to_come:
        last = tree.counters[N_CANDIDATES] - 1
        worst = last
        for k in range(last):
            if tree.nodes[candidates[k]].gain < tree.nodes[candidates[worst]].gain:
                worst = k
        _release_histogram(tree, tree.nodes[candidates[worst]])
        candidates[worst] = candidates[last]
        tree.counters[N_CANDIDATES] = last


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
def _describe_split(
    rules: SplitRules, columns: Columns, splitter: HistogramSplitter, tree: LeafwiseTree, node: Any
) -> None:
    """Write to the request which bins a node's split sends left."""
    request = tree.request
    request[FEATURE] = node.feature
    if splitter.is_categorical[node.feature]:
        left_categories = tree.left_categories[node.left_child // 2]
        list_left_categories(rules, splitter, node, tree.pool, left_categories)
        request[N_LOW] = 0
        request[N_LISTED] = node.last_left + 1
        for k in range(node.last_left + 1):
            request[LISTED + k] = left_categories[k]
    else:
        missing_bin = splitter.n_bins[node.feature]
        request[N_LOW] = node.last_left + 1
        request[N_LISTED] = (
            node.missing_go_left if columns.radices[node.feature] > missing_bin else 0
        )
        request[LISTED] = missing_bin


@subroutine
def make_best_children(rules: SplitRules, count_bits: int, tree: LeafwiseTree) -> int:
    """Give the candidate of highest gain two children, request their rows, and return its index.

    The request does not yet describe the split.
    """
    index = _pop_best_candidate(rules, tree)
    node = tree.nodes[index]
    left_child = tree.counters[N_NODES]
    node.left_child = left_child
    tree.counters[N_NODES] += 2
    _make_children(rules, tree.nodes, index)
    _drop_hopeless_candidates(rules, tree)
    tree.request[NODE] = index
    tree.request[LEFT_CHILD] = left_child
    smaller_side = RIGHT if is_left_larger(node, count_bits) else LEFT
    # If the larger child may not be split, nor may the smaller, and no histogram is needed.
    if may_be_split(rules, count_bits, tree, tree.nodes[left_child + 1 - smaller_side]):
        tree.request[HISTOGRAM_SIDE] = smaller_side
    else:
        tree.request[HISTOGRAM_SIDE] = NO_HISTOGRAM
    return index


@subroutine
def split_best_leaf(
    rules: SplitRules, columns: Columns, splitter: HistogramSplitter, tree: LeafwiseTree
) -> None:
    """Split the candidate of highest gain, and write the request that partitions its rows."""
    index = make_best_children(rules, splitter.count_bits, tree)
    _describe_split(rules, columns, splitter, tree, tree.nodes[index])
