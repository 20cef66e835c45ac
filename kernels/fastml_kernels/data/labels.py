"""Encoded labels with their weights, and their one-against-rest problems."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.distributed import per_row
from fastml_kernels.runtime.arrays import Floats, Ints


class Labels(NamedTuple):
    """Each row's class and weight, and each class's weight."""

    codes: Ints
    weights: Floats
    class_weights: Floats

    def row_weights(self) -> Floats:
        """Return each row's weight times its class's."""
        by_class = self.class_weights
        if (by_class == 1).all():
            return per_row(np.copy, self.weights)
        return per_row(lambda codes, weights: weights * by_class[codes], self.codes, self.weights)

    @property
    def positives(self) -> range:
        """Return the positive class of each problem. Two classes need only one."""
        n_classes = len(self.class_weights)
        return range(1, 2) if n_classes == 2 else range(n_classes)

    def against_rest(self, positive: int, rows: slice = slice(None)) -> tuple[Floats, Floats]:
        """Return the targets, ±1, and the weights of one class's problem.

        Among more than two classes, the negative rows get no class weight, as in LIBLINEAR.
        """
        is_positive = (self.codes[rows] == positive).view(np.uint8)
        rest = self.class_weights[0] if len(self.class_weights) == 2 else 1.0
        factor = self.class_weights[positive]
        factors = rest if rest == factor else np.where(is_positive, factor, rest)
        return is_positive * 2.0 - 1, self.weights[rows] * factors
