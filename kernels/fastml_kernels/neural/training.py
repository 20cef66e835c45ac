"""The loop of epochs: learning rate schedules, early stopping, and L-BFGS on the full batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from fastml_kernels.neural.optimizers import Optimizer
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import LBFGS
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import Advance

# A loss this many times that of the initial weights has diverged, though it has not overflowed.
DIVERGENCE_FACTOR = 1e8
# The "adaptive" schedule divides the learning rate by the first, until it is under the second.
ADAPTIVE_DIVISOR, MIN_LEARNING_RATE = 5, 1e-6
# L-BFGS stops when an iteration lowers the loss by a smaller fraction. This is SciPy's `ftol`.
LBFGS_FTOL = 2.2e-9
LBFGS_CORRECTIONS = 10


class TrainingSettings(NamedTuple):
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


class Trainable(Protocol):
    """A network with its training set."""

    rows: Ints

    def loss_and_gradient(self, weights: Floats, alpha: float) -> tuple[float, Floats]:
        """Return the mean loss and its gradient."""

    def train_epoch(
        self,
        weights: Floats,
        moments: Floats,
        optimizer: Optimizer,
        n_earlier_updates: int,
        seed: int | None,
    ) -> tuple[float, int]:
        """Pass over the rows. Return the mean loss, and the number of updates."""


@dataclass
class TrainingState:
    """The weights, and all that is needed to resume training from them."""

    weights: Floats
    moments: Floats
    learning_rate: float
    n_updates: int = 0
    n_samples_seen: int = 0
    n_epochs_no_change: int = 0
    n_iter: int = 0
    loss_curve: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)  # empty without early stopping
    converged: bool = False

    @property
    def score(self) -> float:
        """What restarts are compared by: the best validation score, or minus the last loss."""
        return max(self.validation_scores) if self.validation_scores else -self.loss_curve[-1]


def initial_state(weights: Floats, settings: TrainingSettings) -> TrainingState:
    """Return the state that starts from these weights, with moments of zero."""
    n_moments = 0 if settings.solver == "lbfgs" else 2
    moments = np.zeros((n_moments, len(weights)), weights.dtype)
    return TrainingState(weights, moments, float(settings.learning_rate_init))


def _divergence_error() -> ValueError:
    return ValueError(
        "The fit diverged: its loss exploded, or it produced non-finite parameter weights. "
        "Scale the input and the targets, as with StandardScaler, or use a lower learning rate."
    )


def run_epochs(
    train_epoch: Callable[[int], bool | None],
    arrays: Sequence[Floats],
    n_epochs: int,
    advance: Advance,
) -> None:
    """Call `train_epoch` with each epoch's number, until it returns True.

    `arrays` are what it changes. An epoch that is interrupted leaves them as they were before it.
    """
    for epoch in range(n_epochs):
        backups = [array.copy() for array in arrays]
        try:
            should_stop = train_epoch(epoch)
        except BaseException:
            for array, backup in zip(arrays, backups, strict=True):
                array[...] = backup
            raise
        if not all(np.isfinite(array).all() for array in arrays):
            raise _divergence_error()
        advance(1)
        if should_stop:
            return


def _optimizer(settings: TrainingSettings, state: TrainingState) -> Optimizer:
    is_adam = settings.solver == "adam"
    return Optimizer(
        is_adam=is_adam,
        is_nesterov=bool(settings.nesterovs_momentum),
        learning_rate=float(state.learning_rate),
        beta_1=float(settings.beta_1 if is_adam else settings.momentum),
        beta_2=float(settings.beta_2),
        epsilon=float(settings.epsilon),
        alpha=float(settings.alpha),
        flush_below=2 * math.sqrt(np.finfo(state.weights.dtype).tiny),  # its square is normal
    )


def _update_learning_rate(state: TrainingState, settings: TrainingSettings) -> None:
    """Apply SGD's schedule after an epoch. A lower "adaptive" rate gets its patience anew."""
    if settings.learning_rate == "invscaling":
        decay = (state.n_samples_seen + 1.0) ** -settings.power_t
        state.learning_rate = settings.learning_rate_init * decay
    elif (
        settings.learning_rate == "adaptive"
        and state.n_epochs_no_change > settings.n_iter_no_change
        and state.learning_rate > MIN_LEARNING_RATE
    ):
        state.learning_rate /= ADAPTIVE_DIVISOR
        state.n_epochs_no_change = 0


