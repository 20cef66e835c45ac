"""CRFsuite's settings and its rules for when to stop, over our L-BFGS."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastml._base import params
from fastml_kernels.chain.crf_loss import CountScaledLBFGS, Loss
from fastml_kernels.optimize.descent import descend
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress

# What None stands for.
DEFAULTS: dict[str, Any] = {
    "min_freq": 0.0,
    "c1": 0.0,
    "c2": 1.0,
    "max_iterations": 10_000,
    "num_memories": 6,
    "epsilon": 1e-5,
    "period": 10,
    "delta": 1e-5,
    "max_linesearch": 20,
}


def _refused(reason: str) -> params.Rule:
    return params.Rule(f"None, since {reason}", lambda value: value is None)


_SOLVERS = params.Rule(
    "'lbfgs' or 'l2sgd' (the online algorithms 'ap', 'pa' and 'arow' are not provided)",
    lambda v: isinstance(v, str) and v.lower() in ("lbfgs", "l2sgd"),
)
_OPTIONAL = {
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
    **{name: rule | params.NONE for name, rule in _OPTIONAL.items()},
    **dict.fromkeys(
        ("pa_type", "c", "error_sensitive", "averaging", "variance", "gamma"),
        _refused("it belongs to an online algorithm, and those are not provided"),
    ),
    "model_filename": _refused("no CRFsuite file is written: pickle the model"),
    "trainer_cls": _refused("CRFsuite's trainer is not used: see training_log_"),
    "keep_tempfiles": params.BOOLEAN,
}


def train(
    loss: Loss,
    settings: Mapping[str, Any],
    judge: Callable[[Floats], float] | None,
    verbose: int,
) -> tuple[Floats, list[dict[str, Any]], bool]:
    """Return the weights, a record of each iteration, and whether they converged."""
    l1 = settings["c1"] * loss.units if settings["c1"] else None
    period = settings["period"]
    most = settings["max_iterations"]
    memory = CountScaledLBFGS(int(min(settings["num_memories"], most)), loss)
    points = descend(loss, np.zeros(len(loss.units)), memory, l1, settings["max_linesearch"])
    values: list[float] = []
    curvatures: list[float] = []
    log: list[dict[str, Any]] = []
    with progress("CRF", most, verbose) as advance:
        clock = time.perf_counter()
        for number, (x, value, gradient) in enumerate(points):
            weights, steepness = x * loss.units, float(np.linalg.norm(gradient))
            values.append(value)
            curvatures.append(loss.outlier_curvature())
            if number:
                record = {
                    "num": number,
                    "loss": value,
                    "feature_norm": float(np.linalg.norm(weights)),
                    "error_norm": steepness,
                    "active_features": int(np.count_nonzero(weights)),
                    "time": -clock + (clock := time.perf_counter()),
                }
                log.append(record | ({"item_accuracy_float": judge(weights)} if judge else {}))
                advance(1)
            is_flat = steepness <= settings["epsilon"] * max(1, float(np.linalg.norm(x)))
            has_stalled = (
                0 < period <= number
                and values[-1 - period] - value < settings["delta"] * value
                and max(curvatures[-1 - period :]) <= 2 * min(curvatures[-1 - period :])
            )
            if is_flat or has_stalled:
                break
            if number == most:
                return weights, log, False
    return weights, log, True
