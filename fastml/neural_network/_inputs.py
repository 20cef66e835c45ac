"""Checks of a network's input: its dtype, its magnitude and its range."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.checks import check_dense
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.runtime.arrays import Floats, Matrix

# Scaling to [0, 1] in float32 may overshoot by this much.
ROUNDING = 1e-6


def dtype_for(*arrays: Matrix) -> type[np.floating[Any]]:
    """Return float32 if all the arrays have it, else float64."""
    return np.float32 if all(a.dtype.type is np.float32 for a in arrays) else np.float64


def check_dense_finite(owner: Any, X: Matrix) -> Floats:
    """Return the samples, if they are dense and finite."""
    check_dense(X, type(owner).__name__)
    return owner._checked(X)


def check_distances_finite(owner: Any, X: Matrix) -> Floats:
    """Return dense training samples, if their squared distances neither overflow nor vanish."""
    check_magnitude(Euclidean(), max_abs(check_dense_finite(owner, X), owner.n_jobs))
    return X


def check_unit_range(owner: Any, X: Matrix) -> None:
    """Raise ValueError that names the column, if a value is outside [0, 1] beyond rounding."""
    values = X.data if sparse.issparse(X) else X
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if low < -ROUNDING or high > 1 + ROUNDING:
        first, value = (values.argmin(), low) if low < -ROUNDING else (values.argmax(), high)
        column = X.indices[first] if sparse.issparse(X) else first % X.shape[1]
        raise ValueError(
            f"{type(owner).__name__} needs values in [0, 1], but {owner._schema.column(column)} "
            f"has {value:g}. Try MinMaxScaler(clip=True)."
        )
