"""Kernel principal component analysis."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastml._base import params
from fastml._base.checks import check_dense, check_products, finite_matrix
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import for_users
from fastml._base.state import Array, Maybe, Rows, Value
from fastml._warnings import warn
from fastml.decomposition._callable_kernel import callable_expansion, callable_matrix
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.projection.kernel_pca import KrylovSettings, kernel_pca
from fastml_kernels.projection.kernel_rows import (
    Expansion,
    KernelRows,
    PrecomputedRows,
    ProductRows,
    choose_origin,
    kernel_rows,
)
from fastml_kernels.projection.kernel_tiles import solve_positive_definite, symmetric_matrix
from fastml_kernels.runtime.arrays import Floats, Matrix, working_dtype
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import check_kernel_magnitude

_KERNELS = ("linear", "poly", "rbf", "sigmoid", "cosine", "precomputed")
_FUNCTION_RULES = {
    "name": params.one_of(*_KERNELS, "callable"),
    "gamma": params.real(0),
    "coef0": params.real(ends="()"),
    "degree": params.real(0),
}


def _narrowed(values: Floats, like: Matrix) -> Floats:
    """Return the values in float32 if the rows are, unless that overflows."""
    is_narrow = like.dtype.type is np.float32
    if is_narrow and abs(values).max(initial=0) <= np.finfo(np.float32).max:
        return values.astype(np.float32)
    return values


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal component analysis in the feature space of a kernel.

    A few components of many rows take a few passes over tiles of the kernel matrix, of which at
    most `cache_size` is held. Many components, a callable kernel and the inverse transform hold it
    whole. The linear and cosine kernels need no kernel matrix: they are PCA of the rows.

    Parameters
    ----------
    n_components : int, default=None
        The number of components. None keeps all whose eigenvalue is not zero.
    kernel : str or callable, default="linear"
        A function of two rows, or one of these:

        - "linear": ``x @ y``
        - "poly": ``(gamma * x @ y + coef0) ** degree``
        - "rbf": ``exp(-gamma * sum((x - y) ** 2))``
        - "sigmoid": ``tanh(gamma * x @ y + coef0)``
        - "cosine": ``x @ y / (|x| * |y|)``
        - "precomputed": each row of X holds its kernel values against the training rows
    gamma : float, default=None
        The coefficient in "poly", "rbf" and "sigmoid". None is ``1 / n_features``.
    degree : float, default=3
        The power in "poly".
    coef0 : float, default=1
        The constant in "poly" and "sigmoid".
    kernel_params : dict, default=None
        Keyword arguments of a callable kernel.
    alpha : float, default=1.0
        The penalty of the kernel ridge regression that learns the inverse transform.
    fit_inverse_transform : bool, default=False
        Learn a map from the components back to dense rows, for `inverse_transform`.
    eigen_solver : {"auto", "dense", "arpack", "randomized"}, default="auto"
        A hint. All give the exact components, by the method that suits the shape. "dense" and
        "randomized" turn off `tol` and `max_iter`.
    tol : float, default=0
        The block Krylov method stops when each residual is this fraction of its eigenvalue. 0 is
        1e-10, which leaves only rounding error in the eigenvalues.
    max_iter : int, default=None
        The most restarts of that method. None is 100.
    iterated_power : int or "auto", default="auto"
        A hint for a randomised solver, which is checked and is not needed.
    remove_zero_eig : bool, default=False
        Drop the components whose eigenvalue is zero but for rounding.
    random_state : int or RandomState, default=None
        Has no effect: every fit gives the same result.
    copy_X : bool, default=True
        Keep a copy of X. If False, keep X itself, which must then not change.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use, but one for a
        callable kernel.
    cache_size : float, default=200
        The megabytes of tiles that are kept between passes. Wide rows gain the most from them.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        Those of the centred kernel matrix, from the largest.
    eigenvectors_ : ndarray of shape (n_samples, n_components)
        Its unit eigenvectors. The largest entry of each is positive.
    X_fit_ : ndarray or sparse matrix of shape (n_samples, n_features)
        The training rows.
    gamma_ : float
        The `gamma` that was used.
    X_transformed_fit_ : ndarray of shape (n_samples, n_components)
        The training rows' components, with `fit_inverse_transform`.
    dual_coef_ : ndarray of shape (n_samples, n_features)
        The inverse transform's coefficients, with `fit_inverse_transform`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    The first component tells an inner ring from an outer one.

    >>> from sklearn.datasets import make_circles
    >>> from fastml.decomposition import KernelPCA
    >>> X, is_inner = make_circles(200, factor=0.2, random_state=0)
    >>> Z = KernelPCA(2, kernel="rbf", gamma=5).fit_transform(X)
    >>> [len(set(Z[is_inner == ring, 0] > 0)) for ring in (0, 1)], int(sum(Z[:, 0] > 0))
    ([1, 1], 100)
    """

    _rules: ClassVar = {
        "n_components": params.integer(1) | params.NONE,
        "kernel": params.one_of(*_KERNELS) | params.CALLABLE,
        "gamma": _FUNCTION_RULES["gamma"] | params.NONE,
        "degree": _FUNCTION_RULES["degree"],
        "coef0": _FUNCTION_RULES["coef0"],
        "kernel_params": params.DICT | params.NONE,
        "alpha": params.real(0),
        "fit_inverse_transform": params.BOOLEAN,
        "eigen_solver": params.one_of("auto", "dense", "arpack", "randomized"),
        "tol": params.real(0),
        "max_iter": params.integer(1) | params.NONE,
        "iterated_power": params.one_of("auto") | params.integer(0),
        "remove_zero_eig": params.BOOLEAN,
        "random_state": params.RANDOM_STATE,
        "copy_X": params.BOOLEAN,
        "n_jobs": params.N_JOBS,
        "cache_size": params.real(0),
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "_function": Value(dict),  # the fields of the fitted `KernelFunction`
        "X_fit_": Rows(("rows", "columns")),
        "_origin": Maybe(Array("f", ("columns",))),  # about which the kernel is taken
        "_kernel_means": Array("f", ("rows",)),
        "_axes": Maybe(Array("f", ("components", "columns"))),  # if PCA of the rows found them
        "eigenvalues_": Array("f", ("components",)),
        "eigenvectors_": Array("f", ("rows", "components")),
        "X_transformed_fit_": Maybe(Array("f", ("rows", "components"))),
        "dual_coef_": Maybe(Array("f", ("rows", "columns"))),
    }
    _derived: ClassVar = ("gamma_", "_coef", "_offsets", "_project")
    n_components: int | None
    kernel: Any
    gamma: float | None
    degree: float
    coef0: float
    kernel_params: dict[str, Any] | None
    alpha: float
    fit_inverse_transform: bool
    eigen_solver: str
    tol: float
    max_iter: int | None
    remove_zero_eig: bool
    copy_X: bool
    cache_size: float
    verbose: int
    _function: dict[str, Any]
    X_fit_: Matrix

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        cache_size: float = 200,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def _function_fields(self, n_features: int) -> dict[str, Any]:
        return {
            "name": "callable" if callable(self.kernel) else str(self.kernel),
            "gamma": 1 / n_features if self.gamma is None else float(self.gamma),
            "coef0": float(self.coef0),
            "degree": float(self.degree),
        }

    def _kernel_on(self, X: Matrix, origin: Floats | None = None) -> KernelRows:
        if self._function["name"] == "callable":
            return PrecomputedRows(callable_matrix(self.kernel, self.kernel_params, X, self.n_jobs))
        return kernel_rows(KernelFunction(**self._function), X, origin)

    def _expansion(self, X: Matrix, coef: Floats, origin: Floats | None = None) -> Expansion:
        """Return the function from new rows Y to K(Y, X)·coef."""
        if self._function["name"] == "callable":
            return callable_expansion(self.kernel, self.kernel_params, X, coef)
        return self._kernel_on(X, origin).expansion(coef)

    def _verify(self) -> None:
        self._require(self._function.keys() == _FUNCTION_RULES.keys(), "kernel")
        params.check_params("the fitted kernel", _FUNCTION_RULES, self._function)
        self._require(self.X_fit_.shape[0] > 0, "X_fit_")
        self._require((self.eigenvalues_ >= 0).all(), "eigenvalues_")
        has_inverse = hasattr(self, "dual_coef_")
        self._require(has_inverse == hasattr(self, "X_transformed_fit_"), "dual_coef_")
        if hasattr(self, "_axes"):
            is_linear = self._function["name"] in ("linear", "cosine")
            self._require(is_linear and hasattr(self, "_origin"), "principal axes")
        if self._function["name"] == "precomputed":
            self._require(self.X_fit_.shape[0] == self.n_features_in_, "X_fit_")

    def _derive(self) -> None:
        self.gamma_ = self._function["gamma"]
        scales = np.sqrt(np.where(self.eigenvalues_ > 0, self.eigenvalues_, np.inf))
        self._coef = (self.eigenvectors_ - self.eigenvectors_.mean(axis=0)) / scales
        with single_threaded_blas:
            if hasattr(self, "_axes"):
                rows = ProductRows(KernelFunction(**self._function), self.X_fit_, self._origin)
                self._offsets = self._axes @ rows.mean_deviation()
                self._project = rows.projection(self._axes)
            else:
                origin = getattr(self, "_origin", None)
                self._offsets = self._kernel_means @ self._coef
                self._project = self._expansion(self.X_fit_, self._coef, origin)

    def _krylov_settings(self) -> KrylovSettings:
        cache_bytes = self.cache_size * 2.0**20
        if self.eigen_solver in ("auto", "arpack"):
            return KrylovSettings(self.tol, self.max_iter, cache_bytes)
        return KrylovSettings(cache_bytes=cache_bytes)

    def _training_rows(self, X: ArrayLike) -> Matrix:
        rows = self._checked(self._learn_columns(X))
        if self.kernel == "precomputed":
            check_dense(rows, "kernel='precomputed'")
            if rows.shape[0] != rows.shape[1]:
                raise ValueError(f"A precomputed kernel must be a square matrix, not {rows.shape}.")
        if sparse.issparse(rows):
            if self.fit_inverse_transform:
                raise NotImplementedError(
                    "Inverse transform not implemented for sparse matrices. Pass a dense array."
                )
            return for_users(rows.astype(working_dtype(rows.dtype), copy=self.copy_X))
        return np.array(rows, working_dtype(rows.dtype), order="C", copy=self.copy_X or None)

    def _fit_inverse(self) -> None:
        """Regress the training rows on their components, by kernel ridge regression."""
        self.X_transformed_fit_ = self.eigenvectors_ * np.sqrt(self.eigenvalues_)
        if not len(self.eigenvalues_):
            raise ValueError(
                "There is no inverse transform: the rows do not vary under the kernel."
            )
        n_samples = len(self.X_fit_)
        tiles = self._kernel_on(self.X_transformed_fit_).tiles()
        K = symmetric_matrix(tiles, n_samples, self.n_jobs)
        K.flat[:: n_samples + 1] += self.alpha
        try:
            self.dual_coef_ = solve_positive_definite(K, self.X_fit_, self.n_jobs)
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(
                "The inverse transform's kernel matrix is not positive definite with "
                f"alpha={self.alpha}. Raise alpha, or scale the columns."
            ) from None

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, or their kernel matrix if the kernel is "precomputed".
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self.fit_inverse_transform and self.kernel == "precomputed":
            raise ValueError("Cannot fit_inverse_transform with a precomputed kernel.")
        self.X_fit_ = self._training_rows(X)
        self._function = self._function_fields(self.n_features_in_)
        settings = self._krylov_settings()
        with single_threaded_blas:
            origin = choose_origin(KernelFunction(**self._function), self.X_fit_)
            kernel = self._kernel_on(self.X_fit_, origin)
            found = kernel_pca(kernel, self.n_components, settings, self.n_jobs, self.verbose)
            if origin is not None:
                self._origin = origin
            self._kernel_means = found.kernel_means
            drops_zeros = self.remove_zero_eig or self.n_components is None
            n_kept = np.count_nonzero(found.values) if drops_zeros else len(found.values)
            self.eigenvalues_ = found.values[:n_kept]
            self.eigenvectors_ = np.ascontiguousarray(found.vectors[:, :n_kept])
            if found.axes is not None and n_kept:
                self._axes = found.axes[:n_kept].copy()
            if self.fit_inverse_transform:
                self._fit_inverse()
        if not found.converged:
            warn(
                "KernelPCA did not converge, since the leading eigenvalues are nearly equal. "
                "Scale the columns or lower gamma, or raise max_iter.",
                ConvergenceWarning,
            )
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> Floats:
        """Fit, and return the training rows' components, which takes no further pass.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, or their kernel matrix if the kernel is "precomputed".
        y : None, default=None
            Ignored.

        Returns
        -------
        components : ndarray of shape (n_samples, n_components)
            The rows' coordinates along the components, in float32 if X is.
        """
        self.fit(X)
        Z = self.eigenvectors_ * np.sqrt(self.eigenvalues_)
        return _narrowed(Z, self.X_fit_)

    def _expanded(self, expansion: Expansion, rows: Matrix) -> Floats:
        with single_threaded_blas, np.errstate(over="ignore", invalid="ignore"):
            values = expansion(rows, self.n_jobs)
        if not np.isfinite(values).all():
            check_kernel_magnitude(np.inf)
        return values

    def transform(self, X: ArrayLike) -> Floats:
        """Return the rows' coordinates along the components. Float32 stays float32."""
        rows = self._checked(self._conform(X))
        if self._function["name"] == "precomputed":
            check_dense(rows, "kernel='precomputed'")
        return _narrowed(self._expanded(self._project, rows) - self._offsets, rows)

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Return rows that have about these coordinates. It needs `fit_inverse_transform`."""
        self._require_fitted()
        if not hasattr(self, "dual_coef_"):
            raise NotFittedError(
                "The inverse transform is not available. Fit with fit_inverse_transform=True."
            )
        coordinates = finite_matrix(X, "X")
        if coordinates.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {coordinates.shape[1]} columns, "
                f"but KernelPCA has {self._n_features_out} components."
            )
        check_products(max_abs(coordinates, 1))
        with single_threaded_blas:
            expansion = self._expansion(self.X_transformed_fit_, self.dual_coef_)
        return _narrowed(self._expanded(expansion, coordinates), coordinates)
