"""Non-negative matrix factorisation."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.checks import check_counts, check_not_tiny
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Value
from fastml._warnings import warn
from fastml.decomposition._factorizer import Factorizer, float_dtype, narrowed
from fastml.decomposition._nmf_start import initial_factors
from fastml_kernels.factorization.coefficients import solve_rows, with_exact_rows
from fastml_kernels.factorization.nmf import (
    Factorization,
    Stopping,
    coordinate_descent,
    multiplicative_updates,
)
from fastml_kernels.factorization.problem import USUAL_FLOOR, FactorPenalty, Objective, floor_for
from fastml_kernels.factorization.products import Products
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress

BETAS = {"frobenius": 2.0, "kullback-leibler": 1.0, "itakura-saito": 0.0}


class NMF(Factorizer):
    """Non-negative matrix factorisation: X ≈ W·H, where no entry of W or H is negative.

    The rows of H are parts, such as topics, and each row of W says how much of each part a row of X
    has. Sparse rows stay sparse. The fit seeks a local minimum of::

        loss(X, W·H) + n_features·alpha_W·penalty(W) + n_samples·alpha_H·penalty(H)

    where penalty(F) = l1_ratio·ΣF + ½·(1 − l1_ratio)·ΣF².

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        The number of parts. None is that of the features, and so is "auto" unless H is given.
    init : {"nndsvd", "nndsvda", "nndsvdar", "random", "custom"} or None, default=None
        The initial factors. "nndsvd" takes them from the SVD, with many zeros. "nndsvda" fills
        those with X's mean, and "nndsvdar" with small random numbers. "custom" takes the W and H of
        `fit`. None is "nndsvda", or "random" for more components than rows or features.
    solver : {"cd", "mu"}, default="cd"
        Coordinate descent, for the Frobenius loss only, or multiplicative updates, for any loss.
    beta_loss : {"frobenius", "kullback-leibler", "itakura-saito"} or float, default="frobenius"
        The β of the β-divergence. The names stand for 2, which is half the squared error, 1, which
        suits counts, and 0. If β ≤ 0, X must have no zeros.
    tol : float, default=1e-4
        "cd" stops when the projected gradient is this fraction of the first. "mu" stops when ten
        iterations lower the error by this fraction of the first.
    max_iter : int, default=200
        The maximum number of iterations, of a fit and of `transform`.
    random_state : int, RandomState or None, default=None
        Seeds the initial factors and `shuffle`. The draws are scikit-learn's.
    alpha_W : float, default=0.0
        The strength of the penalty on W.
    alpha_H : float or "same", default="same"
        The strength of the penalty on H. "same" is `alpha_W`.
    l1_ratio : float, default=0.0
        The L1 norm's part of the penalty, from 0 to 1. It makes the factors sparse.
    verbose : int, default=0
        If positive, show a progress bar.
    shuffle : bool, default=False
        Whether a fit by "cd" takes the components in a random order.
    n_jobs : int or None, default=None
        The number of threads. None uses all cores. It changes no bit of the result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        H, whose rows are the parts.
    n_components_ : int
        The number of parts.
    reconstruction_err_ : float
        √(2·loss) on the training rows, which by default is the Frobenius norm of X − W·H.
    n_iter_ : int
        The iterations of the fit.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> from fastml.decomposition import NMF
    >>> model = NMF(2, random_state=0).fit([[2, 4, 0], [1, 2, 0], [0, 0, 3], [1, 2, 3]])
    >>> model.inverse_transform(model.transform([[3, 6, 1]])).round(2).tolist()
    [[3.0, 6.0, 1.0]]
    """

    _rules: ClassVar = {
        "n_components": params.integer(1) | params.one_of("auto") | params.NONE,
        "init": params.one_of("random", "nndsvd", "nndsvda", "nndsvdar", "custom") | params.NONE,
        "solver": params.one_of("cd", "mu"),
        "beta_loss": params.one_of(*BETAS) | params.real(ends="()"),
        "tol": params.real(0),
        "max_iter": params.integer(1),
        "random_state": params.RANDOM_STATE,
        "alpha_W": params.real(0),
        "alpha_H": params.real(0) | params.one_of("same"),
        "l1_ratio": params.real(0, 1, "[]"),
        "verbose": params.VERBOSE,
        "shuffle": params.BOOLEAN,
        "n_jobs": params.N_JOBS,
    }
    _state: ClassVar = {
        "components_": Array("f", ("components", "columns")),
        "reconstruction_err_": Value(float),
        "n_iter_": Value(int),
        "_floor": Value(float),
    }
    _derived: ClassVar = ("n_components_",)
    n_components: Any
    init: str | None
    solver: str
    beta_loss: Any
    tol: float
    max_iter: int
    random_state: Any
    alpha_W: float
    alpha_H: Any
    l1_ratio: float
    verbose: int
    shuffle: bool

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        solver: str = "cd",
        beta_loss: float | str = "frobenius",
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: Any = None,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        verbose: int = 0,
        shuffle: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _derive(self) -> None:
        self.n_components_ = len(self.components_)

    def _beta(self) -> float:
        beta = float(BETAS.get(self.beta_loss, self.beta_loss))
        if self.solver == "cd" and beta != 2:
            raise ValueError(
                "Invalid beta_loss parameter: solver 'cd' does not handle "
                f"beta_loss = {self.beta_loss!r}. Use solver='mu'."
            )
        return beta

    def _objective(self, n_samples: int) -> Objective:
        def penalty(strength: float) -> FactorPenalty:
            ratio = float(self.l1_ratio)
            return FactorPenalty(strength * ratio, strength * (1 - ratio))

        alpha_H = self.alpha_W if self.alpha_H == "same" else self.alpha_H
        on_W, on_H = self.n_features_in_ * float(self.alpha_W), n_samples * float(alpha_H)
        return Objective(self._beta(), penalty(on_W), penalty(on_H), self._floor)

    def _check_values(self, X: Matrix) -> float:
        """Return the largest value, if the loss is defined for all of them."""
        max_abs = self._checked_max_abs(X)
        check_counts(X, self._schema, type(self).__name__)
        if self._beta() <= 0:
            least = X.min(axis=0)
            has_zero = (least if isinstance(least, np.ndarray) else least.toarray()) == 0
            if has_zero.any():
                raise ValueError(
                    "When beta_loss <= 0 and X contains zeros, the solver may diverge. There is "
                    f"one in {self._schema.column(int(has_zero.argmax()))}. Add a small number to "
                    "X, or use a positive beta_loss."
                )
        return max_abs

    def _learn_rows(self, X: ArrayLike) -> Products:
        """Return the checked training rows, and keep their schema and their floor."""
        matrix = self._learn_columns(X)
        max_abs = self._check_values(matrix)
        check_not_tiny(max_abs, "X")
        self._floor = USUAL_FLOOR if self._beta() == 2 else floor_for(matrix, max_abs, self.n_jobs)
        return Products(matrix, max_abs, self.n_jobs)

    def _check_outcome(self, has_converged: bool, *results: Any) -> None:
        if not all(np.isfinite(result).all() for result in results):
            raise ValueError(
                f"NMF overflowed with beta_loss={self.beta_loss!r}. Rescale X, and any given "
                "factors, to values nearer 1."
            )
        if self.tol > 0 and not has_converged:
            warn(
                f"Maximum number of iterations {self.max_iter} reached. "
                "Increase it to improve convergence.",
                ConvergenceWarning,
            )

    def _factorize(self, data: Products, W: Any, H: Any) -> Factorization:
        objective = self._objective(data.shape[0])
        with (
            single_threaded_blas,
            np.errstate(all="ignore"),
            progress(type(self).__name__, self.max_iter, self.verbose) as advance,
        ):
            start = initial_factors(self, data, W, H)
            stopping = Stopping(int(self.max_iter), float(self.tol), advance)
            if self.solver == "mu":
                found = multiplicative_updates(data, start, objective, stopping)
            else:
                rng = check_random_state(self.random_state) if self.shuffle else None
                found = coordinate_descent(data, start, objective, stopping, rng)
            stored = narrowed(found.H, float_dtype(data.X)).astype(float)  # as `transform` sees H
            return with_exact_rows(data, found._replace(H=stored), objective)

    @fits
    def _fit(self, X: ArrayLike, W: ArrayLike | None, H: ArrayLike | None) -> Floats:
        data = self._learn_rows(X)
        found, dtype = self._factorize(data, W, H), float_dtype(data.X)
        self._check_outcome(found.n_iter < self.max_iter, found.H, found.error)
        self.components_ = narrowed(found.H, dtype)
        self.reconstruction_err_, self.n_iter_ = found.error, found.n_iter
        return narrowed(found.W, dtype)

    def fit(
        self, X: ArrayLike, y: None = None, W: ArrayLike | None = None, H: ArrayLike | None = None
    ) -> Self:
        """Find the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, with no negative value.
        y : None
            Ignored.
        W : array-like of shape (n_samples, n_components), default=None
            The initial W, for `init="custom"`. It is not changed.
        H : array-like of shape (n_components, n_features), default=None
            The initial H, for `init="custom"`. It is not changed.
        """
        self._fit(X, W, H)
        return self

    def fit_transform(
        self, X: ArrayLike, y: None = None, W: ArrayLike | None = None, H: ArrayLike | None = None
    ) -> Floats:
        """Find the components, and return the W of the fit's last iteration.

        If the loss is "frobenius" and the components are nearly dependent, that W is far from the
        best. The exact one, which `transform` gives, then takes its place.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, with no negative value.
        y : None
            Ignored.
        W : array-like of shape (n_samples, n_components), default=None
            The initial W, for `init="custom"`. It is not changed.
        H : array-like of shape (n_components, n_features), default=None
            The initial H, for `init="custom"`. It is not changed.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            How much of each part each row has.
        """
        return self._fit(X, W, H)

    def _solve(self, X: Matrix, H: Floats) -> tuple[Floats, int]:
        """Return the W of checked rows for this H, and the most iterations that a row took."""
        n_samples = X.shape[0]
        with (
            single_threaded_blas,
            np.errstate(all="ignore"),
            progress(type(self).__name__, n_samples, self.verbose, "row") as advance,
        ):
            stopping = Stopping(int(self.max_iter), float(self.tol), advance)
            objective = self._objective(n_samples)
            found = solve_rows(X, H, objective, stopping, self.n_jobs)
        self._check_outcome(found.has_converged, found.W)
        return narrowed(found.W, float_dtype(X, H)), found.n_iter

    def transform(self, X: ArrayLike) -> Floats:
        """Return the W that best rebuilds these rows from the components.

        Each row stops by a test of its own, so its answer does not depend on the other rows.
        Under the Frobenius loss this is non-negative least squares, whichever `solver` made the
        fit. It takes coordinate descent or, if the components are nearly dependent, an exact
        method that needs no `tol` or `max_iter`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows with no negative value.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            How much of each part each row has: in float32 if both these rows and the training rows
            are.
        """
        rows = self._conform(X)
        self._check_values(rows)
        return self._solve(rows, self.components_)[0]
