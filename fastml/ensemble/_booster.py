"""What the gradient boosting estimators have in common: their state, their fit and prediction."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import (
    check_not_infinite,
    check_not_tiny,
    check_one_value,
    check_products,
    check_sample_weight,
    finite_matrix,
)
from fastml._base.classes import CLASSES, encode_labels, indices_among
from fastml._base.scoring import ScoredByAccuracy, ScoredByR2
from fastml._base.state import Array, Child, Each, Field, Value
from fastml._shared.tree_limits import seed_of
from fastml._vectors import as_array, refuse_masked
from fastml.ensemble._callbacks import progress_with_score
from fastml.ensemble._ensemble import PackedTrees, WarmStartable
from fastml.ensemble._paths import FitsSizes
from fastml.ensemble._recursion import dependence_by_recursion, register_booster
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.boosting import losses
from fastml_kernels.boosting.custom_loss import CustomLoss
from fastml_kernels.boosting.losses import BoostingLoss
from fastml_kernels.boosting.prediction import BoostedTrees
from fastml_kernels.boosting.rounds import BoostingGrower, BoostingHistory, Evaluation, boost
from fastml_kernels.data.distributed import or_ones, per_row
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.tree.grower import check_size
from fastml_kernels.tree.structure import Tree
from fastml_kernels.tree.tree_sum import TreeSum

CLASSIFICATION_LOSSES = params.one_of("log_loss", "exponential") | params.CALLABLE
REGRESSION_LOSSES = (
    params.one_of("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma")
    | params.CALLABLE
)
# The `_loss_name` of a callable loss, as model files store it.
CUSTOM_LOSS_NAME = "given"
# The names of the metrics in a `BoostingHistory`.
TRAINING, VALIDATION = "training", "validation"


class TrainingData(NamedTuple):
    """The checked arguments of `fit`, in memory or `DistributedArray` over several machines."""

    X: Any
    y: Any  # floats: values, or the codes of classes
    sample_weight: Any  # never None


def check_init_score(init_score: Any, n_samples: int, n_outputs: int, name: str) -> Floats | None:
    """Return finite offsets of the raw predictions, as (n_samples, n_outputs), or None."""
    if init_score is None:
        return None
    refuse_masked(init_score, name)
    given = np.empty(()) if np.isscalar(init_score) else as_array(init_score, name)
    expected = (n_samples,) if n_outputs == 1 else (n_samples, n_outputs)
    if given.shape not in (expected, (n_samples, n_outputs)):
        raise ValueError(
            f"{name} must have the shape {expected}, with a value for each row"
            f"{' and class' if n_outputs > 1 else ''}. Its shape is {given.shape}."
        )
    offsets = np.asarray(finite_matrix(given.reshape(n_samples, n_outputs), name), float)
    check_products(max(offsets.max(), -offsets.min()), name)
    return offsets


class Booster(FitsSizes, WarmStartable):
    """A model whose raw prediction is a baseline plus Σ learning_rate · tree(X).

    Each round adds one tree for each output of the loss.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "warm_start": params.BOOLEAN,
        "tol": params.real(0),
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Value(int, "columns"),
        "n_trees_per_iteration_": Value(int, "outputs"),
        "_baseline": Array("f", ("outputs",)),
        "_learning_rates": Array("f", ("rounds",)),
        "_trees": Each("trees", Child()),
        "_loss_name": Value(str),
        "_seed": Value(int),
    }
    _derived: ClassVar[tuple[str, ...]] = (
        "estimators_",
        "_packed_trees",
        "_boosted_trees",
        "_link_loss",
    )
    _has_classes: ClassVar = False
    _their_base: ClassVar[str]  # the base class of the namesake

    loss: str | Callable[[Floats, Floats], Any]
    learning_rate: float
    warm_start: bool
    tol: float
    categorical_features: Any
    random_state: Any
    n_jobs: int | None
    verbose: int
    n_trees_per_iteration_: int
    estimators_: np.ndarray
    _baseline: Floats  # the baseline of each output
    _learning_rates: Floats  # the learning rate of each round
    _trees: list[DecisionTreeRegressor]  # round by round, and output by output
    _loss_name: str
    _seed: int

    @abc.abstractmethod
    def _encode_y(self, y: Any, n_samples: int, has_seen_y: bool) -> Floats:
        """Return the checked targets as floats. Unless it `has_seen_y`, learn their classes."""

    @abc.abstractmethod
    def _decode_y(self, y: Floats) -> np.ndarray:
        """Return encoded targets as the user would give them."""

    @abc.abstractmethod
    def _named_loss(self) -> BoostingLoss:
        """Return the loss that `_loss_name` names. For a callable, return the default loss."""

    @abc.abstractmethod
    def _publish_scores(self, scores: Mapping[str, list[float]]) -> None:
        """Set the fitted attributes that hold the metrics of each round."""

    def __sklearn_tags__(self) -> Any:
        register_booster(type(self), self._their_base)  # `partial_dependence` reads the tags first
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    _compute_partial_dependence_recursion = dependence_by_recursion

    def _tree_sum(self) -> TreeSum:
        """Return the raw prediction, less the baseline, as a sum of trees."""
        predictor, values = self._packed_trees.predictor, self._boosted_trees._shrunk_values
        leaf_weights = np.concatenate([member._weights for member in self._trees])
        return TreeSum(predictor, values, leaf_weights, n_groups=len(self._baseline))

    def _checked(self, X: Matrix) -> Matrix:
        return check_not_infinite(X, self._schema, self.n_jobs)

    def _begin_fit(self, X: Any, y: Any, sample_weight: Any) -> tuple[TrainingData, BoostingLoss]:
        """Return the checked data and the loss. Only a warm start keeps the earlier trees."""
        check_size(X)
        loss_name = self.loss if isinstance(self.loss, str) else CUSTOM_LOSS_NAME
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        if is_warm:
            X, trees = self._learn_new_categories(X, self._trees)
            if trees is not self._trees:
                self._trees = trees
                self._derive()
            X = self._checked(X)
            if loss_name != self._loss_name:
                raise ValueError(
                    f"A warm start needs the same loss as before, {self._loss_name!r}."
                )
        else:
            self._forget()
            X = self._checked(self._learn_columns(X, self.categorical_features))
            self._trees = []
            self._learning_rates = np.empty(0)
            self._seed = seed_of(self.random_state)
            self._loss_name = loss_name
        y = self._encode_y(y, X.shape[0], has_seen_y=is_warm)
        sample_weight = check_sample_weight(sample_weight, X.shape[0])
        if sample_weight is not None:
            check_not_tiny(sample_weight.max(), "sample_weight")
        loss = self._named_loss()
        self._link_loss = loss
        self.n_trees_per_iteration_ = loss.n_outputs
        if callable(self.loss):
            loss = CustomLoss(self.loss, loss)
        return TrainingData(X, y, or_ones(sample_weight, y)), loss

    def _new_iterations(self, parameter: str, n_rounds: int) -> range:
        """Return the iterations that bring the model to `n_rounds`, the value of this parameter."""
        if n_rounds < len(self._learning_rates):
            raise ValueError(
                f"{parameter}={n_rounds} must be larger than or equal to "
                f"n_iter_={len(self._learning_rates)} when warm_start==True"
            )
        return range(len(self._learning_rates), n_rounds)

    def _strata(self, y: Floats) -> Floats | None:
        """Return the labels that a split into training and validation rows keeps in proportion."""
        return y if self._has_classes else None

    def _boost(
        self,
        grower: BoostingGrower,
        history: BoostingHistory,
        iterations: range,
        evaluation: Evaluation,
        callbacks: Sequence[Callable[[BoostingHistory], bool]] = (),
        before_round: Callable[[], None] | None = None,
    ) -> None:
        """Run the loop of rounds, with a progress bar."""
        with progress_with_score(
            type(self).__name__, len(iterations), self.verbose, history, evaluation.early_stopping
        ) as advance:
            boost(
                grower,
                history,
                iterations,
                learning_rate=lambda _: self.learning_rate,  # a monitor may change it
                seed=self._seed,
                evaluation=evaluation,
                callbacks=callbacks,
                before_round=before_round,
                advance=advance,
            )

    def _publish(self, history: BoostingHistory, wrap: Callable[[Tree, int], Any]) -> None:
        """Add the rounds that the model lacks. `wrap(tree, seed)` makes an estimator of a tree."""
        new_rounds = [
            each for each in history.rounds if each.iteration >= len(self._learning_rates)
        ]
        new_trees = [
            wrap(tree, seed)
            for each in new_rounds
            for tree, seed in zip(each.trees, each.seeds, strict=True)
        ]
        # Both are replaced and not changed, since a failed fit brings back the old ones.
        self._trees = self._trees + new_trees
        self._learning_rates = np.append(
            self._learning_rates, [float(each.learning_rate) for each in new_rounds]
        )
        self._publish_scores(history.scores)

    def _keep_first(self, size: int, X: Any, y: Any) -> None:
        self._keep_rounds(size)

    def _keep_rounds(self, n_rounds: int) -> None:
        """Make the model, and its scores, those of a fit that had at most so many rounds."""
        self._trees = self._trees[: n_rounds * self.n_trees_per_iteration_]
        self._learning_rates = self._learning_rates[:n_rounds]

    def _verify(self) -> None:
        self._require(
            len(self._trees) == len(self._learning_rates) * len(self._baseline) > 0, "trees"
        )
        self._require(self._named_loss().n_outputs == len(self._baseline), "start")
        for tree in self._trees:
            is_tree = type(tree) is DecisionTreeRegressor and tree.__sklearn_is_fitted__()
            self._require(is_tree, "trees")
            self._require(tree.n_features_in_ == self.n_features_in_, "trees")
            self._require(tree.n_outputs_ == 1, "trees")

    def _derive(self) -> None:
        self._link_loss = self._named_loss()
        self.estimators_ = np.fromiter(self._trees, object).reshape(len(self._learning_rates), -1)
        self._packed_trees = PackedTrees(self._trees, None)
        predictor = self._packed_trees.predictor
        self._boosted_trees = BoostedTrees(predictor, self._learning_rates, len(self._baseline))

    def _initial_raw(self, X: Matrix, X_given: Any) -> Floats:
        """Return the raw predictions before any tree. `X_given` is X as the user passed it."""
        return np.tile(self._baseline, (X.shape[0], 1))

    def _raw_of_matrix(self, X: Matrix, X_given: Any = None) -> Floats:
        """Return the (n_samples, n_outputs) raw predictions for a checked matrix."""
        raw = self._initial_raw(X, X_given)
        if not self._trees:
            return raw
        rounds = range(len(self._learning_rates))
        return raw + self._boosted_trees.sum_rounds(X, rounds, self.n_jobs, self.verbose)

    def _predict_raw(self, X: Any, init_score: Any = None) -> Floats:
        """Return the (n_samples, n_outputs) raw predictions for the user's X and offsets."""
        matrix = self._checked(self._conform(X))
        offsets = check_init_score(init_score, matrix.shape[0], len(self._baseline), "init_score")
        raw = self._raw_of_matrix(matrix, X)
        return raw if offsets is None else raw + offsets

    def _staged_predict_raw(self, X: Any, init_score: Any = None) -> Iterator[Floats]:
        """Yield `_predict_raw` after each round."""
        matrix = self._checked(self._conform(X))
        offsets = check_init_score(init_score, matrix.shape[0], len(self._baseline), "init_score")
        initial = self._initial_raw(matrix, X)
        total = np.zeros(())
        for iteration in range(len(self._learning_rates)):
            one_round = range(iteration, iteration + 1)
            total = total + self._boosted_trees.sum_rounds(matrix, one_round, self.n_jobs)
            raw = initial + total
            yield raw if offsets is None else raw + offsets

    def apply(self, X: ArrayLike) -> Ints:
        """Return each row's leaf in each tree, as the number of a node of that tree's ``tree_``.

        The shape is (n_samples, n_rounds), and a classifier adds an axis for the trees of a round.
        """
        X = self._checked(self._conform(X))
        nodes = self._packed_trees.apply(X, self.n_jobs)
        return nodes.reshape(-1, *self.estimators_.shape) if self._has_classes else nodes

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's fraction of the gain of all the splits."""
        check_is_fitted(self)
        gains = np.sum([tree._decrease_by_feature() for tree in self._trees], axis=0)
        return gains / (gains.sum() or 1)


