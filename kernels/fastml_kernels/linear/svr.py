"""Linear support vector regression: ½·‖(w, b)‖² + C·Σ sample_weightᵢ·loss(w·xᵢ + b − yᵢ).

It is solved as `svc.py` solves classification. Newton's method minimises the squared ε-insensitive
loss directly. The plain loss has corners, so it takes the method of multipliers: round the corners
to some width, solve, move each row's target by width·α for its multiplier α in [−1, 1], and go on
with a narrower width, until the duality gap is small. Widths are measured in the targets' own size.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.access import access, for_many_passes, row_size
from fastml_kernels.data.centring import origin_of
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linear import plan
from fastml_kernels.linear.collinear import collinear_basis
from fastml_kernels.linear.data_term import DataTerm, LossGradient
from fastml_kernels.linear.dual_descent import RegressionDual, dual_descent
from fastml_kernels.linear.newton_sequence import NewtonSequence, Optimum
from fastml_kernels.linear.problem import LinearFit
from fastml_kernels.linear.quadratic_model import ModelBuilder, QuadraticModel
from fastml_kernels.losses.piecewise import SmoothInsensitiveLoss
from fastml_kernels.optimize.penalties import Penalty, soft_threshold
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import stream

PENALTY = Penalty(l2=1.0)
# The duality gap that is left, as a fraction of `tol`, and the part of a target that is rounding.
GAP_FRACTION, TARGET_ROUNDING = 0.1, 1e-14
# The tolerance of Newton's method in the last round. It also holds once fewer than so many rows for
# each unknown lie in a corner, since a step then says little of how far the minimum is.
FINAL_ROUND_TOL, MIN_CURVED_PER_UNKNOWN = 1e-3, 5
# Coordinate descent goes on past its trial if the gap is then at most this much of the objective.
MAX_PROMISING_GAP = 0.1
# Where no row has any curvature, this fraction of a parabola's stands in. Its step is too long,
# and the line search cuts it. Where no row has any loss, only a free intercept needs holding.
FLAT_CURVATURE, HOLDING_CURVATURE = 1e-3, 1e-50
# The values from which a typical size is estimated.
SAMPLED_VALUES = 1001


class _Rounds(NamedTuple):
    """How the method of multipliers narrows the corners."""

    initial_width: float  # in typical targets
    width_decay: float
    tol: float  # of Newton's method in each round


# Narrow corners take the fewest Newton steps, but make conjugate gradients very slow.
ROUNDS_WITH_HESSIAN = _Rounds(initial_width=0.5, width_decay=0.1, tol=0.3)
ROUNDS_WITHOUT_HESSIAN = _Rounds(initial_width=2.0, width_decay=0.25, tol=FINAL_ROUND_TOL)


class LinearSVRSettings(NamedTuple):
    """What to minimise, and when to stop."""

    C: float = 1.0
    epsilon: float = 0.0
    is_squared: bool = False
    intercept_scale: float = 1.0
    dual: bool | str = "auto"  # whether wide data first tries dual coordinate descent
    tol: float = 1e-4
    max_iter: int = 1000
    seed: int = 0  # of the order of the rows in dual coordinate descent


def _typical_size(values: Floats) -> float:
    """Return about the median size of the values that are not zero, or 0 if all are."""
    nonzero = values[values != 0]
    sizes = np.sort(abs(nonzero[:: 1 + len(nonzero) // SAMPLED_VALUES]))
    return float(sizes[len(sizes) // 2]) if len(sizes) else 0.0


def _spread(y: Floats) -> float:
    """Return the targets' typical distance from their median. No outlier changes it."""
    sample = np.sort(y[:: 1 + len(y) // SAMPLED_VALUES])
    return _typical_size(y - sample[len(sample) // 2]) or abs(float(y[0])) or 1.0


def _target_size(y: Floats) -> float:
    """Return the typical error of a model that is all zeros, but no less than the spread."""
    return max(_spread(y), _typical_size(y))


def _squared_rounding(y: Floats, costs: Floats) -> float:
    """Return the squared loss of errors that are only the targets' rounding."""
    return float(costs @ np.square(TARGET_ROUNDING * y))


class _DampedModels(ModelBuilder):
    """Gives the intercept some curvature if no row has any, so that Newton's step is finite."""

    def __init__(self, data: DataTerm, curvature: float) -> None:
        super().__init__(data)
        self._curvature = curvature

    def model(self, gradient: LossGradient) -> QuadraticModel:
        model = super().model(gradient)
        damping = self._curvature if gradient.loss else HOLDING_CURVATURE
        return model._replace(intercept_hessian=model.intercept_hessian or damping)


def _duality_gap(errors: Floats, alpha: Floats, costs: Floats, epsilon: float) -> float:
    """Return Σ C·(loss + ε·|α| − α·error), for the errors y − f of the model w = Σ C·α·x."""
    losses = np.maximum(abs(errors) - epsilon, 0)
    return float(costs @ (losses + epsilon * abs(alpha) - alpha * errors))


def _method_of_multipliers(
    runs: NewtonSequence, y: Floats, costs: Floats, settings: LinearSVRSettings
) -> bool:
    """Minimise the ε-insensitive loss, and return whether that converged."""
    data, epsilon, counted = runs.data, settings.epsilon, y[costs > 0]
    has_hessian = plan.hessian_is_affordable(plan.shape_of(data.source))
    rounds = ROUNDS_WITH_HESSIAN if has_hessian else ROUNDS_WITHOUT_HESSIAN
    spans = data.source.map(lambda block: block.span, 0)
    blocks = data.map_terms(lambda terms: terms)
    spread = _spread(counted)
    # An outlier may be most of the objective, so the gap must be small beside this too.
    typical_value = spread * costs.sum()
    rounding, squared_rounding = TARGET_ROUNDING * (costs @ abs(y)), _squared_rounding(y, costs)

    width = rounds.initial_width * _target_size(counted)
    targets, tol, is_confirming = y, rounds.tol, False
    while True:
        loss = SmoothInsensitiveLoss(epsilon, width, max_gradient=1.0)
        if not runs.minimise(loss, tol, min_value=squared_rounding / width):
            return False
        outputs = np.concatenate([terms.outputs for terms in blocks])
        alpha = (soft_threshold(targets - outputs, epsilon) / width).clip(-1, 1)
        allowed = GAP_FRACTION * settings.tol * min(runs.value, typical_value) + rounding
        if _duality_gap(y - outputs, alpha, costs, epsilon) > allowed:
            width, is_confirming = width * rounds.width_decay, False
            n_curved = np.count_nonzero((alpha != 0) & (abs(alpha) < 1) & (costs > 0))
            is_smooth = n_curved >= MIN_CURVED_PER_UNKNOWN * len(runs.params)
            targets, tol = y + width * alpha, rounds.tol if is_smooth else FINAL_ROUND_TOL
            for span, terms in zip(spans, blocks, strict=True):
                terms.targets[:] = targets[span]
        elif not is_confirming:  # the gap is a true bound only at the round's own minimum
            tol, is_confirming = FINAL_ROUND_TOL, True
        else:
            return True


def _relative_gap(X: Matrix, problem: RegressionDual) -> float:
    """Return the duality gap of the plain loss, as a fraction of the objective."""
    costs, epsilon = problem.costs, problem.epsilon
    outputs = X @ problem.coef + problem.intercept
    errors = problem.y - outputs
    penalty = problem.alpha @ outputs / 2
    objective = penalty + costs @ abs(soft_threshold(errors, epsilon))
    gap = _duality_gap(errors, problem.alpha / np.where(costs > 0, costs, 1), costs, epsilon)
    return gap / float(objective) if objective > 0 else 0.0


def _try_dual(
    X: Matrix,
    y: Floats,
    costs: Floats,
    settings: LinearSVRSettings,
    advance: Advance,
    optimum: Optimum,
) -> LinearFit:
    """Run dual coordinate descent, until it converges or shows that the data is badly scaled."""
    params, alpha = optimum.dual_start(*X.shape)
    problem = RegressionDual(
        y=frozen(y),
        costs=costs,
        epsilon=settings.epsilon,
        is_squared=settings.is_squared,
        squared_intercept_scale=settings.intercept_scale**2,
        alpha=alpha,
        coef=params[:-1],
        intercept=params[-1:],
    )
    rows, rng, tol = access(X), stream(settings.seed), settings.tol * _spread(y[costs > 0])
    n_iter, converged, is_promising = 0, False, True
    while is_promising and not converged and n_iter < settings.max_iter:
        max_passes = min(settings.max_iter - n_iter, plan.MAX_DUAL_PASSES)
        n_passes, converged = dual_descent(
            problem, rows, row_size(X), tol, max_passes, rng, advance
        )
        n_iter += n_passes
        # Newton's method is quick on the squared loss, and slow on the plain one.
        gap = np.inf if converged or settings.is_squared else _relative_gap(X, problem)
        converged |= gap <= settings.tol
        is_promising = gap <= MAX_PROMISING_GAP
    if converged:
        optimum.keep(params, alpha)
    return LinearFit(params=params[None], n_iter=n_iter, converged=converged)


def _fit_rows(
    X: Matrix,
    y: Floats,
    sample_weight: Floats | None,
    settings: LinearSVRSettings,
    n_jobs: int | None,
    verbose: int,
    optimum: Optimum,
) -> LinearFit:
    """Run the planned solver on the rows as they are."""
    costs = settings.C * (np.ones(len(y)) if sample_weight is None else sample_weight)
    like_loss = "squared_hinge" if settings.is_squared else "hinge"
    solver = plan.svc_solver(plan.shape_of(X), PENALTY, 2, like_loss, settings.dual)
    with progress("LinearSVR", settings.max_iter, verbose) as advance:
        n_spent = 0
        if solver is plan.Solver.DUAL_DESCENT_TRIAL:
            trial = _try_dual(X, y, costs, settings, advance, optimum)
            if trial.converged or trial.n_iter >= settings.max_iter:
                return trial
            n_spent = trial.n_iter
        source = ArrayRows(X, costs, n_jobs)
        start, max_iter = optimum.start_or(np.zeros(X.shape[1] + 1)), settings.max_iter - n_spent
        with DataTerm(source, origin_of(source), lambda block: (y[block.span], None)) as data:
            unit = 1.0 if settings.is_squared else _target_size(y[costs > 0])
            models = _DampedModels(data, FLAT_CURVATURE * costs.sum() / unit)
            runs = NewtonSequence(
                data, models, PENALTY, settings.intercept_scale, max_iter, start, advance
            )
            if settings.is_squared:
                loss = SmoothInsensitiveLoss(settings.epsilon, width=0.5, max_gradient=np.inf)
                rounding = _squared_rounding(y, costs)
                converged = runs.minimise(loss, settings.tol, min_value=rounding)
            else:
                converged = _method_of_multipliers(runs, y, costs, settings)
    if converged:
        optimum.keep(runs.params)
    return LinearFit(params=runs.params[None], n_iter=n_spent + runs.n_iter, converged=converged)


def fit_linear_svr(
    X: Matrix,
    y: Floats,
    sample_weight: Floats | None,
    settings: LinearSVRSettings,
    n_jobs: int | None = None,
    verbose: int = 0,
    optimum: Optimum | None = None,
    max_abs: float = np.inf,
) -> LinearFit:
    """Fit one target, in a basis for any nearly collinear features. No value exceeds `max_abs`.

    Along a path of C, it begins at `optimum` and replaces it.
    """
    X, penalty = for_many_passes(X), Penalty(l2=1 / settings.C)
    with single_threaded_blas:
        source = ArrayRows(X, None, n_jobs)
        basis = collinear_basis(source, penalty, settings.intercept_scale, max_abs)
        if basis is None:
            return _fit_rows(X, y, sample_weight, settings, n_jobs, verbose, optimum or Optimum())
        rows = basis.transform(X)
        found = _fit_rows(rows, y, sample_weight, settings, n_jobs, verbose, Optimum())
        return found._replace(params=basis.expand_params(found.params))
