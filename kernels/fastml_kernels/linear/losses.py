"""Losses as strategies: functions of vectors of outputs f and targets.

`terms` returns the loss and its first two derivatives in f. A class's target is ±1.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import (
    LOG2_E,
    Vector,
    exp,
    exp2_nonpositive,
    full_like,
    log,
    maximum,
    minimum,
    where,
)

Terms: TypeAlias = tuple[Vector, Vector, Vector]


@strategy
class Hinge(NamedTuple):
    """A hinge with a rounded corner, of the shortfall z = |target| − sign(target)·f.

    It is zero up to z = 0, then z² / (2·width) until its slope is `steepest`, and then straight.
    """

    width: float
    steepest: float

    def terms(self, target: Vector, output: Vector) -> Terms:
        sign = where(target < 0, full_like(target, -1), 1)
        shortfall = sign * (target - output)
        slope = minimum(self.steepest, maximum(0, shortfall * (1 / self.width)))
        is_curved = (slope > 0) & (slope < self.steepest)
        curvature = where(is_curved, full_like(slope, 1 / self.width), 0)
        return slope * (shortfall - slope * (self.width / 2)), -sign * slope, curvature


@strategy
class Squares(NamedTuple):
    """½·stiffness·(f − target)²."""

    stiffness: float = 1.0

    def terms(self, target: Vector, output: Vector) -> Terms:
        slope = (output - target) * self.stiffness
        return slope * (output - target) * 0.5, slope, full_like(slope, self.stiffness)


@strategy
class LogOdds(NamedTuple):
    """The logistic loss, ln(1 + exp(−target·f)). The curvature is never below `least`."""

    least: float = 1e-200

    def terms(self, target: Vector, output: Vector) -> Terms:
        margin = target * output
        odds = exp2_nonpositive(abs(margin) * -LOG2_E)
        total = odds + 1
        share = 1 / total
        # The second term is what the total rounded away.
        value = maximum(0, -margin) + log(total) + (odds - (total - 1)) * share
        wrong = where(margin > 0, odds, 1) * share
        return value, -target * wrong, maximum(self.least, odds * share * share)


@strategy
class Growth(NamedTuple):
    """The exponential loss, exp(−target·f). It stops growing at exp(`most`), short of overflow."""

    most: float = 300.0

    def terms(self, target: Vector, output: Vector) -> Terms:
        value = exp(minimum(self.most, -target * output))
        return value, -target * value, value


SQUARED_HINGE = Hinge(0.5, np.inf)
