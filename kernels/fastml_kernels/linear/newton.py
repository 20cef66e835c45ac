"""Newton's method for a data term plus a penalty. It is blind to the columns' units."""

from typing import Any

import numpy as np

from fastml_kernels.linear.data_term import DataTerm, Slope
from fastml_kernels.linear.lasso import Lasso
from fastml_kernels.linear.quadratic import Modeller, Quadratic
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
# Beyond this, conjugate gradients' own residual parts from the true one.
DEEPEST = 1e-10
# After so many steps in a row that gain nothing, float64 cannot tell the way.
MOST_IDLE = 10
# An old Hessian serves while each step leaves at most this share of the gain.
BRISK = 1 / 16


class Newton:
    """A point (w, b), which `minimise` moves, in `max_iter` steps over all its calls.

    `first` is the gain that `tol` refers to, if not the first step's. An objective below `floor` is
    as good as zero. `is_quadratic` promises that the loss is `Squares`.
    """

    slope: Slope

    def __init__(
        self,
        data: DataTerm,
        penalty: Ridge | Lasso,
        start: Floats,
        max_iter: int,
        advance: Advance,
        is_lazy: bool = False,
        is_quadratic: bool = False,
    ) -> None:
        self.data, self.point, self.n_steps, self.objective = data, start, 0, np.inf
        self.penalty, self._modeller = penalty, Modeller(data, is_lazy, is_quadratic)
        self._is_exact = is_quadratic and isinstance(penalty, Ridge)
        self._max_iter, self._advance = max_iter, advance
        self.first, self.floor, self._is_thrifty, self._n_idle = 0.0, 0.0, False, 0

    def follow(self, other: "Newton") -> None:
        """Start from the answer for a sample of the rows, and form no Hessian while its will do."""
        self.point, self._is_thrifty = other.point, True
        self._modeller.borrow(other._modeller)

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

    def _depth_needed(self, model: Quadratic, tol: float) -> float:
        """Return the accuracy of a step that would confirm this point, or 0 if it needs none.

        Rough conjugate gradients miss a direction in which large columns nearly cancel.
        """
        if model.matrix is not None or not isinstance(self.penalty, Ridge):
            return 0
        gap = self.penalty.gap(self.slope, self.point, self.data.origin, model.mean)
        if not gap > tol * self.objective:
            return 0
        return max(FINEST * (tol * self.objective / gap) ** 0.5, DEEPEST)

    def minimise(self, loss: Any, tol: float, shortest: float = 0) -> bool:
        """Return whether the gradient, measured by the Hessian, fell to `tol` of its size.

        It gives up after a step of which less than the share `shortest` could be taken.
        """

        def go(point: Floats, starts_step: bool = False) -> tuple[Any, float]:
            self.slope = self.data.evaluate(loss, point[:-1], point[-1], starts_step)
            self.objective = self.slope.loss + self.penalty.value(point)
            return self.slope, self.objective

        tol = min(tol, 2)  # no step promises more than twice the objective
        (slope, objective), first, last, length = go(self.point), self.first, np.inf, 1.0
        depth = 0.0
        while self.n_steps < self._max_iter and self._n_idle < MOST_IDLE:
            accuracy = min(max((last / first) ** 0.25 if first else np.inf, FINEST), ROUGHEST)
            if self._is_exact and not self.n_steps:  # the model is the objective: go all the way
                accuracy = min(max(tol, DEEPEST), FINEST)
            for is_held in (True, False) if self._is_thrifty and length == 1 else (False,):
                model = self._modeller.at(slope, is_held)
                step, descent = self.penalty.step(model, self.point, depth or accuracy)
                if descent <= BRISK * min(last, objective):
                    break
            descent = min(descent, 2 * objective)  # a flat model may promise more than there is
            self.n_steps, first = self.n_steps + 1, first or descent
            self._advance(1)
            if not np.isfinite(descent):
                return False
            is_rounding = descent <= ROUNDING * objective
            if descent <= 0 or objective <= self.floor or (is_rounding and descent > last / 4):
                return True
            # Where the classes are far apart, the first gradient dwarfs all that is left to gain.
            is_close = descent <= tol * min(tol * first, objective)
            before = objective
            last = descent
            if is_close and is_held:  # the steps before it have proved this Hessian
                self.point = self.point + step
                return True
            slope, objective = go(self.point + step, starts_step=True)
            length = 1.0
            if not (is_rounding or objective <= before - FAIR_GAIN * descent):
                length = self._length(loss, step, descent)
                slope, objective = go(self.point + length * step)
            self.point = self.point + length * step
            self.penalty.note(length)
            self._n_idle = 0 if objective < before * (1 - ROUNDING) else self._n_idle + 1
            if is_close and not depth and (depth := self._depth_needed(model, tol)):
                continue
            if is_close or (objective >= before and ROUNDING < descent / objective < NOISE):
                self._n_idle = 0
                return True
            if length < shortest:
                break
        return False
