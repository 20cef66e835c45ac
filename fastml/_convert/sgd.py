"""Linear models that were fitted by stochastic gradient descent, and LinearSVR."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from fastml._convert.conversion import Conversion, Fields
from fastml._convert.linear import output_intercepts
from fastml_kernels.runtime.arrays import dense


def _their_average(ours: Any, _: Any) -> Fields:
    """Return the latest step and the average, which their `partial_fit` updates in place."""
    if not ours.average:
        return {}
    coef, intercept = dense(ours.coef_), ours.intercept_
    coef = coef if is_classifier(ours) else coef.reshape(-1)
    latest_coef = getattr(ours, "_latest_coef", coef)
    latest_intercept = getattr(ours, "_latest_intercept", intercept)
    return {
        "_standard_coef": latest_coef.astype(coef.dtype).reshape(coef.shape),
        "_standard_intercept": latest_intercept.astype(coef.dtype),
        "_average_coef": coef.copy(),
        "_average_intercept": intercept.copy(),
    }


def _our_average(theirs: Any, _: Any) -> Fields:
    if not (theirs.average and hasattr(theirs, "_standard_coef")):
        return {}
    n_problems = len(theirs.intercept_)
    return {
        "_latest_coef": np.reshape(theirs._standard_coef, (n_problems, -1)).astype(float),
        "_latest_intercept": np.reshape(theirs._standard_intercept, n_problems).astype(float),
        "_n_averaged": np.full(n_problems, max(0.0, theirs.t_ - theirs.average)),
    }


def _our_regressor(theirs: Any, ours: Any) -> Fields:
    """After their `sparsify` or `densify`, `coef_` may be a vector or a matrix of one row."""
    coef = theirs.coef_
    if sparse.issparse(coef):
        coef = sparse.csr_array((coef.data, coef.indices, coef.indptr), (1, coef.shape[-1]))
    else:
        coef = coef.reshape(-1)
    return _our_average(theirs, ours) | {"coef_": coef}


def _liblinear_params(ours: Any) -> Fields:
    """LIBLINEAR solves the plain loss only in the dual."""
    return {"dual": ours.dual or "auto"} if ours.loss == "epsilon_insensitive" else {}


_SGD = Conversion(
    ("coef_", "intercept_", "n_iter_", "t_"), _their_average, _our_average, keeps_float32=True
)
CONVERSIONS = {
    "LinearSVR": Conversion(
        ("coef_", "intercept_", "n_iter_"),
        our_state=output_intercepts,
        their_params=_liblinear_params,
    ),
    "SGDClassifier": _SGD,
    "SGDRegressor": _SGD._replace(our_state=_our_regressor),
}
