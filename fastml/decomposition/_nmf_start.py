"""NMF's initial factors: the user's, once checked, or those that `init` names."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._base.checks import finite_matrix
from fastml._warnings import warn
from fastml.decomposition._factorizer import float_dtype
from fastml_kernels.factorization.initialisation import fill_zeros, nndsvd, random_factors
from fastml_kernels.factorization.products import Products
from fastml_kernels.runtime.arrays import Floats, dense
from fastml_kernels.runtime.capacity import require_memory


def _given_factor(given: Any, name: str, shape: tuple[Any, Any], dtype: type) -> Floats:
    """Return a user's factor, if it can start a fit. A length of "auto" in `shape` is free."""
    whom = f"NMF (input {name})"
    if given is None:
        raise ValueError(f"No array was passed to {whom}. Pass {name}, or choose another init.")
    factor = dense(finite_matrix(given, name))
    for axis, expected, found in zip(("first", "second"), shape, factor.shape, strict=True):
        if expected not in ("auto", found):
            raise ValueError(
                f"Array with wrong {axis} dimension passed to {whom}. "
                f"Expected {expected}, but got {found}."
            )
    if (is_negative := factor.min(axis=0) < 0).any():
        raise ValueError(
            f"Negative values in data passed to {whom}, as in column {is_negative.argmax()}."
        )
    if not factor.any():
        raise ValueError(f"Array passed to {whom} is full of zeros.")
    if float_dtype(factor) is not dtype:
        raise TypeError(
            f"{name} should have the same dtype as X, {np.dtype(dtype)}. Got {factor.dtype}."
        )
    return factor


def given_components(model: Any, data: Products, H: Any) -> Floats:
    """Return a user's H, if it suits the model and the rows."""
    n_features = data.shape[1]
    return _given_factor(
        H, "H", (model.n_components or n_features, n_features), float_dtype(data.X)
    )


def _require_memory(shape: tuple[int, int], k: int) -> None:
    purpose = f"NMF of {shape[0]:,} rows and {shape[1]:,} columns with {k:,} components"
    require_memory(32 * k * (sum(shape) + k), purpose, "Set a smaller n_components.")


def initial_factors(model: Any, data: Products, W: Any, H: Any) -> tuple[Floats, Floats]:
    """Return the W and H that an `NMF` starts from."""
    (n_samples, n_features), init = data.shape, model.init
    if init == "custom":
        H = given_components(model, data, H)
        return _given_factor(W, "W", (n_samples, len(H)), float_dtype(data.X)), H
    if W is not None or H is not None:
        warn(
            "When init!='custom', provided W or H are ignored. To start from them, set "
            "init='custom'.",
            RuntimeWarning,
        )
    k = n_features if model.n_components in ("auto", None) else int(model.n_components)
    _require_memory(data.shape, k)
    is_low_rank = k <= min(data.shape)
    if init == "random" or (init is None and not is_low_rank):
        return random_factors(data, k, check_random_state(model.random_state))
    if not is_low_rank:
        raise ValueError(
            f"init = '{init}' can only be used when n_components <= min(n_samples, n_features). "
            f"Got n_components={k}, {n_samples=} and {n_features=}. Use init='random'."
        )
    factors = nndsvd(data, k, check_random_state(model.random_state))
    if init == "nndsvdar":
        fill_zeros(data, factors, check_random_state(model.random_state))
    elif init != "nndsvd":
        fill_zeros(data, factors, rng=None)
    elif model.solver == "mu":
        warn(
            "The multiplicative update ('mu') solver cannot update zeros present in the "
            "initialization, and init='nndsvd' has many. Use 'nndsvda' or 'nndsvdar'."
        )
    return factors
