"""The softmax cross-entropy, L = ln Σₖ exp(fₖ) − f_y, of a row's scores f and its class y.

With p = softmax(f), the gradient is pₖ − [k = y], and the Hessian's diagonal is pₖ·(1 − pₖ).
"""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel, subroutine
from fastml_kernels.runtime.simd import (
    LOG2_E,
    exp2_nonpositive,
    fma,
    lane_sum,
    lanes,
    load_masked,
    log,
    maximum,
    store_masked,
    where,
    zeros,
)


@subroutine
def softmax_terms(
    scores: Floats, labels: Floats, sample_weight: Floats, gradients: Floats, hessians: Floats
) -> float:
    """Write each row's weighted gradient and diagonal Hessian, and return Σ weight·loss.

    `labels` holds the classes as floats, and its length is the number of rows. `scores`,
    `gradients` and `hessians` are (n_classes, at least that many). `gradients` may be `scores`
    itself. Pass `hessians` of length 0 to skip them.
    """
    n_classes, width = len(scores), lanes(scores)
    loss = zeros(scores, width)
    for i in range(0, len(labels), width):
        count = len(labels) - i
        label = load_masked(labels, i, width, count)
        weight = load_masked(sample_weight, i, width, count)

        max_score = true_score = load_masked(scores, (0, i), width, count)
        for k in range(1, n_classes):
            score = load_masked(scores, (k, i), width, count)
            max_score = maximum(max_score, score)
            true_score = where(label == k, score, true_score)

        # The wrong classes are summed apart, so that 1 − p_y keeps its digits when it is tiny.
        wrong_total = zeros(scores, width)
        for k in range(n_classes):
            odds = exp2_nonpositive(
                (load_masked(scores, (k, i), width, count) - max_score) * LOG2_E
            )
            store_masked(gradients, (k, i), odds, count)
            wrong_total += where(label == k, 0, odds)
        total = wrong_total + exp2_nonpositive((true_score - max_score) * LOG2_E)
        # This turns log(total) into log1p(wrong_total) where the true class is the likeliest.
        rounded_away = where(true_score == max_score, (wrong_total - (total - 1)) / total, 0)
        loss = fma(max_score - true_score + log(total) + rounded_away, weight, loss)

        scale, inverse_total = weight / total, 1 / total
        for k in range(n_classes):
            odds = load_masked(gradients, (k, i), width, count)
            store_masked(gradients, (k, i), where(label == k, -wrong_total, odds) * scale, count)
            if len(hessians):
                complement = where(label == k, wrong_total, total - odds) * inverse_total
                store_masked(hessians, (k, i), odds * scale * complement, count)
    return lane_sum(loss)


@kernel
def write_softmax_terms(
    scores: Floats, labels: Floats, sample_weight: Floats, gradients: Floats, hessians: Floats
) -> float:
    """Run `softmax_terms`, the softmax cross-entropy and its derivatives, from Python."""
    return softmax_terms(scores, labels, sample_weight, gradients, hessians)


def softmax_cross_entropy(
    scores: Floats, labels: Ints, sample_weight: Floats
) -> tuple[float, Floats, Floats]:
    """Return Σ weight·loss of (n_classes, n_samples) scores, and the weighted derivatives."""
    gradients, hessians = np.array(scores, float, order="C"), np.empty(scores.shape)
    labels, sample_weight = frozen(labels, float), frozen(sample_weight, float)
    loss = write_softmax_terms(gradients, labels, sample_weight, gradients, hessians)
    return loss, gradients, hessians
