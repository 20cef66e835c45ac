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
    *_in_sklearn("ensemble", "stacking", "forests", "boosters"),
    # A line for each module, in any order.
    *_in_sklearn("cluster", "clusters"),
    *_in_sklearn("decomposition", "projections"),
    *_in_sklearn("discriminant_analysis", "projections"),
    *_in_sklearn("linear_model", "linear"),
    *_in_sklearn("manifold", "projections"),
    *_in_sklearn("mixture", "mixtures"),
    *_in_sklearn("naive_bayes", "naive_bayes"),
    *_in_sklearn("neighbors", "neighbors"),
    *_in_sklearn("neural_network", "networks"),
    *_in_sklearn("svm", "svm"),
    Family("hmm", "fastml.hmm", "hmmlearn.hmm"),
    Family("imbalance", "fastml.imbalance", "imblearn.ensemble"),
]


class Namesake(NamedTuple):
    """The other library's class, and the way to it."""

    cls: type
    conversion: Conversion


def _public(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name, None)


def _find(cls: type, home: str, other: str, file: str) -> Namesake | None:
    name = cls.__name__
    if not f"{cls.__module__}.".startswith(f"{home}.") or _public(home, name) is not cls:
        return None
    conversion = _public(f"fastml._convert.{file}", "CONVERSIONS").get(name)
    return conversion and Namesake(_public(other, name), conversion)


@functools.cache
def their_class(cls: type) -> Namesake | None:
    """Return the namesake of a class of ours. A subclass has none."""
    found = (_find(cls, family.ours, family.theirs, family.file) for family in FAMILIES)
    return next(filter(None, found), None)


@functools.cache
def our_class(cls: type) -> Namesake | None:
    """Return our namesake of another library's class. A subclass has none."""
    found = (_find(cls, family.theirs, family.ours, family.file) for family in FAMILIES)
    return next(filter(None, found), None)
