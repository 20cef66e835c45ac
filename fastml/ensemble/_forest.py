"""Random forests and extremely randomised trees."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.estimator import keep_params, updates
from fastml._base.schema import for_users
from fastml._shared.tree_limits import BINARY_RULES, current_criterion
from fastml._shared.tree_outputs import Classifies, Regresses
from fastml.ensemble._committee import VOTING, Committee
from fastml.ensemble._nursery import Nursery
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.tree.grower import check_size

TREE_PARAMS = (
    "criterion",
    *(n for n in BINARY_RULES if n not in ("n_jobs", "verbose", "random_state")),
)


class Forest(Committee):
    """Trees that draw columns at every node."""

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

    def _template(self) -> Any:
        settings = {name: vars(self)[name] for name in TREE_PARAMS}
        return self._tree_class(splitter=self._splitter, **settings)

    @property
    def estimator(self) -> Any:
        """An unfitted tree with the forest's settings."""
        return self._template()

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees. With `bootstrap`, rows are drawn in proportion to their weights."""
        if self.max_samples is not None and not self.bootstrap:
            raise ValueError("`max_samples` cannot be set if `bootstrap=False`.")
        if isinstance(X, DistributedArray):
            from fastml.dask._forests import fit_forest

            check_size(X)
            fit_forest(self, X, y, sample_weight)
            return self
        X, targets, weights = self._begin(X, y, sample_weight)
        given = vars(self).get("class_weight")
        if isinstance(given, str) and self.warm_start:
            message = (
                'class_weight presets "balanced" or "balanced_subsample" follow each fit\'s y.'
            )
            warnings.warn(f"{message} For a warm start, pass the weights themselves.", stacklevel=3)
        is_by_sample = self.bootstrap and given == "balanced_subsample"
        if not is_by_sample:
            given = "balanced" if isinstance(given, str) else given
            weights = self._with_class_weights(given, targets, weights, weights)
        self._plan_draws(X.shape[0], weights if self.bootstrap else None)
        data, n_columns = (X, self._schema, targets), self.n_features_in_
        nursery = Nursery(
            self.estimator_, data, self._outputs(), n_columns, self.bootstrap, self.n_jobs
        )
        self._check_classes_fit(nursery.grower)

        def grow(seed: int) -> Any:
            own = self._counts(seed) if self.bootstrap or weights is None else weights
            if is_by_sample:
                own = self._with_class_weights("balanced", targets, own, own)
            return nursery.grow(seed, own)[0]

        self._add_members(grow)
        if self.oob_score:
            self._score_out_of_bag(X, targets)
        return self

    @property
    def feature_importances_(self) -> Floats:
        """The mean of the trees' importances."""
        check_is_fitted(self)
        return self._mean_importances(np.ones(len(self)))

    def apply(self, X: ArrayLike) -> Ints:
        """Return each row's leaf in each tree, as the tree numbers its nodes."""
        X = self._rows(X)
        self._predictor()
        return self._linked.apply(X, self.n_jobs)

    def decision_path(self, X: ArrayLike) -> tuple[Matrix, Ints]:
        """Return an indicator of the nodes that each row passes, and where each tree's start."""
        paths = [m.tree_._paths(ends) for ends, m in zip(self.apply(X).T, self, strict=True)]
        return for_users(sparse.hstack(paths, "csr")), np.cumsum([0, *(p.shape[1] for p in paths)])


class _ClassForest(Classifies, Forest):
    _rules: ClassVar = {
        **Forest._rules,
        **Classifies._output_rules,
        "class_weight": Classifies._output_rules["class_weight"]
        | params.one_of("balanced_subsample"),
        "voting": VOTING,
    }
    _state: ClassVar = {**Classifies._output_state, **Forest._state}
    _tree_class, _takes_column = DecisionTreeClassifier, False


class _ValueForest(Regresses, Forest):
    _rules: ClassVar = {**Forest._rules, **Regresses._output_rules}
    _state: ClassVar = {**Regresses._output_state, **Forest._state}
    _tree_class, _takes_column = DecisionTreeRegressor, False


class RandomForestClassifier(_ClassForest):
    """Breiman's random forest: the vote of CART trees on bootstrap samples and random columns.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        How many columns are drawn at each node.
    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf
        As in `DecisionTreeClassifier`.
    max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst, categorical_features
        As in `DecisionTreeClassifier`.
    bootstrap : bool, default=True
        Each tree draws its rows with replacement. Otherwise it has them all.
    max_samples : int or float, default=None
        The number of draws, or their share of the rows' weight. None is as many as X has rows.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by accuracy, or ``f(y_true, y_pred)``.
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", default=None
        Multiplies the rows' weights. The last balances each tree's own sample.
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
        The rows that each tree drew.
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


class RandomForestRegressor(_ValueForest):
    """A random forest for regression: the mean of CART trees on bootstrap samples.

    Parameters
    ----------
    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf
        As in `DecisionTreeRegressor`.
    max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst, categorical_features
        As in `DecisionTreeRegressor`.
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        How many columns are drawn at each node.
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


class ExtraTreesClassifier(_ClassForest):
    """Extremely randomised trees: a forest that tries one random cut of each drawn column.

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


class ExtraTreesRegressor(_ValueForest):
    """Extremely randomised trees: a forest that tries one random cut of each drawn column.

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
