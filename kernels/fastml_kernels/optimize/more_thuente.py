"""The line search of Moré and Thuente (1994), with the constants of L-BFGS-B.

On a convex function `wolfe_search` leads to the same minimum. On another, the step lengths decide
which minimum is found, and with these L-BFGS takes the steps of SciPy's, but for rounding.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.optimize.line_search import WOLFE_C2, Function, Point
from fastml_kernels.runtime.arrays import Floats

WOLFE_C1 = 1e-3
MAX_TRIALS = 20
# Until a minimum is bracketed, each trial goes on by between these multiples of the last advance.
MIN_EXTRAPOLATION, MAX_EXTRAPOLATION = 1.1, 4.0
# A bracket is bisected unless two trials shrink it to this fraction.
SHRINKAGE = 0.66
# The search ends when the bracket is narrower than this fraction of the step length.
MIN_BRACKET = 0.1


class _Step(NamedTuple):
    """A step length t, with φ(t) and φ′(t) as NumPy's floats, which may be divided by zero."""

    length: float
    value: float
    slope: float

    def tilted(self, slope: float) -> "_Step":
        """Return the step on the function φ(t) − slope·t."""
        return _Step(self.length, self.value - slope * self.length, self.slope - slope)


def _cubic_minimiser(a: _Step, b: _Step) -> float:
    """Return the local minimiser of the cubic through two steps, or NaN if it has none.

    With s from 0 at `a` to 1 at `b`, the cubic is a.value + linear·s + quadratic·s² + cubic·s³.
    """
    span = b.length - a.length
    linear = a.slope * span
    cubic = linear + b.slope * span - 2 * (b.value - a.value)
    quadratic = b.value - a.value - linear - cubic
    root = np.sqrt(quadratic**2 - 3 * cubic * linear)
    if quadratic > 0:  # of the two forms of the derivative's zero, the one that does not cancel
        return a.length - span * linear / (root + quadratic)
    return a.length + span * (root - quadratic) / (3 * cubic)


def _next_length(best: _Step, trial: _Step, other: _Step | None) -> float:
    """Return the length to try next. `other` is the far end of the bracket, if there is one."""
    advance = trial.length - best.length
    cubic = _cubic_minimiser(best, trial)
    if trial.value > best.value:
        mean_slope = (trial.value - best.value) / advance
        quadratic = best.length + advance * best.slope / (best.slope - mean_slope) / 2
        if abs(cubic - best.length) < abs(quadratic - best.length):
            return cubic
        return (cubic + quadratic) / 2

    secant = trial.length - advance * trial.slope / (trial.slope - best.slope)
    if trial.slope * best.slope < 0:
        return cubic if abs(cubic - trial.length) > abs(secant - trial.length) else secant

    furthest = trial.length + MAX_EXTRAPOLATION * advance if other is None else other.length
    if abs(trial.slope) >= abs(best.slope):
        return furthest if other is None else _cubic_minimiser(trial, other)
    if not (cubic - trial.length) * advance > 0:
        cubic = furthest
    if other is None:
        nearest = trial.length + MIN_EXTRAPOLATION * advance if best.length else 0.0
        return min(max(cubic, secant, nearest), furthest)
    limit = trial.length + SHRINKAGE * (other.length - trial.length)
    return min(cubic, secant, limit, key=lambda length: abs(length - trial.length))


def more_thuente_search(function: Function, start: Point, direction: Floats) -> Point | None:
    """Return a point that meets the strong Wolfe conditions.

    If the search ends without one, return the best point found, or None if that is the start.
    """
    best = _Step(0.0, np.float64(start.value), np.float64(start.gradient @ direction))
    if not best.slope < 0:
        return None
    armijo_slope = WOLFE_C1 * best.slope
    max_slope = WOLFE_C2 * -best.slope
    best_point = None
    other = None
    widths = [np.inf, np.inf]
    has_passed_minimum = False
    length = 1.0
    for _ in range(MAX_TRIALS):
        x = start.x + length * direction
        point = Point(x, *function(x))
        trial = _Step(length, np.float64(point.value), np.float64(point.gradient @ direction))
        meets_armijo = trial.value <= start.value + armijo_slope * length
        if meets_armijo and abs(trial.slope) <= max_slope:
            return point
        has_passed_minimum |= bool(meets_armijo and trial.slope >= 0)

        # A trial that is lower, but not by enough, is judged by its height above Armijo's line.
        is_too_shallow = trial.value <= best.value and not (meets_armijo or has_passed_minimum)
        tilt = armijo_slope if is_too_shallow else 0.0
        low, new = best.tilted(tilt), trial.tilted(tilt)
        with np.errstate(all="ignore"):
            length = _next_length(low, new, None if other is None else other.tilted(tilt))
        if not new.value <= low.value:  # NaN comes here too
            other = trial
        else:
            if np.sign(new.slope) == -np.sign(low.slope):
                other = best
            best, best_point = trial, point
        if other is None:
            continue

        left, right = sorted([best.length, other.length])
        if right - left <= MIN_BRACKET * right:
            break
        if right - left >= SHRINKAGE * widths[-2] or not left < length < right:
            length = (left + right) / 2
        widths.append(right - left)
    return best_point
