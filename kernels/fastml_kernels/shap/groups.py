"""Rows grouped by the features whose conditions they fail, at each edge of a path.

A group's *pattern* has a bit for each slot that its rows fail, in as many words as that takes. At a
split, a row's *key* is 2·(its group) + (the side that it takes). Only that is computed for each
row: the children's groups and patterns follow from the keys that occur.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    add_at,
    convert,
    highest_bit,
    lane_numbers,
    lane_sum,
    load,
    store,
    take,
    zeros,
)
from fastml_kernels.shap.branches import ROW_MULTIPLE, Columns, divide_rows
from fastml_kernels.shap.layout import LEFT, RIGHT, ROOT_EDGE, Layout, edge_to

WORD_BITS = 64
LANES = 8
# Each key has this many counters, so that a run of equal keys does not wait on one.
N_COUNTERS = 4
# 2⁶⁴ over the golden ratio, as an int64. A product's high bits depend on all of the pattern.
HASH_MULTIPLIER = -0x61C8864680B583EB
EMPTY = -1


class Groups(NamedTuple):
    """The groups of `n_rows` rows of `columns`, from `start` on. `new_groups` gives the shapes."""

    columns: Columns
    start: int
    n_rows: int
    keys: Ints  # row l + 1 has each row's key at the split of level l
    group_of_key: Ints  # for each edge
    n_groups: Ints  # for each edge
    patterns: Ints  # for each edge, word and group
    sizes: Floats  # for each edge and group: the number of rows
    # Workspaces for one split.
    ones: Floats
    sides: Floats
    counters: Floats  # zeros between splits
    occurring_keys: Ints
    key_sizes: Floats
    hash_table: Ints


def max_groups(layout: Layout, n_rows: int) -> int:
    """Return the most groups that so many rows may form."""
    return min(n_rows, int(2**layout.n_slots))


def _n_words(layout: Layout) -> int:
    return -(-layout.n_slots // WORD_BITS)


def bytes_per_row(layout: Layout) -> int:
    """Return about the memory that a row takes in a group of its own, with its columns."""
    return 8 * (layout.n_edges * (_n_words(layout) + 3) + len(layout.features) + 2 * layout.n_slots)


def new_groups(layout: Layout, columns: Columns, rows: slice) -> Groups:
    """Return some rows at a root, where they are one group and fail nothing."""
    n_rows = rows.stop - rows.start
    n_padded = round_up(n_rows, ROW_MULTIPLE)
    capacity = round_up(max_groups(layout, n_rows) + 1, LANES)  # a candidate takes the last
    groups = Groups(
        columns=columns,
        start=rows.start,
        n_rows=n_rows,
        keys=aligned_empty((layout.n_levels + 1, n_padded), np.int32),
        group_of_key=np.empty((layout.n_edges, 2 * capacity), np.int32),
        n_groups=np.ones(layout.n_edges, np.int64),
        patterns=aligned_empty((layout.n_edges, _n_words(layout), capacity), np.int64),
        sizes=np.empty((layout.n_edges, capacity)),
        ones=np.ones(n_padded),
        sides=aligned_empty((2, n_padded), float),
        counters=np.zeros(2 * capacity * N_COUNTERS),
        occurring_keys=np.empty(2 * capacity, np.int32),
        key_sizes=np.empty(2 * capacity),
        hash_table=np.empty(16 * capacity, np.int32),
    )
    groups.keys[0] = groups.group_of_key[ROOT_EDGE, 0] = groups.patterns[ROOT_EDGE] = 0
    return groups


@inline
def has_slot(patterns: Ints, group: Any, slot: int) -> bool:
    """Return whether a group fails a slot, given one edge's (n_words, n_groups) patterns."""
    return (patterns[slot // WORD_BITS, group] >> (slot % WORD_BITS)) & 1 == 1


@inline
def _find_keys(groups: Groups, split: Any) -> int:
    """Write each row's key, and the keys that occur with their sizes. Return their number."""
    level, counters = split.level, groups.counters
    group_of_key = groups.group_of_key[split.edge]
    one = zeros(counters, 1) + 1
    for i in range(0, groups.n_rows, LANES):
        group = take(group_of_key, load(groups.keys, (level, i), LANES))
        keys = group + group + convert(load(groups.sides, (RIGHT, i), LANES), group)
        store(groups.keys, (level + 1, i), keys)
        places = keys * N_COUNTERS + (lane_numbers(keys) & (N_COUNTERS - 1))
        add_at(counters, places, one, groups.n_rows - i)
    n_keys = 0
    for key in range(2 * groups.n_groups[split.edge]):
        size = lane_sum(load(counters, key * N_COUNTERS, N_COUNTERS))
        store(counters, key * N_COUNTERS, zeros(counters, N_COUNTERS))
        groups.occurring_keys[np.uint64(n_keys)] = key
        groups.key_sizes[np.uint64(n_keys)] = size
        n_keys += size > 0
    return n_keys


@inline
def _find_or_add(patterns: Ints, candidate: int, hash_table: Ints, hash_bits: int) -> int:
    """Return the first group that has the candidate's pattern, which may be the candidate."""
    code = 0
    for word in range(len(patterns)):
        code = (code + patterns[word, np.uint64(candidate)]) * HASH_MULTIPLIER
    place = code >> (WORD_BITS - hash_bits)
    while True:
        place &= (1 << hash_bits) - 1
        group = hash_table[np.uint64(place)]
        if group == EMPTY:
            hash_table[np.uint64(place)] = candidate
            return candidate
        difference = 0
        for word in range(len(patterns)):
            difference |= patterns[word, np.uint32(group)] ^ patterns[word, np.uint64(candidate)]
        if difference == 0:
            return np.int64(group)
        place += 1


@inline
def _regroup(groups: Groups, split: Any, side: int, n_keys: int) -> None:
    """Write one child's groups. They can merge only if the path has tested the feature before."""
    edge = edge_to(split.level, side)
    inherited, patterns = groups.patterns[split.edge], groups.patterns[edge]
    sizes = groups.sizes[edge]
    own_word, own_bit = np.uint64(split.slot // WORD_BITS), split.slot % WORD_BITS
    may_merge = split.feature_edge != ROOT_EDGE
    hash_bits = highest_bit(n_keys) + 3
    if may_merge:
        for place in range(1 << hash_bits):
            groups.hash_table[place] = EMPTY
    n_groups = 0
    for k in range(n_keys):
        key = np.int64(groups.occurring_keys[k])
        candidate = np.uint64(n_groups)
        for word in range(len(patterns)):
            patterns[word, candidate] = inherited[word, np.uint64(key >> 1)]
        patterns[own_word, candidate] |= ((key & 1) ^ side) << own_bit
        sizes[candidate] = 0
        group = n_groups
        if may_merge:
            group = _find_or_add(patterns, n_groups, groups.hash_table, hash_bits)
        sizes[np.uint64(group)] += groups.key_sizes[k]
        groups.group_of_key[edge, np.uint64(key)] = group
        n_groups += group == n_groups
    groups.n_groups[edge] = n_groups


@subroutine
def refine(groups: Groups, layout: Layout, split: Any) -> None:
    """Write the groups at both edges of a split, from those at the edge above it."""
    left, right = groups.sides[LEFT], groups.sides[RIGHT]
    divide_rows(layout, split, groups.columns, groups.start, groups.ones, left, right)
    n_keys = _find_keys(groups, split)
    for side in (LEFT, RIGHT):
        _regroup(groups, split, side, n_keys)
