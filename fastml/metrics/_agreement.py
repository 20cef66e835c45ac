"""External validity indices: how two clusterings agree about the pairs of rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._base.checks import check_clusters
from fastml._base.dask_input import compute_together
from fastml_kernels.runtime.arrays import Ints


class _Pairs(NamedTuple):
    """Counts of pairs by where they are together. Python's integers never overflow."""

    both: int
    only_true: int
    only_predicted: int
    neither: int


def _together(sizes: Ints) -> int:
    return int((sizes * (sizes - 1) // 2).sum())


def _pairs(labels_true: Any, labels_pred: Any) -> _Pairs:
    labels_true, labels_pred = compute_together(labels_true=labels_true, labels_pred=labels_pred)
    true, n_true = check_clusters(labels_true, "labels_true")
    predicted, n_predicted = check_clusters(labels_pred, "labels_pred", len(true))
    cells, n = true * n_predicted + predicted, len(true)
    is_compact = n_true * n_predicted <= max(n, 2**16)
    both = _together(np.bincount(cells) if is_compact else np.unique(cells, return_counts=True)[1])
    in_true, in_predicted = _together(np.bincount(true)), _together(np.bincount(predicted))
    neither = n * (n - 1) // 2 - in_true - in_predicted + both
    return _Pairs(both, in_true - both, in_predicted - both, neither)


def pair_jaccard_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """Return the share of pairs that are together in both clusterings, of those that are in either.

    Parameters
    ----------
    labels_true, labels_pred : array of shape (n_samples,)
        Each row's cluster, by any names. Noise, −1, is a cluster like any other.

    Returns
    -------
    float
        From 0 to 1. It is 1 if no pair is together in either.

    Examples
    --------
    >>> from fastml.metrics import pair_jaccard_score
    >>> pair_jaccard_score([0, 0, 1, 1], ["a", "a", "b", "c"])
    0.5
    """
    a, b, c, _ = _pairs(labels_true, labels_pred)
    return a / (a + b + c) if b or c else 1.0


def fowlkes_mallows_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """Return the geometric mean of the precision and recall of the pairs that are together.

    Parameters
    ----------
    labels_true, labels_pred : array of shape (n_samples,)
        Each row's cluster, by any names.

    Returns
    -------
    float
        From 0 to 1. It is 0 if no pair is together in both.

    Examples
    --------
    >>> from fastml.metrics import fowlkes_mallows_score
    >>> fowlkes_mallows_score([0, 0, 1, 1], [1, 1, 0, 0])
    1.0
    """
    a, b, c, _ = _pairs(labels_true, labels_pred)
    return math.sqrt(a * a / ((a + b) * (a + c))) if a else 0.0


def rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """Return the share of all pairs that are together in both clusterings, or apart in both.

    Parameters
    ----------
    labels_true, labels_pred : array of shape (n_samples,)
        Each row's cluster, by any names.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> from fastml.metrics import rand_score
    >>> rand_score([0, 0, 0, 1], [0, 0, 1, 1])
    0.5
    """
    a, b, c, d = _pairs(labels_true, labels_pred)
    return (a + d) / (a + b + c + d) if b or c else 1.0


def adjusted_rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """Return the Rand index, rescaled so that random clusters of the same sizes expect 0.

    Parameters
    ----------
    labels_true, labels_pred : array of shape (n_samples,)
        Each row's cluster, by any names.

    Returns
    -------
    float
        From −0.5 to 1.

    Examples
    --------
    >>> from fastml.metrics import adjusted_rand_score
    >>> adjusted_rand_score([0, 0, 1, 1], [0, 1, 0, 1])
    -0.5
    """
    a, b, c, d = _pairs(labels_true, labels_pred)
    return 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d)) if b or c else 1.0
