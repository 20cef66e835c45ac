"""scikit-learn's mixins for classifiers and regressors, with fastml's own scores."""

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

import fastml


class ScoredByAccuracy(ClassifierMixin):
    """A classifier."""

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy."""
        return fastml.metrics.accuracy_score(y, self.predict(X), sample_weight=sample_weight)


class ScoredByR2(RegressorMixin):
    """A regressor."""

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², averaged over the outputs."""
        return float(fastml.metrics.r2_score(y, self.predict(X), sample_weight=sample_weight))
