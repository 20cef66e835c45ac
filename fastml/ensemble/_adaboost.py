"""AdaBoost, and SAMME for more than two classes."""

from collections import deque
from collections.abc import Iterator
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
from fastml._shared.tree_limits import limits_of
from fastml._shared.tree_outputs import TreeClassifierMixin
from fastml._warnings import warn
from fastml.ensemble._ensemble import Ensemble
from fastml.ensemble._tree_factory import TreeFactory, new_member, seeded_copy, set_tree
from fastml.tree import DecisionTreeClassifier
from fastml_kernels.boosting import stumps
from fastml_kernels.boosting.adaboost import (
    CallableLearner,
    FitMember,
    WeakLearner,
    adaboost,
    training_error_bounds,
)
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.rounding import RoundingCheck
from fastml_kernels.tree.structure import Tree

# A round's seed, estimator weight, error and error bound.
VALUES_PER_ROUND = 4


class AdaBoostClassifier(TreeClassifierMixin, Ensemble):
    """AdaBoost: each member is fitted with more weight on the rows that the last misclassified.

    With K classes, a member of weighted error e gets the estimator weight
    ``learning_rate * (log((1 - e) / e) + log(K - 1))``, and the weights of the rows that it
    misclassifies grow by the exponential of that (SAMME). For two classes the textbook's α is half
    of it. Boosting stops at a member with no error, or before one that is no better than random.

    Parameters
    ----------
    estimator : classifier, default=None
        The base estimator, which must take `sample_weight`. None is a `DecisionTreeClassifier` of
        depth 1. Give that ``criterion="error"`` for the textbook's stumps.
    n_estimators : int, default=50
        The maximum number of members.
    learning_rate : float, default=1.0
        The factor of each member's estimator weight.
    random_state : int, RandomState or None, default=None
        Seeds the members.
    store_sample_weights : bool, default=False
        Whether to keep the rows' weights of every round.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use. Among the members,
        only fastml's own trees use them.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    estimator_ : classifier
        The unfitted estimator that the members copy.
    estimators_ : list of classifiers
        The fitted members.
    estimator_weights_ : ndarray of shape (n_estimators,)
        Each member's weight in the vote. After an early stop, the rest are 0.
    estimator_errors_ : ndarray of shape (n_estimators,)
        Each member's weighted error. After an early stop, the rest are 1.
    error_bounds_ : ndarray of shape (n_members,)
        After each round, a bound on the weighted training error: the product of the normalisers.
    sample_weights_ : ndarray of shape (n_members + 1, n_samples)
        With `store_sample_weights`, the rows' weights at the start and after each round.
    feature_importances_ : ndarray of shape (n_features,)
        The mean of the members' importances, by their weights in the vote.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_classes_ : int
        The number of classes.
    n_outputs_ : int
        The number of outputs in y, which is 1.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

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
        **TreeClassifierMixin._output_state,
        **Ensemble._state,
        "estimator_weights_": Array("f", ("rounds",)),
        "estimator_errors_": Array("f", ("rounds",)),
        "error_bounds_": Array("f", ("members",)),
        "sample_weights_": Maybe(Array("f", ("distributions", "rows"))),
    }
    _allows_multioutput = False
    _allows_column_y = False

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

    def _generic_fitter(self, X: Any, targets: Targets) -> FitMember:
        """Return the function that fits a member through its public `fit` and `predict`."""
        y = self.classes_[targets.y[:, 0].astype(int)]

        def fit_member(seed: int, sample_weight: Floats) -> tuple[Any, Ints]:
            member = seeded_clone(self.estimator_, seed)
            member.fit(X, y.copy(), sample_weight=sample_weight.copy())
            return member, member.predict(X) != y

        return fit_member

    def _grows_plain_stumps(self, X: Matrix, targets: Targets, sample_weight: Floats) -> bool:
        """Return whether the members are Gini stumps with no other setting, on complete numbers."""
        template = self.estimator_
        n_samples, n_features = X.shape
        plain_limits = Limits(max_depth=1, max_features=n_features)
        return (
            limits_of(template, n_samples, n_features) == plain_limits
            and template.criterion == "gini"
            and template.class_weight is None
            and template.ccp_alpha == 0
            and isinstance(X, np.ndarray)
            and not self._schema.categories
            and targets.n_values <= stumps.MAX_CLASSES
            and X.size <= stumps.MAX_VALUES
            and sample_weight.min() > 0
            and not np.isnan(max_abs(X, self.n_jobs))
        )

    def _stump_estimators(self, X: Matrix, trees: list[Tree], seeds: list[int]) -> list[Any]:
        """Return the fitted estimator of each plain stump."""
        attributes = {**self.estimator_.get_params(deep=False), **self._outputs()}
        attributes["_features_with_missing"] = []
        prototype = new_member(type(self.estimator_), attributes, self._schema)
        rounding, members = RoundingCheck(X), []
        for tree, seed in zip(trees, seeds, strict=False):
            member = seeded_copy(prototype, seed)
            member._too_fine_features, member._chance_features = rounding.judge(tree)
            members.append(set_tree(member, tree))
        return members

    def _cart_fitter(self, X: Matrix, targets: Targets, X_given: Any) -> FitMember:
        """Return the function that grows a CART member from one encoding of X."""
        codes = targets.y[:, 0].astype(np.int32)
        factory = TreeFactory(
            self.estimator_,
            (X, self._schema, targets),
            outputs=self._outputs(),
            n_features=X.shape[1],
            is_randomised=False,
            n_jobs=self.n_jobs,
            X_given=X_given,
        )
        class_weight = self.estimator_.class_weight
        class_factors = self._with_class_weights(class_weight, targets, np.ones(len(codes)))

        def fit_member(seed: int, sample_weight: Floats) -> tuple[Any, Ints]:
            tree, rows_by_leaf, _ = factory.grow(
                seed, sample_weight * class_factors, n_threads=thread_count(self.n_jobs)
            )
            member = factory.wrap(tree, seed)
            if len(rows_by_leaf) < np.count_nonzero(sample_weight):
                # The tree did not see a class of zero weight, whose errors still count.
                return member, Predictor([tree]).sums(X).argmax(axis=1) != codes
            class_of_leaf = tree.values.argmax(axis=1).astype(np.int32)
            predicted = codes.copy()
            predicted[rows_by_leaf] = np.repeat(class_of_leaf, tree.sizes)
            return member, predicted != codes

        return fit_member

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the members one by one.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Whatever the base estimator takes. fastml's trees take numbers, text or categories, with
            any missing values, but no infinity.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The initial distribution of the rows, up to a factor. None is uniform.
        """
        rows = self._learn_rows(X)
        n_samples = rows.shape[0]
        criterion = self.estimator_.criterion if self._is_fused else "gini"
        targets = self._learn_targets(y, n_samples, criterion)
        weights = check_sample_weight(sample_weight, n_samples)
        weights = np.full(n_samples, 1 / n_samples) if weights is None else weights / weights.sum()
        n_stored = n_samples if self.store_sample_weights else 0
        require_memory(8 * self.n_estimators * (VALUES_PER_ROUND + n_stored), "The rounds")
        if not has_fit_parameter(self.estimator_, "sample_weight"):
            raise ValueError(f"{type(self.estimator_).__name__} doesn't support sample_weight.")
        seeds = self._seeds()
        learner: WeakLearner
        if not self._is_fused:
            learner = CallableLearner(self._generic_fitter(rows, targets), seeds)
        elif self._grows_plain_stumps(rows, targets, weights):
            learner = stumps.StumpLearner(rows, targets.y[:, 0], targets.n_values, self.n_jobs)
        else:
            learner = CallableLearner(self._cart_fitter(rows, targets, X), seeds)

        with progress(type(self).__name__, self.n_estimators, self.verbose, "round") as advance:
            result = adaboost(
                learner,
                weights,
                n_rounds=len(seeds),
                n_classes=targets.n_values,
                learning_rate=self.learning_rate,
                store_sample_weights=self.store_sample_weights,
                n_jobs=self.n_jobs,
                advance=advance,
            )
        if not result.members:
            raise ValueError("The first member is worse than random, so there is nothing to boost.")
        if result.has_underflowed:
            warn(
                "The weights of the correctly classified rows underflow, so boosting stops. "
                "Lower learning_rate."
            )

        n_unused = self.n_estimators - len(result.members)
        self.estimators_ = result.members
        if isinstance(learner, stumps.StumpLearner):
            self.estimators_ = self._stump_estimators(rows, result.members, seeds)
        self.estimator_weights_ = np.append(result.alphas, np.zeros(n_unused))
        self.estimator_errors_ = np.append(result.errors, np.ones(n_unused))
        self.error_bounds_ = training_error_bounds(result.alphas, result.errors)
        if self.store_sample_weights:
            self.sample_weights_ = np.array(result.sample_weights)
        return self

    def _keep_first(self, size: int, X: Any, y: Any) -> None:
        super()._keep_first(size, X, y)
        self.estimator_weights_ = self.estimator_weights_[:size]
        self.estimator_errors_ = self.estimator_errors_[:size]
        self.error_bounds_ = self.error_bounds_[:size]
        if self.store_sample_weights:
            self.sample_weights_ = self.sample_weights_[: size + 1]

    def _verify(self) -> None:
        super()._verify()
        self._require(len(self.estimator_weights_) >= len(self), "estimator_weights_")

    @property
    def feature_importances_(self) -> Floats:
        """The mean of the members' importances, by their weights in the vote."""
        check_is_fitted(self)
        return self._mean_importances(self.estimator_weights_)

    def _weighted_votes(self) -> Floats:
        """Return, for each leaf of the predictor, its member's weight for its class and else 0."""
        n_leaves = np.diff(self._predictor().first_leaves)
        weight_of_leaf = np.repeat(self.estimator_weights_[: len(self)], n_leaves)
        return frozen(self._votes() * weight_of_leaf[:, None])

    def _staged_vote_fractions(self, X: Any) -> Iterator[Floats]:
        """Yield `_vote_fractions` after each round."""
        X = self._rows(X)
        leaf_votes = self._weighted_votes() if self._is_fused else None
        votes = np.zeros(())
        total_weight = 0.0
        for t, (member, weight) in enumerate(zip(self, self.estimator_weights_, strict=False)):
            if self._is_fused:
                votes = votes + self._predictor().sums(X, leaf_votes, slice(t, t + 1), self.n_jobs)
            else:
                votes = votes + weight * (np.asarray(member.predict(X))[:, None] == self.classes_)
            total_weight += weight
            yield votes / total_weight

    def _vote_fractions(self, X: Any) -> Floats:
        """Return each class's fraction of the weighted vote, as (n_samples, n_classes)."""
        if self.__sklearn_is_fitted__() and not self._is_fused:
            return deque(self._staged_vote_fractions(X), maxlen=1).pop()
        X = self._rows(X)
        votes = self._predictor().sums(
            X, self._weighted_votes(), n_jobs=self.n_jobs, verbose=self.verbose
        )
        # The weights are added in order, so that the bits are those of the last stage.
        return votes / self.estimator_weights_[: len(self)].cumsum()[-1]

    def _values(self, X: Any) -> Floats:
        return _probabilities(self._vote_fractions(X))

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's weighted mean vote, where a vote is 1 for it or −1/(K − 1) against.

        For two classes, return the second's mean vote less the first's.
        """
        return _decision_values(self._vote_fractions(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class that wins the weighted vote. Ties go to the first."""
        return self._labels(self._vote_fractions(X))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield the classes' weighted mean votes after each round."""
        return map(_decision_values, self._staged_vote_fractions(X))

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield the classes' probabilities after each round."""
        return map(_probabilities, self._staged_vote_fractions(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """Yield the predicted classes after each round."""
        return map(self._labels, self._staged_vote_fractions(X))

    def staged_score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None
    ) -> Iterator[float]:
        """Yield the accuracy after each round.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test samples, in any form that `predict` takes.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Each sample's weight in the score.
        """
        for predicted in self.staged_predict(X):
            classes, codes = encode_labels(y, len(predicted), type(self).__name__)
            weights = check_sample_weight(sample_weight, len(predicted))
            yield float(np.average(predicted == classes[codes], weights=weights))


def _mean_votes(fractions: Floats) -> Floats:
    """Return each class's mean vote, where a vote is 1 for it or −1/(K − 1) against."""
    n_classes = fractions.shape[1]
    return (fractions * n_classes - 1) / max(1, n_classes - 1)


def _decision_values(fractions: Floats) -> Floats:
    if fractions.shape[1] == 2:
        return 2 * (fractions[:, 1] - fractions[:, 0])
    return _mean_votes(fractions)


def _probabilities(fractions: Floats) -> Floats:
    """Return the softmax of the mean votes over K − 1, as in Zhu et al. (2009)."""
    n_classes = fractions.shape[1]
    return special.softmax(_mean_votes(fractions) / max(1, n_classes - 1), axis=1)
