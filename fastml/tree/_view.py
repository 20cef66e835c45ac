"""`tree_`: a binary tree with a line for each node, as scikit-learn lays it out."""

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
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.sorting import PLACE
from fastml_kernels.tree.structure import LEAF, Nodes, Tree, depths, gains, unfold

UNDEFINED = -2


def _array(make: Callable[["TreeView"], Any]) -> Any:
    """An array that is made when first read. It is read-only, since a change would do nothing."""
    return lazy(functools.wraps(make)(lambda view: frozen(make(view))))


class TreeView:
    """The nodes of a fitted tree in preorder. A leaf has children −1, and feature and threshold −2.

    A split on a category column has the threshold NaN: see `left_categories`.
    """

    def __init__(self, tree: Tree, ends: Ints, schema: Schema) -> None:
        self._tree, self._ends, self._schema = tree, ends, schema
        self.node_count = self.capacity = len(tree.tests)
        self.n_leaves, self.n_features = len(tree.sizes), schema.n_columns
        self.n_outputs = len(ends) or tree.values.shape[1]

    def __reduce__(self) -> Any:
        return type(self), (self._tree, self._ends, self._schema)

    @lazy
    def _predictor(self) -> Predictor:
        return Predictor([self._tree])

    @lazy
    def _nodes(self) -> Nodes:
        return unfold(self._tree, self._ends)

    @_array
    def n_classes(self) -> Ints:
        return np.diff(self._ends, prepend=0) if len(self._ends) else np.ones(self.n_outputs, int)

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
        return np.where(self._nodes.is_leaf, UNDEFINED, self._tree.tests >> 1).astype(int)

    @_array
    def threshold(self) -> Floats:
        thresholds = np.full(self.node_count, float(UNDEFINED))
        thresholds[~self._nodes.is_leaf] = self._tree.thresholds
        return thresholds

    @_array
    def missing_go_to_left(self) -> Ints:
        return (self._tree.tests & ~self._nodes.is_leaf).astype(np.uint8)

    @_array
    def impurity(self) -> Floats:
        return self._tree.impurities

    @_array
    def n_node_samples(self) -> Ints:
        return self._nodes.sizes.astype(int)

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
        return np.cumsum(self._tree.tests != LEAF) - 1

    def _members(self, node: int) -> Ints:
        split, members = self._split_numbers[node], self._tree.members
        return members[slice(*members.searchsorted([split << 32, split + 1 << 32]))] & PLACE

    def left_categories(self, node: int) -> list[Any]:
        """Return the known categories that a node sends left. Others go where missing values do."""
        if not np.isnan(self.threshold[node]):
            raise ValueError(f"Node {node} does not split a category column.")
        values, members = self._schema.categories[self.feature[node]], set(self._members(node))
        return [v for c, v in enumerate(values) if (c in members) != self.missing_go_to_left[node]]

    def _leaf_nodes(self, leaves: Ints) -> Ints:
        return np.flatnonzero(self._tree.tests == LEAF)[leaves]

    def _paths(self, ends: Ints) -> Matrix:
        """Return the indicator of the nodes from the root to each of these."""
        lengths, parents = self.compute_node_depths()[ends], self._nodes.parents
        starts, indices = np.append(0, lengths.cumsum()), np.empty(lengths.sum(), int)
        places = starts[1:]
        while len(ends):
            indices[places - 1] = ends
            places, ends = places[ends > 0] - 1, parents[ends[ends > 0]]
        shape = len(lengths), self.node_count
        return sparse.csr_array((np.ones(len(indices), int), indices, starts), shape)

    def apply(self, X: ArrayLike) -> Ints:
        """Return the node where each row ends."""
        X = check_not_infinite(conform(X, self._schema, "The tree"), self._schema)
        return self._leaf_nodes(self._predictor.leaves(X)[:, 0])

    def decision_path(self, X: ArrayLike) -> Matrix:
        """Return a sparse indicator of the nodes that each row passes."""
        return for_users(self._paths(self.apply(X)))

    def predict(self, X: ArrayLike) -> Floats:
        """Return the `value` of each row's leaf."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def compute_node_depths(self) -> Ints:
        """Return each node's depth. The root's is 1."""
        return 1 + depths(self._nodes.parents)

    def compute_feature_importances(self, normalize: bool = True) -> Floats:
        """Return the fall in impurity at each column's splits, or its share of all."""
        credits = np.bincount(np.maximum(0, self.feature), gains(self._nodes), self.n_features)
        return credits / ((normalize and credits.sum()) or 1)
