"""One-vs-one classification among classes of some hundreds of dense samples.

Few of such a pair's samples become support vectors, so its whole kernel matrix would mostly go
unread, while working sets would cost as much to choose and to fill as they save. So SMO runs on the
whole pair (`pairs.py`), and computes a kernel row when it first needs it. The rows then serve every
value of a path. Once the steps stop asking for new rows, the variables that have one are optimised
as a working set, whose steps are several times shorter.
"""

import threading
from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.linalg.cholesky_update import add_multiple
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel, strategy, subroutine
from fastml_kernels.runtime.simd import fma, load, store
from fastml_kernels.runtime.threads import WORK_PER_CALL, even_spans, parallel_map, thread_count
from fastml_kernels.svm.decomposition import SMO_COST_PER_VARIABLE
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.dual import DualProblem
from fastml_kernels.svm.functions import KernelTransform
from fastml_kernels.svm.gram import NO_SLOT, padded_to_strips
from fastml_kernels.svm.pairs import (
    Classes,
    PairPath,
    PairSolutions,
    PairWorkspace,
    class_size,
    new_pair_workspace,
    solve_pair,
)
from fastml_kernels.svm.smo import AllRows, smo
from fastml_kernels.svm.subproblem import (
    Subproblem,
    load_kernel_matrix,
    load_variables,
    move_variable,
    new_subproblem,
)

# Every step reads all of a pair's variables, and every kernel row all of their features. With more
# samples or values than these, working sets and tiles are quicker.
MAX_MEDIUM_PAIR = 2048
MAX_MEDIUM_VALUES = 2**17
# A pair is given up after so many steps for each sample: it needs shrinking or Newton's method.
MAX_STEPS_PER_SAMPLE = 6
# A working set follows each run of so many steps on the whole pair that needed few new rows.
STEPS_PER_RUN = 16
FEW_NEW_ROWS = 6
# It gets so many steps for each variable. New rows would undo any further precision.
INNER_STEPS_PER_VARIABLE = 2
# A task's work is reckoned as if every row were computed, which few are.
WORK_PER_TASK = 4 * WORK_PER_CALL


@subroutine
def _compute_row(features: Floats, transform: KernelTransform, t: int, row: Floats) -> None:
    """Write variable t's kernel values to `row`, which is whole strips."""
    n_features = len(features) - 1
    for j in range(0, len(row), WIDEST_STRIP):
        sums = load(features, (n_features, j), WIDEST_STRIP) + features[n_features, t]
        for f in range(n_features):
            sums = fma(load(features, (f, j), WIDEST_STRIP), load(features, (f, t), 1), sums)
        store(row, j, transform.kernel_values(sums))


@strategy
class _RowsOnDemand(NamedTuple):
    """A pair's kernel matrix, whose rows are stored in the order in which they are first needed."""

    transform: KernelTransform
    features: Floats  # the pair's samples as columns, each followed by the start of its sums
    storage: Floats
    slots: Ints  # each variable's row of K, or `NO_SLOT`
    variables: Ints  # the variable in each slot
    n_stored: Ints  # one element, so that compiled code can update it
    working_set: Subproblem

    def slot(self, K: Floats, t: int) -> int:
        if self.slots[t] == NO_SLOT:
            self.slots[t] = self.n_stored[0]
            self.variables[self.slots[t]] = t
            self.n_stored[0] += 1
            _compute_row(self.features, self.transform, t, K[self.slots[t]])
        return self.slots[t]

    def minimise(self, K: Floats, problem: Subproblem, tol: float, max_steps: int) -> int:
        max_steps = min(max_steps, MAX_STEPS_PER_SAMPLE * len(K))
        n_steps = 0
        while n_steps < max_steps:
            n_known = self.n_stored[0]
            n_taken, converged = smo(
                K, self, problem, 0.0, tol, min(STEPS_PER_RUN, max_steps - n_steps)
            )
            n_steps += n_taken
            if converged:
                break
            if self.n_stored[0] - n_known <= FEW_NEW_ROWS and 2 * self.n_stored[0] <= len(K):
                n_steps += _minimise_stored(K, self, problem, tol, max_steps - n_steps)
        return n_steps


@inline
def _minimise_stored(
    K: Floats, matrix: _RowsOnDemand, problem: Subproblem, tol: float, max_steps: int
) -> int:
    """Run SMO on the variables that have a row, update all of `problem`, and return the steps.

    They must be at most half of the pair, since their own kernel matrix goes in K's unused rows.
    """
    size = matrix.n_stored[0]
    padded_size = padded_to_strips(size)
    variables, own = matrix.variables[:size], matrix.working_set
    block = matrix.storage[size * K.shape[1] :][: size * padded_size].reshape(size, padded_size)
    for slot in range(size):
        row, block_row = K[slot], block[slot]
        for s in range(size):
            block_row[s] = row[np.uint64(variables[s])]
    load_kernel_matrix(own, block)
    whole = DualProblem(
        variables,
        problem.beta,
        problem.gradient,
        problem.lower,
        problem.upper,
        0.0,
        len(problem.up_offset),
    )
    load_variables(own, whole, variables, padded_size)
    max_steps = min(max_steps, INNER_STEPS_PER_VARIABLE * size)
    n_steps, _ = smo(block, AllRows(size), own, 0.0, tol, max_steps)
    for slot, t in enumerate(variables):
        change = own.beta[slot] - problem.beta[t]
        if change != 0:
            add_multiple(problem.gradient[: len(K)], K[slot], change)
            move_variable(problem, t, change, 0.0)
    return n_steps


