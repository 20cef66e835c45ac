"""Newton's method on a face of the box: all the free variables move at once, and the rest stay.

SMO is slow when K is ill conditioned, and Newton's method is not. The constraint Σβ = 0 is
eliminated through one free variable, the *dependent* variable r, which changes by minus the sum of
the others' changes. For the others, the reduced Hessian and the Newton direction d are

    H[a, b] = K[a, b] − K[a, r] − K[r, b] + K[r, r]    and    H·d = up[r] − up[a]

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


class FaceWorkspace(NamedTuple):
    """Buffers for `newton_on_face`."""

    free: Ints  # the free variables, with the dependent one last
    cholesky: Floats  # upper triangular R, with RᵀR = H
    direction: Floats  # d, in the order of `free`
    gradient_change: Floats  # K·d


def new_face_workspace(size: int) -> FaceWorkspace:
    """Allocate the buffers for a working set of `size` variables."""
    return FaceWorkspace(
        free=np.empty(size, np.int64),
        cholesky=np.empty((size, size)),
        direction=np.empty(size),
        gradient_change=np.empty(size),
    )


@inline
def _is_free(problem: Subproblem, t: int) -> bool:
    return problem.up_offset[t] == problem.down_offset[t] and problem.beta[t] != 0


@kernel
def factorisation_cost(problem: Subproblem, size: int) -> int:
    """Return how many pair updates take as long as factorising H, which is n_free³ / 6 steps."""
    n_free = 0
    for t in range(size):
        if _is_free(problem, t):
            n_free += 1
    return SETUP_COST + n_free**3 // (6 * MULTIPLY_ADDS_PER_SMO_VARIABLE * size)


@inline
def _list_free_variables(problem: Subproblem, size: int, free: Ints) -> int:
    """Write the free variables to `free`, and return their number.

    The one furthest from its breakpoints goes last, to be the dependent variable.
    """
    n_free = 0
    dependent = 0
    max_slack = 0.0
    for t in range(size):
        if _is_free(problem, t):
            beta = problem.beta[t]
            slack = min(breakpoint_above(problem, t) - beta, beta - breakpoint_below(problem, t))
            if slack > max_slack:
                dependent = n_free
                max_slack = slack
            free[n_free] = t
            n_free += 1
    if n_free > 0:
        free[dependent], free[n_free - 1] = free[n_free - 1], free[dependent]
    return n_free


@inline
def _factorise_hessian(K: Floats, free: Ints, R: Floats, min_curvature: float) -> None:
    """Write the Cholesky factor of H to R, with larger pivots where H is not positive definite."""
    m = len(free) - 1
    r = free[-1]
    for a in range(m):
        offset = np.float64(K[r, r]) - K[free[a], r]
        for b in range(a, m):
            R[a, b] = np.float64(K[free[a], free[b]]) - K[r, free[b]] + offset
    modified_cholesky(R, m, min_curvature)


@inline
def _newton_direction(problem: Subproblem, free: Ints, R: Floats, d: Floats) -> float:
    """Solve RᵀR·d = up[r] − up[a] for d, and return the objective's derivative along it."""
    m = len(free) - 1
    r = free[-1]
    for a in range(m):
        t = free[a]
        reduced_gradient = up_derivative(problem, t) - problem.gradient[r] - problem.up_offset[r]
        d[a] = -reduced_gradient if _is_free(problem, t) else 0
    forward_substitute(R, m, d)
    derivative = 0.0
    for a in range(m):
        derivative -= d[a] * d[a]
    back_substitute(R, m, d)
    d[m] = 0.0  # the dependent variable keeps Σβ = 0
    for a in range(m - 1, -1, -1):
        d[m] -= d[a]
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
    n_free = _list_free_variables(problem, size, face.free)
    if n_free < MIN_FREE_VARIABLES:
        return cost
    free = face.free[:n_free]
    d = face.direction
    gradient_change = face.gradient_change[:size]
    _factorise_hessian(K, free, face.cholesky, curvature_floor(problem, size))
    for _ in range(n_free):
        cost += 1 + n_free * (size + 4 * n_free) // (MULTIPLY_ADDS_PER_SMO_VARIABLE * size)
        derivative = _newton_direction(problem, free, face.cholesky, d)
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
        if not is_blocked or not _is_free(problem, free[-1]):
            break
        for a in range(n_free - 1):
            if d[a] != 0 and not _is_free(problem, free[a]):
                givens_downdate(face.cholesky, n_free - 1, a)
    return cost
