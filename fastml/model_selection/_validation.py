"""The scores of one estimator across folds, and across the values of one parameter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import cross_val_score as sklearn_cross_val_score
from sklearn.model_selection import cross_validate as sklearn_cross_validate
from sklearn.model_selection import validation_curve as sklearn_validation_curve
from sklearn.model_selection._validation import _warn_or_raise_about_fit_failures
from sklearn.utils._param_validation import validate_params

from fastml._base.docstrings import documented
from fastml.model_selection._docstrings import PARTS
from fastml.model_selection._evaluation import Evaluation, Outcome
from fastml.model_selection._inputs import check_inputs
from fastml.model_selection._route import takes_our_route
from fastml_kernels.runtime.arrays import Floats


def checked_like(namesake: Any) -> Any:
    """Return a decorator that checks a function's arguments by the rules of its namesake."""
    return validate_params(namesake._skl_parameter_constraints, prefer_skip_nested_validation=False)


def _evaluate(
    function: str, arguments: Mapping[str, Any], candidates: Sequence[Mapping[str, Any]]
) -> tuple[list[Outcome], list[Any]]:
    """Return the outcomes for a function's arguments, and the splits if `return_indices` is set."""
    scorer = check_scoring(arguments["estimator"], arguments["scoring"])
    inputs = check_inputs(function, arguments, scorer)
    evaluation = Evaluation(
        estimator=arguments["estimator"],
        X=inputs.X,
        y=inputs.y,
        scoring=arguments["scoring"],
        scorer=scorer,
        routed=inputs.routed,
        error_score=arguments["error_score"],
        n_jobs=arguments["n_jobs"],
        verbose=arguments["verbose"],
        return_train_score=arguments.get("return_train_score", False),
        return_estimator=arguments.get("return_estimator", False),
    )
    if arguments.get("return_indices"):
        splits = list(inputs.splits())
        return evaluation.run(candidates, splits, len(splits)), splits
    # Leave-one-out has too many splits to hold, so they are made one by one.
    n_splits = inputs.n_splits() if arguments["verbose"] else 0
    return evaluation.run(candidates, inputs.splits(), n_splits), []


def _by_scorer(outcomes: list[Outcome], rows: str) -> dict[str, Floats]:
    """Return the scores on the "test" or the "train" rows, under keys such as "test_score"."""
    scores = [outcome[f"{rows}_scores"] for outcome in outcomes]
    if not isinstance(scores[0], dict):
        return {f"{rows}_score": np.array(scores)}
    return {f"{rows}_{name}": np.array([each[name] for each in scores]) for name in scores[0]}


@checked_like(sklearn_cross_validate)
@documented(**PARTS)
def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
) -> dict[str, Any]:
    """Fit the estimator on each fold's training rows, and score it on the others.

    Parameters
    ----------
    {estimator}
    {rows}
    {scorings}
    {folds}
    {pre_dispatch}
    return_estimator : bool, default=False
        Whether to return each fold's fitted estimator. Where `random_state` was None, it holds the
        seed that was drawn for the fold.
    return_indices : bool, default=False
        Whether to return each fold's rows.
    {error_score}

    Returns
    -------
    dict
        An array over the folds for "fit_time", "score_time", and "test_score" or, with several
        scorers, ``test_<name>`` for each. On request, also "train_score" and so on, a list under
        "estimator", and a dict of "train" and "test" under "indices".

    Examples
    --------
    >>> from fastml.linear_model import LinearRegression
    >>> from fastml.model_selection import cross_validate
    >>> X, y = [[x] for x in range(9)], [2 * x for x in range(9)]
    >>> scoring = ["r2", "neg_mean_squared_error"]
    >>> cross_validate(LinearRegression(), X, y, cv=3, scoring=scoring)["test_r2"].round(3)
    array([1., 1., 1.])
    """
    arguments = dict(locals())
    if not takes_our_route(estimator, n_jobs):
        return sklearn_cross_validate(**arguments)
    outcomes, splits = _evaluate("cross_validate", arguments, [{}])
    _warn_or_raise_about_fit_failures(outcomes, error_score)
    results: dict[str, Any] = {
        name: np.array([outcome[name] for outcome in outcomes])
        for name in ("fit_time", "score_time")
    }
    if return_estimator:
        results["estimator"] = [
            clone(estimator) if outcome["fit_error"] else outcome["estimator"]
            for outcome in outcomes
        ]
    if return_indices:
        results["indices"] = dict(zip(("train", "test"), zip(*splits, strict=True), strict=True))
    train_scores = _by_scorer(outcomes, "train") if return_train_score else {}
    for name, scores in _by_scorer(outcomes, "test").items():
        results[name] = scores
        if return_train_score:
            train_name = name.replace("test", "train", 1)
            results[train_name] = train_scores[train_name]
    return results


