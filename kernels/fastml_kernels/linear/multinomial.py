"""Multinomial logistic regression, by quasi-Newton methods on the softmax loss.

The default is L-BFGS in rounds, each preconditioned by a fresh estimate of the Hessian. Under an L1
penalty it is OWL-QN. A fit has converged when the Newton decrement gᵀ·H⁻¹·g, by that estimate, is
at most tol² times the objective. Call it inside `single_threaded_blas`.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import RowSource
from fastml_kernels.linalg.conjugate_gradients import Operator, diagonal_operator
from fastml_kernels.linear import plan
from fastml_kernels.linear.preconditioner import SoftmaxPreconditioner
from fastml_kernels.linear.problem import LBFGS_MEMORY, SEPARATED_LOSS, LinearFit, LogisticSettings
from fastml_kernels.linear.softmax_term import SoftmaxLoss
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import LBFGS, Broyden, DirectionMethod
from fastml_kernels.optimize.line_search import VALUE_ROUNDING, Point
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance

# The steps in a round. More spend less on preconditioners; fewer keep them up to date.
MIN_ROUND_STEPS, MAX_ROUND_STEPS = 6, 100
# A first step may be many orders of magnitude too long, so line searches get many trials.
MAX_LINE_SEARCH_TRIALS = 40
# The fraction of l1 that a pseudo-gradient may keep. Along a direction that the diagonal misses,
# about this fraction of the L1 penalty may be left to gain.
MAX_L1_RESIDUAL = 0.01


def class_weight_totals(source: RowSource, codes: Ints, n_classes: int) -> Floats:
    """Return the sum of the weights of each class's rows."""
    return source.total(
        lambda block: np.bincount(codes[block.span], block.sample_weight, minlength=n_classes),
        8 * source.shape[0],
    )


def _penalty_bound_ratio(point: Point, settings: LogisticSettings) -> float:
    """Return a number that is at most 1 if the gradient is negligible beside the penalty.

    The Hessian's diagonal misses a direction in which large features nearly cancel. This test does
    not: under the L2 penalty, it compares the duality gap ‖g‖² / (2·l2) with tol·objective.
    """
    penalty, gradient = settings.penalty, point.gradient
    ratio = math.inf
    max_squared_norm = 2 * penalty.l2 * settings.tol * point.value
    if max_squared_norm:
        ratio = float(gradient @ gradient) / max_squared_norm
    if penalty.l1:
        ratio = min(ratio, float(abs(gradient).max()) / (MAX_L1_RESIDUAL * penalty.l1))
    return ratio


def _iterates(
    loss: SoftmaxLoss,
    preconditioner: SoftmaxPreconditioner,
    x: Floats,
    method: DirectionMethod,
    inverse_hessian: Operator,
    settings: LogisticSettings,
    checks_penalty_bound: bool,
) -> Iterator[tuple[Point, float]]:
    """Yield each iterate from x on, and the powers of ten by which it misses the tolerance.

    Zero means convergence, by the decrement under `inverse_hessian` and, if it is asked for, by
    `_penalty_bound_ratio` too. The iterates end when no step gains more than rounding.
    """
    penalty = settings.penalty
    l1 = None
    if penalty.l1:
        by_class = np.full(loss.shape, float(penalty.l1))
        by_class[:, -1] = 0
        l1 = by_class.reshape(-1)
    min_value = SEPARATED_LOSS * loss.rows.total_weight if penalty.is_zero else 0.0
    for point in descend(loss, x, method, l1, MAX_LINE_SEARCH_TRIALS):
        excess = 0.0
        if point.value > min_value:
            step = inverse_hessian(point.gradient)
            # Where large features nearly cancel, a Hessian's rounding hides most of what is left
            # to gain. The step is then far larger, feature by feature, than its decrement.
            hidden = settings.tol**1.5 * preconditioner.squared_size(step)
            decrement = max(float(point.gradient @ step), hidden)
            excess = decrement / (settings.tol**2 * point.value or math.ulp(0))
        if checks_penalty_bound and not penalty.is_zero:
            excess = max(excess, _penalty_bound_ratio(point, settings))
        yield point, math.log10(max(excess, 1))


def _converges_within(digits_left: list[float], n_steps: float) -> bool:
    """Return whether so many more steps would converge, at the rate of the later half so far."""
    half = len(digits_left) // 2
    return digits_left[-1] * half < (digits_left[-1 - half] - digits_left[-1]) * n_steps


def _standardised_descent(
    loss: SoftmaxLoss,
    preconditioner: SoftmaxPreconditioner,
    x: Floats,
    solver: plan.Solver,
    settings: LogisticSettings,
    advance: Advance,
) -> LinearFit:
    """Run BFGS, L-BFGS or gradient descent, on features scaled by the first Hessian's diagonal."""
    inverse_diagonal = preconditioner.inverse_diagonal(x)
    inverse_hessian = diagonal_operator(inverse_diagonal)
    method: DirectionMethod
    if solver is plan.Solver.BFGS:
        method = Broyden(0, inverse_diagonal)
    else:
        method = LBFGS(LBFGS_MEMORY if solver is plan.Solver.LBFGS else 0, inverse_hessian)
    if settings.penalty.is_zero and preconditioner.blocks is not plan.Blocks.DIAGONAL:
        # No penalty bounds the gain that the diagonal hides, so a Hessian has to judge it.
        inverse_hessian = preconditioner.inverse(x)
    iterates = _iterates(
        loss, preconditioner, x, method, inverse_hessian, settings, checks_penalty_bound=True
    )
    for n_iter, (point, digits_left) in enumerate(iterates):
        if n_iter:
            advance(1)
        if not digits_left or n_iter == settings.max_iter:
            return LinearFit(params=point.x, n_iter=n_iter, converged=not digits_left)
    if settings.penalty.l1 or preconditioner.blocks is plan.Blocks.DIAGONAL:
        return LinearFit(params=point.x, n_iter=n_iter, converged=True)
    # Rounding has stopped these directions short of the tolerance. A Hessian's may still go on.
    remaining = settings._replace(max_iter=settings.max_iter - n_iter)
    found = _preconditioned_lbfgs(loss, preconditioner, point.x, remaining, advance)
    return found._replace(n_iter=n_iter + found.n_iter)


