"""Random forests and extremely randomised trees."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.estimator import fits, keep_params, updates
from fastml._base.schema import for_users
from fastml._shared.tree_limits import BINARY_RULES, current_criterion
from fastml._shared.tree_outputs import TreeClassifierMixin, TreeRegressorMixin
from fastml._warnings import warn
from fastml.ensemble._committee import VOTING, Committee
from fastml.ensemble._deep_trees import CUT_PARAMS, DeepTrees
from fastml.ensemble._forest_workers import fit_on_workers
from fastml.ensemble._tree_factory import TreeFactory
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.structure import Tree

TREE_PARAMS = (
    "criterion",
    *(n for n in BINARY_RULES if n not in ("n_jobs", "verbose", "random_state")),
)


class Forest(Committee):
    """CART trees that each draw features at every node."""

    _fits_on_dask = True
    _rules: ClassVar = {
        **BINARY_RULES,
        **Committee._rules,
        "oob_score": params.BOOLEAN | params.CALLABLE,
        "max_samples": params.NONE | params.integer(1) | params.fraction("()", np.inf),
    }
    estimator_params = TREE_PARAMS
    _tree_class: ClassVar[type]
    _splitter: ClassVar = "best"
    max_leaf_nodes: int | None

    def _template(self) -> Any:
        settings = {name: getattr(self, name) for name in TREE_PARAMS}
        return self._tree_class(splitter=self._splitter, **settings)

    @property
    def estimator(self) -> Any:
        """An unfitted tree with the forest's settings."""
        return self._template()

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Numbers, text or categories, with any missing values, but no infinity. For a Dask
            collection, each worker gets all the rows and grows some of the trees.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The labels for a classifier, or numbers for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. With `bootstrap`, rows are drawn in proportion to it.
        """
        if isinstance(X, DistributedArray):
            fit_on_workers(self, X, y, sample_weight)
            return self
        X, targets = self._grow_trees(X, y, sample_weight, self._new_seeds())
        if self.oob_score:
            self._score_out_of_bag(X, targets)
        return self

    def _path_params(self) -> tuple[str, ...]:
        if self.max_leaf_nodes is not None:  # the branches then compete for leaves
            return super()._path_params()
        return (*super()._path_params(), *CUT_PARAMS)

    @classmethod
    def _fit_ascending(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        by_limits: dict[str, list[Self]] = {}
        for candidate in candidates:
            limits = repr([getattr(candidate, name) for name in CUT_PARAMS])
            by_limits.setdefault(limits, []).append(candidate)
        if len(by_limits) == 1:
            yield from super()._fit_ascending(candidates, X, y, **fit_params)
            return
        deep_trees = DeepTrees([group[-1] for group in by_limits.values()])
        seeds = candidates[-1]._seeds()
        for group in by_limits.values():
            group[-1]._fit_by_cutting(deep_trees, seeds, X, y, **fit_params)
            yield from cls._parts_of_last(group, X, y)

    @fits
    def _fit_by_cutting(
        self, deep_trees: DeepTrees, seeds: list[int], X: Any, y: Any, sample_weight: Any = None
    ) -> None:
        X, targets = self._grow_trees(X, y, sample_weight, seeds[: self.n_estimators], deep_trees)
        if self.oob_score:
            self._score_out_of_bag(X, targets)

    def _grow_trees(
        self,
        X_given: Any,
        y: Any,
        sample_weight: Any,
        seeds: list[int],
        deep_trees: DeepTrees | None = None,
    ) -> tuple[Matrix, Targets]:
        """Add a tree for each seed, and return the checked X and y."""
        if self.max_samples is not None and not self.bootstrap:
            raise ValueError("`max_samples` cannot be set if `bootstrap=False`.")
        X, targets, sample_weight = self._begin_fit(X_given, y, sample_weight)
        class_weight = getattr(self, "class_weight", None)
        balances_each_tree = self.bootstrap and class_weight == "balanced_subsample"
        if isinstance(class_weight, str):
            class_weight = "balanced"
            if self.warm_start:
                warn(
                    'class_weight presets "balanced" or "balanced_subsample" follow each fit\'s y. '
                    "For a warm start, pass the weights themselves."
                )
        if not balances_each_tree:
            sample_weight = self._with_class_weights(
                class_weight, targets, sample_weight, counts=sample_weight
            )
        self._plan_sampling(X.shape[0], sample_weight if self.bootstrap else None)
        factory = TreeFactory(
            self.estimator_,
            (X, self._schema, targets),
            outputs=self._outputs(),
            n_features=self.n_features_in_,
            is_randomised=self.bootstrap,
            n_jobs=self.n_jobs,
            X_given=X_given,
        )
        self._check_classes_fit(factory.grower)

        fixed_weight = np.ones(X.shape[0]) if sample_weight is None else sample_weight
        # Threads take turns at the GIL, and Python is several times slower just after a tree has
        # filled the cache. So generators are made, and trees are wrapped, in loops of their own.
        streams = [stream(seed) for seed in seeds] if self.bootstrap else []

        def draw_weight(t: int) -> Floats:
            tree_weight = self._draw_counts(streams[t]) if self.bootstrap else fixed_weight
            if balances_each_tree:
                tree_weight = self._with_class_weights(
                    "balanced", targets, tree_weight, counts=tree_weight
                )
            return tree_weight

        def grow_tree(t: int) -> Tree:
            if deep_trees is not None:
                return deep_trees.tree(t, seeds[t], factory, partial(draw_weight, t))
            return factory.grow(seeds[t], draw_weight(t)).tree

        trees = self._fit_each(grow_tree, range(len(seeds)))
        self._add_members(list(map(factory.wrap, trees, seeds)), seeds)
        return X, targets

    @property
    def feature_importances_(self) -> Floats:
        """The mean of the trees' importances."""
        check_is_fitted(self)
        return self._mean_importances(np.ones(len(self)))

    def apply(self, X: ArrayLike) -> Ints:
        """Return each sample's leaf in each tree, by the tree's own numbers for its nodes."""
        X = self._rows(X)
        self._predictor()
        return self._packed_trees.apply(X, self.n_jobs)

    def decision_path(self, X: ArrayLike) -> tuple[Matrix, Ints]:
        """Return an indicator of the nodes on each sample's paths, and where each tree's start."""
        leaf_nodes = self.apply(X)
        paths = [member.tree_._paths(leaf_nodes[:, t]) for t, member in enumerate(self)]
        first_nodes = np.cumsum([0, *(path.shape[1] for path in paths)])
        return for_users(sparse.hstack(paths, "csr")), first_nodes


