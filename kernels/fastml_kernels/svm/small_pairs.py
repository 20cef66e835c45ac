"""One-vs-one classification among small classes, with many pairs solved in one compiled call.

A small pair's problem is its own working set, so it is one run of SMO on its kernel matrix. Pairs
share that matrix's parts: the classes are put in *groups*, and each task computes the block of the
Gram matrix between two groups once, and solves every pair that has a class in each.

A pair that is not solved within a modest number of steps is left to `solve_dual`.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.cholesky_update import add_multiple
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import parallel_map, thread_count
from fastml_kernels.svm.decomposition import (
    MAX_UNDIVIDED_SIZE,
    SMO_COST_PER_VARIABLE,
    SolverWorkspace,
    new_solver_workspace,
)
from fastml_kernels.svm.dual import DualProblem
from fastml_kernels.svm.gram import Gram, kernel_block, padded_to_strips
from fastml_kernels.svm.smo import solve_subproblem
from fastml_kernels.svm.solver import MIN_TOL_FLOAT64, SolverSettings, max_resolvable_beta
from fastml_kernels.svm.subproblem import load_subproblem
from fastml_kernels.svm.working_set import DOWN, UP, check_kkt

MAX_SMALL_CLASS = MAX_UNDIVIDED_SIZE // 2
# The samples in a group. Larger groups spend less time in Python; smaller ones suit more threads.
MAX_GROUP_SIZE = 256
# A pair is given up after so many steps for each sample. Typical ones take one or two.
MAX_STEPS_PER_SAMPLE = 100


class PairSolutions(NamedTuple):
    """The solutions for the pairs of classes (0, 1), (0, 2), ..., (1, 2), ...

    `dual_coef` is LIBSVM's layout, (n_classes − 1, n_samples): a sample's β against each other
    class. The other fields are those of `DualSolution`, as arrays of shape (n_pairs,).
    """

    dual_coef: Floats
    intercept: Floats
    objective: Floats
    squared_norm: Floats
    kkt_violation: Floats
    n_steps: Ints
    converged: Ints
    reached_cap: Ints


def new_pair_solutions(n_classes: int, n_samples: int) -> PairSolutions:
    """Return β = 0 for every pair, with none converged."""
    n_pairs = n_classes * (n_classes - 1) // 2
    return PairSolutions(
        dual_coef=np.zeros((n_classes - 1, n_samples)),
        intercept=np.zeros(n_pairs),
        objective=np.zeros(n_pairs),
        squared_norm=np.zeros(n_pairs),
        kkt_violation=np.zeros(n_pairs),
        n_steps=np.zeros(n_pairs, np.int64),
        converged=np.zeros(n_pairs, bool),
        reached_cap=np.zeros(n_pairs, bool),
    )


class _SmallClasses(NamedTuple):
    """The small classes' samples, end to end. Class c has those in `starts[c]:starts[c + 1]`."""

    labels: Ints  # each one's number among all the classes
    starts: Ints
    rows: Ints  # each sample's row of the Gram matrix
    C: Floats  # each sample's box constraint
    within: Floats  # (n_samples, max class size): its kernel values against its own class


class _Limits(NamedTuple):
    tol: float
    max_steps: int
    cap: float  # a pair with so large a |β| is left to `solve_dual`


@inline
def _copy(source: Floats, target: Floats) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@inline
def _load_class(
    classes: _SmallClasses, c: int, y: float, cap: float, dual: DualProblem, at: int, K: Floats
) -> None:
    """Write class c's variables from position `at` on, with β = 0, and its diagonal block of K."""
    start, size = classes.starts[c], classes.starts[c + 1] - classes.starts[c]
    for k in range(size):
        signed_C = y * min(classes.C[start + k], cap)
        dual.rows[at + k] = classes.rows[start + k]
        dual.beta[at + k] = 0
        dual.gradient[at + k] = -y
        dual.lower[at + k] = min(0.0, signed_C)
        dual.upper[at + k] = max(0.0, signed_C)
        _copy(classes.within[start + k, :size], K[at + k, at:])


@inline
def _intercept(scores: Floats, n: int) -> float:
    """Return b: the mean over the free support vectors, or else the middle of its interval."""
    total, n_free, min_up, max_down = 0.0, 0, np.inf, -np.inf
    for t in range(n):
        up, down = scores[UP, t], -scores[DOWN, t]
        min_up, max_down = min(min_up, up), max(max_down, down)
        if up == down:
            total += up
            n_free += 1
    return -total / n_free if n_free else -(min_up + max_down) / 2


@inline
def _record(
    dual: DualProblem,
    n_positive: int,
    first: int,
    second: int,
    scores: Floats,
    limits: _Limits,
    n_steps: int,
    out: PairSolutions,
) -> None:
    """Write the solution for two classes to `out`, unless it is not optimal or is at the cap."""
    violation, _, _ = check_kkt(dual, scores)
    squared_norm = sum_alpha = max_alpha = 0.0
    for t, beta in enumerate(dual.beta):
        y = 1.0 if t < n_positive else -1.0
        squared_norm += beta * (dual.gradient[t] + y)
        sum_alpha += abs(beta)
        max_alpha = max(max_alpha, abs(beta))
    if not violation <= limits.tol or max_alpha >= limits.cap:
        return
    for t, beta in enumerate(dual.beta):
        out.dual_coef[second - 1 if t < n_positive else first, dual.rows[t]] = beta
    n_classes = len(out.dual_coef) + 1
    pair = first * (2 * n_classes - first - 1) // 2 + second - first - 1
    out.intercept[pair] = _intercept(scores, len(dual.beta))
    out.objective[pair] = squared_norm / 2 - sum_alpha
    out.squared_norm[pair] = squared_norm
    out.kkt_violation[pair] = max(0.0, violation)
    out.n_steps[pair] = n_steps
    out.converged[pair] = True


