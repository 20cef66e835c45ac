"""Tests of several models on several data sets, by their ranks."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from fastml._base import params
from fastml._base.docstrings import documented
from fastml.stats._results import RETURNS, RULES, Significance, finite_scores, judged, rounding_of
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import stream

# A permutation test lists up to this many tables, and otherwise draws this many.
N_PERMUTATIONS = 50_000
_SCORES = """scores : array-like of shape (n_datasets, n_models)
    greater_is_better : bool, default=True
        False suits errors, and ranks. Scores that differ only by rounding tie.
    alpha : float, default=0.05"""


def ranks_of(scores: Any, greater_is_better: bool) -> Floats:
    """Return each row's ranks, from 1 for the best. Ties share their ranks' mean."""
    table = finite_scores(scores, "scores")
    gaps = (table[:, None] - table[:, :, None]) * (1 if greater_is_better else -1)
    rounding = np.reshape([rounding_of(row) for row in np.asarray(scores)], (-1, 1, 1))
    return (table.shape[1] + 1 + (np.sign(gaps) * (abs(gaps) > rounding)).sum(axis=2)) / 2


def _ranks(scores: Any, greater_is_better: bool) -> Floats:
    if len(shape := np.shape(scores)) != 2 or min(shape) < 2:
        raise ValueError(
            f"scores needs at least 2 data sets (rows) and 2 models (columns), not {shape}."
        )
    return ranks_of(scores, greater_is_better)


def _permuted_sums(deviations: Floats) -> Floats:
    """Return the columns' sums under the permutations of each row. The first is unpermuted."""
    n, k = deviations.shape
    if math.lgamma(k + 1) * (n - 1) <= math.log(N_PERMUTATIONS):
        orders, sums = np.array(list(itertools.permutations(range(k)))), deviations[:1]
        for row in deviations[1:]:
            sums = (sums[:, None] + row[orders]).reshape(-1, k)
        return sums
    random, sums = stream(0), np.zeros((N_PERMUTATIONS, k))
    for row in deviations:
        sums[0] += row
        sums[1:] += random.permuted(np.broadcast_to(row, sums[1:].shape), axis=1)
    return sums


def _permutation_test(deviations: Floats, spread: float, alpha: float) -> Significance:
    """Return the test of Friedman's χ² against its values under permutations of the rows."""
    squares = np.square(_permuted_sums(deviations)).sum(axis=1)  # exact: ranks are halves
    statistics = squares * (deviations.shape[1] - 1) / spread
    critical_value = np.sort(statistics)[::-1][int(alpha * len(statistics))]
    return judged(statistics[0], np.mean(squares >= squares[0]), critical_value, alpha)


@documented(scores=_SCORES, returns=RETURNS)
def friedman(
    scores: ArrayLike,
    *,
    greater_is_better: bool = True,
    alpha: float = 0.05,
    form: str = "f",
    tie_correction: bool = False,
) -> Significance:
    """Test the claim that all the models have the same mean rank.

    If every data set gives one order, F is infinite. The p-value is then the exact chance of that.

    Parameters
    ----------
    {scores}
    form : {"f", "chi2", "permutation"}, default="f"
        The textbook's approximations for many data sets: Iman and Davenport's F, and Friedman's
        χ². "permutation", which `compare_estimators` takes, holds for any number. It compares χ²
        with its values when each data set's ranks are permuted: in all ways, or in 50,000.
    tie_correction : bool, default=False
        The textbook has none. SciPy has it.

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
    n, k = (ranks := _ranks(scores, greater_is_better)).shape
    gaps = ranks - (k + 1) / 2
    if not gaps.any():
        warnings.warn(
            "All the models tie on every data set, so the p-value is taken to be 1.", stacklevel=2
        )
    spread = np.square(gaps).sum() if tie_correction and gaps.any() else n * k * (k * k - 1) / 12
    if form == "permutation":
        return _permutation_test(gaps, spread, alpha)
    agreement = np.square(gaps.sum(axis=0)).sum() / spread / n  # Kendall's W
    if form == "chi2":
        statistic, law = n * (k - 1) * agreement, stats.chi2(k - 1)
        return judged(statistic, law.sf(statistic), law.isf(alpha), alpha)
    law = stats.f(k - 1, (k - 1) * (n - 1))
    if agreement < 1 - 1e-12:
        statistic = (n - 1) * agreement / (1 - agreement)
        return judged(statistic, law.sf(statistic), law.isf(alpha), alpha)
    warnings.warn(
        "Every data set gives the same order, so F is infinite and the p-value exact.", stacklevel=2
    )
    ties = np.unique(ranks[0], return_counts=True)[1]
    log_orders = math.lgamma(k + 1) - sum(map(math.lgamma, ties + 1))
    return judged(np.inf, math.exp((1 - n) * log_orders), law.isf(alpha), alpha)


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
        The models'. None is a frame's columns, or else their numbers.

    Returns
    -------
    names : list
    mean_ranks : ndarray of shape (n_models,)
    critical_difference, critical_value : float
        CD, and the q of CD = q·√(k(k + 1) / 6N).
    pvalues : ndarray of shape (n_models, n_models)
    different_pairs : list of pairs of names

    Examples
    --------
    >>> from fastml.stats import nemenyi
    >>> result = nemenyi([[0.9, 0.8, 0.7]] * 4, names=["A", "B", "C"])
    >>> round(result.critical_difference, 3), result.different_pairs
    (1.657, [('A', 'C')])
    """
    params.check_params("nemenyi", RULES, locals())
    n, k = (ranks := _ranks(scores, greater_is_better)).shape
    if len(listed := list(getattr(scores, "columns", range(k)) if names is None else names)) != k:
        raise ValueError(f"There are {len(listed)} names for {k} models.")
    means = ranks.mean(axis=0)
    error = math.sqrt(k * (k + 1) / 6 / n)
    law = stats.studentized_range(k, np.inf)
    gaps, q = abs(means[:, None] - means), float(law.isf(alpha)) / math.sqrt(2)
    distinct, places = np.unique(gaps, return_inverse=True)
    pairs = [
        (listed[i], listed[j])
        for i, j in itertools.combinations(range(k), 2)
        if gaps[i, j] > q * error
    ]
    return Nemenyi(
        listed, means, q * error, q, law.sf(distinct / error * math.sqrt(2))[places], pairs
    )
