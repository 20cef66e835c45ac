"""Tests of several models on several data sets, by their ranks."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from fastml._base import params
from fastml._base.docstrings import documented
from fastml._warnings import warn
from fastml.stats._results import (
    RETURNS,
    RULES,
    Significance,
    finite_scores,
    rounding_error,
    significance,
)
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import stream

# A permutation test lists up to this many tables, and otherwise draws this many.
N_PERMUTATIONS = 50_000
_SCORES = """scores : array-like of shape (n_datasets, n_models)
        Each model's score on each data set.
    greater_is_better : bool, default=True
        Whether a higher score is better. False suits errors, and ranks. Scores that differ only by
        rounding tie.
    alpha : float, default=0.05
        The significance level."""


def rank_rows(scores: Any, greater_is_better: bool) -> Floats:
    """Return each row's ranks, from 1 for the best. Ties share their ranks' mean."""
    table = finite_scores(scores, "scores")
    if not greater_is_better:
        table = -table
    differences = table[:, None] - table[:, :, None]
    rounding = np.reshape([rounding_error(row) for row in np.asarray(scores)], (-1, 1, 1))
    comparisons = np.where(abs(differences) > rounding, np.sign(differences), 0)
    return (table.shape[1] + 1 + comparisons.sum(axis=2)) / 2


def _ranks(scores: Any, greater_is_better: bool) -> Floats:
    if len(shape := np.shape(scores)) != 2 or min(shape) < 2:
        raise ValueError(
            f"scores needs at least 2 data sets (rows) and 2 models (columns), not {shape}."
        )
    return rank_rows(scores, greater_is_better)


def _permuted_sums(deviations: Floats) -> Floats:
    """Return the columns' sums under the permutations of each row. The first is unpermuted."""
    n, k = deviations.shape
    if math.lgamma(k + 1) * (n - 1) <= math.log(N_PERMUTATIONS):
        orders, sums = np.array(list(itertools.permutations(range(k)))), deviations[:1]
        for row in deviations[1:]:
            sums = (sums[:, None] + row[orders]).reshape(-1, k)
        return sums
    rng, sums = stream(0), np.zeros((N_PERMUTATIONS, k))
    for row in deviations:
        sums[0] += row
        sums[1:] += rng.permuted(np.broadcast_to(row, sums[1:].shape), axis=1)
    return sums


def _permutation_test(deviations: Floats, sum_squares: float, alpha: float) -> Significance:
    """Return the test of Friedman's χ² against its values under permutations of the rows."""
    squares = np.square(_permuted_sums(deviations)).sum(axis=1)  # exact: ranks are halves
    statistics = squares * (deviations.shape[1] - 1) / sum_squares
    critical_value = np.sort(statistics)[::-1][int(alpha * len(statistics))]
    return significance(statistics[0], np.mean(squares >= squares[0]), critical_value, alpha)


