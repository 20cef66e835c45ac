"""What a network is to learn, and how its outputs are scored against that."""

from typing import Any, NamedTuple

import numpy as np

import fastml
from fastml._base.checks import check_sample_weight, check_values
from fastml._base.classes import encode_labels, require_two
from fastml._shared.linear import predicted_codes, require_memory_for_classes
from fastml_kernels.neural.activations import IDENTITY, LOGISTIC
from fastml_kernels.neural.output_loss import (
    LOGISTIC_LOSS,
    POISSON_LOSS,
    SOFTMAX_LOSS,
    SQUARED_LOSS,
)
from fastml_kernels.neural.scaling import mean_and_scale
from fastml_kernels.runtime.arrays import Floats, Ints


class Targets(NamedTuple):
    """Y is one column of classes, or a column of binary labels or of values for each output."""

    Y: Floats
    sample_weight: Floats | None
    is_classification: bool
    n_outputs: int
    loss: int
    activation: int = IDENTITY  # of the output layer

    @property
    def strata(self) -> Ints | None:
        """Each sample's class, if it has just one."""
        return self.Y[:, 0] if self.is_classification and self.Y.shape[1] == 1 else None

    def with_weights(self, dtype: Any) -> tuple[Floats, float]:
        """Return Y with a last column of sample weights of mean 1, and the mean that they had."""
        matrix, mean_weight = np.ones((len(self.Y), self.Y.shape[1] + 1), dtype), 1.0
        with np.errstate(over="ignore"):  # the fit then diverges, and says so
            matrix[:, :-1] = self.Y
        if self.sample_weight is not None:
            mean_weight = float(self.sample_weight.mean())
            matrix[:, -1] = self.sample_weight / mean_weight
        return matrix, mean_weight

    def score(self, outputs: Floats, rows: Ints) -> float:
        """Return the accuracy or R² of some rows' outputs, or NaN if they have overflowed."""
        Y = self.Y[rows]
        sample_weight = None if self.sample_weight is None else self.sample_weight[rows]
        if self.loss == POISSON_LOSS:
            with np.errstate(over="ignore"):
                outputs = np.exp(outputs)
        if not np.isfinite(outputs).all():
            return np.nan
        if not self.is_classification:
            return float(fastml.metrics.r2_score(Y, outputs, sample_weight=sample_weight))
        decisions = outputs - 0.5 if self.activation == LOGISTIC else outputs
        if Y.shape[1] == 1:
            expected, predicted = Y[:, 0], predicted_codes(decisions.T)
        else:
            expected, predicted = Y, decisions > 0
        return fastml.metrics.accuracy_score(expected, predicted, sample_weight=sample_weight)


def class_targets(
    y: Any, n_samples: int, sample_weight: Any, owner: str
) -> tuple[np.ndarray, Targets]:
    """Return the classes, and targets for a softmax layer, or for one logistic output of two."""
    classes, codes = encode_labels(y, n_samples, owner)
    require_two(classes)
    require_memory_for_classes(len(classes), n_samples)
    is_binary = len(classes) == 2
    return classes, Targets(
        Y=codes[:, None],
        sample_weight=check_sample_weight(sample_weight, n_samples),
        is_classification=True,
        n_outputs=1 if is_binary else len(classes),
        loss=LOGISTIC_LOSS if is_binary else SOFTMAX_LOSS,
    )


def standardised_targets(
    y: Any, n_samples: int, sample_weight: Any, owner: str
) -> tuple[Targets, Floats, Floats]:
    """Return values to be learned by squared error, and the mean and scale that they had."""
    Y = check_values(y, n_samples, owner).reshape(n_samples, -1)
    sample_weight = check_sample_weight(sample_weight, n_samples)
    mean, scale = mean_and_scale(Y, Y.shape[1], sample_weight)
    if sample_weight is not None:  # an ignored sample's target may be huge
        Y = np.where(sample_weight[:, None] > 0, Y, mean)
    targets = Targets(
        Y=(Y - mean) / scale,
        sample_weight=sample_weight,
        is_classification=False,
        n_outputs=Y.shape[1],
        loss=SQUARED_LOSS,
    )
    return targets, mean, scale
