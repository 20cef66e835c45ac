"""Rounds of the dual solver: choose a working set, optimise it, and update every gradient."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import WORK_PER_CALL
from fastml_kernels.svm.dual import Dual
from fastml_kernels.svm.face import Face, new_face
from fastml_kernels.svm.gram import padded
from fastml_kernels.svm.local import Local, fill, new_local
from fastml_kernels.svm.row_cache import Changes, RowCache, add_changes, new_changes
from fastml_kernels.svm.smo import improve
from fastml_kernels.svm.working_set import Choice, choose, new_choice, survey

# A working set has a share of the variables, and room for the free ones, within these limits.
# Larger sets need fewer rounds; smaller ones make each step cheaper and waste fewer rows.
SMALLEST_SET, LARGEST_SET, SHARE, ROOM_FOR_FREE = 64, 1024, 16, 1.5
# A problem is its own working set if it is little larger than that, or has this few rows.
WHOLE_ROWS = 384
# A round ends when its violation is this share of the problem's, or after this many steps for each
# member. Going further polishes what the next round undoes.
ROUND_GAIN, ROUND_STEPS = 0.1, 10
# One variable's part in a pair step, and the fixed cost of shrinking, in multiply-adds.
STEP_COST, SHRINKING_COST = 40, 2e6
# Shrinking must leave out this share of the variables.
FEWEST_SETTLED = 0.3

SOLVED, SHRINK, UNFINISHED = range(3)


class Room(NamedTuple):
    """Scratch space, which the shrunk parts of a problem share with it."""

    block: Floats
    local: Local
    face: Face
    changes: Changes


def new_room(n_variables: int, dtype: Any) -> Room:
    """Return room for the working sets of a problem."""
    size = padded(min(n_variables, LARGEST_SET))
    return Room(
        aligned_empty((size**2,), dtype), new_local(size), new_face(size), new_changes(size)
    )


class Level(NamedTuple):
    """One problem, or a shrunk part of it, between rounds."""

    dual: Dual
    cache: RowCache
    choice: Choice
    n_members: Ints  # one number
    wasted: Floats  # one number: the cost so far of updating settled variables


def new_level(dual: Dual, cache: RowCache) -> Level:
    """Return a problem before its first round."""
    choice = new_choice(len(dual.beta), LARGEST_SET)
    return Level(dual, cache, choice, np.zeros(1, np.int64), np.zeros(1))


@kernel
def _list_changes(dual: Dual, members: Ints, local: Local, changes: Changes) -> int:
    """Take over the members' new β, and return how many changed. Free ones will change again."""
    count = 0
    for t, member in enumerate(members):
        beta = local.beta[t]
        if beta != dual.beta[member]:
            changes.which[count], changes.amounts[count] = member, beta - dual.beta[member]
            changes.keep[count] = local.lower[t] < beta < local.upper[t] and beta != 0
            dual.beta[member], count = beta, count + 1
    return count


@kernel
def _take_gradients(dual: Dual, members: Ints, local: Local) -> None:
    """SMO has the members' gradients up to date, whether or not their rows were added."""
    for t, member in enumerate(members):
        dual.gradient[member] = local.gradient[t]


def run_rounds(
    square: Any, level: Level, room: Room, tol: float, most_steps: int, may_shrink: bool
) -> tuple[int, int, float]:
    """Run rounds for a short while. Return why they stopped, their steps, and the violation."""
    (dual, cache, choice, n_members, wasted), n = level, len(level.dual.beta)
    n_steps, work, violation = 0, 0.0, np.inf
    while n_steps < most_steps and work < WORK_PER_CALL:
        violation, n_free, n_settled = survey(dual, choice.urges)
        if not violation > tol:
            return SOLVED, n_steps, violation
        # Shrink once the settled variables have cost as much as refilling the cache will.
        price = n * (square.costs.sweep + n_free * square.costs.value) + SHRINKING_COST
        if may_shrink and n_settled > FEWEST_SETTLED * n and wasted[0] > price:
            return SHRINK, n_steps, violation
        size = max(SMALLEST_SET, n // SHARE, int(ROOM_FOR_FREE * n_free))
        size = min(LARGEST_SET, n if n <= max(WHOLE_ROWS, 1.5 * size) else size)
        n_members[0] = count = choose(dual, choice, int(n_members[0]), size, tol)
        members, is_whole = choice.members[:count], count == n

        K = room.block[: count * padded(count)].reshape(count, padded(count))
        square.block(members, K)
        goal = tol if is_whole else max(tol, ROUND_GAIN * violation)
        most = 10 * WORK_PER_CALL // (STEP_COST * count) if is_whole else ROUND_STEPS * count
        fill(room.local, dual, members, K)
        steps = improve(
            K, room.local, room.face, dual.epsilon, goal, min(most, most_steps - n_steps)
        )
        if not steps:  # only rounding tells the violation from `tol`
            return SOLVED, n_steps, violation
        n_steps += steps
        work += count * (steps * STEP_COST + count * square.costs.value)

        n_changes = _list_changes(dual, members, room.local, room.changes)
        if not is_whole:
            cost = add_changes(square, cache, room.changes, n_changes, dual.gradient)
            wasted[0], work = wasted[0] + cost * n_settled / n, work + cost
        _take_gradients(dual, members, room.local)
    return UNFINISHED, n_steps, violation


run_rounds_compiled = kernel(run_rounds)
