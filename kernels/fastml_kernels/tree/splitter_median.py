"""The split search for absolute error, whose best prediction for a set is its weighted median.

Absolute error is not a function of sums. So the samples join a child one by one, and a Fenwick
tree (binary indexed tree) over the order of their targets gives the child's median m, at a cost of
log n for each. With r a target's residual from the node's median, the child's error is

    Σ w·|r − m| = Σ w·r − 2·Σ_below w·r − m·(Σ w − 2·Σ_below w)

where Σ_below is over the samples that come before the median in that order.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, strategy, subroutine
from fastml_kernels.runtime.simd import highest_bit
from fastml_kernels.tree.criteria import (
    WEIGHT,
    accept_if_monotonic,
    children_are_large_enough,
    clear,
)
from fastml_kernels.tree.node import Node, is_better_split, set_best_split
from fastml_kernels.tree.node_statistics import gain_tolerance
from fastml_kernels.tree.packing import entry_key, entry_position, make_entry
from fastml_kernels.tree.ranks import compute_ranks
from fastml_kernels.tree.sorting import LANES, sort_entries
from fastml_kernels.tree.splitter_workspace import MIN_KEY, SCAN, SIGN, key_range
from fastml_kernels.tree.thread_buffers import empty_per_thread, zeros_per_thread

# A cumulative weight between these fractions is a half but for rounding. The median is then the
# midpoint of two targets.
JUST_UNDER_HALF = 0.5 - 2.0**-42
JUST_OVER_HALF = 0.5 + 2.0**-42
LEFT, RIGHT = 0, 1
# Each cell of the Fenwick tree holds Σ w and then Σ w·r. Cells count from 1.
CELL_WEIGHT, CELL_SUM = 0, 1
CELL_SIZE = 2


@inline
def _fenwick_add(fenwick: Floats, n: int, order: int, weight: float, amount: float) -> None:
    """Add a sample, which has this place in the order of n targets, to the Fenwick tree."""
    cell = order + 1
    while cell <= n:
        fenwick[CELL_SIZE * cell + CELL_WEIGHT] += weight
        fenwick[CELL_SIZE * cell + CELL_SUM] += amount
        cell += cell & -cell  # its lowest set bit


@subroutine
def _fenwick_search(fenwick: Floats, n: int, weight: float) -> tuple[int, float, float]:
    """Return the place at which the cumulative weight reaches `weight`, and Σ w and Σ w·r below."""
    order = 0
    weight_below = sum_below = 0.0
    for level in range(highest_bit(n), -1, -1):
        cell = order + (1 << level)
        if cell < n and weight_below + fenwick[CELL_SIZE * cell + CELL_WEIGHT] < weight:
            order = cell
            weight_below += fenwick[CELL_SIZE * cell + CELL_WEIGHT]
            sum_below += fenwick[CELL_SIZE * cell + CELL_SUM]
    return order, weight_below, sum_below


@inline
def _add_child_errors(
    splitter: "MedianSplitter", context: Any, entries: Ints, output: int, side: int
) -> None:
    """Add to `errors[i]` the error of the child on this side of the split after sorted entry i.

    Under monotonic constraints, write the child's median to `medians[side, i]` too.
    """
    n = len(entries)
    fenwick = splitter.fenwick
    residuals = splitter.residuals[output]
    clear(fenwick, CELL_SIZE * (n + 1))
    weight = total = 0.0
    for step in range(n - 1):
        if side == LEFT:
            i = step
            position = entry_position(entries[i])
        else:
            i = n - 2 - step
            position = entry_position(entries[i + 1])
        order = splitter.target_order[output, position]
        w = context.stats.base_sums[position, WEIGHT]
        amount = w * residuals[order]
        weight += w
        total += amount
        _fenwick_add(fenwick, n, order, w, amount)

        if entry_key(entries[i]) != entry_key(entries[i + 1]):
            lower, weight_below, sum_below = _fenwick_search(fenwick, n, weight * JUST_UNDER_HALF)
            median = residuals[lower]
            splitter.errors[i] += total - 2 * sum_below - median * (weight - 2 * weight_below)
            if context.limits.has_monotonic_cst:
                upper, _, _ = _fenwick_search(fenwick, n, weight * JUST_OVER_HALF)
                splitter.medians[side, i] = (median + residuals[upper]) / 2


@strategy
class MedianSplitter(NamedTuple):
    """Searches thresholds under absolute error. The methods are those of `SumSplitter`."""

    target_ranks: Ints  # (n_outputs, n_samples): the ranks of all the training targets
    target_order: Ints  # (n_outputs, n_samples): each position's place among the node's targets
    residuals: Floats  # (n_outputs, n_samples): target − the node's median, in ascending order
    fenwick: Floats
    errors: Floats  # (n_samples,): of both children, for the split after each sorted entry
    medians: Floats  # (2, n_samples): the children's median residuals, for the same splits
    node_median: Floats  # (1,): of the last output, which under constraints is the only one

    def for_thread(self, thread: int) -> "MedianSplitter":
        return MedianSplitter(
            target_ranks=self.target_ranks,
            target_order=self.target_order[thread],
            residuals=self.residuals[thread],
            fenwick=self.fenwick[thread],
            errors=self.errors[thread],
            medians=self.medians[thread],
            node_median=self.node_median[thread],
        )

    def uses_sums(self) -> bool:
        return False

    def finish_summary(self, context: Any, samples: Ints, node: Node, value: Floats) -> None:
        """Write the node's weighted medians and absolute error, and put its targets in order."""
        n = len(samples)
        y = context.targets.y
        base_sums = context.stats.base_sums
        entries = context.workspace.entries[:n]
        error = 0.0
        for output in range(len(value)):
            for i in range(n):
                entries[i] = make_entry(self.target_ranks[output, samples[i]], i)
            sort_entries(entries, context.workspace.sort_buffer)
            weight_below = lower_median = upper_median = 0.0
            for order in range(n):
                i = entry_position(entries[order])
                if weight_below < node.weight * JUST_UNDER_HALF:
                    lower_median = y[samples[i], output]
                if weight_below < node.weight * JUST_OVER_HALF:
                    upper_median = y[samples[i], output]
                self.target_order[output, i] = order
                weight_below += base_sums[i, WEIGHT]
            median = (lower_median + upper_median) / 2
            value[output] = median
            self.node_median[0] = median
            for i in range(n):
                residual = y[samples[i], output] - median
                self.residuals[output, self.target_order[output, i]] = residual
                error += base_sums[i, WEIGHT] * abs(residual)
        node.weighted_impurity = error
        node.tolerance = gain_tolerance(4 * error, n)  # a child's error has four such sums

    def search_lanes(self, context: Any, node: Node, n_samples: int) -> None:
        workspace = context.workspace
        limits = context.limits
        stats = context.stats
        lane_table = workspace.lane_table
        entries = workspace.entries[:n_samples]
        for lane in range(LANES):
            if key_range(lane_table, lane) == 0:
                continue
            for i in range(n_samples):
                entries[i] = make_entry(workspace.keys[i, lane], i)
                self.errors[i] = 0
            sort_entries(entries, workspace.sort_buffer)
            for output in range(len(self.target_ranks)):
                for side in range(LEFT, RIGHT + 1):
                    _add_child_errors(self, context, entries, output, side)

            scan = lane_table[SCAN, lane]
            left_weight = 0.0
            for i in range(n_samples - 1):
                left_weight += stats.base_sums[entry_position(entries[i]), WEIGHT]
                key = entry_key(entries[i])
                gain = node.weighted_impurity - self.errors[i]
                if key == entry_key(entries[i + 1]):
                    continue
                if not is_better_split(node, gain, left_weight, scan, key):
                    continue
                is_valid = children_are_large_enough(limits, stats.total, left_weight, i + 1.0)
                if is_valid and limits.has_monotonic_cst:
                    left_value = self.node_median[0] + self.medians[LEFT, i]
                    right_value = self.node_median[0] + self.medians[RIGHT, i]
                    is_valid = accept_if_monotonic(
                        node, lane_table[SIGN, lane], left_value, right_value
                    )
                if is_valid:
                    set_best_split(node, gain, left_weight, scan, key)

    def search_thresholds(
        self, context: Any, node: Node, values: Floats, thresholds: Floats, n_samples: int
    ) -> None:
        workspace = context.workspace
        for i in range(n_samples):
            for lane in range(LANES):
                left_key = workspace.lane_table[MIN_KEY, lane]
                is_left = values[i, lane] <= thresholds[lane]
                workspace.keys[i, lane] = left_key if is_left else left_key + 1
        self.search_lanes(context, node, n_samples)


def rank_targets(y: Floats) -> Ints:
    """Return the ranks of each output's targets, as (n_outputs, n_samples)."""
    ranks = np.empty(y.T.shape, np.int32)
    for output in range(len(ranks)):
        compute_ranks(y[:, output], ranks[output])
    return frozen(ranks)


def new_median_splitter(target_ranks: Ints, n_threads: int) -> MedianSplitter:
    """Return a splitter with buffers for each thread."""
    n_samples = target_ranks.shape[1]
    return MedianSplitter(
        target_ranks=target_ranks,
        target_order=empty_per_thread(n_threads, target_ranks.shape, np.int32),
        residuals=empty_per_thread(n_threads, target_ranks.shape, float),
        fenwick=zeros_per_thread(n_threads, CELL_SIZE * (n_samples + 1), float),
        errors=zeros_per_thread(n_threads, n_samples, float),
        medians=np.zeros((n_threads, 2, n_samples)),
        node_median=zeros_per_thread(n_threads, 1, float),
    )
