"""Trees as the SHAP kernels read them: one output's splits in preorder, a record for each.

A subtree whose leaves all have the same value of that output counts as one leaf. So each class of a
fully grown forest keeps only a small part of the splits.

The kernels hold their state for the current *path*, from a root to a split. The split at level l of
the path has the *edges* 2l + 1 and 2l + 2 to its children, and a root hangs from edge 0. The path's
distinct features are numbered by their first splits, and that number is a feature's *slot*.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.packing import category_code, split_feature, split_missing_go_to_left
from fastml_kernels.tree.predictor_layout import (
    CATEGORY_BITS,
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_CATEGORY_BITS,
    N_FIELDS,
    PACKED_SPLIT,
    RIGHT_CHILD,
    LinkedTrees,
    child_as_leaf,
)
from fastml_kernels.tree.tree_sum import TreeSum

LEFT, RIGHT = 0, 1
ROOT_EDGE = 0
# A branch of no cover gets this fraction, which adds nothing to a sum but has a sign.
MIN_FRACTION = 2.0**-600
SPLIT_DTYPE = np.dtype(
    [
        ("threshold", "f8"),  # NaN for a categorical feature
        ("left_fraction", "f8"),  # of the split's cover, which is its training weight
        ("right_fraction", "f8"),
        ("fraction", "f8"),  # of its parent's cover
        ("feature_fraction", "f8"),  # the product of the fractions at its feature's earlier splits
        ("left_value", "f8"),  # if that child is a leaf
        ("right_value", "f8"),
        ("number", "i4"),  # in the `LinkedTrees`
        ("category_bits", "i4"),
        ("column", "i4"),  # its feature's place in `Layout.features`
        ("level", "i4"),
        ("edge", "i4"),  # from its parent
        ("feature_edge", "i4"),  # the path's edge from its feature's last split, or ROOT_EDGE
        ("slot", "i4"),
        ("n_slots", "i4"),  # of the path down to it
        ("tree_slots", "i4"),  # at a root: the greatest `n_slots` in its tree
        ("missing_go_to_left", "?"),
        ("left_is_leaf", "?"),
        ("right_is_leaf", "?"),
    ],
    align=True,
)
# The columns of the stack of splits that wait to be laid out.
NUMBER, EDGE = range(2)


class Subtrees(NamedTuple):
    """The leaves of a `TreeSum`, and what is known of the subtree below each split."""

    linked: LinkedTrees
    values: Floats
    leaf_covers: Floats
    scale: float  # multiplies every value
    covers: Floats  # (n_splits,)
    first_leaves: Ints  # (n_splits,)
    varies: Ints  # (n_splits, n_values): whether the leaves' values differ
    n_varying: Ints  # (n_trees, n_values): the splits whose subtrees vary


class Layout(NamedTuple):
    """Some trees, for one output."""

    splits: Any  # of `SPLIT_DTYPE`
    features: Ints  # those that the splits test
    high_categories: Ints  # as in `LinkedTrees`
    n_levels: int
    n_slots: int
    constant: float  # the sum of the trees that are one leaf
    mean: float  # the sum of the other trees' means, weighted by cover

    @property
    def n_edges(self) -> int:
        """The number of edges that a path may use."""
        return 2 * self.n_levels + 1

    @property
    def n_codes(self) -> int:
        """A number above the code of every listed category."""
        return int(category_code(self.high_categories).max(initial=N_CATEGORY_BITS)) + 1


@inline
def edge_to(level: int, side: int) -> int:
    """Return the edge from the path's split at this level to its `LEFT` or `RIGHT` child."""
    return 2 * level + 1 + side


@inline
def level_above(edge: int) -> int:
    """Return the level of the split that an edge leaves, which is −1 for `ROOT_EDGE`."""
    return (edge - 1) >> 1


@inline
def side_of(edge: int) -> int:
    """Return whether an edge leads `LEFT` or `RIGHT`."""
    return (edge - 1) & 1


@inline
def next_level(splits: Any, index: int) -> int:
    """Return the next split's level. The path's splits from that level down are then finished."""
    return splits[index + 1].level if index + 1 < len(splits) else 0


@inline
def _cover(subtrees: Subtrees, node: int) -> float:
    return subtrees.covers[node] if node >= 0 else subtrees.leaf_covers[child_as_leaf(node)]


