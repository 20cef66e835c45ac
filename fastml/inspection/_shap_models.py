"""The models that have exact SHAP values, each as a sum of trees or as a linear function."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastml import ensemble, linear_model, svm, tree
from fastml._base.estimator import Estimator
from fastml._convert import ConversionError, from_sklearn
from fastml._shared.linear import LinearClassifier, LogitsMixin
from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.shap.layout import TreeSum
from fastml_kernels.shap.multiway import multiway_sum

BOOSTERS = (
    ensemble.GradientBoostingClassifier,
    ensemble.GradientBoostingRegressor,
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRanker,
    ensemble.HistGradientBoostingRegressor,
)
COMMITTEES = (
    ensemble.BaggingClassifier,
    ensemble.BaggingRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
)
LINEAR_MODELS = (
    LinearClassifier,
    linear_model.ElasticNet,
    linear_model.GeneralizedLinearModel,
    linear_model.LinearRegression,
    linear_model.Ridge,
)
WHAT_WORKS = (
    "Decision trees, forests, boosters and linear models do. For any other model, use "
    "permutation_importance, or shap.Explainer on its predict method."
)
# scikit-learn's transformers whose j-th column out depends only on the j-th column in.
COLUMN_WISE = frozenset(
    {
        "Binarizer",
        "MaxAbsScaler",
        "MinMaxScaler",
        "OrdinalEncoder",
        "PowerTransformer",
        "QuantileTransformer",
        "RobustScaler",
        "SimpleImputer",
        "StandardScaler",
        "TargetEncoder",
    }
)
PREDICTING_METHODS = ("predict", "predict_proba", "decision_function")
# The output of a regressor by its link, and the link of a booster by its loss.
OUTPUT_OF_LINK = {"identity": "target", "log": "log of the target", "logit": "log-odds"}
LINK_OF_LOSS = {"poisson": "log", "gamma": "log", "tweedie": "log", "log_loss": "logit"}


class Additive(NamedTuple):
    """A model's outputs: `intercepts`, plus either the sum of `trees` or X @ `coef`.T."""

    output: str
    output_names: list[Any] | None  # None if there is one output, and no axis for it
    intercepts: Floats | float
    check: Callable[[Any], Matrix]  # turns the user's rows into the model's matrix
    trees: TreeSum | None = None
    coef: Floats | None = None
    is_two_probabilities: bool = False


def _refuse(model: Any, cause: str = "", advice: str = WHAT_WORKS) -> NoReturn:
    cause = f": {cause}" if cause else ""
    raise TypeError(f"{type(model).__name__} has no exact SHAP values here{cause}. {advice}")


def _is_column_wise(step: Any) -> bool:
    kind = type(step)
    if kind.__name__ not in COLUMN_WISE or not kind.__module__.startswith(("sklearn.", "fastml.")):
        return False
    check_is_fitted(step)
    # An imputer may drop or add columns, and so may an encoder of many classes.
    keeps_columns = len(step.get_feature_names_out()) == step.n_features_in_
    return keeps_columns and not getattr(step, "add_indicator", False)


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers that rows pass through, and the estimator of fastml's after them."""
    if isinstance(model, type) or not hasattr(model, "get_params"):
        given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise TypeError(f"model must be a fitted estimator, not {given}.")
    check_is_fitted(model)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if hasattr(model, "cv_results_"):
        _refuse(model, "it kept no best estimator", "Fit it with refit=True.")
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps[:-1] if step is not None and step != "passthrough"]
        transformers = [step for step in steps if not hasattr(step, "fit_resample")]
        for step in transformers:
            if not _is_column_wise(step):
                _refuse(
                    model,
                    f"its {type(step).__name__} may mix, add or drop columns",
                    "Explain the columns that the last step sees: "
                    "shap_values(pipeline[-1], pipeline[:-1].transform(X)).",
                )
        inner, estimator = unwrap(model[-1])
        return transformers + inner, estimator
    if not isinstance(model, Estimator):
        try:
            converted = from_sklearn(model)
        except ConversionError as error:
            raise TypeError(f"{error} For SHAP values, use shap.Explainer on it.") from None
        return [], converted
    for kind in type(model).__mro__:
        replaced = [name for name in PREDICTING_METHODS if name in vars(kind)]
        if replaced and not kind.__module__.startswith("fastml."):
            _refuse(model, f"it has its own {replaced[0]}", "Use shap.Explainer on that method.")
    return [], model


def _checker(model: Any) -> Callable[[Any], Matrix]:
    return lambda X: model._checked(model._conform(X))


def _class_names(model: Any, n_outputs: int) -> list[Any] | None:
    return model.classes_.tolist() if n_outputs > 1 else None


def _covers(members: list[Any]) -> Floats:
    return np.concatenate([member._weights for member in members])


def _mean_of_trees(model: Any, trees: TreeSum, check: Callable[[Any], Matrix]) -> Additive:
    """Return a tree or a forest, whose outputs are its targets or its classes' probabilities."""
    classes = [labels.tolist() for labels in model._class_lists]
    if not classes:
        names = list(range(model.n_outputs_)) if model.n_outputs_ > 1 else None
        return Additive("target", names, 0.0, check, trees)
    if len(classes) > 1:
        pairs = [(output, label) for output, labels in enumerate(classes) for label in labels]
        return Additive("probability", pairs, 0.0, check, trees)
    (labels,) = classes
    return Additive("probability", labels, 0.0, check, trees, is_two_probabilities=len(labels) == 2)


