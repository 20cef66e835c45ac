"""A data term plus a penalty, as an objective for `optimize/newton.py`.

Binary logistic regression, the elastic net and the linear SVM all minimise one. Newton's method is
invariant to the features' units, so none of them needs scaled data.
"""

import copy
from typing import Any, Self

import numpy as np

from fastml_kernels.linear.data_term import DataTerm, LossGradient, Moments
from fastml_kernels.linear.newton_step import NewtonStepSolver
from fastml_kernels.linear.problem import FREE_INTERCEPT
from fastml_kernels.linear.proximal_step import ProximalStepSolver
from fastml_kernels.linear.quadratic_model import ModelBuilder, QuadraticModel
from fastml_kernels.optimize.line_search import VALUE_ROUNDING, exact_search
from fastml_kernels.optimize.newton import Objective, Step
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats

# A full step is accepted if it gains this fraction of the decrement. On a parabola it gains half.
SUFFICIENT_DECREASE = 0.25
# An old Hessian serves again if its step's decrement is at most this fraction of the last one's.
MAX_REUSE_RATIO = 1 / 16


class PenalisedLoss(Objective):
    """The function Σ sample_weight·loss(y, w·x + b) + penalty(w, b / intercept_scale) of (w, b).

    `models` may be shared by the objectives of one data term. Given `initial_hessian`, which is
    that of a similar problem about the same origin, no Hessian is formed while the last one serves.
    """

    gradient: LossGradient  # of the data term, at the last params that were evaluated

    def __init__(
        self,
        data: DataTerm,
        loss: Any,
        penalty: Penalty,
        intercept_scale: float,
        models: ModelBuilder,
        initial_hessian: Moments | None = None,
    ) -> None:
        self.data = data
        self._loss = loss
        self._penalty = penalty
        self._intercept_scale = intercept_scale
        self._models = models
        self._initial_hessian = initial_hessian
        self._step_solver: NewtonStepSolver | ProximalStepSolver
        if penalty.is_smooth:
            self._step_solver = NewtonStepSolver(penalty.l2, intercept_scale)
        else:
            self._step_solver = ProximalStepSolver(data, penalty, intercept_scale)
        self._model: QuadraticModel | None = None  # of the last step
        self._last_decrement = np.inf
        self._last_length = 1.0

    def with_loss(self, loss: Any) -> Self:
        """Return the objective of another loss, which goes on with this one's Hessian."""
        other = copy.copy(self)
        other._loss = loss
        return other

    def _penalised(self, params: Floats) -> Floats:
        """Return the vector that the penalty acts on."""
        if self._intercept_scale == 1:
            return params
        if 0 < self._intercept_scale < FREE_INTERCEPT:
            return np.append(params[:-1], params[-1] / self._intercept_scale)
        return params[:-1]

    def penalty_value(self, params: Floats) -> float:
        """Return the penalty alone."""
        return self._penalty.value(self._penalised(params))

    def evaluate(self, x: Floats, starts_step: bool = False) -> float:
        self.gradient = self.data.evaluate(self._loss, x[:-1], x[-1], starts_step)
        self._params = x
        self._value = self.gradient.loss + self.penalty_value(x)
        return self._value

    def _step_on(self, model: QuadraticModel, x: Floats, forcing: float) -> Step:
        self._model = model
        step = self._step_solver.step(model, x, forcing)
        # A nearly flat model may promise more than there is to gain.
        return step._replace(decrement=min(step.decrement, 2 * self._value))

    def newton_step(self, x: Floats, forcing: float) -> Step:
        if self._initial_hessian is not None and self._last_length == 1:
            hessian = self._models.hessian or self._initial_hessian
            step = self._step_on(self._models.model_with(self.gradient, hessian), x, forcing)
            if step.decrement <= MAX_REUSE_RATIO * min(self._last_decrement, self._value):
                return step._replace(reuses_hessian=True)
        return self._step_on(self._models.model(self.gradient), x, forcing)

    def line_search(self, x: Floats, value: float, step: Step) -> tuple[float, float]:
        """Take the full step if it gains enough. Else search exactly, with no pass over X."""
        length = 1.0
        new_value = self.evaluate(x + step.direction, starts_step=True)
        is_only_rounding = step.decrement <= VALUE_ROUNDING * value
        if not (is_only_rounding or new_value <= value - SUFFICIENT_DECREASE * step.decrement):
            start, direction = self._penalised(x), self._penalised(step.direction)

            def derivatives_at(t: float) -> Floats:
                of_penalty = self._penalty.directional_derivatives(start + t * direction, direction)
                return self.data.derivatives_along_step(self._loss, t) + of_penalty

            length = exact_search(derivatives_at, first_slope=-step.decrement)
            new_value = self.evaluate(x + length * step.direction)
        self._step_solver.adapt(length)
        self._last_decrement, self._last_length = step.decrement, length
        return length, new_value

    def inexact_step_gap(self) -> float:
        """Return the duality gap if the last step was by conjugate gradients, and else zero.

        It is what moving w could still gain, judged by the L2 penalty's curvature alone.
        """
        model, penalty, gradient = self._model, self._penalty, self.gradient
        if model is None or model.matrix is not None or not (penalty.is_smooth and penalty.l2):
            return 0.0
        centre = -self.data.origin  # of the rows, about the origin
        if self._intercept_scale >= FREE_INTERCEPT:
            centre = centre + model.mean
        coef_gradient = gradient.coef_gradient - centre * gradient.intercept_gradient
        return penalty.duality_gap(self._params[:-1], gradient.loss, coef_gradient)
