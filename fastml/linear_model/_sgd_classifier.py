"""Linear classification by stochastic gradient descent."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from fastml._base import params
from fastml._base.classes import (
    CLASS_WEIGHT,
    announced_classes,
    batch_labels,
    require_two,
    weighted_labels,
)
from fastml._base.estimator import keep_params, updates
from fastml._shared.linear import LinearClassifier, require_memory_for_classes
from fastml.linear_model._online import held_out_rows
from fastml.linear_model._sgd_base import MAX_SEED, SGD_STATE, BaseSGD
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.sgd.fit import NO_ROWS, class_targets
from fastml_kernels.sgd.rule import losses

# The bytes of each coefficient during a fit: its start, its steps, its sums and its result.
BYTES_PER_COEFFICIENT = 40


def _has_probabilities(model: "SGDClassifier") -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(
            f"probability estimates are not available for loss={model.loss!r}. "
            "Use 'log_loss' or 'modified_huber', or CalibratedClassifierCV."
        )
    return True


def _binary_seed(random: np.random.RandomState) -> int:
    """Return the second draw. scikit-learn makes no use of its first."""
    random.randint(1, MAX_SEED)
    return int(random.randint(MAX_SEED))


class SGDClassifier(BaseSGD, LinearClassifier):
    """A linear classifier that takes one gradient step for each row.

    It lowers ``mean(loss(y, w @ x + b)) + alpha * penalty(w)``, for each class against the rest.
    It suits streams of batches and very many rows, and needs columns of a similar scale. `fit`
    leaves out a class with no weight.

    Parameters
    ----------
    loss : str, default="hinge"
        "hinge" gives a linear SVM, "log_loss" logistic regression and "perceptron" the perceptron.
        "squared_hinge" is the hinge's square, which "modified_huber" continues as a line below a
        margin of -1. The regression losses "squared_error", "huber", "epsilon_insensitive" and
        "squared_epsilon_insensitive" take the classes as -1 and 1.
    penalty : {"l2", "l1", "elasticnet"} or None, default="l2"
        ``|w|**2 / 2``, ``sum(abs(w))``, which leaves many coefficients at zero, or a mixture.
    alpha : float, default=0.0001
        The strength of the penalty. It also sets the "optimal" learning rate.
    l1_ratio : float or None, default=0.15
        The L1 fraction of "elasticnet".
    fit_intercept : bool, default=True
        Whether b is learned. On sparse rows, it learns at a hundredth of the rate.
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
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    random_state : int, RandomState or None, default=None
        Seeds the orders and the validation rows.
    learning_rate : str, default="optimal"
        The rate of step t. "optimal" is ``1 / (alpha * (alpha**-0.75 + t - 1))``, "constant" is
        `eta0`, and "invscaling" is ``eta0 / t**power_t``. "adaptive" starts at `eta0`, and is
        divided by 5 whenever progress stops, down to 1e-6. "pa1" and "pa2", for the hinge, are
        the passive-aggressive rules, with `eta0` as their C.
    eta0 : float, default=0.01
        The first learning rate, unless that is "optimal".
    power_t : float, default=0.5
        The exponent of "invscaling".
    early_stopping : bool, default=False
        Whether progress is measured by the accuracy on held-out rows, rather than by the objective.
    validation_fraction : float, default=0.1
        The fraction of rows that is then held out.
    n_iter_no_change : int, default=5
        The epochs in a row without progress that end the fit.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the steps of each class's rows.
    warm_start : bool, default=False
        Whether `fit` starts from the last fit's coefficients.
    average : bool or int, default=False
        Whether the model is the mean over all the steps. A number is the first step to count.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        Each w: in float32 if X is.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Each b.
    n_iter_ : int
        The largest number of epochs that a class took.
    t_ : float
        1 more than `n_iter_` times the rows, added up over the calls of `partial_fit`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import SGDClassifier
    >>> model = SGDClassifier("log_loss", alpha=0.1, random_state=0)
    >>> for batch in [[-2, 1], [2, 1]], [[-1, -1], [1, -1]]:
    ...     _ = model.partial_fit(batch, ["no", "yes"], classes=["no", "yes"])
    >>> model.predict([[3, 0]]).tolist(), model.t_
    (['yes'], 5.0)
    """

    _rules: ClassVar = {
        **BaseSGD._rules,
        "loss": params.one_of(*losses(0.0)),
        "class_weight": CLASS_WEIGHT,
    }
    _state: ClassVar = {**LinearClassifier._state, **SGD_STATE}
    _passive_aggressive_loss = "hinge"
    # Every row moves the intercept, and few move any one coefficient. At the large first rates of
    # "optimal", its swings would drown the words of a text.
    _sparse_intercept_rate = 0.01

    class_weight: Any

    def __init__(
        self,
        loss: str = "hinge",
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
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "optimal",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        average: bool | int = False,
    ) -> None:
        keep_params(locals())

    def _draw_seeds(self, n_problems: int) -> list[int]:
        random = check_random_state(self.random_state)
        if n_problems == 1:
            return [_binary_seed(random)]
        seeds, of_class = [], np.random.RandomState(0)
        for seed in random.randint(MAX_SEED, size=n_problems).tolist():
            of_class.seed(seed)  # many times quicker than a new generator
            seeds.append(_binary_seed(of_class))
        return seeds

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
        self._check_combination()
        start = self._restart(coef_init, intercept_init)
        rows = self._training_rows(X)
        n_samples, n_features = rows.shape
        self.classes_, labels = weighted_labels(self, y, n_samples, sample_weight)
        n_classes = len(self.classes_)
        require_memory_for_classes(n_classes, n_samples, BYTES_PER_COEFFICIENT * n_features)
        held_out = NO_ROWS
        if self.early_stopping:
            held_out = held_out_rows(self, labels.codes, labels.weights, stratify=True)
        starts = self._starts(self._n_outputs, *start)
        fits = self._learn(rows, class_targets(labels), starts, self.max_iter, held_out)
        self._warn_after_fit(fits)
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
        self._check_combination(is_batch=True)
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit: a batch can't tell how "
                "common the classes are. Give a dict, such as compute_class_weight's weights."
            )
        self.classes_ = announced_classes(self, classes)
        require_two(self.classes_)
        rows = self._training_rows(X)
        n_bytes = BYTES_PER_COEFFICIENT * self._n_outputs * rows.shape[1]
        require_memory(n_bytes, f"Fitting {len(self.classes_):,} classes")
        targets = class_targets(batch_labels(self, y, rows.shape[0], sample_weight))
        self._learn(rows, targets, self._models_so_far(self._n_outputs), max_iter=1)
        return self

    def _outputs_of_classes(self, X: ArrayLike) -> Floats:
        outputs = self.decision_function(X)
        return np.column_stack([-outputs, outputs]) if outputs.ndim == 1 else outputs

    @available_if(_has_probabilities)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability against the rest, scaled so that they add up to 1.

        It is the sigmoid of the output for "log_loss", and ``(clip(output, -1, 1) + 1) / 2`` for
        "modified_huber". If those are all zero, the classes are equally probable.
        """
        outputs = self._outputs_of_classes(X)
        if self.loss == "log_loss":
            if outputs.shape[1] == 2:
                return special.expit(outputs)
            return special.softmax(special.log_expit(outputs), axis=1)
        weights = outputs.clip(-1, 1) + 1
        weights[~weights.any(axis=1)] = 1
        return weights / weights.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`. For "log_loss" it is always finite."""
        if self.loss == "log_loss":
            return special.log_softmax(special.log_expit(self._outputs_of_classes(X)), axis=1)
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
