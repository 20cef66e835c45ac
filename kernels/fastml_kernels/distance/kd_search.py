"""Exact neighbour search in a KD-tree, by depth-first branch and bound.

The children of a node are visited in the order of the distances to their bounding boxes. A child
is pruned if its box is beyond the query's threshold: the radius, or the k-th distance so far.
"""

from typing import Any

import numpy as np

from fastml_kernels.distance.bit_masks import without_lowest_bit
from fastml_kernels.distance.collectors import collect_pairs, empty_heaps, heaps_as_lists
from fastml_kernels.distance.kd_order import kd_order
from fastml_kernels.distance.kd_tree import (
    FAN_OUT,
    LEAF_SIZE,
    KDTree,
    box_rdists,
    build_kd_tree,
    leaf_rdists,
)
from fastml_kernels.distance.metrics import Metric, rdist_thresholds, rdist_to_distance
from fastml_kernels.distance.neighbour_lists import NeighbourLists, group_by_key, sort_by_distance
from fastml_kernels.distance.search import Index, Neighbours
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import bits, lane_min, lane_numbers, load, lowest_bit, store, where
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, thread_count

# For a tree of this many values or more, which the cache cannot hold, the queries are sorted so
# that consecutive ones visit the same leaves.
MIN_VALUES_TO_SORT_QUERIES = 2**18
# Queries are sorted only into groups of this size. Finer sorting costs more than it saves.
QUERY_GROUP_SIZE = 512


def new_search_stack(tree: KDTree) -> Floats:
    """Return the workspace of `search_one_query`.

    Each level's row holds the reduced distances to the unvisited children of its current node. The
    last row holds those to the points of a leaf.
    """
    return aligned_empty((len(tree.level_starts) + 1, LEAF_SIZE), np.float64)


@inline
def _search_leaf(
    metric: Any, tree: KDTree, leaf: int, query: Floats, q: int, collector: Any, buffer: Floats
) -> None:
    """Push the leaf's points that are within the threshold, which each push may tighten."""
    rdists = leaf_rdists(metric, tree, leaf, query)
    store(buffer, 0, rdists)
    candidates = bits(rdists <= collector.thresholds[q])
    while candidates:
        lane = lowest_bit(candidates)
        collector.push(q, tree.indices[leaf, lane], buffer[lane])
        candidates = without_lowest_bit(candidates) & bits(rdists <= collector.thresholds[q])


@inline
def search_one_query(
    metric: Any, tree: KDTree, query: Floats, q: int, collector: Any, stack: Floats
) -> int:
    """Push the neighbours of query number q to the collector, and return the multiply-adds."""
    n_levels = len(tree.level_starts)
    level, number = 0, 0  # the current node, as its level and its number within that level
    n_leaves_visited = 1
    unvisited = box_rdists(metric, tree, 0, query)  # infinity for a child that has been visited
    while level >= 0:
        min_rdist = lane_min(unvisited)
        if min_rdist > collector.thresholds[q]:  # prune the other children, and backtrack
            level, number = level - 1, number // FAN_OUT
            unvisited = load(stack, (max(level, 0), 0), FAN_OUT)
            continue
        child = lowest_bit(bits(unvisited == min_rdist))
        unvisited = where(lane_numbers(unvisited) == child, np.inf, unvisited)
        min_index = tree.min_indices[tree.level_starts[level] + number, child]
        if not collector.may_accept(q, min_index, min_rdist):
            continue
        if level == n_levels - 1:
            leaf = FAN_OUT * number + child
            _search_leaf(metric, tree, leaf, query, q, collector, stack[n_levels])
            n_leaves_visited += 1
        else:
            store(stack, (level, 0), unvisited)
            level, number = level + 1, FAN_OUT * number + child
            unvisited = box_rdists(metric, tree, tree.level_starts[level] + number, query)
    return n_leaves_visited * LEAF_SIZE * (8 + len(query))


@kernel
def search_kd_tree(
    metric: Any, tree: KDTree, queries: Floats, first: int, collector: Any, stack: Floats
) -> int:
    """Push the neighbours of the queries from `first` on, by branch and bound.

    `queries` is (n_queries, n_features). It returns the next query after WORK_PER_CALL.
    """
    work = 0
    for q in range(first, len(queries)):
        if work > WORK_PER_CALL:
            return q
        work += search_one_query(metric, tree, queries[q], q, collector, stack)
    return len(queries)


class TreeIndex(Index):
    """Dense reference points in a KD-tree, for any metric but the cosine."""

    max_batch_size = 2**13

    def __init__(self, metric: Metric, X: Floats, n_jobs: int | None = None) -> None:
        self._metric = metric
        self._tree = build_kd_tree(X, thread_count(n_jobs, 500 * X.size))
        self.n_references = len(X)
        # A search visits exponentially more leaves as the dimension grows, up to all of them.
        self.work_per_query = min(X.size, 2000 * 1.5 ** min(X.shape[1], 64))

    def _search(self, queries: Floats, collector: Any) -> None:
        queries = frozen(queries, np.float64)
        stack = new_search_stack(self._tree)
        n_done = 0
        while n_done < len(queries):
            check_interrupt()
            n_done = search_kd_tree(self._metric, self._tree, queries, n_done, collector, stack)

    def query_order(self, queries: Floats, n_threads: int) -> Ints | None:
        is_small_tree = self._tree.leaves.size < MIN_VALUES_TO_SORT_QUERIES
        if is_small_tree or len(queries) < 8 * QUERY_GROUP_SIZE:
            return None
        return kd_order(queries, QUERY_GROUP_SIZE, n_threads)[-1].astype(np.int64)

    def nearest(self, queries: Floats, k: int) -> Neighbours:
        heaps = empty_heaps(len(queries), k)
        self._search(queries, heaps)
        sort_by_distance(heaps_as_lists(heaps))
        return Neighbours(rdist_to_distance(self._metric, heaps.rdists), heaps.indices)

    def within_radius(self, queries: Floats, radii: Floats, capacity: int) -> NeighbourLists:
        thresholds = rdist_thresholds(self._metric, radii)
        pairs = collect_pairs(thresholds, lambda found: self._search(queries, found), capacity)
        distances = rdist_to_distance(self._metric, pairs.rdists)
        lists = group_by_key(pairs.queries, pairs.indices, distances, len(queries))
        return lists.within_radii(radii)
