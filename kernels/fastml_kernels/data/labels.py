"""Labels with weights, and the two-class problems that set each class against the rest."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.spread import per_row
from fastml_kernels.runtime.arrays import Floats, Ints


class Labels(NamedTuple):
    """Each row's class and weight, and each class's weight."""

    codes: Ints
    weights: Floats
    class_weights: Floats

    def row_weights(self) -> Floats:
        """Return each row's weight times its class's."""
        by_class = self.class_weights
        return per_row(lambda codes, weights: weights * by_class[codes], self.codes, self.weights)

    @property
    def positives(self) -> range:
        """Return the positive class of each problem. Two classes need only one."""
        return range(len(self.class_weights) == 2, len(self.class_weights))

    def against_rest(self, positive: int, rows: slice = slice(None)) -> tuple[Floats, Floats]:
        """Return signs and weights. Among more than two classes, the rest get no class weight."""
        is_positive = (self.codes[rows] == positive).view(np.uint8)
        rest = self.class_weights[0] if len(self.class_weights) == 2 else 1.0
        factor = self.class_weights[positive]
        factors = rest if rest == factor else np.where(is_positive, factor, rest)
        return is_positive * 2.0 - 1, self.weights[rows] * factors
