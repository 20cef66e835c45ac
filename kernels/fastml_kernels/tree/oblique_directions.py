"""The candidate directions of an oblique split.

Each is the coefficient vector of a ridge-penalised logistic regression of one class against the
rest, fitted to the node's samples on standardised features.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.optimize.newton import AbsoluteDecrement, DenseObjective, newton
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import spans
from fastml_kernels.tree.oblique import Directions

# The number of classes, the heaviest in the node, that each propose a direction.
MAX_DIRECTIONS = 4
# The penalty per unit of weight. It keeps the coefficients finite when the classes are separable.
RIDGE = 1e-4
# A direction need not be exact, so Newton's method stops early, at this Newton decrement.
MAX_ITER = 10
MIN_DECREMENT = 1e-6
# A direction is fitted to no more values than this, which are a stratified sample of a large node.
MAX_FITTED_VALUES = 2**17
# A feature whose range is above this, or below its inverse, is left out: it could overflow.
MAX_RANGE = 1e305
# A feature with a value this many standard deviations from its mean is checked for outliers.
SUSPECT_DEVIATIONS = 5
# For the fit, outliers are clipped at this many median absolute deviations from the median.
CLIPPED_DEVIATIONS = 50
# Stands in for a divisor of zero.
TINY = 1e-300


class _Standardised(NamedTuple):
    """Z = (X − centres)·scales, with missing values at 0."""

    Z: Floats
    centres: Floats
    scales: Floats


def _standardise(X: Floats, proportions: Floats) -> _Standardised:
    """Give each feature the mean 0 and the variance 1, under sample weights that sum to 1."""
    # Features go to [0, 1] first, so that no square overflows and no digits are lost.
    is_known = ~np.isnan(X)
    minima = np.nan_to_num(np.fmin.reduce(X, axis=0)).astype(float)
    with np.errstate(over="ignore"):
        Z = np.subtract(X, minima, dtype=float)
    Z[~is_known] = 0
    ranges = Z.max(axis=0)
    is_left_out = (ranges < 1 / MAX_RANGE) | (ranges > MAX_RANGE)
    Z[:, is_left_out] = 0
    ranges[is_left_out] = 0
    divisors = np.where(ranges > 0, ranges, 1)
    Z /= divisors

    means = proportions @ Z / np.maximum(proportions @ is_known, TINY)
    Z = (Z - means) * is_known
    deviations = np.sqrt(proportions @ np.square(Z))
    scales = np.divide(1, deviations, out=np.zeros(len(deviations)), where=deviations > 0)
    return _Standardised(Z * scales, minima + means * ranges, scales / divisors)


def _standardise_robustly(X: Floats, proportions: Floats) -> _Standardised:
    """Like `_standardise`, but one outlier does not shrink the rest of its feature to nothing."""
    result = _standardise(X, proportions)
    for j in np.flatnonzero(np.abs(result.Z).max(axis=0) > SUSPECT_DEVIATIONS):
        values = X[:, j].astype(float)
        median = np.nanquantile(values, 0.5, method="lower")
        deviations = np.abs(values - median)
        # Deviations of zero are left out, so that a rare flag is not an outlier.
        limit = CLIPPED_DEVIATIONS * np.quantile(deviations[deviations > 0], 0.5, method="lower")
        if np.nanmax(deviations) > limit:
            clipped = np.clip(values, median - limit, median + limit)
            feature = _standardise(clipped[:, None], proportions)
            result.Z[:, j] = feature.Z[:, 0]
            result.centres[j] = feature.centres[0]
            result.scales[j] = feature.scales[0]
    return result


def _stratified_sample(
    samples: Ints, labels: Ints, sample_weight: Floats, size: float
) -> tuple[Ints, Floats]:
    """Draw about `size` samples, equally from each class. Return them with unbiased weights."""
    if len(samples) <= size:
        return samples, sample_weight[samples]
    counts = np.bincount(labels[samples])
    size_per_class = max(1, size / np.count_nonzero(counts))
    probabilities = np.minimum(1, size_per_class / counts[labels[samples]])
    is_drawn = stream(0).random(len(samples)) < probabilities
    is_drawn[0] = True  # so that the sample is never empty
    return samples[is_drawn], sample_weight[samples[is_drawn]] / probabilities[is_drawn]


def _logistic_direction(Z: Floats, is_positive: Ints, proportions: Floats) -> Floats:
    """Return the coefficients of a logistic regression, less the intercept, as a unit vector."""
    design = np.column_stack([Z, np.ones(len(Z))])
    n_coef = design.shape[1]

    def derivatives(coef: Floats) -> tuple[float, Floats, Callable[[], Floats]]:
        p = special.expit(design @ coef)
        gradient = (proportions * (p - is_positive)) @ design + RIDGE * coef

        def hessian() -> Floats:
            return (design.T * (proportions * p * (1 - p))) @ design + RIDGE * np.eye(n_coef)

        return np.nan, gradient, hessian  # full steps do not need the value

    objective = DenseObjective(derivatives, damped=False)
    coef = newton(objective, np.zeros(n_coef), AbsoluteDecrement(MIN_DECREMENT), MAX_ITER).x
    return coef[:-1] / max(np.linalg.norm(coef[:-1]), TINY)


def _most_covarying_features(
    X: Floats, samples: Ints, features: Ints, indicators: Ints, proportions: Floats, n_terms: int
) -> Ints:
    """Return, for each row of class indicators, the `n_terms` features that covary most with it."""
    weighted_indicators = indicators * proportions
    blocks = (X[np.ix_(samples, features[block])] for block in spans(len(features), n_terms))
    covariances = np.hstack(
        [weighted_indicators @ _standardise_robustly(block, proportions).Z for block in blocks]
    )
    # Rounding gives ties to the first feature.
    strongest = np.argsort(-abs(covariances).round(9), kind="stable")[:, :n_terms]
    return features[np.sort(strongest)]


def propose_directions(
    X: Floats, samples: Ints, numeric: Ints, labels: Ints, sample_weight: Floats, n_terms: int
) -> Directions:
    """Return a direction for each of a node's heaviest classes, on `n_terms` numeric features."""
    if n_terms < 2:
        return Directions.empty(0, n_terms)
    max_samples = MAX_FITTED_VALUES / n_terms
    samples, weights = _stratified_sample(samples, labels, sample_weight, max_samples)
    labels = labels[samples]
    proportions = weights / weights.sum()
    class_weights = np.bincount(labels, proportions).round(12)  # equal classes keep their order
    n_classes = int(np.count_nonzero(class_weights))
    # Two classes would propose the same direction.
    n_directions = min(MAX_DIRECTIONS, n_classes) if n_classes > 2 else n_classes - 1
    heaviest = np.argsort(-class_weights, kind="stable")[:n_directions]
    indicators = labels == heaviest[:, None]

    directions = Directions.empty(n_directions, n_terms)
    selects_features = len(numeric) > n_terms
    if selects_features:
        directions.features[:] = _most_covarying_features(
            X, samples, numeric, indicators, proportions, n_terms
        )
    else:
        directions.features[:] = numeric
    for p, features in enumerate(directions.features):
        if selects_features or p == 0:
            Z, centres, scales = _standardise_robustly(X[np.ix_(samples, features)], proportions)
        directions.centres[p] = centres
        directions.standardised_coef[p] = _logistic_direction(Z, indicators[p], proportions)
        directions.coef[p] = directions.standardised_coef[p] * scales
    return directions
