"""Linear support vector regression, for many rows."""

from typing import Any, ClassVar

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.estimator import keep_params
from fastml._shared.single_output import SingleOutputRegressor
from fastml.svm._linear_path import FollowsC
from fastml_kernels.linear.newton_sequence import Optima, Optimum
from fastml_kernels.linear.problem import FREE_INTERCEPT
from fastml_kernels.linear.svr import LinearSVRSettings, fit_linear_svr


class LinearSVR(FollowsC, SingleOutputRegressor):
    """A linear support vector regressor, in time that grows with the rows alone.

    It minimises ``(|w|**2 + b**2) / 2 + C * sum(loss(w @ x + b - y))`` by Newton's method, so the
    columns may have any units. With the default loss, targets in large units need a large C.

    Parameters
    ----------
    epsilon : float, default=0.0
        The error that costs nothing, in the units of y.
    tol : float, default=1e-4
        For the plain loss, the duality gap that may be left, as a fraction of the objective. For
        the squared loss, the fraction of the first gradient. Coordinate descent also stops once no
        KKT condition is violated by this fraction of the spread of y.
    C : float, default=1.0
        The weight of the loss against the penalty: the inverse of the regularisation strength.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        ``max(0, abs(error) - epsilon)``, or its square.
    fit_intercept : bool, default=True
        Whether there is a b.
    intercept_scaling : float, default=1.0
        b is the coefficient of a column of this value, and is penalised with the rest. A larger
        value frees b.
    dual : "auto" or bool, default="auto"
        Whether data with very many columns first tries coordinate descent on the dual. The optimum
        is the same. "auto" does so for the plain loss, and with more columns than rows.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows in coordinate descent.
    max_iter : int, default=1000
        The maximum number of Newton steps and passes of coordinate descent.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        w.
    intercept_ : ndarray of shape (1,)
        b.
    n_iter_ : int
        The number of iterations.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    One outlying target does not move the line.

    >>> from fastml.svm import LinearSVR
    >>> model = LinearSVR(C=100).fit([[0], [1], [2], [3], [4]], [1, 3, 500, 7, 9])
    >>> model.coef_.round(3), model.intercept_.round(3)
    (array([2.]), array([1.]))
    """

    _rules: ClassVar = {
        "epsilon": params.real(0),
        "tol": params.real(0, ends="()"),
        "C": params.real(0, ends="()"),
        "loss": params.one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
        "fit_intercept": params.BOOLEAN,
        "intercept_scaling": params.real(0, ends="()"),
        "dual": params.one_of("auto") | params.BOOLEAN,
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
        "max_iter": params.integer(0),
        "n_jobs": params.N_JOBS,
    }

    epsilon: float
    tol: float
    loss: str
    fit_intercept: bool
    intercept_scaling: float
    dual: bool | str
    verbose: int
    random_state: Any

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _solve(self, X: Any, y: Any, sample_weight: Any, optima: Optima | None) -> bool:
        rows = self._learn_columns(X)
        check_products(max_abs := check_finite(rows, self._schema, self.n_jobs))
        values, weights = self._targets(y, sample_weight, rows.shape[0])
        intercept_scale = min(self.intercept_scaling, FREE_INTERCEPT) if self.fit_intercept else 0
        settings = LinearSVRSettings(
            C=float(self.C),
            epsilon=float(self.epsilon),
            is_squared=self.loss == "squared_epsilon_insensitive",
            intercept_scale=float(intercept_scale),
            dual=self.dual,
            tol=float(self.tol),
            max_iter=int(self.max_iter),
            seed=params.draw_seed(self.random_state),
        )
        optimum = None if optima is None else optima.setdefault(0, Optimum())
        found = fit_linear_svr(
            rows, values, weights, settings, self.n_jobs, self.verbose, optimum, max_abs
        )
        self.coef_, self.intercept_ = found.params[0, :-1].copy(), found.params[0, -1:].copy()
        self.n_iter_ = found.n_iter
        return found.converged
