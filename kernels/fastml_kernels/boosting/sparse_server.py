"""Serving a tree's requests (see `requests`) from sparse rows, for `leafwise_loop`.

In the row phase threads divide the shards. They partition the node, and list the smaller child's
rows with their increments. In the column phase threads divide the blocks of features. They add
those rows' stored values, and write and score both children's lists (see `sparse_search`).
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.feature_sampling import draws_every_feature
from fastml_kernels.boosting.histograms import write_increments
from fastml_kernels.boosting.leafwise_steps import (
    N_NODES,
    LeafwiseTree,
    add_candidate,
    assign_slots,
    draw_nodes_features,
    make_best_children,
)
from fastml_kernels.boosting.nodes import SplitRules, count_of
from fastml_kernels.boosting.partition import (
    ALL_ROWS,
    BLOCK_ROWS,
    Shards,
    block_of,
    entry_span,
    finish_leaves,
    list_rows,
    partition_node,
)
from fastml_kernels.boosting.requests import (
    FINISH_LEAVES,
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    NO_HISTOGRAM,
    NODE,
    START_ROOT,
    TreeInput,
    start_shard,
)
from fastml_kernels.boosting.sparse_histograms import add_rows, clear_bin_sums
from fastml_kernels.boosting.sparse_search import (
    SparsePool,
    find_sparse_split,
    has_room,
    new_pool,
    score_list,
    with_room,
    write_lists,
)
from fastml_kernels.boosting.splitter import HistogramSplitter
from fastml_kernels.data.sparse_binning import VECTOR_VALUES, SparseBinned
from fastml_kernels.runtime.arrays import Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import bits, load, lowest_bit, store, zeros

# To outweigh the hand-off, a part of the row phase has at least this many rows, and a part of the
# column phase this many of the split node's stored values.
MIN_PART_ROWS, MIN_PART_VALUES = 2**12, 2**11
# Bin sums are cleared one by one if fewer values were added than a block's bins over this. The list
# of those values has at least `MIN_LISTED` items.
BINS_PER_LISTED, MIN_LISTED = 8, 2**10
# The work of a split for each of its node's stored values, in the units of `leafwise_loop`.
VALUE_COST = 4


class SparseBuffers(NamedTuple):
    """The memory of the two phases."""

    # These have a row for each shard.
    rows: Ints  # the requested child's drawn rows
    n_rows: Ints
    increments: Ints  # two integers for each item of `rows`
    masks: Ints
    root_sums: Ints
    # These have one for each thread.
    bin_sums: Ints  # zeros between tasks
    listed: Ints  # the workspace of `add_rows`
    item_sums: Ints  # the workspace of `write_lists`


@inline
def _position_of(binned: SparseBinned, feature: int) -> tuple[int, int]:
    """Return the position of a column of X among the binned features, and its block."""
    position = 0
    n_remaining = len(binned.features)
    while n_remaining > 1:
        half = n_remaining // 2
        if binned.features[position + half].index <= feature:
            position += half
        n_remaining -= half
    block = 0
    while binned.feature_starts[block + 1] <= position:
        block += 1
    return position, block


@inline
def _test_node(binned: SparseBinned, node: Any, entries: Ints, goes_left: Ints) -> None:
    """Write a mask for each of a split node's entries: which of its rows go left.

    A row goes with the zeros unless it stores one of the bins that go the other way.
    """
    position, block = _position_of(binned, node.feature)
    feature = binned.features[position]
    row_starts = binned.row_starts[block]
    stored_bins = binned.stored_bins[binned.value_starts[block] :]
    first_right = feature.first_bin + node.last_left + 1
    zero_goes_left = feature.zero_bin < first_right
    first = first_right if zero_goes_left else feature.first_bin
    end = feature.missing_bin if zero_goes_left else first_right
    missing_bin = feature.missing_bin if node.missing_go_left != zero_goes_left else -1
    for i in range(len(entries)):
        first_row = block_of(entries[i]) * BLOCK_ROWS
        untested = entries[i] & ALL_ROWS
        leaves_zeros = 0
        while untested:
            bit = lowest_bit(untested)
            untested &= untested - 1
            start = np.int64(row_starts[np.uint64(first_row + bit)])
            n_values: Any = np.int64(row_starts[np.uint64(first_row + bit + 1)]) - start
            found = 0
            while True:
                bins = load(stored_bins, start, VECTOR_VALUES)
                matches = bits(((bins >= first) & (bins < end)) | (bins == missing_bin))
                found |= matches & ((1 << min(n_values, VECTOR_VALUES)) - 1)
                start += VECTOR_VALUES
                n_values -= VECTOR_VALUES
                if n_values <= 0:
                    break
            leaves_zeros |= int(found != 0) << bit
        goes_left[i] = ALL_ROWS - leaves_zeros if zero_goes_left else leaves_zeros


@inline
def _serve_shards(
    part: int,
    thread: int,
    binned: SparseBinned,
    buffers: SparseBuffers,
    tree_input: TreeInput,
    shards: Shards,
    tree: LeafwiseTree,
    n_parts: int,
) -> None:
    """Carry out the request on every `n_parts`-th shard, up to listing the histogram's rows."""
    node = tree.request[NODE]
    left_child = tree.request[LEFT_CHILD]
    side = tree.request[HISTOGRAM_SIDE]
    is_sampled = tree_input.sample.subsample < 1
    for shard in range(part, len(shards.ranges), n_parts):
        rows = buffers.rows[shard]
        if node == START_ROOT:
            start_shard(shards, shard, tree_input)
        elif node == FINISH_LEAVES:
            pairs = tree_input.gradients.pairs
            finish_leaves(shards, shard, tree.nodes[:left_child], pairs, is_sampled, rows)
        else:
            goes_left = buffers.masks[shard]
            entries = shards.entries[entry_span(shards, shard, node)]
            _test_node(binned, tree.nodes[node], entries, goes_left)
            partition_node(shards, shard, node, left_child, goes_left)
        if side == NO_HISTOGRAM:
            continue
        entries = shards.entries[entry_span(shards, shard, left_child + side)]
        n_rows = list_rows(entries, shards.drawn, is_sampled, rows, 0)
        buffers.n_rows[shard] = n_rows
        increments = buffers.increments[2 * shard * len(rows) :]
        write_increments(tree_input.gradients, rows[:n_rows], increments)
        if node == START_ROOT:
            total = zeros(increments, 2)
            for i in range(n_rows):
                total += load(increments, 2 * i, 2)
            store(buffers.root_sums, (shard, 0), total)


