"""Hierarchical clustering from the bottom up."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils import check_array
from sklearn.utils.validation import check_memory

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Value
from fastml._warnings import warn
from fastml.cluster._hierarchy import BaseHierarchy
from fastml.cluster._linkage import LINKAGE, build_tree, check_ward
from fastml_kernels.cluster.hierarchy.constrained import connecting_edges
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints


def _connectivity_edges(connectivity: Any, space: Space) -> tuple[Ints, int]:
    """Return the edges of the graph, made connected, and how many components it had."""
    graph, n = check_array(connectivity, "csr", input_name="connectivity"), space.n_rows
    if graph.shape != (n, n):
        raise ValueError(f"Wrong shape for connectivity matrix: {graph.shape} for {n} rows.")
    graph = sparse.csr_array(graph)
    graph.check_format(full_check=True)
    graph = graph != 0
    pairs = np.stack(graph.nonzero(), axis=1)
    count, components = connected_components(graph, directed=False)
    if count == 1:
        return pairs, 1
    warn(
        f"The number of connected components of the connectivity matrix is {count} > 1. "
        "The closest samples of every two are joined, so that the tree can be completed."
    )
    return np.concatenate([pairs, connecting_edges(space, components)]), int(count)


class AgglomerativeClustering(BaseHierarchy):
    """Start from single rows, and keep merging the two nearest clusters: AGNES.

    Single and Ward linkage take memory that is linear in the rows, as does any linkage under a
    connectivity. Complete and average linkage hold one condensed matrix of distances.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters. It must be None if `distance_threshold` is not.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`, but a Euclidean one for Ward. A callable
        that can take one argument gets X, and returns all the distances. With "precomputed", X is
        a square matrix, of which the part above the diagonal is used.
    memory : str or joblib.Memory, default=None
        Where to cache the tree, so that fits which differ only in where it is cut share it.
    connectivity : array, sparse matrix or callable, default=None
        A graph of the rows, or a function that makes one from X. Only clusters that share an edge
        may merge. A graph in several components is completed, with a warning.
    compute_full_tree : "auto" or bool, default="auto"
        Under a connectivity, whether `children_` goes on beyond `n_clusters`. "auto" is true for
        fewer clusters than 100 or 2% of the rows.
    linkage : {"ward", "complete", "average", "single"}, default="ward"
        The distance between clusters: √(2·the inertia that their merge would add), or the largest,
        mean or smallest distance between their rows.
    distance_threshold : float, default=None
        Make no merge at this distance or above.
    compute_distances : bool, default=False
        Whether to set `distances_` even without a threshold.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster.
    n_clusters_ : int
        The number of clusters.
    n_leaves_ : int
        The number of rows.
    n_connected_components_ : int
        The number of the connectivity's components, or 1 without one.
    children_ : ndarray of shape (n_merges, 2)
        The two nodes that merge into node n_samples + i. Lower nodes are rows. There are n_samples
        − 1 merges, unless `compute_full_tree` stops them at `n_clusters`.
    distances_ : ndarray of shape (n_merges,)
        The distance at each merge, if `distance_threshold` or `compute_distances` is set.
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The whole tree, for SciPy's `dendrogram` and `fcluster`. A row holds a merge's two nodes,
        their distance, and the number of samples below it.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.cluster import AgglomerativeClustering
    >>> AgglomerativeClustering(linkage="complete").fit_predict([[0], [1], [5], [7]])
    array([1, 1, 0, 0])
    """

    _rules: ClassVar = {
        **BaseHierarchy._rules,
        "memory": params.instance(str, "a path")
        | params.Rule("a joblib.Memory", lambda value: hasattr(value, "cache"))
        | params.NONE,
        "connectivity": params.ARRAY | params.CALLABLE | params.NONE,
        "compute_full_tree": params.one_of("auto") | params.BOOLEAN,
        "linkage": LINKAGE,
        "compute_distances": params.BOOLEAN,
    }
    _state: ClassVar = {
        **BaseHierarchy._state,
        "n_connected_components_": Value(int),
        "_n_merges": Value(int),
        "_has_distances": Value(bool),
    }
    memory: Any
    connectivity: Any
    compute_full_tree: bool | str
    linkage: str
    compute_distances: bool

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _stops_early(self, n_samples: int) -> bool:
        if self.n_clusters is None or self.connectivity is None:
            return False
        if self.compute_full_tree == "auto":
            return self.n_clusters >= max(100, 0.02 * n_samples)
        return not self.compute_full_tree

    @fits
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Build the tree of merges, and cut it into clusters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            At least two dense rows. With ``metric="precomputed"``, the square matrix of their
            distances.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.
        """
        check_ward(self.linkage, self.metric)
        matrix, schema, space = self._read_input(X, y)
        if self.distance_threshold is not None and not self.compute_full_tree:
            raise ValueError("compute_full_tree must be True if distance_threshold is set.")
        pairs, graph = None, self.connectivity
        self.n_connected_components_ = 1
        if graph is not None:
            graph = graph(X if schema.categories else matrix) if callable(graph) else graph
            pairs, self.n_connected_components_ = _connectivity_edges(graph, space)
        build = check_memory(self.memory).cache(_cached_tree, ignore=["space", "verbose"])
        key = (space.X, space.metric) if space.metric else (matrix, self.metric)
        stops_early = self._stops_early(space.n_rows)
        self._cut(build(key, space, self.linkage, pairs, self.verbose), number_by_node=stops_early)
        self._n_merges = space.n_rows - (self.n_clusters_ if stops_early else 1)
        self._has_distances = bool(self.compute_distances or self.n_clusters is None)
        return self

    def _derive(self) -> None:
        super()._derive()
        self.children_ = self.children_[: self._n_merges]
        self.distances_ = self.distances_[: self._n_merges]
        if not self._has_distances:
            del self.distances_


def _cached_tree(key: Any, space: Space, linkage: str, pairs: Ints | None, verbose: int) -> Floats:
    """Like `build_tree`, with the rows and the metric as a key that a cache can hash."""
    return build_tree(space, linkage, pairs, verbose)
