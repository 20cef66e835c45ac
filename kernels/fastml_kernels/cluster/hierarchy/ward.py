"""Ward's linkage from centroids and sizes alone, in linear memory.

The *cost* of a merge is the inertia that it adds (`ward_cost.py`), and its height is √(2·cost).
Ward's linkage is reducible, so two clusters that are *reciprocal nearest neighbours* merge sooner
or later, and may as well merge at once. With many features, brute force finds all such pairs in
each round. With few, or once the rounds stop paying, the nearest-neighbour chain algorithm finds
one pair at a time in a KD-tree.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.dendrogram import Merges, empty_merges
from fastml_kernels.cluster.hierarchy.ward_cost import SIZE_FEATURE, WardCost
from fastml_kernels.cluster.hierarchy.ward_search import WardSearch
from fastml_kernels.distance.choice import suits_tree
from fastml_kernels.distance.collectors import NeighbourHeaps, empty_heaps
from fastml_kernels.distance.kd_search import new_search_stack, search_one_query
from fastml_kernels.distance.kd_tree import (
    LEAF_SIZE,
    KDTree,
    build_kd_tree,
    positions_in_tree,
    refit_boxes,
    removals_before_rebuild,
    widest_features,
)
from fastml_kernels.runtime.arrays import Floats, Ints, measured_from_range
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, thread_count

# In brute-force queries: the time of one merge by the chain, and the overhead of one round. Rounds
# go on while they have saved more than they have spent.
QUERIES_PER_CHAIN_MERGE = 60
QUERIES_PER_ROUND = 128
# With fewer multiply-adds than this between all the clusters, the chain is done sooner.
MIN_ROUND_WORK = 2**22
MAX_COST = np.finfo(np.float64).max
# This index wins every tie, so it stands for the chain's previous cluster in a search.
PREVIOUS_CLUSTER = -1
# The nearest neighbour of a cluster that must be searched for again.
UNKNOWN = -1


class _WardClusters(NamedTuple):
    points: Floats  # each centroid, and then 1 / size as its SIZE_FEATURE
    sizes: Floats  # zero for a cluster that has been merged away
    samples: Ints  # one sample of each, to name it in a merge
    costs: Floats  # of the merge that made each

    def active(self) -> "_WardClusters":
        """Return the clusters that have not been merged away."""
        active = np.flatnonzero(self.sizes > 0)
        return _WardClusters(*(array.take(active, axis=0) for array in self))


class _WardChain(NamedTuple):
    clusters: Ints  # a stack, in which each cluster is the nearest neighbour of the one before
    costs: Floats  # of merging each of those with the one before
    positions: Ints  # of all the clusters in the KD-tree
    nearest: NeighbourHeaps  # for one query and one neighbour
    search_stack: Floats


@inline
def _record_merge(
    clusters: _WardClusters, a: int, b: int, cost: float, merges: Merges, number: int
) -> None:
    """Write a merge. Rounding must not put it below its children, so they bound its cost."""
    cost = max(cost, clusters.costs[a], clusters.costs[b])
    merges.pairs[number, 0], merges.pairs[number, 1] = clusters.samples[a], clusters.samples[b]
    merges.heights[number] = clusters.costs[a] = clusters.costs[b] = cost


@inline
def _merge_clusters(clusters: _WardClusters, kept: int, removed: int) -> None:
    """Merge one cluster into another, whose centroid becomes their weighted mean."""
    point, other = clusters.points[kept], clusters.points[removed]
    sizes = clusters.sizes
    fraction = sizes[removed] / (sizes[kept] + sizes[removed])
    sizes[kept] += sizes[removed]
    sizes[removed] = 0
    for j in range(len(point) - 1):
        point[j] += fraction * (other[j] - point[j])
    point[SIZE_FEATURE] = 1 / sizes[kept]


@inline
def _merge_in_tree(
    clusters: _WardClusters, tree: KDTree, positions: Ints, kept: int, removed: int
) -> None:
    """Merge one cluster into another, and move their points in the KD-tree to match."""
    _merge_clusters(clusters, kept, removed)
    point = clusters.points[kept]
    kept_leaf, kept_lane = divmod(positions[kept], LEAF_SIZE)
    removed_leaf, removed_lane = divmod(positions[removed], LEAF_SIZE)
    for j in range(len(point)):
        tree.leaves[kept_leaf, j, kept_lane] = point[j]
        tree.leaves[removed_leaf, j, removed_lane] = np.nan
    refit_boxes(tree, kept_leaf)
    if removed_leaf != kept_leaf:
        refit_boxes(tree, removed_leaf)


@kernel
def _ward_chain_steps(
    clusters: _WardClusters,
    tree: KDTree,
    chain: _WardChain,
    merges: Merges,
    n_merges: int,
    chain_length: int,
    first_active: int,
) -> tuple[int, int, int]:
    """Continue the nearest-neighbour chain for WORK_PER_CALL, with searches of the KD-tree.

    It writes merges whose heights are costs. It takes and returns the number of merges so far, the
    chain's length, and a lower bound of the first active cluster.
    """
    metric = WardCost(clusters.points.shape[1] - 1, 1.0)
    found = chain.nearest
    work = 0
    while n_merges < len(merges.heights) and work < WORK_PER_CALL:
        if chain_length == 0:
            while clusters.sizes[first_active] == 0:
                first_active += 1
            chain.clusters[0], chain.costs[0] = first_active, MAX_COST
            chain_length = 1
        tip, cost = chain.clusters[chain_length - 1], chain.costs[chain_length - 1]

        # Search for a cluster that is nearer than the previous one. NaN hides those of the chain.
        leaf, lane = divmod(chain.positions[tip], LEAF_SIZE)
        tree.leaves[leaf, SIZE_FEATURE, lane] = np.nan
        found.thresholds[0] = cost
        found.rdists[0, 0], found.indices[0, 0] = cost, PREVIOUS_CLUSTER
        query = clusters.points[tip]
        query[SIZE_FEATURE] = clusters.sizes[tip]
        work += search_one_query(metric, tree, query, 0, found, chain.search_stack)
        query[SIZE_FEATURE] = 1 / clusters.sizes[tip]
        if found.indices[0, 0] != PREVIOUS_CLUSTER:
            chain.clusters[chain_length] = found.indices[0, 0]
            chain.costs[chain_length] = found.rdists[0, 0]
            chain_length += 1
            continue

        # The last two are each other's nearest.
        previous = chain.clusters[chain_length - 2]
        _record_merge(clusters, tip, previous, cost, merges, n_merges)
        _merge_in_tree(clusters, tree, chain.positions, max(tip, previous), min(tip, previous))
        n_merges += 1
        chain_length -= 2
    return n_merges, chain_length, first_active


def _merge_by_chain(clusters: _WardClusters, n_jobs: int | None, advance: Advance) -> Merges:
    """Build a KD-tree of the clusters, and merge them until it is due to be rebuilt."""
    n_clusters = len(clusters.sizes)
    n_threads = thread_count(n_jobs, 500 * clusters.points.size)
    split_features = widest_features(clusters.points[:, :SIZE_FEATURE])
    tree = build_kd_tree(clusters.points, n_threads, split_features)
    chain = _WardChain(
        clusters=np.empty(n_clusters, np.int64),
        costs=np.empty(n_clusters),
        positions=positions_in_tree(tree, n_clusters),
        nearest=empty_heaps(n_queries=1, k=1),
        search_stack=new_search_stack(tree),
    )
    merges = empty_merges(min(n_clusters - 1, removals_before_rebuild(n_clusters)))
    n_merges = chain_length = first_active = 0
    while n_merges < len(merges.heights):
        check_interrupt()
        n_before = n_merges
        n_merges, chain_length, first_active = _ward_chain_steps(
            clusters, tree, chain, merges, n_merges, chain_length, first_active
        )
        advance(n_merges - n_before)
    return merges


@kernel
def _merge_reciprocal_pairs(
    clusters: _WardClusters, neighbours: Ints, costs: Floats, has_changed: Ints, merges: Merges
) -> int:
    """Merge each pair of reciprocal nearest neighbours into its lower cluster, with its duplicates.

    `costs[i]` is that of merging i with `neighbours[i]`. It marks the merged clusters in
    `has_changed`, writes `merges` with costs for heights, and returns their number.
    """
    n_merges = 0
    for removed, kept in enumerate(neighbours):
        partner = neighbours[kept]
        is_pair = neighbours[partner] == kept and kept < partner
        if is_pair and (removed == partner or costs[removed] == 0):
            _record_merge(clusters, kept, removed, costs[removed], merges, n_merges)
            _merge_clusters(clusters, kept, removed)
            has_changed[kept] = has_changed[removed] = True
            n_merges += 1
    return n_merges


@kernel
def _compact(
    clusters: _WardClusters, neighbours: Ints, costs: Floats, has_changed: Ints, new_indices: Ints
) -> None:
    """Move the active clusters to the front of every array, and renumber their neighbours.

    By reducibility, a nearest neighbour stays so until one of the two clusters changes. Then it
    becomes UNKNOWN. `new_indices` is a workspace, (n_clusters,).
    """
    n_active = 0
    for i in range(len(neighbours)):
        new_indices[i] = n_active
        if clusters.sizes[i] > 0:
            n_active += 1
    for i in range(len(neighbours)):
        if clusters.sizes[i] == 0:
            continue
        new, neighbour = new_indices[i], neighbours[i]
        is_stale = has_changed[i] or has_changed[neighbour]
        neighbours[new] = UNKNOWN if is_stale else new_indices[neighbour]
        costs[new] = costs[i]
        clusters.sizes[new] = clusters.sizes[i]
        clusters.samples[new] = clusters.samples[i]
        clusters.costs[new] = clusters.costs[i]
        for j in range(clusters.points.shape[1]):
            clusters.points[new, j] = clusters.points[i, j]


def _merge_by_rounds(
    clusters: _WardClusters, n_jobs: int | None, advance: Advance
) -> tuple[_WardClusters, list[Merges]]:
    """Merge all reciprocal pairs in rounds, while that beats the chain. Return what is left too."""
    n_clusters = len(clusters.sizes)
    neighbours, costs = np.full(n_clusters, UNKNOWN), np.empty(n_clusters)
    search = WardSearch(clusters.points, n_jobs)
    query_budget = 2 * n_clusters
    rounds = []
    while (
        query_budget > 0 and n_clusters > 1 and n_clusters * clusters.points.size > MIN_ROUND_WORK
    ):
        stale = np.flatnonzero(neighbours == UNKNOWN)
        if len(stale) == 0:
            break
        neighbours[stale], costs[stale] = search.nearest_clusters(
            clusters.points, clusters.sizes, stale
        )
        has_changed, merges = np.zeros(n_clusters, bool), empty_merges(n_clusters)
        n_merges = _merge_reciprocal_pairs(clusters, neighbours, costs, has_changed, merges)
        rounds.append(Merges(merges.pairs[:n_merges].copy(), merges.heights[:n_merges].copy()))
        advance(n_merges)
        query_budget += QUERIES_PER_CHAIN_MERGE * n_merges - len(stale) - QUERIES_PER_ROUND
        _compact(clusters, neighbours, costs, has_changed, np.empty(n_clusters, np.int64))
        n_clusters -= n_merges
        clusters = _WardClusters(*(array[:n_clusters] for array in clusters))
        neighbours, costs = neighbours[:n_clusters], costs[:n_clusters]
    return clusters.active(), rounds


def _singletons(X: Floats) -> _WardClusters:
    return _WardClusters(
        points=measured_from_range(X, 1),
        sizes=np.ones(len(X)),
        samples=np.arange(len(X)),
        costs=np.zeros(len(X)),
    )


def ward_linkage(X: Floats, n_jobs: int | None = None, verbose: int = 0) -> Merges:
    """Return the merges of Ward's linkage, lowest first."""
    with progress("merges", len(X) - 1, verbose, "merge") as advance:
        batches: list[Merges] = []
        if len(X) * X.size <= MIN_ROUND_WORK or suits_tree(X):
            clusters = _singletons(X)
        else:
            clusters, batches = _merge_by_rounds(_singletons(X), n_jobs, advance)
        while len(clusters.sizes) > 1:
            batches.append(_merge_by_chain(clusters, n_jobs, advance))
            clusters = clusters.active()
    pairs, costs = map(np.concatenate, zip(*batches, strict=True))
    return Merges(pairs, np.sqrt(2 * costs)).sorted_by_height()
