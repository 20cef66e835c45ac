"""The machines whose parameter is a fraction ν of the samples (Schölkopf and others, 2000, 2001).

Each is the problem of `dual.py` with other equality constraints. For weights w that sum to W:

| Model     | Minimise       | Box             | Equality constraints       |
|-----------|----------------|-----------------|----------------------------|
| ν-SVC     | ½·βᵀKβ         | 0 ≤ y·β ≤ w     | Σβ⁺ = −Σβ⁻ = ν·W / 2       |
| ν-SVR     | ½·βᵀKβ − yᵀβ   | abs(β) ≤ C·w    | Σβ⁺ = −Σβ⁻ = C·ν·W / 2     |
| One-class | ½·βᵀKβ         | 0 ≤ β ≤ w       | Σβ = ν·W                   |

So at least a fraction ν of the samples are support vectors, and at most that fraction are at their
bounds. These are LIBSVM's scales (Chang and Lin, 2011).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, progress, silent
from fastml_kernels.svm.dual import fill_in_order, tol_for_margin
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.machines import (
    BinaryProblem,
    FittedMachine,
    classifier_box,
    fitted_machine,
    weighted_C,
)
from fastml_kernels.svm.solver import (
    MIN_TOL_FLOAT64,
    PROGRESS_STEPS,
    DualPoint,
    DualSolution,
    SolverSettings,
    scale_without_targets,
    solve_dual,
)

# A margin counts as none unless it is this many times the gradient's rounding error.
MIN_MARGIN_OVER_ERROR = 1e3
# While ν-SVC's margin is unknown, each round asks for this fraction of the last tolerance.
ROUND_TOL_FRACTION = 1e-2
# Where ν leaves no margin, it is raised by these fractions of the way to its limit, until one does.
RISES_OF_NU = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


@kernel
def _fill(bounds: Floats, total: float, beta: Floats) -> None:
    """Run `fill_in_order`."""
    fill_in_order(bounds, total, beta)


def _filled(bounds: Floats, total: float, order: Ints) -> Floats:
    """Return a β with Σ|β| = `total`, in which the first variables in `order` are at `bounds`."""
    in_order = np.empty(len(order))
    _fill(frozen(bounds[order]), float(total), in_order)
    beta = np.zeros(len(bounds))
    beta[order] = in_order
    return beta


def gradient_resolution(gram: Gram, l1_norm: float) -> float:
    """Return the smallest KKT violation that can be told from the rounding error of Kβ."""
    return max(
        gram.rounding_error * l1_norm, MIN_TOL_FLOAT64 * scale_without_targets(gram, l1_norm)
    )


def _solve_for_total(
    gram: Gram,
    problem: BinaryProblem,
    total: float,
    start: DualPoint | None,
    settings: SolverSettings,
    advance: Advance,
) -> DualSolution:
    """Solve ν-SVC with Σα = `total` in each class. `reached_cap` means that it has no margin.

    The margin ρ, which is −ε, is known only at the end. A small one needs a finer tolerance.
    """
    rows, y, weights = problem.rows, problem.y, problem.weights
    box = classifier_box(y, weights)
    if start is None:
        positive = _filled(y * weights, total, np.flatnonzero(y > 0))
        start = DualPoint(positive + _filled(y * weights, total, np.flatnonzero(y < 0)))
    resolution = gradient_resolution(gram, 2 * total)
    tol, n_steps = settings.tol, 0
    while True:
        own = settings.after(n_steps)._replace(tol=tol)
        solution = solve_dual(
            gram, rows, np.zeros(len(y)), box, 0, own, advance, start=start, n_constraints=2
        )
        n_steps += solution.n_steps
        margin = -solution.epsilon
        wanted = max(tol_for_margin(settings.tol, margin), resolution)
        if not solution.converged or min(tol, solution.kkt_violation) <= wanted:
            break
        tol = max(wanted / 2, ROUND_TOL_FRACTION * tol)
        start, advance = solution.point, silent
    if margin > MIN_MARGIN_OVER_ERROR * resolution:
        return solution._replace(n_steps=n_steps)
    # Dividing by such a margin would magnify noise, and might turn the signs over.
    return solution._replace(epsilon=-1.0, n_steps=n_steps, reached_cap=solution.converged)


def solve_nu_svc(
    gram: Gram,
    problem: BinaryProblem,
    path: Sequence[float],
    start: DualPoint | None,
    settings: SolverSettings,
    advance: Advance,
) -> Iterator[DualSolution]:
    """Separate two classes, for each ν. `start` is that of the first.

    The margins are at ±ρ, where ρ is −`epsilon` and positive. Classes that overlap too much for a ν
    have the optimum w = 0, which classifies nothing. They get the solution of a larger ν instead,
    and `reached_cap` says so.
    """
    room = min(problem.weights[problem.y > 0].sum(), problem.weights[problem.y < 0].sum())
    for k, nu in enumerate(path):
        total = min(nu * problem.total_weight / 2, room)  # a fold may have less room than the whole
        solution = _solve_for_total(gram, problem, total, None if k else start, settings, advance)
        if solution.reached_cap:
            for rise in RISES_OF_NU:
                raised = total + rise * (room - total)
                solution = _solve_for_total(gram, problem, raised, None, settings, silent)
                if not solution.reached_cap:
                    break
            solution = solution._replace(reached_cap=True)
        yield solution


def _solve_with_two_copies(
    gram: Gram, rows: Ints, y: Floats, upper: Floats, parts: Floats, settings: SolverSettings
) -> DualSolution:
    """Solve ν-SVR in α and −α*, which start as `parts`, and return β = α − α*.

    If ε is zero at the optimum, Σ|β| falls short of C·ν·W. The rest is then in samples whose α and
    α* are both positive, which one variable for each sample cannot express.
    """
    n = len(y)
    box = classifier_box(np.repeat([1.0, -1.0], n), np.tile(upper, 2))
    solution = solve_dual(
        gram,
        np.tile(rows, 2),
        np.tile(y, 2),
        box,
        0,
        settings,
        start=DualPoint(parts),
        n_constraints=2,
    )
    beta = solution.beta[:n] + solution.beta[n:]
    return solution._replace(point=DualPoint(beta))


def fit_nu_svr(
    gram: Gram,
    y: Floats,
    path: Sequence[float],
    sample_weight: Floats,
    nu: float,
    settings: SolverSettings,
    verbose: int = 0,
) -> Iterator[FittedMachine]:
    """Fit y within a tube that leaves out at most a fraction ν, for each C of a rising path."""
    rows = np.flatnonzero(sample_weight)
    median = float(np.median(y[rows]))  # centring keeps the digits of targets far from zero
    y = y[rows] - median
    ascending = np.argsort(y, kind="stable")
    previous = None
    for k, C in enumerate(path):
        upper = weighted_C(C, sample_weight[rows])
        box = (-upper, upper)
        # As C tends to zero, the solution has the highest and the lowest targets at their bounds.
        positive = _filled(upper, nu * upper.sum() / 2, ascending[::-1])
        negative = _filled(-upper, nu * upper.sum() / 2, ascending)
        n_steps = 0
        if not np.logical_and(positive, negative).any():
            start = DualPoint(positive + negative)
            if previous:
                start = previous.scaled(C / path[k - 1] * (1 + 2.0**-50), box)
            with progress("NuSVR", PROGRESS_STEPS, verbose, "%") as advance:
                solution = solve_dual(
                    gram, rows, y, box, 0, settings, advance, start=start, n_constraints=2
                )
            if solution.epsilon >= 0 or not solution.converged:
                previous = solution.point if solution.converged else None
                yield fitted_machine(rows, solution, median)
                continue
            positive, negative = solution.beta.clip(min=0), solution.beta.clip(max=0)
            n_steps = solution.n_steps
        parts = np.concatenate([positive, negative])
        solution = _solve_with_two_copies(gram, rows, y, upper, parts, settings.after(n_steps))
        previous = None
        yield fitted_machine(rows, solution._replace(n_steps=n_steps + solution.n_steps), median)


def fit_one_class(
    gram: Gram, nu: float, sample_weight: Floats, settings: SolverSettings, verbose: int = 0
) -> FittedMachine:
    """Separate the samples from the origin, but for at most a fraction ν of them."""
    rows = np.flatnonzero(sample_weight)
    unit = float(sample_weight[rows].mean())  # the solver's limits suit weights near 1
    upper, zeros = sample_weight[rows] / unit, np.zeros(len(rows))
    start = DualPoint(_filled(upper, nu * upper.sum(), np.arange(len(rows))))
    # Small weights, kernel values or ν shrink all the gradients, and must not make `tol` trivial.
    scale = scale_without_targets(gram, min(1.0, start.beta.sum()))
    settings = settings._replace(tol=settings.tol * min(1 / unit, scale))
    with progress("OneClassSVM", PROGRESS_STEPS, verbose, "%") as advance:
        solution = solve_dual(gram, rows, zeros, (zeros, upper), 0, settings, advance, start=start)
    solution = solution._replace(
        point=DualPoint(unit * solution.beta),
        intercept=unit * solution.intercept,
        objective=unit * unit * solution.objective,
        squared_norm=unit * unit * solution.squared_norm,
        kkt_violation=unit * solution.kkt_violation,
    )
    return fitted_machine(rows, solution)
