"""First-order trials, for many features that are nearly uncorrelated.

Forming a Hessian then costs more than all their passes. Each method gives up when it stalls, and
leaves the problem to a solver that forms it. Call them inside `single_threaded_blas`.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.linalg.conjugate_gradients import conjugate_gradients, diagonal_operator
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.problem import LBFGS_MEMORY
from fastml_kernels.losses.pointwise import SquaredLoss
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import LBFGS
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats

# The fraction of the first gradient that least squares may leave, on the features' own scales.
LEAST_SQUARES_TOL = 1e-11
# Proximal gradient steps go on while every so many of them divide the duality gap by so much.
STEPS_PER_CHECK, MIN_GAP_REDUCTION = 6, 4


def squared_loss_term(rows: CentredRows, target: int) -> DataTerm:
    """Return the data term of one target, less its mean."""
    y = rows.Y[:, target] - rows.y_mean[target]
    return DataTerm(rows.source, rows.origin, lambda block: (y[block.span], None))


class _CentredSquares:
    """The function ½·‖t − Z·w‖² of w, for the centred rows Z and target t of a data term."""

    def __init__(self, data: DataTerm, with_mean: bool) -> None:
        moments = data.weighted_moments
        self._data = data
        self._offset = moments.first / moments.total if with_mean else np.zeros(len(data.origin))
        self.diagonal = np.maximum(moments.second - self._offset * moments.first, 0)  # of Zᵀ·Z

    def loss_and_gradient(self, coef: Floats) -> tuple[float, Floats]:
        intercept = -float((self._data.origin + self._offset) @ coef)
        found = self._data.evaluate(SquaredLoss(), coef, intercept)
        return found.loss, found.coef_gradient - self._offset * found.intercept_gradient

    def hessian_product(self, v: Floats) -> Floats:
        return self._data.hessian_product(v, -float(self._offset @ v))


def ridge_by_conjugate_gradients(
    rows: CentredRows, target: int, l2: float, max_passes: int
) -> Floats | None:
    """Return the w of least norm that minimises ½·‖t − Z·w‖² + ½·l2·‖w‖², or None on failure."""
    with squared_loss_term(rows, target) as data, np.errstate(all="ignore"):
        squares = _CentredSquares(data, rows.with_mean)
        rows.set_offset(data.weighted_moments.first)  # which spares the intercept a pass
        inverse_diagonal = 1 / np.where(squares.diagonal + l2 > 0, squares.diagonal + l2, np.inf)
        _, first_gradient = squares.loss_and_gradient(np.zeros(len(rows.origin)))
        coef = conjugate_gradients(
            lambda v: squares.hessian_product(v) + l2 * v,
            # With no penalty, rescaling would change which solution has the least norm.
            diagonal_operator(inverse_diagonal) if l2 else np.copy,
            -first_gradient,
            rtol=LEAST_SQUARES_TOL / 10,
            max_iter=max_passes,
        ).x
        loss, gradient = squares.loss_and_gradient(coef)
        residual = (gradient + l2 * coef) ** 2 @ inverse_diagonal
        # One outlier may be nearly all of the first gradient, so the objective sets a limit too.
        max_residual = min(
            LEAST_SQUARES_TOL**2 * (first_gradient**2 @ inverse_diagonal),
            LEAST_SQUARES_TOL * (loss + Penalty(l2=l2).value(coef)),
        )
    return coef if residual <= max_residual < np.inf else None


class ProximalIterate(NamedTuple):
    """Coefficients, with the objective and its duality gap there."""

    coef: Floats
    value: float
    duality_gap: float


def proximal_gradient(
    data: DataTerm, with_mean: bool, penalty: Penalty, coef: Floats, max_gap: float
) -> ProximalIterate:
    """Return the iterate of least duality gap, going on until that is `max_gap` or stalls.

    The step lengths are those of Barzilai and Borwein (1988), on standardised features.
    """
    squares = _CentredSquares(data, with_mean)
    diagonal = np.where(squares.diagonal > 0, squares.diagonal, 1)

    def evaluate(coef: Floats) -> tuple[ProximalIterate, Floats]:
        loss, gradient = squares.loss_and_gradient(coef)
        duality_gap = penalty.duality_gap(coef, loss, gradient)
        return ProximalIterate(coef, loss + penalty.value(coef), duality_gap), gradient

    best, gradient = evaluate(coef)
    curvatures = diagonal
    checked_gap = np.inf
    while max_gap < best.duality_gap < checked_gap / MIN_GAP_REDUCTION:
        checked_gap = best.duality_gap
        for _ in range(STEPS_PER_CHECK):
            step = penalty.prox(coef - gradient / curvatures, curvatures) - coef
            coef, previous_gradient = coef + step, gradient
            iterate, gradient = evaluate(coef)
            if iterate.duality_gap < best.duality_gap:
                best = iterate
            step_curvature = step @ (gradient - previous_gradient)
            if best.duality_gap <= max_gap or not step_curvature > 0:
                return best
            curvatures = diagonal * (step_curvature / (step**2 @ diagonal))
    return best


def ridge_lbfgs(
    data: DataTerm,
    loss: Any,
    l2: float,
    params: Floats,
    *,
    typical_hessian: float,
    tol: float,
    max_steps: int,
) -> tuple[Floats, bool]:
    """Minimise a smooth data term plus ½·l2·‖w‖², with a free intercept, by L-BFGS from `params`.

    Return the last params, and whether they are the optimum. L-BFGS can miss a direction in which
    features nearly cancel, so only the duality gap can show that. `typical_hessian` is about the
    second derivative of a row's loss, and scales the preconditioner.
    """
    moments, penalty = data.weighted_moments, Penalty(l2=l2)
    offset = moments.first / moments.total
    mean = data.origin + offset
    squares = np.maximum(moments.second - offset * moments.first, 0)
    diagonal = np.append(squares * typical_hessian + l2, moments.total * typical_hessian)

    def objective(x: Floats) -> tuple[float, Floats]:
        """Return the value and gradient, where the last unknown is the output at the mean."""
        coef = x[:-1]
        found = data.evaluate(loss, coef, x[-1] - coef @ mean)
        gradient = found.coef_gradient - offset * found.intercept_gradient + l2 * coef
        return found.loss + penalty.value(coef), np.append(gradient, found.intercept_gradient)

    method = LBFGS(LBFGS_MEMORY, diagonal_operator(1 / diagonal))
    start = np.append(params[:-1], params[-1] + params[:-1] @ mean)
    converged = False
    for point in itertools.islice(descend(objective, start, method), 1 + max_steps):
        x, step = point.x, method.step(point)
        if -(point.gradient @ step) <= tol**2 * point.value:
            x, gradient = x + step, point.gradient[:-1]
            converged = bool(gradient @ gradient / (2 * l2) <= tol * point.value)
            break
    return np.append(x[:-1], x[-1] - x[:-1] @ mean), converged