def _preconditioned_lbfgs(
    loss: SoftmaxLoss,
    preconditioner: SoftmaxPreconditioner,
    x: Floats,
    settings: LogisticSettings,
    advance: Advance,
) -> LinearFit:
    """Run rounds of L-BFGS, each of which takes about as long as its preconditioner did.

    OWL-QN's projections allow only a diagonal preconditioner. An expensive one is also put off for
    as long as rounds with the diagonal converge.
    """
    has_l1 = bool(settings.penalty.l1)
    has_only_diagonal = has_l1 or preconditioner.blocks is plan.Blocks.DIAGONAL
    is_trying_diagonal = not has_only_diagonal and plan.tries_diagonal_first(
        preconditioner.blocks, preconditioner.cost
    )
    n_steps = MAX_ROUND_STEPS
    if not has_l1:
        n_steps = int(np.clip(preconditioner.cost, MIN_ROUND_STEPS, MAX_ROUND_STEPS))

    least_digits = math.inf
    for n_rounds in range(1, settings.max_iter + 1):
        advance(1)
        if has_l1:
            inverse_hessian = diagonal_operator(preconditioner.inverse_diagonal(x))
        else:
            inverse_hessian = preconditioner.inverse(x, diagonal_only=is_trying_diagonal)
        method = LBFGS(LBFGS_MEMORY, inverse_hessian)
        history: list[float] = []
        for point, digits_left in _iterates(
            loss,
            preconditioner,
            x,
            method,
            inverse_hessian,
            settings,
            checks_penalty_bound=has_only_diagonal,
        ):
            if not history:
                first_value = point.value
            x = point.x
            history.append(digits_left)
            is_extended = (
                (is_trying_diagonal or has_only_diagonal)
                and len(history) <= MAX_ROUND_STEPS
                and _converges_within(history, preconditioner.cost + MIN_ROUND_STEPS)
            )
            if not digits_left or (len(history) > n_steps and not is_extended):
                break
        else:  # no step gains more than rounding
            if not is_trying_diagonal:
                return LinearFit(params=x, n_iter=n_rounds, converged=True)
        # Under a tolerance that float64 cannot meet, steps of mere rounding would go on for ever.
        is_flat = point.value >= first_value * (1 - VALUE_ROUNDING)
        if is_flat and min(history) >= least_digits and not is_trying_diagonal:
            return LinearFit(params=x, n_iter=n_rounds, converged=True)
        least_digits = min(least_digits, *history) if is_flat else math.inf
        is_within_tol = not digits_left
        if is_trying_diagonal:
            is_within_tol = is_within_tol and _penalty_bound_ratio(point, settings) <= 1
            is_trying_diagonal = is_within_tol
        # A Hessian from far above may overrate the curvature that is left.
        if is_within_tol and point.value >= first_value / 2:
            return LinearFit(params=x, n_iter=n_rounds, converged=True)
        n_steps = min(MAX_ROUND_STEPS, n_steps + n_steps // 4)
    return LinearFit(params=x, n_iter=settings.max_iter, converged=False)


def multinomial(
    source: RowSource,
    codes: Ints,
    n_classes: int,
    settings: LogisticSettings,
    start: Floats | None,
    n_jobs: int | None,
    advance: Advance,
) -> LinearFit:
    """Fit params for each class, even of two, from `start` if that is better than a constant."""
    rows = CentredRows(source, with_mean=bool(settings.intercept_scale))
    if settings.outlier_features:
        rows.offset[list(settings.outlier_features)] = 0  # their median is the better centre
    loss = SoftmaxLoss(rows, codes, n_classes, settings.penalty.l2)
    preconditioner = SoftmaxPreconditioner(loss, n_jobs)

    initial = np.zeros(loss.shape)
    if rows.with_mean:
        log_totals = np.log(class_weight_totals(source, codes, n_classes))
        initial[:, -1] = log_totals - log_totals.mean()
    x = initial.reshape(-1)
    if start is not None:
        # Without an L1 term, the optimum's coefficients sum to zero over the classes.
        given = start.copy() if settings.penalty.l1 else start - start.mean(axis=0)
        given[:, -1] += given[:, :-1] @ rows.mean
        if loss(given.reshape(-1))[0] < loss(x)[0]:
            x = given.reshape(-1)

    shape = plan.shape_of(source)
    solver = plan.softmax_solver(shape, settings.penalty, n_classes, settings.method)
    if solver is plan.Solver.PRECONDITIONED_LBFGS:
        found = _preconditioned_lbfgs(loss, preconditioner, x, settings, advance)
    else:
        found = _standardised_descent(loss, preconditioner, x, solver, settings, advance)
    params = found.params.reshape(loss.shape).copy()
    params[:, -1] -= params[:, :-1] @ rows.mean
    params[:, -1] -= params[:, -1].mean()
    return found._replace(params=params)
