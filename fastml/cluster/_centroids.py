"""What the k-means estimators share: their input, their initialisation, and prediction."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.checks import check_finite, check_sample_weight, finite_matrix
from fastml._base.estimator import Estimator
from fastml._base.schema import Schema
from fastml._warnings import warn
from fastml_kernels.cluster.kmeans.centres import distances_to, labels_and_inertia, nearest_labels
from fastml_kernels.cluster.kmeans.restarts import Initialiser
from fastml_kernels.cluster.kmeans.sampling import rows_for_seeding
from fastml_kernels.cluster.kmeans.seeding import kmeans_plusplus_runs, random_rows
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.rows import ArrayRows, RowSource, rows_of
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress

# With centres no larger than this, only the rows can show whether squared distances underflow.
TINY = 1e-30


def _centre_dtype(X: Matrix) -> type:
    return np.float32 if X.dtype.type is np.float32 else np.float64


def checked_source(
    X: Matrix, schema: Schema, sample_weight: Any, n_jobs: int | None, centres: Floats | None = None
) -> ArrayRows:
    """Return the row source, in float32 if the rows and any centres are, else in float64."""
    largest = check_finite(X, schema, n_jobs)
    dtype = _centre_dtype(X)
    if centres is not None:
        largest = max(largest, max_abs(centres))
        dtype = np.result_type(dtype, centres).type
    check_magnitude(Euclidean(), largest)
    return rows_of(X, check_sample_weight(sample_weight, X.shape[0]), n_jobs, dtype)


def check_n_clusters(n_clusters: int, shape: tuple[int, int]) -> None:
    """Refuse more clusters than there are rows, or than memory holds."""
    if shape[0] < n_clusters:
        raise ValueError(f"n_samples={shape[0]} should be >= n_clusters={n_clusters}.")
    purpose = f"Fitting {n_clusters:,} centres of {shape[1]:,} features"
    require_memory(48 * int(n_clusters) * shape[1], purpose)


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """A clustering whose model is a set of centres."""

    _rules: ClassVar = {
        "n_clusters": params.integer(1),
        "init": params.one_of("k-means++", "random") | params.CALLABLE | params.ARRAY,
        "n_init": params.one_of("auto") | params.integer(1),
        "max_iter": params.integer(1),
        "tol": params.real(0),
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
    }
    n_clusters: int
    n_init: int | str
    max_iter: int
    tol: float
    verbose: int
    cluster_centers_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _training_source(self, X: ArrayLike, sample_weight: ArrayLike | None) -> ArrayRows:
        matrix = self._learn_columns(X)
        check_n_clusters(self.n_clusters, matrix.shape)
        return checked_source(matrix, self._schema, sample_weight, self.n_jobs)

    def _query_source(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> ArrayRows:
        matrix = self._conform(X)
        centres = self._checked_centres(self.cluster_centers_, "cluster_centers_")
        return checked_source(matrix, self._schema, sample_weight, self.n_jobs, centres)

    def _checked_centres(self, centres: Any, name: str) -> Floats:
        centres = dense(finite_matrix(centres, name))
        if centres.shape[1] != self.n_features_in_:
            raise ValueError(
                f"The shape of the initial centers {centres.shape} does not match "
                f"the number of features of the data {self.n_features_in_}."
            )
        return centres

    def _check_init(self, given: Any, dtype: Any) -> Floats:
        centres = self._checked_centres(given, "init")
        if len(centres) != self.n_clusters:
            raise ValueError(
                f"The shape of the initial centers {centres.shape} does not match "
                f"the number of clusters {self.n_clusters}."
            )
        if max_abs(centres) > float(np.finfo(dtype).max):
            raise ValueError(f"init has values too large for the data's dtype, {dtype}.")
        check_magnitude(Euclidean(), max(1.0, max_abs(centres)))
        return centres

    def _initialiser(self, default_n_init: int) -> tuple[Initialiser, int]:
        """Return the function that makes initial centres, and the number of restarts."""
        init, k = self.init, int(self.n_clusters)
        name = init if isinstance(init, str) else "callable" if callable(init) else "array"

        def one_run(source: RowSource, rng: np.random.Generator) -> Floats:
            if name == "random":
                return random_rows(source, k, rng)
            if name == "array":
                return self._check_init(init, source.dtype)
            source = rows_for_seeding(source, k, rng)
            X, state = source.take(np.arange(source.shape[0])), rng.integers(2**32)
            return self._check_init(
                init(X, k, random_state=np.random.RandomState(state)), source.dtype
            )

        def initialise(source: RowSource, rngs: list[np.random.Generator]) -> Floats:
            if name != "k-means++":
                return np.array([one_run(source, rng) for rng in rngs])
            with progress("k-means++", k, self.verbose, "centre") as advance:
                return kmeans_plusplus_runs(source, k, rngs, advance)

        if self.n_init == "auto":
            return initialise, default_n_init if name in ("random", "callable") else 1
        if name == "array" and self.n_init != 1:
            warn(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
            )
        return initialise, 1 if name == "array" else int(self.n_init)

    def _warn_unconverged(self) -> None:
        warn(
            f"{type(self).__name__} stopped at max_iter={self.max_iter} before it converged.",
            ConvergenceWarning,
        )

    def _warn_if_few_clusters(self, labels: Ints) -> None:
        if (found := np.count_nonzero(np.bincount(labels))) < self.n_clusters:
            warn(
                f"Number of distinct clusters ({found}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )

    def predict(self, X: ArrayLike) -> Ints:
        """Return the nearest centre of each row. Ties go to the first centre."""
        matrix = self._conform(X)
        centres = self._checked_centres(self.cluster_centers_, "cluster_centers_")
        if isinstance(matrix, np.ndarray) and matrix.itemsize <= 8 and max_abs(centres) > TINY:
            # The assignment marks a row that is not finite, which spares a pass to look for one.
            dtype = np.result_type(_centre_dtype(matrix), centres)
            check_magnitude(Euclidean(), max_abs(centres))
            labels = nearest_labels(rows_of(matrix, None, self.n_jobs, dtype), centres)
            if labels.min() >= 0:
                return labels
        source = checked_source(matrix, self._schema, None, self.n_jobs, centres)
        return nearest_labels(source, centres)

    def transform(self, X: ArrayLike) -> Floats:
        """Return the Euclidean distance from each row to each centre."""
        return distances_to(self._query_source(X), np.asarray(self.cluster_centers_))

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the weighted sum of squared distances to the nearest centres.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, which is not negative. None weighs them equally.

        Returns
        -------
        float
            Minus their inertia, so that higher is better.
        """
        source = self._query_source(X, sample_weight)
        return -labels_and_inertia(source, np.asarray(self.cluster_centers_))[1]

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Ints:
        """Fit, and return the cluster of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, which must be finite.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, which is not negative. None weighs them equally.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The nearest centre of each row.
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Floats:
        """Fit, and return the distance from each row to each centre.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, which must be finite.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, which is not negative. None weighs them equally.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            The Euclidean distances.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)
