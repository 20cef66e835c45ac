"""What networks need of their rows: a dtype, a range, or a common scale."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.checks import check_dense
from fastml._base.state import Array
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.rows import CACHED_VALUES, magnitude
from fastml_kernels.runtime.threads import spans

# Scaling to [0, 1] in float32 may overshoot by this much.
ROUNDING = 1e-6
SCALING = {"mean_": Array("f", ("scaled",)), "scale_": Array("f", ("scaled",))}


def dtype_for(*arrays: Matrix) -> type[np.floating[Any]]:
    """Return float32 if all the arrays have it, else float64."""
    return np.float32 if all(a.dtype.type is np.float32 for a in arrays) else np.float64


def dense_rows(owner: Any, X: Matrix) -> Floats:
    """Return the rows, if they are dense and finite."""
    check_dense(X, type(owner).__name__)
    return owner._checked(X)


def measurable_rows(owner: Any, X: Matrix) -> Floats:
    """Return dense training rows, if their squared distances neither overflow nor vanish."""
    check_magnitude(Euclidean(), magnitude(dense_rows(owner, X), owner.n_jobs))
    return X


def check_unit_range(owner: Any, X: Matrix) -> None:
    """Raise ValueError that names the column, if a value is outside [0, 1] beyond rounding."""
    values = X.data if sparse.issparse(X) else X
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if low < -ROUNDING or high > 1 + ROUNDING:
        first = values.argmin() if low < -ROUNDING else values.argmax()
        column = X.indices[first] if sparse.issparse(X) else first % X.shape[1]
        raise ValueError(
            f"{type(owner).__name__} needs values in [0, 1], but {owner._schema.column(column)} "
            f"has {low if low < -ROUNDING else high:g}. Try MinMaxScaler(clip=True)."
        )


def _pieces(X: Floats) -> list[slice]:
    return spans(len(X), CACHED_VALUES / X.shape[1])


def scaling_of(X: Floats, period: int) -> tuple[Floats, Floats]:
    """Return the mean and deviation of every `period`-th value. A constant one has a scale of 1."""
    origin, n = X[0, :period].astype(float), X.size / period

    def total(centre: Any, power: int) -> Floats:
        blocks = (np.array(X[cut], float, order="C").reshape(-1, period) for cut in _pieces(X))
        return np.sum(
            [((block - origin - centre) ** power).sum(axis=0) for block in blocks], axis=0
        )

    shift = total(0, 1) / n
    deviation = np.sqrt(total(shift, 2) / n)
    return origin + shift, np.where(deviation > 0, deviation, 1)


def standardised(owner: Any, X: Floats, dtype: Any = np.float64) -> Floats:
    """Return a copy of the rows, less the owner's `mean_` and over its `scale_`."""
    require_memory(X.size * np.dtype(dtype).itemsize, "A standardised copy of X")
    out, mean, scale = (
        np.empty(X.shape, dtype),
        *(np.resize(a, X.shape[1]) for a in (owner.mean_, owner.scale_)),
    )
    for cut in _pieces(X):
        out[cut] = ((np.asarray(X[cut], float) - mean) / scale).clip(-1e30, 1e30)
    return out
