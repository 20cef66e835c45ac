"""Bayes decisions: moving a classifier's threshold to suit costs or priors."""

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
from fastml_kernels.runtime.arrays import Floats


class MinimumRiskClassifier(Wrapper):
    """Gives each row the class of least expected cost, under a classifier's probabilities.

    Parameters
    ----------
    estimator : classifier with `predict_proba`, default=None
        None is `LogisticRegression`. scikit-learn's `FrozenEstimator` keeps a fitted one as it is.
    cost_matrix : array-like of shape (n_classes, n_classes), default=None
        The cost of calling a row of class i class j, in the order of `classes_`. None is 1 for any
        error.
    priors : "uniform", array-like or dict, default=None
        The classes' shares where the model is used. None is their shares in y. Here and in
        `cost_matrix`, a series or frame that is labelled by class is read by name.
    n_jobs : int, default=None
        Passed to the default estimator.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    estimator_ : classifier
    cost_matrix_ : ndarray of shape (n_classes, n_classes)
    prior_ratios_ : ndarray of shape (n_classes,)
        Each class's new prior over its share in y.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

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

    def _ratios(self, totals: Floats) -> Floats:
        if self.priors is None:
            return np.ones(len(totals))
        given, names = in_class_order(self.priors, self.classes_), items_of(self.classes_)
        if isinstance(given, Mapping):
            by_key, keys = {key_of(name): given[name] for name in given}, list(map(key_of, names))
            given = [by_key[key] for key in keys] if set(by_key) == set(keys) else []
        priors = np.ones(len(totals)) if isinstance(given, str) else np.array(given, float)
        if priors.shape != totals.shape or not (priors.min() >= 0 and 0 < priors.sum() < np.inf):
            raise ValueError(f"priors must give each of the classes {names} a share of 0 or more.")
        return priors / priors.sum() / np.where(totals > 0, totals / totals.sum(), np.inf)

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the estimator, and note the classes' shares."""
        (rows, codes), model = self._begin(X, y), clone(self._template())
        if not hasattr(model, "predict_proba"):
            raise ValueError(
                f"Risks need probabilities, but {type(model).__name__} has no predict_proba."
            )
        weights = check_sample_weight(sample_weight, len(codes))
        costs = in_class_order(self.cost_matrix, self.classes_)
        self.cost_matrix_ = check_costs(costs, len(self.classes_))
        self.prior_ratios_ = self._ratios(np.bincount(codes, weights))
        extra = {} if weights is None else {"sample_weight": weights}
        (self.estimator_,) = self._fit_each(
            lambda own: own.fit(rows, self.classes_[codes], **extra), [model]
        )
        indices_among(self.classes_, np.asarray(self.estimator_.classes_))
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability under the new priors."""
        rows = self._rows(X)
        shares = np.zeros((rows.shape[0], len(self.classes_)))
        shares[:, indices_among(self.classes_, np.asarray(self.estimator_.classes_))] = (
            self.estimator_.predict_proba(rows)
        )
        shares *= self.prior_ratios_
        is_ruled_out = ~shares.any(axis=1)  # the priors deny all that the estimator believes in
        shares[is_ruled_out] = self.prior_ratios_ > 0
        return shares / shares.sum(axis=1, keepdims=True)

    def risks(self, X: ArrayLike) -> Floats:
        """Return the expected cost of giving each row each class."""
        return np.einsum("ri,ij->rj", self.predict_proba(X), self.cost_matrix_)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of least risk, the first of equals."""
        safest = self.risks(X).argmin(axis=1)
        return self.classes_[safest]
