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
        Either tree is a KD-tree, "brute" compares every pair, and "auto" takes the faster. All find
        the same, exact neighbours. For approximate ones, put a `KNeighborsTransformer` before this
        estimator, and set ``metric="precomputed"``.
    leaf_size : int, default=30
        Accepted for compatibility. A leaf of the KD-tree always has 32 points.
    p : float, default=2
        The power of the Minkowski metric.
    metric : str, callable or ValueDifferenceMetric, default="minkowski"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X holds the distances
        to the training rows: all of them, or the nearest in a sparse graph.
    metric_params : dict, default=None
        The metric's parameters, such as the Minkowski weights ``{"w": ...}``.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.
    verbose : int, default=0
        1 shows a progress bar during queries.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric, by its own name where Minkowski's `p` has one.
    effective_metric_params_ : dict
        Its parameters.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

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
        """Index the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows or, with ``metric="precomputed"``, the distances among them.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets, with a column for each output if there are several.
        """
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
