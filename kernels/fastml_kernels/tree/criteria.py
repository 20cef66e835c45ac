"""The impurity criteria that depend only on sums over the samples of each child.

A set of samples is summarised by the vector of sums (weight, count, max_score, slot, slot, ...).
A *slot* is the weight of one class, or one output's Σ w·(y − the node's mean). Each criterion
gives a set a convex *score*, which is −weight × impurity but for a term that no split changes:

    SQUARES            Σ slot²/weight                  Gini impurity, and squared error
    ENTROPY            Σ slot·ln(slot/weight)
    MISCLASSIFICATION  the largest slot of each output
    POISSON            Σ total·ln(total/expected)      expected = weight·mean
                                                       total = slot + expected

    gain of a split = score(left) + score(right) − score(node) = decrease in weight × impurity

`max_score` is the score if every sample had a leaf of its own, so weight × impurity is
max_score − score. Absolute error is not a function of sums: see `splitter_median.py`.

One output, or the Gini impurity of two classes, needs just one slot, and the four *base sums* then
fill one SIMD vector. Otherwise the fourth is 0, and the slots follow it.

Indices are cast to unsigned types in hot loops, which spares Numba's check for negative ones.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import load, store
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import Node
from fastml_kernels.tree.thread_buffers import empty_per_thread, zeros_per_thread

SQUARES, ENTROPY, MISCLASSIFICATION, POISSON, ABSOLUTE_ERROR = range(5)
# The base sums, as indices into a vector of sums.
WEIGHT, COUNT, MAX_SCORE, FIRST_SLOT = range(4)
N_BASE_SUMS = 4
# A child with less than this fraction of the weight is lost in the rounding of the other.
MIN_WEIGHT_FRACTION = 2.0**-48
# A child whose mean is below this fraction of its parent's has the mean 0 but for rounding.
MIN_POISSON_MEAN_RATIO = 2.0**-36
# x·ln x is looked up for whole numbers below this. A longer table would leave the cache.
X_LOG_X_TABLE_SIZE = 2**13
# Below this size, the Poisson deviance cancels, and its Taylor series is used.
MAX_SERIES_ARGUMENT = 2.0**-8


class Targets(NamedTuple):
    """What a tree learns to predict, and by which criterion."""

    y: Floats  # (n_samples, n_outputs): values, or classes numbered through all the outputs
    class_ends: Ints  # where each output's classes end; empty for regression
    criterion: int

    @property
    def n_values(self) -> int:
        """The length of a node's value: the number of classes of all the outputs, or of outputs."""
        return int(self.class_ends[-1]) if len(self.class_ends) else self.y.shape[1]

    @property
    def max_sums(self) -> int:
        """The greatest length of a node's vector of sums."""
        return N_BASE_SUMS + self.n_values


class NodeStatistics(NamedTuple):
    """The sums of the node that is being searched, and what each of its samples adds to them.

    A sample is indexed by its position in the node. `node_statistics.py` fills these arrays.
    """

    criterion: int
    base_sums: Floats  # (n_samples, N_BASE_SUMS)
    flat_base_sums: Floats  # the same memory: in a kernel, `reshape` is a call into C
    slots: Ints  # (n_samples, n_outputs): with several slots, those that the sample adds to
    flat_slots: Ints  # the same memory, as signed integers
    amounts: Floats  # (n_samples, n_outputs): what it adds to them
    total: Floats  # the sums of the whole node
    slot_means: Floats  # total[slot] / total[WEIGHT]
    target_means: Floats  # for each slot of a regression: the mean that was subtracted from y
    slot_ends: Ints  # (n_outputs,): where the slots of each output's classes end
    slot_of_class: Ints
    x_log_x_table: Floats


@functools.cache
def _x_log_x_table() -> Floats:
    x = np.arange(X_LOG_X_TABLE_SIZE)
    return frozen(x * np.log(np.maximum(1, x)))


def new_node_statistics(targets: Targets, n_samples: int, n_threads: int) -> NodeStatistics:
    """Return each thread's buffers for the statistics of nodes of up to `n_samples`."""
    n_outputs = targets.y.shape[1]
    base_sums = empty_per_thread(n_threads, (n_samples, N_BASE_SUMS), float)
    slots = empty_per_thread(n_threads, (n_samples, n_outputs), np.uint32)
    return NodeStatistics(
        # Absolute error starts from the sums of squared error, for their weights and counts.
        criterion=SQUARES if targets.criterion == ABSOLUTE_ERROR else targets.criterion,
        base_sums=base_sums,
        flat_base_sums=base_sums.reshape(n_threads, -1),
        slots=slots,
        flat_slots=slots.reshape(n_threads, -1).view(np.int32),
        amounts=empty_per_thread(n_threads, (n_samples, n_outputs), float),
        total=zeros_per_thread(n_threads, targets.max_sums, float),
        slot_means=zeros_per_thread(n_threads, targets.max_sums, float),
        target_means=zeros_per_thread(n_threads, targets.max_sums, float),
        slot_ends=zeros_per_thread(n_threads, n_outputs, int),
        slot_of_class=zeros_per_thread(n_threads, targets.max_sums, int),
        x_log_x_table=_x_log_x_table(),
    )


