"""Metrics, as strategies.

A metric folds one column at a time into a *total*, which is the distance to the metric's `power`.
`step` takes the totals so far and column j of two sets of rows, as vectors that broadcast. Totals
are float64 and fold from left to right on every path, so tiles, trees and rechecks agree to the
bit, and whole-number data ties exactly.
"""

import bisect
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.arrays import MAX_DECIMAL_EXPONENT, Floats, frozen
from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import Vector, exp, fma, log, maximum, minimum, where

# The largest power that is summed as it stands. Higher ones overflow on ordinary data.
STEEPEST_SUM = 8


@strategy
class Euclidean(NamedTuple):
    """Σ (a − b)². With a power of 1 this is the squared distance."""

    power: float = 2.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference = a - b
        return fma(difference, difference, total)


@strategy
class Manhattan(NamedTuple):
    """Σ |a − b|."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        # The power is 1. Adding on the multipliers leaves the adders free to subtract.
        return fma(abs(a - b), self.power, total)


@strategy
class Chebyshev(NamedTuple):
    """max |a − b|."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        return maximum(abs(a - b), total)


@strategy
class Minkowski(NamedTuple):
    """Σ w·|a − b|ᵖ."""

    power: float
    weights: Floats

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        term = difference = abs(a - b)
        if self.power == int(self.power):
            for _ in range(1, int(self.power)):
                term = term * difference
        else:
            term = exp(log(difference) * self.power)
        return fma(term, self.weights[j], total)


@strategy
class SteepMinkowski(NamedTuple):
    """(Σ |s·(a − b)|ᵖ)^(1/p), grown as `hypot` does so that no power overflows."""

    p: float
    scales: Floats
    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference = abs(a - b) * self.scales[j]
        larger = maximum(difference, total)
        if self.p == np.inf:
            return larger
        ratio = where(larger > 0, minimum(difference, total) / larger, 0)
        return larger * exp(log(exp(log(ratio) * self.p) + 1) / self.p)


@strategy
class Cosine(NamedTuple):
    """1 − cos θ = Σ (a − b)², for rows of length √½. Unlike 1 − a·b, it resolves small angles."""

    last_column: int
    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference = a - b
        total = fma(difference, difference, total)
        if j == self.last_column:
            # Rows with nothing in common must tie at 1, whatever their lengths rounded to.
            total = where(abs(total - 1) < (j + 4) * 2.0**-53, 1, total)
        return total


@strategy
class Product(NamedTuple):
    """Σ a·b. It is no distance, but the screen and kernel functions are made of it."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        return fma(a, b, total)


@strategy
class ChiSquared(NamedTuple):
    """Σ (a − b)² / (a + b), for values that are not negative."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        difference, both = a - b, a + b
        return fma(difference, where(both > 0, difference / both, 0), total)


Metric: TypeAlias = (
    Euclidean | Manhattan | Chebyshev | Minkowski | SteepMinkowski | Cosine | Product | ChiSquared
)


def minkowski(p: float, n_columns: int, weights: Floats | None = None) -> Metric:
    """Return the fastest strategy for (Σ w·|a − b|ᵖ)^(1/p)."""
    special: dict[float, Metric] = {1: Manhattan(), 2: Euclidean(), np.inf: Chebyshev()}
    if weights is None and p in special:
        return special[p]
    weights = frozen(np.ones(n_columns) if weights is None else weights, np.float64)
    if p <= STEEPEST_SUM:
        return Minkowski(float(p), weights)
    return SteepMinkowski(float(p), frozen(np.where(weights > 0, weights ** (1 / p), 0)))


def cosine(n_columns: int) -> Cosine:
    """Return the strategy for rows of this many columns, before `prepared` adds two."""
    return Cosine(n_columns + 1)


def prepared(metric: Metric, X: Floats, side: int) -> Floats:
    """Return rows as the metric takes them. `side` is 0 for one set of rows, 1 for the other."""
    if not isinstance(metric, Cosine):
        return X
    rows = np.zeros((len(X), X.shape[1] + 2))
    rows[:, :-2] = X
    peaks = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    # A row of zeros has no direction. It gets one of its own, at right angles to all others.
    rows[peaks == 0, -1 - side] = peaks[peaks == 0] = 1
    rows /= peaks[:, None]
    rows /= np.sqrt(2 * np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def to_distances(metric: Metric, totals: Floats) -> Floats:
    """Turn totals into distances, in place."""
    if metric.power != 1:
        totals **= 1 / metric.power
    return totals


def largest_total(metric: Metric, distance: float) -> float:
    """Return the largest finite total whose distance, as it is reported, is at most this."""

    def is_beyond(bits: int) -> bool:
        with np.errstate(over="ignore"):
            return bool(to_distances(metric, np.array([bits]).view(np.float64))[0] > distance)

    # Floats that are not negative are in the order of their bits.
    first = bisect.bisect_left(range(np.array(np.inf).view(np.int64)), True, key=is_beyond)
    return float(np.array(first - 1).view(np.float64))


def check_magnitude(metric: Metric, largest: float) -> None:
    """Raise ValueError if totals of values up to `largest` would overflow or vanish."""
    if isinstance(metric, Cosine) or largest == 0:
        return
    degree = 2 if isinstance(metric, Euclidean) else metric.power
    decades = degree * np.log10(largest)
    if isinstance(metric, Minkowski) and metric.weights.any():
        decades = max(decades, decades + np.log10(metric.weights.max()), key=abs)
    if decades > MAX_DECIMAL_EXPONENT or (decades < -MAX_DECIMAL_EXPONENT and degree > 1):
        size, fate = ("large", "overflow") if decades > 0 else ("small", "underflow")
        raise ValueError(
            f"The values are too {size}: they reach {largest:.3g}, so distances between them "
            f"would {fate} float64. Rescale the columns."
        )
