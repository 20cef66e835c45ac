"""A linear regressor or classifier by stochastic gradient descent, with its classes on threads.

The rows come in the order that scikit-learn gives them for the same seed. So the two libraries take
the same steps, and a result does not change by the luck of the draw.

A loss whose gradient has no bound diverges if the learning rate is too large for the rows. Such a
problem is fitted again, with each step limited to a part of the way to its own row's minimum.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.access import access, row_size
from fastml_kernels.data.labels import Labels
from fastml_kernels.optimize.epochs import EpochSchedule
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import parallel_map, thread_count
from fastml_kernels.sgd.epochs import (
    COST_PER_VALUE,
    DIVERGED,
    STALLED,
    Epochs,
    initial_state,
    run_epochs,
)
from fastml_kernels.sgd.readers import reader_of
from fastml_kernels.sgd.rule import Rule
from fastml_kernels.sgd.steps import REGRESSION, State, Targets

# Steps that overshoot diverge, if an epoch's mean loss is so many times the targets' mean square.
DIVERGED_LOSS_RATIO = 100.0
# They are then limited to this fraction. A smaller one leaves less noise, and learns more slowly.
MAX_STEP_FRACTION = 0.1
NO_ROWS = np.zeros(0, np.int64)


class Model(NamedTuple):
    """One problem's latest coefficients, and their average over `n_averaged` steps."""

    coef: Floats
    intercept: float
    n_averaged: float = 0.0
    average_coef: Floats | None = None  # if any step is averaged
    average_intercept: float = 0.0


class Problem(NamedTuple):
    """What to learn, and from where."""

    targets: Targets
    start: Model
    seed: int | None  # of the order. None keeps the rows' own.


class SGDFit(NamedTuple):
    """The outcome of one problem."""

    model: Model
    n_iter: int
    has_stalled: bool  # whether `tol` ended it
    has_limited_steps: bool  # whether plain steps diverged


@kernel
def xorshift_shuffle(items: Ints, seed: int) -> None:
    """Shuffle a vector in place (Fisher–Yates): for i from the start, swap i with a random j ≥ i.

    The draws are 31 bits of Marsaglia's 32-bit xorshift generator, which cannot start from zero.
    """
    bits = max(seed, 1)
    for i in range(len(items) - 1):
        bits ^= (bits << 13) & 0xFFFFFFFF
        bits ^= bits >> 17
        bits ^= (bits << 5) & 0xFFFFFFFF
        j = np.uint64(i) + np.uint64(bits & 0x7FFFFFFF) % np.uint64(len(items) - i)
        items[i], items[j] = items[j], items[i]


def uneven_weights(sample_weight: Floats | None) -> Floats:
    """Return the weights, or nothing if all are 1, which spares each step a read."""
    is_even = sample_weight is None or (sample_weight == 1).all()
    return frozen([] if is_even else sample_weight, float)


def regression_targets(y: Floats, sample_weight: Floats | None) -> Targets:
    """Return the problem of predicting these numbers."""
    return Targets(frozen(y, float), uneven_weights(sample_weight))


def class_targets(labels: Labels) -> list[Targets]:
    """Return the problem of each class against the rest, as `Labels.against_rest` weights it."""
    codes, sample_weight = frozen(labels.codes, float), uneven_weights(labels.weights)
    by_class = labels.class_weights.tolist()
    rest = by_class[0] if len(by_class) == 2 else 1.0
    return [Targets(codes, sample_weight, k, by_class[k], rest) for k in labels.positives]


def training_rows(targets: Targets, validation_rows: Ints) -> Ints:
    """Return the rows that have a weight and are not held out."""
    if not (len(targets.sample_weight) or len(validation_rows)):
        return np.arange(len(targets.y))
    is_training = np.ones(len(targets.y), bool)
    if len(targets.sample_weight):
        is_training = targets.sample_weight > 0
    is_training[validation_rows] = False
    return np.flatnonzero(is_training)


def _successors(rows: Ints, n_samples: int, seed: int | None) -> Ints:
    """Return a random permutation of these rows, which each epoch applies to the last order."""
    if seed is None:
        return NO_ROWS
    shuffled = rows.copy()
    xorshift_shuffle(shuffled, seed)
    if len(rows) == n_samples:
        return shuffled
    successors = np.arange(n_samples)
    successors[rows] = shuffled
    return successors


