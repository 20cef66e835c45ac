"""What happens as a threshold moves through the scores of two classes."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from fastml._base import params
from fastml._base.categories import items_of
from fastml._base.checks import check_sample_weight, finite_matrix
from fastml._base.dask_input import compute_together
from fastml._base.docstrings import documented
from fastml._base.encoding import encode, indices_of
from fastml._shared.score_input import SCORED, as_labels, as_numbers, check_same_length
from fastml_kernels.metrics.ranking import (
    Ranked,
    Sweep,
    cost_envelope,
    misordered_share,
    ranked,
    sweep,
)
from fastml_kernels.runtime.arrays import Floats, Ints


def classes_of(labels: np.ndarray) -> np.ndarray:
    """Return the sorted classes. Two neighbouring whole numbers need no search."""
    if labels.dtype.kind in "biu" and int(high := labels.max()) - int(low := labels.min()) < 2:
        return np.unique([low, high])
    return encode(labels)[0]


def ranked_classes(
    scores: np.ndarray, is_positive: Ints, weights: Floats | None
) -> tuple[Ranked, Ranked]:
    """Return the negatives and the positives, if all the scores are finite."""
    if scores.ndim != 1:
        raise ValueError(f"y should be a 1d array, got y_score of shape {scores.shape} instead.")
    sides = ranked(scores, is_positive, weights)
    ends = np.concatenate([end for side in sides for end in (side.scores[:1], side.scores[-1:])])
    if weights is not None or not np.isfinite(ends).all():  # sorting puts NaN at an end
        finite_matrix(scores[:, None], "y_score")
    return sides


def _is_coarse(scores: np.ndarray) -> bool:
    """Return whether float64 could merge distinct scores, as it does time stamps in nanoseconds."""
    return scores.dtype.kind in "iu" and max(-int(scores.min()), int(scores.max())) > 2**53


def exactly_ordered(scores: np.ndarray) -> np.ndarray:
    """Return the scores, or their ranks if float64 cannot hold them."""
    return np.unique(scores, return_inverse=True)[1] if _is_coarse(scores) else scores


def _sides(name: str, given: Mapping[str, Any]) -> tuple[tuple[Ranked, Ranked], np.ndarray]:
    params.check_params(name, {"drop_intermediate": params.BOOLEAN}, given)
    y_true, y_score, sample_weight = compute_together(
        y_true=given["y_true"], y_score=given["y_score"], sample_weight=given["sample_weight"]
    )
    labels, scores = as_labels(y_true, "y_true"), as_numbers(y_score, "y_score")
    check_same_length(labels, scores)
    if labels.ndim == 2:
        raise ValueError("multilabel-indicator format is not supported")
    present, positive = classes_of(labels), given["pos_label"]
    classes = items_of(present)
    if positive is None and len(classes) > 2:
        raise ValueError("multiclass format is not supported. Name one class as pos_label.")
    if positive is None and not (set(classes) <= {0, 1} or set(classes) <= {-1, 1}):
        raise ValueError(
            f"y_true takes value in {{{', '.join(map(repr, classes))}}} and pos_label is not "
            "specified: "
            "either make y_true take value in {0, 1} or {-1, 1} or pass pos_label explicitly."
        )
    positive = 1 if positive is None else positive
    weights = check_sample_weight(sample_weight, len(labels))
    (place,) = indices_of([positive], present)
    is_positive = labels == classes[place] if place >= 0 else np.zeros(len(labels), bool)
    return ranked_classes(exactly_ordered(scores), is_positive, weights), scores


def _swept(name: str, given: Mapping[str, Any]) -> Sweep:
    sides, scores = _sides(name, given)
    ranks, false, true = sweep(*sides)
    thresholds = (
        np.unique(scores)[ranks.astype(int)] if _is_coarse(scores) else ranks.astype(scores.dtype)
    )
    return Sweep(thresholds, false, true)


def lacks_a_class(*totals: float) -> bool:
    """Return whether a class has no weight, and warn if so."""
    if not all(totals):
        message = "Only one class is present in y_true, so the score is not defined."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=4)
    return not all(totals)


def _rates(counts: Floats, name: str) -> Floats:
    if counts[-1] > 0:
        return np.append(0, counts / counts[-1])
    warnings.warn(
        f"No {name} samples in y_true, so their rate is NaN.", UndefinedMetricWarning, stacklevel=3
    )
    return np.full(len(counts) + 1, np.nan)


def _kept(found: Sweep, is_inner_kept: Ints) -> Sweep:
    is_kept = np.concatenate([[True], is_inner_kept, [True]])
    return Sweep(*(part[is_kept] for part in found))


@documented(scored=SCORED)
def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = True,
) -> tuple[Floats, Floats, Floats]:
    """Return the false and true positive rates, and the falling thresholds that give them.

    Parameters
    ----------
    {scored}
    drop_intermediate : bool, default=True
        Whether to leave out the points that lie midway between their neighbours.

    Examples
    --------
    >>> from fastml.metrics import roc_curve
    >>> [part.tolist() for part in roc_curve([0, 1, 0, 1], [1, 2, 3, 4])]
    [[0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0], [inf, 4.0, 3.0, 2.0, 1.0]]
    """
    found = _swept("roc_curve", locals())
    if drop_intermediate and len(found.thresholds) > 2:
        found = _kept(found, np.logical_or(*(np.diff(counts, 2) for counts in found[1:])))
    thresholds = np.append(np.inf, found.thresholds)
    return (
        _rates(found.false_positives, "negative"),
        _rates(found.true_positives, "positive"),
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
    """Return the precision and recall at each rising threshold, then 1 and 0, and the thresholds.

    Parameters
    ----------
    {scored}
    drop_intermediate : bool, default=False
        Whether to leave out the points whose neighbours have the same recall.

    Examples
    --------
    >>> from fastml.metrics import precision_recall_curve
    >>> [part.tolist() for part in precision_recall_curve([0, 1], [1, 2])]
    [[0.5, 1.0, 1.0], [1.0, 1.0, 0.0], [1, 2]]
    """
    found = _swept("precision_recall_curve", locals())
    if drop_intermediate and len(found.thresholds) > 2:
        found = _kept(found, found.true_positives[2:] > found.true_positives[:-2])
    thresholds, false, true = (part[::-1] for part in found)
    if not true[0]:
        warnings.warn(
            "No positive class found in y_true, recall is set to one for all thresholds.",
            stacklevel=2,
        )
    recalls = true / true[0] if true[0] else np.ones(len(true))
    return np.append(true / (true + false), 1), np.append(recalls, 0), thresholds


@documented(scored=SCORED)
def break_even_point(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the precision where it equals the recall: among as many top rows as there are
    positives.

    Rows that tie at that place count in proportion.

    Parameters
    ----------
    {scored}

    Examples
    --------
    >>> from fastml.metrics import break_even_point
    >>> break_even_point([0, 1, 0, 1], [1, 2, 3, 4])
    0.5
    """
    _, false, true = _swept("break_even_point", locals())
    if lacks_a_class(true[-1]):
        return float("nan")
    return float(np.interp(true[-1], np.append(0, true + false), np.append(0, true)) / true[-1])


