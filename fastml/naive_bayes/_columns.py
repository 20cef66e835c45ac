"""Naive Bayes on numeric columns, on category columns, and on both."""

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastml._base import params
from fastml._base.checks import check_counts, check_finite, check_products
from fastml._base.estimator import keep_params
from fastml._base.schema import Schema
from fastml._base.state import Array, Each, Field, Value
from fastml.naive_bayes._bayes import BY_CLASS, SMOOTHING, NaiveBayes, discrete_estimates
from fastml_kernels.bayes.codes import coding_of
from fastml_kernels.bayes.counts import conditional
from fastml_kernels.bayes.naive import Columns, Summary, largest_codes, summarise
from fastml_kernels.bayes.normals import Normals
from fastml_kernels.chain.emissions import logs_of
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.rows import RowSource

_NUMERIC, _TABLES = (
    Array("f", ("classes", "numeric")),
    Each("coded", Array("f", ("classes", "codes"))),
)
_NORMAL_STATE: dict[str, Field] = {
    "theta_": _NUMERIC,
    "var_": _NUMERIC,
    "epsilon_": Value(float),
    "class_prior_": BY_CLASS,
    "_moments": Array("f", ("moments", "classes", "numeric")),
}
_TABLE_STATE = {"category_count_": _TABLES, "feature_log_prob_": _TABLES}
_NORMAL_RULES = {
    "priors": params.ARRAY | params.NONE,
    "var_smoothing": params.real(0) | params.one_of("auto"),
    "ddof": params.integer(0),
}
# Sums of squares up to here need no closer look.
HARMLESS = 1e60


class _ColumnsNB(NaiveBayes):
    """A numeric column is normal in each class, and a category column has a table."""

    _has_gaps = True
    priors: Any
    var_smoothing: Any
    ddof: int
    theta_: Floats
    var_: Floats
    class_prior_: Floats
    category_count_: list[Floats]
    feature_log_prob_: list[Floats]
    _moments: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._has_gaps
        return tags

    def _coded_columns(self) -> list[int]:
        return sorted(self._schema.categories)

    def _numeric_columns(self) -> Ints:
        return np.delete(np.arange(self.n_features_in_), self._coded_columns())

    def _sizes(self, X: Matrix, source: RowSource, earlier: Schema | None) -> Ints:
        return np.array([len(self._schema.categories[j]) for j in self._coded_columns()], int)

    def _check_rows(self, X: Matrix) -> None:
        check_products(check_finite(X, self._schema, self.n_jobs, self._has_gaps))

    def _earlier(self, schema: Schema, sizes: Ints) -> Summary:
        """Return what is known so far, with each category's count in its new place."""
        k, starts = len(self.classes_), sizes.cumsum() - sizes
        counts = np.zeros((k, sizes.sum()))
        for place, j in enumerate(self._coded_columns()):
            own = self.category_count_[place]
            codes = np.arange(own.shape[1])
            if j in schema.categories:
                now = {value: code for code, value in enumerate(self._schema.categories[j])}
                codes = np.array([now[value] for value in schema.categories[j]], int)
            counts[:, starts[place] + codes] = own[:, : len(codes)]
        moments = vars(self).get("_moments", np.empty((3, k, 0)))
        return Summary(self.class_count_, Normals(*moments), counts)

    def _absorb(
        self, X: Matrix, source: RowSource, labels: Ints, earlier: Schema | None, advance: Advance
    ) -> None:
        k, sizes, numeric = (
            len(self.classes_),
            self._sizes(X, source, earlier),
            self._numeric_columns(),
        )
        require_memory(64 * k * (sizes.sum() + len(numeric)), f"The tables of {k:,} classes")
        coding = coding_of(self._coded_columns(), sizes)
        found = summarise(source, labels, k, numeric, coding, self._has_gaps, advance)
        if not all((abs(part) < HARMLESS).all() for part in found.normals.parts):
            self._check_rows(X)
        if earlier:
            found = self._earlier(earlier, sizes).joined(found)
        self.class_count_ = found.totals
        if "_moments" in self._state:
            self._moments = np.array(found.normals.parts)
            smoothing = None if self.var_smoothing == "auto" else self.var_smoothing
            self.theta_, self.var_, self.epsilon_ = found.normals.estimates(self.ddof, smoothing)
            self.class_prior_ = self._prior(self.priors, must_sum=True)
        if "category_count_" in self._state:
            self.category_count_ = np.split(found.counts, sizes.cumsum(), axis=1)[:-1]
            pairs = zip(self.category_count_, self._alphas(), strict=False)
            self.feature_log_prob_ = [logs_of(conditional(*pair)) for pair in pairs]

    def _alphas(self) -> Floats:
        raise NotImplementedError

    def _weights(self) -> Floats:
        return self.class_prior_

    def _mixture(self, X: Matrix, is_whole: bool) -> Mixture:
        none = np.empty((len(self.classes_), 0))
        means, variances = (vars(self).get(name, none) for name in ("theta_", "var_"))
        tables = vars(self).get("feature_log_prob_", [])
        self._verify()
        numeric = self._numeric_columns(), means, variances, self._has_gaps
        return Mixture(self._weights(), Columns(*numeric, self._coded_columns(), tables, is_whole))

    def _verify(self) -> None:
        n_coded = len(self._coded_columns())
        self._require(len(vars(self).get("feature_log_prob_", ())) == n_coded, "feature_log_prob_")
        if "_moments" in self._state:
            shape = 3, len(self.classes_), self.n_features_in_ - n_coded
            self._require(self._moments.shape == shape, "theta_")


