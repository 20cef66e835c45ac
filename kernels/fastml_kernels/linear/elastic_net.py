"""The elastic net, ½·‖T − Z·w‖² + l1·‖w‖₁ + ½·l2·‖w‖², for one penalty or along a path of them.

Coordinate descent goes along a path for as long as it converges. The general solver, which takes
the rest, is the proximal Newton method: each fit starts from the last one's coefficients, and all
share one QR factor and one Hessian. A sign search finishes a fit whose columns are too alike for
that. With too many for a sign search, or no L1 term, they are fitted in the basis of
`collinear.py`. Call it inside `single_threaded_blas`.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows, all_weights
from fastml_kernels.linalg.qr import tall_qr
from fastml_kernels.linalg.scatter import Scatter, scatter_of
from fastml_kernels.linear import plan
from fastml_kernels.linear.collinear import Basis, collinear_basis
from fastml_kernels.linear.coordinate_path import PathTolerance, coordinate_path
from fastml_kernels.linear.first_order import proximal_gradient, squared_loss_term
from fastml_kernels.linear.objective import PenalisedLoss
from fastml_kernels.linear.problem import FREE_INTERCEPT
from fastml_kernels.linear.quadratic_model import ModelBuilder
from fastml_kernels.linear.sign_search import TargetFit, sign_search
from fastml_kernels.linear.working_sets import working_set_of
from fastml_kernels.losses.pointwise import SquaredLoss
from fastml_kernels.optimize.newton import Iterate, RelativeDecrement, Status, newton
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix

# With no penalty, residuals of this fraction of the targets are a perfect fit.
PERFECT_FIT = 1e-10
# A fit whose duality gap is above `tol` times the objective goes on to this tolerance.
CONFIRMING_TOL = 1e-10
# Newton's method is crawling after so many steps, if a sign search can take over.
MAX_NEWTON_STEPS = 60


class ElasticNetFit(NamedTuple):
    """The fits of all the targets under one penalty."""

    coef: Floats  # (n_features, n_targets)
    duality_gaps: Floats  # (n_targets,): bounds on how far each objective is above its minimum
    n_iter: Ints  # (n_targets,)
    converged: bool


def _qr_factor_as_rows(rows: CentredRows, scatter: Scatter | None) -> CentredRows:
    """Return a few rows that have the same objective, but for a constant."""
    factor = tall_qr(rows, scatter=scatter)
    R, targets = (  # with one more row, of zeros, since the rank may be zero
        np.vstack([part, np.zeros(part.shape[1])]) for part in (factor.unpermuted, factor.targets)
    )
    return CentredRows(ArrayRows(R, n_jobs=rows.n_jobs), targets, with_mean=False)


def _few_dense_rows(rows: CentredRows) -> Floats:
    """Return [Z, T], or its R factor if that is smaller."""
    n_samples, n_features = rows.source.shape
    return (_qr_factor_as_rows(rows, None) if n_samples > n_features else rows).to_dense()


def _derived_rows(
    rows: CentredRows, target: int, function: Callable[[Matrix], Matrix]
) -> CentredRows:
    """Return one target's problem on a copy of the rows, which the function makes of each block."""
    source = rows.source
    parts = source.map(lambda block: function(block.X), source.size)
    X = sparse.vstack(parts, "csr") if source.is_sparse else np.vstack(parts)
    y = np.concatenate(source.map(lambda block: rows.Y[block.span][:, [target]], 0))
    derived = ArrayRows(X, all_weights(source), rows.n_jobs)
    return CentredRows(derived, y, rows.with_mean, n_jobs=rows.n_jobs)


def search_signs(
    rows: CentredRows, target: int, penalty: Penalty, start: Floats, max_iter: int
) -> TargetFit:
    """Run a sign search on any rows, from a start near the minimum.

    On too many features it takes a working set, and gives up if that becomes too large.
    """
    shape = plan.shape_of(rows.source)
    if plan.may_search_signs(shape, penalty):
        Z, T = np.hsplit(_few_dense_rows(rows), [shape.n_features])
        return sign_search(Z, T[:, target], penalty, start, max_iter)
    coef, is_working, n_iter = start.copy(), start != 0, 0
    fit = TargetFit(coef, duality_gap=np.inf, n_iter=0, converged=False)
    while n_iter < max_iter:
        products = rows.residual_products(np.tile(coef[:, None], rows.Y.shape[1]))
        enters = ~is_working & (abs(products.correlations[:, target]) > penalty.l1)
        is_working |= enters
        if (fit.converged and not enters.any()) or not is_working.any():
            return fit._replace(coef=coef, n_iter=n_iter, converged=True)
        if is_working.sum() > plan.MAX_HESSIAN_FEATURES:
            break
        working = _derived_rows(rows, target, operator.itemgetter(np.s_[:, is_working]))
        fit = search_signs(working, 0, penalty, coef[is_working], max_iter - n_iter)
        coef[is_working] = fit.coef
        n_iter += fit.n_iter
    return fit._replace(coef=coef, n_iter=n_iter, converged=False)


