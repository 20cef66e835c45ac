"""The solver of the SVM's dual problem (`dual.py`): SMO on working sets, with shrinking.

1. An *outer iteration* selects a working set, optimises it by SMO, and updates every variable's
   gradient with the kernel rows of those that changed (`decomposition.py`).
2. *Shrinking* sets aside the variables that are in no violating pair, solves the rest as a problem
   of its own, and then brings the others' gradients up to date.
3. Large RBF problems are first solved with K in float32.
4. At the end, every gradient that rounding error could have brought near a KKT violation is
   recomputed in float64. If the KKT conditions then fail, the solver continues in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt
from fastml_kernels.svm.decomposition import (
    SHOULD_SHRINK,
    SOLVED,
    SolverWorkspace,
    new_decomposition,
    new_solver_workspace,
    run_outer_iterations,
    run_outer_iterations_compiled,
)
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.dual import DualProblem, warm_start_factor
from fastml_kernels.svm.gram import Gram, weighted_row_sum
from fastml_kernels.svm.row_cache import new_cache, new_cache_memory
from fastml_kernels.svm.submatrix import Submatrix, new_compiled_submatrix
from fastml_kernels.svm.working_set import DOWN, UP, check_kkt, multipliers, new_scores

# A shrunk problem is solved until its KKT violation is this fraction of what it was at first.
SHRUNK_TOL_FRACTION = 0.001
# Up to this many variables there is no shrinking and no float32. They would gain little, and
# without them the dense, sparse and precomputed forms of a problem take the same steps.
MAX_SMALL_PROBLEM = 1000

# These four are fractions of a typical |y|. The finest tolerances asked of each precision:
MIN_TOL_FLOAT32 = 1e-4
MIN_TOL_FLOAT64 = 2.0**-46
# float32 is not used if it could change one term of Kβ by more than this.
MAX_TERM_ERROR_FLOAT32 = 1e-2
# A KKT violation up to this is accepted if it is within the gradient's rounding error.
MAX_ROUNDING_VIOLATION = 1e-8

# |β| is capped where the rounding error of Kβ would be this fraction of the targets, so that a hard
# margin ends on data that cannot be separated. With a finite C, the cap is so many times higher.
MAX_GRADIENT_ERROR = 1e-3
FINITE_C_CAP_FACTOR = 1e4

# Without `max_iter`, this many steps are allowed, and as many again for each so many variables.
DEFAULT_MAX_STEPS = 1_000_000
VARIABLES_PER_EXTRA_ALLOWANCE = 2000
# The steps left once some β is at its cap, when the problem as posed is known to be unsolvable.
MAX_STEPS_AFTER_CAP = 300_000
# The limit on the final checks of the KKT conditions.
MAX_KKT_CHECKS = 5
# The length of one problem's progress bar.
PROGRESS_STEPS = 100


class SolverSettings(NamedTuple):
    """The solver's options. A negative `max_iter` means the solver's own limit on the steps."""

    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_bytes: float = 200 * 2**20
    n_threads: int = 1
    compile_outer_loop: bool = False  # only on one thread, and only for a `DenseGram`

    def after(self, n_steps: int) -> "SolverSettings":
        """Return the settings with which to go on, once so many steps have been taken."""
        if self.max_iter < 0:
            return self
        return self._replace(max_iter=max(0, self.max_iter - n_steps))


class DualPoint(NamedTuple):
    """A feasible β from which to start, and what is known of Kβ."""

    beta: Floats
    K_beta: Floats | None = None
    dtype: Any = None  # of the kernel values that gave `K_beta`
    error: float = 0.0  # a bound on its rounding error

    def scaled(self, factor: float, box: tuple[Floats, Floats]) -> "DualPoint":
        """Return factor·β, which leaves the box by no more than rounding error."""
        K_beta = None if self.K_beta is None else factor * self.K_beta
        return DualPoint((factor * self.beta).clip(*box), K_beta, self.dtype, factor * self.error)


class DualSolution(NamedTuple):
    """The decision function Σ βᵢ·K(xᵢ, x) + intercept, and the solver's report on it."""

    point: DualPoint
    intercept: float
    epsilon: float  # as given, or else as the two constraints imply
    objective: float
    squared_norm: float  # |w|² = βᵀKβ
    kkt_violation: float
    n_steps: int
    converged: bool
    reached_cap: bool  # whether some |β| stopped at the limit of float64, short of its own C

    @property
    def beta(self) -> Floats:
        return self.point.beta

    def warm_start(self, growth: float, box: tuple[Floats, Floats]) -> DualPoint | None:
        """Return the start for a box that is `growth` times as large, if this is a solution."""
        if self.reached_cap or not self.converged:
            return None
        return self.point.scaled(warm_start_factor(self.objective, self.squared_norm, growth), box)


