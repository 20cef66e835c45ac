"""Standardising a network's inputs and targets to a mean of 0 and a standard deviation of 1.

Statistics are per *channel*: column j belongs to channel j mod `n_channels`. An image has a few
channels, and a table has one for each feature.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import spans

# A standardised value is clipped to this, so that float32 holds it.
MAX_STANDARDISED = 1e30
# Values beyond so many standard deviations are outliers if they inflate the standard deviation by
# `MIN_INFLATION`. Outliers of several magnitudes take a round of trimming each.
OUTLIER_DEVIATIONS, MIN_INFLATION, MAX_TRIMMING_ROUNDS = 6, 30, 8
# Sums are taken about the median of so many rows, to keep the digits of features far from zero.
ORIGIN_ROWS = 5
# A standard deviation below this fraction of the largest offset from that origin is rounding error.
ROUNDING = 2.0**-40


def _trimmed_moments(X: Floats, rows: Ints, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return each channel's mean and standard deviation, over its values in [low, high].

    Offsets are divided by a power of two before they are squared, so that they do not underflow.
    """
    n_channels = len(low)
    origin = np.median(X[rows[:ORIGIN_ROWS], :n_channels].astype(float), axis=0).clip(low, high)

    def blocks() -> Iterator[tuple[Floats, np.ndarray]]:
        for block in spans(len(rows), CACHED_VALUES / X.shape[1]):
            values = np.array(X[rows[block]], float, order="C").reshape(-1, n_channels)
            is_within = (low <= values) & (values <= high)
            yield (values - origin) * is_within, is_within

    count, total, max_offset = np.zeros((3, n_channels))
    for offsets, is_within in blocks():
        count += is_within.sum(axis=0)
        total += offsets.sum(axis=0)
        max_offset = np.maximum(max_offset, abs(offsets).max(axis=0))
    mean_offset = total / np.maximum(1, count)
    magnitude = np.ldexp(1.0, np.frexp(max_offset)[1])
    sum_of_squares = sum(
        np.square((offsets - mean_offset) / magnitude * is_within).sum(axis=0)
        for offsets, is_within in blocks()
    )
    std = np.sqrt(sum_of_squares / np.maximum(1, count)) * magnitude
    return origin + mean_offset, np.where(std > ROUNDING * max_offset, std, 0)


def _weighted_rows(n_samples: int, sample_weight: Floats | None) -> Ints:
    return np.arange(n_samples) if sample_weight is None else np.flatnonzero(sample_weight)


def mean_and_scale(
    X: Floats, n_channels: int, sample_weight: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return each channel's mean and standard deviation, over the rows whose weight is not zero.

    A constant channel has a scale of 1.
    """
    unbounded = np.full(n_channels, np.inf)
    mean, std = _trimmed_moments(X, _weighted_rows(len(X), sample_weight), -unbounded, unbounded)
    return mean, np.where(std > 0, std, 1)


def fit_standardise(
    X: Floats, n_channels: int, dtype: Any, sample_weight: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Return the standardised training rows, and the mean and scale, which leave outliers out.

    An outlier would squash the rest of its channel to a constant. It is clipped at √n standard
    deviations, which none of n values exceeds unless it was left out.
    """
    rows = _weighted_rows(len(X), sample_weight)
    mean, scale = mean_and_scale(X, n_channels, sample_weight)
    for _ in range(MAX_TRIMMING_ROUNDS):
        radius = OUTLIER_DEVIATIONS * scale
        trimmed_mean, trimmed_scale = _trimmed_moments(X, rows, mean - radius, mean + radius)
        # A rare indicator is constant without its rare value, and keeps its scale.
        has_outliers = (trimmed_scale > 0) & (MIN_INFLATION * trimmed_scale < scale)
        if not has_outliers.any():
            break
        mean = np.where(has_outliers, trimmed_mean, mean)
        scale = np.where(has_outliers, trimmed_scale, scale)
    inputs, limit = standardise(X, mean, scale, dtype), (X.size / n_channels) ** 0.5
    return inputs.clip(-limit, limit, out=inputs), mean, scale


def standardise(X: Floats, mean: Floats, scale: Floats, dtype: Any = np.float64) -> Floats:
    """Return (X − mean) / scale, for a mean and a scale of shape (n_channels,)."""
    require_memory(X.size * np.dtype(dtype).itemsize, "A standardised copy of X")
    out = np.empty(X.shape, dtype)
    mean, scale = np.resize(mean, X.shape[1]), np.resize(scale, X.shape[1])
    for block in spans(len(X), CACHED_VALUES / X.shape[1]):
        values = (np.asarray(X[block], float) - mean) / scale
        out[block] = values.clip(-MAX_STANDARDISED, MAX_STANDARDISED)
    return out
