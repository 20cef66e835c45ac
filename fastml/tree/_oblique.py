"""Trees with linear-combination splits."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.state import Array
from fastml._shared.tree_limits import BINARY_RULES
from fastml._shared.tree_outputs import TreeClassifierMixin
from fastml.tree._binary import BinaryTreeModel
from fastml.tree._pruning import PRUNING_RULES, TreeProblem
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.tree.oblique import Directions, ObliqueTree, collapse_oblique, oblique_leaves
from fastml_kernels.tree.oblique_directions import MAX_DIRECTIONS
from fastml_kernels.tree.oblique_grower import grow_oblique
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import Nodes, Tree

TERMS = ("directions", "terms")
DIRECTION_STATE = {
    "_plane_columns": Array("i", TERMS, "columns"),
    "_centres": Array("f", TERMS),
    "_coefficients": Array("f", TERMS),
    "_loadings": Array("f", TERMS),
}


class ObliqueTreeClassifier(TreeClassifierMixin, BinaryTreeModel):
    """A tree whose splits may test a linear combination of the numeric features.

    At each node, logistic regression of a class against the rest proposes a direction, for each of
    up to four classes. The best threshold along one is taken if it beats CART's split. In a
    combination, a missing value stands for the node's mean. The features' units don't matter.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss", "error"}, default="gini"
        The impurity. "log_loss" is "entropy", in bits. "error" is the weighted misclassification
        rate.
    max_terms : int, default=64
        The maximum number of features in a combination: those that covary most with the class.
    max_depth : int, default=None
        The maximum depth. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights by class. "balanced" is inversely proportional to the classes'
        frequencies.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text. An unseen category goes where missing values do.
    ccp_alpha : float, default=0.0
        Cost-complexity pruning keeps the subtree of least ``impurity + ccp_alpha * n_leaves``.
    pruning : {"pre", "reduced_error", "cost_complexity", "entropy", "mdl", "chi2"}, default=None
        "pre" keeps a split, and "reduced_error" removes one, only if that strictly lowers the error
        on a validation set. "cost_complexity" chooses `ccp_alpha_` by such a set or by `cv`.
        "entropy" minimises ``weight * entropy + leaf_cost * n_leaves``, "mdl" the description
        length, and "chi2" stops at splits that are not significant. These three treat weights as
        counts of samples.
    validation_fraction : float, default=0.25
        The fraction of each class that "pre" and "reduced_error" hold out if there is no `X_val`.
    cv : int, splitter or iterable, default=5
        The folds of "cost_complexity" if there is no `X_val`. An int gives shuffled folds.
    leaf_cost : float, default=4.0
        The cost of a leaf under ``pruning="entropy"``, in bits.
    significance : float, default=0.05
        The maximum p-value of a split under ``pruning="chi2"``.
    random_state : int, RandomState or None, default=None
        Draws the samples that `pruning` holds out.
    n_jobs : int, default=None
        The number of threads that rank the features and predict. None is all. Growing takes one.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the total impurity decrease. That of a combination is divided
        among its features, in proportion to the squares of its standardised coefficients.
    ccp_alpha_ : float
        The α that the tree was pruned at.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_classes_ : int
        The number of classes.
    n_outputs_ : int
        The number of outputs in y, which is 1.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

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
        **TreeClassifierMixin._output_rules,
        "max_terms": params.integer(1),
    }
    _state: ClassVar = {
        **TreeClassifierMixin._output_state,
        **BinaryTreeModel._state,
        **DIRECTION_STATE,
    }
    _n_extra_features = MAX_DIRECTIONS
    _allows_multioutput = False
    _allows_column_y = False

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

    def _grow(self, problem: TreeProblem, sample_weight: Floats, report: Advance) -> ObliqueTree:
        max_terms = int(self.max_terms)
        return grow_oblique(
            problem.encoded, problem.targets, sample_weight, problem.limits, max_terms, report
        )

    def _binary(self, tree: ObliqueTree) -> Tree:
        return tree.binary

    def _find_leaves(self, tree: ObliqueTree, X: Matrix, predictor: Predictor) -> Ints:
        return oblique_leaves(predictor.linked, tree.directions, X, self.n_jobs)

    def _split_bits(self, tree: ObliqueTree, nodes: Nodes) -> Floats:
        """Each coefficient costs ½·log₂(n_samples) bits, as in BIC."""
        is_oblique = self._split_features(tree) >= self.n_features_in_
        n_terms = np.where(is_oblique, tree.directions.features.shape[1], 0)
        return super()._split_bits(tree, nodes) + n_terms / 2 * np.log2(nodes.n_samples)

    def _collapse(self, tree: ObliqueTree, nodes: Nodes, is_pruned: Ints) -> ObliqueTree:
        return collapse_oblique(tree, nodes, is_pruned, self.n_features_in_)

    def _set_tree(self, tree: ObliqueTree) -> None:
        super()._set_tree(tree.binary)
        self._plane_columns = tree.directions.features
        self._centres = tree.directions.centres
        self._coefficients = tree.directions.coef
        self._loadings = tree.directions.standardised_coef

    def _get_tree(self) -> ObliqueTree:
        directions = Directions(
            features=self._plane_columns,
            centres=self._centres,
            coef=self._coefficients,
            standardised_coef=self._loadings,
        )
        return ObliqueTree(super()._get_tree(), directions)

    def _n_split_features(self) -> int:
        return self.n_features_in_ + len(self._get_tree().directions.features)

    def _decrease_by_feature(self) -> Floats:
        decreases = super()._decrease_by_feature()  # of the features, and then of the directions
        n_features = self.n_features_in_
        directions = self._get_tree().directions
        by_term = decreases[n_features:, None] * np.square(directions.standardised_coef)
        from_directions = np.bincount(directions.features.ravel(), by_term.ravel(), n_features)
        return decreases[:n_features] + from_directions
