"""Random forests and extremely randomised trees."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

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
from fastml.ensemble._tree_factory import TreeFactory
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import NotEnoughMemoryError
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import check_size
from fastml_kernels.tree.structure import Tree

TREE_PARAMS = (
    "criterion",
    *(n for n in BINARY_RULES if n not in ("n_jobs", "verbose", "random_state")),
)
# The memory that a Dask worker needs for each value of X (in its chunks, their joined copy and the
# ranks), and for each row.
WORKER_BYTES_PER_VALUE = 28
WORKER_BYTES_PER_ROW = 200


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
        """Grow the trees. With `bootstrap`, rows are drawn in proportion to their weights."""
        if isinstance(X, DistributedArray):
            self._fit_on_workers(X, y, sample_weight)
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

    def _fit_on_workers(self, X: DistributedArray, y: Any, sample_weight: Any) -> None:
        """Give each Dask worker all the rows and some of the seeds. The trees are the same."""
        check_size(X)
        workers = X.workers()
        n_bytes = WORKER_BYTES_PER_VALUE * X.size + WORKER_BYTES_PER_ROW * len(X)
        if n_bytes > workers.min_memory:
            raise NotEnoughMemoryError(
                f"A forest copies all the rows to each worker, which needs {n_bytes / 2**30:,.1f} "
                f"GiB of memory, but one has {workers.min_memory / 2**30:,.1f} GiB. Use a sample, "
                "or histogram boosting."
            )
        n_reused = self._n_reused_members()
        seeds = self._new_seeds()
        n_tasks = max(1, min(len(workers), len(seeds)))
        tasks = [
            _WorkerTask(forest=self, seeds=part.tolist(), n_threads=workers.n_threads[i])
            for i, part in enumerate(np.array_split(np.array(seeds, int), n_tasks))
        ]
        state, *others = workers.map(_grow_on_worker, tasks, X, y, sample_weight)
        for other in others:
            state["estimators_"] += other["estimators_"][n_reused:]
            state["_member_seeds"] += other["_member_seeds"][n_reused:]
        self._forget()
        self._import_state(state)
        if self.oob_score:
            task = _WorkerTask(forest=self, seeds=[], n_threads=workers.n_threads[0])
            (state,) = workers.map(_score_on_worker, [task], X, y)
            self._import_state(state)

    @property
    def feature_importances_(self) -> Floats:
        """The mean of the trees' importances."""
        check_is_fitted(self)
        return self._mean_importances(np.ones(len(self)))

    def apply(self, X: ArrayLike) -> Ints:
        """Return each sample's leaf in each tree, by the tree's own numbers for its nodes."""
        X = self._rows(X)
        self._predictor()
        return self._linked.apply(X, self.n_jobs)

    def decision_path(self, X: ArrayLike) -> tuple[Matrix, Ints]:
        """Return an indicator of the nodes on each sample's paths, and where each tree's start."""
        leaf_nodes = self.apply(X)
        paths = [member.tree_._paths(leaf_nodes[:, t]) for t, member in enumerate(self)]
        first_nodes = np.cumsum([0, *(path.shape[1] for path in paths)])
        return for_users(sparse.hstack(paths, "csr")), first_nodes


class _WorkerTask(NamedTuple):
    """One Dask worker's part of a fit."""

    forest: Forest
    seeds: list[int]
    n_threads: int | None

    def own_forest(self) -> Forest:
        """Return a copy that the task may change: a local scheduler passes the forest itself."""
        forest = copy.copy(self.forest)
        forest.n_jobs = forest.n_jobs or self.n_threads
        return forest


