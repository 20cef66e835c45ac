"""hmmlearn's hidden Markov models, whose parameters a user may also set by hand."""

from typing import Any

import numpy as np

from fastml._base.estimator import Estimator
from fastml._base.schema import Schema
from fastml._convert.conversion import Conversion, Fields, attributes, refuse, without_auto
from fastml.hmm import GaussianHMM
from fastml_kernels.mixture import covariances

_PARAMETERS = ("startprob_", "transmat_", "emissionprob_", "means_", "_covars_")


def _is_fitted(model: Any) -> bool:
    if isinstance(model, Estimator):
        return model.__sklearn_is_fitted__()
    # Theirs has a monitor from the start.
    return bool(model.monitor_.history)


def _parameters(source: Any) -> Fields:
    """Return the parameters that are set, in shapes that both libraries take."""
    given = attributes(source, *_PARAMETERS)
    found: Fields = {name: np.asarray(value, np.float64) for name, value in given.items()}
    if "means_" in found:
        found["n_features"] = found["means_"].shape[-1]
    if "_covars_" in found and isinstance(source, GaussianHMM):  # which takes larger shapes too
        full, kind = source.covars_, source.covariance_type
        expanded = full if covariances.has_full_matrices(kind) else full.diagonal(0, 1, 2)
        found["_covars_"] = covariances.compact(expanded, kind)
    return found


def _refuse_monitor(source: Any) -> None:
    refuse(source, "it has a monitor_ of your own", "Convert it with the default monitor.")


def _their_params(ours: Any) -> Fields:
    if hasattr(ours, "_monitor"):
        _refuse_monitor(ours)
    return without_auto("min_covar", "covars_prior")(ours)


def _our_params(theirs: Any) -> Fields:
    if type(theirs.monitor_).__module__ != "hmmlearn.base":
        _refuse_monitor(theirs)
    return {}


def _their_model(ours: Any, theirs: Any) -> Fields:
    theirs.monitor_.history.extend(ours._history)
    theirs.monitor_.iter = len(ours._history)
    return _parameters(ours)


def _our_model(theirs: Any, _: Any) -> Fields:
    state = _parameters(theirs)
    n_columns = state.pop("n_features", 1)  # symbols are one column
    history = [float(log_likelihood) for log_likelihood in theirs.monitor_.history]
    return state | {"_history": history, "schema": Schema(n_columns, None, {}).to_json()}


_HMM = Conversion(
    (),
    _their_model,
    _our_model,
    _their_params,
    _our_params,
    training_only=("n_init",),
    is_fitted=_is_fitted,
    assigned=_parameters,
)
CONVERSIONS = {"CategoricalHMM": _HMM, "GaussianHMM": _HMM}