def train_stochastic(
    model: Trainable,
    state: TrainingState,
    settings: TrainingSettings,
    seed: int,
    validation_score: Callable[[Floats], float] | None,
    advance: Advance,
) -> None:
    """Train by SGD or Adam until the loss stops improving.

    With a `validation_score` this is early stopping: that score is watched in place of the loss,
    and the weights of its best epoch are kept.
    """
    initial_weights = state.weights.copy()
    max_loss = DIVERGENCE_FACTOR  # the initial loss is computed only if this is ever passed
    if validation_score is None:
        best_weights, best_score = state.weights, -min(state.loss_curve, default=np.inf)
    else:
        best_weights, best_score = initial_weights, max(state.validation_scores, default=-np.inf)

    def train_epoch(_: int) -> bool:
        nonlocal best_weights, best_score, max_loss
        shuffle_seed = (seed + state.n_samples_seen) % 2**63 if settings.shuffle else None
        loss, n_updates = model.train_epoch(
            state.weights, state.moments, _optimizer(settings, state), state.n_updates, shuffle_seed
        )
        if not loss < max_loss:
            initial_loss, _gradient = model.loss_and_gradient(initial_weights, settings.alpha)
            max_loss = DIVERGENCE_FACTOR * max(1, abs(initial_loss))
            if not loss < max_loss:
                raise _divergence_error()
        score = -loss if validation_score is None else validation_score(state.weights)
        if not np.isfinite(score):
            raise _divergence_error()

        if score < best_score + settings.tol:
            state.n_epochs_no_change += 1
        else:
            state.n_epochs_no_change = 0
        if validation_score is not None:
            state.validation_scores.append(score)
            if score > best_score:
                best_weights = state.weights.copy()
        best_score = max(best_score, score)
        state.loss_curve.append(loss)
        state.n_updates += n_updates
        state.n_samples_seen += len(model.rows)
        state.n_iter += 1
        if settings.solver == "sgd":
            _update_learning_rate(state, settings)
        state.converged = state.n_epochs_no_change > settings.n_iter_no_change
        return state.converged

    try:
        run_epochs(train_epoch, [state.weights, state.moments], settings.max_iter, advance)
    finally:
        state.weights = best_weights


def train_lbfgs(
    model: Trainable, state: TrainingState, settings: TrainingSettings, advance: Advance
) -> None:
    """Train by L-BFGS on the full batch, until max |gradient| ≤ `tol` or the loss stops falling."""
    n_evaluations, previous_loss = 0, np.inf

    def objective(weights: Floats) -> tuple[float, Floats]:
        nonlocal n_evaluations
        n_evaluations += 1
        return model.loss_and_gradient(weights, settings.alpha)

    with single_threaded_blas, np.errstate(all="ignore"):
        iterates = descend(objective, state.weights.astype(float), LBFGS(LBFGS_CORRECTIONS))
        for n_iter, point in enumerate(iterates):
            if not (np.isfinite(point.value) and np.isfinite(point.gradient).all()):
                raise _divergence_error()
            state.weights, state.n_iter = point.x.astype(state.weights.dtype), n_iter
            state.loss_curve.append(float(point.value))
            if n_iter > 0:
                advance(1)
            if abs(point.gradient).max() <= settings.tol:
                break
            if previous_loss - point.value <= LBFGS_FTOL * max(1, abs(point.value)):
                break
            if n_iter >= settings.max_iter or n_evaluations >= settings.max_fun:
                return
            previous_loss = point.value
    state.converged = True
