"""A node's value, impurity and sums, computed from its samples before its split search.

`criteria.py` defines the sums. Only the classes that are present in the node get a slot, so the
search becomes cheaper as the nodes become purer.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import convert, fma, lane_numbers, store, where, zeros
from fastml_kernels.tree.branch_free import add_if
from fastml_kernels.tree.criteria import (
    COUNT,
    ENTROPY,
    FIRST_SLOT,
    MAX_SCORE,
    N_BASE_SUMS,
    POISSON,
    SQUARES,
    WEIGHT,
    NodeStatistics,
    Targets,
    child_scores,
    clear,
    half_poisson_deviance,
)
from fastml_kernels.tree.node import NO_SCAN, Node

# The `n_sums` of a node whose targets are all equal.
PURE = 0
# The relative rounding error of a gain grows by this much with each term, up to this many terms.
ROUNDING_PER_TERM = 2.0**-51
MAX_ROUNDING_TERMS = 2**14
# The operations of a gain's own formula, counted as further terms.
FORMULA_TERMS = 8
# The first of two classes is found by subtraction, which is quicker, unless it has less than this
# fraction of the weight and would lose digits.
MIN_SUBTRACTED_FRACTION = 1 / 64


@inline
def gain_tolerance(magnitude: float, n_samples: int) -> float:
    """Return a bound on the rounding error of a gain that comes from sums of this magnitude."""
    return magnitude * ROUNDING_PER_TERM * min(n_samples + FORMULA_TERMS, MAX_ROUNDING_TERMS)


@inline
def impurity_factor(targets: Targets, n_sums: int) -> int:
    """Return what a node's gains must be multiplied by, to be in the units of its impurity.

    The Gini impurity of two classes is twice the variance of one class's indicator, which is what
    the single slot measures.
    """
    is_binary_gini = len(targets.class_ends) > 0 and n_sums == N_BASE_SUMS
    return 2 if is_binary_gini else 1


@inline
def _unit_vector(stats: NodeStatistics, index: int) -> Any:
    """Return the base sums that are 1 at this index and 0 elsewhere, as a SIMD vector."""
    zero = zeros(stats.total, N_BASE_SUMS)
    return where(convert(lane_numbers(zero), zero) == index, 1.0, zero)


@inline
def _summarise_two_classes(
    stats: NodeStatistics, y: Floats, sample_weight: Floats, samples: Ints, value: Floats
) -> int:
    """Do what `_summarise_classes` does for the Gini impurity of two classes, in one pass.

    One slot is enough, for the indicator of the second class: see `impurity_factor`.
    """
    total = stats.total
    per_label = _unit_vector(stats, MAX_SCORE) + _unit_vector(stats, FIRST_SLOT)
    per_weight = _unit_vector(stats, WEIGHT)
    per_sample = _unit_vector(stats, COUNT)
    sums = zeros(total, N_BASE_SUMS)
    for i in range(len(samples)):
        sample = samples[i]
        factors = fma(per_label, y[sample, 0], per_weight)
        base_sums = fma(factors, sample_weight[sample], per_sample)
        store(stats.base_sums, (i, 0), base_sums)
        sums = sums + base_sums
    store(total, 0, sums)

    weight = total[WEIGHT]
    second_weight = total[FIRST_SLOT]
    first_weight = weight - second_weight
    if first_weight <= MIN_SUBTRACTED_FRACTION * weight:
        first_weight = 0.0
        for i in range(len(samples)):
            first_weight += stats.base_sums[i, WEIGHT] - stats.base_sums[i, FIRST_SLOT]
    value[0] = first_weight / weight
    value[1] = second_weight / weight
    return N_BASE_SUMS if first_weight > 0 and second_weight > 0 else PURE


@inline
def _sum_class_weights(
    stats: NodeStatistics,
    y: Floats,
    sample_weight: Floats,
    samples: Ints,
    pure_score_per_weight: float,
    class_weights: Floats,
) -> None:
    """Write each class's weight, and the base sums of the samples and the node.

    The samples' labels are left in `stats.slots`, and their weights in `stats.amounts`.
    """
    n_outputs = y.shape[1]
    per_weight = (
        _unit_vector(stats, WEIGHT) + _unit_vector(stats, MAX_SCORE) * pure_score_per_weight
    )
    per_sample = _unit_vector(stats, COUNT)
    sums = zeros(stats.total, N_BASE_SUMS)
    # Gathering has a loop of its own: a store to a class's total would hold up the next load.
    for i in range(len(samples)):
        w = sample_weight[samples[i]]
        base_sums = fma(per_weight, w, per_sample)
        store(stats.base_sums, (i, 0), base_sums)
        sums = sums + base_sums
        stats.slots[i, 0] = int(y[samples[i], 0])
        stats.amounts[i, 0] = w
    store(stats.total, 0, sums)
    for output in range(1, n_outputs):
        for i in range(len(samples)):
            stats.slots[i, output] = int(y[samples[i], output])
            stats.amounts[i, output] = stats.amounts[i, 0]

    clear(class_weights, len(class_weights))
    for output in range(n_outputs):
        for i in range(len(samples)):
            class_weights[stats.slots[i, output]] += stats.amounts[i, output]


@inline
def _summarise_classes(
    stats: NodeStatistics, targets: Targets, sample_weight: Floats, samples: Ints, value: Floats
) -> int:
    """Fill the statistics, write the class probabilities to `value`, and return `n_sums`."""
    total = stats.total
    n_outputs = len(targets.class_ends)
    pure_score_per_weight = 0.0 if stats.criterion == ENTROPY else float(n_outputs)
    _sum_class_weights(stats, targets.y, sample_weight, samples, pure_score_per_weight, value)
    weight = total[WEIGHT]
    total[MAX_SCORE] = pure_score_per_weight * weight

    n_sums = N_BASE_SUMS
    first_class = 0
    for output in range(n_outputs):
        for k in range(first_class, targets.class_ends[output]):
            class_weight = value[k]
            value[k] = class_weight / weight
            stats.slot_of_class[k] = n_sums
            total[np.uint64(n_sums)] = class_weight
            n_sums = add_if(n_sums, 1, class_weight > 0)
        stats.slot_ends[output] = n_sums
        first_class = targets.class_ends[output]
    n_classes_present = n_sums - N_BASE_SUMS
    if n_classes_present == n_outputs:
        return PURE

    if stats.criterion == SQUARES and n_classes_present == 2:  # as in `_summarise_two_classes`
        total[MAX_SCORE] = total[FIRST_SLOT] = total[N_BASE_SUMS + 1]
        for i in range(len(samples)):
            indicator = stats.slot_of_class[stats.slots[i, 0]] - N_BASE_SUMS
            amount = stats.amounts[i, 0] * indicator
            stats.base_sums[i, MAX_SCORE] = amount
            stats.base_sums[i, FIRST_SLOT] = amount
        return N_BASE_SUMS

    for output in range(n_outputs):
        for i in range(len(samples)):
            stats.slots[i, output] = stats.slot_of_class[stats.slots[i, output]]
    return n_sums


@inline
def _summarise_one_output(
    stats: NodeStatistics, y: Floats, sample_weight: Floats, samples: Ints, value: Floats
) -> int:
    """Do what `_summarise_outputs` does for the squared error of one output, in fewer steps."""
    origin = y[samples[0], 0]
    weight = weighted_offsets = max_offset = 0.0
    for i in range(len(samples)):
        w = sample_weight[samples[i]]
        offset = y[samples[i], 0] - origin
        stats.amounts[i, 0] = offset
        max_offset = max(max_offset, abs(offset))
        weight += w
        weighted_offsets += w * offset
    mean_offset = weighted_offsets / weight
    value[0] = stats.target_means[FIRST_SLOT] = origin + mean_offset

    squared = _unit_vector(stats, MAX_SCORE)
    linear = _unit_vector(stats, FIRST_SLOT)
    per_weight = _unit_vector(stats, WEIGHT)
    per_sample = _unit_vector(stats, COUNT)
    sums = zeros(stats.total, N_BASE_SUMS)
    for i in range(len(samples)):
        residual = stats.amounts[i, 0] - mean_offset
        # (w, 0, w·residual, w·residual) · (1, 0, residual, 1) + (0, 1, 0, 0)
        weighted = fma(squared + linear, residual, per_weight) * sample_weight[samples[i]]
        base_sums = fma(weighted, fma(squared, residual, per_weight + linear), per_sample)
        store(stats.base_sums, (i, 0), base_sums)
        sums = sums + base_sums
    store(stats.total, 0, sums)
    return N_BASE_SUMS if max_offset > 0 else PURE


@inline
def _summarise_outputs(
    stats: NodeStatistics, y: Floats, sample_weight: Floats, samples: Ints, value: Floats
) -> int:
    """Fill the statistics, write the mean of each output to `value`, and return `n_sums`."""
    base_sums = stats.base_sums
    total = stats.total
    n_outputs = y.shape[1]
    is_pure = True
    max_score = 0.0
    total[FIRST_SLOT] = 0
    for output in range(n_outputs):
        # Measured from one of them, targets that are far from zero keep their digits.
        origin = y[samples[0], output]
        weight = weighted_offsets = 0.0
        for i in range(len(samples)):
            w = sample_weight[samples[i]]
            offset = y[samples[i], output] - origin
            base_sums[i, WEIGHT] = w
            stats.amounts[i, output] = offset
            is_pure &= offset == 0
            weight += w
            weighted_offsets += w * offset
        mean_offset = weighted_offsets / weight
        mean = origin + mean_offset

        slot = FIRST_SLOT if n_outputs == 1 else N_BASE_SUMS + output
        weighted_residuals = 0.0  # not quite 0, by rounding
        for i in range(len(samples)):
            w = base_sums[i, WEIGHT]
            residual = stats.amounts[i, output] - mean_offset
            loss = w * residual * residual
            if stats.criterion == POISSON:
                loss = w * mean * half_poisson_deviance(residual / mean) if mean > 0 else 0.0
            base_sums[i, COUNT] = 1
            base_sums[i, MAX_SCORE] = loss if output == 0 else loss + base_sums[i, MAX_SCORE]
            if n_outputs == 1:
                base_sums[i, FIRST_SLOT] = w * residual
            else:
                base_sums[i, FIRST_SLOT] = 0
                stats.slots[i, output] = slot
                stats.amounts[i, output] = w * residual
            weighted_residuals += w * residual
            max_score += loss
        value[output] = mean
        stats.target_means[slot] = mean
        total[WEIGHT] = weight
        total[slot] = weighted_residuals
    total[MAX_SCORE] = max_score
    if is_pure:
        return PURE
    return N_BASE_SUMS if n_outputs == 1 else N_BASE_SUMS + n_outputs


@subroutine
def summarise_node(
    stats: NodeStatistics,
    targets: Targets,
    sample_weight: Floats,
    samples: Ints,
    node: Node,
    value: Floats,
) -> None:
    """Fill the statistics of a node, write its value and impurity, and reset its best split.

    `samples` holds the indices of the node's samples.
    """
    is_classification = len(targets.class_ends) > 0
    is_squares = stats.criterion == SQUARES
    if is_squares and len(targets.class_ends) == 1 and len(value) == 2:
        n_sums = _summarise_two_classes(stats, targets.y, sample_weight, samples, value)
    elif is_classification:
        n_sums = _summarise_classes(stats, targets, sample_weight, samples, value)
    elif is_squares and len(value) == 1:
        n_sums = _summarise_one_output(stats, targets.y, sample_weight, samples, value)
    else:
        n_sums = _summarise_outputs(stats, targets.y, sample_weight, samples, value)
    total = stats.total
    total[COUNT] = len(samples)
    node.weight = total[WEIGHT]
    node.n_sums = n_sums
    node.score = 0

    weighted_impurity = magnitude = total[MAX_SCORE]
    for k in range(FIRST_SLOT, n_sums):
        stats.slot_means[k] = total[k] / total[WEIGHT]
        if stats.criterion == SQUARES:
            weighted_impurity -= total[k] * stats.slot_means[k]
    if n_sums != PURE and is_classification and stats.criterion != SQUARES:
        node.score, _ = child_scores(stats, total[:n_sums])
        weighted_impurity -= node.score
        magnitude = total[WEIGHT] * len(targets.class_ends)
        if stats.criterion == ENTROPY:
            magnitude *= 1 + abs(math.log(total[WEIGHT]))
    if n_sums == PURE:
        node.weighted_impurity = 0
    else:
        node.weighted_impurity = max(0, weighted_impurity) * impurity_factor(targets, n_sums)
    node.tolerance = gain_tolerance(magnitude, len(samples))

    node.gain = -np.inf
    node.balance = 0
    node.scan = NO_SCAN
    node.threshold_key = 0
    node.random_threshold = 0


@inline
def summarise_single_sample(
    targets: Targets, sample_weight: Floats, sample: int, node: Node, value: Floats
) -> None:
    """Write the value and the record of a leaf of one sample, which needs no statistics."""
    if len(targets.class_ends) > 0:
        clear(value, len(value))
        for output in range(len(targets.class_ends)):
            value[np.uint64(int(targets.y[sample, output]))] = 1
    else:
        for output in range(len(value)):
            value[output] = targets.y[sample, output]
    node.weight = sample_weight[sample]
    node.n_sums = PURE
    node.weighted_impurity = node.tolerance = 0
    node.gain = -np.inf
