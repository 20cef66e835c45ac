"""Regression by the mean of the nearest rows."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base.checks import check_values
from fastml._base.estimator import fits
from fastml._base.scoring import ScoredByR2
from fastml._base.state import Array, Value
from fastml._shared.learned_metrics import fallback_of
from fastml.neighbors._supervised import SupervisedNeighbors
from fastml_kernels.runtime.arrays import Floats, Ints


def _quantile_classes(targets: Floats, n_classes: int) -> Ints:
    """Return each output's class: its value if they are few, and otherwise its quantile bin."""
    n_bins = max(2, round(n_classes ** (1 / targets.shape[1])))
    classes = np.empty(targets.shape, int)
    for values, output_classes in zip(targets.T, classes.T, strict=True):
        edges = distinct = np.unique(values)
        if len(distinct) > n_bins:
            quantiles = np.quantile(values, np.arange(1, n_bins) / n_bins)
            edges = np.minimum(quantiles, distinct[-2])  # even if most rows hold the greatest
        output_classes[:] = edges.searchsorted(values)
    return classes


class KNeighborsRegressor(ScoredByR2, SupervisedNeighbors):
    """Predict the weighted mean target of the k nearest training rows.

    Equal distances go to the first row. The clone of a fitted `ValueDifferenceMetric` is learned
    again, from as many quantile bins of y as it had classes.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k.
    weights : {"uniform", "distance"}, callable or None, default="uniform"
        "distance" weighs by 1 / distance, and gives all the weight to neighbours at distance zero.
        A callable maps an array of distances to an array of weights.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        How the exact neighbours are found. For approximate ones, put a `KNeighborsTransformer`
        before this estimator, and set `metric="precomputed"`.
    leaf_size, p, metric, metric_params, n_jobs, verbose
        As in `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from fastml.neighbors import KNeighborsRegressor
    >>> model = KNeighborsRegressor(2, weights="distance").fit([[0], [4], [9]], [10, 50, 0])
    >>> model.predict([[1], [4]]).round(6)
    array([20., 50.])
    """

    _state: ClassVar = {
        **SupervisedNeighbors._state,
        "_targets": Array("f", ("rows", "outputs")),
        "_is_flat": Value(bool),
    }

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index dense or sparse rows, with one target for each or one column for each output."""
        classes = None
        if y is not None and (fallback := fallback_of(self.metric)):
            values = check_values(y, len(np.asarray(y)), type(self).__name__)
            classes = _quantile_classes(values.reshape(len(values), -1), len(fallback.classes_))
        self._store_labelled_samples(X, classes)
        targets = check_values(y, self.n_samples_fit_, type(self).__name__)
        self._targets, self._is_flat = targets.reshape(len(targets), -1), targets.ndim == 1
        return self

    def predict(self, X: ArrayLike | None) -> Floats:
        """Return each row's targets. None predicts each training row from the others."""
        indices, weights = self._neighbours_and_weights(X)
        sums = [np.einsum("ij,ij->i", targets[indices], weights) for targets in self._targets.T]
        means = np.stack(sums, axis=1) / weights.sum(axis=1, keepdims=True)
        return means[:, 0] if self._is_flat else means
