"""Each row's loss, gradient and Hessian, in its raw output f.

A formula names the one exponential that it needs, and its loss is a + ln b, so that both functions
are taken a vector at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import exp, load, log, store, strip_lanes

# Rows in one pass. Their scratch space stays in the first cache.
CHUNK = 512
# An exponent is cut off here, so that sums of exponentials stay finite.
LARGEST_EXPONENT = 650.0


@strategy
class Residual(NamedTuple):
    """For r = f − y: ½·(s·r)² while the gradient s·r is within [low, high], and linear beyond.

    That is squared error and Huber's loss. An infinite s gives the pinball loss.
    """

    slope: float
    low: float
    high: float

    def exponent(self, y: float, f: float) -> float:
        """Return what to take the exponential of."""
        return 0.0

    def slopes_at(self, y: float, f: float, e: float) -> tuple[float, float, float, float]:
        """Return the gradient, the Hessian, a and b."""
        g = min(max(self.slope * (f - y), self.low), self.high) if f != y else 0.0
        return g, 1.0, g * (f - y - g / self.slope / 2), 1.0


@strategy
class Logistic(NamedTuple):
    """ln(1 + eᶠ) − y·f, for y of 0 or 1."""

    unused: int = 0

    def exponent(self, y: float, f: float) -> float:
        return -abs(f)

    def slopes_at(self, y: float, f: float, e: float) -> tuple[float, float, float, float]:
        likely, margin = 1 / (1 + e), (2 * y - 1) * f
        wrong = likely * (e if margin > 0 else 1.0)
        return (1 - 2 * y) * wrong, e * likely * likely, max(0.0, -margin), 1 + e


@strategy
class Exponential(NamedTuple):
    """exp(∓f) for y of 1 or 0: the loss that AdaBoost minimises."""

    unused: int = 0

    def exponent(self, y: float, f: float) -> float:
        return (1 - 2 * y) * f

    def slopes_at(self, y: float, f: float, e: float) -> tuple[float, float, float, float]:
        return (1 - 2 * y) * e, e, e, 1.0


@strategy
class LogLink(NamedTuple):
    """Poisson's eᶠ − y·f if the sign is 1, and the gamma's y·e⁻ᶠ + f if it is −1."""

    sign: float

    def exponent(self, y: float, f: float) -> float:
        return self.sign * f

    def slopes_at(self, y: float, f: float, e: float) -> tuple[float, float, float, float]:
        curved, straight = (e, y) if self.sign > 0 else (y * e, 1.0)
        return self.sign * (curved - straight), curved, curved - self.sign * straight * f, 1.0


@inline
def _exponentiate(values: Floats, n: int) -> None:
    for i in range(0, n, strip_lanes(values)):
        store(values, i, exp(load(values, i, strip_lanes(values))))


@inline
def _weighted_logs(values: Floats, weights: Floats) -> float:
    for i in range(0, len(weights), strip_lanes(values)):
        store(values, i, log(load(values, i, strip_lanes(values))))
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * values[i]
    return total


@kernel
def derive(
    formula: Any,
    y: Floats,
    raw: Floats,
    weights: Floats,
    pairs: Floats,
    wants_loss: bool,
    room: Floats,
) -> tuple[float, float, float]:
    """Write each row's weighted (gradient, Hessian). Return Σ|gradient|, ΣHessian and Σloss."""
    steepness = curvature = loss = 0.0
    for first in range(0, len(y), CHUNK):
        t, f, w, out = y[first : first + CHUNK], raw[first:], weights[first:], pairs[first:]
        for i in range(len(t)):
            room[i] = min(formula.exponent(t[i], f[i]), LARGEST_EXPONENT)
        _exponentiate(room, len(t))
        for i in range(len(t)):
            g, h, a, room[i] = formula.slopes_at(t[i], f[i], room[i])
            out[i, 0], out[i, 1] = w[i] * g, w[i] * h
            steepness, curvature, loss = (
                steepness + abs(w[i] * g),
                curvature + w[i] * h,
                loss + w[i] * a,
            )
        if wants_loss:
            loss += _weighted_logs(room, w[: len(t)])
    return steepness, curvature, loss


@kernel
def derive_softmax(
    y: Floats, raw: Floats, weights: Floats, start: int, pairs: Floats, totals: Floats, room: Floats
) -> float:
    """Do the same for ln Σₖ exp(fₖ) − f_y, on the rows from `start` of each class's line.

    The sums of each class go to `totals`. Return Σloss.
    """
    loss, n_classes, peaks, sums = 0.0, len(raw), room[-1], room[-2]
    for first in range(0, len(y), CHUNK):
        t, w, at = y[first : first + CHUNK], weights[first:], start + first
        for i in range(len(t)):
            peaks[i], sums[i] = -np.inf, 0
        for k in range(n_classes):
            for i, f in enumerate(raw[k, at : at + len(t)]):
                peaks[i] = max(peaks[i], f)
        for k in range(n_classes):
            for i, f in enumerate(raw[k, at : at + len(t)]):
                room[k, i] = f - peaks[i]
                loss -= w[i] * room[k, i] * (t[i] == k)
            _exponentiate(room[k], len(t))
            for i in range(len(t)):
                sums[i] += room[k, i]
        for k in range(n_classes):
            out, steepness, curvature = pairs[k, at:], 0.0, 0.0
            for i in range(len(t)):
                p = room[k, i] / sums[i]
                out[i, 0], out[i, 1] = w[i] * (p - (t[i] == k)), w[i] * p * (1 - p)
                steepness, curvature = steepness + abs(out[i, 0]), curvature + out[i, 1]
            totals[k, 0], totals[k, 1] = totals[k, 0] + steepness, totals[k, 1] + curvature
        loss += _weighted_logs(sums, w[: len(t)])
    return loss