class _ForestClassifier(TreeClassifierMixin, Forest):
    _rules: ClassVar = {
        **Forest._rules,
        **TreeClassifierMixin._output_rules,
        "class_weight": TreeClassifierMixin._output_rules["class_weight"]
        | params.one_of("balanced_subsample"),
        "voting": VOTING,
    }
    _state: ClassVar = {**TreeClassifierMixin._output_state, **Forest._state}
    _tree_class = DecisionTreeClassifier
    _allows_column_y = False


class _ForestRegressor(TreeRegressorMixin, Forest):
    _rules: ClassVar = {**Forest._rules, **TreeRegressorMixin._output_rules}
    _state: ClassVar = {**TreeRegressorMixin._output_state, **Forest._state}
    _tree_class = DecisionTreeRegressor
    _allows_column_y = False


class RandomForestClassifier(_ForestClassifier):
    """Breiman's random forest: the vote of CART trees on bootstrap samples and random features.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"gini", "entropy", "log_loss", "error"}, default="gini"
        The impurity. "log_loss" is "entropy", in bits. "error" is the weighted misclassification
        rate.
    max_depth : int, default=None
        The maximum depth of a tree. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        The number of features that are drawn at each node: a count, a fraction, or that function of
        their number. None is all.
    max_leaf_nodes : int, default=None
        The maximum number of a tree's leaves, which are then grown best first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    bootstrap : bool, default=True
        Whether each tree draws its rows with replacement. Otherwise it is grown on them all.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by accuracy, or by ``f(y_true, y_pred)``.
        It needs `bootstrap`.
    n_jobs : int, default=None
        The number of threads. None is all.
    random_state : int, RandomState or None, default=None
        Seeds the trees.
    verbose : int, default=0
        1 shows progress bars.
    warm_start : bool, default=False
        Keep the fitted trees, and add up to `n_estimators`. The new trees learn new categories.
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", default=None
        Multiplies the sample weights by class. A list has a dict for each output. "balanced" gives
        the classes equal weight, and "balanced_subsample" does so in each tree's own sample.
    ccp_alpha : float, default=0.0
        Each tree is pruned to its subtree of least ``impurity + ccp_alpha * n_leaves``.
    max_samples : int or float, default=None
        The rows that each tree draws: a count, or a fraction of the total weight. None is as many
        as X has. It needs `bootstrap`.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1, −1 or 0 for each feature, or by name: the second class's probability may only increase
        with it, only decrease, or do either. It needs two classes and one output.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text. An unseen category goes where missing values do.
    voting : {"soft", "hard"}, default="soft"
        Average the trees' probabilities, or give each one vote.

    Attributes
    ----------
    estimator_ : DecisionTreeClassifier
        The unfitted tree that the members copy.
    estimators_ : list of DecisionTreeClassifier
        The fitted trees.
    estimators_samples_ : list of ndarray
        The indices of the rows that each tree drew.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of a tree's impurity decrease, averaged over the trees.
    oob_score_ : float
        With `oob_score`, the score of the out-of-bag predictions. It leaves out a row that every
        tree drew.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        With `oob_score`, each row's probabilities by the trees that did not draw it, or else NaN.
        Several outputs add a last axis.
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
    >>> from fastml.ensemble import RandomForestClassifier
    >>> X, y = [[i] for i in range(40)], ["low"] * 20 + ["high"] * 20
    >>> RandomForestClassifier(random_state=0).fit(X, y).predict([[3], [33]])
    array(['low', 'high'], dtype='<U4')
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        voting: str = "soft",
    ) -> None:
        keep_params(locals())


class RandomForestRegressor(_ForestRegressor):
    """A random forest for regression: the mean of CART trees on bootstrap samples.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
        The impurity. A leaf predicts its mean or, for absolute error, its median.
    max_depth : int, default=None
        The maximum depth of a tree. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        The number of features that are drawn at each node: a count, a fraction, or that function of
        their number. None is all.
    max_leaf_nodes : int, default=None
        The maximum number of a tree's leaves, which are then grown best first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    bootstrap : bool, default=True
        Whether each tree draws its rows with replacement. Otherwise it is grown on them all.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by R², or by ``f(y_true, y_pred)``. It
        needs `bootstrap`.
    n_jobs : int, default=None
        The number of threads. None is all.
    random_state : int, RandomState or None, default=None
        Seeds the trees.
    verbose : int, default=0
        1 shows progress bars.
    warm_start : bool, default=False
        Keep the fitted trees, and add up to `n_estimators`. The new trees learn new categories.
    ccp_alpha : float, default=0.0
        Each tree is pruned to its subtree of least ``impurity + ccp_alpha * n_leaves``.
    max_samples : int or float, default=None
        The rows that each tree draws: a count, or a fraction of the total weight. None is as many
        as X has. It needs `bootstrap`.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1, −1 or 0 for each feature, or by name: the prediction may only increase with it, only
        decrease, or do either. It needs one output.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text. An unseen category goes where missing values do.

    Attributes
    ----------
    estimator_ : DecisionTreeRegressor
        The unfitted tree that the members copy.
    estimators_ : list of DecisionTreeRegressor
        The fitted trees.
    estimators_samples_ : list of ndarray
        The indices of the rows that each tree drew.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of a tree's impurity decrease, averaged over the trees.
    oob_score_ : float
        With `oob_score`, the score of the out-of-bag predictions. It leaves out a row that every
        tree drew.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        With `oob_score`, each row's prediction by the trees that did not draw it, or else NaN.
    n_outputs_ : int
        The number of outputs in y.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import RandomForestRegressor
    >>> X, y = [[i] for i in range(40)], [0] * 20 + [6] * 20
    >>> RandomForestRegressor(random_state=0).fit(X, y).predict([[3], [33]])
    array([0., 6.])
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        criterion = current_criterion(criterion)
        keep_params(locals())


