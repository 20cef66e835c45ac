"""The work on a node's rows: partition them by its split, and build one child's histogram.

The rows lie in *shards* of consecutive rows that never mix. Each shard keeps its own order of
entries (see `histograms`), in which every node is one range. So threads partition a node without
any coordination: of n threads, each takes every n-th shard.

The work is described by a *request*, which is four integers:

    NODE            LEFT_CHILD           SPLIT_BYTE        HISTOGRAM_SIDE
    a node          its left child       the byte to test  LEFT, RIGHT or NO_HISTOGRAM
    START_ROOT      0                    unused            LEFT, which stands for the root
    FINISH_LEAVES   the number of nodes  unused            NO_HISTOGRAM
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.histograms import (
    BYTE_STRIDE,
    CHUNK_ROWS,
    HALF_WORKSPACE,
    HistogramInput,
    build_histogram,
    entry_row,
    flush_byte_histogram,
    write_entries,
)
from fastml_kernels.boosting.nodes import LEFT, non_literal
from fastml_kernels.data.binning import WORD_BYTES
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import CAN_COMPRESS, append, lanes, load, store

# Smaller shards balance the threads better, but each costs a little in every node.
MIN_SHARD_ROWS, MAX_SHARD_ROWS, PREFERRED_SHARDS = 2**11, 2**15, 8
# The first so many bytes that splits test are copied to contiguous columns, which are far quicker
# to read. Each costs a byte for every row.
MAX_CACHED_COLUMNS = 32
NOT_CACHED = -1
# The rows in one task of `add_leaf_values`.
UPDATE_ROWS = 2**13

NODE, LEFT_CHILD, SPLIT_BYTE, HISTOGRAM_SIDE = range(4)
START_ROOT, FINISH_LEAVES = -1, -2
NO_HISTOGRAM = -1
ROOT_REQUEST = (START_ROOT, 0, 0, LEFT)
START, END = 0, 1


class Shards(NamedTuple):
    """Which rows each node of the growing tree has."""

    X_binned: Ints  # (n_samples, n_bytes): the same memory as the input's words
    shard_size: int
    entries: Ints  # (n_samples,)
    leaf_of_row: Ints  # (n_samples,): each row's node, once the tree is grown
    cached_columns: Ints  # (n_shards, n_cached, shard_size)
    cached_bytes: Ints  # (n_shards, n_cached): which byte each column is, or `NOT_CACHED`
    ranges: Ints  # (n_shards, n_nodes, 2): the `START` and `END` of a node among the entries
    leaf_sums: Floats  # (n_shards, 2 · n_nodes): each leaf's float64 gradients and hessians


class ThreadBuffers(NamedTuple):
    """The threads' private memory. Each array has a row for each thread."""

    byte_histograms: Ints
    partial_histograms: Ints  # of the rows in the thread's shards
    workspaces: Ints
    right_entries: Ints


