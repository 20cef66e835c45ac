"""Linear support vector classification: penalty(w, b) + C·Σ sample_weightᵢ·loss(yᵢ·(w·xᵢ + b)).

Newton's method minimises the squared hinge directly. The hinge has a corner, so it takes the method
of multipliers (the augmented Lagrangian): smooth the corner, solve, and shift each row's corner by
its multiplier α. That ends at the hinge's own optimum, though the corners stay smooth.

Where the classes are far apart for their C, any corner is sharp, and each step finds only one more
support vector. Continuation from a much wider corner finds them all at once.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.access import Access, access, for_many_passes, row_size
from fastml_kernels.data.centring import origin_of
from fastml_kernels.data.labels import Labels
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.linear import plan
from fastml_kernels.linear.collinear import collinear_basis, fit_in_basis
from fastml_kernels.linear.data_passes import PerRowTerms
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.dual_descent import BinaryDual, CrammerSingerDual, dual_descent
from fastml_kernels.linear.logistic import LOGISTIC_LOSS
from fastml_kernels.linear.newton_sequence import NewtonSequence, Optima, Optimum
from fastml_kernels.linear.outliers import Outliers, find_outliers, fit_by_continuation
from fastml_kernels.linear.problem import LinearFit
from fastml_kernels.linear.quadratic_model import ModelBuilder
from fastml_kernels.linear.small_problems import fit_small_problems
from fastml_kernels.losses.pointwise import SQUARED_HINGE, ExponentialLoss, SmoothHingeLoss
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, thread_count

# The exponent's cap leaves room for the Hessian's products with the features.
SMOOTH_LOSSES = {"logistic": LOGISTIC_LOSS, "exponential": ExponentialLoss(max_exponent=300.0)}
# The width of the hinge's smoothed corner: at first, its factor in each round, and at the least.
# Narrower corners need fewer rounds, but more Newton steps in each. The first holds every row at
# w = 0, so the first step is least squares.
INITIAL_WIDTH, WIDTH_DECAY, MIN_WIDTH = 2.0, 0.25, 1e-3
# The tolerance of each round of multipliers, and a violation of the margin that is only rounding.
ROUND_TOL, MARGIN_ROUNDING = 1e-3, 1e-10
# A step that the line search cuts this short has met a sharp corner.
MIN_STEP_LENGTH = 0.1
# The tolerance of each stage of continuation, and the factor on its width.
STAGE_TOL, STAGE_WIDTH_DECAY = 0.1, 0.1
# Classes run side by side if there are this many for each thread. Otherwise chunks of rows do.
CLASSES_PER_THREAD = 2
# Multiply-adds of one iteration for each value. Small problems would only queue for the GIL.
WORK_PER_VALUE = 16


class LinearSVCSettings(NamedTuple):
    """What to minimise, and when to stop."""

    C: float = 1.0
    loss: str = "squared_hinge"  # or "hinge", or one of `SMOOTH_LOSSES`
    penalty: Penalty = Penalty(l2=1.0)
    intercept_scale: float = 1.0
    dual: bool | str = "auto"  # whether wide data first tries dual coordinate descent
    tol: float = 1e-4
    max_iter: int = 1000
    seed: int = 0  # of the order of the rows in dual coordinate descent


def _continuation_width(runs: NewtonSequence) -> float:
    """Return the corner's width at which violations of a tenth would balance the penalty."""
    n_samples, n_features = runs.data.source.shape
    total_weight = sum(runs.data.map_terms(lambda terms: terms.sample_weight.sum()))
    support_weight = total_weight * min(1, n_features / n_samples)
    return 0.1 * support_weight / (2 * runs.objective.penalty_value(runs.params) or np.inf)


def _minimise_squared_hinge(runs: NewtonSequence, tol: float) -> bool:
    if runs.minimise(SQUARED_HINGE, tol, MIN_STEP_LENGTH):
        return True
    width = _continuation_width(runs)
    while width > 2 * SQUARED_HINGE.width:
        runs.minimise(SQUARED_HINGE._replace(width=width), STAGE_TOL)
        width *= STAGE_WIDTH_DECAY
    return runs.minimise(SQUARED_HINGE, tol)


def _smoothed_hinge(width: float) -> SmoothHingeLoss:
    return SmoothHingeLoss(width=width, max_gradient=1.0)


def _update_multipliers(terms: PerRowTerms, width: float, new_width: float) -> tuple[float, float]:
    """Shift the targets, each of which is y·(1 + width·α / C), to the new multipliers and width.

    Return the largest violation of the KKT conditions, and their weighted sum.
    """
    signs = np.sign(terms.targets)
    shifts = np.clip(signs * (terms.targets - terms.outputs), 0, width)
    violations = abs(shifts - (abs(terms.targets) - 1))
    terms.targets[:] = signs * (1 + shifts * (new_width / width))
    max_violation = violations.max(initial=0, where=terms.sample_weight > 0)
    return max_violation, terms.sample_weight @ violations


