"""Friedman's gradient boosting, on exact trees."""

from collections.abc import Callable, Mapping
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
from fastml._shared.tree_limits import BINARY_RULES, resolve_max_features
from fastml._warnings import warn
from fastml.ensemble._booster import TRAINING, VALIDATION, Booster, TrainingData
from fastml.ensemble._booster_targets import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    ClassificationBooster,
    RegressionBooster,
)
from fastml.ensemble._ensemble import MemberSequenceMixin
from fastml.ensemble._tree_factory import TreeFactory
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.boosting.early_stopping import EarlyStopping
from fastml_kernels.boosting.exact_grower import ExactGrower, least_squares_targets, weights_within
from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.losses import BoostingLoss
from fastml_kernels.boosting.rounds import BoostingHistory, Evaluation
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory

# The booster's parameters that its trees take.
TREE_PARAMS = [name for name in BINARY_RULES if name not in ("monotonic_cst", *Booster._rules)]
OUT_OF_BAG, OUT_OF_BAG_IMPROVEMENT = "out of bag", "out-of-bag improvement"
# Raw predictions, gradients, hessians and their temporary copies, for one row and output.
BYTES_PER_RAW_PREDICTION = 48


def _init_rule(method: str) -> params.Rule:
    """Return the rule for `init`, whose estimator must have this method."""
    description = f"an object implementing 'fit' and {method!r}"
    estimator = params.Rule(description, lambda v: hasattr(v, "fit") and hasattr(v, method))
    return params.NONE | params.one_of("zero") | estimator


