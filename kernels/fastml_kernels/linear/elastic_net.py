"""The elastic net, ½·‖T − Z·w‖² + l1·‖w‖₁ + ½·l2·‖w‖², for one penalty or along a path of them.

The general solver is the proximal Newton method. Along a path, each fit starts from the last one's
coefficients, and all share one QR factor and one Hessian. Call it inside `single_threaded_blas`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.qr import tall_qr
from fastml_kernels.linear import plan
from fastml_kernels.linear.first_order import proximal_gradient, squared_loss_term
from fastml_kernels.linear.objective import PenalisedLoss
from fastml_kernels.linear.problem import FREE_INTERCEPT
from fastml_kernels.linear.quadratic_model import ModelBuilder
from fastml_kernels.losses.pointwise import SquaredLoss
from fastml_kernels.optimize.newton import RelativeDecrement, newton
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Ints

# With no penalty, residuals of this fraction of the targets are a perfect fit.
PERFECT_FIT = 1e-10


class ElasticNetFit(NamedTuple):
    """The fits of all the targets under one penalty."""

    coef: Floats  # (n_features, n_targets)
    duality_gaps: Floats  # (n_targets,): bounds on how far each objective is above its minimum
    n_iter: Ints  # (n_targets,)
    converged: bool


class _TargetFit(NamedTuple):
    coef: Floats
    duality_gap: float
    n_iter: int
    converged: bool


def _qr_factor_as_rows(rows: CentredRows) -> CentredRows:
    """Return a few rows that have the same objective, but for a constant."""
    factor = tall_qr(rows)
    R, targets = (  # with one more row, of zeros, since the rank may be zero
        np.vstack([part, np.zeros(part.shape[1])]) for part in (factor.unpermuted, factor.targets)
    )
    return CentredRows(ArrayRows(R, n_jobs=rows.n_jobs), targets, with_mean=False)


def _target_path(
    rows: CentredRows,
    target: int,
    penalties: Sequence[Penalty],
    coef: Floats,
    tol: float,
    max_iter: int,
) -> Iterator[_TargetFit]:
    """Yield one target's fit under each penalty, starting from `coef`."""
    rows.check_finite()
    shape = plan.shape_of(rows.source)
    intercept_scale = FREE_INTERCEPT if rows.with_mean else 0.0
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
                    yield _TargetFit(coef, duality_gap=gap, n_iter=1, converged=True)
                    continue
                has_stalled = True

            objective = PenalisedLoss(data, SquaredLoss(), penalty, intercept_scale, models)
            stopping = RelativeDecrement(
                tol,
                first_decrement=total_squares,
                min_value=min(tol, PERFECT_FIT) ** 2 * total_squares if penalty.is_zero else 0.0,
                is_quadratic=penalty.is_smooth,
                duality_gap=objective.inexact_step_gap,
            )
            found = newton(objective, np.append(coef, -rows.mean @ coef), stopping, max_iter)
            coef = found.x[:-1]
            loss, coef_gradient, intercept_gradient = objective.gradient
            gap = penalty.duality_gap(coef, loss, coef_gradient - rows.offset * intercept_gradient)
            yield _TargetFit(coef, duality_gap=gap, n_iter=found.n_iter, converged=found.converged)


def elastic_net_path(
    rows: CentredRows,
    penalties: Sequence[Penalty],
    tol: float,
    max_iter: int,
    initial_coef: Floats | None = None,
) -> list[ElasticNetFit]:
    """Return the fit under each penalty, which should go from the strongest to the weakest.

    `tol` is relative, and at most 1. `initial_coef` is (n_features, n_targets), or None for zeros.
    """
    n_targets = rows.Y.shape[1]
    if initial_coef is None:
        initial_coef = np.zeros((len(rows.origin), n_targets))
    if plan.reduces_to_qr_factor(plan.shape_of(rows.source), n_targets * len(penalties)):
        rows = _qr_factor_as_rows(rows)
    paths = [
        list(_target_path(rows, target, penalties, initial_coef[:, target], tol, max_iter))
        for target in range(n_targets)
    ]
    return [
        ElasticNetFit(
            coef=np.array([fit.coef for fit in fits]).T,
            duality_gaps=np.array([fit.duality_gap for fit in fits]),
            n_iter=np.array([fit.n_iter for fit in fits]),
            converged=all(fit.converged for fit in fits),
        )
        for fits in zip(*paths, strict=True)
    ]


def elastic_net(
    rows: CentredRows,
    penalty: Penalty,
    tol: float,
    max_iter: int,
    initial_coef: Floats | None = None,
) -> ElasticNetFit:
    """Return the fit under one penalty. The arguments are those of `elastic_net_path`."""
    return elastic_net_path(rows, [penalty], tol, max_iter, initial_coef)[0]