@inline
def statistics_for_thread(stats: NodeStatistics, thread: int) -> NodeStatistics:
    """Return one thread's part of `new_node_statistics`."""
    slots = stats.slots[thread]
    return NodeStatistics(
        criterion=stats.criterion,
        base_sums=stats.base_sums[thread],
        flat_base_sums=stats.flat_base_sums[thread],
        slots=slots,
        flat_slots=stats.flat_slots[thread],
        amounts=stats.amounts[thread],
        total=stats.total[thread],
        slot_means=stats.slot_means[thread],
        target_means=stats.target_means[thread],
        slot_ends=stats.slot_ends[thread][: slots.shape[1]],
        slot_of_class=stats.slot_of_class[thread],
        x_log_x_table=stats.x_log_x_table,
    )


@inline
def clear(values: Floats, length: int) -> None:
    """Set `values[:length]` to zero."""
    for k in range(length):
        values[k] = 0


@inline
def add_sample(stats: NodeStatistics, position: int, sums: Floats, start: int, n_sums: int) -> None:
    """Add the sample at this position of the node to the sums `sums[start:start + n_sums]`."""
    base_sums = load(stats.base_sums, (position, 0), N_BASE_SUMS)
    store(sums, start, load(sums, start, N_BASE_SUMS) + base_sums)
    if n_sums > N_BASE_SUMS:
        i = np.uint64(position)
        for output in range(stats.slots.shape[1]):
            sums[np.uint64(start + stats.slots[i, output])] += stats.amounts[i, output]


@inline
def first_used_slot(n_sums: int) -> int:
    """Return the index of the only slot, or of the first of several."""
    return N_BASE_SUMS if n_sums > N_BASE_SUMS else FIRST_SLOT


@inline
def _x_log_x(table: Floats, x: float) -> float:
    """Return x·ln x, which is 0 at 0."""
    if 0 <= x < X_LOG_X_TABLE_SIZE and int(x) == x:
        return table[np.uint32(int(x))]
    return x * math.log(x) if x > 0 else 0.0


@inline
def half_poisson_deviance(x: float) -> float:
    """Return (1 + x)·ln(1 + x) − x: half the deviance of the count 1 + x from the mean 1."""
    if abs(x) < MAX_SERIES_ARGUMENT:
        return x * x * (1 / 2 - x * (1 / 6 - x * (1 / 12 - x * (1 / 20 - x * (1 / 30 - x / 42)))))
    return (1 + x) * math.log1p(x) - x if x > -1 else 1.0


@inline
def _entropy_scores(
    left: Floats, total: Floats, n_outputs: int, table: Floats
) -> tuple[float, float]:
    """Return each child's Σ slot·ln(slot/weight), as Σ slot·ln(slot) − weight·ln(weight)."""
    left_score = -n_outputs * _x_log_x(table, left[WEIGHT])
    right_score = -n_outputs * _x_log_x(table, total[WEIGHT] - left[WEIGHT])
    for k in range(first_used_slot(len(left)), len(left)):
        left_score += _x_log_x(table, left[k])
        right_score += _x_log_x(table, total[k] - left[k])
    return left_score, right_score


@inline
def _misclassification_scores(left: Floats, total: Floats, slot_ends: Ints) -> tuple[float, float]:
    """Return the weight of each child's majority class, summed over the outputs."""
    left_score = right_score = 0.0
    start = first_used_slot(len(left))
    for output in range(len(slot_ends)):
        left_majority = right_majority = 0.0
        for k in range(start, slot_ends[output]):
            left_majority = max(left_majority, left[k])
            right_majority = max(right_majority, total[k] - left[k])
        left_score += left_majority
        right_score += right_majority
        start = slot_ends[output]
    return left_score, right_score


@inline
def _poisson_scores(left: Floats, total: Floats, means: Floats) -> tuple[float, float]:
    """Return half the Poisson deviance of each child's total from what the node's mean expects."""
    left_weight = left[WEIGHT]
    right_weight = total[WEIGHT] - left[WEIGHT]
    left_score = right_score = 0.0
    for k in range(first_used_slot(len(left)), len(left)):
        left_expected = left_weight * means[k]
        if left_expected > 0:
            left_score += left_expected * half_poisson_deviance(left[k] / left_expected)
        right_expected = right_weight * means[k]
        if right_expected > 0:
            relative_excess = (total[k] - left[k]) / right_weight / means[k]
            right_score += right_expected * half_poisson_deviance(relative_excess)
    return left_score, right_score


