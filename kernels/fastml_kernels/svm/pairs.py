"""A pair of classes that is its own working set, solved in compiled code for a whole path.

`small_pairs.py` and `medium_pairs.py` differ in how they come by its kernel rows. They pass a
strategy, `matrix`, which has `slot` as in `smo.py`, and `minimise`. A pair that is not solved
within its limits is left to `solve_dual`, which goes on from the β that it has reached.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.linalg.cholesky_update import add_multiple
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.svm.dual import DualProblem, fill_in_order, tol_for_margin, warm_start_factor
from fastml_kernels.svm.gram import padded_to_strips
from fastml_kernels.svm.subproblem import Subproblem, load_variables, new_subproblem
from fastml_kernels.svm.working_set import check_kkt, multipliers, new_scores

SMALLEST_BOUND = float(np.finfo(float).smallest_subnormal)


class PairSolutions(NamedTuple):
    """The solutions for the pairs of classes (0, 1), (0, 2), ..., (1, 2), ...

    `dual_coef` is LIBSVM's layout, (n_classes − 1, n_samples): a sample's β against each other
    class. The other fields are those of `DualSolution`, as arrays of shape (n_pairs,). For a path,
    every field has a first axis for its values.
    """

    dual_coef: Floats
    intercept: Floats
    epsilon: Floats
    objective: Floats
    squared_norm: Floats
    kkt_violation: Floats
    n_steps: Ints
    converged: Ints
    reached_cap: Ints


def new_pair_solutions(n_values: int, n_classes: int, n_samples: int) -> PairSolutions:
    """Return β = 0 for every value of a path and every pair, with none converged."""
    shape = (n_values, n_classes * (n_classes - 1) // 2)
    return PairSolutions(
        dual_coef=np.zeros((n_values, n_classes - 1, n_samples)),
        intercept=np.zeros(shape),
        epsilon=np.zeros(shape),
        objective=np.zeros(shape),
        squared_norm=np.zeros(shape),
        kkt_violation=np.zeros(shape),
        n_steps=np.zeros(shape, np.int64),
        converged=np.zeros(shape, bool),
        reached_cap=np.zeros(shape, bool),
    )


class Classes(NamedTuple):
    """The samples of some classes, end to end. Class c has those in `starts[c]:starts[c + 1]`."""

    labels: Ints  # each class's number among all the classes
    totals: Floats  # its sum of sample weights, without its own weight
    starts: Ints
    rows: Ints  # each sample's row of the Gram matrix
    weights: Floats  # each sample's multiplier of its box

    def subset(self, chosen: Ints) -> "Classes":
        """Return the classes that a mask chooses."""
        sizes = np.diff(self.starts)
        is_kept = np.repeat(chosen, sizes)
        return Classes(
            labels=self.labels[chosen],
            totals=self.totals[chosen],
            starts=np.append(0, sizes[chosen].cumsum()),
            rows=self.rows[is_kept],
            weights=self.weights[is_kept],
        )


class PairPath(NamedTuple):
    """The problems to solve for each pair, and the limits at which it is left to `solve_dual`."""

    values: Floats  # of C, rising, or of ν
    is_nu: bool
    tol: float
    max_steps: int
    cap: float  # on |β|
    min_margin: float  # of ν-SVC


class PairWorkspace(NamedTuple):
    """Buffers that are large enough for any pair."""

    dual: DualProblem
    signed_weights: Floats
    variables: Ints  # 0, 1, 2, ...
    scores: Floats
    subproblem: Subproblem


def new_pair_workspace(max_size: int, path: PairPath) -> PairWorkspace:
    """Allocate the buffers for pairs of up to `max_size` samples."""
    n_constraints = 2 if path.is_nu else 1
    beta, gradient, lower, upper, signed_weights = np.empty((5, max_size))
    rows = np.empty(max_size, np.int64)
    return PairWorkspace(
        dual=DualProblem(rows, beta, gradient, lower, upper, 0.0, n_constraints),
        signed_weights=signed_weights,
        variables=np.arange(max_size),
        scores=new_scores(max_size, n_constraints),
        subproblem=new_subproblem(padded_to_strips(max_size), n_constraints),
    )


@inline
def class_size(classes: Classes, c: int) -> int:
    """Return the number of samples in class c."""
    return classes.starts[c + 1] - classes.starts[c]


@inline
def _new_pair(classes: Classes, a: int, b: int, workspace: PairWorkspace) -> DualProblem:
    """Return the problem of two classes at β = 0, without its box. Write their signed weights."""
    n_a = class_size(classes, a)
    n = n_a + class_size(classes, b)
    buffers = workspace.dual
    for t in range(n):
        sample = classes.starts[a] + t if t < n_a else classes.starts[b] + t - n_a
        y = 1.0 if t < n_a else -1.0
        buffers.rows[t] = classes.rows[sample]
        buffers.beta[t] = 0
        buffers.gradient[t] = -y
        workspace.signed_weights[t] = y * classes.weights[sample]
    return DualProblem(
        rows=buffers.rows[:n],
        beta=buffers.beta[:n],
        gradient=buffers.gradient[:n],
        lower=buffers.lower[:n],
        upper=buffers.upper[:n],
        epsilon=buffers.epsilon,
        n_constraints=buffers.n_constraints,
    )


@subroutine
def _compute_gradient(K: Floats, matrix: Any, dual: DualProblem, n_a: int, target: float) -> None:
    """Write Kβ − y afresh. y is `target` for the first `n_a` variables, and −`target` after."""
    for t in range(len(dual.beta)):
        dual.gradient[t] = -target if t < n_a else target
    for t, beta in enumerate(dual.beta):
        if beta != 0:
            add_multiple(dual.gradient, K[matrix.slot(K, t)], beta)


@inline
def _start_svc(dual: DualProblem, weights: Floats, C: float, cap: float, factor: float) -> None:
    """Set the box for this C, and multiply β by `factor`."""
    for t, beta in enumerate(dual.beta):
        y = 1.0 if weights[t] > 0 else -1.0
        bound = y * min(max(C * abs(weights[t]), SMALLEST_BOUND), cap)
        dual.lower[t], dual.upper[t] = min(0.0, bound), max(0.0, bound)
        dual.beta[t] = y * min(factor * abs(beta), abs(bound))
        dual.gradient[t] = factor * (dual.gradient[t] + y) - y


@inline
def _start_nu_svc(dual: DualProblem, weights: Floats, n_a: int, total: float) -> None:
    """Set the box, and a β whose magnitudes sum to `total` in each class."""
    n = len(dual.beta)
    for t in range(n):
        dual.lower[t], dual.upper[t] = min(0.0, weights[t]), max(0.0, weights[t])
    fill_in_order(weights[:n_a], total, dual.beta[:n_a])
    fill_in_order(weights[n_a:n], total, dual.beta[n_a:])


@inline
def _minimise(
    K: Floats, matrix: Any, dual: DualProblem, n_a: int, path: PairPath, workspace: PairWorkspace
) -> tuple[int, float, bool]:
    """Update `dual` and the scores. Return the steps, the KKT violation, and if that will do.

    ν-SVC's margin is known only at the end. If it is small, a finer tolerance follows.
    """
    problem = workspace.subproblem
    n = len(dual.beta)
    tol = path.tol
    n_steps = 0
    while True:
        load_variables(problem, dual, workspace.variables[:n], K.shape[1])
        n_steps += matrix.minimise(K, problem, tol, path.max_steps - n_steps)
        for t in range(n):
            dual.beta[t] = problem.beta[t]
        _compute_gradient(K, matrix, dual, n_a, 0.0 if path.is_nu else 1.0)
        violation, _, _ = check_kkt(dual, workspace.scores)
        if not path.is_nu or not violation <= tol:
            return n_steps, violation, violation <= tol
        margin = -multipliers(dual, workspace.scores)[1]
        if not margin > path.min_margin:
            return n_steps, violation, False
        if violation <= tol_for_margin(path.tol, margin):
            return n_steps, violation, True
        tol = tol_for_margin(path.tol, margin) / 2


@inline
def solve_pair(
    K: Floats,
    matrix: Any,
    classes: Classes,
    a: int,
    b: int,
    path: PairPath,
    workspace: PairWorkspace,
    out: PairSolutions,
) -> None:
    """Solve for the classes a < b at each value of the path until one fails, and write to `out`.

    The subproblem of `workspace` must have the diagonal of their kernel matrix.
    """
    n_a = class_size(classes, a)
    dual = _new_pair(classes, a, b, workspace)
    first, second = classes.labels[a], classes.labels[b]
    n_classes = out.dual_coef.shape[1] + 1
    pair = first * (2 * n_classes - first - 1) // 2 + second - first - 1
    target = 0.0 if path.is_nu else 1.0
    for k, value in enumerate(path.values):
        if path.is_nu:
            total = value * (classes.totals[a] + classes.totals[b]) / 2
            _start_nu_svc(dual, workspace.signed_weights, n_a, total)
            _compute_gradient(K, matrix, dual, n_a, target)
        else:
            factor = 1.0
            if k > 0 and value > path.values[k - 1]:
                factor = warm_start_factor(
                    out.objective[k - 1, pair],
                    out.squared_norm[k - 1, pair],
                    value / path.values[k - 1],
                )
            _start_svc(dual, workspace.signed_weights, value, path.cap, factor)
        n_steps, violation, converged = _minimise(K, matrix, dual, n_a, path, workspace)

        squared_norm = sum_alpha = 0.0
        for t, beta in enumerate(dual.beta):
            if abs(beta) >= path.cap:
                return
            squared_norm += beta * (dual.gradient[t] + (target if t < n_a else -target))
            sum_alpha += abs(beta)
        for t, beta in enumerate(dual.beta):
            if beta != 0:
                out.dual_coef[k, second - 1 if t < n_a else first, dual.rows[t]] = beta
        out.n_steps[k, pair] = n_steps
        if not converged:
            return
        out.intercept[k, pair], out.epsilon[k, pair] = multipliers(dual, workspace.scores)
        out.objective[k, pair] = squared_norm / 2 - target * sum_alpha
        out.squared_norm[k, pair] = squared_norm
        out.kkt_violation[k, pair] = max(0.0, violation)
        out.converged[k, pair] = True
