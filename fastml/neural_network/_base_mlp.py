"""The base class of the two multi-layer perceptrons (MLPs)."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml._base.estimator import updates
from fastml._base.schema import Schema
from fastml._base.state import Array, Value
from fastml.neural_network._feedforward import FeedForwardNetwork, dense_layers
from fastml.neural_network._inputs import dtype_for
from fastml.neural_network._rules import (
    EARLY_STOPPING_RULES,
    LAYER_SIZES,
    POSITIVE,
    SOLVER_RULES,
    check_sizes,
)
from fastml.neural_network._targets import Targets
from fastml.neural_network._training import glorot_start, train
from fastml_kernels.neural.activations import ACTIVATIONS
from fastml_kernels.neural.backpropagation import Backpropagation
from fastml_kernels.neural.global_search import SEARCHES, search_weights
from fastml_kernels.neural.network import Network, build_network
from fastml_kernels.neural.training import TrainingSettings, TrainingState, initial_state
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress

PARAMETERS = """hidden_layer_sizes : sequence of int, default=(100,)
        The number of units in each hidden layer.
    activation : {"relu", "logistic", "tanh", "identity", "threshold"}, default="relu"
        The hidden units' activation function. "threshold" serves only `from_weights`.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        Adam, stochastic gradient descent with momentum, or L-BFGS on the full batch.
    alpha : float, default=0.0001
        The L2 penalty: ½·alpha times the sum of the squared weights is added to each mini-batch's
        summed loss.
    batch_size : int, "auto" or "full", default="auto"
        The size of a mini-batch. "auto" is 200. 1 is the textbook's standard backpropagation, and
        "full" its accumulated backpropagation.
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        The schedule of "sgd". "invscaling" is ``learning_rate_init / t_**power_t``. "adaptive"
        divides the learning rate by 5 whenever training stops improving.
    learning_rate_init : float, default=0.001
        The initial learning rate of "adam" and "sgd".
    power_t : float, default=0.5
        The exponent of "invscaling".
    max_iter : int, default=200
        The maximum number of epochs, or of iterations of "lbfgs".
    shuffle : bool, default=True
        Whether to shuffle the samples in each epoch.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights, the shuffling and the validation set.
    tol : float, default=1e-4
        The least change that counts as an improvement. "lbfgs" stops when no component of the
        gradient is larger.
    verbose : int, default=False
        1 shows a progress bar.
    warm_start : bool, default=False
        Whether `fit` resumes from the fitted weights, without restarts.
    momentum : float, default=0.9
        The momentum of "sgd".
    nesterovs_momentum : bool, default=True
        Whether that is Nesterov's.
    early_stopping : bool, default=False
        Whether to watch the score on a validation set in place of the training loss, and keep the
        weights of the best epoch.
    validation_fraction : float, default=0.1
        The fraction of the samples in that set.
    beta_1 : float, default=0.9
        The decay rate of Adam's first moment.
    beta_2 : float, default=0.999
        The decay rate of Adam's second moment.
    epsilon : float, default=1e-8
        The term that is added to Adam's denominator.
    n_iter_no_change : int, default=10
        Training stops after more than this many epochs in a row without an improvement.
    max_fun : int, default=15000
        The maximum number of loss evaluations of "lbfgs".
    n_init : int, default=1
        The number of random starts. That of the lowest loss, or the best validation score, is kept.
    search : {"annealing", "genetic"} or None, default=None
        Finds each start by simulated annealing or a genetic algorithm, on at most 1,000 samples.
    search_rounds : int, default=100
        The number of temperatures of annealing, or of generations of the genetic algorithm.
    search_size : int, default=30
        The number of trials at each temperature, or of individuals in each generation.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use."""
ATTRIBUTES = """coefs_ : list of ndarray
        Each layer's weights, of shape (n_inputs, n_units).
    intercepts_ : list of ndarray
        Each layer's intercepts, of shape (n_units,).
    loss_curve_ : list of float
        The training loss of each epoch.
    loss_ : float
        The training loss of the last epoch.
    best_loss_ : float or None
        The lowest training loss of any epoch. With early stopping, it is None.
    validation_scores_ : list of float or None
        With early stopping, each epoch's accuracy or R² on the validation set.
    best_validation_score_ : float or None
        With early stopping, the highest of those scores.
    n_iter_ : int
        The number of epochs in the last call.
    t_ : int
        The number of samples that "adam" or "sgd" has seen, over all epochs and calls.
    n_layers_ : int
        The number of layers, with those of the inputs and of the outputs.
    n_outputs_ : int
        The number of output units.
    out_activation_ : str
        The output layer's activation function.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any."""


