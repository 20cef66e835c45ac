"""The split search on sparse rows: each node's lists (see `sparse_histograms`) and their scores."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.cumulative import LANES
from fastml_kernels.boosting.feature_sampling import EXCLUDED, draws_every_feature
from fastml_kernels.boosting.leafwise_steps import N_CANDIDATES, LeafwiseTree, may_be_split
from fastml_kernels.boosting.nodes import NO_FEATURE, SplitRules, unpack_count
from fastml_kernels.boosting.requests import (
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    NO_HISTOGRAM,
    NODE,
    START_ROOT,
)
from fastml_kernels.boosting.sparse_histograms import (
    LIVE_FEATURE_DTYPE,
    Items,
    add_zeros_and_subtract,
    cumulate_stored,
    histogram_of,
    keep_occupied,
    slice_items,
)
from fastml_kernels.boosting.splitter import (
    MIN_RELATIVE_GAIN,
    HistogramSplitter,
    search_feature,
    start_search,
)
from fastml_kernels.data.sparse_binning import SparseBinned
from fastml_kernels.runtime.arrays import Ints, aligned_empty, round_up
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, subroutine

# The larger child's empty bins are dropped once it has this many items for each stored value.
MAX_ITEMS_PER_VALUE = 1.5

LIST_DTYPE = np.dtype(
    [
        ("first_live", "i8"),  # the range of its live features
        ("end_live", "i8"),
        ("first_item", "i8"),  # a range that holds all their items
        ("end_item", "i8"),
        ("score_bound", "f8"),  # the highest of its features'
        ("best_live", "i8"),  # the feature that has it
        ("runner_up", "f8"),  # the highest of the others'
        ("free_score_bound", "f8"),  # the highest of those with no monotonic constraint
    ],
    align=True,
)


class SparsePool(NamedTuple):
    """The lists of all the nodes. Each block has a row of the arrays that they lie in."""

    lists: Any  # (n_blocks, n_nodes) of `LIST_DTYPE`
    live_features: Any  # of `LIVE_FEATURE_DTYPE`
    bins: Ints
    gradients: Ints
    hessians_and_count: Ints
    empty_bin: int  # above the bins of every block


def _allocate(lists: Any, n_live: int, n_items: int, empty_bin: int) -> SparsePool:
    n_blocks = len(lists)
    shape = (n_blocks, round_up(n_items, 16))
    n_bytes = n_blocks * (20 * n_items + LIVE_FEATURE_DTYPE.itemsize * n_live)
    require_memory(n_bytes, "Keeping the leaves' histograms")
    return SparsePool(
        lists=lists,
        live_features=np.empty((n_blocks, n_live), LIVE_FEATURE_DTYPE),
        bins=aligned_empty(shape, np.int32),
        gradients=aligned_empty(shape, np.int64),
        hessians_and_count=aligned_empty(shape, np.int64),
        empty_bin=empty_bin,
    )


def new_pool(binned: SparseBinned) -> SparsePool:
    """Return a pool with room for three lists of all the bins, and for no node yet."""
    features = binned.features
    n_bins = features["missing_bin"] - features["first_bin"]
    item_starts = np.append(0, (n_bins + -n_bins % LANES).cumsum())[binned.feature_starts]
    return _allocate(
        np.zeros((len(binned.row_starts), 0), LIST_DTYPE),
        n_live=3 * int(np.diff(binned.feature_starts).max()),
        n_items=3 * int(np.diff(item_starts).max()),
        empty_bin=1 + int(features["missing_bin"].max(initial=0)),
    )


def with_room(pool: SparsePool, tree: LeafwiseTree) -> SparsePool:
    """Return the pool, enlarged if it could not serve the tree's request."""
    n_blocks, n_nodes = pool.lists.shape
    if n_nodes < len(tree.nodes):
        lists = np.zeros((n_blocks, len(tree.nodes)), LIST_DTYPE)
        lists[:, :n_nodes] = pool.lists
        pool = pool._replace(lists=lists)
    if has_room(pool, tree):
        return pool
    n_live = pool.live_features.shape[1]
    n_items = pool.bins.shape[1]
    larger = _allocate(pool.lists, 2 * n_live, 2 * n_items, pool.empty_bin)
    larger.live_features[:, :n_live] = pool.live_features
    larger.bins[:, :n_items] = pool.bins
    larger.gradients[:, :n_items] = pool.gradients
    larger.hessians_and_count[:, :n_items] = pool.hessians_and_count
    return larger


