"""One-sample tests of a model's error rate or mean score."""

from numpy.typing import ArrayLike
from scipy import stats

from fastml._base import params
from fastml._base.docstrings import documented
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


@documented(returns=RETURNS)
def binomial_test(
    n_errors: int, n_samples: int, error_rate: float, *, alpha: float = 0.05
) -> Significance:
    """Test the null hypothesis that a model's true error rate is at most `error_rate`.

    The statistic is the observed error rate. The critical value is the highest one at which the
    hypothesis is not rejected.

    Parameters
    ----------
    n_errors : int
        The number of test samples that the model gets wrong.
    n_samples : int
        The size of the test set.
    error_rate : float
        The highest error rate under the null hypothesis.
    alpha : float, default=0.05
        The significance level.

    {returns}

    Examples
    --------
    >>> from fastml.stats import binomial_test
    >>> result = binomial_test(6, 10, 0.3)
    >>> round(result.pvalue, 3), result.critical_value, result.is_significant
    (0.047, 0.5, True)
    """
    rules = {
        "n_errors": params.integer(0),
        "n_samples": params.integer(1),
        "error_rate": params.real(0, 1, "[]"),
    }
    params.check_params("binomial_test", {**RULES, **rules}, locals())
    if n_errors > n_samples:
        raise ValueError(f"n_errors is {n_errors}, which is more than n_samples, {n_samples}.")
    errors = stats.binom(int(n_samples), error_rate)
    return significance(
        n_errors / n_samples, errors.sf(int(n_errors) - 1), errors.isf(alpha) / n_samples, alpha
    )


@documented(returns=RETURNS, alternative=ALTERNATIVE)
def t_test(
    scores: ArrayLike, expected: float, *, alpha: float = 0.05, alternative: str = "two-sided"
) -> Significance:
    """Test the null hypothesis that a model's mean score, over repeated trials, is `expected`.

    Parameters
    ----------
    scores : array-like of shape (n_trials,)
        The score of each trial.
    expected : float
        The mean score under the null hypothesis.
    {alternative}

    {returns}

    Examples
    --------
    >>> from fastml.stats import t_test
    >>> result = t_test([0.11, 0.13, 0.12, 0.14, 0.15], 0.1)
    >>> round(result.statistic, 3), round(result.critical_value, 3)
    (4.243, 2.776)
    """
    params.check_params("t_test", {**RULES, "expected": params.real(ends="()")}, locals())
    differences = finite_scores(scores, "scores") - expected
    return student_t_test(
        *mean_and_standard_error(differences), rounding_error(scores, expected), alpha, alternative
    )
