"""The measures that choose a split, one feature at a time. Entropies are in bits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fastml._base.checks import check_not_infinite, check_sample_weight
from fastml._base.classes import encode_labels
from fastml._base.dask_input import compute_together
from fastml._base.schema import learn
from fastml_kernels.data.thresholds import midpoints
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory

# Impurities that differ by less are equal, and the lowest threshold then wins.
IMPURITY_TOLERANCE = 1e-13


class _Contingency(NamedTuple):
    """How a feature's known values, or the branches of its split, divide the classes."""

    values: Floats  # the distinct values, in ascending order
    table: Floats  # (n_values or n_branches, n_classes): fractions of the known weight
    known_fraction: float  # of the total weight


def _weighted_entropy(class_weights: Floats) -> Floats:
    """Return weight × entropy along the last axis."""
    totals = class_weights.sum(axis=-1, keepdims=True)
    probabilities = class_weights / np.where(totals > 0, totals, 1)
    return (totals * special.entr(probabilities)).sum(axis=-1) / np.log(2)


def _weighted_gini(class_weights: Floats) -> Floats:
    """Return weight × Gini impurity along the last axis."""
    totals = class_weights.sum(axis=-1, keepdims=True)
    return (class_weights * (1 - class_weights / np.where(totals > 0, totals, 1))).sum(axis=-1)


def _check_feature(x: Any, threshold: Any) -> tuple[Floats, bool]:
    """Return a feature as codes or numbers, and whether it is split at a threshold."""
    if hasattr(x, "to_frame"):
        x = x.to_frame()
    elif hasattr(x, "codes"):  # pandas' Categorical
        x = np.array([None if code < 0 else f"c{code}" for code in x.codes], object)[:, None]
    elif not hasattr(x, "columns"):
        x = np.asarray(x, None if isinstance(x, np.ndarray) else object)
        if x.ndim == 1:
            x = x[:, None]
    matrix, schema = learn(x, True, "x")
    if schema.n_features != 1:
        raise ValueError(f"x must be one column, but it has {schema.n_features}.")
    values = check_not_infinite(matrix, schema)[:, 0].astype(float)
    if schema.categories and threshold is not None:
        raise ValueError("x holds categories, which have no thresholds.")
    return values, threshold is not None or bool((values % 1 > 0).any())


def _contingency(values: Floats, y: Any, sample_weight: Any) -> _Contingency:
    """Return the table of a feature's distinct values by class."""
    classes, codes = encode_labels(y, len(values), "A measure")
    sample_weight = check_sample_weight(sample_weight, len(values))
    if sample_weight is None:
        sample_weight = np.ones(len(values))
    is_known = ~np.isnan(values) & (sample_weight > 0)
    distinct, indices = np.unique(values[is_known], return_inverse=True)
    require_memory(32 * len(distinct) * len(classes), "The table of values by class")
    table = np.zeros((len(distinct), len(classes)))
    np.add.at(table, (indices, codes[is_known]), sample_weight[is_known])
    return _Contingency(
        values=distinct,
        table=table / (table.sum() or 1),
        known_fraction=table.sum() / sample_weight.sum(),
    )


def _binary_splits(table: Floats) -> Floats:
    """Return the two branches of each threshold, as (n_values − 1, 2, n_classes)."""
    left = table.cumsum(axis=0)[:-1]
    right = table[::-1].cumsum(axis=0)[::-1][1:]
    return np.stack([left, right], axis=1)


def _split(
    x: Any,
    y: Any,
    threshold: Any,
    sample_weight: Any,
    weighted_impurity: Callable[[Floats], Floats] = _weighted_entropy,
) -> _Contingency:
    """Return the table of a split's branches by class. A numeric x takes its best threshold."""
    x, y, sample_weight = compute_together(x=x, y=y, sample_weight=sample_weight)
    values, is_numeric = _check_feature(x, threshold)
    if threshold is not None:
        if not np.isfinite(threshold):
            raise ValueError(f"threshold must be a finite number, not {threshold!r}.")
        values = np.where(np.isnan(values), np.nan, values > threshold)
    contingency = _contingency(values, y, sample_weight)
    if not is_numeric or len(contingency.table) <= 2:
        return contingency
    splits = _binary_splits(contingency.table)
    impurities = weighted_impurity(splits).sum(axis=1)
    best = np.argmax(impurities <= impurities.min() + IMPURITY_TOLERANCE)
    return contingency._replace(table=splits[best])


def _class_fractions(y: Any, sample_weight: Any) -> Floats:
    """Return each class's fraction of the weight, as (1, n_classes)."""
    y, sample_weight = compute_together(y=y, sample_weight=sample_weight)
    return _contingency(np.zeros(len(y)), y, sample_weight).table


def _information_gain(split: _Contingency) -> float:
    decrease = _weighted_entropy(split.table.sum(axis=0)) - _weighted_entropy(split.table).sum()
    return float(split.known_fraction * max(0, decrease))


