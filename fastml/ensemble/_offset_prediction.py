"""The predictions of a booster that may have been fitted beside an `init_score`.

Each method's `init_score` is added to the rows' raw predictions, before the inverse link.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

import fastml
from fastml._base.dask_input import compute_together, predictions_and_targets, reads_dask
from fastml.ensemble._booster_targets import (
    ClassificationBooster,
    RegressionBooster,
    decision_values,
)
from fastml_kernels.runtime.arrays import Floats


class ScoredWithOffsets:
    """Gives `init_score` to the `score` of a classifier or a regressor."""

    predict: Callable[..., np.ndarray]

    @reads_dask
    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        init_score: ArrayLike | None = None,
    ) -> float:
        """Return a classifier's accuracy, or a regressor's R².

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test samples, in any form that `predict` takes.
        y : array-like of shape (n_samples,)
            Their true labels or values.
        sample_weight : array-like of shape (n_samples,), default=None
            Each sample's weight in the score.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            An offset that is added to each row's raw prediction, such as the logarithm of its
            exposure. It has a column for each class if there are more than two.
        """
        if init_score is None:
            predicted, y, sample_weight = predictions_and_targets(self, X, y, sample_weight)
        else:
            X, y, sample_weight, init_score = compute_together(
                X=X, y=y, sample_weight=sample_weight, init_score=init_score
            )
            predicted = self.predict(X, init_score=init_score)
        metric = fastml.metrics.accuracy_score if is_classifier(self) else fastml.metrics.r2_score
        return float(metric(y, predicted, sample_weight=sample_weight))


class OffsetClassificationBooster(ScoredWithOffsets, ClassificationBooster):
    """A classifier whose predictions take offsets of the log-odds, or of each class's score."""

    def decision_function(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return each class's raw prediction or, with two classes, only the second's.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Offsets of the raw predictions: of the log-odds for two classes, and otherwise of each
            class's score.
        """
        return decision_values(self._predict_raw(X, init_score))

    def predict(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> np.ndarray:
        """Return each sample's most probable class. Ties go to the first class.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Offsets of the raw predictions: of the log-odds for two classes, and otherwise of each
            class's score.
        """
        return self._labels(self._predict_raw(X, init_score))

    def predict_proba(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return each class's probability, as (n_samples, n_classes).

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Offsets of the raw predictions: of the log-odds for two classes, and otherwise of each
            class's score.
        """
        return self._probabilities(self._predict_raw(X, init_score))

    def predict_log_proba(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return each class's log-probability, as (n_samples, n_classes).

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Offsets of the raw predictions: of the log-odds for two classes, and otherwise of each
            class's score.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, init_score=init_score))

    def staged_decision_function(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """Yield the raw predictions after each round.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Offsets of the raw predictions: of the log-odds for two classes, and otherwise of each
            class's score.
        """
        return map(decision_values, self._staged_predict_raw(X, init_score))

    def staged_predict(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the predicted classes after each round.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Offsets of the raw predictions: of the log-odds for two classes, and otherwise of each
            class's score.
        """
        return map(self._labels, self._staged_predict_raw(X, init_score))

    def staged_predict_proba(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """Yield the classes' probabilities after each round.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Offsets of the raw predictions: of the log-odds for two classes, and otherwise of each
            class's score.
        """
        return map(self._probabilities, self._staged_predict_raw(X, init_score))


class OffsetRegressionBooster(ScoredWithOffsets, RegressionBooster):
    """A regressor whose predictions take offsets on the scale of its link."""

    def predict(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return each sample's predicted target.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,), default=None
            Offsets of the raw predictions, which are added before the inverse link.
        """
        return self._values(self._predict_raw(X, init_score))

    def staged_predict(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """Yield the predicted targets after each round.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,), default=None
            Offsets of the raw predictions, which are added before the inverse link.
        """
        return map(self._values, self._staged_predict_raw(X, init_score))