def new_shards(X_binned: Ints) -> Shards:
    """Return the shards of the binned rows. Call `with_capacity` before they hold any node."""
    n_samples, n_bytes = X_binned.shape
    shard_size = min(MAX_SHARD_ROWS, max(MIN_SHARD_ROWS, -(-n_samples // PREFERRED_SHARDS)))
    n_shards = -(-n_samples // shard_size)
    n_cached = min(MAX_CACHED_COLUMNS, n_bytes)
    return Shards(
        X_binned=X_binned,
        shard_size=shard_size,
        entries=np.empty(n_samples, int),
        leaf_of_row=np.empty(n_samples, np.uint32),
        cached_columns=np.empty((n_shards, n_cached, shard_size), np.uint8),
        cached_bytes=np.full((n_shards, n_cached), NOT_CACHED),
        ranges=np.empty((n_shards, 0, 2), int),
        leaf_sums=np.empty((n_shards, 0)),
    )


def with_capacity(shards: Shards, n_nodes: int) -> Shards:
    """Return the shards enlarged to hold this many nodes."""
    ranges = np.pad(shards.ranges, ((0, 0), (0, n_nodes - shards.ranges.shape[1]), (0, 0)))
    return shards._replace(ranges=ranges, leaf_sums=np.empty((len(ranges), 2 * n_nodes)))


def new_buffers(shards: Shards, histogram_length: int, n_threads: int) -> ThreadBuffers:
    """Return buffers for so many threads, no two of which write to the same cache line."""

    def allocate(length: int) -> Ints:
        return aligned_empty((n_threads, round_up(length, 16)), np.int64)

    buffers = ThreadBuffers(
        byte_histograms=allocate(2 * BYTE_STRIDE * shards.X_binned.shape[1]),
        partial_histograms=allocate(histogram_length),
        workspaces=allocate(2 * HALF_WORKSPACE),
        right_entries=allocate(shards.shard_size + 8),  # a vector may start at the last entry
    )
    buffers.byte_histograms[:] = 0
    return buffers


def total_leaf_sums(shards: Shards, n_nodes: int) -> Floats:
    """Return the (n_nodes, 2) sums of gradients and hessians. Those of inner nodes are zero."""
    return shards.leaf_sums[:, : 2 * n_nodes].sum(axis=0).reshape(-1, 2)


@inline
def _byte_column(shards: Shards, shard: int, byte: int) -> tuple[Ints, int]:
    """Return (values, stride), where `values[i * stride]` is this byte of the shard's row i."""
    first_row = shard * shards.shard_size
    strided = shards.X_binned[first_row:].reshape(-1)[byte:]
    n_bytes = shards.X_binned.shape[1]
    cached_bytes = shards.cached_bytes[shard]
    for slot in range(len(cached_bytes)):
        if cached_bytes[slot] == NOT_CACHED:
            cached_bytes[slot] = byte
            column = shards.cached_columns[shard, slot]
            for i in range(min(shards.shard_size, len(shards.entries) - first_row)):
                column[i] = strided[np.uint64(i * n_bytes)]
        if cached_bytes[slot] == byte:
            return shards.cached_columns[shard, slot], 1
    return strided, n_bytes


@inline
def partition_entries(
    entries: Ints,
    first_row: int,
    values: Ints,
    stride: int,
    goes_right: Ints,
    sides: Ints,
    right_entries: Ints,
) -> int:
    """Move the entries that go left to the front, keeping their order, and return their number.

    A row goes right if `goes_right[values[(row − first_row) · stride]]` is 1. `sides` and
    `right_entries` are workspaces. No branch depends on a row's side, which is unpredictable.
    """
    n_left = 0
    n_right = 0
    width = lanes(entries)
    for start in range(0, len(entries), CHUNK_ROWS):
        chunk = entries[start : start + CHUNK_ROWS]
        for i in range(len(chunk)):
            sides[i] = goes_right[values[np.uint64((entry_row(chunk[i]) - first_row) * stride)]]
        n_vectorised = len(chunk) // width * width if CAN_COMPRESS else 0
        for i in range(0, n_vectorised, width):
            entry_vector = load(chunk, i, width)
            side_vector = load(sides, i, width)
            n_left = append(entries, n_left, entry_vector, side_vector == 0)
            n_right = append(right_entries, n_right, entry_vector, side_vector > 0)
        next_side = sides[n_vectorised]
        for i in range(n_vectorised, len(chunk)):
            side = next_side
            next_side = sides[np.uint64(i + 1)]  # read ahead, so as not to wait for the stores
            # The entry is written to both sides, and only its own side advances.
            entry = chunk[np.uint64(i)]
            entries[np.uint64(n_left)] = entry
            right_entries[np.uint64(n_right)] = entry
            n_left += 1 - side
            n_right += side
    tail = entries[n_left:]
    for i in range(n_right):
        tail[i] = right_entries[i]
    return n_left


@inline
def _partition_node(
    data: HistogramInput,
    shards: Shards,
    shard: int,
    request: Ints,
    goes_right: Ints,
    sides: Ints,
    right_entries: Ints,
) -> None:
    """Partition one shard's rows of the requested node, and write the ranges of its children."""
    ranges = shards.ranges[shard]
    first_row = shard * shards.shard_size
    start = ranges[request[NODE], START]
    end = ranges[request[NODE], END]
    entries = shards.entries[start:end]
    word = request[SPLIT_BYTE] // WORD_BYTES
    n_words = data.words.shape[1]
    if word < n_words - len(data.bundles.wide_features):
        values, stride = _byte_column(shards, shard, request[SPLIT_BYTE])
        n_left = partition_entries(
            entries, first_row, values, stride, goes_right, sides, right_entries
        )
    else:
        wide_values = data.words[first_row:].reshape(-1)[word:]
        n_left = partition_entries(
            entries, first_row, wide_values, n_words, goes_right, sides, right_entries
        )
    left_child = request[LEFT_CHILD]
    ranges[left_child, START] = start
    ranges[left_child, END] = start + n_left
    ranges[left_child + 1, START] = start + n_left
    ranges[left_child + 1, END] = end


@inline
def _start_root(data: HistogramInput, shards: Shards, shard: int) -> None:
    """Put all of a shard's rows in the root."""
    start = shard * shards.shard_size
    end = min(start + shards.shard_size, len(shards.entries))
    shards.ranges[shard, 0, START] = start
    shards.ranges[shard, 0, END] = end
    write_entries(data, start, shards.entries[start:end])


@inline
def _finish_leaves(data: HistogramInput, shards: Shards, shard: int, nodes: Any) -> None:
    """Write the leaf of each of a shard's rows, and sum each leaf's float64 gradient pairs."""
    sums = shards.leaf_sums[shard]
    ranges = shards.ranges[shard]
    for node in range(len(nodes)):
        if not nodes[node].left_child:
            for entry in shards.entries[ranges[node, START] : ranges[node, END]]:
                shards.leaf_of_row[np.uint64(entry_row(entry))] = node
        sums[2 * node] = 0
        sums[2 * node + 1] = 0
    first_row = shard * shards.shard_size
    leaves = shards.leaf_of_row[first_row : first_row + shards.shard_size]
    pairs = data.gradient_pairs[2 * first_row :]
    next_leaf = leaves[0]
    for i in range(len(leaves)):
        index = 2 * np.int64(next_leaf)
        next_leaf = leaves[np.uint64(min(i + 1, len(leaves) - 1))]  # read ahead of the store
        store(sums, index, load(sums, index, 2) + load(pairs, 2 * i, 2))


@subroutine
def serve_request(
    data: HistogramInput,
    shards: Shards,
    buffers: ThreadBuffers,
    request: Ints,
    goes_right: Ints,
    nodes: Any,
    thread: int,
    n_threads: int,
) -> None:
    """Carry out a request on one thread's shards. A histogram goes to its `partial_histograms`.

    Each shard's histogram is built right after its partition, while its entries are in cache.
    """
    node = request[NODE]
    wants_histogram = request[HISTOGRAM_SIDE] != NO_HISTOGRAM
    child = request[LEFT_CHILD] + request[HISTOGRAM_SIDE]
    byte_histogram = buffers.byte_histograms[thread]
    histogram = buffers.partial_histograms[thread]
    workspace = buffers.workspaces[thread]
    if wants_histogram:
        for k in range(len(histogram)):
            histogram[k] = 0
    n_unflushed = non_literal(0)
    n_own_shards = len(range(thread, len(shards.ranges), n_threads))
    for shard in range(thread, len(shards.ranges), n_threads):
        if node == FINISH_LEAVES:
            _finish_leaves(data, shards, shard, nodes[: request[LEFT_CHILD]])
        elif node == START_ROOT:
            _start_root(data, shards, shard)
        else:
            right_entries = buffers.right_entries[thread]
            _partition_node(data, shards, shard, request, goes_right, workspace, right_entries)
        if wants_histogram:
            ranges = shards.ranges[shard]
            entries = shards.entries[ranges[child, START] : ranges[child, END]]
            # The other shards are taken to have as many of the child's rows as this one.
            is_small = not n_unflushed and len(entries) * n_own_shards <= data.max_direct_rows
            n_unflushed = build_histogram(
                data, entries, histogram, byte_histogram, workspace, n_unflushed, is_small
            )
    if n_unflushed:
        flush_byte_histogram(data, byte_histogram, histogram)


@inline
def _add_leaf_values(
    task: int, thread: int, leaf_of_row: Ints, values: Floats, raw: Floats
) -> None:
    start = task * UPDATE_ROWS
    leaves = leaf_of_row[start : start + UPDATE_ROWS]
    out = raw[start:]
    for i in range(len(leaves)):
        out[i] += values[leaves[i]]


@kernel
def add_leaf_values(team: Team, leaf_of_row: Ints, values: Floats, raw: Floats) -> None:
    """Update the (n_samples,) raw predictions by one tree: raw[i] += values[leaf_of_row[i]]."""
    n_tasks = -(-len(leaf_of_row) // UPDATE_ROWS)
    parallel_for(team, n_tasks, _add_leaf_values, (leaf_of_row, values, raw))
