"""Distance metrics, as strategies.

A metric accumulates the *reduced distance* (`rdist`) one feature at a time. That is the distance
raised to the metric's `power`. `step(total, a, b, j)` takes the running total and feature j of two
sets of points, as vectors that broadcast, and returns the new total. Totals are float64 and take
the features from left to right on every path. So brute force and the KD-tree agree to the bit, and
equal distances between whole numbers tie exactly.
"""

import bisect
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.arrays import MAX_DECIMAL_EXPONENT, Floats, frozen
from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import Vector, exp, fma, log, maximum, minimum, where

# The largest p for which Σ |a − b|ᵖ is summed directly. Higher powers overflow on ordinary data.
MAX_DIRECT_POWER = 8


@strategy
class Euclidean(NamedTuple):
    """Σ (a − b)². With a `power` of 1, the metric is the squared Euclidean distance."""

    power: float = 2.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference = a - b
        return fma(difference, difference, total)


@strategy
class Manhattan(NamedTuple):
    """Σ |a − b|."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        # The power is 1. A multiply-add runs on the multipliers, and leaves the adders to subtract.
        return fma(abs(a - b), self.power, total)


@strategy
class Chebyshev(NamedTuple):
    """max |a − b|."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        return maximum(abs(a - b), total)


@strategy
class Minkowski(NamedTuple):
    """Σ w·|a − b|ᵖ, where p is `power` and w is `feature_weights`."""

    power: float
    feature_weights: Floats

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference = abs(a - b)
        term = difference
        if self.power == int(self.power):
            for _ in range(1, int(self.power)):
                term = term * difference
        else:
            term = exp(log(difference) * self.power)
        return fma(term, self.feature_weights[j], total)


@strategy
class LargePMinkowski(NamedTuple):
    """(Σ |s·(a − b)|ᵖ)^(1/p), accumulated as `hypot` does it, so that no power overflows."""

    p: float
    feature_scales: Floats  # s = w^(1/p)
    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference = abs(a - b) * self.feature_scales[j]
        larger = maximum(difference, total)
        if self.p == np.inf:
            return larger
        ratio = where(larger > 0, minimum(difference, total) / larger, 0)
        return larger * exp(log(exp(log(ratio) * self.p) + 1) / self.p)


@strategy
class Cosine(NamedTuple):
    """1 − cos θ = Σ (a − b)², for points of norm √½. Unlike 1 − a·b, it resolves small angles."""

    last_feature: int
    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference = a - b
        total = fma(difference, difference, total)
        if j == self.last_feature:
            # Orthogonal points must tie at exactly 1, however their norms were rounded.
            total = where(abs(total - 1) < (j + 4) * 2.0**-53, 1, total)
        return total


@strategy
class Product(NamedTuple):
    """The dot product Σ a·b. It is no distance, but the filters and kernel functions use it."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        return fma(a, b, total)


@strategy
class ChiSquared(NamedTuple):
    """Σ (a − b)² / (a + b), for values that are not negative."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference = a - b
        denominator = a + b
        return fma(difference, where(denominator > 0, difference / denominator, 0), total)


Metric: TypeAlias = (
    Euclidean | Manhattan | Chebyshev | Minkowski | LargePMinkowski | Cosine | Product | ChiSquared
)


def minkowski(p: float, n_features: int, feature_weights: Floats | None = None) -> Metric:
    """Return the fastest strategy for (Σ w·|a − b|ᵖ)^(1/p)."""
    special_cases: dict[float, Metric] = {1: Manhattan(), 2: Euclidean(), np.inf: Chebyshev()}
    if feature_weights is None and p in special_cases:
        return special_cases[p]
    w = frozen(np.ones(n_features) if feature_weights is None else feature_weights, np.float64)
    if p <= MAX_DIRECT_POWER:
        return Minkowski(float(p), w)
    return LargePMinkowski(float(p), frozen(np.where(w > 0, w ** (1 / p), 0)))


