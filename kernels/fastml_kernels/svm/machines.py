"""Support vector regression and classification with a penalty C, as the problem of `dual.py`.

A *path* is a rising sequence of C. Each solution, scaled, is the *warm start* of the next.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.solver import (
    PROGRESS_STEPS,
    DualPoint,
    DualSolution,
    SolverSettings,
    solve_dual,
)


class FittedMachine(NamedTuple):
    """A model of one output. `solution.beta` has only the support vectors' β."""

    support: Ints
    solution: DualSolution


def fitted_machine(rows: Ints, solution: DualSolution, shift: float = 0.0) -> FittedMachine:
    """Keep the support vectors of a solution for these rows, and add `shift` to its outputs."""
    nonzero = np.flatnonzero(solution.beta)
    point = DualPoint(solution.beta[nonzero])
    return FittedMachine(
        rows[nonzero], solution._replace(point=point, intercept=solution.intercept + shift)
    )


def weighted_C(C: float, sample_weight: Floats) -> Floats:
    """Return the box constraint C·weight for positive weights. It does not underflow to zero."""
    with np.errstate(over="ignore"):
        return np.maximum(float(C) * sample_weight, np.finfo(float).smallest_subnormal)


def classifier_box(y: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """Return the box for labels y = ±1. As 0 ≤ α ≤ bound, β = y·α is between 0 and y·bound."""
    return np.minimum(0, y * bounds), np.maximum(0, y * bounds)


def growth_of(C: float, previous_C: float) -> float:
    """Return the factor by which the box grows from one C of a path to the next."""
    return 1.0 if previous_C == C else C / previous_C


def fit_svr(
    gram: Gram,
    y: Floats,
    path: Sequence[float],
    sample_weight: Floats,
    epsilon: float,
    settings: SolverSettings,
    verbose: int = 0,
) -> Iterator[FittedMachine]:
    """Fit y under the ε-insensitive loss, for each C. Samples of zero weight are left out."""
    rows = np.flatnonzero(sample_weight)
    median = float(np.median(y[rows]))  # centring keeps the digits of targets far from zero
    solution = None
    for k, C in enumerate(path):
        upper = weighted_C(C, sample_weight[rows])
        box = (-upper, upper)
        start = solution.warm_start(growth_of(C, path[k - 1]), box) if solution else None
        with progress("SVR", PROGRESS_STEPS, verbose, "%") as advance:
            solution = solve_dual(
                gram, rows, y[rows] - median, box, epsilon, settings, advance, start=start
            )
        yield fitted_machine(rows, solution, median)


class BinaryProblem(NamedTuple):
    """The samples of two classes. Those of the positive one, whose y is 1 and not −1, are first."""

    rows: Ints
    y: Floats
    weights: Floats  # each sample's multiplier of its box
    total_weight: float  # without the classes' weights: the number of which ν is a fraction


def solve_svc(
    gram: Gram,
    problem: BinaryProblem,
    path: Sequence[float],
    start: DualPoint | None,
    settings: SolverSettings,
    advance: Advance,
) -> Iterator[DualSolution]:
    """Separate two classes, for each C. `start` is that of the first."""
    solution = None
    for k, C in enumerate(path):
        box = classifier_box(problem.y, weighted_C(C, problem.weights))
        if solution:
            start = solution.warm_start(growth_of(C, path[k - 1]), box)
        solution = solve_dual(gram, problem.rows, problem.y, box, 0, settings, advance, start=start)
        yield solution