def decision_values(raw: Floats) -> Floats:
    """Return raw predictions in the shape of `decision_function`."""
    return raw[:, 0] if raw.shape[1] == 1 else raw


class ClassificationBooster(ScoredByAccuracy, Booster):
    """A booster with one output for two classes, and otherwise one for each class."""

    _output_state: ClassVar = {"classes_": CLASSES}
    _has_classes: ClassVar = True
    classes_: np.ndarray

    def _encode_y(self, y: Any, n_samples: int, has_seen_y: bool) -> Floats:
        classes, codes = encode_labels(y, n_samples, type(self).__name__)
        if not has_seen_y:
            self.classes_ = classes
        return per_row(indices_among(self.classes_, classes).astype(float).take, codes)

    def _decode_y(self, y: Floats) -> np.ndarray:
        return self.classes_[y.astype(int)]

    def _named_loss(self) -> BoostingLoss:
        n_classes = len(self.classes_)
        if self._loss_name == "exponential":
            if n_classes > 2:
                raise ValueError(
                    "loss='exponential' is only suitable for a binary classification problem, "
                    f"you have n_classes={n_classes}. Please use loss='log_loss' instead."
                )
            return losses.ExponentialClassification()
        if n_classes > 2:
            return losses.MulticlassClassification(n_classes)
        return losses.BinaryClassification()

    def _labels(self, raw: Floats) -> np.ndarray:
        codes = (raw[:, 0] > 0).astype(int) if raw.shape[1] == 1 else raw.argmax(axis=1)
        return self.classes_[np.minimum(codes, len(self.classes_) - 1)]  # there may be one class

    def _probabilities(self, raw: Floats) -> Floats:
        return self._link_loss.inverse_link(raw) if len(self.classes_) > 1 else np.ones_like(raw)

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's raw prediction or, with two classes, only the second's."""
        return decision_values(self._predict_raw(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each sample's most probable class. Ties go to the first class."""
        return self._labels(self._predict_raw(X))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability, as (n_samples, n_classes)."""
        return self._probabilities(self._predict_raw(X))

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return each class's log-probability, as (n_samples, n_classes)."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield the raw predictions after each round."""
        return map(decision_values, self._staged_predict_raw(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """Yield the predicted classes after each round."""
        return map(self._labels, self._staged_predict_raw(X))

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield the classes' probabilities after each round."""
        return map(self._probabilities, self._staged_predict_raw(X))


class RegressionBooster(ScoredByR2, Booster):
    """A booster of one numeric target."""

    @abc.abstractmethod
    def _loss_quantile(self) -> float:
        """Return the quantile to predict or, for Huber's loss, that of the squared errors."""

    def _encode_y(self, y: Any, n_samples: int, has_seen_y: bool) -> Floats:
        y = check_one_value(y, n_samples, type(self).__name__)
        lowest = y.min()
        highest = y.max()
        magnitude = max(highest, -lowest)
        check_products(magnitude, "y")
        check_not_tiny(magnitude, "y")
        if self._loss_name == "gamma" and lowest <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")
        has_no_positive_mean = lowest < 0 or (highest == 0 and not has_seen_y)
        if self._loss_name in ("poisson", "tweedie") and has_no_positive_mean:
            raise ValueError(f"loss={self._loss_name!r} requires non-negative y and sum(y) > 0.")
        if self._loss_name == "log_loss" and (lowest < 0 or highest > 1):
            raise ValueError(
                f"loss='log_loss' requires y between 0 and 1, but it runs from {lowest:g} to "
                f"{highest:g}."
            )
        return y

    def _decode_y(self, y: Floats) -> np.ndarray:
        return y

    def _named_loss(self) -> BoostingLoss:
        match self._loss_name:
            case "absolute_error":
                return losses.QuantileRegression(0.5, scale=2.0)
            case "quantile":
                return losses.QuantileRegression(self._loss_quantile())
            case "huber":
                return losses.HuberRegression(self._loss_quantile())
            case "poisson":
                return losses.PoissonRegression()
            case "gamma":
                return losses.GammaRegression()
        return losses.SquaredErrorRegression()

    def _values(self, raw: Floats) -> Floats:
        return self._link_loss.inverse_link(raw[:, 0])

    def predict(self, X: ArrayLike) -> Floats:
        """Return each sample's predicted target."""
        return self._values(self._predict_raw(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield the predicted targets after each round."""
        return map(self._values, self._staged_predict_raw(X))
