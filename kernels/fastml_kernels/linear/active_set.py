"""The minimum of a quadratic plus an L1 penalty, by an active-set method on a formed Hessian.

Coordinate descent only has to find the signs. With those held, one linear system gives the rest,
however correlated or far from zero the features are. A coefficient that reaches zero on the way
leaves the system, by a Givens downdate of its Cholesky factor.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.cholesky import cholesky_solver, jittered_cholesky
from fastml_kernels.linalg.cholesky_update import add_multiple, remove_variable
from fastml_kernels.linear.quadratic_model import sherman_morrison_solver
from fastml_kernels.optimize.penalties import soft_threshold
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import check_interrupt

# A round is so many sweeps of coordinate descent and one solve. More sweeps need fewer solves.
MAX_ROUNDS, SWEEPS_PER_ROUND = 20, 10


class L1Quadratic(NamedTuple):
    """A `QuadraticModel` in the step d = z − start, plus Σ l1·|z|, for z ≥ lower_bounds.

    The last unknown is the intercept. Its `mean` is 1, so that e = mean·d, and `S` leaves it out.
    """

    S: Floats
    gradient: Floats
    mean: Floats
    intercept_gradient: float
    intercept_hessian: float
    l1: Floats
    lower_bounds: Floats


@inline
def coordinate_minimum(
    value: float, gradient: float, curvature: float, l1: float, lower_bound: float
) -> float:
    """Return the z ≥ lower_bound of least gradient·δ + ½·curvature·δ² + l1·|z|, for δ = z − value.

    This is the update of coordinate descent for the lasso.
    """
    shrunk = soft_threshold(curvature * value - gradient, l1)
    return max(lower_bound, shrunk / curvature) if shrunk else 0.0


@kernel
def coordinate_descent_on_gram(problem: L1Quadratic, z: Floats) -> None:
    """Sweep z, the problem's start, by cyclic coordinate descent with covariance updates.

    zⱼ ← soft_threshold(Hⱼⱼ·zⱼ − gⱼ, l1ⱼ) / Hⱼⱼ,      H = S + intercept_hessian·mean·meanᵀ

    z is (n_features + 1,). It also overwrites `problem.gradient`, which it keeps up to date.
    """
    S, gradient, mean = problem.S, problem.gradient, problem.mean
    n_features = len(S)
    intercept_gradient = problem.intercept_gradient
    for _ in range(SWEEPS_PER_ROUND):
        for j in range(len(z)):
            curvature = problem.intercept_hessian * mean[j] ** 2
            if j < n_features:
                curvature += S[j, j]
            derivative = gradient[j] + mean[j] * intercept_gradient
            minimum = coordinate_minimum(
                z[j], derivative, curvature, problem.l1[j], problem.lower_bounds[j]
            )
            change = minimum - z[j]
            z[j] += change
            intercept_gradient += problem.intercept_hessian * mean[j] * change
            if change and j < n_features:
                add_multiple(gradient[:n_features], S[j], change)


def _minimise_with_signs(problem: L1Quadratic, z: Floats) -> None:
    """Move z, the problem's start, to the minimum that has its signs or has more zeros."""
    active = np.flatnonzero(z[:-1])
    unknowns = np.append(active, len(z) - 1)
    factor = jittered_cholesky(problem.S.take(active, axis=0).take(active, axis=1))
    inverse = cholesky_solver(factor)
    values, mean = z[unknowns], problem.mean[active]
    rhs = -(problem.gradient + problem.l1 * np.sign(z))[unknowns]
    intercept_gradient = problem.intercept_gradient
    stops_at_zero = ((problem.l1 > 0) | (problem.lower_bounds == 0))[unknowns]
    for _ in unknowns:
        check_interrupt()
        if values[-1] or not stops_at_zero[-1]:  # the intercept moves, and absorbs mean·d
            d = inverse(rhs[:-1] - rhs[-1] * mean)
            intercept_step = (rhs[-1] - intercept_gradient) / problem.intercept_hessian - mean @ d
        else:
            solve = sherman_morrison_solver(inverse, mean, problem.intercept_hessian)
            d = solve(np.append(rhs[:-1], -intercept_gradient))[:-1]
            intercept_step = 0.0
        step = np.append(d, intercept_step)
        crossing = np.flatnonzero((values * (values + step) < 0) & stops_at_zero)
        lengths_to_zero = -values[crossing] / step[crossing]
        length = lengths_to_zero.min(initial=1)
        values = values + length * step
        rhs *= 1 - length
        intercept_gradient *= 1 - length
        for j in crossing[lengths_to_zero <= length]:
            values[j] = 0
            if j < len(active):
                rhs[j] = mean[j] = 0
                remove_variable(factor.T, j)
        if length == 1:
            break
    z[unknowns] = values


def active_set_minimum(problem: L1Quadratic, start: Floats, forcing: float) -> Floats:
    """Return the minimum, or stop once a round gains under `forcing`² of all the gain so far."""
    z = start.copy()

    def restarted_at_z() -> L1Quadratic:
        d = z - start
        intercept_change = problem.intercept_hessian * (problem.mean @ d)
        return problem._replace(
            gradient=problem.gradient + np.append(problem.S @ d[:-1], 0),
            intercept_gradient=float(problem.intercept_gradient + intercept_change),
        )

    current = restarted_at_z()
    solved_signs, gain = np.empty(0), 0.0
    for _ in range(MAX_ROUNDS):
        coordinate_descent_on_gram(current, z)
        if np.array_equal(np.sign(z), solved_signs):
            break
        _minimise_with_signs(restarted_at_z(), z)
        current = restarted_at_z()
        solved_signs, previous_gain = np.sign(z), gain
        # A quadratic changes by the step times the mean of the gradients at its two ends.
        gradient_sum = problem.gradient + current.gradient
        gradient_sum += problem.mean * (problem.intercept_gradient + current.intercept_gradient)
        gain = -float(gradient_sum @ (z - start) / 2 + problem.l1 @ (abs(z) - abs(start)))
        if 0 <= gain - previous_gain < forcing**2 * gain:
            break
    return z
