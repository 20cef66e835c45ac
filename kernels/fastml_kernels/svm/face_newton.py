"""Newton's method on a face of the box: all the free variables move at once, and the rest stay.

SMO is slow when K is ill conditioned, and Newton's method is not. The constraint Σβ = 0 is
eliminated through one free variable, the *dependent* variable r, which changes by minus the sum of
the others' changes. For the others, the reduced Hessian and the Newton direction d are

    H[a, b] = K[a, b] − K[a, r] − K[r, b] + K[r, r]    and    H·d = up[r] − up[a]

With two equality constraints, each has a dependent variable, and r is that of a's or b's own.

As in an active-set method, a variable that reaches a bound or zero is fixed there and removed from
the Cholesky factor of H, and the rest take another step.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.cholesky_update import (
    add_multiple,
    back_substitute,
    forward_substitute,
    givens_downdate,
    modified_cholesky,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.svm.subproblem import (
    Subproblem,
    breakpoint_above,
    breakpoint_below,
    constraint_of,
    curvature_floor,
    move_variable,
    next_breakpoint,
    up_derivative,
)

# Multiply-adds here that take as long as one variable's part in a pair update of SMO.
MULTIPLY_ADDS_PER_SMO_VARIABLE = 8
# The fixed cost of a Newton phase, in pair updates.
SETUP_COST = 8
# With fewer free variables, one pair update already solves the face.
MIN_FREE_VARIABLES = 3
NOWHERE = -1


class FaceWorkspace(NamedTuple):
    """Buffers for `newton_on_face`."""

    free: Ints  # the free variables, with the dependent ones last
    dependent: Ints  # for each of the others, the place in `free` of its dependent variable
    cholesky: Floats  # upper triangular R, with RᵀR = H
    direction: Floats  # d, in the order of `free`
    gradient_change: Floats  # K·d


def new_face_workspace(size: int) -> FaceWorkspace:
    """Allocate the buffers for a working set of `size` variables."""
    return FaceWorkspace(
        free=np.empty(size, np.int64),
        dependent=np.empty(size, np.int64),
        cholesky=np.empty((size, size)),
        direction=np.empty(size),
        gradient_change=np.empty(size),
    )


@inline
def _is_free(problem: Subproblem, t: int) -> bool:
    return problem.lower[t] < problem.beta[t] < problem.upper[t] and problem.beta[t] != 0


@kernel
def factorisation_cost(problem: Subproblem, size: int) -> int:
    """Return how many pair updates take as long as factorising H, which is n_free³ / 6 steps."""
    n_free = 0
    for t in range(size):
        if _is_free(problem, t):
            n_free += 1
    return SETUP_COST + n_free**3 // (6 * MULTIPLY_ADDS_PER_SMO_VARIABLE * size)


@inline
def _furthest_from_breakpoints(problem: Subproblem, constraint: int, free: Ints) -> int:
    """Return the place in `free` of a constraint's variable that has most room, or `NOWHERE`."""
    best = NOWHERE
    max_slack = 0.0
    for a, t in enumerate(free):
        beta = problem.beta[t]
        slack = min(breakpoint_above(problem, t) - beta, beta - breakpoint_below(problem, t))
        if slack > max_slack and constraint_of(problem, t) == constraint:
            best = a
            max_slack = slack
    return best


@inline
def _list_free_variables(problem: Subproblem, size: int, face: FaceWorkspace) -> tuple[int, int]:
    """Write `face.free` and `face.dependent`. Return how many are free, and how many independent.

    The variable of each constraint that is furthest from its breakpoints is the dependent one.
    """
    free = face.free
    n_free = 0
    for t in range(size):
        if _is_free(problem, t):
            free[n_free] = t
            n_free += 1
    m = n_free
    for constraint in range(len(problem.up_offset)):
        chosen = _furthest_from_breakpoints(problem, constraint, free[:m])
        if chosen != NOWHERE:
            m -= 1
            free[chosen], free[m] = free[m], free[chosen]
    for place in range(m, n_free):
        for a in range(m):
            if constraint_of(problem, free[a]) == constraint_of(problem, free[place]):
                face.dependent[a] = place
    return n_free, m