class _ViolationProgress:
    """A progress bar that shows the digits gained between the worst KKT violation and `tol`."""

    def __init__(self, tol: float, advance: Advance) -> None:
        self._tol = tol
        self._advance = advance
        self._worst = 2 * tol
        self._n_shown = 0

    def show(self, violation: float) -> None:
        self._worst = max(self._worst, violation)
        gained = math.log(self._worst / max(violation, self._tol))
        n_done = int(PROGRESS_STEPS * gained / math.log(self._worst / self._tol))
        self._advance(max(0, n_done - self._n_shown))
        self._n_shown = max(n_done, self._n_shown)


class _ShrinkingSolver:
    """Runs outer iterations on a problem and its shrunk versions, within one budget of steps."""

    def __init__(
        self, gram: Gram, n_variables: int, cap: float, settings: SolverSettings, advance: Advance
    ) -> None:
        self.n_steps = 0
        self.progress = _ViolationProgress(settings.tol, advance)
        self._settings = settings
        self._cap = cap
        self._cache_memory = new_cache_memory(gram, n_variables, settings.cache_bytes)
        self._steps_left = settings.max_iter
        if settings.max_iter < 0:
            n_allowances = 1 + n_variables / VARIABLES_PER_EXTRA_ALLOWANCE
            self._steps_left = int(DEFAULT_MAX_STEPS * n_allowances)

    @property
    def is_out_of_steps(self) -> bool:
        return self._steps_left <= 0

    def minimise(
        self, gram: Gram, dual: DualProblem, tol: float, workspace: SolverWorkspace | None = None
    ) -> None:
        """Update `dual` until its KKT violation is within `tol`, or no steps are left."""
        settings = self._settings
        n_variables = len(dual.beta)
        if workspace is None:
            workspace = new_solver_workspace(n_variables, dual.n_constraints, gram.dtype)
        matrix: Any
        if settings.compile_outer_loop and isinstance(gram, DenseGram):
            run = run_outer_iterations_compiled
            matrix = new_compiled_submatrix(gram, dual.rows)
        else:
            run = run_outer_iterations
            matrix = Submatrix(gram, dual.rows, settings.n_threads)
        state = None
        while not self.is_out_of_steps:
            check_interrupt()
            if state is None:
                cache = new_cache(self._cache_memory, n_variables, gram.dtype)
                state = new_decomposition(dual, cache)
            outcome, n_steps, violation = run(
                matrix, state, workspace, tol, self._steps_left, settings.shrinking
            )
            self._count_steps(n_steps, dual)
            self.progress.show(violation)
            if outcome == SOLVED:
                return
            if outcome == SHOULD_SHRINK:
                self._solve_shrunk(gram, dual, max(tol, SHRUNK_TOL_FRACTION * violation), workspace)
                state = None  # the shrunk problem has overwritten the cache

    def _count_steps(self, n_steps: int, dual: DualProblem) -> None:
        self.n_steps += n_steps
        self._steps_left -= max(1, n_steps)
        has_own_limit = self._settings.max_iter < 0
        if has_own_limit and self._cap < np.inf and np.abs(dual.beta).max() >= self._cap:
            self._steps_left = min(self._steps_left, MAX_STEPS_AFTER_CAP)

    def _solve_shrunk(
        self, gram: Gram, dual: DualProblem, tol: float, workspace: SolverWorkspace
    ) -> None:
        """Optimise only the variables in violating pairs, then update the others' gradients."""
        is_active = _may_violate_kkt(dual, gradient_error=0)
        active = np.flatnonzero(is_active)
        inactive = np.flatnonzero(~is_active)
        shrunk = dual.restricted_to(active)
        self.minimise(gram, shrunk, tol, workspace)
        change = shrunk.beta - dual.beta[active]
        dual.gradient[inactive] += weighted_row_sum(
            gram, shrunk.rows, change, dual.rows[inactive], self._settings.n_threads
        )
        dual.beta[active] = shrunk.beta
        dual.gradient[active] = shrunk.gradient


