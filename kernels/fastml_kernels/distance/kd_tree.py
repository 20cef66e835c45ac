"""A KD-tree with bounding boxes (Friedman, Bentley and Finkel, 1977), laid out for SIMD vectors.

A leaf holds `LEAF_SIZE` points, feature by feature. Three levels of median splits make one node,
which holds the bounding boxes of its `FAN_OUT` children, feature by feature. So one vector holds
the distances from a query to a whole leaf, or to the boxes of all the children of a node.

A point's *lane* is its number within its leaf, and its *position* is LEAF_SIZE·leaf + lane.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.collectors import NO_INDEX
from fastml_kernels.distance.kd_order import kd_order
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, working
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import (
    Vector,
    lane_max,
    lane_min,
    load,
    load_masked,
    maximum,
    minimum,
    store_masked,
    where,
    zeros,
)

LEAF_SIZE = 32
FAN_OUT = 8
LOWER, UPPER = 0, 1  # the two sides of a bounding box, in `KDTree.boxes`
NOT_IN_TABLE = -1
# The leaves that a thread takes at a time in a quick pass. More outweigh claiming them.
LEAVES_PER_TASK = 128
# A tree that loses points is rebuilt when this fraction of them is left, unless they are few.
# A higher fraction keeps searches faster, and spends more time on building.
REBUILD_FRACTION = 0.6
MAX_SAMPLES_WITHOUT_REBUILD = 256
# The size of the sample from which the features' spreads are estimated.
SPREAD_SAMPLE_SIZE = 256
# A tree has too few levels to split more features than this.
MAX_SPLIT_FEATURES = 24


class KDTree(NamedTuple):
    """Level 0 is the root. Child c of a level's i-th node is number FAN_OUT·i + c on the next.

    The children of the last level are the leaves.
    """

    leaves: Floats  # (n_leaves, n_features, LEAF_SIZE); padding points are at infinity
    indices: Ints  # (n_leaves, LEAF_SIZE): each point's row in X
    boxes: Floats  # (n_nodes, n_features, 2, FAN_OUT): the children's LOWER and UPPER bounds
    min_indices: Ints  # (n_nodes, FAN_OUT): the lowest index in each child, to prune among ties
    level_starts: Ints  # the first node of each level


def feature_spreads(X: Floats) -> Floats:
    """Return mean absolute deviations, which neither overflow nor follow one outlier far."""
    stride = -(-len(X) // SPREAD_SAMPLE_SIZE)
    sample = X[::stride].astype(np.float64)
    return np.abs(sample - np.median(sample, axis=0)).mean(axis=0)


def widest_features(X: Floats) -> Ints:
    """Return the features of the largest spread: the only ones that a tree is likely to split."""
    if X.shape[1] <= MAX_SPLIT_FEATURES:
        return np.arange(X.shape[1])
    return np.sort(np.argsort(-feature_spreads(X), kind="stable")[:MAX_SPLIT_FEATURES])


@inline
def _fill_leaves(
    task: int, thread: int, tree: KDTree, table: Floats, table_rows: Ints, X: Floats
) -> None:
    n_samples, n_leaves = table.shape[1], len(tree.leaves)
    for leaf in range(LEAVES_PER_TASK * task, min(LEAVES_PER_TASK * (task + 1), n_leaves)):
        first = LEAF_SIZE * leaf
        count = min(LEAF_SIZE, n_samples - first)
        indices = tree.indices[leaf]
        min_index = NO_INDEX
        for lane in range(count):
            indices[lane] = table[-1, first + lane]
            min_index = min(min_index, indices[lane])
        node, child = tree.level_starts[-1] + leaf // FAN_OUT, leaf % FAN_OUT
        tree.min_indices[node, child] = min_index
        for j in range(len(table_rows)):
            if table_rows[j] == NOT_IN_TABLE:
                for lane in range(count):
                    tree.leaves[leaf, j, lane] = X[indices[lane], j]
            else:
                values = load_masked(table, (table_rows[j], first), LEAF_SIZE, count)
                store_masked(tree.leaves, (leaf, j, 0), values, count)
            values = load(tree.leaves, (leaf, j, 0), LEAF_SIZE)
            _set_bounds(tree.boxes, node, j, child, values, values)


@kernel
def _fill_tree(team: Team, tree: KDTree, table: Floats, table_rows: Ints, X: Floats) -> None:
    """Write the leaves, and then the bounding boxes from the bottom level up.

    Feature j is row `table_rows[j]` of `kd_order`'s table or, if it is not there, is read from X.
    The boxes and the last leaf come filled with infinity, and their indices with NO_INDEX, which
    padding keeps.
    """
    level_end = len(tree.boxes)
    n_tasks = -(-len(tree.leaves) // LEAVES_PER_TASK)
    parallel_for(team, n_tasks, _fill_leaves, (tree, table, table_rows, X))
    for level in range(len(tree.level_starts) - 1, 0, -1):
        for node in range(tree.level_starts[level], level_end):
            number = node - tree.level_starts[level]
            parent, child = tree.level_starts[level - 1] + number // FAN_OUT, number % FAN_OUT
            for j in range(tree.boxes.shape[1]):
                lower = load(tree.boxes, (node, j, LOWER, 0), FAN_OUT)
                upper = load(tree.boxes, (node, j, UPPER, 0), FAN_OUT)
                _set_bounds(tree.boxes, parent, j, child, lower, upper)
            for index in tree.min_indices[node]:
                tree.min_indices[parent, child] = min(tree.min_indices[parent, child], index)
        level_end = tree.level_starts[level]


def build_kd_tree(X: Floats, n_threads: int, split_features: Ints | None = None) -> KDTree:
    """Return the tree of these points. If `split_features` is given, no other feature is split."""
    n_samples, n_features = X.shape
    if split_features is None or len(split_features) == n_features:
        table = kd_order(X, LEAF_SIZE, n_threads)
        table_rows = np.arange(n_features)
        X = np.empty((0, n_features))
    else:
        table = kd_order(X[:, split_features], LEAF_SIZE, n_threads)
        table_rows = np.full(n_features, NOT_IN_TABLE)
        table_rows[split_features] = np.arange(len(split_features))
    n_leaves = -(-n_samples // LEAF_SIZE)
    level_sizes = [-(-n_leaves // FAN_OUT)]
    while level_sizes[0] > 1:
        level_sizes.insert(0, -(-level_sizes[0] // FAN_OUT))
    tree = KDTree(
        leaves=aligned_empty((n_leaves, n_features, LEAF_SIZE), np.float64),
        indices=np.empty((n_leaves, LEAF_SIZE), np.int64),
        boxes=aligned_empty((sum(level_sizes), n_features, 2, FAN_OUT), np.float64),
        min_indices=np.full((sum(level_sizes), FAN_OUT), NO_INDEX),
        level_starts=np.cumsum([0, *level_sizes[:-1]]),
    )
    tree.boxes[:] = tree.leaves[-1] = np.inf
    tree.indices[-1] = NO_INDEX
    _fill_tree(team_of(n_threads), tree, table, table_rows, working(X))
    return tree


def positions_in_tree(tree: KDTree, n_samples: int) -> Ints:
    """Return the position of each point: the inverse of `tree.indices`."""
    positions = np.empty(n_samples, np.int64)
    positions[tree.indices.reshape(-1)[:n_samples]] = np.arange(n_samples)
    return positions


def removals_before_rebuild(n_samples: int) -> int:
    """Return how many of its points a tree should lose before it is rebuilt."""
    if n_samples <= MAX_SAMPLES_WITHOUT_REBUILD:
        return n_samples
    return int(n_samples * (1 - REBUILD_FRACTION))


@inline
def _set_bounds(boxes: Floats, node: int, j: int, child: int, lower: Vector, upper: Vector) -> None:
    """Make feature j of a child's box enclose these bounds, apart from NaN and padding."""
    boxes[node, j, LOWER, child] = lane_min(minimum(lower, np.inf))
    boxes[node, j, UPPER, child] = lane_max(where(upper < np.inf, upper, -np.inf))


