"""The targets of trees and their ensembles, and how a sample's *values* become predictions.

A sample's values are its predicted outputs, or the probabilities of all its outputs' classes, one
output after another.
"""

from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_labels, check_products, check_values, warn_of_column
from fastml._base.classes import CLASS_WEIGHT, CLASSES, weights_of_classes
from fastml._base.scoring import ScoredByAccuracy, ScoredByR2
from fastml._base.state import Field, OneOrEach, Value
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.criteria import (
    ABSOLUTE_ERROR,
    ENTROPY,
    MISCLASSIFICATION,
    POISSON,
    SQUARES,
    Targets,
)

CLASSIFICATION_CRITERIA = {
    "gini": SQUARES,
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "error": MISCLASSIFICATION,
}
REGRESSION_CRITERIA = {
    "squared_error": SQUARES,
    "friedman_mse": SQUARES,
    "absolute_error": ABSOLUTE_ERROR,
    "poisson": POISSON,
}


class OutputsMixin:
    """What the two mixins below offer to code that serves both tasks, and need of a model."""

    _allows_multioutput: ClassVar = True  # whether y may have several outputs
    _allows_column_y: ClassVar = True  # whether y may have the shape (n_samples, 1) with no warning
    n_outputs_: int

    def _values(self, X: Any) -> Floats:
        """Return each sample's values, as (n_samples, n_values). The model defines this."""
        raise NotImplementedError

    def _learn_targets(self, y: Any, n_samples: int, criterion: str) -> Targets:
        """Check y, set the fitted attributes that describe it, and return it as trees take it."""
        raise NotImplementedError

    def _labels(self, values: Floats) -> np.ndarray:
        """Return the predictions of samples that have these values."""
        raise NotImplementedError

    def _with_class_weights(
        self,
        class_weight: Any,
        targets: Targets,
        sample_weight: Floats | None,
        counts: Floats | None = None,
    ) -> Any:
        """Return the sample weights times their classes' weights, if there are classes."""
        return sample_weight

    @property
    def _class_lists(self) -> list[np.ndarray]:
        """The classes of each output. A regressor has none."""
        return []

    @property
    def _class_ends(self) -> Ints:
        """Where each output's classes end among a sample's values. It is empty for a regressor."""
        return np.array([*accumulate(map(len, self._class_lists))], int)

    def _count_outputs(self, shape: tuple[int, ...]) -> None:
        if shape[1] > 1 and not self._allows_multioutput:
            raise ValueError(f"y should be a 1d array, got an array of shape {shape} instead.")
        self.n_outputs_ = shape[1]


