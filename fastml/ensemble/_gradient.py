"""Friedman's gradient boosting, on exact trees."""

import warnings
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from fastml._base import params
from fastml._base.classes import require_two
from fastml._base.estimator import keep_params, updates
from fastml._base.folds import holdout_split
from fastml._base.schema import unconverted
from fastml._base.state import Array, Maybe, Value
from fastml._shared.tree_capacity import check_rows_fit
from fastml._shared.tree_limits import BINARY_RULES, columns_tried
from fastml.ensemble._booster import (
    CLASS_LOSSES,
    VALUE_LOSSES,
    Booster,
    BoostsClasses,
    BoostsValues,
)
from fastml.ensemble._ensemble import ListsMembers
from fastml.ensemble._nursery import Nursery
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.boosting.damping import damped, loss_changes, trusted
from fastml_kernels.boosting.losses import Loss, Rows, require_bounded
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.tree.criteria import SQUARES, Targets

TREE_PARAMS = [n for n in BINARY_RULES if n not in ("monotonic_cst", *Booster._rules)]


def _first_guess(method: str) -> params.Rule:
    words = f"an object implementing 'fit' and {method!r}"
    estimator = params.Rule(words, lambda v: hasattr(v, "fit") and hasattr(v, method))
    return params.NONE | params.one_of("zero") | estimator


def _targets(values: Floats) -> Targets:
    return Targets(values[:, None], np.empty(0, int), SQUARES)


def _masked(rows: Rows, chosen: Ints) -> Rows:
    return rows._replace(weights=rows.weights * np.bincount(chosen, minlength=len(rows.y)))


