"""AdaBoost, and SAMME for more than two classes."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.classes import encode_labels
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Maybe
from fastml._shared.meta_estimators import BASE_ESTIMATOR, seeded_clone
from fastml._shared.tree_outputs import Classifies
from fastml.ensemble._ensemble import Ensemble
from fastml.ensemble._nursery import Nursery
from fastml.tree import DecisionTreeClassifier
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.tree.criteria import Targets

# No row's weight falls below this share, so that none is lost for good.
LEAST_WEIGHT = np.finfo(float).eps
# An error this near to chance's is the same but for rounding.
ROUNDING = 1e-12


class AdaBoostClassifier(Classifies, Ensemble):
    """AdaBoost: each member learns from weights that stress the rows which the last got wrong.

    With K classes, a member of weighted error e gets the say
    ``learning_rate * (log((1 - e) / e) + log(K - 1))``, and its wrong rows' weights grow by the
    exponential of that. For two classes the textbook's α is half of it. Boosting stops at a member
    with no error, or before one that is no better than chance.

    Parameters
    ----------
    estimator : classifier, default=None
        What the members copy: it must take `sample_weight`. None is a `DecisionTreeClassifier` of
        depth 1. Give that ``criterion="error"`` for the textbook's stumps.
    n_estimators : int, default=50
        The most members.
    learning_rate : float, default=1.0
        Multiplies each member's say.
    store_sample_weights : bool, default=False
        Keep `sample_weights_`.
    random_state, n_jobs, verbose
        As in `RandomForestClassifier`. Threads serve our own trees.

    Attributes
    ----------
    estimator_weights_, estimator_errors_ : ndarray of shape (n_estimators,)
        Each member's say and weighted error. After an early stop they are 0 and 1.
    error_bounds_ : ndarray of shape (n_members,)
        After each round, a bound on the weighted training error: the product of the normalisers.
    sample_weights_ : ndarray of shape (n_members + 1, n_samples)
        The rows' weights at the start, and after each round.
    feature_importances_ : ndarray of shape (n_features,)
        The members' importances, weighted by their says.
    estimator_, estimators_, classes_, n_classes_, n_outputs_, n_features_in_, feature_names_in_
        As in `RandomForestClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import AdaBoostClassifier
    >>> X, y = [[i] for i in range(10)], [1, 1, 1, -1, -1, -1, 1, 1, 1, -1]
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> (model.estimator_weights_ / 2).round(4).tolist(), model.score(X, y)
    ([0.4236, 0.6496, 0.752], 1.0)
    """

    _rules: ClassVar = {
        **Ensemble._rules,
        "estimator": BASE_ESTIMATOR,
        "learning_rate": params.real(0, ends="()"),
        "store_sample_weights": params.BOOLEAN,
    }
    _state: ClassVar = {
        **Classifies._output_state,
        **Ensemble._state,
        "estimator_weights_": Array("f", ("rounds",)),
        "estimator_errors_": Array("f", ("rounds",)),
        "error_bounds_": Array("f", ("members",)),
        "sample_weights_": Maybe(Array("f", ("distributions", "rows"))),
    }
    _takes_outputs = _takes_column = False

    estimator: Any
    learning_rate: float
    store_sample_weights: bool

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: Any = None,
        store_sample_weights: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _template(self) -> Any:
        return DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator

    def _learner(self, X: Any, targets: Targets) -> Callable[[int, Floats], tuple[Any, Ints]]:
        """Return the function that fits one member, and says which rows it gets wrong."""
        template, codes = self.estimator_, targets.y[:, 0].astype(np.int32)
        if not has_fit_parameter(template, "sample_weight"):
            raise ValueError(f"{type(template).__name__} doesn't support sample_weight.")

        def fit_any(seed: int, weights: Floats) -> tuple[Any, Ints]:
            member, labels = seeded_clone(template, seed), self.classes_[codes]
            member.fit(X, labels, sample_weight=weights)
            return member, member.predict(X) != labels

        def grow(seed: int, weights: Floats) -> tuple[Any, Ints]:
            member, rows = nursery.grow(seed, weights * factors, None, thread_count(self.n_jobs))
            tree, found = member._kept(), codes.copy()
            if len(rows) < np.count_nonzero(weights):  # a class of no weight still has its errors
                return member, member.tree_._predictor.sums(X).argmax(axis=1) != codes
            found[rows] = np.repeat(tree.values.argmax(axis=1).astype(np.int32), tree.sizes)
            return member, found != codes

        if not self._is_fused:
            return fit_any
        factors = self._with_class_weights(template.class_weight, targets, np.ones(len(codes)))
        data = X, self._schema, targets
        nursery = Nursery(template, data, self._outputs(), X.shape[1], False, self.n_jobs)
        return grow

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add members one by one. `sample_weight` is the first distribution."""
        rows = self._learn_rows(X)
        n_rows = rows.shape[0]
        targets = self._learn_targets(
            y, n_rows, self.estimator_.criterion if self._is_fused else "gini"
        )
        weights = check_sample_weight(sample_weight, n_rows)
        weights = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
        require_memory(
            8 * self.n_estimators * (4 + n_rows * self.store_sample_weights), "The rounds"
        )
        learn = self._learner(rows, targets)
        floor = LEAST_WEIGHT * (weights > 0)
        n_classes = targets.n_values
        says, errors, history = np.zeros(self.n_estimators), np.ones(self.n_estimators), [weights]
        self.estimators_ = []
        with progress(type(self).__name__, self.n_estimators, self.verbose, "round") as advance:
            for m, seed in enumerate(self._seeds()):
                member, is_wrong = learn(seed, weights := np.maximum(weights, floor))
                error = (weights * is_wrong).sum() / weights.sum()
                if error and error >= 1 - 1 / n_classes - ROUNDING:
                    break
                self.estimators_.append(member)
                odds = (1 - error) / error * (n_classes - 1) if error else None
                says[m], errors[m] = self.learning_rate * np.log(odds) if odds else 1, error
                # Shrinking the right rows is the same as growing the wrong, but can't overflow.
                shrinkage = np.exp(-says[m]) if error else 1
                weights = weights * np.maximum(is_wrong, shrinkage)
                weights /= weights.sum()
                history += [weights] * self.store_sample_weights
                advance(1)
                if not shrinkage:
                    message = (
                        "The right rows' weights vanish, so boosting stops. Lower learning_rate."
                    )
                    warnings.warn(message, stacklevel=3)
                if not (error and shrinkage):
                    break
        if not self.estimators_:
            raise ValueError("The first member is worse than random, so there is nothing to boost.")
        self.estimator_weights_, self.estimator_errors_ = says, errors
        self.error_bounds_ = _error_bounds(says[: len(self)], errors[: len(self)])
        if self.store_sample_weights:
            self.sample_weights_ = np.array(history)
        return self

    def _verify(self) -> None:
        super()._verify()
        self._require(len(self.estimator_weights_) >= len(self), "estimator_weights_")

    @property
    def feature_importances_(self) -> Floats:
        """The members' importances, weighted by their says."""
        check_is_fitted(self)
        return self._mean_importances(self.estimator_weights_)

    def _says(self) -> Floats:
        """Return the predictor's table of each leaf's say for its class."""
        says = np.repeat(
            self.estimator_weights_[: len(self)], np.diff(self._predictor().first_leaves)
        )
        return frozen(self._votes() * says[:, None])

    def _staged_shares(self, X: Any) -> Iterator[Floats]:
        """Yield each class's share of the says so far."""
        X, total, said = self._rows(X), np.zeros(()), 0.0
        table = self._says() if self._is_fused else None
        for t, (member, say) in enumerate(zip(self, self.estimator_weights_, strict=False)):
            if self._is_fused:
                total = total + self._predictor().sums(X, table, slice(t, t + 1), self.n_jobs)
            else:
                total = total + say * (np.asarray(member.predict(X))[:, None] == self.classes_)
            said += say
            yield total / said

    def _shares_of_says(self, X: Any) -> Floats:
        if self.__sklearn_is_fitted__() and not self._is_fused:
            return deque(self._staged_shares(X), 1)[0]
        X = self._rows(X)
        sums = self._predictor().sums(X, self._says(), n_jobs=self.n_jobs, verbose=self.verbose)
        return sums / self.estimator_weights_[: len(self)].cumsum()[-1]

    def _values(self, X: Any) -> Floats:
        return _probabilities(self._shares_of_says(X))

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's mean vote: 1 for it, −1/(K − 1) against. For two, the difference."""
        return _decisions(self._shares_of_says(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class with the greatest sum of says, the first of equals."""
        return self._labels(self._shares_of_says(X))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield `decision_function` after each round."""
        return map(_decisions, self._staged_shares(X))

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield `predict_proba` after each round."""
        return map(_probabilities, self._staged_shares(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """Yield `predict` after each round."""
        return map(self._labels, self._staged_shares(X))

    def staged_score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None
    ) -> Iterator[float]:
        """Yield the accuracy after each round."""
        for found in self.staged_predict(X):
            classes, codes = encode_labels(y, len(found), type(self).__name__)
            yield float(
                np.average(
                    found == classes[codes], weights=check_sample_weight(sample_weight, len(found))
                )
            )


def _error_bounds(says: Floats, errors: Floats) -> Floats:
    """Return ΠZ, where Z = (1 − e)·exp(−say/2) + e·exp(say/2), as in Li's theorem 8.1."""
    with np.errstate(divide="ignore"):
        logs = np.logaddexp(np.log1p(-errors) - says / 2, np.log(errors) + says / 2)
    bounds = np.exp(np.minimum(0, logs.cumsum()))
    bounds[-1] *= (
        bool(errors[-1]) or says[-1] <= says[:-1].sum()
    )  # a flawless member may decide alone
    return bounds


def _mean_votes(shares: Floats) -> Floats:
    return (shares * shares.shape[1] - 1) / max(1, shares.shape[1] - 1)


def _decisions(shares: Floats) -> Floats:
    return 2 * (shares[:, 1] - shares[:, 0]) if shares.shape[1] == 2 else _mean_votes(shares)


def _probabilities(shares: Floats) -> Floats:
    return special.softmax(_mean_votes(shares) / max(1, shares.shape[1] - 1), axis=1)
