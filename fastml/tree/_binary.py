"""The base of the estimators that are one binary `Tree`."""

import operator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base.categories import category_codes
from fastml._base.schema import Schema, for_users
from fastml._base.state import Array
from fastml.tree._model import TreeModel
from fastml.tree._view import TreeView
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.tree.packing import category_code, category_split, pack_category, split_feature
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import LEAF, Nodes, Tree, collapse, is_valid_preorder, unfold

TREE_STATE = {
    "_packed_splits": Array("i", ("nodes",)),
    "_impurities": Array("f", ("nodes",)),
    "_thresholds": Array("f", ("splits",)),
    "_members": Array("i", ("members",)),
    "_sizes": Array("i", ("leaves",)),
    "_weights": Array("f", ("leaves",)),
    "_leaf_values": Array("f", ("leaves", "values")),
    "_inner_values": Array("f", ("splits with values", "values")),
}
# The attributes of `TREE_STATE` store the fields of the `Tree`, in the same order.
_tree_attributes = operator.attrgetter(*TREE_STATE)


def features_of_listed_categories(tree: Tree) -> Ints:
    """Return the feature of each category that a split lists."""
    packed_splits = tree.packed_splits[tree.packed_splits != LEAF]
    return split_feature(packed_splits[category_split(tree.categories)])


class BinaryTreeModel(TreeModel):
    """A tree whose nodes have two children or none."""

    _state: ClassVar = {**TreeModel._state, **TREE_STATE}
    _derived: ClassVar[tuple[str, ...]] = ("_view",)

    def _binary(self, tree: Any) -> Tree:
        """Return the `Tree` inside what `_grow` returns."""
        return tree

    def _find_leaves(self, tree: Any, X: Matrix, predictor: Predictor) -> Ints:
        """Return each sample's leaf, given the predictor of the tree."""
        return predictor.leaves(X, self.n_jobs)[:, 0]

    def _unfold(self, tree: Any) -> Nodes:
        return unfold(self._binary(tree), self._class_ends)

    def _split_features(self, tree: Any) -> Ints:
        return split_feature(self._binary(tree).packed_splits)

    def _split_bits(self, tree: Any, nodes: Nodes) -> Floats:
        """A threshold is one of n_samples − 1. A subset takes a bit for each category but one."""
        by_feature = self._schema.n_categories
        n_categories = np.array([by_feature.get(j, 0) for j in self._split_features(tree).tolist()])
        subset_bits = np.minimum(n_categories, nodes.n_samples) - 1
        threshold_bits = np.log2(np.maximum(1, nodes.n_samples - 1))
        return np.where(n_categories > 0, subset_bits, threshold_bits)

    def _sum_by_final_node(self, tree: Any, X: Matrix, amounts: Floats) -> Floats:
        binary = self._binary(tree)
        leaves = self._find_leaves(tree, X, Predictor([binary]))
        final_nodes = np.flatnonzero(binary.packed_splits == LEAF)[leaves]
        n_nodes = len(binary.packed_splits)
        return np.column_stack([np.bincount(final_nodes, column, n_nodes) for column in amounts.T])

    def _collapse(self, tree: Any, nodes: Nodes, is_pruned: Ints) -> Any:
        return collapse(tree, nodes, is_pruned)

    def _set_tree(self, tree: Any) -> None:
        self.__dict__.update(zip(TREE_STATE, tree, strict=True))

    def _get_tree(self) -> Any:
        return Tree._make(_tree_attributes(self))

    def _n_split_features(self) -> int:
        """Return the number of features that a split may test."""
        return self.n_features_in_

    def _verify(self) -> None:
        tree = self._binary(self._get_tree())
        n_splits = len(tree.packed_splits) // 2
        self._require(is_valid_preorder(tree.packed_splits), "splits")
        self._require(split_feature(tree.packed_splits.max()) < self._n_split_features(), "splits")
        self._require(len(tree.thresholds) == n_splits == len(tree.sizes) - 1, "thresholds")
        self._require(len(tree.inner_values) in (0, n_splits), "internal values")
        self._require(tree.sizes.sum() == self._n_rows, "leaf sizes")
        self._require(
            not len(self._class_ends) or tree.values.shape[1] == self._class_ends[-1], "values"
        )
        if len(tree.categories):
            splits = category_split(tree.categories)
            self._require(((splits >= 0) & (splits < n_splits)).all(), "categories")
            by_feature = self._schema.n_categories
            counts = [by_feature.get(j, 0) for j in features_of_listed_categories(tree).tolist()]
            self._require((category_code(tree.categories) < counts).all(), "categories")
            self._require((np.diff(tree.categories) > 0).all(), "categories")

    def _derive(self) -> None:
        self._view = TreeView(self._binary(self._get_tree()), self._class_ends, self._schema)

    def _recoded(self, schema: Schema) -> Self:
        """Return a copy of a CART tree with the same predictions, for more categories.

        No split lists a new category, so it goes where it went while it was unseen.
        """
        tree = self._get_tree()
        features = features_of_listed_categories(tree)
        codes = category_code(tree.categories)
        for j in np.unique(features).tolist():
            known = self._schema.categories[j]
            if len(known) < len(schema.categories[j]):
                new_codes = category_codes(known, schema.categories[j], schema.column(j))
                codes[features == j] = new_codes[codes[features == j]]
        recoded = type(self)()
        recoded.__dict__.update(vars(self))
        recoded._adopt(schema)
        categories = np.sort(pack_category(category_split(tree.categories), codes))
        recoded._set_tree(tree._replace(categories=categories))
        recoded._derive()
        return recoded

    def _leaves_of(self, X: Any) -> Ints:
        X = self._checked(self._conform(X))
        return self._find_leaves(self._get_tree(), X, self._view._predictor)

    def _values(self, X: Any) -> Floats:
        leaves = self._leaves_of(X)
        values = self._view._tree.values
        require_memory(len(leaves) * values[0].nbytes, "A probability for each row and class")
        return values[leaves]

    def apply(self, X: ArrayLike, check_input: bool = True) -> Ints:
        """Return the number of each sample's leaf among all the nodes.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            The samples. They may be sparse if those of `fit` may.
        check_input : bool, default=True
            Has no effect: X is always checked.
        """
        leaves = self._leaves_of(X)
        return self._view._leaf_nodes(leaves)

    def decision_path(self, X: ArrayLike, check_input: bool = True) -> Matrix:
        """Return a sparse indicator of the nodes that each sample passes through.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            The samples. They may be sparse if those of `fit` may.
        check_input : bool, default=True
            Has no effect: X is always checked.
        """
        leaf_nodes = self.apply(X)
        return for_users(self._view._paths(leaf_nodes))
