"""The local outlier factor."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from fastml._base import params
from fastml._base.dask_input import reads_dask
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Value
from fastml._shared.contamination import CONTAMINATION, offset_for
from fastml._shared.neighbour_graph import cheapest_algorithm
from fastml._warnings import warn
from fastml.neighbors._search import NeighborsBase
from fastml_kernels.distance.cell_index import CellIndex
from fastml_kernels.distance.matrix_index import DISTANCES_PER_BATCH, MatrixIndex
from fastml_kernels.distance.search import Neighbours, nearest
from fastml_kernels.outliers.local_factors import (
    Densities,
    k_distances_of,
    outlier_factors,
    reachability_densities,
    training_densities,
)
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import progress

# The opposite of the factor above which a row is an outlier, if no contamination is given.
AUTO_OFFSET = -1.5
# Rounding leaves up to so much between rows that these metrics take for equal. Others leave none.
RESOLUTIONS = {"cosine": 1e-28, "correlation": 1e-15}


def _needs_novelty(method: str) -> Callable[[Any], bool]:
    def check(model: Any) -> bool:
        if not model.novelty:
            raise AttributeError(
                f"{method} is not available when novelty=False. Set novelty=True to judge new "
                "rows, or use fit_predict and negative_outlier_factor_ for the training rows."
            )
        return True

    return check


def _lacks_novelty(model: Any) -> bool:
    if model.novelty:
        raise AttributeError(
            "fit_predict is not available when novelty=True. Set novelty=False to label the "
            "training rows."
        )
    return True


def _distances_to(references: Ints, distances: Matrix) -> Floats:
    """Return some columns of precomputed distances. Those that a graph lacks are infinite."""
    if sparse.issparse(distances):
        stored = distances.tocoo()
        distances = np.full(stored.shape, np.inf)
        distances[stored.coords] = stored.data
    return distances[:, references]


class LocalOutlierFactor(OutlierMixin, NeighborsBase):
    """Outlier detection by how much sparser a row's surroundings are than those of its neighbours.

    A row's *local reachability density* is the inverse of its mean distance to its k nearest rows,
    where no distance counts as less than that neighbour's own distance to its k-th nearest. The
    local outlier factor (LOF) is the neighbours' mean density over the row's own. It is about 1 for
    an inlier, and more for an outlier.

    A row with k or more duplicates would have an infinite density. Its k-th nearest is therefore
    counted among the distinct rows, which keeps every factor finite.

    Parameters
    ----------
    n_neighbors : int, default=20
        k. With no more rows than that, all the others are neighbours.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        Either tree is a KD-tree, "brute" compares every pair, and "auto" chooses by the data. Each
        is exact, and gives the same factors.
    leaf_size : int, default=30
        Accepted for compatibility. A leaf of the KD-tree always has 32 points.
    metric : str, callable or ValueDifferenceMetric, default="minkowski"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X holds the distances
        to the training rows: all of them, or the nearest in a sparse graph.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
        The metric's parameters.
    contamination : "auto" or float, default="auto"
        The fraction of the training rows that are to be outliers, in (0, 0.5]. With "auto", a row
        is an outlier if its factor is above 1.5.
    novelty : bool, default=False
        False gives `fit_predict`, which labels the training rows. True gives `predict`,
        `decision_function` and `score_samples`, which are for new rows.
    n_jobs : int, default=None
        The number of threads. None is all, but one for a callable metric.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        The opposite of each training row's factor. The lower it is, the more abnormal the row.
    offset_ : float
        A row is an outlier if the opposite of its factor is below this.
    n_neighbors_ : int
        The number of neighbours that were used.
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
    >>> from fastml.neighbors import LocalOutlierFactor
    >>> model = LocalOutlierFactor(n_neighbors=2)
    >>> model.fit_predict([[0], [0], [0], [1], [2], [3], [12]])
    array([ 1,  1,  1,  1,  1,  1, -1])
    >>> model.negative_outlier_factor_.round(2)
    array([-1.  , -1.  , -1.  , -1.  , -0.88, -0.88, -6.33])
    """

    _rules: ClassVar = {
        **NeighborsBase._rules,
        "n_neighbors": params.integer(1),
        "contamination": CONTAMINATION,
        "novelty": params.BOOLEAN,
    }
    _state: ClassVar = {
        **NeighborsBase._state,
        "n_neighbors_": Value(int),
        "negative_outlier_factor_": Array("f", ("rows",)),
        "offset_": Value(float),
        "_k_distances": Array("f", ("rows",)),
        "_densities": Array("f", ("rows",)),
        "_smoothing": Value(float),
    }

    n_neighbors: int
    contamination: float | str
    novelty: bool

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Find each training row's neighbours, density and factor.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, or their distances to each other if the metric is "precomputed".
        y : array-like of shape (n_samples,), default=None
            Ignored, but by an unfitted `ValueDifferenceMetric`.
        """
        self._store_samples(X, y)
        self._derive()
        if self.n_neighbors > self.n_samples_fit_:
            warn(
                f"n_neighbors={self.n_neighbors} is more than the {self.n_samples_fit_} rows, so "
                "n_neighbors will be set to (n_samples - 1) for estimation."
            )
        self.n_neighbors_ = max(1, min(int(self.n_neighbors), self.n_samples_fit_ - 1))
        # Small integers are stored as float32 too.
        is_float32 = self._fit_X.dtype == getattr(X, "dtype", np.float32) == np.float32
        dtype = np.float32 if is_float32 else np.float64
        self._fit_graph(self._neighbours(None), dtype)
        self._is_indexed = True
        return self

    def _derive(self) -> None:
        if self.__dict__.pop("_is_indexed", False):  # `fit` has just built the indices
            return
        super()._derive()
        # The cells of the approximate search also make the exact one faster.
        if self.algorithm == "auto" and self._strategy and not self.effective_metric_params_:
            k = min(self.n_neighbors, self.n_samples_fit_)
            if cheapest_algorithm(self._fit_X, k, self.effective_metric_) == "approximate":
                self._cells = CellIndex(self._strategy, self._fit_X, self.n_jobs)

    def _neighbours(self, X: ArrayLike | None) -> Neighbours:
        """Return the neighbours of new rows, or of the training rows.

        They must be exact: one missed neighbour can hide the density of a small group, and with it
        the outliers around that group.
        """
        if self._cells is not None:
            queries = None if X is None else self._prepare(X)[1]
            n_queries = self.n_samples_fit_ if queries is None else queries.shape[0]
            with progress("neighbours", n_queries, self.verbose, "query") as advance:
                return self._cells.approximate(
                    queries, self.n_neighbors_, recall=1.0, n_jobs=self.n_jobs, advance=advance
                )
        graph = self._nearest(X, self.n_neighbors_)
        if not (is_known := np.isfinite(graph.distances[:, -1])).all():
            raise ValueError(
                f"The metric {self.effective_metric_!r} gives row {is_known.argmin()} a finite "
                f"distance to fewer than n_neighbors={self.n_neighbors_} rows. Drop that row, or "
                "use another metric."
            )
        return graph

    def _nearest_among(self, queries: Ints, references: Ints, n_nearest: int) -> Neighbours:
        """Return the nearest among some training rows, for some others."""
        _, rows, n_jobs = self._prepare(None)
        if self.effective_metric_ == "precomputed":
            columns = partial(_distances_to, references)
            index = MatrixIndex(columns, len(references), 4 * self.n_samples_fit_)
            index.max_batch_size = DISTANCES_PER_BATCH / self.n_samples_fit_
            return nearest(index, rows[queries], n_nearest, n_jobs)
        part = object.__new__(type(self))
        part.__dict__.update(vars(self), _fit_X=self._fit_X[references])
        NeighborsBase._derive(part)
        return nearest(part._index, rows[queries], n_nearest, n_jobs)

    def _fit_graph(self, graph: Neighbours, dtype: type) -> None:
        """Set the densities, the factors and the offset, from the training rows' neighbours."""
        metric = self.effective_metric_
        resolution = RESOLUTIONS.get(metric, 0.0) if isinstance(metric, str) else 0.0
        k_distances = k_distances_of(graph, self._nearest_among, resolution)
        training = training_densities(graph, k_distances, self.n_jobs)
        self._k_distances, self._densities, self._smoothing = training
        factors = outlier_factors(graph, training.densities, training, self.n_jobs)
        self.negative_outlier_factor_: Floats = -factors.astype(dtype)
        self.offset_ = AUTO_OFFSET
        if self.contamination != "auto":
            self.offset_ = offset_for(self.negative_outlier_factor_, self.contamination)

    def _predict(self) -> Ints:
        """Return the labels of the training rows."""
        self._require_fitted()
        return np.where(self.negative_outlier_factor_ < self.offset_, -1, 1)

    @available_if(_lacks_novelty)
    def fit_predict(self, X: ArrayLike, y: Any = None) -> Ints:
        """Fit, and label the training rows. It needs ``novelty=False``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows or, with ``metric="precomputed"``, the distances among them.
        y : array-like of shape (n_samples,), default=None
            Classes, which only an unfitted `ValueDifferenceMetric` uses.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 for an inlier, and -1 for an outlier.
        """
        return self.fit(X, y)._predict()

    @available_if(_needs_novelty("score_samples"))
    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the opposite of each new row's factor. It needs `novelty=True`.

        A training row that is given here finds itself among its neighbours.
        """
        self._require_fitted()
        graph = self._neighbours(X)
        training = Densities(self._k_distances, self._densities, self._smoothing)
        densities = reachability_densities(graph, self._k_distances, self._smoothing, self.n_jobs)
        factors = outlier_factors(graph, densities, training, self.n_jobs)
        return -factors.astype(self.negative_outlier_factor_.dtype)

    @available_if(_needs_novelty("decision_function"))
    def decision_function(self, X: ArrayLike) -> Floats:
        """Return ``score_samples(X) - offset_``, below 0 for outliers. It needs `novelty=True`."""
        return self.score_samples(X) - self.offset_

    @available_if(_needs_novelty("predict"))
    @reads_dask
    def predict(self, X: ArrayLike | None = None) -> Ints:
        """Return 1 for an inlier and -1 for an outlier. It needs `novelty=True`.

        Without X, these are the labels of the training rows.
        """
        if X is None:
            return self._predict()
        return 1 - 2 * (self.decision_function(X) < 0)  # this stays lazy on Dask's rows
