"""Naive Bayes on counts of words, and on their presence."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.checks import check_counts
from fastml._base.estimator import keep_params
from fastml._base.schema import Schema
from fastml.naive_bayes._bayes import BY_CLASS, BY_COLUMN, SMOOTHING, NaiveBayes, discrete_estimates
from fastml_kernels.data.rows import RowSource
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.mixture.probabilities import conditional, logs_of
from fastml_kernels.naive_bayes.words import Words, class_sums
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance

# Values up to here need no closer look.
HARMLESS = 1e30
# Scaling to [0, 1] in float32 may overshoot by this much.
ROUNDING = 1e-6


class _WordsNB(NaiveBayes):
    """A row's log-likelihood is linear in its values."""

    _rules: ClassVar = {**SMOOTHING, **NaiveBayes._rules}
    _state: ClassVar = {
        **NaiveBayes._state,
        "class_log_prior_": BY_CLASS,
        "feature_count_": BY_COLUMN,
        "feature_log_prob_": BY_COLUMN,
    }
    class_log_prior_: Floats
    feature_count_: Floats
    feature_log_prob_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _check_rows(self, X: Matrix) -> None:
        self._checked(X)

    def _check_range(self, X: Matrix, least: float, greatest: float) -> None:
        """Raise ValueError if training rows may not have values in this range."""
        raise NotImplementedError

    def _threshold(self) -> float:
        return np.nan

    def _chances(self, alpha: Floats) -> Floats:
        raise NotImplementedError

    def _absent(self) -> Floats | None:
        return None

    def _absorb(
        self, X: Matrix, source: RowSource, labels: Ints, earlier: Schema | None, advance: Advance
    ) -> None:
        k = len(self.classes_)
        require_memory(24 * k * X.shape[1], f"The tables of {k:,} classes")
        totals, sums, least, greatest = class_sums(source, labels, k, self._threshold(), advance)
        if max(-least, greatest) > HARMLESS:
            self._check_rows(X)
        self._check_range(X, least, greatest)
        if earlier:
            totals, sums = totals + self.class_count_, sums + self.feature_count_
        self.class_count_, self.feature_count_ = totals, sums
        chances = self._chances(discrete_estimates(self))
        with np.errstate(divide="ignore"):
            self.feature_log_prob_ = np.log(chances, out=chances)

    def _mixture(self, X: Matrix, is_whole: bool) -> Mixture:
        row_size = X.size / X.shape[0]
        words = Words(self.feature_log_prob_, self._absent(), self._threshold(), row_size)
        return Mixture(np.exp(self.class_log_prior_), words)

    def _describe(self, X: Any, wanted: str) -> Any:
        with single_threaded_blas:
            return super()._describe(X, wanted)


class MultinomialNB(_WordsNB):
    """Naive Bayes for counts: each class draws a row's words from a distribution of its own.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        Added to each count. 1 is Laplace's correction, and 0 is maximum likelihood.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that.
    fit_prior : bool, default=True
        If False, the classes are equally likely.
    class_prior : array of shape (n_classes,), default=None
        A prior to use instead.
    prior_alpha : float, default=0.0
        Added to each class's count.
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : ndarray of shape (n_classes,)
    feature_count_, feature_log_prob_ : ndarray of shape (n_classes, n_features)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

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

    def _check_range(self, X: Matrix, least: float, greatest: float) -> None:
        if least < 0:
            check_counts(X, self._schema, "MultinomialNB")

    def _chances(self, alpha: Floats) -> Floats:
        return conditional(self.feature_count_, alpha)


class BernoulliNB(_WordsNB):
    """Naive Bayes for yes-or-no columns. A word that is absent is evidence too.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        Added to the counts of yes and of no. 0 is maximum likelihood.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that.
    binarize : float or None, default=0.0
        Values above it mean yes. With None, the values must be from 0 to 1 already.
    fit_prior : bool, default=True
        If False, the classes are equally likely.
    class_prior : array of shape (n_classes,), default=None
        A prior to use instead.
    prior_alpha : float, default=0.0
        Added to each class's count.
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : ndarray of shape (n_classes,)
    feature_count_, feature_log_prob_ : ndarray of shape (n_classes, n_features)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.naive_bayes import BernoulliNB
    >>> model = BernoulliNB().fit([[3, 0], [0, 3]], ["ham", "spam"])
    >>> model.predict_proba([[0, 1]]).round(2).tolist()
    [[0.2, 0.8]]
    """

    _rules: ClassVar = {**_WordsNB._rules, "binarize": params.real(0) | params.NONE}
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
        return np.nan if self.binarize is None else float(self.binarize)

    def _check_rows(self, X: Matrix) -> None:
        super()._check_rows(X)
        if self.binarize is None:
            self._check_range(X, float(X.min()), float(X.max()))

    def _check_range(self, X: Matrix, least: float, greatest: float) -> None:
        if self.binarize is None and (least < 0 or greatest > 1 + ROUNDING):
            lows, highs = (dense(ends).ravel() for ends in (X.min(axis=0), X.max(axis=0)))
            column = self._schema.column((-lows if least < 0 else highs).argmax())
            raise ValueError(
                f"With binarize=None, values must be from 0 to 1, but {column} has "
                f"{least if least < 0 else greatest:g}."
            )

    def _chances(self, alpha: Floats) -> Floats:
        totals = self.class_count_[:, None] + 2 * alpha
        chances = np.full(self.feature_count_.shape, 0.5)
        np.divide(self.feature_count_ + alpha, totals, out=chances, where=totals > 0)
        return np.minimum(chances, 1, out=chances)

    def _absent(self) -> Floats:
        return logs_of(-np.expm1(self.feature_log_prob_))
