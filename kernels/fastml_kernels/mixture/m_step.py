"""The M-step of a Gaussian mixture as kernels make it, between the E-steps of one call.

    πₖ ∝ Σ r        μₖ = Σ r·x / Σ r        Σₖ = Σ r·(x − μₖ)·(x − μₖ)ᵀ / Σ r + diag(reg_covar)

It declines the hard cases, which `em_steps.gaussian_m_step` handles: a component without samples,
a mean that has moved so far that the moments cancel, and a nearly singular covariance.

Matrices are (n_components, n_rows, n_features). A diagonal one has a single row.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.mixture.gaussians import HALF_LOG_2_PI, MAX_CANCELLATION, Gaussians
from fastml_kernels.mixture.moments import GaussianMoments
from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import inline, subroutine

# It is added to each component's count, so that no mixing weight is zero.
COUNT_EPSILON = 10 * np.finfo(float).eps
# A covariance is nearly singular if the other features leave less than this fraction of one
# feature's variance unexplained. A larger fraction is better conditioned and more biased.
MIN_UNEXPLAINED_FRACTION = 2.0**-40


class MStep(NamedTuple):
    """The settings of the M-step, and what it writes. The E-step reads views of the same arrays."""

    reg_covar: Floats  # (n_features,)
    is_tied: bool
    is_spherical: bool
    weights: Floats
    log_weights: Floats
    means: Floats
    origins: Floats  # the means, padded
    log_normalisers: Floats
    covariances: Floats
    factors: Floats  # the precision Cholesky factors; full ones have rows of padding
    new_covariances: Floats  # workspaces, like `covariances`
    new_factors: Floats


_VECTOR, _MATRIX, _MATRICES = np.empty(0), np.empty((0, 0)), np.empty((0, 0, 0))
NO_M_STEP = MStep(
    reg_covar=_VECTOR,
    is_tied=False,
    is_spherical=False,
    weights=_VECTOR,
    log_weights=_VECTOR,
    means=_MATRIX,
    origins=_MATRIX,
    log_normalisers=_VECTOR,
    covariances=_MATRICES,
    factors=_MATRICES,
    new_covariances=_MATRICES,
    new_factors=_MATRICES,
)


def new_m_step(
    weights: Floats, gaussians: Gaussians, covariance_type: str, reg_covar: Any
) -> tuple[MStep, Any]:
    """Return the M-step of a copy of a mixture, and that copy's components for the E-step."""
    n_components, n_features = gaussians.means.shape
    packed, shape = gaussians.packed, (n_components, -1, n_features)
    factors_name = "precision_cholesky" if gaussians.is_full else "inverse_stds"
    factors = getattr(packed, factors_name).copy()
    covariances = np.array(gaussians.covariances, float, order="C").reshape(shape)
    step = MStep(
        reg_covar=np.full(n_features, reg_covar, float),
        is_tied=bool(covariance_type == "tied"),
        is_spherical=bool(covariance_type == "spherical"),
        weights=np.array(weights, float),
        log_weights=safe_log(np.asarray(weights, float)),
        means=packed.means.copy(),
        origins=packed.origins.copy(),
        log_normalisers=packed.log_normalisers.copy(),
        covariances=covariances,
        factors=factors.reshape(shape),
        new_covariances=np.empty_like(covariances),
        new_factors=np.zeros_like(covariances),
    )
    return step, packed._replace(
        means=frozen(step.means),
        origins=frozen(step.origins),
        log_normalisers=frozen(step.log_normalisers),
        **{factors_name: frozen(factors)},
    )


@inline
def _write_scatter(moments: GaussianMoments, reg_covar: Floats, out: Floats) -> bool:
    """Write Σ r·((x − μ)·(x − μ)ᵀ + diag(reg_covar)), and return whether it is accurate."""
    n_components, n_rows, n_features = out.shape
    seconds = moments.second.reshape(n_components, -1, moments.first.shape[1])
    for k in range(n_components):
        count = moments.counts[k]
        if not count > 0:
            return False
        for j in range(n_features):
            row, shift = min(j, n_rows - 1), moments.first[k, j] / count
            sum_squares = max(0.0, seconds[k, row, j] - count * (shift * shift))
            out[k, row, j] = sum_squares + count * reg_covar[j]
            if not shift * shift / MAX_CANCELLATION <= out[k, row, j] / count:
                return False
            for i in range(row):
                product = moments.first[k, i] / count * shift
                out[k, i, j] = out[k, j, i] = seconds[k, i, j] - count * product
    return True


@inline
def _pool(step: MStep, counts: Floats, total_count: float) -> None:
    """Turn the scatter in `step.new_covariances` into covariances of the model's type."""
    matrices = step.new_covariances
    n_components, n_rows, n_features = matrices.shape
    for i in range(n_rows):
        if step.is_tied:
            for j in range(n_features):
                total = 0.0
                for k in range(n_components):
                    total += matrices[k, i, j]
                for k in range(n_components):
                    matrices[k, i, j] = total / total_count
            continue
        for k in range(n_components):
            row = matrices[k, i]
            total = 0.0
            for j in range(n_features):
                total += row[j]
            for j in range(n_features):
                row[j] = (total / n_features if step.is_spherical else row[j]) / counts[k]


@inline
def _write_precision_cholesky(covariance: Floats, W: Floats) -> bool:
    """Write W = L⁻¹, where L·Lᵀ = covariance, and return whether that is well conditioned."""
    n_rows, n_features = covariance.shape
    for i in range(n_features):
        row = min(i, n_rows - 1)
        variance = pivot = covariance[row, i]
        for j in range(row):
            value = covariance[i, j]
            for m in range(j):
                value -= W[i, m] * W[j, m]
            W[i, j] = value * W[j, j]
            pivot -= W[i, j] * W[i, j]
        if not MIN_UNEXPLAINED_FRACTION * variance < pivot < np.inf:
            return False
        W[row, i] = 1 / math.sqrt(pivot)
    for i in range(n_rows):  # below the diagonal, row i is still that of L
        for j in range(i):
            value = 0.0
            for m in range(j, i):
                value -= W[i, m] * W[m, j]
            W[i, j] = value * W[i, i]
    return True


@subroutine
def try_m_step(step: MStep, moments: GaussianMoments) -> bool:
    """Update the mixture from moments about its means, or return False and leave it as it is."""
    n_components, n_rows, n_features = step.covariances.shape
    if not _write_scatter(moments, step.reg_covar, step.new_covariances):
        return False
    total_count = 0.0
    for k in range(n_components):
        total_count += moments.counts[k]
    _pool(step, moments.counts, total_count)
    for k in range(n_components):
        if not _write_precision_cholesky(step.new_covariances[k], step.new_factors[k]):
            return False
    for k in range(n_components):
        count = moments.counts[k]
        step.weights[k] = (count + COUNT_EPSILON) / (total_count + n_components * COUNT_EPSILON)
        step.log_weights[k] = math.log(step.weights[k])
        step.log_normalisers[k] = 0
        for j in range(n_features):
            step.means[k, j] += moments.first[k, j] / count
            step.origins[k, j] = step.means[k, j]
            inverse_std = step.new_factors[k, min(j, n_rows - 1), j]
            step.log_normalisers[k] += math.log(inverse_std) - HALF_LOG_2_PI
            for i in range(n_rows):
                step.covariances[k, i, j] = step.new_covariances[k, i, j]
                step.factors[k, i, j] = step.new_factors[k, i, j]
    return True
