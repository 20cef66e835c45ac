"""What gradient boosters share: a start, rounds of trees, and a loss that reads their sum."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import (
    check_dense,
    check_not_infinite,
    check_not_tiny,
    check_one_value,
    check_products,
    check_sample_weight,
)
from fastml._base.classes import CLASSES, encode_labels, indices_among
from fastml._base.estimator import Estimator
from fastml._base.schema import widened
from fastml._base.scoring import ScoredByAccuracy, ScoredByR2
from fastml._base.state import Array, Child, Each, Field, Value
from fastml._shared.tree_limits import seed_of
from fastml.ensemble._ensemble import Linked
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.boosting import losses
from fastml_kernels.boosting.losses import Loss
from fastml_kernels.data.distributed import or_ones, per_row
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.tree.grower import check_size

CLASS_LOSSES = params.one_of("log_loss", "exponential") | params.CALLABLE
VALUE_LOSSES = (
    params.one_of("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma")
    | params.CALLABLE
)


class Booster(Estimator):
    """The raw output is the start plus Σ rate·tree. A round has a tree for each raw output."""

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
        "_start": Array("f", ("outputs",)),
        "_rates": Array("f", ("rounds",)),
        "_trees": Each("trees", Child()),
        "_loss_name": Value(str),
        "_seed": Value(int),
    }
    _derived: ClassVar[tuple[str, ...]] = ("_linked", "_steps", "_link")
    _takes_sparse: ClassVar = True

    loss: Any
    learning_rate: float
    warm_start: bool
    tol: float
    categorical_features: Any
    random_state: Any
    n_jobs: int | None
    verbose: int
    n_trees_per_iteration_: int
    _start: Floats
    _rates: Floats
    _trees: list[Any]
    _learn_y: Any
    _named_loss: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, self._takes_sparse
        return tags

    def _checked(self, X: Matrix) -> Matrix:
        if not self._takes_sparse:
            check_dense(X, type(self).__name__)
        return check_not_infinite(X, self._schema, self.n_jobs)

    def _learn_new_categories(self, X: Any) -> Matrix:
        """Return a warm start's rows. New categories join the schema; old answers stay."""
        if not self._schema.categories:
            return self._conform(X)
        self._check_names(X)
        X, schema = widened(X, self._schema, type(self).__name__)
        if schema.n_categories != self._schema.n_categories:
            self._trees = [tree._recoded(schema) for tree in self._trees]
            self._adopt(schema)
            self._derive()
        return X

    def _begin(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Floats, Floats, Loss]:
        """Return the checked data and the loss. Only a warm start keeps the trees."""
        check_size(X)
        name = self.loss if isinstance(self.loss, str) else "given"
        if is_warm := self.warm_start and self.__sklearn_is_fitted__():
            X = self._checked(self._learn_new_categories(X))
            self._trees = list(self._trees)  # a failed fit brings back the old list
            if name != self._loss_name:
                raise ValueError(
                    f"A warm start needs the same loss as before, {self._loss_name!r}."
                )
        else:
            self._forget()
            X = self._checked(self._learn_columns(X, self.categorical_features))
            self._trees, self._rates, self._seed = [], np.empty(0), seed_of(self.random_state)
        self._loss_name: str = name
        y, weights = (
            self._learn_y(y, X.shape[0], is_warm),
            check_sample_weight(sample_weight, X.shape[0]),
        )
        if weights is not None:
            check_not_tiny(weights.max(), "sample_weight")
        loss = self._named_loss(name)
        self.n_trees_per_iteration_ = loss.n_trees
        loss = losses.Given(self.loss, loss) if callable(self.loss) else loss
        return X, y, or_ones(weights, y), loss

    def _rounds_to(self, name: str, wanted: int) -> range:
        if wanted < len(self._rates):
            raise ValueError(
                f"{name}={wanted} must be larger than or equal to n_iter_={len(self._rates)} "
                "when warm_start==True"
            )
        return range(len(self._rates), wanted)

    def _round_seed(self, round_number: int, k: int = 0) -> int:
        return (
            self._seed + 1_000_003 * (round_number * self.n_trees_per_iteration_ + k + 1)
        ) % 2**31

    def _add_round(self, trees: list[Any]) -> None:
        self._trees += trees
        self._rates = np.append(self._rates, self.learning_rate)

    def _verify(self) -> None:
        self._require(len(self._trees) == len(self._rates) * len(self._start) > 0, "trees")
        self._require(self._named_loss(self._loss_name).n_trees == len(self._start), "start")
        for tree in self._trees:
            self._require(
                type(tree) is DecisionTreeRegressor and tree.__sklearn_is_fitted__(), "trees"
            )
            self._require(
                (tree.n_features_in_, tree.n_outputs_) == (self.n_features_in_, 1), "trees"
            )

    def _derive(self) -> None:
        self._linked, self._link = Linked(self._trees, None), self._named_loss(self._loss_name)
        predictor = self._linked.predictor
        rates = np.repeat(np.repeat(self._rates, len(self._start)), np.diff(predictor.first_leaves))
        self._steps = frozen(predictor.values * rates[:, None])

    def _first_raw(self, X: Matrix, given: Any) -> Floats:
        """Return the raw outputs before any tree. `given` is X as the user passed it."""
        return np.tile(self._start, (X.shape[0], 1))

    def _tree_sums(self, X: Matrix, first: int, last: int, verbose: int = 0) -> Floats:
        n, sums = self.n_trees_per_iteration_, self._linked.predictor.sums
        cuts = (slice(first * n + k, last * n, n) for k in range(n))
        return np.hstack([sums(X, self._steps, cut, self.n_jobs, verbose) for cut in cuts])

    def _raw_of(self, X: Matrix, given: Any) -> Floats:
        raw = self._first_raw(X, given)
        return raw + self._tree_sums(X, 0, len(self._rates), self.verbose) if self._trees else raw

    def _raw(self, X: Any) -> Floats:
        return self._raw_of(self._checked(self._conform(X)), X)

    def _staged_raw(self, X: Any) -> Iterator[Floats]:
        matrix = self._checked(self._conform(X))
        first, total = self._first_raw(matrix, X), np.zeros(())
        for m in range(len(self._rates)):
            total = total + self._tree_sums(matrix, m, m + 1)
            yield first + total

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the gain of all the splits."""
        check_is_fitted(self)
        credits = np.sum([tree._credits() for tree in self._trees], axis=0)
        return credits / (credits.sum() or 1)


def _flat(raw: Floats) -> Floats:
    return raw[:, 0] if raw.shape[1] == 1 else raw


class BoostsClasses(ScoredByAccuracy):
    """A booster with one raw output for two classes, or else one for each class."""

    _output_state: ClassVar = {"classes_": CLASSES}
    classes_: np.ndarray
    _raw: Any
    _staged_raw: Any
    _link: Any

    def _learn_y(self, y: Any, n_rows: int, is_known: bool) -> Floats:
        classes, codes = encode_labels(y, n_rows, type(self).__name__)
        if not is_known:
            self.classes_ = classes
        return per_row(indices_among(self.classes_, classes).astype(float).take, codes)

    def _named_loss(self, name: str) -> Loss:
        if len(self.classes_) <= 2:
            return losses.TwoClasses(name == "exponential")
        if name == "exponential":
            raise ValueError(
                "loss='exponential' is only suitable for a binary classification problem, "
                f"you have n_classes={len(self.classes_)}. Please use loss='log_loss' instead."
            )
        return losses.Multinomial(len(self.classes_))

    def _strata(self, y: Floats) -> Floats | None:
        return y

    def _labels(self, raw: Floats) -> np.ndarray:
        codes = (raw[:, 0] > 0).astype(int) if raw.shape[1] == 1 else raw.argmax(axis=1)
        return self.classes_[np.minimum(codes, len(self.classes_) - 1)]

    def _probabilities(self, raw: Floats) -> Floats:
        return self._link.inverse(raw) if len(self.classes_) > 1 else np.ones_like(raw)

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the raw outputs: each class's or, for two, the second's."""
        return _flat(self._raw(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class, the first of equals."""
        return self._labels(self._raw(X))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability."""
        return self._probabilities(self._raw(X))

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield `decision_function` after each round."""
        return map(_flat, self._staged_raw(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """Yield `predict` after each round."""
        return map(self._labels, self._staged_raw(X))

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield `predict_proba` after each round."""
        return map(self._probabilities, self._staged_raw(X))


class BoostsValues(ScoredByR2):
    """A booster of one numeric output. `_share` is the quantile of the losses that have one."""

    _raw: Any
    _staged_raw: Any
    _link: Any
    _loss_name: str
    _share: Any

    def _learn_y(self, y: Any, n_rows: int, is_known: bool) -> Floats:
        y = check_one_value(y, n_rows, type(self).__name__)
        check_products(largest := max(y.max(), -y.min()), "y")
        check_not_tiny(largest, "y")
        if self._loss_name == "gamma" and y.min() <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")
        if self._loss_name == "poisson" and (y.min() < 0 or not (is_known or y.max())):
            raise ValueError("loss='poisson' requires non-negative y and sum(y) > 0.")
        return y

    def _named_loss(self, name: str) -> Loss:
        if name in ("poisson", "gamma"):
            return losses.Positive(1 if name == "poisson" else -1)
        if name in ("huber", "quantile"):
            return (losses.Huber if name == "huber" else losses.Quantile)(self._share(name))
        return losses.Quantile(0.5, 2.0) if name == "absolute_error" else Loss()

    def _strata(self, y: Floats) -> Floats | None:
        return None

    def _labels(self, raw: Floats) -> Floats:
        return self._link.inverse(raw[:, 0])

    def predict(self, X: ArrayLike) -> Floats:
        """Return each row's prediction."""
        return self._labels(self._raw(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield `predict` after each round."""
        return map(self._labels, self._staged_raw(X))
