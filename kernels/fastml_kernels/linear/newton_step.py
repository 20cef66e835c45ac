"""Newton's step under the L2 penalty ½·l2·‖w‖² + ½·b² / v, or under none.

v is the intercept's prior variance: zero without an intercept, and huge for a free one. Eliminating
the intercept's step from the quadratic model leaves a system for d, with the Schur complement

    (S + l2·I + κ·m·mᵀ)·d = −(gradient + l2·w) + τ·m

where κ = h / (1 + h·v) and τ = (h·b − g) / (1 + h·v), for the intercept's gradient g and Hessian h.
Cholesky's factorisation solves it if S is formed, and otherwise conjugate gradients do.
"""

import numpy as np
from scipy.linalg import blas

from fastml_kernels.linalg.cholesky import inverse_operator
from fastml_kernels.linalg.conjugate_gradients import conjugate_gradients, diagonal_operator
from fastml_kernels.linear.problem import FREE_INTERCEPT
from fastml_kernels.linear.quadratic_model import QuadraticModel, sherman_morrison_solver
from fastml_kernels.optimize.newton import Step
from fastml_kernels.runtime.arrays import Floats

# With no penalty, conjugate gradients find the w of least norm only if they rescale no feature. So
# they rescale just those whose curvature is further than this factor from the median.
MAX_UNSCALED_RATIO = 1e8
# With no penalty, a constant feature gets this fraction of its uncentred curvature as a ridge.
CONSTANT_FEATURE_RIDGE = 1e-8


class NewtonStepSolver:
    """Minimises a quadratic model plus a smooth penalty."""

    def __init__(self, l2: float, intercept_scale: float) -> None:
        self._l2 = l2
        self._is_intercept_free = intercept_scale >= FREE_INTERCEPT
        self._intercept_variance = FREE_INTERCEPT**2
        if not self._is_intercept_free:
            self._intercept_variance = min(intercept_scale**2 / (l2 or 1), FREE_INTERCEPT**2)

    def adapt(self, length: float) -> None:
        """Learn nothing from the last step's length: the penalty itself keeps the model curved."""

    def _jacobi_diagonal(self, model: QuadraticModel) -> Floats:
        """Return the diagonal that preconditions conjugate gradients."""
        if self._l2 or not model.diagonal.any():
            return model.diagonal + (self._l2 or 1)
        median = np.median(model.diagonal[model.diagonal > 0])
        clipped = model.diagonal.clip(median / MAX_UNSCALED_RATIO, median * MAX_UNSCALED_RATIO)
        return median * np.where(model.diagonal > 0, model.diagonal / clipped, 1)

    def _ridge(self, model: QuadraticModel) -> Floats | float:
        if self._l2:
            return self._l2
        # A constant feature may stand for the intercept, and is curved only through its mean.
        curvatures = np.where(model.mean, model.intercept_hessian * model.mean**2, 1)
        return np.where(model.diagonal == 0, CONSTANT_FEATURE_RIDGE * curvatures, 0)

    def _solve(self, model: QuadraticModel, kappa: float, rhs: Floats, forcing: float) -> Floats:
        """Return (d, m·d), for the right-hand side (−gradient − l2·w, τ)."""
        if model.matrix is not None:
            inverse = inverse_operator(model.matrix, self._ridge(model))
            solution = sherman_morrison_solver(inverse, model.mean, kappa)(rhs)
            if kappa and not self._is_intercept_free and model.mean.any():
                # d is a difference of far larger terms. A huge m would magnify their rounding.
                d, solved_mean = solution[:-1], inverse(model.mean)
                d += solved_mean * ((solution[-1] - model.mean @ d) / (model.mean @ solved_mean))
            return solution

        def matvec(v: Floats) -> Floats:
            return blas.daxpy(v, model.matvec(v), a=self._l2)

        diagonal = self._jacobi_diagonal(model)
        jacobi = diagonal_operator(1 / diagonal)
        if self._is_intercept_free:  # κ and τ vanish
            d = conjugate_gradients(matvec, jacobi, rhs[:-1], rtol=forcing).x
            return np.append(d, model.mean @ d)
        precondition = sherman_morrison_solver(jacobi, model.mean, kappa)
        if kappa:
            # Near the optimum, the two parts of the right-hand side cancel. These two do not.
            rhs = precondition(rhs) * np.append(diagonal, kappa)
        return conjugate_gradients(
            lambda v: np.append(matvec(v[:-1]), kappa * v[-1]), precondition, rhs, rtol=forcing
        ).x

    def step(self, model: QuadraticModel, params: Floats, forcing: float) -> Step:
        """Return the step from `params` to the minimum, solved to this relative residual."""
        coef, intercept = params[:-1], params[-1]
        variance = self._intercept_variance
        shrinkage = 1 / (1 + model.intercept_hessian * variance)
        kappa = model.intercept_hessian * shrinkage
        tau = (model.intercept_hessian * intercept - model.intercept_gradient) * shrinkage
        rhs = np.append(-(model.gradient + self._l2 * coef), tau)
        solution = self._solve(model, kappa, rhs, forcing)
        d, along_mean = solution[:-1], solution[-1]
        intercept_step = variance * (tau - kappa * along_mean) - intercept
        # The intercept's own part of the decrement is (g + b/v)² / (h + 1/v).
        scaled_gradient = model.intercept_gradient * variance + intercept
        intercept_decrement = (scaled_gradient * shrinkage) * (scaled_gradient / (variance or 1))
        return Step(np.append(d, intercept_step), float(rhs @ solution + intercept_decrement))
