"""Forests, bagging and boosting."""

import functools

from fastml import _missing
from fastml.ensemble._adaboost import AdaBoostClassifier
from fastml.ensemble._bagging import BaggingClassifier, BaggingRegressor
from fastml.ensemble._forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__all__ = [
    "AdaBoostClassifier",
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
__getattr__ = functools.partial(_missing.refuse, __name__)
