"""Combining different estimators, on scikit-learn's voting and stacking, which have no hot loop."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import StackingClassifier as SklearnStackingClassifier
from sklearn.ensemble import StackingRegressor as SklearnStackingRegressor
from sklearn.ensemble import VotingClassifier

from fastml._base import params
from fastml._base.categories import items_of, key_of
from fastml._base.checks import check_sample_weight
from fastml._base.classes import encode_labels
from fastml._base.dask_input import make_lazy_on_dask
from fastml._base.encoding import indices_of
from fastml._base.estimator import keep_params
from fastml._base.scoring import ScoredByAccuracy, ScoredByR2
from fastml._vectors import refuse_masked
from fastml.linear_model import LinearRegression, LogisticRegression
from fastml.metrics import accuracy_score
from fastml_kernels.tree.grower import check_size

# A majority must exceed half of the total weight by more than rounding.
MAJORITY = 0.5 + 1e-12


def _fit_stacking(
    model: Any, default_final: Any, fit: Callable[..., Any], X: Any, y: Any, **fit_params: Any
) -> Any:
    """Run scikit-learn's `fit` on a copy that has a final estimator, and take its fitted state."""
    check_size(X)
    refuse_masked(y, "y")
    fitted = copy.copy(model)
    if model.final_estimator is None:
        fitted.final_estimator = default_final
    fit(fitted, X, y, **fit_params)
    model.__dict__ = {**vars(fitted), "final_estimator": model.final_estimator}
    return model


@make_lazy_on_dask
class StackingClassifier(ScoredByAccuracy, SklearnStackingClassifier):
    """A final classifier that learns from other classifiers' cross-validated outputs.

    Parameters
    ----------
    estimators : list of (str, estimator)
        The members, each with a name. A member may be "drop".
    final_estimator : classifier, default=None
        What learns from the members' outputs. None is fastml's `LogisticRegression`.
    cv : int, splitter, iterable or "prefit", default=None
        The folds whose held-out outputs train the final estimator. None is five, stratified.
        "prefit" takes the members as they are fitted, and their outputs on all of X.
    stack_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        The method that gives each member's outputs. "auto" is the first of these that it has.
    n_jobs : int, default=None
        The number of joblib's jobs that fit the members. None is one, and −1 is all the cores.
    passthrough : bool, default=False
        Whether the final estimator also gets X.
    verbose : int, default=0
        How much cross-validation prints.

    Attributes
    ----------
    estimators_ : list of estimators
        The members, fitted on all the rows, without those that are dropped.
    named_estimators_ : Bunch
        The members by their names.
    final_estimator_ : estimator
        The fitted final estimator.
    stack_method_ : list of str
        The method that gives each member's outputs.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import StackingClassifier
    >>> from fastml.naive_bayes import GaussianNB
    >>> X, y = [[x] for x in range(20)], [0] * 10 + [1] * 10
    >>> StackingClassifier([("bayes", GaussianNB())]).fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    def fit(self, X: ArrayLike, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit the members, and the final estimator to their held-out outputs.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Whatever the members take.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The labels, or a column of 0 and 1 for each label.
        **fit_params : dict
            `sample_weight` for all the estimators or, with metadata routing, whatever the members
            request.
        """
        return _fit_stacking(
            self, LogisticRegression(), SklearnStackingClassifier.fit, X, y, **fit_params
        )


