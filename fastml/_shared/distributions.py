"""Checks of the parameters of distributions, which users may give or set."""

from typing import Any

import numpy as np

from fastml._base import params
from fastml_kernels.mixture.covariances import expanded, shape_of
from fastml_kernels.mixture.gaussians import diagonals, inverse_roots
from fastml_kernels.runtime.arrays import Floats


def check_shaped(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return a float64 copy of finite numbers in this shape."""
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


def check_chances(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return numbers from 0 to 1."""
    array = check_shaped(value, shape, name)
    if array.size and not 0 <= array.min() <= array.max() <= 1:
        raise ValueError(
            f"The parameter {name!r} should be in the range [0, 1], "
            f"but got max value {array.max():.5f}, min value {array.min():.5f}"
        )
    return array


def check_distributions(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return probabilities that add up to 1 along the last axis, given ones that nearly do."""
    array = check_chances(value, shape, name)
    totals = array.sum(axis=-1, keepdims=True)
    if abs(worst := totals.flat[abs(totals - 1).argmax()] - 1) > 1e-5:
        raise ValueError(
            f"The parameter {name!r} should be normalized, but got sum({name}) = {1 + worst:.5f}"
        )
    return array / totals if abs(worst) > 1e-14 else array


def check_definite(value: Any, kind: str, k: int, d: int, name: str) -> tuple[Floats, Floats]:
    """Return a type's covariances or precisions as (k, d, d) or (k, d), and their inverse roots."""
    squares = expanded(check_shaped(value, shape_of(kind, k, d), name), kind, k, d)
    try:
        roots = inverse_roots(squares)
        scales = np.sqrt(diagonals(squares))
        if (
            squares.ndim == 2
            or (abs(squares - squares.mT) <= 1e-5 * scales[:, None] * scales[..., None]).all()
        ):
            return squares, roots
    except np.linalg.LinAlgError:
        pass
    wanted = "positive" if squares.ndim == 2 else "symmetric, positive-definite"
    raise ValueError(f"'{kind} {name}' should be {wanted}")


REG_COVAR = params.real(0) | params.one_of("auto")