def entropy(y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the entropy of the labels in bits: ``-sum(p * log2(p))`` over the classes.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.

    Examples
    --------
    >>> from fastml.tree import entropy
    >>> entropy(["a", "a", "b", "c"])
    1.5
    """
    return float(_weighted_entropy(_class_fractions(y, sample_weight))[0])


def gini(y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the Gini impurity of the labels: ``1 - sum(p**2)`` over the classes.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.

    Examples
    --------
    >>> from fastml.tree import gini
    >>> gini(["a", "a", "b", "c"])
    0.625
    """
    return float(_weighted_gini(_class_fractions(y, sample_weight))[0])


def information_gain(
    x: ArrayLike, y: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the entropy decrease of a split on x, times the fraction of x that is known.

    Parameters
    ----------
    x : array-like of shape (n_samples,)
        One feature. Text, categories and whole numbers get a branch for each value. Other numbers
        are split in two at their best threshold. Missing values are left out.
    y : array-like of shape (n_samples,)
        The labels.
    threshold : float, default=None
        Split a numeric feature in two at this value.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.

    Examples
    --------
    >>> from fastml.tree import information_gain
    >>> information_gain(["sun", "rain", None, None], ["go", "stay", "go", "go"])
    0.5
    """
    return _information_gain(_split(x, y, threshold, sample_weight))


def conditional_entropy(
    x: ArrayLike, y: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the mean entropy of y in the branches of x.

    Parameters
    ----------
    x : array-like of shape (n_samples,)
        One feature. Text, categories and whole numbers get a branch for each value. Other numbers
        are split in two at their best threshold. Missing values are left out.
    y : array-like of shape (n_samples,)
        The labels.
    threshold : float, default=None
        Split a numeric feature in two at this value.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.

    Examples
    --------
    >>> from fastml.tree import conditional_entropy
    >>> conditional_entropy([1, 1, 2, 2], ["go", "stay", "go", "go"])
    0.5
    """
    return float(_weighted_entropy(_split(x, y, threshold, sample_weight).table).sum())


def threshold_gains(
    x: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> tuple[Floats, Floats]:
    """Return the midpoints between a numeric feature's values, and the information gain of each.

    Parameters
    ----------
    x : array-like of shape (n_samples,)
        One numeric feature. Missing values are left out, and the gains are multiplied by the
        fraction of the weight that is known.
    y : array-like of shape (n_samples,)
        The labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.

    Returns
    -------
    thresholds : ndarray of shape (n_values - 1,)
        The midpoints between neighbouring distinct values, in ascending order.
    gains : ndarray of shape (n_values - 1,)
        The information gain of each, in bits.

    Examples
    --------
    >>> from fastml.tree import threshold_gains
    >>> thresholds, gains = threshold_gains([1, 2, 3, 5], ["no", "no", "yes", "yes"])
    >>> thresholds.tolist(), gains.round(3).tolist()
    ([1.5, 2.5, 4.0], [0.311, 1.0, 0.311])
    """
    x, y, sample_weight = compute_together(x=x, y=y, sample_weight=sample_weight)
    values, _ = _check_feature(x, threshold=0)
    distinct, table, known_fraction = _contingency(values, y, sample_weight)
    after_split = _weighted_entropy(_binary_splits(table)).sum(axis=1)
    gains = np.maximum(0, _weighted_entropy(table.sum(axis=0)) - after_split)
    return midpoints(distinct[:-1], distinct[1:]), known_fraction * gains


def intrinsic_value(
    x: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the entropy of the branches of x.

    Parameters
    ----------
    x : array-like of shape (n_samples,)
        One feature. Text, categories and whole numbers get a branch for each value. Other numbers
        need a `threshold`. Missing values are left out.
    threshold : float, default=None
        Split a numeric feature in two at this value.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.

    Examples
    --------
    >>> from fastml.tree import intrinsic_value
    >>> intrinsic_value(["sun", "rain", "snow", "fog"])
    2.0
    """
    x, sample_weight = compute_together(x=x, sample_weight=sample_weight)
    values, is_numeric = _check_feature(x, threshold)
    if is_numeric and threshold is None:
        raise ValueError("x holds numbers that are not whole. Pass the threshold to split at.")
    split = _split(x, np.zeros(len(values)), threshold, sample_weight)
    return float(_weighted_entropy(split.table[:, 0]))


def gain_ratio(
    x: ArrayLike, y: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the information gain over the intrinsic value, or 0 if x has one branch.

    Parameters
    ----------
    x : array-like of shape (n_samples,)
        One feature. Text, categories and whole numbers get a branch for each value. Other numbers
        are split in two at their best threshold. Missing values are left out.
    y : array-like of shape (n_samples,)
        The labels.
    threshold : float, default=None
        Split a numeric feature in two at this value.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.

    Examples
    --------
    >>> from fastml.tree import gain_ratio
    >>> gain_ratio(["sun", "rain", "snow", "fog"], ["go", "stay", "go", "stay"])
    0.5
    """
    split = _split(x, y, threshold, sample_weight)
    return _information_gain(split) / (float(_weighted_entropy(split.table.sum(axis=1))) or 1)


def gini_index(
    x: ArrayLike, y: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the mean Gini impurity of y in the branches of x.

    For one value against the rest, pass ``x == value``.

    Parameters
    ----------
    x : array-like of shape (n_samples,)
        One feature. Text, categories and whole numbers get a branch for each value. Other numbers
        are split in two at their best threshold. Missing values are left out.
    y : array-like of shape (n_samples,)
        The labels.
    threshold : float, default=None
        Split a numeric feature in two at this value.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.

    Examples
    --------
    >>> from fastml.tree import gini_index
    >>> gini_index([True, True, False, False], ["go", "stay", "go", "go"])
    0.25
    """
    return float(_weighted_gini(_split(x, y, threshold, sample_weight, _weighted_gini).table).sum())
