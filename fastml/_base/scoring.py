"""scikit-learn's mixins for classifiers and regressors, with fastml's own scores."""

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

import fastml
from fastml._base.dask_input import predictions_and_targets, reads_dask


class ScoredByAccuracy(ClassifierMixin):
    """A classifier."""

    @reads_dask
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy."""
        predicted, y, weights = predictions_and_targets(self, X, y, sample_weight)
        return fastml.metrics.accuracy_score(y, predicted, sample_weight=weights)


class ScoredByR2(RegressorMixin):
    """A regressor."""

    @reads_dask
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², averaged over the outputs."""
        predicted, y, weights = predictions_and_targets(self, X, y, sample_weight)
        return float(fastml.metrics.r2_score(y, predicted, sample_weight=weights))
