"""The fitted binary tree, and the view of any tree that pruning and drawing use.

Nodes are in preorder: a split, then its left subtree, then its right. So the sequence of splits and
leaves gives the shape, and no child pointers are stored. Sample counts, weights and values are
stored for the leaves only, since those of an internal node follow from its leaves'.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.tree.packing import category_code, category_split, pack_category

LEAF = -1
# Class probabilities that are this close differ only by rounding.
PROBABILITY_TOLERANCE = 2.0**-44


class Tree(NamedTuple):
    """A fitted binary tree. A sample goes left if its value is at most the split's threshold.

    A split on a categorical feature lists some categories. The others go the same way as missing
    values, and the listed ones go the other way.
    """

    packed_splits: Ints  # (n_nodes,): `pack_split(feature, missing_go_to_left)`, or `LEAF`
    impurities: Floats  # (n_nodes,)
    thresholds: Floats  # (n_splits,): NaN for a categorical feature
    categories: Ints  # `pack_category(split, code)` of each listed category, sorted
    sizes: Ints  # (n_leaves,): the number of training samples
    weights: Floats  # (n_leaves,): their total weight
    values: Floats  # (n_leaves, n_values): class probabilities, or predicted outputs
    inner_values: Floats  # (n_splits, n_values), or empty if they are means of the leaves' values


class Nodes(NamedTuple):
    """A binary or multiway tree in preorder. Each array has one row for each node."""

    parents: Ints  # −1 at the root
    n_samples: Floats  # fractional in a multiway tree
    weights: Floats
    impurities: Floats
    values: Floats
    n_branches: Ints  # a branch that no training sample took is counted, but is not a node

    @property
    def is_leaf(self) -> Ints:
        """Whether each node has no children."""
        return self.n_branches == 0


@kernel
def _find_parents(packed_splits: Ints, parents: Ints, stack: Ints) -> None:
    """Write the parent of each node but the root, given a binary tree in preorder.

    The node after a split is its left child. The node after a leaf is the right child of the latest
    split that lacks one, and `stack` holds those splits. All three arrays are (n_nodes,).
    """
    n_stacked = 0
    for node in range(1, len(packed_splits)):
        if packed_splits[node - 1] != LEAF:
            parents[node] = node - 1
            stack[n_stacked] = node - 1
            n_stacked += 1
        else:
            n_stacked -= 1
            parents[node] = stack[n_stacked]


@kernel
def _accumulate_upwards(parents: Ints, sums: Floats) -> None:
    """Turn each node's row of `sums`, (n_nodes, k), into the sum over the node's subtree."""
    for node in range(len(parents) - 1, 0, -1):
        for k in range(sums.shape[1]):
            sums[parents[node], k] += sums[node, k]


@kernel
def _accumulate_downwards(parents: Ints, sums: Floats) -> None:
    """Turn each node's item of `sums`, (n_nodes,), into the sum along its path from the root."""
    for node in range(1, len(parents)):
        sums[node] += sums[parents[node]]


def parents_of(packed_splits: Ints) -> Ints:
    """Return the parent of each node of a binary tree, and −1 for the root."""
    parents = np.full(len(packed_splits), -1)
    _find_parents(frozen(packed_splits, np.int32), parents, np.empty(len(packed_splits), int))
    return frozen(parents)


def subtree_sums(parents: Ints, amounts: Floats) -> Floats:
    """Return, for each node, the sum of the amounts of the node and all its descendants."""
    sums = np.array(amounts, float, order="C")
    _accumulate_upwards(frozen(parents, int), sums.reshape(len(sums), -1))
    return sums


def children_sums(parents: Ints, amounts: Floats) -> Floats:
    """Return, for each node, the sum of the amounts of its children."""
    return np.bincount(parents[1:], amounts[1:], len(amounts))


def ancestor_sums(parents: Ints, amounts: Floats) -> Floats:
    """Return, for each node, the sum of the amounts of its ancestors."""
    sums = np.where(parents >= 0, np.asarray(amounts, float)[parents], 0.0)
    _accumulate_downwards(frozen(parents, int), sums)
    return sums


def depths(parents: Ints) -> Ints:
    """Return the depth of each node. That of the root is 0."""
    return ancestor_sums(parents, np.ones(len(parents))).astype(int)


