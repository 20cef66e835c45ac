"""Precision, recall, and their harmonic means."""

import math
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from fastml._base import params
from fastml._base.docstrings import documented
from fastml._base.encoding import indices_of
from fastml._shared.score_labels import Compared, compared
from fastml_kernels.runtime.arrays import Floats

_RULES = {
    "beta": params.real(0, ends="[]"),
    "average": params.one_of("binary", "micro", "macro", "weighted", "samples") | params.NONE,
    "zero_division": params.one_of("warn")
    | params.Rule("0, 1 or NaN", lambda v: isinstance(v, Real) and (v in (0, 1) or math.isnan(v))),
}
_SHARED = """y_true, y_pred : array-like of shape (n_samples,) or (n_samples, n_labels)
        Classes, or a 0 or 1 for each label.
    labels : array-like, default=None
        The classes to score, in order. None is all, sorted.
    pos_label : label, default=1
        The class that "binary" scores.
    average : {"binary", "micro", "macro", "weighted", "samples"} or None, default="binary"
        "micro" pools the counts, "macro" averages the classes' scores, "weighted" weighs those by
        their true rows, and "samples" averages the rows' scores over labels. None gives each
        class's.
    sample_weight : array-like of shape (n_samples,), default=None
    zero_division : "warn", 0, 1 or NaN, default="warn"
        The score of 0 / 0. "warn" is 0 with a warning. Averages leave out NaN."""


def _by_labels(given: Compared, labels: Any, average: str | None) -> Floats:
    if average == "binary":
        raise ValueError(
            "Target is multilabel-indicator but average='binary'. Please choose another average "
            "setting."
        )
    tables = [given.true.multiply(given.predicted), given.predicted, given.true]
    if labels is not None:
        if (columns := indices_of(labels, np.arange(given.true.shape[1]))).min(initial=0) < 0:
            raise ValueError(
                f"All labels must be in [0, {given.true.shape[1]}) for multilabel targets."
            )
        tables = [table[:, columns] for table in tables]
    weights = np.ones(given.true.shape[0]) if given.weights is None else given.weights
    return np.array([t.sum(axis=1) if average == "samples" else weights @ t for t in tables], float)


def _by_classes(given: Compared, labels: Any, average: str | None, pos_label: Any) -> Floats:
    classes, true, predicted, weights = given.pairs()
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
    counts = np.array([np.bincount(codes, own, len(classes) + 1) for codes, own in sums])
    return counts[:, :-1] if labels is None else counts[:, indices_of(labels, classes)]


def _warn_of_no_total(share: float, average: str | None, n_scores: int) -> None:
    words = {1.0: ("Precision", "predicted"), 0.0: ("Recall", "true")}
    what, lack = words.get(share, ("F-score", "true nor predicted"))
    scored, counted = ("samples", "labels") if average == "samples" else ("labels", "samples")
    where = "due to" if n_scores == 1 else f"in {scored} with"
    warnings.warn(
        f"{what} is ill-defined and being set to 0.0 {where} no {lack} {counted}. "
        "Use `zero_division` parameter to control this behavior.",
        UndefinedMetricWarning,
        stacklevel=4,
    )


def _score(name: str, beta: float, options: Mapping[str, Any]) -> Any:
    """Return hits / (s·true + (1 − s)·predicted), where s = β² / (1 + β²)."""
    params.check_params(name, _RULES, options)
    labels, average, pos_label, convention = (
        options[k] for k in ("labels", "average", "pos_label", "zero_division")
    )
    given = compared(options["y_true"], options["y_pred"], options["sample_weight"])
    if average != "binary" and pos_label not in (None, 1):
        warnings.warn(
            f"Note that pos_label (set to {pos_label!r}) is ignored when average != 'binary'.",
            stacklevel=3,
        )
    counts = (
        _by_labels(given, labels, average)
        if given.is_multilabel
        else _by_classes(given, labels, average, pos_label)
    )
    hits, predicted, true = counts.sum(axis=1, keepdims=True) if average == "micro" else counts
    share = 1 / (1 + beta * beta)
    totals = share * predicted + (1 - share) * true
    scores = hits / np.where(totals > 0, totals, 1)
    if not totals.all():
        scores[totals == 0] = 0 if convention == "warn" else convention
        if convention == "warn":
            _warn_of_no_total(share, average, len(scores))
    if average is None:
        return scores
    weights = true if average == "weighted" else given.weights if average == "samples" else None
    is_known = ~np.isnan(scores)
    if weights is None or not weights[is_known].any():
        return float(scores[is_known].sum() / n) if (n := np.count_nonzero(is_known)) else math.nan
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
    """Return the share of the predicted positives that are true.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from fastml.metrics import precision_score
    >>> precision_score([0, 1, 1, 1], [1, 1, 0, 0])
    0.5
    """
    return _score("precision_score", 0, locals())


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
    """Return the share of the true positives that are found.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from fastml.metrics import recall_score
    >>> recall_score([1, 1, 1, 1], [1, 0, 0, 0])
    0.25
    """
    return _score("recall_score", math.inf, locals())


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
    return _score("f1_score", 1, locals())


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
    """Return (1 + β²)·P·R / (β²·P + R).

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
    return _score("fbeta_score", beta, locals())