class GradientBoosting(MemberSequenceMixin, Booster):
    """Each tree is fitted to the negative gradient, and then its leaves to the loss itself."""

    _sklearn_base: ClassVar = "BaseGradientBoosting"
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
    _derived: ClassVar = (*Booster._derived, "n_estimators_", "max_features_", "oob_score_")
    estimator_params = ()

    n_estimators: int
    subsample: float
    criterion: str
    init: Any
    max_features: Any
    validation_fraction: float
    n_iter_no_change: int | None
    init_: Any
    estimators_: np.ndarray
    train_score_: Floats
    oob_scores_: Floats
    oob_improvement_: Floats

    def _derive(self) -> None:
        super()._derive()
        self.n_estimators_ = len(self._learning_rates)
        self.max_features_ = resolve_max_features(self.max_features, self.n_features_in_)
        if hasattr(self, "oob_scores_"):
            self.oob_score_ = float(self.oob_scores_[-1])

    def _initial_raw(self, X: Matrix, X_given: Any) -> Floats:
        if isinstance(self.init_, str):
            return super()._initial_raw(X, X_given)
        predict = self.init_.predict_proba if self._has_classes else self.init_.predict
        X_given, _ = unconverted(X_given)
        predictions = np.array(predict(X_given), float).reshape(X.shape[0], -1)
        raw = self._link_loss.link(predictions)
        if raw.shape[1] != len(self._baseline) or not np.isfinite(raw).all():
            raise ValueError("init must give a finite prediction, or probability of each class.")
        return raw

    def _fit_init(
        self, X_given: Any, y: Floats, sample_weight: Floats, loss: BoostingLoss, is_weighted: bool
    ) -> None:
        """Set `init_` and the baseline. The validation rows have zero weight here."""
        if self.init is None:
            self.init_ = "constant"
            self._baseline = loss.baseline(y, sample_weight)
            return
        self._baseline = np.zeros(loss.n_outputs)
        if isinstance(self.init, str):
            self.init_ = self.init
            return
        self.init_ = clone(self.init, safe=False)
        rows = np.flatnonzero(sample_weight)
        y = y[rows].astype(int if self._has_classes else float)
        fit_params = {"sample_weight": sample_weight[rows]} if is_weighted else {}
        X_given, _ = unconverted(X_given)
        try:
            self.init_.fit(_safe_indexing(X_given, rows), y, **fit_params)
        except (TypeError, ValueError) as error:
            if "sample_weight" not in str(error):
                raise
            name = type(self.init_).__name__
            raise ValueError(
                f"The initial estimator {name} does not support sample weights."
            ) from error

    def _split_validation(self, data: TrainingData) -> tuple[Ints, Floats | None]:
        """Return the training rows, and the weights that select the validation rows, if any."""
        if not self.n_iter_no_change:
            return np.flatnonzero(data.sample_weight), None
        training_rows, validation_rows = holdout_split(
            data.sample_weight, self._strata(data.y), self.validation_fraction, self._seed
        )
        return training_rows, weights_within(data.sample_weight, validation_rows)

    def _tree_factory(self, data: TrainingData, X_given: Any) -> TreeFactory:
        template = DecisionTreeRegressor(**{name: getattr(self, name) for name in TREE_PARAMS})
        return TreeFactory(
            template,
            (data.X, self._schema, least_squares_targets(data.y)),
            outputs={"n_outputs_": 1},
            n_features=self.n_features_in_,
            is_randomised=self.subsample < 1,
            n_jobs=self.n_jobs,
            X_given=X_given,
        )

    def _earlier_scores(self) -> dict[str, list[float]]:
        """Return the scores of the rounds so far. Rounds with no `subsample` count 0 out of bag."""
        scores = {TRAINING: self.train_score_.tolist() if self._trees else []}
        if hasattr(self, "oob_scores_"):
            scores[OUT_OF_BAG] = self.oob_scores_.tolist()
            scores[OUT_OF_BAG_IMPROVEMENT] = self.oob_improvement_.tolist()
        elif self.subsample < 1:
            scores[OUT_OF_BAG] = [0.0] * len(self._learning_rates)
            scores[OUT_OF_BAG_IMPROVEMENT] = [0.0] * len(self._learning_rates)
        return scores

    def _publish_scores(self, scores: Mapping[str, list[float]]) -> None:
        self.train_score_ = np.array(scores[TRAINING])
        if OUT_OF_BAG in scores:
            self.oob_scores_ = np.array(scores[OUT_OF_BAG])
            self.oob_improvement_ = np.array(scores[OUT_OF_BAG_IMPROVEMENT])

    def _keep_rounds(self, n_rounds: int) -> None:
        scores = self._earlier_scores()
        super()._keep_rounds(n_rounds)
        self._publish_scores({name: scores[name][:n_rounds] for name in scores})

    def _evaluation(
        self, grower: ExactGrower, history: BoostingHistory, validation_weight: Floats | None
    ) -> Evaluation:
        """Return the metrics of each round, and the rule that stops early."""
        # scikit-learn reports twice the loss for the squared error and the binary log loss.
        is_doubled = self._loss_name in ("squared_error", "log_loss") and grower.n_outputs == 1
        factor = 2 if is_doubled else 1
        metrics: dict[str, Callable[[], float]] = {
            TRAINING: lambda: factor * grower.training_loss()
        }
        if OUT_OF_BAG in history.scores:
            metrics[OUT_OF_BAG] = lambda: factor * grower.out_of_bag_loss()
            metrics[OUT_OF_BAG_IMPROVEMENT] = lambda: (
                factor * grower.out_of_bag_loss_before_round - history.scores[OUT_OF_BAG][-1]
            )
        if validation_weight is None or not self.n_iter_no_change:
            return Evaluation(metrics)
        metrics[VALIDATION] = lambda: -factor * grower.mean_loss(validation_weight)
        early_stopping = EarlyStopping(
            VALIDATION, self.n_iter_no_change, self.tol, latest_must_improve=True
        )
        return Evaluation(metrics, early_stopping=early_stopping)

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        monitor: Any = None,
    ) -> Self:
        """Add rounds of trees.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Numbers, text or categories, with any missing values, but no infinity.
        y : array-like of shape (n_samples,)
            The labels for a classifier, or numbers for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        monitor : callable, default=None
            After each round, ``monitor(iteration, self, variables)`` may return True to stop. The
            dict holds "X", the encoded "y", "sample_weight" and the current "raw_predictions".
        """
        if self.criterion != "deprecated":
            message = "The parameter `criterion` is deprecated. Trees always use squared error."
            warn(message, FutureWarning)
        check_rows_fit(X)
        data, loss = self._begin_fit(X, y, sample_weight)
        if self._has_classes:
            require_two(np.unique(data.y[data.sample_weight > 0]), " with any weight")
        n_bytes = BYTES_PER_RAW_PREDICTION * len(data.y) * loss.n_outputs
        require_memory(n_bytes, f"Boosting {loss.n_outputs:,} outputs")
        iterations = self._new_iterations("n_estimators", self.n_estimators)
        training_rows, validation_weight = self._split_validation(data)
        if not self._trees:
            training_weight = weights_within(data.sample_weight, training_rows)
            self._fit_init(X, data.y, training_weight, loss, is_weighted=sample_weight is not None)

        samples = Samples(data.y, data.sample_weight, self._raw_of_matrix(data.X, X).T.copy())
        factory = self._tree_factory(data, X)
        if not iterations:
            return self
        grower = ExactGrower(
            data.X,
            samples,
            training_rows,
            loss,
            factory.grower,
            factory.prune,
            subsample=self.subsample,
            seed=self._seed,
            n_jobs=self.n_jobs,
        )
        history = BoostingHistory(self._earlier_scores())
        evaluation = self._evaluation(grower, history, validation_weight)

        def call_monitor(history: BoostingHistory) -> bool:
            self._publish(history, factory.wrap)
            self._derive()
            variables = {**data._asdict(), "X": X, "raw_predictions": samples.raw.T}
            return bool(monitor(history.rounds[-1].iteration, self, variables))

        callbacks = [] if monitor is None else [call_monitor]
        self._boost(grower, history, iterations, evaluation, callbacks)
        self._publish(history, factory.wrap)
        return self


