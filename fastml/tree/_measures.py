"""The measures that choose a split, one column at a time. Entropies are in bits."""

from typing import Any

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


def _entropies(counts: Floats) -> Floats:
    """Return weight × entropy of the last axis."""
    totals = counts.sum(axis=-1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    return (totals * special.entr(shares)).sum(axis=-1) / np.log(2)


def _ginis(counts: Floats) -> Floats:
    totals = counts.sum(axis=-1, keepdims=True)
    return (counts * (1 - counts / np.where(totals > 0, totals, 1))).sum(axis=-1)


def _column(x: Any, threshold: Any) -> tuple[Floats, bool]:
    """Return a column as codes or numbers, and whether it is to be cut in two."""
    if hasattr(x, "to_frame"):
        x = x.to_frame()
    elif hasattr(x, "codes"):  # pandas' Categorical
        x = np.array([None if code < 0 else f"c{code}" for code in x.codes], object)[:, None]
    elif (
        not hasattr(x, "columns")
        and (x := np.asarray(x, None if isinstance(x, np.ndarray) else object)).ndim == 1
    ):
        x = x[:, None]
    matrix, schema = learn(x, True, "x")
    if schema.n_columns != 1:
        raise ValueError(f"x must be one column, but it has {schema.n_columns}.")
    values = check_not_infinite(matrix, schema)[:, 0].astype(float)
    if schema.categories and threshold is not None:
        raise ValueError("x holds categories, which have no thresholds.")
    return values, threshold is not None or bool((values % 1 > 0).any())


def _table(values: Floats, y: Any, sample_weight: Any) -> tuple[Floats, Floats, float]:
    """Return the distinct values, their shares of the weight by class, and the known share."""
    classes, codes = encode_labels(y, len(values), "A measure")
    weights = check_sample_weight(sample_weight, len(values))
    weights = np.ones(len(values)) if weights is None else weights
    is_known = ~np.isnan(values) & (weights > 0)
    distinct, places = np.unique(values[is_known], return_inverse=True)
    require_memory(32 * len(distinct) * len(classes), "The table of values by class")
    table = np.zeros((len(distinct), len(classes)))
    np.add.at(table, (places, codes[is_known]), weights[is_known])
    return distinct, table / (table.sum() or 1), table.sum() / weights.sum()


def _halves(table: Floats) -> Floats:
    return np.stack([table.cumsum(axis=0)[:-1], table[::-1].cumsum(axis=0)[::-1][1:]], axis=1)


def _branches(
    x: Any, y: Any, threshold: Any, sample_weight: Any, cost: Any = _entropies
) -> tuple[Floats, float]:
    """Return the branches' shares of the known weight by class, and the known share of all."""
    x, y, sample_weight = compute_together(x=x, y=y, sample_weight=sample_weight)
    values, is_numeric = _column(x, threshold)
    if threshold is not None:
        if not np.isfinite(threshold):
            raise ValueError(f"threshold must be a finite number, not {threshold!r}.")
        values = np.where(np.isnan(values), np.nan, values > threshold)
    _, table, known = _table(values, y, sample_weight)
    if is_numeric and len(table) > 2:
        costs = cost(halves := _halves(table)).sum(axis=1)
        table = halves[np.argmax(costs <= costs.min() + 1e-13)]
    return table, known


def _classes(y: Any, sample_weight: Any) -> Floats:
    y, sample_weight = compute_together(y=y, sample_weight=sample_weight)
    return _table(np.zeros(len(y)), y, sample_weight)[1]


def _gain(table: Floats, known: float) -> float:
    return float(known * max(0, _entropies(table.sum(axis=0)) - _entropies(table).sum()))


def entropy(y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return ``-sum(p * log2(p))`` over the classes.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Examples
    --------
    >>> from fastml.tree import entropy
    >>> entropy(["a", "a", "b", "c"])
    1.5
    """
    return float(_entropies(_classes(y, sample_weight))[0])


def gini(y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return ``1 - sum(p**2)`` over the classes.

    Parameters
    ----------
    y, sample_weight
        As in `entropy`.

    Examples
    --------
    >>> from fastml.tree import gini
    >>> gini(["a", "a", "b", "c"])
    0.625
    """
    return float(_ginis(_classes(y, sample_weight))[0])


def information_gain(
    x: ArrayLike, y: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the fall in entropy from splitting on x, times the share of rows where x is known.

    Parameters
    ----------
    x : array-like of shape (n_samples,)
        One column. Text, categories and whole numbers get a branch for each value. Other numbers
        are cut in two at their best threshold. Missing values are left out.
    y, sample_weight
        As in `entropy`.
    threshold : float, default=None
        Cut a numeric column here.

    Examples
    --------
    >>> from fastml.tree import information_gain
    >>> information_gain(["sun", "rain", None, None], ["go", "stay", "go", "go"])
    0.5
    """
    return _gain(*_branches(x, y, threshold, sample_weight))


def conditional_entropy(
    x: ArrayLike, y: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the mean entropy of y in the branches of x.

    Parameters
    ----------
    x, y, threshold, sample_weight
        As in `information_gain`.

    Examples
    --------
    >>> from fastml.tree import conditional_entropy
    >>> conditional_entropy([1, 1, 2, 2], ["go", "stay", "go", "go"])
    0.5
    """
    return float(_entropies(_branches(x, y, threshold, sample_weight)[0]).sum())


def threshold_gains(
    x: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> tuple[Floats, Floats]:
    """Return the midpoints between a numeric column's values, and the information gain of each.

    Parameters
    ----------
    x, y, sample_weight
        As in `information_gain`.

    Examples
    --------
    >>> from fastml.tree import threshold_gains
    >>> thresholds, gains = threshold_gains([1, 2, 3, 5], ["no", "no", "yes", "yes"])
    >>> thresholds.tolist(), gains.round(3).tolist()
    ([1.5, 2.5, 4.0], [0.311, 1.0, 0.311])
    """
    x, y, sample_weight = compute_together(x=x, y=y, sample_weight=sample_weight)
    distinct, table, known = _table(_column(x, 0)[0], y, sample_weight)
    gains = _entropies(table.sum(axis=0)) - _entropies(_halves(table)).sum(axis=1)
    return midpoints(distinct[:-1], distinct[1:]), known * np.maximum(0, gains)


def intrinsic_value(
    x: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the entropy of the branches of x.

    Parameters
    ----------
    x, threshold, sample_weight
        As in `information_gain`. With no labels to choose it, a threshold must be given for
        numbers that are not whole.

    Examples
    --------
    >>> from fastml.tree import intrinsic_value
    >>> intrinsic_value(["sun", "rain", "snow", "fog"])
    2.0
    """
    x, sample_weight = compute_together(x=x, sample_weight=sample_weight)
    values, is_numeric = _column(x, threshold)
    if is_numeric and threshold is None:
        raise ValueError("x holds numbers that are not whole. Pass the threshold that cuts them.")
    return float(_entropies(_branches(x, np.zeros(len(values)), threshold, sample_weight)[0].T)[0])


def gain_ratio(
    x: ArrayLike, y: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the information gain over the intrinsic value, or 0 if x has one branch.

    Parameters
    ----------
    x, y, threshold, sample_weight
        As in `information_gain`.

    Examples
    --------
    >>> from fastml.tree import gain_ratio
    >>> gain_ratio(["sun", "rain", "snow", "fog"], ["go", "stay", "go", "stay"])
    0.5
    """
    table, known = _branches(x, y, threshold, sample_weight)
    return _gain(table, known) / (float(_entropies(table.sum(axis=1))) or 1)


def gini_index(
    x: ArrayLike, y: ArrayLike, *, threshold: float | None = None, sample_weight: Any = None
) -> float:
    """Return the mean `gini` of y in the branches of x.

    For one value against the rest, pass ``x == value``.

    Parameters
    ----------
    x, y, threshold, sample_weight
        As in `information_gain`.

    Examples
    --------
    >>> from fastml.tree import gini_index
    >>> gini_index([True, True, False, False], ["go", "stay", "go", "go"])
    0.25
    """
    return float(_ginis(_branches(x, y, threshold, sample_weight, _ginis)[0]).sum())
