"""What the Bayes classifiers share: Bayes' rule, priors, smoothing and batches of labels."""

import warnings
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
from fastml_kernels.data.rows import ArrayRows, RowSource, rows_of
from fastml_kernels.mixture.passes import Mixture, describe
from fastml_kernels.mixture.probabilities import conditional
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance, progress

BY_CLASS, BY_COLUMN = Array("f", ("classes",)), Array("f", ("classes", "columns"))
SMOOTHING = {
    "alpha": params.real(0) | params.ARRAY,
    "force_alpha": params.BOOLEAN,
    "fit_prior": params.BOOLEAN,
    "class_prior": params.ARRAY | params.NONE,
}
LEAST_ALPHA = 1e-10


class BayesClassifier(ScoredByAccuracy, Estimator):
    """P(class | x) ∝ P(class)·P(x | class): a mixture whose components are the classes."""

    _rules: ClassVar = {"n_jobs": params.N_JOBS, "verbose": params.VERBOSE}
    _state: ClassVar[Mapping[str, Field]] = {"classes_": CLASSES, "class_count_": BY_CLASS}
    verbose: int
    classes_: np.ndarray
    class_count_: Floats

    def _check_rows(self, X: Matrix) -> None:
        """Raise an error for values that the model cannot take."""
        raise NotImplementedError

    def _mixture(self, X: Matrix, is_whole: bool) -> Mixture:
        """Unless `is_whole`, a factor that all the classes share may be left out."""
        raise NotImplementedError

    def _describe(self, X: ArrayLike, wanted: str) -> Any:
        self._check_rows(rows := self._conform(X))
        fields = {name: vars(self)[name] for name in self._state if name in vars(self)}
        check_state(type(self).__name__, self._state, fields, self.n_features_in_)
        mixture = self._mixture(rows, wanted == "joint")
        return describe(ArrayRows(rows, n_jobs=self.n_jobs), mixture, wanted)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class, the first of equals."""
        labels = self._describe(X, "label")
        return self.classes_[labels]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return P(class | x). A row that no class can give gets the prior."""
        return self._describe(X, "shares")

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`, which stays finite where that underflows."""
        return self._describe(X, "log shares")

    def predict_joint_log_proba(self, X: ArrayLike) -> Floats:
        """Return ln P(x, class)."""
        return self._describe(X, "joint")


class NaiveBayes(BayesClassifier):
    """The columns are independent given the class, so batches of rows can be added up."""

    _rules: ClassVar = {"prior_alpha": params.real(0), **BayesClassifier._rules}
    _fits_on_dask = True
    prior_alpha: float

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _categorical(self, X: Any) -> Any:
        """Return which columns hold categories, as the schema takes it."""
        return False

    def _absorb(
        self, X: Matrix, source: RowSource, labels: Ints, earlier: Schema | None, advance: Advance
    ) -> None:
        """Add rows to those seen so far, if there is an `earlier` schema, and estimate anew."""
        raise NotImplementedError

    def _add(self, X: ArrayLike, y: ArrayLike, classes: Any, sample_weight: Any) -> Self:
        earlier, name = vars(self).get("_schema"), type(self).__name__
        if earlier:
            self._check_names(X)
            rows, self._schema = widened(X, earlier, name)
        else:
            rows = self._learn_columns(X, self._categorical(X))
        present, labels = encode_labels(y, rows.shape[0], name)
        self.classes_ = present if classes is None else classes
        if classes is not None:
            labels = indices_among(classes, present)[labels]
        source = rows_of(rows, check_sample_weight(sample_weight, len(labels)), self.n_jobs)
        with progress(name, len(labels), self.verbose, "row") as advance:
            self._absorb(rows, source, labels, earlier, advance)
        return self

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the prior, and each column's distribution in each class."""
        return self._add(X, y, None, sample_weight)

    @updates
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of rows. The first call must be given all the classes."""
        return self._add(X, y, announced_classes(self, classes), sample_weight)

    def _prior(self, given: Any, must_sum: bool = False) -> Floats:
        """Return the prior that is given, or else the smoothed shares of the classes."""
        if given is None:
            return conditional(self.class_count_, self.prior_alpha)
        prior = np.array(given, float)
        if prior.shape != self.classes_.shape:
            raise ValueError("Number of priors must match number of classes.")
        if must_sum and not np.isclose(prior.sum(), 1):
            raise ValueError("The sum of the priors should be 1.")
        if not (prior.min() >= 0 and 0 < prior.sum() < np.inf):
            raise ValueError("Priors must be non-negative, finite, and not all zero.")
        return prior


def discrete_estimates(model: Any) -> Floats:
    """Set the log-prior of a model with the `SMOOTHING` parameters. Return each column's alpha."""
    k, alpha = len(model.classes_), np.array(model.alpha, float)
    given = np.full(k, 1 / k) if model.class_prior is None and not model.fit_prior else None
    with np.errstate(divide="ignore"):
        model.class_log_prior_ = np.log(model._prior(model.class_prior if given is None else given))
    if alpha.ndim and alpha.shape != (model.n_features_in_,):
        raise ValueError(
            "When alpha is an array, it should contains `n_features` values. "
            f"Got {alpha.size} instead of {model.n_features_in_}."
        )
    if not 0 <= alpha.min() <= alpha.max() < np.inf:
        raise ValueError("All values in alpha must be greater than 0, or equal to it, and finite.")
    if alpha.min() < LEAST_ALPHA and not model.force_alpha:
        warnings.warn(
            f"alpha too small will result in numeric errors, setting alpha = {LEAST_ALPHA:.1e}. "
            "Use `force_alpha=True` to keep alpha unchanged.",
            stacklevel=6,
        )
        alpha = np.maximum(alpha, LEAST_ALPHA)
    return np.broadcast_to(alpha, model.n_features_in_)
