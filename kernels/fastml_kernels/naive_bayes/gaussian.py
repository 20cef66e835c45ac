"""Gaussian naive Bayes: the mean and variance of each feature in each class, in one pass.

The sums are of x − shift, where the shift is a sample of the same class. That keeps the variance
accurate when the mean is far from zero. Batches are merged by the formula of Chan, Golub and
LeVeque (1979).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import RowSource
from fastml_kernels.naive_bayes.strips import PREFETCH_DISTANCE
from fastml_kernels.runtime.arrays import Floats, Ints, dense, frozen
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    fma,
    full_like,
    lanes,
    load,
    load_masked,
    prefetch,
    store,
    strip_lanes,
    where,
    zeros,
)

# A class's sums are these vectors end to end. Without missing values, the last is left out.
SUM, SUM_OF_SQUARES, COUNT = range(3)
# The shifts are sought among so many evenly spaced samples, or so many for each class. A class that
# is not there may need a second pass.
MIN_SHIFT_CANDIDATES = 256
SHIFT_CANDIDATES_PER_CLASS = 16
# If the shifted sum of squares is more times the centred one than this, too many digits cancel.
MAX_CANCELLATION = 2.0**16
LOG_SQRT_2_PI = math.log(2 * math.pi) / 2
# scikit-learn adds this fraction of the largest variance of any feature to every variance.
DEFAULT_VAR_SMOOTHING = 1e-9
# That would swamp a feature in small units, so "auto" adds at most this fraction of its variance,
MAX_SMOOTHING_OF_FEATURE = 1e-4
# and this fraction of its narrowest class's, which an outlier in another class cannot raise.
MAX_SMOOTHING_OF_CLASS = 1e-2
# Weights that add up to `ddof` may exceed it by this fraction, through rounding.
WEIGHT_RTOL = 1e-9


def _divide_or_zero(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.inf)


@dataclass(frozen=True)
class ClassMoments:
    """The sufficient statistics of the observed values, each of shape (n_classes, n_features)."""

    counts: Floats  # Σ w
    means: Floats
    squared_deviations: Floats  # Σ w · (x − mean)²

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats]:
        """The three fields, in order."""
        return self.counts, self.means, self.squared_deviations

    def __add__(self, other: "ClassMoments") -> "ClassMoments":
        """Return the moments of both sets of rows together."""
        counts = self.counts + other.counts
        with np.errstate(over="ignore", invalid="ignore"):
            fraction = _divide_or_zero(other.counts, counts)
            delta = other.means - self.means
            means = np.where(fraction == 1, other.means, self.means + fraction * delta)
            within = self.squared_deviations + other.squared_deviations
            return ClassMoments(counts, means, within + self.counts * fraction * delta * delta)

    def _within_class_variance(self) -> Floats:
        return _divide_or_zero(self.squared_deviations.sum(axis=0), self.counts.sum(axis=0))

    def _overall_moments(self) -> tuple[Floats, Floats]:
        """Return each feature's mean and variance in all the classes together."""
        proportions = _divide_or_zero(self.counts, self.counts.sum(axis=0))
        shift = self.means[self.counts.argmax(axis=0), np.arange(self.means.shape[1])]
        mean = shift + (proportions * (self.means - shift)).sum(axis=0)
        between_classes = (proportions * (self.means - mean) ** 2).sum(axis=0)
        return mean, self._within_class_variance() + between_classes

    def _auto_smoothing(self, epsilon: float, overall_variance: Floats) -> Floats:
        """Return what to add to each feature's variances: `epsilon`, or less in a narrow one."""
        added: Floats | float = epsilon
        for variance in (overall_variance, self._within_class_variance()):  # the last positive one
            limit = MAX_SMOOTHING_OF_FEATURE * variance
            added = np.where(variance > 0, np.minimum(epsilon, limit), added)
        by_class = _divide_or_zero(self.squared_deviations, self.counts)
        narrowest = by_class.min(axis=0, where=by_class > 1e-290, initial=np.inf)
        return np.minimum(added, MAX_SMOOTHING_OF_CLASS * narrowest)

    def estimate(self, ddof: float, var_smoothing: float | None) -> tuple[Floats, Floats, float]:
        """Return the means, the smoothed variances, and `epsilon`, the most that was added to one.

        A `var_smoothing` of None is "auto". Where a class has no observed value of a feature, it
        takes the estimates of all the classes. A weight of `ddof` or less is not reduced by `ddof`.
        """
        overall_mean, overall_variance = self._overall_moments()
        max_variance = overall_variance.max(initial=0)
        added: Floats | float
        if var_smoothing is None:
            epsilon = DEFAULT_VAR_SMOOTHING * (max_variance or 1)
            added = self._auto_smoothing(epsilon, overall_variance)
        else:
            added = epsilon = var_smoothing * max_variance
        has_spare_weight = self.counts > ddof * (1 + WEIGHT_RTOL)
        degrees_of_freedom = np.where(has_spare_weight, self.counts - ddof, self.counts)
        variances = _divide_or_zero(self.squared_deviations, degrees_of_freedom)
        is_observed = self.counts > 0
        means = np.where(is_observed, self.means, overall_mean)
        return means, np.where(is_observed, variances, overall_variance) + added, float(epsilon)