@inline
def _load_features(features: Floats, classes: Classes, a: int, b: int, out: Floats) -> None:
    """Copy the columns of two classes to `out`, and pad them with zeros to whole strips."""
    n_a, n_b = class_size(classes, a), class_size(classes, b)
    for f in range(len(features)):
        of_a, of_b = features[f, classes.starts[a] :], features[f, classes.starts[b] :]
        row, rest = out[f], out[f, n_a:]
        for t in range(n_a):
            row[t] = of_a[t]
        for t in range(n_b):
            rest[t] = of_b[t]
        for t in range(n_a + n_b, padded_to_strips(n_a + n_b)):
            row[t] = 0


@inline
def _write_diagonal(matrix: _RowsOnDemand, size: int, diagonal: Floats) -> None:
    """Write K[t, t] of the first `size` variables, with the same bits as `_compute_row`."""
    features = matrix.features
    n_features = len(features) - 1
    for j in range(0, size, WIDEST_STRIP):
        sums = load(features, (n_features, j), WIDEST_STRIP) * 2
        for f in range(n_features):
            x = load(features, (f, j), WIDEST_STRIP)
            sums = fma(x, x, sums)
        store(diagonal, j, matrix.transform.kernel_values(sums))


@kernel
def _solve_pairs_on_demand(
    classes: Classes,
    features: Floats,
    firsts: Ints,
    seconds: Ints,
    path: PairPath,
    matrix: _RowsOnDemand,
    workspace: PairWorkspace,
    out: PairSolutions,
) -> None:
    """Run SMO on the classes firsts[p] < seconds[p] for each p, and write the solutions to `out`.

    `features` is (n_features + 1, n_samples): the transpose of what `gather` packs.
    """
    for p, a in enumerate(firsts):
        b = seconds[p]
        n = class_size(classes, a) + class_size(classes, b)
        K = matrix.storage[: n * padded_to_strips(n)].reshape(n, padded_to_strips(n))
        _load_features(features, classes, a, b, matrix.features)
        _write_diagonal(matrix, n, workspace.subproblem.diagonal)
        matrix.n_stored[0] = 0
        for t in range(n):
            matrix.slots[t] = NO_SLOT
        matrix.slot(K, 0)  # the first pass of SMO reads a row, though it adds none of it
        solve_pair(K, matrix, classes, a, b, path, workspace, out)


def max_medium_pair(gram: DenseGram, max_bytes: float) -> int:
    """Return the most samples in a medium pair, whose kernel matrix must fit in `max_bytes`."""
    by_memory = int(np.sqrt(max_bytes / 8)) - WIDEST_STRIP
    return min(MAX_MEDIUM_PAIR, MAX_MEDIUM_VALUES // (len(gram.origin) + 1), by_memory)


def solve_medium_pairs(
    gram: DenseGram,
    classes: Classes,
    firsts: Ints,
    seconds: Ints,
    path: PairPath,
    n_threads: int,
    out: PairSolutions,
) -> None:
    """Solve these pairs of classes, and mark them converged. The kernel must be of dot products."""
    is_needed = np.isin(classes.labels, [firsts, seconds])
    classes = classes.subset(is_needed)
    places = is_needed.cumsum() - 1
    firsts, seconds = places[firsts], places[seconds]
    sizes = np.diff(classes.starts)
    max_size = padded_to_strips(int((sizes[firsts] + sizes[seconds]).max()))
    features = gram.pack_rows(classes.rows, n_threads)[: len(classes.rows)].T.copy()
    own = threading.local()  # a thread keeps its memory, since fresh pages are slow to touch

    def solve_some(pairs: slice) -> None:
        if not hasattr(own, "matrix"):
            own.workspace = new_pair_workspace(max_size, path)
            own.matrix = _RowsOnDemand(
                transform=gram.transform,
                features=aligned_empty((len(features), max_size), np.float64),
                storage=aligned_empty((max_size**2,), np.float64),
                slots=np.empty(max_size, np.int64),
                variables=np.empty(max_size, np.int64),
                n_stored=np.zeros(1, np.int64),
                working_set=new_subproblem(max_size, own.workspace.dual.n_constraints),
            )
        _solve_pairs_on_demand(
            classes, features, firsts[pairs], seconds[pairs], path, own.matrix, own.workspace, out
        )

    pair_work = max_size**2 * (gram.costs.per_row + len(path.values) * SMO_COST_PER_VARIABLE)
    n_threads = thread_count(n_threads, len(firsts) * pair_work)
    tasks = even_spans(len(firsts), WORK_PER_TASK / pair_work, n_threads)
    parallel_map(solve_some, tasks, n_threads)
