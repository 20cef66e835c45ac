"""Gaussian naive Bayes: the mean and variance of each feature in each class, in one pass.

The sums are of x − shift, where the shift is a row of the same class. That keeps the variance
accurate when the mean is far from zero. Blocks of rows are then merged by the formula of Chan,
Golub and LeVeque (1979).
"""

from dataclasses import dataclass

import numpy as np

from fastml_kernels.mixture.gaussians import MOST_CANCELLED
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    VECTOR_BYTES,
    convert,
    fma,
    full_like,
    lanes,
    load,
    load_masked,
    prefetch,
    store,
    where,
)

# The rows of a class's block of sums. They are in one array, which has one base address.
SHIFT, SUM, SUM_OF_SQUARES, COUNT = range(4)
N_SUM_FIELDS = 4
# Each class's shift is sought among so many first rows. A class that is not there may need a
# second pass.
SHIFT_SEARCH_ROWS = 256
# X is prefetched so many values ahead: far enough to hide the latency of memory.
PREFETCH_DISTANCE = 512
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


@kernel
def _accumulate_moments(
    X: Floats, labels: Ints, sample_weight: Floats, has_missing: bool, sums: Floats
) -> None:
    """Add each row to its class's shifted sums, for Gaussian naive Bayes.

    sums[c, SUM] += w · (x − sums[c, SHIFT])
    sums[c, SUM_OF_SQUARES] += w · (x − sums[c, SHIFT])²

    `sums` is (n_classes, N_SUM_FIELDS, n_features padded to whole vectors). With `has_missing`, NaN
    is skipped, and sums[c, COUNT] += w for the other values.
    """
    n_features = X.shape[1]
    width = lanes(sums)
    for i in range(len(X)):
        class_sums = sums[np.uint64(labels[i])]
        weight = sample_weight[i]
        for j in range(0, n_features, width):
            prefetch(X, (i, j + PREFETCH_DISTANCE))
            x = convert(load_masked(X, (i, j), width, n_features - j), sums)
            deviation = x - load(class_sums, (SHIFT, j), width)
            if has_missing:
                is_observed = x == x
                deviation = where(is_observed, deviation, 0)
                count = where(is_observed, full_like(x, weight), 0)
                store(class_sums, (COUNT, j), load(class_sums, (COUNT, j), width) + count)
            weighted = deviation * weight
            store(class_sums, (SUM, j), load(class_sums, (SUM, j), width) + weighted)
            squares = load(class_sums, (SUM_OF_SQUARES, j), width)
            store(class_sums, (SUM_OF_SQUARES, j), fma(weighted, deviation, squares))


def class_moments(
    X: Floats, labels: Ints, sample_weight: Floats, class_count: Floats, has_missing: bool
) -> ClassMoments:
    """Return the moments of a block of rows. `class_count` is the weight of each class in it.

    If a shift turns out to be far from its mean, the sums are taken again about the means.
    """
    n_samples, n_features = X.shape
    n_classes = len(class_count)
    first_rows = np.arange(min(n_samples, SHIFT_SEARCH_ROWS))
    shift_rows = np.zeros(n_classes, int)
    shift_rows[labels[first_rows]] = first_rows
    means = np.nan_to_num(X[shift_rows], nan=0, posinf=0, neginf=0).astype(float)
    shape = n_classes, N_SUM_FIELDS, round_up(n_features, VECTOR_BYTES // 8)
    padded_sums = aligned_empty(shape, float)
    sums = padded_sums[..., :n_features]
    for _ in range(2):
        padded_sums[:] = 0
        sums[:, SHIFT] = means
        if not has_missing:
            sums[:, COUNT] = class_count[:, None]
        _accumulate_moments(frozen(X), labels, sample_weight, has_missing, padded_sums)
        with np.errstate(over="ignore", invalid="ignore"):
            correction = _divide_or_zero(sums[:, SUM], sums[:, COUNT])
            squared_deviations = np.maximum(0, sums[:, SUM_OF_SQUARES] - correction * sums[:, SUM])
            means = means + correction
            has_cancelled = sums[:, SUM_OF_SQUARES] / MOST_CANCELLED > squared_deviations
        if not has_cancelled.any():
            break
    counts = sums[:, COUNT].copy()
    return ClassMoments(counts, np.where(counts > 0, means, 0), squared_deviations)
