"""Damped Newton steps for the log loss: a leaf's step is halved until its loss does not rise.

Newton's step is about 1/p in a leaf with a class of probability p. At a high learning rate it
makes the leaf's other rows sure of that class, their Hessians vanish, and the next step is longer.
"""

from collections.abc import Callable

import numpy as np

from fastml_kernels.boosting.losses import TRUSTED_STEP, Loss
from fastml_kernels.runtime.arrays import Floats, Ints

FRACTIONS = 0.5 ** np.arange(7)
# A shift of the log-odds by less than this lowers the loss at any learning rate up to 1.
SAFE_SHIFT = 1.0
# Exact trees take Newton's own step if it shifts the log-odds by no more than this.
TRUSTED_SHIFT = 4.0


def loss_changes(gradients: Floats, weights: Floats, leaves: Ints, shifts: Floats) -> Floats:
    """Return the change of each leaf's log loss for each of the `FRACTIONS` of its shift.

    A row's weighted gradient is ±w·q, where q is the probability of the wrong answer. A shift t of
    its log-odds changes its loss by w·ln(1 − q + q·exp(±t)).
    """
    rows = np.flatnonzero((shifts != 0)[leaves] & (weights > 0))
    gradients, weights, leaves = gradients[rows], weights[rows], leaves[rows]
    wrong = np.minimum(abs(gradients) / weights, 1)
    with np.errstate(divide="ignore"):
        log_right, log_wrong = np.log1p(-wrong), np.log(wrong)
    signed = np.sign(gradients) * shifts[leaves]
    changes = (weights * np.logaddexp(log_right, log_wrong + f * signed) for f in FRACTIONS)
    return np.array([np.bincount(leaves, change, len(shifts)) for change in changes])


def damped(
    loss: Loss, steps: Floats, learning_rate: float, changes_of: Callable[[Floats], Floats]
) -> Floats:
    """Return steps that raise no leaf's loss. `changes_of(shifts)` gives their `loss_changes`.

    A shift t raises a Hessian by at most exp|t|, so with Newton's step s the loss changes by at
    most H·(exp|t| − 1 − |t| − t·s). The rows are read only for leaves in which that is positive.
    """
    factor = loss.n_opposed * learning_rate
    if not factor or factor * abs(steps).max() <= SAFE_SHIFT:
        return steps
    lengths = abs(factor * steps)
    is_safe = lengths <= np.maximum(SAFE_SHIFT, np.log1p(lengths * (1 + abs(steps))))
    if is_safe.all():
        return steps
    is_lower = changes_of(np.where(is_safe, 0, factor * steps)) <= 0
    is_lower[-1] = True
    return steps * FRACTIONS[is_lower.argmax(axis=0)]


def trusted(loss: Loss, steps: Floats, learning_rate: float) -> Floats:
    """Return Newton's steps, but tamed where they would make a rare class all but certain."""
    if not loss.saturates:
        return steps
    is_far = (abs(steps) > TRUSTED_STEP) & (learning_rate * abs(steps) > TRUSTED_SHIFT)
    return np.where(is_far, loss.tamed(steps), steps)
