"""Small one-against-rest problems, side by side in compiled code.

On a small problem nearly all of a Newton step would be Python, which threads cannot share. So here
one task runs all of a class's steps, under the penalty ½·‖w‖² + ½·(b / intercept_scale)². It is a
trial: `svc.py` takes over a problem that does not converge.

Rows are u = (x − origin, 1), and the unknowns z = (w, the output at the origin). So the intercept
is b = a·z, for a = (−origin, 1). Its penalty adds a·aᵀ / intercept_scale² to the Hessian, which the
Sherman-Morrison formula keeps apart, since a may be huge.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import DenseAccess
from fastml_kernels.data.labels import Labels
from fastml_kernels.linalg.cholesky_update import (
    back_substitute,
    forward_substitute,
    modified_cholesky,
)
from fastml_kernels.linalg.matmul import PADDING, TRANSPOSED, add_product
from fastml_kernels.linear.data_passes import (
    BATCH_ROWS,
    WORKSPACE_WIDTH,
    PerRowTerms,
    add_loss_and_gradient,
    slope_and_curvature,
)
from fastml_kernels.linear.objective import SUFFICIENT_DECREASE
from fastml_kernels.linear.quadratic_model import HESSIAN_ROUNDING
from fastml_kernels.optimize.line_search import EXACT_SEARCH_TOL, MAX_SEARCH_TRIALS, VALUE_ROUNDING
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.simd import lanes, load, store
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count

# A problem costs about as much as so many Hessians of all the rows.
HESSIANS_PER_PROBLEM = 4


class SmallProblems(NamedTuple):
    """What the problems share. The width of u is padded with zeros to whole vectors."""

    rows: DenseAccess  # u, (n_samples, width)
    intercept_map: Floats  # a, (n_features + 1,)
    codes: Ints
    costs: Floats  # each row's C
    class_weights: Floats  # each multiplies the costs of its class, in that class's problem
    tolerances: Floats  # of each problem
    squared_intercept_scale: float
    max_iter: int


class SmallFits(NamedTuple):
    """The outcome of each class's problem."""

    params: Floats  # (n_classes, n_features + 1)
    n_iter: Ints
    converged: Ints


class _NewtonBuffers(NamedTuple):
    """Workspaces, whose first axis is the thread's."""

    per_row: Floats  # (n_threads, the fields of `PerRowTerms`, n_samples)
    vectors: Floats  # (n_threads, 4, width + 2)
    hessian: Floats  # (n_threads, n_features + 1, width)
    batch: Floats  # (n_threads, BATCH_ROWS, width)
    gradients: Floats  # (n_threads, WORKSPACE_WIDTH)


@inline
def _dot(u: Floats, v: Floats, length: int) -> float:
    total = 0.0
    for j in range(length):
        total += u[j] * v[j]
    return total


@inline
def _factorise_hessian(U: Floats, hessians: Floats, batch: Floats, R: Floats) -> None:
    """Write the Cholesky factor of Σ h·u·uᵀ + diag(1, ..., 1, 0) to R."""
    size, width = len(R), lanes(U)
    for i in range(size):
        for j in range(size):
            R[i, j] = 0
    count = 0
    for i in range(len(U)):
        if hessians[i]:
            root = math.sqrt(hessians[i])
            for j in range(0, U.shape[1], width):
                store(batch, (count, j), load(U, (i, j), width) * root)
            count += 1
        if count == len(batch) or i == len(U) - 1:
            add_product(batch[:count], TRANSPOSED, batch[:count], R, size)
            count = 0
    for j in range(size):
        R[j, j] *= 1 + HESSIAN_ROUNDING
    for j in range(size - 1):
        R[j, j] += 1
    modified_cholesky(R, size, 0.0)


@subroutine
def _cholesky_solve(R: Floats, b: Floats) -> None:
    forward_substitute(R, len(R), b)
    back_substitute(R, len(R), b)