def _grow_on_worker(task: _WorkerTask, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """Return the forest's fitted state once it has the trees of the task's seeds."""
    forest = task.own_forest()
    forest._grow_trees(X, y, sample_weight, task.seeds)
    return forest._export_state()


def _score_on_worker(task: _WorkerTask, X: Any, y: Any) -> dict[str, Any]:
    """Return the fitted state of a finished forest, with its out-of-bag attributes."""
    forest = task.own_forest()
    X = forest._rows(X)
    forest._score_out_of_bag(X, forest._check_targets(y, X.shape[0]))
    return forest._export_state()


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
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        The number of features that are drawn at each node.
    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf
        As in `DecisionTreeClassifier`.
    max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst, categorical_features
        As in `DecisionTreeClassifier`.
    bootstrap : bool, default=True
        Each tree draws its rows with replacement. Otherwise it is grown on them all.
    max_samples : int or float, default=None
        The number of draws, or a fraction of the total weight. None is as many as X has rows.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by accuracy, or ``f(y_true, y_pred)``.
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", default=None
        Multiplies the sample weights. The last balances each tree's own sample.
    voting : {"soft", "hard"}, default="soft"
        Average the trees' probabilities, or give each one vote.
    warm_start : bool, default=False
        Keep the fitted trees, and add up to `n_estimators`. The new trees learn new categories.
    random_state : int, RandomState or None, default=None
        Seeds the trees.
    n_jobs : int, default=None
        The number of threads. None is all.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    estimator_, estimators_ : DecisionTreeClassifier, and a list of them
        The unfitted tree, and the fitted ones.
    estimators_samples_ : list of ndarray
        The indices of the rows that each tree drew.
    feature_importances_ : ndarray of shape (n_features,)
        The mean of the trees' importances.
    oob_score_, oob_decision_function_ : float, and ndarray of shape (n_samples, n_classes)
        With `oob_score`. A row that every tree drew has NaN, and is not scored.
    classes_, n_classes_, n_outputs_, n_features_in_, feature_names_in_
        As in `DecisionTreeClassifier`.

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
    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf
        As in `DecisionTreeRegressor`.
    max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst, categorical_features
        As in `DecisionTreeRegressor`.
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        The number of features that are drawn at each node.
    n_estimators, bootstrap, max_samples, oob_score, warm_start, random_state, n_jobs, verbose
        As in `RandomForestClassifier`. The out-of-bag score is R².

    Attributes
    ----------
    oob_score_, oob_prediction_ : float, and ndarray of the shape of y
        With `oob_score`. A row that every tree drew has NaN, and is not scored.
    estimator_, estimators_, estimators_samples_, feature_importances_
        As in `RandomForestClassifier`.
    n_outputs_, n_features_in_, feature_names_in_
        As in `RandomForestClassifier`.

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
    bootstrap : bool, default=False
        Each tree draws its rows with replacement.
    n_estimators, criterion, max_depth, min_samples_split, min_samples_leaf, max_features
        As in `RandomForestClassifier`.
    min_weight_fraction_leaf, max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst
        As in `RandomForestClassifier`.
    categorical_features, max_samples, oob_score, warm_start, n_jobs, random_state, verbose
        As in `RandomForestClassifier`.
    class_weight, voting
        As in `RandomForestClassifier`.

    Attributes
    ----------
    estimator_, estimators_, estimators_samples_, feature_importances_, oob_score_
        As in `RandomForestClassifier`.
    oob_decision_function_, classes_, n_classes_, n_outputs_, n_features_in_, feature_names_in_
        As in `RandomForestClassifier`.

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
    bootstrap : bool, default=False
        Each tree draws its rows with replacement.
    n_estimators, criterion, max_depth, min_samples_split, min_samples_leaf, max_features
        As in `RandomForestRegressor`.
    min_weight_fraction_leaf, max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst
        As in `RandomForestRegressor`.
    categorical_features, max_samples, oob_score, warm_start, n_jobs, random_state, verbose
        As in `RandomForestRegressor`.

    Attributes
    ----------
    estimator_, estimators_, estimators_samples_, feature_importances_, oob_score_
        As in `RandomForestRegressor`.
    oob_prediction_, n_outputs_, n_features_in_, feature_names_in_
        As in `RandomForestRegressor`.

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
