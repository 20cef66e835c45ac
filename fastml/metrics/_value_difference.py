"""The value difference metric, for tables of categories and numbers."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from fastml._base import params
from fastml._base.checks import check_dense, check_finite
from fastml._base.classes import CLASSES, encode_labels
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array
from fastml._shared.learned_metrics import LearnedMetric
from fastml._shared.metric_names import POWER, check_feature_weights
from fastml._warnings import warn
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.distance.metrics import Metric, check_magnitude, minkowski
from fastml_kernels.distance.pairwise import new_matrix, pairwise
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import spans

# A feature's table has a row for each category, and then two more. An unseen category's code is -1.
MISSING_ROW, N_EXTRA_ROWS = -2, 2


def _table_rows(codes: Floats) -> Ints:
    """Return each code's row of its table. The last two are for missing and unseen values."""
    return np.nan_to_num(codes, nan=MISSING_ROW).astype(np.intp)


class ValueDifferenceMetric(TransformerMixin, LearnedMetric):
    """Distances between rows of unordered categories and numbers: VDM and MinkovDM.

    Two categories are near if they have similar class probabilities::

        VDM(a, b) = Σ_k |P(class k | a) − P(class k | b)|ᵖ
        MinkovDM(x, y) = (Σ_numbers w·|x − y|ᵖ + Σ_categories w·VDM(x, y))^(1/p)

    So it is the Minkowski distance once each category is replaced by its class probabilities.
    Pass it as `metric=` to the neighbour estimators, `DBSCAN`, the hierarchical
    clusterings, `pairwise_distances` or a validity index. An estimator fits a copy of an unfitted
    metric on its own `y`, and uses a fitted one as it is.

    A `clone` is unfitted, so that no labels leak into the folds of a cross-validation: the
    neighbour classifier and regressor learn it again from their own rows. It keeps the fitted
    metric as its `fallback`, which serves whatever predicts no labels, such as a clustering.

    A missing value is a category of its own. A category that `fit` never saw has the class
    probabilities of the whole training set.

    Parameters
    ----------
    p : float, default=2
        The power of the Minkowski distance.
    weights : array of shape (n_features,), default=None
        The weight w of each column. Numbers are not rescaled, so weigh them by their units.
    categorical_features : "from_dtype", "all" or array, default="from_dtype"
        The category columns, by number, name or flags. "from_dtype" takes those of text or of a
        category dtype.
    n_jobs : int or None, default=None
        Threads of `pairwise`. None is all the cores that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    categories_ : dict
        For each category column's number, its sorted values.
    class_shares_ : dict
        For each category column's number, P(class | value) as (n_values, n_classes).
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.

    Examples
    --------
    >>> from fastml.metrics import ValueDifferenceMetric
    >>> X = [["green", 0.0], ["green", 1.0], ["dark", 0.0], ["pale", 0.0]]
    >>> metric = ValueDifferenceMetric(p=1).fit(X, ["ripe", "unripe", "ripe", "unripe"])
    >>> metric.pairwise([["dark", 0.0]], X)
    array([[1., 2., 0., 2.]])
    """

    _rules: ClassVar = {
        "p": POWER,
        "weights": params.ARRAY | params.NONE,
        "categorical_features": params.one_of("from_dtype", "all") | params.ARRAY,
        "n_jobs": params.N_JOBS,
    }
    _state: ClassVar = {
        "classes_": CLASSES,
        # The tables of P(class | category), stacked.
        "_class_probabilities": Array("f", ("lines", "classes")),
        "_n_table_rows": Array("i", ("columns",)),
    }
    _derived = ("categories_", "class_shares_", "_tables")
    p: float
    weights: ArrayLike | None
    categorical_features: Any
    fallback: "ValueDifferenceMetric"  # only in the clone of a fitted metric

    def __init__(
        self,
        p: float = 2,
        *,
        weights: ArrayLike | None = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate P(class | category) for each category of each categorical feature.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense numbers and categories. Only the categories may have missing values.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self.__dict__.pop("fallback", None)
        matrix = self._learn_columns(X, self.categorical_features)
        check_dense(matrix, type(self).__name__)
        self.classes_, labels = encode_labels(y, len(matrix), type(self).__name__)
        if not self._schema.categories and isinstance(self.categorical_features, str):
            warn(
                "X has no column of text or of a category dtype, so every column is a number. "
                "If some hold codes, name them in categorical_features."
            )
        self._n_table_rows = self._table_lengths()
        n_classes = len(self.classes_)
        self._class_probabilities = new_matrix(self._n_table_rows.sum(), n_classes, np.float64)
        class_prior = np.bincount(labels) / len(labels)
        for j, table in self._split_tables().items():
            cells = _table_rows(matrix[:, j]) % len(table) * n_classes + labels
            counts = np.bincount(cells, minlength=table.size).reshape(-1, n_classes)
            totals = counts.sum(axis=1, keepdims=True)
            table[:] = np.where(totals > 0, counts / np.maximum(totals, 1), class_prior)
        check_magnitude(self._strategy(), self._check(matrix))
        return self

    def _table_lengths(self) -> Ints:
        sizes = self._schema.n_categories
        return np.array(
            [sizes[j] + N_EXTRA_ROWS if j in sizes else 0 for j in range(self.n_features_in_)]
        )

    def _split_tables(self) -> dict[int, Floats]:
        tables = np.split(self._class_probabilities, self._n_table_rows.cumsum()[:-1])
        return {j: tables[j] for j in self._schema.categories}

    def _verify(self) -> None:
        self._require((self._n_table_rows == self._table_lengths()).all(), "_n_table_rows")
        is_valid = (
            len(self._class_probabilities) == self._n_table_rows.sum()
            and max_abs(self._class_probabilities) <= 1
        )
        self._require(is_valid, "_class_probabilities")

    def _derive(self) -> None:
        self._tables, self.categories_ = self._split_tables(), self._schema.categories
        self.class_shares_ = {j: table[:-N_EXTRA_ROWS] for j, table in self._tables.items()}

    def _widths(self) -> Ints:
        return np.where(self._n_table_rows > 0, len(self.classes_), 1)

    def _strategy(self) -> Metric:
        """Return the metric of the rows that `_embed` gives."""
        params.check_params(type(self).__name__, self._rules, vars(self))
        weights = check_feature_weights(self.weights, self.n_features_in_, "weights")
        widths = self._widths()
        return minkowski(self.p, widths.sum(), None if weights is None else weights.repeat(widths))

    def _check(self, matrix: Floats) -> float:
        """Return the largest absolute value, if only categorical features have missing values."""
        check_dense(matrix, type(self).__name__)
        is_number, largest = self._n_table_rows == 0, float(self._n_table_rows.any())
        for span in spans(len(matrix), 2**17 / matrix.shape[1]):
            chunk_max = max_abs(matrix[span][:, is_number], 1)
            if not chunk_max <= np.finfo(np.float64).max:
                check_finite(np.where(is_number, matrix, 0), self._schema)
            largest = max(largest, chunk_max)
        return largest

    def _embed(self, matrix: Floats) -> Floats:
        """Return rows of the schema's codes and numbers, with P(class | code) for each code."""
        check_magnitude(self._strategy(), self._check(matrix))
        starts = np.r_[0, self._widths().cumsum()]
        points = new_matrix(len(matrix), starts[-1], np.float64)
        is_number = self._n_table_rows == 0
        for span in spans(len(matrix), max(1024, 2**17 / starts[-1])):
            points[span, starts[:-1][is_number]] = matrix[span, is_number]
            for j, table in self._tables.items():
                points[span, starts[j] : starts[j + 1]] = table[_table_rows(matrix[span, j])]
        return points

    def transform(self, X: ArrayLike) -> Floats:
        """Replace each category by its class probabilities. The weights are not applied."""
        return self._embed(self._conform(X))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of `transform`'s columns: a category column's, then a class.

        Parameters
        ----------
        input_features : array-like of str of shape (n_features,), default=None
            The names of the input columns. None is `feature_names_in_`, or else "x0", "x1" and so
            on.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        parts = (
            [f"{name}_{label}" for label in self.classes_] if j in self._tables else [name]
            for j, name in enumerate(names)
        )
        return np.array([name for part in parts for name in part], object)

    def pairwise(self, X: ArrayLike, Y: ArrayLike | None = None) -> Floats:
        """Return the distance from each row of X to each row of Y.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features)
            The rows.
        Y : array-like of shape (n_samples_Y, n_features), default=None
            The other rows. None is X.
        """
        return self._pairwise(X, Y, self.n_jobs)

    def _pairwise(self, X: ArrayLike, Y: ArrayLike | None, n_jobs: int | None) -> Floats:
        rows = self._embed(self._conform(X))
        others = rows if Y is None else self._embed(self._conform(Y))
        return pairwise(self._strategy(), rows, others, n_jobs=n_jobs)