class GaussianNB(_ColumnsNB):
    """Naive Bayes in which each column is normal in each class.

    Parameters
    ----------
    priors : array of shape (n_classes,), default=None
        The classes' probabilities. By default, their shares of the rows.
    var_smoothing : float or "auto", default="auto"
        This share of the largest variance of any column is added to every variance. "auto" is 1e-9,
        but adds to no column more than 1e-4 of its own variance.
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

    _rules: ClassVar = {**_NORMAL_RULES, **NaiveBayes._rules}
    _state: ClassVar = {**NaiveBayes._state, **_NORMAL_STATE}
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


class MixedNB(_ColumnsNB):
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
        The category columns, by name, number or flag. By default, those of text or categories.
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
    _state: ClassVar = {**GaussianNB._state, **_TABLE_STATE}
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

    def _categorical(self) -> Any:
        return self.categorical_features

    def _alphas(self) -> Floats:
        return np.full(self.n_features_in_, self.alpha)

    def _derive(self) -> None:
        self.categories_ = self._schema.named_categories


class CategoricalNB(_ColumnsNB):
    """Naive Bayes for category columns: of text, of a category dtype, or of codes 0, 1, 2, ...

    A missing value, an unseen category or a code past the last drops out of the product.

    Parameters
    ----------
    alpha : float, default=1.0
        Added to each category's count. 1 is Laplace's correction, and 0 is maximum likelihood.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that.
    fit_prior : bool, default=True
        If False, the classes are equally likely.
    class_prior : array of shape (n_classes,), default=None
        A prior to use instead.
    min_categories : int or array of shape (n_features,), default=None
        The fewest categories that a column is taken to have.
    prior_alpha : float, default=0.0
        Added to each class's count.
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : ndarray of shape (n_classes,)
    n_categories_ : ndarray of shape (n_features,)
    categories_ : dict
        The values of each column that does not hold codes, by its name or number.
    category_count_, feature_log_prob_ : list of ndarray of shape (n_classes, n_categories)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.naive_bayes import CategoricalNB
    >>> model = CategoricalNB().fit([["green", 0], ["dark", 1]], ["ripe", "unripe"])
    >>> model.predict_proba([["green", 0], ["green", 7]]).round(2).tolist()
    [[0.8, 0.2], [0.67, 0.33]]
    """

    _rules: ClassVar = {
        **SMOOTHING,
        "alpha": params.real(0),
        "min_categories": params.integer(1) | params.ARRAY | params.NONE,
        **NaiveBayes._rules,
    }
    _state: ClassVar = {**NaiveBayes._state, "class_log_prior_": BY_CLASS, **_TABLE_STATE}
    _derived = ("n_categories_", "categories_")
    min_categories: Any
    class_log_prior_: Floats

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

    def _categorical(self) -> Any:
        return True

    def _coded_columns(self) -> list[int]:
        return list(range(self.n_features_in_))

    def _check_rows(self, X: Matrix) -> None:
        super()._check_rows(X)
        check_counts(X, self._schema, "CategoricalNB")

    def _sizes(self, X: Matrix, source: RowSource, earlier: Schema | None) -> Ints:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu":
            raise ValueError(f"'min_categories' should have integral type, not {least.dtype}.")
        if least.shape not in ((), (X.shape[1],)):
            raise ValueError(
                f"'min_categories' should have shape {X.shape[1:]}, not {least.shape}."
            )
        largest, is_odd = largest_codes(source)
        if is_odd.any():
            self._check_rows(X)
        if (is_odd := is_odd & (largest < 2.0**51)).any():
            column = self._schema.column(is_odd.argmax())
            message = f"The codes of {column} are not whole numbers. Their fractions are dropped."
            warnings.warn(message, DataConversionWarning, stacklevel=6)
        sizes = np.maximum(np.floor(largest) + 1, self.n_categories_ if earlier else 1)
        sizes[list(self._schema.categories)] = list(self._schema.n_categories.values())
        require_memory(
            64 * len(self.classes_) * np.maximum(sizes, least).sum(),
            f"Counting codes in {self._schema.column(sizes.argmax())}, up to {sizes.max():.3g},",
            "Give the column a category dtype, or use MixedNB.",
        )
        return np.maximum(sizes, least).astype(int)

    def _alphas(self) -> Floats:
        return discrete_estimates(self)

    def _weights(self) -> Floats:
        return np.exp(self.class_log_prior_)

    def _derive(self) -> None:
        self.n_categories_ = np.array([own.shape[1] for own in self.category_count_])
        self.categories_ = self._schema.named_categories
