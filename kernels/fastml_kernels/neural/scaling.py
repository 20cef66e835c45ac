"""Bringing a network's inputs and targets to a mean of 0 and a deviation of 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import spans

# A standardised value stays within this, so that float32 holds it.
FARTHEST = 1e30
# Values beyond so many deviations are outliers if, without them, the deviation is `INFLATION` times
# smaller. Outliers of several sizes take a round each.
OUTLYING, INFLATION, MOST_ROUNDS = 6, 30, 8
# Sums are taken about the median of so many rows, to keep the digits of columns far from zero.
ORIGIN_ROWS = 5
# A deviation below this fraction of the farthest value from that origin is only rounding.
ROUNDING = 2.0**-40


def _moments(X: Floats, rows: Ints, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the mean and deviation of every `len(low)`-th value, of those within the bounds.

    Squares are taken in a unit that keeps them from vanishing.
    """
    period = len(low)
    origin = np.median(X[rows[:ORIGIN_ROWS], :period].astype(float), axis=0).clip(low, high)

    def parts() -> Iterator[tuple[Floats, np.ndarray]]:
        for cut in spans(len(rows), CACHED_VALUES / X.shape[1]):
            values = np.array(X[rows[cut]], float, order="C").reshape(-1, period)
            is_within = (low <= values) & (values <= high)
            yield (values - origin) * is_within, is_within

    count, total, peak = np.zeros((3, period))
    for offsets, is_within in parts():
        count += is_within.sum(axis=0)
        total += offsets.sum(axis=0)
        peak = np.maximum(peak, abs(offsets).max(axis=0))
    shift, unit = total / np.maximum(1, count), np.ldexp(1.0, np.frexp(peak)[1])
    squares = sum(
        np.square((offsets - shift) / unit * is_within).sum(axis=0)
        for offsets, is_within in parts()
    )
    deviation = np.sqrt(squares / np.maximum(1, count)) * unit
    return origin + shift, np.where(deviation > ROUNDING * peak, deviation, 0)


def _weighted_rows(n_rows: int, weights: Floats | None) -> Ints:
    return np.arange(n_rows) if weights is None else np.flatnonzero(weights)


def scaling_of(X: Floats, period: int, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Return the mean and deviation of every `period`-th value, in the rows of any weight.

    A constant one has a scale of 1.
    """
    unbounded = np.full(period, np.inf)
    mean, deviation = _moments(X, _weighted_rows(len(X), weights), -unbounded, unbounded)
    return mean, np.where(deviation > 0, deviation, 1)


def training_inputs(
    X: Floats, period: int, dtype: Any, weights: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Return the standardised rows, with the mean and scale, which leave outliers out.

    An outlier would squash the rest of its column to a constant. It is clipped at √n deviations,
    which none of n values exceeds unless it was left out.
    """
    rows, (mean, scale) = _weighted_rows(len(X), weights), scaling_of(X, period, weights)
    for _ in range(MOST_ROUNDS):
        reach = OUTLYING * scale
        inner_mean, inner_scale = _moments(X, rows, mean - reach, mean + reach)
        # A rare flag has no deviation without its rare value, and keeps its scale.
        has_outliers = (inner_scale > 0) & (INFLATION * inner_scale < scale)
        if not has_outliers.any():
            break
        mean = np.where(has_outliers, inner_mean, mean)
        scale = np.where(has_outliers, inner_scale, scale)
    table, limit = standardised(X, mean, scale, dtype), (X.size / period) ** 0.5
    return table.clip(-limit, limit, out=table), mean, scale


def standardised(X: Floats, mean: Floats, scale: Floats, dtype: Any = np.float64) -> Floats:
    """Return a copy of the rows, less the mean and over the scale, which repeat along a row."""
    require_memory(X.size * np.dtype(dtype).itemsize, "A standardised copy of X")
    out = np.empty(X.shape, dtype)
    mean, scale = np.resize(mean, X.shape[1]), np.resize(scale, X.shape[1])
    for cut in spans(len(X), CACHED_VALUES / X.shape[1]):
        out[cut] = ((np.asarray(X[cut], float) - mean) / scale).clip(-FARTHEST, FARTHEST)
    return out
