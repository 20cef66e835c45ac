"""L-BFGS, and its orthant-wise variant for an L1 penalty (Andrew and Gao, 2007).

Call it inside `single_threaded_blas`.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas

from fastml_kernels.optimize.line_search import Function, Point, within_orthant, wolfe
from fastml_kernels.runtime.arrays import Floats


class Memory:
    """The last few steps s and changes of gradient y, which stand for the inverse Hessian."""

    def __init__(self, size: int) -> None:
        self.pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=size)

    def note(self, step: Floats, change: Floats) -> None:
        """Remember a step, if the function curved upwards along it."""
        if (curvature := float(step @ change)) > 0:
            self.pairs.append((step, change, curvature))

    def direction(self, gradient: Floats) -> Floats:
        """Return −H⁻¹·gradient, by the two-loop recursion."""
        found, shares = -gradient, []
        for step, change, curvature in reversed(self.pairs):
            shares.append(step @ found / curvature)
            found = blas.daxpy(change, found, a=-shares[-1])
        if self.pairs:
            _, change, curvature = self.pairs[-1]
            found *= curvature / (change @ change)
        for (step, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            found = blas.daxpy(step, found, a=share - change @ found / curvature)
        return found


def _steepest(point: Point, l1: Floats) -> Floats:
    """Return the least slope that the penalty's kinks allow."""
    at_zero = point.gradient - point.gradient.clip(-l1, l1)
    return np.where(point.x == 0, at_zero, point.gradient + l1 * np.sign(point.x))


def lbfgs(
    function: Function,
    start: Floats,
    l1: Floats | None = None,
    n_memories: int = 10,
    max_trials: int = 20,
) -> Iterator[Point]:
    """Yield the start, and ever lower points of f(x) + Σ l1·|x|, until none can be found.

    Their gradients count the penalty in. When to stop is for the caller to say.
    """

    def penalised(x: Floats) -> tuple[float, Floats]:
        value, gradient = function(x)
        return value if l1 is None else value + float(l1 @ abs(x)), gradient

    point, memory = Point(start, *penalised(start)), Memory(n_memories)
    while True:
        slopes = point.gradient if l1 is None else _steepest(point, l1)
        yield point._replace(gradient=slopes)
        found = None
        while found is None:
            if not slopes.any():
                return
            direction = memory.direction(slopes)
            length = 1.0 if memory.pairs else 1 / float(blas.dnrm2(direction))
            if l1 is None:
                found = wolfe(penalised, point, direction, length, max_trials)
            else:  # a coordinate may leave zero only downhill
                direction[(point.x == 0) & (direction * slopes >= 0)] = 0
                found = within_orthant(penalised, point, slopes, direction, length, max_trials)
            if found is None and not memory.pairs:
                return
            if found is None:
                memory.pairs.clear()
        memory.note(found.x - point.x, found.gradient - point.gradient)
        point = found