def _by_newton(
    objective: PenalisedLoss,
    rows: CentredRows,
    penalty: Penalty,
    start: Floats,
    total_squares: float,
    tol: float,
    max_iter: int,
) -> tuple[TargetFit, bool]:
    """Return the fit under one penalty, from these params, and whether its duality gap is small."""

    def run(params: Floats, own_tol: float, max_steps: int) -> tuple[Iterate, float]:
        stopping = RelativeDecrement(
            own_tol,
            first_decrement=total_squares,
            min_value=min(tol, PERFECT_FIT) ** 2 * total_squares if penalty.is_zero else 0.0,
            is_quadratic=penalty.is_smooth,
            duality_gap=objective.inexact_step_gap,
        )
        found = newton(objective, params, stopping, max_steps)
        loss, coef_gradient, intercept_gradient = objective.gradient
        gradient = coef_gradient - rows.offset * intercept_gradient
        return found, penalty.duality_gap(found.x[:-1], loss, gradient)

    found, gap = run(start, tol, max_iter)
    n_iter, converged = found.n_iter, found.converged
    # Damped steps can miss a direction in which large features nearly cancel. The gap does not.
    is_suspect = bool(penalty.l1) and gap > tol * found.value and tol > CONFIRMING_TOL
    if converged and is_suspect and n_iter < max_iter:
        found, gap = run(found.x, CONFIRMING_TOL, max_iter - n_iter)
        n_iter += found.n_iter
        converged = found.status is not Status.RUNNING
    fit = TargetFit(found.x[:-1], duality_gap=gap, n_iter=n_iter, converged=converged)
    return fit, gap <= max(tol, CONFIRMING_TOL) * found.value


def _newton_path(
    rows: CentredRows,
    target: int,
    penalties: Sequence[Penalty],
    coef: Floats,
    tol: float,
    max_iter: int,
) -> Iterator[TargetFit]:
    """Yield one target's fit under each penalty, starting from `coef`."""
    rows.check_finite()
    shape = plan.shape_of(rows.source)
    intercept_scale = FREE_INTERCEPT if rows.with_mean else 0.0
    dense_rows = functools.cache(functools.partial(_few_dense_rows, rows))
    with squared_loss_term(rows, target) as data:
        rows.set_offset(data.weighted_moments.first)  # which spares the intercept a pass
        models = ModelBuilder(data, may_defer=True, is_constant=True)
        total_squares = sum(data.map_terms(lambda terms: terms.sample_weight @ terms.targets**2))
        has_stalled = False  # a trial that has failed would fail under a weaker penalty too
        for penalty in penalties:
            solver = plan.elastic_net_solver(shape, penalty)
            if solver is plan.Solver.PROXIMAL_GRADIENT_TRIAL and not has_stalled:
                max_gap = tol**2 * total_squares
                coef, value, gap = proximal_gradient(data, rows.with_mean, penalty, coef, max_gap)
                # One outlier may be nearly all of the squares, so the objective sets a limit too.
                if gap <= min(max_gap, tol * value):
                    yield TargetFit(coef, duality_gap=gap, n_iter=1, converged=True)
                    continue
                has_stalled = True

            objective = PenalisedLoss(data, SquaredLoss(), penalty, intercept_scale, models)
            start = np.append(coef, -rows.mean @ coef)
            may_search = plan.may_search_signs(shape, penalty)
            limit = min(max_iter, MAX_NEWTON_STEPS) if may_search else max_iter
            fit, is_proven = _by_newton(objective, rows, penalty, start, total_squares, tol, limit)
            if may_search and fit.n_iter < max_iter and not (is_proven and fit.converged):
                Z, T = np.hsplit(dense_rows(), [shape.n_features])
                found = sign_search(Z, T[:, target], penalty, fit.coef, max_iter - fit.n_iter)
                if found.converged or not fit.converged:
                    fit = found._replace(n_iter=fit.n_iter + found.n_iter)
            coef = fit.coef
            yield fit


