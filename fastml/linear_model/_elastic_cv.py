"""The lasso and the elastic net, with the penalty chosen by cross-validation."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from fastml._base import params
from fastml._base.checks import check_one_value
from fastml._base.estimator import fits, keep_params
from fastml._base.folds import CV
from fastml._base.state import Array, Maybe, Numbers, Value
from fastml._shared.centring import centred
from fastml._shared.collinear import collinear_advice
from fastml.linear_model._cross_validated import checked_grid, folds_of, routed
from fastml.linear_model._elastic import ElasticNet, penalties_of
from fastml.linear_model._regressor import LinearRegressor, warn_of_max_iter
from fastml_kernels.data.access import for_many_passes
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.linalg.scatter import Scatter
from fastml_kernels.linear import plan
from fastml_kernels.linear.elastic_net import elastic_net_path
from fastml_kernels.linear.folds import FoldedRows
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import parallel_map, thread_count

# The grid's alphas if no column is correlated with y at all, as in scikit-learn.
_LEAST_ALPHA = float(np.finfo(float).resolution)


class _ElasticPathCV(LinearRegressor):
    """Scores a path of alphas on each fold, and fits all the rows with the best."""

    _rules: ClassVar = {
        **LinearRegressor._rules,
        **{
            name: ElasticNet._rules[name]
            for name in ("copy_X", "positive", "tol", "random_state", "selection")
        },
        "eps": params.real(0, ends="()"),
        "alphas": params.integer(1) | params.ARRAY,
        "precompute": params.one_of("auto") | ElasticNet._rules["precompute"],
        "max_iter": params.integer(1),
        "cv": CV | params.NONE,
    }
    _state: ClassVar = {
        **LinearRegressor._state,
        "alpha_": Numbers(),
        "l1_ratio_": Maybe(Numbers()),
        "alphas_": Array("f", None),
        "mse_path_": Array("f", None),
        "dual_gap_": Numbers(),
        "n_iter_": Value(int),
    }
    eps: float
    alphas: Any
    max_iter: int
    tol: float
    cv: Any
    positive: bool

    def _verify(self) -> None:
        super()._verify()
        # Only a grid for each of several ratios has two axes, and the errors have none of length 1.
        self._require(self.alphas_.ndim == 1 or self.alphas_.shape[0] > 1, "alphas_")
        self._require(1 not in self.mse_path_.shape, "mse_path_")

    def _l1_ratios(self) -> Floats:
        return np.ones(1)

    def _grids(self, rows: CentredRows, scatter: Scatter | None, l1_ratios: Floats) -> Floats:
        """Return falling alphas for each ratio."""
        if not isinstance(self.alphas, Integral):
            given = checked_grid(self, "alphas", self.alphas, params.real(0))
            return np.tile(np.sort(given)[::-1], (len(l1_ratios), 1))
        if not l1_ratios.all():
            raise ValueError(
                "Automatic alpha grid generation is not supported for l1_ratio=0, since no alpha "
                "then leaves every coefficient at zero. Pass a list of alphas."
            )
        if scatter is None:
            cross = rows.residual_products(np.zeros((len(rows.origin), 1))).correlations
        else:
            cross = scatter.cross
        largest = (cross if self.positive else abs(cross)).max() / rows.total_weight
        if largest <= 0:
            return np.full((len(l1_ratios), int(self.alphas)), _LEAST_ALPHA)
        fractions = np.sort(np.geomspace(1, self.eps, int(self.alphas)))[::-1]
        return np.outer(largest / l1_ratios, fractions)

    def _fold_errors(
        self, folded: FoldedRows, k: int, l1_ratios: Floats, grids: Floats
    ) -> tuple[list[Floats], bool]:
        """Return fold k's test errors along each ratio's path, and whether every fit converged."""
        rows, scatter = folded.problem(k)
        errors, converged = [], True
        for l1_ratio, alphas in zip(l1_ratios, grids, strict=True):
            penalties = penalties_of(rows, alphas, l1_ratio, self.positive)
            path = elastic_net_path(
                rows, penalties, min(self.tol, 1), self.max_iter, None, scatter, is_for_scoring=True
            )
            errors.append(folded.test_errors(k, rows, np.hstack([fit.coef for fit in path])))
            converged &= all(fit.converged for fit in path)
        return errors, converged

    @fits
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Choose the penalty, and fit all the rows with it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights in the mean squared error, on both sides of each fold. None is 1 for
            every row.
        **params : dict
            With metadata routing on, arguments for the splitter, such as `groups`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        split_params = routed(self, "fit", sample_weight, params).splitter.split
        matrix = self._checked(for_many_passes(self._learn_columns(X)))
        n_samples, name = matrix.shape[0], type(self).__name__
        targets, weights = self._targets(y, sample_weight, n_samples)
        if targets.size > n_samples:
            raise ValueError(f"For multi-task outputs, use MultiTask{name}.")
        targets = check_one_value(targets, n_samples, name)
        folds = folds_of(check_cv(self.cv), matrix, targets, weights, split_params)
        l1_ratios = self._l1_ratios()
        n_alphas = int(self.alphas) if isinstance(self.alphas, Integral) else np.size(self.alphas)
        n_problems = len(folds) * len(l1_ratios) * n_alphas

        with (
            centred(self, matrix, targets[:, None], weights, self.fit_intercept) as rows,
            progress(name, len(folds), self.verbose, "fold") as advance,
        ):
            forms_scatter = plan.path_forms_scatter(plan.shape_of(matrix), n_problems)
            folded = FoldedRows(matrix, rows, folds, forms_scatter)
            scatter = folded.whole()
            grids = self._grids(rows, scatter, l1_ratios)

            def score_fold(k: int) -> tuple[list[Floats], bool]:
                found = self._fold_errors(folded, k, l1_ratios, grids)
                advance(1)
                return found

            n_threads = thread_count(self.n_jobs, n_problems * matrix.size)
            scored = parallel_map(score_fold, range(len(folds)), n_threads)
            errors = np.stack([fold_errors for fold_errors, _ in scored], axis=-1)
            means = np.nan_to_num(errors.mean(axis=-1), nan=np.inf)
            ratio, position = np.unravel_index(means.argmin(), means.shape)
            self.alpha_ = float(grids[ratio, position])
            penalties = penalties_of(rows, [self.alpha_], float(l1_ratios[ratio]), self.positive)
            (found,) = elastic_net_path(
                rows, penalties, min(self.tol, 1), self.max_iter, scatter=scatter
            )
            self._set_coefficients(rows, found.coef, targets)

        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = float(l1_ratios[ratio])
        has_own_grids = isinstance(self.alphas, Integral) and len(l1_ratios) > 1
        self.alphas_, self.mse_path_ = grids if has_own_grids else grids[0], errors.squeeze()
        self.dual_gap_ = found.duality_gaps[0] / rows.total_weight
        self.n_iter_ = int(found.n_iter[0])
        if not (found.converged and all(converged for _, converged in scored)):
            warn_of_max_iter(self, collinear_advice(self, matrix))
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of metadata, to `fit` itself and to the splitter."""
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(splitter=check_cv(self.cv), method_mapping=to_split)


