"""What semi-naive classifiers share: each column depends on the class and on one other column."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_dense, check_not_infinite, check_sample_weight
from fastml._base.classes import encode_labels
from fastml._base.estimator import fits
from fastml._base.state import Array, Each, Value
from fastml.naive_bayes._bayes import BayesClassifier
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.naive_bayes.bins import all_codes, learn_edges
from fastml_kernels.naive_bayes.codes import Coding, coding_of
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix


class OneDependence(BayesClassifier):
    """Numeric columns are cut into bins of about equal weight, and then all is counting."""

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
    _model: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_rows(self, X: Matrix) -> None:
        check_dense(X, type(self).__name__)
        check_not_infinite(X, self._schema, self.n_jobs)

    def _coding(self) -> Coding:
        known = self._schema.n_categories
        sizes = [max(1, known.get(j, len(edges))) for j, edges in enumerate(self.bin_edges_)]
        return coding_of(range(len(sizes)), np.array(sizes), self.bin_edges_)

    def _verify(self) -> None:
        are_binned = [len(edges) > 0 for edges in self.bin_edges_]
        expected = [j not in self._schema.categories for j in range(self.n_features_in_)]
        self._require(are_binned == expected, "bin_edges_")

    def _count(self, codes: Ints, sizes: Ints, weights: Floats | None) -> None:
        """Learn from codes whose last column is the class."""
        raise NotImplementedError

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Bin the numeric columns, and count."""
        self._check_rows(rows := self._learn_columns(X, self.categorical_features))
        self.classes_, labels = encode_labels(y, len(rows), type(self).__name__)
        weights, known = check_sample_weight(sample_weight, len(rows)), self._schema.n_categories
        self.class_count_ = np.bincount(labels, weights).astype(float)
        self.bin_edges_ = learn_edges(rows, weights, known, int(self.n_bins), self.n_jobs)
        self._alpha, coding = float(self.alpha), self._coding()
        codes = all_codes(coding, rows, labels, self.n_jobs)
        self._count(codes, np.append(coding.sizes, len(self.classes_)), weights)
        return self

    def _mixture(self, X: Matrix, is_whole: bool) -> Mixture:
        return Mixture(self._model.prior, self._model)
