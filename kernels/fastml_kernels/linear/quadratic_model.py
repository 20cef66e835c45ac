"""The data term's quadratic model, which each Newton step minimises with the penalty.

About the rows' mean m under the weights h, a step (d, db) of (w, b) changes the data term by

    gradient·d + ½·dᵀ·S·d  +  intercept_gradient·e + ½·intercept_hessian·e²,      e = m·d + db

where S is the centred Hessian. For features far from zero m is huge, so m·mᵀ is never added to S,
which it would swamp. Solvers carry m·d beside d instead.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.ordered_sums import add_results
from fastml_kernels.linalg.conjugate_gradients import Operator
from fastml_kernels.linear import plan
from fastml_kernels.linear.data_term import DataTerm, LossGradient, Moments
from fastml_kernels.runtime.arrays import Floats

# An updated Hessian is summed afresh once subtraction has left less than this fraction of a
# diagonal entry's peak, or whenever that takes fewer multiply-adds than the Python of an update.
MIN_UNCANCELLED_FRACTION, MIN_UPDATE_WORK = 1e-4, 2**21
# The rounding error of a Hessian, as a fraction of its uncentred diagonal.
HESSIAN_ROUNDING = 1e-13


class QuadraticModel(NamedTuple):
    """The terms of the formula above."""

    gradient: Floats
    intercept_gradient: float
    intercept_hessian: float
    mean: Floats
    diagonal: Floats  # of S
    matvec: Operator  # the product with S
    matrix: Floats | None  # S, if it was formed


def quadratic_model(
    gradient: LossGradient, hessian: Moments, origin: Floats, data: DataTerm | None = None
) -> QuadraticModel:
    """Return the model of these sums about the origin. A diagonal needs `data` for its products."""
    offset = hessian.first / (hessian.total or 1)
    matvec: Operator
    if hessian.second.ndim == 2:
        matrix = hessian.second - np.outer(offset, hessian.first)
        rounding = HESSIAN_ROUNDING * hessian.second.diagonal()
        diagonal = np.maximum(matrix.diagonal(), 0) + rounding
        np.fill_diagonal(matrix, diagonal)
        matvec = matrix.dot
    else:
        assert data is not None
        matrix = None
        diagonal = np.maximum(hessian.second - offset * hessian.first, 0)

        def matvec(v: Floats) -> Floats:
            return data.hessian_product(v, -float(offset @ v))

    return QuadraticModel(
        gradient=gradient.coef_gradient - offset * gradient.intercept_gradient,
        intercept_gradient=gradient.intercept_gradient,
        intercept_hessian=hessian.total,
        mean=origin + offset,
        diagonal=diagonal,
        matvec=matvec,
        matrix=matrix,
    )


def _diagonal_with_intercept(moments: Moments) -> Floats:
    return np.append(moments.second.diagonal(), moments.total)


class ModelBuilder:
    """Builds the quadratic models of one data term, and keeps a formed Hessian between them.

    `is_constant` promises that each row's h is always its weight, as under the squared loss. With
    `slack`, a formed Hessian may be wrong by that fraction, which spares most rows an update.
    """

    def __init__(
        self, data: DataTerm, may_defer: bool = False, is_constant: bool = False, slack: float = 0.0
    ) -> None:
        self.hessian: Moments | None = None  # the last that was formed
        self._data = data
        self._shape = plan.shape_of(data.source)
        self._form = plan.newton_hessian(self._shape, may_defer)
        self._is_constant = is_constant
        self._slack = slack
        self._n_curved = 0  # the rows in `hessian` when it was last summed afresh
        self._peak_diagonal = np.zeros(0)  # since `hessian` was last summed afresh
        self._n_passes_before = data.n_passes

    def _current_hessian(self) -> Moments:
        """Return the Hessian at the last params, by updating the last one where that is safe."""
        if self.hessian is not None:
            if self._is_constant:
                return self.hessian
            if self._n_curved * len(self._peak_diagonal) ** 2 > MIN_UPDATE_WORK:
                change, _ = self._data.hessian(as_change=True, slack=self._slack)
                updated = add_results(self.hessian, change)
                diagonal = _diagonal_with_intercept(updated)
                self._peak_diagonal = np.maximum(self._peak_diagonal, diagonal)
                if (diagonal >= MIN_UNCANCELLED_FRACTION * self._peak_diagonal).all():
                    return updated
        fresh, self._n_curved = self._data.hessian()
        self._peak_diagonal = _diagonal_with_intercept(fresh)
        return fresh

    def model(self, gradient: LossGradient) -> QuadraticModel:
        """Return the model at the params that the data term last evaluated."""
        data = self._data
        last_step_passes = data.n_passes - self._n_passes_before
        self._n_passes_before = data.n_passes
        is_deferred = self._form is plan.Hessian.DEFERRED
        if is_deferred and last_step_passes > plan.passes_per_hessian(self._shape):
            self._form = plan.Hessian.FORMED
        if self._form is plan.Hessian.FORMED:
            self.hessian = self._current_hessian()
            return self.model_with(gradient, self.hessian)
        diagonal = data.weighted_moments if self._is_constant else data.hessian_diagonal()
        return self.model_with(gradient, diagonal)

    def model_with(self, gradient: LossGradient, hessian: Moments) -> QuadraticModel:
        """Return the model with this Hessian. Given only its diagonal, products take a pass."""
        return quadratic_model(gradient, hessian, self._data.origin, self._data)


def sherman_morrison_solver(inverse: Operator, mean: Floats, curvature: float) -> Operator:
    """Return the solver of (A + curvature·m·mᵀ)·d = r + t·m, given the product with A⁻¹.

    It maps the vector (r, t) to (d, m·d), so that no sum mixes the huge m with the small r.
    """
    solved_mean = inverse(mean)
    mean_norm_squared = mean @ solved_mean  # in the norm of A⁻¹
    denominator = 1 + curvature * mean_norm_squared

    def solve(rhs: Floats) -> Floats:
        r, t = rhs[:-1], rhs[-1]
        solved = inverse(r)
        along_mean = mean @ solved
        d = solved + solved_mean * ((t - curvature * along_mean) / denominator)
        return np.append(d, (along_mean + t * mean_norm_squared) / denominator)

    return solve
