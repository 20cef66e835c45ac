"""Checks of the parameters of distributions, which users may pass or assign."""

from typing import Any

import numpy as np

from fastml._base import params
from fastml_kernels.mixture.covariances import compact_shape, expand
from fastml_kernels.mixture.gaussians import compute_precision_cholesky, diagonals
from fastml_kernels.runtime.arrays import Floats

REG_COVAR = params.real(0) | params.one_of("auto")
# How far a given distribution may be from summing to 1, or a given matrix from symmetry.
INPUT_TOLERANCE = 1e-5
# A distribution that sums to 1 within this is not renormalised, so a fitted one keeps its bits.
ROUNDING_TOLERANCE = 1e-14


def check_shaped(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return a float64 copy of `value`, which must be finite and have this shape."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The parameter {name!r} is not an array of numbers: {error}") from None
    if array.shape != shape:
        raise ValueError(
            f"The parameter {name!r} should have the shape of {shape}, but got {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"The parameter {name!r} contains NaN or infinity.")
    return array


def check_probabilities(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return `check_shaped` of values that must lie between 0 and 1."""
    array = check_shaped(value, shape, name)
    if array.size and not 0 <= array.min() <= array.max() <= 1:
        raise ValueError(
            f"The parameter {name!r} should be in the range [0, 1], "
            f"but got max value {array.max():.5f}, min value {array.min():.5f}"
        )
    return array


def check_distributions(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return probabilities that sum to 1 along the last axis, given ones that nearly do."""
    array = check_probabilities(value, shape, name)
    totals = array.sum(axis=-1, keepdims=True)
    worst_total = totals.flat[abs(totals - 1).argmax()]
    error = abs(worst_total - 1)
    if error > INPUT_TOLERANCE:
        raise ValueError(
            f"The parameter {name!r} should be normalized, but got sum({name}) = {worst_total:.5f}"
        )
    return array / totals if error > ROUNDING_TOLERANCE else array


def _are_symmetric(matrices: Floats) -> bool:
    stds = np.sqrt(diagonals(matrices))
    tolerance = INPUT_TOLERANCE * stds[:, None] * stds[..., None]
    return bool((abs(matrices - matrices.mT) <= tolerance).all())


def check_definite(
    value: Any, covariance_type: str, n_components: int, n_features: int, name: str
) -> tuple[Floats, Floats]:
    """Check that compact covariances, or precisions, are symmetric and positive definite.

    Return them in the expanded shape, with the Cholesky factors of their inverses.
    """
    given = check_shaped(value, compact_shape(covariance_type, n_components, n_features), name)
    matrices = expand(given, covariance_type, n_components, n_features)
    is_diagonal = matrices.ndim == 2
    try:
        factors = compute_precision_cholesky(matrices)
        if is_diagonal or _are_symmetric(matrices):
            return matrices, factors
    except np.linalg.LinAlgError:
        pass
    requirement = "positive" if is_diagonal else "symmetric, positive-definite"
    raise ValueError(f"'{covariance_type} {name}' should be {requirement}")
