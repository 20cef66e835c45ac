"""Training a CRF by L-BFGS, with CRFsuite's settings and stopping criteria."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._base import params
from fastml_kernels.chain.crf_loss import CountScaledLBFGS, CRFLoss
from fastml_kernels.optimize.descent import descend
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress

# The loss has not stalled while `outlier_curvature` still varies by more than this factor.
MAX_CURVATURE_RATIO = 2


class TrainingSettings(NamedTuple):
    """The parameters of `CRF` that training reads, with the values that None stands for."""

    min_freq: float = 0.0
    c1: float = 0.0
    c2: float = 1.0
    max_iterations: int = 10_000
    num_memories: int = 6
    epsilon: float = 1e-5
    period: int = 10
    delta: float = 1e-5
    max_linesearch: int = 20

    @classmethod
    def of(cls, estimator: Any) -> "TrainingSettings":
        """Return the estimator's settings."""
        given = {name: getattr(estimator, name) for name in cls._fields}
        return cls(**{name: value for name, value in given.items() if value is not None})


def _unsupported(reason: str) -> params.Rule:
    return params.Rule(f"None, since {reason}", lambda value: value is None)


_SOLVERS = params.Rule(
    "'lbfgs' or 'l2sgd' (the online algorithms 'ap', 'pa' and 'arow' are not provided)",
    lambda v: isinstance(v, str) and v.lower() in ("lbfgs", "l2sgd"),
)
_OPTIONAL_RULES = {
    "algorithm": _SOLVERS,
    "linesearch": params.one_of("MoreThuente", "Backtracking", "StrongBacktracking"),
    **dict.fromkeys(("all_possible_states", "all_possible_transitions"), params.BOOLEAN),
    **dict.fromkeys(
        ("min_freq", "c1", "c2", "epsilon", "delta", "calibration_eta", "calibration_rate"),
        params.real(0),
    ),
    **dict.fromkeys(("max_iterations", "num_memories", "max_linesearch"), params.integer(1)),
    **dict.fromkeys(
        ("period", "calibration_samples", "calibration_candidates", "calibration_max_trials"),
        params.integer(0),
    ),
}
RULES = {
    **{name: rule | params.NONE for name, rule in _OPTIONAL_RULES.items()},
    **dict.fromkeys(
        ("pa_type", "c", "error_sensitive", "averaging", "variance", "gamma"),
        _unsupported("it belongs to an online algorithm, and those are not provided"),
    ),
    "model_filename": _unsupported("no CRFsuite file is written: pickle the model"),
    "trainer_cls": _unsupported("CRFsuite's trainer is not used: see training_log_"),
    "keep_tempfiles": params.BOOLEAN,
}


def _has_stalled(losses: list[float], curvatures: list[float], settings: TrainingSettings) -> bool:
    """Return whether the last `period` iterations lowered the loss by less than `delta` of it."""
    period = settings.period
    if not 0 < period < len(losses):
        return False
    recent = curvatures[-1 - period :]
    is_steady = max(recent) <= MAX_CURVATURE_RATIO * min(recent)
    return is_steady and losses[-1 - period] - losses[-1] < settings.delta * losses[-1]


def train(
    loss: CRFLoss,
    settings: TrainingSettings,
    holdout_accuracy: Callable[[Floats], float] | None,
    verbose: int,
) -> tuple[Floats, list[dict[str, Any]], bool]:
    """Return the trained weights, CRFsuite's record of each iteration, and whether it converged."""
    l1_penalty = settings.c1 * loss.scales if settings.c1 else None
    lbfgs = CountScaledLBFGS(int(min(settings.num_memories, settings.max_iterations)), loss)
    iterates = descend(loss, np.zeros(len(loss.scales)), lbfgs, l1_penalty, settings.max_linesearch)
    losses: list[float] = []
    curvatures: list[float] = []
    log: list[dict[str, Any]] = []
    with progress("CRF", settings.max_iterations, verbose) as advance:
        last_time = time.perf_counter()
        for iteration, (x, value, gradient) in enumerate(iterates):
            weights = x * loss.scales
            gradient_norm = float(np.linalg.norm(gradient))
            losses.append(value)
            curvatures.append(loss.outlier_curvature())
            if iteration > 0:
                now = time.perf_counter()
                record = {
                    "num": iteration,
                    "loss": value,
                    "feature_norm": float(np.linalg.norm(weights)),
                    "error_norm": gradient_norm,
                    "active_features": int(np.count_nonzero(weights)),
                    "time": now - last_time,
                }
                last_time = now
                if holdout_accuracy is not None:
                    record["item_accuracy_float"] = holdout_accuracy(weights)
                log.append(record)
                advance(1)
            is_stationary = gradient_norm <= settings.epsilon * max(1, float(np.linalg.norm(x)))
            if is_stationary or _has_stalled(losses, curvatures, settings):
                break
            if iteration == settings.max_iterations:
                return weights, log, False
    return weights, log, True
