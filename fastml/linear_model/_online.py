"""What the perceptron and the SGD models share: their parameters, starts and held-out rows."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._base import params
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Ints, dense

ONLINE_RULES = {
    "penalty": params.one_of("l2", "l1", "elasticnet") | params.NONE,
    "alpha": params.real(0),
    "l1_ratio": params.real(0, 1, "[]"),
    "fit_intercept": params.BOOLEAN,
    "max_iter": params.integer(1),
    "tol": params.real(0) | params.NONE,
    "shuffle": params.BOOLEAN,
    "verbose": params.VERBOSE,
    "eta0": params.real(0, ends="()"),
    "n_jobs": params.N_JOBS,
    "random_state": params.RANDOM_STATE,
    "early_stopping": params.BOOLEAN,
    "validation_fraction": params.real(0, 1, "()"),
    "n_iter_no_change": params.integer(1),
    "warm_start": params.BOOLEAN,
}


def penalty_of(name: str | None, alpha: float, l1_ratio: float | None) -> Penalty:
    """Return the strengths that the parameters `penalty`, `alpha` and `l1_ratio` stand for."""
    if name is None:
        return Penalty()
    ratio = {"l1": 1.0, "l2": 0.0}.get(name, float(l1_ratio or 0))
    return Penalty(l1=float(alpha) * ratio, l2=float(alpha) * (1 - ratio))


def checked_start(given: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """Return the given coefficients or intercepts in this shape, or zeros for None."""
    if given is None:
        return np.zeros(shape)
    values = np.asarray(dense(given) if sparse.issparse(given) else given, np.float64)
    if np.squeeze(values).shape != tuple(n for n in shape if n != 1):
        raise ValueError(
            f"Provided {name} does not match dataset: it needs the shape {shape}, "
            f"and has {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"Provided {name} contains NaN or infinity.")
    return values.reshape(shape)


def held_out_rows(
    model: Any, y: np.ndarray, sample_weight: Floats | None, *, stratify: bool
) -> Ints:
    """Return the rows that the model's `early_stopping` holds out, among those with a weight."""
    from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit  # slow to import

    rows = np.arange(len(y)) if sample_weight is None else np.flatnonzero(sample_weight)
    splitter = StratifiedShuffleSplit if stratify else ShuffleSplit
    splits = splitter(1, test_size=model.validation_fraction, random_state=model.random_state)
    _, held_out = next(splits.split(rows, y[rows]))
    return np.sort(rows[held_out])