@subroutine
def refit_boxes(tree: KDTree, leaf: int) -> None:
    """Refit the bounding boxes of a changed leaf and its ancestors. NaN marks a removed point."""
    boxes = tree.boxes
    level = len(tree.level_starts) - 1
    node = tree.level_starts[level] + leaf // FAN_OUT
    for j in range(boxes.shape[1]):
        values = load(tree.leaves, (leaf, j, 0), LEAF_SIZE)
        _set_bounds(boxes, node, j, leaf % FAN_OUT, values, values)
    number = leaf // FAN_OUT  # of the node within its level
    while level > 0:
        level -= 1
        parent = tree.level_starts[level] + number // FAN_OUT
        for j in range(boxes.shape[1]):
            lower = load(boxes, (node, j, LOWER, 0), FAN_OUT)
            upper = load(boxes, (node, j, UPPER, 0), FAN_OUT)
            _set_bounds(boxes, parent, j, number % FAN_OUT, lower, upper)
        node = parent
        number //= FAN_OUT


@inline
def box_rdists(metric: Any, tree: KDTree, node: int, query: Floats) -> Any:
    """Return the reduced distance from the query to the nearest point of each child's box."""
    rdists = zeros(tree.boxes, FAN_OUT)
    for j in range(len(query)):
        x = load(query, j, 1)
        lower = load(tree.boxes, (node, j, LOWER, 0), FAN_OUT)
        upper = load(tree.boxes, (node, j, UPPER, 0), FAN_OUT)
        rdists = metric.step(rdists, x, minimum(maximum(x, lower), upper), j)
    return minimum(rdists, np.inf)  # turns the NaN that padding may give into infinity


@inline
def leaf_rdists(metric: Any, tree: KDTree, leaf: int, query: Floats) -> Any:
    """Return the reduced distance from the query to each point of a leaf."""
    rdists = zeros(tree.leaves, LEAF_SIZE)
    for j in range(len(query)):
        values = load(tree.leaves, (leaf, j, 0), LEAF_SIZE)
        rdists = metric.step(rdists, load(query, j, 1), values, j)
    return rdists
