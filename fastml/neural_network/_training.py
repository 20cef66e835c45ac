"""What the networks that learn by back-propagation share: the course of a fit."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from fastml._base import params
from fastml._base.folds import holdout_split
from fastml._base.state import Field, Value
from fastml._shared.linear import warn_unconverged
from fastml.neural_network._epochs import kept_on_ctrl_c
from fastml.neural_network._targets import Targets
from fastml_kernels.neural.batches import Backpropagation, outputs
from fastml_kernels.neural.network import Network, samples_of
from fastml_kernels.neural.training import (
    Run,
    Schedule,
    descend_by_lbfgs,
    descend_in_steps,
    new_run,
)
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

RECORD: dict[str, Field] = {"loss_curve_": Value(list), "n_iter_": Value(int)}
# Given a random stream, the network with its rows, and the settings: the run to train.
Start: TypeAlias = Callable[[np.random.Generator, Backpropagation, Schedule], Run]


def schedule_of(owner: Any, mean_weight: float = 1.0) -> Schedule:
    """Return the owner's settings, and the defaults for those that it lacks."""
    given = {name: getattr(owner, name) for name in Schedule._fields if hasattr(owner, name)}
    return Schedule(**{**given, "alpha": owner.alpha / mean_weight})


def from_random_weights(
    random: np.random.Generator, learner: Backpropagation, schedule: Schedule
) -> Run:
    """The usual `Start`."""
    return new_run(learner.net.random_weights(random, learner.dtype), schedule)


def _warn_unfinished(schedule: Schedule) -> None:
    if schedule.solver == "lbfgs":
        problem = "lbfgs failed to converge within max_iter or max_fun."
    else:
        problem = (
            f"Stochastic Optimizer: Maximum iterations ({schedule.max_iter}) reached and the "
            "optimization hasn't converged yet."
        )
    warn_unconverged(problem, 7)


def best_run(
    owner: Any,
    learner: Any,
    schedule: Schedule,
    starts: Iterable[Run],
    seed: int,
    score: Callable[[Floats], float] | None = None,
    is_partial: bool = False,
) -> Run:
    """Train from each start, and give the owner the record of the best."""
    runs: list[Run] = []
    name = type(owner).__name__
    with kept_on_ctrl_c(lambda: runs and runs[0].n_iter):
        for run in starts:
            runs.append(run)
            with progress(name, schedule.max_iter, owner.verbose, "epoch") as advance:
                if schedule.solver == "lbfgs":
                    descend_by_lbfgs(learner, run, schedule, advance)
                else:
                    descend_in_steps(learner, run, schedule, seed, score, advance)
        if not (is_partial or max(runs, key=lambda run: run.merit).has_converged):
            _warn_unfinished(schedule)
    best = max((run for run in runs if run.losses), key=lambda run: run.merit)
    owner.loss_curve_, owner.n_iter_ = best.losses, best.n_iter
    return best


def _batch_size(owner: Any, n_rows: int) -> int:
    if owner.solver == "lbfgs" or owner.batch_size == "full":
        return n_rows
    return 200 if owner.batch_size == "auto" else int(owner.batch_size)


def train(
    owner: Any,
    net: Network,
    X: Matrix,
    dtype: Any,
    targets: Targets,
    start: Start = from_random_weights,
    n_init: int = 1,
    is_partial: bool = False,
) -> Run:
    """Train a network on rows, of which some are held out if the owner stops early."""
    (table, mean), seed = targets.table(dtype), params.draw_seed(owner.random_state)
    rows, schedule, score = np.flatnonzero(table[:, -1]), schedule_of(owner, mean), None
    if getattr(owner, "early_stopping", False) and owner.solver != "lbfgs":
        if is_partial:
            raise ValueError("partial_fit does not support early_stopping=True")
        if len(rows) * owner.validation_fraction < 2 - 1e-9:
            raise ValueError(
                "The validation set is too small. Increase 'validation_fraction' "
                "or the size of your dataset."
            )
        rows, held = holdout_split(table[:, -1], targets.strata, owner.validation_fraction, seed)
        inputs = X[held]

        def score(weights: Floats) -> float:
            return targets.score(outputs(net, weights, inputs, owner.n_jobs), held)

    data = samples_of(X, dtype, table)
    learner = Backpropagation(net, data, rows, _batch_size(owner, len(rows)), owner.n_jobs)
    schedule = schedule._replace(max_iter=1) if is_partial else schedule
    starts = (start(stream(seed, number), learner, schedule) for number in range(n_init))
    return best_run(owner, learner, schedule, starts, seed, score, is_partial)
