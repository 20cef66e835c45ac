"""Gradient boosting on histograms."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.classes import CLASS_WEIGHT, weights_of_classes
from fastml._base.estimator import keep_params, updates
from fastml._base.folds import holdout_split
from fastml._base.schema import Schema
from fastml._base.state import Array, Value
from fastml._shared.tree_limits import SIZE_RULES, monotonic_signs
from fastml._shared.tree_outputs import HeldOut
from fastml.ensemble._booster import (
    CLASS_LOSSES,
    VALUE_LOSSES,
    Booster,
    BoostsClasses,
    BoostsValues,
)
from fastml.ensemble._nursery import planted
from fastml.ensemble._stopping import MANY_ROWS, Judge, with_every_class_held
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.boosting.grower import HistogramGrower
from fastml_kernels.boosting.grower_steps import MOST_ROWS
from fastml_kernels.boosting.losses import MIN_HESSIAN, HessianScales, Loss, Rows
from fastml_kernels.boosting.splitter import Rules
from fastml_kernels.data.bin_edges import Population
from fastml_kernels.data.binning import MIN_ROWS_OF_BIN, Bins, binned, learn_bins
from fastml_kernels.data.distributed import DistributedArray, class_totals, per_row
from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, empty_or_mapped, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import spans
from fastml_kernels.tree.criteria import SQUARES, Targets

_COMMON = {**DecisionTreeRegressor().get_params(), "n_outputs_": 1, "_gappy": []}
MOST_INTERACTING = {"no_interactions": 1, "pairwise": 2}


def _groups(given: Any, schema: Schema) -> Ints:
    """Return which columns each group of `interaction_cst` holds. The others are one more."""
    if given is None or isinstance(given, str):
        return frozen(np.empty((0, schema.n_columns), int))
    places = {
        key: j
        for keys in (range(schema.n_columns), schema.names or ())
        for j, key in enumerate(keys)
    }
    groups = np.zeros((len(given) + 1, schema.n_columns), int)
    for flags, group in zip(groups, given, strict=False):
        if np.isscalar(group):
            raise ValueError(
                f"Interaction constraints must be a sequence of tuples or lists, got: {given!r}."
            )
        if not all(isinstance(item, Integral | str) and item in places for item in group):
            raise ValueError(
                f"Interaction constraints must consist of integer indices in [0, n_features - 1] = "
                f"[0, {schema.n_columns - 1}], or columns' names, got invalid indices: {group!r}"
            )
        flags[[places[item] for item in group]] = 1
    groups[-1] = ~groups.any(axis=0)
    return frozen(groups)


class HistGradientBoosting(Booster):
    """Columns are binned once. Trees grow leaf by leaf, and each leaf takes Newton's step."""

    _rules: ClassVar = {
        **Booster._rules,
        "categorical_features": SIZE_RULES["categorical_features"],
        "learning_rate": params.real(0, ends="()"),
        "max_iter": params.integer(1),
        "max_leaf_nodes": params.integer(2) | params.NONE,
        "max_depth": params.integer(1) | params.NONE,
        "min_samples_leaf": params.integer(1),
        "l2_regularization": params.real(0),
        "max_features": params.fraction("(]"),
        "max_bins": params.Rule(
            "an int in the range [2, 255]", lambda v: isinstance(v, Integral) and 2 <= int(v) <= 255
        ),
        "monotonic_cst": params.ARRAY | params.DICT | params.NONE,
        "interaction_cst": params.instance(list | tuple, "a list")
        | params.one_of(*MOST_INTERACTING)
        | params.NONE,
        "early_stopping": params.one_of("auto") | params.BOOLEAN,
        "scoring": params.instance(str, "a str") | params.CALLABLE | params.NONE,
        "validation_fraction": params.fraction("()") | params.integer(1) | params.NONE,
        "n_iter_no_change": params.integer(1),
    }
    _state: ClassVar = {
        **Booster._state,
        "do_early_stopping_": Value(bool),
        "train_score_": Array("f", ("training scores",)),
        "validation_score_": Array("f", ("validation scores",)),
    }
    _derived: ClassVar = (*Booster._derived, "n_iter_", "is_categorical_")
    _takes_sparse, _fits_on_dask = False, True

    max_iter: int
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    l2_regularization: float
    max_features: float
    max_bins: int
    monotonic_cst: Any
    interaction_cst: Any
    early_stopping: Any
    scoring: Any
    validation_fraction: Any
    n_iter_no_change: int
    _strata: Any

    def _derive(self) -> None:
        super()._derive()
        flags = np.isin(np.arange(self.n_features_in_), list(self._schema.categories))
        self.n_iter_, self.is_categorical_ = len(self._rates), flags if flags.any() else None

    def _weighted(self, y: Floats, weights: Floats) -> Floats:
        return weights

    def _allowing_for_costs(self, y: Floats, scales: HessianScales) -> HessianScales:
        return scales

    def _split_rules(self, loss: Loss) -> Rules:
        if self.monotonic_cst is not None and loss.n_trees > 1:
            raise ValueError(
                "monotonic constraints are not supported for multiclass classification."
            )
        given, targets = self.interaction_cst, Targets(np.empty((0, 1)), np.empty(0, int), SQUARES)
        sizes = self.max_leaf_nodes, self.max_depth, self.min_samples_leaf
        leaves, depth, rows = (int(min(size or MOST_ROWS, MOST_ROWS)) for size in sizes)
        return Rules(
            leaves,
            depth,
            rows,
            float(self.max_features),
            MOST_INTERACTING[given] if isinstance(given, str) else MOST_ROWS,
            _groups(given, self._schema),
            monotonic_signs(self.monotonic_cst, self._schema, targets),
            float(self.l2_regularization),
        )

    def _given_rows(self, X: Any, y: Any, sample_weight: Any) -> HeldOut:
        if X is None or y is None:
            have, lack = ("y_val", "X_val") if X is None else ("X_val", "y_val")
            raise ValueError(f"{have} is provided, but {lack} was not provided.")
        if not self.early_stopping:
            raise ValueError(
                "X_val and y_val are passed to fit while at the same time early_stopping is False."
            )
        X = self._checked(self._conform(X))
        y, weights = self._learn_y(y, len(X), True), check_sample_weight(sample_weight, len(X))
        return HeldOut(X, y, np.ones(len(y)) if weights is None else weights)

    def _divided(
        self, X: Matrix, y: Floats, weights: Floats, held: HeldOut | None
    ) -> tuple[Ints, HeldOut | None]:
        """Return the training rows, and what is held out to stop early."""
        is_automatic, share = self.early_stopping == "auto", self.validation_fraction
        is_wanted = len(y) > MANY_ROWS or held is not None
        self.do_early_stopping_ = bool(is_wanted if is_automatic else self.early_stopping)
        if held is not None or share is None or not self.do_early_stopping_:
            return np.flatnonzero(weights > 0), held
        if isinstance(self.validation_fraction, Integral):
            share /= np.count_nonzero(weights)
        if share >= 1:
            raise ValueError("validation_fraction leaves no rows to train on.")
        kept, rows = holdout_split(weights, self._strata(y), share, self._seed)
        if self.scoring != "loss" and self._strata(y) is not None:
            kept, rows = with_every_class_held(y, kept, rows)
        copied = empty_or_mapped(X, (len(rows), X.shape[1]), X.dtype)
        for cut in spans(len(rows), CACHED_VALUES / X.shape[1]):
            copied[cut] = X[rows[cut]]
        return kept, HeldOut(copied, y[rows], weights[rows])

    def _learn_bins(
        self, X: Floats, rows: Ints, weights: Floats, population: Population | None = None
    ) -> Bins:
        n_categories = self._schema.n_categories
        min_rows = min(MIN_ROWS_OF_BIN, self.min_samples_leaf)
        return learn_bins(
            X, rows, weights, n_categories, self.max_bins, self.n_jobs, min_rows, population
        )

    def _plant(self, grown: Iterable[Any]) -> list[Any]:
        """Add a round of trees, and return them as estimators."""
        trees = [planted(DecisionTreeRegressor, _COMMON, self._schema, tree) for tree in grown]
        self._add_round(trees)
        return trees

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Add rounds of trees. `X_val` and `y_val` are held-out rows that say when to stop."""
        matrix, targets, weights, loss = self._begin(X, y, sample_weight)
        rounds, rules = self._rounds_to("max_iter", self.max_iter), self._split_rules(loss)
        weights = self._weighted(targets, weights)
        given = X_val, y_val, sample_weight_val
        held = self._given_rows(*given) if any(part is not None for part in given) else None
        if isinstance(matrix, DistributedArray):
            from fastml.dask._boosting import boost_on_parts

            boost_on_parts(self, (matrix, targets, weights), held, loss, rules, rounds)
            return self
        kept, held = self._divided(matrix, targets, weights, held)
        require_memory(24 * len(kept) * loss.n_trees, f"Boosting {loss.n_trees:,} outputs")
        targets, weights = targets[kept], weights[kept]
        if not self._trees:
            self._start = loss.start(targets, weights)
            self.train_score_ = np.empty(0)
            self.validation_score_ = np.empty(0)
        rows = Rows(targets, weights, self._raw_of(matrix, None).T.take(kept, axis=1))
        bins = self._learn_bins(matrix, kept, weights)
        data = binned(bins, matrix, kept, self.n_jobs)
        scales = loss.hessian_scales(targets, weights, self._start, weights.min(), weights.mean())
        scales = self._allowing_for_costs(targets, scales)
        grower = HistogramGrower(bins, data, rules, scales, self.n_jobs)
        judge = Judge(self, loss, (matrix, kept, rows), held) if self.do_early_stopping_ else None
        pairs = np.empty((*rows.raw.shape, 2))
        trees: list[Any] = []
        with progress(type(self).__name__, len(rounds), self.verbose, "round") as advance:
            for m in range(rounds.start, rounds.stop + bool(judge)):
                loss.adapt(rows)
                slopes = loss.slopes(rows, pairs, bool(judge), self.n_jobs)
                if (judge and judge.is_done(slopes.loss, trees)) or m == rounds.stop:
                    break
                trees = self._plant(
                    grower.boost(loss, rows, slopes, k, self.learning_rate, self._round_seed(m, k))
                    for k in range(loss.n_trees)
                )
                advance(1)
        return self


class HistGradientBoostingClassifier(BoostsClasses, HistGradientBoosting):
    """Gradient boosting of trees on binned columns, for large tables with categories and NaN.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or callable, default="log_loss"
        As in `GradientBoostingClassifier`.
    learning_rate, max_iter : float and int, default=0.1 and 100
        What shrinks each tree, and the most rounds.
    max_leaf_nodes, max_depth, min_samples_leaf : int, default=31, None and 20
        The limits of a tree. The leaf whose split gains most is split next.
    l2_regularization : float, default=0.0
        Is added to each leaf's Hessian.
    max_features : float, default=1.0
        The share of the columns that each node draws.
    max_bins : int, default=255
        A numeric column's most bins, besides the missing values'. Categories have a bin each, but
        in a column of more than `max_bins` those with fewer than seven rows share one.
    categorical_features, monotonic_cst
        As in `DecisionTreeClassifier`.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        The groups of columns, by number or name, that may share a path. The others are one group.
    early_stopping : "auto" or bool, default="auto"
        "auto" stops early with more than 10,000 rows, or with `X_val`.
    scoring : str, callable or None, default="loss"
        What says when to stop: the loss, a scorer or its name, or `score` for None.
    validation_fraction : float, int or None, default=0.1
        The share or number of rows held out, if `fit` gets no `X_val`. None holds out none.
    n_iter_no_change, tol : int and float, default=10 and 1e-7
        Stop when so many rounds have not raised the score by `tol`. For a first loss below 0.01,
        `tol` shrinks in proportion.
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights.
    warm_start, random_state, n_jobs, verbose
        As in `RandomForestClassifier`.

    Attributes
    ----------
    n_iter_, n_trees_per_iteration_ : int
        The rounds, and the trees of each.
    do_early_stopping_ : bool
        Whether the fit could stop early.
    train_score_, validation_score_ : ndarray of shape (n_iter_ + 1,)
        The scores at the start and after each round, if it could. A loss is negated.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the gain of all the splits.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns hold categories, if any does.
    classes_, n_features_in_, feature_names_in_
        As in `DecisionTreeClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import HistGradientBoostingClassifier
    >>> X, y = [["red"], ["blue"], ["green"]] * 30, ["ripe", "sour", "sour"] * 30
    >>> HistGradientBoostingClassifier().fit(X, y).predict([["red"], ["blue"]]).tolist()
    ['ripe', 'sour']
    """

    _rules: ClassVar = {
        **HistGradientBoosting._rules,
        "loss": CLASS_LOSSES,
        "class_weight": CLASS_WEIGHT,
    }
    _state: ClassVar = {**BoostsClasses._output_state, **HistGradientBoosting._state}
    class_weight: Any

    def __init__(
        self,
        loss: Any = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _class_weights(self, y: Floats) -> Floats:
        counts = class_totals(y, None, len(self.classes_))
        return weights_of_classes(self.class_weight, self.classes_, counts)

    def _allowing_for_costs(self, y: Floats, scales: HessianScales) -> HessianScales:
        """Keep `class_weight` from lowering a leaf's least Hessian.

        It states costs, and a few rows of a cheap class are no reason to predict that class. It
        scales both the rows' weights and their first probability, so its ratio counts twice.
        """
        if self.class_weight is None:
            return scales
        by_class = self._class_weights(y)
        ratio = float(by_class.max()) / float(by_class[by_class > 0].min())
        min_leaf = min(scales.min_leaf * ratio * ratio, MIN_HESSIAN * scales.typical_row)
        return scales._replace(min_leaf=max(min_leaf, scales.min_leaf))

    def _weighted(self, y: Floats, weights: Floats) -> Floats:
        if self.class_weight is None:
            return weights
        by_class = self._class_weights(y)
        weights = per_row(lambda own, given: given * by_class[own.astype(int)], y, weights)
        check_sample_weight(weights, len(y))
        return weights


class HistGradientBoostingRegressor(BoostsValues, HistGradientBoosting):
    """Gradient boosting of trees on binned columns, for one numeric output.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        As in `GradientBoostingRegressor`.
    quantile : float, default=None
        The quantile to predict or, for Huber's loss, that of the errors which are squared: 0.9.
    learning_rate, max_iter, max_leaf_nodes, max_depth, min_samples_leaf, l2_regularization
        As in `HistGradientBoostingClassifier`.
    max_features, max_bins, categorical_features, monotonic_cst, interaction_cst
        As in `HistGradientBoostingClassifier`.
    early_stopping, scoring, validation_fraction, n_iter_no_change, tol
        As in `HistGradientBoostingClassifier`.
    warm_start, random_state, n_jobs, verbose
        As in `HistGradientBoostingClassifier`.

    Attributes
    ----------
    n_iter_, n_trees_per_iteration_, do_early_stopping_, train_score_, validation_score_
        As in `HistGradientBoostingClassifier`.
    feature_importances_, is_categorical_, n_features_in_, feature_names_in_
        As in `HistGradientBoostingClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import HistGradientBoostingRegressor
    >>> X, y = [[1], [2], [None]] * 30, [5, 7, 0] * 30
    >>> HistGradientBoostingRegressor().fit(X, y).predict([[1], [None]]).round(2)
    array([5., 0.])
    """

    _rules: ClassVar = {
        **HistGradientBoosting._rules,
        "loss": VALUE_LOSSES,
        "quantile": params.real(0, 1, "[]") | params.NONE,
    }
    quantile: float | None

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _share(self, name: str) -> float:
        if self.quantile is None and name == "quantile":
            raise ValueError("loss='quantile' needs the parameter quantile.")
        return 0.9 if self.quantile is None else float(self.quantile)
