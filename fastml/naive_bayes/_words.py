"""Multinomial and Bernoulli naive Bayes: on counts of words, and on their presence."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.checks import check_counts
from fastml._base.estimator import keep_params
from fastml._base.schema import Schema
from fastml.naive_bayes._base import BY_CLASS, BY_FEATURE, SMOOTHING_RULES, DiscreteNB, NaiveBayes
from fastml_kernels.data.probabilities import normalise_counts, safe_log
from fastml_kernels.data.rows import RowSource
from fastml_kernels.naive_bayes.multinomial import NO_THRESHOLD, count_features, predict_from_counts
from fastml_kernels.naive_bayes.posterior import Posterior
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance

# If no value is larger than this, X needs no pass of validation.
MAX_SAFE_VALUE = 1e30
# Scaling to [0, 1] in float32 may overshoot by this much.
UNIT_RANGE_TOLERANCE = 1e-6


class _CountsNB(DiscreteNB):
    """Naive Bayes whose log-likelihood is linear in the features."""

    _rules: ClassVar = {**SMOOTHING_RULES, **NaiveBayes._rules}
    _state: ClassVar = {
        **NaiveBayes._state,
        "class_log_prior_": BY_CLASS,
        "feature_count_": BY_FEATURE,
        "feature_log_prob_": BY_FEATURE,
    }
    feature_count_: Floats
    feature_log_prob_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _check_rows(self, X: Matrix) -> None:
        self._checked(X)

    def _safe_range(self) -> tuple[float, float]:
        """Return a range of training values that `_check_training_rows` is sure to accept."""
        return -MAX_SAFE_VALUE, MAX_SAFE_VALUE

    def _check_training_rows(self, X: Matrix) -> None:
        self._check_rows(X)

    def _threshold(self) -> float:
        """Return the threshold at which the features are binarised, or `NO_THRESHOLD`."""
        return NO_THRESHOLD

    def _feature_prob(self, alpha: Floats) -> Floats:
        """Return the smoothed (n_classes, n_features) probabilities, as a new array."""
        raise NotImplementedError

    def _log_prob_absent(self) -> Floats | None:
        """Return ln P(a feature is absent | class), if absence is evidence."""
        return None

    def _update(
        self, X: Matrix, source: RowSource, labels: Ints, previous: Schema | None, advance: Advance
    ) -> None:
        n_classes = len(self.classes_)
        require_memory(24 * n_classes * X.shape[1], f"The tables of {n_classes:,} classes")
        counts = count_features(
            source, labels, n_classes, self._threshold(), self._safe_range(), advance
        )
        if not counts.is_in_range:
            self._check_training_rows(X)
        if previous:
            self.class_count_ = counts.class_count + self.class_count_
            self.feature_count_ = counts.feature_count + self.feature_count_
        else:
            self.class_count_ = counts.class_count
            self.feature_count_ = counts.feature_count
        self._estimate_class_prior()
        probabilities = self._feature_prob(self._check_alpha())
        with np.errstate(divide="ignore"):
            self.feature_log_prob_ = np.log(probabilities, out=probabilities)

    def _write_posterior(self, source: RowSource, posterior: Posterior) -> None:
        predict_from_counts(
            source, posterior, self.feature_log_prob_, self._log_prob_absent(), self._threshold()
        )


class MultinomialNB(_CountsNB):
    """Multinomial naive Bayes, for counts: each class has its own distribution over the words.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        Added to each count. 1 is Laplace smoothing, and 0 is maximum likelihood.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that.
    fit_prior : bool, default=True
        Whether the prior is the classes' frequencies in y. If False, they are equally likely.
    class_prior : array-like of shape (n_classes,), default=None
        The classes' probabilities. If they are given, `fit_prior` has no effect.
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
    feature_count_ : ndarray of shape (n_classes, n_features)
        The weighted sum of each feature in each class.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        The smoothed ln P(word | class).
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.naive_bayes import MultinomialNB
    >>> model = MultinomialNB().fit([[3, 0], [0, 3]], ["ham", "spam"])
    >>> model.predict_proba([[0, 1]]).round(2).tolist()
    [[0.2, 0.8]]
    """

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        prior_alpha: float = 0.0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _safe_range(self) -> tuple[float, float]:
        return 0, MAX_SAFE_VALUE

    def _check_training_rows(self, X: Matrix) -> None:
        self._check_rows(X)
        check_counts(X, self._schema, "MultinomialNB")

    def _feature_prob(self, alpha: Floats) -> Floats:
        return normalise_counts(self.feature_count_, alpha)


class BernoulliNB(_CountsNB):
    """Bernoulli naive Bayes, for binary features. A word that is absent is evidence too.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        Added to the counts of 1 and of 0. 0 is maximum likelihood.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that.
    binarize : float or None, default=0.0
        Values above it become 1, and the others 0. With None, they must be from 0 to 1 already.
    fit_prior : bool, default=True
        Whether the prior is the classes' frequencies in y. If False, they are equally likely.
    class_prior : array-like of shape (n_classes,), default=None
        The classes' probabilities. If they are given, `fit_prior` has no effect.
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
    feature_count_ : ndarray of shape (n_classes, n_features)
        The weight of the samples of each class in which each feature is present.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        The smoothed ln P(the feature is present | class).
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.naive_bayes import BernoulliNB
    >>> model = BernoulliNB().fit([[3, 0], [0, 3]], ["ham", "spam"])
    >>> model.predict_proba([[0, 1]]).round(2).tolist()
    [[0.2, 0.8]]
    """

    _rules: ClassVar = {**_CountsNB._rules, "binarize": params.real(0) | params.NONE}
    binarize: float | None

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
        prior_alpha: float = 0.0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _threshold(self) -> float:
        return NO_THRESHOLD if self.binarize is None else float(self.binarize)

    def _safe_range(self) -> tuple[float, float]:
        return (0, 1 + UNIT_RANGE_TOLERANCE) if self.binarize is None else super()._safe_range()

    def _check_rows(self, X: Matrix) -> None:
        super()._check_rows(X)
        if self.binarize is not None:
            return
        if (value := float(X.min())) < 0:
            j = dense(X.min(axis=0)).argmin()
        elif (value := float(X.max())) > 1 + UNIT_RANGE_TOLERANCE:
            j = dense(X.max(axis=0)).argmax()
        else:
            return
        raise ValueError(
            f"With binarize=None, values must be from 0 to 1, but {self._schema.column(j)} has "
            f"{value:g}."
        )

    def _feature_prob(self, alpha: Floats) -> Floats:
        totals = self.class_count_[:, None] + 2 * alpha
        probabilities = np.full(self.feature_count_.shape, 0.5)
        np.divide(self.feature_count_ + alpha, totals, out=probabilities, where=totals > 0)
        return np.minimum(probabilities, 1, out=probabilities)

    def _log_prob_absent(self) -> Floats:
        return safe_log(-np.expm1(self.feature_log_prob_))
