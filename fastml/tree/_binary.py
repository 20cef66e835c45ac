"""A model that is one binary `Tree`."""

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
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.sorting import PLACE
from fastml_kernels.tree.structure import LEAF, Nodes, Tree, collapse, is_whole, unfold

TREE_STATE = {
    "_tests": Array("i", ("nodes",)),
    "_impurities": Array("f", ("nodes",)),
    "_thresholds": Array("f", ("splits",)),
    "_members": Array("i", ("members",)),
    "_sizes": Array("i", ("leaves",)),
    "_weights": Array("f", ("leaves",)),
    "_leaf_values": Array("f", ("leaves", "values")),
    "_inner_values": Array("f", ("splits with values", "values")),
}


class BinaryTreeModel(TreeModel):
    """Its state is the arrays of the tree, under the names of `TREE_STATE`."""

    _state: ClassVar = {**TreeModel._state, **TREE_STATE}
    _derived: ClassVar[tuple[str, ...]] = ("_view",)

    def _binary(self, tree: Any) -> Tree:
        """Return the `Tree` of what `_grow` gives."""
        return tree

    def _leaves(self, tree: Any, X: Matrix, predictor: Predictor) -> Ints:
        return predictor.leaves(X, self.n_jobs)[:, 0]

    def _unfold(self, tree: Any) -> Nodes:
        return unfold(self._binary(tree), self._ends)

    def _columns(self, tree: Any) -> Ints:
        return self._binary(tree).tests >> 1

    def _test_bits(self, tree: Any, nodes: Nodes) -> Floats:
        """A threshold is one of the gaps between rows. A subset takes a bit for each category."""
        counts, columns = self._schema.n_categories, self._columns(tree).tolist()
        bits = np.array([counts.get(j, 0) for j in columns])
        return np.where(
            bits > 0, np.minimum(bits, nodes.sizes) - 1, np.log2(np.maximum(1, nodes.sizes - 1))
        )

    def _arrivals(self, tree: Any, X: Matrix, table: Floats) -> Floats:
        binary = self._binary(tree)
        stops = np.flatnonzero(binary.tests == LEAF)[self._leaves(tree, X, Predictor([binary]))]
        return np.column_stack([np.bincount(stops, line, len(binary.tests)) for line in table.T])

    def _collapse(self, tree: Any, nodes: Nodes, is_cut: Ints) -> Any:
        return collapse(tree, nodes, is_cut)

    def _keep(self, tree: Any) -> None:
        self.__dict__.update(zip(TREE_STATE, tree, strict=True))

    def _kept(self) -> Any:
        return Tree._make(map(vars(self).__getitem__, TREE_STATE))

    def _n_tested(self) -> int:
        """Return the number of columns that a split may test."""
        return self.n_features_in_

    def _verify(self) -> None:
        tree, ends = self._binary(self._kept()), self._ends
        n_splits, members = len(tree.tests) // 2, tree.members
        self._require(is_whole(tree.tests) and tree.tests.max() >> 1 < self._n_tested(), "tests")
        self._require(len(tree.thresholds) == n_splits == len(tree.sizes) - 1, "thresholds")
        self._require(len(tree.inner_values) in (0, n_splits), "inner values")
        self._require(tree.sizes.sum() == self._n_rows, "sizes")
        self._require(not len(ends) or tree.values.shape[1] == ends[-1], "values")
        if len(members):
            self._require(((members >= 0) & (members >> 32 < n_splits)).all(), "members")
            counts, columns = self._schema.n_categories, tree.tests[tree.tests != LEAF] >> 1
            limits = [counts.get(j, 0) for j in columns[members >> 32].tolist()]
            self._require((members & PLACE < limits).all(), "members")
            self._require((np.diff(members) > 0).all(), "members")

    def _derive(self) -> None:
        self._view = TreeView(self._binary(self._kept()), self._ends, self._schema)

    def _recoded(self, schema: Schema) -> Self:
        """Return a copy with the same answers, for a schema that has more categories.

        No split lists a new category, so it goes where it went while it was unseen.
        """
        tests, members = vars(self)["_tests"], vars(self)["_members"]
        columns, codes = tests[tests != LEAF][members >> 32] >> 1, members & PLACE
        for j in np.unique(columns).tolist():
            if len(known := self._schema.categories[j]) < len(schema.categories[j]):
                new_codes = category_codes(known, schema.categories[j], schema.column(j))
                codes[columns == j] = new_codes[codes[columns == j]]
        other: Any = object.__new__(type(self))
        vars(other).update(vars(self), _members=np.sort((members >> 32 << 32) + codes))
        other._adopt(schema)
        other._derive()
        return other

    def _leaves_of(self, X: Any) -> Ints:
        X = self._conform(X)
        return self._leaves(self._kept(), self._checked(X), self._view._predictor)

    def _values(self, X: Any) -> Floats:
        leaves, values = self._leaves_of(X), self._view._tree.values
        require_memory(len(leaves) * values[0].nbytes, "A probability for each row and class")
        return values[leaves]

    def apply(self, X: ArrayLike, check_input: bool = True) -> Ints:
        """Return the number of each row's leaf among all the nodes."""
        leaves = self._leaves_of(X)
        return self._view._leaf_nodes(leaves)

    def decision_path(self, X: ArrayLike, check_input: bool = True) -> Matrix:
        """Return a sparse indicator of the nodes that each row passes."""
        ends = self.apply(X)
        return for_users(self._view._paths(ends))
