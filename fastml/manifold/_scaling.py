"""Multidimensional scaling, classical and by SMACOF."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import (
    check_dense,
    check_non_negative,
    finite_matrix,
)
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Maybe, Value
from fastml._shared.centring import centred
from fastml._warnings import warn
from fastml.metrics import pairwise_distances
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.linalg.symmetry import symmetrised
from fastml_kernels.projection.eigen import flip_signs
from fastml_kernels.projection.mds import Embedding, RankOrder, classical_mds, smacof
from fastml_kernels.projection.pca import Truncation, principal_components
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import thread_count

_METRIC = params.instance(str, "a metric's name") | params.CALLABLE


class _BaseMDS(Estimator):
    """Euclidean rows are kept in place of their distances, if they are the smaller."""

    _rules: ClassVar = {
        "n_components": params.integer(1),
        "metric": _METRIC,
        "metric_params": params.DICT | params.NONE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "embedding_": Array("f", ("rows", "components")),
        "_points": Maybe(Array("f", ("rows", "columns"))),
        "_distances": Maybe(Array("f", ("rows", "rows"))),
    }
    n_components: int
    metric: Any
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    verbose: int
    embedding_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = "precomputed" in (self.metric, getattr(self, "dissimilarity", None))
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        return tags

    def _store_input(self, X: Any, metric: Any) -> int:
        """Keep the rows or their dissimilarities, and return their number."""
        rows = self._learn_columns(X)
        check_dense(rows, type(self).__name__)
        self._checked(rows)
        if metric == "euclidean" and not self.metric_params and rows.shape[1] <= len(rows):
            self._points = np.array(
                rows, np.float32 if rows.dtype.type is np.float32 else float, order="C"
            )
            return len(rows)
        require_memory(24 * len(rows) ** 2, f"Scaling {len(rows):,} rows")
        if metric != "precomputed":
            rows = pairwise_distances(
                rows, metric=metric, n_jobs=self.n_jobs, **self.metric_params or {}
            )
        matrix = finite_matrix(rows, "the dissimilarities").astype(float)
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"Dissimilarities must be square, but their shape is {matrix.shape}.")
        check_non_negative(matrix, "dissimilarities")
        symmetric, asymmetry = symmetrised(matrix, thread_count(self.n_jobs, 20 * matrix.size))
        if asymmetry > 1e-6 * matrix.max():
            raise ValueError("Array must be symmetric: the dissimilarities are not.")
        self._distances = symmetric
        return len(rows)

    @property
    def dissimilarity_matrix_(self) -> Floats:
        """The dissimilarity of each pair of training rows."""
        check_is_fitted(self)
        if "_points" not in vars(self):
            return self._distances
        return pairwise_distances(self._points.astype(float), n_jobs=self.n_jobs)

    def _classical_embedding(self, n_samples: int) -> tuple[Floats, Floats]:
        """Return classical MDS's points and eigenvalues, which for Euclidean rows are PCA's."""
        k = int(self.n_components)
        require_memory(16 * k * n_samples, f"An embedding of {k:,} components")
        if "_points" in vars(self):
            with centred(self, self._points) as rows:
                n_to_find = min(k, *self._points.shape)
                found = principal_components(rows, n_to_find, Truncation(stream(0)))
            points = linear_outputs(
                self._points, found.components, np.transpose, self.n_jobs, rows.mean
            )
            points, values = flip_signs(points.T).T, found.singular_values**2
        else:
            with single_threaded_blas, progress("Classical MDS", 1, self.verbose) as advance:
                points, values = classical_mds(self._distances, min(k, n_samples))
                advance(1)
        return np.pad(points, ((0, 0), (0, k - len(values)))), np.pad(values, (0, k - len(values)))


class ClassicalMDS(_BaseMDS):
    """Classical MDS: points whose inner products are nearest to those that the distances imply.

    Euclidean rows need no matrix of distances, so they may be millions.

    Parameters
    ----------
    n_components : int, default=2
        The number of dimensions. One whose eigenvalue is not positive stays at zero.
    metric : str or callable, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X is the
        dissimilarities.
    metric_params : dict, default=None
        More arguments for the metric.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The points.
    eigenvalues_ : ndarray of shape (n_components,)
        Each axis's sum of squares.
    dissimilarity_matrix_ : ndarray of shape (n_samples, n_samples)
        The dissimilarities. Euclidean ones are computed each time that they are asked for.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.manifold import ClassicalMDS
    >>> miles = [[0, 1, 5], [1, 0, 4], [5, 4, 0]]
    >>> ClassicalMDS(1, metric="precomputed").fit_transform(miles).round(6).tolist()
    [[-2.0], [-1.0], [3.0]]
    """

    _state: ClassVar = {**_BaseMDS._state, "eigenvalues_": Array("f", ("components",))}

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Embed the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense rows. With ``metric="precomputed"``, the symmetric matrix of their
            dissimilarities.
        y : None
            Ignored.
        """
        self.embedding_, self.eigenvalues_ = self._classical_embedding(
            self._store_input(X, self.metric)
        )
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> Floats:
        """Fit, and return `embedding_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense rows. With ``metric="precomputed"``, the symmetric matrix of their
            dissimilarities.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The point of each row.
        """
        return self.fit(X).embedding_


