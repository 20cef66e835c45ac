"""Growing a tree on histograms: the leaf whose split gains most goes next."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.binning import BYTE, Bins, bundles_of
from fastml_kernels.boosting.grown import stored
from fastml_kernels.boosting.histograms import Source, scaled
from fastml_kernels.boosting.losses import Loss, Rows, Slopes, require_bounded
from fastml_kernels.boosting.shards import (
    LEAVES,
    LEFT,
    NODE,
    ROOT,
    SIDE,
    TESTED,
    Desks,
    Shards,
    add_steps,
    new_desks,
    new_shards,
    visit,
    with_room,
)
from fastml_kernels.boosting.splits import (
    LEAF,
    Layout,
    Rules,
    choose_split,
    draw_columns,
    mark_sides,
    new_layout,
    try_columns,
)
from fastml_kernels.runtime import crew
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.threads import checkpoint, thread_count
from fastml_kernels.tree.grower import enlarged
from fastml_kernels.tree.nodes import Tree

MOST_ROWS = 2**30
FIRST_SLOTS = 32
N_NODES, N_OPEN, N_FREE, N_TALLIES = range(4)
FINISHED, PAUSED, FULL = range(3)
# Dividing a row costs about as much as adding this many of its bytes.
ROW_COST = 8
# A tree of fewer values stays on one thread. So does a node of fewer for each sum of a histogram.
SHARED_VALUES, SHARED_PER_SUM, WORK_PER_CALL = 2**17, 8, 2**27
# A thread rates at least so many sums of a histogram.
SUMS_PER_THREAD = 2**11
# A Hessian's least sum in a leaf, and what smooths a category, in typical rows.
MIN_HESSIAN, SMOOTHING = 1e-3, 10.0


class _Growth(NamedTuple):
    nodes: Any
    sides: Ints  # for each split in turn: whether each bin goes right
    open: Ints  # the leaves that have a split
    pool: Ints  # their histograms
    free: Ints  # slots of the pool
    request: Ints  # for `visit`
    is_right: Ints  # for each value of the byte that it tests
    counters: Ints


@inline
def _can_split(rules: Rules, layout: Layout, tree: _Growth, node: Any) -> bool:
    has_rows = node.h & (1 << layout.count_bits) - 1 >= 2 * rules.min_rows
    return (
        has_rows
        and node.depth < rules.max_depth
        and tree.counters[N_NODES] < 2 * rules.max_leaves - 1
    )


@inline
def begin_search(rules: Rules, layout: Layout, tree: _Growth, tallies: Ints, seed: int) -> bool:
    """Find slots and columns for the nodes just visited. Return whether they are to be rated."""
    parent, left, side = tree.request[NODE], tree.request[LEFT], tree.request[SIDE]
    nodes, counters = tree.nodes, tree.counters
    if side < 0:
        tree.free[counters[N_FREE]] = nodes[parent].slot
        counters[N_FREE] += 1
        return False
    counters[N_FREE] -= 1
    small = nodes[left + side]
    small.slot = tree.free[counters[N_FREE]]
    if parent == ROOT:
        for part in range(len(tallies)):
            for k in range(0, layout.starts[1], 2):
                small.g, small.h = small.g + tallies[part, k], small.h + tallies[part, k + 1]
    else:
        nodes[left + 1 - side].slot = nodes[parent].slot
    for index in range(left, counters[N_NODES]):
        share = rules.share_of_columns * _can_split(rules, layout, tree, nodes[index])
        draw_columns(rules, layout, nodes, index, share, layout.peaks[index - left], seed)
    return True


@inline
def rate(
    rules: Rules, layout: Layout, tree: _Growth, tallies: Ints, part: int, n_parts: int
) -> None:
    """Turn one part of the tallies' columns into those nodes' histograms, and rate them."""
    left, side, starts = tree.request[LEFT], tree.request[SIDE], layout.starts
    first, end, n_sums = 0, 0, tree.pool.shape[1]
    for j in range(len(starts) - 1):
        first += starts[j] * n_parts < part * n_sums
        end += starts[j] * n_parts < (part + 1) * n_sums
    histogram = tree.pool[tree.nodes[left + side].slot, starts[first] : starts[end]]
    for t in range(len(tallies)):
        tally = tallies[t, starts[first] :]
        for k in range(len(histogram)):
            histogram[k] = tally[k] + (histogram[k] if t else 0)
    if tree.request[NODE] != ROOT:
        whole = tree.pool[tree.nodes[left + 1 - side].slot, starts[first] :]
        for k in range(len(histogram)):
            whole[k] -= histogram[k]
    for index in range(left, tree.counters[N_NODES]):
        node, peaks = tree.nodes[index], layout.peaks[index - left]
        try_columns(rules, layout, part, node, tree.pool[node.slot], peaks, (first, end), np.inf)


@inline
def end_search(rules: Rules, layout: Layout, tree: _Growth) -> None:
    """Open those of the rated nodes that have a split, and free the others' slots."""
    nodes, counters, left = tree.nodes, tree.counters, tree.request[LEFT]
    for index in range(left, counters[N_NODES]):
        histogram = tree.pool[nodes[index].slot]
        choose_split(rules, layout, nodes[index], histogram, layout.peaks[index - left])
        if nodes[index].column >= 0:
            tree.open[counters[N_OPEN]] = index
            counters[N_OPEN] += 1
        else:
            tree.free[counters[N_FREE]] = nodes[index].slot
            counters[N_FREE] += 1