@inline
def _first_leaf(subtrees: Subtrees, node: int) -> int:
    return subtrees.first_leaves[node] if node >= 0 else child_as_leaf(node)


@inline
def _is_constant(subtrees: Subtrees, node: int, value_index: int) -> bool:
    return node < 0 or not subtrees.varies[node, value_index]


@inline
def _constant_value(subtrees: Subtrees, node: int, value_index: int) -> float:
    return subtrees.scale * subtrees.values[_first_leaf(subtrees, node), value_index]


@kernel
def _summarise(subtrees: Subtrees) -> None:
    """Write the last four fields of `subtrees`. Backwards, children come before their parents."""
    fields = subtrees.linked.fields
    tree = len(subtrees.linked.roots) - 1
    for split in range(len(subtrees.covers) - 1, -1, -1):
        while not 0 <= subtrees.linked.roots[tree] <= split:
            tree -= 1
        left = fields[N_FIELDS * split + LEFT_CHILD]
        right = fields[N_FIELDS * split + RIGHT_CHILD]
        subtrees.covers[split] = _cover(subtrees, left) + _cover(subtrees, right)
        subtrees.first_leaves[split] = _first_leaf(subtrees, left)
        left_values = subtrees.values[_first_leaf(subtrees, left)]
        right_values = subtrees.values[_first_leaf(subtrees, right)]
        varies = subtrees.varies[split]
        for k in range(len(varies)):
            varies[k] = left_values[k] != right_values[k]
        for child in (left, right):
            if child >= 0:
                for k in range(len(varies)):
                    varies[k] |= subtrees.varies[child, k]
        for k in range(len(varies)):
            subtrees.n_varying[tree, k] += varies[k]


def subtrees_of(model: TreeSum, scale: float) -> Subtrees:
    """Return the model with the cover of each split, and the outputs that vary below it."""
    n_splits, n_values = model.n_splits, model.values.shape[1]
    subtrees = Subtrees(
        linked=model.predictor.linked,
        values=frozen(model.values, float),
        leaf_covers=frozen(model.leaf_weights, float),
        scale=float(scale),
        covers=np.empty(n_splits),
        first_leaves=np.empty(n_splits, np.int32),
        varies=np.empty((n_splits, n_values), np.uint8),
        n_varying=np.zeros((model.n_trees, n_values), np.int32),
    )
    _summarise(subtrees)
    return subtrees


class _Workspace(NamedTuple):
    stack: Ints  # (at least the depth + 1, 2)
    path: Ints  # the record at each level
    columns: Ints  # for each feature: 1 + its column, or 0 if it has none yet
    features: Ints  # of each column
    last_levels: Ints  # for each column: the level of its last split on the path, or −1


@inline
def _fraction(child_cover: float, cover: float) -> float:
    return max(MIN_FRACTION, child_cover / cover) if cover > 0 else 0.5


@inline
def _describe(subtrees: Subtrees, split: Any, value_index: int) -> None:
    """Write the fields of a split's record that do not depend on the path."""
    start = N_FIELDS * split.number
    fields = subtrees.linked.fields
    left = fields[start + LEFT_CHILD]
    right = fields[start + RIGHT_CHILD]
    cover = subtrees.covers[split.number]
    split.threshold = subtrees.linked.thresholds[FLOATS_PER_SPLIT * split.number]
    split.category_bits = fields[start + CATEGORY_BITS]
    split.missing_go_to_left = split_missing_go_to_left(fields[start + PACKED_SPLIT])
    split.left_fraction = _fraction(_cover(subtrees, left), cover)
    split.right_fraction = _fraction(_cover(subtrees, right), cover)
    split.left_is_leaf = _is_constant(subtrees, left, value_index)
    split.right_is_leaf = _is_constant(subtrees, right, value_index)
    if split.left_is_leaf:
        split.left_value = _constant_value(subtrees, left, value_index)
    if split.right_is_leaf:
        split.right_value = _constant_value(subtrees, right, value_index)