def _method_of_multipliers(runs: NewtonSequence, tol: float) -> bool:
    """Minimise the hinge, and return whether that converged."""
    width = INITIAL_WIDTH
    if not runs.minimise(_smoothed_hinge(width), ROUND_TOL, MIN_STEP_LENGTH):
        width = max(width, _continuation_width(runs))
    while runs.minimise(_smoothed_hinge(width), ROUND_TOL):
        new_width = max(MIN_WIDTH, width * WIDTH_DECAY)
        update = partial(_update_multipliers, width=width, new_width=new_width)
        max_violations, total_violations = zip(*runs.data.map_terms(update), strict=True)
        # Where the classes are far apart, even slight violations may be most of the objective.
        allowed = tol if sum(total_violations) <= tol * runs.value else 0.0
        if max(max_violations) <= allowed + MARGIN_ROUNDING:
            return True
        width = new_width
    return False


def _hinge_objective(runs: NewtonSequence, params: Floats) -> float:
    """Return the objective with the true hinge, wherever the multipliers have moved the targets."""

    def loss(terms: PerRowTerms) -> float:
        margins = np.sign(terms.targets) * terms.outputs
        return float(terms.sample_weight @ np.maximum(0, 1 - margins))

    runs.objective.with_loss(SQUARED_HINGE).evaluate(params)  # for the outputs
    return sum(runs.data.map_terms(loss)) + runs.objective.penalty_value(params)


def _fit_primal(runs: NewtonSequence, settings: LinearSVCSettings) -> LinearFit:
    """Fit one binary problem by Newton's method."""
    start = runs.params
    if settings.loss == "squared_hinge":
        converged = _minimise_squared_hinge(runs, settings.tol)
    elif settings.loss == "hinge":
        converged = _method_of_multipliers(runs, settings.tol)
        # The first rounds may lead far from a good start.
        if not converged and _hinge_objective(runs, start) < _hinge_objective(runs, runs.params):
            return LinearFit(params=start, n_iter=runs.n_iter, converged=False)
    else:
        converged = runs.minimise(SMOOTH_LOSSES[settings.loss], settings.tol)
    return LinearFit(params=runs.params, n_iter=runs.n_iter, converged=converged)


def _fit_dual(
    X: Matrix,
    rows: Access,
    labels: Labels,
    positive: int,
    settings: LinearSVCSettings,
    advance: Advance,
    optimum: Optimum,
) -> LinearFit:
    """Try one binary problem by dual coordinate descent, for a limited number of passes."""
    signs, sample_weight = labels.against_rest(positive)
    params, alpha = optimum.dual_start(*X.shape)
    problem = BinaryDual(
        signs=signs,
        costs=settings.C * sample_weight,
        is_squared=settings.loss == "squared_hinge",
        squared_intercept_scale=settings.intercept_scale**2,
        alpha=alpha,
        coef=params[:-1],
        intercept=params[-1:],
    )
    max_passes = min(settings.max_iter, plan.MAX_DUAL_PASSES)
    rng = stream(settings.seed, positive)
    n_iter, converged = dual_descent(
        problem, rows, row_size(X), settings.tol, max_passes, rng, advance
    )
    if converged:
        optimum.keep(params, alpha)
    return LinearFit(params=params, n_iter=n_iter, converged=converged)


