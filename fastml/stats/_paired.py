"""Paired tests of two models on the same samples."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from fastml._base import params
from fastml._base.dask_input import compute_together
from fastml._base.docstrings import documented
from fastml._shared.score_labels import check_label_pair
from fastml._warnings import warn
from fastml.stats._results import (
    ALTERNATIVE,
    RETURNS,
    RULES,
    Significance,
    finite_scores,
    mean_and_standard_error,
    rounding_error,
    significance,
    student_t_test,
)
from fastml_kernels.runtime.arrays import Floats


def _differences(first: Any, second: Any) -> Floats:
    a, b = finite_scores(first, "first"), finite_scores(second, "second")
    if a.shape != b.shape:
        raise ValueError(f"Paired scores must have one shape, not {a.shape} and {b.shape}.")
    return a - b


@documented(returns=RETURNS, alternative=ALTERNATIVE)
def paired_t_test(
    first: ArrayLike,
    second: ArrayLike,
    *,
    correction: bool = True,
    test_size: float | None = None,
    alpha: float = 0.05,
    alternative: str = "two-sided",
) -> Significance:
    """Test the null hypothesis that two models have equal mean scores in cross-validation.

    The folds share training samples, so their scores are correlated. Nadeau and Bengio's correction
    allows for that: the variance of the mean difference is s²·(1/n_folds + n_test/n_train).

    Parameters
    ----------
    first, second : array-like of shape (n_folds,)
        The two models' scores on the same folds.
    correction : bool, default=True
        False gives the textbook's test, whose variance is s²/n_folds. It suits independent scores.
    test_size : float, default=None
        The fraction of the samples that each fold tests. None is 1/n_folds. Give it for repeated or
        shuffled splits.
    {alternative}

    {returns}

    Examples
    --------
    >>> from fastml.stats import paired_t_test
    >>> first, second = [0.9, 0.8, 0.85], [0.8, 0.75, 0.7]
    >>> round(paired_t_test(first, second).pvalue, 3)
    0.16
    >>> round(paired_t_test(first, second, correction=False).pvalue, 3)
    0.074
    """
    rules = {**RULES, "test_size": params.real(0, 1, "()") | params.NONE}
    params.check_params("paired_t_test", rules, locals())
    differences = _differences(first, second)
    mean, error, df = mean_and_standard_error(differences)
    if correction:
        n_folds = len(differences)
        fraction = test_size or 1 / n_folds
        error *= (1 + n_folds * fraction / (1 - fraction)) ** 0.5
    return student_t_test(mean, error, df, rounding_error(first, second), alpha, alternative)


@documented(returns=RETURNS, alternative=ALTERNATIVE)
def paired_5x2cv_test(
    first: ArrayLike,
    second: ArrayLike,
    *,
    numerator: str = "first_fold",
    alpha: float = 0.05,
    alternative: str = "two-sided",
) -> Significance:
    """Test the null hypothesis of equal mean scores, by Dietterich's 5×2 cross-validation.

    Parameters
    ----------
    first, second : array-like of shape (5, 2) or (10,)
        The two models' scores on the same five repeats of two folds.
    numerator : {"first_fold", "first_repeat", "mean"}, default="first_fold"
        Whose difference is tested. The first is Dietterich's choice, and the second, a mean,
        Zhou's. "mean" takes all ten, in the corrected `paired_t_test`, as `compare_estimators`
        does. It alone counts the variance between the repeats.
    {alternative}

    {returns}

    Examples
    --------
    >>> from fastml.stats import paired_5x2cv_test
    >>> result = paired_5x2cv_test([[0.9, 0.88]] * 5, [[0.8, 0.8]] * 5)
    >>> round(result.statistic, 3), round(result.critical_value, 4)
    (7.071, 2.5706)
    """
    rules = {**RULES, "numerator": params.one_of("first_fold", "first_repeat", "mean")}
    params.check_params("paired_5x2cv_test", rules, locals())
    if (differences := _differences(first, second)).shape not in ((5, 2), (10,)):
        raise ValueError(
            f"The scores must have the shape (5, 2) or (10,), not {differences.shape}."
        )
    if numerator == "mean":
        return paired_t_test(
            np.ravel(first), np.ravel(second), test_size=0.5, alpha=alpha, alternative=alternative
        )
    differences = differences.reshape(5, 2)
    mean = differences[0, 0] if numerator == "first_fold" else differences[0].mean()
    error = differences.var(axis=1, ddof=1).mean() ** 0.5
    return student_t_test(mean, error, 5, rounding_error(first, second), alpha, alternative)


@documented(returns=RETURNS)
def mcnemar(
    y_true: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    *,
    exact: bool = False,
    correction: bool = True,
    alpha: float = 0.05,
) -> Significance:
    """Test the null hypothesis that two classifiers have equal error rates, by McNemar's test.

    It counts the discordant samples: b that only the first gets wrong, and c only the second.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true classes.
    first, second : array-like of shape (n_samples,)
        The two classifiers' predictions.
    exact : bool, default=False
        Whether to use the binomial distribution, which b + c below about 25 needs. The
        statistic is then the lesser count, which is significant at or below the critical value.
    correction : bool, default=True
        Whether χ² is ``(|b − c| − 1)² / (b + c)``, rather than ``(b − c)² / (b + c)``. It is 0 if b
        = c.
    alpha : float, default=0.05
        The significance level.

    {returns}

    Examples
    --------
    >>> from fastml.stats import mcnemar
    >>> result = mcnemar([1] * 25, [1] * 20 + [0] * 5, [0] * 20 + [1] * 5)
    >>> result.statistic, round(result.critical_value, 4)
    (7.84, 3.8415)
    """
    params.check_params("mcnemar", RULES, locals())
    y_true, first, second = compute_together(y_true=y_true, first=first, second=second)
    first_is_wrong, second_is_wrong = (
        check_label_pair(y_true, predictions).is_wrong() for predictions in (first, second)
    )
    b, c = (
        int(np.count_nonzero(mask))
        for mask in (first_is_wrong & ~second_is_wrong, second_is_wrong & ~first_is_wrong)
    )
    if b + c == 0:
        warn("The classifiers are right on the same rows, so the p-value is taken to be 1.")
    if exact:
        binomial = stats.binom(b + c, 0.5)
        critical = binomial.ppf(alpha / 2)
        if binomial.cdf(critical) > alpha / 2:
            critical -= 1
        return significance(min(b, c), min(1, 2 * binomial.cdf(min(b, c))), critical, alpha)
    difference = max(0, abs(b - c) - 1) if correction else abs(b - c)
    statistic = difference**2 / max(1, b + c)
    return significance(statistic, stats.chi2.sf(statistic, 1), stats.chi2.isf(alpha, 1), alpha)
