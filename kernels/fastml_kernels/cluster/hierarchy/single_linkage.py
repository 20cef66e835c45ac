"""Single linkage, whose merges are the edges of a minimum spanning tree (MST), by Prim's algorithm.

Each point outside the MST keeps its distance to it, and the nearest is added next: the lowest among
equals. Its merge is recorded with the point that was added just before it. Once the merges are
sorted by height, that point is in the right cluster. A KD-tree skips the leaves whose points the
newest vertex cannot bring any nearer.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.dendrogram import Merges, empty_merges
from fastml_kernels.distance.bit_masks import without_lowest_bit
from fastml_kernels.distance.collectors import NO_INDEX
from fastml_kernels.distance.kd_tree import (
    FAN_OUT,
    LEAF_SIZE,
    KDTree,
    box_rdists,
    build_kd_tree,
    leaf_rdists,
    positions_in_tree,
    removals_before_rebuild,
    widest_features,
)
from fastml_kernels.distance.metrics import rdist_to_distance
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.simd import (
    bits,
    count_bits,
    full_like,
    lane_max,
    lane_min,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt


class _PrimState(NamedTuple):
    """The reduced distances to the MST of the points outside it, by the leaves of their KD-tree."""

    rdists: Floats  # (n_leaves, LEAF_SIZE); NaN for padding, and for a point that has been added
    leaf_max: Floats
    leaf_min: Floats
    leaf_argmin: Floats  # a point's index, as a float so that comparisons of `leaf_min` select it
    positions: Ints  # of the points in the KD-tree
    newest_vertex: Floats  # the features of the point that was added last


@subroutine
def _summarise_leaf(tree: KDTree, state: _PrimState, leaf: int) -> None:
    """Update the leaf's largest and smallest distance to the MST, and its nearest point."""
    rdists = load(state.rdists, (leaf, 0), LEAF_SIZE)
    smallest = lane_min(minimum(rdists, np.inf))  # `minimum` and `maximum` replace NaN
    state.leaf_min[leaf] = smallest
    state.leaf_max[leaf] = lane_max(maximum(rdists, -np.inf))
    ties = bits(rdists == smallest)
    argmin = NO_INDEX
    while ties:
        argmin = min(argmin, tree.indices[leaf, lowest_bit(ties)])
        ties = without_lowest_bit(ties)
    state.leaf_argmin[leaf] = argmin


@inline
def _nearest_to_mst(state: _PrimState) -> tuple[float, int]:
    """Return the smallest reduced distance to the MST, and the lowest point that has it."""
    minima = load(state.leaf_min, 0, FAN_OUT)
    for first in range(FAN_OUT, len(state.leaf_min), FAN_OUT):
        minima = minimum(load(state.leaf_min, first, FAN_OUT), minima)
    smallest = lane_min(minima)
    indices = full_like(minima, np.inf)
    for first in range(0, len(state.leaf_min), FAN_OUT):
        is_tie = load(state.leaf_min, first, FAN_OUT) == smallest
        if bits(is_tie):
            indices = minimum(
                where(is_tie, load(state.leaf_argmin, first, FAN_OUT), np.inf), indices
            )
    return smallest, int(lane_min(indices))


