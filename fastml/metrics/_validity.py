"""Internal validity indices: the compactness and the separation of clusters."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.checks import check_clusters, check_dense
from fastml._base.dask_input import compute_together
from fastml._shared.metric_input import read_space
from fastml._shared.metric_names import METRIC
from fastml_kernels.distance.space import Space
from fastml_kernels.metrics.centroids import centroids, max_similarities
from fastml_kernels.metrics.cluster_distances import separation
from fastml_kernels.runtime.arrays import Floats, Ints

_RULES = {
    "metric": METRIC,
    "n_jobs": params.N_JOBS,
    "sample_size": params.integer(1) | params.NONE,
    "random_state": params.RANDOM_STATE,
    "spread": params.one_of("centroid", "pairs"),
}


def _encode_labels(labels: Any, n_samples: int) -> Ints:
    codes, n_clusters = check_clusters(labels, "labels", n_samples)
    if not 1 < n_clusters < n_samples:
        raise ValueError(
            f"Number of labels is {n_clusters}. Valid values are 2 to n_samples - 1 (inclusive)"
        )
    return codes


def _check_inputs(
    X: Any, labels: Any, metric: Any, options: Any, n_jobs: int | None
) -> tuple[Space, Ints]:
    X, labels = compute_together(X=X, labels=labels)
    matrix, _, space = read_space(X, metric, options, n_jobs)
    if metric == "precomputed":
        rounding = 100 * np.finfo(matrix.dtype).eps if matrix.dtype.kind == "f" else 0
        if matrix.diagonal().max() > rounding * matrix.max():
            raise ValueError(
                "The precomputed distance matrix contains non-zero elements on the diagonal. "
                "Use np.fill_diagonal(X, 0)."
            )
    return space, _encode_labels(labels, space.n_rows)


def _silhouettes(space: Space, codes: Ints) -> Floats:
    distances = separation(space, codes)
    a, b = distances.intra_mean, distances.inter_mean
    larger = np.where(np.bincount(codes)[codes] > 1, np.maximum(a, b), 0)
    return np.divide(b - a, larger, np.zeros(len(a)), where=larger > 0)


def silhouette_samples(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: Any = "euclidean",
    n_jobs: int | None = None,
    **kwds: Any,
) -> Floats:
    """Return each sample's silhouette, (b − a) / max(a, b), in memory linear in n_samples.

    a is the sample's mean distance to the rest of its cluster, and b to the nearest other cluster.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The samples, or their distances if `metric` is "precomputed".
    labels : array of shape (n_samples,)
        Each sample's cluster label, of any type. Noise, −1, is a cluster like any other.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        The distance: a name such as "euclidean", "manhattan", "cosine" or "precomputed", a function
        of two rows, or a fitted `ValueDifferenceMetric`.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use, but one for a callable.
    **kwds : dict
        The metric's parameters.

    Returns
    -------
    ndarray of shape (n_samples,)
        From −1 to 1. It is 0 for a sample that is alone in its cluster.

    Examples
    --------
    >>> from fastml.metrics import silhouette_samples
    >>> silhouette_samples([[0], [1], [5]], [0, 0, 1])
    array([0.8 , 0.75, 0.  ])
    """
    params.check_params("silhouette_samples", _RULES, locals())
    return _silhouettes(*_check_inputs(X, labels, metric, kwds, n_jobs))


def silhouette_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    **kwds: Any,
) -> float:
    """Return the mean silhouette of the samples, (b − a) / max(a, b). Higher is better.

    a is a sample's mean distance to the rest of its cluster, and b to the nearest other cluster.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The samples, or their distances if `metric` is "precomputed".
    labels : array-like of shape (n_samples,)
        Each sample's cluster label, of any type. Noise, −1, is a cluster like any other.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        The distance: a name such as "euclidean", "manhattan", "cosine" or "precomputed", a function
        of two rows, or a fitted `ValueDifferenceMetric`.
    sample_size : int, default=None
        Score this many samples, drawn at random, as if there were no others.
    random_state : int, RandomState or None, default=None
        The seed of that draw.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use, but one for a callable.
    **kwds : dict
        The metric's parameters.

    Returns
    -------
    float
        From −1 to 1.

    Examples
    --------
    >>> from fastml.metrics import silhouette_score
    >>> silhouette_score([[0], [0], [5], [5]], [0, 0, 1, 1])
    1.0
    """
    params.check_params("silhouette_score", _RULES, locals())
    space, codes = _check_inputs(X, labels, metric, kwds, n_jobs)
    if sample_size is not None:
        rows = check_random_state(random_state).permutation(len(codes))[:sample_size]
        space, codes = space.part(rows), _encode_labels(codes[rows], len(rows))
    return float(_silhouettes(space, codes).mean())


def dunn_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: Any = "euclidean",
    n_jobs: int | None = None,
    **kwds: Any,
) -> float:
    """Return the minimum inter-cluster distance over the maximum diameter. Higher is better.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The samples, or their distances if `metric` is "precomputed".
    labels : array-like of shape (n_samples,)
        Each sample's cluster label, of any type. Noise, −1, is a cluster like any other.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        The distance: a name such as "euclidean", "manhattan", "cosine" or "precomputed", a function
        of two rows, or a fitted `ValueDifferenceMetric`.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use, but one for a callable.
    **kwds : dict
        The metric's parameters.

    Returns
    -------
    float
        It is 0 if two clusters touch, and otherwise infinite if each is one point.

    Examples
    --------
    >>> from fastml.metrics import dunn_score
    >>> dunn_score([[0], [1], [5], [7]], [0, 0, 1, 1])
    2.0
    """
    params.check_params("dunn_score", _RULES, locals())
    distances = separation(*_check_inputs(X, labels, metric, kwds, n_jobs))
    min_distance, max_diameter = float(distances.inter_min.min()), float(distances.intra_max.max())
    if min_distance == 0:
        return 0.0
    return min_distance / max_diameter if max_diameter else np.inf


def davies_bouldin_score(
    X: ArrayLike, labels: ArrayLike, *, spread: str = "centroid", n_jobs: int | None = None
) -> float:
    """Return the mean over clusters i of the largest (sᵢ + sⱼ) / ‖cᵢ − cⱼ‖. Lower is better.

    c is a cluster's centroid and s its spread. Two clusters with one centroid are not compared.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The samples.
    labels : array-like of shape (n_samples,)
        Each sample's cluster label, of any type. Noise, −1, is a cluster like any other.
    spread : {"centroid", "pairs"}, default="centroid"
        The mean distance to the centroid, as in scikit-learn, or between the cluster's pairs of
        samples, as in Zhou's book.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.

    Returns
    -------
    float
        At least 0.

    Examples
    --------
    >>> from fastml.metrics import davies_bouldin_score
    >>> X, labels = [[0], [2], [10], [12]], [0, 0, 1, 1]
    >>> davies_bouldin_score(X, labels), davies_bouldin_score(X, labels, spread="pairs")
    (0.2, 0.4)
    """
    params.check_params("davies_bouldin_score", _RULES, locals())
    space, codes = _check_inputs(X, labels, "euclidean", {}, n_jobs)
    check_dense(X, "davies_bouldin_score")
    centres, distances = centroids(space.X, codes, n_jobs)
    if spread == "pairs":
        distances = separation(space, codes).intra_mean
    spreads = np.bincount(codes, distances) / np.bincount(codes)
    return float(max_similarities(centres, spreads, n_jobs).mean())
