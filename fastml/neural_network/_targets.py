"""What a network is to learn, and how its outputs are scored against that."""

from typing import Any, NamedTuple

import numpy as np

import fastml
from fastml._base.checks import check_sample_weight, check_values
from fastml._base.classes import encode_labels, require_two
from fastml._shared.linear import require_memory_for_classes, winners
from fastml_kernels.neural.activations import IDENTITY, LOGISTIC
from fastml_kernels.neural.losses import BINARY, POISSON, SOFTMAX, SQUARED
from fastml_kernels.neural.scaling import scaling_of
from fastml_kernels.runtime.arrays import Floats, Ints


class Targets(NamedTuple):
    """Y is one column of classes, or a column of labels or of values for each output."""

    Y: Floats
    weights: Floats | None
    are_classes: bool
    n_outputs: int
    loss: int
    activation: int = IDENTITY  # of the outputs

    @property
    def strata(self) -> Ints | None:
        """Each row's class, if it has just one."""
        return self.Y[:, 0] if self.are_classes and self.Y.shape[1] == 1 else None

    def table(self, dtype: Any) -> tuple[Floats, float]:
        """Return the targets beside weights whose mean is 1, and the mean that they had."""
        table = np.ones((len(self.Y), self.Y.shape[1] + 1), dtype)
        mean = 1.0 if self.weights is None else float(self.weights.mean())
        with np.errstate(over="ignore"):  # the fit then diverges, and says so
            table[:, :-1] = self.Y
        if self.weights is not None:
            table[:, -1] = self.weights / mean
        return table, mean

    def score(self, outputs: Floats, rows: Ints) -> float:
        """Return the accuracy or R² of some rows' outputs, or NaN if they have overflowed."""
        Y, weights = self.Y[rows], None if self.weights is None else self.weights[rows]
        with np.errstate(over="ignore"):
            guesses = np.exp(outputs) if self.loss == POISSON else outputs
        if not np.isfinite(guesses).all():
            return np.nan
        if not self.are_classes:
            return float(fastml.metrics.r2_score(Y, guesses, sample_weight=weights))
        sums = guesses - 0.5 * (self.activation == LOGISTIC)
        pair = (Y[:, 0], winners(sums.T)) if Y.shape[1] == 1 else (Y, sums > 0)
        return fastml.metrics.accuracy_score(*pair, sample_weight=weights)


def class_targets(
    y: Any, n_rows: int, sample_weight: Any, owner: str
) -> tuple[np.ndarray, Targets]:
    """Return the classes, and targets for a softmax layer, or for one logistic output of two."""
    classes, codes = encode_labels(y, n_rows, owner)
    require_two(classes)
    require_memory_for_classes(len(classes), n_rows)
    layer = (1, BINARY) if len(classes) == 2 else (len(classes), SOFTMAX)
    return classes, Targets(
        codes[:, None], check_sample_weight(sample_weight, n_rows), True, *layer
    )


def standardised_targets(
    y: Any, n_rows: int, sample_weight: Any, owner: str
) -> tuple[Targets, Floats, Floats]:
    """Return values to be learned by squared error, and the mean and scale that they had."""
    Y = check_values(y, n_rows, owner).reshape(n_rows, -1)
    weights = check_sample_weight(sample_weight, n_rows)
    mean, scale = scaling_of(Y, Y.shape[1], weights)
    Y = Y if weights is None else np.where(weights[:, None] > 0, Y, mean)
    return Targets((Y - mean) / scale, weights, False, Y.shape[1], SQUARED), mean, scale