@make_lazy_on_dask
class StackingRegressor(ScoredByR2, SklearnStackingRegressor):
    """A final regressor that learns from other regressors' cross-validated predictions.

    Parameters
    ----------
    estimators : list of (str, estimator)
        The members, each with a name. A member may be "drop".
    final_estimator : regressor, default=None
        What learns from the members' predictions. None is fastml's `LinearRegression`, which does
        not depend on the unit of y.
    cv : int, splitter, iterable or "prefit", default=None
        The folds whose held-out outputs train the final estimator. None is five. "prefit" takes the
        members as they are fitted, and their outputs on all of X.
    n_jobs : int, default=None
        The number of joblib's jobs that fit the members. None is one, and −1 is all the cores.
    passthrough : bool, default=False
        Whether the final estimator also gets X.
    verbose : int, default=0
        How much cross-validation prints.

    Attributes
    ----------
    estimators_ : list of estimators
        The members, fitted on all the rows, without those that are dropped.
    named_estimators_ : Bunch
        The members by their names.
    final_estimator_ : estimator
        The fitted final estimator.
    stack_method_ : list of str
        The method that gives each member's outputs.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import StackingRegressor
    >>> from fastml.linear_model import Ridge
    >>> model = StackingRegressor([("ridge", Ridge())]).fit([[x] for x in range(20)], range(20))
    >>> model.predict([[30]]).round().tolist()
    [30.0]
    """

    def fit(self, X: ArrayLike, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit the members, and the final estimator to their held-out predictions.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Whatever the members take.
        y : array-like of shape (n_samples,)
            The targets.
        **fit_params : dict
            `sample_weight` for all the estimators or, with metadata routing, whatever the members
            request.
        """
        return _fit_stacking(
            self, LinearRegression(), SklearnStackingRegressor.fit, X, y, **fit_params
        )


@make_lazy_on_dask
class MajorityVoteClassifier(VotingClassifier):
    """Gives the class that has more than half of the votes, and otherwise abstains.

    Parameters
    ----------
    estimators : list of (str, estimator)
        The members, each with a name. A member may be "drop".
    weights : array-like of shape (n_estimators,), default=None
        The weight of each member's vote. None is equal weights.
    abstain : label, default="auto"
        What it predicts when it abstains. "auto" is −1 among numbers, or one less than the least
        class if that is negative. Among other labels it is "abstain".
    n_jobs : int, default=None
        The number of joblib's jobs that fit the members. None is one, and −1 is all the cores.
    verbose : bool, default=False
        Whether to print how long each member's fit takes.

    Attributes
    ----------
    estimators_ : list of estimators
        The members, fitted on all the rows, without those that are dropped.
    named_estimators_ : Bunch
        The members by their names.
    abstain_ : label
        What it predicts when no class has a majority.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import MajorityVoteClassifier
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> members = [("one", KNeighborsClassifier(1)), ("three", KNeighborsClassifier(3))]
    >>> model = MajorityVoteClassifier(members).fit([[0], [1], [5]], ["a", "a", "b"])
    >>> model.predict([[0], [5]]).tolist()
    ['a', 'abstain']
    """

    voting = "hard"
    flatten_transform = True

    def __init__(
        self,
        estimators: Any,
        *,
        weights: Any = None,
        abstain: Any = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        keep_params(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit every member.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Whatever the members take.
        y : array-like of shape (n_samples,)
            The labels.
        **fit_params : dict
            `sample_weight` for all the members or, with metadata routing, whatever the members
            request.
        """
        rule = params.Rule("a label", lambda value: value is None or np.isscalar(value))
        params.check_params(type(self).__name__, {"abstain": rule}, vars(self))
        check_size(X)
        refuse_masked(y, "y")
        if np.ndim(self.weights) == 1:
            check_sample_weight(self.weights, len(self.weights))
        fitted = VotingClassifier.fit(copy.copy(self), X, y, **fit_params)
        classes = items_of(fitted.classes_)
        if self.abstain != "auto":
            fitted.abstain_ = self.abstain
        elif isinstance(classes[0], int | float):
            fitted.abstain_ = min(0, classes[0]) - 1
        else:
            fitted.abstain_ = "abstain"
        if key_of(fitted.abstain_) in map(key_of, classes):
            raise ValueError(
                f"{fitted.abstain_!r} is a class, so it cannot stand for abstaining. Set abstain."
            )
        self.__dict__ = vars(fitted)
        return self

    def _winners(self, X: ArrayLike) -> np.ndarray:
        """Return the index of each sample's class, or n_classes where none has a majority."""
        votes = np.asarray(self.transform(X))
        n_samples, n_members = votes.shape
        n_classes = len(self.classes_)
        member_weights = np.ones(n_members)
        if self.weights is not None:
            is_used = [member != "drop" for _, member in self.estimators]
            member_weights = np.array(self.weights, float)[is_used]
        totals = np.zeros((n_samples, n_classes))
        for member_votes, weight in zip(votes.T, member_weights, strict=True):
            totals[np.arange(n_samples), member_votes.astype(int)] += weight
        has_majority = totals.max(axis=1) > member_weights.sum() * MAJORITY
        return np.where(has_majority, totals.argmax(axis=1), n_classes)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each sample's class, or ``abstain_`` where none has a majority."""
        winners = self._winners(X)
        labels = [*items_of(self.classes_), self.abstain_]
        is_mixed = isinstance(labels[0], str) != isinstance(self.abstain_, str)
        is_mixed |= self.classes_.dtype == np.uint64  # beside −1, these would become floats
        return np.array(labels, object if is_mixed else None)[winners]

    def abstains(self, X: ArrayLike) -> np.ndarray:
        """Return the mask of the rows that have no majority."""
        return self._winners(X) == len(self.classes_)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy, where abstaining is wrong.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test samples, in any form that `predict` takes.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Each sample's weight in the score.
        """
        winners = self._winners(X)
        classes, codes = encode_labels(y, len(winners), type(self).__name__)
        return accuracy_score(
            indices_of(classes, self.classes_)[codes], winners, sample_weight=sample_weight
        )
