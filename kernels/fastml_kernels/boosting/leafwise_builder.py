"""What growing histogram trees needs besides the rows, whether those are in memory or not."""

from typing import Any

import numpy as np

from fastml_kernels.boosting.assembly import assemble_tree
from fastml_kernels.boosting.gradients import Gradients
from fastml_kernels.boosting.leafwise_steps import (
    N_COUNTERS,
    N_FREE_SLOTS,
    N_NODES,
    LeafwiseTree,
    start_tree,
)
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales, require_bounded
from fastml_kernels.boosting.nodes import NODE_DTYPE, SplitRules
from fastml_kernels.boosting.partition import ROOT_REQUEST
from fastml_kernels.boosting.quantisation import FixedPoint, choose_fixed_point, is_too_coarse
from fastml_kernels.boosting.splitter import new_splitter
from fastml_kernels.data.binning import BYTE_VALUES, Bins
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.tree.buffers import enlarged
from fastml_kernels.tree.structure import Tree

# The pool starts with this many histograms, enough for a tree of the default size, and doubles.
INITIAL_HISTOGRAM_SLOTS = 32
# A rule is capped at this in fixed point, so that its products in a score stay finite.
MAX_SCALED_RULE = 1e100


class LeafwiseBuilder:
    """Owns the growing tree and the splitter, which all the trees of a fit reuse.

    It also chooses each tree's fixed point, and turns the grown nodes into a `Tree`.
    """

    def __init__(
        self, bins: Bins, rules: SplitRules, scales: HessianScales, n_samples: int, n_threads: int
    ) -> None:
        self.rules = rules._replace(
            min_leaf_hessian=scales.min_leaf,
            min_row_hessian=scales.min_row,
            typical_row_hessian=scales.typical_row,
        )
        self.count_bits = n_samples.bit_length()
        self.splitter = new_splitter(bins, self.count_bits, n_threads)
        max_n_bins = max(BYTE_VALUES, int(bins.radices.max()))
        self.tree = LeafwiseTree(
            nodes=np.zeros(1, NODE_DTYPE),
            left_categories=np.empty((1, BYTE_VALUES // 2), np.int32),
            bin_goes_right=np.zeros(max_n_bins, np.uint8),
            candidates=np.empty(0, int),
            histograms=np.empty((0, self.splitter.feature_starts[-1]), int),
            free_slots=np.empty(0, int),
            request=np.array(ROOT_REQUEST),
            goes_right=np.zeros(max_n_bins, np.uint8),
            counters=np.zeros(N_COUNTERS, int),
        )
        self._bins = bins
        self._n_samples = n_samples

    @property
    def nodes(self) -> Any:
        """The nodes that the tree has so far."""
        return self.tree.nodes[: self.tree.counters[N_NODES]]

    def reset(self) -> None:
        """Start a tree: it has only a root, and requests the root's histogram."""
        start_tree(self.tree)

    def ensure_capacity(self) -> None:
        """Enlarge the tree's arrays, if they could not take another split."""
        tree = self.tree
        if tree.counters[N_NODES] + 2 > len(tree.nodes):
            n_nodes = 2 * len(tree.nodes) + 64
            tree = tree._replace(
                nodes=enlarged(tree.nodes, n_nodes),
                left_categories=enlarged(tree.left_categories, n_nodes // 2),
                candidates=enlarged(tree.candidates, n_nodes),
            )
        if not tree.counters[N_FREE_SLOTS]:
            n_used, histogram_length = tree.histograms.shape
            n_slots = 2 * n_used or min(INITIAL_HISTOGRAM_SLOTS, self.rules.max_leaf_nodes)
            require_memory(
                8 * n_slots * histogram_length, f"Keeping {n_slots:,} leaves' histograms"
            )
            tree = tree._replace(
                histograms=enlarged(tree.histograms, n_slots),
                free_slots=np.arange(n_slots)[::-1].copy(),  # so the new slots come first
            )
            tree.counters[N_FREE_SLOTS] = n_slots - n_used
        self.tree = tree

    def fixed_point(self, gradients: Gradients, output: int, may_quantise: bool) -> FixedPoint:
        """Return the fixed point of the tree for one output."""
        abs_sums = gradients.abs_sums[output].tolist()
        require_bounded(max(abs_sums))
        abs_maxima = gradients.abs_maxima[output].tolist()
        return choose_fixed_point(
            abs_sums, abs_maxima, self._n_samples, self.count_bits, may_quantise
        )

    def scaled_rules(self, fixed_point: FixedPoint) -> SplitRules:
        """Return the rules with their hessians in a tree's fixed point."""

        def scaled(hessian: float) -> float:
            return min(hessian * fixed_point.hessian_scale, MAX_SCALED_RULE)

        rules = self.rules
        return rules._replace(
            l2_regularization=scaled(rules.l2_regularization),
            min_leaf_hessian=scaled(rules.min_leaf_hessian),
            min_row_hessian=scaled(rules.min_row_hessian),
            typical_row_hessian=scaled(rules.typical_row_hessian),
        )

    def must_regrow(self, loss: BoostingLoss, fixed_point: FixedPoint) -> bool:
        """Return whether quantised gradients were too coarse for the tree that was just grown."""
        if not fixed_point.is_quantised:
            return False
        rules = self.rules
        return is_too_coarse(
            self.nodes,
            self.count_bits,
            rules.max_leaf_nodes,
            rules.max_depth,
            rules.min_samples_leaf,
            loss.saturates,
        )

    def finish(self, values: Floats, fixed_point: FixedPoint) -> Tree:
        """Clip the nodes' values in place to their monotonic bounds, and return the tree."""
        left_categories = self.tree.left_categories
        return assemble_tree(
            self._bins, self.nodes, left_categories, values, self.count_bits, fixed_point
        )
