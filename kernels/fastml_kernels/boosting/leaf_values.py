"""The values of a tree's leaves: a step of Newton's method on the loss, or a line search.

Newton's step, −G/(H + λ), needs care on the log loss. It is about 1/p in a leaf with a class of
probability p. At a high learning rate it makes the leaf's other rows certain of that class, their
hessians vanish, and the next step is longer still. So long steps are limited, and then *damped*:
halved until the leaf's loss does not rise.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.losses import MAX_NEWTON_STEP, BoostingLoss
from fastml_kernels.boosting.nodes import SplitRules, soft_threshold
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel

# The fractions of a step that damping tries.
STEP_FRACTIONS = 0.5 ** np.arange(7)
# A shift of the log-odds by less than this lowers the loss at any learning rate up to 1.
SAFE_SHIFT = 1.0
# Exact trees take Newton's own step if it shifts the log-odds by no more than this.
MAX_UNLIMITED_SHIFT = 4.0
# A leaf of an exact tree gets the value 0 if its mean hessian is no more than this.
MIN_MEAN_HESSIAN = 1e-150


def log_loss_changes(
    gradients: Floats, sample_weight: Floats, leaf_of_row: Ints, shifts: Floats
) -> Floats:
    """Return the change of each leaf's log loss, for each of the `STEP_FRACTIONS` of its shift.

    A row's weighted gradient is ±w·q, where q is the probability of the wrong answer. A shift t of
    its log-odds changes its loss by w·ln(1 − q + q·exp(±t)).
    """
    rows = np.flatnonzero((shifts != 0)[leaf_of_row] & (sample_weight > 0))
    gradients = gradients[rows]
    sample_weight = sample_weight[rows]
    leaf_of_row = leaf_of_row[rows]
    wrong = np.minimum(abs(gradients) / sample_weight, 1)
    with np.errstate(divide="ignore"):
        log_right = np.log1p(-wrong)
        log_wrong = np.log(wrong)
    signed_shifts = np.sign(gradients) * shifts[leaf_of_row]
    changes = []
    for fraction in STEP_FRACTIONS:
        by_row = sample_weight * np.logaddexp(log_right, log_wrong + fraction * signed_shifts)
        changes.append(np.bincount(leaf_of_row, by_row, len(shifts)))
    return np.array(changes)


def _is_safe(shifts: Any, steps: Any) -> Any:
    """Return whether shifts of these lengths cannot raise the log loss of leaves of such steps.

    A shift t raises a hessian by a factor of at most exp|t|, so with Newton's step s the loss
    changes by at most H·(exp|t| − 1 − |t| − t·s).
    """
    return shifts <= np.maximum(SAFE_SHIFT, np.log1p(shifts * (1 + steps)))


def damp_steps(
    loss: BoostingLoss,
    steps: Floats,
    learning_rate: float,
    loss_changes: Callable[[Floats], Floats],
) -> Floats:
    """Return steps that raise no leaf's log loss. `loss_changes(shifts)` is `log_loss_changes`.

    Rows are read only for the steps that a bound does not show to be safe.
    """
    shift_per_step = loss.steps_per_log_odds * learning_rate
    if not shift_per_step or shift_per_step * abs(steps).max() <= SAFE_SHIFT:
        return steps
    shifts = shift_per_step * steps
    is_safe = _is_safe(abs(shifts), abs(steps))
    if is_safe.all():
        return steps
    is_accepted = loss_changes(np.where(is_safe, 0, shifts)) <= 0
    is_accepted[-1] = True  # the smallest fraction, if no other will do
    return steps * STEP_FRACTIONS[is_accepted.argmax(axis=0)]


def line_search_values(
    loss: BoostingLoss, samples: Samples, leaf_of_row: Ints, n_leaves: int
) -> Floats:
    """Return the value of least loss for each leaf. Every leaf must have a row of some weight."""
    order = leaf_of_row.astype(np.min_scalar_type(n_leaves)).argsort(kind="stable")
    rows_by_leaf = np.split(order, np.bincount(leaf_of_row, minlength=n_leaves).cumsum()[:-1])
    residuals = samples.y - samples.raw[0]
    return np.array(
        [loss.line_search(residuals[rows], samples.sample_weight[rows]) for rows in rows_by_leaf]
    )


@kernel
def write_newton_steps(rules: SplitRules, leaf_sums: Floats, steps: Floats) -> float:
    """Write Newton's step −T/max(H + λ, `min_leaf_hessian`) of each node, and return the longest.

    T is G, soft-thresholded by the L1 penalty. G and H are totals over the rows of `leaf_sums`,
    which is (n_shards, at least 2 · n_nodes).
    """
    longest = 0.0
    for node in range(len(steps)):
        sum_gradients = 0.0
        sum_hessians = 0.0
        for shard in range(len(leaf_sums)):
            sum_gradients += leaf_sums[shard, 2 * node]
            sum_hessians += leaf_sums[shard, 2 * node + 1]
        denominator = max(sum_hessians + rules.l2_regularization, rules.min_leaf_hessian)
        steps[node] = -soft_threshold(sum_gradients, rules.l1_regularization) / denominator
        longest = max(longest, abs(steps[node]))
    return longest


def max_plain_step(loss: BoostingLoss, learning_rate: float) -> float:
    """Return a length up to which `safeguard_steps` changes no step. A line search has none."""
    if loss.needs_line_search:
        return -np.inf
    longest = loss.max_unlimited_step
    shift_per_step = loss.steps_per_log_odds * learning_rate
    if not shift_per_step or (longest < np.inf and _is_safe(shift_per_step * longest, longest)):
        return longest
    return min(longest, SAFE_SHIFT / shift_per_step)


def safeguard_steps(
    loss: BoostingLoss,
    steps: Floats,
    learning_rate: float,
    loss_changes: Callable[[Floats], Floats],
) -> Floats:
    """Return the Newton's steps of a histogram tree, limited and damped."""
    if abs(steps).max() > loss.max_unlimited_step:
        steps = loss.limit_steps(steps)
    return damp_steps(loss, steps, learning_rate, loss_changes)


def exact_newton_values(
    loss: BoostingLoss,
    pairs: Floats,
    sample_weight: Floats,
    leaf_of_row: Ints,
    mean_negative_gradients: Floats,
    leaf_weights: Floats,
    learning_rate: float,
) -> Floats:
    """Return Friedman's leaf values for an exact tree, which has found its leaves' means.

    `pairs` is (n_samples, 2): the unweighted gradients and hessians.
    """
    gradients, hessians = pairs.T
    mean_hessians = np.bincount(leaf_of_row, sample_weight * hessians) / leaf_weights
    mean_hessians = np.where(mean_hessians > MIN_MEAN_HESSIAN, mean_hessians, np.inf)
    steps = loss.correct_steps(mean_negative_gradients / mean_hessians)
    if loss.saturates:
        # Only steps that would make a rare class all but certain depart from the textbook's.
        lengths = abs(steps)
        is_far = (lengths > MAX_NEWTON_STEP) & (learning_rate * lengths > MAX_UNLIMITED_SHIFT)
        steps = np.where(is_far, loss.limit_steps(steps), steps)
    loss_changes = partial(log_loss_changes, sample_weight * gradients, sample_weight, leaf_of_row)
    return damp_steps(loss, steps, learning_rate, loss_changes)