class ElasticNetCV(_ElasticPathCV):
    """The elastic net, with the alpha and the ratio of least cross-validated squared error.

    It minimises ``mean(residual**2) / 2 + alpha * (r * sum(abs(w)) + (1 - r) * sum(w**2) / 2)``.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        r, the L1 term's fraction of the penalty. Each in a list is tried.
    eps : float, default=1e-3
        The last alpha as a fraction of the first, if `alphas` is a count.
    alphas : int or array-like of shape (n_alphas,), default=100
        The alphas to try. A count is spread on a log scale, down from the least that leaves no
        coefficient.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    precompute : "auto", bool or array-like, default="auto"
        Accepted for scikit-learn's sake. The shape of X decides whether its Gram matrix is formed.
    max_iter : int, default=1000
        The maximum number of Newton steps in each fit.
    tol : float, default=1e-4
        The fraction of the first gradient that may be left. On a fold, coordinate descent ends at a
        duality gap of `tol` times y's sum of squares.
    cv : int, splitter or iterable, default=None
        The folds. None is 5.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    verbose : int, default=0
        1 shows a progress bar.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    positive : bool, default=False
        Keep every coefficient at zero or above.
    random_state : int, RandomState or None, default=None
        Accepted for scikit-learn's solvers. It has no effect: nothing depends on a seed.
    selection : {"cyclic", "random"}, default="cyclic"
        Accepted for scikit-learn's sake. Coordinate descent is always cyclic.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients.
    intercept_ : float
        The intercept.
    alpha_ : float
        The chosen alpha.
    l1_ratio_ : float
        The chosen ratio.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The falling alphas that were tried.
    mse_path_ : ndarray of shape (n_l1_ratios, n_alphas, n_folds)
        The mean squared error on each fold's test rows. An axis of length 1 is left out.
    dual_gap_ : float
        The duality gap of the fit to all the rows: a bound on how far it is above the minimum.
    n_iter_ : int
        The Newton steps of that fit. A fit by coordinate descent counts as one.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import ElasticNetCV
    >>> X, y = [[x, x % 2] for x in range(10)], [2 * x for x in range(10)]
    >>> model = ElasticNetCV(l1_ratio=[0.5, 1]).fit(X, y)
    >>> model.l1_ratio_, model.coef_.round(2).tolist()
    (1.0, [2.0, 0.0])
    """

    _rules: ClassVar = {**_ElasticPathCV._rules, "l1_ratio": params.real(0, 1, "[]") | params.ARRAY}
    l1_ratio: Any
    path = staticmethod(ElasticNet.path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        keep_params(locals())

    def _l1_ratios(self) -> Floats:
        return checked_grid(self, "l1_ratio", self.l1_ratio, ElasticNet._rules["l1_ratio"])


class LassoCV(_ElasticPathCV):
    """The lasso, with the alpha of least cross-validated squared error.

    It minimises ``mean(residual**2) / 2 + alpha * sum(abs(w))``.

    Parameters
    ----------
    eps : float, default=1e-3
        The last alpha as a fraction of the first, if `alphas` is a count.
    alphas : int or array-like of shape (n_alphas,), default=100
        The alphas to try. A count is spread on a log scale, down from the least that leaves no
        coefficient.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    precompute : "auto", bool or array-like, default="auto"
        Accepted for scikit-learn's sake. The shape of X decides whether its Gram matrix is formed.
    max_iter : int, default=1000
        The maximum number of Newton steps in each fit.
    tol : float, default=1e-4
        The fraction of the first gradient that may be left. On a fold, coordinate descent ends at a
        duality gap of `tol` times y's sum of squares.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    cv : int, splitter or iterable, default=None
        The folds. None is 5.
    verbose : int, default=False
        1 shows a progress bar.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    positive : bool, default=False
        Keep every coefficient at zero or above.
    random_state : int, RandomState or None, default=None
        Accepted for scikit-learn's solvers. It has no effect: nothing depends on a seed.
    selection : {"cyclic", "random"}, default="cyclic"
        Accepted for scikit-learn's sake. Coordinate descent is always cyclic.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients.
    intercept_ : float
        The intercept.
    alpha_ : float
        The chosen alpha.
    alphas_ : ndarray of shape (n_alphas,)
        The falling alphas that were tried.
    mse_path_ : ndarray of shape (n_alphas, n_folds)
        The mean squared error on each fold's test rows.
    dual_gap_ : float
        The duality gap of the fit to all the rows: a bound on how far it is above the minimum.
    n_iter_ : int
        The Newton steps of that fit. A fit by coordinate descent counts as one.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import LassoCV
    >>> X, y = [[x, x % 2] for x in range(10)], [2 * x for x in range(10)]
    >>> model = LassoCV(alphas=[0.01, 10]).fit(X, y)
    >>> model.alpha_, model.coef_.round(2).tolist()
    (0.01, [2.0, 0.0])
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        keep_params(locals())

    @staticmethod
    def path(X: ArrayLike, y: ArrayLike, **settings: Any) -> tuple[Any, ...]:
        """Return the lasso's coefficients along a path of alphas, with no intercept.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        **settings : dict
            `alphas` is the alphas, or their count, by default 100. A count goes down to the
            fraction `eps`, by default 1e-3, of the least alpha that leaves no coefficient.
            `return_n_iter` asks for the iterations too. Others, such as `tol`, are the estimator's.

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
        return ElasticNet.path(X, y, l1_ratio=1.0, **settings)
