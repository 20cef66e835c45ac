"""From grown nodes, whose splits are on bins, to the `Tree` that predicts from raw values.

A node's weight is its count, and its weight times its impurity is the gain of its subtree. So the
feature importances of CART, applied to such a tree, are by gain.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.nodes import count_of
from fastml_kernels.data.binning import Bins, upper_edge
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.packing import pack_category, pack_split
from fastml_kernels.tree.structure import LEAF, Tree

# The columns of `FinishedTrees.extents`.
OUTPUT, N_TREE_NODES, CATEGORIES_END = range(3)


class FinishedTrees(NamedTuple):
    """Trees that Python has not yet taken. The fields of `Tree` have a row for each."""

    n_trees: Ints  # (1,)
    extents: Ints
    packed_splits: Ints
    impurities: Floats
    thresholds: Floats
    sizes: Ints
    values: Floats
    categories: Ints  # of all the trees, one after another
    stack: Ints  # a workspace with an item for each node
    is_left: Ints  # a workspace of zeros, with an item for each bin of any categorical feature


def new_finished_trees(bins: Bins, n_trees: int, n_nodes: int, n_categories: int) -> FinishedTrees:
    """Return room for so many trees of so many nodes, which list so many categories in all."""
    shape = (n_trees, n_nodes)
    return FinishedTrees(
        n_trees=np.zeros(1, int),
        extents=np.empty((n_trees, 3), int),
        packed_splits=np.empty(shape, np.int32),
        impurities=np.empty(shape),
        thresholds=np.empty(shape),
        sizes=np.empty(shape, np.int32),
        values=np.empty(shape),
        categories=np.empty(n_categories, int),
        stack=np.empty(n_nodes, int),
        is_left=np.zeros(len(bins.category_bins) + 1, np.uint8),
    )


def take_trees(finished: FinishedTrees) -> dict[int, Tree]:
    """Remove the trees, and return them by their outputs."""
    trees = {}
    categories_start = 0
    for k, extent in enumerate(finished.extents[: finished.n_trees[0]].tolist()):
        output, n_nodes, categories_end = extent
        n_splits = n_nodes // 2
        sizes = finished.sizes[k, : n_splits + 1].copy()
        trees[output] = Tree(
            packed_splits=finished.packed_splits[k, :n_nodes].copy(),
            impurities=finished.impurities[k, :n_nodes].copy(),
            thresholds=finished.thresholds[k, :n_splits].copy(),
            categories=finished.categories[categories_start:categories_end].copy(),
            sizes=sizes,
            weights=sizes.astype(float),
            values=finished.values[k, : n_splits + 1, None].copy(),
            inner_values=np.empty((0, 1)),
        )
        categories_start = categories_end
    finished.n_trees[0] = 0
    return trees


@inline
def _max_listed_categories(bins: Bins, nodes: Any) -> int:
    """Return the most categories that the splits of these nodes could list."""
    total = 0
    for index in range(len(nodes)):
        if nodes[index].left_child:
            total += bins.n_categories[nodes[index].feature]
    return total


@inline
def _list_categories(
    bins: Bins, node: Any, left_bins: Ints, split: int, is_left: Ints, listed: Ints
) -> int:
    """Write the categories that a split does not send with missing values, and count them."""
    start = bins.category_starts[node.feature]
    for b in left_bins:
        is_left[b] = 1
    n_listed = 0
    for code in range(bins.n_categories[node.feature]):
        if is_left[bins.category_bins[start + code]] != node.missing_go_left:
            listed[n_listed] = pack_category(split, code)
            n_listed += 1
    for b in left_bins:
        is_left[b] = 0
    return n_listed


@kernel
def append_tree(
    bins: Bins,
    nodes: Any,
    left_categories: Ints,
    values: Floats,
    count_bits: int,
    fixed_points: Any,
    output: int,
    finished: FinishedTrees,
) -> bool:
    """Write grown nodes in preorder as a finished tree. Return False if its categories lack room.

    `values` are clipped in place to the nodes' monotonic bounds, and each node's gain becomes that
    of its whole subtree. `fixed_points` has the tree's one record.
    """
    k = finished.n_trees[0]
    n_listed = finished.extents[k - 1, CATEGORIES_END] if k else 0
    if n_listed + _max_listed_categories(bins, nodes) > len(finished.categories):
        return False
    value_unit = fixed_points[0].hessian_scale / fixed_points[0].gradient_scale
    gain_unit = value_unit / fixed_points[0].gradient_scale
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        value = max(values[index], node.lower_bound * value_unit)
        values[index] = min(value, node.upper_bound * value_unit)
        if node.left_child:
            node.gain = node.gain + nodes[node.left_child].gain + nodes[node.left_child + 1].gain
        else:
            node.gain = 0
    stack = finished.stack
    stack[0] = 0
    n_stacked = 1
    n_splits = 0
    for position in range(len(nodes)):
        n_stacked -= 1
        index = stack[n_stacked]
        node = nodes[index]
        count = count_of(node, count_bits)
        finished.impurities[k, position] = node.gain / count * gain_unit
        if not node.left_child:
            finished.packed_splits[k, position] = LEAF
            finished.sizes[k, position - n_splits] = count
            finished.values[k, position - n_splits] = values[index]
            continue
        finished.packed_splits[k, position] = pack_split(node.feature, node.missing_go_left)
        if bins.category_starts[node.feature] < 0:
            finished.thresholds[k, n_splits] = upper_edge(bins, node.feature, node.last_left)
        else:
            finished.thresholds[k, n_splits] = np.nan
            left_bins = left_categories[node.left_child // 2, : node.last_left + 1]
            listed = finished.categories[n_listed:]
            n_listed += _list_categories(bins, node, left_bins, n_splits, finished.is_left, listed)
        n_splits += 1
        stack[n_stacked] = node.left_child + 1
        stack[n_stacked + 1] = node.left_child
        n_stacked += 2
    finished.extents[k, OUTPUT] = output
    finished.extents[k, N_TREE_NODES] = len(nodes)
    finished.extents[k, CATEGORIES_END] = n_listed
    finished.n_trees[0] += 1
    return True