class MDS(_BaseMDS):
    """Multidimensional scaling by SMACOF, which minimises the stress Σ (distance − dissimilarity)².

    Parameters
    ----------
    n_components : int, default=2
        The number of dimensions.
    metric_mds : bool, default=True
        False keeps only the order of the dissimilarities, and takes a zero as a missing value.
    n_init : int, default=1
        The number of runs from random starts. The one of least stress is kept.
    init : {"random", "classical_mds"}, default="warn"
        The initial points: random, or those of classical MDS, from which there is one run. The
        default stands for "random", and gives no warning.
    max_iter : int, default=300
        The maximum number of iterations of one run.
    verbose : int, default=0
        1 shows progress bars.
    eps : float, default=1e-6
        A run ends once the stress falls by less than this times Σ distance².
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.
    random_state : int, RandomState or None, default=None
        Seeds the random starts.
    dissimilarity : {"euclidean", "precomputed"}, default="deprecated"
        scikit-learn's deprecated name for `metric`. Set at most one of the two.
    metric : str, callable or bool, default="euclidean"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X is the
        dissimilarities. A bool is scikit-learn's deprecated way to set `metric_mds`.
    metric_params : dict, default=None
        More arguments for the metric.
    normalized_stress : bool or "auto", default="auto"
        Give √(stress / Σ distance²) as `stress_`. "auto" does so if `metric_mds` is False.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The points of the run of least stress.
    stress_ : float
        That run's stress, normalised if `normalized_stress` says so.
    n_iter_ : int
        That run's iterations.
    dissimilarity_matrix_ : ndarray of shape (n_samples, n_samples)
        The dissimilarities. Euclidean ones are computed each time that they are asked for.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.manifold import MDS
    >>> model = MDS(metric="precomputed", init="classical_mds")
    >>> round(model.fit([[0, 3, 5], [3, 0, 4], [5, 4, 0]]).stress_, 6)
    0.0
    """

    _rules: ClassVar = {
        **_BaseMDS._rules,
        "metric_mds": params.BOOLEAN,
        "n_init": params.integer(1) | params.one_of("warn"),
        "init": params.one_of("random", "classical_mds", "warn"),
        "max_iter": params.integer(1),
        "eps": params.real(0),
        "random_state": params.RANDOM_STATE,
        "dissimilarity": params.one_of("euclidean", "precomputed", "deprecated"),
        "metric": _METRIC | params.BOOLEAN,
        "normalized_stress": params.BOOLEAN | params.one_of("auto"),
    }
    _state: ClassVar = {**_BaseMDS._state, "stress_": Value(float), "n_iter_": Value(int)}
    metric_mds: bool
    n_init: Any
    init: str
    max_iter: int
    eps: float
    random_state: Any
    dissimilarity: str
    normalized_stress: Any

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric_mds: bool = True,
        n_init: int = 1,
        init: str = "warn",
        max_iter: int = 300,
        verbose: int = 0,
        eps: float = 1e-6,
        n_jobs: int | None = None,
        random_state: Any = None,
        dissimilarity: str = "deprecated",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        normalized_stress: bool | str = "auto",
    ) -> None:
        keep_params(locals())

    def _resolve_metric(self) -> tuple[Any, bool]:
        """Return the metric, and whether the dissimilarities' values count, or only their order."""
        metric, is_metric = self.metric, self.metric_mds
        if params.BOOLEAN.accepts(self.metric):
            metric, is_metric = "euclidean", self.metric
        if self.dissimilarity != "deprecated" and metric != "euclidean":
            raise ValueError(
                "You provided both `dissimilarity` and `metric`. Please use only `metric`."
            )
        return metric if self.dissimilarity == "deprecated" else self.dissimilarity, bool(is_metric)

    def _initial_points(self, init: Any, n_samples: int) -> Any:
        if init is not None:
            points = finite_matrix(init, "init")
            if points.shape[0] != n_samples:
                raise ValueError(f"init matrix should be of shape ({n_samples}, {points.shape[1]})")
            return [points]
        if self.init == "classical_mds":
            return [self._classical_embedding(n_samples)[0]]
        require_memory(
            32 * int(self.n_components) * n_samples,
            f"An embedding of {self.n_components:,} components",
        )
        seed = params.draw_seed(self.random_state)
        n_init = 1 if self.n_init == "warn" else self.n_init
        return (stream(seed, run).random((n_samples, self.n_components)) for run in range(n_init))

    @fits
    def fit(self, X: ArrayLike, y: None = None, init: ArrayLike | None = None) -> Self:
        """Embed the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense rows. With ``metric="precomputed"``, the symmetric matrix of their
            dissimilarities.
        y : None
            Ignored.
        init : array-like of shape (n_samples, n_components), default=None
            Initial points. If they are given, there is one run, from them, and their columns take
            the place of `n_components`.
        """
        metric, is_metric = self._resolve_metric()
        n_samples = self._store_input(X, metric)
        require_memory((8 if is_metric else 48) * n_samples**2, f"Scaling {n_samples:,} rows")
        dissimilarities = self.dissimilarity_matrix_
        rank_order = None if is_metric else RankOrder(dissimilarities)

        def run(start: Floats) -> Embedding:
            with single_threaded_blas, progress("MDS", self.max_iter, self.verbose) as advance:
                return smacof(
                    dissimilarities,
                    start,
                    rank_order,
                    self.eps,
                    self.max_iter,
                    self.n_jobs,
                    advance,
                )

        runs = map(run, self._initial_points(init, n_samples))
        best = min(runs, key=lambda embedding: embedding.stress)
        self.embedding_, self.n_iter_ = np.ascontiguousarray(best.points), best.n_iter
        self.stress_ = best.stress
        normalises = not is_metric if self.normalized_stress == "auto" else self.normalized_stress
        if normalises:
            self.stress_ = (best.stress / (best.squared_distances or 1)) ** 0.5
        if not best.converged:
            message = f"MDS stopped at max_iter={self.max_iter} before its stress converged."
            warn(message, ConvergenceWarning)
        return self

    def fit_transform(self, X: ArrayLike, y: None = None, init: ArrayLike | None = None) -> Floats:
        """Fit, and return `embedding_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense rows. With ``metric="precomputed"``, the symmetric matrix of their
            dissimilarities.
        y : None
            Ignored.
        init : array-like of shape (n_samples, n_components), default=None
            Initial points. If they are given, there is one run, from them, and their columns take
            the place of `n_components`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The point of each row.
        """
        return self.fit(X, init=init).embedding_
