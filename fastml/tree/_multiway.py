"""ID3 and C4.5."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.state import Array
from fastml._shared.tree_limits import SIZE_RULES
from fastml._shared.tree_outputs import TreeClassifierMixin
from fastml.tree._model import TreeModel
from fastml.tree._pruning import PRUNING_RULES, TreeProblem
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.tree.multiway import (
    MAX_BRANCHES,
    MultiwayTree,
    branch_counts,
    collapse_multiway,
)
from fastml_kernels.tree.multiway_grower import grow_multiway
from fastml_kernels.tree.multiway_predictor import (
    link_multiway,
    predict_multiway,
    sum_by_final_node,
)
from fastml_kernels.tree.multiway_splitter import SelectionRule
from fastml_kernels.tree.structure import LEAF, Nodes

NODES = ("nodes",)
TREE_STATE = {
    "_parents": Array("i", NODES),
    "_sizes": Array("f", NODES),
    "_weights": Array("f", NODES),
    "_impurities": Array("f", NODES),
    "_class_probabilities": Array("f", ("nodes", "classes")),
    "_branches": Array("i", NODES),
    "_node_features": Array("i", NODES),
    "_thresholds": Array("f", NODES),
}


class MultiwayTreeModel(TreeClassifierMixin, TreeModel):
    """A tree with one branch for each category."""

    _rules: ClassVar = {
        **SIZE_RULES,
        **PRUNING_RULES,
        "class_weight": TreeClassifierMixin._output_rules["class_weight"],
        "min_gain": params.real(0),
        "average_gain_filter": params.BOOLEAN,
    }
    _state: ClassVar = {**TreeClassifierMixin._output_state, **TreeModel._state, **TREE_STATE}
    _derived: ClassVar = ("_linked_tree",)
    _allows_multioutput = False
    _allows_column_y = False

    min_gain: float

    @property
    def _criterion(self) -> str:
        return "entropy"

    def _selection_rule(self) -> SelectionRule:
        return SelectionRule(min_gain=float(self.min_gain))

    def _learn_columns(self, X: Any, categorical: Any = False) -> Matrix:
        X = super()._learn_columns(X, categorical)
        for j, count in self._schema.n_categories.items():
            if count > MAX_BRANCHES:
                raise ValueError(
                    f"In X, {self._schema.column(j)} has {count:,} categories, and a node may have "
                    f"at most {MAX_BRANCHES:,} branches. Drop it, or use DecisionTreeClassifier."
                )
        return X

    def _grow(self, problem: TreeProblem, sample_weight: Floats, report: Advance) -> MultiwayTree:
        rule = self._selection_rule()
        return grow_multiway(
            problem.encoded, problem.targets, sample_weight, problem.limits, rule, report
        )

    def _unfold(self, tree: MultiwayTree) -> Nodes:
        return tree.nodes

    def _split_features(self, tree: MultiwayTree) -> Ints:
        return tree.features

    def _split_bits(self, tree: MultiwayTree, nodes: Nodes) -> Floats:
        threshold_bits = np.log2(np.maximum(1, nodes.n_samples - 1))
        return np.where(np.isnan(tree.thresholds), 0, threshold_bits)

    def _sum_by_final_node(self, tree: MultiwayTree, X: Matrix, amounts: Floats) -> Floats:
        return sum_by_final_node(link_multiway(tree), X, amounts)

    def _collapse(self, tree: MultiwayTree, nodes: Nodes, is_pruned: Ints) -> MultiwayTree:
        return collapse_multiway(tree, is_pruned)

    def _set_tree(self, tree: MultiwayTree) -> None:
        self._parents = tree.nodes.parents
        self._sizes = tree.nodes.n_samples
        self._weights = tree.nodes.weights
        self._impurities = tree.nodes.impurities
        self._class_probabilities = tree.nodes.values
        self._branches = tree.branches
        self._node_features = tree.features
        self._thresholds = tree.thresholds

    def _get_tree(self) -> MultiwayTree:
        by_feature = self._schema.n_categories
        n_categories = np.array([by_feature.get(j, 0) for j in range(self.n_features_in_)])
        nodes = Nodes(
            parents=self._parents,
            n_samples=self._sizes,
            weights=self._weights,
            impurities=self._impurities,
            values=self._class_probabilities,
            n_branches=branch_counts(self._node_features, n_categories),
        )
        return MultiwayTree(
            nodes=nodes,
            branches=self._branches,
            features=self._node_features,
            thresholds=self._thresholds,
        )

    def _verify(self) -> None:
        parents, features = self._parents, self._node_features
        is_ordered = (parents[1:] >= 0) & (parents[1:] < np.arange(1, len(parents)))
        self._require(parents[:1].tolist() == [-1] and is_ordered.all(), "parents")
        self._require(((features >= LEAF) & (features < self.n_features_in_)).all(), "features")
        has_children = np.bincount(parents[1:], minlength=len(parents)) > 0
        self._require((has_children == (features != LEAF)).all(), "features")
        # The root's parent is −1, which picks the appended 1.
        n_siblings = np.append(self._get_tree().nodes.n_branches, 1)[parents]
        self._require(((self._branches >= 0) & (self._branches < n_siblings)).all(), "branches")

    def _derive(self) -> None:
        self._linked_tree = link_multiway(self._get_tree())

    def _values(self, X: Any) -> Floats:
        X = self._checked(self._conform(X))
        return predict_multiway(self._linked_tree, self._class_probabilities, X, self.n_jobs)


class ID3Classifier(MultiwayTreeModel):
    """Quinlan's ID3: split on the feature of greatest information gain. Ties go to the first.

    A categorical feature gets one branch for each category, and a branch with no training samples
    predicts as its parent does. A numeric feature is split at a threshold, and may be split again.
    A feature's gain is multiplied by the fraction of the weight whose values are known. A sample
    whose value is missing or unseen goes down every branch with a fraction of its weight, in `fit`
    and in `predict`.

    Parameters
    ----------
    min_gain : float, default=0.0
        The minimum information gain of a split, in bits.
    max_depth : int, default=None
        The maximum depth. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples. A sample that was divided among branches counts by its fraction.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in at least two of a split's branches. A float is a fraction
        of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in at least two of a split's branches.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights by class. "balanced" is inversely proportional to the classes'
        frequencies.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that get a branch for each category, of up to 1,000: as indices, names or a
        mask. "from_dtype" takes those of a category dtype or of text.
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
        Each feature's fraction of the total impurity decrease.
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
    >>> from fastml.tree import ID3Classifier
    >>> X, y = [["sun"], ["sun"], ["rain"], ["snow"]], ["go", "go", "stay", "go"]
    >>> model = ID3Classifier().fit(X, y)
    >>> model.get_n_leaves(), model.predict_proba([["rain"], [None]]).tolist()
    (3, [[0.0, 1.0], [0.75, 0.25]])
    """

    def __init__(
        self,
        *,
        min_gain: float = 0.0,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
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


class C45Classifier(MultiwayTreeModel):
    """Quinlan's C4.5: split on the feature of greatest gain ratio. Ties go to the first.

    The gain ratio is the information gain divided by the intrinsic value: the entropy of the
    branches' weights, among the samples whose values are known.

    A categorical feature gets one branch for each category, and a branch with no training samples
    predicts as its parent does. A numeric feature is split at its threshold of greatest gain, and
    may be split again. A feature's gain is multiplied by the fraction of the weight whose values
    are known. A sample whose value is missing or unseen goes down every branch with a fraction of
    its weight, in `fit` and in `predict`.

    Parameters
    ----------
    average_gain_filter : bool, default=True
        Choose among the features whose gain is at least the mean of those that can split the node.
    min_gain : float, default=0.0
        The minimum information gain of a split, in bits.
    max_depth : int, default=None
        The maximum depth. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples. A sample that was divided among branches counts by its fraction.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in at least two of a split's branches. A float is a fraction
        of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in at least two of a split's branches.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights by class. "balanced" is inversely proportional to the classes'
        frequencies.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that get a branch for each category, of up to 1,000: as indices, names or a
        mask. "from_dtype" takes those of a category dtype or of text.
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
        Each feature's fraction of the total impurity decrease.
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
    >>> from fastml.tree import C45Classifier
    >>> X = [["Ann", "sun"], ["Bo", "sun"], ["Cy", "rain"], ["Di", "rain"]]
    >>> C45Classifier().fit(X, ["go", "go", "stay", "stay"]).feature_importances_
    array([0., 1.])
    """

    average_gain_filter: bool

    def __init__(
        self,
        *,
        average_gain_filter: bool = True,
        min_gain: float = 0.0,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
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

    def _selection_rule(self) -> SelectionRule:
        return SelectionRule(
            min_gain=float(self.min_gain),
            use_gain_ratio=True,
            average_gain_filter=bool(self.average_gain_filter),
        )
