"""Growing a tree on histograms: the leaf whose split gains most goes next."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting import histograms
from fastml_kernels.boosting.binning import BYTE, Bins
from fastml_kernels.boosting.histograms import (
    GRADIENT_BITS,
    Shards,
    Tray,
    collect,
    visit,
)
from fastml_kernels.boosting.losses import Loss, Rows, Slopes
from fastml_kernels.boosting.splits import LEAF, Layout, Rules, find_split, mark_sides
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import checkpoint, parallel_map, thread_count
from fastml_kernels.tree import nodes as binary
from fastml_kernels.tree.grower import enlarged
from fastml_kernels.tree.nodes import Tree

MOST_ROWS = 2**30
FIRST_SLOTS, ROW_COST = 32, 40
N_NODES, N_OPEN, N_FREE, IS_VISITED = range(4)
FINISHED, PAUSED, FULL, SHARED = range(4)
# A node of more values than this is worth handing to other threads.
SHARED_VALUES, WORK_PER_CALL = 2**18, 2**26
# A Hessian's least sum in a leaf, and what smooths a category, in typical rows.
MIN_HESSIAN, SMOOTHING = 1e-3, 10.0


class _Growth(NamedTuple):
    nodes: Any
    sides: Ints  # for each split in turn: whether each bin goes right
    open: Ints  # the leaves that have a split
    pool: Ints  # their histograms
    free: Ints  # slots of the pool
    request: Ints  # for `visit`
    counters: Ints
    trays: Ints  # every thread's sums


@inline
def _can_split(rules: Rules, layout: Layout, tree: _Growth, node: Any) -> bool:
    has_rows = node.h & (1 << layout.count_bits) - 1 >= 2 * rules.min_rows
    return (
        has_rows
        and node.depth < rules.max_depth
        and tree.counters[N_NODES] < 2 * rules.max_leaves - 1
    )


@inline
def _take_in(
    rules: Rules, layout: Layout, tree: _Growth, spare: Ints, n_trays: int, seed: int
) -> None:
    """Turn what was just visited into histograms, and search their nodes."""
    parent, left, side = tree.request[0], tree.request[1], tree.request[3]
    nodes, counters = tree.nodes, tree.counters
    if side < 0:
        tree.free[counters[N_FREE]] = nodes[parent].slot
        counters[N_FREE] += 1
        return
    counters[N_FREE] -= 1
    small = nodes[left + side]
    small.slot = tree.free[counters[N_FREE]]
    histogram = tree.pool[small.slot]
    collect(tree.trays[:n_trays], layout.starts, histogram)
    if parent < 0:
        for k in range(0, layout.starts[1], 2):
            small.g, small.h = small.g + histogram[k], small.h + histogram[k + 1]
    else:
        nodes[left + 1 - side].slot, whole = nodes[parent].slot, tree.pool[nodes[parent].slot]
        for k in range(len(whole)):
            whole[k] -= histogram[k]
    for index in range(left, counters[N_NODES]):
        if _can_split(rules, layout, tree, nodes[index]):
            find_split(rules, layout, nodes, index, tree.pool[nodes[index].slot], spare, seed)
        if nodes[index].column >= 0:
            tree.open[counters[N_OPEN]] = index
            counters[N_OPEN] += 1
        else:
            tree.free[counters[N_FREE]] = nodes[index].slot
            counters[N_FREE] += 1


@inline
def _split_best(rules: Rules, layout: Layout, tree: _Growth) -> None:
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
    mark_sides(rules, layout, node, tree.pool[node.slot], tree.sides[left // 2])
    for side in range(2):
        child = nodes[left + side]
        child.g, child.h = (
            (node.g - node.left_g, node.h - node.left_h) if side else (node.left_g, node.left_h)
        )
        child.parent, child.depth, child.left, child.column, child.gain = (
            index,
            node.depth + 1,
            0,
            -1,
            0,
        )
        child.lower = node.between if sign == 2 * side - 1 else node.lower
        child.upper = node.between if sign == 1 - 2 * side else node.upper
        is_wanted |= _can_split(rules, layout, tree, child)
    smaller = int(2 * (node.left_h & mask) > node.h & mask)
    tree.request[0], tree.request[1], tree.request[2] = index, left, node.column
    tree.request[3] = smaller if is_wanted else -1


@kernel
def _advance(
    rules: Rules,
    layout: Layout,
    shards: Shards,
    tray: Tray,
    tree: _Growth,
    most_rows: int,
    seed: int,
) -> int:
    """Grow until done, or until a request of over `most_rows` is SHARED with the caller."""
    counters, request, work = tree.counters, tree.request, 0
    while True:
        n_trays = len(tree.trays)
        if not counters[IS_VISITED]:
            n_rows = len(shards.rows)
            if request[0] >= 0:
                n_rows = tree.nodes[request[0]].h & (1 << layout.count_bits) - 1
            if n_rows > most_rows:
                return SHARED
            if work > WORK_PER_CALL:
                return PAUSED
            if not counters[N_FREE] or counters[N_NODES] + 2 > len(tree.nodes):
                return FULL
            visit(shards, tray, request, tree.sides[request[1] // 2], 0, 1)
            n_trays, work = 1, work + (n_rows + BYTE) * len(layout.is_allowed)
        _take_in(rules, layout, tree, tray.amounts, n_trays, seed)
        counters[IS_VISITED] = 0
        if not counters[N_OPEN] or counters[N_NODES] == 2 * rules.max_leaves - 1:
            return FINISHED
        _split_best(rules, layout, tree)


@kernel
def _preorder(nodes: Any, order: Ints, stack: Ints) -> None:
    stack[0], count = 0, 1
    for place in range(len(order)):
        order[place] = node = stack[count - 1]
        left = nodes[node].left
        stack[count - 1], stack[count], count = left + 1, left, count + 2 * (left > 0) - 1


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
    ) -> None:
        (n_rows, width), n_columns = data.shape, len(bins.n_bins)
        if n_rows > MOST_ROWS:
            raise ValueError(f"Boosting takes at most {MOST_ROWS:,} rows. X has {n_rows:,}.")
        size = histograms.shard_size(n_rows)
        n_shards, starts = -(-n_rows // size), np.append(0, 2 * (bins.n_bins + 1).cumsum())
        self._n_threads = min(n_shards, thread_count(n_jobs)) if data.size > most_values else 1
        self._most_rows = most_values // width
        self.bins, self._leaves = bins, np.empty(n_rows, np.uint32)
        self._rules = rules._replace(
            min_hessian=MIN_HESSIAN * typical, smoothing=SMOOTHING * typical
        )
        order, is_allowed, on_path = (np.empty(n, int) for n in (BYTE, n_columns, n_columns))
        bits = n_rows.bit_length()
        self._layout = Layout(
            starts, bins.starts >= 0, bits, order, np.empty(BYTE), is_allowed, on_path
        )
        rows, ranges = np.empty(n_rows, np.uint32), np.empty((1, n_shards, 2), int)
        self._shards = Shards(
            data, data.view(np.uint32), np.empty(0), np.empty(2), bits, size, rows, ranges
        )
        sums = aligned_empty((self._n_threads, 2 * histograms.STRIDE * width), np.int64)
        sums[:] = 0
        self._trays = [histograms.new_tray(own) for own in sums]
        sides, pool = np.empty((1, BYTE), np.uint8), np.empty((0, starts[-1]), int)
        request, counters, nothing = np.empty(4, int), np.zeros(4, int), np.empty(0, int)
        self._tree = _Growth(
            np.zeros(1, LEAF), sides, nothing, pool, nothing, request, counters, sums
        )

    def _make_room(self) -> None:
        tree, n_slots = self._tree, len(self._tree.pool)
        if tree.counters[N_NODES] + 2 > len(tree.nodes):
            n = 2 * len(tree.nodes) + 64
            self._shards = self._shards._replace(ranges=enlarged(self._shards.ranges, n))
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

    def _visit(self, thread: int) -> None:
        request, tray = self._tree.request, self._trays[thread]
        is_right = self._tree.sides[request[1] // 2]
        histograms.visit_some(self._shards, tray, request, is_right, thread, self._n_threads)

    def _grow(self, rules: Rules, seed: int) -> None:
        tree = self._tree
        tree.free[:], tree.request[:] = np.arange(len(tree.free)), (-1, 0, 0, 0)
        tree.counters[:], tree.nodes[:1] = (1, 0, len(tree.free), 0), _ROOT
        while True:
            checkpoint()
            arguments = self._layout, self._shards, self._trays[0], self._tree, self._most_rows
            if (outcome := _advance(rules, *arguments, seed)) == FINISHED:
                return
            self._make_room()
            if outcome == SHARED:
                parallel_map(self._visit, range(self._n_threads), self._n_threads)
                self._tree.counters[IS_VISITED] = 1

    def _exact_sums(self, leaves: Ints) -> Floats:
        sums = np.zeros((self._shards.ranges.shape[1], len(leaves), 2))
        parallel_map(
            lambda shard: histograms.sum_leaves(
                self._shards, leaves, shard, self._leaves, sums[shard]
            ),
            range(len(sums)),
            thread_count(self._n_threads, ROW_COST * len(self._leaves)),
        )
        return sums.sum(axis=0)

    def boost(self, loss: Loss, rows: Rows, slopes: Slopes, k: int, rate: float, seed: int) -> Tree:
        """Grow a round's tree k, and add `rate` times its steps to the raw outputs."""
        bits, (steepness, curvature) = self._layout.count_bits, np.maximum(slopes.totals[k], 1e-280)
        g_scale, h_scale = 2.0**GRADIENT_BITS / steepness, 2.0 ** (GRADIENT_BITS - bits) / curvature
        self._shards = self._shards._replace(pairs=slopes.pairs[k])
        self._shards.scales[:] = g_scale, h_scale
        given = self._rules
        self._grow(Rules(*given[:-3], *(min(h * h_scale, 1e100) for h in given[-3:])), seed)

        order = np.empty(self._tree.counters[N_NODES], int)
        _preorder(self._tree.nodes, order, np.empty(len(order) + 1, int))
        nodes = self._tree.nodes.take(order)
        is_split, unit = nodes["left"] > 0, h_scale / g_scale
        leaves, (g, h) = nodes.compress(~is_split), self._exact_sums(order[~is_split]).T
        if loss.is_searched:
            steps = loss.searched(rows, self._leaves, len(leaves))
        else:
            steps = loss.tamed(-g / np.maximum(h + given.l2, given.min_hessian))
        steps = np.minimum(np.maximum(steps, leaves["lower"] * unit), leaves["upper"] * unit)
        histograms.add_steps(self._leaves, rate * steps, rows.raw[k])
        return self._stored(nodes, is_split, steps, unit / g_scale)

    def _stored(self, nodes: Any, is_split: Ints, steps: Floats, gain_unit: float) -> Tree:
        """A node's weight is its count, and weight × impurity all the gain below it."""
        bins, splits, counts = (
            self.bins,
            nodes.compress(is_split),
            nodes["h"] & (1 << self._layout.count_bits) - 1,
        )
        tests = np.where(is_split, 2 * nodes["column"] + nodes["is_gap_left"], binary.LEAF).astype(
            np.int32
        )
        gains = binary.subtree_sums(binary.parents_of(tests), nodes["gain"] * is_split)
        thresholds, members = bins.edges[splits["column"], splits["place"]], [np.empty(0, int)]
        for s in np.flatnonzero(bins.starts[splits["column"]] >= 0).tolist():
            split, thresholds[s] = splits[s], np.nan
            of_codes = bins.of_codes[bins.starts[split["column"]] :][
                : bins.n_codes[split["column"]]
            ]
            is_member = self._tree.sides[split["left"] // 2][of_codes] == split["is_gap_left"]
            members.append((s << 32) + is_member.nonzero()[0])
        sizes, values = counts[~is_split].astype(np.int32), steps[:, None]
        impurities = gains * gain_unit / counts
        return Tree(
            tests,
            impurities,
            thresholds,
            np.concatenate(members),
            sizes,
            1.0 * sizes,
            values,
            values[:0],
        )


_ROOT = np.zeros(1, LEAF)
_ROOT["parent"], _ROOT["column"], _ROOT["lower"], _ROOT["upper"] = -1, -1, -np.inf, np.inf
