"""The tree of merges, as SciPy's linkage matrix."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.schema import learn
from fastml._shared.metric_names import canonical
from fastml._warnings import warn
from fastml.cluster._hierarchy import BaseHierarchy, read_hierarchy_input
from fastml.metrics import ValueDifferenceMetric
from fastml_kernels.cluster.hierarchy.agglomerate import LINKAGES, agglomerate
from fastml_kernels.distance.metrics import Euclidean, Minkowski
from fastml_kernels.distance.space import Space, dense_space, upper_triangle_space
from fastml_kernels.linalg.symmetry import is_symmetric
from fastml_kernels.runtime.arrays import Floats, Ints, measured_from_range

LINKAGE = params.one_of(*LINKAGES)


def check_ward(linkage: str, metric: Any) -> None:
    """Refuse Ward's linkage under a metric that is not Euclidean."""
    is_learned = isinstance(metric, ValueDifferenceMetric) and metric.p == 2
    if linkage == "ward" and canonical(metric) != "euclidean" and not is_learned:
        raise ValueError(
            f"{metric} was provided as metric. Ward can only work with euclidean distances "
            "(i.e. 'euclidean', 'l2', or a ValueDifferenceMetric with p=2)."
        )


def build_tree(space: Space, linkage: str, pairs: Ints | None = None, verbose: int = 0) -> Floats:
    """Return the linkage matrix. For Ward, feature weights become a scaling of the features."""
    if linkage == "ward" and isinstance(space.metric, Minkowski):
        points = measured_from_range(space.X) * np.sqrt(space.metric.feature_weights)
        space = dense_space(Euclidean(), points, space.n_jobs)
    return agglomerate(space, linkage, pairs, verbose)


def _condensed_space(y: Any, n_jobs: int | None) -> Space:
    distances, schema = learn(np.asarray(y)[:, None], name="y")
    check_products(check_finite(distances, schema, n_jobs, name="y"), "y")
    n = (1 + math.isqrt(1 + 8 * len(distances))) // 2
    if n * (n - 1) // 2 != len(distances):
        raise ValueError(
            f"A one-dimensional y holds the n·(n − 1)/2 distances between n rows, but it has "
            f"{len(distances)} values. Pass one column of numbers with the shape (n, 1)."
        )
    return upper_triangle_space(distances[:, 0], n, n_jobs)


def linkage(
    y: ArrayLike,
    method: str = "single",
    metric: Any = "euclidean",
    *,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Floats:
    """Keep merging the two nearest clusters, and return the tree as SciPy's linkage matrix.

    Parameters
    ----------
    y : array of shape (n_samples, n_features) or (n_samples * (n_samples - 1) / 2,)
        The rows, or their distances in the condensed form of SciPy's `pdist`.
    method : {"single", "complete", "average", "ward"}, default="single"
        The distance between clusters: the smallest, largest or mean distance between their rows, or
        √(2·the inertia that their merge would add). Ward takes condensed distances to be Euclidean,
        and then holds a matrix.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`, but a Euclidean one for Ward. A callable
        that can take one argument gets y, and returns all the distances. With "precomputed", y is a
        square matrix, of which the part above the diagonal is used. Condensed distances need no
        metric.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    ndarray of shape (n_samples - 1, 4)
        For each merge, lowest first: the two nodes, their distance, and the number of rows. Merge
        i makes node n_samples + i.

    Examples
    --------
    >>> from fastml.cluster import linkage
    >>> linkage([[0], [1], [5], [7]], "average")
    array([[0. , 1. , 1. , 2. ],
           [2. , 3. , 2. , 2. ],
           [4. , 5. , 5.5, 4. ]])
    """
    rules = {"method": LINKAGE, **BaseHierarchy._rules}
    params.check_params("linkage", rules, locals())
    if not sparse.issparse(y) and np.ndim(y) == 1:
        return build_tree(_condensed_space(y, n_jobs), method, verbose=verbose)
    check_ward(method, metric)
    data = read_hierarchy_input(y, None, metric, n_jobs, "linkage")
    matrix = data.matrix
    has_zero_diagonal = matrix.shape[0] == matrix.shape[1] and not matrix.diagonal().any()
    if (
        metric != "precomputed"
        and has_zero_diagonal
        and matrix.min() >= 0
        and is_symmetric(matrix, rtol=1e-5, atol=1e-8, n_threads=1)
    ):
        warn(
            "y looks like a square matrix of distances, but its rows are taken as points. "
            "Pass metric='precomputed' if they are distances."
        )
    return build_tree(data.space, method, verbose=verbose)
