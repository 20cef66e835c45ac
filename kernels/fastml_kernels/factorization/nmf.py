"""NMF's loops of iterations, and when they stop. Call them inside `single_threaded_blas`."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.factorization.divergence import DenseDivergence
from fastml_kernels.factorization.frobenius import Frobenius
from fastml_kernels.factorization.kullback_leibler import SparseKullbackLeibler
from fastml_kernels.factorization.problem import Alternation, Objective
from fastml_kernels.factorization.products import Products
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import Advance, silent

# Multiplicative updates measure their error after so many iterations.
CHECK_INTERVAL = 10
# They compare its fall with the first error, but with at most so many times √Σx^β, which is X's own
# size. A start that is far off would otherwise end the fit early.
MAX_FIRST_ERROR = 10


class Stopping(NamedTuple):
    """When a fit ends. `advance` is told of each iteration."""

    max_iter: int
    tol: float
    advance: Advance = silent


class Factorization(NamedTuple):
    """X ≈ W·H."""

    W: Floats
    H: Floats
    n_iter: int
    error: float


def coordinate_descent(
    data: Products,
    start: tuple[Floats, Floats],
    objective: Objective,
    stopping: Stopping,
    rng: np.random.RandomState | None = None,
) -> Factorization:
    """Minimise the Frobenius norm by sweeps over the components (Cichocki and Phan, 2009).

    Stop once the projected gradient is `tol` of the first, and the error falls by at most tol·|X|.
    The first test alone would pass at once after a start that is far off.
    """
    state = Frobenius(data, *start, objective, is_multiplicative=False, rng=rng)
    first_violation, error = 0.0, np.inf
    for n_iter in range(1, stopping.max_iter + 1):
        state.iterate()
        stopping.advance(1)
        if n_iter == 1:
            first_violation = state.violation
        previous, error = error, state.error()
        is_settled = previous - error <= stopping.tol * state.squared_norm**0.5
        is_stationary = state.violation <= stopping.tol * first_violation
        if not state.violation or (is_stationary and is_settled):
            break
    return Factorization(state.W, state.H, n_iter, state.exact_error())


def multiplicative_updates(
    data: Products, start: tuple[Floats, Floats], objective: Objective, stopping: Stopping
) -> Factorization:
    """Minimise the β-divergence, until a few iterations gain only `tol` of the first error."""
    state: Alternation
    if objective.beta == 2:
        state = Frobenius(data, *start, objective, is_multiplicative=True)
    elif objective.beta == 1 and data.is_sparse:
        state = SparseKullbackLeibler(data, *start, objective)
    else:
        state = DenseDivergence(data, *start, objective)
    error = state.error()
    least_gain = stopping.tol * min(
        error, MAX_FIRST_ERROR * data.sum_of_powers(objective.beta) ** 0.5
    )
    for n_iter in range(1, stopping.max_iter + 1):
        state.iterate()
        stopping.advance(1)
        if stopping.tol and n_iter % CHECK_INTERVAL == 0:
            previous, error = error, state.error()
            if not previous - error > least_gain:
                break
    error = state.exact_error() if isinstance(state, Frobenius) else state.error()
    return Factorization(state.W, state.H, n_iter, error)
