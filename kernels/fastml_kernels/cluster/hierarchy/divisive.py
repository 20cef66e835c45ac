"""Divisive clustering (DIANA; Kaufman and Rousseeuw, 1990): split every cluster down to samples.

The sample with the largest mean distance to the others starts a *splinter group*. Then the sample
with the largest difference

    (mean distance to the rest of the cluster) − (mean distance to the splinter group)

joins it, for as long as that is positive. Ties go to the lowest sample. The height of the split is
the cluster's diameter.

A step reads one sample's distances to its cluster. The two parts inherit their sums of distances,
and each sample's largest distance stays an upper bound, so splitting off a few samples costs only
a few steps.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.condensed import (
    PREFETCH_DISTANCE,
    CondensedMatrix,
    condensed_matrix,
)
from fastml_kernels.cluster.hierarchy.dendrogram import Merges, empty_merges, linkage_matrix
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.simd import prefetch
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

MEMORY_ADVICE = "AgglomerativeClustering with the linkage 'single' or 'ward' needs no such matrix."
NO_SAMPLE = -1
# The multiply-adds that take as long as reading one distance in a step.
WORK_PER_DISTANCE = 16


class _DianaState(NamedTuple):
    """Each cluster is a range of `order`. The other arrays are by sample, unless they say not."""

    order: Ints
    cluster_stops: Ints  # by position in `order`: the end of the cluster that starts there
    cluster_starts: Ints  # the start of each sample's cluster, which identifies it
    cluster_sums: Floats  # of the distances to the sample's cluster
    splinter_sums: Floats  # of the distances to the splinter group
    in_splinter: Ints
    farthest: Ints  # the farthest member of its cluster, when the sample's sum was last computed
    max_distances: Floats  # the distance to that: exact while they share a cluster, else a bound
    distances: Floats  # a buffer for one sample's distances to the members of its cluster
    order_buffer: Ints


@subroutine
def _read_distances(matrix: CondensedMatrix, i: int, members: Ints, out: Floats) -> None:
    """Write the distance from sample i to `members[k]` to `out[k]`."""
    for k in range(len(members)):
        upcoming = members[min(k + PREFETCH_DISTANCE, len(members) - 1)]
        prefetch(matrix.values, matrix.row_starts[max(i, upcoming)] + min(i, upcoming))
        j = members[k]
        distance = matrix.values[matrix.row_starts[max(i, j)] + min(i, j)]
        out[k] = distance if j != i else 0.0


@inline
def _find_stale_sample(state: _DianaState, members: Ints) -> tuple[int, float]:
    """Return a sample whose statistics must be recomputed or NO_SAMPLE, and the diameter's bound.

    If no sample is stale, the bound is the cluster's exact diameter. Each inherited sum was then
    last computed from distances no larger than that, so its subtractions have lost few digits.
    """
    widest = members[0]
    for i in members:
        if state.max_distances[i] > state.max_distances[widest]:
            widest = i
    diameter, farthest = state.max_distances[widest], state.farthest[widest]
    if farthest == NO_SAMPLE or state.cluster_starts[farthest] != state.cluster_starts[widest]:
        return widest, diameter
    return NO_SAMPLE, diameter


@inline
def _recompute_statistics(state: _DianaState, i: int, members: Ints) -> None:
    """Set sample i's sum and largest distance, from its distances in `state.distances`."""
    total = 0.0
    argmax = 0
    for k in range(len(members)):
        total += state.distances[k]
        if state.distances[k] > state.distances[argmax] or members[argmax] == i:
            argmax = k
    state.cluster_sums[i] = total
    state.farthest[i] = members[argmax]
    state.max_distances[i] = state.distances[argmax]


