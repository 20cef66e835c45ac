"""`tree_`: a binary tree as scikit-learn lays it out, in arrays with an item for each node."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base.checks import check_not_infinite
from fastml._base.schema import Schema, conform, for_users
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.tree.packing import (
    category_code,
    pack_category,
    split_feature,
    split_missing_go_to_left,
)
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import LEAF, Nodes, Tree, depths, impurity_decreases, unfold

UNDEFINED = -2


def _array(make: Callable[["TreeView"], Any]) -> Any:
    """An array that is made when first read. It is read-only, since a change would do nothing."""
    return lazy(functools.wraps(make)(lambda view: frozen(make(view))))


class TreeView:
    """The nodes of a fitted tree in preorder. A leaf has children −1, and feature and threshold −2.

    A split on a categorical feature has the threshold NaN: see `left_categories`.
    """

    def __init__(self, tree: Tree, class_ends: Ints, schema: Schema) -> None:
        self._tree = tree
        self._class_ends = class_ends
        self._schema = schema
        self.node_count = self.capacity = len(tree.packed_splits)
        self.n_leaves = len(tree.sizes)
        self.n_features = schema.n_features
        self.n_outputs = len(class_ends) or tree.values.shape[1]

    def __reduce__(self) -> Any:
        return type(self), (self._tree, self._class_ends, self._schema)

    @lazy
    def _predictor(self) -> Predictor:
        return Predictor([self._tree])

    @lazy
    def _nodes(self) -> Nodes:
        return unfold(self._tree, self._class_ends)

    @_array
    def n_classes(self) -> Ints:
        return (
            np.diff(self._class_ends, prepend=0)
            if len(self._class_ends)
            else np.ones(self.n_outputs, int)
        )

    @property
    def max_n_classes(self) -> int:
        return int(self.n_classes.max())

    @property
    def max_depth(self) -> int:
        return int(depths(self._nodes.parents).max())

    @_array
    def children_left(self) -> Ints:
        return np.where(self._nodes.is_leaf, LEAF, np.arange(1, self.node_count + 1))

    @_array
    def children_right(self) -> Ints:
        children = np.full(self.node_count, LEAF)
        np.maximum.at(children, self._nodes.parents[1:], np.arange(1, self.node_count))
        return children

    @_array
    def feature(self) -> Ints:
        return np.where(
            self._nodes.is_leaf, UNDEFINED, split_feature(self._tree.packed_splits)
        ).astype(int)

    @_array
    def threshold(self) -> Floats:
        thresholds = np.full(self.node_count, float(UNDEFINED))
        thresholds[~self._nodes.is_leaf] = self._tree.thresholds
        return thresholds

    @_array
    def missing_go_to_left(self) -> Ints:
        goes_left = split_missing_go_to_left(self._tree.packed_splits)
        return np.where(self._nodes.is_leaf, 0, goes_left).astype(np.uint8)

    @_array
    def impurity(self) -> Floats:
        return self._tree.impurities

    @_array
    def n_node_samples(self) -> Ints:
        return self._nodes.n_samples.astype(int)

    @_array
    def weighted_n_node_samples(self) -> Floats:
        return self._nodes.weights

    @_array
    def value(self) -> Floats:
        values = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        values[:, np.arange(self.max_n_classes) < self.n_classes[:, None]] = self._nodes.values
        return values

    @_array
    def _split_numbers(self) -> Ints:
        return np.cumsum(self._tree.packed_splits != LEAF) - 1

    def _listed_categories(self, node: int) -> Ints:
        """Return the codes of the categories that go the other way from a node's missing values."""
        split = self._split_numbers[node]
        categories = self._tree.categories
        start, end = categories.searchsorted([pack_category(split, 0), pack_category(split + 1, 0)])
        return category_code(categories[start:end])

    def left_categories(self, node: int) -> list[Any]:
        """Return the known categories that a node sends left. Others go where missing values do."""
        if not np.isnan(self.threshold[node]):
            raise ValueError(f"Node {node} does not split on a categorical feature.")
        categories = self._schema.categories[self.feature[node]]
        listed = set(self._listed_categories(node))
        if self.missing_go_to_left[node]:
            return [value for code, value in enumerate(categories) if code not in listed]
        return [value for code, value in enumerate(categories) if code in listed]

    def _leaf_nodes(self, leaves: Ints) -> Ints:
        """Return the numbers among all the nodes of leaves that are numbered among the leaves."""
        return np.flatnonzero(self._tree.packed_splits == LEAF)[leaves]

    def _paths(self, nodes: Ints) -> Matrix:
        """Return the indicator of the nodes on the path from the root to each of these."""
        lengths = self.compute_node_depths()[nodes]
        indptr = np.append(0, lengths.cumsum())
        indices = np.empty(lengths.sum(), int)
        positions = indptr[1:] - 1
        while len(nodes):  # all the paths are written backwards, a level at a time
            indices[positions] = nodes
            has_parent = nodes > 0
            positions = positions[has_parent] - 1
            nodes = self._nodes.parents[nodes[has_parent]]
        shape = len(lengths), self.node_count
        return sparse.csr_array((np.ones(len(indices), int), indices, indptr), shape)

    def apply(self, X: ArrayLike) -> Ints:
        """Return the node where each sample ends."""
        X = check_not_infinite(conform(X, self._schema, "The tree"), self._schema)
        return self._leaf_nodes(self._predictor.leaves(X)[:, 0])

    def decision_path(self, X: ArrayLike) -> Matrix:
        """Return a sparse indicator of the nodes that each sample passes through."""
        return for_users(self._paths(self.apply(X)))

    def predict(self, X: ArrayLike) -> Floats:
        """Return the `value` of each sample's leaf."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def compute_node_depths(self) -> Ints:
        """Return each node's depth. The root's is 1."""
        return 1 + depths(self._nodes.parents)

    def compute_feature_importances(self, normalize: bool = True) -> Floats:
        """Return the impurity decrease of each feature's splits, or its fraction of the total."""
        features = np.maximum(0, self.feature)  # a leaf's decrease is 0
        decreases = np.bincount(features, impurity_decreases(self._nodes), self.n_features)
        return decreases / (decreases.sum() or 1) if normalize else decreases
