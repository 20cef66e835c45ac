"""Dividing a node's rows, and tallying one child's.

Rows lie in *shards* that never mix. Each keeps its own order of rows, and its own range of each
node, so dividing a node needs no agreement between threads. Of n threads, each takes every n-th.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.histograms import (
    CHUNK,
    MOST_PACKED,
    ROOM,
    STRIDE,
    Source,
    add_rows,
    add_wide_columns,
    collect,
    row_of,
    write_entries,
)
from fastml_kernels.data.binning import WORD
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import CAN_COMPRESS, append, lanes, load, store

# Smaller shards share out more evenly, but each costs a little in every node.
FEWEST_ROWS, MOST_ROWS, WANTED_SHARDS = 2**11, 2**15, 8
# The first so many bytes that splits test are copied out as columns, which are far quicker to read.
MOST_COPIED = 32
# A request is (node, its left child, the byte to test, the side to tally or −1). In place of a node
# it may ask to tally the ROOT, or to sum the LEAVES among as many nodes as its second number.
NODE, LEFT, TESTED, SIDE = range(4)
ROOT, LEAVES = -1, -2


class Shards(NamedTuple):
    """Where each node's rows are."""

    bytes: Ints  # the same memory as the source's words
    size: int
    entries: Ints
    leaves: Ints  # each row's node, once the tree is grown
    copies: Ints  # (shards, copies, size)
    copied: Ints  # (shards, copies): which byte each is, or −1
    ranges: Ints  # (shards, nodes, 2)
    sums: Floats  # (shards, 2 × nodes): of a leaf's exact pairs


class Desks(NamedTuple):
    """A line of each for every thread."""

    trays: Ints
    tallies: Ints  # its part of the histogram
    rooms: Ints
    right: Ints


