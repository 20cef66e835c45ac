"""The base class of naive Bayes on numeric features, on categorical features and on both."""

from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.checks import check_finite, check_not_tiny, check_products
from fastml._base.schema import Schema
from fastml._base.state import Array, Each, Field, Value
from fastml.naive_bayes._base import BY_CLASS, NaiveBayes
from fastml_kernels.data.probabilities import normalise_counts, safe_log
from fastml_kernels.data.rows import RowSource
from fastml_kernels.naive_bayes.codes import make_encoding
from fastml_kernels.naive_bayes.gaussian import ClassMoments
from fastml_kernels.naive_bayes.mixed import (
    SufficientStatistics,
    predict_mixed,
    sufficient_statistics,
)
from fastml_kernels.naive_bayes.posterior import Posterior
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance

_NUMERIC = Array("f", ("classes", "numeric"))
_TABLES = Each("coded", Array("f", ("classes", "codes")))
GAUSSIAN_STATE: dict[str, Field] = {
    "theta_": _NUMERIC,
    "var_": _NUMERIC,
    "epsilon_": Value(float),
    "class_prior_": BY_CLASS,
    "_moments": Array("f", ("moments", "classes", "numeric")),
}
CATEGORICAL_STATE = {"category_count_": _TABLES, "feature_log_prob_": _TABLES}
GAUSSIAN_RULES = {
    "priors": params.ARRAY | params.NONE,
    "var_smoothing": params.real(0) | params.one_of("auto"),
    "ddof": params.integer(0),
}
# Moments below this show that X is finite and not too large, so it needs no pass of validation.
MAX_SAFE_MOMENT = 1e60


class PerFeatureNB(NaiveBayes):
    """In each class, a numeric feature is Gaussian and a categorical one has a table."""

    _allows_missing = True
    priors: Any
    var_smoothing: Any
    ddof: int
    theta_: Floats
    var_: Floats
    epsilon_: float
    class_prior_: Floats
    category_count_: list[Floats]
    feature_log_prob_: list[Floats]
    _moments: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_missing
        return tags

    def _categorical_indices(self) -> list[int]:
        return sorted(self._schema.categories)

    def _numeric_indices(self) -> Ints:
        return np.delete(np.arange(self.n_features_in_), self._categorical_indices())

    def _cardinalities(self, X: Matrix, source: RowSource, previous: Schema | None) -> Ints:
        """Return the number of categories of each categorical feature."""
        return np.array([len(self._schema.categories[j]) for j in self._categorical_indices()], int)

    def _check_rows(self, X: Matrix) -> None:
        check_products(check_finite(X, self._schema, self.n_jobs, self._allows_missing))

    def _previous_statistics(self, previous: Schema, cardinalities: Ints) -> SufficientStatistics:
        """Return the earlier batches' statistics, with each category's count at its new code."""
        self._verify_tables()
        n_classes = len(self.classes_)
        offsets = cardinalities.cumsum() - cardinalities
        category_count = np.zeros((n_classes, cardinalities.sum()))
        for position, j in enumerate(self._categorical_indices()):
            counts = self.category_count_[position]
            codes = np.arange(counts.shape[1])
            if j in previous.categories:
                new_code = {value: code for code, value in enumerate(self._schema.categories[j])}
                codes = np.array([new_code[value] for value in previous.categories[j]], int)
            category_count[:, offsets[position] + codes] = counts[:, : len(codes)]
        moments = getattr(self, "_moments", np.empty((3, n_classes, 0)))
        return SufficientStatistics(self.class_count_, ClassMoments(*moments), category_count)

    def _update(
        self, X: Matrix, source: RowSource, labels: Ints, previous: Schema | None, advance: Advance
    ) -> None:
        n_classes = len(self.classes_)
        numeric = self._numeric_indices()
        cardinalities = self._cardinalities(X, source, previous)
        n_entries = n_classes * (cardinalities.sum() + len(numeric))
        require_memory(64 * n_entries, f"The tables of {n_classes:,} classes")
        encoding = make_encoding(self._categorical_indices(), cardinalities)
        statistics = sufficient_statistics(
            source, labels, n_classes, numeric, encoding, self._allows_missing, advance
        )
        if not all((abs(array) < MAX_SAFE_MOMENT).all() for array in statistics.moments.arrays):
            self._check_rows(X)
        if previous:
            statistics = self._previous_statistics(previous, cardinalities).merge(statistics)
        moments = statistics.moments
        scale = np.zeros(self.n_features_in_)
        scale[numeric] = (abs(moments.means) + np.sqrt(moments.squared_deviations)).max(axis=0)
        check_not_tiny(scale, "X")
        self.class_count_ = statistics.class_count
        self._estimate_class_prior()
        if "_moments" in self._state:
            self._moments = np.array(moments.arrays)
            var_smoothing = None if self.var_smoothing == "auto" else self.var_smoothing
            self.theta_, self.var_, self.epsilon_ = moments.estimate(self.ddof, var_smoothing)
        if "category_count_" in self._state:
            ends = cardinalities.cumsum()
            self.category_count_ = np.split(statistics.category_count, ends, axis=1)[:-1]
            alphas = self._feature_alphas()
            self.feature_log_prob_ = [
                safe_log(normalise_counts(counts, alpha))
                for counts, alpha in zip(self.category_count_, alphas, strict=False)
            ]

    def _feature_alphas(self) -> Floats:
        """Return the pseudo-count of each categorical feature."""
        raise NotImplementedError

    def _estimate_class_prior(self) -> None:
        self.class_prior_ = self._check_or_estimate_prior(self.priors, must_sum_to_one=True)

    def _class_prior(self) -> Floats:
        return self.class_prior_

    def _write_posterior(self, source: RowSource, posterior: Posterior) -> None:
        self._verify()
        no_features = np.empty((len(self.classes_), 0))
        predict_mixed(
            source,
            posterior,
            numeric_features=self._numeric_indices(),
            means=getattr(self, "theta_", no_features),
            variances=getattr(self, "var_", no_features),
            has_missing=self._allows_missing,
            categorical_features=self._categorical_indices(),
            log_tables=getattr(self, "feature_log_prob_", []),
        )

    def _verify_tables(self) -> None:
        count_shapes = [np.shape(table) for table in getattr(self, "category_count_", ())]
        table_shapes = [np.shape(table) for table in getattr(self, "feature_log_prob_", ())]
        self._require(count_shapes == table_shapes, "category_count_ or feature_log_prob_")

    def _verify(self) -> None:
        self._verify_tables()
        n_categorical = len(self._categorical_indices())
        n_tables = len(getattr(self, "feature_log_prob_", ()))
        self._require(n_tables == n_categorical, "feature_log_prob_")
        if "_moments" in self._state:
            shape = 3, len(self.classes_), self.n_features_in_ - n_categorical
            self._require(self._moments.shape == shape, "theta_")
