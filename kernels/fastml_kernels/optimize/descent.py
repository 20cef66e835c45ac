"""The loop that all line-search methods share: choose a direction, search along it, and repeat.

With an L1 penalty and L-BFGS directions it is OWL-QN, the orthant-wise limited-memory quasi-Newton
method (Andrew and Gao, 2007). Call it inside `single_threaded_blas`.
"""

from collections.abc import Iterator

from fastml_kernels.optimize.directions import DirectionMethod
from fastml_kernels.optimize.line_search import Function, Point, orthant_search, wolfe_search
from fastml_kernels.optimize.penalties import pseudo_gradient
from fastml_kernels.runtime.arrays import Floats


def descend(
    function: Function,
    start: Floats,
    method: DirectionMethod,
    l1: Floats | None = None,
    max_trials: int = 20,
) -> Iterator[Point]:
    """Yield the start, and then ever lower points of f(x) + Σ l1·|x|, until none can be found.

    The caller decides when to stop. With an L1 penalty, the values include it and the gradients
    are pseudo-gradients. `max_trials` limits the evaluations in one line search.
    """

    def objective(x: Floats) -> tuple[float, Floats]:
        """Return the value with the penalty, and the gradient without it."""
        value, gradient = function(x)
        if l1 is not None:
            value = value + float(l1 @ abs(x))
        return value, gradient

    def search(point: Point, penalised: Point) -> Point | None:
        direction = method.step(penalised)
        if l1 is None:
            return wolfe_search(objective, point, direction, method.wolfe_c2, max_trials)
        # A coordinate may leave zero only downhill.
        direction[(point.x == 0) & (direction * penalised.gradient >= 0)] = 0
        return orthant_search(objective, point, penalised.gradient, direction, l1 > 0, max_trials)

    point = Point(start, *objective(start))
    while True:
        penalised = point
        if l1 is not None:
            penalised = point._replace(gradient=pseudo_gradient(point.x, point.gradient, l1))
        yield penalised
        if not penalised.gradient.any():
            return
        while (following := search(point, penalised)) is None:
            if not method.reset():
                return
        method.update(following.x - point.x, following.gradient - point.gradient)
        point = following
