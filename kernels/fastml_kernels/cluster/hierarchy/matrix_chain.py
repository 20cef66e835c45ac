"""AGNES on the condensed matrix, by the nearest-neighbour chain.

Step from a cluster to its nearest, and on from there, until two are each other's nearest. Merging
them brings no third cluster nearer to anything, so the rest of the chain stands, and the merges are
those of the textbook's search for the closest pair. There are under 3n steps.

A cluster is known by its highest row. Among equals, the step goes back along the chain if it can,
else to the lowest cluster. Half of a cluster's distances lie down a column, which is slow to read,
so the last few clusters' are kept as whole *lines*.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.condensed import AHEAD, Triangle
from fastml_kernels.cluster.hierarchy.dendrogram import Merges, room_for_merges
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.simd import (
    Vector,
    bits,
    lane_min,
    load,
    load_masked,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    store,
    store_masked,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

COMPLETE, AVERAGE, WARD = range(3)
# Lines that are kept, and distances that are handled at once.
LINES, RUN = 16, 32


class _Clusters(NamedTuple):
    live: Ints  # in order; one fewer after each merge
    sizes: Floats
    gone: Floats  # zero, or infinity for a cluster that is no more
    floors: Floats  # the height at which each was made
    lines: Floats
    holders: Ints  # the cluster of each line
    last_uses: Ints
    chain: Ints


@inline
def lance_williams(rule: int, a: Vector, b: Vector, sizes: tuple, between: float) -> Vector:
    """Return the distance from A ∪ B to other clusters, given those from A and from B.

    `sizes` are A's, B's and the others'. Ward's distances are squared.
    """
    size_a, size_b, others = sizes
    if rule == COMPLETE:
        return maximum(a, b)
    if rule == AVERAGE:
        return (a * size_a + b * size_b) / (size_a + size_b)
    total = (others + size_a) * a + (others + size_b) * b - others * between
    return total / (others + (size_a + size_b))


@inline
def _line_of(matrix: Triangle, state: _Clusters, i: int, n_live: int, time: int) -> int:
    """Return the line that holds cluster i's distances, reading them over the oldest if need be."""
    chosen = 0
    for slot in range(LINES):
        if state.holders[slot] == i:
            state.last_uses[slot] = time
            return slot
        if state.last_uses[slot] < state.last_uses[chosen]:
            chosen = slot
    state.holders[chosen], state.last_uses[chosen] = i, time
    line, live = state.lines[chosen], state.live
    for j in range(0, len(line), RUN):
        own = load_masked(matrix.values, matrix.starts[i] + min(j, i), RUN, max(i - j, 0))
        store(line, j, own + load(state.gone, j, RUN))
    line[i], k = np.inf, n_live - 1
    while live[k] > i:
        prefetch(matrix.values, matrix.starts[live[max(k - AHEAD, 0)]] + i)
        line[live[k]] = matrix.values[matrix.starts[live[k]] + i]
        k -= 1
    return chosen


@inline
def _nearest(line: Floats) -> int:
    least = load(line, 0, RUN)
    for j in range(RUN, len(line), RUN):
        least = minimum(load(line, j, RUN), least)
    value, j = lane_min(least), 0
    while not bits(load(line, j, RUN) == value):
        j += RUN
    return j + lowest_bit(bits(load(line, j, RUN) == value))


@inline
def _merge(matrix: Triangle, state: _Clusters, rule: int, slots: tuple, n_live: int) -> None:
    """Merge the clusters of two lines into the second, which is the higher."""
    low, high = state.holders[slots[0]], state.holders[slots[1]]
    absorbed, line, live = state.lines[slots[0]], state.lines[slots[1]], state.live
    between = line[low]
    for j in range(0, len(line), RUN):
        sizes = state.sizes[low], state.sizes[high], load(state.sizes, j, RUN)
        new = lance_williams(rule, load(absorbed, j, RUN), load(line, j, RUN), sizes, between)
        store(line, j, new)
        if j < high:
            store_masked(matrix.values, matrix.starts[high] + j, new, high - j)
    k = n_live - 1
    while live[k] > high:
        prefetch(matrix.values, matrix.starts[live[max(k - AHEAD, 0)]] + high)
        matrix.values[matrix.starts[live[k]] + high] = line[live[k]]
        k -= 1
    while live[k] > low:
        k -= 1
    later = live[k:n_live]
    for k in range(len(later) - 1):
        later[k] = later[k + 1]
    state.sizes[high] += state.sizes[low]
    state.gone[low], state.holders[slots[0]], state.last_uses[slots[0]] = np.inf, -1, -1
    for slot in range(LINES):
        if state.holders[slot] >= 0:
            state.lines[slot, low] = np.inf
            state.lines[slot, high] = line[state.holders[slot]]


@kernel
def _follow_chain(
    matrix: Triangle, state: _Clusters, rule: int, merges: Merges, place: tuple[int, int, int]
) -> tuple[int, int, int]:
    """Take some steps. `place` is the merges made, the chain's length and the steps so far."""
    (made, length, time), n, chain = place, len(state.live), state.chain
    for time in range(place[2] + 1, place[2] + 2 + WORK_PER_CALL // (16 * n)):
        if made == n - 1:
            break
        if length == 0:
            chain[0], length = state.live[0], 1
        tip, back = chain[length - 1], chain[max(length - 2, 0)]
        slot = _line_of(matrix, state, tip, n - made, time)
        line = state.lines[slot]
        nearest = _nearest(line)
        if line[nearest] < line[back] and not _is_in(chain[:length], nearest):
            chain[length], length = nearest, length + 1
            continue
        # Rounding must not put a merge below those that made its parts.
        height = max(line[back], state.floors[tip], state.floors[back])
        merges.pairs[made, 0], merges.pairs[made, 1], merges.heights[made] = tip, back, height
        state.floors[max(tip, back)] = height
        other = _line_of(matrix, state, back, n - made, time)
        _merge(matrix, state, rule, (slot, other) if tip < back else (other, slot), n - made)
        made, length = made + 1, length - 2
    return made, length, time


@inline
def _is_in(chain: Ints, cluster: int) -> bool:
    """Return whether the chain would close on itself, which only rounding can bring about."""
    found = False
    for k in range(len(chain)):
        found |= chain[k] == cluster
    return found


def chain_merges(matrix: Triangle, rule: int, verbose: int = 0) -> Merges:
    """Return the merges, lowest first. The matrix is used up."""
    n = len(matrix.starts)
    width = round_up(n, RUN)
    state = _Clusters(
        np.arange(n, dtype=np.int32),
        np.ones(width),
        np.where(np.arange(width) < n, 0, np.inf),
        np.full(n, -np.inf),
        aligned_empty((LINES, width), np.float64),
        np.full(LINES, -1),
        np.full(LINES, -1),
        np.empty(n, np.int64),
    )
    merges, place = room_for_merges(n), (0, 0, 0)
    with progress("merges", n - 1, verbose, "merge") as advance:
        while (made := place[0]) < n - 1:
            check_interrupt()
            place = _follow_chain(matrix, state, rule, merges, place)
            advance(place[0] - made)
    return merges.by_height()
