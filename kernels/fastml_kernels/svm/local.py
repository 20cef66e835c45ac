"""The working set's own copy of the problem, laid out for vectors."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.svm.dual import Dual

# Curvature is at least this share of the diagonal: repeated rows and indefinite kernels have none.
FLATTEST = 2.0**-52


class Local(NamedTuple):
    """The arrays are padded to whole strips with variables that cannot move."""

    beta: Floats
    gradient: Floats
    lower: Floats
    upper: Floats
    rising: Floats  # gradient + rising is the slope of raising
    falling: Floats
    diagonal: Floats


def new_local(size: int) -> Local:
    """Return room for this many variables, padding included."""
    return Local(*aligned_empty((len(Local._fields), size), np.float64))


@kernel
def fill(local: Local, dual: Dual, members: Ints, K: Floats) -> None:
    """Copy the members in. K is their Gram matrix, whose padding columns are cleared here."""
    for t, member in enumerate(members):
        local.lower[t], local.upper[t] = dual.lower[member], dual.upper[member]
        local.gradient[t], local.diagonal[t] = dual.gradient[member], K[t, t]
        place(local, t, dual.beta[member], dual.epsilon)
    for t in range(len(members), K.shape[1]):
        local.gradient[t] = local.diagonal[t] = 0
        local.rising[t], local.falling[t] = np.inf, -np.inf
        for row in range(len(K)):
            K[row, t] = 0


@inline
def place(local: Local, t: int, beta: float, epsilon: float) -> None:
    """Set a variable, and the offsets of its slopes."""
    local.beta[t] = beta
    local.rising[t] = (epsilon if beta >= 0 else -epsilon) if beta < local.upper[t] else np.inf
    local.falling[t] = (epsilon if beta > 0 else -epsilon) if beta > local.lower[t] else -np.inf


@inline
def least_curvature(local: Local, size: int) -> float:
    """Return the curvature that rounding cannot tell from none."""
    largest = 0.0
    for t in range(size):
        if abs(local.diagonal[t]) > largest:
            largest = abs(local.diagonal[t])
    return FLATTEST * (largest or 1.0)


@inline
def stop(local: Local, t: int, rises: bool) -> float:
    """Return where a moving variable's slope changes: at zero or at a bound."""
    if rises:
        return local.upper[t] if local.beta[t] >= 0 else 0.0
    return local.lower[t] if local.beta[t] <= 0 else 0.0


@inline
def shift(local: Local, t: int, change: float, epsilon: float) -> None:
    """Move a variable. One that rounding would leave just short of its stop lands on it."""
    end, beta = stop(local, t, change > 0), local.beta[t]
    arrives = abs(change) >= abs(end - beta) * (1 - 2.0**-46)
    place(local, t, end if arrives else beta + change, epsilon)
