"""Histograms of gradients, and the division of a node's rows that goes with them.

A bin is two integers: the gradients' sum, and the Hessians' sum above the count. Both are in fixed
point, as shares of the whole data's sums. Integers add up exactly in any order, so the histograms
of blocks, threads or machines do, and a sibling's is just the parent's less the child's.

Rows lie in *shards* that never mix. Each keeps its own order of rows, and its own range of each
node, so dividing a node needs no agreement between threads.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.boosting.binning import BYTE, WORD
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import load, prefetch, store

# Smaller shards share out more evenly, but each costs a little in every node.
FEWEST_ROWS, MOST_ROWS, WANTED_SHARDS = 2**11, 2**15, 8
# Rows are divided this many at a time, so that they are still in cache when they are added.
CHUNK = 512
# Words of columns that a chunk adds to in one pass. Fewer keep their bins in the first cache; more
# keep a column whose rows share a bin from waiting for its own last sum.
WORDS_AT_ONCE = 8
# Upcoming rows that are fetched for each one that is added.
MOST_FETCHED = 6
# Bins from one column to the next in a tray. At a power of two, all would share a few cache sets.
STRIDE = BYTE + 20
GRADIENT_BITS = 61


class Shards(NamedTuple):
    """The binned rows, and where each node's are."""

    bytes: Ints
    words: Ints  # the same memory
    pairs: Floats
    scales: Floats  # turn a gradient and a Hessian into fixed point
    count_bits: int
    size: int  # of a shard
    rows: Ints
    ranges: Ints  # (nodes, shards, 2)


class Tray(NamedTuple):
    """One thread's histogram, with `STRIDE` bins for every column, and its scratch space."""

    sums: Ints
    amounts: Ints
    marked: Ints
    right: Ints


