"""The work on a node's binned rows: test them for its split, and build one child's histogram.

The work is described by a *request*, which is an array of integers:

    NODE            LEFT_CHILD           HISTOGRAM_SIDE
    a node          its left child       LEFT, RIGHT or NO_HISTOGRAM
    START_ROOT      0                    LEFT, which stands for the root
    FINISH_LEAVES   the number of nodes  NO_HISTOGRAM

That of a node goes on with its split. A row goes left if its bin of `FEATURE` is among the first
`N_LOW`, or among the `N_LISTED` bins that follow from `LISTED` on. Of n threads that serve a
request, each takes every n-th shard (see `partition`).
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.columns import BYTE_STRIDE, Columns, columns_of
from fastml_kernels.boosting.histograms import (
    CHUNK_ROWS,
    WORKSPACE_LENGTH,
    TreeGradients,
    build_histogram,
    flush_packed,
    quantise,
)
from fastml_kernels.boosting.partition import (
    ALL_ROWS,
    BLOCK_ROWS,
    RowSample,
    Shards,
    block_of,
    entry_span,
    finish_leaves,
    list_rows,
    partition_node,
    start_root,
)
from fastml_kernels.data.binning import BYTE_VALUES, WORD_BYTES, Bins
from fastml_kernels.runtime.arrays import Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import bits, load, lowest_bit

NODE, LEFT_CHILD, HISTOGRAM_SIDE, FEATURE, N_LOW, N_LISTED, LISTED = range(7)
MAX_REQUEST_LENGTH = LISTED + BYTE_VALUES // 2
START_ROOT, FINISH_LEAVES = -1, -2
NO_HISTOGRAM = -1

# The bins of the first features that splits test are copied to contiguous bytes, so that a block is
# one vector. That is done for as many features as fit in so many bytes, but for at least so many.
CACHE_BYTES, MIN_CACHED_FEATURES = 2**26, 32
NOT_CACHED = -1
# A vector is compared with each listed bin. With more than this, it is quicker to look up each row.
MAX_COMPARED_BINS = 32
# The rows of several shards are listed together, until there are this many to add.
MIN_LISTED_ROWS = 2**13


class BinnedRows(NamedTuple):
    """The binned rows, and each shard's copies of some features' bins."""

    X_binned: Ints  # (n_samples, n_bytes)
    columns: Columns
    byte_offsets: Ints  # for each feature, as in `Bins`
    bin_of_value: Ints  # (n_features, BYTE_VALUES): a feature's bin for each value of its byte
    cached_bins: Ints  # (n_shards, n_slots, shard_size)
    cache_slots: Ints  # (n_shards, n_features): a feature's slot, or `NOT_CACHED`
    n_cached: Ints  # (n_shards,)


class TreeInput(NamedTuple):
    """What one tree is fitted to."""

    gradients: TreeGradients
    sample: RowSample
    drawn_columns: Ints  # those that hold one of the tree's features, in order


class ThreadBuffers(NamedTuple):
    """The threads' private memory. Each array has a row for each thread."""

    column_histograms: Ints  # zeros, but for the rows that were added last. There may be fewer.
    packed_histograms: Ints  # as many
    rows: Ints
    workspaces: Ints
    masks: Ints
    is_listed: Ints  # zeros, with an item for each bin of any feature


