"""Naive Bayes on categorical features."""

from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastml._base import params
from fastml._base.checks import check_counts
from fastml._base.estimator import keep_params
from fastml._base.schema import Schema
from fastml._warnings import warn
from fastml.naive_bayes._base import BY_CLASS, SMOOTHING_RULES, DiscreteNB, NaiveBayes
from fastml.naive_bayes._per_feature import CATEGORICAL_STATE, PerFeatureNB
from fastml_kernels.data.rows import RowSource
from fastml_kernels.naive_bayes.mixed import MAX_CODE, scan_codes
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory


class CategoricalNB(DiscreteNB, PerFeatureNB):
    """Naive Bayes for categorical features: text, a category dtype, or codes 0, 1, 2, ...

    A missing value, an unseen category or a code past the last drops out of the product.

    Parameters
    ----------
    alpha : float, default=1.0
        Added to each category's count. 1 is Laplace smoothing, and 0 is maximum likelihood.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that.
    fit_prior : bool, default=True
        Whether the prior is the classes' frequencies in y. If False, they are equally likely.
    class_prior : array-like of shape (n_classes,), default=None
        The classes' probabilities. If they are given, `fit_prior` has no effect.
    min_categories : int or array of shape (n_features,), default=None
        The minimum number of categories of each feature.
    prior_alpha : float, default=0.0
        Added to each class's count.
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
    class_log_prior_ : ndarray of shape (n_classes,)
        The logarithm of each class's prior probability.
    n_categories_ : ndarray of shape (n_features,)
        The number of categories of each feature.
    categories_ : dict
        The categories of each feature that does not hold codes, by its name or index.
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
    >>> from fastml.naive_bayes import CategoricalNB
    >>> model = CategoricalNB().fit([["green", 0], ["dark", 1]], ["ripe", "unripe"])
    >>> model.predict_proba([["green", 0], ["green", 7]]).round(2).tolist()
    [[0.8, 0.2], [0.67, 0.33]]
    """

    _rules: ClassVar = {
        **SMOOTHING_RULES,
        "alpha": params.real(0),
        "min_categories": params.integer(1) | params.ARRAY | params.NONE,
        **NaiveBayes._rules,
    }
    _state: ClassVar = {**NaiveBayes._state, "class_log_prior_": BY_CLASS, **CATEGORICAL_STATE}
    _derived = ("n_categories_", "categories_")
    min_categories: Any

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
        prior_alpha: float = 0.0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.positive_only = True
        tags.classifier_tags.poor_score = True
        return tags

    def _categorical_selector(self, X: Any) -> Any:
        return True

    def _categorical_indices(self) -> list[int]:
        return list(range(self.n_features_in_))

    def _kernel_dtype(self, X: Matrix) -> Any:
        """Codes usually come as int64, and converting them would take longer than counting them."""
        return np.int64 if isinstance(X, np.ndarray) and X.dtype == np.int64 else None

    def _check_rows(self, X: Matrix) -> None:
        super()._check_rows(X)
        check_counts(X, self._schema, "CategoricalNB")

    def _cardinalities(self, X: Matrix, source: RowSource, previous: Schema | None) -> Ints:
        minimum = np.asarray(1 if self.min_categories is None else self.min_categories)
        if minimum.dtype.kind not in "iu":
            raise ValueError(f"'min_categories' should have integral type, not {minimum.dtype}.")
        if minimum.shape not in ((), (X.shape[1],)):
            raise ValueError(
                f"'min_categories' should have shape {X.shape[1:]}, not {minimum.shape}."
            )
        max_value, has_invalid = scan_codes(source)
        if has_invalid.any():
            self._check_rows(X)
        has_fractions = has_invalid & (max_value < MAX_CODE)
        if has_fractions.any():
            column = self._schema.column(has_fractions.argmax())
            message = f"The codes of {column} are not whole numbers. Their fractions are dropped."
            warn(message, DataConversionWarning)
        n_seen = np.maximum(np.floor(max_value) + 1, self.n_categories_ if previous else 1)
        n_seen[list(self._schema.categories)] = list(self._schema.n_categories.values())
        cardinalities = np.maximum(n_seen, minimum)
        require_memory(
            64 * len(self.classes_) * cardinalities.sum(),
            f"Counting codes in {self._schema.column(n_seen.argmax())}, up to {n_seen.max():.3g},",
            "Give the column a category dtype, or use MixedNB.",
        )
        return cardinalities.astype(int)

    def _feature_alphas(self) -> Floats:
        return self._check_alpha()

    def _derive(self) -> None:
        self.n_categories_ = np.array([counts.shape[1] for counts in self.category_count_])
        self.categories_ = self._schema.named_categories
