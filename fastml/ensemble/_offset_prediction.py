"""The predictions of a booster that may have been fitted beside an `init_score`.

Each method's `init_score` is added to the rows' raw predictions, before the inverse link.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

import fastml
from fastml._base.dask_input import compute_together, reads_dask
from fastml.ensemble._booster import ClassificationBooster, RegressionBooster, decision_values
from fastml_kernels.runtime.arrays import Floats


class OffsetClassificationBooster(ClassificationBooster):
    """A classifier whose predictions take offsets of the log-odds, or of each class's score."""

    def decision_function(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return the raw prediction, plus `init_score`, for each class or for the second of two."""
        return decision_values(self._predict_raw(X, init_score))

    def predict(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> np.ndarray:
        """Return the most probable class. Ties go to the first. `init_score` is as in `fit`."""
        return self._labels(self._predict_raw(X, init_score))

    def predict_proba(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return each class's probability. `init_score` is as in `fit`."""
        return self._probabilities(self._predict_raw(X, init_score))

    def predict_log_proba(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, init_score=init_score))

    def staged_decision_function(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """Yield `decision_function` after each round."""
        return map(decision_values, self._staged_predict_raw(X, init_score))

    def staged_predict(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[np.ndarray]:
        """Yield `predict` after each round."""
        return map(self._labels, self._staged_predict_raw(X, init_score))

    def staged_predict_proba(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """Yield `predict_proba` after each round."""
        return map(self._probabilities, self._staged_predict_raw(X, init_score))

    @reads_dask
    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        init_score: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy. `init_score` is as in `fit`."""
        if init_score is None:
            return super().score(X, y, sample_weight)
        X, y, sample_weight, init_score = compute_together(
            X=X, y=y, sample_weight=sample_weight, init_score=init_score
        )
        predicted = self.predict(X, init_score=init_score)
        return float(fastml.metrics.accuracy_score(y, predicted, sample_weight=sample_weight))


class OffsetRegressionBooster(RegressionBooster):
    """A regressor whose predictions take offsets on the scale of its link."""

    def predict(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return each row's prediction. `init_score` is as in `fit`."""
        return self._values(self._predict_raw(X, init_score))

    def staged_predict(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """Yield `predict` after each round."""
        return map(self._values, self._staged_predict_raw(X, init_score))

    @reads_dask
    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        init_score: ArrayLike | None = None,
    ) -> float:
        """Return R². `init_score` is as in `fit`."""
        if init_score is None:
            return super().score(X, y, sample_weight)
        X, y, sample_weight, init_score = compute_together(
            X=X, y=y, sample_weight=sample_weight, init_score=init_score
        )
        predicted = self.predict(X, init_score=init_score)
        return float(fastml.metrics.r2_score(y, predicted, sample_weight=sample_weight))
