"""The searches of Borůvka's rounds: for some points, the lightest edge to another component.

In a KD-tree, the points of a *query leaf* search together, by branch and bound. A node knows its
least core distance, and its component if it has only one. With few features, that prunes nearly
all of the tree. With many, the two leaves that are compared make a tile of distances in cache.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import without_lowest_bit
from fastml_kernels.distance.boruvka import Forest, lower_upper_bound
from fastml_kernels.distance.collectors import NO_INDEX
from fastml_kernels.distance.kd_pairs import leaf_to_boxes_rdists, points_to_box_rdists
from fastml_kernels.distance.kd_tree import (
    FAN_OUT,
    LEAF_SIZE,
    KDTree,
    build_kd_tree,
    leaf_rdists,
    widest_features,
)
from fastml_kernels.distance.metrics import Metric
from fastml_kernels.distance.neighbour_lists import ranks_after
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.simd import (
    bits,
    count_bits,
    lane_max,
    lane_min,
    load,
    lowest_bit,
    maximum,
    store,
)
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    check_interrupt,
    parallel_map,
    spans,
    thread_count,
)

SEVERAL_COMPONENTS = -1
MAX_WEIGHT = float(np.finfo(np.float64).max)
# The spans of query leaves for each thread. More even out the work, and spend more time in Python.
SPANS_PER_THREAD = 8
# A query leaf is taken to meet this many leaves, in choosing the number of threads.
LEAVES_PER_SEARCH = 16


class _Marks(NamedTuple):
    """The forest, laid out as the tree is. Padding has an infinite core distance."""

    cores: Floats  # (n_leaves, LEAF_SIZE)
    components: Ints  # (n_leaves, LEAF_SIZE)
    is_open: Ints  # (n_leaves, LEAF_SIZE): whether to search from the point
    child_cores: Floats  # (n_nodes, FAN_OUT): the least in each child
    child_components: Ints  # (n_nodes, FAN_OUT): that of all its points, or SEVERAL_COMPONENTS


class _Workspace(NamedTuple):
    """A point of the query leaf takes an edge if (weight, target) ranks before (limit, rival)."""

    points: Floats  # (LEAF_SIZE, n_features)
    limits: Floats  # −∞ for a point that is not searched from
    rivals: Ints  # the target of the point's own edge if that sets the limit, or else NO_INDEX
    weights: Floats  # (LEAF_SIZE,): of the edges from one point to a leaf
    stack: Floats  # (n_levels, FAN_OUT): lower bounds of the unvisited children of each level


@inline
def _tighten_limits(forest: Forest, marks: _Marks, leaf: int, workspace: _Workspace) -> None:
    """Lower each limit to the upper bound of the point's component."""
    for lane in range(LEAF_SIZE):
        bound = forest.upper_bounds[marks.components[leaf, lane]]
        if bound < workspace.limits[lane]:
            workspace.limits[lane], workspace.rivals[lane] = bound, NO_INDEX


@inline
def _open_leaf(
    tree: KDTree, forest: Forest, marks: _Marks, leaf: int, workspace: _Workspace
) -> None:
    for lane in range(LEAF_SIZE):
        workspace.limits[lane] = -np.inf
        if marks.is_open[leaf, lane]:
            p = tree.indices[leaf, lane]
            if forest.lower_bounds[p] <= forest.upper_bounds[marks.components[leaf, lane]]:
                workspace.limits[lane] = min(forest.weights[p], MAX_WEIGHT)
                workspace.rivals[lane] = forest.targets[p]
                for j in range(workspace.points.shape[1]):
                    workspace.points[lane, j] = tree.leaves[leaf, j, lane]
    _tighten_limits(forest, marks, leaf, workspace)


@inline
def _close_leaf(tree: KDTree, forest: Forest, leaf: int, workspace: _Workspace) -> None:
    for lane in range(LEAF_SIZE):
        if workspace.limits[lane] >= 0:
            p = tree.indices[leaf, lane]
            forest.lower_bounds[p] = max(forest.lower_bounds[p], workspace.limits[lane])
            if workspace.rivals[lane] != NO_INDEX:
                forest.targets[p], forest.weights[p] = (
                    workspace.rivals[lane],
                    workspace.limits[lane],
                )
                forest.is_lightest[p] = True


