"""Scores of predicted classes, and of their probabilities."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.dask_input import compute_together
from fastml._base.docstrings import documented
from fastml._base.encoding import encode, indices_of
from fastml._shared.costs import check_costs
from fastml._shared.score_input import as_labels, as_numbers, check_same_length, in_class_order
from fastml._shared.score_labels import ConfusionEntries, check_label_pair
from fastml._warnings import warn
from fastml_kernels.metrics.errors import log_loss_sum
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory

_NORMALIZE_RULE = {"normalize": params.BOOLEAN}
_LABELS = """y_true, y_pred : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true and the predicted classes, or a 0 or 1 for each label. A sample is correct if all
        its labels are.
    normalize : bool, default=True
        Whether to return a fraction. False gives the number of those samples, or their weight.
    sample_weight : array-like of shape (n_samples,), default=None
        The samples' weights. None is 1 for each."""


def _correct_and_wrong(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[float, float]:
    labels = check_label_pair(y_true, y_pred, sample_weight)
    is_wrong, weights = labels.is_wrong(), labels.weights
    if weights is None:
        n_wrong = np.count_nonzero(is_wrong)
        return float(len(is_wrong) - n_wrong), float(n_wrong)
    return float(weights[~is_wrong].sum()), float(weights[is_wrong].sum())


@documented(labels=_LABELS)
def accuracy_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the fraction of samples that are classified correctly.

    Parameters
    ----------
    {labels}

    Examples
    --------
    >>> from fastml.metrics import accuracy_score
    >>> accuracy_score(["a", "b", "b", "c"], ["a", "b", "c", "c"])
    0.75
    """
    params.check_params("accuracy_score", _NORMALIZE_RULE, locals())
    correct, wrong = _correct_and_wrong(y_true, y_pred, sample_weight)
    return correct / (correct + wrong) if normalize else correct


@documented(labels=_LABELS)
def zero_one_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the error rate.

    Parameters
    ----------
    {labels}

    Examples
    --------
    >>> from fastml.metrics import zero_one_loss
    >>> zero_one_loss([1, 2, 3, 4], [2, 2, 3, 4])
    0.25
    """
    params.check_params("zero_one_loss", _NORMALIZE_RULE, locals())
    correct, wrong = _correct_and_wrong(y_true, y_pred, sample_weight)
    return wrong / (correct + wrong) if normalize else wrong


def _dense_confusion_matrix(
    entries: ConfusionEntries, labels: Any, ignores_unlisted: bool
) -> Floats:
    classes, true, predicted, weights = entries
    n_classes = len(classes)
    if labels is not None:
        listed = np.ravel(labels)
        n_classes = len(listed)
        if n_classes == 0 or len(set(listed.tolist())) < n_classes:
            raise ValueError("'labels' should contain at least one label, and none twice.")
        indices = indices_of(classes, listed)
        if not ignores_unlisted and indices.min() < 0:
            raise ValueError(f"labels lacks the classes {classes[indices < 0].tolist()}.")
        true, predicted = indices[true], indices[predicted]
        if true.max() < 0:
            raise ValueError("At least one label specified must be in y_true")
        is_kept = (true >= 0) & (predicted >= 0)
        true, predicted, weights = true[is_kept], predicted[is_kept], weights[is_kept]
    require_memory(16 * n_classes * n_classes, f"A confusion matrix of {n_classes:,} classes")
    return np.bincount(true * n_classes + predicted, weights, n_classes * n_classes).reshape(
        n_classes, n_classes
    )


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    normalize: str | None = None,
) -> np.ndarray:
    """Return the total weight of each true class (row) and predicted class (column).

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        The true and the predicted classes.
    labels : array-like, default=None
        The classes to count, in order. None is all, sorted.
    sample_weight : array-like of shape (n_samples,), default=None
        The samples' weights. None is 1 for each.
    normalize : {"true", "pred", "all"} or None, default=None
        Scales each row, each column or the whole to sum to 1.

    Examples
    --------
    >>> from fastml.metrics import confusion_matrix
    >>> confusion_matrix([0, 0, 1, 1], [0, 1, 1, 1]).tolist()
    [[1, 1], [0, 2]]
    """
    if normalize is not None:
        params.check_params(
            "confusion_matrix", {"normalize": params.one_of("true", "pred", "all")}, locals()
        )
    matrix = _dense_confusion_matrix(
        check_label_pair(y_true, y_pred, sample_weight).confusion_entries(),
        labels,
        ignores_unlisted=True,
    )
    if len(matrix) == 1 and labels is None:
        warn("A single label was found in 'y_true' and 'y_pred'. Pass all the labels.")
    if normalize:
        totals = matrix.sum(axis={"true": 1, "pred": 0}.get(normalize), keepdims=True)
        return matrix / np.where(totals > 0, totals, 1)
    is_count = sample_weight is None or np.asarray(sample_weight).dtype.kind in "biu"
    return matrix.astype(np.int64) if is_count and matrix.max() < 2**53 else matrix


