"""Hierarchical clustering from the top down."""

from typing import Any, Self

from numpy.typing import ArrayLike

from fastml._base.estimator import fits, keep_params
from fastml.cluster._hierarchy import BaseHierarchy
from fastml_kernels.cluster.hierarchy.divisive import diana


class DivisiveClustering(BaseHierarchy):
    """Start from one cluster, and keep splitting the one of the largest diameter: DIANA.

    The row that is farthest from the others, on average, starts a splinter group. Rows that are
    nearer to that group than to the rest, on average, follow it one by one, the largest
    difference first. Ties go to the lowest row. It holds one condensed matrix of distances.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters. It must be None if `distance_threshold` is not.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`. A callable that can take one argument
        gets X, and returns all the distances. With "precomputed", X is a square matrix, of which
        the part above the diagonal is used.
    distance_threshold : float, default=None
        Split every cluster whose diameter is at least this.
    n_jobs : int or None, default=None
        Threads for the distances. None is all the cores that the process may use, but one for a
        callable metric.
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
    children_ : ndarray of shape (n_samples - 1, 2)
        The two nodes into which node n_samples + i is split. Lower nodes are rows. The first split
        comes last.
    distances_ : ndarray of shape (n_samples - 1,)
        The diameter of each cluster that is split.
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The tree, for SciPy's `dendrogram` and `fcluster`. A row holds a split's two nodes, its
        diameter, and the number of samples below it.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.cluster import DivisiveClustering
    >>> model = DivisiveClustering().fit([[0], [1], [5], [7]])
    >>> model.labels_, model.distances_
    (array([1, 1, 0, 0]), array([1., 2., 7.]))
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        distance_threshold: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Build the whole tree of splits, and cut it into clusters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            At least two dense rows. With ``metric="precomputed"``, the square matrix of their
            distances.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.
        """
        self._cut(diana(self._read_input(X, y).space, self.verbose))
        return self