def _may_violate_kkt(dual: DualProblem, gradient_error: float) -> Ints:
    """Return a mask of the variables that could be in a violating pair, given gradients' errors."""
    n = len(dual.beta)
    scores = new_scores(n, dual.n_constraints)
    check_kkt(dual, scores)
    may_violate = np.zeros(n, bool)
    for up, down in zip(scores[:, UP, :n], -scores[:, DOWN, :n], strict=True):
        ends = [end for end in (up.min(), down.max()) if math.isfinite(end)]
        if ends:
            may_violate |= up <= max(ends) + 2 * gradient_error
            may_violate |= down >= min(ends) - 2 * gradient_error
    return may_violate


def _typical_magnitude(y: Floats) -> float:
    """Return the median of |y|. If that is zero, return the maximum, or else 1."""
    magnitudes = np.abs(y)
    middle = len(y) // 2
    return float(np.partition(magnitudes, middle)[middle] or magnitudes.max() or 1)


def scale_without_targets(gram: Gram, l1_norm: float) -> float:
    """Return what stands for a typical |y| if y is zero: 1, unless all of Kβ must be smaller."""
    return float(min(1.0, gram.max_value * l1_norm) or 1)


def max_resolvable_beta(gram: Gram, n_variables: int, max_target: float) -> float:
    """Return the |β| at which Kβ's rounding error is `MAX_GRADIENT_ERROR` of the targets."""
    error_per_unit = math.sqrt(n_variables) * (gram.rounding_error or MIN_TOL_FLOAT64)
    return float(MAX_GRADIENT_ERROR * max_target / error_per_unit)


def _capped_box(
    gram: Gram, y: Floats, box: tuple[Floats, Floats], beta: Floats
) -> tuple[Floats, Floats, float]:
    """Tighten the box constraints to where float64 can still resolve Kβ.

    Return the new bounds, and the smallest |bound| that was tightened, which is infinite if none.
    A box stays as it is if β, whose sums the solver must keep, would not fit.
    """
    lower, upper = box
    cap = max_resolvable_beta(gram, len(y), np.abs(y).max() or 1)

    def capped(bound: Floats) -> Floats:
        limit = np.where(np.isinf(bound), cap, FINITE_C_CAP_FACTOR * cap)
        return bound.clip(-limit, limit)

    new_lower, new_upper = capped(lower), capped(upper)
    if (beta < new_lower).any() or (beta > new_upper).any():
        return lower, upper, np.inf
    smallest_cap = min(
        new_upper[new_upper < upper].min(initial=np.inf),
        -new_lower[new_lower > lower].max(initial=-np.inf),
    )
    return new_lower, new_upper, smallest_cap


def _initial_gram(gram: Gram, dual: DualProblem, y_scale: float) -> tuple[Gram, float]:
    """Return the Gram matrix to start with, which is in float32 if that is accurate enough.

    Also return the error that float32 may add to one term of Kβ, as a fraction of `y_scale`.
    """
    single = gram.in_float32() if len(dual.beta) > MAX_SMALL_PROBLEM else None
    if single is not None:
        term_error = single.rounding_error * max(dual.upper.max(), -dual.lower.min()) / y_scale
        if term_error <= MAX_TERM_ERROR_FLOAT32:
            return single, term_error
    return gram, 0


