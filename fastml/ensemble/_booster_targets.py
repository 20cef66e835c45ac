"""Boosters of classes and of numbers: their targets, losses, and what raw predictions mean."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import (
    check_not_tiny,
    check_one_value,
    check_products,
)
from fastml._base.classes import CLASSES, encode_labels, indices_among
from fastml._base.scoring import ScoredByAccuracy, ScoredByR2
from fastml.ensemble._booster import Booster
from fastml_kernels.boosting import losses
from fastml_kernels.boosting.losses import BoostingLoss
from fastml_kernels.data.distributed import per_row
from fastml_kernels.runtime.arrays import Floats

CLASSIFICATION_LOSSES = params.one_of("log_loss", "exponential") | params.CALLABLE
REGRESSION_LOSSES = (
    params.one_of("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma")
    | params.CALLABLE
)


def decision_values(raw: Floats) -> Floats:
    """Return raw predictions in the shape of `decision_function`."""
    return raw[:, 0] if raw.shape[1] == 1 else raw


class ClassificationBooster(ScoredByAccuracy, Booster):
    """A booster with one output for two classes, and otherwise one for each class."""

    _output_state: ClassVar = {"classes_": CLASSES}
    _has_classes: ClassVar = True
    classes_: np.ndarray

    def _encode_y(self, y: Any, n_samples: int, has_seen_y: bool) -> Floats:
        classes, codes = encode_labels(y, n_samples, type(self).__name__)
        if not has_seen_y:
            self.classes_ = classes
        return per_row(indices_among(self.classes_, classes).astype(float).take, codes)

    def _decode_y(self, y: Floats) -> np.ndarray:
        return self.classes_[y.astype(int)]

    def _named_loss(self) -> BoostingLoss:
        n_classes = len(self.classes_)
        if self._loss_name == "exponential":
            if n_classes > 2:
                raise ValueError(
                    "loss='exponential' is only suitable for a binary classification problem, "
                    f"you have n_classes={n_classes}. Please use loss='log_loss' instead."
                )
            return losses.ExponentialClassification()
        if n_classes > 2:
            return losses.MulticlassClassification(n_classes)
        return losses.BinaryClassification()

    def _labels(self, raw: Floats) -> np.ndarray:
        codes = (raw[:, 0] > 0).astype(int) if raw.shape[1] == 1 else raw.argmax(axis=1)
        return self.classes_[np.minimum(codes, len(self.classes_) - 1)]  # there may be one class

    def _probabilities(self, raw: Floats) -> Floats:
        return self._link_loss.inverse_link(raw) if len(self.classes_) > 1 else np.ones_like(raw)

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's raw prediction or, with two classes, only the second's."""
        return decision_values(self._predict_raw(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each sample's most probable class. Ties go to the first class."""
        return self._labels(self._predict_raw(X))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability, as (n_samples, n_classes)."""
        return self._probabilities(self._predict_raw(X))

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return each class's log-probability, as (n_samples, n_classes)."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield the raw predictions after each round."""
        return map(decision_values, self._staged_predict_raw(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """Yield the predicted classes after each round."""
        return map(self._labels, self._staged_predict_raw(X))

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield the classes' probabilities after each round."""
        return map(self._probabilities, self._staged_predict_raw(X))


class RegressionBooster(ScoredByR2, Booster):
    """A booster of one numeric target."""

    @abc.abstractmethod
    def _loss_quantile(self) -> float:
        """Return the quantile to predict or, for Huber's loss, that of the squared errors."""

    def _encode_y(self, y: Any, n_samples: int, has_seen_y: bool) -> Floats:
        y = check_one_value(y, n_samples, type(self).__name__)
        lowest = y.min()
        highest = y.max()
        magnitude = max(highest, -lowest)
        check_products(magnitude, "y")
        check_not_tiny(magnitude, "y")
        if self._loss_name == "gamma" and lowest <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")
        has_no_positive_mean = lowest < 0 or (highest == 0 and not has_seen_y)
        if self._loss_name in ("poisson", "tweedie") and has_no_positive_mean:
            raise ValueError(f"loss={self._loss_name!r} requires non-negative y and sum(y) > 0.")
        if self._loss_name == "log_loss" and (lowest < 0 or highest > 1):
            raise ValueError(
                f"loss='log_loss' requires y between 0 and 1, but it runs from {lowest:g} to "
                f"{highest:g}."
            )
        return y

    def _decode_y(self, y: Floats) -> np.ndarray:
        return y

    def _named_loss(self) -> BoostingLoss:
        match self._loss_name:
            case "absolute_error":
                return losses.QuantileRegression(0.5, scale=2.0)
            case "quantile":
                return losses.QuantileRegression(self._loss_quantile())
            case "huber":
                return losses.HuberRegression(self._loss_quantile())
            case "poisson":
                return losses.PoissonRegression()
            case "gamma":
                return losses.GammaRegression()
        return losses.SquaredErrorRegression()

    def _values(self, raw: Floats) -> Floats:
        return self._link_loss.inverse_link(raw[:, 0])

    def predict(self, X: ArrayLike) -> Floats:
        """Return each sample's predicted target."""
        return self._values(self._predict_raw(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield the predicted targets after each round."""
        return map(self._values, self._staged_predict_raw(X))