@inline
def _first_unused(pool: SparsePool, tree: LeafwiseTree, block: int) -> tuple[int, int]:
    """Return the live feature and the item after those of the candidates and the requested node."""
    parent = pool.lists[block, tree.request[NODE]]
    end_live = parent.end_live
    end_item = parent.end_item
    for index in tree.candidates[: tree.counters[N_CANDIDATES]]:
        end_live = max(end_live, pool.lists[block, index].end_live)
        end_item = max(end_item, pool.lists[block, index].end_item)
    return end_live, end_item


@kernel
def has_room(pool: SparsePool, tree: LeafwiseTree) -> bool:
    """Return whether there is room for the requested lists, were they as long as the parent's."""
    if pool.lists.shape[1] < len(tree.nodes):
        return False
    if tree.request[NODE] == START_ROOT or tree.request[HISTOGRAM_SIDE] == NO_HISTOGRAM:
        return True
    for block in range(len(pool.bins)):
        parent = pool.lists[block, tree.request[NODE]]
        end_live, end_item = _first_unused(pool, tree, block)
        if end_live + parent.end_live - parent.first_live > pool.live_features.shape[1]:
            return False
        if end_item + parent.end_item - parent.first_item > pool.bins.shape[1]:
            return False
    return True


@inline
def _items_of(pool: SparsePool, block: int) -> Items:
    return Items(pool.bins[block], pool.gradients[block], pool.hessians_and_count[block])


@inline
def _list_all_bins(binned: SparseBinned, is_in_tree: Ints, pool: SparsePool, block: int) -> int:
    """List every bin of the tree's features, as if for a parent of the root. Count the features."""
    bins = pool.bins[block]
    n_live = 0
    end = 0
    for position in range(binned.feature_starts[block], binned.feature_starts[block + 1]):
        feature = binned.features[position]
        if not is_in_tree[feature.index]:
            continue
        n_bins = feature.missing_bin - feature.first_bin
        live = pool.live_features[block, n_live]
        live.position = position
        live.start = end
        live.end = end = end + n_bins + -n_bins % LANES
        own_bins = bins[live.start : end]
        for k in range(len(own_bins)):
            own_bins[k] = feature.first_bin + k if k < n_bins else pool.empty_bin
        n_live += 1
    return n_live


@subroutine
def write_lists(
    rules: SplitRules,
    splitter: HistogramSplitter,
    binned: SparseBinned,
    pool: SparsePool,
    tree: LeafwiseTree,
    block: int,
    bin_sums: Ints,
    workspace: Ints,
) -> None:
    """Write one block's lists of the newest nodes, given the smaller's or the root's bin sums.

    The larger child's list overwrites its parent's, and the root's that of all the bins.
    `workspace` has two rows, each with an integer for every item of any feature.
    """
    count_bits = splitter.count_bits
    left_child = tree.request[LEFT_CHILD]
    side = tree.request[HISTOGRAM_SIDE]
    is_root = tree.request[NODE] == START_ROOT
    if is_root:
        first_live = first_item = first_new_live = first_new_item = 0
        end_live = _list_all_bins(binned, splitter.is_in_tree, pool, block)
    else:
        parents = pool.lists[block, tree.request[NODE]]
        first_live, end_live, first_item = parents.first_live, parents.end_live, parents.first_item
        first_new_live, first_new_item = _first_unused(pool, tree, block)
    smaller = pool.lists[block, left_child + side]
    smaller.first_live = smaller.end_live = first_new_live
    smaller.first_item = smaller.end_item = first_new_item
    larger = pool.lists[block, left_child + 1 - side]
    larger.first_live = larger.end_live = first_live
    larger.first_item = larger.end_item = first_item

    node = tree.nodes[left_child + side]
    node_gradients = node.sum_gradients
    node_packed = node.hessians_and_count
    is_wanted = may_be_split(rules, count_bits, tree, node)
    items = _items_of(pool, block)
    live_features = pool.live_features[block]
    for k in range(first_live, end_live):
        parent = live_features[k]
        position = parent.position
        feature = binned.features[position]
        inherited = slice_items(items, parent.start, parent.end)
        child = Items(inherited.bins, workspace[0], workspace[1])
        stored_gradients, stored_packed = cumulate_stored(bin_sums, child)
        missing_gradients = bin_sums[np.uint64(2 * feature.missing_bin)]
        missing_packed = bin_sums[np.uint64(2 * feature.missing_bin + 1)]
        n_stored = unpack_count(stored_packed + missing_packed, count_bits)
        zero_gradients = node_gradients - stored_gradients - missing_gradients
        zero_packed = node_packed - stored_packed - missing_packed
        add_zeros_and_subtract(child, inherited, feature.zero_bin, zero_gradients, zero_packed)

        if is_wanted and n_stored >= rules.min_samples_leaf:
            unused = slice_items(items, smaller.end_item, len(items.bins))
            live = live_features[smaller.end_live]
            live.position = position
            live.start = smaller.end_item
            live.end = live.start + keep_occupied(child, pool.empty_bin, unused)
            live.n_stored = n_stored
            live.missing_gradients = missing_gradients
            live.missing_hessians_and_count = missing_packed
            smaller.end_live += 1
            smaller.end_item = live.end

        if not is_root and parent.n_stored - n_stored >= rules.min_samples_leaf:
            live = live_features[larger.end_live]
            live.position = position
            live.start = parent.start
            live.end = parent.end
            live.n_stored = parent.n_stored - n_stored
            live.missing_gradients = parent.missing_gradients - missing_gradients
            live.missing_hessians_and_count = parent.missing_hessians_and_count - missing_packed
            if len(inherited.bins) > MAX_ITEMS_PER_VALUE * live.n_stored + LANES:
                live.end = live.start + keep_occupied(inherited, pool.empty_bin, inherited)
            larger.end_live += 1
            larger.end_item = live.end


