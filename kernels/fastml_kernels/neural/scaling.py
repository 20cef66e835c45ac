"""Bringing a network's inputs and targets to a mean of 0 and a deviation of 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.rows import CACHED_VALUES
from fastml_kernels.runtime.threads import spans

# A standardised value stays within this, so that float32 holds it.
FARTHEST = 1e30


def scaling_of(X: Floats, period: int, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Return the mean and deviation of every `period`-th value, in the rows of any weight.

    A constant one has a scale of 1. Squares are taken in a unit that keeps them from vanishing.
    """
    rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
    origin, n = X[rows[0], :period].astype(float), len(rows) * X.shape[1] / period

    def steps() -> Iterator[Floats]:
        for cut in spans(len(rows), CACHED_VALUES / X.shape[1]):
            yield np.array(X[rows[cut]], float, order="C").reshape(-1, period) - origin

    totals, peaks = zip(
        *((part.sum(axis=0), abs(part).max(axis=0)) for part in steps()), strict=True
    )
    shift, unit = sum(totals) / n, np.ldexp(1.0, np.frexp(np.max(peaks, axis=0))[1])
    squares = sum(np.square((part - shift) / unit).sum(axis=0) for part in steps())
    deviation = np.sqrt(squares / n) * unit
    return origin + shift, np.where(deviation > 0, deviation, 1)


def standardised(X: Floats, mean: Floats, scale: Floats, dtype: Any = np.float64) -> Floats:
    """Return a copy of the rows, less the mean and over the scale, which repeat along a row."""
    require_memory(X.size * np.dtype(dtype).itemsize, "A standardised copy of X")
    out = np.empty(X.shape, dtype)
    mean, scale = np.resize(mean, X.shape[1]), np.resize(scale, X.shape[1])
    for cut in spans(len(X), CACHED_VALUES / X.shape[1]):
        out[cut] = ((np.asarray(X[cut], float) - mean) / scale).clip(-FARTHEST, FARTHEST)
    return out
