"""What the networks that learn by backpropagation share: restarts and the validation set."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from fastml._base import params
from fastml._base.folds import holdout_split
from fastml._base.state import Field, Value
from fastml._shared.linear import warn_unconverged
from fastml.neural_network._epochs import keep_model_on_interrupt
from fastml.neural_network._targets import Targets
from fastml_kernels.neural.backpropagation import Backpropagation
from fastml_kernels.neural.inference import network_outputs
from fastml_kernels.neural.network import Network, dataset_of
from fastml_kernels.neural.training import (
    Trainable,
    TrainingSettings,
    TrainingState,
    initial_state,
    train_lbfgs,
    train_stochastic,
)
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

TRAINING_HISTORY: dict[str, Field] = {"loss_curve_": Value(list), "n_iter_": Value(int)}
# Makes the state to train from, given a random stream, the network with its data, and the settings.
Initialiser: TypeAlias = Callable[
    [np.random.Generator, Backpropagation, TrainingSettings], TrainingState
]


def settings_of(owner: Any, mean_weight: float = 1.0) -> TrainingSettings:
    """Return the owner's settings, and the defaults for those that it lacks."""
    given = {
        name: getattr(owner, name) for name in TrainingSettings._fields if hasattr(owner, name)
    }
    return TrainingSettings(**{**given, "alpha": owner.alpha / mean_weight})


def glorot_start(
    random: np.random.Generator, trainable: Backpropagation, settings: TrainingSettings
) -> TrainingState:
    """The usual `Initialiser`: random weights."""
    return initial_state(trainable.net.glorot_weights(random, trainable.dtype), settings)


def _warn_not_converged(settings: TrainingSettings) -> None:
    if settings.solver == "lbfgs":
        problem = "lbfgs failed to converge within max_iter or max_fun."
    else:
        problem = (
            f"Stochastic Optimizer: Maximum iterations ({settings.max_iter}) reached and the "
            "optimization hasn't converged yet."
        )
    warn_unconverged(problem)


def train_with_restarts(
    owner: Any,
    trainable: Trainable,
    settings: TrainingSettings,
    starts: Iterable[TrainingState],
    seed: int,
    validation_score: Callable[[Floats], float] | None = None,
    is_partial: bool = False,
) -> TrainingState:
    """Train from each start. Return the best, and set the owner's `TRAINING_HISTORY` from it."""
    states: list[TrainingState] = []
    name = type(owner).__name__
    with keep_model_on_interrupt(lambda: states and states[0].n_iter):
        for state in starts:
            states.append(state)
            with progress(name, settings.max_iter, owner.verbose, "epoch") as advance:
                if settings.solver == "lbfgs":
                    train_lbfgs(trainable, state, settings, advance)
                else:
                    train_stochastic(trainable, state, settings, seed, validation_score, advance)
        if not (is_partial or max(states, key=lambda state: state.score).converged):
            _warn_not_converged(settings)
    best = max((state for state in states if state.loss_curve), key=lambda state: state.score)
    owner.loss_curve_, owner.n_iter_ = best.loss_curve, best.n_iter
    return best


def _batch_size(owner: Any, n_samples: int) -> int:
    if owner.solver == "lbfgs" or owner.batch_size == "full":
        return n_samples
    return 200 if owner.batch_size == "auto" else int(owner.batch_size)


def train(
    owner: Any,
    net: Network,
    X: Matrix,
    dtype: Any,
    targets: Targets,
    initialise: Initialiser = glorot_start,
    n_init: int = 1,
    is_partial: bool = False,
) -> TrainingState:
    """Train a network on X, less a validation set if the owner uses early stopping."""
    weighted_targets, mean_weight = targets.with_weights(dtype)
    sample_weight = weighted_targets[:, -1]
    settings, seed = settings_of(owner, mean_weight), params.draw_seed(owner.random_state)
    rows, validation_score = np.flatnonzero(sample_weight), None
    if getattr(owner, "early_stopping", False) and owner.solver != "lbfgs":
        if is_partial:
            raise ValueError("partial_fit does not support early_stopping=True")
        if len(rows) * owner.validation_fraction < 2 - 1e-9:
            raise ValueError(
                "The validation set is too small. Increase 'validation_fraction' "
                "or the size of your dataset."
            )
        rows, held_out = holdout_split(
            sample_weight, targets.strata, owner.validation_fraction, seed
        )
        X_validation = X[held_out]

        def validation_score(weights: Floats) -> float:
            outputs = network_outputs(net, weights, X_validation, owner.n_jobs)
            return targets.score(outputs, held_out)

    data = dataset_of(X, dtype, weighted_targets)
    trainable = Backpropagation(net, data, rows, _batch_size(owner, len(rows)), owner.n_jobs)
    settings = settings._replace(max_iter=1) if is_partial else settings
    starts = (initialise(stream(seed, number), trainable, settings) for number in range(n_init))
    return train_with_restarts(
        owner, trainable, settings, starts, seed, validation_score, is_partial
    )
