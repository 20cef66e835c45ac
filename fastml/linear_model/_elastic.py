"""Least squares under the L1 penalty, alone or with a ridge."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml._base.estimator import keep_params, updates
from fastml._base.schema import for_users
from fastml._base.sharing import FitsPaths
from fastml._base.state import Numbers, Value
from fastml._shared.centring import centred
from fastml._shared.collinear import collinear_advice
from fastml._shared.distributions import check_shaped
from fastml.linear_model._regressor import LinearRegressor, warn_of_max_iter
from fastml_kernels.data.access import for_many_passes
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.linalg.scatter import Scatter, scatter_of
from fastml_kernels.linear import plan
from fastml_kernels.linear.elastic_net import ElasticNetFit, elastic_net_path
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas

_DEFAULT_MAX_ITER = 1000


def penalties_of(
    rows: CentredRows, alphas: Iterable[float], l1_ratio: float, positive: bool
) -> list[Penalty]:
    """Return the penalties on half the sum of squared errors, for alphas on half their mean."""
    return [
        Penalty(
            l1=float(rows.total_weight * alpha * l1_ratio),
            l2=float(rows.total_weight * alpha * (1 - l1_ratio)),
            positive=bool(positive),
        )
        for alpha in alphas
    ]


class ElasticNet(MultiOutputMixin, FitsPaths, LinearRegressor):
    """Least squares under the L1 and L2 penalties. Columns may have any units.

    It minimises ``mean(residual**2) / 2 + alpha * (r * sum(abs(w)) + (1 - r) * sum(w**2) / 2)``.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty's strength.
    l1_ratio : float, default=0.5
        r, the L1 term's fraction of the penalty: 1 is the lasso, and 0 is ridge regression.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    precompute : bool or array-like, default=False
        Accepted for scikit-learn's sake. The shape of X decides whether its Gram matrix is formed.
    max_iter : int, default=1000
        The maximum number of Newton steps for each target.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    tol : float, default=1e-4
        The fraction of the first gradient that may be left. Coordinate descent ends at a duality
        gap of ``tol**2`` times y's sum of squares.
    warm_start : bool, default=False
        Start from the fitted coefficients.
    positive : bool, default=False
        Keep every coefficient at zero or above.
    random_state : int, RandomState or None, default=None
        Accepted for scikit-learn's solvers. It has no effect: nothing depends on a seed.
    selection : {"cyclic", "random"}, default="cyclic"
        Accepted for scikit-learn's sake. Coordinate descent is always cyclic.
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
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
        The coefficients, stored sparsely.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The duality gap: a bound on how far the objective is above its minimum.
    n_iter_ : int or list of int
        The Newton steps for each target. A fit by coordinate descent counts as one.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import ElasticNet
    >>> ElasticNet().fit([[-1, 1], [1, 1], [-1, -1], [1, -1]], [0, 4, 0, 4]).coef_.round(6).tolist()
    [1.0, 0.0]
    """

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    _rules: ClassVar = {
        **LinearRegressor._rules,
        **dict.fromkeys(("copy_X", "warm_start", "positive"), params.BOOLEAN),
        "alpha": params.real(0),
        "l1_ratio": params.real(0, 1, "[]"),
        "precompute": params.BOOLEAN | params.ARRAY,
        "max_iter": params.integer(1) | params.NONE,
        "tol": params.real(0),
        "random_state": params.RANDOM_STATE,
        "selection": params.one_of("cyclic", "random"),
    }
    _state: ClassVar = {
        **LinearRegressor._state,
        "dual_gap_": Numbers(),
        "n_iter_": Value(int | list),
    }
    alpha: float
    l1_ratio: float
    max_iter: int | None
    tol: float
    warm_start: bool
    positive: bool

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _fit_alphas(
        self,
        rows: CentredRows,
        alphas: Iterable[float],
        initial_coef: Floats | None = None,
        scatter: Scatter | None = None,
    ) -> list[ElasticNetFit]:
        """Return the fit for each alpha in turn, with duality gaps of the mean squared error."""
        penalties = penalties_of(rows, alphas, self.l1_ratio, self.positive)
        tol, max_iter = min(self.tol, 1), self.max_iter or _DEFAULT_MAX_ITER
        fits = elastic_net_path(rows, penalties, tol, max_iter, initial_coef, scatter)
        return [fit._replace(duality_gaps=fit.duality_gaps / rows.total_weight) for fit in fits]

    def _take(self, rows: CentredRows, found: ElasticNetFit, targets: Floats) -> None:
        self._set_coefficients(rows, found.coef, targets, flattens=True)
        each_target = 0 if rows.Y.shape[1] == 1 else slice(None)
        self.dual_gap_ = found.duality_gaps[each_target]
        self.n_iter_ = found.n_iter[each_target].tolist()

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
    ) -> Self:
        """Fit dense or sparse rows to one target or several.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights in the mean squared error. None is 1 for every row.
        check_input : bool, default=True
            Has no effect: the input is always checked.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        earlier = vars(self).get("coef_") if self.warm_start else None
        self._forget()
        matrix = for_many_passes(self._learn_columns(X))
        targets, weights = self._targets(y, sample_weight, matrix.shape[0])
        Y = targets.reshape(len(targets), -1)
        initial_coef = None
        if earlier is not None:
            shape = Y.shape[1], matrix.shape[1]
            initial_coef = check_shaped(np.atleast_2d(earlier), shape, "coef_").T
            initial_coef = initial_coef.clip(0 if self.positive else -np.inf)
        with centred(self, matrix, Y, weights, self.fit_intercept) as rows:
            (found,) = self._fit_alphas(rows, [self.alpha], initial_coef)
            self._take(rows, found, targets)
        if not found.converged:
            warn_of_max_iter(self, collinear_advice(self, matrix))
        return self

    def _path_params(self) -> tuple[str, ...]:
        # A fit that is cut short depends on its start, and so does the answer under no penalty.
        is_unique = self.alpha > 0 and (self.max_iter or _DEFAULT_MAX_ITER) >= _DEFAULT_MAX_ITER
        return ("alpha", "l1_ratio") if is_unique else ()

    @classmethod
    def _fit_path(
        cls, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any = None, **others: Any
    ) -> Iterator[Self]:
        if others:
            return
        model = copy.copy(candidates[0])
        matrix = for_many_passes(model._learn_columns(X))
        targets, weights = model._targets(y, sample_weight, matrix.shape[0])
        Y = targets.reshape(len(targets), -1)
        with centred(model, matrix, Y, weights, model.fit_intercept) as rows:
            n_problems = len(candidates) * Y.shape[1]
            forms_scatter = plan.path_forms_scatter(plan.shape_of(matrix), n_problems)
            scatter = scatter_of(rows) if forms_scatter else None
        for l1_ratio in sorted({candidate.l1_ratio for candidate in candidates}):
            path = [candidate for candidate in candidates if candidate.l1_ratio == l1_ratio]
            path.sort(key=lambda candidate: -candidate.alpha)
            with single_threaded_blas:
                fits = path[0]._fit_alphas(rows, [each.alpha for each in path], scatter=scatter)
            for candidate, found in zip(path, fits, strict=True):
                if found.converged:
                    with single_threaded_blas:
                        model._take(rows, found, targets)
                    candidate._import_state(model._export_state())
                    yield candidate

    @property
    def sparse_coef_(self) -> Matrix:
        """The coefficients as a sparse matrix."""
        if "coef_" not in vars(self):
            check_is_fitted(self)
        return for_users(sparse.csr_array(np.atleast_2d(self.coef_)))

    @staticmethod
    def path(
        X: ArrayLike,
        y: ArrayLike,
        *,
        l1_ratio: float = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        return_n_iter: bool = False,
        **settings: Any,
    ) -> tuple[Any, ...]:
        """Return the elastic net's coefficients along a path of alphas, with no intercept.

        Each fit starts from the last one's answer.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        l1_ratio : float, default=0.5
            The L1 term's fraction of the penalty.
        eps : float, default=1e-3
            The last alpha as a fraction of the first, if `alphas` is a count.
        alphas : int or array-like of shape (n_alphas,), default=100
            The alphas. A count is spread on a log scale, down from the least that leaves no
            coefficient.
        return_n_iter : bool, default=False
            Whether to return the iterations too.
        **settings : dict
            Other parameters of the estimator, such as `positive`, `tol` and `max_iter`.

        Returns
        -------
        alphas : ndarray of shape (n_alphas,)
            The alphas, from the largest.
        coefs : ndarray of shape (n_features, n_alphas) or (n_targets, n_features, n_alphas)
            The coefficients under each.
        dual_gaps : ndarray of shape (n_alphas,) or (n_targets, n_alphas)
            The duality gap of each fit.
        n_iter : ndarray of shape (n_alphas,) or (n_targets, n_alphas)
            The iterations of each fit, with `return_n_iter`.
        """
        rules = {"eps": params.real(0, ends="()"), "alphas": params.integer(1) | params.ARRAY}
        params.check_params("path", rules, locals())
        model = ElasticNet(l1_ratio=l1_ratio, fit_intercept=False, **settings)
        params.check_params("path", model._rules, vars(model))
        matrix = for_many_passes(model._learn_columns(finite_matrix(X, "X")))
        targets, _ = model._targets(y, None, matrix.shape[0])
        if isinstance(alphas, Integral):
            if not l1_ratio:
                raise ValueError(
                    "With l1_ratio=0 no alpha leaves no coefficient. Pass a list of alphas."
                )
            max_alpha = abs(targets.T @ matrix).max() / (len(targets) * l1_ratio)
            alphas = max_alpha * np.geomspace(1, eps, int(alphas))
        alphas = np.sort(alphas)[::-1]
        if not len(alphas):
            raise ValueError("alphas is empty. Pass at least one.")
        for alpha in alphas:
            params.check_params("path", {"alphas": model._rules["alpha"]}, {"alphas": alpha})

        Y = targets.reshape(len(targets), -1)
        with centred(model, matrix, Y, None, False) as rows:
            fits = model._fit_alphas(rows, alphas)
        if not all(np.isfinite(fit.coef).all() for fit in fits):
            raise ValueError("The coefficients overflow float64. Rescale X or y.")
        if not all(fit.converged for fit in fits):
            warn_of_max_iter(model)
        each_target = 0 if Y.shape[1] == 1 else slice(None)
        coefs = np.stack([fit.coef.T for fit in fits], axis=-1)[each_target]
        duality_gaps = np.stack([fit.duality_gaps for fit in fits], axis=-1)[each_target]
        if not return_n_iter:
            return alphas, coefs, duality_gaps
        n_iter = np.stack([fit.n_iter for fit in fits], axis=-1)[each_target]
        return alphas, coefs, duality_gaps, n_iter


