"""The graph of nearest neighbours, as a step of a pipeline."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml.neighbors._search import APPROXIMATE_RULES, DEFAULT_RECALL, NeighborsBase


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Turn rows into the sparse graph that joins each to its k nearest training rows.

    The next step of a pipeline reads the graph with `metric="precomputed"`. Equal distances are
    ordered by row.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether an edge holds the distance or 1.
    n_neighbors : int, default=5
        The edges that leave each row. With "distance" there is one more, since a training row is
        its own nearest neighbour.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute", "approximate"}, default="auto"
        Either tree is a KD-tree, "brute" compares every pair, and "auto" takes the faster. These
        give the same, exact graph. "approximate" compares a row only with the k-means cells near
        it, and may miss some neighbours. It takes the Euclidean or the cosine metric, and searches
        sparse rows exactly, with a warning.
    recall : float in (0, 1], default=0.95
        The least fraction of the true neighbours that "approximate" finds, on average over rows
        like the training rows. A higher one takes longer.
    leaf_size : int, default=30
        Accepted for compatibility. A leaf always has 32 points, which are compared at once.
    metric : str, callable or ValueDifferenceMetric, default="minkowski"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X holds distances.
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
    >>> from fastml.neighbors import KNeighborsTransformer
    >>> transformer = KNeighborsTransformer(n_neighbors=1).fit([[0], [3], [1], [7]])
    >>> transformer.transform([[6], [-1]]).toarray()
    array([[0., 3., 0., 1.],
           [1., 0., 2., 0.]])
    """

    _rules: ClassVar = {
        **NeighborsBase._rules,
        **APPROXIMATE_RULES,
        "mode": params.one_of("distance", "connectivity"),
    }
    radius = None  # scikit-learn's has this attribute, though it is no parameter

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int | None = 5,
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

    @property
    def _n_features_out(self) -> int:
        return int(self.n_samples_fit_)

    @property
    def _n_edges(self) -> int | None:
        """The edges that leave each row."""
        if self.mode == "distance" and self.n_neighbors is not None:
            return self.n_neighbors + 1
        return self.n_neighbors

    @fits
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or with `metric="precomputed"` the distances among them.
        y : array of shape (n_samples,), default=None
            Labels, which only an unfitted `ValueDifferenceMetric` uses.
        """
        self._store_samples(X, y)
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Return the graph as a CSR matrix of shape (n_queries, n_samples_fit).

        Each row's entries are nearest first, and a distance of zero is stored like any other.
        """
        return self.kneighbors_graph(X, self._n_edges, self.mode)
