"""Gradient boosting on histogram trees, for binned rows in memory (Ke et al., 2017).

Trees grow leaf-wise on the gradients and hessians, and each leaf takes a step of Newton's method.
Threads work together on each tree or, on a small table of several classes, grow a tree each.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastml_kernels.boosting.assembly import take_trees
from fastml_kernels.boosting.dense_server import DenseServer, new_dense_server
from fastml_kernels.boosting.gradients import Gradients, Samples
from fastml_kernels.boosting.leaf_values import (
    line_search_values,
    log_loss_changes,
    max_plain_step,
    safeguard_steps,
)
from fastml_kernels.boosting.leafwise_builder import LeafwiseBuilder
from fastml_kernels.boosting.leafwise_loop import (
    FINISHED,
    NEEDS_CAPACITY,
    NEEDS_VALUES,
    OUTPUT,
    BoostingTargets,
    grow_leafwise,
    new_progress,
)
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales, require_bounded
from fastml_kernels.boosting.nodes import SplitRules
from fastml_kernels.boosting.partition import Shards, is_drawn, new_shards, with_capacity
from fastml_kernels.boosting.quantisation import is_worth_quantising
from fastml_kernels.boosting.sparse_server import SparseServer, new_sparse_server, with_room_for
from fastml_kernels.data.binning import Bins
from fastml_kernels.data.sparse_binning import SparseBinned
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, thread_count
from fastml_kernels.tree.structure import Tree

# A round's trees grow side by side if the binned rows have at most so many bytes, and the features
# so many bins. Each tree then needs its own buffers. A larger tree keeps threads busy alone.
MAX_SIDE_BY_SIDE_BYTES, MAX_SIDE_BY_SIDE_BINS = 2**23, 2**14
# With fewer bytes than this in all the trees' rows, a round is too short to wake a thread for.
MIN_SIDE_BY_SIDE_BYTES = 2**15

# Writes the values of a builder's grown tree, given its rows, its output and the learning rate.
WriteValues = Callable[[LeafwiseBuilder, Shards, int, float], None]


def _row_count(X_binned: Ints | SparseBinned) -> int:
    return X_binned.row_starts.shape[1] - 1 if isinstance(X_binned, SparseBinned) else len(X_binned)


def _suits_side_by_side(bins: Bins, X_binned: Ints | SparseBinned, n_outputs: int) -> bool:
    """Return whether a round's trees should each grow on one thread."""
    if isinstance(X_binned, SparseBinned):
        n_bytes = X_binned.stored_bins.nbytes
    elif bins.n_bins.sum() <= MAX_SIDE_BY_SIDE_BINS:
        n_bytes = X_binned.size
    else:
        return False
    return n_bytes <= MAX_SIDE_BY_SIDE_BYTES and n_bytes * n_outputs >= MIN_SIDE_BY_SIDE_BYTES


class _TreeWorkspace:
    """All that is written while trees grow one after another, each on up to `n_threads` threads."""

    def __init__(
        self,
        bins: Bins,
        X_binned: Ints | SparseBinned,
        rules: SplitRules,
        scales: HessianScales,
        n_outputs: int,
        n_threads: int,
    ) -> None:
        n_samples = _row_count(X_binned)
        self._bins = bins
        self._shards = new_shards(n_samples)
        self._server: DenseServer | SparseServer
        if isinstance(X_binned, SparseBinned):
            n_threads = min(n_threads, len(X_binned.row_starts))
            self._server = new_sparse_server(X_binned, self._shards, n_threads)
        else:
            self._server, n_threads = new_dense_server(bins, X_binned, self._shards, n_threads)
        self._team = team_of(n_threads)
        self._builder = LeafwiseBuilder(bins, rules, scales, n_samples, n_threads, n_outputs)
        self._progress = new_progress()

    def grow_trees(self, targets: BoostingTargets, write_values: WriteValues) -> dict[int, Tree]:
        """Grow the trees of the outputs that no other workspace claims first, and return them."""
        builder = self._builder
        trees: dict[int, Tree] = {}
        outcome = None
        while outcome != FINISHED:
            check_interrupt()
            self._shards = with_capacity(self._shards, len(builder.tree.nodes))
            outcome = grow_leafwise(
                self._team,
                builder.rules,
                self._bins,
                builder.splitter,
                builder.columns,
                self._server,
                self._shards,
                builder.tree,
                targets,
                self._progress,
                builder.finished,
            )
            trees |= take_trees(builder.finished)
            if outcome == NEEDS_CAPACITY:
                builder.ensure_capacity()
                if isinstance(self._server, SparseServer):
                    self._server = with_room_for(self._server, builder.tree)
            elif outcome == NEEDS_VALUES:
                write_values(builder, self._shards, self._progress[OUTPUT], targets.learning_rate)
        return trees


