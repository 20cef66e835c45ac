"""Gradient boosting on histogram trees, for binned rows in memory (Ke et al., 2017).

Trees grow leaf-wise on the gradients and hessians, and each leaf takes a step of Newton's method.
Threads work together on each tree or, on a small table of several classes, grow a tree each.
"""

import queue
from functools import partial

import numpy as np

from fastml_kernels.boosting.gradients import Gradients, Samples
from fastml_kernels.boosting.histograms import feature_starts_of, new_input, with_gradients
from fastml_kernels.boosting.leaf_values import (
    histogram_newton_values,
    line_search_values,
    log_loss_changes,
)
from fastml_kernels.boosting.leafwise_builder import LeafwiseBuilder
from fastml_kernels.boosting.leafwise_loop import (
    FINISHED,
    PAUSED,
    count_row_parts,
    count_search_parts,
    grow_leafwise,
)
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales
from fastml_kernels.boosting.nodes import SplitRules
from fastml_kernels.boosting.partition import (
    add_leaf_values,
    new_buffers,
    new_shards,
    with_capacity,
)
from fastml_kernels.boosting.quantisation import FixedPoint
from fastml_kernels.data.binning import Bins
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, thread_count
from fastml_kernels.tree.structure import Tree

# A round's trees grow side by side if the binned rows have at most so many bytes, and a histogram
# so many integers. Each tree then needs its own buffers. A larger tree keeps threads busy alone.
MAX_SIDE_BY_SIDE_BYTES, MAX_SIDE_BY_SIDE_HISTOGRAM = 2**23, 2**15
# With fewer bytes than this, most of a tree's time is in Python, for which threads take turns.
MIN_SIDE_BY_SIDE_BYTES = 2**14


class _TreeWorkspace:
    """All that is written while one tree grows, on up to `n_threads` threads."""

    def __init__(
        self, bins: Bins, X_binned: Ints, rules: SplitRules, scales: HessianScales, n_threads: int
    ) -> None:
        self.shards = new_shards(X_binned)
        histogram_length = int(feature_starts_of(bins)[-1])
        n_row_parts = count_row_parts(len(X_binned), self.shards, histogram_length)
        n_threads = min(n_threads, max(n_row_parts, count_search_parts(histogram_length)))
        self.team = team_of(n_threads)
        self.builder = LeafwiseBuilder(bins, rules, scales, len(X_binned), n_threads)
        self._data = new_input(bins, X_binned, self.builder.count_bits)
        self._buffers = new_buffers(self.shards, histogram_length, min(n_threads, n_row_parts))

    def grow_nodes(self, gradient_pairs: Floats, fixed_point: FixedPoint, seed: int) -> None:
        """Grow the builder's tree on one output's gradients."""
        builder = self.builder
        rules = builder.scaled_rules(fixed_point)
        data = with_gradients(self._data, gradient_pairs, fixed_point)
        builder.reset()
        outcome = PAUSED
        while outcome != FINISHED:
            check_interrupt()
            builder.ensure_capacity()
            tree = builder.tree
            if self.shards.ranges.shape[1] < len(tree.nodes):
                self.shards = with_capacity(self.shards, len(tree.nodes))
            outcome = grow_leafwise(
                self.team, rules, builder.splitter, data, self.shards, self._buffers, tree, seed
            )


