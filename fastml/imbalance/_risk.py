"""The Bayes decision rule: threshold moving, for unequal costs or a shift in the class priors."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from fastml._base import params
from fastml._base.categories import items_of, key_of
from fastml._base.checks import check_sample_weight
from fastml._base.classes import indices_among
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Child
from fastml._shared.costs import check_costs
from fastml._shared.meta_estimators import Wrapper
from fastml._shared.score_input import in_class_order
from fastml.linear_model import LogisticRegression
from fastml_kernels.runtime.arrays import Floats, Ints


class MinimumRiskClassifier(Wrapper):
    """Predicts the class of minimum risk (expected cost), under a classifier's probabilities.

    Parameters
    ----------
    estimator : classifier with `predict_proba`, default=None
        The model of the probabilities. None is `LogisticRegression`. scikit-learn's
        `FrozenEstimator` keeps a fitted one as it is.
    cost_matrix : array-like of shape (n_classes, n_classes), default=None
        The cost of predicting class j for true class i, in the order of `classes_`. None is 1 for
        any error.
    priors : "uniform", array-like or dict, default=None
        The class priors where the model is used. None is the frequencies in y. Here and in
        `cost_matrix`, a series or frame that is labelled by class is read by name.
    n_jobs : int, default=None
        The number of threads of the default estimator. None uses all that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    estimator_ : classifier
        The fitted copy of `estimator`.
    cost_matrix_ : ndarray of shape (n_classes, n_classes)
        The costs, with a row for each true class and a column for each predicted one.
    prior_ratios_ : ndarray of shape (n_classes,)
        Each class's new prior divided by its frequency in y.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.imbalance import MinimumRiskClassifier
    >>> X, y = [[0]] * 10, ["healthy"] * 9 + ["ill"]
    >>> model = MinimumRiskClassifier(cost_matrix=[[0, 1], [20, 0]]).fit(X, y)
    >>> model.risks([[0]]).round(2).tolist(), model.predict([[0]]).tolist()
    ([[2.0, 0.9]], ['ill'])
    """

    _rules: ClassVar = {
        **Wrapper._rules,
        "cost_matrix": params.ARRAY | params.NONE,
        "priors": params.one_of("uniform") | params.DICT | params.ARRAY | params.NONE,
    }
    _state: ClassVar = {
        **Wrapper._state,
        "estimator_": Child(),
        "cost_matrix_": Array("f", ("classes", "classes")),
        "prior_ratios_": Array("f", ("classes",)),
    }
    cost_matrix: Any
    priors: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        cost_matrix: Any = None,
        priors: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _template(self) -> Any:
        return LogisticRegression(n_jobs=self.n_jobs) if self.estimator is None else self.estimator

    def _prior_ratios(self, class_count: Floats) -> Floats:
        """Return each class's new prior over its training frequency, or 0 if that is 0."""
        if self.priors is None:
            return np.ones(len(class_count))
        given = in_class_order(self.priors, self.classes_)
        names = items_of(self.classes_)
        if isinstance(given, Mapping):
            by_key = {key_of(name): given[name] for name in given}
            keys = list(map(key_of, names))
            given = [by_key[key] for key in keys] if set(by_key) == set(keys) else []
        priors = np.ones(len(class_count)) if isinstance(given, str) else np.array(given, float)
        has_each_class = priors.shape == class_count.shape
        if not (has_each_class and priors.min() >= 0 and 0 < priors.sum() < np.inf):
            raise ValueError(
                f"priors must give each of the classes {names} a probability of 0 or more."
            )
        frequencies = np.where(class_count > 0, class_count / class_count.sum(), np.inf)
        return priors / priors.sum() / frequencies

    def _estimator_class_indices(self) -> Ints:
        """Return the index in `classes_` of each of the estimator's classes, or raise an error."""
        return indices_among(self.classes_, np.asarray(self.estimator_.classes_))

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the estimator, and record the class frequencies.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples, in any form that `estimator` takes.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights, which count in the class frequencies and go to the estimator's `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        rows, labels = self._begin(X, y)
        estimator = clone(self._template())
        if not hasattr(estimator, "predict_proba"):
            raise ValueError(
                f"Risks need probabilities, but {type(estimator).__name__} has no predict_proba."
            )
        weight = check_sample_weight(sample_weight, len(labels))
        costs = in_class_order(self.cost_matrix, self.classes_)
        self.cost_matrix_ = check_costs(costs, len(self.classes_))
        self.prior_ratios_ = self._prior_ratios(np.bincount(labels, weight))
        fit_params = {} if weight is None else {"sample_weight": weight}
        [self.estimator_] = self._fit_each(
            lambda model: model.fit(rows, self.classes_[labels], **fit_params), [estimator]
        )
        self._estimator_class_indices()  # a frozen estimator may have other classes
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability under the new priors."""
        rows = self._rows(X)
        proba = np.zeros((rows.shape[0], len(self.classes_)))
        proba[:, self._estimator_class_indices()] = self.estimator_.predict_proba(rows)
        proba *= self.prior_ratios_
        is_ruled_out = ~proba.any(axis=1)  # every class that the estimator allows has the prior 0
        proba[is_ruled_out] = self.prior_ratios_ > 0
        return proba / proba.sum(axis=1, keepdims=True)

    def risks(self, X: ArrayLike) -> Floats:
        """Return the expected cost of predicting each class, as (n_samples, n_classes)."""
        return np.einsum("ri,ij->rj", self.predict_proba(X), self.cost_matrix_)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of minimum risk. Ties go to the first."""
        best = self.risks(X).argmin(axis=1)
        return self.classes_[best]
