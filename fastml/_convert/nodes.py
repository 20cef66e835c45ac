"""A binary tree as we store it, and as scikit-learn's `Tree` does."""

from typing import Any

import numpy as np
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as TheirTree

from fastml._convert.thresholds import our_thresholds
from fastml.tree._view import TreeView
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.packing import pack_split
from fastml_kernels.tree.structure import LEAF, Tree, ancestor_sums, subtree_sums, unfold

# Values that differ by less than this fraction of the largest differ only by rounding.
VALUE_TOLERANCE = 2.0**-40


def their_tree(view: TreeView, values: Floats) -> TheirTree:
    """Return a tree with no category splits. `values` has the shape of `view.value`."""
    nodes = np.zeros(view.node_count, NODE_DTYPE)
    nodes["left_child"] = view.children_left
    nodes["right_child"] = view.children_right
    nodes["feature"] = view.feature
    nodes["threshold"] = view.threshold
    nodes["impurity"] = view.impurity
    nodes["n_node_samples"] = view.n_node_samples
    nodes["weighted_n_node_samples"] = view.weighted_n_node_samples
    nodes["missing_go_to_left"] = view.missing_go_to_left
    tree = TheirTree(view.n_features, np.array(view.n_classes, np.intp), view.n_outputs)
    tree.__setstate__(
        {
            "max_depth": view.max_depth,
            "node_count": view.node_count,
            "nodes": nodes,
            "values": np.array(values, float, order="C"),
        }
    )
    return tree


def _preorder(tree: TheirTree) -> Ints:
    """Return the nodes in preorder. A tree that grew best first numbers them as they were made."""
    splits = np.flatnonzero(tree.children_left != LEAF)
    left, right = tree.children_left[splits], tree.children_right[splits]
    parents = np.full(tree.node_count, -1)
    parents[left] = parents[right] = splits
    # A left child comes just after its parent, and a right child after the left one's subtree.
    offsets = np.zeros(tree.node_count)
    offsets[left] = 1
    offsets[right] = 1 + subtree_sums(parents, np.ones(tree.node_count))[left]
    return np.argsort(offsets + ancestor_sums(parents, offsets), kind="stable")


def our_tree(tree: TheirTree, class_ends: Ints) -> Tree:
    """Return the tree that sends every float64 row where scikit-learn's does."""
    order = _preorder(tree)
    is_leaf = tree.children_left[order] == LEAF
    leaves, splits = order[is_leaf], order[~is_leaf]
    packed_splits = pack_split(tree.feature[order], tree.missing_go_to_left[order])
    is_value = np.arange(tree.max_n_classes) < tree.n_classes[:, None]
    values = tree.value[:, is_value]
    ours = Tree(
        packed_splits=np.where(is_leaf, LEAF, packed_splits).astype(np.int32),
        impurities=tree.impurity[order],
        thresholds=our_thresholds(tree.threshold[splits]),
        categories=np.empty(0, int),
        sizes=tree.n_node_samples[leaves].astype(np.int32),
        weights=tree.weighted_n_node_samples[leaves],
        values=np.ascontiguousarray(values[leaves]),
        inner_values=np.empty((0, values.shape[1])),
    )
    means = unfold(ours, class_ends).values[~is_leaf]
    if np.allclose(means, values[splits], rtol=0, atol=VALUE_TOLERANCE * np.abs(values).max()):
        return ours
    return ours._replace(inner_values=np.ascontiguousarray(values[splits]))


def features_with_missing(tree: Any) -> list[int]:
    """Return the features whose splits in scikit-learn's tree show missing values in training.

    Without any, a split has a finite threshold, and sends them to the child of more samples.
    """
    splits = np.flatnonzero(tree.children_left != LEAF)
    sizes = tree.n_node_samples
    is_left_larger = sizes[tree.children_left[splits]] > sizes[tree.children_right[splits]]
    shows_missing = tree.missing_go_to_left[splits] != is_left_larger
    shows_missing |= np.isinf(tree.threshold[splits])
    return np.unique(tree.feature[splits[shows_missing]]).tolist()
