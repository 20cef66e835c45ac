"""ROC, precision-recall and cost curves, and the scores of a binary ranking."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from fastml._base import params
from fastml._base.docstrings import documented
from fastml._shared.score_input import SCORED
from fastml._warnings import warn
from fastml.metrics._ranking_input import check_and_sort, exceeds_float64, warn_if_class_is_absent
from fastml_kernels.metrics.ranking import (
    ThresholdCounts,
    cost_envelope,
    discordant_fraction,
    threshold_counts,
)
from fastml_kernels.runtime.arrays import Floats, Ints

_RULES = {"drop_intermediate": params.BOOLEAN}


def _curve_counts(y_true: Any, y_score: Any, pos_label: Any, sample_weight: Any) -> ThresholdCounts:
    by_class, scores = check_and_sort(y_true, y_score, pos_label, sample_weight)
    ranks, fps, tps = threshold_counts(*by_class)
    thresholds = (
        np.unique(scores)[ranks.astype(int)]
        if exceeds_float64(scores)
        else ranks.astype(scores.dtype)
    )
    return ThresholdCounts(thresholds=thresholds, false_positives=fps, true_positives=tps)


def _rates(counts: Floats, name: str) -> Floats:
    if counts[-1] > 0:
        return np.append(0, counts / counts[-1])
    warn(f"No {name} samples in y_true, so their rate is NaN.", UndefinedMetricWarning)
    return np.full(len(counts) + 1, np.nan)


def _drop_points(counts: ThresholdCounts, is_inner_kept: Ints) -> ThresholdCounts:
    is_kept = np.concatenate([[True], is_inner_kept, [True]])
    return ThresholdCounts(*(part[is_kept] for part in counts))


@documented(scored=SCORED)
def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = True,
) -> tuple[Floats, Floats, Floats]:
    """Return the false and true positive rates, and the decreasing thresholds that give them.

    Parameters
    ----------
    {scored}
    drop_intermediate : bool, default=True
        Whether to leave out the points that lie midway between their neighbours.

    Returns
    -------
    fpr, tpr : ndarray of shape (n_thresholds,)
        The false and the true positive rates, if scores from each threshold up count as positive.
    thresholds : ndarray of shape (n_thresholds,)
        The decreasing thresholds, of which the first is infinity.

    Examples
    --------
    >>> from fastml.metrics import roc_curve
    >>> [part.tolist() for part in roc_curve([0, 1, 0, 1], [1, 2, 3, 4])]
    [[0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0], [inf, 4.0, 3.0, 2.0, 1.0]]
    """
    params.check_params("roc_curve", _RULES, locals())
    counts = _curve_counts(y_true, y_score, pos_label, sample_weight)
    if drop_intermediate and len(counts.thresholds) > 2:
        is_corner = np.logical_or(
            np.diff(counts.false_positives, 2), np.diff(counts.true_positives, 2)
        )
        counts = _drop_points(counts, is_corner)
    thresholds = np.append(np.inf, counts.thresholds)
    return (
        _rates(counts.false_positives, "negative"),
        _rates(counts.true_positives, "positive"),
        thresholds,
    )


@documented(scored=SCORED)
def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = False,
) -> tuple[Floats, Floats, Floats]:
    """Return precision and recall at increasing thresholds, then 1 and 0, and the thresholds.

    Parameters
    ----------
    {scored}
    drop_intermediate : bool, default=False
        Whether to leave out the points whose neighbours have the same recall.

    Returns
    -------
    precision, recall : ndarray of shape (n_thresholds + 1,)
        Their values if scores from each threshold up count as positive, and last 1 and 0.
    thresholds : ndarray of shape (n_thresholds,)
        The increasing thresholds.

    Examples
    --------
    >>> from fastml.metrics import precision_recall_curve
    >>> [part.tolist() for part in precision_recall_curve([0, 1], [1, 2])]
    [[0.5, 1.0, 1.0], [1.0, 1.0, 0.0], [1, 2]]
    """
    params.check_params("precision_recall_curve", _RULES, locals())
    counts = _curve_counts(y_true, y_score, pos_label, sample_weight)
    if drop_intermediate and len(counts.thresholds) > 2:
        counts = _drop_points(counts, counts.true_positives[2:] > counts.true_positives[:-2])
    thresholds, fps, tps = (part[::-1] for part in counts)
    if not tps[0]:
        warn("No positive class found in y_true, recall is set to one for all thresholds.")
    recalls = tps / tps[0] if tps[0] else np.ones(len(tps))
    return np.append(tps / (tps + fps), 1), np.append(recalls, 0), thresholds


@documented(scored=SCORED)
def break_even_point(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the precision at the point where it equals the recall.

    That is the precision of the k highest scores, where k is the number of positives. Samples that
    tie at rank k count in proportion.

    Parameters
    ----------
    {scored}

    Examples
    --------
    >>> from fastml.metrics import break_even_point
    >>> break_even_point([0, 1, 0, 1], [1, 2, 3, 4])
    0.5
    """
    _, fps, tps = _curve_counts(y_true, y_score, pos_label, sample_weight)
    if warn_if_class_is_absent(tps[-1]):
        return float("nan")
    return float(np.interp(tps[-1], np.append(0, tps + fps), np.append(0, tps)) / tps[-1])


@documented(scored=SCORED)
def rank_loss(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the fraction of pairs in which a negative outscores a positive. A tie counts half.

    Parameters
    ----------
    {scored}

    Examples
    --------
    >>> from fastml.metrics import rank_loss
    >>> rank_loss([0, 1, 0, 1], [1, 2, 2, 4])
    0.125
    """
    (negatives, positives), _ = check_and_sort(y_true, y_score, pos_label, sample_weight)
    if warn_if_class_is_absent(negatives.total_weight, positives.total_weight):
        return float("nan")
    return discordant_fraction(negatives, positives)


class CostCurve(NamedTuple):
    """The vertices of the lower envelope of the cost lines, and the area under it."""

    probability_costs: Floats
    normalized_costs: Floats
    expected_cost: float


@documented(scored=SCORED)
def cost_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> CostCurve:
    """Return Drummond and Holte's cost curve: the lowest normalised cost of any threshold.

    Its argument is the probability cost p·cost₊ / (p·cost₊ + (1 − p)·cost₋), where p is the
    prior probability of the positive class.

    Parameters
    ----------
    {scored}

    Returns
    -------
    probability_costs, normalized_costs : ndarray
        The curve's vertices.
    expected_cost : float
        The area under it: the expected total cost.

    Examples
    --------
    >>> from fastml.metrics import cost_curve
    >>> cost_curve([0, 1, 0, 1], [1, 2, 3, 4]).expected_cost
    0.125
    """
    _, fps, tps = _curve_counts(y_true, y_score, pos_label, sample_weight)
    if warn_if_class_is_absent(fps[-1], tps[-1]):
        return CostCurve(np.array([0.0, 1.0]), np.full(2, np.nan), float("nan"))
    x, y = cost_envelope(_rates(fps, "negative"), _rates(tps, "positive"))
    return CostCurve(x, y, float(np.trapezoid(y, x)))
