"""Newton's method for a data term plus a penalty. It is blind to the columns' units."""

from typing import Any

import numpy as np

from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.lasso import Lasso
from fastml_kernels.linear.quadratic import Modeller
from fastml_kernels.linear.ridge import Ridge
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import Advance

# A whole step is taken if it gains this share of its first rate of descent. A parabola gains half.
FAIR_GAIN = 0.25
# A line search ends when the slope is this share of the first.
FLAT, MOST_TRIALS = 0.01, 40
# Differences in the objective below this share of it are rounding. So is a gain below the
# second share, if it fails to come: outputs are coarser when columns are far from zero.
ROUNDING, NOISE = 1e-14, 1e-8
# How nearly a Hessian that is not formed is solved with: at first, and at the best.
ROUGHEST, FINEST = 0.3, 0.01


class Newton:
    """A point (w, b), which `minimise` moves, in `max_iter` steps over all its calls."""

    def __init__(
        self, data: DataTerm, penalty: Ridge | Lasso, start: Floats, max_iter: int, advance: Advance
    ) -> None:
        self.data, self.point, self.n_steps, self.objective = data, start, 0, np.inf
        self.penalty, self._modeller = penalty, Modeller(data)
        self._max_iter, self._advance = max_iter, advance

    def _length(self, loss: Any, step: Floats, descent: float) -> float:
        """Return the best share of the step, as the root of the slope. It takes no pass over X."""
        low, high, length = 0.0, 1.0, 1.0
        for _ in range(MOST_TRIALS):
            place = self.point + length * step
            slope, curvature = self.data.along(loss, length) + self.penalty.along(place, step)
            low, high = (length, high) if slope < 0 else (low, length)
            if abs(slope) < FLAT * descent or high - low < FLAT * high:
                break
            guess = length - slope / curvature if curvature else -1
            length = guess if low < guess < high else np.sqrt(low * high) if low else high / 8
        return length if slope < FLAT * descent else low

    def minimise(self, loss: Any, tol: float, shortest: float = 0) -> bool:
        """Return whether the gradient, measured by the Hessian, fell to `tol` of its size.

        It gives up after a step of which less than the share `shortest` could be taken.
        """

        def go(point: Floats, starts_step: bool = False) -> tuple[Any, float]:
            slope = self.data.evaluate(loss, point[:-1], point[-1], starts_step)
            self.objective = slope.loss + self.penalty.value(point)
            return slope, self.objective

        (slope, objective), first, last = go(self.point), 0.0, np.inf
        while self.n_steps < self._max_iter:
            accuracy = np.clip((last / first) ** 0.25 if first else np.inf, FINEST, ROUGHEST)
            step, descent = self.penalty.step(self._modeller.at(slope), self.point, accuracy)
            descent = min(descent, 2 * objective)  # a flat model may promise more than there is
            self.n_steps, first = self.n_steps + 1, first or descent
            self._advance(1)
            if not np.isfinite(descent):
                return False
            is_rounding = descent <= ROUNDING * objective
            if descent <= 0 or (is_rounding and descent > last / 4):
                return True
            # Where the classes are far apart, the first gradient dwarfs all that is left to gain.
            is_close, before, last = (
                descent <= min(tol**2 * first, tol * objective),
                objective,
                descent,
            )
            slope, objective = go(self.point + step, starts_step=True)
            length = 1.0
            if not (is_rounding or objective <= before - FAIR_GAIN * descent):
                length = self._length(loss, step, descent)
                slope, objective = go(self.point + length * step)
            self.point = self.point + length * step
            self.penalty.note(length)
            if is_close or (objective >= before and ROUNDING < descent / objective < NOISE):
                return True
            if length < shortest:
                break
        return False
