"""fastml's trees, forests and boosters, each as a sum of trees and a function of that sum."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import ensemble, tree
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.tree.tree_sum import TreeSum

SINGLE_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
COMMITTEES = (
    ensemble.BaggingClassifier,
    ensemble.BaggingRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
)
BOOSTERS = (
    ensemble.GradientBoostingClassifier,
    ensemble.GradientBoostingRegressor,
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRanker,
    ensemble.HistGradientBoostingRegressor,
)


class SummedTrees(NamedTuple):
    """A fitted model in two stages: `head.predict(the trees' sums for X)` is `model.predict(X)`."""

    trees: TreeSum
    divisor: float  # turns the sums into the members' mean, and is 1 for a gradient booster
    head: Any  # a shallow copy of the model, whose methods take the (n_samples, n_sums) sums for X
    matrix: Callable[[Any], Matrix]  # checks X as a prediction does, and encodes its categories


def checked_matrix(model: Any, X: Any) -> Matrix:
    """Return X as a fitted tree, gradient booster or linear model reads it."""
    return model._checked(model._conform(X))


def has_init_estimator(model: Any) -> bool:
    """Return whether a booster starts from an estimator's predictions, and not from a constant."""
    return not isinstance(getattr(model, "init_", "constant"), str)


def _with_methods(model: Any, **methods: Callable[..., Floats]) -> Any:
    """Return a model that shares this one's fitted state, but has these methods."""
    copy = object.__new__(type(model))
    vars(copy).update(vars(model), **methods)
    return copy


def leaf_weights(members: list[Any]) -> Floats:
    """Return the training weight that reached each leaf of an ensemble's trees."""
    return np.concatenate([member._weights for member in members])


def summed_trees(model: Any) -> SummedTrees | None:
    """Return a fitted model as a sum, or None if it is not made of fastml's binary trees."""
    matrix = functools.partial(checked_matrix, model)

    if isinstance(model, SINGLE_TREES):
        predictor = model._view._predictor
        trees = TreeSum(predictor, predictor.values, model._weights)
        return SummedTrees(trees, 1, _with_methods(model, _values=lambda sums: sums), matrix)

    if isinstance(model, BOOSTERS):
        baseline = model._baseline
        head = _with_methods(model, _predict_raw=lambda sums, init_score=None: baseline + sums)
        return SummedTrees(model._tree_sum(), 1, head, matrix)

    if isinstance(model, COMMITTEES) and model._is_fused:
        predictor, votes = model._predictor(), model._leaf_values()
        values = predictor.values if votes is None else votes
        trees = TreeSum(predictor, values, leaf_weights(model.estimators_))
        head = _with_methods(model, _values=lambda sums: sums / len(model))
        return SummedTrees(trees, len(model), head, model._rows)

    if isinstance(model, ensemble.AdaBoostClassifier) and model._is_fused:
        predictor, votes = model._predictor(), model._weighted_votes()
        trees = TreeSum(predictor, votes, leaf_weights(model.estimators_))
        total_weight = model.estimator_weights_[: len(model)].cumsum()[-1]
        head = _with_methods(model, _vote_fractions=lambda sums: sums / total_weight)
        return SummedTrees(trees, total_weight, head, model._rows)
    return None


def summed_trees_for(model: Any, X: Any) -> SummedTrees | None:
    """Return `summed_trees` if X is dense and they give the model's predictions, or else None.

    A subclass may predict in its own way, and so may a booster's `init` estimator.
    """
    is_subclass = not type(model).__module__.startswith("fastml.")
    if sparse.issparse(X) or is_subclass or has_init_estimator(model):
        return None
    return summed_trees(model)