@inline
def split_best(rules: Rules, layout: Layout, source: Source, tree: _Growth) -> None:
    """Make the children of the best open leaf, and the request that divides its rows."""
    nodes, counters, mask = tree.nodes, tree.counters, (1 << layout.count_bits) - 1
    best = last = counters[N_OPEN] - 1
    # With no limit on leaves the order is free, and the newest first keeps few histograms.
    for place in range(last if rules.max_leaves < MOST_ROWS else 0):
        if nodes[tree.open[place]].gain > nodes[tree.open[best]].gain:
            best = place
    index, left = tree.open[best], counters[N_NODES]
    tree.open[best], counters[N_OPEN], counters[N_NODES] = tree.open[last], last, left + 2
    node, is_wanted = nodes[index], False
    node.left, sign = left, rules.signs[node.column]
    sides, bins = tree.sides[left // 2], source.bundles.bins[node.column]
    mark_sides(rules, layout, node, tree.pool[node.slot], sides)
    for value in range(BYTE):
        tree.is_right[value] = sides[bins[value]]
    for side in range(2):
        child = nodes[left + side]
        child.g, child.h = (
            (node.g - node.left_g, node.h - node.left_h) if side else (node.left_g, node.left_h)
        )
        child.parent = index
        child.depth = node.depth + 1
        child.left = 0
        child.column = -1
        child.gain = 0
        child.lower = node.between if sign == 2 * side - 1 else node.lower
        child.upper = node.between if sign == 1 - 2 * side else node.upper
        is_wanted |= _can_split(rules, layout, tree, child)
    smaller = int(2 * (node.left_h & mask) > node.h & mask)
    tree.request[NODE], tree.request[LEFT] = index, left
    tree.request[TESTED] = source.bundles.bytes[node.column]
    tree.request[SIDE] = smaller if is_wanted else -1


@subroutine
def _do_part(
    rules: Rules,
    layout: Layout,
    source: Source,
    shards: Shards,
    desks: Desks,
    tree: _Growth,
    part: int,
    n_parts: int,
) -> None:
    """Rate columns if there are tallies, and else visit shards."""
    if tree.counters[N_TALLIES]:
        rate(rules, layout, tree, desks.tallies[: tree.counters[N_TALLIES]], part, n_parts)
    elif part < len(shards.ranges):
        visit(source, shards, desks, tree, part, n_parts)


@inline
def _lead(
    rules: Rules,
    layout: Layout,
    source: Source,
    shards: Shards,
    desks: Desks,
    tree: _Growth,
    signals: Ints,
    seed: int,
) -> int:
    """Take turns to visit a node's rows and to rate its children."""
    counters, request, n_sums, work = tree.counters, tree.request, tree.pool.shape[1], 0
    while work < WORK_PER_CALL or counters[N_TALLIES]:
        if counters[N_TALLIES]:
            cost, is_shared = ROW_COST * n_sums, n_sums > SUMS_PER_THREAD
        elif not counters[N_FREE] or counters[N_NODES] + 2 > len(tree.nodes):
            return FULL
        else:
            n_rows = len(shards.entries)
            if request[NODE] >= 0:
                n_rows = tree.nodes[request[NODE]].h & (1 << layout.count_bits) - 1
            cost = n_rows * (shards.bytes.shape[1] + ROW_COST)
            is_shared = cost > SHARED_PER_SUM * n_sums
        n_parts, work = len(signals) if is_shared else 1, work + cost
        turn = crew.post(signals) if n_parts > 1 else 0
        for part in range(n_parts):
            if not turn or crew.claim(signals, part, turn):
                _do_part(rules, layout, source, shards, desks, tree, part, n_parts)
                crew.report(signals, part, turn)
        crew.await_parts(signals, turn)
        if request[NODE] == LEAVES:
            return FINISHED
        tallies = desks.tallies[: min(n_parts, len(shards.ranges))]
        if counters[N_TALLIES]:
            end_search(rules, layout, tree)
            counters[N_TALLIES] = 0
        elif begin_search(rules, layout, tree, tallies, seed):
            counters[N_TALLIES] = len(tallies)
            continue
        if counters[N_OPEN] and counters[N_NODES] < 2 * rules.max_leaves - 1:
            split_best(rules, layout, source, tree)
        else:
            request[NODE], request[LEFT], request[SIDE] = LEAVES, counters[N_NODES], -1
    return PAUSED


@kernel
def _advance(
    rules: Rules,
    layout: Layout,
    source: Source,
    shards: Shards,
    desks: Desks,
    tree: _Growth,
    seed: int,
    signals: Ints,
    part: int,
) -> int:
    """Grow for a while as part 0, or help to. Return why it stopped."""
    if not part:
        return _lead(rules, layout, source, shards, desks, tree, signals, seed)
    turn = crew.next_turn(signals, 0)
    while turn != crew.DISMISSED:
        if crew.claim(signals, part, turn):
            _do_part(rules, layout, source, shards, desks, tree, part, len(signals))
            crew.report(signals, part, turn)
        turn = crew.next_turn(signals, turn)
    return PAUSED


class HistogramGrower:
    """Grows each round's trees on binned rows. `rules.l2` is in the Hessians' own units."""

    def __init__(
        self,
        bins: Bins,
        data: Ints,
        rules: Rules,
        typical: float,
        n_jobs: int | None,
        most_values: int = SHARED_VALUES,
        n_rows: int = 0,
    ) -> None:
        self._n_rows = n_rows = n_rows or len(data)  # a leader's rows are elsewhere
        if n_rows > MOST_ROWS:
            raise ValueError(f"Boosting takes at most {MOST_ROWS:,} rows. X has {n_rows:,}.")
        starts, bits = np.append(0, 2 * (bins.n_bins + 1).cumsum()), n_rows.bit_length()
        self._bins, self._shards = bins, new_shards(data)
        self._source = Source(data.view(np.uint32), bundles_of(bins), starts, bits, np.empty(0))
        n_visiting = len(self._shards.sums) * (data.size + len(data) * ROW_COST > most_values)
        n_wanted = max(1, n_visiting, int(starts[-1]) // (2 * SUMS_PER_THREAD))
        self._n_threads = min(n_wanted, thread_count(n_jobs))
        self._desks = new_desks(self._shards, starts[-1], self._n_threads)
        self._rules = rules._replace(
            min_hessian=MIN_HESSIAN * typical, smoothing=SMOOTHING * typical
        )
        self._layout = new_layout(starts, bins.starts >= 0, bits, self._n_threads)
        sides, pool = np.empty((1, BYTE), np.uint8), np.empty((0, starts[-1]), int)
        request, counters, nothing = np.empty(4, int), np.zeros(4, int), np.empty(0, int)
        self._tree = _Growth(
            np.zeros(1, LEAF), sides, nothing, pool, nothing, request, sides[0].copy(), counters
        )

    def _make_room(self) -> None:
        tree, n_slots = self._tree, len(self._tree.pool)
        if tree.counters[N_NODES] + 2 > len(tree.nodes):
            n = 2 * len(tree.nodes) + 64
            self._shards = with_room(self._shards, n)
            tree = tree._replace(
                nodes=enlarged(tree.nodes, n),
                sides=enlarged(tree.sides, n // 2),
                open=enlarged(tree.open, n),
            )
        if not tree.counters[N_FREE]:
            n = 2 * n_slots or min(FIRST_SLOTS, self._rules.max_leaves)
            tree = tree._replace(pool=enlarged(tree.pool, n), free=np.arange(n)[::-1].copy())
            tree.counters[N_FREE] = n - n_slots
        self._tree = tree

    def _restart(self) -> None:
        tree = self._tree
        tree.free[:], tree.request[:] = np.arange(len(tree.free)), (ROOT, 0, 0, 0)
        tree.counters[:], tree.nodes[:1] = (1, 0, len(tree.free), 0), _ROOT

    def _grow(self, rules: Rules, source: Source, seed: int) -> Any:
        """Return the nodes."""
        self._restart()
        outcome = PAUSED
        while outcome != FINISHED:
            checkpoint()
            self._make_room()
            arguments = self._layout, source, self._shards, self._desks, self._tree, seed
            outcome = crew.with_crew(partial(_advance, rules, *arguments), self._n_threads)
        return self._tree.nodes[: self._tree.counters[N_NODES]]

    def prepared(self, slopes: Slopes, k: int) -> tuple[Rules, Source]:
        """Return the rules and the source of a round's tree k, in its fixed point."""
        require_bounded(slopes.totals[k].max())
        source = scaled(
            self._source, slopes.pairs[k], slopes.totals[k], slopes.peaks[k], self._n_rows
        )
        given = self._rules
        return Rules(*given[:-3], *(min(h * source.h_scale, 1e100) for h in given[-3:])), source

    def newton_steps(self, loss: Loss, sums: Floats) -> Floats:
        """Return the steps of nodes with these sums of gradients and Hessians."""
        return loss.tamed(
            -sums[:, 0] / np.maximum(sums[:, 1] + self._rules.l2, self._rules.min_hessian)
        )

    def finished(self, nodes: Any, steps: Floats, source: Source) -> tuple[Floats, Tree]:
        """Return the steps within their nodes' bounds, and the tree."""
        unit = source.h_scale / source.g_scale
        steps = np.minimum(np.maximum(steps, nodes["lower"] * unit), nodes["upper"] * unit)
        return steps, stored(
            self._bins, nodes, self._tree.sides, steps, source.count_bits, unit / source.g_scale
        )

    def boost(self, loss: Loss, rows: Rows, slopes: Slopes, k: int, rate: float, seed: int) -> Tree:
        """Grow a round's tree k, and add `rate` times its steps to the raw outputs."""
        rules, source = self.prepared(slopes, k)
        nodes, of_rows = self._grow(rules, source, seed), self._shards.leaves
        if loss.is_searched:
            is_leaf, steps = nodes["left"] == 0, np.zeros(len(nodes))
            steps[is_leaf] = loss.searched(
                rows, (is_leaf.cumsum() - 1)[of_rows], int(is_leaf.sum())
            )
        else:
            steps = self.newton_steps(
                loss, self._shards.sums[:, : 2 * len(nodes)].sum(axis=0).reshape(-1, 2)
            )
        steps, tree = self.finished(nodes, steps, source)
        add_steps(of_rows, rate * steps, rows.raw[k])
        return tree


_ROOT = np.zeros(1, LEAF)
_ROOT["parent"], _ROOT["column"], _ROOT["lower"], _ROOT["upper"] = -1, -1, -np.inf, np.inf