@inline
def _next_to_splinter(state: _DianaState, members: Ints, n_splinter: int) -> int:
    """Return the sample that joins the splinter group next, or NO_SAMPLE."""
    n_others = len(members) - n_splinter - 1  # those that would stay behind
    best = NO_SAMPLE
    if n_others <= 0:
        return best
    best_gain = 0.0 if n_splinter > 0 else -np.inf
    for i in members:
        # The difference of the two mean distances, multiplied by both counts.
        sum_to_rest = state.cluster_sums[i] - state.splinter_sums[i]
        gain = sum_to_rest * max(n_splinter, 1) - state.splinter_sums[i] * n_others
        if gain > best_gain and not state.in_splinter[i]:
            best, best_gain = i, gain
    return best


@inline
def _partition_cluster(state: _DianaState, members: Ints, start: int, n_splinter: int) -> None:
    """Make two clusters, by a stable partition that moves the splinter group to the front."""
    next_splinter, next_rest = 0, n_splinter
    for i in members:
        if state.in_splinter[i]:
            state.order_buffer[next_splinter] = i
            next_splinter += 1
            state.cluster_sums[i] = state.splinter_sums[i]
        else:
            state.order_buffer[next_rest] = i
            next_rest += 1
            state.cluster_sums[i] -= state.splinter_sums[i]
            state.cluster_starts[i] = start + n_splinter
        state.splinter_sums[i] = 0
        state.in_splinter[i] = False
    for k in range(len(members)):
        members[k] = state.order_buffer[k]
    state.cluster_stops[start + n_splinter] = state.cluster_stops[start]
    state.cluster_stops[start] = start + n_splinter


@kernel
def _diana_steps(
    matrix: CondensedMatrix,
    state: _DianaState,
    splits: Merges,
    n_splits: int,
    start: int,
    n_splinter: int,
) -> tuple[int, int, int]:
    """Continue DIANA for WORK_PER_CALL, and write each split to `splits` as a merge.

    It takes and returns the number of splits so far, the start of the cluster that is being split,
    and the size of its splinter group.
    """
    work = 0
    while n_splits < len(splits.heights) and work < WORK_PER_CALL:
        members = state.order[start : state.cluster_stops[start]]
        work += WORK_PER_DISTANCE * len(members)
        if len(members) == 1:
            start += 1
            continue
        if n_splinter == 0:
            stale, diameter = _find_stale_sample(state, members)
            if stale != NO_SAMPLE:
                _read_distances(matrix, stale, members, state.distances)
                _recompute_statistics(state, stale, members)
                continue
            splits.heights[n_splits] = diameter
        i = _next_to_splinter(state, members, n_splinter)
        if i != NO_SAMPLE:
            _read_distances(matrix, i, members, state.distances)
            for k in range(len(members)):
                state.splinter_sums[members[k]] += state.distances[k]
            state.in_splinter[i] = True
            n_splinter += 1
        else:
            _partition_cluster(state, members, start, n_splinter)
            splits.pairs[n_splits, 0], splits.pairs[n_splits, 1] = members[0], members[n_splinter]
            n_splits += 1
            n_splinter = 0
    return n_splits, start, n_splinter


def diana(space: Space, verbose: int = 0) -> Floats:
    """Return the linkage matrix of DIANA, in which each split is written as a merge."""
    n = space.n_rows
    matrix = condensed_matrix(space, MEMORY_ADVICE, verbose)
    state = _DianaState(
        order=np.arange(n),
        cluster_stops=np.full(n, n),
        cluster_starts=np.zeros(n, np.int64),
        cluster_sums=np.zeros(n),
        splinter_sums=np.zeros(n),
        in_splinter=np.zeros(n, bool),
        farthest=np.full(n, NO_SAMPLE),
        max_distances=np.full(n, np.inf),
        distances=np.zeros(n),
        order_buffer=np.zeros(n, np.int64),
    )
    splits = empty_merges(n - 1)
    n_splits = start = n_splinter = 0
    with progress("splits", n - 1, verbose, "split") as advance:
        while n_splits < n - 1:
            check_interrupt()
            n_before = n_splits
            n_splits, start, n_splinter = _diana_steps(
                matrix, state, splits, n_splits, start, n_splinter
            )
            advance(n_splits - n_before)
    merges = Merges(splits.pairs[::-1], splits.heights[::-1])
    return linkage_matrix(merges.sorted_by_height(), n)