def shard_size(n_rows: int) -> int:
    """Return the rows in a shard."""
    return min(MOST_ROWS, max(FEWEST_ROWS, -(-n_rows // WANTED_SHARDS)))


def new_tray(sums: Ints) -> Tray:
    """Return scratch space for this histogram."""
    amounts = aligned_empty((2 * max(CHUNK, BYTE),), np.int64)
    return Tray(sums, amounts, np.zeros(CHUNK + 1, int), np.empty(MOST_ROWS + 1, np.uint32))


@subroutine
def _add_rows(shards: Shards, tray: Tray, rows: Ints, upcoming: Ints) -> None:
    """Add a chunk of rows to the tray, and meanwhile start to fetch the upcoming rows."""
    g_scale, h_scale, n_words = shards.scales[0], shards.scales[1], shards.words.shape[1]
    amounts, sums, words, pairs = (
        tray.amounts,
        tray.sums,
        shards.words.reshape(-1),
        shards.pairs.reshape(-1),
    )
    for i in range(len(rows)):
        at = np.uint64(2 * np.int64(rows[i]))
        amounts[2 * i] = int(pairs[at] * g_scale)
        amounts[2 * i + 1] = (int(pairs[at + np.uint64(1)] * h_scale) + 1 << shards.count_bits) + 1
    fetched, pace = 0, min(MOST_FETCHED, len(upcoming) // max(1, len(rows)) + 1)
    for first in range(0, n_words, WORDS_AT_ONCE):
        last = min(first + WORDS_AT_ONCE, n_words)
        for i in range(len(rows)):
            for _ in range(pace):
                if fetched < len(upcoming):
                    prefetch(words, upcoming[np.uint64(fetched)] * n_words + n_words // 2)
                    fetched += 1
            start, amount = rows[i] * n_words, load(amounts, 2 * i, 2)
            for w in range(first, last):
                word, own = np.int64(words[np.uint64(start + w)]), 2 * STRIDE * WORD * w
                for j in range(WORD):
                    place = own + 2 * (j * STRIDE + (word >> 8 * j & BYTE - 1))
                    store(sums, place, load(sums, place, 2) + amount)


@inline
def _divide(shards: Shards, tray: Tray, rows: Ints, column: int, is_right: Ints, side: int) -> int:
    """Put the left rows first and count them. Add one side to the tray, or neither if it is −1."""
    n_left, n_right, marked, right = 0, 0, tray.marked, tray.right
    line, width = shards.bytes.reshape(-1)[column:], shards.bytes.shape[1]
    for first in range(0, len(rows), CHUNK):
        some, before = rows[first : first + CHUNK], (n_left, n_right)
        for i in range(len(some)):
            marked[i] = 2 * np.int64(some[i]) + is_right[line[np.uint64(some[i] * width)]]
        coming = marked[0]
        for i in range(len(some)):
            mark, coming = coming, marked[i + 1]  # ahead of the stores, which loads may wait for
            rows[np.uint64(n_left)] = right[np.uint64(n_right)] = mark >> 1
            n_left, n_right = n_left + 1 - (mark & 1), n_right + (mark & 1)
        if side >= 0:
            taken = right[before[1] : n_right] if side else rows[before[0] : n_left]
            _add_rows(shards, tray, taken, rows[first + CHUNK : first + 2 * CHUNK])
    tail = rows[n_left:]
    for i in range(n_right):
        tail[i] = right[i]
    return n_left


@subroutine
def visit(shards: Shards, tray: Tray, request: Ints, is_right: Ints, first: int, step: int) -> None:
    """In every `step`-th shard, divide a node's rows and add one child's to the tray.

    The request is (node, left child, column, the side to add or −1). Node −1 asks for the root.
    """
    node, left, ranges = request[0], request[1], shards.ranges
    for shard in range(first, ranges.shape[1], step):
        if node < 0:
            start, end = shard * shards.size, min((shard + 1) * shards.size, len(shards.rows))
            ranges[0, shard, 0], ranges[0, shard, 1] = start, end
            for at in range(start, end, CHUNK):
                rows = shards.rows[at : min(at + CHUNK, end)]
                for i in range(len(rows)):
                    rows[i] = at + i
                _add_rows(shards, tray, rows, rows[:0])
            continue
        start, end = ranges[node, shard, 0], ranges[node, shard, 1]
        n_left = _divide(shards, tray, shards.rows[start:end], request[2], is_right, request[3])
        ranges[left, shard, 0], ranges[left, shard, 1] = start, start + n_left
        ranges[left + 1, shard, 0], ranges[left + 1, shard, 1] = start + n_left, end


@kernel
def visit_some(
    shards: Shards, tray: Tray, request: Ints, is_right: Ints, first: int, step: int
) -> None:
    """Do one thread's part of `visit`."""
    visit(shards, tray, request, is_right, first, step)


@inline
def collect(trays: Ints, starts: Ints, histogram: Ints) -> None:
    """Empty the trays' sums into a histogram, in which column j is `starts[j]:starts[j + 1]`."""
    for t in range(len(trays)):
        for j in range(len(starts) - 1):
            own, sums = histogram[starts[j] : starts[j + 1]], trays[t, 2 * STRIDE * j :]
            for k in range(len(own)):
                own[k], sums[k] = sums[k] + (own[k] if t else 0), 0


@kernel
def sum_leaves(shards: Shards, nodes: Ints, shard: int, leaves: Ints, sums: Floats) -> None:
    """Write the leaf of each row of a shard, and add its exact pair to that leaf's sums."""
    for leaf, node in enumerate(nodes):
        for row in shards.rows[shards.ranges[node, shard, 0] : shards.ranges[node, shard, 1]]:
            leaves[row] = leaf
    start = shard * shards.size
    own, pairs = leaves[start : start + shards.size], shards.pairs[start:]
    coming = own[0]
    for i in range(len(own)):
        at, coming = (coming, 0), own[np.uint64(min(i + 1, len(own) - 1))]
        store(sums, at, load(sums, at, 2) + load(pairs, (i, 0), 2))


@kernel
def add_steps(leaves: Ints, steps: Floats, raw: Floats) -> None:
    """Add each row's leaf's step to its raw output."""
    for i in range(len(leaves)):
        raw[i] += steps[leaves[i]]
