"""Precision, recall, and their harmonic means."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from fastml._base import params
from fastml._base.docstrings import documented
from fastml._base.encoding import indices_of
from fastml._shared.score_labels import LabelPair, check_label_pair
from fastml._warnings import warn
from fastml_kernels.runtime.arrays import Floats

_RULES = {
    "beta": params.real(0, ends="[]"),
    "average": params.one_of("binary", "micro", "macro", "weighted", "samples") | params.NONE,
    "zero_division": params.one_of("warn")
    | params.Rule("0, 1 or NaN", lambda v: isinstance(v, Real) and (v in (0, 1) or math.isnan(v))),
}
_SHARED = """y_true, y_pred : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true and the predicted classes, or a 0 or 1 for each label.
    labels : array-like, default=None
        The classes to score, in order. None is all, sorted.
    pos_label : label, default=1
        The class that "binary" scores.
    average : {"binary", "micro", "macro", "weighted", "samples"} or None, default="binary"
        "micro" pools the counts, "macro" averages the classes' scores, "weighted" weighs those by
        their support, and "samples" averages the samples' scores over labels. None gives the score
        of each class.
    sample_weight : array-like of shape (n_samples,), default=None
        The samples' weights. None is 1 for each.
    zero_division : "warn", 0, 1 or NaN, default="warn"
        The score of 0 / 0. "warn" is 0 with a warning. Averages leave out NaN."""


def _multilabel_counts(targets: LabelPair, labels: Any, average: str | None) -> Floats:
    """Return TP, TP + FP and TP + FN as rows, for each label, or for each sample."""
    if average == "binary":
        raise ValueError(
            "Target is multilabel-indicator but average='binary'. Please choose another average "
            "setting."
        )
    indicators = [targets.true.multiply(targets.predicted), targets.predicted, targets.true]
    if labels is not None:
        if (columns := indices_of(labels, np.arange(targets.true.shape[1]))).min(initial=0) < 0:
            raise ValueError(
                f"All labels must be in [0, {targets.true.shape[1]}) for multilabel targets."
            )
        indicators = [table[:, columns] for table in indicators]
    weights = np.ones(targets.true.shape[0]) if targets.weights is None else targets.weights
    return np.array(
        [t.sum(axis=1) if average == "samples" else weights @ t for t in indicators], float
    )


def _multiclass_counts(
    targets: LabelPair, labels: Any, average: str | None, pos_label: Any
) -> Floats:
    """Return TP, TP + FP and TP + FN as rows, for each class."""
    classes, true, predicted, weights = targets.confusion_entries()
    if average == "samples":
        raise ValueError(
            "Samplewise metrics are not available outside of multilabel classification."
        )
    if average == "binary":
        if len(classes) > 2:
            raise ValueError(
                "Target is multiclass but average='binary'. Please choose another average setting."
            )
        if len(classes) == 2 and indices_of([pos_label], classes)[0] < 0:
            raise ValueError(
                f"pos_label={pos_label} is not a valid label. It should be one of {classes}"
            )
        labels = [pos_label]
    sums = (true, weights * (true == predicted)), (predicted, weights), (true, weights)
    # A label that never occurs has the index −1, which selects the extra column of zeros.
    counts = np.array([np.bincount(codes, terms, len(classes) + 1) for codes, terms in sums])
    return counts[:, :-1] if labels is None else counts[:, indices_of(labels, classes)]


def _warn_of_zero_division(precision_weight: float, average: str | None, n_scores: int) -> None:
    words = {1.0: ("Precision", "predicted"), 0.0: ("Recall", "true")}
    what, absent = words.get(precision_weight, ("F-score", "true nor predicted"))
    scored, counted = ("samples", "labels") if average == "samples" else ("labels", "samples")
    where = "due to" if n_scores == 1 else f"in {scored} with"
    warn(
        f"{what} is ill-defined and being set to 0.0 {where} no {absent} {counted}. "
        "Use `zero_division` parameter to control this behavior.",
        UndefinedMetricWarning,
    )


def _f_score(name: str, beta: float, options: Mapping[str, Any]) -> Any:
    """Return the F-score TP / (a·(TP + FP) + (1 − a)·(TP + FN)), where a = 1 / (1 + β²)."""
    params.check_params(name, _RULES, options)
    labels, average, pos_label, zero_division = (
        options[k] for k in ("labels", "average", "pos_label", "zero_division")
    )
    targets = check_label_pair(options["y_true"], options["y_pred"], options["sample_weight"])
    if average != "binary" and pos_label not in (None, 1):
        warn(f"Note that pos_label (set to {pos_label!r}) is ignored when average != 'binary'.")
    counts = (
        _multilabel_counts(targets, labels, average)
        if targets.is_multilabel
        else _multiclass_counts(targets, labels, average, pos_label)
    )
    true_positives, predicted, support = (
        counts.sum(axis=1, keepdims=True) if average == "micro" else counts
    )
    precision_weight = 1 / (1 + beta * beta)
    denominators = precision_weight * predicted + (1 - precision_weight) * support
    scores = true_positives / np.where(denominators > 0, denominators, 1)
    if not denominators.all():
        scores[denominators == 0] = 0 if zero_division == "warn" else zero_division
        if zero_division == "warn":
            _warn_of_zero_division(precision_weight, average, len(scores))
    if average is None:
        return scores
    weights = None
    if average == "weighted":
        weights = support
    elif average == "samples":
        weights = targets.weights
    is_known = ~np.isnan(scores)
    if weights is None or not weights[is_known].any():
        n_known = np.count_nonzero(is_known)
        return float(scores[is_known].sum() / n_known) if n_known else math.nan
    return float(np.average(scores[is_known], weights=weights[is_known]))


@documented(shared=_SHARED)
def precision_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the precision TP / (TP + FP): the fraction of predicted positives that are right.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from fastml.metrics import precision_score
    >>> precision_score([0, 1, 1, 1], [1, 1, 0, 0])
    0.5
    """
    return _f_score("precision_score", 0, locals())


@documented(shared=_SHARED)
def recall_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the recall TP / (TP + FN): the fraction of the positives that are found.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from fastml.metrics import recall_score
    >>> recall_score([1, 1, 1, 1], [1, 0, 0, 0])
    0.25
    """
    return _f_score("recall_score", math.inf, locals())


@documented(shared=_SHARED)
def f1_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the harmonic mean of precision and recall.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from fastml.metrics import f1_score
    >>> f1_score([0, 1, 1, 1], [1, 1, 0, 0])
    0.4
    """
    return _f_score("f1_score", 1, locals())


@documented(shared=_SHARED)
def fbeta_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the F-score (1 + β²)·P·R / (β²·P + R), of the precision P and the recall R.

    Parameters
    ----------
    {shared}
    beta : float
        Above 1, recall counts for more than precision.

    Examples
    --------
    >>> from fastml.metrics import fbeta_score
    >>> round(fbeta_score([0, 1, 1, 1], [1, 1, 0, 0], beta=2), 3)
    0.357
    """
    return _f_score("fbeta_score", beta, locals())
