"""Clusters as connected regions of high density."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClusterMixin

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import for_users
from fastml._base.state import Array, Rows
from fastml._shared.metric_input import MetricInput, check_graph_format, read_space
from fastml._shared.metric_names import METRIC, effective_metric, warn_if_p_given_twice
from fastml_kernels.cluster.dbscan.definitions import NOISE, DBSCANResult, DBSCANSettings
from fastml_kernels.cluster.dbscan.dual_tree import dbscan_by_tree
from fastml_kernels.cluster.dbscan.expansion import (
    dbscan_by_blocks,
    dbscan_by_brute_force,
    dbscan_of_graph,
)
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.runtime.arrays import Floats, Ints


def on_sphere(X: Floats) -> Floats:
    """Return (latitude, longitude) as unit vectors, whose chords are in the order of the angles."""
    latitude, longitude = X.T.astype(np.float64)
    radius = np.cos(latitude)  # of the circle of latitude
    return np.stack(
        [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)], axis=1
    )


class DBSCAN(ClusterMixin, Estimator):
    """Exact density-based clustering, in memory that is linear in the rows for any `eps`.

    A sample is a *core point* if `min_samples` samples are within `eps` of it, itself and the
    boundary included. Core points within `eps` of each other are in one cluster. Clusters are
    numbered by their first core point. Any other sample is a *border point* of the lowest cluster
    that has a core point within `eps` of it, or else is noise.

    Parameters
    ----------
    eps : float, default=0.5
        The radius of a neighbourhood.
    min_samples : int, default=5
        The number, or total weight, of the samples in a core point's neighbourhood.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`. "haversine" takes (latitude, longitude)
        and `eps` in radians: a distance over the Earth's radius. With "precomputed", X holds all
        the distances, or is a sparse graph of those that may be within `eps`.
    metric_params : dict, default=None
        The metric's parameters.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        Accepted for compatibility. The method follows from the metric and the data.
    leaf_size : int, default=30
        Accepted for compatibility. A leaf always has 32 points, which are compared at once.
    p : float, default=None
        The power of the Minkowski metric. None is 2.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster, or −1 for noise.
    core_sample_indices_ : ndarray of shape (n_cores,)
        The indices of the core points.
    components_ : array or sparse matrix of shape (n_cores, n_features)
        The core points. A category is given by its index in the metric's `categories_`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.cluster import DBSCAN
    >>> DBSCAN(eps=1, min_samples=3).fit_predict([[0], [1], [2], [9], [20], [20], [21]])
    array([ 0,  0,  0, -1,  1,  1,  1])
    """

    _rules: ClassVar = {
        "eps": params.real(0, ends="()"),
        "min_samples": params.integer(1),
        "metric": METRIC,
        "metric_params": params.DICT | params.NONE,
        "algorithm": params.one_of("auto", "kd_tree", "ball_tree", "brute"),
        "leaf_size": params.integer(1),
        "p": params.real(0, math.inf, "[]") | params.NONE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "labels_": Array("i", ("rows",)),
        "core_sample_indices_": Array("i", ("cores",), into="rows"),
        "components_": Rows(("cores", "columns")),
    }
    eps: float
    min_samples: int
    metric: Any
    metric_params: dict[str, Any] | None
    p: float | None
    verbose: int

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _verify(self) -> None:
        labels, n_cores = self.labels_, len(self.core_sample_indices_)
        self._require(((labels >= NOISE) & (labels < n_cores)).all(), "labels_")

    def _clusters(self, data: MetricInput, settings: DBSCANSettings) -> DBSCANResult:
        matrix, _, space = data
        if self.metric == "precomputed" and sparse.issparse(matrix):
            return dbscan_of_graph(matrix, settings)
        if self.metric == "haversine":
            chord = 2 * math.sin(settings.eps / 2) if settings.eps < math.pi else 3.0
            points, settings = on_sphere(matrix), settings._replace(eps=chord)
            return dbscan_by_tree(Euclidean(), points, settings, self.n_jobs, self.verbose)
        if not space.metric:
            return dbscan_by_blocks(space, settings, self.verbose)
        if result := dbscan_by_brute_force(space, settings, self.verbose):
            return result
        return dbscan_by_tree(
            space.metric, space.prepared_points(), settings, self.n_jobs, self.verbose
        )

    @fits
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With ``metric="precomputed"``, the distances among them: a square matrix, or a
            sparse graph in which only stored pairs can be neighbours.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.
        sample_weight : array-like of shape (n_samples,), default=None
            What each row counts towards `min_samples`. None is 1.
        """
        check_graph_format(X, self.metric)
        warn_if_p_given_twice(self.p, self.metric_params)
        metric, options = effective_metric(self.metric, self.p, self.metric_params)
        data = read_space(X, metric, options, self.n_jobs, y)
        self._adopt(data.schema)
        weights = check_sample_weight(sample_weight, data.space.n_rows)
        settings = DBSCANSettings(float(self.eps), self.min_samples, sample_weight=weights)
        self.labels_, is_core = self._clusters(data, settings)
        self.core_sample_indices_ = cores = np.flatnonzero(is_core)
        matrix = data.matrix
        cores = matrix[cores] if sparse.issparse(matrix) else matrix.take(cores, axis=0)
        dtype = np.float32 if matrix.dtype.type is np.float32 else np.float64
        self.components_ = for_users(cores.astype(dtype, copy=False))
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Ints:
        """Fit, and return each row's cluster.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With ``metric="precomputed"``, the distances among them: a square matrix, or a
            sparse graph in which only stored pairs can be neighbours.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.
        sample_weight : array-like of shape (n_samples,), default=None
            What each row counts towards `min_samples`. None is 1.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Each row's cluster, or −1 for noise.
        """
        return self.fit(X, y, sample_weight).labels_


