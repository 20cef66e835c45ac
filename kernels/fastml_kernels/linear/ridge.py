"""The L2 penalty ½·strength·|w|² + ½·(b / scale)², and Newton's step under it."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from fastml_kernels.linear.data_term import Slope
from fastml_kernels.linear.quadratic import (
    Quadratic,
    conjugate_gradients,
    inverse_of,
    scaling_by,
    with_mean,
)
from fastml_kernels.runtime.arrays import Floats

# At this scale the intercept's penalty is nothing, and squares still fit in float64.
FREE = 1e100
# With no penalty, conjugate gradients find the shortest w only if they rescale no column. So they
# rescale just those whose squares are further than this factor from the middle one's.
ORDINARY = 1e8


class Ridge(NamedTuple):
    """The intercept is the weight of a column of `scale`: zero allows none. A point is (w, b)."""

    scale: float
    strength: float = 1.0

    def _product(self, u: Floats, v: Floats) -> float:
        scale = self.scale or 1
        return float((self.strength * u[:-1]) @ v[:-1] + (u[-1] / scale) * (v[-1] / scale))

    def note(self, length: float) -> None:
        """Learn nothing from a short step: this penalty itself keeps the model curved."""

    def value(self, point: Floats) -> float:
        """Return the penalty."""
        return self._product(point, point) / 2

    def along(self, point: Floats, step: Floats) -> Floats:
        """Return the penalty's first two derivatives along a step."""
        return np.array([self._product(point, step), self._product(step, step)])

    def gap(self, slope: Slope, point: Floats, origin: Floats, mean: Floats) -> float:
        """Return the most that moving w could gain, by the penalty's curvature. With none, 0."""
        about = mean - origin if self.scale == FREE else -origin
        pull = slope.gradient - about * slope.total + self.strength * point[:-1]
        return float(pull @ pull) / (2 * self.strength) if self.strength else 0.0

    def _diagonal(self, model: Quadratic) -> Floats:
        if self.strength or not model.diagonal.any():
            return model.diagonal + (self.strength or 1)
        middle = np.median(model.diagonal[model.diagonal > 0])
        ordinary = model.diagonal.clip(middle / ORDINARY, middle * ORDINARY)
        return middle * np.where(model.diagonal > 0, model.diagonal / ordinary, 1)

    def step(self, model: Quadratic, point: Floats, accuracy: float) -> tuple[Floats, float]:
        """Return the step to the model's minimum, and the objective's rate of descent along it."""
        w, b, give = point[:-1], point[-1], self.scale**2
        # The intercept is solved for by hand, which leaves a spring on m·d.
        softness = 1 / (1 + model.weight * give)
        stiffness = model.weight * softness
        tension = (model.weight * b - model.total) * softness
        pull = np.append(-(model.gradient + self.strength * w), tension)

        def curved(v: Floats) -> Floats:
            return blas.daxpy(v, model.times(v), a=self.strength)

        if model.matrix is not None:
            # A constant column may stand for the intercept, and is curved only through its mean.
            ridge = self.strength or 1e-8 * (model.diagonal == 0) * np.where(
                model.mean, model.weight * model.mean**2, 1
            )
            step = with_mean(inverse_of(model.matrix, ridge), model.mean, stiffness)(pull)
        elif self.scale == FREE:  # the spring is nothing
            scales = 1 / self._diagonal(model)
            step = conjugate_gradients(curved, scaling_by(scales), pull[:-1], accuracy)
            step = np.append(step, model.mean @ step)
        else:
            diagonal = self._diagonal(model)
            guess = with_mean(lambda v: v / diagonal, model.mean, stiffness)
            # Near the optimum the pull's two parts cancel. Split it into parts that don't.
            pull = guess(pull) * np.append(diagonal, stiffness) if stiffness else pull
            step = conjugate_gradients(
                lambda v: np.append(curved(v[:-1]), stiffness * v[-1]),
                guess,
                pull,
                accuracy,
            )
        lag = model.total * give + b
        descent = pull @ step + (lag * softness) * (lag / (give or 1))
        step[-1] = give * (tension - stiffness * step[-1]) - b
        return step, float(descent)
