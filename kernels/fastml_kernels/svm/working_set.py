"""Working set selection: the few hundred variables that one outer iteration optimises.

The set takes the worst violators of the KKT conditions from both sides, as in SVMlight (Joachims,
1999): the variables with the smallest up derivative, and those with the largest down derivative.
`dual.py` defines both. Within the set, `smo.select_pair` chooses the pairs.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import without_lowest_bit
from fastml_kernels.distance.quickselect import quickselect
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
MAX_SCORE = float(np.finfo(np.float64).max)
# The groups of `_bound_of_smallest`. More give a tighter bound, and take longer to rank.
GROUPS_PER_WANTED = 2


class WorkingSetSelection(NamedTuple):
    """The working set, and the buffers in which the next one is chosen."""

    variables: Ints  # the working set is a prefix of this
    scores: Floats  # (2, n_variables padded)
    buffer: Floats  # (n_variables padded,): scores to rank
    candidates: Ints  # the same shape: the variables that may be among the worst


def new_selection(n_variables: int, max_size: int) -> WorkingSetSelection:
    """Allocate the buffers for working sets of up to `max_size` variables."""
    return WorkingSetSelection(
        variables=np.empty(max_size, np.int64),
        scores=np.empty((2, padded_to_strips(n_variables))),
        buffer=np.empty(padded_to_strips(n_variables)),
        candidates=np.empty(padded_to_strips(n_variables), np.int64),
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
def _bound_of_smallest(scores: Floats, count: int, tie_shift: float, buffer: Floats) -> float:
    """Return a value that at least `count` shifted scores do not exceed, and not many more.

    It deals the scores, which are whole vectors, into groups, and ranks each group's smallest.
    """
    width = lanes(scores)
    n_groups = min(len(scores), padded_to_strips(GROUPS_PER_WANTED * count))
    for g in range(0, n_groups, width):
        store(buffer, g, load(scores, g, width))
    for first in range(n_groups, len(scores), n_groups):
        for g in range(0, min(n_groups, len(scores) - first), width):
            store(buffer, g, minimum(load(scores, first + g, width), load(buffer, g, width)))
    return _finite_smallest(buffer[:n_groups], count)[0] + tie_shift


@inline
def _finite_smallest(values: Floats, count: int) -> tuple[float, int]:
    """Return the count-th smallest value and how many are below it, or else the largest float."""
    n_finite = 0
    for i in range(len(values)):
        value = values[i]
        values[np.uint64(n_finite)] = value
        n_finite += value < MAX_SCORE
    if n_finite < count:
        return MAX_SCORE, n_finite
    return quickselect(values[:n_finite], count - 1)


@inline
def _find_smallest(
    scores: Floats, tie_shift: float, selection: WorkingSetSelection, out: Ints
) -> int:
    """Write to `out` the variables of the smallest finite scores, and return their number.

    Ties go to the lowest variables. `scores` is whole vectors.
    """
    width, buffer, candidates = lanes(scores), selection.buffer, selection.candidates
    bound = _bound_of_smallest(scores, len(out), tie_shift, buffer)
    n_candidates = 0
    for start in range(0, len(scores), width):
        is_within = bits(load(scores, start, width) + tie_shift <= bound)
        while is_within:
            t = start + lowest_bit(is_within)
            is_within = without_lowest_bit(is_within)
            candidates[n_candidates], buffer[n_candidates] = t, scores[t] + tie_shift
            n_candidates += 1
    threshold, n_below = _finite_smallest(buffer[:n_candidates], len(out))
    n_found, n_ties_wanted = 0, len(out) - n_below
    for t in candidates[:n_candidates]:
        is_tie = scores[t] + tie_shift == threshold
        if scores[t] + tie_shift < threshold or (is_tie and n_ties_wanted > 0):
            out[n_found] = t
            n_found += 1
            n_ties_wanted -= is_tie
    return n_found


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
        scores = selection.scores[side][: n + -n % lanes(selection.scores)]
        new = selection.variables[size : size + n_wanted]
        n_found = _find_smallest(scores, tie_shift, selection, new)
        for t in new[:n_found]:
            selection.scores[DOWN, t] = np.inf  # so that it is not selected a second time
        size += n_found
    return size
