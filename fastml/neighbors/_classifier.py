"""Classification by the vote of the nearest rows."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base.checks import check_labels
from fastml._base.classes import CLASSES
from fastml._base.estimator import fits
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Array, Each
from fastml.neighbors._supervised import SupervisedNeighbors
from fastml_kernels.distance.votes import class_probabilities, majority_vote


class KNeighborsClassifier(ScoredByAccuracy, SupervisedNeighbors):
    """Predict the class that wins the weighted vote of the k nearest training rows.

    Equal distances go to the first row, and equal votes to the first class.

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
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
        The sorted labels.
    outputs_2d_ : bool
        Whether there are several outputs.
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
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [3]], ["low", "low", "high", "high"])
    >>> model.predict([[1.1]]).tolist(), model.predict_proba([[1.1]]).round(2).tolist()
    (['low'], [[0.33, 0.67]])
    """

    _state: ClassVar = {
        **SupervisedNeighbors._state,
        "_classes": Each("outputs", Array(CLASSES.kinds, ("classes",))),
        "_labels": Array("i", ("rows", "outputs")),
    }
    _derived = (*SupervisedNeighbors._derived, "classes_", "outputs_2d_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows or, with ``metric="precomputed"``, the distances among them.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their classes, with a column for each output if there are several.
        """
        self._store_labelled_samples(X, y)
        self._classes, self._labels = check_labels(y, self.n_samples_fit_, type(self).__name__)
        return self

    def _derive(self) -> None:
        for classes, labels in zip(self._classes, self._labels.T, strict=True):
            Array("i", ("rows",), into="classes").check(labels, {"classes": len(classes)})
        self.outputs_2d_ = len(self._classes) > 1
        self.classes_ = self._classes if self.outputs_2d_ else self._classes[0]
        super()._derive()

    def predict(self, X: ArrayLike | None) -> np.ndarray:
        """Return each row's class. None predicts each training row from the others."""
        indices, weights = self._neighbours_and_weights(X)
        outputs = [
            classes[majority_vote(labels[indices], weights, len(classes))]
            for classes, labels in zip(self._classes, self._labels.T, strict=True)
        ]
        return np.stack(outputs, axis=1) if self.outputs_2d_ else outputs[0]

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Return each class's fraction of the vote: an array, or a list for several outputs."""
        indices, weights = self._neighbours_and_weights(X)
        outputs = [
            class_probabilities(labels[indices], weights, len(classes))
            for classes, labels in zip(self._classes, self._labels.T, strict=True)
        ]
        return outputs if self.outputs_2d_ else outputs[0]