def has_stochastic_solver(model: Any) -> bool:
    """Return True, or raise AttributeError if the solver has no `partial_fit`."""
    if model.solver == "lbfgs":
        raise AttributeError(
            "partial_fit is only available for stochastic optimizers. lbfgs is not stochastic."
        )
    return True


class BaseMLP(FeedForwardNetwork):
    """An MLP that `partial_fit` can resume, from the optimiser's `_moments` and `_optimizer_state`.

    The latter is the learning rate, the number of updates, and the epochs without an improvement.
    """

    _rules: ClassVar = {
        **SOLVER_RULES,
        **EARLY_STOPPING_RULES,
        "hidden_layer_sizes": LAYER_SIZES,
        "activation": params.one_of(*ACTIVATIONS),
        "batch_size": params.integer(1) | params.one_of("auto", "full"),
        "learning_rate": params.one_of("constant", "invscaling", "adaptive"),
        "power_t": params.real(0),
        "momentum": params.real(0, 1, "[]"),
        **dict.fromkeys(("shuffle", "warm_start", "nesterovs_momentum"), params.BOOLEAN),
        **dict.fromkeys(("beta_1", "beta_2"), params.real(0, 1)),
        "epsilon": POSITIVE,
        **dict.fromkeys(("max_fun", "n_init", "search_rounds"), params.integer(1)),
        "search": params.one_of(*SEARCHES) | params.NONE,
        "search_size": params.integer(2),
    }
    _state: ClassVar = {
        **FeedForwardNetwork._state,
        "out_activation_": Value(str),
        "t_": Value(int),
        "_solver": Value(str),
        "_optimizer_state": Array("f", ("pace",)),
        "_moments": Array("f", ("moments", "weights")),
    }
    _derived = ("n_layers_", "n_outputs_", "loss_", "best_loss_", "best_validation_score_")
    hidden_layer_sizes: Any
    activation: str
    solver: str
    warm_start: bool
    early_stopping: bool
    search: str | None
    search_rounds: int
    search_size: int
    n_init: int
    verbose: int
    t_: int
    _solver: str
    _optimizer_state: Floats
    _moments: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _targets(self, y: Any, n_samples: int, sample_weight: Any) -> Targets:
        """Set `out_activation_`, and return the targets."""
        raise NotImplementedError

    def _derive(self) -> None:
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, len(self.intercepts_[-1])
        self.loss_ = self.loss_curve_[-1] if self.loss_curve_ else None
        scores = self.validation_scores_
        self.best_loss_ = None if scores else min(self.loss_curve_, default=None)
        self.best_validation_score_ = max(scores) if scores else None

    def _verify(self) -> None:
        super()._verify()
        n_weights = sum(part.size for part in (*self.coefs_, *self.intercepts_))
        self._require(self._moments.shape in ((0, 0), (2, n_weights)), "moments")
        state = self._optimizer_state
        is_valid = len(state) == 3 and np.isfinite(state).all() and state.min() >= 0
        self._require(is_valid, "optimizer state")

    def _take_weights(self, coefs: Sequence[ArrayLike], intercepts: Sequence[ArrayLike]) -> None:
        params.check_params(type(self).__name__, self._rules, vars(self))
        self.coefs_ = [np.array(finite_matrix(W, "coefs"), float) for W in coefs]
        self.intercepts_ = [
            np.array(finite_matrix([b], "intercepts")[0], float) for b in intercepts
        ]
        if not len(coefs) == len(intercepts) > 0:
            raise ValueError("coefs and intercepts must have one item for each layer.")
        self._adopt(Schema(len(self.coefs_[0]), None, {}))
        self.hidden_layer_sizes = tuple(len(b) for b in self.intercepts_[:-1])
        self.loss_curve_, self.validation_scores_, self.n_iter_, self.t_ = [], None, 0, 0
        self._activation, self._solver = self.activation, "lbfgs"
        self._optimizer_state, self._moments = np.zeros(3), np.zeros((0, 0))
        self._verify()
        self._derive()

    def _new_state(
        self, random: np.random.Generator, trainable: Backpropagation, settings: TrainingSettings
    ) -> TrainingState:
        if self.search is None:
            return glorot_start(random, trainable, settings)
        n_rounds, n_trials = int(self.search_rounds), int(self.search_size)
        with progress(self.search, n_rounds, self.verbose, "round") as advance:
            weights = search_weights(
                trainable, settings.alpha, self.search, n_rounds, n_trials, random, advance
            )
        return initial_state(weights, settings)

    def _resumed_state(
        self, net: Network, dtype: Any, settings: TrainingSettings, keeps_optimizer: bool
    ) -> TrainingState:
        state = initial_state(net.pack(self.coefs_, self.intercepts_, dtype), settings)
        state.n_samples_seen, state.loss_curve = self.t_, list(self.loss_curve_)
        if self.early_stopping:
            state.validation_scores = list(self.validation_scores_ or ())
        if keeps_optimizer and self._solver == self.solver:
            state.moments[:, net.weight_mask()] = self._moments
            state.learning_rate, n_updates, n_epochs_no_change = self._optimizer_state
            state.n_updates, state.n_epochs_no_change = int(n_updates), int(n_epochs_no_change)
        return state

    def _fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any, is_partial: bool) -> Self:
        if self.activation == "threshold":
            raise ValueError("Threshold units have no gradient to learn by. Use from_weights.")
        hidden_sizes = check_sizes(self.hidden_layer_sizes, "hidden_layer_sizes")
        is_resumed = hasattr(self, "coefs_")
        rows = self._check_X(X) if is_resumed else self._checked(self._learn_columns(X))
        targets = self._targets(y, rows.shape[0], sample_weight)
        sizes = [*hidden_sizes, targets.n_outputs]
        if is_resumed and (fitted_sizes := [len(b) for b in self.intercepts_]) != sizes:
            raise ValueError(f"The fitted layers have {fitted_sizes} units, not {sizes}.")
        *hidden_layers, output_layer = dense_layers(sizes, self.activation)
        layers = *hidden_layers, output_layer._replace(activation=targets.activation)
        net = build_network((1, 1, rows.shape[1]), layers, targets.loss, sparse.issparse(rows))
        dtype = dtype_for(rows, self.coefs_[0]) if is_resumed else dtype_for(rows)

        def resume(_: Any, __: Any, settings: TrainingSettings) -> TrainingState:
            return self._resumed_state(net, dtype, settings, keeps_optimizer=is_partial)

        initialise = resume if is_resumed else self._new_state
        n_init = 1 if is_resumed or is_partial else int(self.n_init)
        state = train(self, net, rows, dtype, targets, initialise, n_init, is_partial)
        self._set_weights(net, state)
        self._activation, self._solver, self.t_ = self.activation, self.solver, state.n_samples_seen
        self._optimizer_state = np.array(
            [state.learning_rate, state.n_updates, state.n_epochs_no_change]
        )
        has_moments = len(state.moments) > 0
        self._moments = state.moments[:, net.weight_mask()] if has_moments else np.zeros((0, 0))
        return self

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train by backpropagation, until the loss or the validation score stops improving.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite numbers, which should be scaled. On float32, the network trains in float32.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            For a classifier, the labels, or a column of 0 and 1 for each label. For a regressor,
            the targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        """
        if not self.warm_start:
            self._forget()
        return self._fit(X, y, sample_weight, is_partial=False)
