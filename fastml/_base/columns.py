"""Opened columns: what transformers hand to each other inside a `ColumnTransformer`.

A column is a vector, or a `Coded` one. Filling in or encoding text changes only its small table of
values, so no row is touched until `assemble` writes the one output. No transformer writes into a
column that it was given.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastml._base.estimator import Estimator
from fastml._base.schema import Schema
from fastml._base.tables import column_names, open_table, with_text_names
from fastml._base.text import Coded, read_text
from fastml_kernels.runtime.arrays import Ints

__all__ = ["Coded", "Column", "ColumnWise", "Columns", "OneHot", "open_columns"]


class OneHot(NamedTuple):
    """`width` output columns. Row i has a one in `places[codes[i]]`, or nowhere if that is −1."""

    codes: Ints
    places: Ints
    width: int
    dtype: Any


Column: TypeAlias = np.ndarray | Coded | OneHot


class Columns(NamedTuple):
    """A transformer's input or output. `is_sparse` says that on its own it would be CSR."""

    columns: Sequence[Any]
    names: tuple[str, ...] | None
    n_rows: int
    is_sparse: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix that the columns stand for."""
        return self.n_rows, sum(c.width if isinstance(c, OneHot) else 1 for c in self.columns)

    @property
    def schema(self) -> Schema:
        """The number of columns, and their names."""
        return Schema(len(self.columns), self.names, {})


def _read(column: Any) -> Column:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        return np.asarray(column)
    return read_text(column)


def open_columns(X: Any) -> Columns:
    """Return any dense container as columns, each in its own type."""
    if isinstance(X, Columns):
        return X
    if sparse.issparse(X):
        raise TypeError("Sparse data was passed for X, but dense data is required. Use toarray().")
    if column_names(X) is not None and all(X.shape):
        frame = nw.from_native(with_text_names(X), eager_only=True)
        names = tuple(frame.columns) if all(isinstance(c, str) for c in frame.columns) else None
        return Columns([_read(c.to_native()) for c in frame.iter_columns()], names, len(X))
    table = open_table(X, "X")
    n_rows, n_features = table.whole.shape
    return Columns([_read(table.values(j)) for j in range(n_features)], table.names, n_rows)


class ColumnWise(Estimator):
    """A transformer whose `fit` also takes `Columns`, and that can answer in them."""

    def _open(self, X: Any) -> Columns:
        """Return new data as columns, if it has the training data's."""
        self._check_names(X)
        columns = open_columns(X)
        if len(columns.columns) != self.n_features_in_:
            raise ValueError(
                f"X has {len(columns.columns)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return columns

    def _transform_columns(self, X: Columns) -> Columns:
        """Return what `transform` would. The caller has checked the columns' names and number."""
        raise NotImplementedError

    def _fit_transform_columns(self, X: Columns, y: Any) -> Columns:
        """Fit, and return what `fit_transform` would."""
        self.fit(X, y)
        return self._transform_columns(X)
