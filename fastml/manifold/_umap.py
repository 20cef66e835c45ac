"""Uniform manifold approximation and projection."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._base import params
from fastml._base.checks import check_finite, check_non_negative
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import for_users
from fastml._base.state import Array, Child, Rows, Value
from fastml._shared.metric_input import check_graph_format, check_square
from fastml._shared.neighbour_graph import cheapest_algorithm
from fastml.manifold._umap_rules import RULES, check_settings
from fastml.manifold._umap_start import given_start, named_start
from fastml.manifold._umap_targets import vertex_labels, vertex_values, with_values
from fastml.neighbors import NearestNeighbors
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.umap import fuzzy_graph
from fastml_kernels.umap.duplicates import KnownRows, distinct_rows, row_hashes
from fastml_kernels.umap.epoch import Forces
from fastml_kernels.umap.layout import Schedule, fit_similarity, lay_out, place, starting_box
from fastml_kernels.umap.memberships import memberships
from fastml_kernels.umap.targets import with_labels

# The default epochs: of a fit of few rows and of many, and of `transform`.
FEW_ROWS, EPOCHS_FOR_FEW, EPOCHS_FOR_MANY, EPOCHS_FOR_NEW = 10_000, 500, 200, 100


class UMAP(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """UMAP: a map of a few dimensions in which each row stays near its nearest neighbours.

    It uses all the threads, and gives the same bits for any number of them. Equal rows count once
    and share one place.

    Parameters
    ----------
    n_neighbors : int, default=15
        The size of a row's neighbourhood, itself included. More keep more of the global shape.
    n_components : int, default=2
        The dimensions of the map.
    metric : str or callable, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X holds the distances
        to the training rows: all of them, or at least `n_neighbors` in each row of a sparse graph.
    metric_kwds : dict, default=None
        The metric's parameters, such as ``{"p": 3}`` for "minkowski".
    n_epochs : int, default=None
        The epochs of gradient descent. None is 500 up to 10,000 distinct rows, and else 200.
        `transform` takes a third as many, or 100 for None.
    learning_rate : float, default=1.0
        The first step size, which falls to zero. `transform` starts from a quarter of it.
    init : {"auto", "spectral", "pca", "random"} or array-like, default="auto"
        The start. "auto" is "spectral", the graph's Laplacian eigenmap. An array is
        (n_samples, n_components). Each axis is scaled to a length of 10.
    min_dist : float, default=0.1
        The distance in the map within which points are wholly similar. Less packs clusters tighter.
    spread : float, default=1.0
        The distance over which similarity then decays. It is at least `min_dist`.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.
    set_op_mix_ratio : float, default=1.0
        1 joins two rows if either is the other's neighbour (the fuzzy union), and 0 only if both
        are (the intersection), which sets outliers apart.
    local_connectivity : float, default=1.0
        How many of a row's nearest neighbours have the full weight.
    repulsion_strength : float, default=1.0
        The weight of a negative sample.
    negative_sample_rate : int, default=5
        The random points that repel a point, for each edge that attracts it.
    a, b : float, default=None
        Points at a distance d are similar by 1 / (1 + a·d²ᵇ). Give both, in place of `min_dist`
        and `spread`, or neither.
    random_state : int, RandomState or None, default=None
        The seed of the start and of the negative samples.
    target_n_neighbors : int, default=-1
        The size of a neighbourhood among numeric targets. -1 is `n_neighbors`.
    target_metric : str, callable or None, default="categorical"
        "categorical" if y holds classes. For numeric targets, a metric such as "euclidean". None
        ignores y, which keeps the map unsupervised in a `Pipeline`.
    target_metric_kwds : dict, default=None
        That metric's parameters.
    target_weight : float, default=0.5
        From 0, where X counts the most, to 1, where y does.
    transform_seed : int, default=42
        The seed of the negative samples in `transform`.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The training rows' places, in float32.
    graph_ : sparse matrix of shape (n_samples, n_samples)
        The symmetric fuzzy graph. A repeated row has one edge, to the first that equals it.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.manifold import UMAP
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> X[50:] += 10
    >>> model = UMAP(random_state=0).fit(X)
    >>> model.embedding_.shape
    (100, 2)
    >>> new = model.transform([[10, 10, 10, 10, 10]])
    >>> bool(np.linalg.norm(model.embedding_ - new, axis=1).argmin() >= 50)
    True
    """

    _rules: ClassVar = RULES
    _state: ClassVar = {
        "embedding_": Array("f", ("rows", "components")),
        "graph_": Rows(("rows", "rows")),
        "_a": Value(float),
        "_b": Value(float),
        "_hashes": Array("u", ("distinct",)),
        "_hashed_rows": Array("i", ("distinct",), into="rows"),
        "_vertices": Array("i", ("vertices",), into="rows"),
        "_search": Child(),  # among the vertices
    }
    n_neighbors: int
    n_components: int
    metric: Any
    metric_kwds: dict[str, Any] | None
    n_epochs: int | None
    learning_rate: float
    init: Any
    min_dist: float
    spread: float
    set_op_mix_ratio: float
    local_connectivity: float
    repulsion_strength: float
    negative_sample_rate: int
    a: float | None
    b: float | None
    random_state: Any
    target_n_neighbors: int
    target_metric: Any
    target_metric_kwds: dict[str, Any] | None
    target_weight: float
    transform_seed: int
    verbose: int
    embedding_: Floats

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        metric: Any = "euclidean",
        metric_kwds: dict[str, Any] | None = None,
        *,
        n_epochs: int | None = None,
        learning_rate: float = 1.0,
        init: Any = "auto",
        min_dist: float = 0.1,
        spread: float = 1.0,
        n_jobs: int | None = None,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        repulsion_strength: float = 1.0,
        negative_sample_rate: int = 5,
        a: float | None = None,
        b: float | None = None,
        random_state: Any = None,
        target_n_neighbors: int = -1,
        target_metric: Any = "categorical",
        target_metric_kwds: dict[str, Any] | None = None,
        target_weight: float = 0.5,
        transform_seed: int = 42,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _verify(self) -> None:
        n_searched = getattr(self._search, "n_samples_fit_", None)
        self._require(n_searched == len(self._vertices), "_search")
        is_precomputed = self._search.metric == "precomputed"
        n_columns = len(self.embedding_) if is_precomputed else self._search.n_features_in_
        self._require(n_columns == self.n_features_in_, "_search")
        self._require(len(self._hashes), "_hashes")

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def _checked_hashes(self, X: Matrix, metric: Any) -> Ints:
        """Check the values of X, and return a hash of each row."""
        check_finite(X, self._schema, self.n_jobs, allow_nan=metric == "nan_euclidean")
        if metric == "precomputed":
            check_non_negative(X, "precomputed distances")
            if sparse.issparse(X):  # a stored distance of zero must differ from none
                values = np.nextafter(X.data, np.inf, dtype=float)
                X = sparse.csr_array((values, X.indices, X.indptr), X.shape)
        return row_hashes(X, self.n_jobs)

    def _new_search(self, X: Matrix, size: int, metric: Any, options: Any) -> NearestNeighbors:
        """Return an unfitted search for the other rows in neighbourhoods of this size."""
        k = max(1, min(int(size), X.shape[0]) - 1)
        return NearestNeighbors(
            n_neighbors=k,
            algorithm="auto" if options else cheapest_algorithm(X, k, metric),
            metric=metric,
            p=None,
            metric_params=options,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def _fuzzy_graph(self) -> tuple[Matrix, Ints]:
        """Return the vertices' graph, and each one's nearest neighbour."""
        distances, neighbours = self._search.kneighbors()
        weights = memberships(distances, self.local_connectivity, self.n_jobs)
        directed = fuzzy_graph.directed_graph(neighbours, weights, self.n_jobs)
        nearest = neighbours[:, 0].copy()
        del distances, neighbours, weights
        return fuzzy_graph.symmetrised(directed, self.set_op_mix_ratio, self.n_jobs), nearest

    def _supervised(self, graph: Matrix, targets: Floats | Ints) -> Matrix:
        if self.target_metric == "categorical":
            return with_labels(graph, targets, self.target_weight, self.n_jobs)
        size = self.n_neighbors if self.target_n_neighbors == -1 else self.target_n_neighbors
        search = self._new_search(targets, size, self.target_metric, self.target_metric_kwds)
        return with_values(graph, targets, search, self.target_weight)

    def _forces(self) -> Forces:
        return Forces(
            self._a, self._b, float(self.repulsion_strength), int(self.negative_sample_rate)
        )

    def _embed(self, X: Matrix, targets: Any, start: Floats | None) -> tuple[Matrix, Floats]:
        """Return the graph of the vertices, whose rows are X, and their places."""
        if X.shape[0] == 1:
            origin = np.zeros((1, self.n_components), np.float32)
            return sparse.csr_array((1, 1), dtype=np.float32), origin
        graph, nearest = self._fuzzy_graph()
        if targets is not None:
            graph = self._supervised(graph, targets)
        default_epochs = EPOCHS_FOR_FEW if X.shape[0] <= FEW_ROWS else EPOCHS_FOR_MANY
        n_epochs = default_epochs if self.n_epochs is None else int(self.n_epochs)
        sampled = fuzzy_graph.pruned(graph, nearest, 1 / max(n_epochs, default_epochs))
        seed = params.draw_seed(self.random_state)
        schedule, random = Schedule(n_epochs, float(self.learning_rate), seed), stream(seed, 0)
        with progress("UMAP", n_epochs, self.verbose, "epoch") as advance:
            if start is None:
                rows = None if self.metric in ("precomputed", "nan_euclidean") else X
                n_axes = int(self.n_components)
                start = named_start(self.init, sampled, rows, n_axes, random, self.n_jobs)
            start = starting_box(start, random)
            return graph, lay_out(sampled, start, self._forces(), schedule, self.n_jobs, advance)

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Lay out the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, or with ``metric="precomputed"`` the distances among them.
        y : array-like of shape (n_samples,), default=None
            Classes to keep apart, as numbers or text, with -1 for an unlabelled row. With a
            `target_metric` other than "categorical", one or several columns of numbers.
        """
        check_graph_format(X, self.metric)
        rows, is_precomputed = self._learn_columns(X), self.metric == "precomputed"
        known, originals = distinct_rows(self._checked_hashes(rows, self.metric))
        if is_precomputed:
            check_square(rows)
        check_settings(self, rows.shape[0])
        if self.a is None or self.b is None:
            self._a, self._b = fit_similarity(float(self.min_dist), float(self.spread))
        else:
            self._a, self._b = float(self.a), float(self.b)
        self._hashes, self._hashed_rows = known
        merged = originals
        if is_precomputed and sparse.issparse(rows):  # the others need their edges to the copies
            merged = np.arange(len(originals))
        self._vertices, vertex_of_row = np.unique(merged, return_inverse=True)
        if len(self._vertices) < len(originals):
            kept = np.ix_(self._vertices, self._vertices) if is_precomputed else self._vertices
            rows = rows[kept]
        if y is None or self.target_metric is None:
            targets = None
        elif self.target_metric == "categorical":
            targets = vertex_labels(y, vertex_of_row)
        else:
            targets = vertex_values(y, self._vertices, vertex_of_row)
        start = None
        if not isinstance(self.init, str):
            start = given_start(self.init, len(originals), self.n_components)[self._vertices]
        search = self._new_search(rows, self.n_neighbors, self.metric, self.metric_kwds)
        self._search: NearestNeighbors = search.fit(rows)
        graph, places = self._embed(rows, targets, start)
        self.graph_ = for_users(fuzzy_graph.over_all_rows(graph, self._vertices, merged))
        self.embedding_ = places[vertex_of_row[originals]]
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> Floats:
        """Lay out the rows, and return their places.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, or with ``metric="precomputed"`` the distances among them.
        y : array-like of shape (n_samples,), default=None
            Classes, with -1 for an unlabelled row, or numeric targets under a `target_metric`.

        Returns
        -------
        places : ndarray of shape (n_samples, n_components)
            The values of `embedding_`: in float32 if X is, and else in float64.
        """
        return self.fit(X, y).embedding_.astype(_output_dtype(X))

    def _place(self, X: Matrix) -> Floats:
        """Return the places of rows that differ from all the training rows."""
        search = self._search.set_params(n_jobs=self.n_jobs, verbose=self.verbose)
        if search.metric == "precomputed" and len(self._vertices) < X.shape[1]:
            X = X[:, self._vertices]
        distances, neighbours = search.kneighbors(X)
        weights = memberships(distances, self.local_connectivity, self.n_jobs)
        n_epochs = EPOCHS_FOR_NEW if self.n_epochs is None else int(self.n_epochs) // 3
        schedule = Schedule(n_epochs, float(self.learning_rate) / 4, int(self.transform_seed))
        fixed, forces = self.embedding_[self._vertices], self._forces()
        with progress("UMAP", n_epochs, self.verbose, "epoch") as advance:
            return place(neighbours, weights, fixed, forces, schedule, self.n_jobs, advance)

    def transform(self, X: ArrayLike) -> Floats:
        """Place rows in the fitted map. A row's place does not depend on the others in X.

        Each lands beside its nearest training rows, however far from them it is.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            The rows, or with ``metric="precomputed"`` their distances to the training rows.

        Returns
        -------
        places : ndarray of shape (n_queries, n_components)
            In float32 if X is, and else in float64. A training row gets its place in `embedding_`.
        """
        rows, metric = self._conform(X), self._search.metric
        check_graph_format(X, metric)
        known = KnownRows(self._hashes, self._hashed_rows)
        originals = known.find(self._checked_hashes(rows, metric))
        places, is_new = self.embedding_[originals].astype(_output_dtype(X)), originals < 0
        if is_new.any():
            places[is_new] = self._place(rows if is_new.all() else rows[is_new])
        return places


def _output_dtype(X: Any) -> type[np.floating[Any]]:
    return np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
