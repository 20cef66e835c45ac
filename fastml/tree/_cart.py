"""Classification and regression trees."""

from typing import Any, ClassVar

from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import UNUSED

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.state import Maybe, Value
from fastml._shared.tree_limits import (
    BINARY_RULES,
    current_criterion,
    resolve_max_features,
    with_monotonic_cst,
)
from fastml._shared.tree_outputs import TreeClassifierMixin, TreeRegressorMixin
from fastml.tree._binary import BinaryTreeModel
from fastml.tree._pruning import PRUNING_RULES, VALIDATED_RULES, TreeProblem
from fastml.tree._view import TreeView
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.tree.grower import Grower
from fastml_kernels.tree.rounding import RoundingCheck
from fastml_kernels.tree.structure import Tree


class Cart(BinaryTreeModel):
    """The base of the CART classifier and regressor."""

    __metadata_request__predict: ClassVar = {"check_input": UNUSED}
    _rules: ClassVar = {
        **BINARY_RULES,
        **PRUNING_RULES,
        "splitter": params.one_of("best", "random"),
    }
    _state: ClassVar = {
        **BinaryTreeModel._state,
        # The two fields of a `Rounding`. Files of format 1 lack them.
        "_too_fine_features": Maybe(Value(list)),
        "_chance_features": Maybe(Value(list)),
    }
    _derived: ClassVar = (*BinaryTreeModel._derived, "max_features_")

    max_features: float | str | None
    monotonic_cst: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _grow(self, problem: TreeProblem, sample_weight: Floats, report: Advance) -> Tree:
        encoded, targets = problem.encoded, problem.targets
        features = with_monotonic_cst(encoded.features, self.monotonic_cst, self._schema, targets)
        grower = Grower(encoded, targets, problem.limits)
        n_threads = thread_count(self.n_jobs)
        return grower.grow(sample_weight, problem.seed, features, n_threads, report).tree

    def _record_rounding(self, X: Matrix) -> None:
        self._too_fine_features, self._chance_features = RoundingCheck(X).judge(self._get_tree())

    def _derive(self) -> None:
        super()._derive()
        self.max_features_ = resolve_max_features(self.max_features, self.n_features_in_)

    @property
    def tree_(self) -> TreeView:
        """The nodes, in scikit-learn's arrays."""
        return self._view

    def predict(self, X: ArrayLike, check_input: bool = True) -> Any:
        """Return the output or class of each sample's leaf. Ties go to the first class.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        check_input : bool, default=True
            Has no effect: X is always checked.
        """
        return self._labels(self._values(X))


class DecisionTreeClassifier(TreeClassifierMixin, Cart):
    """A CART classifier, with exact splits on numbers, categories and missing values.

    A threshold is halfway between two values as they were given. It is raised by up to a step of
    float32, so that a value on it goes left in any units. Among splits whose gains are equal but
    for rounding, the first feature wins, and then the lowest threshold. Below the first six levels,
    the split that divides the weight most evenly comes before those.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss", "error"}, default="gini"
        The impurity. "log_loss" is "entropy", in bits. "error" is the weighted misclassification
        rate.
    splitter : {"best", "random"}, default="best"
        Try every threshold of a feature, or one at random.
    max_depth : int, default=None
        The maximum depth. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {"sqrt", "log2"} or None, default=None
        The number of features that are drawn at each node: a count, a fraction, or that function of
        their number. None is all.
    random_state : int, RandomState or None, default=None
        Draws features, random thresholds, and the samples that `pruning` holds out.
    max_leaf_nodes : int, default=None
        The maximum number of leaves, which are then grown best first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    class_weight : dict, list of dicts or "balanced", default=None
        Multiplies the sample weights by class. A list has a dict for each output. "balanced" is
        inversely proportional to the classes' frequencies.
    ccp_alpha : float, default=0.0
        Cost-complexity pruning keeps the subtree of least ``impurity + ccp_alpha * n_leaves``.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1, −1 or 0 for each feature, or by name: the second class's probability may only increase
        with it, only decrease, or do either. It needs two classes and one output.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text. An unseen category goes where missing values do.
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
    n_jobs : int, default=None
        The number of threads. None is all.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    tree_ : TreeView
        scikit-learn's arrays of the nodes, such as ``feature``, ``threshold`` and ``value``.
        ``left_categories(node)`` lists the categories that a split sends left.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the total impurity decrease.
    ccp_alpha_ : float
        The α that the tree was pruned at.
    max_features_ : int
        The number of features that are searched at a node.
    classes_ : ndarray of shape (n_classes,), or a list of them
        The sorted labels. With several outputs, those of each.
    n_classes_ : int or ndarray of shape (n_outputs,)
        The number of classes, or that of each output.
    n_outputs_ : int
        The number of outputs in y.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier
    >>> X = [["red", 1.0], ["blue", 2.0], ["green", None], ["red", 4.0]]
    >>> model = DecisionTreeClassifier().fit(X, ["ripe", "sour", "sour", "ripe"])
    >>> model.predict([["green", 1.0]]), model.get_n_leaves()
    (array(['sour'], dtype='<U4'), 2)
    """

    __metadata_request__predict_proba: ClassVar = {"check_input": UNUSED}
    _rules: ClassVar = {**Cart._rules, **TreeClassifierMixin._output_rules}
    _state: ClassVar = {**TreeClassifierMixin._output_state, **Cart._state}

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        pruning: str | None = None,
        validation_fraction: float = 0.25,
        cv: Any = 5,
        leaf_cost: float = 4.0,
        significance: float = 0.05,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    predict = Cart.predict

    def predict_proba(self, X: ArrayLike, check_input: bool = True) -> Any:
        """Return the class probabilities of each sample's leaf: for several outputs, a list.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        check_input : bool, default=True
            Has no effect: X is always checked.
        """
        return super().predict_proba(X)