def cost_sensitive_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    cost_matrix: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean cost of the predictions.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        The true and the predicted classes.
    cost_matrix : array-like of shape (n_classes, n_classes)
        The cost of predicting class j for class i. A frame labelled by class is read by name.
    labels : array-like, default=None
        The classes of the matrix, in order. None is those that occur, sorted.
    sample_weight : array-like of shape (n_samples,), default=None
        The samples' weights. None is 1 for each.

    Examples
    --------
    >>> from fastml.metrics import cost_sensitive_error
    >>> cost_sensitive_error([0, 0, 1, 1], [0, 1, 0, 1], [[0, 1], [5, 0]])
    1.5
    """
    entries = check_label_pair(y_true, y_pred, sample_weight).confusion_entries()
    matrix = _dense_confusion_matrix(entries, labels, ignores_unlisted=False)
    costs = in_class_order(cost_matrix, entries.classes if labels is None else np.ravel(labels))
    return float((matrix * check_costs(costs, len(matrix))).sum() / matrix.sum())


def _class_columns(true: np.ndarray, labels: Any, n_columns: int) -> np.ndarray:
    """Return the column of each sample's class."""
    present, codes = encode(true)
    classes = present if labels is None else np.unique(labels)
    if labels is not None and not np.array_equal(classes, labels):
        warn(f"Labels passed were {labels}. The columns are taken to be in sorted order.")
    if (indices := indices_of(present, classes)).min() < 0:
        raise ValueError(
            f"y_true contains values {present[indices < 0]} not belonging to the passed labels."
        )
    if len(classes) < 2:
        raise ValueError(
            f"y_true contains only one label ({classes[0]}). Pass at least two labels."
        )
    if len(classes) != max(2, n_columns):
        raise ValueError(
            f"y_true and y_prob contain different number of classes: {len(classes)} vs "
            f"{max(2, n_columns)}. Pass the labels of all the columns."
        )
    return indices[codes]


def log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike | None = None,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    y_pred: Any = "deprecated",
) -> float:
    """Return the mean of −ln P(true class). Probabilities are clipped to [eps, 1 − eps].

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        The true classes, or a 0 or 1 for each class.
    y_proba : array-like of shape (n_samples, n_classes) or (n_samples,), default=None
        The predicted probabilities of the sorted classes. One column is the second of two classes.
        It is required, unless `y_pred` is given.
    normalize : bool, default=True
        Whether to return the mean. False gives the sum.
    sample_weight : array-like of shape (n_samples,), default=None
        The samples' weights. None is 1 for each.
    labels : array-like, default=None
        All the classes, if y_true lacks some.
    y_pred : array-like, default="deprecated"
        scikit-learn's older name of `y_proba`.

    Examples
    --------
    >>> from fastml.metrics import log_loss
    >>> round(log_loss(["no", "yes"], [0.5, 0.5]), 3)
    0.693
    """
    params.check_params("log_loss", _NORMALIZE_RULE, locals())
    if (y_proba is None) == isinstance(y_pred, str):
        raise ValueError("Cannot use both `y_pred` and `y_proba`, or neither.")
    y_true, y_proba, y_pred, sample_weight = compute_together(
        y_true=y_true, y_proba=y_proba, y_pred=y_pred, sample_weight=sample_weight
    )
    true = as_labels(y_true, "y_true")
    probabilities = as_numbers(y_pred if y_proba is None else y_proba, "y_proba")
    check_same_length(true, probabilities)
    n_samples = len(probabilities)
    probabilities = probabilities.reshape(n_samples, -1)
    weights = check_sample_weight(sample_weight, n_samples)
    total_weight = n_samples if weights is None else weights.sum()
    if sparse.issparse(true):
        if true.shape[1] != max(2, probabilities.shape[1]):
            raise ValueError("y_true and y_prob contain different number of classes.")
        rows, columns = true.nonzero()
        probabilities = probabilities[rows]
        weights = None if weights is None else weights[rows]
    else:
        columns = _class_columns(true, labels, probabilities.shape[1])
    is_narrow_float = probabilities.dtype.kind == "f" and probabilities.itemsize < 8
    eps = float(np.finfo(probabilities.dtype if is_narrow_float else float).eps)
    result = log_loss_sum(probabilities, columns, weights, eps)
    if result.n_invalid:
        raise ValueError(
            f"y_prob contains NaN or values outside [0, 1]: from {probabilities.min()} to "
            f"{probabilities.max()}."
        )
    if result.n_unnormalised:
        warn("The y_prob values do not sum to one. Make sure to pass probabilities.")
    return float(result.loss / total_weight if normalize else result.loss)
