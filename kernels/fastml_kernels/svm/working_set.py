"""Working set selection: the few hundred variables that one outer iteration optimises.

The set takes the worst violators of the KKT conditions from both sides, as in SVMlight (Joachims,
1999): the variables with the smallest up derivative, and those with the largest down derivative.
`dual.py` defines both. Within the set, `smo.select_pair` chooses the pairs. With two equality
constraints, each has both sides, so that every violator finds partners in the set.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import without_lowest_bit
from fastml_kernels.distance.quickselect import quickselect
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    bits,
    count_bits,
    full_like,
    lane_min,
    lanes,
    load,
    load_masked,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
    zeros,
)
from fastml_kernels.svm.dual import (
    NEGATIVE,
    POSITIVE,
    DualProblem,
    constraint_range,
    rounding_shift,
)
from fastml_kernels.svm.gram import padded_to_strips

# The sides of `scores`, which hold up and −down. In either, the worst violators are the smallest.
UP, DOWN = range(2)
N_SIDES = 2
MAX_SCORE = float(np.finfo(np.float64).max)
# The groups of `_bound_of_smallest`. More give a tighter bound, and take longer to rank.
GROUPS_PER_WANTED = 2


class WorkingSetSelection(NamedTuple):
    """The working set, and the buffers in which the next one is chosen."""

    variables: Ints  # the working set is a prefix of this
    scores: Floats  # from `new_scores`
    buffer: Floats  # (n_variables padded,): scores to rank
    candidates: Ints  # the same shape: the variables that may be among the worst


def new_scores(n_variables: int, n_constraints: int) -> Floats:
    """Allocate what `check_kkt` writes: (n_constraints, `N_SIDES`, n_variables padded)."""
    return np.empty((n_constraints, N_SIDES, padded_to_strips(n_variables)))


def new_selection(dual: DualProblem, max_size: int) -> WorkingSetSelection:
    """Allocate the buffers for working sets of up to `max_size` variables."""
    n_variables = len(dual.beta)
    return WorkingSetSelection(
        variables=np.empty(max_size, np.int64),
        scores=new_scores(n_variables, dual.n_constraints),
        buffer=np.empty(padded_to_strips(n_variables)),
        candidates=np.empty(padded_to_strips(n_variables), np.int64),
    )


@subroutine
def _write_scores(dual: DualProblem, constraint: int, scores: Floats) -> tuple[float, float, int]:
    """Write one constraint's two sides. Return min(up), max(down), and its free variables."""
    n = len(dual.beta)
    width = lanes(scores)
    low, high = constraint_range(constraint, dual.n_constraints)
    min_up_scores = full_like(zeros(scores, width), np.inf)
    min_down_scores = min_up_scores
    n_free = 0
    for t in range(0, n, width):
        beta = load_masked(dual.beta, t, width, n - t)
        gradient = load_masked(dual.gradient, t, width, n - t)
        upper = minimum(load_masked(dual.upper, t, width, n - t), high)
        lower = maximum(load_masked(dual.lower, t, width, n - t), low)
        can_increase = (beta >= lower) & (beta < upper)
        can_decrease = (beta > lower) & (beta <= upper)
        up = where(beta >= 0, gradient + dual.epsilon, gradient - dual.epsilon)
        down = where(beta > 0, gradient + dual.epsilon, gradient - dual.epsilon)
        up_score = where(can_increase, up, np.inf)
        down_score = where(can_decrease, -down, np.inf)
        store(scores, (UP, t), up_score)
        store(scores, (DOWN, t), down_score)
        min_up_scores = minimum(up_score, min_up_scores)
        min_down_scores = minimum(down_score, min_down_scores)
        n_free += count_bits(bits(can_increase & can_decrease & (beta != 0)))
    return lane_min(min_up_scores), -lane_min(min_down_scores), n_free


@inline
def _not_violating(scores: Floats, t: int, min_up: float, max_down: float) -> int:
    """Return the bits of a vector of variables that are in no violating pair of one constraint."""
    gains_nothing_up = load(scores, (UP, t), lanes(scores)) > max_down
    gains_nothing_down = load(scores, (DOWN, t), lanes(scores)) > -min_up
    return bits(gains_nothing_up & gains_nothing_down)


@kernel
def check_kkt(dual: DualProblem, scores: Floats) -> tuple[float, int, int]:
    """Write up to `scores[:, UP]` and −down to `scores[:, DOWN]`, for each constraint.

    Return the largest KKT violation max(down) − min(up), the number of free variables, and the
    number of *shrinkable* ones, which are in no violating pair.
    """
    n = len(dual.beta)
    width = lanes(scores)
    has_two = dual.n_constraints > 1
    min_up, max_down, n_free = _write_scores(dual, POSITIVE, scores[POSITIVE])
    second_up, second_down = min_up, max_down
    if has_two:
        second_up, second_down, n_more = _write_scores(dual, NEGATIVE, scores[NEGATIVE])
        n_free += n_more

    n_shrinkable = 0
    for t in range(0, n, width):
        is_shrinkable = _not_violating(scores[POSITIVE], t, min_up, max_down)
        if has_two:
            is_shrinkable &= _not_violating(scores[NEGATIVE], t, second_up, second_down)
        n_shrinkable += count_bits(is_shrinkable)
    n_padding = -n % width  # these lanes were counted as shrinkable
    return max(max_down - min_up, second_down - second_up), n_free, n_shrinkable - n_padding


@inline
def _common_derivative(scores: Floats, n: int) -> float:
    """Return the value that lies between one constraint's max(down) and min(up).

    It is the mean over the free variables. Without any, it is the middle of that interval, or its
    one finite end.
    """
    total, n_free, min_up, max_down = 0.0, 0, np.inf, -np.inf
    for t in range(n):
        up, down = scores[UP, t], -scores[DOWN, t]
        min_up, max_down = min(min_up, up), max(max_down, down)
        if up == down:
            total += up
            n_free += 1
    if n_free:
        return total / n_free
    if min_up == np.inf:
        return max_down
    return min_up if max_down == -np.inf else (min_up + max_down) / 2


@kernel
def multipliers(dual: DualProblem, scores: Floats) -> tuple[float, float]:
    """Return b and ε, from the scores that `check_kkt` wrote.

    With two constraints, a free variable's gradient is −b − ε if it is positive, and else −b + ε.
    """
    positive = _common_derivative(scores[POSITIVE], len(dual.beta))
    if dual.n_constraints == 1:
        return -positive, dual.epsilon
    negative = _common_derivative(scores[NEGATIVE], len(dual.beta))
    return -(positive + negative) / 2, (negative - positive) / 2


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
def _exclude(scores: Floats, t: int) -> None:
    """Keep a variable from being selected a second time."""
    for constraint in range(len(scores)):
        scores[constraint, UP, t] = scores[constraint, DOWN, t] = np.inf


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
        _exclude(selection.scores, t)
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
    n_sides_left = N_SIDES * dual.n_constraints
    for constraint in range(dual.n_constraints):
        for side in range(N_SIDES):
            scores = selection.scores[constraint, side][: n + -n % lanes(selection.scores)]
            new = selection.variables[size : size + (max_size - size) // n_sides_left]
            n_found = _find_smallest(scores, tie_shift, selection, new)
            for t in new[:n_found]:
                _exclude(selection.scores, t)
            size += n_found
            n_sides_left -= 1
    return size
