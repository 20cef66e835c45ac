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
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    Vector,
    bits,
    lane_max,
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
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    check_interrupt,
    parallel_map,
    spans,
    thread_count,
)

LEAF, FAN = 32, 8
# Queries are sorted, so that consecutive ones find the same leaves in cache, once the tree has
# more values than this. Runs of `SORTED_RUN` queries are near enough as they are.
CACHED_VALUES, SORTED_RUN = 2**18, 512
# A tree that loses rows is built anew when this share of them is left, unless they are few.
REBUILD_SHARE, FEW_ROWS = 0.6, 256
# Rows that show how wide the columns are, and columns that a tree has levels enough to split.
SAMPLE_ROWS, SPLIT_COLUMNS = 256, 24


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


def _leaves(X: Floats, keys: Ints | None, n_threads: int) -> tuple[Ints, Floats, Floats, Floats]:
    """Return the order of the rows, the leaves, and each one's lowest and highest values."""
    keys = None if keys is None or len(keys) == X.shape[1] else keys
    order, columns = kd_order(X if keys is None else X[:, keys], LEAF, n_threads)
    leaves = aligned_empty((-(-len(X) // LEAF), X.shape[1], LEAF), np.float64)
    low, high = np.empty((2, X.shape[1], len(leaves)))

    def fill(cut: slice) -> None:
        rows = slice(LEAF * cut.start, LEAF * cut.stop)
        part = columns[:, rows] if keys is None else X[order[rows]].T
        leaves[cut] = _in_groups(part, LEAF, np.inf).transpose(1, 0, 2)
        starts = np.arange(0, part.shape[1], LEAF)
        low[:, cut] = np.minimum.reduceat(part, starts, axis=1)
        high[:, cut] = np.maximum.reduceat(part, starts, axis=1)

    parallel_map(fill, spans(len(leaves), CACHED_VALUES / 4 / leaves[0].size), n_threads)
    return order, leaves, low, high


def widest_columns(X: Floats) -> Ints:
    """Return the only columns that a tree is likely to split."""
    return np.sort(np.argsort(-column_widths(X), kind="stable")[:SPLIT_COLUMNS])


def column_widths(X: Floats) -> Floats:
    """Return mean absolute deviations, which neither overflow nor follow one outlier far."""
    sample = X[:: -(-len(X) // SAMPLE_ROWS)].astype(np.float64)
    return np.abs(sample - np.median(sample, axis=0)).mean(axis=0)


def build(X: Floats, n_threads: int, keys: Ints | None = None) -> Tree:
    """Return the tree of these rows. Only the columns `keys` are split, if they are given."""
    order, leaves, low, high = _leaves(X, keys, n_threads)
    rows = _in_groups(order, LEAF, NO_ROW)
    first = rows.min(axis=1)
    boxes: list[Floats] = []
    first_rows: list[Ints] = []
    while not boxes or len(first) > 1:
        boxes.insert(0, _in_groups(np.stack([low, high]), FAN, np.inf).transpose(2, 1, 0, 3))
        first_rows.insert(0, _in_groups(first, FAN, NO_ROW))
        cuts = np.arange(0, len(first), FAN)
        low, high = np.minimum.reduceat(low, cuts, axis=1), np.maximum.reduceat(high, cuts, axis=1)
        first = np.minimum.reduceat(first, cuts)
    level_starts = np.cumsum([0] + [len(level) for level in boxes])
    nodes = aligned_empty((level_starts[-1], X.shape[1], 2, FAN), np.float64)
    np.concatenate(boxes, out=nodes)
    return Tree(leaves, rows, nodes, np.concatenate(first_rows), level_starts[:-1])


@inline
def _enclose(boxes: Floats, node: int, j: int, child: int, low: Vector, high: Vector) -> None:
    boxes[node, j, 0, child] = lane_min(minimum(low, np.inf))
    boxes[node, j, 1, child] = lane_max(where(high < np.inf, high, -np.inf))


@subroutine
def refit(tree: Tree, leaf: int) -> None:
    """Fit the boxes above a leaf to its changed values. NaN is no value."""
    boxes, level = tree.boxes, len(tree.level_starts) - 1
    node = tree.level_starts[level] + leaf // FAN
    for j in range(boxes.shape[1]):
        values = load(tree.leaves, (leaf, j, 0), LEAF)
        _enclose(boxes, node, j, leaf % FAN, values, values)
    child = leaf // FAN
    while level:
        below, level = node, level - 1
        node = tree.level_starts[level] + child // FAN
        for j in range(boxes.shape[1]):
            low, high = load(boxes, (below, j, 0, 0), FAN), load(boxes, (below, j, 1, 0), FAN)
            _enclose(boxes, node, j, child % FAN, low, high)
        child //= FAN


@inline
def box_totals(metric: Any, tree: Tree, node: int, query: Floats) -> Any:
    """Return the total from the query to the nearest point of each child's box."""
    total = zeros(tree.boxes, FAN)
    for j in range(len(query)):
        x = load(query, j, 1)
        low, high = load(tree.boxes, (node, j, 0, 0), FAN), load(tree.boxes, (node, j, 1, 0), FAN)
        total = metric.step(total, x, minimum(maximum(x, low), high), j)
    return minimum(total, np.inf)  # padding may have made NaN


@inline
def leaf_totals(metric: Any, tree: Tree, leaf: int, query: Floats) -> Any:
    """Return the total from the query to each row of a leaf."""
    total = zeros(tree.leaves, LEAF)
    for j in range(len(query)):
        total = metric.step(total, load(query, j, 1), load(tree.leaves, (leaf, j, 0), LEAF), j)
    return total


@inline
def _offer_leaf(
    metric: Any, tree: Tree, leaf: int, query: Floats, q: int, collector: Any, totals: Floats
) -> None:
    total = leaf_totals(metric, tree, leaf, query)
    store(totals, 0, total)
    waiting = bits(total <= collector.limits[q])
    while waiting:
        lane = lowest_bit(waiting)
        collector.offer(q, tree.rows[leaf, lane], totals[lane])
        waiting &= (waiting - 1) & bits(total <= collector.limits[q])


def places_of(tree: Tree, n_rows: int) -> Ints:
    """Return where each row is: LEAF·leaf + lane."""
    places = np.empty(n_rows, np.int64)
    places[tree.rows.reshape(-1)[:n_rows]] = np.arange(n_rows)
    return places


def lifetime(n_rows: int) -> int:
    """Return how many rows a tree should lose before it is built anew."""
    return n_rows if n_rows <= FEW_ROWS else int(n_rows * (1 - REBUILD_SHARE))


def search_scratch(tree: Tree) -> Floats:
    """Return a line for each level: the totals to the unvisited children of its open node."""
    return aligned_empty((len(tree.level_starts) + 1, LEAF), np.float64)


@inline
def search_one(
    metric: Any, tree: Tree, query: Floats, q: int, collector: Any, scratch: Floats
) -> int:
    """Offer the collector the rows near query q, the nearest boxes first. Return the work done."""
    depth, level, node, n_leaves = len(tree.level_starts), 0, 0, 1
    waiting = box_totals(metric, tree, 0, query)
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
            n_leaves += 1
        else:
            store(scratch, (level, 0), waiting)
            level, node = level + 1, FAN * node + child
            waiting = box_totals(metric, tree, tree.level_starts[level] + node, query)
    return n_leaves * LEAF * (8 + len(query))


@kernel
def search(
    metric: Any, tree: Tree, queries: Floats, first: int, collector: Any, scratch: Floats
) -> int:
    """Search for each query from `first` on. Return the next after enough work for one call."""
    work = 0
    for q in range(first, len(queries)):
        if work > WORK_PER_CALL:
            return q
        work += search_one(metric, tree, queries[q], q, collector, scratch)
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
        scratch, done = search_scratch(self._tree), 0
        while done < len(queries):
            check_interrupt()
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