@inline
def _lanes_that_may_gain(
    metric: Any,
    tree: KDTree,
    scale: float,
    marks: _Marks,
    leaf: int,
    node: int,
    child: int,
    workspace: _Workspace,
) -> int:
    """Return the mask of the query leaf's points that might take an edge into a node's child."""
    limits = load(workspace.limits, 0, LEAF_SIZE)
    bounds = maximum(load(marks.cores, (leaf, 0), LEAF_SIZE), marks.child_cores[node, child])
    components = load(marks.components, (leaf, 0), LEAF_SIZE)
    lanes = bits(components != marks.child_components[node, child]) & bits(bounds <= limits)
    if not lanes:
        return 0
    bounds = maximum(points_to_box_rdists(metric, tree, leaf, node, child) * scale, bounds)
    may_win_tie = bits(load(workspace.rivals, 0, LEAF_SIZE) > tree.min_indices[node, child])
    return lanes & (bits(bounds < limits) | (bits(bounds == limits) & may_win_tie))


@inline
def _compare_leaves(
    metric: Any,
    tree: KDTree,
    forest: Forest,
    marks: _Marks,
    leaf: int,
    lanes: int,
    reference_leaf: int,
    workspace: _Workspace,
) -> None:
    """Offer these lanes of the query leaf their edges to the points of the reference leaf."""
    has_gained = False
    while lanes:
        lane = lowest_bit(lanes)
        lanes = without_lowest_bit(lanes)
        weights = leaf_rdists(metric, tree, reference_leaf, workspace.points[lane]) * forest.scale
        weights = maximum(weights, load(marks.cores, (reference_leaf, 0), LEAF_SIZE))
        candidates = bits(weights <= workspace.limits[lane])
        if not candidates:
            continue
        own = marks.components[leaf, lane]
        store(workspace.weights, 0, maximum(weights, marks.cores[leaf, lane]))
        candidates &= bits(load(marks.components, (reference_leaf, 0), LEAF_SIZE) != own)
        while candidates:
            other = lowest_bit(candidates)
            candidates = without_lowest_bit(candidates)
            weight, q = workspace.weights[other], tree.indices[reference_leaf, other]
            if ranks_after(workspace.limits[lane], workspace.rivals[lane], weight, q):
                workspace.limits[lane], workspace.rivals[lane] = weight, q
                lower_upper_bound(forest, own, weight)
                has_gained = True
    if has_gained:
        _tighten_limits(forest, marks, leaf, workspace)


@inline
def _search_from_leaf(
    metric: Any, tree: KDTree, forest: Forest, marks: _Marks, leaf: int, workspace: _Workspace
) -> int:
    """Visit the nearest children first, depth first, and return the multiply-adds."""
    bottom_level = len(tree.level_starts) - 1
    level, number = 0, 0  # the current node, as its level and its number within that level
    is_new_node = True
    n_vectors = 1
    max_limit = lane_max(load(workspace.limits, 0, LEAF_SIZE))
    while level >= 0:
        node = tree.level_starts[level] + number
        if is_new_node:
            rdists = leaf_to_boxes_rdists(metric, tree, leaf, node) * forest.scale
            least_cores = load(marks.child_cores, (node, 0), FAN_OUT)
            store(workspace.stack, (level, 0), maximum(rdists, least_cores))
            is_new_node = False
        unvisited = load(workspace.stack, (level, 0), FAN_OUT)
        bound = lane_min(unvisited)
        if bound > max_limit:  # prune the other children, and backtrack
            level, number = level - 1, number // FAN_OUT
            continue
        child = lowest_bit(bits(unvisited == bound))
        workspace.stack[level, child] = np.inf
        lanes = _lanes_that_may_gain(
            metric, tree, forest.scale, marks, leaf, node, child, workspace
        )
        n_vectors += 2 + count_bits(lanes)
        if lanes and level < bottom_level:
            level, number = level + 1, FAN_OUT * number + child
            is_new_node = True
        elif lanes:
            reference_leaf = FAN_OUT * number + child
            _compare_leaves(metric, tree, forest, marks, leaf, lanes, reference_leaf, workspace)
            max_limit = lane_max(load(workspace.limits, 0, LEAF_SIZE))
    return n_vectors * LEAF_SIZE * (4 + workspace.points.shape[1])


@kernel
def _search_from_leaves(
    metric: Any, tree: KDTree, forest: Forest, marks: _Marks, leaves: Ints, workspace: _Workspace
) -> int:
    """Write to the forest the lightest edges of the open points of some leaves.

    It stops after WORK_PER_CALL, and returns how many of the leaves are done.
    """
    work = 0
    for i in range(len(leaves)):
        if work > WORK_PER_CALL:
            return i
        _open_leaf(tree, forest, marks, leaves[i], workspace)
        work += _search_from_leaf(metric, tree, forest, marks, leaves[i], workspace)
        _close_leaf(tree, forest, leaves[i], workspace)
    return len(leaves)


