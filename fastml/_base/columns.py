"""Opened columns: what transformers hand to each other inside a `ColumnTransformer`.

A column is a vector, or a `Coded` one. Filling in or encoding text changes only its small table of
values, so no row is touched until `assemble` writes the one output. No transformer writes into a
column that it was given.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastml._base.categories import EXACT_INTEGERS
from fastml._base.estimator import Estimator
from fastml._base.schema import Schema
from fastml._base.tables import FEW_ROWS, column_names, open_table, with_text_names
from fastml._base.text import Coded, read_text
from fastml_kernels.runtime.arrays import Ints, frozen
from fastml_kernels.runtime.threads import parallel_map, thread_count

__all__ = [
    "Coded",
    "Column",
    "ColumnWise",
    "Columns",
    "OneHot",
    "are_measurements",
    "open_columns",
    "read_columns",
]

# Coding a text takes as long as so many multiply-adds.
TEXT_COST = 64
_FIRST = frozen([0], np.int32)  # the codes of a single row


class OneHot(NamedTuple):
    """`width` output columns. Row i has a one in `places[codes[i]]`, or nowhere if that is −1."""

    codes: Ints
    places: Ints
    width: int
    dtype: Any


Column: TypeAlias = np.ndarray | Coded | OneHot


class Columns(NamedTuple):
    """A transformer's input or output. `is_sparse` says that on its own it would be CSR.

    `columns` is a list of them, or the transpose of a matrix of numbers, which stays in one piece.
    """

    columns: Any
    names: tuple[str, ...] | None
    n_rows: int
    is_sparse: bool = False

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Columns":
        """Return the columns of a dense matrix of numbers."""
        return cls(matrix.T, None, len(matrix))

    @property
    def matrix(self) -> np.ndarray | None:
        """The matrix, if the columns are in one piece."""
        return self.columns.T if isinstance(self.columns, np.ndarray) else None

    @property
    def has_one_hot(self) -> bool:
        """Whether any columns are `OneHot`, which no transformer takes."""
        return self.matrix is None and any(isinstance(column, OneHot) for column in self.columns)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix that the columns stand for."""
        if self.matrix is not None:
            return self.n_rows, len(self.columns)
        return self.n_rows, sum(c.width if isinstance(c, OneHot) else 1 for c in self.columns)

    @property
    def ndim(self) -> int:
        """The dimensions of that matrix."""
        return 2

    @property
    def schema(self) -> Schema:
        """The number of columns, and their names."""
        return Schema(len(self.columns), self.names, {})


def are_measurements(values: np.ndarray) -> bool:
    """Return whether the first values are floats of which few are equal."""
    first = values[:FEW_ROWS].tolist()
    return len({item for item in first if type(item) is float and item == item}) > FEW_ROWS // 2


def _read_vector(values: np.ndarray) -> Column:
    if values.dtype.kind in "biufmM":
        return values
    if len(values) <= FEW_ROWS or are_measurements(values):  # nothing is gained by merging them
        return Coded(values, np.arange(len(values), dtype=np.int32))
    return read_text(values)


def _one_cell(cell: Any) -> Coded:
    return Coded(np.array([cell], object), _FIRST)


def _may_have_merged(integers: np.ndarray) -> bool:
    """Return whether a null has made floats of integers that those do not hold exactly."""
    return integers.dtype.kind == "f" and bool((np.abs(integers) >= EXACT_INTEGERS).any())


def _read_array(X: Any, j: int) -> Column:
    return _read_vector(X[:, j])


def _read_pandas(frame: Any, j: int) -> Column:
    array = frame._get_column_array(j)  # a series would cost more than all else of a served row
    if isinstance(array, np.ndarray):
        return _read_vector(array)
    dtype = array.dtype
    kind = dtype.kind
    if kind == "O" and len(array) == 1:
        if dtype.name in ("str", "string") and dtype.storage == "pyarrow":
            text = array.__arrow_array__().to_pylist()[0]  # several times as quick as pandas
            return _one_cell(dtype.na_value if text is None else text)
        if type(cell := array[0]) is str:
            return _one_cell(cell)
    if kind == "f" or (kind == "b" and array.isna().any()):  # as in scikit-learn, Float32 widens
        return array.to_numpy(np.float64, na_value=np.nan)
    if kind in "biumM" or len(array) <= FEW_ROWS:
        values = np.asarray(array)
        if not _may_have_merged(values):
            return _read_vector(values)
    return read_text(frame.iloc[:, j])


def _read_polars(frame: Any, j: int) -> Column:
    series = frame.to_series(j)
    if len(series) == 1 and type(cell := series.item()) is str:
        return _one_cell(cell)
    dtype = series.dtype
    if dtype.is_numeric() or dtype.is_temporal() or dtype.to_python() is bool:
        values = series.to_numpy()
        if dtype.is_float() or not _may_have_merged(values):
            return _read_vector(values)
    elif len(series) <= FEW_ROWS:
        return _read_vector(np.fromiter(series.to_list(), object, len(series)))
    return read_text(series)


def read_columns(X: Any, indices: Sequence[int], n_jobs: int | None = None) -> list[Column]:
    """Return some columns of a pandas frame, a polars frame or an array, each in its own type."""
    read: Callable[[Any, int], Column] = _read_polars
    if isinstance(X, np.ndarray):
        read = _read_array
    elif nw.dependencies.is_pandas_dataframe(X):
        read = _read_pandas
    if (n_rows := len(X)) <= FEW_ROWS:
        return [read(X, j) for j in indices]
    n_threads = thread_count(n_jobs, TEXT_COST * n_rows * len(indices))
    return parallel_map(partial(read, X), indices, n_threads)


def open_columns(X: Any, n_jobs: int | None = None) -> Columns:
    """Return any dense container as columns, each in its own type."""
    if isinstance(X, Columns):
        return X
    if sparse.issparse(X):
        raise TypeError("Sparse data was passed, but dense data is required. Use toarray().")
    if column_names(X) is not None and all(X.shape):
        keys = column_names(with_text_names(X)) or ()
        if len(set(keys)) == len(keys):  # `open_table` refuses the others
            names = keys if all(isinstance(key, str) for key in keys) else None
            return Columns(read_columns(X, range(len(keys)), n_jobs), names, len(X))
    table = open_table(X, "X")
    n_rows, n_features = table.whole.shape
    if table.is_numeric and table.frame is None:
        return Columns.of(table.whole)
    columns = [_read_vector(table.values(j)) for j in range(n_features)]
    return Columns(columns, table.names, n_rows)


class ColumnWise(Estimator):
    """A transformer whose `fit` also takes `Columns`, and that can answer in them."""

    @property
    def _needs_frame(self) -> bool:
        """Whether its fit hands X on to the user's own code, so that `Columns` will not do."""
        return False

    def _open(self, X: Any) -> Columns:
        """Return new data as columns, if it has the training data's."""
        if isinstance(X, Columns):  # they were chosen by name, or come from the step before
            self._require_fitted()
        else:
            self._check_names(X)
        columns = open_columns(X, getattr(self, "n_jobs", None))
        self._check_width(len(columns.columns))
        return columns

    def _check_width(self, n_features: int) -> None:
        if n_features != self.n_features_in_:
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _transform_columns(self, X: Columns) -> Columns:
        """Return what `transform` would. The caller has checked the columns' names and number.

        The result has no names.
        """
        raise NotImplementedError

    def _fit_transform_columns(self, X: Columns, y: Any) -> Columns:
        """Fit, and return what `fit_transform` would."""
        self.fit(X, y)
        return self._transform_columns(X)