class GradientBoosting(ListsMembers, Booster):
    """Each tree is fitted to the negative gradient, and then its leaves to the loss itself."""

    _rules: ClassVar = {
        **BINARY_RULES,
        **Booster._rules,
        "learning_rate": params.real(0),
        "n_estimators": params.integer(1),
        "subsample": params.real(0, 1, "(]"),
        "criterion": params.one_of("deprecated", "squared_error", "friedman_mse"),
        "validation_fraction": params.real(0, 1, "()"),
        "n_iter_no_change": params.integer(1) | params.NONE,
    }
    _state: ClassVar = {
        **Booster._state,
        "init_": Value(object),
        "train_score_": Array("f", ("rounds",)),
        "oob_scores_": Maybe(Array("f", ("rounds",))),
        "oob_improvement_": Maybe(Array("f", ("rounds",))),
    }
    _derived: ClassVar = (
        *Booster._derived,
        "estimators_",
        "n_estimators_",
        "max_features_",
        "oob_score_",
    )
    estimator_params = ()

    n_estimators: int
    subsample: float
    criterion: str
    init: Any
    max_features: Any
    validation_fraction: float
    n_iter_no_change: int | None
    init_: Any
    _strata: Any

    def _list_trees(self) -> None:
        self.estimators_ = np.array(self._trees, object).reshape(len(self._rates), -1)
        self.n_estimators_ = len(self._rates)

    def _derive(self) -> None:
        super()._derive()
        self._list_trees()
        self.max_features_ = columns_tried(self.max_features, self.n_features_in_)
        if "oob_scores_" in vars(self):
            self.oob_score_ = float(vars(self)["oob_scores_"][-1])

    def _first_raw(self, X: Matrix, given: Any) -> Floats:
        if isinstance(self.init_, str):
            return super()._first_raw(X, given)
        guess = self.init_.predict_proba if hasattr(self, "classes_") else self.init_.predict
        means = np.array(guess(unconverted(given)[0]), float).reshape(X.shape[0], -1)
        raw = self._named_loss(self._loss_name).link(means)
        if raw.shape[1] != len(self._start) or not np.isfinite(raw).all():
            raise ValueError("init must give a finite prediction, or probability of each class.")
        return raw

    def _learn_start(self, X: Any, rows: Rows, loss: Loss, is_weighted: bool) -> None:
        self.init_ = "constant" if self.init is None else self.init
        self._start = loss.start(*rows[:2]) if self.init is None else np.zeros(loss.n_trees)
        if isinstance(self.init_, str):
            return
        kept, self.init_ = np.flatnonzero(rows.weights), clone(self.init, safe=False)
        y = rows.y[kept].astype(int if hasattr(self, "classes_") else float)
        extra = {"sample_weight": rows.weights[kept]} if is_weighted else {}
        try:
            self.init_.fit(_safe_indexing(unconverted(X)[0], kept), y, **extra)
        except (TypeError, ValueError) as error:
            if "sample_weight" not in str(error):
                raise
            name = type(self.init_).__name__
            raise ValueError(
                f"The initial estimator {name} does not support sample weights."
            ) from error

    def _round(self, nursery: Nursery, X: Matrix, loss: Loss, rows: Rows, m: int) -> list[Any]:
        """Fit a round's trees to the rows that have weight, and add them to all the raw outputs."""
        pairs = loss.slopes(
            rows._replace(weights=np.ones(len(rows.y))), None, False, self.n_jobs
        ).pairs
        trees, n_threads = [], thread_count(self.n_jobs)
        for k, (g, h) in enumerate(pairs.transpose(0, 2, 1)):
            nursery.grower.aim(_targets(-g))
            member, order = nursery.grow(self._round_seed(m, k), rows.weights, None, n_threads)
            tree, leaves = member._kept(), np.empty(len(g), int)
            if len(order) == len(g):
                leaves[order] = np.repeat(np.arange(len(tree.sizes)), tree.sizes)
            else:
                leaves = member.tree_._predictor.leaves(X, self.n_jobs)[:, 0]
            if loss.is_searched:
                steps = loss.searched(rows, leaves, len(tree.sizes))
            else:
                curvatures = np.bincount(leaves, rows.weights * h) / tree.weights
                steps = loss.corrected(
                    tree.values[:, 0] / np.where(curvatures > 1e-150, curvatures, np.inf)
                )
                changes_of = partial(loss_changes, rows.weights * g, rows.weights, leaves)
                steps = trusted(loss, steps, self.learning_rate)
                steps = damped(loss, steps, self.learning_rate, changes_of)
            member._keep(tree._replace(values=steps[:, None]))
            member._derive()
            rows.raw[k] += self.learning_rate * steps[leaves]
            trees.append(member)
        return trees

    def _deviance(self, loss: Loss, rows: Rows) -> float:
        """Return the mean loss in scikit-learn's units: doubled for squared and logistic loss."""
        is_doubled = self._loss_name in ("squared_error", "log_loss") and loss.n_trees == 1
        return (
            (1 + is_doubled) * loss.slopes(rows, n_jobs=self.n_jobs).loss
            if rows.weights.any()
            else np.nan
        )

    def _note(self, **scores: float) -> None:
        for name, score in scores.items():
            earlier = vars(self).get(name, np.zeros(len(self._rates) - 1))
            setattr(self, name, np.append(earlier, score))

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        monitor: Any = None,
    ) -> Self:
        """Add rounds of trees. ``monitor(round, self, locals())`` may return True to stop."""
        if self.criterion != "deprecated":
            message = "The parameter `criterion` is deprecated. Trees always use squared error."
            warnings.warn(message, FutureWarning, stacklevel=3)
        check_rows_fit(X)
        matrix, y, weights, loss = self._begin(X, y, sample_weight)
        if (strata := self._strata(y)) is not None:
            require_two(np.unique(strata[weights > 0]), " with any weight")
        require_memory(48 * len(y) * loss.n_trees, f"Boosting {loss.n_trees:,} outputs")
        rounds, rows = self._rounds_to("n_estimators", self.n_estimators), Rows(y, weights, y)
        kept = np.flatnonzero(weights)
        held = None
        best = np.full(min(self.n_iter_no_change or 0, rounds.stop), np.inf)
        if self.n_iter_no_change:
            kept, held = holdout_split(weights, strata, self.validation_fraction, self._seed)
        if not self._trees:
            self._learn_start(X, _masked(rows, kept), loss, sample_weight is not None)
        rows = rows._replace(raw=self._raw_of(matrix, X).T.copy())
        template = DecisionTreeRegressor(**{name: vars(self)[name] for name in TREE_PARAMS})
        data, is_sampled = (matrix, self._schema, _targets(y)), self.subsample < 1
        nursery = Nursery(
            template, data, {"n_outputs_": 1}, matrix.shape[1], is_sampled, self.n_jobs
        )
        training = bag = _masked(rows, kept)
        with progress(type(self).__name__, len(rounds), self.verbose, "round") as advance:
            for m in rounds:
                if is_sampled:
                    size = max(1, int(self.subsample * len(kept)))
                    bag = _masked(rows, stream(self._seed, m).choice(kept, size, replace=False))
                loss.adapt(bag)
                outside = training._replace(weights=training.weights - bag.weights)
                before = self._deviance(loss, outside)
                self._add_round(self._round(nursery, matrix, loss, bag, m))
                self._note(train_score_=self._deviance(loss, bag))
                require_bounded(self.train_score_[-1])
                if is_sampled or "oob_scores_" in vars(self):
                    after = self._deviance(loss, outside)
                    self._note(oob_scores_=after, oob_improvement_=before - after)
                advance(1)
                if monitor is not None:
                    self._derive()
                    if monitor(m, self, locals()):
                        break
                if held is not None:
                    score = self._deviance(loss, _masked(rows, held))
                    if not score + self.tol < best.max():
                        break
                    best[m % len(best)] = score
        return self

    def apply(self, X: ArrayLike) -> Ints:
        """Return each row's leaf in each tree, as (rows, rounds) and, for classes, outputs."""
        X = self._checked(self._conform(X))
        nodes = self._linked.apply(X, self.n_jobs)
        return nodes.reshape(-1, *self.estimators_.shape) if hasattr(self, "classes_") else nodes


