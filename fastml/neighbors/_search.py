"""What the neighbour estimators share: the training rows, their index, and k-nearest queries."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import check_finite, check_non_negative
from fastml._base.estimator import Estimator
from fastml._base.schema import for_users
from fastml._base.state import Child, Maybe, Rows, Value
from fastml._shared.learned_metrics import learned_metric
from fastml._shared.metric_callables import distance_function, warn_of_degrees
from fastml._shared.metric_input import check_graph_format, check_square
from fastml._shared.metric_names import (
    METRIC,
    POWER,
    canonical,
    effective_metric,
    strategy_for,
    takes_sparse,
    warn_if_p_given_twice,
)
from fastml._warnings import warn
from fastml.metrics import ValueDifferenceMetric
from fastml_kernels.distance import search
from fastml_kernels.distance.cell_index import CellIndex, suits_cells
from fastml_kernels.distance.choice import index_for
from fastml_kernels.distance.matrix_index import GraphIndex, MatrixIndex
from fastml_kernels.distance.metrics import Cosine, Euclidean, check_magnitude
from fastml_kernels.distance.neighbour_lists import NeighbourLists
from fastml_kernels.runtime.arrays import Matrix, csr_of, dense, working_dtype
from fastml_kernels.runtime.progress import progress

_USES_TREE = {"auto": None, "brute": False, "kd_tree": True, "ball_tree": True}
DEFAULT_RECALL = 0.95
# The rules of the estimators that can search approximately.
APPROXIMATE_RULES = {
    "algorithm": params.one_of(*_USES_TREE, "approximate"),
    "recall": params.real(0, 1, "(]"),
}


def check_mode(mode: str) -> None:
    """Refuse an unknown kind of graph."""
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            'Unsupported mode, must be one of "connectivity", or "distance" '
            f'but got "{mode}" instead'
        )


class NeighborsBase(MultiOutputMixin, Estimator):
    """An index of the training rows. Equal distances are ordered by row."""

    _rules: ClassVar = {
        "n_neighbors": params.integer(1) | params.NONE,
        "algorithm": params.one_of(*_USES_TREE),
        "leaf_size": params.integer(1),
        "p": POWER | params.NONE,
        "metric": METRIC,
        "metric_params": params.DICT | params.NONE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar[dict[str, Any]] = {
        "n_samples_fit_": Value(int, length_of="rows"),
        "_fit_X": Rows(("rows", "columns")),
        "_max_abs": Value(float),
        "_learned_metric": Maybe(Child()),
    }
    _derived: ClassVar[tuple[str, ...]] = (
        "effective_metric_",
        "effective_metric_params_",
        "_strategy",
        "_index",
        "_cells",
    )
    recall: float  # a parameter of the estimators that can search approximately

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _check_values(self, X: Matrix, metric: Any) -> float:
        largest = check_finite(X, self._schema, self.n_jobs, allow_nan=metric == "nan_euclidean")
        if metric == "precomputed":
            check_non_negative(X, "precomputed distances")
        warn_of_degrees(X, metric)
        return largest

    def _store_samples(self, X: Any, y: Any, is_supervised: bool = False) -> None:
        """Keep the training rows, which may come as a fitted estimator or scikit-learn's tree."""
        if learned := learned_metric(self.metric, self.metric_params, X, y, is_supervised):
            self._learned_metric, self._fit_X = learned, learned._conform(X).astype(np.float64)
            self._max_abs, self.n_samples_fit_ = learned._check(self._fit_X), len(self._fit_X)
            self._adopt(learned._schema)
            return
        check_graph_format(X, self.metric)
        is_tree = hasattr(X, "query_radius")
        matrix = self._learn_columns(np.asarray(X.data) if is_tree else getattr(X, "_fit_X", X))
        self._max_abs = self._check_values(matrix, self.metric)
        self.n_samples_fit_ = matrix.shape[0]
        if self.metric == "precomputed":
            check_square(matrix)
        self._check_metric(matrix.shape[1])
        dtype = working_dtype(matrix.dtype)
        if not sparse.issparse(matrix):
            self._fit_X = np.ascontiguousarray(matrix, dtype)
            return
        self._fit_X = matrix.astype(dtype, copy=False)
        if _USES_TREE.get(self.algorithm):
            warn("cannot use tree with sparse input: using brute force")
        elif self.algorithm == "approximate":
            warn("The approximate search needs dense rows: using exact brute force on sparse ones.")

    def _check_metric(self, n_features: int) -> None:
        metric, options = effective_metric(self.metric, self.p, self.metric_params)
        strategy = strategy_for(metric, options, n_features)
        has_tree = strategy is not None and not isinstance(strategy, Cosine)
        if self.algorithm == "kd_tree" and not (has_tree or hasattr(metric, "pairwise")):
            raise ValueError(f"A KD-tree can't serve the metric {metric!r}. Use algorithm='auto'.")
        warn_if_p_given_twice(self.p, self.metric_params)
        if has_tree and options.get("p", 1) < 1:
            warn("With p below 1, Minkowski distances break the triangle inequality.")

    def _derive(self) -> None:
        X = self._fit_X
        metric, options = effective_metric(self.metric, self.p, self.metric_params)
        self._strategy = strategy_for(metric, options, X.shape[1])
        metric = vars(self).get("_learned_metric", metric)
        if isinstance(metric, ValueDifferenceMetric):
            X, self._strategy = metric._embed(X), metric._strategy()
        self.effective_metric_, self.effective_metric_params_ = metric, options
        is_approximate = self.algorithm == "approximate"
        if is_approximate and not isinstance(self._strategy, Euclidean | Cosine):
            raise ValueError(
                "algorithm='approximate' takes the Euclidean and the cosine metric, without "
                f"weights, and not {metric!r}. Use algorithm='auto'."
            )
        self._index: search.Index
        self._cells: CellIndex | None = None
        if metric == "precomputed":
            self._index = MatrixIndex(np.asarray, X.shape[0], 4 * X.shape[0])
        elif self._strategy and (takes_sparse(self._strategy) or not sparse.issparse(X)):
            check_magnitude(self._strategy, self._max_abs)
            if is_approximate and suits_cells(self._strategy, X):
                self._cells = CellIndex(self._strategy, X, self.n_jobs)
                self._index = self._cells.exact
            else:
                use_tree = _USES_TREE.get(self.algorithm)
                self._index = index_for(self._strategy, X, use_tree, self.n_jobs)
        else:
            function = distance_function(canonical(metric), options, X)
            function(X[:1], X[:1])  # so that a wrong parameter shows now
            self._index = MatrixIndex(lambda queries: function(queries, X), X.shape[0], 16 * X.size)

    def _prepare(self, X: ArrayLike | None) -> tuple[search.Index, Matrix, int | None]:
        """Return the index, the queries in the form that it takes, and the threads to use."""
        if X is None:
            check_is_fitted(self)
        queries = self._fit_X if X is None else self._conform(X)
        if isinstance(self.effective_metric_, ValueDifferenceMetric):
            return self._index, self.effective_metric_._embed(queries), self.n_jobs
        if X is not None:
            check_graph_format(X, self.effective_metric_)
            largest = self._check_values(queries, self.effective_metric_)
            if self._strategy:
                check_magnitude(self._strategy, max(largest, self._max_abs))
        # A user's function may not be safe on threads.
        n_jobs = self.n_jobs or (1 if callable(self.effective_metric_) else None)
        if self.effective_metric_ == "precomputed":
            graph = GraphIndex(self.n_samples_fit_)
            return graph if sparse.issparse(queries) else self._index, queries, n_jobs
        if sparse.issparse(queries) == sparse.issparse(self._fit_X):
            return self._index, queries, n_jobs
        convert = dense if sparse.issparse(queries) else csr_of
        return search.ConvertingIndex(self._index, convert), queries, n_jobs

    def _cells_for(self, k: int) -> CellIndex | None:
        """Return the index of an approximate search for k neighbours, or None for an exact one."""
        if self._cells is None or self.algorithm != "approximate":
            return None
        params.check_params(type(self).__name__, APPROXIMATE_RULES, vars(self))
        is_faster = self._cells.beats_brute_force(k, float(self.recall), self.n_jobs)
        return self._cells if is_faster else None

    def _nearest(self, X: ArrayLike | None, k: int | None = None) -> search.Neighbours:
        index, queries, n_jobs = self._prepare(X)
        k = self.n_neighbors if k is None else k
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if (k := int(k)) <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        n_searched = k + 1 if X is None else k  # a training row also finds itself
        if n_searched > index.n_references:
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, "
                f"but n_neighbors = {k}, n_samples_fit = {index.n_references}, "
                f"n_samples = {queries.shape[0]}"
            )
        with progress("neighbours", queries.shape[0], self.verbose, "query") as advance:
            if cells := self._cells_for(k):
                given = None if X is None else queries
                return cells.approximate(given, k, float(self.recall), n_jobs, advance)
            found = search.nearest(index, queries, n_searched, n_jobs, advance)
        return found.without_rows(np.arange(len(found.rows))) if X is None else found

    def _graph(self, lists: NeighbourLists, mode: str) -> Any:
        values = lists.distances if mode == "distance" else np.ones(len(lists.indices))
        shape = len(lists.starts) - 1, self.n_samples_fit_
        return for_users(sparse.csr_array((values, lists.indices, lists.starts), shape))

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Find each query's nearest training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            The queries or, with ``metric="precomputed"``, their distances to the training rows.
            With None, each training row is a query, and is not its own neighbour.
        n_neighbors : int, default=None
            The neighbours of each query. None is the estimator's own `n_neighbors`.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The distances, nearest first, if `return_distance` is set.
        indices : ndarray of shape (n_queries, n_neighbors)
            The neighbours' rows. Equal distances are ordered by row.
        """
        found = self._nearest(X, n_neighbors)
        return tuple(found) if return_distance else found.rows

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return the graph that joins each query to its nearest training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            The queries or, with ``metric="precomputed"``, their distances to the training rows.
            With None, each training row is a query, and is not its own neighbour.
        n_neighbors : int, default=None
            The neighbours of each query. None is the estimator's own `n_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1 or the distance.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            Each query's edges, nearest first. A distance of zero is stored like any other.
        """
        check_mode(mode)
        distances, indices = self._nearest(X, n_neighbors)
        starts = np.arange(0, indices.size + 1, indices.shape[1])
        return self._graph(NeighbourLists(starts, indices.ravel(), distances.ravel()), mode)
