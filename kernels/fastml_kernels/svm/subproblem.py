"""The dual problem restricted to the working set, in a copy that is laid out for SIMD loops."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.svm.dual import NEGATIVE, POSITIVE, DualProblem, constraint_range

# Curvature counts as at least this fraction of K's largest diagonal element, because repeated rows
# and indefinite kernels have none. It is like LIBSVM's τ, but relative.
MIN_RELATIVE_CURVATURE = 2.0**-52
# A step that covers this fraction of the way to a breakpoint falls short only by rounding error.
SNAP_FRACTION = 1 - 2.0**-46


class Subproblem(NamedTuple):
    """The working set's variables, padded to whole SIMD strips with variables that cannot move."""

    beta: Floats
    gradient: Floats
    lower: Floats
    upper: Floats
    diagonal: Floats  # K[t, t]
    # These are (n_constraints, size). Each is ±ε, or infinite if the variable cannot move that way
    # within that constraint.
    up_offset: Floats  # up = gradient + up_offset
    down_offset: Floats  # down = gradient + down_offset


def new_subproblem(size: int, n_constraints: int = 1) -> Subproblem:
    """Allocate a subproblem of `size` variables, padding included."""
    beta, gradient, lower, upper, diagonal = aligned_empty((5, size), np.float64)
    up_offset, down_offset = aligned_empty((2, n_constraints, size), np.float64)
    return Subproblem(beta, gradient, lower, upper, diagonal, up_offset, down_offset)


@inline
def load_variables(
    problem: Subproblem, dual: DualProblem, working_set: Ints, padded_size: int
) -> None:
    """Copy the working set's variables from `dual` to `problem`, and add those that pad it."""
    for t, variable in enumerate(working_set):
        problem.lower[t] = dual.lower[variable]
        problem.upper[t] = dual.upper[variable]
        problem.gradient[t] = dual.gradient[variable]
        _set_variable(problem, t, dual.beta[variable], dual.epsilon)
    for t in range(len(working_set), padded_size):
        problem.gradient[t] = 0
        problem.diagonal[t] = 0
        for constraint in range(len(problem.up_offset)):
            problem.up_offset[constraint, t] = np.inf
            problem.down_offset[constraint, t] = -np.inf


@inline
def load_kernel_matrix(problem: Subproblem, K: Floats) -> None:
    """Copy the diagonal of K, of shape (size, padded size), and set K's padding to zero."""
    for t in range(len(K)):
        problem.diagonal[t] = K[t, t]
    for t in range(len(K), K.shape[1]):
        for row in range(len(K)):
            K[row, t] = 0


@kernel
def load_subproblem(problem: Subproblem, dual: DualProblem, working_set: Ints, K: Floats) -> None:
    """Load the working set's variables, and K, which is their kernel matrix."""
    load_variables(problem, dual, working_set, K.shape[1])
    load_kernel_matrix(problem, K)


@inline
def _set_variable(problem: Subproblem, t: int, beta: float, epsilon: float) -> None:
    """Set βₜ, and the offsets that give its one-sided derivatives there."""
    problem.beta[t] = beta
    up_offset = epsilon if beta >= 0 else -epsilon
    down_offset = epsilon if beta > 0 else -epsilon
    n_constraints = len(problem.up_offset)
    for constraint in range(n_constraints):
        low, high = constraint_range(constraint, n_constraints)
        can_increase = low <= beta < min(high, problem.upper[t])
        can_decrease = max(low, problem.lower[t]) < beta <= high
        problem.up_offset[constraint, t] = up_offset if can_increase else np.inf
        problem.down_offset[constraint, t] = down_offset if can_decrease else -np.inf


@inline
def constraint_of(problem: Subproblem, t: int) -> int:
    """Return the equality constraint that holds βₜ, which is not zero."""
    return NEGATIVE if len(problem.up_offset) > 1 and problem.beta[t] < 0 else POSITIVE


@inline
def up_derivative(problem: Subproblem, constraint: int, t: int) -> float:
    """Return up[t], the objective's derivative as βₜ increases."""
    return problem.gradient[t] + problem.up_offset[constraint, t]


@inline
def down_derivative(problem: Subproblem, constraint: int, t: int) -> float:
    """Return down[t], the objective's derivative as βₜ decreases."""
    return problem.gradient[t] + problem.down_offset[constraint, t]


@inline
def curvature_floor(problem: Subproblem, size: int) -> float:
    """Return the smallest curvature that can be told from rounding error."""
    largest = 0.0
    for t in range(size):
        if abs(problem.diagonal[t]) > largest:
            largest = abs(problem.diagonal[t])
    return MIN_RELATIVE_CURVATURE * (largest or 1.0)


@inline
def breakpoint_above(problem: Subproblem, t: int) -> float:
    """Return how high βₜ may go in one step: to its upper bound, or to the kink of |βₜ| at zero."""
    return problem.upper[t] if problem.beta[t] >= 0 else 0.0


@inline
def breakpoint_below(problem: Subproblem, t: int) -> float:
    """Return how low βₜ may go in one step: to its lower bound, or to the kink of |βₜ| at zero."""
    return problem.lower[t] if problem.beta[t] <= 0 else 0.0


@inline
def next_breakpoint(problem: Subproblem, t: int, direction: float) -> float:
    """Return the first breakpoint that βₜ meets if it moves with the sign of `direction`."""
    return breakpoint_above(problem, t) if direction > 0 else breakpoint_below(problem, t)


@inline
def move_variable(problem: Subproblem, t: int, change: float, epsilon: float) -> None:
    """Add `change` to βₜ. If that would end just short of a breakpoint, end exactly on it."""
    beta = problem.beta[t]
    limit = next_breakpoint(problem, t, change)
    reaches_limit = abs(change) >= abs(limit - beta) * SNAP_FRACTION
    _set_variable(problem, t, limit if reaches_limit else beta + change, epsilon)
