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
        How the exact neighbours are found. For approximate ones, put a `KNeighborsTransformer`
        before this estimator, and set `metric="precomputed"`.
    leaf_size, p, metric, metric_params, n_jobs, verbose
        As in `NearestNeighbors`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
        The sorted labels.
    outputs_2d_ : bool
        Whether there are several outputs.
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.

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
        """Index dense or sparse rows, with one label for each or one column for each output."""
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
