"""The base classes of the Bayes classifiers: prediction, class priors and incremental fitting."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.classes import CLASSES, announced_classes, encode_labels, indices_among
from fastml._base.estimator import Estimator, fits, updates
from fastml._base.schema import Schema, widened
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Array, Field, check_state
from fastml._warnings import warn
from fastml_kernels.data.probabilities import normalise_counts, safe_log
from fastml_kernels.data.rows import ArrayRows, RowSource, rows_of
from fastml_kernels.naive_bayes.posterior import (
    JOINT_LOG_PROBA,
    LABEL,
    LOG_PROBA,
    PROBA,
    Posterior,
    allocate_posterior,
)
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance, progress

BY_CLASS = Array("f", ("classes",))
BY_FEATURE = Array("f", ("classes", "columns"))
SMOOTHING_RULES = {
    "alpha": params.real(0) | params.ARRAY,
    "force_alpha": params.BOOLEAN,
    "fit_prior": params.BOOLEAN,
    "class_prior": params.ARRAY | params.NONE,
}
# Without `force_alpha`, a smaller alpha is raised to this, as in scikit-learn.
MIN_ALPHA = 1e-10


class BayesClassifier(ScoredByAccuracy, Estimator):
    """A classifier that predicts by Bayes' rule: P(class | x) ∝ P(class)·P(x | class)."""

    _rules: ClassVar = {"n_jobs": params.N_JOBS, "verbose": params.VERBOSE}
    _state: ClassVar[Mapping[str, Field]] = {"classes_": CLASSES, "class_count_": BY_CLASS}
    verbose: int
    classes_: np.ndarray
    class_count_: Floats

    def _check_rows(self, X: Matrix) -> None:
        """Raise an error for values that the model cannot take."""
        raise NotImplementedError

    def _kernel_dtype(self, X: Matrix) -> Any:
        """Return the dtype in which kernels read X, or None for the usual float32 or float64."""
        return None

    def _class_prior(self) -> Floats:
        raise NotImplementedError

    def _write_posterior(self, source: RowSource, posterior: Posterior) -> None:
        """Apply Bayes' rule to all the samples, with this model's likelihood."""
        raise NotImplementedError

    def _predict(self, X: ArrayLike, output: int) -> Posterior:
        rows = self._conform(X)
        self._check_rows(rows)
        fields = {name: vars(self)[name] for name in self._state if name in vars(self)}
        check_state(type(self).__name__, self._state, fields, self.n_features_in_)
        posterior = allocate_posterior(self._class_prior(), output, rows.shape[0])
        source = ArrayRows(rows, n_jobs=self.n_jobs, dtype=self._kernel_dtype(rows))
        self._write_posterior(source, posterior)
        return posterior

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class. Ties go to the first."""
        labels = self._predict(X, LABEL).labels
        return self.classes_[labels]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return P(class | x). A sample that is impossible in every class gets the prior."""
        return self._predict(X, PROBA).values

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`, which stays finite where that underflows."""
        return self._predict(X, LOG_PROBA).values

    def predict_joint_log_proba(self, X: ArrayLike) -> Floats:
        """Return ln P(x, class)."""
        return self._predict(X, JOINT_LOG_PROBA).values


class NaiveBayes(BayesClassifier):
    """The features are independent given the class. The statistics of several batches add up."""

    _rules: ClassVar = {"prior_alpha": params.real(0), **BayesClassifier._rules}
    _fits_on_dask = True
    prior_alpha: float

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _categorical_selector(self, X: Any) -> Any:
        """Return which features are categorical, as the schema takes it."""
        return False

    def _update(
        self, X: Matrix, source: RowSource, labels: Ints, previous: Schema | None, advance: Advance
    ) -> None:
        """Estimate the model: from X and, if there is a `previous` schema, the earlier batches."""
        raise NotImplementedError

    def _fit_batch(self, X: ArrayLike, y: ArrayLike, classes: Any, sample_weight: Any) -> Self:
        name = type(self).__name__
        previous = getattr(self, "_schema", None)
        if previous:
            self._check_names(X)
            rows, self._schema = widened(X, previous, name)
        else:
            rows = self._learn_columns(X, self._categorical_selector(X))
        present, labels = encode_labels(y, rows.shape[0], name)
        self.classes_ = present if classes is None else classes
        if classes is not None:
            labels = indices_among(classes, present)[labels]
        weight = check_sample_weight(sample_weight, len(labels))
        source = rows_of(rows, weight, self.n_jobs, self._kernel_dtype(rows))
        with progress(name, len(labels), self.verbose, "row") as advance:
            self._update(rows, source, labels, previous, advance)
        return self

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the prior, and each feature's distribution in each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples: numbers for `GaussianNB` and `BernoulliNB`, non-negative counts for
            `MultinomialNB`, and text, categories or codes for `CategoricalNB`. `MixedNB` takes
            numbers beside text. Only those last two take missing values.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A sample of weight w counts as w samples.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit_batch(X, y, None, sample_weight)

    @updates
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of samples to those that the model has learned from.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples: numbers for `GaussianNB` and `BernoulliNB`, non-negative counts for
            `MultinomialNB`, and text, categories or codes for `CategoricalNB`. `MixedNB` takes
            numbers beside text. Only those last two take missing values.
        y : array-like of shape (n_samples,)
            The class labels.
        classes : array-like of shape (n_classes,), default=None
            All the classes that y can hold. The first call needs them.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A sample of weight w counts as w samples.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit_batch(X, y, announced_classes(self, classes), sample_weight)

    def _check_or_estimate_prior(self, given: Any, must_sum_to_one: bool = False) -> Floats:
        """Return the prior that is given, or else the smoothed frequencies of the classes."""
        if given is None:
            return normalise_counts(self.class_count_, self.prior_alpha)
        prior = np.array(given, float)
        if prior.shape != self.classes_.shape:
            raise ValueError("Number of priors must match number of classes.")
        if must_sum_to_one and not np.isclose(prior.sum(), 1):
            raise ValueError("The sum of the priors should be 1.")
        if not (prior.min() >= 0 and 0 < prior.sum() < np.inf):
            raise ValueError("Priors must be non-negative, finite, and not all zero.")
        return prior


class DiscreteNB(NaiveBayes):
    """Naive Bayes on counts or categories, with the parameters of `SMOOTHING_RULES`."""

    alpha: Any
    force_alpha: bool
    fit_prior: bool
    class_prior: Any
    class_log_prior_: Floats

    def _class_prior(self) -> Floats:
        return np.exp(self.class_log_prior_)

    def _estimate_class_prior(self) -> None:
        given = self.class_prior
        if given is None and not self.fit_prior:
            given = np.full(len(self.classes_), 1 / len(self.classes_))
        self.class_log_prior_ = safe_log(self._check_or_estimate_prior(given))

    def _check_alpha(self) -> Floats:
        """Return each feature's pseudo-count."""
        alpha = np.array(self.alpha, float)
        if alpha.ndim and alpha.shape != (self.n_features_in_,):
            raise ValueError(
                "When alpha is an array, it should contains `n_features` values. "
                f"Got {alpha.size} instead of {self.n_features_in_}."
            )
        if not 0 <= alpha.min() <= alpha.max() < np.inf:
            raise ValueError(
                "All values in alpha must be greater than 0, or equal to it, and finite."
            )
        if alpha.min() < MIN_ALPHA and not self.force_alpha:
            warn(
                f"alpha too small will result in numeric errors, setting alpha = {MIN_ALPHA:.1e}. "
                "Use `force_alpha=True` to keep alpha unchanged."
            )
            alpha = np.maximum(alpha, MIN_ALPHA)
        return np.broadcast_to(alpha, self.n_features_in_)
