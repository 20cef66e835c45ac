"""What the encoders share: learning each column's categories, and locating rows among them.

A *located* column is a `Coded` one whose values are positions in `categories_`, or UNSEEN. An
encoder maps that small table to its output, and so never touches the rows.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from fastml._base import params
from fastml._base.assembly import assemble
from fastml._base.categories import UNSEEN, native
from fastml._base.columns import Coded, Columns, ColumnWise, open_columns
from fastml._base.estimator import fits
from fastml._base.schema import Schema
from fastml._base.state import Array, Each, Field, Maybe
from fastml._base.tables import FEW_ROWS
from fastml._base.text import read_text
from fastml.preprocessing._vocabulary import (
    Vocabulary,
    as_dtype,
    common_dtype,
    given_categories,
    joined,
    sorted_distinct,
)
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Ints, is_mapped
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

Result = TypeVar("Result")
INFREQUENT = "infrequent_sklearn"  # the name of the group, which scripts know from scikit-learn
WORK_PER_CELL = 30  # coding a value takes about as long as so many multiply-adds
# A memory map is read in parts of so many values, so that all columns share one pass over the disk.
MAPPED_PART_CELLS = 2**24
MAX_LISTED = 10  # unknown categories in a message


def _is_dtype(value: Any) -> bool:
    try:
        np.dtype(value)
    except TypeError:
        return False
    return True


class ValueCounts(NamedTuple):
    """The table of values of a `Coded` column, and the number of rows that hold each."""

    values: np.ndarray
    counts: Ints


def for_columns(function: Callable[[int], Result], X: Columns, n_jobs: int | None) -> list[Result]:
    """Return the function's result for each column's number, on threads if the rows are many."""
    if X.n_rows <= FEW_ROWS:
        return list(map(function, range(len(X.columns))))
    n_threads = thread_count(n_jobs, WORK_PER_CELL * X.n_rows * len(X.columns))
    return parallel_map(function, range(len(X.columns)), n_threads)


def coded(X: Columns, j: int) -> Coded:
    """Return a column as codes, or raise ValueError if it holds an infinity."""
    column = X.columns[j] if isinstance(X.columns[j], Coded) else read_text(X.columns[j])
    if column.values.dtype.kind == "f" and np.isinf(column.values).any():
        rows = np.flatnonzero(np.isinf(column.values)[column.codes])
        if len(rows):
            place = X.schema.column(j)
            raise ValueError(f"Input X contains infinity, first in {place}, row {rows[0]}.")
    return column


def _rows_of(X: Columns, span: slice) -> Columns:
    columns = [
        Coded(c.values, c.codes[span]) if isinstance(c, Coded) else c[span] for c in X.columns
    ]
    return Columns(columns, X.names, span.stop - span.start)


def each_part(function: Callable[..., Result], X: Any, *vectors: Any) -> list[Result]:
    """Return `function(columns, *vectors)` for each part of the rows. In memory, they are one."""
    if isinstance(X, DistributedArray):
        return X.each(lambda part, *own: function(open_columns(part), *own), *vectors)
    if not is_mapped(X.columns[0]):
        return [function(X, *vectors)]
    return [
        function(_rows_of(X, span), *(vector[span] for vector in vectors))
        for span in spans(X.n_rows, MAPPED_PART_CELLS // len(X.columns))
    ]


def _count_values(X: Columns, n_jobs: int | None) -> tuple[Schema, list[ValueCounts]]:
    def count(j: int) -> ValueCounts:
        values, codes = coded(X, j)
        return ValueCounts(values, np.bincount(codes, minlength=len(values)))

    return X.schema, for_columns(count, X, n_jobs)


def locate(X: Columns, j: int, vocabulary: Vocabulary) -> Coded:
    """Return a column, located among its categories."""
    values, codes = coded(X, j)
    return Coded(vocabulary.find(values, X.schema.column(j)), codes)


def has_unknown(column: Coded) -> bool:
    """Return whether any row of a located column is in no category."""
    is_unknown = column.values == UNSEEN
    return bool(np.count_nonzero(is_unknown) and is_unknown[column.codes].any())


def _unknown_error(values: np.ndarray, j: int, schema: Schema, stage: str) -> ValueError:
    listed = list({repr(native(value)): None for value in values[: 100 * MAX_LISTED]})
    shown = ", ".join(listed[:MAX_LISTED] + ["..."] * (len(listed) > MAX_LISTED))
    name = f" Its name is {schema.names[j]!r}." if schema.names else ""
    return ValueError(
        f"Found unknown categories [{shown}] in column {j} during {stage}.{name} "
        "Set handle_unknown to accept them."
    )


class Encoder(TransformerMixin, ColumnWise):
    """A transformer of categories. Subclasses give `_encode`."""

    _rules: ClassVar = {
        "categories": params.one_of("auto") | params.instance(list, "a list"),
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar[Mapping[str, Field]] = {
        "categories_": Each("columns", Array("biufUSOmM", ("categories",)))
    }
    _derived: ClassVar[tuple[str, ...]] = ("_vocabularies",)
    _fits_on_dask = True

    categories: Any
    verbose: int
    categories_: list[np.ndarray]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.allow_nan = True
        return tags

    def _verify(self) -> None:
        self._require(all(map(len, self.categories_)), "categories_")

    def _derive(self) -> None:
        self._vocabularies = [Vocabulary(categories) for categories in self.categories_]

    def _take_replacements(self) -> None:
        """Also follow a user who has assigned `categories_`, or one column's."""
        super()._take_replacements()
        known = [vocabulary.categories for vocabulary in self._vocabularies]
        if len(known) != len(self.categories_) or not all(
            map(operator.is_, known, self.categories_)
        ):
            given = [np.asarray(categories) for categories in self.categories_]
            self._import_state(self._export_state() | {"categories_": given})

    @property
    def _refuses_unknown(self) -> bool:
        return getattr(self, "handle_unknown", None) == "error"

    def _learn_column(self, j: int, values: np.ndarray, counts: Ints) -> tuple[np.ndarray, Ints]:
        """Return a column's categories, and the position among them of each value."""
        place, is_used = self._schema.column(j), counts > 0
        positions = np.full(len(values), UNSEEN, np.int32)
        if isinstance(self.categories, str):
            categories, positions[is_used] = sorted_distinct(values[is_used], place)
            return categories, positions
        categories = given_categories(self.categories[j], values[is_used], j)
        positions[is_used] = Vocabulary(categories).find(values[is_used], place)
        if self._refuses_unknown and (is_unknown := is_used & (positions == UNSEEN)).any():
            raise _unknown_error(values[is_unknown], j, self._schema, "fit")
        return categories, positions

    def _learn_categories(self, X: Any, advance: Advance) -> list[ValueCounts]:
        """Set the schema and `categories_`. Return each column's counts, by position among them."""
        parts = each_part(functools.partial(_count_values, n_jobs=self.n_jobs), X)
        self._adopt(parts[0][0])
        if not isinstance(self.categories, str) and len(self.categories) != self.n_features_in_:
            raise ValueError(
                "Shape mismatch: if categories is an array, it needs an item for each of the "
                f"{self.n_features_in_} columns, but it has {len(self.categories)}."
            )
        self.categories_, located = [], []
        for j in range(self.n_features_in_):
            values = joined([value_counts[j].values for _, value_counts in parts])
            counts = joined([value_counts[j].counts for _, value_counts in parts])
            categories, positions = self._learn_column(j, values, counts)
            self.categories_.append(categories)
            located.append(ValueCounts(positions, counts))
            advance(1)
        return located

    def _learn(self, X: Any) -> list[ValueCounts]:
        """Learn the categories of opened columns, or of a Dask collection's parts."""
        with progress(type(self).__name__, X.shape[1], self.verbose, "column") as advance:
            return self._learn_categories(X, advance)

    def _learn_and_locate(self, X: Columns) -> list[Coded]:
        """Learn the categories, and return the located columns, with no second look-up."""
        X = X._replace(columns=for_columns(functools.partial(coded, X), X, self.n_jobs))
        pairs = zip(self._learn(X), X.columns, strict=True)
        return [Coded(counted.values, column.codes) for counted, column in pairs]

    def _encode(self, located: Sequence[Coded], n_rows: int) -> Columns:
        """Return the output for located columns."""
        raise NotImplementedError

    def _transform_columns(self, X: Columns) -> Columns:
        self._require_fitted()
        located = for_columns(lambda j: locate(X, j, self._vocabularies[j]), X, self.n_jobs)
        if self._refuses_unknown:
            for j, column in enumerate(located):
                if has_unknown(column):
                    used = np.unique(column.codes)
                    unknown = coded(X, j).values[used[column.values[used] == UNSEEN]]
                    raise _unknown_error(unknown, j, self._schema, "transform")
        return self._encode(located, X.n_rows)

    def transform(self, X: Any) -> Any:
        """Return the encoded rows."""
        return assemble([self._transform_columns(self._open(X))], n_jobs=self.n_jobs)

    def _input_names(self, input_features: Any) -> np.ndarray:
        self._require_fitted()
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)