@documented(scored=SCORED)
def rank_loss(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of pairs in which a negative outscores a positive. A tie counts half.

    Parameters
    ----------
    {scored}

    Examples
    --------
    >>> from fastml.metrics import rank_loss
    >>> rank_loss([0, 1, 0, 1], [1, 2, 2, 4])
    0.125
    """
    sides = _sides("rank_loss", locals())[0]
    return (
        float("nan") if lacks_a_class(*(side.total for side in sides)) else misordered_share(*sides)
    )


class CostCurve(NamedTuple):
    """The corners of the lower envelope of the cost lines, and the area under it."""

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
    """Return the least normalised cost of any threshold, for each share of the cost that positives
    have.

    That share is p·cost₊ / (p·cost₊ + (1 − p)·cost₋), where p is the positives' prior.

    Parameters
    ----------
    {scored}

    Returns
    -------
    probability_costs, normalized_costs : ndarray
        The curve's corners.
    expected_cost : float
        The area under it: the expected total cost.

    Examples
    --------
    >>> from fastml.metrics import cost_curve
    >>> cost_curve([0, 1, 0, 1], [1, 2, 3, 4]).expected_cost
    0.125
    """
    _, false, true = _swept("cost_curve", locals())
    if lacks_a_class(false[-1], true[-1]):
        return CostCurve(np.array([0.0, 1.0]), np.full(2, np.nan), float("nan"))
    x, y = cost_envelope(_rates(false, "negative"), _rates(true, "positive"))
    return CostCurve(x, y, float(np.trapezoid(y, x)))