@inline
def _exact_search(
    loss: Any, terms: PerRowTerms, decrement: float, penalty_slope: float, penalty_curvature: float
) -> float:
    """Return the step length of `optimize.line_search.exact_search`, under a quadratic penalty."""
    low, high, length = 0.0, 1.0, 1.0
    for _ in range(MAX_SEARCH_TRIALS):
        slope, curvature = slope_and_curvature(loss, terms, length)
        slope += penalty_slope + length * penalty_curvature
        if abs(slope) < EXACT_SEARCH_TOL * decrement:
            return length
        if slope < 0:
            low = length
        else:
            high = length
        if high - low < EXACT_SEARCH_TOL * high:
            break
        length -= slope / (curvature + penalty_curvature)
        if not low < length < high:
            length = math.sqrt(low * high) if low else high / 8
    return low


@subroutine
def _objective(
    loss: Any,
    problems: SmallProblems,
    terms: PerRowTerms,
    z: Floats,
    intercept: float,
    starts_step: bool,
    gradient: Floats,
    workspace: Floats,
) -> float:
    """Return the objective, and write its gradient but for the intercept's penalty.

    It first sets the output at the origin from the intercept, so that rounding cannot part them.
    """
    n_features = len(problems.intercept_map) - 1
    z[n_features] = intercept - _dot(problems.intercept_map, z, n_features)
    for j in range(len(gradient)):
        gradient[j] = 0
    rows, n_samples = problems.rows, len(problems.codes)
    add_loss_and_gradient(
        0, n_samples, 0, gradient, loss, rows, terms, z, 0.0, starts_step, workspace
    )
    for j in range(n_features):
        gradient[j] += z[j]
    penalty = _dot(z, z, n_features)
    if problems.squared_intercept_scale:
        penalty += intercept**2 / problems.squared_intercept_scale
    return gradient[-1] + penalty / 2


@inline
def _minimise(
    index: int,
    thread: int,
    first_class: int,
    loss: Any,
    problems: SmallProblems,
    buffers: _NewtonBuffers,
    fits: SmallFits,
) -> None:
    positive = first_class + index
    targets, costs = buffers.per_row[thread, 0], buffers.per_row[thread, 1]
    terms = PerRowTerms(
        targets=targets,
        sample_weight=costs,
        outputs=buffers.per_row[thread, 2],
        step_start_outputs=buffers.per_row[thread, 3],
        hessians=buffers.per_row[thread, 4],
    )
    rest_weight = problems.class_weights[0] if len(problems.class_weights) == 2 else 1.0
    total_cost = 0.0
    for i in range(len(problems.codes)):
        if problems.codes[i] == positive:
            targets[i], costs[i] = 1.0, problems.costs[i] * problems.class_weights[positive]
        else:
            targets[i], costs[i] = -1.0, problems.costs[i] * rest_weight
        total_cost += costs[i]
    U, a, variance = problems.rows.X, problems.intercept_map, problems.squared_intercept_scale
    z, gradient = buffers.vectors[thread, 0, : U.shape[1]], buffers.vectors[thread, 1]
    step, solved_a = buffers.vectors[thread, 2], buffers.vectors[thread, 3]
    R, workspace = buffers.hessian[thread], buffers.gradients[thread : thread + 1]
    params, tol, n_features = fits.params[positive], problems.tolerances[positive], len(a) - 1
    precision = 1 / variance if variance else 0.0
    for j in range(len(z)):
        z[j] = params[j] if j < n_features else 0.0
    value = _objective(loss, problems, terms, z, params[-1], False, gradient, workspace)
    # Every row costs its C at zero, so a start counts as steps that have gained the difference.
    first_decrement = max(0.0, total_cost - value)

    for n_iter in range(1, problems.max_iter + 1):
        fits.n_iter[positive] = n_iter
        _factorise_hessian(U, terms.hessians, buffers.batch[thread], R)
        for j in range(len(a)):
            step[j], solved_a[j] = -gradient[j], a[j]
        _cholesky_solve(R, step)
        _cholesky_solve(R, solved_a)
        intercept = params[-1]
        multiplier = (intercept + _dot(a, step, len(a))) / (variance + _dot(a, solved_a, len(a)))
        for j in range(len(a)):
            step[j] -= multiplier * solved_a[j]
        intercept_step = variance * multiplier - intercept
        intercept_slope = precision * intercept * intercept_step
        decrement = -(_dot(gradient, step, len(a)) + intercept_slope)
        if not decrement > VALUE_ROUNDING * value:
            fits.converged[positive] = abs(decrement) <= VALUE_ROUNDING * value
            return
        if n_iter == 1:
            first_decrement = max(first_decrement, min(decrement, 2 * value))
        is_within_tol = decrement <= tol * min(tol * first_decrement, value)

        length, starts_step = 1.0, True
        while True:  # the full step, and then a shorter one if that gains too little
            for j in range(n_features):
                z[j] = params[j] + length * step[j]
            b = intercept + length * intercept_step
            new_value = _objective(loss, problems, terms, z, b, starts_step, gradient, workspace)
            if not starts_step or new_value <= value - SUFFICIENT_DECREASE * decrement:
                break
            slope = _dot(params, step, n_features) + intercept_slope
            curvature = _dot(step, step, n_features) + precision * intercept_step**2
            length, starts_step = _exact_search(loss, terms, decrement, slope, curvature), False
        if not new_value < value:
            return
        value, params[-1] = new_value, b
        for j in range(n_features):
            params[j] = z[j]
        if is_within_tol:
            fits.converged[positive] = True
            return


