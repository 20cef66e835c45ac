"""Linear support vector classification: penalty(w, b) + C·Σ weightᵢ·loss(yᵢ·(w·xᵢ + b)).

Newton's method solves the squared hinge directly. The hinge has a corner, so it goes by the method
of multipliers: round the corner, solve, and shift each row's corner to where its α says it belongs.
That ends at the hinge's own optimum, though the corners stay round.

Where the classes are far apart for their C, any corner is sharp, and each step finds only one more
support vector. A much rounder loss finds them all at once, and is then sharpened by stages.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access, access, for_many_passes, row_size
from fastml_kernels.data.labels import Labels
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.linear.data_term import DataTerm, PerRow, origin_of
from fastml_kernels.linear.dual_descent import CrammerSinger, TwoClasses, descend
from fastml_kernels.linear.lasso import Lasso
from fastml_kernels.linear.logistic import Fit
from fastml_kernels.linear.losses import SQUARED_HINGE, Hinge
from fastml_kernels.linear.newton import Newton
from fastml_kernels.linear.quadratic import is_narrow
from fastml_kernels.linear.ridge import Ridge
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, thread_count

# The rounded corner's width: at first, the share that each round keeps, and at the least.
# Narrower corners need fewer rounds, but more Newton steps in each. The first holds every row
# at w = 0, so the first step is least squares.
WIDEST, NARROWING, NARROWEST = 2.0, 0.25, 1e-3
ROUND_TOL, FINEST_MARGIN = 1e-3, 1e-10
# A step that is cut this short has met a sharp corner. Softer losses are then solved this roughly,
# each with this share of the last one's width.
SHORT_STEP, SOFT_TOL, SOFT_NARROWING = 0.1, 0.1, 0.1
# Dual descent that has taken this many passes is on badly scaled data, and hands over to Newton.
MOST_PASSES = 200
# Classes run side by side if there are this many for each thread. Otherwise blocks of rows do.
CLASSES_PER_THREAD = 2
# Multiply-adds of one iteration for each value. Small ones would only queue for Python.
WORK_PER_VALUE = 16


class Objective(NamedTuple):
    """What to minimise, and when to stop. The intercept is the weight of a column of `scale`."""

    C: float = 1.0
    is_squared: bool = True
    is_l1: bool = False
    scale: float = 1.0
    tol: float = 1e-4
    max_iter: int = 1000
    smooth: Any = None  # a loss in place of the hinges


def _softest(newton: Newton) -> float:
    """Return the width of corner at which a tenth of the margin would hold up the present point."""
    weight = sum(newton.data.each_state(lambda s: s.weights.sum()))
    n_rows, n_columns = newton.data.source.shape
    return (
        0.1
        * weight
        * min(1, n_columns / n_rows)
        / (2 * newton.penalty.value(newton.point) or np.inf)
    )


def _squared(newton: Newton, tol: float) -> bool:
    """Minimise the squared hinge."""
    if newton.minimise(SQUARED_HINGE, tol, SHORT_STEP):
        return True
    width = _softest(newton)
    while width > 2 * SQUARED_HINGE.width:
        newton.minimise(SQUARED_HINGE._replace(width=width), SOFT_TOL)
        width *= SOFT_NARROWING
    return newton.minimise(SQUARED_HINGE, tol)


def _by_multipliers(newton: Newton, tol: float) -> bool:
    """Minimise the hinge. A row's target is sign·(1 + width·α / C)."""
    width = WIDEST
    if not newton.minimise(Hinge(width, 1.0), ROUND_TOL, SHORT_STEP):
        width = max(width, _softest(newton))
    while newton.minimise(Hinge(width, 1.0), ROUND_TOL):
        following = max(NARROWEST, width * NARROWING)

        def shift(state: PerRow, old: float = width, new: float = following) -> tuple[float, float]:
            signs = np.sign(state.targets)
            shifted = np.clip(signs * (state.targets - state.outputs), 0, old)
            violations = np.abs(shifted - (np.abs(state.targets) - 1))
            state.targets[:] = signs * (1 + shifted * (new / old))
            return violations.max(initial=0, where=state.weights > 0), state.weights @ violations

        worst, gaps = zip(*newton.data.each_state(shift), strict=True)
        # Where the classes are far apart, even slight violations may be most of the objective.
        if max(worst) <= (tol if sum(gaps) <= tol * newton.objective else 0) + FINEST_MARGIN:
            return True
        width = following
    return False


