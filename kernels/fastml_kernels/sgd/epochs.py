"""The epochs of one problem and their stopping rule, compiled, since an epoch may be very short."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.simd import fma, lane_sum, load_masked, strip_lanes, zeros
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt
from fastml_kernels.sgd.readers import Reader
from fastml_kernels.sgd.rule import ADAPTIVE, PA1, Rule
from fastml_kernels.sgd.steps import (
    BLOCK_STEPS,
    REGRESSION,
    SCALARS,
    State,
    Targets,
    apply_pending,
    target_and_weight,
)

# The time of one multiply-add here, in those of a matrix product.
COST_PER_VALUE = 16
# An "adaptive" learning rate is divided by this at each stall, until it is no more than that.
ADAPTIVE_DIVISOR, MIN_ADAPTIVE_RATE = 5.0, 1e-6

RUNNING, STALLED, DIVERGED = range(3)
STATUS = np.dtype(
    [
        ("verdict", "i8"),
        ("n_iter", "i8"),  # the epochs that are complete
        ("position", "i8"),  # in the present epoch's order
        ("n_without_improvement", "i8"),
        ("objective", "f8"),  # of the last epoch, or its error on the validation rows
        ("best_objective", "f8"),
    ]
)


class Epochs(NamedTuple):
    """The order of the rows, and when to stop."""

    order: Ints  # the training rows
    successors: Ints  # before each epoch, row i's place in the order goes to this one. Or empty.
    validation_rows: Ints  # or empty
    validation_total: float  # divides their error: their weight, or their targets' sum of squares
    max_iter: int
    tol: float = -math.inf  # an epoch must improve the objective by this much
    patience: int = 1  # epochs in a row that may fail to


@subroutine
def _norms(w: Floats) -> tuple[float, float]:
    """Return ‖w‖₁ and ‖w‖²."""
    width = strip_lanes(w)
    lengths = squares = zeros(w, width)
    for j in range(0, len(w), width):
        values = load_masked(w, j, width, len(w) - j)
        lengths, squares = lengths + abs(values), fma(values, values, squares)
    return lane_sum(lengths), lane_sum(squares)


@inline
def weighted_error(
    rows: Access, targets: Targets, indices: Ints, coef: Floats, intercept: float, scale: float
) -> float:
    """Return Σ sample_weight·(f − y)² over these rows, or the weight of the misclassified ones.

    Their outputs are f = scale·(coef·x + intercept).
    """
    total = 0.0
    for i in indices:
        output = scale * (rows.dot(i, coef) + intercept)
        target, _ = target_and_weight(targets, i)
        weight = targets.sample_weight[i] if len(targets.sample_weight) else 1.0
        if targets.positive == REGRESSION:
            total += weight * (output - target) ** 2
        elif (output > 0) != (target > 0):
            total += weight
    return total


@inline
def _validation_error(rows: Access, targets: Targets, epochs: Epochs, state: State) -> float:
    """Return 1 − the accuracy or 1 − R² of the model that would be returned now."""
    scalars = state.scalars[0]
    coef, intercept, scale = state.coef, scalars.intercept, 1.0
    if scalars.n_averaged:
        coef, intercept, scale = state.coef_sum, scalars.intercept_sum, 1 / scalars.n_averaged
    error = weighted_error(rows, targets, epochs.validation_rows, coef, intercept, scale)
    return error / epochs.validation_total


@inline
def _begin_epoch(epochs: Epochs, state: State) -> None:
    order, scalars = epochs.order, state.scalars[0]
    if len(epochs.successors):
        for position in range(len(order)):
            order[position] = epochs.successors[order[position]]
    scalars.loss_sum, scalars.squared_norm_sum, scalars.n_updates = 0.0, 0.0, 0
    if state.tracks_norm:
        scalars.squared_norm = _norms(state.coef)[1]


@inline
def _end_epoch(
    rows: Access, targets: Targets, rule: Rule, epochs: Epochs, state: State, status: Any
) -> None:
    """Bring the coefficients up to date, and judge the epoch."""
    scalars, n_steps = state.scalars[0], max(1, len(epochs.order))
    apply_pending(state, scalars.scale, scalars.cumulative_l1, scalars.scale_sum)
    scalars.cumulative_l1 *= scalars.scale
    scalars.scale, scalars.scale_sum = 1.0, 0.0
    status.n_iter += 1
    status.position = 0

    l1_norm, squared_norm = _norms(state.coef)
    objective = scalars.loss_sum / n_steps
    is_growing = scalars.n_overshoots > 0 and objective >= rule.max_loss
    if is_growing or not math.isfinite(objective + l1_norm + scalars.intercept):
        status.verdict = DIVERGED
        return
    if state.tracks_norm:
        squared_norm = scalars.squared_norm_sum / n_steps
    if len(epochs.validation_rows):
        objective = _validation_error(rows, targets, epochs, state)
    elif (rule.l1 or rule.l2) and rule.schedule < PA1:
        objective += rule.l2 * squared_norm / 2 + rule.l1 * l1_norm

    if objective > status.best_objective - epochs.tol and epochs.tol > -math.inf:
        status.n_without_improvement += 1
    else:
        status.n_without_improvement = 0
    status.objective = objective
    status.best_objective = min(status.best_objective, objective)
    if status.n_without_improvement >= epochs.patience:
        if rule.schedule == ADAPTIVE and scalars.eta > MIN_ADAPTIVE_RATE:
            scalars.eta /= ADAPTIVE_DIVISOR
            status.n_without_improvement = 0
        else:
            status.verdict = STALLED


@kernel
def sgd_epochs(
    reader: Reader,
    targets: Targets,
    rule: Rule,
    epochs: Epochs,
    state: State,
    statuses: Any,
    n_steps: int,
    epoch_cost: int,
) -> None:
    """Go on with the epochs, until there is a verdict or for about `n_steps` steps.

    An epoch's objective is the mean of the losses that its steps met, plus the penalty. Ending one
    counts as `epoch_cost` steps. `statuses` is one record of `STATUS`.
    """
    status = statuses[0]
    while n_steps > 0 and status.verdict == RUNNING and status.n_iter < epochs.max_iter:
        if status.position == 0:
            _begin_epoch(epochs, state)
        order = epochs.order[status.position : status.position + n_steps]
        reader.learn_rows(targets, order, rule, state)
        status.position += len(order)
        n_steps -= len(order)
        if status.position == len(epochs.order):
            _end_epoch(reader.rows, targets, rule, epochs, state, status)
            n_steps -= epoch_cost


def _private(length: int, dtype: Any = np.float64) -> Any:
    """Return an empty vector on cache lines of its own, which no other thread writes."""
    return aligned_empty((round_up(length, CACHE_LINE // 8),), dtype)[:length]


def initial_state(rule: Rule, coef: Floats, intercept: float, t: float = 1.0) -> State:
    """Return the state before step t, with a copy of the coefficients and nothing averaged."""
    own_coef, scalars = _private(len(coef)), _private(1, SCALARS)
    own_coef[:], scalars[:] = coef, 0
    scalars["t"], scalars["eta"], scalars["scale"] = t, rule.eta0, 1.0
    scalars["intercept"] = intercept
    return State(
        coef=own_coef,
        applied_l1=np.zeros(len(coef) if rule.l1 else 0),
        coef_sum=np.zeros(len(coef) if rule.first_averaged < math.inf else 0),
        update_counts=np.zeros(0, np.int64),
        rates=_private(BLOCK_STEPS),
        margins=_private(BLOCK_STEPS),
        scalars=scalars,
        tracks_norm=False,
    )


def run_epochs(
    reader: Reader,
    row_size: float,
    targets: Targets,
    rule: Rule,
    epochs: Epochs,
    state: State,
    advance: Advance,
) -> Any:
    """Update `state` until there is a verdict, or for `max_iter` epochs. Return the `STATUS`."""
    statuses = np.zeros(1, STATUS)
    status = statuses[0]
    status["best_objective"] = math.inf
    n_steps = max(1, int(WORK_PER_CALL / (COST_PER_VALUE * row_size)))
    epoch_cost = 1 + len(epochs.validation_rows) + int(len(state.coef) / row_size)
    while status["verdict"] == RUNNING and (n_before := status["n_iter"]) < epochs.max_iter:
        check_interrupt()
        sgd_epochs(reader, targets, rule, epochs, state, statuses, n_steps, epoch_cost)
        advance(int(status["n_iter"] - n_before))
    return status