class TreeClassifierMixin(ScoredByAccuracy, OutputsMixin):
    """The methods of a classifier whose `_values` are class probabilities."""

    _output_rules: ClassVar = {
        "criterion": params.one_of(*CLASSIFICATION_CRITERIA),
        "class_weight": CLASS_WEIGHT | params.instance(list, "a list of dicts"),
    }
    _output_state: ClassVar[dict[str, Field]] = {
        "n_outputs_": Value(int, "outputs"),
        "classes_": OneOrEach(CLASSES),
    }
    classes_: Any  # an array, or a list with one for each output

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = self._allows_multioutput
        return tags

    @property
    def _class_lists(self) -> list[np.ndarray]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    @property
    def n_classes_(self) -> Any:
        """The number of classes, or of each output's."""
        return len(self.classes_) if self.n_outputs_ == 1 else np.diff(self._class_ends, prepend=0)

    def _learn_targets(self, y: Any, n_samples: int, criterion: str) -> Targets:
        classes, codes = check_labels(y, n_samples, type(self).__name__, self._allows_column_y)
        self._count_outputs(codes.shape)
        self.classes_ = classes if len(classes) > 1 else classes[0]
        first_classes = np.append(0.0, self._class_ends[:-1])
        return Targets(codes + first_classes, self._class_ends, CLASSIFICATION_CRITERIA[criterion])

    def _with_class_weights(
        self,
        class_weight: Any,
        targets: Targets,
        sample_weight: Floats | None,
        counts: Floats | None = None,
    ) -> Any:
        """Multiply by each output's class weights. "balanced" counts sample i `counts[i]` times."""
        if class_weight is None:
            return sample_weight
        if isinstance(class_weight, list):
            by_output = class_weight
        elif isinstance(class_weight, dict):
            by_output = [class_weight]
        else:
            by_output = [class_weight] * self.n_outputs_
        if len(by_output) != self.n_outputs_ or not all(map(CLASS_WEIGHT.accepts, by_output)):
            raise ValueError(
                f"For {self.n_outputs_} outputs, class_weight should be a list of as many dicts."
            )
        product = np.ones(len(targets.y)) if sample_weight is None else sample_weight
        for output, classes in enumerate(self._class_lists):
            first_class = targets.class_ends[output] - len(classes)
            codes = targets.y[:, output].astype(int) - first_class
            factors = weights_of_classes(by_output[output], classes, np.bincount(codes, counts))
            product = product * factors[codes]
        if not 0 < product.sum() < np.inf:
            raise ValueError(
                "With class_weight, every row's weight is zero, or their sum overflows."
            )
        return product

    def _by_output(self, values: Floats) -> Any:
        """Return the values of the only output, or a list of each output's."""
        return values if self.n_outputs_ == 1 else np.split(values, self._class_ends[:-1], axis=1)

    def _labels(self, values: Floats) -> np.ndarray:
        if self.n_outputs_ == 1:
            return self.classes_[values.argmax(axis=1)]
        outputs = zip(self.classes_, self._by_output(values), strict=True)
        return np.column_stack([classes[p.argmax(axis=1)] for classes, p in outputs])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each sample's most probable class. Ties go to the first class.

        The shape is (n_samples,), or (n_samples, n_outputs) for several outputs.
        """
        return self._labels(self._values(X))

    def predict_proba(self, X: ArrayLike) -> Any:
        """Return each class's probability, as (n_samples, n_classes).

        For several outputs, it is a list with one such array for each.
        """
        return self._by_output(self._values(X))

    def predict_log_proba(self, X: ArrayLike) -> Any:
        """Return each class's log-probability, as (n_samples, n_classes).

        For several outputs, it is a list with one such array for each.
        """
        with np.errstate(divide="ignore"):
            return self._by_output(np.log(self._values(X)))


class TreeRegressorMixin(ScoredByR2, OutputsMixin):
    """The methods of a regressor whose `_values` are its predicted outputs."""

    _output_rules: ClassVar = {"criterion": params.one_of(*REGRESSION_CRITERIA)}
    _output_state: ClassVar[dict[str, Field]] = {"n_outputs_": Value(int, "values")}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._allows_multioutput
        return tags

    def _learn_targets(self, y: Any, n_samples: int, criterion: str) -> Targets:
        values = check_values(y, n_samples, type(self).__name__)
        if values.shape[1:] == (1,) and not self._allows_column_y:
            warn_of_column()
        values = values.reshape(n_samples, -1)
        self._count_outputs(values.shape)
        check_products(np.abs(values).max(), "y")
        if criterion == "poisson" and values.min() < 0:
            raise ValueError("Some value(s) of y are negative, which Poisson regression forbids.")
        if criterion == "poisson" and not values.any():
            raise ValueError("Sum of y is not positive, which Poisson regression requires.")
        return Targets(values, self._class_ends, REGRESSION_CRITERIA[criterion])

    def _labels(self, values: Floats) -> Floats:
        return values[:, 0] if values.shape[1] == 1 else values

    def predict(self, X: ArrayLike) -> Floats:
        """Return the predicted targets, as (n_samples,) or (n_samples, n_outputs)."""
        return self._labels(self._values(X))
