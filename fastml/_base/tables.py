"""Opening any container as a table, and telling its columns of numbers from those of categories."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastml._base.categories import EXACT_INTEGERS, is_missing, items_of
from fastml._base.encoding import encode
from fastml._base.text import is_text_series, read_text
from fastml._dask import is_dask
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.lazy import lazy

MAX_SPARSE_COLUMNS = np.iinfo(np.int32).max
# Up to so many rows, a frame is read cell by cell sooner than column by column.
FEW_ROWS = 32
_CATEGORY_DTYPES = (nw.Categorical, nw.Enum)
_TEXT_DTYPES = (nw.String, nw.Object, nw.Unknown)


def _canonical(X: Any, name: str) -> Matrix:
    if X.ndim == 2 and X.shape[1] > MAX_SPARSE_COLUMNS:
        raise ValueError(f"Sparse {name} may have at most {MAX_SPARSE_COLUMNS:,} columns.")
    if X.format in ("csr", "csc"):
        X = getattr(sparse, f"{X.format}_array")(X)  # shares the data: the check may reassign it
        X.check_format(full_check=True)
    is_ready = X.format == "csr" and X.ndim == 2 and X.dtype.kind in "biuf" and all(X.shape)
    if not is_ready:  # these checks take longer than predicting a row
        X = sparse.csr_array(check_array(X, "csr", ensure_all_finite=False, input_name=name))
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def as_numbers(values: np.ndarray, place: str) -> Floats:
    """Return a column as float64, refusing text even where it spells a number."""
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind in "mM":
        raise ValueError(f"{place} holds dates or durations. Convert them to numbers first.")
    items = values.tolist()
    for item in items:
        if isinstance(item, str | bytes):
            raise ValueError(
                f"{place} holds text, such as {item!r}: could not convert string to float. "
                "Encode it as numbers first."
            )
    try:
        return np.array([np.nan if is_missing(item) else float(item) for item in items])
    except (TypeError, OverflowError) as error:
        raise TypeError(f"{place} is not numeric: {error}") from None


def factorize(column: Any) -> tuple[list[Any], Ints]:
    """Return the distinct values of an array or a series, and each row's index among them."""
    if isinstance(column, np.ndarray):
        is_numeric = column.dtype.kind in "biufmM"
        values, indices = encode(np.ascontiguousarray(column)) if is_numeric else read_text(column)
        return items_of(values), indices
    native = column.to_native()
    if str(getattr(native, "dtype", None)) == "category":
        used, indices = encode(native.array.codes)  # pandas has numbered it
        known = _index_items(native.array.categories[used[used >= 0]])
        return [None] * (len(used) - len(known)) + known, indices
    if is_text_series(native):
        values, indices = read_text(native)
        return values.tolist(), indices
    if hasattr(native, "factorize") and native.dtype != object:
        indices, values = native.factorize()  # a missing value's place is −1
        return [*_index_items(values), None], indices
    if _is_exact_in_numpy(column):
        return factorize(column.to_numpy())
    return factorize(np.fromiter(column.to_list(), object, len(column)))


def _index_items(index: Any) -> list[Any]:
    return items_of(index.to_numpy()) if index.dtype.kind == "f" else index.tolist()


def _is_exact_in_numpy(column: Any) -> bool:
    """Return whether a series loses nothing as an array, which has no null and no time zone."""
    dtype = column.dtype
    if dtype in (nw.Int64, nw.UInt64):
        return not column.null_count()
    if dtype == nw.Datetime:
        return dtype.time_zone is None
    return dtype.is_float() or dtype == nw.Duration


@dataclass
class Table:
    """A container, taken apart only if it must be converted column by column.

    A numeric frame's `whole` is an array of one dtype, in which 64-bit ids may have merged. So
    categories are read from the `frame`, each column in its own type.
    """

    whole: Any
    names: tuple[str, ...] | None
    is_numeric: bool
    frame: Any = None
    _factors: dict[int, tuple[list[Any], Ints]] = field(default_factory=dict, init=False)

    @lazy
    def _series(self) -> list[Any]:
        """All of the frame's columns. Taking one by its number lists the names of all."""
        return list(self.frame.iter_columns())

    def column(self, j: int) -> Any:
        """Return a column in its own type: a series of a frame, or else an array."""
        return self.whole[:, j] if self.frame is None else self._series[j]

    def factors(self, j: int) -> tuple[list[Any], Ints]:
        """Return a column's distinct values, and each row's index among them."""
        if j not in self._factors:
            self._factors[j] = factorize(self.column(j))
        return self._factors[j]

    def values(self, j: int) -> np.ndarray:
        """Return a column as an array."""
        if isinstance(self.whole, np.ndarray):
            return self.whole[:, j]
        return self._series[j].to_numpy()


def with_text_names(X: Any) -> Any:
    """Return a frame whose names mix text and numbers with all of them as text, and else X."""
    if not nw.dependencies.is_pandas_like_dataframe(X):
        return X
    is_text = [isinstance(name, str) for name in X.columns.tolist()]
    return X.rename(columns=str) if any(is_text) and not all(is_text) else X


def _has_large_integers(array: np.ndarray) -> bool:
    """Return whether any value is, or may have been, an integer that float64 would round."""
    return bool((np.abs(array) >= EXACT_INTEGERS).any())


def _may_be_numeric(frame: Any, name: Any, dtype: Any) -> bool:
    if dtype.is_numeric() or dtype == nw.Boolean:
        return True
    # The unknown dtypes are pandas' sparse ones, NumPy's rarer floats, and Arrow's of nulls.
    return dtype == nw.Unknown and frame.get_column(name).null_count() < len(frame)


