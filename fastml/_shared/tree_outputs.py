"""The targets of trees and their ensembles, and how a row's *values* become predictions.

A row's values are its outputs, or the shares of all its outputs' classes one after another.
"""

from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import (
    check_labels,
    check_products,
    check_values,
    warn_of_column,
)
from fastml._base.classes import CLASS_WEIGHT, CLASSES, weights_of_classes
from fastml._base.scoring import ScoredByAccuracy, ScoredByR2
from fastml._base.state import Field, OneOrEach, Value
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.tree.criteria import ENTROPY, ERROR, MEDIANS, POISSON, SQUARES, Targets

CLASS_CRITERIA = {"gini": SQUARES, "entropy": ENTROPY, "log_loss": ENTROPY, "error": ERROR}
VALUE_CRITERIA = {
    "squared_error": SQUARES,
    "friedman_mse": SQUARES,
    "absolute_error": MEDIANS,
    "poisson": POISSON,
}


class _Outputs:
    _takes_outputs: ClassVar = True  # more than one
    _takes_column: ClassVar = True  # y of shape (n, 1), with no warning
    _values: Any
    n_outputs_: int

    def _count_outputs(self, shape: tuple[int, ...]) -> None:
        if shape[1] > 1 and not self._takes_outputs:
            raise ValueError(f"y should be a 1d array, got an array of shape {shape} instead.")
        self.n_outputs_ = shape[1]


class Classifies(ScoredByAccuracy, _Outputs):
    """A classifier that is a function `_values` of rows."""

    _output_rules: ClassVar = {
        "criterion": params.one_of(*CLASS_CRITERIA),
        "class_weight": CLASS_WEIGHT | params.instance(list, "a list of dicts"),
    }
    _output_state: ClassVar[dict[str, Field]] = {
        "n_outputs_": Value(int, "outputs"),
        "classes_": OneOrEach(CLASSES),
    }
    classes_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = self._takes_outputs
        return tags

    @property
    def _class_lists(self) -> list[np.ndarray]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    @property
    def _ends(self) -> Ints:
        return np.array([*accumulate(map(len, self._class_lists))])

    @property
    def n_classes_(self) -> Any:
        """The number of classes, or of each output's."""
        return len(self.classes_) if self.n_outputs_ == 1 else np.diff(self._ends, prepend=0)

    def _learn_targets(self, y: Any, n_rows: int, criterion: str) -> Targets:
        classes, codes = check_labels(y, n_rows, type(self).__name__, self._takes_column)
        self._count_outputs(codes.shape)
        self.classes_ = classes if len(classes) > 1 else classes[0]
        numbers = codes + np.append(0.0, self._ends[:-1])
        return Targets(numbers, self._ends, CLASS_CRITERIA[criterion])

    def _with_class_weights(
        self, given: Any, targets: Targets, weights: Floats | None, counts: Floats | None = None
    ) -> Floats | None:
        """Return the weights times each output's class weights. "balanced" evens out `counts`."""
        if given is None:
            return weights
        each = (
            given
            if isinstance(given, list)
            else [given] * (1 if isinstance(given, dict) else self.n_outputs_)
        )
        if len(each) != self.n_outputs_ or not all(CLASS_WEIGHT.accepts(one) for one in each):
            raise ValueError(
                f"For {self.n_outputs_} outputs, class_weight should be a list of as many dicts."
            )
        product = np.ones(len(targets.y)) if weights is None else weights
        for one, classes, numbers, end in zip(
            each, self._class_lists, targets.y.T, targets.ends, strict=True
        ):
            codes = numbers.astype(int) - (end - len(classes))
            product = product * weights_of_classes(one, classes, np.bincount(codes, counts))[codes]
        if not 0 < product.sum() < np.inf:
            raise ValueError(
                "With class_weight, every row's weight is zero, or their sum overflows."
            )
        return product

    def _shares(self, values: Floats) -> Any:
        return values if self.n_outputs_ == 1 else np.split(values, self._ends[:-1], axis=1)

    def _labels(self, values: Floats) -> np.ndarray:
        if self.n_outputs_ == 1:
            return self.classes_[values.argmax(axis=1)]
        pairs = zip(self.classes_, self._shares(values), strict=True)
        return np.column_stack([classes[shares.argmax(axis=1)] for classes, shares in pairs])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class, the first of equals."""
        return self._labels(self._values(X))

    def predict_proba(self, X: ArrayLike) -> Any:
        """Return each class's probability. For several outputs, a list of such arrays."""
        return self._shares(self._values(X))

    def predict_log_proba(self, X: ArrayLike) -> Any:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return self._shares(np.log(self._values(X)))


class Regresses(ScoredByR2, _Outputs):
    """A regressor that is a function `_values` of rows."""

    _output_rules: ClassVar = {"criterion": params.one_of(*VALUE_CRITERIA)}
    _output_state: ClassVar[dict[str, Field]] = {"n_outputs_": Value(int, "values")}
    _ends = np.empty(0, int)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._takes_outputs
        return tags

    def _learn_targets(self, y: Any, n_rows: int, criterion: str) -> Targets:
        values = check_values(y, n_rows, type(self).__name__)
        if values.shape[1:] == (1,) and not self._takes_column:
            warn_of_column()
        values = values.reshape(n_rows, -1)
        self._count_outputs(values.shape)
        check_products(np.abs(values).max(), "y")
        if criterion == "poisson" and values.min() < 0:
            raise ValueError("Some value(s) of y are negative, which Poisson regression forbids.")
        if criterion == "poisson" and not values.any():
            raise ValueError("Sum of y is not positive, which Poisson regression requires.")
        return Targets(values, self._ends, VALUE_CRITERIA[criterion])

    def _with_class_weights(
        self, given: Any, targets: Targets, weights: Any, counts: Any = None
    ) -> Any:
        return weights

    def _labels(self, values: Floats) -> Floats:
        return values[:, 0] if values.shape[1] == 1 else values

    def predict(self, X: ArrayLike) -> Floats:
        """Return each row's output or outputs."""
        return self._labels(self._values(X))


class HeldOut(NamedTuple):
    """Rows that judge a tree. A class that the tree does not know is −1."""

    X: Matrix
    y: Floats
    weights: Floats
