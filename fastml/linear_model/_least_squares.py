"""Least squares: plain, on the logarithm of the target, and with a ridge."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Maybe, Value
from fastml._shared.centring import centred
from fastml.linear_model._regressor import LinearRegressor, precision_of, warn_of_max_iter
from fastml.linear_model._ridge_solver import RidgeProblem, RidgeSolver
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.linear.least_squares import LeastSquaresOptions, least_squares
from fastml_kernels.runtime.arrays import Floats

# For sparse rows of more features, the SVD that gives `singular_` would cost more than the fit.
MAX_SPARSE_SVD_FEATURES = 128


class LinearRegression(MultiOutputMixin, LinearRegressor):
    """Ordinary least squares, on columns of any unit and offset.

    If the columns depend on each other, the solution of minimum norm is given.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether there is an intercept.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    tol : float or "auto", default="auto"
        "auto" drops only what is rounding, judging each column by its own scale. A number drops the
        singular values below that fraction of the largest, whatever the units. Sparse rows of more
        than 1,024 columns are solved by conjugate gradients, and it is then their tolerance.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    positive : bool, default=False
        Keep every coefficient at zero or above.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercepts.
    rank_ : int
        The rank of the centred X. It is not set if X is sparse with over 128 columns.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        The singular values of the centred X. They are set whenever `rank_` is.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import LinearRegression
    >>> X = [[1.7e9, 0.001], [1.7e9 + 60, 0.002], [1.7e9 + 120, 0.001], [1.7e9 + 180, 0.004]]
    >>> LinearRegression().fit(X, [1, 32, 61, 94]).coef_.round(6).tolist()
    [0.5, 1000.0]
    """

    _rules: ClassVar = {
        **LinearRegressor._rules,
        "copy_X": params.BOOLEAN,
        "tol": params.real(0) | params.one_of("auto"),
        "positive": params.BOOLEAN,
    }
    _state: ClassVar = {
        **LinearRegressor._state,
        "rank_": Maybe(Value(int)),
        "singular_": Maybe(Array("f", ("singular",))),
    }
    _fits_on_dask = True
    tol: Any
    positive: bool

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float | str = "auto",
        n_jobs: int | None = None,
        positive: bool = False,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _set_singular_values(self, R: Floats, max_rank: int, rcond: float | None) -> None:
        """Set `singular_` and `rank_` from a factor that has a row for each independent column."""
        values = np.linalg.svd(R, compute_uv=False)
        self.singular_ = np.pad(values, (0, max_rank))[:max_rank]
        if rcond is not None:
            values = values[values > rcond * values.max(initial=0)]
        self.rank_ = len(values)

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse rows to one target or several.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. For `LogLinearRegression` they must be positive.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's squared error. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        matrix = self._learn_columns(X)
        targets, weights = self._targets(y, sample_weight, matrix.shape[0])
        options = LeastSquaresOptions(positive=bool(self.positive), precision=precision_of(matrix))
        if self.tol != "auto":
            options = options._replace(rcond=self.tol, tol=self.tol)
        Y = targets.reshape(len(targets), -1)
        with centred(self, matrix, Y, weights, self.fit_intercept) as rows:
            fit = least_squares(rows, options)
            self._set_coefficients(rows, fit.coef, targets)
            is_costly = rows.source.is_sparse and matrix.shape[1] > MAX_SPARSE_SVD_FEATURES
            if fit.R is not None and not is_costly:
                self._set_singular_values(fit.R, min(matrix.shape), options.rcond)
        if not fit.converged:
            warn_of_max_iter(self)
        return self


class LogLinearRegression(LinearRegression):
    """Least squares on ln y, so that it predicts ``exp(X @ coef_ + intercept_)``.

    That is the geometric mean of y, which must be positive. `GeneralizedLinearModel` with the log
    link predicts its ordinary mean.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether there is an intercept.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    tol : float or "auto", default="auto"
        "auto" drops only what is rounding, judging each column by its own scale. A number drops the
        singular values below that fraction of the largest, whatever the units. Sparse rows of more
        than 1,024 columns are solved by conjugate gradients, and it is then their tolerance.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    positive : bool, default=False
        Keep every coefficient at zero or above.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients, on the scale of ln y.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercepts, on the scale of ln y.
    rank_ : int
        The rank of the centred X. It is not set if X is sparse with over 128 columns.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        The singular values of the centred X. They are set whenever `rank_` is.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import LogLinearRegression
    >>> LogLinearRegression().fit([[0], [1], [2]], [3, 6, 12]).predict([[5]]).round(6).tolist()
    [96.0]
    """

    _fits_on_dask = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _targets(self, y: Any, sample_weight: Any, n_samples: int) -> tuple[Floats, Floats | None]:
        targets, weights = super()._targets(y, sample_weight, n_samples)
        if targets.min() <= 0:
            row = np.argwhere(targets <= 0)[0, 0]
            raise ValueError(
                f"y must be positive to have a logarithm, but row {row} is {targets[row]}."
            )
        return np.log(targets), weights

    def predict(self, X: ArrayLike) -> Floats:
        """Return the fitted value of each row, on the scale of y."""
        return np.exp(self._outputs(X))


class Ridge(MultiOutputMixin, RidgeSolver, LinearRegressor):
    """Least squares plus ``alpha * sum(coef_**2)``.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The penalty's strength.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    max_iter : int or None, default=None
        The maximum number of Newton-CG iterations. None is 100. They solve sparse rows of more than
        1,024 columns, and more columns than rows with `positive`. Other data is solved exactly.
    tol : float, default=1e-4
        The fraction of the first gradient that those iterations may leave.
    solver : {"auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"}, \
default="auto"
        Accepted for scikit-learn's sake. The shape of X chooses the method.
    positive : bool, default=False
        Keep every coefficient at zero or above.
    random_state : int, RandomState or None, default=None
        Accepted for scikit-learn's solvers. It has no effect: nothing depends on a seed.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercepts.
    n_iter_ : ndarray of shape (n_targets,) or None
        The number of Newton-CG iterations, if there were any.
    solver_ : str
        `solver` or, for "auto", scikit-learn's nearest name for what ran.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import Ridge
    >>> Ridge(alpha=2).fit([[-1], [0], [1]], [1, 3, 5]).coef_.round(6).tolist()
    [1.0]
    """

    _state: ClassVar = {**LinearRegressor._state, "_steps": Value(list)}
    _fits_on_dask = True

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _problem(self, X: Any, y: Any, sample_weight: Any = None) -> RidgeProblem:
        matrix = self._learn_columns(X)
        return RidgeProblem(matrix, *self._targets(y, sample_weight, matrix.shape[0]))

    def _take_coefficients(self, rows: CentredRows, coef: Floats, targets: Floats) -> None:
        self._set_coefficients(rows, coef, targets, flattens=True)
