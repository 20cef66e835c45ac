"""The outer loop of the dual solver, which is a decomposition method (Osuna, Freund and Girosi).

Each outer iteration selects a working set, optimises it by SMO, and updates every gradient with the
kernel rows of the variables that changed.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import WORK_PER_CALL
from fastml_kernels.svm.dual import DualProblem
from fastml_kernels.svm.face_newton import FaceWorkspace, new_face_workspace
from fastml_kernels.svm.gram import padded_to_strips
from fastml_kernels.svm.row_cache import (
    CoefChanges,
    RowCache,
    add_changed_rows,
    new_coef_changes,
)
from fastml_kernels.svm.smo import solve_subproblem
from fastml_kernels.svm.subproblem import Subproblem, load_subproblem, new_subproblem
from fastml_kernels.svm.working_set import (
    WorkingSetSelection,
    check_kkt,
    new_selection,
    select_working_set,
)

# Larger working sets need fewer outer iterations. Smaller ones make each pair update cheaper, and
# compute fewer kernel rows in vain.
MIN_WORKING_SET = 64
MAX_WORKING_SET = 1024
# Within those limits, a set has one slot for so many variables, and so many for each free one.
VARIABLES_PER_SLOT = 16
SLOTS_PER_FREE_VARIABLE = 1.5
# A problem is its own working set if it has this few variables, or so few times the set's size.
MAX_UNDIVIDED_SIZE = 384
MAX_UNDIVIDED_RATIO = 1.5
# SMO leaves a working set when its KKT violation is this fraction of the whole problem's, or after
# this many steps for each variable. The next outer iteration would undo any further precision.
INNER_TOL_FRACTION = 0.1
INNER_STEPS_PER_VARIABLE = 10
# One variable's part in a pair update, and the fixed cost of shrinking, in multiply-adds.
SMO_COST_PER_VARIABLE = 40
SHRINKING_COST = 2e6
# Shrinking is not worth its cost unless it removes this fraction of the variables.
MIN_SHRINKABLE_FRACTION = 0.3

# Why `run_outer_iterations` returned.
SOLVED, SHOULD_SHRINK, UNFINISHED = range(3)


class SolverWorkspace(NamedTuple):
    """Buffers for one working set. A problem shares them with its shrunk versions."""

    kernel_block: Floats  # flat storage for the working set's kernel matrix
    subproblem: Subproblem
    face: FaceWorkspace
    changes: CoefChanges


def new_solver_workspace(n_variables: int, n_constraints: int, dtype: Any) -> SolverWorkspace:
    """Allocate the buffers for a problem whose kernel values have this dtype."""
    size = padded_to_strips(min(n_variables, MAX_WORKING_SET))
    return SolverWorkspace(
        kernel_block=aligned_empty((size**2,), dtype),
        subproblem=new_subproblem(size, n_constraints),
        face=new_face_workspace(size),
        changes=new_coef_changes(size),
    )


class DecompositionState(NamedTuple):
    """All that lasts from one outer iteration to the next.

    The two counters are arrays of one element, so that compiled code can update them.
    """

    dual: DualProblem
    cache: RowCache
    selection: WorkingSetSelection
    working_set_size: Ints
    wasted_work: Floats  # multiply-adds spent so far on the gradients of shrinkable variables


def new_decomposition(dual: DualProblem, cache: RowCache) -> DecompositionState:
    """Return the state before the first outer iteration."""
    return DecompositionState(
        dual=dual,
        cache=cache,
        selection=new_selection(dual, MAX_WORKING_SET),
        working_set_size=np.zeros(1, np.int64),
        wasted_work=np.zeros(1),
    )


@kernel
def _store_beta(
    dual: DualProblem, working_set: Ints, subproblem: Subproblem, changes: CoefChanges
) -> int:
    """Copy the subproblem's β to `dual`, list its changes in `changes`, and return their number."""
    n_changes = 0
    for t, variable in enumerate(working_set):
        beta = subproblem.beta[t]
        if beta != dual.beta[variable]:
            is_free = subproblem.lower[t] < beta < subproblem.upper[t] and beta != 0
            changes.rows[n_changes] = variable
            changes.amounts[n_changes] = beta - dual.beta[variable]
            changes.should_cache[n_changes] = is_free  # a free variable will change again
            dual.beta[variable] = beta
            n_changes += 1
    return n_changes


