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
    check_products,
    check_sample_weight,
    finite_matrix,
)
from fastml._base.state import Array, Child, Each, Field, Value
from fastml._shared.tree_limits import seed_of
from fastml._vectors import as_array, refuse_masked
from fastml.ensemble._callbacks import progress_with_score
from fastml.ensemble._ensemble import PackedTrees, WarmStartable
from fastml.ensemble._paths import FitsSizes
from fastml.ensemble._recursion import dependence_by_recursion, register_booster
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.boosting.custom_loss import CustomLoss
from fastml_kernels.boosting.losses import BoostingLoss
from fastml_kernels.boosting.prediction import BoostedTrees
from fastml_kernels.boosting.rounds import BoostingGrower, BoostingHistory, Evaluation, boost
from fastml_kernels.data.distributed import or_ones
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.tree.grower import check_size
from fastml_kernels.tree.structure import Tree
from fastml_kernels.tree.tree_sum import TreeSum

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
    _sklearn_base: ClassVar[str]  # the name of the base class of scikit-learn's counterpart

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
        # scikit-learn's `partial_dependence` reads the tags before it tests the class.
        register_booster(type(self), self._sklearn_base)
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    _compute_partial_dependence_recursion = dependence_by_recursion

    def _tree_sum(self) -> TreeSum:
        """Return the raw prediction, less the baseline, as a sum of trees."""
        predictor, values = self._packed_trees.predictor, self._boosted_trees.shrunk_values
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
        self._require(self._named_loss().n_outputs == len(self._baseline), "baseline")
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
