"""A node's value, impurity and sums, computed from its samples before its split search.

`criteria.py` defines the sums. Only the classes that are present in the node get a slot, so the
search becomes cheaper as the nodes become purer.
"""

import math

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline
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
def _sum_class_weights(
    stats: NodeStatistics, y: Floats, sample_weight: Floats, samples: Ints, class_weights: Floats
) -> float:
    """Write the weight of each class and return the total. Leave the labels in `stats.slots`."""
    base_sums = stats.base_sums
    labels = stats.slots
    n_outputs = y.shape[1]
    # Gathering has a loop of its own: a store to a class's total would hold up the next load.
    weight = weighted_labels = 0.0
    for i in range(len(samples)):
        w = sample_weight[samples[i]]
        label = y[samples[i], 0]
        base_sums[i, WEIGHT] = w
        labels[i, 0] = int(label)
        weight += w
        weighted_labels += w * label
    for output in range(1, n_outputs):
        for i in range(len(samples)):
            labels[i, output] = int(y[samples[i], output])

    clear(class_weights, len(class_weights))
    is_binary = len(class_weights) == 2 and n_outputs == 1
    if is_binary and MIN_SUBTRACTED_FRACTION * weight < weight - weighted_labels:
        class_weights[0] = weight - weighted_labels
        class_weights[1] = weighted_labels
    else:
        for output in range(n_outputs):
            for i in range(len(samples)):
                class_weights[labels[i, output]] += base_sums[i, WEIGHT]
    return weight


@inline
def _summarise_classes(
    stats: NodeStatistics, targets: Targets, sample_weight: Floats, samples: Ints, value: Floats
) -> int:
    """Fill the statistics, write the class probabilities to `value`, and return `n_sums`."""
    base_sums = stats.base_sums
    total = stats.total
    n_outputs = len(targets.class_ends)
    weight = _sum_class_weights(stats, targets.y, sample_weight, samples, value)

    n_sums = N_BASE_SUMS
    first_class = 0
    for output in range(n_outputs):
        for k in range(first_class, targets.class_ends[output]):
            class_weight = value[k]
            value[k] = class_weight / weight
            stats.slot_of_class[k] = n_sums
            total[n_sums] = class_weight
            if class_weight > 0:
                n_sums += 1
        stats.slot_ends[output] = n_sums
        first_class = targets.class_ends[output]
    n_classes_present = n_sums - N_BASE_SUMS

    pure_score_per_weight = 0.0 if stats.criterion == ENTROPY else float(n_outputs)
    total[WEIGHT] = weight
    total[MAX_SCORE] = pure_score_per_weight * weight
    total[FIRST_SLOT] = 0
    if n_classes_present == n_outputs:
        return PURE

    if stats.criterion == SQUARES and n_classes_present == 2:
        # One slot is enough, for the indicator of the second class: see `impurity_factor`.
        total[MAX_SCORE] = total[FIRST_SLOT] = total[N_BASE_SUMS + 1]
        for i in range(len(samples)):
            indicator = stats.slot_of_class[stats.slots[i, 0]] - N_BASE_SUMS
            amount = base_sums[i, WEIGHT] * indicator
            base_sums[i, COUNT] = 1
            base_sums[i, MAX_SCORE] = amount
            base_sums[i, FIRST_SLOT] = amount
        return N_BASE_SUMS

    for i in range(len(samples)):
        w = base_sums[i, WEIGHT]
        base_sums[i, COUNT] = 1
        base_sums[i, MAX_SCORE] = pure_score_per_weight * w
        base_sums[i, FIRST_SLOT] = 0
        for output in range(n_outputs):
            stats.slots[i, output] = stats.slot_of_class[stats.slots[i, output]]
            stats.amounts[i, output] = w
    return n_sums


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


@inline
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
    if is_classification:
        n_sums = _summarise_classes(stats, targets, sample_weight, samples, value)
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
