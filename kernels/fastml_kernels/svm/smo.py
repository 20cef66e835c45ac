"""Sequential minimal optimisation (SMO; Platt, 1998) of the working set.

SMO repeats two steps until the KKT violation is within the tolerance:

1. `select_pair` chooses a violating pair (i, j), by the second-order rule of Fan, Chen and Lin
   (2005).
2. `update_pair` raises βᵢ and lowers βⱼ by the same amount, which keeps Σβ = 0. The amount
   minimises the objective within the box constraints.

`dual.py` defines β (the signed alpha) and the one-sided derivatives up and down. The textbook's
plain version is `smo` in `reference/svm.py`. Where SMO zigzags for long, as it does on unscaled
features, it alternates with the Newton steps of `face_newton.py`.

Throughout, K is the working set's kernel matrix, of shape (size, size padded to whole strips).
`rows.slot(K, t)` says which of its rows belongs to variable t, so that rows may be computed only
when they are needed. With two equality constraints, the steps take a pair from each in turn.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    fma,
    full_like,
    lane_min,
    lane_numbers,
    load,
    maximum,
    minimum,
    reinterpret,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.svm.dual import TIE_FRACTION, rounding_shift
from fastml_kernels.svm.face_newton import FaceWorkspace, factorisation_cost, newton_on_face
from fastml_kernels.svm.subproblem import (
    Subproblem,
    breakpoint_above,
    breakpoint_below,
    curvature_floor,
    down_derivative,
    move_variable,
    up_derivative,
)

# Pair updates for each variable before Newton's method is tried. Most working sets need fewer.
STEPS_BEFORE_NEWTON = 3
# Gains are compared without this many low bits, so that rounding error does not break ties.
IGNORED_GAIN_BITS = 32
# What `select_pair` returns in place of an index when the KKT conditions hold.
NO_VARIABLE = -1
# Lanes hold indices as floats. Those that must lose a search for the lowest are set to this.
BEYOND_ANY_INDEX = 2.0**30


@strategy
class AllRows(NamedTuple):
    """The rows of a K that is complete and in order."""

    size: int

    def slot(self, K: Floats, t: int) -> int:
        return t


class PairUpdate(NamedTuple):
    """One step of SMO: βᵢ rose by `step`, and βⱼ fell by as much."""

    slot_i: int
    slot_j: int
    step: float


class SmoTolerances(NamedTuple):
    """The differences that are too small for SMO to act on."""

    violation: float  # the KKT violation at which it stops
    tie_shift: float  # from `rounding_shift`
    min_curvature: float


@inline
def select_pair(
    K: Floats,
    rows: Any,
    problem: Subproblem,
    constraint: int,
    last: PairUpdate,
    tolerances: SmoTolerances,
) -> tuple[int, int]:
    """Select SMO's working pair (i, j), or return `NO_VARIABLE` twice if the KKT conditions hold.

        i = argmin up[t]
        j = argmax (down[t] − up[i])² / (Kᵢᵢ + Kₜₜ − 2·Kᵢₜ),  over the t with down[t] > up[i]

    So βᵢ is the best variable to raise, and βⱼ the partner with which the objective falls most.
    Ties, to within rounding error, go to the lowest index.

    The search for i also applies the `last` update to `problem.gradient`, which saves a pass.
    """
    i, max_down = _update_gradient_and_select_i(K, problem, constraint, last, tolerances.tie_shift)
    violation = max_down - up_derivative(problem, constraint, i)
    if violation > tolerances.violation:
        return i, _select_j(K[rows.slot(K, i)], problem, constraint, i, tolerances.min_curvature)
    return NO_VARIABLE, NO_VARIABLE


@inline
def update_pair(
    K: Floats,
    rows: Any,
    problem: Subproblem,
    constraint: int,
    pair: tuple[int, int],
    epsilon: float,
    min_curvature: float,
) -> PairUpdate:
    """Make SMO's pair update: solve the problem in βᵢ and βⱼ alone, and write both.

    If βᵢ rises and βⱼ falls by s, the objective changes by −(down[j] − up[i])·s + ½·η·s², where the
    curvature is η = Kᵢᵢ + Kⱼⱼ − 2·Kᵢⱼ. The minimum is at s = (down[j] − up[i]) / η. That is clipped
    so that neither variable leaves its box or crosses zero, like the textbook's alpha to [L, H].

    The gradient is left for the next `select_pair` to update.
    """
    i, j = pair
    slot_i, slot_j = rows.slot(K, i), rows.slot(K, j)
    curvature = max(problem.diagonal[i] + problem.diagonal[j] - 2.0 * K[slot_i, j], min_curvature)
    violation = down_derivative(problem, constraint, j) - up_derivative(problem, constraint, i)
    unclipped = violation / curvature
    max_increase = breakpoint_above(problem, i) - problem.beta[i]
    max_decrease = problem.beta[j] - breakpoint_below(problem, j)
    step = min(unclipped, max_increase, max_decrease)
    move_variable(problem, i, step, epsilon)
    move_variable(problem, j, -step, epsilon)
    return PairUpdate(slot_i, slot_j, step)


@inline
def _update_gradient_and_select_i(
    K: Floats, problem: Subproblem, constraint: int, last: PairUpdate, tie_shift: float
) -> tuple[int, float]:
    """Add step·(K[i] − K[j]) of the last update to the gradient. Return argmin up and max down.

    Each SIMD lane keeps its own running minimum and maximum, and they are combined at the end.
    """
    width = strip_lanes(problem.gradient)
    min_up = full_like(zeros(problem.gradient, width), np.inf)
    max_down = -min_up
    indices = convert(lane_numbers(min_up), min_up)
    best_indices = indices
    up_offset, down_offset = problem.up_offset[constraint], problem.down_offset[constraint]
    for t in range(0, K.shape[1], width):
        row_i = convert(load(K, (last.slot_i, t), width), min_up)
        row_j = convert(load(K, (last.slot_j, t), width), min_up)
        gradient = fma(row_i - row_j, last.step, load(problem.gradient, t, width))
        store(problem.gradient, t, gradient)
        up = gradient + load(up_offset, t, width) + tie_shift
        best_indices = where(up < min_up, indices, best_indices)
        min_up = minimum(up, min_up)
        max_down = maximum(gradient + load(down_offset, t, width), max_down)
        indices += width
    return _index_of_min(min_up, best_indices), -lane_min(-max_down)


@inline
def _select_j(
    K_i: Floats, problem: Subproblem, constraint: int, i: int, min_curvature: float
) -> int:
    """Return the j with the largest gain, (down[j] − up[i])² / (Kᵢᵢ + Kⱼⱼ − 2·Kᵢⱼ)."""
    width = strip_lanes(problem.gradient)
    up_i, diagonal_i = up_derivative(problem, constraint, i), problem.diagonal[i]
    down_offset = problem.down_offset[constraint]
    max_gain = zeros(problem.gradient, width)
    indices = convert(lane_numbers(max_gain), max_gain)
    best_indices = indices
    for t in range(0, len(K_i), width):
        down = load(problem.gradient, t, width) + load(down_offset, t, width)
        violation = down - up_i
        row_i = convert(load(K_i, t, width), max_gain)
        curvature = fma(row_i, -2, load(problem.diagonal, t, width)) + diagonal_i
        # The square keeps its sign, so a pair that is not violating has a negative gain.
        gain = _round_gain(violation * abs(violation) / maximum(curvature, min_curvature))
        best_indices = where(gain > max_gain, indices, best_indices)
        max_gain = maximum(gain, max_gain)
        indices += width
    return _index_of_min(-max_gain, best_indices)


@inline
def _round_gain(gain: Vector) -> Vector:
    """Round away the last `IGNORED_GAIN_BITS` bits of each float, by integer arithmetic."""
    unit = 1 << IGNORED_GAIN_BITS
    return reinterpret((reinterpret(gain) + unit // 2) & -unit)


@inline
def _index_of_min(values: Vector, indices: Vector) -> int:
    """Return the lowest of the indices whose lanes hold the smallest value."""
    return int(lane_min(where(values == lane_min(values), indices, BEYOND_ANY_INDEX)))


@kernel
def smo(
    K: Floats, rows: Any, problem: Subproblem, epsilon: float, tol: float, max_steps: int
) -> tuple[int, bool]:
    """Run SMO on `problem`, in place, for at most `max_steps` pair updates.

    Return the number of updates, and whether the KKT violation is within `tol`.
    """
    # Stop a little inside `tol`: a tie may have hidden a slightly smaller up[i].
    tolerances = SmoTolerances(
        violation=tol * (1 - 4 * TIE_FRACTION),
        tie_shift=rounding_shift(tol),
        min_curvature=curvature_floor(problem, len(K)),
    )
    last = PairUpdate(0, 0, 0.0)
    n_constraints = len(problem.up_offset)
    n_steps = 0
    n_satisfied = 0  # the constraints that have shown no violating pair since the last update
    constraint = 0
    while n_satisfied < n_constraints:
        i, j = select_pair(K, rows, problem, constraint, last, tolerances)
        if i == NO_VARIABLE:
            last = PairUpdate(0, 0, 0.0)
            n_satisfied += 1
        elif n_steps >= max_steps:
            return n_steps, False
        else:
            last = update_pair(
                K, rows, problem, constraint, (i, j), epsilon, tolerances.min_curvature
            )
            n_steps += 1
            n_satisfied = 0
        constraint = n_constraints - 1 - constraint
    return n_steps, True


@inline
def solve_subproblem(
    K: Floats, problem: Subproblem, face: FaceWorkspace, epsilon: float, tol: float, max_steps: int
) -> int:
    """Bring the KKT violation within `tol` in at most `max_steps` steps, and return their number.

    SMO and Newton's method alternate. A Newton phase counts as the pair updates that would take as
    long, and starts only when SMO has had as much time as the factorisation will take.
    """
    n_steps = 0
    steps_since_newton = 0
    smo_budget = STEPS_BEFORE_NEWTON * len(K)
    while n_steps < max_steps:
        n_allowed = min(smo_budget, max_steps - n_steps)
        n_updates, converged = smo(K, AllRows(len(K)), problem, epsilon, tol, n_allowed)
        n_steps += n_updates
        steps_since_newton += n_updates
        if converged or n_steps == max_steps:
            break
        smo_budget = factorisation_cost(problem, len(K)) - steps_since_newton
        if smo_budget <= 0:
            newton_cost = newton_on_face(K, problem, face, epsilon)
            n_steps += newton_cost
            steps_since_newton = 0
            smo_budget = newton_cost
    return min(n_steps, max_steps)
