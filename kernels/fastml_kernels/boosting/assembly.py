"""From grown nodes, which speak of bins, to the tree that predicts from raw values."""

from typing import Any

import numpy as np

from fastml_kernels.data.binning import Bins
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.tree.structure import LEAF, Tree


@kernel
def _write(
    bins: Bins,
    nodes: Any,
    subsets: Ints,
    steps: Floats,
    bits: int,
    tree: Tree,
    stack: Ints,
    is_left: Ints,
) -> int:
    """Write the nodes in preorder, and count the members. Gains become those of whole subtrees.

    The workspace `is_left` has a zero for each bin of any column.
    """
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        node.gain = (
            node.gain + nodes[node.left].gain + nodes[node.left + 1].gain if node.left else 0
        )
    stack[0], n_open, n_splits, n_members = 0, 1, 0, 0
    for place in range(len(nodes)):
        n_open -= 1
        index, leaf = stack[n_open], place - n_splits
        node, count = nodes[index], nodes[index].h & (1 << bits) - 1
        tree.tests[place], tree.impurities[place] = LEAF, node.gain / count
        if not node.left:
            tree.sizes[leaf], tree.weights[leaf], tree.values[leaf, 0] = count, count, steps[index]
            continue
        tree.tests[place], start = 2 * node.column + node.is_gap_left, bins.starts[node.column]
        tree.thresholds[n_splits] = bins.edges[node.column, node.place] if start < 0 else np.nan
        if start >= 0:
            subset = subsets[node.left // 2, : node.place + 1]
            for b in subset:
                is_left[b] = 1
            for code in range(bins.n_codes[node.column]):
                if is_left[bins.of_codes[start + code]] != node.is_gap_left:
                    tree.members[n_members], n_members = (n_splits << 32) + code, n_members + 1
            for b in subset:
                is_left[b] = 0
        stack[n_open], stack[n_open + 1] = node.left + 1, node.left
        n_open, n_splits = n_open + 2, n_splits + 1
    return n_members


def stored(
    bins: Bins, nodes: Any, subsets: Ints, steps: Floats, bits: int, gain_unit: float
) -> Tree:
    """Return the tree. A node's weight is its count, and weight × impurity the gain below it."""
    n, n_leaves = len(nodes), len(nodes) // 2 + 1
    members = np.empty(bins.n_codes[nodes["column"][nodes["left"] > 0]].sum(), int)
    for_nodes = np.empty(n, np.int32), np.empty(n), np.empty(n - n_leaves), members
    for_leaves = np.empty(n_leaves, np.int32), np.empty(n_leaves), np.empty((n_leaves, 1))
    tree = Tree(*for_nodes, *for_leaves, np.empty((0, 1)))
    is_left = np.zeros(len(bins.of_codes) + 1, np.uint8)
    n_members = _write(bins, nodes, subsets, steps, bits, tree, np.empty(n, int), is_left)
    return tree._replace(impurities=tree.impurities * gain_unit, members=members[:n_members].copy())
