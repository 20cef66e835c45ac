"""ID3 and C4.5."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.state import Array
from fastml._shared.tree_limits import SIZE_RULES
from fastml._shared.tree_outputs import Classifies
from fastml.tree._model import TreeModel
from fastml.tree._pruning import PRUNING_RULES, Training
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.tree import multiway, multiway_predictor
from fastml_kernels.tree.multiway import MOST_BRANCHES, Branching, Choice
from fastml_kernels.tree.structure import LEAF, Nodes

NODES = ("nodes",)
TREE_STATE = {
    "_parents": Array("i", NODES),
    **{name: Array("f", NODES) for name in ("_sizes", "_weights", "_impurities")},
    "_shares_of_classes": Array("f", ("nodes", "classes")),
    "_branches": Array("i", NODES),
    "_tested": Array("i", NODES),
    "_thresholds": Array("f", NODES),
}


class Multiway(Classifies, TreeModel):
    """A tree with one branch for each category."""

    _rules: ClassVar = {
        **SIZE_RULES,
        **PRUNING_RULES,
        "class_weight": Classifies._output_rules["class_weight"],
        "min_gain": params.real(0),
        "average_gain_filter": params.BOOLEAN,
    }
    _state: ClassVar = {**Classifies._output_state, **TreeModel._state, **TREE_STATE}
    _derived: ClassVar = ("_paths",)
    _takes_outputs = _takes_column = False

    min_gain: float

    @property
    def _criterion(self) -> str:
        return "entropy"

    def _choice(self) -> Choice:
        return Choice(float(self.min_gain))

    def _learn_columns(self, X: Any, categorical: Any = False) -> Matrix:
        X = super()._learn_columns(X, categorical)
        for j, count in self._schema.n_categories.items():
            if count > MOST_BRANCHES:
                raise ValueError(
                    f"In X, {self._schema.column(j)} has {count:,} categories, and a node may have "
                    f"at most {MOST_BRANCHES:,} branches. Drop it, or use DecisionTreeClassifier."
                )
        return X

    def _grow(self, training: Training, weights: Floats, report: Advance) -> Branching:
        encoded, targets, limits, _ = training
        return multiway.grow_multiway(encoded, targets, weights, limits, self._choice(), report)

    def _unfold(self, tree: Branching) -> Nodes:
        return tree.nodes

    def _columns(self, tree: Branching) -> Ints:
        return tree.columns

    def _test_bits(self, tree: Branching, nodes: Nodes) -> Floats:
        return np.log2(np.maximum(1, nodes.sizes - 1)) * ~np.isnan(tree.thresholds)

    def _arrivals(self, tree: Branching, X: Matrix, table: Floats) -> Floats:
        return multiway_predictor.arrivals(multiway_predictor.paths_of(tree), X, table)

    def _collapse(self, tree: Branching, nodes: Nodes, is_cut: Ints) -> Branching:
        return multiway.collapse_multiway(tree, is_cut)

    def _keep(self, tree: Branching) -> None:
        self.__dict__.update(zip(TREE_STATE, (*tree.nodes[:-1], *tree[1:]), strict=True))

    def _kept(self) -> Branching:
        *figures, branches, columns, thresholds = (vars(self)[name] for name in TREE_STATE)
        counts = np.array([self._schema.n_categories.get(j, 0) for j in range(self.n_features_in_)])
        nodes = Nodes(*figures, multiway.branch_counts(columns, counts))  # type: ignore[call-arg]
        return Branching(nodes, branches, columns, thresholds)

    def _verify(self) -> None:
        parents, columns = vars(self)["_parents"], vars(self)["_tested"]
        is_ordered = (parents[1:] >= 0) & (parents[1:] < np.arange(1, len(parents)))
        self._require(parents[:1].tolist() == [-1] and is_ordered.all(), "parents")
        self._require(((columns >= LEAF) & (columns < self.n_features_in_)).all(), "columns")
        has_children = np.bincount(parents[1:], minlength=len(parents)) > 0
        self._require((has_children == (columns != LEAF)).all(), "columns")
        tree = self._kept()
        limits = np.append(tree.nodes.n_branches, 1)[parents]
        self._require(((tree.branches >= 0) & (tree.branches < limits)).all(), "branches")

    def _derive(self) -> None:
        self._paths = multiway_predictor.paths_of(self._kept())

    def _values(self, X: Any) -> Floats:
        X, shares = self._checked(self._conform(X)), vars(self)["_shares_of_classes"]
        return multiway_predictor.mixed_values(self._paths, shares, X, self.n_jobs)


class ID3Classifier(Multiway):
    """Quinlan's ID3: split on the column of greatest information gain, the first of equals.

    A category column gets one branch for each category, and an empty branch its parent's classes.
    A numeric column is cut in two, and may be cut again. A column's gain is scaled by the share
    of the weight whose values are known. A row whose value is missing or unseen goes down every
    branch with a share of its weight, in `fit` and in `predict`.

    Parameters
    ----------
    min_gain : float, default=0.0
        The least gain of a split, in bits.
    max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf
        As in `DecisionTreeClassifier`, where a shared row counts by its share. Two of a split's
        branches must be as large as a leaf.
    categorical_features
        As in `DecisionTreeClassifier`. A column may have up to 1,000 categories.
    class_weight, ccp_alpha, pruning, validation_fraction, cv, leaf_cost, significance
        As in `DecisionTreeClassifier`.
    random_state, n_jobs, verbose
        As in `DecisionTreeClassifier`. Threads rank the columns and predict; growing takes one.

    Attributes
    ----------
    classes_, n_classes_, n_outputs_, feature_importances_, ccp_alpha_
        As in `DecisionTreeClassifier`.
    n_features_in_, feature_names_in_
        As in `DecisionTreeClassifier`.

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


class C45Classifier(Multiway):
    """Quinlan's C4.5: `ID3Classifier`, but by the gain divided by the column's own entropy.

    That entropy is of the weights of the branches, among the rows whose values are known. A
    numeric column's threshold is the one of greatest gain.

    Parameters
    ----------
    average_gain_filter : bool, default=True
        Choose among the columns whose gain is at least the mean of those that can split the node.
    min_gain, max_depth, min_samples_split, min_samples_leaf, class_weight, categorical_features
        As in `ID3Classifier`.
    ccp_alpha, pruning, validation_fraction, cv, leaf_cost, significance
        As in `ID3Classifier`.
    min_weight_fraction_leaf, random_state, n_jobs, verbose
        As in `ID3Classifier`.

    Attributes
    ----------
    classes_, n_classes_, n_outputs_, feature_importances_, ccp_alpha_
        As in `DecisionTreeClassifier`.
    n_features_in_, feature_names_in_
        As in `DecisionTreeClassifier`.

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

    def _choice(self) -> Choice:
        return Choice(float(self.min_gain), True, bool(self.average_gain_filter))
