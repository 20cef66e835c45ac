"""The models that have exact SHAP values, each as a sum of trees or as a linear function."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastml import ensemble, linear_model, svm, tree
from fastml._shared.linear import LinearClassifier
from fastml.inspection._summed_trees import (
    BOOSTERS,
    COMMITTEES,
    SummedTrees,
    checked_matrix,
    has_init_estimator,
    leaf_weights,
    summed_trees,
)
from fastml.inspection._units import raw_units
from fastml_kernels.runtime.arrays import Floats, Matrix, dense, frozen
from fastml_kernels.shap.multiway import binary_tree
from fastml_kernels.tree.tree_sum import TreeSum, sum_of

LINEAR_MODELS = (
    LinearClassifier,
    linear_model.ElasticNet,
    linear_model.ElasticNetCV,
    linear_model.GeneralizedLinearModel,
    linear_model.LassoCV,
    linear_model.LinearRegression,
    linear_model.Ridge,
    linear_model.RidgeCV,
    linear_model.SGDRegressor,
    svm.LinearSVR,
)
WHAT_WORKS = (
    "Decision trees, forests, boosters and linear models do. For any other model, use "
    "permutation_importance, or shap.Explainer on its predict method."
)


class AdditiveModel(NamedTuple):
    """A model's outputs: `intercepts`, plus either `scale` times the `trees` or X @ `coef`.T."""

    output: str
    output_names: list[Any] | None  # None if there is one output, and no axis for it
    intercepts: Floats | float
    matrix: Callable[[Any], Matrix]  # checks X as a prediction does, and encodes its categories
    coef: Floats | None = None
    trees: TreeSum | None = None
    # These are options of `tree_shap`.
    scale: float = 1.0
    spreads_missing: bool = False
    is_complementary: bool = False


def refuse(model: Any, cause: str = "", advice: str = WHAT_WORKS) -> NoReturn:
    """Raise the error of a model that cannot be explained."""
    cause = f": {cause}" if cause else ""
    raise TypeError(f"{type(model).__name__} has no exact SHAP values here{cause}. {advice}")


def _output_names(model: Any, n_outputs: int) -> list[Any] | None:
    """Return the classes or the targets' numbers, or None if there is one output."""
    if n_outputs == 1:
        return None
    return model.classes_.tolist() if hasattr(model, "classes_") else list(range(n_outputs))


def _mean_of_trees(model: Any, trees: TreeSum, matrix: Callable[[Any], Matrix]) -> AdditiveModel:
    """Return a tree or a forest, whose outputs are its targets or its classes' probabilities."""
    classes = [labels.tolist() for labels in model._class_lists]
    if not classes:
        output, names = "target", _output_names(model, model.n_outputs_)
    elif len(classes) == 1:
        output, names = "probability", classes[0]
    else:
        output = "probability"
        names = [(k, label) for k, labels in enumerate(classes) for label in labels]
    return AdditiveModel(
        output,
        names,
        intercepts=0.0,
        matrix=matrix,
        trees=trees,
        scale=1 / trees.n_trees,
        is_complementary=len(classes) == 1 and len(classes[0]) == 2,
    )


def _multiway(model: Any) -> AdditiveModel:
    def matrix(X: Any) -> Matrix:
        rows = checked_matrix(model, X)
        if not model._schema.categories:
            return rows
        is_categorical = np.isin(np.arange(rows.shape[1]), list(model._schema.categories))
        return np.where(is_categorical & (rows < 0), np.nan, rows)  # unseen ones spread too

    trees = sum_of([binary_tree(model._get_tree())])
    return _mean_of_trees(model, trees, matrix)._replace(spreads_missing=True)


def _adaboost(model: Any, summed: SummedTrees) -> AdditiveModel:
    """Return `decision_function`: the weighted mean of votes of 1 for and −1/(K − 1) against."""
    trees, n_classes = summed.trees, len(model.classes_)
    if n_classes == 2:  # the second class's mean vote less the first's
        trees, slope, intercept = trees._replace(values=frozen(trees.values[:, 1:])), 4.0, -2.0
    else:
        slope, intercept = n_classes / max(1, n_classes - 1), -1 / max(1, n_classes - 1)
    names, scale = _output_names(model, trees.n_sums), slope / summed.divisor
    return AdditiveModel(
        raw_units(model), names, intercept, summed.matrix, trees=trees, scale=scale
    )


def _gradient_booster(model: Any, summed: SummedTrees) -> AdditiveModel:
    if has_init_estimator(model):
        refuse(model, "it starts from the estimator in init", "Fit it with init=None or 'zero'.")
    names = _output_names(model, summed.trees.n_sums)
    return AdditiveModel(
        raw_units(model), names, model._baseline, summed.matrix, trees=summed.trees
    )


def _isolation_forest(model: Any) -> AdditiveModel:
    """Return the mean path length, of which the anomaly score is a decreasing function."""
    predictor = model._predictor()
    trees = TreeSum(predictor, predictor.values, leaf_weights(model.estimators_))
    return AdditiveModel("path length", None, 0.0, model._rows, trees=trees, scale=1 / len(model))


def _linear(model: Any) -> AdditiveModel:
    coef = np.atleast_2d(dense(model.coef_)).astype(float)
    return AdditiveModel(
        raw_units(model),
        _output_names(model, len(coef)),
        intercepts=np.asarray(model.intercept_, float),
        matrix=functools.partial(checked_matrix, model),
        coef=coef,
    )


def additive_model(model: Any) -> AdditiveModel:
    """Return a fitted estimator of fastml's as a sum of trees or a linear function, or refuse."""
    if (summed := summed_trees(model)) is not None:
        if isinstance(model, BOOSTERS):
            return _gradient_booster(model, summed)
        if isinstance(model, ensemble.AdaBoostClassifier):
            return _adaboost(model, summed)
        return _mean_of_trees(model, summed.trees, summed.matrix)
    if isinstance(model, (*COMMITTEES, ensemble.AdaBoostClassifier)):
        refuse(
            model,
            f"its members are {type(model.estimator_).__name__} estimators",
            "Give it fastml's DecisionTreeClassifier or DecisionTreeRegressor, with pruning=None.",
        )
    if isinstance(model, ensemble.IsolationForest):
        return _isolation_forest(model)
    if isinstance(model, tree.ID3Classifier | tree.C45Classifier):
        return _multiway(model)
    if isinstance(model, tree.ObliqueTreeClassifier):
        refuse(model, "its splits test several features at once")
    if isinstance(model, svm.SVC | svm.SVR | svm.NuSVC | svm.NuSVR):
        if not hasattr(model, "coef_"):
            refuse(model, "its kernel is not linear")
        if len(getattr(model, "classes_", ())) > 2:
            refuse(model, "its classes vote in pairs", "Use LinearSVC.")
        return _linear(model)
    if isinstance(model, LINEAR_MODELS):
        return _linear(model)
    refuse(model)