def is_valid_preorder(packed_splits: Ints) -> bool:
    """Return whether a sequence of splits and leaves is the preorder of exactly one binary tree."""
    if not len(packed_splits) or packed_splits.min() < LEAF:
        return False
    n_pending_subtrees = 1 + np.cumsum(np.where(packed_splits == LEAF, -1, 1))
    return bool(n_pending_subtrees[-1] == 0 and n_pending_subtrees[:-1].all())


def equalise_ties(probabilities: Floats, class_ends: Ints) -> Floats:
    """Make the classes that are most probable but for rounding exactly equal, in place.

    `argmax` then picks the first of them. `class_ends` is where each output's classes end, and is
    empty for regression, whose values are left alone.
    """
    if len(class_ends):
        for output in np.split(probabilities, class_ends[:-1], axis=1):
            highest = output.max(axis=1, keepdims=True)
            np.copyto(output, highest, where=output >= highest - PROBABILITY_TOLERANCE)
    return probabilities


def unfold(tree: Tree, class_ends: Ints) -> Nodes:
    """Return the statistics of all the nodes of a tree, by summing those of its leaves."""
    parents = parents_of(tree.packed_splits)
    is_leaf = tree.packed_splits == LEAF

    def sum_over_leaves(amounts: Floats) -> Floats:
        padded = np.zeros((len(parents), *amounts.shape[1:]))
        padded[is_leaf] = amounts
        return subtree_sums(parents, padded)

    # Relative weights cannot overflow, and outputs that are far from zero keep their digits.
    relative_weights = (tree.weights / tree.weights.max())[:, None]
    origin = 0 if len(class_ends) else tree.values[0]
    weighted_values = sum_over_leaves(relative_weights * (tree.values - origin))
    values = origin + weighted_values / sum_over_leaves(relative_weights)
    equalise_ties(values, class_ends)
    values[is_leaf] = tree.values
    if len(tree.inner_values):
        values[~is_leaf] = tree.inner_values
    return Nodes(
        parents=parents,
        n_samples=sum_over_leaves(tree.sizes),
        weights=sum_over_leaves(tree.weights),
        impurities=tree.impurities,
        values=values,
        n_branches=np.where(is_leaf, 0, 2),
    )


def remaining_nodes(parents: Ints, is_pruned: Ints) -> Ints:
    """Return whether each node remains when the pruned nodes lose their descendants."""
    return ancestor_sums(parents, is_pruned) == 0


def renumber_splits(packed_categories: Ints, new_numbers: Ints) -> Ints:
    """Return packed categories under their splits' new numbers. A negative number drops a split."""
    splits = new_numbers[category_split(packed_categories)]
    return np.sort(pack_category(splits, category_code(packed_categories))[splits >= 0])


def collapse(tree: Tree, nodes: Nodes, is_pruned: Ints) -> Tree:
    """Return the tree in which the pruned nodes are leaves."""
    remains = remaining_nodes(nodes.parents, is_pruned)
    was_split = tree.packed_splits != LEAF
    is_split = remains & was_split & ~is_pruned
    is_leaf = remains & ~is_split
    split_remains = is_split[was_split]
    new_split_numbers = np.where(split_remains, split_remains.cumsum() - 1, -1)
    return Tree(
        packed_splits=np.where(is_split, tree.packed_splits, np.int32(LEAF))[remains],
        impurities=tree.impurities[remains],
        thresholds=tree.thresholds[split_remains],
        categories=renumber_splits(tree.categories, new_split_numbers),
        sizes=nodes.n_samples[is_leaf].astype(np.int32),
        weights=nodes.weights[is_leaf],
        values=nodes.values[is_leaf],
        inner_values=nodes.values[is_split] if len(tree.inner_values) else nodes.values[:0].copy(),
    )


def impurity_decreases(nodes: Nodes) -> Floats:
    """Return the weighted impurity decrease of each node's split, and 0 for a leaf.

    decrease = (weight·impurity − Σ over the children of weight·impurity) / the root's weight
    """
    weighted_impurities = nodes.weights / nodes.weights[0] * nodes.impurities
    decreases = weighted_impurities - children_sums(nodes.parents, weighted_impurities)
    return np.where(nodes.is_leaf, 0, np.maximum(0, decreases))
