"""Rules for the parameters that several networks have."""

from numbers import Integral
from typing import Any

import numpy as np

from fastml._base import params

COMMON_RULES = {
    "random_state": params.RANDOM_STATE,
    "n_jobs": params.N_JOBS,
    "verbose": params.VERBOSE,
}
POSITIVE = params.real(0, ends="()")
SOLVER_RULES = {
    "solver": params.one_of("adam", "sgd", "lbfgs"),
    **dict.fromkeys(("alpha", "tol"), params.real(0)),
    **dict.fromkeys(("batch_size", "max_iter"), params.integer(1)),
    "learning_rate_init": POSITIVE,
    "n_iter_no_change": params.integer(1)
    | params.Rule("inf", lambda v: isinstance(v, float) and v == np.inf),
    **COMMON_RULES,
}
EARLY_STOPPING_RULES = {"early_stopping": params.BOOLEAN, "validation_fraction": params.real(0, 1)}
LAYER_SIZES = params.ARRAY | params.integer(1)


def check_sizes(given: Any, name: str) -> list[int]:
    """Return an integer, or a sequence of them, as a list of positive integers."""
    sizes = [given] if isinstance(given, Integral) else list(given)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"{name} must be > 0, and whole numbers, got {sizes}.")
    return [int(size) for size in sizes]