@subroutine
def score_list(
    rules: SplitRules,
    splitter: HistogramSplitter,
    binned: SparseBinned,
    pool: SparsePool,
    tree: LeafwiseTree,
    index: int,
    block: int,
    thread: int,
) -> None:
    """Write the score bounds of the features that one of the newest nodes has drawn in a block."""
    own = pool.lists[block, index]
    node = tree.nodes[index]
    items = _items_of(pool, block)
    is_every_drawn = draws_every_feature(rules)
    draws = splitter.score_bounds[index - tree.request[LEFT_CHILD]]
    highest = runner_up = highest_free = 0.0
    best_live = own.first_live
    for k in range(own.first_live, own.end_live):
        live = pool.live_features[block, k]
        j = binned.features[live.position].index
        bound = 0.0
        if is_every_drawn or draws[j] != EXCLUDED:
            histogram = histogram_of(items, live, node, splitter.count_bits, rules.min_samples_leaf)
            bound = search_feature(rules, splitter, thread, node, j, histogram, np.inf)
        live.score_bound = bound
        runner_up = max(runner_up, min(highest, bound))
        if bound > highest:
            highest = bound
            best_live = k
        if bound > highest_free and not rules.monotonic_cst[j]:
            highest_free = bound
    own.score_bound = highest
    own.best_live = best_live
    own.runner_up = runner_up
    own.free_score_bound = highest_free


@inline
def find_sparse_split(
    rules: SplitRules,
    splitter: HistogramSplitter,
    binned: SparseBinned,
    pool: SparsePool,
    node: Any,
    index: int,
) -> None:
    """Write the split that `splitter.find_best_split` would, given the scored lists of `index`."""
    start_search(splitter, node)
    count_bits = splitter.count_bits
    n_blocks = len(pool.lists)
    min_score = 0.0
    if node.lower_bound == -np.inf and node.upper_bound == np.inf:
        for block in range(n_blocks):
            bound = pool.lists[block, index].free_score_bound
            min_score = max(min_score, bound * (1 - MIN_RELATIVE_GAIN))
    last_left = 0
    for block in range(n_blocks):
        own = pool.lists[block, index]
        if own.score_bound <= min_score:
            continue
        items = _items_of(pool, block)
        first_live = own.first_live
        end_live = own.end_live
        if own.runner_up <= min_score:  # which spares reading what another thread wrote
            first_live = own.best_live
            end_live = first_live + 1
        for live in pool.live_features[block, first_live:end_live]:
            if live.score_bound > max(min_score, node.score + node.gain):
                feature = binned.features[live.position]
                histogram = histogram_of(items, live, node, count_bits, rules.min_samples_leaf)
                search_feature(rules, splitter, 0, node, feature.index, histogram, min_score)
                if node.feature == feature.index:
                    last_left = items.bins[node.last_left] - feature.first_bin
    if node.feature != NO_FEATURE:
        node.last_left = last_left