class DecisionTreeRegressor(TreeRegressorMixin, Cart):
    """A CART regressor, with exact splits on numbers, categories and missing values.

    A threshold is halfway between two values as they were given. It is raised by up to a step of
    float32, so that a value on it goes left in any units.

    Parameters
    ----------
    criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
        The impurity. A leaf predicts its mean or, for absolute error, its median.
    splitter : {"best", "random"}, default="best"
        Try every threshold of a feature, or one at random.
    max_depth : int, default=None
        The maximum depth. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {"sqrt", "log2"} or None, default=None
        The number of features that are drawn at each node: a count, a fraction, or that function of
        their number. None is all.
    random_state : int, RandomState or None, default=None
        Draws features, random thresholds, and the samples that `pruning` holds out.
    max_leaf_nodes : int, default=None
        The maximum number of leaves, which are then grown best first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    ccp_alpha : float, default=0.0
        Cost-complexity pruning keeps the subtree of least ``impurity + ccp_alpha * n_leaves``.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1, −1 or 0 for each feature, or by name: the prediction may only increase with it, only
        decrease, or do either. It needs one output.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text. An unseen category goes where missing values do.
    pruning : {"pre", "reduced_error", "cost_complexity"}, default=None
        "pre" keeps a split, and "reduced_error" removes one, only if that strictly lowers the
        squared error on a validation set. "cost_complexity" chooses `ccp_alpha_` by such a set or
        by `cv`.
    validation_fraction : float, default=0.25
        The fraction of the samples that "pre" and "reduced_error" hold out if there is no `X_val`.
    cv : int, splitter or iterable, default=5
        The folds of "cost_complexity" if there is no `X_val`. An int gives shuffled folds.
    n_jobs : int, default=None
        The number of threads. None is all.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    tree_ : TreeView
        scikit-learn's arrays of the nodes, such as ``feature``, ``threshold`` and ``value``.
        ``left_categories(node)`` lists the categories that a split sends left.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the total impurity decrease.
    ccp_alpha_ : float
        The α that the tree was pruned at.
    max_features_ : int
        The number of features that are searched at a node.
    n_outputs_ : int
        The number of outputs in y.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeRegressor
    >>> model = DecisionTreeRegressor(max_depth=1).fit([[1], [2], [3], [4]], [5, 6, 9, 9])
    >>> model.predict([[0], [2.6]]), float(model.tree_.threshold[0])
    (array([5.5, 9. ]), 2.5)
    """

    _rules: ClassVar = {
        **Cart._rules,
        **TreeRegressorMixin._output_rules,
        "pruning": params.one_of(*VALIDATED_RULES) | params.NONE,
    }
    _state: ClassVar = {**TreeRegressorMixin._output_state, **Cart._state}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        pruning: str | None = None,
        validation_fraction: float = 0.25,
        cv: Any = 5,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        criterion = current_criterion(criterion)
        keep_params(locals())

    predict = Cart.predict
