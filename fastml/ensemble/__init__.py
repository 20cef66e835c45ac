"""Forests, bagging, boosting, and combining estimators."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.ensemble import *  # noqa: F403

    from fastml.ensemble._adaboost import AdaBoostClassifier
    from fastml.ensemble._bagging import BaggingClassifier, BaggingRegressor
    from fastml.ensemble._combining import (
        MajorityVoteClassifier,
        StackingClassifier,
        StackingRegressor,
    )
    from fastml.ensemble._diversity import diversity, error_ambiguity, member_predictions
    from fastml.ensemble._forest import (
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from fastml.ensemble._gradient import GradientBoostingClassifier, GradientBoostingRegressor
    from fastml.ensemble._histogram import (
        HistGradientBoostingClassifier,
        HistGradientBoostingRegressor,
    )
    from fastml.ensemble._isolation import IsolationForest
    from fastml.ensemble._perturbed import PerturbedEnsembleClassifier
    from fastml.ensemble._ranker import HistGradientBoostingRanker

__all__ = [
    "AdaBoostClassifier",
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRanker",
    "HistGradientBoostingRegressor",
    "IsolationForest",
    "MajorityVoteClassifier",
    "PerturbedEnsembleClassifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StackingClassifier",
    "StackingRegressor",
    "diversity",
    "error_ambiguity",
    "member_predictions",
]
__getattr__, __dir__ = _lazy.exports(__name__)
