"""Multi-layer perceptrons."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.utils.metaestimators import available_if

from fastml._base import params
from fastml._base.checks import check_labels, check_sample_weight, check_values, warn_of_column
from fastml._base.classes import CLASSES, announced_classes, indices_among
from fastml._base.estimator import keep_params, updates
from fastml._base.scoring import ScoredByAccuracy, ScoredByR2
from fastml._base.state import Value
from fastml._shared.linear import predicted_codes
from fastml.neural_network._base_mlp import (
    ATTRIBUTES,
    PARAMETERS,
    BaseMLP,
    has_stochastic_solver,
)
from fastml.neural_network._feedforward import check_outputs_finite
from fastml.neural_network._targets import Targets
from fastml_kernels.neural.activations import IDENTITY, LOGISTIC
from fastml_kernels.neural.output_loss import (
    LOGISTIC_LOSS,
    POISSON_LOSS,
    SOFTMAX_LOSS,
    SQUARED_LOSS,
)
from fastml_kernels.runtime.arrays import Floats


class MLPClassifier(ScoredByAccuracy, BaseMLP):
    __doc__ = f"""A multi-layer perceptron for classification, trained by backpropagation.

    A y with several columns of 0 and 1 is multilabel: each column has a logistic output.

    Parameters
    ----------
    {PARAMETERS}
    loss : {{"log_loss", "squared_error"}}, default="log_loss"
        The cross-entropy, or the textbook's squared error of logistic outputs.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. For multilabel y, the indices of its columns.
    {ATTRIBUTES}

    Examples
    --------
    >>> from fastml.neural_network import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> MLPClassifier(8, "tanh", solver="lbfgs", random_state=0).fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    _rules: ClassVar = {**BaseMLP._rules, "loss": params.one_of("log_loss", "squared_error")}
    _state: ClassVar = {**BaseMLP._state, "classes_": CLASSES, "_is_multilabel": Value(bool)}
    loss: str
    classes_: np.ndarray
    _is_multilabel: bool

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        n_init: int = 1,
        search: str | None = None,
        search_rounds: int = 100,
        search_size: int = 30,
        n_jobs: int | None = None,
        loss: str = "log_loss",
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @classmethod
    def from_weights(
        cls,
        coefs: Sequence[ArrayLike],
        intercepts: Sequence[ArrayLike],
        activation: str = "relu",
        classes: ArrayLike | None = None,
    ) -> Self:
        """Return a fitted network that has these weights.

        Parameters
        ----------
        coefs : sequence of array-like
            Each layer's weights, of shape (n_inputs, n_units).
        intercepts : sequence of array-like
            Each layer's intercepts, of shape (n_units,).
        activation : {"relu", "logistic", "tanh", "identity", "threshold"}, default="relu"
            The hidden units' activation function. A threshold unit gives 1 if its input is at least
            0.
        classes : array-like of shape (n_classes,), default=None
            The label of each output, or two labels for a single output. None is 0, 1 and so on.
        """
        model = cls(activation=activation)
        model._take_weights(coefs, intercepts)
        n_classes = max(2, model.n_outputs_)
        model.classes_ = np.arange(n_classes) if classes is None else np.array(classes)
        if model.classes_.shape != (n_classes,) or len(set(model.classes_.tolist())) != n_classes:
            raise ValueError(f"classes must name {n_classes} classes.")
        model.out_activation_ = "softmax" if model.n_outputs_ > 1 else "logistic"
        model._is_multilabel = False
        return model

    def _verify(self) -> None:
        super()._verify()
        if hasattr(self, "classes_"):
            n_outputs, n_classes = len(self.intercepts_[-1]), len(self.classes_)
            self._require(n_outputs == n_classes or (n_outputs, n_classes) == (1, 2), "classes_")

    def _encode_labels(self, y: Any, n_samples: int) -> np.ndarray:
        """Return a column of class indices, or a column of 0 and 1 for each label."""
        column_classes, codes = check_labels(
            y.toarray() if sparse.issparse(y) else y, n_samples, "MLPClassifier"
        )
        n_columns = len(column_classes)
        is_multilabel = n_columns > 1
        if is_multilabel and not all(set(c.tolist()) <= {0, 1} for c in column_classes):
            raise ValueError("Multioutput target data is not supported, but for labels of 0 and 1.")
        present = np.arange(n_columns) if is_multilabel else column_classes[0]
        if not hasattr(self, "classes_"):
            self.classes_ = present
        if not hasattr(self, "_is_multilabel"):
            self._is_multilabel = is_multilabel
        known = self.classes_
        if self._is_multilabel != is_multilabel or (is_multilabel and len(known) != n_columns):
            raise ValueError(f"y has {n_columns} column(s), unlike the y of the last call.")
        if self.warm_start and hasattr(self, "coefs_") and not np.array_equal(known, present):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {known}, `y` has {present}"
            )
        if is_multilabel:
            return np.column_stack([column_classes[j][codes[:, j]] for j in range(n_columns)])
        return indices_among(known, present)[codes]

    def _targets(self, y: Any, n_samples: int, sample_weight: Any) -> Targets:
        Y = self._encode_labels(y, n_samples)
        n_outputs = len(self.classes_)
        if n_outputs == 2 and not self._is_multilabel:  # `from_weights` may have given two outputs
            n_outputs = len(self.intercepts_[-1]) if hasattr(self, "coefs_") else 1
        if self.loss == "squared_error":
            loss = SQUARED_LOSS
        else:
            loss = LOGISTIC_LOSS if n_outputs == Y.shape[1] else SOFTMAX_LOSS
        self.out_activation_ = "softmax" if loss == SOFTMAX_LOSS else "logistic"
        return Targets(
            Y=Y,
            sample_weight=check_sample_weight(sample_weight, n_samples),
            is_classification=True,
            n_outputs=n_outputs,
            loss=loss,
            activation=LOGISTIC if loss == SQUARED_LOSS else IDENTITY,
        )

    @available_if(has_stochastic_solver)
    @updates
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these samples, by "adam" or "sgd".

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite numbers, which should be scaled. On float32, the network trains in float32.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The labels, or a column of 0 and 1 for each label.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        classes : array-like of shape (n_classes,), default=None
            All the labels that will occur. The first call must give them.
        """
        self.classes_ = announced_classes(self, classes)
        return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class, the first of equals, or each label's 0 or 1."""
        outputs = self._raw_outputs(X)
        if self._is_multilabel:
            return (outputs > 0).astype(int)
        return self.classes_.take(predicted_codes(outputs.T), mode="clip")

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each label's probability, or each class's. Logistic outputs are normalised."""
        outputs = self._raw_outputs(X)
        if self._is_multilabel:
            return special.expit(outputs)
        if len(self.classes_) == 1:
            return np.ones_like(outputs)
        if outputs.shape[1] == 1:
            return special.expit(np.hstack([-outputs, outputs]))
        if self.out_activation_ == "logistic":
            return special.softmax(special.log_expit(outputs), axis=1)
        return special.softmax(outputs, axis=1)

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return each label's log-probability, or each class's."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class MLPRegressor(ScoredByR2, BaseMLP):
    __doc__ = f"""A multi-layer perceptron for regression on one target or several.

    Parameters
    ----------
    loss : {{"squared_error", "poisson"}}, default="squared_error"
        "poisson" is the Poisson deviance, and makes the output exponential.
    {PARAMETERS}

    Attributes
    ----------
    {ATTRIBUTES}

    Examples
    --------
    >>> from fastml.neural_network import MLPRegressor
    >>> X, y = [[-2], [-1], [0], [1], [2]], [2, 1, 0, 1, 2]
    >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit(X, y)
    >>> model.predict([[-1], [2]]).round(1).tolist()
    [1.0, 2.0]
    """

    _rules: ClassVar = {**BaseMLP._rules, "loss": params.one_of("squared_error", "poisson")}
    loss: str

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        n_init: int = 1,
        search: str | None = None,
        search_rounds: int = 100,
        search_size: int = 30,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    @classmethod
    def from_weights(
        cls, coefs: Sequence[ArrayLike], intercepts: Sequence[ArrayLike], activation: str = "relu"
    ) -> Self:
        """Return a fitted network that has these weights.

        Parameters
        ----------
        coefs : sequence of array-like
            Each layer's weights, of shape (n_inputs, n_units).
        intercepts : sequence of array-like
            Each layer's intercepts, of shape (n_units,).
        activation : {"relu", "logistic", "tanh", "identity", "threshold"}, default="relu"
            The hidden units' activation function. A threshold unit gives 1 if its input is at least
            0.
        """
        model = cls(activation=activation)
        model._take_weights(coefs, intercepts)
        model.out_activation_ = "identity"
        return model

    def _targets(self, y: Any, n_samples: int, sample_weight: Any) -> Targets:
        Y = check_values(y, n_samples, "MLPRegressor")
        sample_weight = check_sample_weight(sample_weight, n_samples)
        if Y.shape[1:] == (1,):
            warn_of_column()
        Y, is_poisson = Y.reshape(n_samples, -1), self.loss == "poisson"
        if is_poisson and Y.min() < 0:
            row = Y.min(axis=1).argmin()
            raise ValueError(f"The Poisson loss needs y ≥ 0, but row {row} has {Y.min():g}.")
        self.out_activation_ = "exp" if is_poisson else "identity"
        return Targets(
            Y=Y,
            sample_weight=sample_weight,
            is_classification=False,
            n_outputs=Y.shape[1],
            loss=POISSON_LOSS if is_poisson else SQUARED_LOSS,
        )

    @available_if(has_stochastic_solver)
    @updates
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these samples, by "adam" or "sgd".

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite numbers, which should be scaled. On float32, the network trains in float32.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        """
        return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: ArrayLike) -> Floats:
        """Return each sample's value or values."""
        outputs = self._raw_outputs(X)
        if self.out_activation_ == "exp":
            with np.errstate(over="ignore"):
                outputs = check_outputs_finite(np.exp(outputs))
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
