"""Solving by a few passes, where the columns are many and nearly independent.

Forming a Hessian then costs more than all those passes. Each method here gives up when it stalls,
and leaves the problem to the one that forms it. Call them inside `single_threaded_blas`.
"""

from collections.abc import Callable

import numpy as np

from fastml_kernels.linear.data_term import DataTerm, Slope
from fastml_kernels.linear.losses import Squares
from fastml_kernels.linear.quadratic import conjugate_gradients, scaling_by
from fastml_kernels.runtime.arrays import Floats

# The share of the first gradient that least squares may leave, on the columns' own scales.
LEFT_OVER = 1e-11
# Descent goes on while each so many passes shrink the duality gap so many times.
PASSES_PER_CHECK, LEAST_SHRINKING = 6, 4


def _slope(data: DataTerm, offset: Floats, w: Floats) -> tuple[Slope, Floats]:
    """Return the slope of centred targets' squared error, and its gradient about the mean."""
    slope = data.evaluate(Squares(), w, -float((data.origin + offset) @ w))
    return slope, slope.gradient - offset * slope.total


def ridge_by_passes(data: DataTerm, has_mean: bool, l2: float, most_passes: int) -> Floats | None:
    """Return the shortest w of least ½·|t − Z·w|² + ½·l2·|w|², if conjugate gradients find it."""
    offset, squares, _ = data.spread(has_mean)
    inverses = 1 / np.where(squares + l2 > 0, squares + l2, np.inf)
    pull = -_slope(data, offset, np.zeros(len(offset)))[1]
    w = conjugate_gradients(
        lambda v: data.times(v, -float(offset @ v)) + l2 * v,
        scaling_by(inverses) if l2 else np.copy,  # rescaling would change which w is the shortest
        pull,
        LEFT_OVER / 10,
        most_passes,
    )
    slope, gradient = _slope(data, offset, w)
    left, objective = (gradient + l2 * w) ** 2 @ inverses, slope.loss + l2 * (w @ w) / 2
    # One outlier may be nearly all of the first gradient, so what is left of the loss counts too.
    allowed = min(LEFT_OVER**2 * (pull**2 @ inverses), LEFT_OVER * objective)
    return w if left <= allowed < np.inf else None


def net_by_passes(
    data: DataTerm,
    has_mean: bool,
    settle: Callable[[Floats, Floats], Floats],
    gap_at: Callable[[Floats, Slope], float],
    start: Floats,
    small_gap: float,
) -> tuple[Floats, float, float]:
    """Return the w of least duality gap that proximal gradient steps reach, that gap, and its loss.

    `settle(target, curvatures)` minimises ½·curvatures·(w − target)² plus the penalty. A step's
    length is that of Barzilai and Borwein (1988), on standardised columns.
    """
    offset, squares, _ = data.spread(has_mean)
    squares = np.where(squares > 0, squares, 1)
    w, (slope, gradient), steepness = start, _slope(data, offset, start), 1.0
    best, least, loss, checked = w, gap_at(w, slope), slope.loss, np.inf
    while small_gap < least < checked / LEAST_SHRINKING:
        checked = least
        for _ in range(PASSES_PER_CHECK):
            step = settle(w - gradient / (steepness * squares), steepness * squares) - w
            w, before = w + step, gradient
            slope, gradient = _slope(data, offset, w)
            if (gap := gap_at(w, slope)) < least:
                best, least, loss = w, gap, slope.loss
            curvature = step @ (gradient - before)
            if least <= small_gap or not curvature > 0:
                return best, least, loss
            steepness = curvature / (step**2 @ squares)
    return best, least, loss
