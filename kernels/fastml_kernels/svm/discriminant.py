"""Kernel discriminant analysis: Fisher's discriminant in a kernel's feature space.

The directions w maximise wᵀ·S_between·w / wᵀ(S_within + λ·I)w. They span the same space as kernel
ridge regression on the classes (Zhang, Dai, Xu and Jordan, 2010). So with K centred, and Y
orthonormal contrasts between the classes,

    A = (K + λ·I)⁻¹·Y,      YᵀKA = V·diag(ρ)·Vᵀ,      w = Σᵢ (A·V)[i]·φ(xᵢ)

where each ρ is the fraction of a direction's scatter that is between the classes.

In so rich a space, the training samples lie much closer to their centroids than new samples will.
Generalised cross-validation estimates where those fall: a left-out sample's residual is λ·A[i],
divided by the mean of the diagonal of λ·(K + λ·I)⁻¹. Random probes estimate that mean (Hutchinson).
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.optimize.temperature_scaling import fit_temperature
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.streams import stream
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.kernel_ridge import centre_columns, kernel_times, solve_kernel_ridge

# A direction with a smaller between-class fraction of its scatter is rounding error.
MIN_BETWEEN_FRACTION = 1e-9
# More probes estimate the diagonal's mean more closely, but each costs as much as a class.
N_PROBES = 6
# Cross-validation needs this many more distinct samples than classes.
MIN_SPARE_SAMPLES = 8
# If the ridge is a smaller fraction of the variance along every direction, it does not shape the
# answer, and the textbook's rule is used without cross-validation.
NEGLIGIBLE_RIDGE_FRACTION = 1e-3


class HeldOutEstimate(NamedTuple):
    """What cross-validation expects of new samples, along each direction."""

    centroid_factors: Floats  # their class means are the centroids times these
    variances: Floats


class KernelDiscriminant(NamedTuple):
    """The projections K·dual_coef + intercept, in which each class has a variance of about 1."""

    dual_coef: Floats  # (n_samples, n_classes − 1)
    intercept: Floats
    centroids: Floats  # (n_classes, n_classes − 1)
    eigenvalues: Floats  # between-class over within-class scatter, in decreasing order
    converged: bool
    held_out: HeldOutEstimate | None


def _random_probes(gram: Gram, labels: Ints, n_threads: int) -> Floats:
    """Return centred columns of random signs, or no columns if there are too few samples.

    Duplicates of a sample get the same signs, and so count as left out together with it. They are
    recognised by a random projection of their kernel rows.
    """
    n_samples = len(labels)
    rng = stream(0)
    hashes = kernel_times(gram, centre_columns(rng.normal(size=(n_samples, 1))), n_threads)[:, 0]
    hashes = np.round(hashes / (abs(hashes).max() or 1), 10)
    keys = np.column_stack([labels, hashes])
    _, first_copies, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    n_spare = len(first_copies) - len(np.unique(labels))
    n_probes = N_PROBES if n_spare >= MIN_SPARE_SAMPLES else 0
    signs = rng.choice([-1.0, 1.0], (n_samples, n_probes))
    return centre_columns(signs[first_copies[groups.reshape(-1)]]) / n_samples**0.5


def _cross_validate(
    class_targets: Floats, projections: Floats, labels: Ints, residual_fraction: float
) -> tuple[Floats, Floats]:
    """Regress the leave-one-out projections on their targets. Return the slopes and variances.

    `class_targets` has a row for each class. `residual_fraction` is a sample's training residual
    over its leave-one-out residual.
    """
    n_samples, n_directions = projections.shape
    targets = class_targets[labels]
    left_out = targets - (targets - projections) / residual_fraction
    sums_of_squares = np.square(targets).sum(axis=0)
    is_used = sums_of_squares > 0
    sums_of_squares = np.where(is_used, sums_of_squares, 1)

    def residual_variances(slopes: Floats) -> Floats:
        return np.square(left_out - slopes * targets).sum(axis=0) / (n_samples - n_directions)

    # These same samples chose the directions, so noise alone spreads their slopes, as it does a
    # random matrix's eigenvalues. The slopes are shrunk towards their mean by that much.
    slopes = (left_out * targets).sum(axis=0) / sums_of_squares
    noise = (residual_variances(slopes) / sums_of_squares).sum()
    mean_slope = slopes[is_used].mean()
    noise_fraction = noise / (max(noise, slopes[is_used].var()) or 1)
    slopes = mean_slope + (slopes - mean_slope) * (1 - noise_fraction)
    variances = residual_variances(slopes)
    # No direction is known to be useless: a slope counts as at least half its standard error.
    slopes = np.maximum(slopes, np.sqrt(variances / sums_of_squares) / 2)
    # No class varies less than it did in training.
    variances = np.maximum(variances, 1)
    # The classes' tails may be heavier than Gaussian, so calibrate the scores' scale too.
    centroids = slopes * class_targets
    scores = left_out @ (centroids / variances).T - (centroids**2 / variances).sum(axis=1) / 2
    calibration = fit_temperature(scores, labels, np.log(np.bincount(labels) / n_samples))
    return slopes, variances / calibration.inverse_temperature


def _principal_directions(between: Floats, n_samples: int) -> tuple[Floats, Floats]:
    """Return the ρ of `between` = YᵀKA in decreasing order, and V scaled to unit variances."""
    negated, V = linalg.eigh((between + between.T) / -2)  # negated, as `eigh` sorts upwards
    is_real = -negated > MIN_BETWEEN_FRACTION
    rho = np.clip(-negated, 0, 1 - 1e-15) * is_real
    V *= np.sqrt(n_samples * is_real / np.where(is_real, rho * (1 - rho), 1))
    return rho, V


def _orientations(centroids: Floats) -> Ints:
    """Return a sign for each direction that puts the later classes on its positive side."""
    class_weights = np.sqrt(np.arange(len(centroids)) + 2)  # no symmetry of the data ties these
    return np.where(class_weights @ centre_columns(centroids) < 0, -1, 1)


def fit_kernel_discriminant(
    gram: Gram, labels: Ints, alpha: float, cache_bytes: float, n_threads: int, verbose: int = 0
) -> KernelDiscriminant:
    """Find the n_classes − 1 discriminant directions. λ is `alpha` times the total scatter."""
    with single_threaded_blas:
        root_counts = np.sqrt(np.bincount(labels))
        contrasts = linalg.null_space(root_counts[None]) / root_counts[:, None]
        Y = contrasts[labels]
        probes = _random_probes(gram, labels, n_threads)
        solution = solve_kernel_ridge(
            gram, np.hstack([Y, probes]), alpha, cache_bytes, n_threads, verbose
        )
        A, solved_probes = np.hsplit(solution.dual_coef, [Y.shape[1]])
        A = centre_columns(A)
        outputs = kernel_times(gram, A, n_threads)
        between = Y.T @ centre_columns(outputs)
        rho, V = _principal_directions(between, len(labels))
        centroids = contrasts @ between @ V
        projections = centre_columns(outputs) @ V

        held_out = None
        probe_norm = np.vdot(probes, probes) or 1
        residual_fraction = solution.ridge * np.vdot(probes, solved_probes) / probe_norm
        ridge_fractions = 1 - np.square(projections - centroids[labels]).mean(axis=0)
        if residual_fraction > 0 and (ridge_fractions[rho > 0] > NEGLIGIBLE_RIDGE_FRACTION).any():
            # A smaller residual than this is rounding error.
            residual_fraction = max(residual_fraction, float(np.finfo(float).eps))
            slopes, variances = _cross_validate(
                contrasts @ V, projections, labels, residual_fraction
            )
            # The centroids are the targets times ρ.
            held_out = HeldOutEstimate(slopes / np.where(rho > 0, rho, 1), variances)

        signs = _orientations(centroids)
        return KernelDiscriminant(
            dual_coef=A @ V * signs,
            intercept=-(outputs.mean(axis=0) @ V * signs),
            centroids=centroids * signs,
            eigenvalues=rho / (1 - rho),
            converged=solution.converged,
            held_out=held_out,
        )