class GradientBoostingClassifier(BoostsClasses, GradientBoosting):
    """Forward stagewise boosting of exact regression trees, for classes.

    A leaf takes one step of Newton's method on the loss, shortened if it overshoots. For more than
    a few thousand rows, `HistGradientBoostingClassifier` is much quicker.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or callable, default="log_loss"
        The exponential is for two classes. A callable ``loss(y, raw)`` gets the classes' codes,
        and returns the gradient and the Hessian in the shape of `raw`.
    learning_rate : float, default=0.1
        Shrinks each tree.
    n_estimators : int, default=100
        The most rounds.
    subsample : float, default=1.0
        The share of the rows that each round draws.
    init : estimator, "zero" or None, default=None
        Gives the first raw outputs. None is the constant of least loss.
    max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, max_features
        As in `DecisionTreeRegressor`, but the depth is 3.
    max_leaf_nodes, min_impurity_decrease, ccp_alpha, categorical_features
        As in `DecisionTreeRegressor`.
    criterion : str, default="deprecated"
        Its other values all mean squared error, and warn.
    n_iter_no_change, validation_fraction, tol : int, float and float, default=None, 0.1 and 1e-4
        Hold out this share of the rows. Stop when their loss is not lower by `tol` than in any of
        the last `n_iter_no_change` rounds.
    warm_start, random_state, n_jobs, verbose
        As in `RandomForestClassifier`.

    Attributes
    ----------
    estimators_ : ndarray of shape (n_estimators_, n_trees_per_iteration_)
        The trees. Their leaves hold the steps before shrinking.
    n_estimators_, n_trees_per_iteration_, max_features_, n_classes_ : int
        The rounds, the trees of each, the columns tried at a node, and the classes.
    init_ : estimator or str
        The fitted copy of `init`, or "zero" or "constant".
    train_score_ : ndarray of shape (n_estimators_,)
        The loss on each round's own rows, after it.
    oob_scores_, oob_improvement_, oob_score_ : ndarray, ndarray and float
        With `subsample`: the loss on each round's other rows, its fall, and the last.
    feature_importances_, classes_, n_features_in_, feature_names_in_
        As in `DecisionTreeClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import GradientBoostingClassifier
    >>> model = GradientBoostingClassifier().fit([[1], [2], [None], [4]], ["a", "a", "b", "a"])
    >>> model.predict([[3], [None]]).tolist()
    ['a', 'b']
    """

    _rules: ClassVar = {
        **GradientBoosting._rules,
        "loss": CLASS_LOSSES,
        "init": _first_guess("predict_proba"),
    }
    _state: ClassVar = {**BoostsClasses._output_state, **GradientBoosting._state}

    def __init__(
        self,
        *,
        loss: Any = "log_loss",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Any = None,
        max_features: float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)


class GradientBoostingRegressor(BoostsValues, GradientBoosting):
    """Forward stagewise boosting of exact regression trees, with leaf values by line search.

    With ``init="zero"`` and a learning rate of 1, it is the textbook's boosting tree.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        Or "absolute_error", "huber", "quantile", "poisson" or "gamma". A callable ``loss(y, raw)``
        returns the gradient and the Hessian.
    alpha : float, default=0.9
        The quantile to predict or, for Huber's loss, that of the errors which are squared.
    learning_rate, n_estimators, subsample, init, criterion, max_depth, min_samples_split
        As in `GradientBoostingClassifier`.
    min_samples_leaf, min_weight_fraction_leaf, max_features, max_leaf_nodes, ccp_alpha
        As in `GradientBoostingClassifier`.
    min_impurity_decrease, categorical_features, n_iter_no_change, validation_fraction, tol
        As in `GradientBoostingClassifier`.
    warm_start, random_state, n_jobs, verbose
        As in `GradientBoostingClassifier`.

    Attributes
    ----------
    estimators_, n_estimators_, n_trees_per_iteration_, max_features_, init_, train_score_
        As in `GradientBoostingClassifier`.
    oob_scores_, oob_improvement_, oob_score_, feature_importances_
        As in `GradientBoostingClassifier`.
    n_features_in_, feature_names_in_
        As in `GradientBoostingClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import GradientBoostingRegressor
    >>> model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.5, init="zero")
    >>> [p.tolist() for p in model.fit([[1], [2]], [4, 8]).staged_predict([[1], [2]])]
    [[2.0, 4.0], [3.0, 6.0]]
    """

    _rules: ClassVar = {
        **GradientBoosting._rules,
        "loss": VALUE_LOSSES,
        "init": _first_guess("predict"),
        "alpha": params.real(0, 1, "()"),
    }
    alpha: float

    def __init__(
        self,
        *,
        loss: Any = "squared_error",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Any = None,
        max_features: float | str | None = None,
        alpha: float = 0.9,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _share(self, name: str) -> float:
        return float(self.alpha)
