"""Elman's recurrent network."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils.metaestimators import available_if

import fastml
from fastml._base import params
from fastml._base.checks import check_lengths
from fastml._base.classes import CLASSES
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Maybe, Value
from fastml.neural_network._feedforward import check_outputs_finite, dense_layers
from fastml.neural_network._inputs import check_dense_finite
from fastml.neural_network._rules import SOLVER_RULES
from fastml.neural_network._targets import Targets, class_targets, standardised_targets
from fastml.neural_network._training import TRAINING_HISTORY, settings_of, train_with_restarts
from fastml_kernels.neural.network import Network, build_network, dataset_of
from fastml_kernels.neural.output_loss import SOFTMAX_LOSS, SQUARED_LOSS
from fastml_kernels.neural.recurrent import TruncatedBptt, sequence_outputs
from fastml_kernels.neural.scaling import fit_standardise, standardise
from fastml_kernels.neural.training import initial_state
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

_ACTIVATION = params.one_of("tanh", "logistic", "relu")


class ElmanNetwork(Estimator):
    """Elman's recurrent network: a hidden layer reads each step's row and its own last state.

    The sequences lie end to end in X. y has a class or values for each step, or for each sequence,
    whose last step then gives them. Features and target values are standardised.

    Parameters
    ----------
    n_hidden : int, default=32
        The number of hidden units.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" is regression if y holds floats.
    activation : {"tanh", "logistic", "relu"}, default="tanh"
        The hidden units' activation function.
    truncation : int, default=32
        The window of truncated backpropagation through time, and so the steps between updates. No
        gradient flows further back, but the hidden state carries on.
    batch_size : int, default=16
        The number of sequences in a mini-batch.
    max_gradient_norm : float, default=5.0
        Gradient clipping: a gradient of greater norm is scaled down to this.
    solver : {"adam", "sgd"}, default="adam"
        Adam, or stochastic gradient descent with momentum.
    alpha : float, default=0.0001
        The L2 penalty: ½·alpha times the sum of the squared weights is added to each mini-batch's
        summed loss.
    learning_rate_init : float, default=0.005
        The learning rate.
    max_iter : int, default=200
        The maximum number of epochs.
    tol : float, default=1e-4
        The least fall of the loss that counts as an improvement.
    n_iter_no_change : int, default=10
        Training stops after more than this many epochs in a row without an improvement.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights and the shuffling of the sequences.
    n_jobs : int, default=None
        The number of threads for prediction. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        What is subtracted from each feature: its mean, without outliers.
    scale_ : ndarray of shape (n_features,)
        What each is then divided by: its standard deviation, without outliers.
    input_coef_ : ndarray of shape (n_features, n_hidden)
        The hidden layer's weights on the standardised features.
    recurrent_coef_ : ndarray of shape (n_hidden, n_hidden)
        Its weights on its own last state.
    hidden_intercept_ : ndarray of shape (n_hidden,)
        Its intercepts.
    output_coef_ : ndarray of shape (n_hidden, n_outputs)
        The output layer's weights.
    output_intercept_ : ndarray of shape (n_outputs,)
        The output layer's intercepts.
    loss_curve_ : list of float
        The training loss of each epoch.
    n_iter_ : int
        The number of epochs.
    classes_ : ndarray of shape (n_classes,)
        In classification, the sorted labels.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.neural_network import ElmanNetwork
    >>> X = np.random.default_rng(0).integers(2, size=(2000, 1))
    >>> model = ElmanNetwork(8, random_state=0).fit(X, np.append(0, X[:-1]))
    >>> model.predict([[1], [0], [1], [1], [0]])[1:].tolist()
    [1, 0, 1, 1]
    """

    _is_row_wise = False
    _rules: ClassVar = {
        **SOLVER_RULES,
        **dict.fromkeys(("n_hidden", "truncation"), params.integer(1)),
        "task": params.one_of("auto", "classification", "regression"),
        "activation": _ACTIVATION,
        "max_gradient_norm": params.real(0, ends="(]"),
        "solver": params.one_of("adam", "sgd"),
    }
    _state: ClassVar = {
        "classes_": Maybe(CLASSES),
        **dict.fromkeys(("mean_", "scale_"), Array("f", ("columns",))),
        "input_coef_": Array("f", ("columns", "hidden")),
        "recurrent_coef_": Array("f", ("hidden", "hidden")),
        "hidden_intercept_": Array("f", ("hidden",)),
        "output_coef_": Array("f", ("hidden", "outputs")),
        "output_intercept_": Array("f", ("outputs",)),
        "_activation": Value(str),
        "_is_per_sequence": Value(bool),
        **TRAINING_HISTORY,
    }
    n_hidden: int
    task: str
    activation: str
    truncation: int
    batch_size: int
    max_gradient_norm: float
    random_state: Any
    classes_: np.ndarray
    output_coef_: Floats
    output_intercept_: Floats
    _activation: str

    def __init__(
        self,
        n_hidden: int = 32,
        *,
        task: str = "auto",
        activation: str = "tanh",
        truncation: int = 32,
        batch_size: int = 16,
        max_gradient_norm: float = 5.0,
        solver: str = "adam",
        alpha: float = 0.0001,
        learning_rate_init: float = 0.005,
        max_iter: int = 200,
        tol: float = 1e-4,
        n_iter_no_change: int = 10,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _has_classes(self) -> bool:
        if self.__sklearn_is_fitted__():
            return hasattr(self, "classes_")
        return self.task != "regression"

    def _verify(self) -> None:
        self._require(
            _ACTIVATION.accepts(self._activation) and self.output_coef_.size, "activation"
        )
        if self._has_classes():
            self._require(len(self.classes_) == len(self.output_intercept_), "classes_")

    def _network(self, n_hidden: int, n_outputs: int) -> Network:
        layers = dense_layers([n_hidden, n_outputs], self._activation)
        loss = SOFTMAX_LOSS if self._has_classes() else SQUARED_LOSS
        return build_network((1, 1, self.n_features_in_ + n_hidden), layers, loss)

    def _targets(self, y: Any, n_samples: int, sample_weight: Any) -> tuple[Targets, Any, Any]:
        """Return the targets, and the mean and the scale that they had."""
        is_float = np.asarray(y).dtype.kind == "f"
        if self.task == "regression" or (self.task == "auto" and is_float):
            return standardised_targets(y, n_samples, sample_weight, "ElmanNetwork")
        self.classes_, targets = class_targets(y, n_samples, sample_weight, "ElmanNetwork")
        return targets._replace(n_outputs=len(self.classes_), loss=SOFTMAX_LOSS), 0, 1

    def _last_steps(self, lengths: Ints) -> Ints:
        if not lengths.all():
            raise ValueError(
                f"Sequence {lengths.argmin()} is empty, so it has no last step to predict from."
            )
        return lengths.cumsum() - 1

    @fits
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        lengths: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train by truncated backpropagation through time.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_features)
            The sequences, end to end, as dense and finite numbers.
        y : array-like of shape (n_targets,) or (n_targets, n_outputs)
            A label or values for each step, or for each sequence.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps in each sequence. None is one sequence.
        sample_weight : array-like of shape (n_targets,), default=None
            The weight of each target. One of weight zero is ignored.
        """
        rows = check_dense_finite(self, self._learn_columns(X))
        sizes, self._activation = check_lengths(lengths, len(rows)), self.activation
        n_targets = len(np.atleast_1d(y))
        self._is_per_sequence = n_targets == len(sizes) and n_targets != len(rows)
        target_rows = self._last_steps(sizes) if self._is_per_sequence else np.arange(len(rows))
        targets, mean, scale = self._targets(y, len(target_rows), sample_weight)
        weighted_targets = np.zeros((len(rows), targets.Y.shape[1] + 1))
        weighted_targets[target_rows], mean_weight = targets.with_weights(float)
        inputs, self.mean_, self.scale_ = fit_standardise(rows, rows.shape[1], float)

        net = self._network(int(self.n_hidden), targets.n_outputs)
        settings, seed = settings_of(self, mean_weight), params.draw_seed(self.random_state)
        start = initial_state(net.glorot_weights(stream(seed, 0), float), settings)
        trainable = TruncatedBptt(
            net,
            dataset_of(inputs, float, weighted_targets),
            sizes,
            batch_size=int(self.batch_size),
            window=int(self.truncation),
            max_gradient_norm=float(self.max_gradient_norm),
        )
        state = train_with_restarts(self, trainable, settings, [start], seed)
        (hidden_coef, output_coef), (self.hidden_intercept_, intercept) = net.unpack(state.weights)
        self.input_coef_, self.recurrent_coef_ = np.split(hidden_coef, [rows.shape[1]])
        self.output_coef_, self.output_intercept_ = output_coef * scale, intercept * scale + mean
        return self

    def _raw_outputs(self, X: ArrayLike, lengths: ArrayLike | None) -> Floats:
        rows = standardise(check_dense_finite(self, self._conform(X)), self.mean_, self.scale_)
        net, sizes = self._network(*self.output_coef_.shape), check_lengths(lengths, len(rows))
        coefs = [np.vstack([self.input_coef_, self.recurrent_coef_]), self.output_coef_]
        weights = net.pack(coefs, [self.hidden_intercept_, self.output_intercept_], float)
        outputs = check_outputs_finite(
            sequence_outputs(net, weights, dataset_of(rows, float), sizes, self.n_jobs)
        )
        return outputs[self._last_steps(sizes)] if self._is_per_sequence else outputs

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return the class or values of each step or each sequence, as y had them.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_features)
            The sequences, end to end, as dense and finite numbers.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps in each sequence. None is one sequence.
        """
        outputs = self._raw_outputs(X, lengths)
        if self._has_classes():
            return self.classes_[outputs.argmax(axis=1)]
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    @available_if(_has_classes)
    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return each class's probability, for each step or each sequence as y had them.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_features)
            The sequences, end to end, as dense and finite numbers.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps in each sequence. None is one sequence.
        """
        return special.softmax(self._raw_outputs(X, lengths), axis=1)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        lengths: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy in classification, and R² in regression.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_features)
            The sequences, end to end, as dense and finite numbers.
        y : array-like of shape (n_targets,) or (n_targets, n_outputs)
            A label or values for each step, or for each sequence.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps in each sequence. None is one sequence.
        sample_weight : array-like of shape (n_targets,), default=None
            The weight of each target. One of weight zero is ignored.
        """
        score = fastml.metrics.accuracy_score if self._has_classes() else fastml.metrics.r2_score
        return float(score(y, self.predict(X, lengths), sample_weight=sample_weight))