@kernel
def newton_for_each_class(
    team: Team,
    first_class: int,
    n_problems: int,
    loss: Any,
    problems: SmallProblems,
    buffers: _NewtonBuffers,
    fits: SmallFits,
) -> None:
    """Run Newton's method for some classes against the rest, from and into their `fits`.

    z ← z − t·H⁻¹·g,      H = Σ hᵢ·uᵢ·uᵢᵀ + the penalty's Hessian

    For the squared hinge this is the finite Newton method. It stops as `RelativeDecrement` does.
    """
    parallel_for(team, n_problems, _minimise, (first_class, loss, problems, buffers, fits))


def fit_small_problems(
    X: Floats,
    origin: Floats,
    labels: Labels,
    loss: Any,
    starts: Floats,
    *,
    C: float,
    intercept_scale: float,
    tolerances: Floats,
    max_iter: int,
    n_jobs: int | None,
    advance: Advance,
) -> SmallFits:
    """Fit each of `labels.positives` against the rest from `starts`, on a copy of dense rows."""
    n_samples, n_features = X.shape
    n_classes, width = len(labels.class_weights), round_up(n_features + 1, PADDING)
    U = aligned_empty((n_samples, width), np.float64)
    np.subtract(X, origin, out=U[:, :n_features])
    U[:, n_features] = 1
    U[:, n_features + 1 :] = 0
    problems = SmallProblems(
        rows=DenseAccess(frozen(U), origin=frozen(np.zeros(width))),
        intercept_map=np.append(-origin, 1),
        codes=frozen(labels.codes, np.int64),
        costs=frozen(C * labels.weights, float),
        class_weights=frozen(labels.class_weights, float),
        tolerances=frozen(tolerances, float),
        squared_intercept_scale=float(intercept_scale) ** 2,
        max_iter=int(max_iter),
    )
    positives = labels.positives
    work = HESSIANS_PER_PROBLEM * (n_samples + width) * width**2
    team = team_of(min(len(positives), thread_count(n_jobs, len(positives) * work)))
    n_threads = team.n_threads
    buffers = _NewtonBuffers(
        per_row=np.zeros((n_threads, len(PerRowTerms._fields), n_samples)),
        vectors=np.zeros((n_threads, 4, width + 2)),
        hessian=np.zeros((n_threads, n_features + 1, width)),
        batch=aligned_empty((n_threads, BATCH_ROWS, width), np.float64),
        gradients=np.zeros((n_threads, WORKSPACE_WIDTH)),
    )
    fits = SmallFits(
        params=np.zeros((n_classes, n_features + 1)),
        n_iter=np.zeros(n_classes, np.int64),
        converged=np.zeros(n_classes, bool),
    )
    fits.params[positives.start :] = starts
    for span in spans(len(positives), n_threads * max(1, WORK_PER_CALL // work)):
        check_interrupt()
        classes = positives[span]
        newton_for_each_class(team, classes.start, len(classes), loss, problems, buffers, fits)
        advance(int(fits.n_iter[classes].sum()))
    return SmallFits(*(by_class[positives.start :] for by_class in fits))
