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
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    Vector,
    lane_max,
    lane_min,
    load,
    maximum,
    minimum,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans

LEAF_SIZE = 32
FAN_OUT = 8
LOWER, UPPER = 0, 1  # the two sides of a bounding box, in `KDTree.boxes`
# Values that are copied into the leaves at once. They should stay in cache.
VALUES_PER_CHUNK = 2**16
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
    return np.sort(np.argsort(-feature_spreads(X), kind="stable")[:MAX_SPLIT_FEATURES])


def _in_groups(array: Any, size: int, padding: Any) -> Any:
    """Pad the last axis, and reshape it to (n_groups, size)."""
    *outer_shape, length = array.shape
    padded = np.full((*outer_shape, length + -length % size), padding)
    padded[..., :length] = array
    return padded.reshape(*outer_shape, -1, size)


def _build_leaves(
    X: Floats, split_features: Ints | None, n_threads: int
) -> tuple[Ints, Floats, Floats, Floats]:
    """Return the points' order, the leaves, and their lower and upper bounds by feature."""
    n_samples, n_features = X.shape
    splits_all = split_features is None or len(split_features) == n_features
    order, sorted_features = kd_order(
        X if splits_all else X[:, split_features], LEAF_SIZE, n_threads
    )
    n_leaves = -(-n_samples // LEAF_SIZE)
    leaves = aligned_empty((n_leaves, n_features, LEAF_SIZE), np.float64)
    lower, upper = np.empty((2, n_features, n_leaves))

    def fill(span: slice) -> None:
        positions = slice(LEAF_SIZE * span.start, LEAF_SIZE * span.stop)
        features = sorted_features[:, positions] if splits_all else X[order[positions]].T
        leaves[span] = _in_groups(features, LEAF_SIZE, np.inf).transpose(1, 0, 2)
        starts = np.arange(0, features.shape[1], LEAF_SIZE)
        lower[:, span] = np.minimum.reduceat(features, starts, axis=1)
        upper[:, span] = np.maximum.reduceat(features, starts, axis=1)

    parallel_map(fill, spans(n_leaves, VALUES_PER_CHUNK / leaves[0].size), n_threads)
    return order, leaves, lower, upper


def build_kd_tree(X: Floats, n_threads: int, split_features: Ints | None = None) -> KDTree:
    """Return the tree of these points. If `split_features` is given, no other feature is split."""
    order, leaves, lower, upper = _build_leaves(X, split_features, n_threads)
    indices = _in_groups(order, LEAF_SIZE, NO_INDEX)
    min_indices = indices.min(axis=1)
    boxes_by_level: list[Floats] = []
    min_indices_by_level: list[Ints] = []
    while not boxes_by_level or len(min_indices) > 1:  # from the leaves up to the root
        level_boxes = _in_groups(np.stack([lower, upper]), FAN_OUT, np.inf).transpose(2, 1, 0, 3)
        boxes_by_level.insert(0, level_boxes)
        min_indices_by_level.insert(0, _in_groups(min_indices, FAN_OUT, NO_INDEX))
        first_children = np.arange(0, len(min_indices), FAN_OUT)
        lower = np.minimum.reduceat(lower, first_children, axis=1)
        upper = np.maximum.reduceat(upper, first_children, axis=1)
        min_indices = np.minimum.reduceat(min_indices, first_children)
    level_starts = np.cumsum([0] + [len(level) for level in boxes_by_level])
    boxes = aligned_empty((level_starts[-1], X.shape[1], 2, FAN_OUT), np.float64)
    np.concatenate(boxes_by_level, out=boxes)
    return KDTree(
        leaves=leaves,
        indices=indices,
        boxes=boxes,
        min_indices=np.concatenate(min_indices_by_level),
        level_starts=level_starts[:-1],
    )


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