@subroutine
def _other_scores(
    criterion: int, left: Floats, total: Floats, means: Floats, slot_ends: Ints, table: Floats
) -> tuple[float, float]:
    """Return the children's scores under the criteria that are too long to be inlined."""
    if criterion == ENTROPY:
        return _entropy_scores(left, total, len(slot_ends), table)
    if criterion == MISCLASSIFICATION:
        return _misclassification_scores(left, total, slot_ends)
    return _poisson_scores(left, total, means)


@inline
def is_lost_in_rounding(child_weight: float, weight: float) -> bool:
    """Return whether a child is too light to be told from the rounding of its parent's weight."""
    return child_weight <= MIN_WEIGHT_FRACTION * weight


@inline
def gain_of_excess(squared_excess: Any, left_weight: Any, weight: float) -> Any:
    """Return the gain under SQUARES, given Σₖ (left[k] − W_left·mean[k])². It takes vectors too."""
    return squared_excess * weight / (left_weight * (weight - left_weight))


@inline
def _squares_gain(left: Floats, total: Floats, slot_means: Floats) -> float:
    """Return the decrease in weight × Gini impurity, or in the sum of squared errors.

    gain = Σₖ (left[k] − W_left·mean[k])² · W / (W_left·W_right)

    Measured from the node's mean, the two children's slots are opposite, so nothing cancels.
    """
    weight = total[WEIGHT]
    left_weight = left[WEIGHT]
    squared_excess = 0.0
    for k in range(FIRST_SLOT, len(left)):
        squared_excess += (left[np.uint32(k)] - left_weight * slot_means[np.uint32(k)]) ** 2
    if left_weight > 0 and not is_lost_in_rounding(weight - left_weight, weight):
        return gain_of_excess(squared_excess, left_weight, weight)
    return 0.0


@inline
def child_scores(stats: NodeStatistics, left: Floats) -> tuple[float, float]:
    """Return the scores of a left child with these sums, and of the rest of the node.

    For SQUARES, return the gain and 0. `node.score` is then 0, so the gain's formula still holds.
    """
    if stats.criterion == SQUARES:
        return _squares_gain(left, stats.total, stats.slot_means), 0.0
    return _other_scores(
        stats.criterion, left, stats.total, stats.target_means, stats.slot_ends, stats.x_log_x_table
    )


@inline
def children_are_large_enough(
    limits: Limits, total: Floats, left_weight: float, left_count: float
) -> bool:
    """Return whether both children meet `min_samples_leaf` and `min_weight_leaf`."""
    lighter_weight = min(left_weight, total[WEIGHT] - left_weight)
    return (
        min(left_count, total[COUNT] - left_count) >= limits.min_samples_leaf
        and lighter_weight >= limits.min_weight_leaf
        and not is_lost_in_rounding(lighter_weight, total[WEIGHT])
    )


@inline
def accept_if_monotonic(node: Node, sign: int, left_value: float, right_value: float) -> bool:
    """Return whether the children's values are within the node's bounds and ordered by `sign`.

    If they are, write `node.middle_value`, which will bound the children's own descendants.
    """
    is_within_bounds = (
        node.lower_bound <= min(left_value, right_value)
        and max(left_value, right_value) <= node.upper_bound
    )
    if not (is_within_bounds and sign * (right_value - left_value) >= 0):
        return False
    node.middle_value = (left_value + right_value) / 2
    return True


@inline
def is_valid_split(
    stats: NodeStatistics, limits: Limits, node: Node, left: Floats, sign: int
) -> bool:
    """Return whether the limits and the monotonic constraints allow a split with these sums."""
    total = stats.total
    if not children_are_large_enough(limits, total, left[WEIGHT], left[COUNT]):
        return False
    left_value = right_value = 0.0
    if stats.criterion == POISSON or limits.has_monotonic_cst:
        # The last slot's values remain: those of the only output, or of the second class.
        for k in range(first_used_slot(len(left)), len(left)):
            mean = stats.target_means[k]
            left_value = mean + left[k] / left[WEIGHT]
            right_value = mean + (total[k] - left[k]) / (total[WEIGHT] - left[WEIGHT])
            # A Poisson mean of zero would make any later count impossible.
            has_zero_mean = min(left_value, right_value) < MIN_POISSON_MEAN_RATIO * mean
            if stats.criterion == POISSON and has_zero_mean:
                return False
    return not limits.has_monotonic_cst or accept_if_monotonic(node, sign, left_value, right_value)