@inline
def _search_blocks(
    part: int,
    thread: int,
    rules: SplitRules,
    splitter: HistogramSplitter,
    binned: SparseBinned,
    buffers: SparseBuffers,
    pool: SparsePool,
    tree: LeafwiseTree,
    n_parts: int,
) -> None:
    """Write and score the newest nodes' lists of every `n_parts`-th block."""
    bin_sums = buffers.bin_sums[thread]
    listed = buffers.listed[thread]
    item_sums = buffers.item_sums[thread]
    rows, n_rows, increments = buffers.rows, buffers.n_rows, buffers.increments
    for block in range(part, len(binned.row_starts), n_parts):
        row_starts = binned.row_starts[block]
        stored_bins = binned.stored_bins[binned.value_starts[block] :]
        n_values = add_rows(row_starts, stored_bins, rows, n_rows, increments, listed, bin_sums)
        write_lists(rules, splitter, binned, pool, tree, block, bin_sums, item_sums)
        clear_bin_sums(n_values, listed, bin_sums)
        for index in range(tree.request[LEFT_CHILD], tree.counters[N_NODES]):
            score_list(rules, splitter, binned, pool, tree, index, block, thread)


@strategy
class SparseServer(NamedTuple):
    """The steps of `grow_leafwise` that read sparse rows."""

    binned: SparseBinned
    buffers: SparseBuffers
    pool: SparsePool

    def can_serve(self, tree: LeafwiseTree) -> bool:
        """Return whether there is room for the request's histograms."""
        return has_room(self.pool, tree)

    def request_split(
        self, rules: SplitRules, splitter: HistogramSplitter, tree: LeafwiseTree
    ) -> None:
        """Split the best leaf. The request does not describe the split: its node does."""
        make_best_children(rules, splitter.count_bits, tree)

    def serve_and_search(
        self,
        team: Team,
        rules: SplitRules,
        splitter: HistogramSplitter,
        tree_input: TreeInput,
        shards: Shards,
        tree: LeafwiseTree,
    ) -> int:
        """Serve the tree's request, search its newest nodes if need be, and return the work."""
        binned = self.binned
        buffers = self.buffers
        pool = self.pool
        parent = tree.request[NODE]
        n_samples = len(shards.entries)
        n_rows = n_samples if parent < 0 else count_of(tree.nodes[parent], splitter.count_bits)
        n_parts = max(1, min(n_rows // MIN_PART_ROWS, len(shards.ranges), team.n_threads))
        row_arguments = (binned, buffers, tree_input, shards, tree, n_parts)
        parallel_for(team, n_parts, _serve_shards, row_arguments)
        if parent == FINISH_LEAVES or not assign_slots(tree):
            return VALUE_COST * n_rows

        if parent == START_ROOT:
            root = tree.nodes[0]
            root.sum_gradients = root.hessians_and_count = 0
            for shard in range(len(buffers.root_sums)):
                root.sum_gradients += buffers.root_sums[shard, 0]
                root.hessians_and_count += buffers.root_sums[shard, 1]
        n_values = n_rows * (1 + len(binned.stored_bins) // n_samples)
        work = VALUE_COST * n_values
        if not draws_every_feature(rules):
            draw_nodes_features(rules, splitter, tree)
            work += VALUE_COST * len(splitter.is_in_tree)
        n_parts = max(1, min(n_values // MIN_PART_VALUES, len(binned.row_starts), team.n_threads))
        arguments = (rules, splitter, binned, buffers, pool, tree, n_parts)
        parallel_for(team, n_parts, _search_blocks, arguments)
        for index in range(tree.request[LEFT_CHILD], tree.counters[N_NODES]):
            find_sparse_split(rules, splitter, binned, pool, tree.nodes[index], index)
            add_candidate(tree, index)
        return work


def new_sparse_server(binned: SparseBinned, shards: Shards, n_threads: int) -> SparseServer:
    """Return a server for so many threads. `with_room_for` enlarges it as trees need."""
    pool = new_pool(binned)
    n_shards = len(shards.ranges)
    n_items = shards.shard_size + 32  # `list_rows` needs some to spare
    n_listed = round_up(max(MIN_LISTED, pool.empty_bin // BINS_PER_LISTED), 32)
    n_bins = (binned.features["missing_bin"] - binned.features["first_bin"]).max(initial=0)
    buffers = SparseBuffers(
        rows=aligned_empty((n_shards, n_items), np.uint32),
        n_rows=np.zeros(n_shards, int),
        increments=aligned_empty((2 * n_shards * n_items,), np.int64),
        masks=aligned_empty((n_shards, shards.shard_size), np.int64),
        root_sums=np.zeros((n_shards, 2), int),
        bin_sums=aligned_empty((n_threads, round_up(2 * pool.empty_bin + 2, 16)), np.int64),
        listed=aligned_empty((n_threads, 2, n_listed), np.int32),
        item_sums=aligned_empty((n_threads, 2, round_up(int(n_bins), 16)), np.int64),
    )
    buffers.bin_sums[:] = 0
    return SparseServer(binned, buffers, pool)


def with_room_for(server: SparseServer, tree: LeafwiseTree) -> SparseServer:
    """Return the server, enlarged if it could not serve the tree's request."""
    return server._replace(pool=with_room(server.pool, tree))
