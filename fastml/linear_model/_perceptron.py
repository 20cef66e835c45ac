"""The perceptron, in its primal form."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.classes import (
    CLASS_WEIGHT,
    announced_classes,
    batch_labels,
    require_two,
    weighted_labels,
)
from fastml._base.estimator import keep_params, updates
from fastml._base.state import Value
from fastml._shared.linear import (
    LinearClassifier,
    Sparsifiable,
    require_memory_for_classes,
    warn_unconverged,
)
from fastml.linear_model._online import ONLINE_RULES, checked_start, held_out_rows, penalty_of
from fastml_kernels.data.labels import Labels
from fastml_kernels.linear.perceptron import PerceptronRule, fit_perceptron
from fastml_kernels.optimize.epochs import EpochSchedule, OnlineResult
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory

UNSEPARATED = (
    "The perceptron still misclassifies training rows after {} passes. They may not be separable."
)


class Perceptron(Sparsifiable, LinearClassifier):
    """Rosenblatt's perceptron: each row with ``y * (w @ x + b) <= 0`` moves w and b its way.

    Each class is learned against the rest. `fit` leaves out a class with no weight, and warns if it
    ends with a training row on the wrong side.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, default=None
        What shrinks w after every row.
    alpha : float, default=0.0001
        The strength of the penalty.
    l1_ratio : float, default=0.15
        The L1 fraction of "elasticnet".
    fit_intercept : bool, default=True
        Whether b is learned.
    max_iter : int, default=1000
        The maximum number of epochs in `fit`.
    tol : float or None, default=1e-3
        The least fall of the mean loss that counts as progress. None makes all `max_iter` epochs.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new random order, rather than as given.
    verbose : int, default=0
        1 shows a progress bar.
    eta0 : float, default=1.0
        The learning rate.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    random_state : int, RandomState or None, default=0
        Seeds the orders and the validation rows.
    early_stopping : bool, default=False
        Whether progress is measured by the accuracy on held-out rows, rather than by the loss.
    validation_fraction : float, default=0.1
        The fraction of rows that is then held out.
    n_iter_no_change : int, default=5
        The epochs in a row without progress that end the fit.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the learning rate for each class's rows.
    warm_start : bool, default=False
        Whether `fit` starts from the last fit's coefficients.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        Each w: in float32 if X is.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Each b.
    n_updates_ : int
        The mistakes that changed the coefficients, over all classes and calls of `partial_fit`.
    n_iter_ : int
        The largest number of epochs that a class took.
    t_ : float
        1 more than the rows visited.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import Perceptron
    >>> model = Perceptron(shuffle=False).fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> model.coef_, model.intercept_, model.n_updates_
    (array([[1., 1.]]), array([-3.]), 7)
    """

    _rules: ClassVar = {**ONLINE_RULES, "class_weight": CLASS_WEIGHT}
    _state: ClassVar = {**LinearClassifier._state, "n_updates_": Value(int), "t_": Value(float)}

    n_updates_: int
    t_: float
    penalty: str | None
    alpha: float
    l1_ratio: float
    fit_intercept: bool
    max_iter: int
    tol: float | None
    shuffle: bool
    verbose: int
    eta0: float
    random_state: Any
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    class_weight: Any
    warm_start: bool

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: Any = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
    ) -> None:
        keep_params(locals())

    def _starts(self, n_problems: int, coef: Any, intercept: Any) -> Floats:
        coef = checked_start(coef, "coef_init", (n_problems, self.n_features_in_))
        return np.column_stack([coef, checked_start(intercept, "intercept_init", (n_problems,))])

    def _rule(self) -> PerceptronRule:
        penalty = penalty_of(self.penalty, self.alpha, self.l1_ratio)
        return PerceptronRule(
            learning_rate=float(self.eta0),
            intercept_rate=float(self.eta0) if self.fit_intercept else 0.0,
            l2=penalty.l2,
            l1=penalty.l1,
        )

    def _learn(
        self, X: Matrix, labels: Labels, starts: Floats, max_iter: int, held_out: Ints | None = None
    ) -> OnlineResult:
        # Each call of `partial_fit` goes on to other orders.
        seed = params.draw_seed(self.random_state) + int(self.t_) - 1 if self.shuffle else None
        schedule = EpochSchedule(max_iter, tol=self.tol, patience=self.n_iter_no_change, seed=seed)
        found = fit_perceptron(
            X, labels, starts, self._rule(), schedule, held_out, self.n_jobs, self.verbose
        )
        is_float32 = X.dtype.type is np.float32 and np.abs(found.params).max() < np.finfo("f").max
        self._set_coefficients(found.params, np.float32 if is_float32 else np.float64)
        self.n_iter_ = found.n_iter
        self.n_updates_ += found.n_updates
        self.t_ += found.n_iter * X.shape[0]
        return found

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
            The labels.
        coef_init : array-like of shape (1, n_features) or (n_classes, n_features), default=None
            The coefficients to start from. None is zeros or, with `warm_start`, the fitted ones.
        intercept_init : array-like of shape (1,) or (n_classes,), default=None
            The intercept to start from, with the same default.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's step. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self.__sklearn_is_fitted__() and self.warm_start:
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        self._forget()
        rows = self._checked(self._learn_columns(X))
        self.classes_, labels = weighted_labels(self, y, rows.shape[0], sample_weight)
        require_memory_for_classes(len(self.classes_), rows.shape[0], 32 * rows.shape[1])
        self.n_updates_, self.t_ = 0, 1.0
        held_out = None
        if self.early_stopping:
            held_out = held_out_rows(self, labels.codes, labels.weights, stratify=True)
        starts = self._starts(len(labels.positives), coef_init, intercept_init)
        if not self._learn(rows, labels, starts, self.max_iter, held_out).converged:
            problem = (
                UNSEPARATED
                if held_out is None
                else "The validation score still rose after {} passes."
            )
            advice = (
                "Raise max_iter."
                if self.n_iter_ == self.max_iter
                else "tol=None goes on to max_iter."
            )
            warn_unconverged(f"{problem.format(self.n_iter_)} {advice}")
        return self

    @updates
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over these rows, from the model so far.

        It takes neither `early_stopping` nor ``class_weight="balanced"``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,)
            The labels.
        classes : array-like of shape (n_classes,), default=None
            All the labels that will come. The first call needs them.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's step. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self.early_stopping or self.class_weight == "balanced":
            raise ValueError(
                "partial_fit needs early_stopping=False, and class_weight other than 'balanced': "
                "a batch can't tell how common the classes are. Give the weights as a dict."
            )
        start: tuple[Any, Any]
        self.classes_ = announced_classes(self, classes)
        require_two(self.classes_)
        if self.__sklearn_is_fitted__():
            rows, start = self._conform(X), (self.coef_, self.intercept_)
        else:
            rows, start = self._learn_columns(X), (None, None)
            self.n_updates_, self.t_ = 0, 1.0
        # A batch may be small beside the classes, so it says nothing of ids.
        require_memory(
            32 * len(self.classes_) * rows.shape[1], f"Fitting {len(self.classes_):,} classes"
        )
        labels = batch_labels(self, y, rows.shape[0], sample_weight)
        self._learn(self._checked(rows), labels, self._starts(len(labels.positives), *start), 1)
        return self
