"""Partial dependence: a model's mean response when some features are fixed."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from fastml import ensemble
from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.dask_input import compute_together
from fastml._base.docstrings import documented
from fastml.inspection import _dependence_methods as methods
from fastml.inspection._columns import as_table
from fastml.inspection._grid import Features, grid_axes
from fastml.inspection._units import BOOSTER_NAMES, is_named, prediction_units, raw_units
from fastml_kernels.runtime.capacity import require_memory

# scikit-learn's models of these names take the recursion, and so do ours.
RECURSIVE_NAMES = BOOSTER_NAMES | {"DecisionTreeRegressor", "RandomForestRegressor"}
RULES = {
    "features": params.ARRAY | params.instance(Integral | str, "a column's number or name"),
    "categorical_features": params.ARRAY | params.NONE,
    "feature_names": params.ARRAY | params.NONE,
    "response_method": params.one_of("auto", "predict_proba", "decision_function"),
    "percentiles": params.instance(tuple, "a tuple"),
    "grid_resolution": params.integer(1),
    "custom_values": params.DICT | params.NONE,
    "method": params.one_of("auto", "recursion", "brute"),
    "kind": params.one_of("average", "individual", "both"),
}
DATA_DOC = """estimator : estimator
        Any fitted classifier or regressor, or a pipeline that ends in one.
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        The rows that give the grid, and over which "brute" averages."""
SETTINGS_DOC = """sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights in the average. It needs "brute".
    categorical_features : array-like of int, str or bool, default=None
        Columns whose grid is all their values. Text, a category dtype and the categories of a
        fastml model need not be named.
    feature_names : array-like of str, default=None
        The columns' names. None is a frame's own, or else "x0", "x1" and so on.
    response_method : {"auto", "predict_proba", "decision_function"}, default="auto"
        What "brute" asks of a classifier. "auto" is the first of the two that it has.
    percentiles : tuple of two floats, default=(0.05, 0.95)
        The ends of a numeric column's grid, among its values that are not missing.
    grid_resolution : int, default=100
        The number of evenly spaced values. A column that has fewer takes its own. Those of an
        integer column are rounded.
    custom_values : dict, default=None
        The grid's values for some columns, by name or number.
    method : {"auto", "recursion", "brute"}, default="auto"
        "brute" averages the predictions for X. "recursion" averages over the training samples, by
        the weights in the trees, and gives a booster's sum of trees without its baseline: log-odds
        for a classifier. "auto" is the recursion for gradient boosters with no `init`,
        `DecisionTreeRegressor` and `RandomForestRegressor`, unless `kind` or `sample_weight` needs
        "brute"."""


def _final_estimator(estimator: Any) -> Any:
    """Return the estimator that predicts for a search or a pipeline."""
    if hasattr(estimator, "best_estimator_"):
        return _final_estimator(estimator.best_estimator_)
    return _final_estimator(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def _check_estimator(estimator: Any) -> None:
    check_is_fitted(estimator)
    is_ranker = isinstance(_final_estimator(estimator), ensemble.HistGradientBoostingRanker)
    if not (is_classifier(estimator) or is_regressor(estimator) or is_ranker):
        raise ValueError(
            f"'estimator' must be a fitted regressor or classifier. Got {type(estimator).__name__}."
        )
    if is_classifier(estimator) and isinstance(estimator.classes_[0], np.ndarray):
        raise ValueError(
            "Multiclass-multioutput estimators are not supported. Fit a model for each output."
        )


def _choose_method(estimator: Any, method: str, kind: str, is_weighted: bool) -> str:
    has_recursion = is_named(estimator, RECURSIVE_NAMES)
    if method == "auto":
        needs_rows = kind != "average" or is_weighted
        has_init = getattr(estimator, "init", None) is not None
        return "recursion" if has_recursion and not needs_rows and not has_init else "brute"
    if method == "brute":
        return method
    if kind != "average":
        raise ValueError(
            "The 'recursion' method only applies when 'kind' is set to 'average'. Use 'brute'."
        )
    if is_weighted:
        raise ValueError(
            "The 'recursion' method can only be applied when sample_weight is None. Use 'brute'."
        )
    if not has_recursion:
        raise ValueError(
            "Only the following estimators support the 'recursion' method: "
            f"{', '.join(sorted(RECURSIVE_NAMES))}. Use 'brute'."
        )
    return method


def _choose_response(estimator: Any, response_method: str, method: str) -> str:
    """Return the name of the estimator's method whose results are averaged."""
    if not is_classifier(estimator):
        if response_method != "auto":
            raise ValueError("The response_method parameter is ignored for regressors: leave it.")
        return "predict"
    if method == "recursion":
        if response_method == "predict_proba":
            raise ValueError(
                "With the 'recursion' method, the response_method must be 'decision_function'. "
                "For probabilities, pass method='brute'."
            )
        return "decision_function"
    is_auto = response_method == "auto"
    candidates = ["predict_proba", "decision_function"] if is_auto else [response_method]
    for name in candidates:
        if hasattr(estimator, name):
            return name
    raise AttributeError(f"{type(estimator).__name__} has no {' or '.join(candidates)}.")


