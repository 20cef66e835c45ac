"""The area under the ROC curve, for two classes, several classes or several labels."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_sample_weight, finite_matrix
from fastml._base.dask_input import compute_together
from fastml._base.encoding import encode, indices_of
from fastml._shared.score_input import as_labels, as_numbers, check_same_length
from fastml.metrics._curves import classes_of, exactly_ordered, lacks_a_class, ranked_classes
from fastml_kernels.metrics.ranking import misordered_share, sweep
from fastml_kernels.runtime.arrays import Floats, Ints

_RULES = {
    "average": params.one_of("micro", "macro", "samples", "weighted") | params.NONE,
    "max_fpr": params.real(0, 1, "(]") | params.NONE,
    "multi_class": params.one_of("raise", "ovr", "ovo"),
}


def _area(
    is_positive: Ints, scores: Floats, weights: Floats | None = None, limit: float = 1
) -> float:
    sides = ranked_classes(exactly_ordered(scores), is_positive, weights)
    if lacks_a_class(*(side.total for side in sides)):
        return float("nan")
    if limit == 1:
        return 1 - misordered_share(*sides)
    x, y = (np.append(0, counts / counts[-1]) for counts in sweep(*sides)[1:])
    end = x.searchsorted(limit, "right")
    last = np.interp(limit, x[end - 1 : end + 1], y[end - 1 : end + 1])
    area, chance = np.trapezoid(np.append(y[:end], last), np.append(x[:end], limit)), limit**2 / 2
    return float(1 + (area - chance) / (limit - chance)) / 2  # McClish's scale: ½ is chance


def _by_labels(
    table: Ints, scores: Floats, weights: Floats | None, average: str | None, limit: float
) -> Any:
    if table.shape != scores.shape:
        raise ValueError(f"y_true has the shape {table.shape}, but y_score {scores.shape}.")
    if average == "micro":
        repeated = None if weights is None else weights.repeat(table.shape[1])
        return _area(table.ravel(), scores.ravel(), repeated, limit)
    if average == "samples":
        areas = [_area(*pair, None, limit) for pair in zip(table, scores, strict=True)]
        shares = weights
    else:
        areas = [_area(*pair, weights, limit) for pair in zip(table.T, scores.T, strict=True)]
        shares = np.average(table, 0, weights) if average == "weighted" else None
    if average is None:
        return np.array(areas)
    shares = np.ones(len(areas)) if shares is None else shares
    return float(np.where(shares > 0, areas, 0) @ shares / (shares.sum() or 1))


def _by_pairs(codes: Ints, scores: Floats, is_weighted: bool) -> float:
    """Return Hand and Till's mean over the pairs of classes."""
    areas, sizes = [], []
    for pair in itertools.combinations(np.unique(codes), 2):
        rows = np.flatnonzero(np.isin(codes, pair))
        areas.append(np.mean([_area(codes[rows] == c, scores[rows, c]) for c in pair]))
        sizes.append(len(rows) if is_weighted else 1)
    return float("nan") if lacks_a_class(len(areas)) else float(np.average(areas, weights=sizes))


def _columns(true: np.ndarray, scores: Floats, labels: Any) -> Ints:
    """Return the column of each row's class."""
    if scores.ndim != 2:
        raise ValueError(
            "`y_score` needs to be of shape `(n_samples, n_classes)`, since `y_true` has several "
            "classes."
        )
    if not np.allclose(1, finite_matrix(scores, "y_score").sum(axis=1)):
        raise ValueError(
            "Target scores need to be probabilities for multiclass roc_auc: rows must sum to 1."
        )
    present, codes = encode(true)
    classes = present if labels is None else np.ravel(labels)
    if not np.array_equal(np.unique(classes), classes):
        raise ValueError("Parameter 'labels' must be unique and ordered")
    if len(classes) != scores.shape[1]:
        raise ValueError(
            f"Number of classes, {len(classes)}, not equal to the number of columns in "
            f"'y_score', {scores.shape[1]}"
        )
    if (places := indices_of(present, classes)).min() < 0:
        raise ValueError("'y_true' contains labels not in parameter 'labels'")
    return places[codes]


def roc_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: str | None = "macro",
    sample_weight: ArrayLike | None = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: ArrayLike | None = None,
) -> Any:
    """Return the chance that a positive row outscores a negative one. A tie counts half.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        Of two classes, the greater is the positive one.
    y_score : array-like of shape (n_samples,) or (n_samples, n_classes)
        Probabilities, if there are more than two classes.
    average : {"macro", "micro", "weighted", "samples"} or None, default="macro"
        As in `f1_score`.
    sample_weight : array-like of shape (n_samples,), default=None
    max_fpr : float, default=None
        Gives the standardised area up to this false positive rate.
    multi_class : {"raise", "ovr", "ovo"}, default="raise"
        Whether more than two classes are scored against the rest, or in pairs.
    labels : array-like, default=None
        The sorted classes of the columns.

    Examples
    --------
    >>> from fastml.metrics import roc_auc_score
    >>> roc_auc_score([0, 1, 0, 1], [1, 2, 3, 4])
    0.75
    """
    params.check_params("roc_auc_score", _RULES, locals())
    y_true, y_score, sample_weight = compute_together(
        y_true=y_true, y_score=y_score, sample_weight=sample_weight
    )
    true, scores = as_labels(y_true, "y_true"), as_numbers(y_score, "y_score")
    check_same_length(true, scores)
    weights, limit = check_sample_weight(sample_weight, len(scores)), max_fpr or 1
    if true.ndim == 2:
        return _by_labels(true.toarray(), scores, weights, average, limit)
    if len(classes := classes_of(true)) <= 2 and scores.shape[1:] <= (2,):
        return _area(true == classes[-1], scores, weights, limit)
    if limit < 1:
        raise ValueError(
            "Partial AUC computation not available in multiclass setting: max_fpr must be None."
        )
    if multi_class == "raise":
        raise ValueError("multi_class must be in ('ovo', 'ovr')")
    if average not in (
        averages := ("macro", "weighted", *("micro", None) * (multi_class == "ovr"))
    ):
        raise ValueError(f"average must be one of {averages} for multi_class={multi_class!r}")
    codes = _columns(true, scores, labels)
    if multi_class == "ovr":
        return _by_labels(codes[:, None] == np.arange(scores.shape[1]), scores, weights, average, 1)
    if weights is not None:
        raise ValueError("sample_weight is not supported for multiclass one-vs-one ROC AUC")
    return _by_pairs(codes, scores, average == "weighted")
