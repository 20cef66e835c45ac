"""The truncated singular value decomposition."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.checks import check_not_tiny
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array
from fastml._shared.centring import centred
from fastml._shared.linear import checked_outputs
from fastml.decomposition._factorizer import Factorizer, float_dtype, narrowed
from fastml_kernels.factorization.products import Products
from fastml_kernels.factorization.svd import (
    Projection,
    Search,
    by_scatter,
    by_search,
    prefers_scatter,
)
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress


class TruncatedSVD(Factorizer):
    """Truncated singular value decomposition: the leading axes of rows that are not centred.

    On counts of words or TF-IDF, this is latent semantic analysis. Sparse rows stay sparse. Where
    the features are few enough for that to be quicker, the answer is exact and takes one pass,
    whatever the `algorithm`.

    Parameters
    ----------
    n_components : int, default=2
        The number of axes: at most that of the features. Fewer rows than this give one for each.
    algorithm : {"randomized", "arpack"}, default="randomized"
        How to find a few axes of a large matrix: roughly, by a randomised SVD, or exactly, by the
        Lanczos method. "arpack" needs fewer components than both rows and features.
    n_iter : int, default=5
        The randomised SVD's power iterations. More are slower and more accurate.
    n_oversamples : int, default=10
        The randomised SVD's random vectors beyond `n_components`.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        A hint, which is checked. The randomised SVD always uses QR.
    random_state : int, RandomState or None, default=None
        Seeds the randomised SVD, which draws the vectors that scikit-learn's does.
    tol : float, default=0.0
        The tolerance of the Lanczos method. 0 is machine precision.
    n_jobs : int or None, default=None
        The number of threads. None uses all cores. It changes no bit of the result.
    verbose : int, default=0
        If positive, show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The right singular vectors. The largest entry of each is positive.
    singular_values_ : ndarray of shape (n_components,)
        The singular values, descending.
    explained_variance_ : ndarray of shape (n_components,)
        The variance of the training rows along each axis. The first axis lies near the rows' mean,
        so these need not descend.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each one's fraction of the sum of the features' variances.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> from fastml.decomposition import TruncatedSVD
    >>> model = TruncatedSVD(1).fit([[3, 4], [6, 8]])
    >>> model.components_.round(6).tolist(), model.transform([[3, 4]]).round(6).tolist()
    ([[0.6, 0.8]], [[5.0]])
    """

    _rules: ClassVar = {
        "n_components": params.integer(1),
        "algorithm": params.one_of("arpack", "randomized"),
        "n_iter": params.integer(0),
        "n_oversamples": params.integer(1),
        "power_iteration_normalizer": params.one_of("auto", "QR", "LU", "none"),
        "random_state": params.RANDOM_STATE,
        "tol": params.real(0),
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "components_": Array("f", ("components", "columns")),
        **dict.fromkeys(
            ("singular_values_", "explained_variance_", "explained_variance_ratio_"),
            Array("f", ("components",)),
        ),
    }
    n_components: int
    algorithm: str
    n_iter: int
    n_oversamples: int
    random_state: Any
    tol: float
    verbose: int

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _n_to_find(self, n_samples: int, n_features: int) -> int:
        k = int(self.n_components)
        if k > n_features:
            raise ValueError(f"n_components={k} is more than {n_features=}. Ask for fewer.")
        if self.algorithm == "arpack" and k >= min(n_samples, n_features):
            raise ValueError(
                f"algorithm='arpack' needs n_components={k} to be below both {n_samples=} and "
                f"{n_features=}. Use algorithm='randomized', which is exact for so many."
            )
        return min(k, n_samples)

    def _project(self, X: Matrix) -> Projection:
        k = self._n_to_find(*X.shape)
        n_iter = int(self.n_iter) if self.algorithm == "randomized" else None
        search = Search(self.tol, n_iter, int(self.n_oversamples))
        if prefers_scatter(X, k, search):
            with centred(self, X) as rows:
                if (found := by_scatter(rows, k)) is not None:
                    return found
        data = Products(X, self._checked_max_abs(X), self.n_jobs)
        rng = check_random_state(self.random_state)
        check_not_tiny(data.max_abs, "X")
        with (
            single_threaded_blas,
            progress(type(self).__name__, n_iter or 1, self.verbose) as advance,
        ):
            return by_search(data, k, search, rng, advance)

    @fits
    def _fit(self, X: ArrayLike) -> tuple[Matrix, Floats | None]:
        """Return X as a matrix, and its coordinates if the fit has needed them."""
        matrix = self._learn_columns(X)
        found, dtype = self._project(matrix), float_dtype(matrix)
        self.components_ = narrowed(found.components, dtype)
        self.singular_values_ = narrowed(found.singular_values, dtype)
        self.explained_variance_ = narrowed(found.variances, dtype)
        ratios = found.variances / (found.total_variance or np.inf)
        self.explained_variance_ratio_ = narrowed(ratios, dtype)
        return matrix, found.coordinates

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        """
        self._fit(X)
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> Floats:
        """Find the components, and return the rows' coordinates along them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The coordinates: in float32 if X is, and otherwise in float64.
        """
        matrix, coordinates = self._fit(X)
        if coordinates is None:
            return self._coordinates(matrix)
        return narrowed(coordinates, float_dtype(matrix))

    def _coordinates(self, X: Matrix) -> Floats:
        dtype = float_dtype(X, self.components_)
        return checked_outputs(self, X, self.components_, lambda out: narrowed(out.T, dtype))

    def transform(self, X: ArrayLike) -> Floats:
        """Return the rows' coordinates along the components: ``X @ components_.T``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Any rows.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The coordinates: in float32 if both these rows and the training rows are.
        """
        return self._coordinates(self._conform(X))
