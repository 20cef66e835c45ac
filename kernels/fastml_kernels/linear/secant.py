"""L-BFGS for a smooth data term, ½·l2·|w|² and a free intercept.

On many columns that are little correlated it needs fewer passes than Newton's method. But it can
miss a direction in which columns nearly cancel, so only the penalty's own curvature may end it.
"""

import itertools
from typing import Any

import numpy as np

from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import Memory
from fastml_kernels.runtime.arrays import Floats

# A step is allowed for so many columns, which costs as much as three Hessians.
COLUMNS_PER_STEP, MOST_STEPS, MEMORIES = 10, 100, 20
# Stored values for each column. With fewer, the memories cost more than the passes.
FEWEST_PER_COLUMN = 100


def approach(
    data: DataTerm, loss: Any, l2: float, start: Floats, tol: float, curvature: float
) -> tuple[Floats, bool]:
    """Return a point (w, b) no higher than the start, and whether it is the optimum within `tol`.

    `curvature` is about that of a row's loss.
    """
    offset, squares, weight = data.spread(has_mean=True)
    mean = data.origin + offset
    diagonal = np.append(squares, weight) * curvature
    diagonal[:-1] += l2

    def objective(x: Floats) -> tuple[float, Floats]:
        """Its last unknown is the output at the mean."""
        w = x[:-1]
        value, gradient, total = data.evaluate(loss, w, x[-1] - w @ mean)
        return value + l2 * float(w @ w) / 2, np.append(gradient - offset * total + l2 * w, total)

    guide = Memory(MEMORIES, lambda v: v / diagonal)
    points = descend(objective, np.append(start[:-1], start[-1] + start[:-1] @ mean), guide)
    for point in itertools.islice(points, 1 + min(MOST_STEPS, len(mean) // COLUMNS_PER_STEP)):
        step, slopes = guide.step(point), point.gradient[:-1]
        if is_close := -(point.gradient @ step) <= tol**2 * point.value:
            break
    x = point.x + is_close * step
    is_proved = is_close and slopes @ slopes / (2 * l2) <= tol * point.value
    return np.append(x[:-1], x[-1] - x[:-1] @ mean), bool(is_proved)