def _by_child(tree: KDTree, by_position: Any, operation: np.ufunc, padding: float) -> Any:
    """Reduce a value of each point over each child of each node, to (n_nodes, FAN_OUT)."""
    table = np.full(tree.min_indices.shape, padding, by_position.dtype)
    values = operation.reduceat(by_position.ravel(), np.arange(0, by_position.size, LEAF_SIZE))
    for start in tree.level_starts[::-1]:
        table[start:].reshape(-1)[: len(values)] = values
        values = operation.reduceat(values, np.arange(0, len(values), FAN_OUT))
    return table


class TreeSearch:
    """The search among dense points, as the metric takes them. Weights are reduced distances."""

    def __init__(self, metric: Metric, X: Floats, n_jobs: int | None) -> None:
        self._metric, self._X, self._n_jobs = metric, X, n_jobs

    @lazy
    def _tree(self) -> KDTree:
        X = self._X
        return build_kd_tree(X, thread_count(self._n_jobs, 500 * X.size), widest_features(X))

    def _marks(self, forest: Forest, is_open: Ints) -> _Marks:
        tree = self._tree
        is_point = tree.indices != NO_INDEX
        points = np.where(is_point, tree.indices, tree.indices[-1, 0])
        cores = np.where(is_point, forest.cores[points], np.inf)
        components = forest.components[points]
        lowest = _by_child(tree, components, np.minimum, 0)
        highest = _by_child(tree, components, np.maximum, 0)
        return _Marks(
            cores=cores,
            components=components,
            is_open=is_open[points] & is_point,
            child_cores=_by_child(tree, cores, np.minimum, np.inf),
            child_components=np.where(lowest == highest, lowest, SEVERAL_COMPONENTS),
        )

    def __call__(self, forest: Forest, is_open: Ints) -> None:
        tree, marks = self._tree, self._marks(forest, is_open)
        n_features = self._X.shape[1]

        def search(leaves: Ints) -> None:
            workspace = _Workspace(
                points=np.empty((LEAF_SIZE, n_features)),
                limits=aligned_empty((LEAF_SIZE,), np.float64),
                rivals=np.full(LEAF_SIZE, NO_INDEX),
                weights=np.empty(LEAF_SIZE),
                stack=np.empty((len(tree.level_starts), FAN_OUT)),
            )
            while len(leaves):
                check_interrupt()
                n_done = _search_from_leaves(self._metric, tree, forest, marks, leaves, workspace)
                leaves = leaves[n_done:]

        open_leaves = np.flatnonzero(marks.is_open.any(axis=1))
        work = len(open_leaves) * LEAVES_PER_SEARCH * LEAF_SIZE**2 * (4 + n_features)
        n_threads = thread_count(self._n_jobs, work)
        n_spans = SPANS_PER_THREAD * n_threads if n_threads > 1 else 1
        parts = [open_leaves[span] for span in spans(len(open_leaves), len(open_leaves) / n_spans)]
        parallel_map(search, parts, n_threads)


def search_by_blocks(space: Space, forest: Forest, is_open: Ints) -> None:
    """Write the lightest edges of the open points, from their rows of the distance matrix."""
    components = forest.components

    def search(points: Ints) -> None:
        points = points[forest.lower_bounds[points] <= forest.upper_bounds[components[points]]]
        if len(points) == 0:
            return
        weights = space.between(points, check_finite=False)
        weights *= forest.scale
        np.maximum(weights, forest.cores, out=weights)
        # An infinite edge is still lighter than one within the component.
        weights.clip(forest.cores[points, None], MAX_WEIGHT, out=weights)
        weights[components[points, None] == components] = np.inf
        targets = weights.argmin(axis=1)
        lightest = weights[np.arange(len(points)), targets]
        lightest[lightest == MAX_WEIGHT] = np.inf
        forest.targets[points] = targets
        forest.weights[points] = forest.lower_bounds[points] = lightest
        forest.is_lightest[points] = True
        np.minimum.at(forest.upper_bounds, components[points], lightest)

    points = np.flatnonzero(is_open)
    parallel_map(search, space.row_chunks(points), space.threads(len(points) * space.n_rows))
