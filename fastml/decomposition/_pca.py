"""Principal component analysis."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Value
from fastml._shared.centring import centred
from fastml._shared.linear import checked_outputs
from fastml_kernels.data.rows import row_range
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.projection.pca import (
    PrincipalComponents,
    Truncation,
    minka_mle,
    principal_components,
)
from fastml_kernels.runtime.arrays import Floats, dense
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import spans

# Values of X that are scored at a time. More spend less time in Python; fewer stay in cache.
CHUNK_VALUES = 2**18


def _transposed_as_float32(outputs: Floats) -> Floats:
    """Return (n_rows, n_components) in float32, unless that overflows."""
    narrow = outputs.T.astype(np.float32)
    return narrow if np.isfinite(narrow).all() else outputs.T


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal component analysis: the directions in which dense or sparse rows vary most.

    Tall data takes one pass. The covariance matrix is used only if the kept components lose no
    digits by it.

    Parameters
    ----------
    n_components : int, float or "mle", default=None
        A count, or the fraction of the variance to exceed, or Minka's MLE. None keeps all.
    copy : bool, default=True
        Has no effect: X is never changed.
    whiten : bool, default=False
        Give each component a variance of 1.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        Matters only for a few components of a large matrix that is not tall. "auto" and "arpack"
        then find them exactly by the Lanczos method, and "randomized" roughly by a randomised SVD.
    tol : float, default=0.0
        The tolerance of the Lanczos method. 0 is machine precision.
    iterated_power : int or "auto", default="auto"
        The randomised SVD's power iterations. "auto" is 7.
    n_oversamples : int, default=10
        The randomised SVD's random vectors beyond `n_components`.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Accepted for scikit-learn's sake. The randomised SVD always uses QR.
    random_state : int or RandomState, default=None
        Seeds the randomised SVD.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The principal axes. The largest entry of each is positive.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each axis, with ``n_samples - 1`` degrees of freedom.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each one's fraction of the total variance.
    singular_values_ : ndarray of shape (n_components,)
        The largest singular values of the centred X.
    mean_ : ndarray of shape (n_features,)
        The features' means.
    noise_variance_ : float
        The mean variance of the components that were left out.
    n_components_ : int
        The number of components that were kept.
    n_samples_ : int
        The number of training rows.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.decomposition import PCA
    >>> model = PCA(0.9).fit([[1e9, 0], [1e9 + 3, 4], [1e9 + 6, 8]])
    >>> model.components_.round(6).tolist(), model.transform([[1e9, 0]]).round(6).tolist()
    ([[0.6, 0.8]], [[-5.0]])
    """

    _rules: ClassVar = {
        "n_components": params.integer(0)
        | params.fraction("()")
        | params.one_of("mle")
        | params.NONE,
        "copy": params.BOOLEAN,
        "whiten": params.BOOLEAN,
        "svd_solver": params.one_of("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "tol": params.real(0),
        "iterated_power": params.one_of("auto") | params.integer(0),
        "n_oversamples": params.integer(1),
        "power_iteration_normalizer": params.one_of("auto", "QR", "LU", "none"),
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "components_": Array("f", ("components", "columns")),
        "mean_": Array("f", ("columns",)),
        **dict.fromkeys(
            ("singular_values_", "explained_variance_", "explained_variance_ratio_"),
            Array("f", ("components",)),
        ),
        "noise_variance_": Value(float),
        "n_samples_": Value(int),
    }
    _derived: ClassVar = ("n_components_",)
    _fits_on_dask = True
    n_components: Any
    whiten: bool
    svd_solver: str
    tol: float
    iterated_power: Any
    n_oversamples: int
    random_state: Any
    n_jobs: int | None

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _derive(self) -> None:
        # As in scikit-learn, a number that the fit has chosen is a NumPy integer.
        is_chosen = not isinstance(self.n_components, Integral | None)
        self.n_components_: Any = (np.intp if is_chosen else int)(len(self.components_))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _truncation(self) -> Truncation | None:
        if self.svd_solver in ("auto", "arpack"):
            return Truncation(stream(0), tol=self.tol)
        if self.svd_solver == "randomized":
            return Truncation(
                stream(params.draw_seed(self.random_state)),
                n_power_iter=7 if self.iterated_power == "auto" else self.iterated_power,
                n_oversamples=self.n_oversamples,
            )
        return None

    def _n_to_find(self, shape: tuple[int, int]) -> int:
        """Return how many components must be found before the number to keep is known."""
        if self.n_components == "mle" and shape[0] < shape[1]:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features")
        if not isinstance(self.n_components, Integral):
            return min(shape)
        if int(self.n_components) > min(shape):
            raise ValueError(
                f"n_components={self.n_components} must be between 0 and "
                f"min(n_samples, n_features)={min(shape)}, "
                f"with n_samples={shape[0]} and n_features={shape[1]}."
            )
        return max(1, int(self.n_components))

    def _n_to_keep(self, found: PrincipalComponents) -> int:
        squares = found.singular_values**2
        if self.n_components is None:
            return len(squares)
        if isinstance(self.n_components, Integral):
            return int(self.n_components)
        if self.n_components == "mle":
            return minka_mle(squares, self.n_samples_)
        if not found.sum_of_squares:
            return 1
        is_too_few = squares[:-1].cumsum() <= self.n_components * found.sum_of_squares
        return 1 + int(is_too_few.sum())

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite. Sparse rows are centred without being made
            dense.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        matrix = self._learn_columns(X)
        self.n_samples_, max_rank = matrix.shape[0], min(matrix.shape)
        n_to_find = self._n_to_find(matrix.shape)
        with centred(self, matrix) as rows:
            found = principal_components(rows, n_to_find, self._truncation())
            self.mean_ = rows.mean
        k = self._n_to_keep(found)
        squares = found.singular_values**2
        dof = max(1, self.n_samples_ - 1)
        self.components_ = found.components[:k].copy()
        self.singular_values_ = found.singular_values[:k].copy()
        self.explained_variance_ = squares[:k] / dof
        self.explained_variance_ratio_ = squares[:k] / (found.sum_of_squares or 1)
        if len(squares) == max_rank:
            unexplained = squares[k:].sum()
        else:
            unexplained = found.sum_of_squares - squares[:k].sum()
        self.noise_variance_ = max(0.0, float(unexplained)) / dof / max(1, max_rank - k)
        return self

    def _scales(self) -> Floats:
        """Return what divides each component. One that has no variance is left alone."""
        is_scaled = (self.explained_variance_ > 0) & self.whiten
        return np.where(is_scaled, np.sqrt(self.explained_variance_), 1)[:, None]

    def transform(self, X: ArrayLike) -> Floats:
        """Return the rows' coordinates along the components. Float32 stays float32."""
        rows = self._conform(X)
        convert = _transposed_as_float32 if rows.dtype.type is np.float32 else np.transpose
        return checked_outputs(self, rows, self.components_ / self._scales(), convert, self.mean_)

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Return the rows that have these coordinates, and none along the other axes."""
        check_is_fitted(self)
        coordinates = finite_matrix(X, "X")
        if coordinates.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {coordinates.shape[1]} columns, "
                f"but PCA has {self.n_components_} components."
            )
        require_memory(16 * coordinates.shape[0] * self.n_features_in_, "The answer")
        axes = (self.components_ * self._scales()).T
        return linear_outputs(coordinates, axes, lambda out: out.T + self.mean_, self.n_jobs)

    def _spectrum(self, power: int) -> tuple[Floats, float]:
        """Return powers of the model's variances along the components, and along other axes."""
        check_is_fitted(self)
        variances = np.maximum(self.explained_variance_, self.noise_variance_)
        has_others = self.n_components_ < self.n_features_in_
        if power < 0 and (not variances.all() or (has_others and not self.noise_variance_)):
            raise ValueError(
                "The model's covariance is singular. Keep fewer components than X's rank."
            )
        return variances**power, self.noise_variance_**power if has_others else 0.0

    def _covariance_power(self, power: int) -> Floats:
        along_components, elsewhere = self._spectrum(power)
        n_features = self.n_features_in_
        require_memory(24 * n_features**2, f"A matrix of {n_features:,} columns")
        with single_threaded_blas:
            low_rank = self.components_.T * (along_components - elsewhere) @ self.components_
        return low_rank + elsewhere * np.eye(n_features)

    def get_covariance(self) -> Floats:
        """Return the covariance of probabilistic PCA (Tipping and Bishop, 1999)."""
        return self._covariance_power(1)

    def get_precision(self) -> Floats:
        """Return the inverse of `get_covariance`."""
        return self._covariance_power(-1)

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each row's log-likelihood under probabilistic PCA."""
        rows = self._checked(self._conform(X))
        precisions, noise_precision = self._spectrum(-1)
        n_samples, n_features = rows.shape
        n_others = n_features - len(precisions)
        log_determinant = np.log(precisions).sum() + n_others * np.log(noise_precision or 1)

        def squared_mahalanobis(span: slice) -> Floats:
            deviations = dense(row_range(rows, span)) - self.mean_
            coordinates = deviations @ self.components_.T
            residuals = deviations - coordinates @ self.components_
            return coordinates**2 @ precisions + noise_precision * np.square(residuals).sum(axis=1)

        with single_threaded_blas:
            chunks = spans(n_samples, CHUNK_VALUES / n_features)
            distances = np.concatenate([squared_mahalanobis(span) for span in chunks])
        return (log_determinant - n_features * np.log(2 * np.pi) - distances) / 2

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the rows' mean log-likelihood under probabilistic PCA.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : None, default=None
            Ignored.

        Returns
        -------
        score : float
            The mean of `score_samples`.
        """
        return float(self.score_samples(X).mean())