class HistogramGrower:
    """The `BoostingGrower` of histogram trees. `samples` has an item for each row of `X_binned`."""

    def __init__(
        self,
        bins: Bins,
        X_binned: Ints | SparseBinned,
        samples: Samples,
        loss: BoostingLoss,
        rules: SplitRules,
        scales: HessianScales,
        n_jobs: int | None = None,
    ) -> None:
        self.n_outputs = loss.n_outputs
        # For each output. Once they were too coarse for a tree, the later ones have full precision.
        self.may_quantise = np.full(loss.n_outputs, is_worth_quantising(_row_count(X_binned)))
        self._samples = samples
        self._loss = loss
        self._n_jobs = n_jobs
        self._pairs = np.empty((*samples.raw.shape, 2))
        self._learning_rate = self._max_plain_step = np.nan  # those of the latest round
        self._gradients: Gradients
        self._are_gradients_current = False

        n_threads = thread_count(n_jobs)
        n_workspaces = 1
        if _suits_side_by_side(bins, X_binned, loss.n_outputs):
            n_workspaces = min(n_threads, loss.n_outputs)
        threads_per_tree = n_threads if n_workspaces == 1 else 1
        self._workspaces = [
            _TreeWorkspace(bins, X_binned, rules, scales, loss.n_outputs, threads_per_tree)
            for _ in range(n_workspaces)
        ]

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
        self._are_gradients_current = False
        gradients = self._gradients
        require_bounded(max(map(max, gradients.abs_sums.tolist())))
        if learning_rate != self._learning_rate:
            self._learning_rate = learning_rate
            self._max_plain_step = float(max_plain_step(self._loss, learning_rate))
        targets = BoostingTargets(
            gradient_pairs=gradients.pairs.reshape(self.n_outputs, -1),
            abs_sums=gradients.abs_sums,
            abs_maxima=gradients.abs_maxima,
            may_quantise=self.may_quantise,
            loss_saturates=self._loss.saturates,
            seeds=np.array(seeds, int),
            learning_rate=float(learning_rate),
            max_plain_step=self._max_plain_step,
            raw=self._samples.raw,
            next_output=np.zeros(1, int),
        )

        def grow(workspace: _TreeWorkspace) -> dict[int, Tree]:
            return workspace.grow_trees(targets, self._write_values)

        trees: dict[int, Tree] = {}
        for some_trees in parallel_map(grow, self._workspaces, len(self._workspaces)):
            trees |= some_trees
        return [trees[output] for output in range(self.n_outputs)]

    def _write_values(
        self, builder: LeafwiseBuilder, shards: Shards, output: int, learning_rate: float
    ) -> None:
        """Replace the Newton's steps of a grown tree by line searches, or safeguard them."""
        values = builder.values
        is_sampled = builder.rules.subsample < 1
        if self._loss.needs_line_search:
            samples = self._samples
            node_of_row = shards.leaf_of_row
            if is_sampled:
                rows = np.flatnonzero(is_drawn(shards))
                samples = samples.take(rows)
                node_of_row = node_of_row[rows]
            is_leaf = builder.nodes["left_child"] == 0
            leaf_of_row = (is_leaf.cumsum() - 1)[node_of_row]
            n_leaves = int(is_leaf.sum())
            values[is_leaf] = line_search_values(self._loss, samples, leaf_of_row, n_leaves)
            return
        sample_weight = self._samples.sample_weight
        if is_sampled:
            sample_weight = sample_weight * is_drawn(shards)
        gradients = self._gradients.pairs[output, :, 0]
        loss_changes = partial(log_loss_changes, gradients, sample_weight, shards.leaf_of_row)
        values[:] = safeguard_steps(self._loss, values, learning_rate, loss_changes)
