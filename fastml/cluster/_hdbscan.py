"""Clusters of any density, from the hierarchy of DBSCAN's clusters at every radius."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from fastml._base import params
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Maybe, Value
from fastml._shared.metric_input import MetricInput
from fastml._shared.metric_names import METRIC
from fastml.cluster._hdbscan_input import (
    MISSING,
    HierarchySettings,
    check_algorithm,
    find_hierarchy,
    read_input,
)
from fastml_kernels.cluster.dbscan.definitions import NOISE
from fastml_kernels.cluster.hdbscan.centres import centroids, medoids
from fastml_kernels.cluster.hdbscan.condensed_tree import CondensedTree, condense
from fastml_kernels.cluster.hdbscan.hierarchy import Hierarchy, labels_at_distance
from fastml_kernels.cluster.hdbscan.selection import (
    SelectionSettings,
    label_samples,
    select_clusters,
)
from fastml_kernels.cluster.hierarchy.dendrogram import HEIGHT, SIZE, children_of
from fastml_kernels.runtime.arrays import Floats, Ints, dense

# A merge, as scikit-learn records it.
_MERGE = np.dtype(
    [("left_node", np.intp), ("right_node", np.intp), ("value", float), ("cluster_size", np.intp)]
)


class HDBSCAN(ClusterMixin, Estimator):
    """Exact hierarchical density-based clustering, in memory that is linear in the rows.

    A sample's *core distance* is that to its `min_samples`-th nearest sample, counting itself. The
    *mutual reachability* of two samples is the largest of their distance and their two core
    distances. Single linkage under it gives a tree of DBSCAN's clusters at every radius. The
    clusters that last longest in that tree are selected, and all other samples are noise.

    The labels are scikit-learn's, unless different pairs of rows are exactly as far apart. The
    merges at such a distance count as one, so the order of the rows does not decide among them.

    Parameters
    ----------
    min_cluster_size : int, default=5
        A smaller group is no cluster, but samples that leave one.
    min_samples : int, default=None
        The number of samples within a core distance. More give smoother densities, and more noise.
        None is `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Clusters that part at a smaller distance than this stay together.
    max_cluster_size : int, default=None
        "eom" selects no larger cluster, although `cluster_selection_epsilon` may make one.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`. "haversine" takes (latitude, longitude)
        in radians. With "precomputed", X is a symmetric matrix of distances, in which infinity
        means no edge. Of a sparse one, only the stored entries count, on the diagonal too.
    metric_params : dict, default=None
        The metric's parameters. For a sparse precomputed X, "max_distance" is the weight of the
        edges of a row that stores fewer than `min_samples` distances.
    alpha : float, default=1.0
        Mutual reachability divides the distance by this, but not the core distances.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The method follows from the metric and X. This is checked against the metric, and orders the
        merges at one core distance as scikit-learn's algorithm of that name does.
    leaf_size : int, default=40
        Accepted for compatibility. A leaf always has 32 points, which are compared at once.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        "eom" selects the clusters of the greatest total excess of mass. "leaf" selects those that
        never split, which are more and smaller.
    allow_single_cluster : bool, default=False
        Whether the root of the tree may be selected.
    store_centers : {"centroid", "medoid", "both"}, default=None
        The centres to compute. A medoid takes all the distances within its cluster.
    copy : bool, default="warn"
        Accepted for compatibility. X is never changed, and nothing warns.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster, or −1 for noise. A row with NaN is left out and gets −3, and any other
        with infinity −2.
    probabilities_ : ndarray of shape (n_samples,)
        The density λ = 1 / distance at which the row leaves its cluster, over that at which the
        cluster ends, and at most 1. It is NaN for the label −3, and 0 for the other negative ones.
        Enough equal rows have an infinite density, so the others of their cluster get 0.
    centroids_ : ndarray of shape (n_clusters, n_features)
        If `store_centers` asks for them, the clusters' means, weighted by `probabilities_`.
    medoids_ : ndarray of shape (n_clusters, n_features)
        If `store_centers` asks for them, each cluster's row of the least sum of distances to the
        others, weighted by `probabilities_`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    See Also
    --------
    fastml.plot.condensed_tree : Draw the tree, and the clusters that were selected from it.

    Examples
    --------
    >>> from fastml.cluster import HDBSCAN
    >>> X = [[0], [0.1], [0.3], [10], [12], [15], [50]]
    >>> model = HDBSCAN(min_cluster_size=3, min_samples=2).fit(X)
    >>> model.labels_
    array([ 0,  0,  0,  1,  1,  1, -1])
    >>> model.dbscan_clustering(cut_distance=1, min_cluster_size=3)
    array([ 0,  0,  0, -1, -1, -1, -1])
    """

    _rules: ClassVar = {
        "min_cluster_size": params.integer(2),
        "min_samples": params.integer(1) | params.NONE,
        "cluster_selection_epsilon": params.real(0),
        "max_cluster_size": params.integer(1) | params.NONE,
        "metric": METRIC,
        "metric_params": params.DICT | params.NONE,
        "alpha": params.real(0, ends="()"),
        "algorithm": params.one_of("auto", "kd_tree", "ball_tree", "brute"),
        "leaf_size": params.integer(1),
        "n_jobs": params.N_JOBS,
        "cluster_selection_method": params.one_of("eom", "leaf"),
        "allow_single_cluster": params.BOOLEAN,
        "store_centers": params.one_of("centroid", "medoid", "both") | params.NONE,
        "copy": params.BOOLEAN | params.one_of("warn"),
        "verbose": params.VERBOSE,
    }
    # The linkage matrix and the condensed tree are those of the finite rows.
    _state: ClassVar = {
        "labels_": Array("i", ("rows",)),
        "probabilities_": Array("f", ("rows",)),
        "_n_columns": Value(int, length_of="columns"),
        "_linkage_matrix": Array("f", None),
        "_births": Array("f", ("tree clusters",)),
        "_parents": Array("i", ("tree clusters",), into="tree clusters"),
        "_sizes": Array("i", ("tree clusters",)),
        "_sample_clusters": Array("i", ("finite rows",), into="tree clusters"),
        "_sample_lambdas": Array("f", ("finite rows",)),
        "_selected": Array("i", ("clusters",), into="tree clusters"),
        "centroids_": Maybe(Array("f", ("clusters", "columns"))),
        "medoids_": Maybe(Array("f", ("clusters", "columns"))),
    }
    min_cluster_size: int
    min_samples: int | None
    cluster_selection_epsilon: float
    max_cluster_size: int | None
    metric: Any
    metric_params: dict[str, Any] | None
    alpha: float
    algorithm: str
    cluster_selection_method: str
    allow_single_cluster: bool
    store_centers: str | None
    verbose: int
    _linkage_matrix: Floats
    _selected: Ints

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool | str = "warn",
        *,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric != "precomputed"
        return tags

    def _verify(self) -> None:
        matrix, n_finite = self._linkage_matrix, len(self._condensed_tree.sample_clusters)
        self._require(np.count_nonzero(self.labels_ >= NOISE) == n_finite, "labels_")
        self._require(matrix.shape == (n_finite - 1, 4), "_linkage_matrix")
        children, nodes = matrix[:, :HEIGHT], n_finite + np.arange(n_finite - 1)
        self._require(((children >= 0) & (children < nodes[:, None])).all(), "_linkage_matrix")
        self._require(len(self._selected) == self.labels_.max() + 1, "_selected")
        parents, sizes = self._condensed_tree.parents, self._condensed_tree.sizes
        self._require(((sizes > 0) & (sizes <= n_finite)).all(), "_sizes")
        self._require((parents < np.arange(len(parents)).clip(1)).all(), "_parents")

    @property
    def _condensed_tree(self) -> CondensedTree:
        return CondensedTree(*(getattr(self, f"_{name}") for name in CondensedTree._fields))

    @property
    def _single_linkage_tree_(self) -> Any:
        """The merges in scikit-learn's form, where the rows that were left out join last."""
        matrix, n_rows = self._linkage_matrix, len(self.labels_)
        left_out = np.flatnonzero(self.labels_ < NOISE)
        nodes = np.r_[np.flatnonzero(self.labels_ >= NOISE), n_rows + np.arange(len(matrix))]
        children, later = nodes[children_of(matrix)], np.arange(len(left_out))
        merges = np.empty(n_rows - 1, _MERGE)
        merges["left_node"] = np.r_[children[:, 0], left_out]
        merges["right_node"] = np.r_[children[:, 1], nodes[-1] + later]
        merges["value"] = np.r_[matrix[:, HEIGHT], np.full(len(left_out), np.inf)]
        merges["cluster_size"] = np.r_[matrix[:, SIZE], len(matrix) + 2 + later]
        return merges

    def _tree_state(self, hierarchy: Hierarchy) -> dict[str, Any]:
        """Return the fields of the fitted state that hold the trees."""
        tree = condense(hierarchy, self.min_cluster_size)
        settings = SelectionSettings(
            method=self.cluster_selection_method,
            epsilon=self.cluster_selection_epsilon,
            max_cluster_size=self.max_cluster_size or math.inf,
            allow_single_cluster=bool(self.allow_single_cluster),
        )
        return {
            "_linkage_matrix": hierarchy.matrix,
            "_selected": select_clusters(tree, settings),
            **{f"_{name}": array for name, array in tree._asdict().items()},
        }

    def _checked_min_samples(self, n_finite: int) -> int:
        if n_finite == 1:
            raise ValueError("HDBSCAN needs at least two finite rows, but n_samples=1.")
        min_samples = self.min_samples or self.min_cluster_size
        if min_samples > n_finite:
            raise ValueError(
                f"min_samples ({min_samples}) must be at most the number of finite rows in X "
                f"({n_finite}). If it is None, it is min_cluster_size."
            )
        return int(min_samples)

    def _store_centres(self, data: MetricInput, labels: Ints, probabilities: Floats) -> None:
        if self.store_centers in ("centroid", "both"):
            if data.schema.categories:
                raise ValueError("Categories have no centroid. Use store_centers='medoid'.")
            self.centroids_ = centroids(data.matrix, labels, probabilities)
        if self.store_centers in ("medoid", "both"):
            rows = medoids(data.space, labels, probabilities, self.verbose)
            self.medoids_ = dense(data.matrix[rows]).astype(np.float64)

    @fits
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, of which those with NaN or infinity are left out. With
            ``metric="precomputed"``, the distances among them.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.
        """
        check_algorithm(self.algorithm, self.metric, X)
        if self.metric == "precomputed" and self.store_centers:
            raise ValueError(
                "Cannot store centers when using a precomputed distance matrix. Pass the rows."
            )
        data, row_labels = read_input(X, y, self.metric, self.metric_params, self.n_jobs)
        self._adopt(data.schema)
        self._n_columns = self.n_features_in_
        settings = HierarchySettings(
            metric=self.metric,
            metric_params=self.metric_params or {},
            min_samples=self._checked_min_samples(data.space.n_rows),
            alpha=float(self.alpha),
            algorithm=self.algorithm,
            verbose=self.verbose,
        )
        self.__dict__.update(self._tree_state(find_hierarchy(data, settings)))
        labels, probabilities = label_samples(
            self._condensed_tree, self._selected, self.cluster_selection_epsilon
        )
        self._store_centres(data, labels, probabilities)
        is_finite = row_labels == 0
        self.labels_, self.probabilities_ = row_labels, np.where(row_labels == MISSING, np.nan, 0)
        self.labels_[is_finite], self.probabilities_[is_finite] = labels, probabilities
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None) -> Ints:
        """Fit, and return each row's cluster.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, of which those with NaN or infinity are left out. With
            ``metric="precomputed"``, the distances among them.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Each row's cluster, or −1 for noise, −2 for a row with infinity and −3 for one with NaN.
        """
        return self.fit(X, y).labels_

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Ints:
        """Return the clusters at one radius, from the fitted tree: DBSCAN's, without border points.

        Parameters
        ----------
        cut_distance : float
            Rows are joined by mutual reachabilities below this.
        min_cluster_size : int, default=5
            A smaller group is noise.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Each row's cluster, or −1 for noise. The labels −2 and −3 are kept from `labels_`.
        """
        self._require_fitted()
        rules = {"cut_distance": params.real(0, ends="[]"), "min_cluster_size": params.integer(0)}
        params.check_params("dbscan_clustering", rules, locals())
        labels = self.labels_.copy()
        found = labels_at_distance(self._linkage_matrix, cut_distance, min_cluster_size)
        labels[labels >= NOISE] = found
        return labels
