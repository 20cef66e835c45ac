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
from fastml.ensemble._gradient import GradientBoostingClassifier, GradientBoostingRegressor
from fastml.ensemble._histogram import HistGradientBoostingClassifier, HistGradientBoostingRegressor

__all__ = [
    "AdaBoostClassifier",
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
__getattr__ = functools.partial(_missing.refuse, __name__)
