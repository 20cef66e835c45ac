"""The loop of every method of descent. An L1 penalty is taken orthant-wise (Andrew and Gao, 2007).

Call it inside `single_threaded_blas`.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from fastml_kernels.optimize.directions import Guide, Operator
from fastml_kernels.optimize.line_search import Function, Point, within_orthant, wolfe
from fastml_kernels.runtime.arrays import Floats


def _steepest(point: Point, l1: Floats) -> Floats:
    """Return the least slope that the penalty's kinks allow."""
    at_zero = point.gradient - point.gradient.clip(-l1, l1)
    return np.where(point.x == 0, at_zero, point.gradient + l1 * np.sign(point.x))


def descend(
    function: Function, start: Floats, guide: Guide, l1: Floats | None = None, max_trials: int = 20
) -> Iterator[Point]:
    """Yield the start, and ever lower points of f(x) + Σ l1·|x|, until none can be found.

    Their gradients count the penalty in. When to stop is for the caller to say.
    """

    def penalised(x: Floats) -> tuple[float, Floats]:
        value, gradient = function(x)
        return value if l1 is None else value + float(l1 @ abs(x)), gradient

    point = Point(start, *penalised(start))
    while True:
        yield (shown := point if l1 is None else point._replace(gradient=_steepest(point, l1)))
        found, slopes = None, shown.gradient
        while found is None:
            if not slopes.any():
                return
            step = guide.step(shown)
            if l1 is None:
                found = wolfe(penalised, point, step, guide.flat, max_trials)
            else:  # a coordinate may leave zero only downhill
                step[(point.x == 0) & (step * slopes >= 0)] = 0
                found = within_orthant(penalised, point, slopes, step, l1 > 0, max_trials)
            if found is None and not guide.forget():
                return
        guide.note(found.x - point.x, found.gradient - point.gradient)
        point = found


def newton(function: Function, hessian: Operator, x: Floats) -> Iterator[Point]:
    """Yield the start, and the points of whole Newton steps. They need not go down.

    They end at a singular Hessian.
    """
    while True:
        yield (point := Point(x, *function(x)))
        *_, step, is_singular = lapack.dgesv(hessian(x), point.gradient)
        if is_singular:
            return
        x = x - step
