"""Reading and replacing a column of a table, in the container and the dtype that it came in.

An estimator may be a pipeline that selects columns by name or by dtype, so nothing is converted.
A *column* is a series of pandas, a series of narwhals for any other frame, or else an array.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastml._base.tables import open_table
from fastml_kernels.runtime.arrays import Ints


def as_table(X: Any) -> Any:
    """Return a frame as it is, a sparse matrix as CSR, and anything else as an array."""
    if sparse.issparse(X):
        return X.tocsr()
    if nw.dependencies.is_into_dataframe(X) and all(X.shape):
        return X
    return open_table(X, "X").whole


def names_of(X: Any) -> list[Any] | None:
    """Return the names of a frame's columns, and None for any other table."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return None
    if nw.dependencies.is_pandas_like_dataframe(X):
        return X.columns.tolist()
    return nw.from_native(X, eager_only=True).columns


def column_of(X: Any, j: int) -> Any:
    """Return a column of a table."""
    if isinstance(X, np.ndarray):
        return X[:, j]
    if sparse.issparse(X):
        return X[:, [j]].toarray()[:, 0]
    if nw.dependencies.is_pandas_like_dataframe(X):
        return X.iloc[:, j]
    return nw.from_native(X, eager_only=True)[:, j]


def take(column: Any, rows: Ints) -> Any:
    """Return a column of these rows' values."""
    return column[rows] if isinstance(column, np.ndarray | nw.Series) else column.iloc[rows]


def has_category_dtype(column: Any) -> bool:
    """Return whether a column's dtype lists the values that it may hold."""
    if isinstance(column, nw.Series):
        return column.dtype in (nw.Categorical, nw.Enum)
    return str(column.dtype) == "category"


def column_like(column: Any, values: np.ndarray) -> Any:
    """Return new values as a column. It has the given one's dtype if that can hold them."""
    dtype = np.asarray(column).dtype
    if dtype.kind in "iuf" and values.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            converted = values.astype(dtype)
        if dtype.kind == "f" or np.array_equal(converted, values):
            values = converted
    if isinstance(column, np.ndarray):
        return values
    if isinstance(column, nw.Series):
        items = values.tolist() if values.dtype == object else values
        return nw.new_series(column.name, items, backend=column.implementation)
    series = type(column)(values)
    if has_category_dtype(column) and series.dropna().isin(column.cat.categories).all():
        return series.astype(column.dtype)
    return series


def editable(X: Any) -> Any:
    """Return a table that `with_column` may be given in place of X."""
    return X.copy(order="K") if isinstance(X, np.ndarray) else X


def with_column(X: Any, j: int, column: Any) -> Any:
    """Return an `editable` table with one column replaced. An array is changed in place."""
    if isinstance(X, np.ndarray):
        X = X.astype(np.result_type(X, column), copy=False)
        X[:, j] = column
        return X
    if sparse.issparse(X):
        return sparse.hstack([X[:, :j], type(X)(column[:, None]), X[:, j + 1 :]], "csr")
    if nw.dependencies.is_pandas_like_dataframe(X):
        X = X.copy(deep=False)
        X.isetitem(j, column.set_axis(X.index))
        return X
    return nw.from_native(X, eager_only=True).with_columns(column).to_native()
