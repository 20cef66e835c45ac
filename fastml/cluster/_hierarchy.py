"""What the hierarchical clusterings share: their input, their dendrogram, and its cut."""

import inspect
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from fastml._base import params
from fastml._base.checks import check_dense
from fastml._base.estimator import Estimator
from fastml._base.state import Array, Value
from fastml._shared.metric_input import MetricInput, read_space
from fastml._shared.metric_names import METRIC
from fastml_kernels.cluster.hierarchy.dendrogram import HEIGHT, children_of, cut_tree
from fastml_kernels.distance.metrics import Cosine
from fastml_kernels.distance.space import upper_triangle_space
from fastml_kernels.runtime.arrays import Floats, Ints


def _takes_whole_matrix(metric: Any) -> bool:
    """Return whether the metric is a function of the whole matrix, and not of two rows."""
    try:
        inspect.signature(metric).bind(None)
    except (TypeError, ValueError):
        return False
    return True


def read_hierarchy_input(
    X: Any, y: Any, metric: Any, n_jobs: int | None, owner: str
) -> MetricInput:
    """Validate X. Of a precomputed matrix, only the part above the diagonal is used."""
    check_dense(X, owner)
    takes_matrix = _takes_whole_matrix(metric)
    data = read_space(
        X, "euclidean" if takes_matrix else metric, {}, n_jobs, y, allow_negative=True
    )
    matrix, n = data.matrix, data.space.n_rows
    if n < 2:
        raise ValueError(f"Found array with 1 sample(s), but {owner} needs a minimum of 2.")
    if metric == "cosine" and not isinstance(data.space.metric, Cosine):
        raise ValueError(
            "Cosine affinity cannot be used when X contains zero vectors, "
            f"such as row {matrix.any(axis=1).argmin()}."
        )
    if takes_matrix:
        matrix = read_space(metric(matrix), "precomputed", {}, n_jobs, allow_negative=True).matrix
        if len(matrix) != n:
            raise ValueError(f"The metric returned {len(matrix)} rows of distances for {n} rows.")
    if takes_matrix or metric == "precomputed":
        return data._replace(space=upper_triangle_space(matrix, n, n_jobs))
    return data


class BaseHierarchy(ClusterMixin, Estimator):
    """A binary tree over the training rows, and the clusters at one level of it."""

    _rules: ClassVar = {
        "n_clusters": params.integer(1) | params.NONE,
        "metric": METRIC,
        "distance_threshold": params.real(0) | params.NONE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar[dict[str, Any]] = {
        "n_clusters_": Value(int, length_of="clusters"),
        "labels_": Array("i", ("rows",), into="clusters"),
        "linkage_matrix_": Array("f", ("merges", "entries")),
        "_n_columns": Value(int, length_of="columns"),
    }
    _derived: ClassVar[tuple[str, ...]] = ("children_", "distances_", "n_leaves_")
    n_clusters: int | None
    metric: Any
    distance_threshold: float | None
    verbose: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _read_input(self, X: ArrayLike, y: Any) -> MetricInput:
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Exactly one of n_clusters and distance_threshold has to be set, "
                "and the other needs to be None."
            )
        data = read_hierarchy_input(X, y, self.metric, self.n_jobs, type(self).__name__)
        if (self.n_clusters or 0) > data.space.n_rows:
            raise ValueError(
                f"Cannot extract more clusters than samples: {self.n_clusters} clusters were given "
                f"for a tree with {data.space.n_rows} leaves."
            )
        self._adopt(data.schema)
        self._n_columns = data.schema.n_features
        return data

    def _cut(self, matrix: Floats, number_by_node: bool = False) -> None:
        count = self.n_clusters
        if count is None:
            count = 1 + int(np.count_nonzero(matrix[:, HEIGHT] >= self.distance_threshold))
        self.linkage_matrix_, self.n_clusters_ = matrix, int(count)
        self.labels_ = cut_tree(matrix, self.n_clusters_, number_by_node)

    def _verify(self) -> None:
        self._require(self.linkage_matrix_.shape == (len(self.labels_) - 1, 4), "linkage_matrix_")

    def _derive(self) -> None:
        matrix, self.n_leaves_ = self.linkage_matrix_, len(self.labels_)
        self.children_, self.distances_ = children_of(matrix), matrix[:, HEIGHT].copy()

    def fit_predict(self, X: ArrayLike, y: Any = None) -> Ints:
        """Fit, and return each row's cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            At least two dense rows. With ``metric="precomputed"``, the square matrix of their
            distances.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster of each row, from zero.
        """
        return self.fit(X, y).labels_