def _basis_for(rows: CentredRows, weakest: Penalty) -> Basis | None:
    """Return the basis for nearly collinear features, unless a sign search sees to them."""
    if weakest.positive or plan.may_search_signs(plan.shape_of(rows.source), weakest):
        return None
    rows.check_finite()
    return collinear_basis(rows.source, weakest, FREE_INTERCEPT if rows.with_mean else 0.0)


def _newton_path_in_basis(
    rows: CentredRows,
    basis: Basis,
    target: int,
    penalties: Sequence[Penalty],
    coef: Floats,
    tol: float,
    max_iter: int,
) -> Iterator[TargetFit]:
    """Yield what `_newton_path` does, from the fits in this basis."""
    transformed, start = _derived_rows(rows, target, basis.transform), basis.reduce(coef[None])[0]
    limit = max_iter if basis.keeps_penalty else min(max_iter, MAX_NEWTON_STEPS)
    fits = _newton_path(transformed, 0, penalties, start, tol, limit)
    for penalty, fit in zip(penalties, fits, strict=True):
        coef = basis.expand(fit.coef[None])[0]
        if basis.keeps_penalty:
            yield fit._replace(coef=coef)
        else:
            found = search_signs(rows, target, penalty, coef, max_iter - fit.n_iter)
            yield found._replace(n_iter=fit.n_iter + found.n_iter)


def elastic_net_path(
    rows: CentredRows,
    penalties: Sequence[Penalty],
    tol: float,
    max_iter: int,
    initial_coef: Floats | None = None,
    scatter: Scatter | None = None,
    is_for_scoring: bool = False,
) -> list[ElasticNetFit]:
    """Return the fit under each penalty, which should go from the strongest to the weakest.

    `tol` is relative, and at most 1. `initial_coef` is (n_features, n_targets), or None for zeros.
    Pass `scatter` if it is at hand. Coordinate descent counts as one iteration. It ends at a
    duality gap of tol²·‖t‖² or, if the fits are only to be scored, of tol·‖t‖².
    """
    n_targets, shape = rows.Y.shape[1], plan.shape_of(rows.source)
    n_problems = n_targets * len(penalties)
    solver = plan.path_solver(shape, penalties, has_scatter=scatter is not None)
    descends = solver is plan.Solver.COORDINATE_PATH_TRIAL and initial_coef is None and max_iter > 1
    if descends and scatter is None and plan.path_forms_scatter(shape, n_problems):
        scatter = scatter_of(rows)
    tolerance = PathTolerance(gain=tol**2, duality_gap=tol**2, duality_gap_of_value=tol)
    if is_for_scoring:
        tolerance = tolerance._replace(duality_gap=tol, duality_gap_of_value=tol**0.5)

    basis_for = functools.cache(functools.partial(_basis_for, rows))

    @functools.cache
    def newton_rows() -> CentredRows:
        n_sharing = n_problems if scatter is None else shape.n_features  # it has been paid for
        is_reduced = plan.reduces_to_qr_factor(shape, n_sharing)
        return _qr_factor_as_rows(rows, scatter) if is_reduced else rows

    def by_descent(target: int) -> list[TargetFit]:
        loss = working_set_of(rows, target, scatter)
        points = coordinate_path(loss, penalties, tolerance, plan.max_working_set(shape))
        return [TargetFit(p.coef, p.duality_gap, n_iter=1, converged=True) for p in points]

    def target_path(target: int) -> list[TargetFit]:
        fits = by_descent(target) if descends else []
        for _, group in itertools.groupby(penalties[len(fits) :], lambda own: bool(own.l1)):
            left = list(group)
            start = np.zeros(shape.n_features) if initial_coef is None else initial_coef[:, target]
            start = fits[-1].coef if fits else start
            if (basis := basis_for(left[-1])) is None:
                fits += _newton_path(newton_rows(), target, left, start, tol, max_iter)
            else:
                fits += _newton_path_in_basis(rows, basis, target, left, start, tol, max_iter)
        return fits

    paths = [target_path(target) for target in range(n_targets)]
    return [
        ElasticNetFit(
            coef=np.array([fit.coef for fit in fits]).T,
            duality_gaps=np.array([fit.duality_gap for fit in fits]),
            n_iter=np.array([fit.n_iter for fit in fits]),
            converged=all(fit.converged for fit in fits),
        )
        for fits in zip(*paths, strict=True)
    ]
