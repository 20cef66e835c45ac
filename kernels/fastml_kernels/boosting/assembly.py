"""From grown nodes, whose splits are on bins, to the `Tree` that predicts from raw values."""

from typing import Any

import numpy as np

from fastml_kernels.boosting.nodes import count_of, non_literal
from fastml_kernels.boosting.quantisation import FixedPoint
from fastml_kernels.data.binning import Bins, upper_edge
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.packing import pack_category, pack_split
from fastml_kernels.tree.structure import LEAF, Tree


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
def _write_preorder(
    bins: Bins,
    nodes: Any,
    left_categories: Ints,
    values: Floats,
    count_bits: int,
    value_unit: float,
    gain_unit: float,
    tree: Tree,
    stack: Ints,
    is_left: Ints,
) -> int:
    """Write the nodes to `tree` in preorder, and return how many `tree.categories` it has.

    Each node's gain becomes that of its whole subtree, and its impurity is that over its count.
    `values` are clipped in place to the nodes' bounds. They and the workspace `stack` are
    (n_nodes,). The workspace `is_left` has a zero for each bin of any feature.
    """
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        value = max(values[index], node.lower_bound * value_unit)
        values[index] = min(value, node.upper_bound * value_unit)
        if node.left_child:
            node.gain = node.gain + nodes[node.left_child].gain + nodes[node.left_child + 1].gain
        else:
            node.gain = 0
    stack[0] = 0
    n_stacked = 1
    n_splits = non_literal(0)
    n_listed = 0
    for position in range(len(nodes)):
        n_stacked -= 1
        index = stack[n_stacked]
        node = nodes[index]
        count = count_of(node, count_bits)
        tree.impurities[position] = node.gain / count * gain_unit
        if not node.left_child:
            leaf = position - n_splits
            tree.packed_splits[position] = LEAF
            tree.sizes[leaf] = count
            tree.weights[leaf] = count
            tree.values[leaf, 0] = values[index]
            continue
        tree.packed_splits[position] = pack_split(node.feature, node.missing_go_left)
        if bins.category_starts[node.feature] < 0:
            tree.thresholds[n_splits] = upper_edge(bins, node.feature, node.last_left)
        else:
            tree.thresholds[n_splits] = np.nan
            left_bins = left_categories[node.left_child // 2, : node.last_left + 1]
            listed = tree.categories[n_listed:]
            n_listed += _list_categories(bins, node, left_bins, n_splits, is_left, listed)
        n_splits += 1
        stack[n_stacked] = node.left_child + 1
        stack[n_stacked + 1] = node.left_child
        n_stacked += 2
    return n_listed


def assemble_tree(
    bins: Bins,
    nodes: Any,
    left_categories: Ints,
    values: Floats,
    count_bits: int,
    fixed_point: FixedPoint,
) -> Tree:
    """Clip the nodes' values in place to their monotonic bounds, and return the tree with those.

    A node's weight is its count, and its weight times its impurity is the gain of its subtree. So
    the feature importances of CART, applied to this tree, are by gain.
    """
    n_nodes = len(nodes)
    n_leaves = n_nodes // 2 + 1
    max_listed = 0
    if len(bins.category_bins):
        max_listed = bins.n_categories[nodes["feature"][nodes["left_child"] > 0]].sum()
    tree = Tree(
        packed_splits=np.empty(n_nodes, np.int32),
        impurities=np.empty(n_nodes),
        thresholds=np.empty(n_nodes - n_leaves),
        categories=np.empty(max_listed, int),
        sizes=np.empty(n_leaves, np.int32),
        weights=np.empty(n_leaves),
        values=np.empty((n_leaves, 1)),
        inner_values=np.empty((0, 1)),
    )
    stack = np.empty(n_nodes, int)
    is_left = np.zeros(len(bins.category_bins) + 1, np.uint8)
    value_unit = fixed_point.hessian_scale / fixed_point.gradient_scale
    gain_unit = value_unit / fixed_point.gradient_scale
    n_listed = _write_preorder(
        bins,
        nodes,
        left_categories,
        values,
        count_bits,
        value_unit,
        gain_unit,
        tree,
        stack,
        is_left,
    )
    if n_listed < max_listed:
        tree = tree._replace(categories=tree.categories[:n_listed].copy())
    return tree
