"""Hierarchical clustering from the top down."""

from typing import Any, Self

from numpy.typing import ArrayLike

from fastml._base.estimator import fits, keep_params
from fastml.cluster._hierarchy import BaseHierarchy
from fastml_kernels.cluster.hierarchy.divisive import diana


class DivisiveClustering(BaseHierarchy):
    """Initialiser from one cluster, and keep splitting the one of the largest diameter: DIANA.

    The row that is farthest from the others, on average, starts a splinter group. Rows that are
    nearer to that group than to the rest, on average, follow it one by one, the largest
    difference first. Ties go to the lowest row. It holds one condensed matrix of distances.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters. It must be None if `distance_threshold` is not.
    metric : str, callable or ValueDifferenceMetric, default="euclidean"
        As in `AgglomerativeClustering`.
    distance_threshold : float, default=None
        Split every cluster whose diameter is at least this.
    n_jobs : int or None, default=None
        Threads for the distances. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    labels_, n_clusters_, n_leaves_, children_, linkage_matrix_, n_features_in_, feature_names_in_
        As in `AgglomerativeClustering`. Each split is written as a merge, the first split last.
    distances_ : ndarray of shape (n_samples - 1,)
        The diameter of each cluster that is split.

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
        """Build the whole tree. Only an unfitted `ValueDifferenceMetric` uses y."""
        self._cut(diana(self._read_input(X, y).space, self.verbose))
        return self
