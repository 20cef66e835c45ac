"""Distance metrics that are learned from labels, as settings of other estimators."""

import copy
from typing import Any, Self

from sklearn.exceptions import NotFittedError

from fastml._base.estimator import Estimator


class LearnedMetric(Estimator):
    """A clone is unfitted, but keeps the fitted metric as a `fallback` for unsupervised models."""

    def __sklearn_clone__(self) -> Self:
        clone = self._unfitted()
        if (fitted := self if self.__sklearn_is_fitted__() else fallback_of(self)) is not None:
            clone.fallback = copy.deepcopy(fitted)
        return clone

    def _unfitted(self) -> Self:
        return type(self)(**copy.deepcopy(self.get_params()))


def fallback_of(metric: Any) -> Any:
    """Return the fitted metric that this one is a clone of, if any."""
    return vars(metric).get("fallback") if isinstance(metric, LearnedMetric) else None


def learned_metric(metric: Any, options: Any, X: Any, y: Any, is_supervised: bool = False) -> Any:
    """Return a fitted copy of a learned metric, or None for any other metric.

    A supervised model never takes a clone's fallback, which may know the labels of its test rows.
    """
    if not isinstance(metric, LearnedMetric):
        return None
    if options:
        raise ValueError(f"A {type(metric).__name__} takes its parameters when it is constructed.")
    if metric.__sklearn_is_fitted__():
        return copy.deepcopy(metric)
    if not is_supervised and (fallback := fallback_of(metric)):
        return copy.deepcopy(fallback).set_params(**metric.get_params())
    if y is None:
        raise NotFittedError(
            f"The {type(metric).__name__} is not fitted, and there are no labels to learn it "
            "from. Call its fit(X, y) first."
        )
    return metric._unfitted().fit(X, y)
