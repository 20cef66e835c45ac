"""Ridge regression, with the penalty chosen by cross-validation."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from fastml import model_selection
from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml._base.folds import CV
from fastml._base.state import Array, Maybe, Numbers
from fastml._shared.centring import centred
from fastml.linear_model._cross_validated import SCORING, checked_grid, is_routing, routed
from fastml.linear_model._least_squares import Ridge
from fastml.linear_model._regressor import LinearRegressor
from fastml_kernels.linear.leave_one_out import leave_one_out
from fastml_kernels.runtime.arrays import Floats


class _Predictions(RegressorMixin, BaseEstimator):
    """Hands a scorer the predictions that it is given in place of X."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions

    decision_function = predict


class RidgeCV(MultiOutputMixin, LinearRegressor):
    """Ridge regression, with the alpha that predicts held-out rows best.

    It minimises the squared errors plus ``alpha * sum(coef_**2)``, on columns of any units. By
    default it leaves out each row in turn, for about the cost of a few fits.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default=(0.1, 1.0, 10.0)
        The alphas to try. Without `cv` they must be above zero.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    scoring : str or callable, default=None
        The scorer. None is the negated mean squared error or, with `cv`, R².
    cv : int, splitter or iterable, default=None
        The folds. None leaves out one row at a time.
    gcv_mode : {"auto", "svd", "eigen"} or None, default=None
        A hint to scikit-learn's solver, which is checked and has no effect.
    store_cv_results : bool, default=False
        Keep `cv_results_`. It needs ``cv=None``.
    alpha_per_target : bool, default=False
        Choose an alpha for each target. It needs ``cv=None``.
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
    alpha_ : float or ndarray of shape (n_targets,)
        The chosen alpha, the first of equals.
    best_score_ : float or ndarray of shape (n_targets,)
        Its score.
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        Each left-out row's weighted squared error or, with `scoring`, its prediction.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import RidgeCV
    >>> model = RidgeCV(alphas=[0.01, 1, 100]).fit([[0], [1], [2], [3], [4]], [0, 2, 1, 4, 3])
    >>> model.alpha_, model.coef_.round(3).tolist()
    (1.0, [0.727])
    """

    _rules: ClassVar = {
        **LinearRegressor._rules,
        **dict.fromkeys(("store_cv_results", "alpha_per_target"), params.BOOLEAN),
        "alphas": params.ARRAY | params.real(0, ends="()"),
        "scoring": SCORING,
        "cv": CV | params.NONE,
        "gcv_mode": params.one_of("auto", "svd", "eigen") | params.NONE,
    }
    _state: ClassVar = {
        **LinearRegressor._state,
        "alpha_": Numbers(),
        "best_score_": Numbers(),
        "cv_results_": Maybe(Array("f", None)),
    }
    alphas: Any
    scoring: Any
    cv: Any
    store_cv_results: bool
    alpha_per_target: bool
    alpha_: Any
    best_score_: Any

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _scorer(self) -> Any:
        if self.scoring is None and is_routing():
            return get_scorer("r2").set_score_request(sample_weight=True)
        return check_scoring(self, self.scoring)

    def _scores(self, results: Floats, y: Floats, score_params: dict[str, Any]) -> Floats:
        """Return the score of one alpha's `cv_results_`, or that of each target."""
        is_per_target = self.alpha_per_target and y.ndim == 2
        if self.scoring is None:
            return -np.atleast_1d(results.mean(axis=0 if is_per_target else None))
        scorer = self._scorer()
        pairs = zip(results.T, y.T, strict=True) if is_per_target else [(results, y)]
        return np.array([scorer(_Predictions(), *pair, **score_params) for pair in pairs], float)

    def _leave_one_out(self, X: Any, y: Any, sample_weight: Any, score_params: Any) -> None:
        alphas = checked_grid(self, "alphas", self.alphas, params.real(0, ends="()"))
        matrix = self._learn_columns(X)
        targets, weights = self._targets(y, sample_weight, matrix.shape[0])
        Y = targets.reshape(len(targets), -1)
        scores = np.empty((len(alphas), Y.shape[1] if self.alpha_per_target else 1))
        if self.store_cv_results:
            self.cv_results_ = np.empty((*targets.shape, len(alphas)))
        # The squared errors of tiny targets would all underflow, so they are compared scaled up.
        exponent = min(0, int(np.frexp(np.abs(Y).max())[1])) if self.scoring is None else 0
        with centred(self, matrix, Y, weights, self.fit_intercept) as rows:
            regressions = leave_one_out(matrix, rows)
            for position, residuals in regressions.residuals(alphas):
                if exponent:
                    residuals = np.ldexp(residuals, -exponent)
                if self.scoring is not None:
                    results = Y - residuals
                elif weights is None:
                    results = residuals**2
                else:
                    results = weights[:, None] * residuals * residuals
                results = results.reshape(targets.shape)
                scores[position] = self._scores(results, targets, score_params)
                if self.store_cv_results:
                    self.cv_results_[..., position] = np.ldexp(results, 2 * exponent)
            best = np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)
            coef = np.empty((matrix.shape[1], Y.shape[1]))
            for position in set(best.tolist()):
                is_chosen = np.resize(best == position, Y.shape[1])
                coef[:, is_chosen] = regressions.coef(alphas[position])[:, is_chosen]
            self._set_coefficients(rows, coef, targets, flattens=True)
        self.alpha_ = alphas[best]
        self.best_score_ = np.ldexp(scores[best, np.arange(len(best))], 2 * exponent)
        if len(best) == 1:
            self.alpha_, self.best_score_ = self.alpha_.item(), self.best_score_.item()

    def _search(self, X: Any, y: Any, metadata: dict[str, Any]) -> None:
        for name in ("store_cv_results", "alpha_per_target"):
            if getattr(self, name):
                raise ValueError(f"cv!=None and {name}=True are incompatible. Leave cv at None.")
        grid = {"alpha": checked_grid(self, "alphas", self.alphas, params.real(0)).tolist()}
        ridge = Ridge(fit_intercept=self.fit_intercept, n_jobs=self.n_jobs)
        if is_routing():
            ridge.set_fit_request(sample_weight=True)
        search = model_selection.GridSearchCV(
            ridge,
            grid,
            scoring=self._scorer() if is_routing() else self.scoring,
            cv=self.cv,
            n_jobs=self.n_jobs,
            verbose=int(self.verbose),
            error_score="raise",
        ).fit(X, y, **metadata)
        best = search.best_estimator_
        self._adopt(best._schema)
        self.coef_, self.intercept_ = best.coef_, best.intercept_
        self.alpha_, self.best_score_ = best.alpha, float(search.best_score_)

    @fits
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Choose alpha, and fit all the rows with it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's squared error, in the fits and in the scores. None is 1 for every
            row.
        **params : dict
            With metadata routing on, arguments for the splitter and the scorer.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        score_params = routed(self, "fit", sample_weight, params).scorer.score
        if self.cv is None:
            self._leave_one_out(X, y, sample_weight, score_params)
        elif sample_weight is None:
            self._search(X, y, params)
        else:
            self._search(X, y, {"sample_weight": sample_weight, **params})
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of metadata, to `fit` itself, the scorer and the splitter."""
        to_score = MethodMapping().add(caller="fit", callee="score")
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(scorer=self._scorer(), method_mapping=to_score)
        return router.add(splitter=self.cv, method_mapping=to_split)
