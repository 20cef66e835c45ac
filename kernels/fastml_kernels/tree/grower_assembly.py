"""Joining the subtrees that threads have grown, and converting their nodes to a stored `Tree`."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.thresholds import midpoints
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.tree.criteria import ABSOLUTE_ERROR, Targets
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import NODE
from fastml_kernels.tree.packing import (
    category_code,
    category_split,
    pack_category,
    pack_split,
)
from fastml_kernels.tree.ranks import Encoded
from fastml_kernels.tree.structure import LEAF, Tree, equalise_ties, renumber_splits

# The rows of the table of splits that `_write_preorder` fills.
NODE_INDEX, FEATURE, SAMPLE_BELOW, SAMPLE_ABOVE = range(4)
N_SPLIT_FIELDS = 4


class Subtree(NamedTuple):
    """The filled part of the arrays of a finished `PartialTree`."""

    nodes: Any
    values: Floats
    split_categories: Ints
    n_unreachable: int = 0  # nodes that `graft` has copied to another place

    def copy(self) -> "Subtree":
        """Return a copy that outlives the workspace. Records are copied much faster as bytes."""
        nodes = self.nodes.view(np.uint8).copy().view(NODE)
        return Subtree(nodes, self.values.copy(), self.split_categories.copy())


def graft(top: Subtree, leaves: list[int], subtrees: list[Subtree]) -> Subtree:
    """Return the top of a tree with each of these leaves replaced by the root of its subtree."""
    if not subtrees:
        return top
    nodes = np.concatenate([part.nodes.view(np.uint8) for part in (top, *subtrees)]).view(NODE)
    values = np.concatenate([part.values for part in (top, *subtrees)])
    categories = [top.split_categories]
    root = len(top.nodes)
    for leaf, subtree in zip(leaves, subtrees, strict=True):
        left_children = nodes["left_child"][root : root + len(subtree.nodes)]
        left_children[:] = np.where(left_children > 0, left_children + root, 0)
        nodes[leaf] = nodes[root]
        values[leaf] = values[root]
        old_numbers = category_split(subtree.split_categories)
        new_numbers = np.where(old_numbers == 0, leaf, root + old_numbers)
        categories.append(pack_category(new_numbers, category_code(subtree.split_categories)))
        root += len(subtree.nodes)
    return Subtree(nodes, values, np.concatenate(categories), n_unreachable=len(leaves))


@kernel
def _write_preorder(nodes: Any, tree: Tree, splits: Ints, leaf_nodes: Ints, stack: Ints) -> None:
    """Traverse the records depth first, and write all of `tree` but its values and categories.

    `splits` is (N_SPLIT_FIELDS, n_splits) and gets what each split's threshold is computed from.
    `leaf_nodes` is (n_leaves,) and gets each leaf's record. `stack` is (n_leaves + 1,).
    """
    stack[0] = 0
    n_stacked = 1
    split = leaf = 0
    for position in range(len(tree.packed_splits)):
        n_stacked -= 1
        index = stack[n_stacked]
        node = nodes[index]
        tree.impurities[position] = node.weighted_impurity / node.weight
        if node.left_child:
            tree.packed_splits[position] = pack_split(node.feature, node.missing_go_to_left)
            tree.thresholds[split] = node.random_threshold
            splits[NODE_INDEX, split] = index
            splits[FEATURE, split] = node.feature
            splits[SAMPLE_BELOW, split] = node.sample_below
            splits[SAMPLE_ABOVE, split] = node.sample_above
            split += 1
            stack[n_stacked] = node.left_child + 1
            stack[n_stacked + 1] = node.left_child
            n_stacked += 2
        else:
            tree.packed_splits[position] = LEAF
            tree.sizes[leaf] = node.end - node.start
            tree.weights[leaf] = node.weight
            leaf_nodes[leaf] = index
            leaf += 1


def assemble_tree(
    grown: Subtree, encoded: Encoded, chosen_features: Ints, targets: Targets, limits: Limits
) -> Tree:
    """Return the stored form of a whole grown tree, in the units that it was grown in."""
    n_nodes = len(grown.nodes) - grown.n_unreachable
    n_splits = n_nodes // 2
    n_leaves = n_splits + 1
    tree = Tree(
        packed_splits=np.empty(n_nodes, np.int32),
        impurities=np.empty(n_nodes),
        thresholds=np.empty(n_splits),
        sizes=np.empty(n_leaves, np.int32),
        weights=np.empty(n_leaves),
        # These three are replaced at the end.
        categories=grown.split_categories,
        values=grown.values,
        inner_values=grown.values,
    )
    splits = np.empty((N_SPLIT_FIELDS, n_splits), int)
    leaf_nodes = np.empty(n_leaves, int)
    _write_preorder(grown.nodes, tree, splits, leaf_nodes, np.empty(n_leaves + 1, int))

    features = chosen_features[splits[FEATURE]]
    if n_splits and not limits.random_thresholds:
        below = np.asarray(encoded.X[splits[SAMPLE_BELOW], features], float)
        above = np.asarray(encoded.X[splits[SAMPLE_ABOVE], features], float)
        tree.thresholds[:] = midpoints(below, above)
    # A split of the known values from the missing ones has no known value on one side.
    tree.thresholds[splits[SAMPLE_BELOW] < 0] = -np.inf
    tree.thresholds[splits[SAMPLE_ABOVE] < 0] = np.inf
    tree.thresholds[encoded.features.n_categories[features] > 0] = np.nan

    leaf_values = grown.values.take(leaf_nodes, axis=0)
    if len(targets.class_ends) and not limits.has_monotonic_cst:
        impure = np.flatnonzero(tree.impurities[tree.packed_splits == LEAF])
        leaf_values[impure] = equalise_ties(leaf_values[impure], targets.class_ends)
    split_nodes = splits[NODE_INDEX]
    split_numbers = np.full(len(grown.nodes), -1)
    split_numbers[split_nodes] = np.arange(n_splits)
    values_are_means = targets.criterion != ABSOLUTE_ERROR and not limits.has_monotonic_cst
    return tree._replace(
        categories=renumber_splits(grown.split_categories, split_numbers),
        values=leaf_values,
        inner_values=grown.values[split_nodes[:0] if values_are_means else split_nodes],
    )
