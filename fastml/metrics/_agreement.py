"""External validity indices: how far two clusterings agree on pairs of samples."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._base.checks import check_clusters
from fastml._base.dask_input import compute_together
from fastml_kernels.runtime.arrays import Ints


class _PairCounts(NamedTuple):
    """The pair confusion matrix: the pairs of samples, by the clusterings that put them together.

    The counts are Python's integers, which never overflow.
    """

    both: int
    only_true: int
    only_predicted: int
    neither: int


def _n_pairs_within(sizes: Ints) -> int:
    return int((sizes * (sizes - 1) // 2).sum())


def _pair_counts(labels_true: Any, labels_pred: Any) -> _PairCounts:
    labels_true, labels_pred = compute_together(labels_true=labels_true, labels_pred=labels_pred)
    true, n_true = check_clusters(labels_true, "labels_true")
    predicted, n_predicted = check_clusters(labels_pred, "labels_pred", len(true))
    cells, n = true * n_predicted + predicted, len(true)
    is_small = n_true * n_predicted <= max(n, 2**16)
    both = _n_pairs_within(
        np.bincount(cells) if is_small else np.unique(cells, return_counts=True)[1]
    )
    in_true = _n_pairs_within(np.bincount(true))
    in_predicted = _n_pairs_within(np.bincount(predicted))
    neither = n * (n - 1) // 2 - in_true - in_predicted + both
    return _PairCounts(
        both=both, only_true=in_true - both, only_predicted=in_predicted - both, neither=neither
    )


def pair_jaccard_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """Return the Jaccard index: the pairs together in both clusterings, over those in either.

    Parameters
    ----------
    labels_true, labels_pred : array of shape (n_samples,)
        Each sample's cluster label, of any type. Noise, −1, is a cluster like any other.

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
    a, b, c, _ = _pair_counts(labels_true, labels_pred)
    return a / (a + b + c) if b or c else 1.0


def fowlkes_mallows_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """Return the geometric mean of the precision and recall of the pairs that are together.

    Parameters
    ----------
    labels_true, labels_pred : array of shape (n_samples,)
        Each sample's cluster label, of any type.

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
    a, b, c, _ = _pair_counts(labels_true, labels_pred)
    return math.sqrt(a * a / ((a + b) * (a + c))) if a else 0.0


def rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """Return the Rand index: the fraction of pairs together in both clusterings or apart in both.

    Parameters
    ----------
    labels_true, labels_pred : array of shape (n_samples,)
        Each sample's cluster label, of any type.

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
    a, b, c, d = _pair_counts(labels_true, labels_pred)
    return (a + d) / (a + b + c + d) if b or c else 1.0


def adjusted_rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """Return the Rand index, rescaled so that random clusters of the same sizes expect 0.

    Parameters
    ----------
    labels_true, labels_pred : array of shape (n_samples,)
        Each sample's cluster label, of any type.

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
    a, b, c, d = _pair_counts(labels_true, labels_pred)
    return 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d)) if b or c else 1.0
