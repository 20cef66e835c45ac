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
from fastml._shared.linear import winners
from fastml.neural_network._layered import finite
from fastml.neural_network._perceptrons import (
    ATTRIBUTES,
    PARAMETERS,
    Perceptrons,
    steps_through_rows,
)
from fastml.neural_network._targets import Targets
from fastml_kernels.neural.activations import LOGISTIC
from fastml_kernels.neural.losses import BINARY, POISSON, SOFTMAX, SQUARED
from fastml_kernels.runtime.arrays import Floats


class MLPClassifier(ScoredByAccuracy, Perceptrons):
    __doc__ = f"""Layers of units, trained by back-propagation to give each class's probability.

    A y of several columns of 0 and 1 is one label for each column.

    Parameters
    ----------
    {PARAMETERS}
    loss : {{"log_loss", "squared_error"}}, default="log_loss"
        The second is the textbook's: the squared error of logistic outputs.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    {ATTRIBUTES}

    Examples
    --------
    >>> from fastml.neural_network import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> MLPClassifier(8, "tanh", solver="lbfgs", random_state=0).fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    _rules: ClassVar = {**Perceptrons._rules, "loss": params.one_of("log_loss", "squared_error")}
    _state: ClassVar = {**Perceptrons._state, "classes_": CLASSES, "_is_multilabel": Value(bool)}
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
        """Return a fitted network. A threshold unit gives 1 if its sum is at least 0."""
        (model := cls(activation=activation))._take_weights(coefs, intercepts)
        k = max(2, model.n_outputs_)
        model.classes_ = np.arange(k) if classes is None else np.array(classes)
        if model.classes_.shape != (k,) or len(set(model.classes_.tolist())) != k:
            raise ValueError(f"classes must name {k} classes.")
        model.out_activation_ = "softmax" if model.n_outputs_ > 1 else "logistic"
        model._is_multilabel = False
        return model

    def _verify(self) -> None:
        super()._verify()
        if "classes_" in vars(self):
            k = len(self.classes_)
            self._require(len(self.intercepts_[-1]) in (k, k - (k == 2)), "classes_")

    def _codes(self, y: Any, n_rows: int) -> np.ndarray:
        found, codes = check_labels(
            y.toarray() if sparse.issparse(y) else y, n_rows, "MLPClassifier"
        )
        if is_multilabel := len(found) > 1:
            if not all(set(own.tolist()) <= {0, 1} for own in found):
                raise ValueError(
                    "Multioutput target data is not supported, but for labels of 0 and 1."
                )
            codes = np.column_stack(
                [own[column] for own, column in zip(found, codes.T, strict=True)]
            )
        present = np.arange(len(found)) if is_multilabel else found[0]
        known = self.__dict__.setdefault("classes_", present)
        if self.__dict__.setdefault("_is_multilabel", is_multilabel) != is_multilabel or (
            is_multilabel and len(known) != len(present)
        ):
            raise ValueError(f"y has {len(found)} column(s), unlike the y of the last call.")
        if self.warm_start and "coefs_" in vars(self) and not np.array_equal(known, present):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {known}, `y` has {present}"
            )
        return codes if is_multilabel else indices_among(known, present)[codes]

    def _targets(self, y: Any, n_rows: int, sample_weight: Any) -> Targets:
        Y, weights = self._codes(y, n_rows), check_sample_weight(sample_weight, n_rows)
        if (k := len(self.classes_)) == 2 and not self._is_multilabel:
            k = len(self.intercepts_[-1]) if "coefs_" in vars(self) else 1
        if self.loss == "squared_error":
            self.out_activation_ = "logistic"
            return Targets(Y, weights, True, k, SQUARED, LOGISTIC)
        self.out_activation_ = "logistic" if k == Y.shape[1] else "softmax"
        return Targets(Y, weights, True, k, BINARY if k == Y.shape[1] else SOFTMAX)

    @available_if(steps_through_rows)
    @updates
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows. The first call must be given all the classes."""
        self.classes_ = announced_classes(self, classes)
        return self._learn(X, y, sample_weight, True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class, the first of equals, or each label's 0 or 1."""
        sums = self._sums(X)
        if self._is_multilabel:
            return (sums > 0).astype(int)
        return self.classes_.take(winners(sums.T), mode="clip")

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each label's probability, or each class's share of the outputs."""
        sums = self._sums(X)
        if self._is_multilabel:
            return special.expit(sums)
        if len(self.classes_) == 1:
            return np.ones_like(sums)
        if sums.shape[1] == 1:
            return special.expit(np.hstack([-sums, sums]))
        are_apart = self.out_activation_ == "logistic"
        return special.softmax(special.log_expit(sums) if are_apart else sums, axis=1)

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class MLPRegressor(ScoredByR2, Perceptrons):
    __doc__ = f"""Layers of units, trained by back-propagation to give one value or several.

    Parameters
    ----------
    loss : {{"squared_error", "poisson"}}, default="squared_error"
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

    _rules: ClassVar = {**Perceptrons._rules, "loss": params.one_of("squared_error", "poisson")}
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
        """Return a fitted network. A threshold unit gives 1 if its sum is at least 0."""
        (model := cls(activation=activation))._take_weights(coefs, intercepts)
        model.out_activation_ = "identity"
        return model

    def _targets(self, y: Any, n_rows: int, sample_weight: Any) -> Targets:
        Y, weights = (
            check_values(y, n_rows, "MLPRegressor"),
            check_sample_weight(sample_weight, n_rows),
        )
        if Y.shape[1:] == (1,):
            warn_of_column()
        Y, is_poisson = Y.reshape(n_rows, -1), self.loss == "poisson"
        if is_poisson and Y.min() < 0:
            row = Y.min(axis=1).argmin()
            raise ValueError(f"The Poisson loss needs y ≥ 0, but row {row} has {Y.min():g}.")
        self.out_activation_ = "exp" if is_poisson else "identity"
        return Targets(Y, weights, False, Y.shape[1], POISSON if is_poisson else SQUARED)

    @available_if(steps_through_rows)
    @updates
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these rows."""
        return self._learn(X, y, sample_weight, True)

    def predict(self, X: ArrayLike) -> Floats:
        """Return each row's value or values."""
        sums = self._sums(X)
        with np.errstate(over="ignore"):
            found = finite(np.exp(sums)) if self.out_activation_ == "exp" else sums
        return found[:, 0] if found.shape[1] == 1 else found
