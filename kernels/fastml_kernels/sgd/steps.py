"""The steps of stochastic gradient descent, at a cost that grows only with a row's stored values.

The penalty and the average concern every coefficient at every step, so they are kept lazily.

- The coefficients are w = scale·v, and the L2 penalty only shrinks `scale`.
- The L1 penalty accumulates, and each coefficient takes what it is due when it is next used, but
  never crosses zero: the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009).
- The sum of w over the averaged steps is coef_sum + scale_sum·v. A change of v is taken from
  `coef_sum` for the steps that came before it (Bottou, Stochastic Gradient Descent Tricks, 2012).
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import prefetch
from fastml_kernels.sgd.rule import (
    LOGISTIC,
    PA1,
    PA2,
    Rule,
    logistic_loss_sum,
    loss_at,
    write_learning_rates,
)

# Below this, `scale` is multiplied into v. A smaller one is rarer, and costs the average digits.
MIN_SCALE = 1e-4
# Steps whose learning rates, and logistic losses, are computed together as vectors.
BLOCK_STEPS = 64
# The `positive` of a problem whose targets are numbers.
REGRESSION = -1

SCALARS = np.dtype(
    [
        ("t", "f8"),  # the number of the next step, from 1
        ("eta", "f8"),  # the learning rate, before any decay with t
        ("scale", "f8"),
        ("intercept", "f8"),
        ("cumulative_l1", "f8"),  # the shrinkage that each of v has been due in all
        ("scale_sum", "f8"),
        ("intercept_sum", "f8"),
        ("n_averaged", "f8"),
        ("squared_norm", "f8"),  # ‖w‖²
        ("squared_norm_sum", "f8"),  # over this epoch's steps, as are the next two
        ("loss_sum", "f8"),
        ("n_updates", "i8"),
        ("n_overshoots", "i8"),  # the steps that raised their own row's loss, from `Rule.max_loss`
    ]
)


class Targets(NamedTuple):
    """One problem: a regression, or one class against the rest."""

    y: Floats  # (n_samples,): the numbers, or the classes' codes
    sample_weight: Floats  # (n_samples,), or empty if all are 1
    positive: int = REGRESSION  # the code of the class whose target is +1. The others' is −1.
    positive_weight: float = 1.0
    negative_weight: float = 1.0


class State(NamedTuple):
    """What the steps of one problem change. An array that the rule does not need is empty."""

    coef: Floats  # v
    applied_l1: Floats  # the signed change that the L1 penalty has made to each of v
    coef_sum: Floats
    update_counts: Ints  # of each row
    rates: Floats  # workspace, (BLOCK_STEPS,)
    margins: Floats  # the same
    scalars: Any  # one record of `SCALARS`
    tracks_norm: bool  # whether ‖w‖² follows every step


@inline
def target_and_weight(targets: Targets, i: int) -> tuple[float, float]:
    """Return a row's target, and its weight times its class's."""
    weight = targets.sample_weight[i] if len(targets.sample_weight) else 1.0
    if targets.positive == REGRESSION:
        return targets.y[i], weight
    # Arithmetic in place of a branch, which the classes' random order would defeat.
    is_positive = np.float64(targets.y[i] == targets.positive)
    factor = is_positive * targets.positive_weight + (1 - is_positive) * targets.negative_weight
    return 2 * is_positive - 1, weight * factor


@inline
def expect_target(targets: Targets, i: int) -> None:
    """Prefetch a row's target and weight."""
    prefetch(targets.y, i)
    if len(targets.sample_weight):
        prefetch(targets.sample_weight, i)


@inline
def _apply_l1(coef: Floats, applied_l1: Floats, j: Any, cumulative_l1: float) -> float:
    """Shrink v[j] towards zero by the part of the cumulative penalty still due. Return Δv[j]."""
    before, applied = coef[j], applied_l1[j]
    lowered = max(0.0, before - (cumulative_l1 + applied)) if before > 0 else 0.0
    raised = min(0.0, before + (cumulative_l1 - applied)) if before < 0 else 0.0
    change = (lowered + raised) - before
    coef[j], applied_l1[j] = lowered + raised, applied + change
    return change


@inline
def _apply_l1_to_row(
    rows: Access, i: int, state: State, cumulative_l1: float, scale_sum: float
) -> None:
    """Bring the coefficients of a row's stored values up to date."""
    start, end = rows.places(i)
    for position in range(start, end):
        j = np.uint64(rows.entry(i, position)[0])
        change = _apply_l1(state.coef, state.applied_l1, j, cumulative_l1)
        if scale_sum:
            state.coef_sum[j] -= scale_sum * change


