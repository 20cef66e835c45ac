"""The parameters and the result that the significance tests share, and Student's t-test."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml._warnings import warn
from fastml_kernels.runtime.arrays import Floats

RULES = {
    "alpha": params.real(0, 1, "()"),
    "alternative": params.one_of("two-sided", "greater", "less"),
    **dict.fromkeys(("exact", "correction", "greater_is_better", "tie_correction"), params.BOOLEAN),
}
RETURNS = """Returns
    -------
    statistic : float
        The test statistic.
    pvalue : float
        The probability, under the null hypothesis, of a statistic at least as extreme.
    critical_value : float
        The value that the statistic must pass to be significant.
    is_significant : bool
        Whether the p-value is at most `alpha`."""
ALTERNATIVE = """alpha : float, default=0.05
        The significance level.
    alternative : {"two-sided", "greater", "less"}, default="two-sided"
        The alternative hypothesis. "greater" is that the mean score of the first argument exceeds
        the second's, and "less" that it falls short."""


class Significance(NamedTuple):
    """A statistic, its p-value, and the value that it must pass to be significant at alpha."""

    statistic: float
    pvalue: float
    critical_value: float
    is_significant: bool


def significance(statistic: Any, pvalue: Any, critical_value: Any, alpha: float) -> Significance:
    """Return the result of a test, in Python's own numbers."""
    return Significance(
        statistic=float(statistic),
        pvalue=float(pvalue),
        critical_value=float(critical_value),
        is_significant=bool(pvalue <= alpha),
    )


def finite_scores(scores: Any, name: str) -> Floats:
    """Return finite numbers as float64, in their own shape."""
    given = np.atleast_1d(scores)
    matrix = given.reshape(len(given), -1) if given.size else given[:, None]
    return finite_matrix(matrix, name).astype(float).reshape(given.shape)


def rounding_error(*scores: Any) -> float:
    """Return how far rounding alone can move a difference of these scores."""
    arrays = [np.asarray(values) for values in scores]
    eps = max(np.finfo(a.dtype if a.dtype.kind == "f" else float).eps for a in arrays)
    return float(4 * eps * max(abs(a.astype(float)).max() for a in arrays))


def student_t_test(
    mean: float, standard_error: float, df: int, rounding: float, alpha: float, alternative: str
) -> Significance:
    """Return the test of mean / standard error against Student's t."""
    if standard_error <= rounding:
        statistic = np.copysign(np.inf, mean) if abs(mean) > rounding else 0
        message = f"The differences have zero variance, so t is taken to be {statistic}."
        warn(message)
    else:
        statistic = mean / standard_error
    t = stats.t(df)
    if alternative == "two-sided":
        return significance(statistic, 2 * t.sf(abs(statistic)), t.isf(alpha / 2), alpha)
    sign = 1 if alternative == "greater" else -1
    return significance(statistic, t.sf(sign * statistic), sign * t.isf(alpha), alpha)


def mean_and_standard_error(values: Floats) -> tuple[float, float, int]:
    """Return the mean of a vector, its standard error, and the degrees of freedom."""
    if values.ndim != 1 or len(values) < 2:
        raise ValueError(
            f"A t-test needs a list of at least 2 scores, not the shape {values.shape}."
        )
    return values.mean(), values.std(ddof=1) / len(values) ** 0.5, len(values) - 1
