"""How far to go along a direction of descent."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints

Function: TypeAlias = Callable[[Floats], tuple[float, Floats]]  # gives the value and the gradient

# A step must gain this share of what its first slope promises, and leave at most that of the slope.
FAIR_GAIN, FLAT = 1e-4, 0.9
MOST_GROWTH = 4.0
# Values that differ by less than this share are equal but for rounding: then the slope decides.
ROUNDING = 1e-14


class Point(NamedTuple):
    """A place, and the function's value and gradient there."""

    x: Floats
    value: float
    gradient: Floats


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float


def _between(low: _Trial, high: _Trial) -> float:
    """Return the least point of the cubic through two trials, kept away from both."""
    span = high.length - low.length
    with np.errstate(all="ignore"):
        bend = np.float64(low.slope + high.slope - 3 * (high.value - low.value) / span)
        root = np.sign(span) * np.sqrt(bend**2 - low.slope * high.slope)
        share = 1 - (high.slope + root - bend) / (high.slope - low.slope + 2 * root)
    return low.length + span * (float(np.clip(share, 0.01, 0.9)) if np.isfinite(share) else 0.1)


def wolfe(
    function: Function, start: Point, direction: Floats, flat: float, max_trials: int
) -> Point | None:
    """Return a point that meets Wolfe's strong conditions, or else the best found, if any gains."""
    first = low = _Trial(0.0, start.value, float(start.gradient @ direction))
    high, best, noise, length = None, None, ROUNDING * abs(start.value), 1.0
    if not first.slope < 0:
        return None
    for _ in range(max_trials):
        x = start.x + length * direction
        point = Point(x, *function(x))
        trial = _Trial(length, point.value, float(point.gradient @ direction))
        if (
            not trial.value
            <= min(first.value + FAIR_GAIN * length * first.slope, low.value) + noise
        ):
            high = trial
        elif abs(trial.slope) <= -flat * first.slope:
            return point
        else:
            if trial.slope * (length - low.length) > 0:
                high = low
            low, best = trial, point if trial.value < first.value else best
        length = MOST_GROWTH * length if high is None else _between(low, high)
        if high is not None and length in (low.length, high.length):
            break
    return best


def within_orthant(
    function: Function,
    start: Point,
    slopes: Floats,
    direction: Floats,
    has_kink: Ints,
    max_trials: int,
) -> Point | None:
    """Halve a step until it gains enough. A coordinate that would change its sign stops at zero."""
    signs, length = np.sign(np.where(start.x == 0, -slopes, start.x)), 1.0
    for _ in range(max_trials):
        x = start.x + length * direction
        x[has_kink & (x * signs <= 0)] = 0
        point = Point(x, *function(x))
        if point.value < start.value + FAIR_GAIN * (slopes @ (x - start.x)):
            return point
        length /= 2
    return None
