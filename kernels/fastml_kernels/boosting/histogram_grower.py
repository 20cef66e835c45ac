"""Gradient boosting on histogram trees, for binned rows in memory (Ke et al., 2017).

Trees grow leaf-wise on the gradients and hessians, and each leaf takes a step of Newton's method.
"""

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
    MIN_ITEMS_PER_THREAD,
    PARTITION_COST,
    PAUSED,
    grow_leafwise,
)
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales
from fastml_kernels.boosting.nodes import SplitRules
from fastml_kernels.boosting.partition import (
    add_leaf_values,
    new_buffers,
    new_shards,
    total_leaf_sums,
    with_capacity,
)
from fastml_kernels.boosting.quantisation import FixedPoint
from fastml_kernels.data.binning import Bins
from fastml_kernels.runtime import crew
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import check_interrupt, thread_count
from fastml_kernels.tree.structure import Tree

# If the root is less work than this, waking other threads for its rows costs more than it saves.
MIN_PARALLEL_WORK = 2**17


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
        min_parallel_work: int = MIN_PARALLEL_WORK,
    ) -> None:
        self.n_outputs = loss.n_outputs
        self._samples = samples
        self._loss = loss
        self._n_jobs = n_jobs
        self._shards = new_shards(X_binned)

        histogram_length = int(feature_starts_of(bins)[-1])
        n_useful_threads = max(1, histogram_length // (2 * MIN_ITEMS_PER_THREAD))
        if X_binned.size + len(X_binned) * PARTITION_COST > min_parallel_work:
            n_useful_threads = max(n_useful_threads, len(self._shards.ranges))
        self._n_threads = min(n_useful_threads, thread_count(n_jobs))

        self.builder = LeafwiseBuilder(bins, rules, scales, len(X_binned), self._n_threads)
        self._data = new_input(bins, X_binned, self.builder.count_bits)
        self._buffers = new_buffers(self._shards, histogram_length, self._n_threads)
        self._pairs = np.empty((*samples.raw.shape, 2))
        self._gradients: Gradients
        self._are_gradients_current = False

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

    def grow_tree(self, output: int, learning_rate: float, seed: int) -> Tree:
        fixed_point = self._grow_nodes(output, seed)
        if self.builder.must_regrow(self._loss, fixed_point):
            fixed_point = self._grow_nodes(output, seed)
        values, tree = self.builder.finish(self._node_values(output, learning_rate), fixed_point)
        add_leaf_values(self._shards.leaf_of_row, learning_rate * values, self._samples.raw[output])
        self._are_gradients_current = False
        return tree

    def _grow_nodes(self, output: int, seed: int) -> FixedPoint:
        """Grow the builder's tree on one output's gradients, and return its fixed point."""
        builder = self.builder
        fixed_point = builder.fixed_point(self._gradients, output)
        rules = builder.scaled_rules(fixed_point)
        data = with_gradients(self._data, self._gradients.pairs[output], fixed_point)
        builder.reset()
        outcome = PAUSED
        while outcome != FINISHED:
            check_interrupt()
            builder.ensure_capacity()
            if self._shards.ranges.shape[1] < len(builder.tree.nodes):
                self._shards = with_capacity(self._shards, len(builder.tree.nodes))
            grow = partial(
                grow_leafwise,
                rules,
                builder.splitter,
                data,
                self._shards,
                self._buffers,
                builder.tree,
                seed,
            )
            outcome = crew.with_crew(grow, self._n_threads)
        return fixed_point

    def _node_values(self, output: int, learning_rate: float) -> Floats:
        """Return a value for each node of the grown tree. Those of inner nodes are not used."""
        nodes = self.builder.nodes
        node_of_row = self._shards.leaf_of_row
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
        sums = total_leaf_sums(self._shards, len(nodes))
        return histogram_newton_values(
            self._loss, self.builder.rules, sums, learning_rate, loss_changes
        )