def column_names(X: Any) -> tuple[Any, ...] | None:
    """Return the names of a pandas or polars frame, quickly, and None for anything else."""
    if nw.dependencies.is_pandas_dataframe(X):
        names = X.columns
        if getattr(names.dtype, "storage", None) == "pyarrow":  # `tolist` takes four times as long
            return tuple(names.array.__arrow_array__().to_pylist())
        return tuple(names.tolist())
    return tuple(X.columns) if nw.dependencies.is_polars_dataframe(X) else None


def _is_numpy_number(cell: Any) -> bool:
    return isinstance(cell, np.generic) and cell.dtype.kind in "biuf"


def cells_by_column(X: Any) -> list[Sequence[Any]] | None:
    """Return the columns of a frame of a few rows as Python's values, and None for anything else.

    Taking a series out of a frame costs more than reading all of a served request.
    """
    if nw.dependencies.is_pandas_dataframe(X) and 0 < len(X) <= FEW_ROWS:
        if len(X) == 1 and hasattr(X, "_iter_column_arrays"):
            # Every public way to a row makes a series of each column, or finds their common dtype.
            cells = [column[0] for column in X._iter_column_arrays()]
            return [[cell.item() if _is_numpy_number(cell) else cell] for cell in cells]
        return X.to_numpy(object).T.tolist()
    if nw.dependencies.is_polars_dataframe(X) and 0 < len(X) <= FEW_ROWS:
        return list(zip(*X.rows(), strict=True))
    return None


def _has_plain_numbers(X: Any) -> bool:
    """Return whether this is a pandas frame of NumPy's integers and floats alone."""
    if not nw.dependencies.is_pandas_dataframe(X):
        return False
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in X.dtypes.tolist())


def open_table(X: Any, name: str) -> Table:
    """Return a container of two dimensions as a table. Messages call it `name`."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return Table(X, None, True)
    if is_dask(X):
        return open_table(X.compute(), name)
    if sparse.issparse(X):
        return Table(_canonical(X, name), None, True)
    if nw.dependencies.is_into_dataframe(X) and all(X.shape):
        frame = nw.from_native(X := with_text_names(X), eager_only=True)
        names = tuple(frame.columns) if all(isinstance(c, str) for c in frame.columns) else None
        if _has_plain_numbers(X):
            return Table(np.asarray(X), names, True, frame)
        if not all(_may_be_numeric(frame, *column) for column in frame.schema.items()):
            return Table(frame, names, False, frame)
        X = check_array(X, True, dtype=None, ensure_all_finite=False, input_name=name)
        return replace(open_table(X, name), names=names, frame=frame)
    if np.ma.is_masked(X):
        fits_floats = X.dtype.kind in "bf" or (X.dtype.kind in "iu" and not _has_large_integers(X))
        X = X.astype(np.float64 if fits_floats else object).filled(np.nan)
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name=name)
    # NumPy turns the numbers beside text into text, and the integers beside floats into floats.
    has_lost_ids = (
        isinstance(X, list | tuple) and array.dtype.kind == "f" and _has_large_integers(array)
    )
    if has_lost_ids or (array.dtype.kind in "US" and not isinstance(X, np.ndarray)):
        array = np.array(X, object)
    return Table(array, None, array.dtype.kind in "biuf")


def refuse_sparse(table: Table, name: str) -> None:
    """Raise TypeError if a table that has category columns is sparse."""
    if sparse.issparse(table.whole):
        raise TypeError(f"Sparse {name} can't hold category columns. Pass an array or a frame.")


def _holds_categories(table: Table, j: int) -> bool:
    """Return whether a column's dtype is a category's, or it holds only text and missing values.

    An array turns numbers beside text into text, so there such a column is refused as ambiguous.
    A column of objects that are all missing is text: other rows of it, as in another fold, may be.
    """
    column = table.column(j)
    is_array = isinstance(column, np.ndarray)
    if not is_array and column.dtype in _CATEGORY_DTYPES:
        return True
    may_be_text = column.dtype.kind in "OUT" if is_array else column.dtype in _TEXT_DTYPES
    if not may_be_text:
        return False
    if not isinstance(next((value for value in column if not is_missing(value)), ""), str):
        return False
    items = table.factors(j)[0]
    if not all(isinstance(item, str) or is_missing(item) for item in items):
        return False
    with suppress(ValueError):
        texts = [item for item in items if isinstance(item, str)]
        return not (is_array and np.array(texts, float).size)
    return True


def category_columns(table: Table, chosen: Any) -> Sequence[int]:
    """Return the numbers of the columns that a `categorical_features` parameter chooses."""
    n_features = table.whole.shape[1]
    if chosen is True or (isinstance(chosen, str) and chosen == "from_dtype"):
        if table.is_numeric:
            return []
        return [j for j in range(n_features) if _holds_categories(table, j)]
    if chosen is None or chosen is False or isinstance(chosen, str):
        return range(n_features) if chosen == "all" else []
    items = np.array(list(chosen), object).tolist()
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_features:
            raise ValueError(
                f"categorical_features has {len(items)} flags for {n_features} columns."
            )
        return np.flatnonzero(items).tolist()
    indices = {
        key: j for keys in (range(n_features), table.names or ()) for j, key in enumerate(keys)
    }
    for item in items:
        if not isinstance(item, str | Integral) or item not in indices:
            raise ValueError(f"categorical_features names {item!r}, which is not a column of X.")
    return sorted({indices[item] for item in items})