@kernel
def _prim_steps(
    metric: Any, tree: KDTree, state: _PrimState, added: Ints, heights: Floats, n_added: int
) -> int:
    """Continue Prim's algorithm for WORK_PER_CALL, and return how many points have been added.

    A step sets rdist[i] = min(rdist[i], rdist(newest vertex, i)), and adds the argmin. It writes
    that point to `added[n_added]`, and its reduced distance to `heights[n_added]`.
    """
    n_leaves = len(tree.leaves)
    newest = state.newest_vertex
    work = 0
    if n_added == 0:
        for leaf in range(n_leaves):
            _summarise_leaf(tree, state, leaf)
    while n_added < len(added) and work < WORK_PER_CALL:
        for first in range(0, n_leaves, FAN_OUT):
            lower_bounds = box_rdists(
                metric, tree, tree.level_starts[-1] + first // FAN_OUT, newest
            )
            may_improve = bits(lower_bounds < load(state.leaf_max, first, FAN_OUT))
            work += (FAN_OUT + LEAF_SIZE * count_bits(may_improve)) * (4 + len(newest))
            while may_improve:
                leaf = first + lowest_bit(may_improve)
                may_improve = without_lowest_bit(may_improve)
                new = leaf_rdists(metric, tree, leaf, newest)
                old = load(state.rdists, (leaf, 0), LEAF_SIZE)
                if bits(new < old):
                    store(state.rdists, (leaf, 0), minimum(new, old))
                    _summarise_leaf(tree, state, leaf)
        heights[n_added], added[n_added] = _nearest_to_mst(state)
        leaf, lane = divmod(state.positions[added[n_added]], LEAF_SIZE)
        for j in range(len(newest)):
            newest[j] = tree.leaves[leaf, j, lane]
        state.rdists[leaf, lane] = np.nan
        _summarise_leaf(tree, state, leaf)
        n_added += 1
    return n_added


def _new_prim_state(tree: KDTree, rdists: Floats, newest_vertex: Floats) -> _PrimState:
    positions = positions_in_tree(tree, len(rdists))
    by_position = np.full(tree.indices.size, np.nan)
    by_position[positions] = rdists
    n_padded_leaves = round_up(len(tree.leaves), FAN_OUT)
    return _PrimState(
        rdists=by_position.reshape(-1, LEAF_SIZE),
        leaf_max=np.full(n_padded_leaves, -np.inf),
        leaf_min=np.full(n_padded_leaves, np.inf),
        leaf_argmin=np.full(n_padded_leaves, np.inf),
        positions=positions,
        newest_vertex=newest_vertex,
    )


def _prim_with_kd_tree(space: Space, merges: Merges, advance: Advance) -> None:
    """Write the merges, with a KD-tree of the outside points that is rebuilt as they dwindle."""
    assert space.metric
    X = space.prepared_points()
    newest_vertex = X[0].astype(float)
    outside = np.arange(1, len(X))
    rdists = np.full(len(outside), np.inf)
    n_merges = 0
    while len(outside):
        tree = build_kd_tree(X[outside], space.threads(100 * len(outside)), widest_features(X))
        state = _new_prim_state(tree, rdists, newest_vertex)
        added = np.empty(removals_before_rebuild(len(outside)), np.int64)
        n_added = 0
        while n_added < len(added):
            check_interrupt()
            n_before = n_added
            n_added = _prim_steps(
                space.metric, tree, state, added, merges.heights[n_merges:], n_added
            )
            advance(n_added - n_before)
        merges.pairs[n_merges : n_merges + n_added, 1] = outside[added]
        n_merges += n_added
        outside = np.delete(outside, added)
        rdists = np.delete(state.rdists.reshape(-1)[state.positions], added)
        del tree  # before the next is built, so that only one is ever in memory
    merges.pairs[:, 0] = np.r_[0, merges.pairs[:-1, 1]]
    rdist_to_distance(space.metric, merges.heights)


def _prim_by_brute_force(space: Space, merges: Merges, advance: Advance) -> None:
    """Write the merges, from one row of the distance matrix at a time."""
    newest = 0
    outside = np.arange(1, space.n_rows)
    distances = np.full(len(outside), np.inf)
    for m in range(space.n_rows - 1):
        distances = np.minimum(distances, space.between(np.array([newest]), outside)[0])
        nearest = distances.argmin()
        merges.pairs[m] = newest, outside[nearest]
        merges.heights[m] = distances[nearest]
        newest = outside[nearest]
        outside, distances = np.delete(outside, nearest), np.delete(distances, nearest)
        advance(1)


def single_linkage(space: Space, verbose: int = 0) -> Merges:
    """Return the merges of single linkage, lowest first."""
    merges = empty_merges(space.n_rows - 1)
    with progress("merges", space.n_rows - 1, verbose, "merge") as advance:
        if space.metric:
            _prim_with_kd_tree(space, merges, advance)
        else:
            _prim_by_brute_force(space, merges, advance)
    return merges.sorted_by_height()
