"""Working set selection: the few hundred variables that one outer iteration optimises.

The set takes the worst violators of the KKT conditions from both sides, as in SVMlight (Joachims,
1999): the variables with the smallest up derivative, and those with the largest down derivative.
`dual.py` defines both. Within the set, `smo.select_pair` chooses the pairs.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    bits,
    count_bits,
    full_like,
    lane_min,
    lanes,
    load,
    load_masked,
    lowest_bit,
    minimum,
    store,
    where,
    zeros,
)
from fastml_kernels.svm.dual import DualProblem, rounding_shift
from fastml_kernels.svm.gram import padded_to_strips

# The rows of `scores`, which hold up and −down. In either, the worst violators are the smallest.
UP, DOWN = range(2)


class WorkingSetSelection(NamedTuple):
    """The working set, and the buffers in which the next one is chosen."""

    variables: Ints  # the working set is a prefix of this
    scores: Floats  # (2, n_variables padded)
    heap_scores: Floats  # a max-heap of the smallest scores so far
    heap_variables: Ints  # the variables that have those scores


def new_selection(n_variables: int, max_size: int) -> WorkingSetSelection:
    """Allocate the buffers for working sets of up to `max_size` variables."""
    return WorkingSetSelection(
        variables=np.empty(max_size, np.int64),
        scores=np.empty((2, padded_to_strips(n_variables))),
        heap_scores=np.empty(max_size),
        heap_variables=np.empty(max_size, np.int64),
    )


@kernel
def check_kkt(dual: DualProblem, scores: Floats) -> tuple[float, int, int]:
    """Write up to `scores[UP]` and −down to `scores[DOWN]`, of shape (2, n_variables padded).

    Return the KKT violation max(down) − min(up), the number of free variables, and the number of
    *shrinkable* ones, which are in no violating pair.
    """
    n = len(dual.beta)
    width = lanes(scores)
    min_up_scores = full_like(zeros(scores, width), np.inf)
    min_down_scores = min_up_scores
    n_free = 0
    for t in range(0, n, width):
        beta = load_masked(dual.beta, t, width, n - t)
        gradient = load_masked(dual.gradient, t, width, n - t)
        can_increase = beta < load_masked(dual.upper, t, width, n - t)
        can_decrease = beta > load_masked(dual.lower, t, width, n - t)
        up = where(beta >= 0, gradient + dual.epsilon, gradient - dual.epsilon)
        down = where(beta > 0, gradient + dual.epsilon, gradient - dual.epsilon)
        up_score = where(can_increase, up, np.inf)
        down_score = where(can_decrease, -down, np.inf)
        store(scores, (UP, t), up_score)
        store(scores, (DOWN, t), down_score)
        min_up_scores = minimum(up_score, min_up_scores)
        min_down_scores = minimum(down_score, min_down_scores)
        n_free += count_bits(bits(can_increase & can_decrease & (beta != 0)))
    min_up = lane_min(min_up_scores)
    max_down = -lane_min(min_down_scores)

    n_shrinkable = 0
    for t in range(0, n, width):
        gains_nothing_up = load(scores, (UP, t), width) > max_down
        gains_nothing_down = load(scores, (DOWN, t), width) > -min_up
        n_shrinkable += count_bits(bits(gains_nothing_up & gains_nothing_down))
    n_padding = -n % width  # these lanes were counted as shrinkable
    return max_down - min_up, n_free, n_shrinkable - n_padding


def one_sided_derivatives(dual: DualProblem) -> tuple[Floats, Floats]:
    """Return up and down of every variable. They are infinite where it is at that bound."""
    n = len(dual.beta)
    scores = np.empty((2, padded_to_strips(n)))
    check_kkt(dual, scores)
    return scores[UP, :n], -scores[DOWN, :n]


@inline
def _replace_heap_top(scores: Floats, variables: Ints, score: float, variable: int) -> None:
    """Replace the largest item of a max-heap, and sift the new item down."""
    parent = 0
    child = 1
    while child < len(scores):
        if child + 1 < len(scores) and scores[child + 1] > scores[child]:
            child += 1
        if scores[child] <= score:
            break
        scores[parent] = scores[child]
        variables[parent] = variables[child]
        parent = child
        child = 2 * child + 1
    scores[parent] = score
    variables[parent] = variable


@inline
def _find_smallest(
    scores: Floats, n: int, tie_shift: float, heap_scores: Floats, heap_variables: Ints
) -> None:
    """Fill the heap with the smallest of the first n scores. Unused entries stay infinite."""
    width = lanes(scores)
    for k in range(len(heap_scores)):
        heap_scores[k] = np.inf
    for start in range(0, n, width):
        candidates = bits(load(scores, start, width) + tie_shift < heap_scores[0])
        while candidates:
            t = start + lowest_bit(candidates)
            candidates &= candidates - 1  # clears that bit
            if scores[t] + tie_shift < heap_scores[0]:
                _replace_heap_top(heap_scores, heap_variables, scores[t] + tie_shift, t)


@inline
def _keep_free_variables(
    dual: DualProblem, selection: WorkingSetSelection, old_size: int, max_kept: int
) -> int:
    """Move the old set's newest free variables to its front, and return their number."""
    variables = selection.variables
    n_free = 0
    for t in variables[:old_size]:
        if dual.lower[t] < dual.beta[t] < dual.upper[t] and dual.beta[t] != 0:
            variables[n_free] = t
            n_free += 1
    n_kept = min(n_free, max_kept)
    for k in range(n_kept):
        t = variables[n_free - n_kept + k]
        variables[k] = t
        selection.scores[UP, t] = np.inf  # so that it is not selected a second time
        selection.scores[DOWN, t] = np.inf
    return n_kept


@kernel
def select_working_set(
    dual: DualProblem, selection: WorkingSetSelection, old_size: int, max_size: int, tol: float
) -> int:
    """Write the next working set to `selection.variables`, and return its size.

    Up to half of it is the old set's free variables, which would otherwise zigzag from one outer
    iteration to the next. The worst violators of each side fill the rest in equal parts. This
    reads the scores that `check_kkt` wrote, and overwrites some of them.
    """
    n = len(dual.beta)
    if max_size >= n:
        for t in range(n):
            selection.variables[t] = t
        return n
    tie_shift = rounding_shift(tol)
    size = _keep_free_variables(dual, selection, old_size, max_size // 2)
    for side in range(len(selection.scores)):
        n_wanted = (max_size - size) // 2 if side == UP else max_size - size
        heap_scores = selection.heap_scores[:n_wanted]
        _find_smallest(selection.scores[side], n, tie_shift, heap_scores, selection.heap_variables)
        for k in range(n_wanted):
            if heap_scores[k] < np.inf:
                t = selection.heap_variables[k]
                selection.variables[size] = t
                selection.scores[DOWN, t] = np.inf  # so that it is not selected a second time
                size += 1
    return size
