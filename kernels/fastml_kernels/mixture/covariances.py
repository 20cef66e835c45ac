"""scikit-learn's four covariance types: their shapes, their estimates and their regularisation.

Users see each type in its *compact* shape. `Gaussians` takes the *expanded* one, which has a
matrix or a diagonal for every component.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from fastml_kernels.data.rows import RowSource
from fastml_kernels.linalg.cholesky import upper_cholesky
from fastml_kernels.mixture.gaussians import (
    Gaussians,
    Scatter,
    along_components,
    compute_precision_cholesky,
    diagonals,
)
from fastml_kernels.mixture.m_step import MIN_UNEXPLAINED_FRACTION
from fastml_kernels.preprocessing.summary import summarise_columns
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory

TYPES = ("full", "tied", "diag", "spherical")
# scikit-learn's default, which it adds to every variance.
DEFAULT_REG_COVAR = 1e-6
# An "auto" regulariser shrinks in proportion for a feature whose variance is below this.
REFERENCE_VARIANCE = 0.1
# The samples from which `robust_variances` measures spacings. More are steadier and slower.
N_SPACING_SAMPLES = 2**10
# Values within this many rounding errors of each other count as one value there.
DUPLICATE_ROUNDINGS = 16


def has_full_matrices(covariance_type: str) -> bool:
    """Return whether the type has correlations, and so whole matrices."""
    return covariance_type in ("full", "tied")


def compact_shape(covariance_type: str, n_components: int, n_features: int) -> tuple[int, ...]:
    """Return the shape of `covariances_` for this type."""
    return {
        "full": (n_components, n_features, n_features),
        "tied": (n_features, n_features),
        "diag": (n_components, n_features),
        "spherical": (n_components,),
    }[covariance_type]


def n_covariance_parameters(covariance_type: str, n_components: int, n_features: int) -> int:
    """Return the number of free parameters in the covariances."""
    triangle = n_features * (n_features + 1) // 2
    return {
        "full": n_components * triangle,
        "tied": triangle,
        "diag": n_components * n_features,
        "spherical": n_components,
    }[covariance_type]


def require_covariance_memory(covariance_type: str, n_components: int, n_features: int) -> None:
    """Raise MemoryError if the covariances, and the copies that a fit makes, cannot fit."""
    n_values = int(n_components) * n_features
    if has_full_matrices(covariance_type):
        n_values *= n_features
    purpose = f"Fitting {n_components:,} {covariance_type!r} Gaussians of {n_features:,} columns"
    require_memory(96 * n_values, purpose)


def expand(covariances: Floats, covariance_type: str, n_components: int, n_features: int) -> Floats:
    """Return a copy of compact covariances in the expanded shape."""
    if has_full_matrices(covariance_type):
        return np.array(np.broadcast_to(covariances, (n_components, n_features, n_features)), float)
    variances = np.reshape(covariances, (n_components, -1))
    return np.array(np.broadcast_to(variances, (n_components, n_features)), float)


def compact(covariances: Floats, covariance_type: str) -> Floats:
    """Return a copy of expanded covariances in the compact shape."""
    if covariance_type == "tied":
        return covariances[0].copy()
    if covariance_type == "spherical":
        return covariances[:, 0].copy()
    return covariances.copy()


def column_moments(source: RowSource) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each feature's observed values, or 0 if it has none."""
    summary = summarise_columns(source)
    is_observed = summary.weight > 0
    return np.where(is_observed, summary.mean, 0), np.where(is_observed, summary.variance, 0)


