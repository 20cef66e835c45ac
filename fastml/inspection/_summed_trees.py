"""fastml's trees, forests and boosters, each as a sum of trees and a function of that sum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.inspection.tree_sum import TreeSum
from fastml_kernels.runtime.arrays import Floats, Matrix

SINGLE_TREES = {"DecisionTreeClassifier", "DecisionTreeRegressor"}
COMMITTEES = {
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
}
BOOSTERS = {
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "HistGradientBoostingRanker",
}


class SummedTrees(NamedTuple):
    """A fitted model in two parts: `head.predict(the trees' sums for X)` is `model.predict(X)`."""

    trees: TreeSum
    head: Any  # a twin of the model, whose methods take the (n_samples, n_sums) sums for X
    members: list[Any]  # the trees as estimators
    matrix: Callable[[Any], Matrix]  # checks X as a prediction does, and encodes its categories

    def leaf_weights(self) -> Floats:
        """Return the training weight of each leaf."""
        return np.concatenate([member._get_tree().weights for member in self.members])


def class_names(model: Any, *libraries: str) -> set[str]:
    """Return the names of the model's class and its bases that these libraries define."""
    classes = type(model).__mro__
    return {cls.__name__ for cls in classes if cls.__module__.partition(".")[0] in libraries}


def _twin(model: Any, **methods: Callable[..., Floats]) -> Any:
    """Return a model that shares this one's fitted state, but has these methods."""
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), **methods)
    return twin


def take_apart(model: Any) -> SummedTrees | None:
    """Return the parts of a fitted model, or None if it is no sum of fastml's binary trees."""
    names = class_names(model, "fastml")

    def matrix(X: Any) -> Matrix:
        return model._checked(model._conform(X))

    if names & SINGLE_TREES:
        predictor = model.tree_._predictor
        head = _twin(model, _values=lambda sums: sums)
        return SummedTrees(TreeSum(predictor, predictor.values), head, [model], matrix)

    if names & BOOSTERS:
        values = model._boosted_trees._shrunk_values
        trees = TreeSum(model._packed_trees.predictor, values, len(model._baseline))
        head = _twin(model, _predict_raw=lambda sums, init_score=None: model._baseline + sums)
        return SummedTrees(trees, head, model._trees, matrix)

    if names & COMMITTEES and model._is_fused:
        predictor, votes = model._predictor(), model._leaf_values()
        trees = TreeSum(predictor, predictor.values if votes is None else votes)
        head = _twin(model, _values=lambda sums: sums / len(model))
        return SummedTrees(trees, head, model.estimators_, model._rows)

    if "AdaBoostClassifier" in names and model._is_fused:
        trees = TreeSum(model._predictor(), model._weighted_votes())
        total_weight = model.estimator_weights_[: len(model)].cumsum()[-1]
        head = _twin(model, _vote_fractions=lambda sums: sums / total_weight)
        return SummedTrees(trees, head, model.estimators_, model._rows)
    return None


def exact_parts(model: Any, X: Any) -> SummedTrees | None:
    """Return the parts of a fitted model if they give its predictions for a dense X, or else None.

    A subclass may predict in its own way, and so may a booster's `init` estimator.
    """
    if sparse.issparse(X) or not type(model).__module__.startswith("fastml."):
        return None
    if not isinstance(getattr(model, "init_", "constant"), str):
        return None
    return take_apart(model)