@inline
def _factorise_hessian(
    K: Floats, free: Ints, dependent: Ints, R: Floats, min_curvature: float
) -> None:
    """Write the Cholesky factor of H to R, with larger pivots where H is not positive definite."""
    m = len(dependent)
    for a in range(m):
        K_a, K_r = K[free[a]], K[free[dependent[a]]]
        for b in range(a, m):
            t, r = free[b], free[dependent[b]]
            R[a, b] = (np.float64(K_a[t]) - K_r[t]) + (np.float64(K_r[r]) - K_a[r])
    modified_cholesky(R, m, min_curvature)


@inline
def _newton_direction(
    problem: Subproblem, free: Ints, dependent: Ints, R: Floats, d: Floats
) -> float:
    """Solve RᵀR·d = up[r] − up[a] for d, and return the objective's derivative along it."""
    m = len(dependent)
    for a in range(m):
        t, r = free[a], free[dependent[a]]
        constraint = constraint_of(problem, r)
        descent = up_derivative(problem, constraint, r) - up_derivative(problem, constraint, t)
        d[a] = descent if _is_free(problem, t) else 0
    forward_substitute(R, m, d)
    derivative = 0.0
    for a in range(m):
        derivative -= d[a] * d[a]
    back_substitute(R, m, d)
    for a in range(m, len(free)):
        d[a] = 0.0
    for a in range(m - 1, -1, -1):  # the dependent variables keep the sums
        d[dependent[a]] -= d[a]
    return derivative


@inline
def _line_search(
    problem: Subproblem, free: Ints, d: Floats, gradient_change: Floats, derivative: float
) -> tuple[float, bool]:
    """Return the best step length along d, and whether a breakpoint cut it short."""
    curvature = 0.0
    max_length = np.inf
    for a, t in enumerate(free):
        curvature += d[a] * gradient_change[t]
        to_breakpoint = (next_breakpoint(problem, t, d[a]) - problem.beta[t]) / d[a]
        if d[a] != 0 and to_breakpoint < max_length:
            max_length = to_breakpoint
    if curvature * max_length > -derivative:
        return -derivative / curvature, False
    return max_length, True


@kernel
def newton_on_face(K: Floats, problem: Subproblem, face: FaceWorkspace, epsilon: float) -> int:
    """Minimise over the free variables by Newton steps, updating β and the gradient in place.

    K is the working set's kernel matrix, of shape (size, padded size). Return the number of SMO's
    pair updates that would have taken as long.
    """
    size = len(K)
    cost = factorisation_cost(problem, size)
    n_free, n_independent = _list_free_variables(problem, size, face)
    if n_free < MIN_FREE_VARIABLES:
        return cost
    free, dependent = face.free[:n_free], face.dependent[:n_independent]
    d = face.direction
    gradient_change = face.gradient_change[:size]
    _factorise_hessian(K, free, dependent, face.cholesky, curvature_floor(problem, size))
    for _ in range(n_free):
        cost += 1 + n_free * (size + 4 * n_free) // (MULTIPLY_ADDS_PER_SMO_VARIABLE * size)
        derivative = _newton_direction(problem, free, dependent, face.cholesky, d)
        if not -np.inf < derivative < 0:
            break
        for t in range(size):
            gradient_change[t] = 0
        for a in range(n_free):
            add_multiple(gradient_change, K[free[a]], d[a])
        length, is_blocked = _line_search(problem, free, d, gradient_change, derivative)
        add_multiple(problem.gradient[:size], gradient_change, length)
        for a, t in enumerate(free):
            if d[a] != 0:
                move_variable(problem, t, length * d[a], epsilon)
        are_dependent_free = _is_free(problem, free[n_independent]) and _is_free(problem, free[-1])
        if not is_blocked or not are_dependent_free:
            break
        for a in range(n_independent):
            if d[a] != 0 and not _is_free(problem, free[a]):
                givens_downdate(face.cholesky, n_independent, a)
    return cost
