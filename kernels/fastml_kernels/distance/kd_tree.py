"""Exact search in few dimensions, by a KD-tree that is walked a vector at a time.

A leaf holds `LEAF` rows column by column. Three levels of splits make one node, which holds the
bounding boxes of its `FAN` children column by column. So one vector of totals measures a whole
leaf, or all the children of a node.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.collectors import (
    NO_ROW,
    Lists,
    as_lists,
    collect_within,
    grouped,
    k_nearest,
    sort_lists,
)
from fastml_kernels.distance.kd_order import kd_order
from fastml_kernels.distance.metrics import Metric, to_distances
from fastml_kernels.distance.search import Index, Neighbours, inside, total_limits
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    bits,
    lane_min,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, checkpoint, thread_count

LEAF, FAN = 32, 8
# Queries are sorted, so that consecutive ones find the same leaves in cache, once the tree has
# more values than this. Runs of `SORTED_RUN` queries are near enough as they are.
CACHED_VALUES, SORTED_RUN = 2**18, 512


class Tree(NamedTuple):
    """Level 0 is the root. Child c of a level's node i is node FAN·i + c of the next, or a leaf."""

    leaves: Floats  # (n_leaves, n_columns, LEAF); padding is infinitely far
    rows: Ints  # (n_leaves, LEAF)
    boxes: Floats  # (n_nodes, n_columns, 2, FAN): lowest and highest values
    first_rows: Ints  # (n_nodes, FAN): the lowest row in each child, to prune among ties
    level_starts: Ints


def _in_groups(array: Any, size: int, padding: Any) -> Any:
    """Reshape the last axis to (n_groups, size)."""
    padded = np.full((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % size), padding)
    padded[..., : array.shape[-1]] = array
    return padded.reshape(*array.shape[:-1], -1, size)


def build(X: Floats, n_threads: int) -> Tree:
    """Return the tree of these rows."""
    order, columns = kd_order(X, LEAF, n_threads)
    low, high, first, size = columns, columns, order, LEAF
    boxes: list[Floats] = []
    first_rows: list[Ints] = []
    while not boxes or len(first) > FAN:
        cuts = np.arange(0, len(first), size)
        low, high = np.minimum.reduceat(low, cuts, axis=1), np.maximum.reduceat(high, cuts, axis=1)
        first, size = np.minimum.reduceat(first, cuts), FAN
        boxes.insert(0, _in_groups(np.stack([low, high]), FAN, np.inf).transpose(2, 1, 0, 3))
        first_rows.insert(0, _in_groups(first, FAN, NO_ROW))
    level_starts = np.cumsum([0] + [len(level) for level in boxes])
    leaves = aligned_empty((-(-len(X) // LEAF), len(columns), LEAF), np.float64)
    leaves[:] = _in_groups(columns, LEAF, np.inf).transpose(1, 0, 2)
    nodes = aligned_empty((level_starts[-1], len(columns), 2, FAN), np.float64)
    np.concatenate(boxes, out=nodes)
    rows = _in_groups(order, LEAF, NO_ROW)
    return Tree(leaves, rows, nodes, np.concatenate(first_rows), level_starts[:-1])


@inline
def _box_totals(metric: Any, tree: Tree, node: int, query: Floats) -> Any:
    """Return the total from the query to the nearest point of each child's box."""
    total = zeros(tree.boxes, FAN)
    for j in range(len(query)):
        x = load(query, j, 1)
        low, high = load(tree.boxes, (node, j, 0, 0), FAN), load(tree.boxes, (node, j, 1, 0), FAN)
        total = metric.step(total, x, minimum(maximum(x, low), high), j)
    return minimum(total, np.inf)  # padding may have made NaN


@inline
def _offer_leaf(
    metric: Any, tree: Tree, leaf: int, query: Floats, q: int, collector: Any, totals: Floats
) -> None:
    total = zeros(tree.leaves, LEAF)
    for j in range(len(query)):
        total = metric.step(total, load(query, j, 1), load(tree.leaves, (leaf, j, 0), LEAF), j)
    store(totals, 0, total)
    waiting = bits(total <= collector.limits[q])
    while waiting:
        lane = lowest_bit(waiting)
        collector.offer(q, tree.rows[leaf, lane], totals[lane])
        waiting &= (waiting - 1) & bits(total <= collector.limits[q])


@kernel
def search(
    metric: Any, tree: Tree, queries: Floats, first: int, collector: Any, scratch: Floats
) -> int:
    """Offer the collector the rows near each query from `first` on, the nearest boxes first.

    Line l of `scratch` holds the totals to the unvisited children of the open node at level l.
    Returns the next query when it has done enough work for one call.
    """
    depth, leaves_left = len(tree.level_starts), WORK_PER_CALL // (LEAF * (8 + queries.shape[1]))
    for q in range(first, len(queries)):
        if leaves_left < 0:
            return q
        query = queries[q]
        level, node = 0, 0
        waiting = _box_totals(metric, tree, 0, query)
        while level >= 0:
            least = lane_min(waiting)
            if least > collector.limits[q]:
                level, node = level - 1, node // FAN
                waiting = load(scratch, (max(level, 0), 0), FAN)
                continue
            child = lowest_bit(bits(waiting == least))
            waiting = where(lane_numbers(waiting) == child, np.inf, waiting)
            first_row = tree.first_rows[tree.level_starts[level] + node, child]
            if not collector.wants(q, first_row, least):
                continue
            if level == depth - 1:
                _offer_leaf(metric, tree, FAN * node + child, query, q, collector, scratch[depth])
                leaves_left -= 1
            else:
                store(scratch, (level, 0), waiting)
                level, node = level + 1, FAN * node + child
                waiting = _box_totals(metric, tree, tree.level_starts[level] + node, query)
    return len(queries)


class TreeIndex(Index):
    """Dense rows, searched by a KD-tree. The metric is any but cosine."""

    batch = 2**13

    def __init__(self, metric: Metric, X: Floats, n_jobs: int | None = None) -> None:
        self._metric, self.n_rows = metric, len(X)
        self._tree = build(X, thread_count(n_jobs, 500 * X.size))
        self.work = min(X.size, 2000 * 1.5 ** min(X.shape[1], 64))

    def _offer(self, queries: Floats, collector: Any) -> None:
        queries = frozen(queries, np.float64)
        scratch = aligned_empty((len(self._tree.level_starts) + 1, LEAF), np.float64)
        done = 0
        while done < len(queries):
            checkpoint()
            done = search(self._metric, self._tree, queries, done, collector, scratch)

    def order(self, queries: Floats, n_threads: int) -> Ints | None:
        if self._tree.leaves.size < CACHED_VALUES or len(queries) < 8 * SORTED_RUN:
            return None
        return kd_order(queries, SORTED_RUN, n_threads)[0]

    def nearest(self, queries: Floats, k: int) -> Neighbours:
        found = k_nearest(len(queries), k)
        self._offer(queries, found)
        sort_lists(as_lists(found))
        return Neighbours(to_distances(self._metric, found.totals), found.rows)

    def within(self, queries: Floats, radii: Floats, expected: int) -> Lists:
        limits = total_limits(self._metric.power, radii)
        found = collect_within(limits, lambda collector: self._offer(queries, collector), expected)
        distances = to_distances(self._metric, found.totals)
        return inside(grouped(found.queries, found.rows, distances, len(queries)), radii)
