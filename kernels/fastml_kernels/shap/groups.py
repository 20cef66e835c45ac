"""Rows grouped by the features whose conditions they fail, at each edge of a path.

A group's *pattern* has a bit for each slot that its rows fail, in as many words as that takes. At a
split, a row's *key* is 2·(its group) + (the side that it takes). Only that is computed for each
row: the children's groups and patterns follow from the keys that occur.

A group is *dropped* once it cannot count at any leaf below. Its rows then have the group number
`n_groups`, one past the last.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import (
    add_at,
    bits,
    convert,
    count_bits,
    highest_bit,
    lane_numbers,
    lane_sum,
    load,
    store,
    take,
    zeros,
)
from fastml_kernels.shap.branches import ROW_MULTIPLE, Columns, Gate, route_rows
from fastml_kernels.shap.layout import LEFT, RIGHT, ROOT_EDGE, Layout, edge_to
from fastml_kernels.tree.branch_free import add_if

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
    n_keys: Ints  # (1,)
    ones: Floats
    sides: Floats
    counters: Floats  # zeros between splits
    occurring_keys: Ints
    key_sizes: Floats
    hash_table: Ints
    kept: Ints  # a bit for each group
    new_numbers: Ints  # of each group, when others are dropped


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
    capacity = round_up(max_groups(layout, n_rows) + 1, LANES)  # with a candidate, or dropped
    groups = Groups(
        columns=columns,
        start=rows.start,
        n_rows=n_rows,
        keys=aligned_empty((layout.n_levels + 1, n_padded), np.int32),
        group_of_key=np.empty((layout.n_edges, 2 * capacity), np.int32),
        n_groups=np.ones(layout.n_edges, np.int64),
        patterns=aligned_empty((layout.n_edges, _n_words(layout), capacity), np.int64),
        sizes=np.empty((layout.n_edges, capacity)),
        n_keys=np.empty(1, np.int64),
        ones=np.ones(n_padded),
        sides=np.empty(n_padded),
        counters=np.zeros(2 * capacity * N_COUNTERS),
        occurring_keys=np.empty(2 * capacity, np.int32),
        key_sizes=np.empty(2 * capacity),
        hash_table=np.empty(16 * capacity, np.int32),
        kept=np.empty(1 + capacity // WORD_BITS, np.int64),
        new_numbers=np.empty(capacity, np.int32),
    )
    groups.keys[0] = groups.group_of_key[ROOT_EDGE, 0] = groups.patterns[ROOT_EDGE] = 0
    return groups


@inline
def _copy_pattern(source: Ints, group: Any, target: Ints, place: Any) -> None:
    """Copy a pattern. The first word stands outside the loop, since most have no other."""
    target[0, np.uint64(place)] = source[0, np.uint64(group)]
    for word in range(1, len(source)):
        target[word, np.uint64(place)] = source[word, np.uint64(group)]


@inline
def has_slot(patterns: Ints, group: Any, slot: int) -> bool:
    """Return whether a group fails a slot, given one edge's (n_words, n_groups) patterns."""
    return (patterns[slot // WORD_BITS, group] >> (slot % WORD_BITS)) & 1 == 1


@inline
def disjoint_groups(own: Ints, group: int, others: Ints, first: int, n_others: int) -> int:
    """Return a bit for each of the 64 other patterns from `first` on that misses a group's."""
    n_candidates = min(WORD_BITS, n_others - first)
    disjoint = -1 if n_candidates == WORD_BITS else (1 << n_candidates) - 1
    for word in range(len(own)):
        pattern = own[word, group]
        in_word = 0
        for k in range(0, n_candidates, LANES):
            in_word |= bits((load(others, (word, first + k), LANES) & pattern) == 0) << k
        disjoint &= in_word
    return disjoint


@inline
def find_keys(groups: Groups, layout: Layout, split: Any) -> None:
    """Write each row's key at a split, and list the keys that occur with their sizes."""
    gate = Gate(groups.ones, 1.0, float(LEFT), float(RIGHT))
    route_rows(layout, split, groups.columns, groups.start, gate, groups.sides)
    level, counters = split.level, groups.counters
    group_of_key = groups.group_of_key[split.edge]
    one = zeros(counters, 1) + 1
    for i in range(0, groups.n_rows, LANES):
        group = take(group_of_key, load(groups.keys, (level, i), LANES))
        keys = group + group + convert(load(groups.sides, i, LANES), group)
        store(groups.keys, (level + 1, i), keys)
        places = keys * N_COUNTERS + (lane_numbers(keys) & (N_COUNTERS - 1))
        add_at(counters, places, one, groups.n_rows - i)
    first_dropped = 2 * groups.n_groups[split.edge]
    n_keys = 0
    for key in range(first_dropped):
        size = lane_sum(load(counters, key * N_COUNTERS, N_COUNTERS))
        groups.occurring_keys[np.uint64(n_keys)] = key
        groups.key_sizes[np.uint64(n_keys)] = size
        n_keys += size > 0
    groups.n_keys[0] = n_keys
    for place in range((first_dropped + 2) * N_COUNTERS):
        counters[place] = 0


@inline
def _find_or_add(patterns: Ints, candidate: int, hash_table: Ints, hash_bits: int) -> int:
    """Return the first group that has the candidate's pattern, which may be the candidate."""
    code = patterns[0, np.uint64(candidate)] * HASH_MULTIPLIER
    for word in range(1, len(patterns)):
        code = (code + patterns[word, np.uint64(candidate)]) * HASH_MULTIPLIER
    place = code >> (WORD_BITS - hash_bits)
    while True:
        place &= (1 << hash_bits) - 1
        group = np.int64(hash_table[np.uint64(place)])
        group = add_if(group, candidate - EMPTY, group == EMPTY)
        hash_table[np.uint64(place)] = group
        difference = patterns[0, np.uint64(group)] ^ patterns[0, np.uint64(candidate)]
        for word in range(1, len(patterns)):
            difference |= patterns[word, np.uint64(group)] ^ patterns[word, np.uint64(candidate)]
        if difference == 0:
            return group
        place += 1


@inline
def _set_n_groups(groups: Groups, split: Any, edge: int, n_groups: int) -> None:
    """Set the number of a child's groups, which the rows that are dropped already then take."""
    groups.n_groups[edge] = n_groups
    for side in (LEFT, RIGHT):
        groups.group_of_key[edge, 2 * groups.n_groups[split.edge] + side] = n_groups


@inline
def regroup(groups: Groups, split: Any, side: int) -> None:
    """Write one child's groups. They can merge only if the path has tested the feature before."""
    edge = edge_to(split.level, side)
    inherited, patterns = groups.patterns[split.edge], groups.patterns[edge]
    sizes, group_of_key, n_keys = groups.sizes[edge], groups.group_of_key[edge], groups.n_keys[0]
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
        _copy_pattern(inherited, key >> 1, patterns, candidate)
        patterns[own_word, candidate] |= ((key & 1) ^ side) << own_bit
        sizes[candidate] = 0
        group = n_groups
        if may_merge:
            group = _find_or_add(patterns, n_groups, groups.hash_table, hash_bits)
        sizes[np.uint64(group)] += groups.key_sizes[k]
        group_of_key[np.uint64(key)] = group
        n_groups += group == n_groups
    _set_n_groups(groups, split, edge, n_groups)


@inline
def _keep(groups: Groups, split: Any, edge: int) -> None:
    """Drop the groups of an edge that are not in `groups.kept`. The others keep their order."""
    patterns, sizes, group_of_key = (
        groups.patterns[edge],
        groups.sizes[edge],
        groups.group_of_key[edge],
    )
    n_before = groups.n_groups[edge]
    n_kept = 0
    for first in range(0, n_before, WORD_BITS):
        n_kept += count_bits(groups.kept[first // WORD_BITS])
    if n_kept == n_before:
        return
    number = 0
    for group in range(n_before):
        is_kept = (groups.kept[group // WORD_BITS] >> (group % WORD_BITS)) & 1
        groups.new_numbers[group] = add_if(n_kept, number - n_kept, is_kept)
        sizes[np.uint64(number)] = sizes[group]
        _copy_pattern(patterns, group, patterns, number)
        number += is_kept
    for k in range(groups.n_keys[0]):
        key = np.uint32(groups.occurring_keys[k])
        group_of_key[key] = groups.new_numbers[np.uint32(group_of_key[key])]
    _set_n_groups(groups, split, edge, n_kept)


@inline
def drop_unpaired(rows: Groups, others: Groups, split: Any, edge: int) -> None:
    """Drop the groups, of both sets of rows, whose pattern meets every pattern of the other set."""
    n_others = others.n_groups[edge]
    for groups in (rows, others):
        for word in range(1 + groups.n_groups[edge] // WORD_BITS):
            groups.kept[word] = 0
    own, patterns = rows.patterns[edge], others.patterns[edge]
    for group in range(rows.n_groups[edge]):
        any_partners = 0
        for first in range(0, n_others, WORD_BITS):
            partners = disjoint_groups(own, group, patterns, first, n_others)
            others.kept[first // WORD_BITS] |= partners
            any_partners |= partners
        rows.kept[group // WORD_BITS] |= (any_partners != 0) << (group % WORD_BITS)
    for groups in (rows, others):
        _keep(groups, split, edge)