class Lasso(ElasticNet):
    """Least squares under the L1 penalty, which leaves many coefficients at zero.

    It minimises ``mean(residual**2) / 2 + alpha * sum(abs(w))``. Columns may have any units.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty's strength.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    precompute : bool or array-like, default=False
        Accepted for scikit-learn's sake. The shape of X decides whether its Gram matrix is formed.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    max_iter : int, default=1000
        The maximum number of Newton steps for each target.
    tol : float, default=1e-4
        The fraction of the first gradient that may be left. Coordinate descent ends at a duality
        gap of ``tol**2`` times y's sum of squares.
    warm_start : bool, default=False
        Start from the fitted coefficients.
    positive : bool, default=False
        Keep every coefficient at zero or above.
    random_state : int, RandomState or None, default=None
        Accepted for scikit-learn's solvers. It has no effect: nothing depends on a seed.
    selection : {"cyclic", "random"}, default="cyclic"
        Accepted for scikit-learn's sake. Coordinate descent is always cyclic.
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
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
        The coefficients, stored sparsely.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The duality gap: a bound on how far the objective is above its minimum.
    n_iter_ : int or list of int
        The Newton steps for each target. A fit by coordinate descent counts as one.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import Lasso
    >>> Lasso().fit([[-1, 1], [1, 1], [-1, -1], [1, -1]], [0, 4, 1, 5]).coef_.round(6).tolist()
    [1.0, 0.0]
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())
