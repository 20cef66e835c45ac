"""Gaussian mixtures."""

import copy
from typing import Any

import numpy as np

from fastml._convert.conversion import Conversion, Fields, attributes, without_auto


def _their_params(ours: Any) -> Fields:
    fitted_type = getattr(ours, "_covariance_type", ours.covariance_type)
    return without_auto("reg_covar")(ours) | {"covariance_type": fitted_type}


def _their_precisions(ours: Any, _: Any) -> Fields:
    # A copy derives them anew, so they follow `covariances_` even if that was changed in place.
    return attributes(copy.copy(ours), "precisions_", "precisions_cholesky_")


def _our_mixture(theirs: Any, _: Any) -> Fields:
    weights = theirs.weights_.astype(np.float64)
    if theirs.weights_.dtype == np.float32:  # they sum to 1 only in float32
        weights /= weights.sum()
    return {"weights_": weights, "_covariance_type": theirs.covariance_type}


_HISTORY = ("converged_", "n_iter_", "lower_bound_", "lower_bounds_")
CONVERSIONS = {
    "GaussianMixture": Conversion(
        ("weights_", "means_", "covariances_", *_HISTORY),
        _their_precisions,
        _our_mixture,
        _their_params,
    ),
}
