"""Logistic regression: Σ sample_weightᵢ·(−ln P(yᵢ | xᵢ)) + l1·‖W‖₁ + ½·l2·‖W‖².

Two classes take Newton's method, from the fit of a subsample if the rows are many, and from
L-BFGS's if the features are. More classes are in `multinomial.py`. Call it inside
`single_threaded_blas`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import origin_of
from fastml_kernels.data.distributed import per_row
from fastml_kernels.data.labels import Labels
from fastml_kernels.data.rows import Block, RowSource, rows_of
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.linear import plan
from fastml_kernels.linear.collinear import collinear_basis, fit_in_basis
from fastml_kernels.linear.data_term import DataTerm, Moments
from fastml_kernels.linear.first_order import ridge_lbfgs
from fastml_kernels.linear.multinomial import class_weight_totals, multinomial
from fastml_kernels.linear.objective import PenalisedLoss
from fastml_kernels.linear.outliers import (
    Outliers,
    find_outliers,
    fit_by_continuation,
    outlier_features,
)
from fastml_kernels.linear.problem import (
    FREE_INTERCEPT,
    SEPARATED_LOSS,
    LinearFit,
    LogisticSettings,
)
from fastml_kernels.linear.qr_finish import finish_by_qr
from fastml_kernels.linear.quadratic_model import ModelBuilder
from fastml_kernels.linear.row_space import row_space
from fastml_kernels.linear.separation import fit_and_check_separation
from fastml_kernels.losses.pointwise import LogisticLoss
from fastml_kernels.optimize.newton import Iterate, RelativeDecrement, Status, newton
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream

# Every row keeps some curvature, so that the Hessian never vanishes.
LOGISTIC_LOSS = LogisticLoss(min_hessian=1e-200)
# A subsample's sampling error dwarfs what a finer fit of it would gain.
SUBSAMPLE_TOL = 1e-2
# A subsample is of no use unless each class has so many rows for each feature.
MIN_CLASS_ROWS_PER_FEATURE = 10


class _BinaryFit(NamedTuple):
    """The last iterate of Newton's method, and the last Hessian that it formed."""

    iterate: Iterate
    hessian: Moments | None


def null_model(totals: Floats, n_features: int, intercept_scale: float) -> tuple[Floats, float]:
    """Return the params that a fit of two classes starts from, and the loss of their log-odds.

    `totals` is the weight of each class.
    """
    params = np.zeros(n_features + 1)
    if intercept_scale == FREE_INTERCEPT:
        params[-1] = np.log(totals[1] / totals[0])
    present = totals[totals > 0]
    return params, -float(present @ np.log(present / totals.sum()))


def _binary_newton(
    source: RowSource,
    origin: Floats,
    codes: Ints,
    settings: LogisticSettings,
    *,
    warm_start: Floats | None = None,
    subsample_fit: _BinaryFit | None = None,
    tries_lbfgs: bool = False,
    advance: Advance = silent,
) -> _BinaryFit:
    """Fit two classes. A warm start is used only if it is better than the classes' log-odds."""
    penalty = settings.penalty
    totals = class_weight_totals(source, codes, 2)
    params, null_loss = null_model(totals, len(origin), settings.intercept_scale)
    initial_hessian = None
    if subsample_fit is not None:
        params, initial_hessian = subsample_fit.iterate.x, subsample_fit.hessian

    with DataTerm(source, origin, lambda block: (codes[block.span], None)) as data:
        models = ModelBuilder(data, may_defer=not penalty.is_zero)
        objective = PenalisedLoss(
            data, LOGISTIC_LOSS, penalty, settings.intercept_scale, models, initial_hessian
        )
        if warm_start is not None and objective.evaluate(warm_start) < null_loss:
            params = warm_start
        n_spent = 0
        if tries_lbfgs:
            params, converged = ridge_lbfgs(
                data,
                LOGISTIC_LOSS,
                penalty.l2,
                params,
                typical_hessian=float(np.prod(totals / totals.sum())),
                tol=settings.tol,
                max_steps=plan.max_lbfgs_steps(plan.shape_of(source)),
            )
            n_spent = 1  # the whole trial counts as one iteration
            advance(n_spent)
            if converged:
                return _BinaryFit(Iterate(params, np.nan, n_spent, Status.CONVERGED), None)
        stopping = RelativeDecrement(
            settings.tol,
            first_decrement=null_loss,
            min_value=SEPARATED_LOSS * totals.min() if penalty.is_zero else 0.0,
            duality_gap=objective.inexact_step_gap,
        )
        iterate = newton(objective, params, stopping, settings.max_iter - n_spent, advance)
    return _BinaryFit(iterate._replace(n_iter=n_spent + iterate.n_iter), models.hessian)


def _fit_subsample(
    source: RowSource, origin: Floats, codes: Ints, settings: LogisticSettings
) -> _BinaryFit | None:
    """Return the fit to one random row of every few, unless it has too few of a class or fails."""
    shape = plan.shape_of(source)
    stride = plan.subsample_stride(shape)
    n_sampled = shape.n_samples // stride
    rows = np.arange(n_sampled) * stride + stream(0).integers(stride, size=n_sampled)

    def sampled_weights(block: Block) -> list[Floats]:
        first, last = rows.searchsorted([block.span.start, block.span.stop])
        return [block.sample_weight[rows[first:last] - block.start]]

    sample_codes = codes[rows]
    weights = np.concatenate(source.total(sampled_weights, 0))
    class_counts = np.bincount(sample_codes, weights > 0, minlength=2)
    if class_counts.min() < MIN_CLASS_ROWS_PER_FEATURE * shape.n_features:
        return None
    subsample = source.part(rows, weights * stride)
    found = _binary_newton(subsample, origin, sample_codes, settings._replace(tol=SUBSAMPLE_TOL))
    return found if found.iterate.converged else None