def one_against_rest(
    X: Matrix,
    labels: Labels,
    settings: LinearSVCSettings,
    starts: Floats | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    optima: Optima | None = None,
) -> LinearFit:
    """Fit each class against the rest. Newton's method begins at `starts`, or else at zero.

    Along a path of C, each class begins at its entry of `optima` instead, and replaces it.
    """
    X = for_many_passes(X)
    source = ArrayRows(X, labels.weights, n_jobs)
    origin = origin_of(source)
    positives = labels.positives
    tolerances = np.full(len(labels.class_weights), settings.tol)
    if settings.loss == "squared_hinge":
        # As in LIBLINEAR, a rare class tightens the tolerance: it is little of the gradient.
        fractions = np.bincount(labels.codes, labels.weights) / labels.weights.sum()
        tolerances *= np.minimum(fractions, 1 - fractions)
    solver = plan.svc_solver(
        plan.shape_of(X), settings.penalty, len(labels.class_weights), settings.loss, settings.dual
    )

    def optimum_of(positive: int) -> Optimum:
        return Optimum() if optima is None else optima.setdefault(positive, Optimum())

    if starts is not None:  # a stage of continuation, which is too hard for the trials
        solver = plan.Solver.NEWTON
    else:
        starts = np.array([optimum_of(k).start_or(np.zeros(X.shape[1] + 1)) for k in positives])
    n_threads = thread_count(n_jobs, WORK_PER_VALUE * X.size)

    def run_trials() -> list[LinearFit]:
        if solver is plan.Solver.DUAL_DESCENT_TRIAL:
            rows = access(X)
            return parallel_map(
                lambda k: _fit_dual(X, rows, labels, k, settings, advance, optimum_of(k)),
                positives,
                n_threads,
            )
        if solver is plan.Solver.COMPILED_NEWTON_TRIAL:
            small = fit_small_problems(
                X,
                origin,
                labels,
                SQUARED_HINGE,
                starts,
                C=settings.C,
                intercept_scale=settings.intercept_scale,
                tolerances=tolerances,
                max_iter=min(settings.max_iter, plan.MAX_COMPILED_STEPS),
                n_jobs=n_jobs,
                advance=advance,
            )
            for index in np.flatnonzero(small.converged):
                optimum_of(positives[index]).keep(small.params[index])
            outcomes = small.params, small.n_iter.tolist(), small.converged.tolist()
            return list(map(LinearFit, *outcomes))
        return [LinearFit(params=start, n_iter=0, converged=False) for start in starts]

    def run_newton(index: int) -> None:
        positive, n_spent = positives[index], fits[index].n_iter

        def signs_and_costs(block: Block) -> tuple[Floats, Floats]:
            signs, sample_weight = labels.against_rest(positive, block.span)
            return signs, settings.C * sample_weight

        remaining = settings._replace(
            tol=tolerances[positive], max_iter=settings.max_iter - n_spent
        )
        start, scale = starts[index], settings.intercept_scale
        with DataTerm(source, origin, signs_and_costs) as data:
            runs = NewtonSequence(
                data,
                ModelBuilder(data),
                settings.penalty,
                scale,
                remaining.max_iter,
                start,
                advance,
            )
            found = _fit_primal(runs, remaining)
        if found.converged:
            optimum_of(positive).keep(found.params)
        fits[index] = found._replace(n_iter=n_spent + found.n_iter)

    with (
        single_threaded_blas,
        progress("LinearSVC", settings.max_iter * len(positives), verbose) as advance,
    ):
        fits = run_trials()
        unsolved = [
            index
            for index, found in enumerate(fits)
            if not found.converged and found.n_iter < settings.max_iter
        ]
        is_side_by_side = len(unsolved) >= CLASSES_PER_THREAD * n_threads
        parallel_map(run_newton, unsolved, n_threads if is_side_by_side else 1)
    return LinearFit(
        params=np.array([found.params for found in fits]),
        n_iter=max(found.n_iter for found in fits),
        converged=all(found.converged for found in fits),
    )


def fit_linear_svc(
    X: Matrix,
    max_abs: float,
    labels: Labels,
    settings: LinearSVCSettings,
    n_jobs: int | None = None,
    verbose: int = 0,
    optima: Optima | None = None,
) -> LinearFit:
    """Run `one_against_rest`, on a matrix whose largest absolute value is `max_abs`.

    This adds continuation for outliers, and a basis for nearly collinear features.
    """
    outliers = find_outliers(X, max_abs)

    def fit_rows(
        optima: Optima | None, outliers: Outliers | None, rows: Matrix, starts: Floats | None
    ) -> LinearFit:
        if outliers is None:
            return one_against_rest(rows, labels, settings, starts, n_jobs, verbose, optima)
        # The dual would stall on the first stage too. Each stage starts from the one before.
        primal = settings._replace(dual=False)
        return one_against_rest(rows, labels, primal, starts, n_jobs, verbose)

    def fit_stage(rows: Matrix, starts: Floats | None) -> LinearFit:
        source, penalty = ArrayRows(rows, None, n_jobs), settings.penalty
        penalty = Penalty(l1=penalty.l1 / settings.C, l2=penalty.l2 / settings.C)
        basis = collinear_basis(source, penalty, settings.intercept_scale, max_abs)
        if basis is None:
            return fit_rows(optima, outliers, rows, starts)
        return fit_in_basis(partial(fit_rows, None), rows, basis, plan.OUTLIER_DISTANCE, starts)

    with single_threaded_blas:
        return fit_by_continuation(fit_stage, X, outliers)


def crammer_singer(
    X: Matrix, labels: Labels, settings: LinearSVCSettings, verbose: int = 0
) -> LinearFit:
    """Fit all the classes at once, under the multiclass hinge and the L2 penalty."""
    n_samples, n_features = X.shape
    n_classes = len(labels.class_weights)
    problem = CrammerSingerDual(
        labels=labels.codes.astype(np.int64),
        costs=settings.C * labels.row_weights(),
        squared_intercept_scale=settings.intercept_scale**2,
        alpha=np.zeros((n_samples, n_classes)),
        coef=np.zeros((n_classes, n_features)),
        intercept=np.zeros(n_classes),
        workspace=np.empty(n_classes),
    )
    tol = 2 * settings.tol  # a violation here is the difference of two gradients
    with progress("LinearSVC", settings.max_iter, verbose) as advance:
        n_iter, converged = dual_descent(
            problem, access(X), row_size(X), tol, settings.max_iter, stream(settings.seed), advance
        )
    params = np.column_stack([problem.coef, problem.intercept])
    if n_classes == 2:
        params = np.diff(params, axis=0)
    return LinearFit(params=params, n_iter=n_iter, converged=converged)