class ExtraTreesClassifier(_ForestClassifier):
    """Extremely randomised trees: a forest that tries one random threshold of each drawn feature.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"gini", "entropy", "log_loss", "error"}, default="gini"
        The impurity. "log_loss" is "entropy", in bits. "error" is the weighted misclassification
        rate.
    max_depth : int, default=None
        The maximum depth of a tree. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        The number of features that are drawn at each node: a count, a fraction, or that function of
        their number. None is all.
    max_leaf_nodes : int, default=None
        The maximum number of a tree's leaves, which are then grown best first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    bootstrap : bool, default=False
        Whether each tree draws its rows with replacement. Otherwise it is grown on them all.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by accuracy, or by ``f(y_true, y_pred)``.
        It needs `bootstrap`.
    n_jobs : int, default=None
        The number of threads. None is all.
    random_state : int, RandomState or None, default=None
        Seeds the trees.
    verbose : int, default=0
        1 shows progress bars.
    warm_start : bool, default=False
        Keep the fitted trees, and add up to `n_estimators`. The new trees learn new categories.
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", default=None
        Multiplies the sample weights by class. A list has a dict for each output. "balanced" gives
        the classes equal weight, and "balanced_subsample" does so in each tree's own sample.
    ccp_alpha : float, default=0.0
        Each tree is pruned to its subtree of least ``impurity + ccp_alpha * n_leaves``.
    max_samples : int or float, default=None
        The rows that each tree draws: a count, or a fraction of the total weight. None is as many
        as X has. It needs `bootstrap`.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1, −1 or 0 for each feature, or by name: the second class's probability may only increase
        with it, only decrease, or do either. It needs two classes and one output.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text. An unseen category goes where missing values do.
    voting : {"soft", "hard"}, default="soft"
        Average the trees' probabilities, or give each one vote.

    Attributes
    ----------
    estimator_ : DecisionTreeClassifier
        The unfitted tree that the members copy.
    estimators_ : list of DecisionTreeClassifier
        The fitted trees.
    estimators_samples_ : list of ndarray
        The indices of the rows that each tree drew.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of a tree's impurity decrease, averaged over the trees.
    oob_score_ : float
        With `oob_score`, the score of the out-of-bag predictions. It leaves out a row that every
        tree drew.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        With `oob_score`, each row's probabilities by the trees that did not draw it, or else NaN.
        Several outputs add a last axis.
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
    >>> from fastml.ensemble import ExtraTreesClassifier
    >>> X, y = [[i] for i in range(40)], ["low"] * 20 + ["high"] * 20
    >>> ExtraTreesClassifier(random_state=0).fit(X, y).predict([[3], [33]])
    array(['low', 'high'], dtype='<U4')
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        voting: str = "soft",
    ) -> None:
        keep_params(locals())


class ExtraTreesRegressor(_ForestRegressor):
    """Extremely randomised trees: a forest that tries one random threshold of each drawn feature.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
        The impurity. A leaf predicts its mean or, for absolute error, its median.
    max_depth : int, default=None
        The maximum depth of a tree. None sets no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        The number of features that are drawn at each node: a count, a fraction, or that function of
        their number. None is all.
    max_leaf_nodes : int, default=None
        The maximum number of a tree's leaves, which are then grown best first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    bootstrap : bool, default=False
        Whether each tree draws its rows with replacement. Otherwise it is grown on them all.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by R², or by ``f(y_true, y_pred)``. It
        needs `bootstrap`.
    n_jobs : int, default=None
        The number of threads. None is all.
    random_state : int, RandomState or None, default=None
        Seeds the trees.
    verbose : int, default=0
        1 shows progress bars.
    warm_start : bool, default=False
        Keep the fitted trees, and add up to `n_estimators`. The new trees learn new categories.
    ccp_alpha : float, default=0.0
        Each tree is pruned to its subtree of least ``impurity + ccp_alpha * n_leaves``.
    max_samples : int or float, default=None
        The rows that each tree draws: a count, or a fraction of the total weight. None is as many
        as X has. It needs `bootstrap`.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1, −1 or 0 for each feature, or by name: the prediction may only increase with it, only
        decrease, or do either. It needs one output.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text. An unseen category goes where missing values do.

    Attributes
    ----------
    estimator_ : DecisionTreeRegressor
        The unfitted tree that the members copy.
    estimators_ : list of DecisionTreeRegressor
        The fitted trees.
    estimators_samples_ : list of ndarray
        The indices of the rows that each tree drew.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of a tree's impurity decrease, averaged over the trees.
    oob_score_ : float
        With `oob_score`, the score of the out-of-bag predictions. It leaves out a row that every
        tree drew.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        With `oob_score`, each row's prediction by the trees that did not draw it, or else NaN.
    n_outputs_ : int
        The number of outputs in y.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import ExtraTreesRegressor
    >>> X, y = [[i] for i in range(40)], [0] * 20 + [6] * 20
    >>> ExtraTreesRegressor(random_state=0).fit(X, y).predict([[3], [33]])
    array([0., 6.])
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        criterion = current_criterion(criterion)
        keep_params(locals())