def new_binned_rows(bins: Bins, X_binned: Ints, shards: Shards) -> BinnedRows:
    """Return the binned rows, with nothing cached yet."""
    n_shards = len(shards.ranges)
    n_narrow = int(np.count_nonzero(bins.radices <= BYTE_VALUES))
    n_slots = min(n_narrow, max(MIN_CACHED_FEATURES, CACHE_BYTES // len(X_binned)))
    values = np.arange(BYTE_VALUES, dtype=np.uint32)
    multipliers, radices = np.array([bins.multipliers, bins.radices], np.uint32)[:, :, None]
    return BinnedRows(
        X_binned=X_binned,
        columns=columns_of(bins),
        byte_offsets=frozen(bins.byte_offsets),
        bin_of_value=frozen(values // multipliers % radices, np.uint8),
        cached_bins=aligned_empty((n_shards, n_slots, shards.shard_size), np.uint8),
        cache_slots=np.full((n_shards, len(bins.radices)), NOT_CACHED, np.int32),
        n_cached=np.zeros(n_shards, int),
    )


def new_buffers(
    columns: Columns, shards: Shards, n_threads: int, n_histograms: int
) -> ThreadBuffers:
    """Return buffers for so many threads, no two of which write to the same cache line."""

    def allocate(n_rows: int, length: int, dtype: Any) -> Ints:
        buffer = aligned_empty((n_rows, round_up(length, 128)), dtype)
        buffer[:] = 0
        return buffer

    return ThreadBuffers(
        column_histograms=allocate(n_histograms, columns.histogram_starts[-1], np.int64),
        packed_histograms=allocate(n_histograms, BYTE_STRIDE * columns.n_bytes, np.int64),
        rows=allocate(n_threads, MIN_LISTED_ROWS + shards.shard_size + CHUNK_ROWS, np.uint32),
        workspaces=allocate(n_threads, WORKSPACE_LENGTH, np.int64),
        masks=aligned_empty((n_threads, shards.shard_size), np.int64),
        is_listed=allocate(n_threads, columns.n_values.max(), np.uint8),
    )


@inline
def _cache_slot(data: BinnedRows, shard: int, feature: int) -> int:
    """Return the slot of a feature's bins in a shard's cache. They are copied if there is room."""
    _, n_slots, shard_size = data.cached_bins.shape
    is_narrow = data.columns.radices[feature] <= BYTE_VALUES
    slot = data.n_cached[shard]
    if data.cache_slots[shard, feature] == NOT_CACHED and is_narrow and slot < n_slots:
        data.cache_slots[shard, feature] = slot
        data.n_cached[shard] += 1
        X_binned = data.X_binned[shard * shard_size : (shard + 1) * shard_size]
        byte = np.uint64(data.byte_offsets[feature])
        bin_of_value = data.bin_of_value[feature]
        cached = data.cached_bins[shard, slot]
        for i in range(len(X_binned)):
            cached[i] = bin_of_value[X_binned[i, byte]]
    return np.int64(data.cache_slots[shard, feature])  # type: ignore[return-value]


@subroutine
def _test_blocks(
    cached: Ints, first_row: int, n_low: int, listed: Ints, entries: Ints, goes_left: Ints
) -> None:
    """Write the mask of the rows that go left in each entry's block, a vector at a time."""
    if not len(listed):
        for i in range(len(entries)):
            start = block_of(entries[i]) * BLOCK_ROWS - first_row
            goes_left[i] = bits(load(cached, start, BLOCK_ROWS) < n_low)
        return
    for i in range(len(entries)):
        block_bins = load(cached, block_of(entries[i]) * BLOCK_ROWS - first_row, BLOCK_ROWS)
        mask = bits(block_bins < n_low)
        for b in listed:
            mask |= bits(block_bins == b)
        goes_left[i] = mask


@inline
def _test_node(
    data: BinnedRows, shard: int, request: Ints, entries: Ints, is_listed: Ints, goes_left: Ints
) -> None:
    """Write a mask for each of a node's entries in one shard: which of its rows go left."""
    feature = request[FEATURE]
    n_low = request[N_LOW]
    listed = request[LISTED : LISTED + request[N_LISTED]]
    first_row = shard * data.cached_bins.shape[2]
    slot = _cache_slot(data, shard, feature)
    if slot != NOT_CACHED and len(listed) <= MAX_COMPARED_BINS:
        _test_blocks(data.cached_bins[shard, slot], first_row, n_low, listed, entries, goes_left)
        return
    byte = np.uint64(data.byte_offsets[feature])
    word = np.uint64(data.byte_offsets[feature] // WORD_BYTES)
    words = data.X_binned.view(np.uint32)
    is_wide = data.columns.radices[feature] > BYTE_VALUES
    for i in range(len(entries)):
        untested = entries[i] & ALL_ROWS
        mask = 0
        while untested:
            bit = lowest_bit(untested)
            untested &= untested - 1
            row = block_of(entries[i]) * BLOCK_ROWS + bit
            if is_wide:
                b = np.int64(words[row, word])
            elif slot != NOT_CACHED:
                b = np.int64(data.cached_bins[shard, slot, row - first_row])
            else:
                b = np.int64(data.bin_of_value[feature, data.X_binned[row, byte]])
            mask |= (int(b < n_low) | int(np.int64(is_listed[b]))) << bit
        goes_left[i] = mask


@subroutine
def start_shard(shards: Shards, shard: int, tree_input: TreeInput) -> None:
    """Put a shard's rows in the root, and quantise their gradients if the tree does."""
    start_root(shards, shard, tree_input.sample)
    if tree_input.gradients.is_quantised:
        first_row = shard * shards.shard_size
        quantise(tree_input.gradients, first_row, first_row + shards.shard_size)


@subroutine
def serve_request(
    data: BinnedRows,
    tree_input: TreeInput,
    shards: Shards,
    buffers: ThreadBuffers,
    request: Ints,
    nodes: Any,
    thread: int,
    n_threads: int,
) -> None:
    """Carry out a request on one thread's shards, but for its histogram."""
    node = request[NODE]
    own_shards = range(thread, len(shards.ranges), n_threads)
    if node == START_ROOT:
        for shard in own_shards:
            start_shard(shards, shard, tree_input)
    elif node == FINISH_LEAVES:
        pairs = tree_input.gradients.pairs
        is_sampled = tree_input.sample.subsample < 1
        grown = nodes[: request[LEFT_CHILD]]
        for shard in own_shards:
            finish_leaves(shards, shard, grown, pairs, is_sampled, buffers.rows[thread])
    else:
        listed = request[LISTED : LISTED + request[N_LISTED]]
        is_listed = buffers.is_listed[thread]
        goes_left = buffers.masks[thread]
        for b in listed:
            is_listed[b] = 1
        for shard in own_shards:
            entries = shards.entries[entry_span(shards, shard, node)]
            _test_node(data, shard, request, entries, is_listed, goes_left)
            partition_node(shards, shard, node, request[LEFT_CHILD], goes_left)
        for b in listed:
            is_listed[b] = 0


@subroutine
def build_requested_histogram(
    data: BinnedRows,
    tree_input: TreeInput,
    shards: Shards,
    buffers: ThreadBuffers,
    request: Ints,
    thread: int,
    shard_slice: tuple[int, int],
    positions: tuple[int, int],
) -> None:
    """Add the requested child's drawn rows to the thread's column histogram.

    `shard_slice` is the first shard and the step to the next, and `positions` a range of the drawn
    columns. Threads that divide the columns may share a column histogram.
    """
    child = request[LEFT_CHILD] + request[HISTOGRAM_SIDE]
    is_sampled = tree_input.sample.subsample < 1
    rows = buffers.rows[thread]
    first_shard, step = shard_slice
    n_shards = len(shards.ranges)
    drawn = tree_input.drawn_columns
    gradients = tree_input.gradients
    packed = buffers.packed_histograms[thread % len(buffers.packed_histograms)]
    histogram = buffers.column_histograms[thread % len(buffers.column_histograms)]
    n_rows = 0
    n_packed = 0
    for shard in range(first_shard, n_shards, step):
        n_rows = list_rows(
            shards.entries[entry_span(shards, shard, child)], shards.drawn, is_sampled, rows, n_rows
        )
        if n_rows >= MIN_LISTED_ROWS or shard + step >= n_shards:
            n_packed = build_histogram(
                data.X_binned,
                data.columns,
                drawn,
                positions,
                gradients,
                rows,
                n_rows,
                buffers.workspaces[thread],
                packed,
                histogram,
                n_packed,
            )
            n_rows = 0
    if n_packed:
        flush_packed(data.columns, drawn, positions, gradients.count_bits, packed, histogram)
