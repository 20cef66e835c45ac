"""One-vs-one classification among small classes, with many pairs solved in one compiled call.

A small pair's problem is one run of SMO on its whole kernel matrix (`pairs.py`). Pairs share that
matrix's parts: the classes are put in *groups*, and each task computes the block of the Gram matrix
between two groups once, and solves every pair that has a class in each.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.threads import parallel_map, thread_count
from fastml_kernels.svm.decomposition import MAX_UNDIVIDED_SIZE, SMO_COST_PER_VARIABLE
from fastml_kernels.svm.face_newton import FaceWorkspace, new_face_workspace
from fastml_kernels.svm.gram import Gram, kernel_block, padded_to_strips
from fastml_kernels.svm.pairs import (
    Classes,
    PairPath,
    PairSolutions,
    PairWorkspace,
    class_size,
    new_pair_workspace,
    solve_pair,
)
from fastml_kernels.svm.smo import solve_subproblem
from fastml_kernels.svm.subproblem import Subproblem, load_kernel_matrix

MAX_SMALL_CLASS = MAX_UNDIVIDED_SIZE // 2
# The samples in a group. Larger groups spend less time in Python; smaller ones suit more threads.
MAX_GROUP_SIZE = 256
# A pair is given up after so many steps for each sample. Typical ones take one or two.
MAX_STEPS_PER_SAMPLE = 100


@strategy
class _WholeMatrix(NamedTuple):
    """A pair's complete kernel matrix, on which SMO alternates with Newton's method."""

    storage: Floats
    face: FaceWorkspace

    def slot(self, K: Floats, t: int) -> int:
        return t

    def minimise(self, K: Floats, problem: Subproblem, tol: float, max_steps: int) -> int:
        n_allowed = min(max_steps, MAX_STEPS_PER_SAMPLE * len(K))
        return solve_subproblem(K, problem, self.face, 0.0, tol, n_allowed)


@inline
def _copy_block(source: Floats, size: int, K: Floats, at: int) -> None:
    """Copy the square at the top left of `source` to K's diagonal, from position `at` on."""
    for i in range(size):
        source_row, row = source[i], K[at + i, at:]
        for j in range(size):
            row[j] = source_row[j]


@kernel
def _solve_pairs(
    classes: Classes,
    first_group: tuple[int, int],
    second_group: tuple[int, int],
    within: Floats,
    between: Floats,
    path: PairPath,
    matrix: _WholeMatrix,
    workspace: PairWorkspace,
    out: PairSolutions,
) -> None:
    """Run SMO on each pair a < b of a class from each group, and write the solutions to `out`.

    A group is a range of classes, and `between` is the kernel matrix of the two groups' samples.
    `within` is (n_samples, max class size): each sample's kernel values against its own class.
    """
    starts = classes.starts
    for a in range(first_group[0], first_group[1]):
        for b in range(max(a + 1, second_group[0]), second_group[1]):
            n_a, n_b = class_size(classes, a), class_size(classes, b)
            n = n_a + n_b
            K = matrix.storage[: n * padded_to_strips(n)].reshape(n, padded_to_strips(n))
            _copy_block(within[starts[a] :], n_a, K, 0)
            _copy_block(within[starts[b] :], n_b, K, n_a)
            top, left = starts[a] - starts[first_group[0]], starts[b] - starts[second_group[0]]
            for i in range(n_a):
                for j in range(n_b):
                    K[i, n_a + j] = K[n_a + j, i] = between[top + i, left + j]
            load_kernel_matrix(workspace.subproblem, K)
            solve_pair(K, matrix, classes, a, b, path, workspace, out)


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
    gram: Gram, classes: Classes, path: PairPath, n_threads: int, out: PairSolutions
) -> None:
    """Solve the pairs of classes of at most `MAX_SMALL_CLASS` samples, and mark them converged."""
    is_small = np.diff(classes.starts) <= MAX_SMALL_CLASS
    if is_small.sum() < 2:
        return
    if not is_small.all():
        classes = classes.subset(is_small)
    rows, starts, sizes = classes.rows, classes.starts, np.diff(classes.starts)
    within = np.empty((len(rows), sizes.max()))
    max_pair_size = padded_to_strips(int(np.sort(sizes)[-2:].sum()))

    def solve_groups(groups: tuple[tuple[int, int], ...]) -> None:
        first, second = groups
        first_rows, second_rows = (rows[starts[start] : starts[stop]] for start, stop in groups)
        between = kernel_block(gram, first_rows, second_rows, n_threads=1)
        if first == second:
            for c in range(*first):
                own = slice(starts[c] - starts[first[0]], starts[c + 1] - starts[first[0]])
                within[starts[c] : starts[c + 1], : sizes[c]] = between[own, own]
        storage = aligned_empty((max_pair_size**2,), np.float64)
        matrix = _WholeMatrix(storage, new_face_workspace(max_pair_size))
        workspace = new_pair_workspace(max_pair_size, path)
        _solve_pairs(classes, first, second, within, between, path, matrix, workspace, out)

    work = len(rows) ** 2 * (gram.costs.per_row + len(path.values) * SMO_COST_PER_VARIABLE)
    n_threads = thread_count(n_threads, work) if gram.is_thread_safe else 1
    groups = _group_classes(sizes)
    # The blocks on the diagonal come first, because they fill `within`.
    parallel_map(solve_groups, [(group, group) for group in groups], n_threads)
    parallel_map(solve_groups, list(itertools.combinations(groups, 2)), n_threads)
