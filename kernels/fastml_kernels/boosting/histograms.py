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

SHARD_ROWS = 2**15
# Rows are divided this many at a time, so that they are still in cache when they are gathered.
CHUNK = 1024
# Gathered rows are added a word of columns at a time, whose bins then fit in the first cache.
GATHERED = 3 * CHUNK + 16
ROWS_AHEAD = 48
GRADIENT_BITS = 61


class Shards(NamedTuple):
    """The binned rows, and where each node's are."""

    bytes: Ints
    words: Ints  # the same memory
    pairs: Floats
    scales: Floats  # turn a gradient and a Hessian into fixed point
    count_bits: int
    rows: Ints
    ranges: Ints  # (nodes, shards, 2)


class Tray(NamedTuple):
    """One thread's histogram, with `BYTE` bins for every column, and its scratch space."""

    sums: Ints
    words: Ints  # (words, GATHERED)
    amounts: Ints
    marked: Ints
    right: Ints


def new_tray(sums: Ints, n_words: int) -> Tray:
    """Return scratch space for this histogram."""
    words, amounts = (
        np.zeros((n_words, GATHERED), np.uint32),
        aligned_empty((2 * GATHERED,), np.int64),
    )
    return Tray(sums, words, amounts, np.zeros(CHUNK + 1, int), np.empty(SHARD_ROWS + 1, np.uint32))


@inline
def _flush(tray: Tray, count: int) -> None:
    for w in range(len(tray.words)):
        words, sums = tray.words[w], tray.sums[2 * BYTE * WORD * w :]
        coming = np.int64(words[0])
        for i in range(count):
            word, coming, amount = coming, np.int64(words[i + 1]), load(tray.amounts, 2 * i, 2)
            for j in range(WORD):
                at = 2 * (j * BYTE + (word >> 8 * j & BYTE - 1))
                store(sums, at, load(sums, at, 2) + amount)


@subroutine
def _gather(shards: Shards, tray: Tray, rows: Ints, count: int) -> int:
    """Add rows to the `count` gathered, and return how many then are. No rows flush them."""
    (g_scale, h_scale), n_words = (shards.scales[0], shards.scales[1]), len(tray.words)
    amounts = tray.amounts[2 * count :]
    for first in range(0, len(rows), 64):
        some = rows[first : first + 64]
        for row in some:
            prefetch(shards.pairs, (row, 0))
        for w in range(n_words):
            line = tray.words[w, count + first :]
            for i in range(len(some)):
                line[i] = shards.words[some[i], w]
    for i in range(len(rows)):
        amounts[2 * i] = int(shards.pairs[rows[i], 0] * g_scale)
        amounts[2 * i + 1] = (int(shards.pairs[rows[i], 1] * h_scale) + 1 << shards.count_bits) + 1
    count += len(rows)
    if len(rows) and count + CHUNK < GATHERED:
        return count
    _flush(tray, count)
    return 0


@inline
def _divide(
    shards: Shards, tray: Tray, rows: Ints, column: int, is_right: Ints, side: int, count: int
) -> tuple[int, int]:
    """Put the left rows first and gather one side, or neither if it is −1. Return both counts."""
    n_left, n_right, marked, right = 0, 0, tray.marked, tray.right
    for first in range(0, len(rows), CHUNK):
        some, later, before = rows[first : first + CHUNK], rows[first:], (n_left, n_right)
        for i in range(len(some)):
            prefetch(shards.bytes, (later[np.uint64(min(i + ROWS_AHEAD, len(later) - 1))], column))
            marked[i] = 2 * np.int64(some[i]) + is_right[shards.bytes[some[i], np.uint32(column)]]
        coming = marked[0]
        for i in range(len(some)):
            mark, coming = (
                coming,
                marked[i + 1],
            )  # read ahead of the stores, which loads may wait for
            rows[np.uint64(n_left)] = right[np.uint64(n_right)] = mark >> 1
            n_left, n_right = n_left + 1 - (mark & 1), n_right + (mark & 1)
        taken = right[before[1] : n_right] if side else rows[before[0] : n_left]
        if side >= 0 and len(taken):
            count = _gather(shards, tray, taken, count)
    tail = rows[n_left:]
    for i in range(n_right):
        tail[i] = right[i]
    return n_left, count


@subroutine
def visit(shards: Shards, tray: Tray, request: Ints, is_right: Ints, first: int, step: int) -> None:
    """In every `step`-th shard, divide a node's rows and add one child's to the tray.

    The request is (node, left child, column, the side to add or −1). Node −1 asks for the root.
    """
    node, left, ranges, count = request[0], request[1], shards.ranges, 0
    for shard in range(first, ranges.shape[1], step):
        if node < 0:
            start, end = shard * SHARD_ROWS, min((shard + 1) * SHARD_ROWS, len(shards.rows))
            ranges[0, shard, 0], ranges[0, shard, 1] = start, end
            for at in range(start, end, CHUNK):
                rows = shards.rows[at : min(at + CHUNK, end)]
                for i in range(len(rows)):
                    rows[i] = at + i
                count = _gather(shards, tray, rows, count)
            continue
        start, end = ranges[node, shard, 0], ranges[node, shard, 1]
        rows = shards.rows[start:end]
        n_left, count = _divide(shards, tray, rows, request[2], is_right, request[3], count)
        ranges[left, shard, 0], ranges[left, shard, 1] = start, start + n_left
        ranges[left + 1, shard, 0], ranges[left + 1, shard, 1] = start + n_left, end
    _gather(shards, tray, shards.rows[:0], count)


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
            own, sums = histogram[starts[j] : starts[j + 1]], trays[t, 2 * BYTE * j :]
            for k in range(len(own)):
                own[k], sums[k] = sums[k] + (own[k] if t else 0), 0


@kernel
def sum_leaves(shards: Shards, nodes: Ints, shard: int, leaves: Ints, sums: Floats) -> None:
    """Write the leaf of each row of a shard, and add its exact pair to that leaf's sums."""
    for leaf, node in enumerate(nodes):
        for row in shards.rows[shards.ranges[node, shard, 0] : shards.ranges[node, shard, 1]]:
            leaves[row] = leaf
    start = shard * SHARD_ROWS
    own, pairs = leaves[start : start + SHARD_ROWS], shards.pairs[start:]
    coming = own[0]
    for i in range(len(own)):
        at, coming = (coming, 0), own[np.uint64(min(i + 1, len(own) - 1))]
        store(sums, at, load(sums, at, 2) + load(pairs, (i, 0), 2))


@kernel
def add_steps(leaves: Ints, steps: Floats, raw: Floats) -> None:
    """Add each row's leaf's step to its raw output."""
    for i in range(len(leaves)):
        raw[i] += steps[leaves[i]]
