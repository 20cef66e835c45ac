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
from fastml.metrics._ranking_input import (
    classes_of,
    order_preserving_scores,
    sorted_class_scores,
    warn_if_class_is_absent,
)
from fastml_kernels.metrics.ranking import discordant_fraction, threshold_counts
from fastml_kernels.runtime.arrays import Floats, Ints

_RULES = {
    "average": params.one_of("micro", "macro", "samples", "weighted") | params.NONE,
    "max_fpr": params.real(0, 1, "(]") | params.NONE,
    "multi_class": params.one_of("raise", "ovr", "ovo"),
}


def _binary_auc(
    is_positive: Ints, scores: Floats, weights: Floats | None = None, max_fpr: float = 1
) -> float:
    by_class = sorted_class_scores(order_preserving_scores(scores), is_positive, weights)
    if warn_if_class_is_absent(*(samples.total_weight for samples in by_class)):
        return float("nan")
    if max_fpr == 1:
        return 1 - discordant_fraction(*by_class)
    counts = threshold_counts(*by_class)
    fpr = np.append(0, counts.false_positives / counts.false_positives[-1])
    tpr = np.append(0, counts.true_positives / counts.true_positives[-1])
    end = fpr.searchsorted(max_fpr, "right")
    last_tpr = np.interp(max_fpr, fpr[end - 1 : end + 1], tpr[end - 1 : end + 1])
    area = np.trapezoid(np.append(tpr[:end], last_tpr), np.append(fpr[:end], max_fpr))
    # McClish's correction maps the area of a random ranking to ½, and of a perfect one to 1.
    random_area = max_fpr**2 / 2
    return float(1 + (area - random_area) / (max_fpr - random_area)) / 2


def _multilabel_auc(
    indicators: Ints, scores: Floats, weights: Floats | None, average: str | None, max_fpr: float
) -> Any:
    if indicators.shape != scores.shape:
        raise ValueError(f"y_true has the shape {indicators.shape}, but y_score {scores.shape}.")
    if average == "micro":
        repeated = None if weights is None else weights.repeat(indicators.shape[1])
        return _binary_auc(indicators.ravel(), scores.ravel(), repeated, max_fpr)
    if average == "samples":
        areas = [_binary_auc(*pair, None, max_fpr) for pair in zip(indicators, scores, strict=True)]
        area_weights = weights
    else:
        areas = [
            _binary_auc(*pair, weights, max_fpr)
            for pair in zip(indicators.T, scores.T, strict=True)
        ]
        area_weights = np.average(indicators, 0, weights) if average == "weighted" else None
    if average is None:
        return np.array(areas)
    area_weights = np.ones(len(areas)) if area_weights is None else area_weights
    return float(np.where(area_weights > 0, areas, 0) @ area_weights / (area_weights.sum() or 1))


def _one_vs_one_auc(codes: Ints, scores: Floats, is_weighted: bool) -> float:
    """Return the one-vs-one AUC: Hand and Till's mean over the pairs of classes."""
    areas, sizes = [], []
    for pair in itertools.combinations(np.unique(codes), 2):
        rows = np.flatnonzero(np.isin(codes, pair))
        areas.append(np.mean([_binary_auc(codes[rows] == c, scores[rows, c]) for c in pair]))
        sizes.append(len(rows) if is_weighted else 1)
    if warn_if_class_is_absent(len(areas)):
        return float("nan")
    return float(np.average(areas, weights=sizes))


def _class_columns(true: np.ndarray, scores: Floats, labels: Any) -> Ints:
    """Return the column of each sample's class."""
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
    if (columns := indices_of(present, classes)).min() < 0:
        raise ValueError("'y_true' contains labels not in parameter 'labels'")
    return columns[codes]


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
    """Return the probability that a positive outscores a negative sample. A tie counts half.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true classes, or a 0 or 1 for each label. Of two classes, the greater is positive.
    y_score : array-like of shape (n_samples,) or (n_samples, n_classes)
        The scores of the positive class, or of each label. For more than two classes, they are each
        class's probabilities.
    average : {"macro", "micro", "weighted", "samples"} or None, default="macro"
        How the areas of several classes or labels are combined. "macro" averages them, "weighted"
        weighs them by their support, "micro" pools all the scores, and "samples" averages each
        sample's area over its labels. None gives each one's own area.
    sample_weight : array-like of shape (n_samples,), default=None
        The samples' weights. None is 1 for each.
    max_fpr : float, default=None
        Gives the standardised area up to this false positive rate.
    multi_class : {"raise", "ovr", "ovo"}, default="raise"
        Whether more than two classes are scored one-vs-rest or one-vs-one.
    labels : array-like, default=None
        The sorted classes of the columns.

    Returns
    -------
    float or ndarray of shape (n_classes,)
        The area under the ROC curve. It is NaN, with a warning, if only one class is present.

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
    weights = check_sample_weight(sample_weight, len(scores))
    max_fpr = max_fpr or 1
    if true.ndim == 2:
        return _multilabel_auc(true.toarray(), scores, weights, average, max_fpr)
    if len(classes := classes_of(true)) <= 2 and scores.shape[1:] <= (2,):
        return _binary_auc(true == classes[-1], scores, weights, max_fpr)
    if max_fpr < 1:
        raise ValueError(
            "Partial AUC computation not available in multiclass setting: max_fpr must be None."
        )
    if multi_class == "raise":
        raise ValueError("multi_class must be in ('ovo', 'ovr')")
    averages: tuple[str | None, ...] = ("macro", "weighted")
    if multi_class == "ovr":
        averages += ("micro", None)
    if average not in averages:
        raise ValueError(f"average must be one of {averages} for multi_class={multi_class!r}")
    codes = _class_columns(true, scores, labels)
    if multi_class == "ovr":
        return _multilabel_auc(
            codes[:, None] == np.arange(scores.shape[1]), scores, weights, average, 1
        )
    if weights is not None:
        raise ValueError("sample_weight is not supported for multiclass one-vs-one ROC AUC")
    return _one_vs_one_auc(codes, scores, average == "weighted")