def _hinge_objective(newton: Newton, point: Floats) -> float:
    """Return the objective with a sharp corner, wherever the multipliers have shifted it."""

    def loss(state: PerRow) -> float:
        return float(state.weights @ np.maximum(0, 1 - np.sign(state.targets) * state.outputs))

    newton.data.evaluate(Hinge(WIDEST, 1.0), point[:-1], point[-1])
    return sum(newton.data.each_state(loss)) + newton.penalty.value(point)


def _by_newton(
    data: DataTerm, goal: Objective, start: Floats, balance: float, advance: Advance
) -> Fit:
    penalty = Lasso(goal.scale, data) if goal.is_l1 else Ridge(goal.scale)
    newton = Newton(data, penalty, start, goal.max_iter, advance)
    if goal.smooth:
        converged = newton.minimise(goal.smooth, goal.tol)
    elif goal.is_squared:
        # As in LIBLINEAR, a rare class tightens the tolerance: it is little of the gradient.
        converged = _squared(newton, goal.tol * balance)
    else:
        converged = _by_multipliers(newton, goal.tol)
        # The first rounds may lead far from a good start.
        if not converged and _hinge_objective(newton, start) < _hinge_objective(
            newton, newton.point
        ):
            newton.point = start
    data.close()
    return Fit(newton.point, newton.n_steps, converged)


def one_against_rest(
    X: Matrix,
    labels: Labels,
    goal: Objective,
    seed: int | None,
    n_jobs: int | None = None,
    verbose: int = 0,
    starts: Floats | None = None,
) -> Fit:
    """Fit each class against the rest. With a seed, wide L2 problems try dual descent first.

    Newton's method begins at `starts`, which has a line for each problem, or else at zero.
    """
    X = for_many_passes(X)
    source, positives = ArrayRows(X, labels.weights, n_jobs), labels.positives
    origin = origin_of(source)
    shares = np.bincount(labels.codes, labels.weights) / labels.weights.sum()
    is_dual = (
        seed is not None and not (goal.is_l1 or goal.smooth) and not is_narrow(X.shape, X.size)
    )
    rows: Access | None = access(X) if is_dual else None

    def fit(positive: int) -> Fit:
        point, n_passes = np.zeros(X.shape[1] + 1), 0
        if rows is not None and seed is not None:
            signs, weights = labels.against_rest(positive)
            state = np.zeros(len(signs)), point[:-1], point[-1:]
            problem = TwoClasses(signs, goal.C * weights, goal.is_squared, goal.scale**2, *state)
            stopping, random = (goal.tol, min(goal.max_iter, MOST_PASSES)), stream(seed, positive)
            n_passes, converged = descend(problem, rows, row_size(X), stopping, random, advance)
            if converged or n_passes == goal.max_iter:
                return Fit(point, n_passes, converged)
            point[:] = 0
        if starts is not None:
            point = starts[positives.index(positive)]

        def labelled(block: Block) -> tuple[Floats, Floats]:
            signs, weights = labels.against_rest(positive, block.cut)
            return signs, goal.C * weights

        data = DataTerm(source, origin, labelled)
        rest = goal._replace(max_iter=goal.max_iter - n_passes)
        found = _by_newton(data, rest, point, min(shares[positive], 1 - shares[positive]), advance)
        return found._replace(n_iter=n_passes + found.n_iter)

    n_threads = thread_count(n_jobs, WORK_PER_VALUE * X.size)
    side_by_side = is_dual or len(positives) >= CLASSES_PER_THREAD * n_threads
    with (
        single_threaded_blas,
        progress("LinearSVC", goal.max_iter * len(positives), verbose) as advance,
    ):
        fits = parallel_map(fit, positives, n_threads if side_by_side else 1)
    points, n_iters, converged, _ = zip(*fits, strict=True)
    return Fit(np.array(points), max(n_iters), all(converged))


def crammer_singer(X: Matrix, labels: Labels, goal: Objective, seed: int, verbose: int = 0) -> Fit:
    """Fit all the classes at once, under the hinge of each row's worst rival and the L2 penalty."""
    (n_rows, n_columns), n_classes = X.shape, len(labels.class_weights)
    w = np.zeros((n_classes, n_columns))
    b = np.zeros(n_classes)
    alpha = np.zeros((n_rows, n_classes))
    limits, codes = goal.C * labels.row_weights(), labels.codes.astype(np.int64)
    problem = CrammerSinger(codes, limits, np.empty(n_classes), goal.scale**2, alpha, w, b)
    with progress("LinearSVC", goal.max_iter, verbose) as advance:
        stopping = 2 * goal.tol, goal.max_iter
        outcome = descend(problem, access(X), row_size(X), stopping, stream(seed), advance)
    points = np.column_stack([w, b])
    return Fit(points[1:] - points[:1] if n_classes == 2 else points, *outcome)