def initial_shifts(source: RowSource, labels: Ints, n_classes: int) -> Floats:
    """Return a sample of each class, or else the first one, with 0 for what is not finite."""
    n_samples = source.shape[0]
    n_candidates = min(n_samples, max(MIN_SHIFT_CANDIDATES, SHIFT_CANDIDATES_PER_CLASS * n_classes))
    candidates = np.arange(n_candidates) * (n_samples - 1) // max(1, n_candidates - 1)
    rows = np.zeros(n_classes, int)
    rows[labels[candidates]] = candidates
    shifts = dense(source.take(rows))
    return np.where(np.isfinite(shifts), shifts, 0).astype(float)


@inline
def accumulate_moments(
    X: Floats, i: int, weight: float, shift: Floats, has_missing: bool, sums: Floats
) -> None:
    """Add sample i to its class's sums: w · (x − shift) to `SUM`, and w · (x − shift)² to the next.

    `shift` is padded to whole vectors, and so is each part of `sums`. With `has_missing`, NaN is
    skipped, and w is added to `COUNT` for the other values.
    """
    n_features = X.shape[1]
    width = lanes(sums)
    for j in range(0, len(shift), width):
        prefetch(X, (i, j + PREFETCH_DISTANCE))
        x = convert(load_masked(X, (i, j), width, n_features - j), sums)
        deviation = x - load(shift, j, width)
        if has_missing:
            is_observed = x == x
            deviation = where(is_observed, deviation, 0)
            count = where(is_observed, full_like(x, weight), 0)
            count_index = COUNT * len(shift) + j
            store(sums, count_index, load(sums, count_index, width) + count)
        weighted = deviation * weight
        sum_index = SUM * len(shift) + j
        squares_index = SUM_OF_SQUARES * len(shift) + j
        store(sums, sum_index, load(sums, sum_index, width) + weighted)
        store(sums, squares_index, fma(weighted, deviation, load(sums, squares_index, width)))


def centre_moments(
    shifts: Floats, counts: Floats, sums: Floats, sums_of_squares: Floats
) -> tuple[ClassMoments, bool]:
    """Return the moments that shifted sums give, and whether cancellation has spoiled any."""
    with np.errstate(over="ignore", invalid="ignore"):
        correction = _divide_or_zero(sums, counts)
        squared_deviations = np.maximum(0, sums_of_squares - correction * sums)
        means = np.where(counts > 0, shifts + correction, 0)
        has_cancelled = (sums_of_squares / MAX_CANCELLATION > squared_deviations).any()
    return ClassMoments(counts, means, squared_deviations), bool(has_cancelled)


class FeatureGaussians(NamedTuple):
    """The Gaussians of some features. The matrices are (n_classes, the number of those)."""

    features: Ints  # their columns of X
    means: Floats
    inverse_stds: Floats  # 1 / σ
    log_normalisers: Floats  # −ln(σ · √(2π))
    total_log_normalisers: Floats  # (n_classes,)
    has_missing: bool


def feature_gaussians(
    features: Ints, means: Floats, variances: Floats, has_missing: bool
) -> FeatureGaussians:
    """Return the Gaussians in the form that kernels take. The variances must be positive."""
    inverse_stds = 1 / np.sqrt(variances)
    log_normalisers = np.log(inverse_stds) - LOG_SQRT_2_PI
    return FeatureGaussians(
        features=frozen(features, int),
        means=frozen(means, float),
        inverse_stds=frozen(inverse_stds, float),
        log_normalisers=frozen(log_normalisers, float),
        total_log_normalisers=frozen(log_normalisers.sum(axis=1), float),
        has_missing=has_missing,
    )


@inline
def _z_score(gaussians: FeatureGaussians, c: int, j: int, x: Vector) -> Vector:
    return (x - load(gaussians.means, (c, j), 1)) * load(gaussians.inverse_stds, (c, j), 1)


@inline
def _square_if_observed(gaussians: FeatureGaussians, c: int, j: int, x: Vector) -> Vector:
    """Return z², or for a missing value the term that cancels its part of the total normaliser."""
    z = _z_score(gaussians, c, j, x)
    return where(x == x, z * z, load(gaussians.log_normalisers, (c, j), 1) * 2)


@inline
def gaussian_log_likelihood(gaussians: FeatureGaussians, strip: Floats, table: Floats) -> None:
    """Write table[c, r] = Σⱼ −ln(σ · √(2π)) − ½ · ((x − mean) / σ)², over the observed features.

    `strip` is transposed: x = strip[features[j], r]. Classes are taken in pairs, since each step of
    a single sum would wait for the last. An odd class out is paired with itself.
    """
    width = strip_lanes(table)
    features = gaussians.features
    n_classes = len(gaussians.means)
    for a in range(0, n_classes, 2):
        b = min(a + 1, n_classes - 1)
        total_a = total_b = zeros(table, width)
        if gaussians.has_missing:
            for j in range(len(features)):
                x = load(strip, (features[j], 0), width)
                total_a += _square_if_observed(gaussians, a, j, x)
                total_b += _square_if_observed(gaussians, b, j, x)
        else:
            for j in range(len(features)):
                x = load(strip, (features[j], 0), width)
                z_a = _z_score(gaussians, a, j, x)
                z_b = _z_score(gaussians, b, j, x)
                total_a = fma(z_a, z_a, total_a)
                total_b = fma(z_b, z_b, total_b)
        store(table, (a, 0), fma(total_a, -0.5, gaussians.total_log_normalisers[a]))
        store(table, (b, 0), fma(total_b, -0.5, gaussians.total_log_normalisers[b]))
