"""Elman's recurrent network."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from fastml._base import params
from fastml._base.checks import check_lengths, check_values, check_weights
from fastml._base.classes import CLASSES, one_output, require_two
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Maybe, Value
from fastml.metrics import accuracy_score, r2_score
from fastml.neural_network._inputs import SCALING, dense_rows, scaling_of, standardised
from fastml.neural_network._layered import dense_layers, finite, probabilities
from fastml.neural_network._training import (
    DESCENT,
    RECORD,
    Targets,
    accuracy,
    best_run,
    schedule_of,
)
from fastml_kernels.neural.losses import SOFTMAX, SQUARED
from fastml_kernels.neural.network import Network, samples_of, wire
from fastml_kernels.neural.recurrent import ThroughTime, outputs_in_time
from fastml_kernels.neural.training import new_run
from fastml_kernels.runtime.arrays import Floats, Ints

_ACTIVATION = params.one_of("tanh", "logistic", "relu")


class ElmanNetwork(Estimator):
    """A hidden layer that reads each step's row and its own last outputs, under an output layer.

    The sequences lie end to end in X. y has a class or values for each step, or for each sequence,
    whose last step then gives them. Columns and values are standardised.

    Parameters
    ----------
    n_hidden : int, default=32
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" is regression if y holds floats.
    activation : {"tanh", "logistic", "relu"}, default="tanh"
    truncation : int, default=32
        The steps between updates. No error goes further back, but the hidden units carry on.
    batch_size : int, default=16
        Sequences side by side.
    max_gradient : float, default=5.0
        A longer gradient is shortened to this.
    solver : {"adam", "sgd"}, default="adam"
    alpha : float, default=0.0001
    learning_rate_init : float, default=0.005
    max_iter : int, default=200
    tol : float, default=1e-4
    n_iter_no_change : int, default=10
        From `solver` on, these are as in `MLPClassifier`.
    random_state : int or RandomState, default=None
    n_jobs : int, default=None
        Threads that predict. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    mean_, scale_ : ndarray of shape (n_features,)
    input_coef_ : ndarray of shape (n_features, n_hidden)
    recurrent_coef_ : ndarray of shape (n_hidden, n_hidden)
    hidden_intercept_ : ndarray of shape (n_hidden,)
    coef_, intercept_ : ndarray of shape (n_hidden, n_outputs) and (n_outputs,)
    loss_curve_ : list of float
    n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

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
        **DESCENT,
        **dict.fromkeys(("n_hidden", "truncation"), params.integer(1)),
        "task": params.one_of("auto", "classification", "regression"),
        "activation": _ACTIVATION,
        "max_gradient": params.real(0, ends="(]"),
        "solver": params.one_of("adam", "sgd"),
    }
    _state: ClassVar = {
        "classes_": Maybe(CLASSES),
        **dict.fromkeys(SCALING, Array("f", ("columns",))),
        "input_coef_": Array("f", ("columns", "hidden")),
        "recurrent_coef_": Array("f", ("hidden", "hidden")),
        "hidden_intercept_": Array("f", ("hidden",)),
        "coef_": Array("f", ("hidden", "outputs")),
        "intercept_": Array("f", ("outputs",)),
        "_activation": Value(str),
        "_is_per_sequence": Value(bool),
        **RECORD,
    }
    n_hidden: int
    task: str
    activation: str
    truncation: int
    batch_size: int
    max_gradient: float
    random_state: Any

    def __init__(
        self,
        n_hidden: int = 32,
        *,
        task: str = "auto",
        activation: str = "tanh",
        truncation: int = 32,
        batch_size: int = 16,
        max_gradient: float = 5.0,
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
        return (
            "classes_" in vars(self) if self.__sklearn_is_fitted__() else self.task != "regression"
        )

    def _verify(self) -> None:
        self._require(_ACTIVATION.accepts(self._activation) and self.coef_.size, "activation")
        self._require(
            len(vars(self).get("classes_", self.intercept_)) == len(self.intercept_), "classes_"
        )

    def _network(self, n_hidden: int, n_outputs: int) -> Network:
        layers = dense_layers([n_hidden, n_outputs], self._activation)
        return wire(
            (1, 1, self.n_features_in_ + n_hidden),
            layers,
            SOFTMAX if self._has_classes() else SQUARED,
        )

    def _last_steps(self, lengths: Ints) -> Ints:
        if not lengths.all():
            raise ValueError(
                f"Sequence {lengths.argmin()} is empty, so it has no last step to judge."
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
        """Train by truncated back-propagation through time. A target of weight zero is ignored."""
        rows = dense_rows(self, self._learn_columns(X))
        sizes, given = check_lengths(lengths, len(rows)), np.atleast_1d(y)
        self._is_per_sequence, self._activation = (
            len(rows) != len(given) == len(sizes),
            self.activation,
        )
        judged = self._last_steps(sizes) if self._is_per_sequence else np.arange(len(rows))
        if self.task == "regression" or (self.task == "auto" and given.dtype.kind == "f"):
            Y = check_values(y, len(judged), "ElmanNetwork").reshape(len(judged), -1)
            (centre, spread), k = scaling_of(Y, Y.shape[1]), Y.shape[1]
            Y = (Y - centre) / spread
        else:
            self.classes_, codes = one_output(y, len(judged), "ElmanNetwork")
            require_two(self.classes_)
            Y, centre, spread, k = codes[:, None], np.zeros(1), np.ones(1), len(self.classes_)
        own, mean = Targets(Y, check_weights(sample_weight, len(Y)), accuracy, False).table(float)
        table, net = np.zeros((len(rows), own.shape[1])), self._network(int(self.n_hidden), k)
        table[judged], (self.mean_, self.scale_) = own, scaling_of(rows, rows.shape[1])
        data, schedule = samples_of(standardised(self, rows), float, table), schedule_of(self, mean)
        how = int(self.batch_size), int(self.truncation), float(self.max_gradient)
        run = best_run(
            self,
            ThroughTime(net, data, sizes, *how),
            schedule,
            lambda random: new_run(net.random_weights(random, float), schedule),
            params.draw_seed(self.random_state),
        )
        (first, last), (self.hidden_intercept_, intercept) = net.parts(run.weights)
        self.input_coef_, self.recurrent_coef_ = np.split(first, [rows.shape[1]])
        self.coef_, self.intercept_ = last * spread, intercept * spread + centre
        return self

    def _sums(self, X: ArrayLike, lengths: ArrayLike | None) -> Floats:
        rows = standardised(self, dense_rows(self, self._conform(X)))
        net, sizes = self._network(*self.coef_.shape), check_lengths(lengths, len(rows))
        coefs = [np.vstack([self.input_coef_, self.recurrent_coef_]), self.coef_]
        weights = net.packed(coefs, [self.hidden_intercept_, self.intercept_], float)
        sums = finite(outputs_in_time(net, weights, samples_of(rows, float), sizes, self.n_jobs))
        return sums[self._last_steps(sizes)] if self._is_per_sequence else sums

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return the class or values of each step or each sequence, as y had them."""
        sums = self._sums(X, lengths)
        if self._has_classes():
            return self.classes_[sums.argmax(axis=1)]
        return sums[:, 0] if sums.shape[1] == 1 else sums

    @available_if(_has_classes)
    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return each class's probability."""
        return probabilities(self._sums(X, lengths))

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        lengths: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy, or R²."""
        score = accuracy_score if self._has_classes() else r2_score
        return float(score(y, self.predict(X, lengths), sample_weight=sample_weight))