def cosine(n_features: int) -> Cosine:
    """Return the cosine strategy for points of this many features, before they are prepared."""
    return Cosine(last_feature=n_features + 1)


def row_norms(X: Floats) -> Floats:
    """Return the Euclidean norm of each row."""
    return np.sqrt(np.einsum("ij,ij->i", X, X))


def _normalise(X: Floats, zero_axis: int) -> Floats:
    """Return the points scaled to norm √½, with two extra features.

    A zero vector has no direction, and is at cosine distance 1 from everything. So it is put on
    `zero_axis`, one of the extra features: zero queries take one, and zero references the other.
    """
    points = np.zeros((len(X), X.shape[1] + 2))
    points[:, :-2] = X
    max_abs = np.maximum(points.max(axis=1), -points.min(axis=1))
    is_zero = max_abs == 0
    points[is_zero, zero_axis] = 1
    max_abs[is_zero] = 1
    points /= max_abs[:, None]  # so that the squares neither overflow nor underflow
    points /= np.sqrt(2 * np.einsum("ij,ij->i", points, points))[:, None]
    return points


def prepare_queries(metric: Metric, X: Floats) -> Floats:
    """Return dense query points as the metric takes them. Only the cosine changes them."""
    return _normalise(X, zero_axis=-1) if isinstance(metric, Cosine) else X


def prepare_references(metric: Metric, X: Floats) -> Floats:
    """Return dense reference points as the metric takes them. Only the cosine changes them."""
    return _normalise(X, zero_axis=-2) if isinstance(metric, Cosine) else X


def rdist_to_distance(metric: Metric, rdists: Floats) -> Floats:
    """Convert reduced distances to distances in place, and return them."""
    if metric.power != 1:
        rdists **= 1 / metric.power
    return rdists


def rdist_thresholds(metric: Metric, radii: Floats) -> Floats:
    """Return reduced distances that no point within the radii exceeds, whatever the rounding."""
    with np.errstate(over="ignore"):
        return radii**metric.power * (1 + 1e-12)


def max_rdist_within(metric: Metric, radius: float) -> float:
    """Return the largest finite reduced distance whose rounded distance is at most `radius`."""

    def is_beyond(bit_pattern: int) -> bool:
        rdist = np.array([bit_pattern]).view(np.float64)
        return bool(rdist_to_distance(metric, rdist)[0] > radius)

    # Floats that are not negative are in the order of their bit patterns, so search among those:
    # outwards from the radius's own power by doubling steps, and then by bisection.
    infinity = int(np.array(np.inf).view(np.int64))
    with np.errstate(over="ignore"):
        guess = np.float64(radius) ** metric.power
        low = high = min(int(guess.view(np.int64)), infinity - 1)
        step = 1
        while is_beyond(low):
            low, step = max(low - step, 0), 2 * step
        while high < infinity and not is_beyond(high):
            high, step = min(high + step, infinity), 2 * step
        first_beyond = bisect.bisect_left(range(infinity), True, low, high, key=is_beyond)
    return float(np.array(first_beyond - 1).view(np.float64))


def check_magnitude(metric: Metric, max_abs: float) -> None:
    """Raise ValueError if distances between values up to `max_abs` would overflow or underflow."""
    if isinstance(metric, Cosine) or max_abs == 0:
        return
    degree = 2 if isinstance(metric, Euclidean) else metric.power
    log_rdist = degree * np.log10(max_abs)
    if isinstance(metric, Minkowski) and metric.feature_weights.any():
        log_rdist = max(log_rdist, log_rdist + np.log10(metric.feature_weights.max()), key=abs)
    if log_rdist > MAX_DECIMAL_EXPONENT or (log_rdist < -MAX_DECIMAL_EXPONENT and degree > 1):
        size, failure = ("large", "overflow") if log_rdist > 0 else ("small", "underflow")
        raise ValueError(
            f"The values are too {size}: they reach {max_abs:.3g}, so distances between them "
            f"would {failure} float64. Rescale the columns."
        )