@kernel
def _solve_pairs(
    classes: _SmallClasses,
    first_group: tuple[int, int],
    second_group: tuple[int, int],
    between: Floats,
    limits: _Limits,
    buffers: DualProblem,
    variables: Ints,
    scores: Floats,
    workspace: SolverWorkspace,
    out: PairSolutions,
) -> None:
    """Run SMO on each pair a < b of a class from each group, and write the solutions to `out`.

    A group is a range of classes, and `between` is the kernel matrix of the two groups' samples.
    `variables` is 0, 1, 2, ... It and the workspaces are large enough for any pair.
    """
    starts = classes.starts
    for a in range(first_group[0], first_group[1]):
        for b in range(max(a + 1, second_group[0]), second_group[1]):
            n_a, n_b = starts[a + 1] - starts[a], starts[b + 1] - starts[b]
            n = n_a + n_b
            K = workspace.kernel_block[: n * padded_to_strips(n)].reshape(n, padded_to_strips(n))
            dual = DualProblem(
                rows=buffers.rows[:n],
                beta=buffers.beta[:n],
                gradient=buffers.gradient[:n],
                lower=buffers.lower[:n],
                upper=buffers.upper[:n],
                epsilon=buffers.epsilon,
            )
            _load_class(classes, a, 1.0, limits.cap, dual, 0, K)
            _load_class(classes, b, -1.0, limits.cap, dual, n_a, K)
            top, left = starts[a] - starts[first_group[0]], starts[b] - starts[second_group[0]]
            for i in range(n_a):
                for j in range(n_b):
                    K[i, n_a + j] = K[n_a + j, i] = between[top + i, left + j]

            problem, max_steps = (
                workspace.subproblem,
                min(limits.max_steps, MAX_STEPS_PER_SAMPLE * n),
            )
            load_subproblem(problem, dual, variables[:n], K)
            n_steps = solve_subproblem(
                K, problem, workspace.face, dual.epsilon, limits.tol, max_steps
            )
            for t in range(n):  # the final check takes the gradient afresh
                dual.beta[t] = problem.beta[t]
                if dual.beta[t] != 0:
                    add_multiple(dual.gradient, K[t], dual.beta[t])
            _record(dual, n_a, classes.labels[a], classes.labels[b], scores, limits, n_steps, out)


def _group_classes(sizes: Ints) -> list[tuple[int, int]]:
    """Cut the classes into ranges of at most `MAX_GROUP_SIZE` samples."""
    bounds, n_samples = [0], 0
    for c, size in enumerate(sizes.tolist()):
        n_samples += size
        if n_samples > MAX_GROUP_SIZE:
            bounds.append(c)
            n_samples = size
    return list(itertools.pairwise([*bounds, len(sizes)]))


def solve_small_pairs(
    gram: Gram,
    class_rows: list[Ints],
    sample_C: Floats,
    settings: SolverSettings,
    out: PairSolutions,
) -> None:
    """Solve the pairs of classes of at most `MAX_SMALL_CLASS` samples, and mark them converged."""
    labels = [c for c, rows in enumerate(class_rows) if len(rows) <= MAX_SMALL_CLASS]
    if len(labels) < 2:
        return
    sizes = np.array([len(class_rows[c]) for c in labels])
    rows = np.concatenate([class_rows[c] for c in labels])
    starts = np.append(0, sizes.cumsum())
    classes = _SmallClasses(
        labels=np.array(labels),
        starts=starts,
        rows=rows,
        C=sample_C[rows],
        within=np.empty((len(rows), sizes.max())),
    )
    max_pair_size = int(np.sort(sizes)[-2:].sum())

    def solve_groups(groups: tuple[tuple[int, int], ...]) -> None:
        first, second = groups
        first_rows, second_rows = (rows[starts[start] : starts[stop]] for start, stop in groups)
        between = kernel_block(gram, first_rows, second_rows, n_threads=1)
        if first == second:
            for c in range(*first):
                own = slice(starts[c] - starts[first[0]], starts[c + 1] - starts[first[0]])
                classes.within[starts[c] : starts[c + 1], : sizes[c]] = between[own, own]
        limits = _Limits(
            tol=max(settings.tol, MIN_TOL_FLOAT64),
            max_steps=settings.max_iter if settings.max_iter >= 0 else 2**62,
            cap=max_resolvable_beta(gram, max_pair_size, 1.0),
        )
        variables = np.arange(max_pair_size)
        beta, gradient, lower, upper = np.empty((4, max_pair_size))
        buffers = DualProblem(
            rows=variables.copy(),
            beta=beta,
            gradient=gradient,
            lower=lower,
            upper=upper,
            epsilon=0.0,
        )
        scores = np.empty((2, padded_to_strips(max_pair_size)))
        workspace = new_solver_workspace(max_pair_size, np.float64)
        _solve_pairs(
            classes, first, second, between, limits, buffers, variables, scores, workspace, out
        )

    work = len(rows) ** 2 * (gram.costs.per_row + SMO_COST_PER_VARIABLE)
    n_threads = thread_count(settings.n_threads, work) if gram.is_thread_safe else 1
    groups = _group_classes(sizes)
    # The blocks on the diagonal come first, because they fill `within`.
    parallel_map(solve_groups, [(group, group) for group in groups], n_threads)
    parallel_map(solve_groups, list(itertools.combinations(groups, 2)), n_threads)