class GradientBoostingClassifier(ClassificationBooster, GradientBoosting):
    """Gradient boosting for classification, with exact regression trees.

    A leaf takes one step of Newton's method on the loss, shortened if it overshoots. For more than
    a few thousand rows, `HistGradientBoostingClassifier` is much quicker.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or callable, default="log_loss"
        The exponential loss is AdaBoost's, for two classes. A callable ``loss(y, raw)`` gets the
        classes' indices and the raw predictions, and returns the gradient and the Hessian in the
        shape of `raw`.
    learning_rate : float, default=0.1
        The factor that shrinks each tree.
    n_estimators : int, default=100
        The maximum number of rounds.
    subsample : float, default=1.0
        The fraction of the training rows that each round draws, without replacement.
    criterion : {"deprecated", "squared_error", "friedman_mse"}, default="deprecated"
        Trees always split by squared error. The last two values warn, as in scikit-learn.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_depth : int or None, default=3
        The maximum depth of a tree. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    init : estimator, "zero" or None, default=None
        The model that gives the initial raw predictions. None is the constant of least loss.
    random_state : int, RandomState or None, default=None
        Seeds the draws of rows and features, and the validation set.
    max_features : int, float, {"sqrt", "log2"} or None, default=None
        The number of features that are drawn at each node: a count, a fraction, or that function of
        their number. None is all.
    verbose : int, default=0
        1 shows a progress bar.
    max_leaf_nodes : int, default=None
        The maximum number of a tree's leaves, which are then grown best first. None sets no limit.
    warm_start : bool, default=False
        Keep the fitted rounds, and add up to `n_estimators`.
    validation_fraction : float, default=0.1
        The fraction of the rows that early stopping holds out.
    n_iter_no_change : int, default=None
        Stop early when the held-out loss is not lower by `tol` than in any of so many earlier
        rounds. None never stops early.
    tol : float, default=1e-4
        The least fall of the held-out loss that counts as an improvement.
    ccp_alpha : float, default=0.0
        Each tree is pruned to its subtree of least ``impurity + ccp_alpha * n_leaves``.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    estimators_ : ndarray of shape (n_estimators_, n_trees_per_iteration_)
        The trees, as `DecisionTreeRegressor`. The learning rate has not shrunk their values.
    n_estimators_ : int
        The number of rounds.
    n_trees_per_iteration_ : int
        The number of trees in a round: 1 for two classes, and otherwise one for each class.
    max_features_ : int
        The number of features that are drawn at each node.
    init_ : estimator or str
        The fitted copy of `init`, or "zero" or "constant".
    train_score_ : ndarray of shape (n_estimators_,)
        The mean loss after each round, on the rows that it drew. The log loss of two classes is
        doubled, which makes it the deviance.
    oob_scores_ : ndarray of shape (n_estimators_,)
        With `subsample` below 1, the mean loss after each round on the rows that it did not draw.
    oob_improvement_ : ndarray of shape (n_estimators_,)
        With `subsample` below 1, how much each round lowered the loss of those rows.
    oob_score_ : float
        With `subsample` below 1, the last round's out-of-bag loss.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the gain of all the splits.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_classes_ : int
        The number of classes.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import GradientBoostingClassifier
    >>> model = GradientBoostingClassifier().fit([[1], [2], [None], [4]], ["a", "a", "b", "a"])
    >>> model.predict([[3], [None]]).tolist()
    ['a', 'b']
    """

    _rules: ClassVar = {
        **GradientBoosting._rules,
        "loss": CLASSIFICATION_LOSSES,
        "init": _init_rule("predict_proba"),
    }
    _state: ClassVar = {**ClassificationBooster._output_state, **GradientBoosting._state}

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