def _units(estimator: Any, response: str, method: str) -> str:
    """Return the units of the estimator's method `response`, or of its recursion."""
    if response == "predict_proba":
        return "probability"
    if response == "predict" and method == "brute":
        return prediction_units(estimator)
    return raw_units(estimator)


@documented(data=DATA_DOC, settings=SETTINGS_DOC)
def partial_dependence(
    estimator: Any,
    X: ArrayLike,
    features: Any,
    *,
    sample_weight: ArrayLike | None = None,
    categorical_features: Any = None,
    feature_names: Any = None,
    response_method: str = "auto",
    percentiles: tuple[float, float] = (0.05, 0.95),
    grid_resolution: int = 100,
    custom_values: dict[Any, Any] | None = None,
    method: str = "auto",
    kind: str = "average",
) -> Bunch:
    """Return the model's mean response when some features are fixed at each point of a grid.

    The units are those that scikit-learn gives for its model of the same name. They depend on the
    model and the method, so the result states them.

    Parameters
    ----------
    {data}
    features : int, str, or array-like of int, str or bool
        The columns to fix. The grid has an axis for each.
    {settings}
    kind : {"average", "individual", "both"}, default="average"
        The mean, each row's own curve (its individual conditional expectation, or ICE), or both.

    Returns
    -------
    Bunch
        `grid_values` has the values on each axis. `average` is (n_outputs, n_values of the first
        axis, ...), and `individual` is (n_outputs, n_samples, n_values of the first axis, ...). Two
        classes have one output, that of the second. `units` is a word such as "target",
        "probability" or "log-odds", and `method` is the one that was used. `excludes_baseline` is
        true for a booster's recursion, whose values lack a constant.

    Examples
    --------
    >>> from fastml.ensemble import HistGradientBoostingClassifier
    >>> from fastml.inspection import partial_dependence
    >>> X, y = [[i % 2, i % 3] for i in range(120)], [i % 2 for i in range(120)]
    >>> model = HistGradientBoostingClassifier(max_iter=10).fit(X, y)
    >>> result = partial_dependence(model, X, 0)
    >>> result.grid_values, result.average.round(1), result.units
    ([array([0, 1])], array([[-1.5,  1.5]]), 'log-odds')
    >>> result = partial_dependence(model, X, 0, method="brute")
    >>> result.average.round(1), result.units
    (array([[0.2, 0.8]]), 'probability')
    """
    params.check_params("partial_dependence", RULES, locals())
    _check_estimator(estimator)
    method = _choose_method(estimator, method, kind, sample_weight is not None)
    response = _choose_response(estimator, response_method, method)
    given, sample_weight = compute_together(X=X, sample_weight=sample_weight)
    table = as_table(given)
    n_samples = table.shape[0]
    weights = check_sample_weight(sample_weight, n_samples)
    columns = Features(table, feature_names, categorical_features)
    chosen = columns.indices(features, "features")
    axes = grid_axes(
        estimator, table, columns, chosen, custom_values or {}, percentiles, grid_resolution
    )
    shape = [len(axis.values) for axis in axes]
    require_memory(8 * math.prod(shape) * (2 * len(axes) + 1), "The grid", "Lower grid_resolution.")

    if method == "recursion":
        average, individual = methods.recursion(estimator, table, axes), None
    else:
        weights = np.ones(n_samples) if weights is None else weights
        keeps_rows = kind != "average"
        average, individual = methods.brute(estimator, table, axes, response, weights, keeps_rows)

    result = Bunch(
        grid_values=[axis.values for axis in axes],
        units=_units(_final_estimator(estimator), response, method),
        method=method,
        excludes_baseline=method == "recursion" and is_named(estimator, BOOSTER_NAMES),
    )
    if kind != "individual":
        result.average = average.reshape(-1, *shape)
    if individual is not None:
        result.individual = individual.reshape(-1, n_samples, *shape)
    return result
