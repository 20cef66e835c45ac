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
    estimators : dict or list of estimators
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
    models, tables, seed = (
        _named(estimators),
        _named(datasets),
        params.draw_seed(random_state) % MOST_SEEDS,
    )
    if (
        len(models) < 2
        or not tables
        or not all(isinstance(t, tuple | list) and len(t) == 2 for t in tables.values())
    ):
        raise ValueError(
            "A comparison needs at least two estimators, and a list or dict of (X, y) pairs."
        )
    is_duel, has_classes = (
        (len(models), len(tables)) == (2, 1),
        all(map(is_classifier, models.values())),
    )
    if is_duel and cv is not None:
        raise ValueError(
            "Two estimators on one data set are compared by 5×2 folds: leave cv as None."
        )
    if cv is None or params.integer(2).accepts(cv):
        kind = RepeatedStratifiedKFold if has_classes else RepeatedKFold
        cv = kind(
            n_splits=2 if is_duel else cv or 5, n_repeats=5 if is_duel else 1, random_state=seed
        )
    folds = []
    with progress("comparing", len(models) * len(tables), verbose, "model") as advance:
        for X, y in tables.values():
            options = {
                "scoring": scoring,
                "cv": list(check_cv(cv).split(X, y)),
                "error_score": "raise",
            }
            folds.append(
                np.array(
                    [(cross_val_score(m, X, y, **options), advance(1))[0] for m in models.values()]
                )
            )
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
