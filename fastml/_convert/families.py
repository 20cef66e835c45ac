"""Which file of this package converts a class. It is imported when such a class is first met.

Each file has a dict `CONVERSIONS`, from the name of a class to its `Conversion`.
"""

import functools
import importlib
from typing import Any, NamedTuple

from fastml._convert.conversion import Conversion


class Family(NamedTuple):
    """A file, and the two public modules whose classes it converts."""

    file: str
    ours: str
    theirs: str


def _in_sklearn(module: str, *files: str) -> list[Family]:
    return [Family(file, f"fastml.{module}", f"sklearn.{module}") for file in files]


FAMILIES = [
    *_in_sklearn("tree", "trees"),
    *_in_sklearn("ensemble", "stacking", "forests", "meta_ensembles"),
    *_in_sklearn("ensemble", "boosters", "histogram_boosters", "outliers"),
    *_in_sklearn("cluster", "clusters", "spectral"),
    *_in_sklearn("compose", "scalers"),
    *_in_sklearn("decomposition", "projections", "factorizations"),
    *_in_sklearn("discriminant_analysis", "projections"),
    *_in_sklearn("impute", "scalers"),
    *_in_sklearn("linear_model", "linear", "linear_paths", "sgd"),
    *_in_sklearn("manifold", "projections", "spectral", "tsne"),
    *_in_sklearn("mixture", "mixtures"),
    *_in_sklearn("model_selection", "searches"),
    *_in_sklearn("naive_bayes", "naive_bayes"),
    *_in_sklearn("neighbors", "neighbors", "outliers", "projections"),
    *_in_sklearn("neural_network", "networks"),
    *_in_sklearn("preprocessing", "scalers", "encoders"),
    *_in_sklearn("svm", "svm", "sgd"),
    Family("hmm", "fastml.hmm", "hmmlearn.hmm"),
    Family("imbalance", "fastml.imbalance", "imblearn.ensemble"),
    Family("imbalance", "fastml.imbalance", "imblearn.over_sampling"),
    Family("imbalance", "fastml.imbalance", "imblearn.under_sampling"),
]


class Namesake(NamedTuple):
    """The other library's class, and the way to it."""

    cls: type
    conversion: Conversion


def _public(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name, None)


def _conversion(cls: type, module: str, file: str) -> Conversion | None:
    """Return the file's conversion of a class, if that is the module's own class of its name."""
    if f"{cls.__module__}.".startswith(f"{module}.") and _public(module, cls.__name__) is cls:
        return _public(f"fastml._convert.{file}", "CONVERSIONS").get(cls.__name__)
    return None


@functools.cache
def their_class(cls: type) -> Namesake | None:
    """Return the namesake of a class of ours. A subclass has none."""
    for family in FAMILIES:
        conversion = _conversion(cls, family.ours, family.file)
        if conversion and (found := _public(family.theirs, conversion.their_name or cls.__name__)):
            return Namesake(found, conversion)
    return None


@functools.cache
def our_class(cls: type) -> Namesake | None:
    """Return our namesake of another library's class. A subclass has none."""
    for family in FAMILIES:
        if conversion := _conversion(cls, family.theirs, family.file):
            return Namesake(_public(family.ours, cls.__name__), conversion)
    return None
