"""Epoch after epoch: when to slow down, when to stop, and which weights to keep."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml_kernels.neural.batches import Backpropagation
from fastml_kernels.neural.updates import Step
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import LBFGS
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import Advance

# A loss this many times that of the first weights has diverged, though it has not yet overflowed.
EXPLOSION = 1e8
# "adaptive" divides the rate by the first, until it is under the second.
SLOWDOWN, LEAST_RATE = 5, 1e-6
# L-BFGS stops when a step gains a smaller share of the loss. This is SciPy's amount.
LEAST_GAIN = 2.2e-9


class Schedule(NamedTuple):
    """How to train. The fields are the estimators' parameters of the same names."""

    solver: str = "adam"
    alpha: float = 0.0
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    tol: float = 1e-4
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000


class Learner(Protocol):
    """A network with its training rows."""

    rows: Ints

    def evaluate(self, weights: Floats, alpha: float) -> tuple[float, Floats]:
        """Return the mean loss and its gradient."""

    def epoch(
        self, weights: Floats, moments: Floats, step: Step, n_before: int, seed: int | None
    ) -> tuple[float, int]:
        """Pass over the rows. Return the mean loss, and the number of steps."""


@dataclass
class Run:
    """The weights, and all that training needs to go on from them."""

    weights: Floats
    moments: Floats
    rate: float
    n_steps: int = 0
    n_seen: int = 0  # rows
    n_stalls: int = 0
    n_iter: int = 0
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)  # on the held-out rows, if there are any
    has_converged: bool = False

    @property
    def merit(self) -> float:
        """What restarts are compared by."""
        return max(self.scores) if self.scores else -self.losses[-1]


def new_run(weights: Floats, schedule: Schedule) -> Run:
    """Return a run that starts from these weights, at rest."""
    moments = np.zeros((2 * (schedule.solver != "lbfgs"), len(weights)), weights.dtype)
    return Run(weights, moments, float(schedule.learning_rate_init))


def diverged() -> ValueError:
    """Return the error of a fit that ran away."""
    return ValueError(
        "The fit diverged: its loss exploded, or it produced non-finite parameter weights. "
        "Scale the input and the targets, as with StandardScaler, or use a lower learning rate."
    )


def through_epochs(
    epoch: Callable[[int], Any], state: Sequence[Floats], n: int, advance: Advance
) -> None:
    """Run n epochs, or until one returns true. An interrupted one leaves the state as it was."""
    for number in range(n):
        before = [part.copy() for part in state]
        try:
            is_last = epoch(number)
        except BaseException:
            for part, kept in zip(state, before, strict=True):
                part[...] = kept
            raise
        if not all(np.isfinite(part).all() for part in state):
            raise diverged()
        advance(1)
        if is_last:
            return


def _step(schedule: Schedule, run: Run) -> Step:
    is_adam, tiny = schedule.solver == "adam", 2 * math.sqrt(np.finfo(run.weights.dtype).tiny)
    keep = schedule.beta_1 if is_adam else schedule.momentum
    numbers = run.rate, keep, schedule.beta_2, schedule.epsilon, schedule.alpha, tiny
    return Step(is_adam, bool(schedule.nesterovs_momentum), *map(float, numbers))


def _should_stop(run: Run, schedule: Schedule) -> bool:
    is_sgd = schedule.solver == "sgd"
    if is_sgd and schedule.learning_rate == "invscaling":
        run.rate = schedule.learning_rate_init * (run.n_seen + 1.0) ** -schedule.power_t
    if run.n_stalls <= schedule.n_iter_no_change:
        return False
    if is_sgd and schedule.learning_rate == "adaptive" and run.rate > LEAST_RATE:
        run.rate, run.n_stalls = run.rate / SLOWDOWN, 0
        return False
    return True


def descend_in_steps(
    learner: Learner,
    run: Run,
    schedule: Schedule,
    seed: int,
    score: Callable[[Floats], float] | None,
    advance: Advance,
) -> None:
    """Train until the loss or the held-out `score` stalls. The best-scoring weights are kept."""
    start = run.weights.copy()
    best, ceiling = start if score else run.weights, EXPLOSION
    record = max(run.scores, default=-np.inf) if score else -min(run.losses, default=np.inf)

    def epoch(_: int) -> bool:
        nonlocal best, ceiling, record
        order = (seed + run.n_seen) % 2**63 if schedule.shuffle else None
        loss, n_steps = learner.epoch(
            run.weights, run.moments, _step(schedule, run), run.n_steps, order
        )
        if not loss < ceiling:
            ceiling = EXPLOSION * max(1, abs(learner.evaluate(start, schedule.alpha)[0]))
        if not loss < ceiling or not np.isfinite(merit := score(run.weights) if score else -loss):
            raise diverged()
        run.n_stalls = run.n_stalls + 1 if merit < record + schedule.tol else 0
        if merit > record:
            best, record = run.weights.copy() if score else best, merit
        run.n_steps, run.n_seen = run.n_steps + n_steps, run.n_seen + len(learner.rows)
        run.losses.append(loss)
        run.scores += [merit] * (score is not None)
        run.n_iter, run.has_converged = run.n_iter + 1, _should_stop(run, schedule)
        return run.has_converged

    try:
        through_epochs(epoch, [run.weights, run.moments], schedule.max_iter, advance)
    finally:
        run.weights = best


def descend_by_lbfgs(
    learner: Backpropagation, run: Run, schedule: Schedule, advance: Advance
) -> None:
    """Train on all the rows at once, until no slope is over `tol` or the steps gain nothing."""
    n_calls, last = 0, np.inf

    def objective(weights: Floats) -> tuple[float, Floats]:
        nonlocal n_calls
        n_calls += 1
        return learner.evaluate(weights, schedule.alpha)

    with single_threaded_blas, np.errstate(all="ignore"):
        for number, point in enumerate(descend(objective, run.weights.astype(float), LBFGS(10))):
            if not (np.isfinite(point.value) and np.isfinite(point.gradient).all()):
                raise diverged()
            run.weights, run.n_iter = point.x.astype(run.weights.dtype), number
            run.losses.append(float(point.value))
            advance(min(1, number))
            if abs(point.gradient).max() <= schedule.tol:
                break
            if last - point.value <= LEAST_GAIN * max(1, abs(point.value)):
                break
            if number >= schedule.max_iter or n_calls >= schedule.max_fun:
                return
            last = point.value
    run.has_converged = True
