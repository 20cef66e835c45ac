"""What growing histogram trees needs besides the rows, whether those are in memory or not."""

from typing import Any

import numpy as np

from fastml_kernels.boosting.assembly import append_tree, new_finished_trees, take_trees
from fastml_kernels.boosting.columns import columns_of
from fastml_kernels.boosting.cumulative import empty_pool, with_slots
from fastml_kernels.boosting.gradients import Gradients
from fastml_kernels.boosting.leafwise_steps import (
    N_COUNTERS,
    N_FREE_SLOTS,
    N_NODES,
    LeafwiseTree,
    input_of_tree,
    start_tree,
)
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales, require_bounded
from fastml_kernels.boosting.nodes import NODE_DTYPE, SplitRules
from fastml_kernels.boosting.quantisation import is_too_coarse
from fastml_kernels.boosting.requests import MAX_REQUEST_LENGTH, TreeInput
from fastml_kernels.boosting.splitter import new_splitter
from fastml_kernels.data.binning import BYTE_VALUES, Bins
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.tree.buffers import enlarged
from fastml_kernels.tree.structure import Tree

# The pool starts with this many histograms, enough for a tree of the default size, and doubles.
INITIAL_HISTOGRAM_SLOTS = 32
# The most trees that a kernel finishes before Python takes them.
MAX_FINISHED_TREES = 32


class LeafwiseBuilder:
    """Owns the growing tree, the splitter and the finished trees, which a whole fit reuses."""

    def __init__(
        self,
        bins: Bins,
        rules: SplitRules,
        scales: HessianScales,
        n_samples: int,
        n_threads: int = 1,
        n_trees: int = 1,
    ) -> None:
        self.rules = rules._replace(
            min_leaf_hessian=scales.min_leaf,
            min_row_hessian=scales.min_row,
            typical_row_hessian=scales.typical_row,
        )
        self.columns = columns_of(bins)
        self.splitter = new_splitter(bins, n_samples.bit_length(), n_threads)
        self.tree = LeafwiseTree(
            nodes=np.zeros(1, NODE_DTYPE),
            values=np.empty(1),
            left_categories=np.empty((1, BYTE_VALUES // 2), np.int32),
            candidates=np.empty(0, int),
            pool=empty_pool(bins),
            free_slots=np.empty(0, int),
            drawn_columns=np.empty(len(self.columns.n_values), int),
            request=np.zeros(MAX_REQUEST_LENGTH, int),
            counters=np.zeros(N_COUNTERS, int),
        )
        self.finished = new_finished_trees(bins, min(n_trees, MAX_FINISHED_TREES), 0, 0)
        self._bins = bins
        self._n_samples = n_samples
        self._start_arguments: tuple[Floats, Floats, int, bool, int]
        self.ensure_capacity()

    @property
    def nodes(self) -> Any:
        """The nodes that the tree has so far."""
        return self.tree.nodes[: self.tree.counters[N_NODES]]

    @property
    def values(self) -> Floats:
        """The values of those nodes, to be read and written."""
        return self.tree.values[: self.tree.counters[N_NODES]]

    def start(self, gradients: Gradients, output: int, may_quantise: bool, seed: int) -> None:
        """Start the tree of one output. It has only a root, and requests the root's histogram."""
        abs_sums = gradients.abs_sums[output].copy()
        require_bounded(abs_sums.max())
        abs_maxima = gradients.abs_maxima[output].copy()
        self._start_arguments = (abs_sums, abs_maxima, self._n_samples, may_quantise, seed)
        self.restart()

    def restart(self) -> None:
        """Cut the tree back to its root."""
        start_tree(self.rules, self.columns, self.splitter, self.tree, *self._start_arguments)

    def must_regrow(self, loss: BoostingLoss) -> bool:
        """Return whether quantised gradients were too coarse for the tree that was just grown."""
        splitter = self.splitter
        return bool(splitter.fixed_point[0]["is_quantised"]) and is_too_coarse(
            self.rules, self.nodes, splitter.count_bits, splitter.fixed_point, loss.saturates
        )

    def tree_input(self) -> TreeInput:
        """Return the started tree's fixed point and draws, with no gradients yet."""
        tree = self.tree._replace(drawn_columns=self.tree.drawn_columns.copy())  # it is reused
        splitter = self.splitter._replace(fixed_point=self.splitter.fixed_point.view(np.recarray))
        return input_of_tree(
            self.rules, splitter, tree, np.empty(0), np.empty(0, int), self._n_samples
        )

    def ensure_room_to_split(self) -> None:
        """Enlarge the tree's arrays, if they could not take another split."""
        tree = self.tree
        if tree.counters[N_NODES] + 2 > len(tree.nodes):
            n_nodes = 2 * len(tree.nodes) + 64
            tree = tree._replace(
                nodes=enlarged(tree.nodes, n_nodes),
                values=enlarged(tree.values, n_nodes),
                left_categories=enlarged(tree.left_categories, n_nodes // 2),
                candidates=enlarged(tree.candidates, n_nodes),
            )
        if not tree.counters[N_FREE_SLOTS]:
            n_used, _, n_sums = tree.pool.sums.shape
            n_slots = 2 * n_used or min(INITIAL_HISTOGRAM_SLOTS, self.rules.max_leaf_nodes + 1)
            require_memory(16 * n_slots * n_sums, f"Keeping {n_slots:,} leaves' histograms")
            tree = tree._replace(
                pool=with_slots(tree.pool, n_slots),
                free_slots=np.arange(n_slots)[::-1].copy(),  # so the new slots come first
            )
            tree.counters[N_FREE_SLOTS] = n_slots - n_used
        self.tree = tree

    def ensure_capacity(self) -> None:
        """Make room for another split, and for finishing the tree. No other may be finished."""
        self.ensure_room_to_split()
        n_trees, n_nodes = self.finished.values.shape
        n_categories = len(self.finished.categories)
        split_features = self.nodes["feature"][self.nodes["left_child"] > 0]
        n_listed = self._bins.n_categories[split_features].sum()
        if n_nodes < len(self.tree.nodes) or n_categories < n_trees * n_listed:
            n_categories = max(n_categories, 2 * n_trees * n_listed)
            self.finished = new_finished_trees(
                self._bins, n_trees, len(self.tree.nodes), n_categories
            )

    def finish(self) -> Tree:
        """Clip `values` in place to the nodes' monotonic bounds, and return the tree with those."""
        self.ensure_capacity()
        append_tree(
            self._bins,
            self.nodes,
            self.tree.left_categories,
            self.values,
            self.splitter.count_bits,
            self.splitter.fixed_point,
            0,
            self.finished,
        )
        return take_trees(self.finished)[0]
