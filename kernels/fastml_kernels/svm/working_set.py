"""Choosing the few hundred variables that move in one round."""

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
    load_some,
    lowest_bit,
    minimum,
    store,
    where,
    zeros,
)
from fastml_kernels.svm.dual import Dual, blur_for
from fastml_kernels.svm.gram import padded


class Choice(NamedTuple):
    """The working set, and scratch space to choose the next."""

    members: Ints
    urges: Floats  # the slope of raising each variable, and minus that of lowering it
    keys: Floats  # a heap of urges
    holders: Ints  # the variables that have them


def new_choice(n_variables: int, size: int) -> Choice:
    """Return room for working sets of up to this size."""
    members, holders = np.empty((2, size), np.int64)
    return Choice(members, np.empty((2, padded(n_variables))), np.empty(size), holders)


@kernel
def survey(dual: Dual, urges: Floats) -> tuple[float, int, int]:
    """Write the urges. Return the violation, and how many variables are free and are settled.

    A *free* variable is at no bound and not zero. A *settled* one is in no violating pair.
    """
    n, width, epsilon = len(dual.beta), lanes(urges), dual.epsilon
    low = minus_high = full_like(zeros(urges, width), np.inf)
    n_free = n_settled = 0
    for t in range(0, n, width):
        beta = load_some(dual.beta, t, width, n - t)
        gradient = load_some(dual.gradient, t, width, n - t)
        can_rise = beta < load_some(dual.upper, t, width, n - t)
        can_fall = beta > load_some(dual.lower, t, width, n - t)
        to_rise = where(can_rise, where(beta >= 0, gradient + epsilon, gradient - epsilon), np.inf)
        to_fall = where(can_fall, -where(beta > 0, gradient + epsilon, gradient - epsilon), np.inf)
        store(urges, (0, t), to_rise)
        store(urges, (1, t), to_fall)
        low, minus_high = minimum(to_rise, low), minimum(to_fall, minus_high)
        n_free += count_bits(bits(can_rise & can_fall & (beta != 0)))
    lowest, highest = lane_min(low), -lane_min(minus_high)
    for t in range(0, n, width):
        is_settled = (load(urges, (0, t), width) > highest) & (load(urges, (1, t), width) > -lowest)
        n_settled += count_bits(bits(is_settled))
    return highest - lowest, n_free, n_settled - -n % width


def slopes(dual: Dual) -> tuple[Floats, Floats]:
    """Return the slopes of raising and of lowering each variable: infinite at a bound."""
    urges = np.empty((2, padded(len(dual.beta))))
    survey(dual, urges)
    return urges[0, : len(dual.beta)], -urges[1, : len(dual.beta)]


@inline
def _replace_largest(keys: Floats, holders: Ints, key: float, holder: int) -> None:
    parent, child = 0, 1
    while child < len(keys):
        child += child + 1 < len(keys) and keys[child + 1] > keys[child]
        if keys[child] <= key:
            break
        keys[parent], holders[parent] = keys[child], holders[child]
        parent, child = child, 2 * child + 1
    keys[parent], holders[parent] = key, holder


@kernel
def choose(dual: Dual, choice: Choice, n_members: int, size: int, tol: float) -> int:
    """Replace the working set by its free members and the least urges. Return its new length.

    Free members stay, up to half of `size`, or they would zigzag between rounds.
    """
    members, urges, n, width = choice.members, choice.urges, len(dual.beta), lanes(choice.urges)
    if size >= n:
        for t in range(n):
            members[t] = t
        return n
    count, blur = 0, blur_for(tol)
    for t in members[:n_members]:
        if dual.lower[t] < dual.beta[t] < dual.upper[t] and dual.beta[t] != 0:
            members[count], count = t, count + 1
    oldest = max(0, count - size // 2)
    count -= oldest
    for place in range(count):
        members[place] = t = members[oldest + place]
        urges[0, t] = urges[1, t] = np.inf
    for side in range(2):
        keys = choice.keys[: (size - count) // (2 - side)]
        for place in range(len(keys)):
            keys[place] = np.inf
        for first in range(0, n, width):
            urgent = bits(load(urges, (side, first), width) + blur < keys[0])
            while urgent:
                t, urgent = first + lowest_bit(urgent), urgent & (urgent - 1)
                if urges[side, t] + blur < keys[0]:
                    _replace_largest(keys, choice.holders, urges[side, t] + blur, t)
        for place in range(len(keys)):
            if keys[place] < np.inf:
                members[count] = t = choice.holders[place]
                urges[1, t], count = np.inf, count + 1
    return count
