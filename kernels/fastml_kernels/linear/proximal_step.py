"""The proximal Newton step: the minimum of the quadratic model plus a penalty that is not smooth.

If the model's Hessian is not formed, the step moves only a working set of the features. Where even
that set's Hessian would cost too much, coordinate descent runs on the features themselves.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.access import SparseAccess
from fastml_kernels.linear import plan
from fastml_kernels.linear.active_set import L1Quadratic, active_set_minimum, coordinate_minimum
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.problem import FREE_INTERCEPT
from fastml_kernels.linear.quadratic_model import QuadraticModel
from fastml_kernels.optimize.newton import Step
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Ints, sparse_rows
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import check_interrupt

# The model may be flat along a feature, so a fraction of the feature's sum of squares is added to
# its curvature: Levenberg-Marquardt damping. It decays after a full step, and grows after a short
# one by the inverse of its length, up to a limit.
MIN_DAMPING, INITIAL_DAMPING = 1e-12, 1e-6
DAMPING_DECAY, MAX_DAMPING_GROWTH = 0.2, 1e3
# Unless the intercept is free, a feature is damped as if its spread were at least this fraction of
# its size. The step of one that is constant but for rounding would otherwise lose all its digits.
MIN_RELATIVE_SPREAD = 1e-7
MAX_SWEEPS = 200
# The working set may double in a step, or gain so many features. More need fewer, dearer steps.
MIN_WORKING_SET_GROWTH = 100


class Coordinates(NamedTuple):
    """What coordinate descent needs of each unknown."""

    start: Floats
    gradient: Floats  # at the start
    ridge: Floats  # the curvature that the damping and the L2 penalty add
    curvature: Floats  # the Hessian's diagonal Hⱼⱼ, with the ridge
    l1: Floats
    lower_bound: Floats
    mean: Floats  # about which the feature is taken


@kernel
def coordinate_descent_on_features(
    columns: SparseAccess,
    sqrt_hessians: Floats,
    coordinates: Coordinates,
    z: Floats,
    output_changes: Floats,
) -> float:
    """Sweep z once by cyclic coordinate descent with residual updates, and return Σ Hⱼⱼ·Δzⱼ².

    zⱼ ← soft_threshold(Hⱼⱼ·zⱼ − gⱼ, l1ⱼ) / Hⱼⱼ
    gⱼ = gradientⱼ + Σᵢ hᵢ·(xᵢⱼ − meanⱼ)·Δfᵢ + ridgeⱼ·(zⱼ − startⱼ)

    Row j of `columns` is √h times feature j. It updates z, and `output_changes`, (n_samples,),
    which is √h times the change Δf of each row's output since the start.
    """
    total_change = total_hessian = 0.0
    for i in range(len(sqrt_hessians)):
        total_change += sqrt_hessians[i] * output_changes[i]
        total_hessian += sqrt_hessians[i] ** 2
    gain = 0.0
    for j in range(len(z)):
        mean, curvature = coordinates.mean[j], coordinates.curvature[j]
        gradient = coordinates.gradient[j] + columns.dot(j, output_changes) - mean * total_change
        gradient += coordinates.ridge[j] * (z[j] - coordinates.start[j])
        minimum = coordinate_minimum(
            z[j], gradient, curvature, coordinates.l1[j], coordinates.lower_bound[j]
        )
        change = minimum - z[j]
        if change:
            z[j] += change
            gain += curvature * change**2
            total_change += change * mean * total_hessian
            columns.add(j, change, output_changes)
    return gain


class ProximalStepSolver:
    """Minimises a quadratic model plus an L1 penalty, or subject to w ≥ 0.

    Its arrays have an item for each feature, and a last one for the intercept, on which only the L1
    term can act.
    """

    def __init__(self, data: DataTerm, penalty: Penalty, intercept_scale: float) -> None:
        moments = data.weighted_moments
        ones = np.ones(len(data.origin))
        self._data = data
        self._is_intercept_free = intercept_scale >= FREE_INTERCEPT
        if self._is_intercept_free:
            intercept_l1 = 0.0
        elif intercept_scale:
            intercept_l1 = penalty.l1 / intercept_scale
        else:
            intercept_l1 = float(np.finfo(float).max)  # which holds it at zero
        self._l1 = np.append(penalty.l1 * ones, intercept_l1)
        self._l2 = np.append(penalty.l2 * ones, 0)
        self._lower_bounds = np.full(len(self._l1), -np.inf)
        if penalty.positive:
            self._lower_bounds[:-1] = 0
        squares = np.where(moments.second, moments.second, 1)
        if not self._is_intercept_free:
            squares = np.maximum(squares, moments.total * (MIN_RELATIVE_SPREAD * data.origin) ** 2)
        self._squares = np.append(squares, moments.total)
        self._damping_fraction = INITIAL_DAMPING

    def adapt(self, length: float) -> None:
        """Adjust the damping to the length that the line search gave the last step."""
        factor = DAMPING_DECAY if length == 1 else 1 / max(length, 1 / MAX_DAMPING_GROWTH)
        self._damping_fraction = min(max(self._damping_fraction * factor, MIN_DAMPING), 1)

    def _ridge(self, unknowns: Ints) -> Floats:
        """Return what the damping and the L2 penalty add to these unknowns' curvatures."""
        return self._damping_fraction * self._squares[unknowns] + self._l2[unknowns]

    def step(self, model: QuadraticModel, params: Floats, forcing: float) -> Step:
        """Return the step from `params` to the minimum, solved to this relative accuracy."""
        gradient = np.append(model.gradient, 0) + self._l2 * params
        start = params.copy()
        # The intercept is one more feature, which is all mean.
        mean = np.append(model.mean, 1)
        if self._is_intercept_free:  # it absorbs the others' means, and its unknown is e
            mean[:-1] = 0
            start[-1] = 0
        full_gradient = gradient + mean * model.intercept_gradient

        if model.matrix is not None:
            unknowns = np.arange(len(start))
            solver = plan.Solver.ACTIVE_SET
        else:
            unknowns = self._working_set(full_gradient, start)
            solver = plan.working_set_solver(plan.shape_of(self._data.source), len(unknowns) - 1)
        z = start.copy()
        if solver is plan.Solver.ACTIVE_SET:
            problem = self._restricted(model, gradient, mean, unknowns)
            z[unknowns] = active_set_minimum(problem, start[unknowns], forcing)
        else:
            z[unknowns] = self._coordinate_descent(full_gradient, start, unknowns, forcing)

        direction = z - start
        slope = gradient @ direction + model.intercept_gradient * (mean @ direction)
        l1_change = self._l1 @ (abs(z) - abs(start))
        if self._is_intercept_free:
            direction[-1] -= model.mean @ direction[:-1]
        return Step(direction, decrement=-float(slope + l1_change))

    def _working_set(self, gradient: Floats, params: Floats) -> Ints:
        """Return the nonzero coefficients, the zeros that most violate optimality, and b."""
        descent_rates = np.where(self._lower_bounds == 0, -gradient, abs(gradient))
        violations = np.where(params == 0, descent_rates - self._l1, 0)[:-1]
        active = np.flatnonzero(params[:-1])
        entering = np.flatnonzero(violations > 0)
        entering = entering[np.argsort(-violations[entering], kind="stable")]
        entering = entering[: max(MIN_WORKING_SET_GROWTH, len(active))]
        return np.sort(np.concatenate([active, entering, [len(violations)]]))

    def _restricted(
        self, model: QuadraticModel, gradient: Floats, mean: Floats, unknowns: Ints
    ) -> L1Quadratic:
        """Return the damped problem of these unknowns, with its Hessian formed."""
        if model.matrix is None:
            S = self._data.centred_hessian(unknowns[:-1])
        else:
            S = model.matrix.copy()
        ridge = self._ridge(unknowns)
        np.fill_diagonal(S, S.diagonal() + ridge[:-1])
        return L1Quadratic(
            S=S,
            gradient=gradient[unknowns],
            mean=mean[unknowns],
            intercept_gradient=float(model.intercept_gradient),
            intercept_hessian=float(model.intercept_hessian + ridge[-1]),
            l1=self._l1[unknowns],
            lower_bounds=self._lower_bounds[unknowns],
        )

    def _coordinate_descent(
        self, gradient: Floats, start: Floats, unknowns: Ints, forcing: float
    ) -> Floats:
        """Return these unknowns' minimum, by sweeps over a CSC copy of their features."""
        X, sqrt_hessians = self._data.scaled_features(unknowns[:-1], self._is_intercept_free)
        X = sparse.hstack([X.tocsc(), sparse.csc_array(sqrt_hessians[:, None])], "csc")
        sums = sqrt_hessians @ X
        means = np.zeros(len(unknowns))
        if self._is_intercept_free:
            means[:-1] = sums[:-1] / (sqrt_hessians @ sqrt_hessians or 1.0)
        ridge = self._ridge(unknowns)
        coordinates = Coordinates(
            start=start[unknowns],
            gradient=gradient[unknowns],
            ridge=ridge,
            curvature=np.maximum(X.power(2).sum(axis=0) - means * sums, 0) + ridge,
            l1=self._l1[unknowns],
            lower_bound=self._lower_bounds[unknowns],
            mean=means,
        )
        z = swept = start[unknowns]
        if self._is_intercept_free:  # centred features leave it alone, so one update solves it
            z[-1] = -gradient[-1] / coordinates.curvature[-1]
            swept = z[:-1]
        columns = SparseAccess(*sparse_rows(X))
        output_changes = np.zeros(len(sqrt_hessians))
        total_gain = 0.0
        for _ in range(MAX_SWEEPS):
            check_interrupt()
            gain = coordinate_descent_on_features(
                columns, sqrt_hessians, coordinates, swept, output_changes
            )
            total_gain += gain
            if gain <= forcing**2 * total_gain / 10:
                break
        return z