@kernel
def _store_gradient(dual: DualProblem, working_set: Ints, subproblem: Subproblem) -> None:
    """Copy the working set's gradient, which SMO has kept up to date, to `dual`."""
    for t, variable in enumerate(working_set):
        dual.gradient[variable] = subproblem.gradient[t]


@inline
def _max_working_set_size(n_variables: int, n_free: int) -> int:
    size = max(
        MIN_WORKING_SET, n_variables // VARIABLES_PER_SLOT, int(SLOTS_PER_FREE_VARIABLE * n_free)
    )
    if n_variables <= max(MAX_UNDIVIDED_SIZE, MAX_UNDIVIDED_RATIO * size):
        size = n_variables
    return min(MAX_WORKING_SET, size)


def run_outer_iterations(
    matrix: Any,
    state: DecompositionState,
    workspace: SolverWorkspace,
    tol: float,
    max_steps: int,
    may_shrink: bool,
) -> tuple[int, int, float]:
    """Run outer iterations for about `WORK_PER_CALL` multiply-adds, updating `state` in place.

    `matrix` is the problem's kernel matrix: a `Submatrix`, or a `CompiledSubmatrix` when this runs
    as a kernel. Return the reason for stopping, the steps of SMO, and the last KKT violation seen.
    """
    dual = state.dual
    subproblem = workspace.subproblem
    costs = matrix.costs
    n = len(dual.beta)
    n_steps = 0
    work = 0.0
    violation = np.inf
    while n_steps < max_steps and work < WORK_PER_CALL:
        violation, n_free, n_shrinkable = check_kkt(dual, state.selection.scores)
        if not violation > tol:
            return SOLVED, n_steps, violation
        # Shrinking empties the cache, so wait until not shrinking has cost as much as a refill.
        refill_cost = n * (costs.per_call + n_free * costs.per_row) + SHRINKING_COST
        has_many_shrinkable = n_shrinkable > MIN_SHRINKABLE_FRACTION * n
        if may_shrink and has_many_shrinkable and state.wasted_work[0] > refill_cost:
            return SHOULD_SHRINK, n_steps, violation

        old_size = int(state.working_set_size[0])
        max_size = _max_working_set_size(n, n_free)
        size = select_working_set(dual, state.selection, old_size, max_size, tol)
        state.working_set_size[0] = size
        working_set = state.selection.variables[:size]
        n_columns = padded_to_strips(size)
        K = workspace.kernel_block[: size * n_columns].reshape(size, n_columns)
        matrix.write_block(working_set, K)

        if size == n:
            inner_tol = tol
            inner_steps = 10 * WORK_PER_CALL // (SMO_COST_PER_VARIABLE * size)
        else:
            inner_tol = max(tol, INNER_TOL_FRACTION * violation)
            inner_steps = INNER_STEPS_PER_VARIABLE * size
        inner_steps = min(inner_steps, max_steps - n_steps)
        load_subproblem(subproblem, dual, working_set, K)
        taken = solve_subproblem(
            K, subproblem, workspace.face, dual.epsilon, inner_tol, inner_steps
        )
        if taken == 0:  # the violation exceeds `tol` only by rounding error
            return SOLVED, n_steps, violation
        n_steps += taken
        work += size * (taken * SMO_COST_PER_VARIABLE + size * costs.per_row)

        n_changes = _store_beta(dual, working_set, subproblem, workspace.changes)
        if size < n:
            cost = add_changed_rows(
                matrix, state.cache, workspace.changes, n_changes, dual.gradient
            )
            state.wasted_work[0] += cost * n_shrinkable / n
            work += cost
        _store_gradient(dual, working_set, subproblem)
    return UNFINISHED, n_steps, violation


run_outer_iterations_compiled = kernel(run_outer_iterations)