@subroutine
def apply_pending(state: State, scale: float, cumulative_l1: float, scale_sum: float) -> None:
    """Bring every coefficient and its sum up to date, and multiply `scale` into them.

    The caller then multiplies `cumulative_l1` by `scale`, and sets that to 1 and `scale_sum` to 0.
    """
    coef, applied_l1, coef_sum = state.coef, state.applied_l1, state.coef_sum
    for j in range(len(coef_sum)):
        coef_sum[j] += scale_sum * coef[j]
    for j in range(len(applied_l1)):
        _apply_l1(coef, applied_l1, j, cumulative_l1)
        applied_l1[j] *= scale
    if scale != 1:
        for j in range(len(coef)):
            coef[j] *= scale


@inline
def _squared_length(rows: Access, i: int) -> float:
    start, end = rows.places(i)
    total = 0.0
    for position in range(start, end):
        total += rows.entry(i, position)[1] ** 2
    return total


@inline
def _passive_aggressive_rate(rule: Rule, loss: float, squared_length: float) -> float:
    """Return the rate that takes the row's loss to zero, as `eta0` restrains it (Crammer, 2006)."""
    if rule.schedule == PA2:
        return loss / (squared_length + 0.5 / rule.eta0)
    return min(rule.eta0, loss / squared_length) if squared_length else 0.0


@subroutine
def take_steps(reader: Any, targets: Targets, order: Ints, rule: Rule, state: State) -> None:
    """Take one step for each row in `order`, and update `state`.

    step = −η·weight·∂loss(y, w·x + b)/∂f
    w ← (1 − η·l2)·w + step·x,      b ← b + intercept_rate·step

    Then the L1 penalty moves each coefficient by η·l1 towards zero. `reader` is one of those in
    `readers.py` that read the rows in place.
    """
    rows, coef, rates, scalars = reader.rows, state.coef, state.rates, state.scalars[0]
    t, scale, intercept = scalars.t, scalars.scale, scalars.intercept
    cumulative_l1, scale_sum = scalars.cumulative_l1, scalars.scale_sum
    squared_norm, squared_norm_sum = scalars.squared_norm, scalars.squared_norm_sum
    loss_sum, n_updates = scalars.loss_sum, scalars.n_updates
    is_passive_aggressive = rule.schedule >= PA1
    for position in range(len(order)):
        slot = position % BLOCK_STEPS
        if slot == 0:
            write_learning_rates(rule, scalars.eta, t, rates)
        i, eta = order[position], rates[slot]
        reader.expect_ahead(targets, order, position)
        if rule.l1:
            _apply_l1_to_row(rows, i, state, cumulative_l1, scale_sum)
        target, weight = target_and_weight(targets, i)
        product = scale * rows.dot(i, coef)
        loss, gradient, hessian = loss_at(rule.loss, target, product + intercept, coef)
        loss_sum += loss
        if rule.loss.kind == LOGISTIC:
            state.margins[slot] = target * (product + intercept)
            if slot == BLOCK_STEPS - 1 or position == len(order) - 1:
                loss_sum += logistic_loss_sum(state.margins[: slot + 1])
        squared_norm_sum += squared_norm

        shrinkage = max(0.0, 1 - eta * rule.l2)
        scale *= shrinkage
        squared_norm *= shrinkage**2
        if scale < MIN_SCALE:
            apply_pending(state, scale, cumulative_l1, scale_sum)
            cumulative_l1, scale, scale_sum = cumulative_l1 * scale, 1.0, 0.0

        if gradient:
            rate = eta * weight
            if is_passive_aggressive:
                rate = _passive_aggressive_rate(rule, loss, _squared_length(rows, i)) * weight
            elif loss >= rule.max_loss or rule.max_fraction < np.inf:
                # A rate of 1 / curvature reaches the row's minimum, and twice that gains nothing.
                curvature = hessian * (_squared_length(rows, i) + rule.intercept_rate)
                rate = min(rate, rule.max_fraction / curvature)
                scalars.n_overshoots += rate * curvature > 2
            step, change = -rate * gradient, -(rate / scale) * gradient
            rows.add(i, change, coef)
            intercept += rule.intercept_rate * step
            n_updates += 1
            if scale_sum:
                rows.add(i, -change * scale_sum, state.coef_sum)
            if state.tracks_norm:  # ‖w + step·x‖² − ‖w‖² = step·(x·w before + x·w after)
                squared_norm += step * (shrinkage * product + scale * rows.dot(i, coef))
            if len(state.update_counts):
                state.update_counts[i] += 1

        if t >= rule.first_averaged:
            scale_sum += scale
            scalars.intercept_sum += intercept
            scalars.n_averaged += 1
        if rule.l1:
            cumulative_l1 += eta * rule.l1 / scale
        t += 1
    scalars.t, scalars.scale, scalars.intercept = t, scale, intercept
    scalars.cumulative_l1, scalars.scale_sum = cumulative_l1, scale_sum
    scalars.squared_norm, scalars.squared_norm_sum = squared_norm, squared_norm_sum
    scalars.loss_sum, scalars.n_updates = loss_sum, n_updates
