"""Growing a tree on histograms: the leaf whose split gains most goes next."""

from functools import partial
from typing import Any

import numpy as np

from fastml_kernels.boosting.assembly import stored
from fastml_kernels.boosting.damping import damped, loss_changes
from fastml_kernels.boosting.grower_steps import (
    N_FREE,
    N_NODES,
    N_OPEN,
    N_TALLIES,
    Growth,
    begin_search,
    end_search,
    rate,
    split_best,
)
from fastml_kernels.boosting.histograms import Source, scaled
from fastml_kernels.boosting.losses import HessianScales, Loss, Rows, Slopes, require_bounded
from fastml_kernels.boosting.partition import (
    LEAVES,
    LEFT,
    NODE,
    ROOT,
    SIDE,
    Desks,
    Shards,
    add_steps,
    new_desks,
    new_shards,
    visit,
    with_room,
)
from fastml_kernels.boosting.rounding import is_too_coarse
from fastml_kernels.boosting.splitter import LEAF, Layout, Rules, new_layout
from fastml_kernels.data.binning import BYTE, Bins, bundles_of
from fastml_kernels.runtime import crew
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.threads import check_interrupt, thread_count
from fastml_kernels.tree.grower import enlarged
from fastml_kernels.tree.structure import Tree

FIRST_SLOTS = 32
FINISHED, PAUSED, FULL = range(3)
# Dividing a row costs about as much as adding this many of its bytes.
ROW_COST = 8
# A tree of fewer values stays on one thread. So does a node of fewer for each sum of a histogram.
SHARED_VALUES, SHARED_PER_SUM, WORK_PER_CALL = 2**17, 8, 2**27
# A thread rates at least so many sums of a histogram.
SUMS_PER_THREAD = 2**11


@subroutine
def _do_part(
    rules: Rules,
    layout: Layout,
    source: Source,
    shards: Shards,
    desks: Desks,
    tree: Growth,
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
    tree: Growth,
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
    tree: Growth,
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
        scales: HessianScales,
        n_jobs: int | None,
        most_values: int = SHARED_VALUES,
        n_rows: int = 0,
    ) -> None:
        self._n_rows = n_rows = n_rows or len(data)  # a leader's rows are elsewhere
        starts, bits = np.append(0, 2 * (bins.n_bins + 1).cumsum()), n_rows.bit_length()
        self._bins, self._shards = bins, new_shards(data)
        self._source = Source(data.view(np.uint32), bundles_of(bins), starts, bits, np.empty(0))
        n_visiting = len(self._shards.sums) * (data.size + len(data) * ROW_COST > most_values)
        n_wanted = max(1, n_visiting, int(starts[-1]) // (2 * SUMS_PER_THREAD))
        self._n_threads = min(n_wanted, thread_count(n_jobs))
        self._desks = new_desks(self._shards, starts[-1], self._n_threads)
        self._rules = rules._replace(
            min_hessian=scales.min_leaf,
            lightest_row=scales.lightest_row,
            typical_row=scales.typical_row,
        )
        self._may_pack = True
        self._layout = new_layout(starts, bins.starts >= 0, bits, self._n_threads)
        n_sides = max(BYTE, int(bins.sizes.max()))
        self._tree = Growth(
            nodes=np.zeros(1, LEAF),
            subsets=np.empty((1, BYTE // 2), np.int32),
            sides=np.zeros(n_sides, np.uint8),
            open=np.empty(0, int),
            pool=np.empty((0, starts[-1]), int),
            free=np.empty(0, int),
            request=np.empty(4, int),
            is_right=np.zeros(n_sides, np.uint8),
            counters=np.zeros(4, int),
        )

    def _make_room(self) -> None:
        tree, n_slots = self._tree, len(self._tree.pool)
        if tree.counters[N_NODES] + 2 > len(tree.nodes):
            n = 2 * len(tree.nodes) + 64
            self._shards = with_room(self._shards, n)
            tree = tree._replace(
                nodes=enlarged(tree.nodes, n),
                subsets=enlarged(tree.subsets, n // 2),
                open=enlarged(tree.open, n),
            )
        if not tree.counters[N_FREE]:
            n = 2 * n_slots or min(FIRST_SLOTS, self._rules.max_leaves)
            require_memory(8 * n * tree.pool.shape[1], f"Keeping {n:,} leaves' histograms")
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
            check_interrupt()
            self._make_room()
            arguments = self._layout, source, self._shards, self._desks, self._tree, seed
            outcome = crew.with_crew(partial(_advance, rules, *arguments), self._n_threads)
        return self._tree.nodes[: self._tree.counters[N_NODES]]

    def prepared(self, slopes: Slopes, k: int) -> tuple[Rules, Source]:
        """Return the rules and the source of a round's tree k, in its fixed point."""
        require_bounded(slopes.totals[k].max())
        source = scaled(
            self._source,
            slopes.pairs[k],
            slopes.totals[k],
            slopes.peaks[k],
            self._n_rows,
            self._may_pack,
        )
        in_fixed_point: dict[str, Any] = {
            name: min(getattr(self._rules, name) * source.h_scale, 1e100)
            for name in ("l2", "min_hessian", "lightest_row", "typical_row")
        }
        return self._rules._replace(**in_fixed_point), source

    def stops_packing(self, loss: Loss, source: Source, nodes: Any) -> bool:
        """Return whether packed bins were too coarse for this tree, and if so give them up."""
        if not source.is_packed:
            return False
        limits = self._rules.max_leaves, self._rules.max_depth, self._rules.min_rows
        self._may_pack = not is_too_coarse(nodes, source.count_bits, *limits, loss.saturates)
        return not self._may_pack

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
            self._bins, nodes, self._tree.subsets, steps, source.count_bits, unit / source.g_scale
        )

    def boost(self, loss: Loss, rows: Rows, slopes: Slopes, k: int, rate: float, seed: int) -> Tree:
        """Grow a round's tree k, and add `rate` times its steps to the raw outputs."""
        rules, source = self.prepared(slopes, k)
        nodes, of_rows = self._grow(rules, source, seed), self._shards.leaves
        if self.stops_packing(loss, source, nodes):
            return self.boost(loss, rows, slopes, k, rate, seed)
        if loss.is_searched:
            is_leaf, steps = nodes["left"] == 0, np.zeros(len(nodes))
            steps[is_leaf] = loss.searched(
                rows, (is_leaf.cumsum() - 1)[of_rows], int(is_leaf.sum())
            )
        else:
            steps = self.newton_steps(
                loss, self._shards.sums[:, : 2 * len(nodes)].sum(axis=0).reshape(-1, 2)
            )
            gradients = slopes.pairs[k, :, 0]
            steps = damped(
                loss, steps, rate, partial(loss_changes, gradients, rows.weights, of_rows)
            )
        steps, tree = self.finished(nodes, steps, source)
        add_steps(of_rows, rate * steps, rows.raw[k])
        return tree


_ROOT = np.zeros(1, LEAF)
_ROOT["parent"], _ROOT["column"], _ROOT["lower"], _ROOT["upper"] = -1, -1, -np.inf, np.inf