def robust_variances(source: RowSource, variances: Floats) -> Floats:
    """Return the features' variances, reduced where outliers or distant clusters inflate them.

    A feature's *occupied length* is the median spacing between its sorted distinct values, times
    the number of spacings. The result is the smaller of its square and the variance. For a single
    Gaussian the length is about 2.5σ, so the variance is returned.
    """
    n_samples = source.shape[0]
    rows = np.linspace(0, n_samples - 1, min(n_samples, N_SPACING_SAMPLES)).astype(int)
    values = np.sort(source.take(rows).T.astype(float), axis=1)
    spacings = np.diff(values, axis=1)
    is_distinct = spacings > DUPLICATE_ROUNDINGS * np.finfo(float).eps * abs(values[:, 1:])
    n_spacings = is_distinct.sum(axis=1)
    if not n_spacings.any():
        return variances
    spacings = np.sort(np.where(is_distinct, spacings, np.inf), axis=1)
    medians = spacings[np.arange(len(n_spacings)), n_spacings // 2]
    lengths = medians * np.maximum(1, n_spacings)
    # Capping the lengths first keeps their squares finite.
    return np.minimum(variances, np.minimum(lengths, 2 * np.sqrt(variances)) ** 2)


def scale_to_variances(regulariser: float, variances: Floats) -> Floats:
    """Return a regulariser for each feature, reduced where it would swamp a small variance.

    A constant feature is treated like the varying feature with the smallest variance.
    """
    positive = variances[variances > 0]
    if_constant = positive.min() if len(positive) else REFERENCE_VARIANCE
    variances = np.where(variances > 0, variances, if_constant)
    return regulariser * np.minimum(1, variances / REFERENCE_VARIANCE)


def regulariser(reg_covar: Any, source: RowSource) -> Any:
    """Return what to add to the variances: the given number, or for "auto" one for each feature."""
    if reg_covar != "auto":
        return float(reg_covar)
    _, variances = column_moments(source)
    return scale_to_variances(DEFAULT_REG_COVAR, robust_variances(source, variances))


def pooled_covariances(
    sum_squares: Floats, counts: Floats, covariance_type: str, previous: Floats
) -> Floats:
    """Return sum_squares / counts in the expanded shape, pooled as the type requires.

    "tied" pools over the components, and "spherical" over the features. A component with a count
    of zero keeps its `previous` covariance.
    """
    if covariance_type == "tied":
        sum_squares = np.broadcast_to(sum_squares.sum(axis=0), sum_squares.shape)
        counts = np.full(len(counts), counts.sum())
    elif covariance_type == "spherical":
        sum_squares = np.broadcast_to(sum_squares.mean(axis=1, keepdims=True), sum_squares.shape)
    has_samples = counts > 0
    divisors = along_components(np.where(has_samples, counts, 1), sum_squares)
    estimates = np.divide(sum_squares, divisors, order="C")
    if not has_samples.all():
        estimates[~has_samples] = np.broadcast_to(previous, estimates.shape)[~has_samples]
    return estimates


def _is_well_conditioned(cholesky_diagonal: Floats, variances: Floats) -> bool:
    """A squared Cholesky pivot is the variance that the earlier features leave unexplained."""
    return bool((cholesky_diagonal**2 >= MIN_UNEXPLAINED_FRACTION / 2 * variances).all())


def make_positive_definite(covariances: Floats) -> Floats:
    """Add jitter to the diagonals of nearly singular matrices, in place, and return them.

    The jitter is relative, so the variances must be positive.
    """
    if covariances.ndim == 2:
        return covariances
    for matrix in covariances:
        variances = matrix.diagonal().copy()
        jitter = MIN_UNEXPLAINED_FRACTION
        while jitter < len(matrix):
            with suppress(np.linalg.LinAlgError):
                if _is_well_conditioned(upper_cholesky(matrix).diagonal(), variances):
                    break
            np.fill_diagonal(matrix, variances * (1 + jitter))
            jitter *= 4
    return covariances


def maximum_likelihood_gaussians(
    scatter: Scatter, covariance_type: str, reg_covar: Any, previous: Floats
) -> Gaussians:
    """Return the maximum-likelihood Gaussians, with `reg_covar` added to each variance.

    A component with a count of zero keeps its `previous` covariance.
    """
    sum_squares = scatter.sum_squares.copy()
    diagonals(sum_squares)[:] += scatter.counts[:, None] * reg_covar
    covariances = pooled_covariances(sum_squares, scatter.counts, covariance_type, previous)
    with suppress(np.linalg.LinAlgError):  # most matrices need only this one factorisation
        factors = compute_precision_cholesky(covariances)
        if _is_well_conditioned(1 / diagonals(factors), diagonals(covariances)):
            return Gaussians(scatter.means, covariances, precision_cholesky=factors)
    if np.all(reg_covar):
        make_positive_definite(covariances)
    try:
        return Gaussians(scatter.means, covariances)
    except np.linalg.LinAlgError:
        raise ValueError(
            "Fitting the mixture model failed because some components have ill-defined empirical "
            "covariance (for instance caused by singleton or collapsed samples). Try to decrease "
            "the number of components, increase reg_covar, or scale the input data."
        ) from None
