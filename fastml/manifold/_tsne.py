"""t-distributed stochastic neighbour embedding."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._base import params
from fastml._base.checks import check_finite, finite_matrix
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Value
from fastml._shared.centring import centred
from fastml._shared.metric_input import check_graph_format
from fastml._shared.metric_names import METRIC
from fastml._shared.neighbour_graph import cheapest_algorithm
from fastml.metrics import pairwise_distances
from fastml.neighbors import NearestNeighbors
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.projection.pca import Truncation, principal_components
from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tsne.affinities import dense_affinities, sparse_affinities
from fastml_kernels.tsne.descent import N_EXAGGERATED, Schedule, embed

# The standard deviation of the first points. They are then too close to feel the kernel's tails.
INITIAL_SCALE = 1e-4
# A principal coordinate is cut to so many times the size that 99% of the rows stay within, so
# that an outlier does not shrink all the others to one point.
MAX_INITIAL_RATIO = 10
# Beyond this, float32 cannot hold the kernel, or the size of a step.
MAX_MAGNITUDE = 1e9
MIN_AUTO_RATE = 50.0
# Given points keep any gap up to this width. Groups so far apart hardly repel each other.
WIDE_GAP = 50.0
# The peak of memory for each neighbour of each row: the graph, and P as it is made symmetric.
BYTES_PER_NEIGHBOUR = 48


def _narrow_gaps(coordinates: Floats) -> None:
    """Bring groups that lie far apart on one axis closer, in place.

    Else each would fall into one cell of the grid, and take quadratic time, and float32 might not
    tell its points apart.
    """
    order = coordinates.argsort()
    gaps = np.diff(coordinates[order])
    occupied = len(coordinates) * np.median(gaps)  # about the groups' widths, added up
    excess = np.maximum(gaps - max(WIDE_GAP, occupied), 0)
    coordinates[order[1:]] -= excess.cumsum()


class TSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """t-SNE: a map of the rows in a few dimensions, in which neighbours stay close together.

    It minimises the Kullback-Leibler divergence between Gaussian affinities of the rows and
    Student's t affinities of their points. The sizes of clusters on the map, and the gaps between
    them, mean little. New rows cannot be added to it.

    Parameters
    ----------
    n_components : int, default=2
        The dimensions of the map. More than 3 need `method="exact"`.
    perplexity : float, default=30.0
        About how many neighbours each row attends to. It must be less than the number of rows.
    early_exaggeration : float, default=12.0
        Multiplies the attraction in the first 250 iterations, while the clusters form.
    learning_rate : float or "auto", default="auto"
        The step size. "auto" is max(n_samples / early_exaggeration / 4, 50), capped in each
        iteration at n_samples / 4 over its exaggeration, since longer steps overshoot.
    max_iter : int, default=1000
        The maximum number of iterations, at least 250.
    n_iter_without_progress : int, default=300
        After the exaggeration, stop once the divergence has not fallen for more than so many
        iterations. It is checked in every 50th.
    min_grad_norm : float, default=1e-7
        End the exaggeration, or the fit, at a check where the gradient's norm is at most this.
    metric : str or callable, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`. The distances are squared. With
        "precomputed", X holds them: as a square array, or as a sparse graph with ``min(n_samples,
        int(3*perplexity+2))`` in each row.
    metric_params : dict, default=None
        More arguments for the metric.
    init : {"pca", "random"} or array of shape (n_samples, n_components), default="pca"
        The first points. "pca" keeps more of the global layout, but cannot take distances. In an
        array, a gap that is wider than 50 and than the groups on its sides is narrowed.
    verbose : int, default=0
        Show progress bars if positive.
    random_state : int or RandomState, default=None
        Seeds `init="random"`, and any axis of `init="pca"` along which X does not vary.
    method : {"barnes_hut", "exact"}, default="barnes_hut"
        "barnes_hut" is the fast method: each row attracts its 3 * perplexity nearest neighbours,
        and the repulsion is interpolated on a grid and summed by an FFT. "exact" takes every pair
        of rows, in quadratic time and memory.
    angle : float, default=0.5
        From 0 to 1. Below 0.5, the fast method's repulsion is more accurate and slower, and at 0
        it is summed over every pair.
    n_jobs : int, default=None
        The number of threads. None is all cores. The map does not depend on it.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The points, in float32.
    kl_divergence_ : float
        Their Kullback-Leibler divergence.
    learning_rate_ : float
        The step size, before the cap of "auto".
    n_iter_ : int
        The number of the last iteration, counted from 0.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.manifold import TSNE
    >>> X = np.random.default_rng(0).normal(size=(100, 10))
    >>> X[50:] += 10
    >>> points = TSNE(perplexity=10).fit_transform(X)
    >>> points.shape
    (100, 2)
    >>> nearest = np.linalg.norm(points - points[0], axis=1).argsort()[:20]
    >>> bool((nearest < 50).all())
    True
    """

    _rules: ClassVar = {
        "n_components": params.integer(1),
        "perplexity": params.real(0, ends="()"),
        "early_exaggeration": params.real(1, MAX_MAGNITUDE),
        "learning_rate": params.one_of("auto") | params.real(0, MAX_MAGNITUDE, "(]"),
        "max_iter": params.integer(N_EXAGGERATED),
        "n_iter_without_progress": params.integer(-1),
        "min_grad_norm": params.real(0),
        "metric": METRIC,
        "metric_params": params.DICT | params.NONE,
        "init": params.one_of("pca", "random") | params.ARRAY,
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
        "method": params.one_of("barnes_hut", "exact"),
        "angle": params.real(0, 1, "[]"),
        "n_jobs": params.N_JOBS,
    }
    _state: ClassVar = {
        "embedding_": Array("f", ("rows", "components")),
        "kl_divergence_": Value(float),
        "learning_rate_": Value(float),
        "n_iter_": Value(int),
        "_n_columns": Value(int, length_of="columns"),
    }
    n_components: int
    perplexity: float
    early_exaggeration: float
    learning_rate: Any
    max_iter: int
    n_iter_without_progress: int
    min_grad_norm: float
    metric: Any
    metric_params: dict[str, Any] | None
    init: Any
    verbose: int
    random_state: Any
    method: str
    angle: float
    n_jobs: int | None

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 1000,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        init: ArrayLike = "pca",
        verbose: int = 0,
        random_state: Any = None,
        method: str = "barnes_hut",
        angle: float = 0.5,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def _check_input(self, X: Matrix) -> None:
        n_samples = X.shape[0]
        check_finite(X, self._schema, self.n_jobs, allow_nan=self.metric == "nan_euclidean")
        if n_samples < 2:
            raise ValueError("t-SNE needs at least 2 rows, but X has only 1 sample.")
        if self.perplexity >= n_samples:
            raise ValueError(
                f"perplexity ({self.perplexity}) must be less than n_samples ({n_samples}). "
                "It is about the number of neighbours of each row: lower it."
            )
        if self.method == "barnes_hut" and self.n_components > 3:
            raise ValueError(
                "'n_components' should be at most 3 for method='barnes_hut', whose grid has as "
                "many dimensions. Use method='exact'."
            )
        require_memory(
            48 * int(self.n_components) * n_samples,
            f"An embedding of {self.n_components:,} components",
        )
        if self.metric != "precomputed":
            return
        if isinstance(self.init, str) and self.init == "pca":
            raise ValueError(
                'The parameter init="pca" cannot be used with metric="precomputed". '
                'Use init="random", or give the first points.'
            )
        if n_samples != X.shape[1]:
            raise ValueError(f"X should be a square distance matrix, but its shape is {X.shape}.")
        if X.min() < 0:
            raise ValueError("Negative values in data: X should contain positive distances.")
        if self.method == "exact" and sparse.issparse(X):
            raise TypeError(
                "method='exact' needs every distance, so it takes no sparse graph. "
                "Use method='barnes_hut', or a dense matrix."
            )

    def _checked_distances(self, distances: Floats) -> Floats:
        """Return them as C-ordered float64, if they are distances."""
        if not (distances.min() >= 0 and distances.max() < np.inf):
            raise ValueError(
                "All distances should be finite and not negative, but under the metric given, "
                f"{self.metric!r}, they run from {distances.min()} to {distances.max()}. "
                "Remove the rows on which it is undefined, or choose another."
            )
        return np.ascontiguousarray(distances, float)

    def _all_affinities(self, X: Matrix) -> Floats:
        n_samples = X.shape[0]
        advice = "Use method='barnes_hut'."
        require_memory(12 * n_samples**2, f"Exact t-SNE of {n_samples:,} rows", advice)
        if self.metric == "precomputed":
            distances = np.array(X, float, order="C")
        else:
            options = self.metric_params or {}
            distances = pairwise_distances(X, metric=self.metric, n_jobs=self.n_jobs, **options)
        return dense_affinities(self._checked_distances(distances), self.perplexity, self.n_jobs)

    def _neighbour_affinities(self, X: Matrix) -> Matrix:
        n_samples = X.shape[0]
        k = min(n_samples - 1, int(3 * self.perplexity + 1))
        purpose = f"t-SNE of {n_samples:,} rows with {k:,} neighbours each"
        require_memory(BYTES_PER_NEIGHBOUR * k * n_samples, purpose, "Lower the perplexity.")
        options = dict(self.metric_params or {})
        search = NearestNeighbors(
            n_neighbors=k,
            algorithm="auto" if options else cheapest_algorithm(X, k, self.metric),
            metric=self.metric,
            p=None if "p" in options else 2,
            metric_params=options,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        distances, neighbours = search.fit(X).kneighbors()
        distances = self._checked_distances(distances)
        return sparse_affinities(distances, neighbours, self.perplexity, self.n_jobs)

    def _principal_points(self, X: Matrix, rng: np.random.Generator) -> Floats:
        """Return the principal coordinates. An axis on which X is flat gets a little noise."""
        if self.metric == "nan_euclidean" and np.isnan(X.min()):
            raise ValueError('init="pca" cannot take the NaN in X. Use init="random".')
        n_axes = min(self.n_components, *X.shape)
        with centred(self, X) as rows:
            axes = principal_components(rows, n_axes, Truncation(stream(0))).components
        points = np.zeros((X.shape[0], self.n_components))
        points[:, :n_axes] = linear_outputs(X, axes, np.transpose, self.n_jobs, rows.mean)
        points -= np.median(points, axis=0)
        sizes = np.abs(points).max(axis=1)
        if not sizes.any():
            return points
        limit = MAX_INITIAL_RATIO * np.quantile(sizes[sizes > 0], 0.99, method="lower")
        points = points.clip(-limit, limit) / limit
        deviations = points.std(axis=0)
        is_flat = deviations < 1e-7 * deviations.max()
        points /= deviations.max()
        points[:, is_flat] = rng.normal(0, 0.01, (len(points), is_flat.sum()))
        return INITIAL_SCALE * points

    def _initial_points(self, X: Matrix) -> Floats:
        shape = X.shape[0], self.n_components
        if isinstance(self.init, str):
            rng = stream(params.draw_seed(self.random_state))
            if self.init == "pca":
                return self._principal_points(X, rng)
            return rng.normal(0, INITIAL_SCALE, shape)
        points = dense(finite_matrix(self.init, "init")).astype(float)
        if points.shape != shape:
            raise ValueError(f"init should have the shape {shape}, but it has {points.shape}.")
        points -= np.median(points, axis=0)
        if np.abs(points).max() > MAX_MAGNITUDE:
            raise ValueError(
                f"init has points over {MAX_MAGNITUDE:g} apart. "
                f"Scale it to a standard deviation of about {INITIAL_SCALE}."
            )
        for coordinates in points.T:
            _narrow_gaps(coordinates)
        return points - np.median(points, axis=0)

    def _nominal_rate(self, n_samples: int) -> float:
        if self.learning_rate == "auto":
            return max(n_samples / float(self.early_exaggeration) / 4, MIN_AUTO_RATE)
        return float(self.learning_rate)

    def _schedule(self, n_samples: int) -> Schedule:
        early_rate = late_rate = self._nominal_rate(n_samples)
        if self.learning_rate == "auto":
            # A longer step overshoots the attraction, which scrambles the map.
            early_rate = n_samples / float(self.early_exaggeration) / 4
            late_rate = min(late_rate, n_samples / 4)
        return Schedule(
            exaggeration=float(self.early_exaggeration),
            early_learning_rate=early_rate,
            late_learning_rate=late_rate,
            max_iter=int(self.max_iter),
            n_iter_without_progress=self.n_iter_without_progress,
            min_grad_norm=self.min_grad_norm,
        )

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Embed the rows.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features) or (n_samples, n_samples)
            The rows or, with `metric="precomputed"`, their distances.
        y : None
            Ignored.
        """
        check_graph_format(X, self.metric)
        matrix = self._learn_columns(X)
        self._check_input(matrix)
        start, schedule = self._initial_points(matrix), self._schedule(matrix.shape[0])
        if self.method == "exact":
            P = self._all_affinities(matrix)
        else:
            P = self._neighbour_affinities(matrix)
        with progress("t-SNE", self.max_iter, self.verbose) as advance:
            found = embed(P, start, schedule, float(self.angle), self.n_jobs, advance)
        self.embedding_, self.kl_divergence_ = found.points, found.divergence
        self.learning_rate_, self.n_iter_ = self._nominal_rate(matrix.shape[0]), found.n_iter - 1
        self._n_columns = self.n_features_in_
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> Floats:
        """Embed the rows, and return `embedding_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows or, with ``metric="precomputed"``, the square matrix of their distances.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The point of each row, in float32.
        """
        return self.fit(X).embedding_