def dbscan(
    X: ArrayLike,
    eps: float = 0.5,
    *,
    min_samples: int = 5,
    metric: Any = "minkowski",
    metric_params: dict[str, Any] | None = None,
    algorithm: str = "auto",
    leaf_size: int = 30,
    p: float | None = 2,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> tuple[Ints, Ints]:
    """Find clusters as connected regions of high density: `DBSCAN` as a function.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows. With ``metric="precomputed"``, the distances among them: a square matrix, or a
        sparse graph in which only stored pairs can be neighbours.
    eps : float, default=0.5
        The radius of a neighbourhood.
    min_samples : int, default=5
        The number, or total weight, of the samples in a core point's neighbourhood, itself
        included.
    metric : str, callable or ValueDifferenceMetric, default="minkowski"
        Any metric of `fastml.metrics.pairwise_distances`. "haversine" takes (latitude, longitude)
        and `eps` in radians.
    metric_params : dict, default=None
        The metric's parameters.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        Accepted for compatibility. The method follows from the metric and the data.
    leaf_size : int, default=30
        Accepted for compatibility. A leaf always has 32 points.
    p : float, default=2
        The power of the Minkowski metric.
    sample_weight : array-like of shape (n_samples,), default=None
        What each row counts towards `min_samples`. None is 1.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.

    Returns
    -------
    core_samples : ndarray of shape (n_cores,)
        The indices of the core points.
    labels : ndarray of shape (n_samples,)
        Each row's cluster, or −1 for noise.

    Examples
    --------
    >>> from fastml.cluster import dbscan
    >>> dbscan([[0], [1], [2], [9]], eps=1, min_samples=3)
    (array([1]), array([ 0,  0,  0, -1]))
    """
    settings = {name: value for name, value in locals().items() if name in DBSCAN._rules}
    model = DBSCAN(**settings).fit(X, sample_weight=sample_weight)
    return model.core_sample_indices_, model.labels_
