"""ID3 and C4.5: one branch for each category, and two for a numeric column.

A row whose value is missing goes down every branch, in shares that follow the weights of the rows
whose values are known (Zhou, 4.4.2). So a node holds rows and their shares.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.thresholds import midpoints
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt
from fastml_kernels.tree.criteria import (
    COUNT,
    NARROW,
    WEIGHT,
    Sums,
    Targets,
    clear,
    new_sums,
    scores,
    summarise,
)
from fastml_kernels.tree.cuts import scan
from fastml_kernels.tree.grower import FIRST_CAPACITY, enlarged, unit_of
from fastml_kernels.tree.grower_records import NODE, Limits, Node
from fastml_kernels.tree.keys import Categories, new_categories, tally
from fastml_kernels.tree.ranks import Encoded
from fastml_kernels.tree.sorting import DIGIT_BITS, PLACE, sort
from fastml_kernels.tree.structure import LEAF, Nodes, level_ties, survivors

# A row with a gap is copied to every branch, and every branch is a line of the printed tree.
MOST_BRANCHES = 1000
WORK_PER_CALL = 2**21
# Shares that add up to a whole number of rows may fall this short of it.
SLIVER = 1e-9
FORK = np.dtype(
    [
        *((name, "f8") for name in ("size", "weight", "cost")),
        *((name, "i8") for name in ("parent", "branch", "depth", "start", "end")),
        *((name, "i8") for name in ("column", "below", "above")),
    ]
)
N_DONE, N_WAITING, NEEDED, N_ROWS_DONE = range(4)


class Choice(NamedTuple):
    """How a column is chosen."""

    min_gain: float = 0.0  # in bits
    by_ratio: bool = False
    above_average: bool = False


class Branching(NamedTuple):
    """A multiway tree. A node's branch is its category's code, or 0 up to the threshold and 1."""

    nodes: Nodes
    branches: Ints
    columns: Ints  # or `LEAF`
    thresholds: Floats  # NaN but on a numeric column


class _Data(NamedTuple):
    ranks: Ints
    missing: Ints
    n_categories: Ints
    targets: Targets
    weights: Floats


class _Room(NamedTuple):
    sums: Sums
    categories: Categories
    trial: Any  # one record of `NODE`
    weights: Floats  # for each row: its weight times its share
    rows: Ints  # the node's, with their shares
    shares: Floats
    known: Ints  # those that have a value in one column, with their shares and ranks
    known_shares: Floats
    line: Ints
    entries: Ints
    spare: Ints
    left: Floats
    merits: Floats  # for each column: its gain in nats, and its intrinsic value
    edges: Ints  # for each column: the rows either side of its threshold


class _Growth(NamedTuple):
    forks: Any  # in preorder
    values: Floats
    waiting: Any  # a stack of forks
    rows: Ints  # theirs, in the same order
    shares: Floats
    counters: Ints


@subroutine
def _sum_up(data: _Data, room: _Room, rows: Ints, shares: Floats, value: Floats) -> None:
    summarise(room.sums, data.targets, room.weights, rows, room.trial[0], value)
    room.sums.total[COUNT] = 0
    for i in range(len(rows)):
        room.sums.heads[i, COUNT] = shares[i]
        room.sums.total[COUNT] += shares[i]


@inline
def _list_known(data: _Data, room: _Room, n: int, column: int) -> int:
    count = 0
    for i in range(n):
        room.known[count], room.known_shares[count] = room.rows[i], room.shares[i]
        room.line[count] = data.ranks[room.rows[i], column]
        count += room.line[count] != data.missing[column]
    return count


@inline
def _information(share: float) -> float:
    return -share * math.log(share) if share > 0 else 0.0


@inline
def _try_categories(room: _Room, limits: Limits, trial: Node, n: int) -> tuple[float, float]:
    """Return weight × gain, and the intrinsic value. Two branches must be large enough."""
    width, gain, intrinsic, n_large = trial.width, -trial.base, 0.0, 0
    for c in range(tally(room.categories, room.sums, width, room.line[:n])):
        branch = room.categories.tallies[c * width : (c + 1) * width]
        gain += scores(room.sums, branch)[0]
        intrinsic += _information(branch[WEIGHT] / trial.weight)
        n_large += (
            branch[COUNT] >= limits.min_rows_leaf and branch[WEIGHT] >= limits.min_weight_leaf
        )
    return gain if n_large > 1 else -np.inf, intrinsic


@inline
def _try_numbers(
    room: _Room, limits: Limits, trial: Node, n: int, edges: Ints
) -> tuple[float, float]:
    """Return the same for the threshold of greatest gain."""
    entries, left, weight = room.entries[:n], room.left[: trial.width], 0.0
    for i in range(n):
        entries[i] = (np.int64(room.line[i]) << 32) + i
    sort(entries, room.spare)
    clear(left, len(left))
    trial.gain, trial.turn = -np.inf, -1
    scan(room.sums, limits, trial, entries, left, 0, 0)
    for i in range(n - 1):
        if entries[i] >> 32 <= trial.low:
            weight += room.sums.heads[entries[i] & PLACE, WEIGHT]
            edges[0], edges[1] = room.known[entries[i] & PLACE], room.known[entries[i + 1] & PLACE]
    return trial.gain, _information(weight / trial.weight) + _information(1 - weight / trial.weight)


@inline
def _choose(merits: Floats, choice: Choice, tolerance: float) -> int:
    """Return the best column, the first of equals, or `LEAF`."""
    total, count, chosen, best = 0.0, 0, LEAF, -np.inf
    for j in range(len(merits)):
        if merits[j, 0] > -np.inf:
            total, count = total + merits[j, 0], count + 1
    least = max(choice.min_gain * math.log(2), total / count if choice.above_average else 0)
    for j in range(len(merits)):
        divisor = merits[j, 1] if choice.by_ratio else 1.0
        if merits[j, 0] + tolerance >= least and (merits[j, 0] - tolerance) / divisor > best:
            chosen, best = j, max(0, merits[j, 0]) / divisor
    return chosen


@inline
def _examine(
    data: _Data, room: _Room, limits: Limits, choice: Choice, fork: Any, value: Floats
) -> None:
    n, trial = fork.end - fork.start, room.trial[0]
    trial.depth = fork.depth
    _sum_up(data, room, room.rows[:n], room.shares, value)
    fork.size, fork.weight, fork.cost = room.sums.total[COUNT], trial.weight, trial.cost
    fork.column, tolerance, is_whole = LEAF, trial.tolerance / trial.weight, True
    if (
        not trial.width
        or fork.depth >= limits.max_depth
        or fork.size + SLIVER < limits.min_rows_split
    ):
        return
    for j in range(len(room.merits)):
        n_known, gain, intrinsic = _list_known(data, room, n, j), -np.inf, 1.0
        if n_known > 1 and not (is_whole and n_known == n):
            _sum_up(data, room, room.known[:n_known], room.known_shares, room.left[: len(value)])
            is_whole = n_known == n
        if n_known > 1 and trial.width:
            if data.n_categories[j]:
                gain, intrinsic = _try_categories(room, limits, trial, n_known)
            else:
                gain, intrinsic = _try_numbers(room, limits, trial, n_known, room.edges[j])
        # Dividing by the whole weight scales the known rows' gain by their share.
        room.merits[j, 0], room.merits[j, 1] = gain / fork.weight, intrinsic
    fork.column = _choose(room.merits, choice, tolerance)
    fork.below, fork.above = room.edges[fork.column, 0], room.edges[fork.column, 1]


@inline
def _branch_out(data: _Data, room: _Room, tree: _Growth, index: int) -> bool:
    """Replace a fork's rows by its children's, the first on top. Return whether there is room."""
    fork, counters = tree.forks[index], tree.counters
    n, column, n_known, known_weight = fork.end - fork.start, fork.column, 0, 0.0
    entries, gaps = room.entries[:n], MOST_BRANCHES
    for i in range(n):
        rank = data.ranks[room.rows[i], column]
        branch = rank - 1 if data.n_categories[column] else rank > data.ranks[fork.below, column]
        if rank != data.missing[column]:
            n_known, known_weight = n_known + 1, known_weight + room.weights[room.rows[i]]
        entries[i] = ((gaps if rank == data.missing[column] else branch) << 32) + i
    sort(entries, room.spare)
    n_children = 1
    for i in range(1, n_known):
        n_children += entries[i] >> 32 != entries[i - 1] >> 32
    counters[NEEDED] = fork.start + n_known + n_children * (n - n_known)
    if counters[NEEDED] > len(tree.rows):
        return False
    end, top = n_known, fork.start
    while end:
        start, weight, child = end, 0.0, tree.waiting[counters[N_WAITING]]
        child.parent, child.branch, child.depth = index, entries[end - 1] >> 32, fork.depth + 1
        child.start = top
        while start and entries[start - 1] >> 32 == child.branch:
            start -= 1
            weight += room.weights[room.rows[entries[start] & PLACE]]
        for k in range(start, end + n - n_known):
            i = entries[k if k < end else k - end + n_known] & PLACE
            share = room.shares[i] * (1 if k < end else weight / known_weight)
            tree.rows[top], tree.shares[top], top = room.rows[i], share, top + 1
        child.end, end = top, start
        counters[N_WAITING] += 1
    return True


@kernel
def _advance(data: _Data, room: _Room, limits: Limits, choice: Choice, tree: _Growth) -> None:
    """Grow for a while, or until some array is too short."""
    counters, work = tree.counters, 0
    while counters[N_WAITING] and work < WORK_PER_CALL and counters[N_DONE] < len(tree.forks):
        if counters[N_WAITING] + MOST_BRANCHES > len(tree.waiting):
            return
        index = counters[N_DONE]
        tree.forks[index] = tree.waiting[counters[N_WAITING] - 1]
        fork = tree.forks[index]
        for i in range(fork.end - fork.start):
            room.rows[i], room.shares[i] = tree.rows[fork.start + i], tree.shares[fork.start + i]
            room.weights[room.rows[i]] = data.weights[room.rows[i]] * room.shares[i]
        _examine(data, room, limits, choice, fork, tree.values[index])
        counters[N_WAITING] -= 1
        if fork.column == LEAF:
            counters[N_ROWS_DONE] += int(fork.size)
        elif not _branch_out(data, room, tree, index):
            counters[N_WAITING] += 1
            return
        counters[N_DONE] += 1
        work += (fork.end - fork.start + 8) * len(room.merits)


def _new_room(encoded: Encoded, targets: Targets) -> _Room:
    (n, n_columns), width = encoded.X.shape, NARROW + targets.n_values
    kinds = float, np.uint32, float, np.uint32, float, np.int32, int
    arrays: list[Any] = [np.zeros(1, NODE), *(np.empty(n, dtype) for dtype in kinds)]
    arrays += [np.empty(n + 2**DIGIT_BITS, int), np.empty(width)]
    arrays += [np.empty((n_columns, 2)), np.zeros((n_columns, 2), int)]
    return _Room(new_sums(targets, n), new_categories(encoded.columns, n, width), *arrays)


def grow_multiway(
    encoded: Encoded,
    targets: Targets,
    weights: Floats,
    limits: Limits,
    choice: Choice,
    report: Advance = silent,
) -> Branching:
    """Grow a tree on the dense rows that have any weight. The criterion is ENTROPY."""
    unit, n_categories = unit_of(weights), encoded.columns.n_categories
    targets = Targets(frozen(targets.y, float), frozen(targets.ends, int), targets.kind)
    data = _Data(
        encoded.ranks.ranks, encoded.columns.missing, n_categories, targets, weights / unit
    )
    rows, room = np.flatnonzero(data.weights).astype(np.uint32), _new_room(encoded, targets)
    forks, waiting, shares = np.empty(1, FORK), np.zeros(1, FORK), np.ones(len(rows))
    waiting["parent"], waiting["end"], counters = -1, len(rows), np.array([0, 1, 0, 0])
    values = np.empty((1, targets.n_values))
    limits = limits._replace(
        min_rows_leaf=limits.min_rows_leaf - SLIVER,
        min_weight_leaf=float(limits.min_weight_leaf * data.weights.sum()),
    )
    while counters[N_WAITING]:
        check_interrupt()
        if counters[N_DONE] == len(forks):
            forks, values = (enlarged(a, FIRST_CAPACITY + 2 * len(a)) for a in (forks, values))
        if counters[N_WAITING] + MOST_BRANCHES > len(waiting):
            waiting = enlarged(waiting, 2 * (len(waiting) + MOST_BRANCHES))
        if counters[NEEDED] > len(rows):
            rows, shares = (enlarged(a, 2 * counters[NEEDED]) for a in (rows, shares))
        _advance(
            data, room, limits, choice, _Growth(forks, values, waiting, rows, shares, counters)
        )
        report(int(counters[N_ROWS_DONE]))
        counters[N_ROWS_DONE] = 0
    forks, values = forks[: counters[N_DONE]], values[: counters[N_DONE]].copy()
    level_ties(values, targets.ends)
    parents, branches, columns = (forks[name].copy() for name in ("parent", "branch", "column"))
    thresholds = np.full(len(forks), np.nan)
    is_numeric = (columns != LEAF) & (n_categories[columns] == 0)
    edges = (encoded.X[forks[side][is_numeric], columns[is_numeric]] for side in ("below", "above"))
    thresholds[is_numeric] = midpoints(*(edge.astype(float) for edge in edges))
    impurities = forks["cost"] / forks["weight"] / math.log(2)
    figures = forks["size"].copy(), forks["weight"] * unit, impurities, values
    nodes = Nodes(parents, *figures, branch_counts(columns, n_categories))
    return Branching(nodes, branches, columns, thresholds)


def branch_counts(columns: Ints, n_categories: Ints) -> Ints:
    """Return the number of branches of the nodes that test these columns."""
    return np.where(n_categories > 0, n_categories, 2)[columns] * (columns != LEAF)


def collapse_multiway(tree: Branching, is_cut: Ints) -> Branching:
    """Return the tree in which the nodes that are cut are leaves."""
    is_kept = survivors(tree.nodes.parents, is_cut)
    nodes, is_split = Nodes(*(array[is_kept] for array in tree.nodes)), ~is_cut[is_kept]
    parents = np.append(is_kept.cumsum() - 1, -1)[nodes.parents]
    return Branching(
        nodes._replace(parents=parents, n_branches=nodes.n_branches * is_split),
        tree.branches[is_kept],
        np.where(is_split, tree.columns[is_kept], LEAF),
        np.where(is_split, tree.thresholds[is_kept], np.nan),
    )
