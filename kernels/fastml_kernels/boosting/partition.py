"""Which rows each node of a growing tree has, and how a split partitions them.

Rows are taken in *blocks* of 32 consecutive ones. A node is a list of *entries*, one for each block
in which it has a row: the block's number, and a mask of those rows. A split compares a block's 32
bins at once, and keeps the entries that are not empty on each side. So a node costs no more than
its rows, and a large one far less.

The blocks lie in *shards* that never mix, so threads partition a node without any coordination. In
its shard, a node has room for an entry for each of its rows, which its children divide.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import convert, count_bits, load, prefetch, store, zeros
from fastml_kernels.runtime.streams import draw

BLOCK_ROWS = 32
# An entry is its block's number · 2³² + its mask.
ALL_ROWS = 2**BLOCK_ROWS - 1
# Smaller shards balance the threads better, but each costs a little in every node.
MIN_SHARD_ROWS, MAX_SHARD_ROWS, PREFERRED_SHARDS = 2**11, 2**15, 8
# The rows in one task of `add_leaf_values`.
UPDATE_ROWS = 2**15
START, END = 0, 1
# The number in a tree's random stream that seeds its rows' draws. Nodes use no negative number.
ROW_STREAM = -1
# Row b begins with the positions of the set bits of the byte b.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8)


class RowSample(NamedTuple):
    """The draw of a tree's rows. It depends only on the seed and on each row's number."""

    subsample: float
    seed: int
    first_row: int  # the number of the first row here, if the rows lie on several machines
    n_samples: int  # on all of them


class Shards(NamedTuple):
    """The rows of each node of the growing tree."""

    shard_size: int
    entries: Ints  # (n_samples,)
    ranges: Ints  # (n_shards, n_nodes, 2): the `START` and `END` of a node's entries
    drawn: Ints  # (n_blocks,): masks of the rows that the tree is fitted to
    quantised: Ints  # (n_samples,): room for the rows' quantised gradients
    leaf_of_row: Ints  # (n_samples,): each row's node, once the tree is grown
    leaf_sums: Floats  # (n_shards, 2 · n_nodes): the float64 gradients and hessians of drawn rows


def new_shards(n_samples: int) -> Shards:
    """Return the shards of so many rows. Call `with_capacity` before they hold any node."""
    n_shards = PREFERRED_SHARDS
    while n_shards > 1 and n_samples < n_shards * MIN_SHARD_ROWS:
        n_shards //= 2
    shard_size = min(MAX_SHARD_ROWS, round_up(-(-n_samples // n_shards), BLOCK_ROWS))
    n_shards = -(-n_samples // shard_size)
    return Shards(
        shard_size=shard_size,
        entries=np.empty(n_samples, int),
        ranges=np.empty((n_shards, 0, 2), int),
        drawn=np.empty(-(-n_samples // BLOCK_ROWS), np.uint32),
        quantised=np.empty(n_samples, np.int32),
        leaf_of_row=np.empty(n_samples, np.uint32),
        leaf_sums=np.empty((n_shards, 0)),
    )


def with_capacity(shards: Shards, n_nodes: int) -> Shards:
    """Return the shards, enlarged if they could not hold this many nodes."""
    n_shards, capacity, _ = shards.ranges.shape
    if capacity >= n_nodes:
        return shards
    ranges = np.zeros((n_shards, n_nodes, 2), int)
    ranges[:, :capacity] = shards.ranges
    return shards._replace(ranges=ranges, leaf_sums=np.empty((n_shards, 2 * n_nodes)))


def is_drawn(shards: Shards) -> Ints:
    """Return whether the latest tree was fitted to each row."""
    masks = shards.drawn.view(np.uint8)
    return np.unpackbits(masks, count=len(shards.entries), bitorder="little").view(bool)


@inline
def entry_span(shards: Shards, shard: int, node: int) -> slice:
    """Return where a node's entries of one shard are in `shards.entries`."""
    return slice(shards.ranges[shard, node, START], shards.ranges[shard, node, END])


@inline
def block_of(entry: int) -> int:
    """Return the number of an entry's block."""
    return (entry >> BLOCK_ROWS) & ALL_ROWS  # the mask tells the compiler that it is not negative


@inline
def _draw_block(sample: RowSample, block: int) -> int:
    """Return the mask of a block's drawn rows. One row of all is certain, so that there is one."""
    seed = draw(sample.seed, np.int64(ROW_STREAM))
    first_row = sample.first_row + block * BLOCK_ROWS
    limit = int(sample.subsample * 2.0**52)
    mask = 0
    for bit in range(BLOCK_ROWS):
        mask |= int(np.int64(draw(seed, first_row + bit) >> np.uint64(12)) < limit) << bit
    certain_bit = int(np.int64(seed >> np.uint64(1))) % sample.n_samples - first_row
    if 0 <= certain_bit < BLOCK_ROWS:
        mask |= 1 << certain_bit
    return mask


