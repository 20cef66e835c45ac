"""The classes that a file may name, and what is kept of their objects."""

import functools
import importlib
import inspect
from typing import Any

import fastml

_OF_SCIKIT_LEARN = {
    "pipeline": ["Pipeline"],
    "preprocessing": [
        *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"),
        *("LabelEncoder", "LabelBinarizer"),
    ],
    "multiclass": ["_ConstantPredictor"],  # one against the rest uses it for a constant label
    "linear_model": ["RidgeCV"],  # the default final estimator of a stack from `from_sklearn`
    "frozen": ["FrozenEstimator"],
}
# These are scikit-learn's too, but files name them by their place under `fastml`.
_UNDER_FASTML = {
    "ensemble": ["VotingClassifier", "VotingRegressor"],
    "model_selection": [
        *("GridSearchCV", "KFold", "LeaveOneOut", "StratifiedKFold"),
        *("RepeatedKFold", "RepeatedStratifiedKFold"),
    ],
    "multiclass": ["OneVsOneClassifier", "OneVsRestClassifier"],
}
# Besides its parameters and state, an estimator of ours keeps only these of its private attributes.
SETTINGS = ("_sklearn_output_config", "_covars_")  # the second is an HMM's hand-set `covars_`
# These are made again from the parameters.
REBUILT = ("scorer_",)
# scikit-learn's callbacks, and its record of a fit that is under way. They are no part of a model.
CALLBACKS = (
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
)


@functools.cache
def class_named(name: str) -> type | None:
    """Return a class that fastml exports or lists, by a name such as "fastml.cluster.KMeans"."""
    library, module, own = name.split(".")
    if library == "sklearn" and own in _OF_SCIKIT_LEARN.get(module, ()):
        return getattr(importlib.import_module(f"sklearn.{module}"), own)
    home = getattr(fastml, module) if library == "fastml" and module in fastml.__all__ else None
    listed = [*getattr(home, "__all__", ()), *_UNDER_FASTML.get(module, ())] if home else []
    found: Any = getattr(home, own) if own in listed else None
    return (
        found
        if isinstance(found, type) and (hasattr(found, "get_params") or hasattr(found, "split"))
        else None
    )


@functools.cache
def name_of(cls: type) -> str | None:
    """Return the name that `class_named` takes, or None if the class is not listed."""
    module = [*cls.__module__.split("."), ""][1]
    names = (f"{library}.{module}.{cls.__name__}" for library in ("fastml", "sklearn"))
    return next((name for name in names if module and class_named(name) is cls), None)


@functools.cache
def parameter_names(cls: type) -> tuple[str, ...]:
    """Return the names that the constructor takes."""
    return tuple(inspect.signature(cls).parameters)


def may_hold(model: Any, name: str) -> bool:
    """Return whether a file may set this attribute: not a method, nor what fitting makes for
    itself.
    """
    if hasattr(type(model), name) or name.startswith("__"):
        return False
    return not hasattr(type(model), "_state") or name in SETTINGS or not name.startswith("_")