def solve_logistic(
    source: RowSource,
    codes: Ints,
    n_classes: int,
    settings: LogisticSettings,
    start: Floats | None = None,
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> LinearFit:
    """Run the planned solver on the rows as they are, from `start` if that beats a constant."""
    if n_classes > 2:
        return multinomial(source, codes, n_classes, settings, start, n_jobs, advance)
    penalty = settings.penalty
    solver = plan.logistic_solver(plan.shape_of(source), penalty, n_classes, settings.method)
    if solver not in (plan.Solver.NEWTON, plan.Solver.SUBSAMPLED_NEWTON, plan.Solver.LBFGS_TRIAL):
        # The softmax of two classes has the coefficients ±w/2, whose squares are half of w's.
        settings = settings._replace(penalty=penalty._replace(l2=2 * penalty.l2))
        halves = None if start is None else np.vstack([-start, start]) / 2
        found = multinomial(source, codes, 2, settings, halves, n_jobs, advance)
        return found._replace(params=np.diff(found.params, axis=0))

    origin = origin_of(source)
    subsample_fit = None
    if solver is plan.Solver.SUBSAMPLED_NEWTON and start is None:
        subsample_fit = _fit_subsample(source, origin, codes, settings)
    is_cold_and_free = start is None and settings.intercept_scale == FREE_INTERCEPT
    tries_lbfgs = solver is plan.Solver.LBFGS_TRIAL and is_cold_and_free and settings.max_iter > 1
    iterate, _ = _binary_newton(
        source,
        origin,
        codes,
        settings,
        warm_start=None if start is None else start[0],
        subsample_fit=subsample_fit,
        tries_lbfgs=tries_lbfgs,
        advance=advance,
    )
    return LinearFit(params=iterate.x[None], n_iter=iterate.n_iter, converged=iterate.converged)


def fit_logistic(
    X: Matrix,
    max_abs: float,
    labels: Labels,
    settings: LogisticSettings,
    start: Floats | None,
    n_jobs: int | None,
    advance: Advance,
) -> LinearFit:
    """Fit a matrix whose largest absolute value is `max_abs`.

    Around `solve_logistic`, this adds continuation for outliers, a basis for nearly collinear
    features, the reduction of wide rows to their span, and the test of whether an optimum exists.
    """
    codes, n_classes = labels.codes, len(labels.class_weights)
    has_class_weights = (labels.class_weights != 1).any()
    sample_weight = labels.row_weights() if has_class_weights else labels.weights
    distance = plan.logistic_outlier_distance(settings.penalty, n_classes, settings.method)
    outliers = find_outliers(X, max_abs, distance)

    def fit_rows(rows: Matrix, settings: LogisticSettings, start: Floats | None) -> LinearFit:
        source = rows_of(rows, sample_weight, n_jobs)

        def solve(tol: float, max_iter: int, params: Floats | None) -> LinearFit:
            own = settings._replace(tol=tol, max_iter=max_iter)
            return solve_logistic(source, codes, n_classes, own, params, n_jobs, advance)

        def outputs(params: Floats) -> Floats:
            coef, intercepts = params[:, :-1], params[:, -1]
            return per_row(
                lambda part: linear_outputs(part, coef, np.transpose, n_jobs) + intercepts, rows
            )

        return fit_and_check_separation(solve, outputs, codes, sample_weight, settings, start)

    def fit_in_row_space(
        settings: LogisticSettings, outliers: Outliers | None, rows: Matrix, start: Floats | None
    ) -> LinearFit:
        space = None
        if plan.reduces_to_row_space(plan.shape_of(rows), settings.penalty):
            space = row_space(rows, settings.intercept_scale == FREE_INTERCEPT, n_jobs)
        if space is None:
            stage_settings = settings._replace(outlier_features=outlier_features(outliers))
            return fit_rows(rows, stage_settings, start)
        found = fit_rows(
            space.coordinates, settings, None if start is None else space.reduce(start)
        )
        return found._replace(params=space.expand(found.params))

    def fit_stage(rows: Matrix, start: Floats | None) -> LinearFit:
        source = rows_of(rows, None, n_jobs)
        basis = collinear_basis(source, settings.penalty, settings.intercept_scale, max_abs)
        if basis is None:
            return fit_in_row_space(settings, outliers, rows, start)
        if basis.keeps_penalty:
            return fit_in_basis(partial(fit_in_row_space, settings), rows, basis, distance, start)
        first_half = settings._replace(max_iter=settings.max_iter // 2)
        near = fit_in_basis(partial(fit_in_row_space, first_half), rows, basis, distance, start)
        return finish_by_qr(rows, codes, sample_weight, settings, near, n_jobs, advance)

    return fit_by_continuation(fit_stage, X, outliers, start)