@inline
def start_root(shards: Shards, shard: int, sample: RowSample) -> None:
    """Put all of a shard's rows in the root, and draw those that the tree is fitted to."""
    start = shard * shards.shard_size
    end = min(start + shards.shard_size, len(shards.entries))
    position = start
    for first_row in range(start, end, BLOCK_ROWS):
        block = first_row // BLOCK_ROWS
        mask = ALL_ROWS >> max(0, first_row + BLOCK_ROWS - end)
        shards.entries[position] = (block << BLOCK_ROWS) + mask
        shards.drawn[block] = _draw_block(sample, block) if sample.subsample < 1 else ALL_ROWS
        position += 1
    shards.ranges[shard, 0, START] = start
    shards.ranges[shard, 0, END] = position


@inline
def partition_node(shards: Shards, shard: int, node: int, left_child: int, goes_left: Ints) -> None:
    """Divide a node's entries in one shard between its children.

    `goes_left` has a mask for each entry, and is overwritten. No branch depends on the masks, which
    are unpredictable: an entry is written to both sides, and a side advances if it is not empty.
    """
    entries = shards.entries[entry_span(shards, shard, node)]
    right_entries = goes_left
    n_left = 0
    n_right = 0
    n_left_rows = 0
    for i in range(len(entries)):
        entry = entries[i]
        left_mask = entry & goes_left[i]
        right_mask = (entry & ALL_ROWS) - left_mask
        entries[np.uint64(n_left)] = entry - right_mask
        right_entries[np.uint64(n_right)] = entry - left_mask
        n_left += left_mask != 0
        n_right += right_mask != 0
        n_left_rows += count_bits(left_mask)
    ranges = shards.ranges[shard]
    start = ranges[node, START]
    ranges[left_child, START] = start
    ranges[left_child, END] = start + n_left
    ranges[left_child + 1, START] = start + n_left_rows
    ranges[left_child + 1, END] = start + n_left_rows + n_right
    moved = shards.entries[start + n_left_rows :]
    for i in range(n_right):
        moved[i] = right_entries[i]


@kernel
def join_children(shards: Shards, node: int, left_child: int) -> None:
    """Undo `partition_node` in every shard. A block may then have several entries in the node."""
    for shard in range(len(shards.ranges)):
        end = shards.ranges[shard, left_child, END]
        for entry in shards.entries[entry_span(shards, shard, left_child + 1)]:
            shards.entries[end] = entry
            end += 1
        shards.ranges[shard, node, END] = end


@subroutine
def list_rows(entries: Ints, drawn: Ints, only_drawn: bool, rows: Ints, n_rows: int) -> int:
    """Append the entries' rows to `rows[:n_rows]`, and return the new length.

    Each byte of a mask is looked up in a table of its set bits. `rows` is uint32, with 8 to spare.
    """
    for entry in entries:
        block = block_of(entry)
        mask = entry & drawn[block] if only_drawn else entry
        for byte in range(BLOCK_ROWS // 8):
            eight_rows = (mask >> 8 * byte) & 255
            set_bits = convert(load(_SET_BITS, (eight_rows, 0), 8), rows)
            store(rows, n_rows, set_bits + (block * BLOCK_ROWS + 8 * byte))
            n_rows += count_bits(eight_rows)
    return n_rows


@subroutine
def finish_leaves(
    shards: Shards, shard: int, nodes: Any, pairs: Floats, is_sampled: bool, rows: Ints
) -> None:
    """Write the leaf of each of a shard's rows, and sum the float64 pairs of those that are drawn.

    `pairs` is (2 · n_samples,), and `rows` is a workspace for `list_rows`.
    """
    first_row = shard * shards.shard_size
    # A leaf's rows are scattered, and memory is quicker to read in order.
    for index in range(2 * first_row, 2 * (first_row + shards.shard_size), CACHE_LINE // 8):
        prefetch(pairs, index)
    for node in range(len(nodes)):
        total = zeros(pairs, 2)
        if not nodes[node].left_child:
            entries = shards.entries[entry_span(shards, shard, node)]
            n_rows = list_rows(entries, shards.drawn, only_drawn=False, rows=rows, n_rows=0)
            for i in range(n_rows):
                row = np.int64(rows[i])
                shards.leaf_of_row[row] = node
                pair = load(pairs, 2 * row, 2)
                if is_sampled:
                    pair *= (shards.drawn[row // BLOCK_ROWS] >> row % BLOCK_ROWS) & 1
                total += pair
        store(shards.leaf_sums, (shard, 2 * node), total)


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
