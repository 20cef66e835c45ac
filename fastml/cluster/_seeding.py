"""k-means++ as a function."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.dask_input import compute_together
from fastml._base.schema import learn
from fastml.cluster._centroids import check_n_clusters, checked_source
from fastml_kernels.cluster.kmeans import seeding
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

_RULES = {
    "n_clusters": params.integer(1),
    "x_squared_norms": params.ARRAY | params.NONE,
    "random_state": params.RANDOM_STATE,
    "n_local_trials": params.integer(1) | params.NONE,
    "n_jobs": params.N_JOBS,
}


def kmeans_plusplus(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: ArrayLike | None = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    n_jobs: int | None = None,
) -> tuple[Floats, Ints]:
    """Choose rows that are spread out, as initial centres for k-means: greedy k-means++.

    Each is the best of a few candidates, drawn in proportion to their weight times their
    squared distance from the centres so far.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows.
    n_clusters : int
        The number of rows to choose.
    sample_weight : array of shape (n_samples,), default=None
        The weight of each row.
    x_squared_norms : array of shape (n_samples,), default=None
        Accepted for compatibility, and not used: distances from norms are wrong far from zero.
    random_state : int, RandomState or None, default=None
        Seeds the draws.
    n_local_trials : int or None, default=None
        Candidates for each centre. None is ``2 + int(log(n_clusters))``; 1 is plain k-means++.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        The chosen rows.
    indices : ndarray of shape (n_clusters,)
        Their positions in X.

    Examples
    --------
    >>> from fastml.cluster import kmeans_plusplus
    >>> centers, indices = kmeans_plusplus([[0], [0], [5], [5]], 2, random_state=0)
    >>> sorted(centers.ravel().tolist())
    [0.0, 5.0]
    """
    params.check_params("kmeans_plusplus", _RULES, locals())
    X, sample_weight = compute_together(X=X, sample_weight=sample_weight)
    matrix, schema = learn(X)
    check_n_clusters(n_clusters, matrix.shape)
    if x_squared_norms is not None and np.shape(x_squared_norms)[:1] != matrix.shape[:1]:
        raise ValueError(
            f"The length of x_squared_norms {np.size(x_squared_norms)} should be equal to "
            f"the length of n_samples {matrix.shape[0]}."
        )
    source = checked_source(matrix, schema, sample_weight, n_jobs)
    rng = stream(params.draw_seed(random_state), 0)
    seeds = seeding.kmeans_plusplus(source, n_clusters, rng, n_local_trials)
    return seeds.centres, seeds.indices
