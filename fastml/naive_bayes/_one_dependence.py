"""The base class of SPODE, AODE and TAN: a feature depends on the class and on one other."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_dense, check_not_infinite, check_sample_weight
from fastml._base.classes import encode_labels
from fastml._base.estimator import fits
from fastml._base.state import Array, Each, Value
from fastml.naive_bayes._base import BayesClassifier
from fastml_kernels.data.rows import RowSource
from fastml_kernels.naive_bayes.bins import encode_with_labels, quantile_bin_edges
from fastml_kernels.naive_bayes.codes import FeatureEncoding, make_encoding
from fastml_kernels.naive_bayes.one_dependence import OneDependenceModel
from fastml_kernels.naive_bayes.posterior import Posterior
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix


class OneDependence(BayesClassifier):
    """Numeric features are cut into quantile bins, so that fitting is counting categories."""

    _rules: ClassVar = {
        "alpha": params.real(0),
        "n_bins": params.integer(2),
        "categorical_features": params.CATEGORY_COLUMNS,
        **BayesClassifier._rules,
    }
    _state: ClassVar = {
        **BayesClassifier._state,
        "bin_edges_": Each("columns", Array("f", ("bins",))),
        "_alpha": Value(float),
    }
    _derived: ClassVar[tuple[str, ...]] = ("categories_", "_model")
    alpha: float
    n_bins: int
    categorical_features: Any
    bin_edges_: list[Floats]
    _alpha: float
    _model: OneDependenceModel

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_rows(self, X: Matrix) -> None:
        check_dense(X, type(self).__name__)
        check_not_infinite(X, self._schema, self.n_jobs)

    def _encoding(self) -> FeatureEncoding:
        n_categories = self._schema.n_categories
        cardinalities = np.array(
            [max(1, n_categories.get(j, len(edges))) for j, edges in enumerate(self.bin_edges_)]
        )
        return make_encoding(range(len(cardinalities)), cardinalities, self.bin_edges_)

    def _verify(self) -> None:
        are_binned = [len(edges) > 0 for edges in self.bin_edges_]
        expected = [j not in self._schema.categories for j in range(self.n_features_in_)]
        self._require(are_binned == expected, "bin_edges_")

    def _count(self, codes: Ints, cardinalities: Ints, sample_weight: Floats | None) -> None:
        """Learn from codes whose last column is the class."""
        raise NotImplementedError

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Bin the numeric features, and count the pairs of categories in each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense numbers, text or categories, which may have missing values.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A sample of weight w counts as w samples.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        rows = self._learn_columns(X, self.categorical_features)
        self._check_rows(rows)
        self.classes_, labels = encode_labels(y, len(rows), type(self).__name__)
        weight = check_sample_weight(sample_weight, len(rows))
        self.class_count_ = np.bincount(labels, weight).astype(float)
        self.bin_edges_ = quantile_bin_edges(
            rows, weight, self._schema.n_categories, int(self.n_bins), self.n_jobs
        )
        self._alpha = float(self.alpha)
        encoding = self._encoding()
        codes = encode_with_labels(encoding, rows, labels, self.n_jobs)
        self._count(codes, np.append(encoding.cardinalities, len(self.classes_)), weight)
        return self

    def _class_prior(self) -> Floats:
        return self._model.class_prior

    def _write_posterior(self, source: RowSource, posterior: Posterior) -> None:
        self._model.predict(source, posterior)
