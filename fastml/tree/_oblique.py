"""Trees with linear-combination splits."""

from typing import Any, ClassVar, TypeAlias

import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.state import Array
from fastml._shared.tree_limits import BINARY_RULES
from fastml._shared.tree_outputs import Classifies
from fastml.tree._binary import BinaryTreeModel
from fastml.tree._pruning import PRUNING_RULES, Training
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.tree.oblique import MOST_DIRECTIONS, Planes, grow_oblique, oblique_leaves
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import Nodes, Tree, collapse

Oblique: TypeAlias = tuple[Tree, Planes]
TERMS = ("planes", "terms")
PLANE_STATE = {
    "_plane_columns": Array("i", TERMS, "columns"),
    "_centres": Array("f", TERMS),
    "_coefficients": Array("f", TERMS),
    "_loadings": Array("f", TERMS),
}


class ObliqueTreeClassifier(Classifies, BinaryTreeModel):
    """A tree whose splits may test a linear combination of the numeric columns.

    At each node, logistic regression of a class against the rest proposes a direction, for each of
    up to four classes. The best cut along one is taken if it beats CART's. In a combination, a
    missing value stands for the node's mean. The columns' units don't matter.

    Parameters
    ----------
    max_terms : int, default=64
        The most columns in a combination: those that best tell the class from the rest.
    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf
        As in `DecisionTreeClassifier`.
    min_impurity_decrease, class_weight, categorical_features, ccp_alpha, pruning
        As in `DecisionTreeClassifier`.
    validation_fraction, cv, leaf_cost, significance, random_state, n_jobs, verbose
        As in `DecisionTreeClassifier`. Threads rank the columns and predict; growing takes one.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        A combination's gain is shared by the squares of its standardised coefficients.
    classes_, n_classes_, n_outputs_, ccp_alpha_, n_features_in_, feature_names_in_
        As in `DecisionTreeClassifier`.

    Examples
    --------
    >>> from fastml.tree import ObliqueTreeClassifier
    >>> X = [[a, b] for a in range(6) for b in range(6)]
    >>> ObliqueTreeClassifier().fit(X, [a + b > 5 for a, b in X]).get_n_leaves()
    2
    """

    _rules: ClassVar = {
        **BINARY_RULES,
        **PRUNING_RULES,
        **Classifies._output_rules,
        "max_terms": params.integer(1),
    }
    _state: ClassVar = {**Classifies._output_state, **BinaryTreeModel._state, **PLANE_STATE}
    _n_spare = MOST_DIRECTIONS
    _takes_outputs = _takes_column = False

    max_terms: int

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_terms: int = 64,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        categorical_features: Any = "from_dtype",
        ccp_alpha: float = 0.0,
        pruning: str | None = None,
        validation_fraction: float = 0.25,
        cv: Any = 5,
        leaf_cost: float = 4.0,
        significance: float = 0.05,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _grow(self, training: Training, weights: Floats, report: Advance) -> Oblique:
        encoded, targets, limits, _ = training
        return grow_oblique(encoded, targets, weights, limits, int(self.max_terms), report)

    def _binary(self, tree: Oblique) -> Tree:
        return tree[0]

    def _leaves(self, tree: Oblique, X: Matrix, predictor: Predictor) -> Ints:
        return oblique_leaves(predictor.links, tree[1], X, self.n_jobs)

    def _test_bits(self, tree: Oblique, nodes: Nodes) -> Floats:
        """Each coefficient costs half the bits of the number of rows, as in BIC."""
        n_terms = tree[1].columns.shape[1] * (self._columns(tree) >= self.n_features_in_)
        return super()._test_bits(tree, nodes) + n_terms / 2 * np.log2(nodes.sizes)

    def _collapse(self, tree: Oblique, nodes: Nodes, is_cut: Ints) -> Oblique:
        binary, first = collapse(tree[0], nodes, is_cut), 2 * self.n_features_in_
        is_oblique = binary.tests >= first
        used = (binary.tests[is_oblique] - first) >> 1
        binary.tests[is_oblique] += 2 * (np.arange(len(used)) - used)
        return binary, Planes(*(array[used] for array in tree[1]))

    def _keep(self, tree: Oblique) -> None:
        super()._keep(tree[0])
        self.__dict__.update(zip(PLANE_STATE, tree[1], strict=True))

    def _kept(self) -> Oblique:
        return super()._kept(), Planes(*(vars(self)[name] for name in PLANE_STATE))

    def _n_tested(self) -> int:
        return self.n_features_in_ + len(self._kept()[1].columns)

    def _credits(self) -> Floats:
        credits, n, planes = super()._credits(), self.n_features_in_, self._kept()[1]
        shared = credits[n:, None] * np.square(planes.loadings)
        return credits[:n] + np.bincount(planes.columns.ravel(), shared.ravel(), n)
