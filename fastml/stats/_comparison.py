"""From estimators and data sets to a verdict, in one call."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import (
    RepeatedKFold,
    RepeatedStratifiedKFold,
    check_cv,
    cross_val_score,
)

from fastml._base import params
from fastml._base.wrapping import MOST_SEEDS
from fastml.stats._paired import paired_5x2cv_test
from fastml.stats._ranks import Nemenyi, friedman, nemenyi, ranks_of
from fastml.stats._results import RULES, Significance
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress


class Comparison(NamedTuple):
    """`scores` and `ranks` have a row for each data set, and a column for each estimator."""

    names: list[Any]
    datasets: list[Any]
    scores: Floats
    ranks: Floats
    method: str
    test: Significance
    post_hoc: Nemenyi | None


def _named(given: Any) -> dict[Any, Any]:
    return dict(given) if isinstance(given, Mapping) else dict(enumerate(given))


def _named_estimators(given: Any) -> dict[Any, Any]:
    named = _named(given)
    if not all(isinstance(item, tuple) for item in named.values()):
        return named
    if len(by_name := dict(named.values())) < len(named):
        raise ValueError("Two of the estimators have the same name.")
    return by_name


def _splitter(cv: Any, is_duel: bool, is_stratified: bool, seed: int) -> Any:
    if cv is not None and not params.integer(2).accepts(cv):
        return check_cv(cv)
    kind = RepeatedStratifiedKFold if is_stratified else RepeatedKFold
    n_splits, n_repeats = (2, 5) if is_duel else (cv or 5, 1)
    return kind(n_splits=n_splits, n_repeats=n_repeats, random_state=seed)


def compare_estimators(
    estimators: Any,
    datasets: Any,
    *,
    scoring: Any = None,
    cv: Any = None,
    alpha: float = 0.05,
    random_state: Any = None,
    verbose: int = 0,
) -> Comparison:
    """Cross-validate estimators on the same folds, rank them, and apply the test that fits.

    Two estimators on one data set get `paired_5x2cv_test`. Several data sets get `friedman` and
    `nemenyi`. So do more estimators on one data set, with its folds as the data sets and a warning.

    Parameters
    ----------
    estimators : dict, or list of estimators or of (name, estimator)
    datasets : dict or list of (X, y)
    scoring : str or callable, default=None
        As in `cross_val_score`. Higher is better.
    cv : int or splitter, default=None
        A number gives shuffled folds, stratified for classifiers. None is 5, or 5×2 for that test.
    alpha : float, default=0.05
    random_state : int or RandomState, default=None
        Shuffles the folds.
    verbose : int, default=0
        Shows a progress bar.

    Returns
    -------
    names, datasets : list
        The keys of the two, or their numbers.
    scores, ranks : ndarray of shape (n_datasets, n_estimators)
    method : str
        The name of the test.
    test : result of that test
    post_hoc : result of `nemenyi`, or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml.naive_bayes import BernoulliNB, GaussianNB
    >>> from fastml.stats import compare_estimators
    >>> models = {"normal": GaussianNB(), "binary": BernoulliNB()}
    >>> found = compare_estimators(models, [load_iris(return_X_y=True)], random_state=0)
    >>> found.method, found.ranks.tolist(), found.test.is_significant
    ('paired_5x2cv_test', [[1.0, 2.0]], True)
    """
    rules = {**RULES, "random_state": params.RANDOM_STATE, "verbose": params.VERBOSE}
    params.check_params("compare_estimators", rules, locals())
    models, tables = _named_estimators(estimators), _named(datasets)
    are_pairs = all(isinstance(t, tuple | list) and len(t) == 2 for t in tables.values())
    if len(models) < 2 or not tables or not are_pairs:
        raise ValueError(
            "A comparison needs at least two estimators, and a list or dict of (X, y) pairs."
        )
    if (is_duel := (len(models), len(tables)) == (2, 1)) and cv is not None:
        raise ValueError(
            "Two estimators on one data set are compared by 5×2 folds: leave cv as None."
        )
    seed = params.draw_seed(random_state) % MOST_SEEDS
    has_classes, folds = all(map(is_classifier, models.values())), []
    with progress("comparing", len(models) * len(tables), verbose, "model") as advance:
        for X, y in tables.values():
            is_stratified = has_classes and np.shape(y)[1:] in ((), (1,))
            splits, rows = list(_splitter(cv, is_duel, is_stratified, seed).split(X, y)), []
            for model in models.values():
                rows.append(
                    cross_val_score(model, X, y, scoring=scoring, cv=splits, error_score="raise")
                )
                advance(1)
            folds.append(np.array(rows))
    scores = np.array([own.mean(axis=1) for own in folds])
    found = list(models), list(tables), scores, ranks_of(scores, True)
    if is_duel:
        return Comparison(
            *found, "paired_5x2cv_test", paired_5x2cv_test(*folds[0], alpha=alpha), None
        )
    if len(tables) == 1:
        warnings.warn(
            "The folds of one data set are not independent, so the p-values are too small.",
            stacklevel=2,
        )
    blocks = scores if len(tables) > 1 else folds[0].T
    return Comparison(
        *found,
        "friedman",
        friedman(blocks, alpha=alpha),
        nemenyi(blocks, alpha=alpha, names=list(models)),
    )