@checked_like(sklearn_cross_val_score)
@documented(**PARTS)
def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    error_score: float | str = np.nan,
) -> Floats:
    """Return the estimator's score on each fold's test rows, after a fit on the others.

    Parameters
    ----------
    {estimator}
    {rows}
    {scoring}
    {folds}
    {pre_dispatch}
    {error_score}

    Returns
    -------
    ndarray of shape (n_splits,)
        The score on each fold.

    Examples
    --------
    >>> from fastml.model_selection import cross_val_score
    >>> from fastml.naive_bayes import GaussianNB
    >>> X, y = [[0], [1], [2], [3], [10], [11], [12], [13]], [0, 0, 0, 0, 1, 1, 1, 1]
    >>> cross_val_score(GaussianNB(), X, y, cv=2)
    array([1., 1.])
    """
    arguments = dict(locals())
    if not takes_our_route(estimator, n_jobs):
        return sklearn_cross_val_score(**arguments)
    # As one of several, a scorer that returns a dict is refused.
    arguments["scoring"] = {"score": scoring}
    return cross_validate(**arguments)["test_score"]


@checked_like(sklearn_validation_curve)
@documented(**PARTS)
def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: float | str = np.nan,
    params: dict[str, Any] | None = None,
) -> tuple[Floats, Floats]:
    """Return the training and the test scores for each value of one parameter, on each fold.

    On each fold, a pipeline's unchanged first steps are fitted once, and the values share what they
    can: the largest ensemble, one neighbour query, a path of penalties.

    Parameters
    ----------
    {estimator}
    {rows}
    param_name : str
        The parameter to vary, such as "C" or, in a pipeline, "svc__C".
    param_range : array-like of shape (n_values,)
        Its values.
    {scoring}
    {folds}
    pre_dispatch : int or str, default="all"
        How many fits wait for joblib's processes, if the estimator is left to scikit-learn.
    {error_score}

    Returns
    -------
    train_scores : ndarray of shape (n_values, n_splits)
        The scores on each fold's training rows.
    test_scores : ndarray of shape (n_values, n_splits)
        The scores on its test rows.

    Examples
    --------
    >>> from fastml.model_selection import validation_curve
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> X, y = [[x] for x in range(20)], [0] * 15 + [1] * 5
    >>> train, test = validation_curve(
    ...     KNeighborsClassifier(), X, y, param_name="n_neighbors", param_range=[1, 15]
    ... )
    >>> train.mean(axis=1)
    array([1.  , 0.75])
    """
    arguments = dict(locals())
    if not takes_our_route(estimator, n_jobs, [{param_name: param_range}]):
        return sklearn_validation_curve(**arguments)
    candidates = [{param_name: value} for value in param_range]
    arguments["return_train_score"] = True
    outcomes, _ = _evaluate("validation_curve", arguments, candidates)
    train, test = (
        np.array([outcome[rows] for outcome in outcomes]).reshape(len(candidates), -1)
        for rows in ("train_scores", "test_scores")
    )
    return train, test