class GradientBoostingRegressor(RegressionBooster, GradientBoosting):
    """Gradient boosting for regression, with exact trees and leaf values by line search.

    With ``init="zero"`` and a learning rate of 1, it is the textbook's boosting tree.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        One of "squared_error", "absolute_error", "huber", "quantile", "poisson" (for y ≥ 0) and
        "gamma" (for y > 0). A callable ``loss(y, raw)`` gets the targets and the raw predictions,
        and returns the gradient and the Hessian.
    learning_rate : float, default=0.1
        The factor that shrinks each tree.
    n_estimators : int, default=100
        The maximum number of rounds.
    subsample : float, default=1.0
        The fraction of the training rows that each round draws, without replacement.
    criterion : {"deprecated", "squared_error", "friedman_mse"}, default="deprecated"
        Trees always split by squared error. The last two values warn, as in scikit-learn.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of all the
        samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of all the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_depth : int or None, default=3
        The maximum depth of a tree. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, times its node's fraction of the total weight.
    init : estimator, "zero" or None, default=None
        The model that gives the initial raw predictions. None is the constant of least loss.
    random_state : int, RandomState or None, default=None
        Seeds the draws of rows and features, and the validation set.
    max_features : int, float, {"sqrt", "log2"} or None, default=None
        The number of features that are drawn at each node: a count, a fraction, or that function of
        their number. None is all.
    alpha : float, default=0.9
        The quantile to predict. For Huber's loss, the fraction of the errors that are squared.
    verbose : int, default=0
        1 shows a progress bar.
    max_leaf_nodes : int, default=None
        The maximum number of a tree's leaves, which are then grown best first. None sets no limit.
    warm_start : bool, default=False
        Keep the fitted rounds, and add up to `n_estimators`.
    validation_fraction : float, default=0.1
        The fraction of the rows that early stopping holds out.
    n_iter_no_change : int, default=None
        Stop early when the held-out loss is not lower by `tol` than in any of so many earlier
        rounds. None never stops early.
    tol : float, default=1e-4
        The least fall of the held-out loss that counts as an improvement.
    ccp_alpha : float, default=0.0
        Each tree is pruned to its subtree of least ``impurity + ccp_alpha * n_leaves``.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    estimators_ : ndarray of shape (n_estimators_, n_trees_per_iteration_)
        The trees, as `DecisionTreeRegressor`. The learning rate has not shrunk their values.
    n_estimators_ : int
        The number of rounds.
    n_trees_per_iteration_ : int
        The number of trees in a round: always 1.
    max_features_ : int
        The number of features that are drawn at each node.
    init_ : estimator or str
        The fitted copy of `init`, or "zero" or "constant".
    train_score_ : ndarray of shape (n_estimators_,)
        The mean loss after each round, on the rows that it drew.
    oob_scores_ : ndarray of shape (n_estimators_,)
        With `subsample` below 1, the mean loss after each round on the rows that it did not draw.
    oob_improvement_ : ndarray of shape (n_estimators_,)
        With `subsample` below 1, how much each round lowered the loss of those rows.
    oob_score_ : float
        With `subsample` below 1, the last round's out-of-bag loss.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the gain of all the splits.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import GradientBoostingRegressor
    >>> model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.5, init="zero")
    >>> [p.tolist() for p in model.fit([[1], [2]], [4, 8]).staged_predict([[1], [2]])]
    [[2.0, 4.0], [3.0, 6.0]]
    """

    _rules: ClassVar = {
        **GradientBoosting._rules,
        "loss": REGRESSION_LOSSES,
        "init": _init_rule("predict"),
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

    def _loss_quantile(self) -> float:
        return float(self.alpha)
