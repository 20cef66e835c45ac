"""Naive Bayes on Gaussian features, alone or beside categorical ones."""

from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.schema import learn
from fastml.naive_bayes._base import NaiveBayes
from fastml.naive_bayes._per_feature import (
    CATEGORICAL_STATE,
    GAUSSIAN_RULES,
    GAUSSIAN_STATE,
    PerFeatureNB,
)
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats


def _boolean_columns(X: Any) -> list[int]:
    """Return a frame's columns of True and False, which no Gaussian fits."""
    if isinstance(X, DistributedArray):
        return X.each(_boolean_columns)[0]
    if not nw.dependencies.is_into_dataframe(X):
        return []
    return [j for j, dtype in enumerate(nw.from_native(X).schema.dtypes()) if dtype == nw.Boolean]


class GaussianNB(PerFeatureNB):
    """Gaussian naive Bayes: each feature is normally distributed in each class.

    Parameters
    ----------
    priors : array of shape (n_classes,), default=None
        The classes' probabilities. By default, their frequencies in y.
    var_smoothing : float or "auto", default="auto"
        This fraction of the largest variance of any feature is added to every variance. "auto" is
        1e-9, but adds to no feature more than 1e-4 of its own variance, or 1e-2 of any class's.
    ddof : int, default=0
        Variances divide by a class's weight less this. 0 is maximum likelihood, and 1 is unbiased.
    prior_alpha : float, default=0.0
        Added to each class's count. 1 is Laplace smoothing.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        The number of training samples in each class, or their total weight.
    class_prior_ : ndarray of shape (n_classes,)
        Each class's prior probability.
    theta_ : ndarray of shape (n_classes, n_features)
        The mean of each feature in each class.
    var_ : ndarray of shape (n_classes, n_features)
        The smoothed variance of each feature in each class.
    epsilon_ : float
        The largest amount that was added to a variance.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.naive_bayes import GaussianNB
    >>> model = GaussianNB().fit([[0], [2], [5], [7]], ["low", "low", "high", "high"])
    >>> model.theta_.tolist(), model.predict([[3], [4]]).tolist()
    ([[6.0], [1.0]], ['low', 'high'])
    """

    _rules: ClassVar = {**GAUSSIAN_RULES, **NaiveBayes._rules}
    _state: ClassVar = {**NaiveBayes._state, **GAUSSIAN_STATE}
    _allows_missing = False

    def __init__(
        self,
        *,
        priors: Any = None,
        var_smoothing: float | str = "auto",
        ddof: int = 0,
        prior_alpha: float = 0.0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())


class MixedNB(PerFeatureNB):
    """Naive Bayes for mixed data: numeric features are Gaussian, and the others categorical.

    A missing value or an unseen category drops out of the product.

    Parameters
    ----------
    alpha : float, default=1.0
        Added to each category's count. 1 is Laplace smoothing, and 0 is maximum likelihood.
    prior_alpha : float, default=0.0
        Added to each class's count.
    priors : array of shape (n_classes,), default=None
        The classes' probabilities. By default, their smoothed frequencies in y.
    var_smoothing : float or "auto", default="auto"
        This fraction of the largest variance of any feature is added to every variance. "auto" is
        1e-9, but adds to no feature more than 1e-4 of its own variance, or 1e-2 of any class's.
    ddof : int, default=0
        Variances divide by a class's weight less this. 0 is maximum likelihood, and 1 is unbiased.
    categorical_features : "from_dtype", "all", list or None, default="from_dtype"
        The categorical features, by name, index or mask. By default, those of text or categories,
        and a frame's of booleans.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        The number of training samples in each class, or their total weight.
    class_prior_ : ndarray of shape (n_classes,)
        Each class's prior probability.
    theta_ : ndarray of shape (n_classes, n_numeric_features)
        The mean of each numeric feature in each class.
    var_ : ndarray of shape (n_classes, n_numeric_features)
        The smoothed variance of each numeric feature in each class.
    epsilon_ : float
        The largest amount that was added to a variance.
    categories_ : dict
        Each categorical feature's categories, by its name or index.
    category_count_ : list of ndarray of shape (n_classes, n_categories)
        For each categorical feature, the count of each category in each class.
    feature_log_prob_ : list of ndarray of shape (n_classes, n_categories)
        For each categorical feature, the smoothed ln P(category | class).
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.naive_bayes import MixedNB
    >>> X = [["green", 0.7], ["green", 0.6], ["dark", 0.3], ["dark", 0.2]]
    >>> model = MixedNB().fit(X, ["ripe", "ripe", "unripe", "unripe"])
    >>> model.predict_proba([["green", None], ["blue", 0.45]]).round(2).tolist()
    [[0.75, 0.25], [0.5, 0.5]]
    """

    _rules: ClassVar = {
        **GaussianNB._rules,
        "alpha": params.real(0),
        "categorical_features": params.CATEGORY_COLUMNS,
    }
    _state: ClassVar = {**GaussianNB._state, **CATEGORICAL_STATE}
    _derived = ("categories_",)
    alpha: float
    categorical_features: Any

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        prior_alpha: float = 0.0,
        priors: Any = None,
        var_smoothing: float | str = "auto",
        ddof: int = 0,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _categorical_selector(self, X: Any) -> Any:
        selector = self.categorical_features
        is_by_dtype = isinstance(selector, str) and selector == "from_dtype"
        if is_by_dtype and (boolean_columns := _boolean_columns(X)):
            _, schema = learn(X, selector)
            return [*schema.categories, *boolean_columns]
        return selector

    def _feature_alphas(self) -> Floats:
        return np.full(self.n_features_in_, self.alpha)

    def _derive(self) -> None:
        self.categories_ = self._schema.named_categories
