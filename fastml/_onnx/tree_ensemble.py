"""Binary trees as ONNX's `TreeEnsemble`, which compares in float64 and has sets of categories.

Its splits and its leaves are numbered apart, through all the trees, and a leaf holds one number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml._onnx.functions import rows_of
from fastml._onnx.graph import ML_DOMAIN, Tensor
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.packing import (
    category_code,
    category_split,
    split_feature,
    split_missing_go_to_left,
)
from fastml_kernels.tree.structure import LEAF, Tree, parents_of

ML_OPSET = 5
BRANCH_LEQ, BRANCH_MEMBER = 0, 6
# Some releases of onnxruntime take a root for a leaf if its children have the same number, even
# where one is a leaf and the other a split. With these unused leaves first, that never happens.
N_UNUSED_LEAVES = 2


class _Nodes(NamedTuple):
    """The splits and the leaves of some trees. A sample takes the true child if the test holds."""

    features: Ints
    thresholds: Floats  # NaN for a set of categories
    missing_is_true: Ints
    true_children: Ints
    false_children: Ints
    true_is_leaf: Ints
    false_is_leaf: Ints
    members: Floats  # of each set in turn, with NaN after it
    leaf_weights: Floats
    leaf_targets: Ints


def _members(tree: Tree) -> Floats:
    splits = category_split(tree.categories)
    ends = splits.searchsorted(np.flatnonzero(np.isnan(tree.thresholds)), side="right")
    return np.insert(category_code(tree.categories).astype(float), ends, np.nan)


def _nodes_of(
    tree: Tree, features: Ints | None, target: int, first_split: int, first_leaf: int
) -> _Nodes:
    packed, thresholds, weights = tree.packed_splits, tree.thresholds, tree.values[:, 0]
    if len(packed) == 1:  # a root must be a split
        packed, thresholds, weights = np.array([0, LEAF, LEAF]), np.zeros(1), weights.repeat(2)
    is_leaf = packed == LEAF
    numbers = (
        np.where(is_leaf, first_leaf + is_leaf.cumsum(), first_split + (~is_leaf).cumsum()) - 1
    )
    left = np.flatnonzero(~is_leaf) + 1
    right = np.flatnonzero(is_leaf[:-1]) + 1  # in preorder, a right child follows each leaf
    right = right[parents_of(packed)[right].argsort()]

    # A category that is listed goes the other way from missing values.
    splits = packed[~is_leaf]
    is_set = np.isnan(thresholds)
    missing_go_left = split_missing_go_to_left(splits) == 1
    true = np.where(is_set & missing_go_left, right, left)
    false = np.where(is_set & missing_go_left, left, right)
    return _Nodes(
        features=split_feature(splits) if features is None else features[split_feature(splits)],
        thresholds=thresholds,
        missing_is_true=missing_go_left & ~is_set,
        true_children=numbers[true],
        false_children=numbers[false],
        true_is_leaf=is_leaf[true],
        false_is_leaf=is_leaf[false],
        members=_members(tree),
        leaf_weights=weights,
        leaf_targets=np.full(len(weights), target),
    )


def sum_by_target(
    X: Tensor, trees: Sequence[Tree], n_targets: int, features: Sequence[Ints] | None = None
) -> Tensor:
    """Return the sums of each sample's leaves, (n_samples, n_targets), for trees of one value.

    The trees take the targets in turn. If given, `features[t]` lists the columns of tree t.
    """
    n_splits = np.array([max(1, len(tree.thresholds)) for tree in trees])
    roots = n_splits.cumsum() - n_splits
    parts = [
        _nodes_of(
            tree,
            features=None if features is None else features[t],
            target=t % n_targets,
            first_split=roots[t],
            first_leaf=N_UNUSED_LEAVES + roots[t] + t,
        )
        for t, tree in enumerate(trees)
    ]
    nodes = _Nodes._make(map(np.concatenate, zip(*parts, strict=True)))
    is_set = np.isnan(nodes.thresholds)
    sets = {"membership_values": nodes.members} if is_set.any() else {}
    X.graph.opsets[ML_DOMAIN] = ML_OPSET
    return X.apply(
        "TreeEnsemble",
        domain=ML_DOMAIN,
        n_targets=n_targets,
        tree_roots=roots.tolist(),
        nodes_featureids=nodes.features.tolist(),
        nodes_modes=np.where(is_set, BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
        nodes_splits=np.where(is_set, 0.0, nodes.thresholds),
        nodes_missing_value_tracks_true=nodes.missing_is_true.astype(int).tolist(),
        nodes_truenodeids=nodes.true_children.tolist(),
        nodes_falsenodeids=nodes.false_children.tolist(),
        nodes_trueleafs=nodes.true_is_leaf.astype(int).tolist(),
        nodes_falseleafs=nodes.false_is_leaf.astype(int).tolist(),
        leaf_weights=np.pad(nodes.leaf_weights, (N_UNUSED_LEAVES, 0)),
        leaf_targetids=np.pad(nodes.leaf_targets, (N_UNUSED_LEAVES, 0)).tolist(),
        **sets,
    )


def sum_in_order(X: Tensor, trees: Sequence[Tree], n_targets: int) -> Tensor:
    """Like `sum_by_target`, but add in the trees' order, so that targets tie as in the model.

    `TreeEnsemble` adds in an order that depends on the number of threads.
    """

    def of_block(block: Tensor) -> Tensor:
        by_tree = sum_by_target(block, trees, len(trees)).transpose(1, 0)
        by_round = by_tree.reshape(len(trees) // n_targets, n_targets, -1)
        return by_round.sum(axis=0).transpose(1, 0)

    return X.graph.by_blocks(of_block, X, len(trees))


def sum_of_values(
    X: Tensor, trees: Sequence[Tree], values: Floats, features: Sequence[Ints] | None = None
) -> Tensor:
    """Return what `Predictor.sums` does. `values` has a row for each leaf of each tree.

    Several values are looked up by the leaves, and added in the trees' order so that ties stay.
    """
    ends = np.cumsum([len(tree.sizes) for tree in trees])[:-1]

    def holding(weights: Floats) -> list[Tree]:
        pairs = zip(trees, np.split(weights.reshape(-1, 1), ends), strict=True)
        return [tree._replace(values=part) for tree, part in pairs]

    if values.shape[1] == 1:
        return sum_by_target(X, holding(values), 1, features)
    distinct, indices = _distinct_rows(values)

    def of_block(block: Tensor) -> Tensor:
        found = sum_by_target(block, holding(indices.astype(float)), len(trees), features)
        return rows_of(distinct, found.astype(np.int64).transpose(1, 0)).sum(axis=0)

    return X.graph.by_blocks(of_block, X, len(trees) * values.shape[1])


def _distinct_rows(values: Floats) -> tuple[Floats, Ints]:
    """Return a table that has every row of `values`, and each one's index in it.

    Most leaves of a full tree are pure, and those of one class share a row.
    """
    n_values = values.shape[1]
    largest = values.argmax(axis=1)
    is_pure = (np.count_nonzero(values, axis=1) == 1) & (values.max(axis=1) == 1)
    classes, pure_indices = np.unique(largest[is_pure], return_inverse=True)
    indices = len(classes) + (~is_pure).cumsum() - 1
    indices[is_pure] = pure_indices
    return np.vstack([classes[:, None] == np.arange(n_values), values[~is_pure]]), indices