def opened(X: Any, n_jobs: int | None) -> Any:
    """Return training data as columns, unless its parts lie elsewhere."""
    return X if isinstance(X, DistributedArray) else open_columns(X, n_jobs)


class GroupingEncoder(Encoder):
    """An encoder that needs no target, and may group each column's infrequent categories."""

    _rules: ClassVar = {
        **Encoder._rules,
        "dtype": params.Rule("a dtype", _is_dtype),
        "min_frequency": params.integer(1) | params.fraction("()") | params.NONE,
        "max_categories": params.integer(1) | params.NONE,
    }
    _state: ClassVar = {
        **Encoder._state,
        "_infrequent_indices": Maybe(Each("columns", Array("i", ("infrequent",)))),
    }

    dtype: Any
    handle_unknown: str
    min_frequency: float | None
    max_categories: int | None

    def _verify(self) -> None:
        super()._verify()
        for j in range(self.n_features_in_):
            is_inside = np.isin(self._infrequent(j), np.arange(self._n_grouped(j)))
            self._require(is_inside.all(), "infrequent_categories_")

    @property
    def _infrequent_enabled(self) -> bool:
        return "_infrequent_indices" in vars(self)

    @property
    def infrequent_categories_(self) -> list[np.ndarray | None]:
        """Each column's infrequent categories, or None where it has none."""
        pairs = zip(self.categories_, self._infrequent_indices, strict=True)
        return [categories[indices] if len(indices) else None for categories, indices in pairs]

    def _infrequent(self, j: int) -> Ints:
        return self._infrequent_indices[j] if self._infrequent_enabled else np.empty(0, int)

    def _n_grouped(self, j: int) -> int:
        """Return how many of a column's categories, from the first, may be infrequent."""
        return len(self.categories_[j])

    def _groups(self, j: int) -> Ints:
        """Return the group of each of those: one for each frequent category, and then the rest."""
        is_frequent = np.ones(self._n_grouped(j), bool)
        is_frequent[self._infrequent(j)] = False
        groups = np.where(is_frequent, is_frequent.cumsum() - 1, np.count_nonzero(is_frequent))
        return groups.astype(np.int32)

    def _group_names(self, j: int) -> np.ndarray:
        categories, infrequent = self.categories_[j][: self._n_grouped(j)], self._infrequent(j)
        if not len(infrequent):
            return categories
        frequent = as_dtype(np.delete(categories, infrequent), object)
        return np.append(frequent, np.array([INFREQUENT], object))

    def _find_infrequent(self, j: int, counted: ValueCounts) -> Ints:
        size = self._n_grouped(j)
        counts = np.bincount(counted.values + 1, counted.counts, size + 1)[1 : size + 1]
        least = self.min_frequency or 0
        is_infrequent = counts < (
            least if isinstance(least, Integral) else least * counted.counts.sum()
        )
        if self.max_categories is not None:  # of equally common categories, the later ones stay
            n_too_many = max(0, size - (self.max_categories - 1))
            is_infrequent[counts.argsort(kind="stable")[:n_too_many]] = True
        return np.flatnonzero(is_infrequent)

    def _learn(self, X: Any) -> list[ValueCounts]:
        value_counts = super()._learn(X)
        if self.min_frequency is not None or self.max_categories is not None:
            self._infrequent_indices = [
                self._find_infrequent(j, counted) for j, counted in enumerate(value_counts)
            ]
        return value_counts

    @fits
    def fit(self, X: Any, y: None = None) -> Any:
        """Learn the categories of each column.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Columns of text, numbers or dates, each of one kind. They may have missing values.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._learn(opened(X, self.n_jobs))
        return self

    @fits
    def _fit_and_locate(self, X: Any) -> list[Coded]:
        return self._learn_and_locate(open_columns(X, self.n_jobs))

    def _fit_transform_columns(self, X: Any, y: Any) -> Columns:
        located = self._fit_and_locate(X)
        return self._encode(located, len(located[0].codes))

    def fit_transform(self, X: Any, y: None = None, **fit_params: Any) -> Any:
        """Learn the categories of each column, and return the encoded rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Columns of text, numbers or dates, each of one kind. They may have missing values.
        y : None, default=None
            Ignored.
        **fit_params : dict
            Passed to `fit`, for a subclass that takes more.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_features_out)
            The encoded rows.
        """
        if fit_params or not type(self).__module__.startswith("fastml."):  # a subclass's own steps
            return self.fit(X, y, **fit_params).transform(X)
        return assemble([self._fit_transform_columns(X, y)], n_jobs=self.n_jobs)


def decoded_rows(names: Sequence[np.ndarray], indices: Sequence[Ints], dtype: Any = None) -> Any:
    """Return the table whose column j is `names[j][indices[j]]`, and None where that is UNSEEN."""
    if dtype is None:
        dtype = object if any((own == UNSEEN).any() for own in indices) else common_dtype(names)
    table = np.empty((len(indices[0]), len(names)), dtype)
    for j, (own_names, own) in enumerate(zip(names, indices, strict=True)):
        choices = as_dtype(own_names, dtype)
        table[:, j] = (np.append(choices, [None]) if table.dtype == object else choices)[own]
    return table
