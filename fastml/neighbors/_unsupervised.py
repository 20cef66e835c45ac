"""Neighbour search without targets."""

from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml.neighbors._search import APPROXIMATE_RULES, DEFAULT_RECALL, NeighborsBase, check_mode
from fastml_kernels.distance.neighbour_lists import NeighbourLists
from fastml_kernels.distance.search import radius_neighbours
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.progress import progress


def _ragged(values: np.ndarray, starts: Ints) -> np.ndarray:
    pieces = (values[start:stop] for start, stop in pairwise(starts.tolist()))
    return np.fromiter(pieces, object, len(starts) - 1)


class NearestNeighbors(NeighborsBase):
    """Search for the k nearest rows, or for all the rows within a radius.

    Equal distances are ordered by row. Every algorithm gives the same, exact answer, except that
    "approximate" may miss some of the k nearest.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default of `kneighbors`.
    radius : float, default=1.0
        The default of `radius_neighbors`.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute", "approximate"}, default="auto"
        Either tree is a KD-tree, and "brute" compares every pair in SIMD tiles. "auto" takes the
        tree if few features matter. The tree serves the Minkowski family; with other metrics
        "ball_tree" is "brute". "approximate" groups dense rows into k-means cells, and compares a
        query with the cells near it, under the Euclidean or the cosine metric. Its distances are
        exact for the rows that it returns, and its answers are repeatable. It searches exactly
        where that is as fast, in radius queries and, with a warning, in sparse rows.
    recall : float in (0, 1], default=0.95
        The least fraction of the true k nearest that "approximate" finds, on average over queries
        like the training rows. A higher one takes longer. The search is tuned to it on a sample of
        the training rows, against their exact neighbours.
    leaf_size : int, default=30
        Accepted for compatibility. A leaf always has 32 points, which are compared at once.
    metric : str, callable or ValueDifferenceMetric, default="minkowski"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X holds distances:
        all of them, or some in a sparse graph.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
        The metric's parameters, such as the Minkowski weights ``{"w": ...}``.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.
    verbose : int, default=0
        1 shows a progress bar during queries.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric, by its own name where Minkowski's `p` has one.
    effective_metric_params_ : dict
        Its parameters.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.neighbors import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0], [3], [1], [7]])
    >>> model.kneighbors([[2]])
    (array([[1., 1.]]), array([[1, 2]]))
    >>> model.radius_neighbors([[6]], 3, return_distance=False)[0]
    array([1, 3])

    The approximate graph of many rows:

    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(6000, 8))
    >>> _, found = NearestNeighbors(algorithm="approximate", recall=0.9).fit(X).kneighbors()
    >>> _, true = NearestNeighbors().fit(X).kneighbors()
    >>> bool((found[:, :, None] == true[:, None]).any(axis=2).mean() > 0.9)
    True
    """

    _rules: ClassVar = {
        **NeighborsBase._rules,
        **APPROXIMATE_RULES,
        "radius": params.real(0, np.inf, "[]") | params.NONE,
    }

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        recall: float = DEFAULT_RECALL,
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows or, with ``metric="precomputed"``, the distances among them.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.
        """
        self._store_samples(X, y)
        return self

    def _within_radius(
        self, X: ArrayLike | None, radius: Any, sort_results: bool
    ) -> NeighbourLists:
        index, queries, n_jobs = self._prepare(X)
        radius, n_queries = self.radius if radius is None else radius, queries.shape[0]
        radii = np.asarray(radius, np.float64).ravel()
        if len(radii) not in (1, n_queries) or not (radii >= 0).all():
            raise ValueError(
                f"radius must be one non-negative number, or one for each query. Got {radius!r}."
            )
        radii = np.broadcast_to(radii, n_queries)
        with progress("neighbours", n_queries, self.verbose, "query") as advance:
            lists = radius_neighbours(index, queries, radii, sort_results, n_jobs, advance)
        if X is None:
            return lists.where(
                lists.indices != np.repeat(np.arange(n_queries), np.diff(lists.starts))
            )
        return lists

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius of each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            The queries or, with ``metric="precomputed"``, their distances to the training rows.
            With None, each training row is a query, and is not its own neighbour.
        radius : float or array-like of shape (n_queries,), default=None
            The largest distance, which counts as within. None is the estimator's own `radius`.
        return_distance : bool, default=True
            Whether to return the distances too. `sort_results` needs it.
        sort_results : bool, default=False
            Whether each query's neighbours come nearest first, and not in the order of the rows.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            An array of distances for each query, if `return_distance` is set.
        indices : ndarray of shape (n_queries,)
            An array of the neighbours' rows for each query.
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        lists = self._within_radius(X, radius, sort_results)
        indices = _ragged(lists.indices, lists.starts)
        return (_ragged(lists.distances, lists.starts), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return the graph that joins each query to the training rows within a radius.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            The queries or, with ``metric="precomputed"``, their distances to the training rows.
            With None, each training row is a query, and is not its own neighbour.
        radius : float or array-like of shape (n_queries,), default=None
            The largest distance, which counts as within. None is the estimator's own `radius`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1 or the distance.
        sort_results : bool, default=False
            Whether each query's neighbours come nearest first, and not in the order of the rows.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            Each query's edges. A distance of zero is stored like any other.
        """
        check_mode(mode)
        return self._graph(self._within_radius(X, radius, sort_results), mode)
