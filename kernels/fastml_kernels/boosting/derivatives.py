"""Each row's loss, gradient and Hessian, in its raw output f.

A formula names the one exponential that it needs, and its loss is a + ln b, so that both functions
are taken a vector at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import (
    exp,
    fma,
    lane_sum,
    load,
    load_masked,
    log,
    maximum,
    store,
    strip_lanes,
    zeros,
)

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
def _weighted_loss(plain: Floats, logged: Floats, weights: Floats) -> float:
    """Return Σ weight·(a + ln b)."""
    width = strip_lanes(plain)
    total = zeros(plain, width)
    for i in range(0, len(weights), width):
        n = len(weights) - i
        logs = log(load(logged, i, width))
        total = fma(
            load_masked(weights, i, width, n), load_masked(plain, i, width, n) + logs, total
        )
    return lane_sum(total)


@inline
def _measure(pairs: Floats, sizes: Floats) -> None:
    """Add the pairs' absolute values to `sizes[0]`, and raise `sizes[1]` to them, lane by lane."""
    line, width = pairs.reshape(-1), strip_lanes(pairs)
    sums, peaks = load(sizes, (0, 0), width), load(sizes, (1, 0), width)
    for i in range(0, len(line), width):
        some = load_masked(line, i, width, len(line) - i)
        some = maximum(some, -some)
        sums, peaks = sums + some, maximum(peaks, some)
    store(sizes, (0, 0), sums)
    store(sizes, (1, 0), peaks)


@kernel
def derive(
    formula: Any,
    y: Floats,
    raw: Floats,
    weights: Floats,
    pairs: Floats,
    sizes: Floats,
    wants_loss: bool,
    room: Floats,
) -> float:
    """Write each row's weighted (gradient, Hessian), `_measure` them, and return Σloss."""
    loss, powers, plain, logged = 0.0, room[0], room[1], room[2]
    for first in range(0, len(y), CHUNK):
        t, f, w, out = y[first : first + CHUNK], raw[first:], weights[first:], pairs[first:]
        for i in range(len(t)):
            powers[i] = min(formula.exponent(t[i], f[i]), LARGEST_EXPONENT)
        _exponentiate(powers, len(t))
        line = out.reshape(-1)
        for i in range(len(t)):
            g, h, _, _ = formula.slopes_at(t[i], f[i], powers[i])
            line[2 * i], line[2 * i + 1] = w[i] * g, w[i] * h
        _measure(out[: len(t)], sizes)
        if wants_loss:
            for i in range(len(t)):
                _, _, plain[i], logged[i] = formula.slopes_at(t[i], f[i], powers[i])
            loss += _weighted_loss(plain, logged, w[: len(t)])
    return loss


@kernel
def derive_softmax(
    y: Floats, raw: Floats, weights: Floats, start: int, pairs: Floats, sizes: Floats, room: Floats
) -> float:
    """Do the same for ln Σₖ exp(fₖ) − f_y, on the rows from `start` of each class's line."""
    loss, n_classes, peaks, sums = 0.0, len(raw), room[-1], room[-2]
    for first in range(0, len(y), CHUNK):
        t, w, at = y[first : first + CHUNK], weights[first:], start + first
        for i in range(len(t)):
            peaks[i], sums[i] = -np.inf, 0
        for k in range(n_classes):
            f = raw[k, at:]
            for i in range(len(t)):
                peaks[i] = max(peaks[i], f[i])
        for k in range(n_classes):
            f, powers = raw[k, at:], room[k]
            for i in range(len(t)):
                powers[i] = f[i] - peaks[i]
            _exponentiate(powers, len(t))
            for i in range(len(t)):
                sums[i] += powers[i]
        for k in range(n_classes):
            line, powers = pairs[k, at:].reshape(-1), room[k]
            for i in range(len(t)):
                p = powers[i] / sums[i]
                line[2 * i], line[2 * i + 1] = w[i] * (p - (t[i] == k)), w[i] * p * (1 - p)
            _measure(pairs[k, at : at + len(t)], sizes[k])
        for i in range(len(t)):
            peaks[i] -= raw[int(t[i]), at + i]
        loss += _weighted_loss(peaks, sums, w[: len(t)])
    return loss
