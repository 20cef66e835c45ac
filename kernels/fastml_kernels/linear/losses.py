"""Losses of one row, as strategies: functions of the output f and a target.

`terms` returns the loss and its first two derivatives in f.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.compilation import strategy


@strategy
class Hinge(NamedTuple):
    """A hinge with a rounded corner, of the shortfall z = |target| − sign(target)·f.

    It is zero up to z = 0, then z² / (2·width) until its slope is `steepest`, and then straight.
    """

    width: float
    steepest: float

    def terms(self, target: float, output: float) -> tuple[float, float, float]:
        sign = math.copysign(1, target)
        shortfall = sign * (target - output)
        slope = min(max(shortfall * (1 / self.width), 0.0), self.steepest)
        curvature = (1 / self.width) * ((slope > 0) & (slope < self.steepest))
        return slope * (shortfall - slope * self.width / 2), -sign * slope, curvature


SQUARED_HINGE = Hinge(0.5, np.inf)
