"""Ward's linkage from centroids and sizes alone, in linear memory.

A merge's height is the root of twice its cost. Two clusters that are each other's nearest merge
sooner or later, so they may merge now. With many columns, tiles find all such pairs in each round.
With few, or when rounds stop paying, the nearest-neighbour chain finds one pair at a time in a
KD-tree.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.dendrogram import Merges, room_for_merges
from fastml_kernels.cluster.hierarchy.ward_cost import WardCost, WardTiles
from fastml_kernels.distance.choice import suits_tree
from fastml_kernels.distance.collectors import KNearest, k_nearest
from fastml_kernels.distance.kd_tree import (
    LEAF,
    Tree,
    build,
    lifetime,
    places_of,
    refit,
    search_one,
    search_scratch,
    widest_columns,
)
from fastml_kernels.distance.search import nearest
from fastml_kernels.runtime.arrays import Floats, Ints, measured_from_range
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count

# A merge by the chain costs about as much as this many queries in tiles, and a round has the
# overhead of this many.
QUERIES_PER_MERGE, QUERIES_PER_ROUND = 60, 128
# With fewer multiply-adds than this between all the clusters, the chain is done sooner.
LEAST_WORK = 2**25
LARGEST = np.finfo(np.float64).max


class _Clusters(NamedTuple):
    centres: Floats  # with 1 / size as a last column
    sizes: Floats  # zero for a cluster that has been absorbed
    rows: Ints  # one row of each
    floors: Floats  # the cost at which each was made

    def live(self) -> "_Clusters":
        return _Clusters(*(array[self.sizes > 0] for array in self))


class _Chain(NamedTuple):
    clusters: Ints
    costs: Floats  # from each cluster to the one before it
    places: Ints  # where each cluster is in the tree
    found: KNearest
    scratch: Floats


@inline
def _merge(clusters: _Clusters, tree: Tree, places: Ints, kept: int, absorbed: int) -> None:
    centre, other, sizes = clusters.centres[kept], clusters.centres[absorbed], clusters.sizes
    share = sizes[absorbed] / (sizes[kept] + sizes[absorbed])
    sizes[kept], sizes[absorbed] = sizes[kept] + sizes[absorbed], 0
    for j in range(len(centre) - 1):
        centre[j] += share * (other[j] - centre[j])
    centre[-1] = 1 / sizes[kept]
    here, there = places[kept], places[absorbed]
    for j in range(len(centre)):
        tree.leaves[here // LEAF, j, here % LEAF] = centre[j]
        tree.leaves[there // LEAF, j, there % LEAF] = np.nan
    refit(tree, here // LEAF)
    if there // LEAF != here // LEAF:
        refit(tree, there // LEAF)


@kernel
def _follow_chain(
    clusters: _Clusters, tree: Tree, chain: _Chain, merges: Merges, place: tuple[int, int, int]
) -> tuple[int, int, int]:
    """Take some steps. `place` is the merges made, the chain's length and the lowest cluster."""
    (made, length, start), found, work = place, chain.found, 0
    metric = WardCost(clusters.centres.shape[1] - 1, 1.0)
    while made < len(merges.heights) and work < WORK_PER_CALL:
        if length == 0:
            while clusters.sizes[start] == 0:
                start += 1
            chain.clusters[0], chain.costs[0], length = start, LARGEST, 1
        tip, cost = chain.clusters[length - 1], chain.costs[length - 1]
        # The chain's clusters hide from the search, and the one before the tip wins any tie.
        tree.leaves[chain.places[tip] // LEAF, -1, chain.places[tip] % LEAF] = np.nan
        found.limits[0], found.totals[0, 0], found.rows[0, 0] = cost, cost, -1
        clusters.centres[tip, -1] = clusters.sizes[tip]
        work += search_one(metric, tree, clusters.centres[tip], 0, found, chain.scratch)
        clusters.centres[tip, -1] = 1 / clusters.sizes[tip]
        if found.rows[0, 0] >= 0:
            chain.clusters[length], chain.costs[length] = found.rows[0, 0], found.totals[0, 0]
            length += 1
            continue
        back = chain.clusters[length - 2]
        cost = max(cost, clusters.floors[tip], clusters.floors[back])
        merges.pairs[made, 0], merges.pairs[made, 1] = clusters.rows[tip], clusters.rows[back]
        merges.heights[made] = clusters.floors[max(tip, back)] = cost
        _merge(clusters, tree, chain.places, max(tip, back), min(tip, back))
        made, length = made + 1, length - 2
    return made, length, start


def _by_chain(clusters: _Clusters, n_jobs: int | None, advance: Advance) -> Merges:
    """Merge clusters until their tree is due to be built anew."""
    n = len(clusters.sizes)
    n_threads = thread_count(n_jobs, 500 * clusters.centres.size)
    tree = build(clusters.centres, n_threads, widest_columns(clusters.centres[:, :-1]))
    places = places_of(tree, n)
    chain = _Chain(
        np.empty(n, np.int64), np.empty(n), places, k_nearest(1, 1), search_scratch(tree)
    )
    n_merges = min(n - 1, lifetime(n))
    merges, place = room_for_merges(n_merges + 1), (0, 0, 0)
    while (made := place[0]) < n_merges:
        check_interrupt()
        place = _follow_chain(clusters, tree, chain, merges, place)
        advance(place[0] - made)
    return merges


def _nearest_others(clusters: _Clusters, asking: Ints, n_jobs: int | None) -> tuple[Ints, Floats]:
    index, others, costs = WardTiles(clusters.centres), np.empty_like(asking), np.empty(len(asking))
    for cut in spans(len(asking), max(512, 2**20 / clusters.centres.shape[1])):
        queries = clusters.centres[asking[cut]]
        queries[:, -1] = clusters.sizes[asking[cut]]
        found = nearest(index, queries, 2, n_jobs)
        picks = np.arange(len(queries)), (found.rows[:, 0] == asking[cut]).astype(int)
        others[cut], costs[cut] = found.rows[picks], found.distances[picks]
    return others, costs


def _merge_pairs(clusters: _Clusters, others: Ints, costs: Floats) -> Merges:
    """Merge the clusters that are each other's nearest, and any copies of them, into the lower."""
    centres, sizes, rows, floors = clusters
    numbers = np.arange(len(sizes))
    is_mutual = others[others] == numbers
    is_kept = is_mutual & (numbers < others)
    absorbed = np.flatnonzero(is_kept[others] & (is_mutual | (costs == 0)))
    kept = others[absorbed]
    heights = np.maximum(costs[absorbed], np.maximum(floors[absorbed], floors[kept]))
    np.maximum.at(floors, kept, heights)
    np.add.at(sizes, kept, sizes[absorbed])
    centres[kept] += (sizes[absorbed] / sizes[kept])[:, None] * (centres[absorbed] - centres[kept])
    centres[kept, -1], sizes[absorbed] = 1 / sizes[kept], 0
    return Merges(np.stack([rows[kept], rows[absorbed]], axis=1), heights)


def ward_merges(X: Floats, n_jobs: int | None = None, verbose: int = 0) -> Merges:
    """Return the merges, lowest first."""
    n = len(X)
    clusters = _Clusters(measured_from_range(X, 1), np.ones(n), np.arange(n), np.zeros(n))
    others, costs, stale = np.empty(n, np.int64), np.empty(n), np.arange(n)
    credit, parts = 0 if suits_tree(X) else 2 * n, []
    with progress("merges", n - 1, verbose, "merge") as advance:
        while (
            credit > 0
            and len(stale)
            and len(others) > 1
            and len(others) * clusters.centres.size > LEAST_WORK
        ):
            others[stale], costs[stale] = _nearest_others(clusters, stale, n_jobs)
            before = clusters.sizes.copy()
            parts.append(_merge_pairs(clusters, others, costs))
            advance(n_merged := len(parts[-1].heights))
            credit += QUERIES_PER_MERGE * n_merged - len(stale) - QUERIES_PER_ROUND
            # A cluster's nearest stands for as long as neither of the two changes.
            changed, live = clusters.sizes != before, clusters.sizes > 0
            stale = np.flatnonzero((changed | changed[others])[live])
            others = (live.cumsum() - 1)[others[live]]
            costs = costs[live]
            clusters = clusters.live()
        while len(clusters.sizes) > 1:
            parts.append(_by_chain(clusters, n_jobs, advance))
            clusters = clusters.live()
    pairs, costs = map(np.concatenate, zip(*parts, strict=True))
    return Merges(pairs, np.sqrt(2 * costs)).by_height()
