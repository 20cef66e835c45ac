"""What the networks that learn by back-propagation share: their settings, and a fit's course."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastml._base import params
from fastml._base.folds import held_out
from fastml._base.linear import warn_unconverged
from fastml._base.state import Field, Value
from fastml.metrics import r2_score
from fastml_kernels.neural.batches import Backpropagation, outputs
from fastml_kernels.neural.network import Network, samples_of
from fastml_kernels.neural.training import Run, Schedule, descend_by_lbfgs, descend_in_steps
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

RUNNING = {"random_state": params.RANDOM_STATE, "n_jobs": params.N_JOBS, "verbose": params.VERBOSE}
POSITIVE = params.real(0, ends="()")
DESCENT = {
    "solver": params.one_of("adam", "sgd", "lbfgs"),
    **dict.fromkeys(("alpha", "tol"), params.real(0)),
    **dict.fromkeys(("batch_size", "max_iter"), params.integer(1)),
    "learning_rate_init": POSITIVE,
    "n_iter_no_change": params.integer(1)
    | params.Rule("inf", lambda v: isinstance(v, float) and v == np.inf),
    **RUNNING,
}
STOPPING = {"early_stopping": params.BOOLEAN, "validation_fraction": params.real(0, 1)}
SIZES = params.ARRAY | params.integer(1)
RECORD: dict[str, Field] = {"loss_curve_": Value(list), "n_iter_": Value(int)}


class Targets(NamedTuple):
    """A column of classes, or a column for each output. `score` judges outputs against them."""

    Y: Floats
    weights: Floats | None
    score: Callable[[Floats, Floats, Floats], float]
    has_strata: bool

    def table(self, dtype: Any) -> tuple[Floats, float]:
        """Return the targets beside weights whose mean is 1, and the mean that they had."""
        table = np.ones((len(self.Y), self.Y.shape[1] + 1), dtype)
        mean = 1.0 if self.weights is None else float(self.weights.mean())
        with np.errstate(over="ignore"):  # the fit then diverges, and says so
            table[:, :-1] = self.Y
        if self.weights is not None:
            table[:, -1] = self.weights / mean
        return table, mean


def winners(sums: Floats) -> np.ndarray:
    """Return the class of each row's outputs. One output stands for the second of two."""
    return (sums[:, 0] > 0).view(np.uint8) if sums.shape[1] == 1 else sums.argmax(axis=1)


def accuracy(sums: Floats, Y: Floats, weights: Floats) -> float:
    """Return the share of rows whose class, or whose every label, is right."""
    is_right = winners(sums) == Y[:, 0] if Y.shape[1] == 1 else ((sums > 0) == Y).all(axis=1)
    return float(np.average(is_right, weights=weights))


def explained(guesses: Floats, Y: Floats, weights: Floats | None) -> float:
    """Return the mean R² of the outputs, or NaN if they have overflowed."""
    return r2_score(Y, guesses, sample_weight=weights) if np.isfinite(guesses).all() else np.nan


def sizes_of(given: Any, name: str) -> list[int]:
    """Return the sizes of some layers."""
    sizes = [given] if isinstance(given, Integral) else list(given)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"{name} must be > 0, and whole numbers, got {sizes}.")
    return [int(size) for size in sizes]


def schedule_of(owner: Any, mean_weight: float = 1.0) -> Schedule:
    """Return the owner's settings, and the defaults for those that it lacks."""
    given = {name: getattr(owner, name) for name in Schedule._fields if hasattr(owner, name)}
    return Schedule(**{**given, "alpha": owner.alpha / mean_weight})


@contextmanager
def kept_on_ctrl_c(has_model: Callable[[], Any]) -> Iterator[None]:
    """Turn Ctrl-C into a warning, as scikit-learn's MLP does, if an epoch has finished."""
    try:
        yield
    except KeyboardInterrupt:
        if not has_model():
            raise
        warnings.warn(
            "Training interrupted by user. The last finished epoch is kept.", stacklevel=6
        )


def best_run(
    owner: Any,
    learner: Any,
    schedule: Schedule,
    start: Callable[[np.random.Generator], Run],
    seed: int,
    score: Callable[[Floats], float] | None = None,
    is_partial: bool = False,
) -> Run:
    """Train from each of the owner's starts, and keep the record of the best."""
    runs: list[Run] = []
    with kept_on_ctrl_c(lambda: runs and runs[0].n_iter):
        for number in range(1 if is_partial else getattr(owner, "n_init", 1)):
            runs.append(run := start(stream(seed, number)))
            with progress(
                type(owner).__name__, schedule.max_iter, owner.verbose, "epoch"
            ) as advance:
                if schedule.solver == "lbfgs":
                    descend_by_lbfgs(learner, run, schedule, advance)
                else:
                    descend_in_steps(learner, run, schedule, seed, score, advance)
        if not (is_partial or max(runs, key=lambda run: run.merit).has_converged):
            warn_unconverged(
                f"Stochastic Optimizer: Maximum iterations ({schedule.max_iter}) reached and the "
                "optimization hasn't converged yet."
                if schedule.solver != "lbfgs"
                else "lbfgs failed to converge within max_iter or max_fun.",
                6,
            )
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
    start: Callable[[np.random.Generator, Backpropagation, Schedule], Run],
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
        strata = targets.Y[:, 0] if targets.has_strata else None
        rows, held = held_out(table[:, -1], strata, owner.validation_fraction, seed)
        inputs, truth = X[held], (targets.Y[held], table[held, -1])

        def score(weights: Floats) -> float:
            with np.errstate(all="ignore"):
                return targets.score(outputs(net, weights, inputs, owner.n_jobs), *truth)

    data = samples_of(X, dtype, table)
    learner = Backpropagation(net, data, rows, _batch_size(owner, len(rows)), owner.n_jobs)
    schedule = schedule._replace(max_iter=1) if is_partial else schedule
    return best_run(
        owner,
        learner,
        schedule,
        lambda random: start(random, learner, schedule),
        seed,
        score,
        is_partial,
    )
