"""Naive Bayes on normal columns, alone or beside category columns."""

from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.schema import learn
from fastml.naive_bayes._bayes import NaiveBayes
from fastml.naive_bayes._columns import NORMAL_RULES, NORMAL_STATE, TABLE_STATE, ColumnsNB
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats


def _boolean_columns(X: Any) -> list[int]:
    """Return a frame's columns of True and False, which no normal distribution fits."""
    if isinstance(X, DistributedArray):
        return X.each(_boolean_columns)[0]
    if not nw.dependencies.is_into_dataframe(X):
        return []
    return [j for j, dtype in enumerate(nw.from_native(X).schema.dtypes()) if dtype == nw.Boolean]


class GaussianNB(ColumnsNB):
    """Naive Bayes in which each column is normal in each class.

    Parameters
    ----------
    priors : array of shape (n_classes,), default=None
        The classes' probabilities. By default, their shares of the rows.
    var_smoothing : float or "auto", default="auto"
        This share of the largest variance of any column is added to every variance. "auto" is 1e-9,
        but adds to no column more than 1e-4 of its own variance, or 1e-2 of any class's in it.
    ddof : int, default=0
        Variances divide by a class's weight less this. 0 is maximum likelihood, and 1 is unbiased.
    prior_alpha : float, default=0.0
        Added to each class's count. 1 is Laplace's correction.
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_, class_count_, class_prior_ : ndarray of shape (n_classes,)
    theta_, var_ : ndarray of shape (n_classes, n_features)
        The means and the smoothed variances.
    epsilon_ : float
        The most that was added to a variance.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.naive_bayes import GaussianNB
    >>> model = GaussianNB().fit([[0], [2], [5], [7]], ["low", "low", "high", "high"])
    >>> model.theta_.tolist(), model.predict([[3], [4]]).tolist()
    ([[6.0], [1.0]], ['low', 'high'])
    """

    _rules: ClassVar = {**NORMAL_RULES, **NaiveBayes._rules}
    _state: ClassVar = {**NaiveBayes._state, **NORMAL_STATE}
    _has_gaps = False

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


class MixedNB(ColumnsNB):
    """Naive Bayes for a table as it is: numeric columns are normal, and categories are counted.

    A missing value or an unseen category drops out of the product.

    Parameters
    ----------
    alpha : float, default=1.0
        Added to each category's count. 1 is Laplace's correction, and 0 is maximum likelihood.
    prior_alpha : float, default=0.0
        Added to each class's count.
    priors : array of shape (n_classes,), default=None
        The classes' probabilities. By default, their smoothed shares of the rows.
    var_smoothing : float or "auto", default="auto"
        As in `GaussianNB`.
    ddof : int, default=0
        Variances divide by a class's weight less this. 0 is maximum likelihood, and 1 is unbiased.
    categorical_features : "from_dtype", "all", list or None, default="from_dtype"
        The category columns, by name, number or flag. By default, those of text or categories,
        and a frame's of booleans.
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_, class_count_, class_prior_ : ndarray of shape (n_classes,)
    theta_, var_ : ndarray of shape (n_classes, n_numeric_columns)
    epsilon_ : float
        The most that was added to a variance.
    categories_ : dict
        Each category column's values, by its name or number.
    category_count_, feature_log_prob_ : list of ndarray of shape (n_classes, n_values)
        One for each category column.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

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
    _state: ClassVar = {**GaussianNB._state, **TABLE_STATE}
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

    def _categorical(self, X: Any) -> Any:
        chosen = self.categorical_features
        if isinstance(chosen, str) and chosen == "from_dtype" and (flags := _boolean_columns(X)):
            return [*learn(X, chosen)[1].categories, *flags]
        return chosen

    def _alphas(self) -> Floats:
        return np.full(self.n_features_in_, self.alpha)

    def _derive(self) -> None:
        self.categories_ = self._schema.named_categories
