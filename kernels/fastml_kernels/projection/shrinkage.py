"""Regularised LDA, for rows that are too few to show the variance in every direction.

Some directions then happen to separate the class means with next to no variance, and plain LDA is
sure of them, and wrong. So the covariance S of the standardised features is shrunk to
(1 − λ)·S + λ·I (Friedman, 1989), and the scores are multiplied by an inverse temperature of at most
1. Both are chosen by the leave-one-out log loss, which the Sherman–Morrison formula gives without a
second fit. Call `regularised_rule` inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.optimize.temperature_scaling import fit_temperature
from fastml_kernels.projection.lda import (
    MIN_STD,
    ClassStatistics,
    Spectrum,
    WithinCovariance,
    is_constant_within,
    spectrum_of,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt

# With so many degrees of freedom for each feature, a direction of no variance is no accident.
AMPLE_DOF_PER_FEATURE = 10
# With fewer than so many for each dimension, a sample covariance is nearly singular: its inverse is
# on average over three times too large. Below the second number of dimensions, that is tolerated.
MIN_DOF_PER_DIMENSION, MIN_DIMENSIONS = 1.5, 10
# A feature that varies within no class is trusted if so many rows differ from its commonest value.
MIN_SEPARATED_ROWS = 4
# The values of λ that are tried, descending, and the one to use if no row can be left out.
SHRINKAGES = 1 / (1 + np.geomspace(0.01, 1e6, 17))
DEFAULT_SHRINKAGE = 0.5
# Cross-validation computes about so many scores, and leaves out at least as many rows as classes.
MAX_VALIDATION_SCORES = 2**16


class DecisionRule(NamedTuple):
    """Class c scores ln prior − ½·inverse_temperature·(|(x − mean_c)·whitening|² − bias[c]).

    The `bias` is what the sampling error of a class's mean adds to that squared distance.
    """

    whitening: Floats
    inverse_temperature: float
    bias: Floats


class _Candidate(NamedTuple):
    """One value of λ, and how it did in cross-validation."""

    shrinkage: float
    inverse_temperature: float
    noise: float  # a typical row's squared distance from its class's true mean
    losses: Floats  # of the rows that were left out


class _LeaveOneOut:
    """A sample of rows to leave out, each with its duplicates, in a spectrum's coordinates.

    `distinct` indexes the distinct rows, and `multiplicities` says how often each occurs.
    """

    def __init__(
        self, deviations: Floats, means: Floats, labels: Ints, distinct: Ints, multiplicities: Ints
    ) -> None:
        counts = np.bincount(labels)
        self._n_samples = len(labels)
        self._means = means
        # The variance of each class's mean, as a fraction of a row's.
        self.mean_variances = np.bincount(labels[distinct], multiplicities**2) / counts**2

        leaves_a_row = multiplicities < counts[labels[distinct]]
        distinct, multiplicities = distinct[leaves_a_row], multiplicities[leaves_a_row]
        n_left_out = max(MAX_VALIDATION_SCORES // len(counts), len(counts))
        order = np.argsort(distinct)  # the same in any units
        chosen = order[stream(0).permutation(len(distinct))[:n_left_out]]
        self.labels = labels[distinct[chosen]]
        self._multiplicities = multiplicities[chosen]
        self._deviations = deviations[distinct[chosen]]

        class_counts = counts[self.labels]
        # Leaving a row out multiplies its deviation from its class's mean by this factor.
        self._inflation = class_counts / (class_counts - self._multiplicities)
        removed = (self._multiplicities / class_counts) ** 2
        self._own_mean_variances = (self.mean_variances[self.labels] - removed) * self._inflation**2

    def distances(self, stds: Floats, shrinkage: float) -> tuple[Floats, float]:
        """Return the rows' squared Mahalanobis distances to the classes, less bias, and the noise.

        Below, P is the precision, e a row's deviation, and u its difference from a class's mean.
        """
        deviations, means, labels = self._deviations, self._means, self.labels
        own_class = np.arange(len(labels)), labels
        precision = 1 / ((1 - shrinkage) * stds**2 + shrinkage)
        ePe = deviations**2 @ precision
        with_means = deviations * precision @ means.T
        gram = means * precision @ means.T
        between_means = gram.diagonal()[labels, None] - 2 * gram[labels] + gram.diagonal()
        ePu = ePe[:, None] + with_means[own_class][:, None] - with_means
        uPu = 2 * ePu - ePe[:, None] + between_means
        ePu[own_class] = ePe * self._inflation
        uPu[own_class] = ePe * self._inflation**2

        # Sherman–Morrison, for the covariance less downdate·e·eᵀ.
        downdate = (1 - shrinkage) * self._multiplicities * self._inflation / self._n_samples
        uPu += ePu**2 * (downdate / np.maximum(1 - downdate * ePe, 1e-15))[:, None]

        noise = float(np.median(uPu[own_class] / (1 + self._own_mean_variances)))
        mean_variances = np.tile(self.mean_variances, (len(labels), 1))
        mean_variances[own_class] = self._own_mean_variances
        return uPu - noise * mean_variances, noise


def _cross_validate(left_out: _LeaveOneOut, stds: Floats, log_priors: Floats) -> _Candidate:
    """Return the candidate of most shrinkage among those within one standard error of the best."""
    if not len(left_out.labels):
        return _Candidate(DEFAULT_SHRINKAGE, inverse_temperature=1.0, noise=0.0, losses=np.zeros(0))
    candidates = []
    for shrinkage in SHRINKAGES:
        check_interrupt()
        distances, noise = left_out.distances(stds, shrinkage)
        inverse_temperature, losses = fit_temperature(-distances / 2, left_out.labels, log_priors)
        candidates.append(_Candidate(shrinkage, inverse_temperature, noise, losses))
    excess_losses = np.array([candidate.losses for candidate in candidates])
    excess_losses -= excess_losses[excess_losses.sum(axis=1).argmin()]
    standard_errors = excess_losses.std(axis=1) / len(left_out.labels) ** 0.5
    return candidates[np.argmax(excess_losses.mean(axis=1) <= standard_errors)]


def _separating_features(counts: Ints, is_constant: Floats, centred_means: Floats) -> Floats:
    """Return the mask of the features that vary within no class, and separate enough rows."""
    is_separating = is_constant & centred_means.any(axis=0)
    min_rows = min(MIN_SEPARATED_ROWS, counts.sum() // 2)
    for j in np.flatnonzero(is_separating):
        values = np.round(centred_means[:, j] / abs(centred_means[:, j]).max() / MIN_STD)
        rows_per_value = np.bincount(np.unique(values, return_inverse=True)[1], counts)
        is_separating[j] = rows_per_value.sum() - rows_per_value.max() >= min_rows
    return is_separating


def _distinct_rows(classes: ClassStatistics, scales: Floats) -> tuple[Ints, Ints]:
    """Return the indices and multiplicities of the distinct rows, by a random projection."""
    direction = stream(0).normal(size=len(scales)) / scales
    keys = np.column_stack([classes.labels, classes.projected_deviations(direction)])
    _, indices, multiplicities = np.unique(keys, axis=0, return_index=True, return_counts=True)
    return indices, multiplicities


def _needs_shrinkage(spectrum: Spectrum, centred_means: Floats, dof: int, min_std: float) -> bool:
    """Return whether the covariance is nearly singular, or the means differ in its null space."""
    has_variance = spectrum.stds >= min_std
    rank = has_variance.sum()
    if rank >= MIN_DIMENSIONS and dof < MIN_DOF_PER_DIMENSION * rank:
        return True
    return not (abs(centred_means @ spectrum.directions[:, ~has_variance]) <= min_std).all()


def _separating_directions(centred_means: Floats, is_separating: Floats, min_std: float) -> Floats:
    """Return whitening directions for the separating features, as if their deviation were this."""
    means = centred_means[:, is_separating]
    ranges = abs(means).max(axis=0)
    _, _, vectors = linalg.svd(means / ranges, full_matrices=False)
    directions = np.zeros((len(is_separating), len(vectors)))
    directions[is_separating] = vectors.T / (ranges[:, None] * min_std)
    return directions


def regularised_rule(
    classes: ClassStatistics,
    centred_means: Floats,
    spectrum: Spectrum,
    feature_stds: Floats,
    min_std: float,
) -> DecisionRule | None:
    """Return the shrunk and calibrated rule, or None if that of plain LDA serves.

    A standard deviation below `min_std` counts as none. Features that vary within no class, and
    separate the classes, are not shrunk.
    """
    n_samples, n_features = classes.rows.source.shape
    n_classes = len(centred_means)
    min_std = max(min_std, MIN_STD)
    if n_samples - n_classes >= AMPLE_DOF_PER_FEATURE * n_features:
        return None
    is_constant = is_constant_within(feature_stds, centred_means)
    is_separating = _separating_features(classes.counts, is_constant, centred_means)
    other_means = np.where(is_separating, 0, centred_means)
    distinct, multiplicities = _distinct_rows(classes, np.where(is_constant, np.inf, feature_stds))
    if not _needs_shrinkage(spectrum, other_means, len(distinct) - n_classes, min_std):
        return None

    require_memory(
        40 * n_samples * n_features, f"Shrinking the covariance of {n_features:,} columns"
    )
    deviations = classes.deviations()
    # The spectrum must be that of these very rows, with no constant feature scaled to stand out.
    row_stds = np.linalg.norm(deviations, axis=0) / n_samples**0.5
    has_constant_feature = is_constant[centred_means.any(axis=0)].any()
    if has_constant_feature or not np.allclose(row_stds, feature_stds, atol=0):
        deviations[:, is_separating] = 0
        within = WithinCovariance(deviations / n_samples**0.5, is_factor=True)
        spectrum = spectrum_of(within, other_means, constant_scale=1)
    directions, stds = spectrum
    left_out = _LeaveOneOut(
        deviations @ directions, other_means @ directions, classes.labels, distinct, multiplicities
    )
    best = _cross_validate(left_out, stds, np.log(classes.counts / n_samples))
    whitening = directions / np.sqrt((1 - best.shrinkage) * stds**2 + best.shrinkage)
    if is_separating.any():
        whitening[is_separating] = 0
        std = min_std * best.inverse_temperature**0.5  # which undoes the temperature
        whitening = np.hstack(
            [whitening, _separating_directions(centred_means, is_separating, std)]
        )
    return DecisionRule(whitening, best.inverse_temperature, best.noise * left_out.mean_variances)
