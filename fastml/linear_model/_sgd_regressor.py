"""Linear regression by stochastic gradient descent."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.estimator import keep_params, updates
from fastml._shared.single_output import SingleOutputRegressor
from fastml.linear_model._online import held_out_rows
from fastml.linear_model._sgd_base import MAX_SEED, SGD_STATE, BaseSGD
from fastml_kernels.sgd.fit import NO_ROWS, Model, regression_targets

REGRESSION_LOSSES = ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive")


class SGDRegressor(BaseSGD, SingleOutputRegressor):
    """A linear regressor that takes one gradient step for each row.

    It lowers ``mean(loss(y, w @ x + b)) + alpha * penalty(w)``. It suits streams of batches and
    very many rows, and needs columns of a similar scale.

    Parameters
    ----------
    loss : str, default="squared_error"
        Of the error r: "squared_error" is ``r**2 / 2``, which "huber" continues as a line beyond
        `epsilon`. "epsilon_insensitive" is ``max(0, abs(r) - epsilon)``, and
        "squared_epsilon_insensitive" is its square.
    penalty : {"l2", "l1", "elasticnet"} or None, default="l2"
        ``|w|**2 / 2``, ``sum(abs(w))``, which leaves many coefficients at zero, or a mixture.
    alpha : float, default=0.0001
        The strength of the penalty. It also sets the "optimal" learning rate.
    l1_ratio : float or None, default=0.15
        The L1 fraction of "elasticnet".
    fit_intercept : bool, default=True
        Whether b is learned.
    max_iter : int, default=1000
        The maximum number of epochs in `fit`.
    tol : float or None, default=1e-3
        The least fall of the objective that counts as progress. None makes all `max_iter` epochs.
    shuffle : bool, default=True
        Whether each epoch takes the rows in another random order, rather than as given.
    verbose : int, default=0
        1 shows a progress bar.
    epsilon : float, default=0.1
        The error at which "huber" turns linear, or up to which the insensitive losses are zero.
    random_state : int, RandomState or None, default=None
        Seeds the orders and the validation rows.
    learning_rate : str, default="invscaling"
        The rate of step t. "invscaling" is ``eta0 / t**power_t``, "constant" is `eta0`, and
        "optimal" is ``1 / (alpha * (alpha**-0.75 + t - 1))``. "adaptive" starts at `eta0`, and is
        divided by 5 whenever progress stops, down to 1e-6. "pa1" and "pa2", for
        "epsilon_insensitive", are the passive-aggressive rules, with `eta0` as their C.
    eta0 : float, default=0.01
        The first learning rate, unless that is "optimal".
    power_t : float, default=0.25
        The exponent of "invscaling".
    early_stopping : bool, default=False
        Whether progress is measured by R² on held-out rows, rather than by the objective.
    validation_fraction : float, default=0.1
        The fraction of rows that is then held out.
    n_iter_no_change : int, default=5
        The epochs in a row without progress that end the fit.
    warm_start : bool, default=False
        Whether `fit` starts from the last fit's coefficients.
    average : bool or int, default=False
        Whether the model is the mean over all the steps. A number is the first step to count.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        w: in float32 if X is.
    intercept_ : ndarray of shape (1,)
        b.
    n_iter_ : int
        The number of epochs.
    t_ : float
        1 more than `n_iter_` times the rows, added up over the calls of `partial_fit`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import SGDRegressor
    >>> model = SGDRegressor(eta0=0.5, tol=1e-6, random_state=0).fit([[-1], [0], [1]], [1, 3, 5])
    >>> model.coef_.round(2), model.intercept_.round(2)
    (array([2.]), array([3.]))
    """

    _rules: ClassVar = {**BaseSGD._rules, "loss": params.one_of(*REGRESSION_LOSSES)}
    _state: ClassVar = {**SingleOutputRegressor._state, **SGD_STATE}
    _passive_aggressive_loss = "epsilon_insensitive"

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: str = "invscaling",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _draw_seeds(self, n_problems: int) -> list[int]:
        random = check_random_state(self.random_state)
        seed = int(random.randint(MAX_SEED))
        random.randint(1, MAX_SEED)  # unused, but it leaves the generator where scikit-learn does
        return [seed]

    def _keep(self, models: list[Model], dtype: Any) -> None:
        super()._keep(models, dtype)
        self.coef_ = self.coef_[0]

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix of one row, which saves memory if it is mostly zeros."""
        self._require_fitted()
        self.coef_ = self.coef_.reshape(1, -1)
        return super().sparsify()

    def densify(self) -> Self:
        """Store `coef_` as a vector again."""
        super().densify()
        self.coef_ = self.coef_.reshape(-1)
        return self

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn dense or sparse rows, from zero or from given coefficients.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,)
            The targets.
        coef_init : array-like of shape (n_features,), default=None
            The coefficients to start from. None is zeros or, with `warm_start`, the fitted ones.
        intercept_init : array-like of shape (1,), default=None
            The intercept to start from, with the same default.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's step. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_combination()
        start = self._restart(coef_init, intercept_init)
        rows = self._training_rows(X)
        values, weights = self._targets(y, sample_weight, rows.shape[0])
        held_out = NO_ROWS
        if self.early_stopping:
            held_out = held_out_rows(self, values, weights, stratify=False)
        targets = [regression_targets(values, weights)]
        fits = self._learn(rows, targets, self._starts(1, *start), self.max_iter, held_out)
        self._warn_after_fit(fits)
        return self

    @updates
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over these rows, from the model so far. It takes no `early_stopping`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's step. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_combination(is_batch=True)
        rows = self._training_rows(X)
        targets = [regression_targets(*self._targets(y, sample_weight, rows.shape[0]))]
        self._learn(rows, targets, self._models_so_far(1), max_iter=1)
        return self
