"""scikit-learn's mixins for classifiers and regressors, with fastml's own scores."""

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

import fastml
from fastml._base.dask_input import predictions_and_targets, reads_dask


class ScoredByAccuracy(ClassifierMixin):
    """A classifier."""

    @reads_dask
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of the predictions for X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test samples, in any form that `predict` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their true classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Each sample's weight in the score.

        Returns
        -------
        float
            The weighted fraction of the samples that are predicted rightly, in all their outputs.
        """
        predicted, y, weights = predictions_and_targets(self, X, y, sample_weight)
        return fastml.metrics.accuracy_score(y, predicted, sample_weight=weights)


class ScoredByR2(RegressorMixin):
    """A regressor."""

    @reads_dask
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², the coefficient of determination, of the predictions for X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test samples, in any form that `predict` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each sample's weight in the score.

        Returns
        -------
        float
            1 − Σ(y − ŷ)² / Σ(y − ȳ)², averaged over the outputs. The best is 1, and always
            predicting the mean of y gives 0.
        """
        predicted, y, weights = predictions_and_targets(self, X, y, sample_weight)
        return float(fastml.metrics.r2_score(y, predicted, sample_weight=weights))
