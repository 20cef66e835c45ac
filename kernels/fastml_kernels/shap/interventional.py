"""Interventional TreeSHAP: the mean, over background rows b, of the SHAP values of x against b.

A row's *pattern* at a node is the set of the path's features whose conditions it fails. A mixture
of x and b reaches a leaf if it takes from x the set A that b fails, and from b the set C that x
fails. So the leaf counts only if A and C are disjoint. Then, with a = |A| and c = |C|,

    φⱼ = value·β(a − 1, c) for j in A        φⱼ = −value·β(a, c − 1) for j in C,

where β(a, c) = a!·c! / (a + c + 1)!. Rows of equal pattern form a *group*, and each split refines
its parent's groups. At a leaf, only the groups of the two sets of rows are paired, which gives a
table with a line for each group of x. With at most d features on a path there are at most 2ᵈ
groups, so the work grows with the sum of the numbers of rows, and not with their product. A
group with no partner at a split has none below it, so a few rows visit only a part of a tree.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    count_bits,
    full_like,
    lane_numbers,
    load,
    lowest_bit,
    store,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans
from fastml_kernels.shap.branches import ROW_MULTIPLE, Columns, columns_of
from fastml_kernels.shap.groups import (
    LANES,
    WORD_BITS,
    Groups,
    bytes_per_row,
    disjoint_groups,
    drop_unpaired,
    find_keys,
    has_slot,
    max_groups,
    new_groups,
    regroup,
)
from fastml_kernels.shap.layout import LEFT, RIGHT, ROOT_EDGE, Layout, edge_to, next_level

# The most rows that are explained together. More share the grouping of the background.
MAX_ROWS = 2**13
# The memory for the groups of a block of rows, and again for a block of the background.
WORKSPACE_BYTES = 2**24
# The multiply-adds that one row at one split is worth, and one vector of one pair of groups.
ROW_COST, PAIR_COST = 20, 4
NO_SLOT = -1


class _Workspace(NamedTuple):
    path: Ints  # (n_levels,): the index of each split
    slot_columns: Ints  # (n_slots,): the column of each slot's feature
    beta: Floats  # (n_slots + 1, n_slots + 1)
    n_failed: Ints  # for each group of the background: the size of its pattern
    partners: Ints  # the groups of the background that count for one group of x
    partner_weights: Floats
    table: Floats  # (the groups of x, padded slots)
    slot_sums: Floats  # (rows, padded slots): φ by slot, from the leaves since it was taken
    expected: Floats  # (1,): the weighted sum of the background's outputs


@inline
def _pattern_size(patterns: Ints, group: int) -> int:
    size = count_bits(patterns[0, np.uint64(group)])
    for word in range(1, len(patterns)):
        size += count_bits(patterns[word, np.uint64(group)])
    return size


@inline
def _slot_mask(patterns: Ints, group: int, first: int) -> Vector:
    """Return whether a group's pattern has each of the `LANES` slots from `first` on."""
    word = patterns[first // WORD_BITS, np.uint64(group)] >> (first % WORD_BITS)
    words = full_like(zeros(patterns, LANES), word)
    powers = full_like(words, 1) << convert(lane_numbers(words), words)
    return (words & powers) == powers


@inline
def _find_partners(own: Ints, group: int, others: Ints, n_others: int, partners: Ints) -> int:
    """List the other patterns that are disjoint from one of its own, and return their number."""
    n_partners = 0
    for first in range(0, n_others, WORD_BITS):
        disjoint = disjoint_groups(own, group, others, first, n_others)
        while disjoint:
            partners[n_partners] = first + lowest_bit(disjoint)
            n_partners += 1
            disjoint &= disjoint - 1
    return n_partners


@inline
def _fill_table(
    rows: Groups,
    background: Groups,
    edge: int,
    n_slots: int,
    value: float,
    given_slot: int,
    work: _Workspace,
) -> None:
    """Write a leaf's φ for each group of x, summed over the background, to `work.table`.

    With a `given_slot`, write twice the interaction values with it: φ of the other features when
    that one comes from x, less their φ when it comes from b. Its own item then means nothing.
    """
    own, others = rows.patterns[edge], background.patterns[edge]
    n_others = background.n_groups[edge]
    for group in range(rows.n_groups[edge]):
        n_own = _pattern_size(own, group)
        n_partners = _find_partners(own, group, others, n_others, work.partners)
        loss = 0.0
        for k in range(n_partners):
            partner = np.uint64(work.partners[k])
            a, c = work.n_failed[partner], n_own
            weight = value * background.sizes[edge, partner]
            if given_slot != NO_SLOT:
                if has_slot(others, partner, given_slot):
                    a -= 1
                elif has_slot(own, group, given_slot):
                    c -= 1
                    weight = -weight
                else:
                    weight = 0.0
            # If A or C is empty, no slot takes its weight.
            work.partner_weights[k] = weight * work.beta[np.uint64(max(0, a - 1)), np.uint64(c)]
            loss += weight * work.beta[np.uint64(a), np.uint64(max(0, c - 1))]
        for first in range(0, n_slots, LANES):
            nothing = zeros(work.table, LANES)
            phi = where(_slot_mask(own, group, first), -loss, nothing)
            for k in range(n_partners):
                mask = _slot_mask(others, work.partners[k], first)
                phi += where(mask, work.partner_weights[k], nothing)
            store(work.table, (group, first), phi)
    for first in range(0, n_slots, LANES):  # for the dropped rows
        store(work.table, (rows.n_groups[edge], first), zeros(work.table, LANES))


@inline
def _add_leaf(
    rows: Groups,
    background: Groups,
    split: Any,
    side: int,
    value: float,
    work: _Workspace,
    out: Floats,
) -> None:
    """Add a leaf's part to `work.slot_sums`, `work.expected` and the interactions in `out`."""
    edge = edge_to(split.level, side)
    for group in range(background.n_groups[edge]):
        work.n_failed[group] = _pattern_size(background.patterns[edge], group)
        if work.n_failed[group] == 0:
            work.expected[0] += value * background.sizes[edge, group]
    keys, group_of_key = rows.keys[split.level + 1], rows.group_of_key[edge]
    for given in range(NO_SLOT, split.n_slots if len(out) > 1 else 0):
        n_slots = split.n_slots if given == NO_SLOT else given  # each pair is taken once
        _fill_table(rows, background, edge, n_slots, value, given, work)
        if given == NO_SLOT:
            for first in range(0, n_slots, LANES):
                for i in range(rows.n_rows):
                    line = np.uint32(group_of_key[np.uint32(keys[i])])
                    before = load(work.slot_sums, (i, first), LANES)
                    phi = load(work.table, (line, first), LANES)
                    store(work.slot_sums, (i, first), before + phi)
        else:
            for slot in range(n_slots):
                sums = out[1 + work.slot_columns[given], work.slot_columns[slot], rows.start :]
                for i in range(rows.n_rows):
                    sums[i] += work.table[np.uint32(group_of_key[np.uint32(keys[i])]), slot]


@kernel
def _explain_splits(
    layout: Layout,
    first: int,
    stop: int,
    rows: Groups,
    background: Groups,
    weight: float,
    work: _Workspace,
    out: Floats,
) -> None:
    """Go on through `layout.splits[first:stop]`. Each row of the background has this weight."""
    splits = layout.splits
    for index in range(first, stop):
        split = splits[index]
        work.path[split.level] = index
        work.slot_columns[split.slot] = split.column
        is_reached = rows.n_groups[split.edge] > 0
        if is_reached:
            for groups in (rows, background):
                find_keys(groups, layout, split)
        for side in (LEFT, RIGHT):
            edge = edge_to(split.level, side)
            is_leaf = split.left_is_leaf if side == LEFT else split.right_is_leaf
            value = split.left_value if side == LEFT else split.right_value
            if not is_reached or (is_leaf and value == 0):
                rows.n_groups[edge] = 0
                continue
            for groups in (rows, background):
                regroup(groups, split, side)
            if is_leaf:
                _add_leaf(rows, background, split, side, weight * value, work, out)
            else:
                drop_unpaired(rows, background, split, edge)

        for level in range(split.level, next_level(splits, index) - 1, -1):
            finished = splits[work.path[level]]
            frees_slot = finished.feature_edge == ROOT_EDGE
            if frees_slot and rows.n_groups[finished.edge] > 0:
                phi, slot = out[0, finished.column, rows.start :], np.uint64(finished.slot)
                for i in range(rows.n_rows):
                    phi[i] += work.slot_sums[i, slot]
                    work.slot_sums[i, slot] = 0


def _beta(size: int) -> Floats:
    """Return β(a, c) for a and c below `size`, by β(a, c) = β(a, c − 1)·c / (a + c + 1)."""
    a, c = np.arange(size)[:, None], np.arange(size)
    with np.errstate(under="ignore"):
        return np.cumprod(np.maximum(1, c) / (a + c + 1), axis=1)


def _workspace(layout: Layout, n_rows: int, n_background: int) -> _Workspace:
    n_partners = max_groups(layout, n_background)
    padded_slots = round_up(layout.n_slots, LANES)
    slot_sums = aligned_empty((n_rows, padded_slots), float)
    slot_sums[:] = 0
    return _Workspace(
        path=np.empty(layout.n_levels, np.int64),
        slot_columns=np.empty(layout.n_slots, np.int64),
        beta=_beta(layout.n_slots + 1),
        n_failed=np.empty(n_partners, np.int64),
        partners=np.empty(n_partners, np.int64),
        partner_weights=np.empty(n_partners),
        table=aligned_empty((max_groups(layout, n_rows) + 1, padded_slots), float),
        slot_sums=slot_sums,
        expected=np.zeros(1),
    )


def add_interventional(layout: Layout, columns: Columns, background: Matrix, out: Floats) -> float:
    """Add to `out` as `add_path_dependent` does, and return the splits' mean on the background.

    The blocks of the background do not depend on the rows, so neither do a row's bits.
    """
    n_rows, n_background = columns.values.shape[1], background.shape[0]
    n_tables = layout.n_slots if len(out) > 1 else 1
    n_vectors = n_tables * -(-layout.n_slots // LANES)
    block_size = round_up(1 + WORKSPACE_BYTES // bytes_per_row(layout), ROW_MULTIPLE)
    partner_cost = PAIR_COST * n_vectors * max_groups(layout, min(MAX_ROWS, block_size))
    weight = 1 / n_background
    expected = 0.0
    for chosen in spans(n_background, min(block_size, WORK_PER_CALL // partner_cost)):
        n_chosen = chosen.stop - chosen.start
        others = new_groups(layout, columns_of(background[chosen], layout), slice(0, n_chosen))
        for rows in spans(n_rows, block_size):
            own = new_groups(layout, columns, rows)
            work = _workspace(layout, own.n_rows, n_chosen)
            n_pairs = max_groups(layout, own.n_rows) * max_groups(layout, n_chosen)
            cost = ROW_COST * n_chosen + n_vectors * (ROW_COST * own.n_rows + PAIR_COST * n_pairs)
            for some in spans(len(layout.splits), WORK_PER_CALL // cost):
                check_interrupt()
                _explain_splits(layout, some.start, some.stop, own, others, weight, work, out)
        expected += work.expected[0]
    return float(expected)