def validation_total(targets: Targets, rows: Ints) -> float:
    """Return what turns the error of these rows into 1 − their accuracy, or 1 − R²."""
    if not len(rows):
        return 1.0
    weights = targets.sample_weight[rows] if len(targets.sample_weight) else np.ones(len(rows))
    if targets.positive != REGRESSION:
        return float(weights.sum()) or 1.0
    deviations = targets.y[rows] - np.average(targets.y[rows], weights=weights)
    return float((weights * deviations**2).sum()) or float(weights.sum())


def _max_loss(rule: Rule, targets: Targets) -> float:
    """Return the mean loss from which the steps count as diverging."""
    if rule.loss.max_gradient < math.inf:
        return math.inf
    mean_square = np.square(targets.y).mean() if targets.positive == REGRESSION else 1.0
    return DIVERGED_LOSS_RATIO * float(mean_square)


def _state_of(model: Model, rule: Rule, t: float) -> State:
    state = initial_state(rule, model.coef, model.intercept, t)
    if model.average_coef is not None:
        np.multiply(model.average_coef, model.n_averaged, out=state.coef_sum, dtype=float)
        state.scalars["intercept_sum"] = model.n_averaged * model.average_intercept
        state.scalars["n_averaged"] = model.n_averaged
    return state


def _model_of(state: State) -> Model:
    scalars = state.scalars[0]
    model = Model(state.coef, float(scalars["intercept"]))
    if not (n_averaged := float(scalars["n_averaged"])):
        return model
    return model._replace(
        n_averaged=n_averaged,
        average_coef=state.coef_sum / n_averaged,
        average_intercept=float(scalars["intercept_sum"]) / n_averaged,
    )


def fit_sgd(
    X: Matrix,
    problems: Sequence[Problem],
    rule: Rule,
    schedule: EpochSchedule,
    t: float = 1.0,
    validation_rows: Ints = NO_ROWS,
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> list[SGDFit]:
    """Learn each problem from step t on. They differ only in their classes, starts and seeds.

    Validation rows are not learned, and their error takes the objective's place in the stopping
    rule. A row of no weight is skipped.
    """
    rows, size = access(X), row_size(X)
    n_passes = len(problems) * min(schedule.max_iter, schedule.patience)
    n_threads = thread_count(n_jobs, COST_PER_VALUE * size * X.shape[0] * n_passes)
    learned = training_rows(problems[0].targets, validation_rows)
    can_stall = schedule.tol is not None and schedule.max_iter > 1
    # Under an L1 penalty, the objective takes the norms at the end of the epoch instead.
    tracks_norm = can_stall and bool(rule.l2) and not (rule.l1 or len(validation_rows))

    plain_rule = rule._replace(max_loss=_max_loss(rule, problems[0].targets))

    def learn(problem: Problem, rule: Rule = plain_rule) -> SGDFit:
        targets = problem.targets
        may_gather = len(problems) == 1 and problem.seed is not None
        reader = reader_of(rows, targets, n_threads if may_gather else 1)
        epochs = Epochs(
            order=learned.copy(),
            successors=_successors(learned, X.shape[0], problem.seed),
            validation_rows=validation_rows,
            validation_total=validation_total(targets, validation_rows),
            max_iter=schedule.max_iter,
            tol=-math.inf if schedule.tol is None else schedule.tol,
            patience=schedule.patience,
        )
        state = _state_of(problem.start, rule, t)._replace(tracks_norm=tracks_norm)
        status = run_epochs(reader, size, targets, rule, epochs, state, advance)
        if status["verdict"] != DIVERGED:
            return SGDFit(
                model=_model_of(state),
                n_iter=int(status["n_iter"]),
                has_stalled=bool(status["verdict"] == STALLED),
                has_limited_steps=rule is not plain_rule,
            )
        if rule is plain_rule and rule.max_loss < math.inf:
            return learn(problem, rule._replace(max_fraction=MAX_STEP_FRACTION))
        raise ValueError(
            f"The coefficients overflow float64 in epoch {status['n_iter']}. Scale the columns, "
            "as StandardScaler does, or lower eta0 and the weights."
        )

    return parallel_map(learn, problems, n_threads)