def new_shards(data: Ints) -> Shards:
    """Return the shards of binned rows, with room for no node."""
    size = min(MOST_ROWS, max(FEWEST_ROWS, -(-len(data) // WANTED_SHARDS)))
    entries, leaves = np.empty(len(data), int), np.empty(len(data), np.uint32)
    n = -(-len(data) // size)
    copied = np.full((n, min(MOST_COPIED, data.shape[1])), -1)
    copies, ranges = np.empty((*copied.shape, size), np.uint8), np.empty((n, 0, 2), int)
    return Shards(data, size, entries, leaves, copies, copied, ranges, np.empty((n, 0)))


def new_desks(shards: Shards, n_sums: int, n_threads: int) -> Desks:
    """Return empty desks, for histograms of so many numbers. No two share a cache line."""
    lengths = 2 * STRIDE * shards.bytes.shape[1], n_sums, 2 * ROOM, shards.size + 8
    desks = Desks(*(aligned_empty((n_threads, n + -n % 16), np.int64) for n in lengths))
    desks.trays[:] = 0
    return desks


def with_room(shards: Shards, n_nodes: int) -> Shards:
    """Return the shards with room for more nodes."""
    ranges = np.pad(shards.ranges, ((0, 0), (0, n_nodes - shards.ranges.shape[1]), (0, 0)))
    return shards._replace(ranges=ranges, sums=np.empty((len(ranges), 2 * n_nodes)))


@inline
def _column(shards: Shards, shard: int, byte: int) -> tuple[Ints, int]:
    """Return a line that has this byte of the shard's rows at every so many places."""
    line, width = shards.bytes[shard * shards.size :].reshape(-1)[byte:], shards.bytes.shape[1]
    copied, copies = shards.copied[shard], shards.copies[shard]
    for place in range(len(copied)):
        if copied[place] < 0:
            copied[place], copy = byte, copies[place]
            for i in range(min(shards.size, len(shards.entries) - shard * shards.size)):
                copy[i] = line[np.uint64(i * width)]
        if copied[place] == byte:
            return copies[place], 1
    return line, width


@inline
def _divide(
    entries: Ints, first_row: int, line: Ints, step: int, is_right: Ints, marks: Ints, right: Ints
) -> int:
    """Put the left entries first, and count them."""
    n_left, n_right, width = 0, 0, lanes(entries)
    for first in range(0, len(entries), CHUNK):
        some = entries[first : first + CHUNK]
        for i in range(len(some)):
            marks[i] = is_right[line[np.uint64((row_of(some[i]) - first_row) * step)]]
        n_whole = len(some) // width * width if CAN_COMPRESS else 0
        for i in range(0, n_whole, width):
            vector, sides = load(some, i, width), load(marks, i, width)
            n_left = append(entries, n_left, vector, sides == 0)
            n_right = append(right, n_right, vector, sides > 0)
        coming = marks[n_whole]
        for i in range(n_whole, len(some)):
            mark, coming = coming, marks[np.uint64(i + 1)]  # ahead of the stores
            entries[np.uint64(n_left)] = right[np.uint64(n_right)] = some[np.uint64(i)]
            n_left, n_right = n_left + 1 - mark, n_right + mark
    tail = entries[n_left:]
    for i in range(n_right):
        tail[i] = right[i]
    return n_left


@inline
def _sum_leaves(source: Source, shards: Shards, nodes: Any, shard: int, sums: Floats) -> None:
    for node in range(len(nodes)):
        start, end = shards.ranges[shard, node, 0], shards.ranges[shard, node, 1]
        for entry in shards.entries[start : start if nodes[node].left else end]:
            shards.leaves[np.uint64(row_of(entry))] = node
        sums[2 * node] = sums[2 * node + 1] = 0
    start = shard * shards.size
    own, pairs = shards.leaves[start : start + shards.size], source.pairs[2 * start :]
    coming = own[0]
    for i in range(len(own)):
        at, coming = 2 * np.int64(coming), own[np.uint64(min(i + 1, len(own) - 1))]
        store(sums, at, load(sums, at, 2) + load(pairs, 2 * i, 2))


@subroutine
def visit(source: Source, shards: Shards, desks: Desks, tree: Any, part: int, n_parts: int) -> None:
    """Do one part of the tree's request."""
    node, left, side = tree.request[NODE], tree.request[LEFT], tree.request[SIDE]
    tray, tally, room, n_held = desks.trays[part], desks.tallies[part], desks.rooms[part], 0
    n_words, n_wide = source.words.shape[1], len(source.bundles.wide_columns)
    for k in range(len(tally) if side >= 0 else 0):
        tally[k] = 0
    for shard in range(part, len(shards.ranges), n_parts):
        ranges, first_row = shards.ranges[shard], shard * shards.size
        if node == LEAVES:
            _sum_leaves(source, shards, tree.nodes[:left], shard, shards.sums[shard])
            continue
        if node == ROOT:
            ranges[0, 0] = first_row
            ranges[0, 1] = min(first_row + shards.size, len(shards.entries))
            write_entries(source, first_row, shards.entries[first_row : ranges[0, 1]])
        else:
            start, end = ranges[node, 0], ranges[node, 1]
            entries, right = shards.entries[start:end], desks.right[part]
            byte, is_right = tree.request[TESTED], tree.is_right
            if byte // WORD < n_words - n_wide:
                line, step = _column(shards, shard, byte)
                middle = start + _divide(entries, first_row, line, step, is_right, room, right)
            else:
                words = source.words[first_row:].reshape(-1)[byte // WORD :]
                middle = start + _divide(entries, first_row, words, n_words, is_right, room, right)
            ranges[left, 0], ranges[left, 1] = start, middle
            ranges[left + 1, 0], ranges[left + 1, 1] = middle, end
        if side < 0:
            continue
        taken = shards.entries[ranges[left + side, 0] : ranges[left + side, 1]]
        for first in range(0, len(taken), CHUNK):
            some, upcoming = taken[first : first + CHUNK], taken[first + CHUNK :]
            if source.is_packed and n_held + len(some) > MOST_PACKED:
                collect(source, tray, tally)
                n_held = 0
            add_rows(source, tray, some, upcoming, room)
            if n_wide:
                add_wide_columns(source, some, room, tally)
            n_held += len(some)
    if n_held:
        collect(source, tray, tally)


@kernel
def add_steps(leaves: Ints, steps: Floats, raw: Floats) -> None:
    """Add each row's leaf's step to its raw output."""
    for i in range(len(leaves)):
        raw[i] += steps[leaves[i]]