class HistogramGrower:
    """The `BoostingGrower` of histogram trees. `samples` has an item for each row of `X_binned`."""

    def __init__(
        self,
        bins: Bins,
        X_binned: Ints,
        samples: Samples,
        loss: BoostingLoss,
        rules: SplitRules,
        scales: HessianScales,
        n_jobs: int | None = None,
    ) -> None:
        self.n_outputs = loss.n_outputs
        # For each output. Once they were too coarse for a tree, the later ones have full precision.
        self.may_quantise = [True] * loss.n_outputs
        self._samples = samples
        self._loss = loss
        self._n_jobs = n_jobs
        self._pairs = np.empty((*samples.raw.shape, 2))
        self._gradients: Gradients
        self._are_gradients_current = False

        n_threads = thread_count(n_jobs)
        is_small = (
            X_binned.size <= MAX_SIDE_BY_SIDE_BYTES
            and feature_starts_of(bins)[-1] <= MAX_SIDE_BY_SIDE_HISTOGRAM
        )
        self._n_trees_at_once = 1
        if is_small and X_binned.size >= MIN_SIDE_BY_SIDE_BYTES:
            self._n_trees_at_once = min(n_threads, loss.n_outputs)
        threads_per_tree = n_threads if self._n_trees_at_once == 1 else 1
        self._idle_workspaces = queue.SimpleQueue[_TreeWorkspace]()
        for _ in range(self._n_trees_at_once):
            workspace = _TreeWorkspace(bins, X_binned, rules, scales, threads_per_tree)
            self._idle_workspaces.put(workspace)

    def _update_gradients(self, with_loss: bool) -> None:
        self._loss.adapt(self._samples)
        self._gradients = self._loss.gradients(self._samples, self._pairs, with_loss, self._n_jobs)
        self._are_gradients_current = True

    def training_loss(self) -> float:
        """Return the mean loss. The same pass over the rows gives the next round's gradients."""
        self._update_gradients(with_loss=True)
        return self._gradients.mean_loss

    def begin_round(self, iteration: int) -> None:
        if not self._are_gradients_current:
            self._update_gradients(with_loss=False)

    def grow_trees(self, learning_rate: float, seeds: list[int]) -> list[Tree]:
        def grow(output: int) -> Tree:
            workspace = self._idle_workspaces.get()
            try:
                return self._grow_tree(workspace, output, learning_rate, seeds[output])
            finally:
                self._idle_workspaces.put(workspace)

        self._are_gradients_current = False
        return parallel_map(grow, range(self.n_outputs), self._n_trees_at_once)

    def _grow_tree(
        self, workspace: _TreeWorkspace, output: int, learning_rate: float, seed: int
    ) -> Tree:
        builder = workspace.builder
        fixed_point = builder.fixed_point(self._gradients, output, self.may_quantise[output])
        workspace.grow_nodes(self._gradients.pairs[output], fixed_point, seed)
        if builder.must_regrow(self._loss, fixed_point):
            self.may_quantise[output] = False
            fixed_point = builder.fixed_point(self._gradients, output, may_quantise=False)
            workspace.grow_nodes(self._gradients.pairs[output], fixed_point, seed)
        values = self._node_values(workspace, output, learning_rate)
        tree = builder.finish(values, fixed_point)
        raw = self._samples.raw[output]
        add_leaf_values(workspace.team, workspace.shards.leaf_of_row, learning_rate * values, raw)
        return tree

    def _node_values(self, workspace: _TreeWorkspace, output: int, learning_rate: float) -> Floats:
        """Return a value for each node of the grown tree. Those of inner nodes are not used."""
        nodes = workspace.builder.nodes
        node_of_row = workspace.shards.leaf_of_row
        if self._loss.needs_line_search:
            is_leaf = nodes["left_child"] == 0
            leaf_of_row = (is_leaf.cumsum() - 1)[node_of_row]
            values = np.zeros(len(nodes))
            values[is_leaf] = line_search_values(
                self._loss, self._samples, leaf_of_row, int(is_leaf.sum())
            )
            return values
        gradients = self._gradients.pairs[output, :, 0]
        sample_weight = self._samples.sample_weight
        loss_changes = partial(log_loss_changes, gradients, sample_weight, node_of_row)
        rules = workspace.builder.rules
        leaf_sums = workspace.shards.leaf_sums
        return histogram_newton_values(
            self._loss, rules, leaf_sums, len(nodes), learning_rate, loss_changes
        )