def solve_dual(
    gram: Gram,
    rows: Ints,
    y: Floats,
    box: tuple[Floats, Floats],
    epsilon: float,
    settings: SolverSettings,
    advance: Advance = silent,
    *,
    start: DualPoint | None = None,
    n_constraints: int = 1,
) -> DualSolution:
    """Solve the problem of `dual.py` on these rows of the Gram matrix.

    `box` is the lower and upper bounds of β, which may be infinite. The equality constraints keep
    the sums of `start`, which is β = 0 by default.
    """
    n_variables = len(y)
    start = start or DualPoint(np.zeros(n_variables))
    beta = start.beta.copy()
    lower, upper, cap = _capped_box(gram, y, box, beta)
    dual = DualProblem(
        rows=rows,
        beta=beta,
        gradient=-y,
        lower=lower,
        upper=upper,
        epsilon=float(epsilon),
        n_constraints=n_constraints,
    )
    y_scale = _typical_magnitude(y) if y.any() else scale_without_targets(gram, np.abs(beta).sum())
    gradient_scale = y_scale
    initial_gram, term_error = _initial_gram(gram, dual, y_scale)
    if beta.any():
        if start.K_beta is None or start.dtype is not initial_gram.dtype:
            K_beta = weighted_row_sum(initial_gram, rows, beta, rows, settings.n_threads)
            start = DualPoint(start.beta, K_beta)
        assert start.K_beta is not None
        dual.gradient[:] += start.K_beta
        gradient_scale = max(y_scale, _typical_magnitude(start.K_beta))

    tol = max(settings.tol, MIN_TOL_FLOAT64 * gradient_scale)
    shrinking = settings.shrinking and n_variables > MAX_SMALL_PROBLEM
    settings = settings._replace(tol=tol, shrinking=shrinking)
    solver = _ShrinkingSolver(gram, n_variables, cap, settings, advance)
    float32_tol = MIN_TOL_FLOAT32 * y_scale
    initial_tol = tol if initial_gram is gram else max(0.95 * tol, float32_tol)
    solver.minimise(initial_gram, dual, initial_tol)

    scores = new_scores(n_variables, n_constraints)
    for n_checks in range(MAX_KKT_CHECKS):
        l1_norm = float(np.abs(beta).sum())
        error = initial_gram.rounding_error * l1_norm
        is_doubtful = _may_violate_kkt(dual, start.error + error + tol)
        if n_checks == 0 and (term_error > MIN_TOL_FLOAT32 or tol < float32_tol):
            # The objective uses every support vector's gradient, and must be as accurate as `tol`.
            is_doubtful |= beta != 0
        doubtful = np.flatnonzero(is_doubtful)
        K_beta = weighted_row_sum(gram, rows, beta, rows[doubtful], settings.n_threads)
        dual.gradient[doubtful] = K_beta - y[doubtful]
        violation, _, _ = check_kkt(dual, scores)
        # A tolerance finer than float64 can resolve is met by coming as close as it can.
        resolution = min(gram.rounding_error * l1_norm, MAX_ROUNDING_VIOLATION * gradient_scale)
        converged = bool(violation <= max(tol, resolution))
        if converged or solver.is_out_of_steps or n_checks == MAX_KKT_CHECKS - 1:
            break
        solver.minimise(gram, dual, tol / 2**n_checks)
    solver.progress.show(0)

    K_beta = dual.gradient + y
    squared_norm = float((beta * K_beta).sum())
    intercept, implied_epsilon = multipliers(dual, scores)
    return DualSolution(
        point=DualPoint(beta, K_beta, initial_gram.dtype, max(start.error, error)),
        intercept=intercept,
        epsilon=implied_epsilon,
        objective=squared_norm / 2 - float((beta * y).sum()) + epsilon * l1_norm,
        squared_norm=squared_norm,
        kkt_violation=max(0.0, violation),
        n_steps=solver.n_steps,
        converged=converged,
        reached_cap=bool(np.abs(beta).max() >= cap),
    )