@documented(scores=_SCORES, returns=RETURNS)
def friedman(
    scores: ArrayLike,
    *,
    greater_is_better: bool = True,
    alpha: float = 0.05,
    form: str = "f",
    tie_correction: bool = False,
) -> Significance:
    """Test the null hypothesis that all the models have the same mean rank, by Friedman's test.

    If every data set gives one order, F is infinite. The p-value is then that event's exact
    probability.

    Parameters
    ----------
    {scores}
    form : {"f", "chi2", "permutation"}, default="f"
        The textbook's approximations for many data sets: Iman and Davenport's F, and Friedman's
        χ². "permutation", which `compare_estimators` takes, holds for any number. It compares χ²
        with its values when each data set's ranks are permuted: in all ways, or in 50,000.
    tie_correction : bool, default=False
        Whether the statistic is corrected for tied ranks, as in SciPy but not in the textbook.

    {returns}

    Examples
    --------
    >>> from fastml.stats import friedman
    >>> result = friedman([[1, 2, 3], [1, 2.5, 2.5], [1, 2, 3], [1, 2, 3]], greater_is_better=False)
    >>> round(result.statistic, 3), round(result.critical_value, 3)
    (24.429, 5.143)
    """
    rules = {**RULES, "form": params.one_of("f", "chi2", "permutation")}
    params.check_params("friedman", rules, locals())
    ranks = _ranks(scores, greater_is_better)
    n, k = ranks.shape
    deviations = ranks - (k + 1) / 2
    if not deviations.any():
        warn("All the models tie on every data set, so the p-value is taken to be 1.")
    sum_squares = n * k * (k * k - 1) / 12
    if tie_correction and deviations.any():
        sum_squares = np.square(deviations).sum()
    if form == "permutation":
        return _permutation_test(deviations, sum_squares, alpha)
    concordance = np.square(deviations.sum(axis=0)).sum() / sum_squares / n  # Kendall's W
    if form == "chi2":
        statistic, distribution = n * (k - 1) * concordance, stats.chi2(k - 1)
        return significance(statistic, distribution.sf(statistic), distribution.isf(alpha), alpha)
    distribution = stats.f(k - 1, (k - 1) * (n - 1))
    if concordance < 1 - 1e-12:
        statistic = (n - 1) * concordance / (1 - concordance)
        return significance(statistic, distribution.sf(statistic), distribution.isf(alpha), alpha)
    warn("Every data set gives the same order, so F is infinite and the p-value exact.")
    ties = np.unique(ranks[0], return_counts=True)[1]
    log_orders = math.lgamma(k + 1) - sum(map(math.lgamma, ties + 1))
    return significance(np.inf, math.exp((1 - n) * log_orders), distribution.isf(alpha), alpha)


class Nemenyi(NamedTuple):
    """Two models differ if their mean ranks are more than the critical difference apart."""

    names: list[Any]
    mean_ranks: Floats
    critical_difference: float
    critical_value: float
    pvalues: Floats
    different_pairs: list[tuple[Any, Any]]


@documented(scores=_SCORES)
def nemenyi(
    scores: ArrayLike,
    *,
    greater_is_better: bool = True,
    alpha: float = 0.05,
    names: Sequence[Any] | None = None,
) -> Nemenyi:
    """Find the pairs of models that differ, once `friedman` has found that some do.

    Parameters
    ----------
    {scores}
    names : list, default=None
        The models' names. None is a frame's columns, or else their numbers.

    Returns
    -------
    names : list
        The models' names.
    mean_ranks : ndarray of shape (n_models,)
        Each model's mean rank, where 1 is the best.
    critical_difference : float
        The difference of mean ranks that is significant: q·√(k(k + 1) / 6N), for k models and N
        data sets.
    critical_value : float
        That q.
    pvalues : ndarray of shape (n_models, n_models)
        The p-value of each pair of models.
    different_pairs : list of pairs of names
        The pairs whose mean ranks are further apart than the critical difference.

    Examples
    --------
    >>> from fastml.stats import nemenyi
    >>> result = nemenyi([[0.9, 0.8, 0.7]] * 4, names=["A", "B", "C"])
    >>> round(result.critical_difference, 3), result.different_pairs
    (1.657, [('A', 'C')])
    """
    params.check_params("nemenyi", RULES, locals())
    ranks = _ranks(scores, greater_is_better)
    n, k = ranks.shape
    listed = list(getattr(scores, "columns", range(k)) if names is None else names)
    if len(listed) != k:
        raise ValueError(f"There are {len(listed)} names for {k} models.")
    means = ranks.mean(axis=0)
    error = math.sqrt(k * (k + 1) / 6 / n)
    distribution = stats.studentized_range(k, np.inf)
    differences, q = abs(means[:, None] - means), float(distribution.isf(alpha)) / math.sqrt(2)
    distinct, indices = np.unique(differences, return_inverse=True)
    pairs = [
        (listed[i], listed[j])
        for i, j in itertools.combinations(range(k), 2)
        if differences[i, j] > q * error
    ]
    return Nemenyi(
        names=listed,
        mean_ranks=means,
        critical_difference=q * error,
        critical_value=q,
        pvalues=distribution.sf(distinct / error * math.sqrt(2))[indices],
        different_pairs=pairs,
    )
