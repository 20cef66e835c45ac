"""Cross-validation of several estimators, followed by the significance test that suits them."""

import itertools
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
from fastml._base.dask_input import compute_together
from fastml._shared.meta_estimators import MAX_SEED
from fastml.stats._paired import paired_5x2cv_test, paired_t_test
from fastml.stats._ranks import Nemenyi, friedman, nemenyi, rank_rows
from fastml.stats._results import RULES, Significance, significance
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import progress


class Pairwise(NamedTuple):
    """The corrected t-tests of all pairs of models, with Holm's adjustment of their p-values."""

    names: list[Any]
    mean_ranks: Floats  # over the folds
    pvalues: Floats
    different_pairs: list[tuple[Any, Any]]


class Comparison(NamedTuple):
    """`scores` and `ranks` have a row for each data set, and a column for each estimator."""

    names: list[Any]
    datasets: list[Any]
    scores: Floats
    ranks: Floats
    method: str
    test: Significance
    post_hoc: Nemenyi | Pairwise | None


def _named(given: Any) -> dict[Any, Any]:
    return dict(given) if isinstance(given, Mapping) else dict(enumerate(given))


def _named_estimators(given: Any) -> dict[Any, Any]:
    named = _named(given)
    if not all(isinstance(item, tuple) for item in named.values()):
        return named
    if len(by_name := dict(named.values())) < len(named):
        raise ValueError("Two of the estimators have the same name.")
    return by_name


def _splitter(cv: Any, is_one_dataset: bool, is_stratified: bool, seed: int) -> Any:
    if cv is not None and not params.integer(2).accepts(cv):
        return check_cv(cv)
    kind = RepeatedStratifiedKFold if is_stratified else RepeatedKFold
    n_splits, n_repeats = (2, 5) if is_one_dataset and cv is None else (cv or 5, 1)
    return kind(n_splits=n_splits, n_repeats=n_repeats, random_state=seed)


def _test_size(splits: list[tuple[Ints, Ints]]) -> float:
    """Return the mean fraction of a split's distinct samples that are tested."""
    n_train, n_test = np.sum([[len(np.unique(rows)) for rows in split] for split in splits], axis=0)
    return float(n_test / (n_train + n_test))


def _holm_tests(
    names: list[Any], folds: Floats, test_size: float, alpha: float
) -> tuple[Significance, Pairwise]:
    """Return the test that any two models differ, and which. `folds` is (n_models, n_folds)."""
    pairs = list(itertools.combinations(range(len(names)), 2))
    tests = [
        paired_t_test(folds[i], folds[j], test_size=test_size, alpha=alpha / len(pairs))
        for i, j in pairs
    ]
    order = np.argsort([test.pvalue for test in tests], kind="stable")
    pvalues, adjusted = np.ones((len(names), len(names))), 0.0
    for n_before, index in enumerate(order):
        adjusted = max(adjusted, min(1, (len(pairs) - n_before) * tests[index].pvalue))
        i, j = pairs[index]
        pvalues[i, j] = pvalues[j, i] = adjusted
    different = [(names[i], names[j]) for i, j in pairs if pvalues[i, j] <= alpha]
    strongest = tests[order[0]]
    return (
        significance(abs(strongest.statistic), pvalues.min(), strongest.critical_value, alpha),
        Pairwise(
            names, rank_rows(folds.T, greater_is_better=True).mean(axis=0), pvalues, different
        ),
    )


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

    Several data sets get `friedman`, as a permutation test, and `nemenyi`. The folds of one data
    set are not independent, so there each pair of estimators gets Nadeau and Bengio's corrected
    `paired_t_test`. With more than one pair, the p-values are adjusted by Holm's method.

    Parameters
    ----------
    estimators : dict, or list of estimators or of (name, estimator)
        Two or more models. Those without names are numbered.
    datasets : dict or list of (X, y)
        One or more data sets. Those without names are numbered.
    scoring : str or callable, default=None
        The name of a scorer, such as "accuracy", or a function of (estimator, X, y). Higher is
        better. None is each estimator's `score`.
    cv : int or splitter, default=None
        A number gives shuffled folds, stratified for classifiers. None is 5, or on one data set
        five repeats of 2.
    alpha : float, default=0.05
        The significance level.
    random_state : int or RandomState, default=None
        Shuffles the folds.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    names, datasets : list
        The names or numbers of the estimators, and of the data sets.
    scores, ranks : ndarray of shape (n_datasets, n_estimators)
        The mean scores over the folds, and their ranks in each data set, from 1 for the best.
    method : str
        "friedman", "holm", or for one pair "paired_5x2cv_test" or, with a `cv`, "paired_t_test".
    test : named tuple
        That test's `statistic`, `pvalue`, `critical_value` and `is_significant`. Under "holm", they
        are those of the greatest absolute t, with the least adjusted p-value.
    post_hoc : named tuple or None
        Which models differ: `names`, `mean_ranks`, `pvalues` and `different_pairs`, and under
        "friedman" Nemenyi's `critical_difference` and `critical_value`. None for one pair.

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
    models, named_datasets = _named_estimators(estimators), _named(datasets)
    are_pairs = all(isinstance(t, tuple | list) and len(t) == 2 for t in named_datasets.values())
    if len(models) < 2 or not named_datasets or not are_pairs:
        raise ValueError(
            "A comparison needs at least two estimators, and a list or dict of (X, y) pairs."
        )
    seed = params.draw_seed(random_state) % MAX_SEED
    are_classifiers = all(map(is_classifier, models.values()))
    fold_scores = []  # (n_models, n_folds) for each data set
    with progress("comparing", len(models) * len(named_datasets), verbose, "model") as advance:
        for given_X, given_y in named_datasets.values():
            X, y = compute_together(X=given_X, y=given_y)
            is_stratified = are_classifiers and np.shape(y)[1:] in ((), (1,))
            splits = list(_splitter(cv, len(named_datasets) == 1, is_stratified, seed).split(X, y))
            model_scores = []
            for model in models.values():
                model_scores.append(
                    cross_val_score(model, X, y, scoring=scoring, cv=splits, error_score="raise")
                )
                advance(1)
            fold_scores.append(np.array(model_scores))
    scores = np.array([folds.mean(axis=1) for folds in fold_scores])
    ranks = rank_rows(scores, greater_is_better=True)

    names = list(models)
    post_hoc: Nemenyi | Pairwise | None = None
    if len(named_datasets) > 1:
        method = "friedman"
        test = friedman(scores, alpha=alpha, form="permutation")
        post_hoc = nemenyi(scores, alpha=alpha, names=names)
    elif len(models) > 2:
        method = "holm"
        test, post_hoc = _holm_tests(names, fold_scores[0], _test_size(splits), alpha)
    elif cv is None:
        method = "paired_5x2cv_test"
        test = paired_5x2cv_test(*fold_scores[0], numerator="mean", alpha=alpha)
    else:
        method = "paired_t_test"
        test = paired_t_test(*fold_scores[0], test_size=_test_size(splits), alpha=alpha)
    return Comparison(
        names=list(models),
        datasets=list(named_datasets),
        scores=scores,
        ranks=ranks,
        method=method,
        test=test,
        post_hoc=post_hoc,
    )