def _cart(model: Any) -> Additive:
    predictor = model._view._predictor
    trees = TreeSum(predictor, predictor.values, model._weights, np.ones(1))
    return _mean_of_trees(model, trees, _checker(model))


def _multiway(model: Any) -> Additive:
    def check(X: Any) -> Matrix:
        matrix = _checker(model)(X)
        if not model._schema.categories:
            return matrix
        is_categorical = np.isin(np.arange(matrix.shape[1]), list(model._schema.categories))
        return np.where(is_categorical & (matrix < 0), np.nan, matrix)  # unseen ones spread too

    return _mean_of_trees(model, multiway_sum(model._get_tree()), check)


def _committee(model: Any) -> Additive:
    predictor, votes = model._predictor(), model._leaf_values()
    values = predictor.values if votes is None else votes
    scales = np.full(len(model), 1 / len(model))
    trees = TreeSum(predictor, values, _covers(model.estimators_), scales)
    return _mean_of_trees(model, trees, model._rows)


def _adaboost(model: Any) -> Additive:
    """Return `decision_function`: the weighted mean of votes of 1 for and −1/(K − 1) against."""
    weights = model.estimator_weights_[: len(model)]
    scales = weights / weights.sum()
    votes, n_classes = model._votes(), len(model.classes_)
    if n_classes == 2:  # the second class's mean vote less the first's
        votes, slope, intercept = votes[:, 1:], 4.0, -2.0
    else:
        slope, intercept = n_classes / max(1, n_classes - 1), -1 / max(1, n_classes - 1)
    trees = TreeSum(model._predictor(), votes, _covers(model.estimators_), slope * scales)
    names = _class_names(model, votes.shape[1])
    return Additive("decision function", names, intercept, model._rows, trees)


def _booster(model: Any) -> Additive:
    if not isinstance(getattr(model, "init_", ""), str):
        _refuse(model, "it starts from the estimator in init", "Fit it with init=None or 'zero'.")
    n_outputs = len(model._baseline)
    if isinstance(model, ensemble.HistGradientBoostingRanker):
        output = "score"
    elif not model._has_classes:
        output = OUTPUT_OF_LINK[LINK_OF_LOSS.get(model._loss_name, "identity")]
    elif model._loss_name == "exponential":
        output = "half log-odds"
    else:
        output = "log-odds" if n_outputs == 1 else "logit"
    predictor = model._packed_trees.predictor
    scales = np.repeat(model._learning_rates, n_outputs)
    trees = TreeSum(predictor, predictor.values, _covers(model._trees), scales, n_outputs)
    return Additive(output, _class_names(model, n_outputs), model._baseline, _checker(model), trees)


def _linear(model: Any) -> Additive:
    coef = np.atleast_2d(dense(model.coef_)).astype(float)
    if hasattr(model, "classes_"):
        names = _class_names(model, len(coef))
        output = "decision function"
        if isinstance(model, LogitsMixin):
            output = "log-odds" if names is None else "logit"
    else:
        names = list(range(len(coef))) if len(coef) > 1 else None
        link = "log" if isinstance(model, linear_model.LogLinearRegression) else "identity"
        if isinstance(model, linear_model.GeneralizedLinearModel):
            link = model.link_
        output = OUTPUT_OF_LINK.get(link, f"{link} of the target")
    return Additive(output, names, np.asarray(model.intercept_, float), _checker(model), coef=coef)


def additive_form(model: Any) -> Additive:
    """Return a fitted estimator of fastml's as a sum of trees or a linear function, or refuse."""
    if isinstance(model, Estimator):
        model._require_fitted()
    if isinstance(model, BOOSTERS):
        return _booster(model)
    if isinstance(model, tree.DecisionTreeClassifier | tree.DecisionTreeRegressor):
        return _cart(model)
    if isinstance(model, tree.ID3Classifier | tree.C45Classifier):
        return _multiway(model)
    if isinstance(model, tree.ObliqueTreeClassifier):
        _refuse(model, "its splits test several features at once")
    if isinstance(model, (*COMMITTEES, ensemble.AdaBoostClassifier)):
        if not model._is_fused:
            _refuse(
                model,
                f"its members are {type(model.estimator_).__name__} estimators",
                "Give it fastml's DecisionTreeClassifier or DecisionTreeRegressor, with "
                "pruning=None.",
            )
        return _committee(model) if isinstance(model, COMMITTEES) else _adaboost(model)
    if isinstance(model, svm.SVC | svm.SVR):
        if not hasattr(model, "coef_"):
            _refuse(model, "its kernel is not linear")
        if len(getattr(model, "classes_", ())) > 2:
            _refuse(model, "its classes vote in pairs", "Use LinearSVC.")
        return _linear(model)
    if isinstance(model, LINEAR_MODELS):
        return _linear(model)
    _refuse(model)
