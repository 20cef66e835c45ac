"""Checking the labels and scores of a ranking, and sorting the scores of each class."""

from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from fastml._base.categories import items_of
from fastml._base.checks import check_sample_weight, finite_matrix
from fastml._base.dask_input import compute_together
from fastml._base.encoding import encode, indices_of
from fastml._shared.score_input import as_labels, as_numbers, check_same_length
from fastml._warnings import warn
from fastml_kernels.metrics.ranking import SortedScores, sort_by_class
from fastml_kernels.runtime.arrays import Floats, Ints


def classes_of(labels: np.ndarray) -> np.ndarray:
    """Return the sorted classes. Two consecutive integers need no search."""
    if labels.dtype.kind in "biu" and int(high := labels.max()) - int(low := labels.min()) < 2:
        return np.unique([low, high])
    return encode(labels)[0]


def sorted_class_scores(
    scores: np.ndarray, is_positive: Ints, weights: Floats | None
) -> tuple[SortedScores, SortedScores]:
    """Return the negatives and the positives, if all the scores are finite."""
    if scores.ndim != 1:
        raise ValueError(f"y should be a 1d array, got y_score of shape {scores.shape} instead.")
    by_class = sort_by_class(scores, is_positive, weights)
    ends = np.concatenate(
        [end for samples in by_class for end in (samples.scores[:1], samples.scores[-1:])]
    )
    if weights is not None or not np.isfinite(ends).all():  # sorting puts NaN at an end
        finite_matrix(scores[:, None], "y_score")
    return by_class


def exceeds_float64(scores: np.ndarray) -> bool:
    """Return whether float64 could merge distinct scores, as it does time stamps in nanoseconds."""
    return scores.dtype.kind in "iu" and max(-int(scores.min()), int(scores.max())) > 2**53


def order_preserving_scores(scores: np.ndarray) -> np.ndarray:
    """Return the scores, or their ranks if float64 cannot hold them."""
    return np.unique(scores, return_inverse=True)[1] if exceeds_float64(scores) else scores


def check_and_sort(
    y_true: Any, y_score: Any, pos_label: Any, sample_weight: Any
) -> tuple[tuple[SortedScores, SortedScores], np.ndarray]:
    """Return the sorted negatives and positives of a binary ranking, and the scores as given."""
    y_true, y_score, sample_weight = compute_together(
        y_true=y_true, y_score=y_score, sample_weight=sample_weight
    )
    labels, scores = as_labels(y_true, "y_true"), as_numbers(y_score, "y_score")
    check_same_length(labels, scores)
    if labels.ndim == 2:
        raise ValueError("multilabel-indicator format is not supported")
    present = classes_of(labels)
    classes = items_of(present)
    if pos_label is None and len(classes) > 2:
        raise ValueError("multiclass format is not supported. Name one class as pos_label.")
    if pos_label is None and not (set(classes) <= {0, 1} or set(classes) <= {-1, 1}):
        raise ValueError(
            f"y_true takes value in {{{', '.join(map(repr, classes))}}} and pos_label is not "
            "specified: either make y_true take value in {0, 1} or {-1, 1} or pass pos_label "
            "explicitly."
        )
    positive = 1 if pos_label is None else pos_label
    weights = check_sample_weight(sample_weight, len(labels))
    (positive_index,) = indices_of([positive], present)
    is_positive = (
        labels == classes[positive_index] if positive_index >= 0 else np.zeros(len(labels), bool)
    )
    return sorted_class_scores(order_preserving_scores(scores), is_positive, weights), scores


def warn_if_class_is_absent(*totals: float) -> bool:
    """Return whether a class has no weight, and warn if so."""
    if not all(totals):
        message = "Only one class is present in y_true, so the score is not defined."
        warn(message, UndefinedMetricWarning)
    return not all(totals)