@inline
def _join_path(splits: Any, index: int, workspace: _Workspace) -> None:
    """Put a split at the end of the path, and write the fields that depend on its ancestors."""
    split = splits[index]
    path = workspace.path
    path[split.level] = index
    split.fraction = 1.0
    split.n_slots = 0
    if split.level > 0:
        parent = splits[path[split.level - 1]]
        is_left = side_of(split.edge) == LEFT
        split.fraction = parent.left_fraction if is_left else parent.right_fraction
        split.n_slots = parent.n_slots
    last_level = workspace.last_levels[split.column]
    workspace.last_levels[split.column] = split.level
    if last_level < 0:
        split.feature_edge = ROOT_EDGE
        split.feature_fraction = 1.0
        split.slot = split.n_slots
        split.n_slots += 1
    else:
        ancestor = splits[path[last_level]]
        its_child = splits[path[last_level + 1]]
        split.feature_edge = its_child.edge
        split.feature_fraction = ancestor.feature_fraction * its_child.fraction
        split.slot = ancestor.slot


@kernel
def _lay_out(
    subtrees: Subtrees, trees: Ints, value_index: int, splits: Any, workspace: _Workspace
) -> tuple[int, int, int, float, float]:
    """Write the records of these trees. Return the number of columns and the rest of `Layout`."""
    fields = subtrees.linked.fields
    stack = workspace.stack
    index = n_columns = n_levels = n_slots = 0
    constant = mean = 0.0
    for tree in trees:
        root = subtrees.linked.roots[tree]
        if _is_constant(subtrees, root, value_index):
            constant += _constant_value(subtrees, root, value_index)
            continue
        root_index = index
        tree_slots = 0
        tree_mean = 0.0
        stack[0, NUMBER] = root
        stack[0, EDGE] = ROOT_EDGE
        n_stacked = 1
        while n_stacked > 0:
            n_stacked -= 1
            split = splits[index]
            split.number = stack[n_stacked, NUMBER]
            split.edge = stack[n_stacked, EDGE]
            split.level = level_above(split.edge) + 1
            feature = split_feature(fields[N_FIELDS * split.number + PACKED_SPLIT])
            if workspace.columns[feature] == 0:
                workspace.features[n_columns] = feature
                workspace.last_levels[n_columns] = -1
                n_columns += 1
                workspace.columns[feature] = n_columns
            split.column = workspace.columns[feature] - 1
            _describe(subtrees, split, value_index)
            _join_path(splits, index, workspace)
            index += 1
            n_levels = max(n_levels, split.level + 1)
            tree_slots = max(tree_slots, split.n_slots)

            for side in (RIGHT, LEFT):
                child = fields[N_FIELDS * split.number + LEFT_CHILD + side]
                if _is_constant(subtrees, child, value_index):
                    value = split.left_value if side == LEFT else split.right_value
                    tree_mean += _cover(subtrees, child) / subtrees.covers[root] * value
                else:
                    stack[n_stacked, NUMBER] = child
                    stack[n_stacked, EDGE] = edge_to(split.level, side)
                    n_stacked += 1
            upcoming = level_above(stack[n_stacked - 1, EDGE]) + 1 if n_stacked > 0 else 0
            for level in range(split.level, upcoming - 1, -1):
                finished = splits[workspace.path[level]]
                workspace.last_levels[finished.column] = level_above(finished.feature_edge)
        splits[root_index].tree_slots = tree_slots
        n_slots = max(n_slots, tree_slots)
        mean += tree_mean
    return n_columns, n_levels, n_slots, constant, mean


def lay_out(subtrees: Subtrees, trees: Ints, value_index: int, n_features: int) -> Layout:
    """Return the layout of these trees, for one column of the leaves' values."""
    n_splits = int(subtrees.n_varying[trees, value_index].sum())
    splits = np.empty(n_splits, SPLIT_DTYPE)
    workspace = _Workspace(
        stack=np.empty((n_splits + 1, 2), np.int32),
        path=np.empty(n_splits, np.int32),
        columns=np.zeros(n_features, np.int32),
        features=np.empty(n_features, np.int64),
        last_levels=np.empty(n_features, np.int32),
    )
    n_columns, n_levels, n_slots, constant, mean = _lay_out(
        subtrees, frozen(trees, int), value_index, splits, workspace
    )
    features, high_categories = workspace.features[:n_columns], subtrees.linked.high_categories
    return Layout(splits, features, high_categories, n_levels, n_slots, constant, mean)
