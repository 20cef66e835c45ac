"""Line searches, which choose the step length t along a descent direction d.

They work on φ(t) = f(x + t·d), whose derivative φ′(t) = ∇f·d is called the slope. The source is
chapter 3 of Nocedal and Wright, *Numerical Optimization*.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints

Function: TypeAlias = Callable[[Floats], tuple[float, Floats]]  # returns the value and the gradient

# Wolfe's conditions are φ(t) ≤ φ(0) + c₁·t·φ′(0), which is also Armijo's, and |φ′(t)| ≤ c₂·|φ′(0)|.
# These are the usual constants for quasi-Newton methods, which accept most first trials.
WOLFE_C1 = 1e-4
WOLFE_C2 = 0.9
# The factor by which a trial step grows until a minimum is bracketed.
EXPANSION = 4.0
# Values of a function that differ by less than this fraction are equal except for rounding.
VALUE_ROUNDING = 1e-14
# The exact search ends when the slope, or the bracket, has shrunk to this fraction.
EXACT_SEARCH_TOL = 0.01
# The number of trials after which the backtracking and exact searches give up.
MAX_SEARCH_TRIALS = 40


class Point(NamedTuple):
    """A point x, with the function's value and gradient there."""

    x: Floats
    value: float
    gradient: Floats


class _Trial(NamedTuple):
    """A step length t, with φ(t) and φ′(t)."""

    length: float
    value: float
    slope: float


def _cubic_interpolation(low: _Trial, high: _Trial) -> float:
    """Return the minimiser of the cubic through two trials, kept away from both ends."""
    span = high.length - low.length
    with np.errstate(all="ignore"):
        d1 = np.float64(low.slope + high.slope - 3 * (high.value - low.value) / span)
        d2 = np.sign(span) * np.sqrt(d1**2 - low.slope * high.slope)
        fraction = 1 - (high.slope + d2 - d1) / (high.slope - low.slope + 2 * d2)
    if not np.isfinite(fraction):
        fraction = 0.1
    return low.length + span * float(np.clip(fraction, 0.01, 0.9))


def wolfe_search(
    function: Function, start: Point, direction: Floats, c2: float, max_trials: int
) -> Point | None:
    """Return a point that meets the strong Wolfe conditions, by bracketing and interpolation.

    If the trials run out, return the lowest point found, or None if none is below the start.
    """
    first = _Trial(0.0, start.value, float(start.gradient @ direction))
    if not first.slope < 0:
        return None
    rounding = VALUE_ROUNDING * abs(start.value)  # within this, only the slope decides
    low = first  # the lowest trial that meets Armijo's condition
    high = None  # the other end of the bracket, once there is one
    best = None
    length = 1.0
    for _ in range(max_trials):
        x = start.x + length * direction
        point = Point(x, *function(x))
        trial = _Trial(length, point.value, float(point.gradient @ direction))
        armijo_bound = first.value + WOLFE_C1 * length * first.slope
        if not trial.value <= min(armijo_bound, low.value) + rounding:  # NaN comes here too
            high = trial
        elif abs(trial.slope) <= -c2 * first.slope:
            return point
        else:
            if trial.slope * (length - low.length) > 0:
                high = low
            low = trial
            if trial.value < first.value:
                best = point
        if high is None:
            length = EXPANSION * length
        else:
            length = _cubic_interpolation(low, high)
            if length in (low.length, high.length):
                break
    return best


def orthant_search(
    function: Function,
    start: Point,
    pseudo_gradient: Floats,
    direction: Floats,
    is_penalised: Ints,
    max_trials: int,
) -> Point | None:
    """Return the result of OWL-QN's projected backtracking search, or None if it fails.

    A coordinate under the L1 penalty that would change its sign is set to zero instead.
    """
    orthant = np.sign(np.where(start.x == 0, -pseudo_gradient, start.x))
    length = 1.0
    for _ in range(max_trials):
        x = start.x + length * direction
        x[is_penalised & (x * orthant <= 0)] = 0
        point = Point(x, *function(x))
        if point.value < start.value + WOLFE_C1 * (pseudo_gradient @ (x - start.x)):
            return point
        length /= 2
    return None


def backtracking_search(
    value_at: Callable[[float], float], max_value: float, slope: float = 0.0, length: float = 1.0
) -> tuple[float, float]:
    """Halve the step length t until φ(t) ≤ `max_value` + c₁·t·`slope`, and return t and φ(t).

    With φ(0) and φ′(0) as the arguments, that is Armijo's condition. The last call of `value_at` is
    at the t that is returned, unless every trial fails: the result is then 0 and `max_value`.
    """
    for _ in range(MAX_SEARCH_TRIALS):
        value = value_at(length)
        if value <= max_value + WOLFE_C1 * length * slope:
            return length, value
        length /= 2
    return 0.0, max_value


def exact_search(derivatives_at: Callable[[float], Floats], first_slope: float) -> float:
    """Return the step length in [0, 1] that nearly minimises a convex φ, from φ′ and φ″ alone.

    It finds the root of φ′ by Newton's method in one variable, safeguarded by bisection. The
    bisection is geometric, because the root may be many orders of magnitude below 1.
    """
    slope_tol = EXACT_SEARCH_TOL * -first_slope
    low, high = 0.0, 1.0
    length = 1.0
    for _ in range(MAX_SEARCH_TRIALS):
        slope, curvature = derivatives_at(length)
        if slope < 0:
            low = length
        else:
            high = length
        if abs(slope) < slope_tol or high - low < EXACT_SEARCH_TOL * high:
            break
        if curvature and low < length - slope / curvature < high:
            length = length - slope / curvature
        elif low:
            length = np.sqrt(low * high)
        else:
            length = high / 8
    return length if slope < slope_tol else low
