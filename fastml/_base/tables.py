"""Opening any container as a table, and telling its columns of numbers from those of categories."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastml._base.dask_input import is_dask
from fastml._base.encoding import encode
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix

MOST_SPARSE_COLUMNS = np.iinfo(np.int32).max
_CATEGORY_DTYPES = (nw.Categorical, nw.Enum)


def _canonical(X: Any, name: str) -> Matrix:
    if X.ndim == 2 and X.shape[1] > MOST_SPARSE_COLUMNS:
        raise ValueError(f"Sparse {name} may have at most {MOST_SPARSE_COLUMNS:,} columns.")
    if X.format in ("csr", "csc"):
        X = getattr(sparse, f"{X.format}_array")(X)  # shares the data: the check may reassign it
        X.check_format(full_check=True)
    X = sparse.csr_array(check_array(X, "csr", ensure_all_finite=False, input_name=name))
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def is_missing(value: Any) -> Any:
    """Return whether a value is None, NaN or pandas' NA."""
    if isinstance(value, str):
        return False
    # pandas' NA is not unequal to itself: the comparison gives NA again.
    return value is None or type(value).__name__ == "NAType" or np.all(value != value)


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


class Table(NamedTuple):
    """A container, taken apart only if it must be converted column by column."""

    whole: Any
    names: tuple[str, ...] | None
    is_numeric: bool
    known_factors: dict[int, tuple[list[Any], Ints]]

    def factors(self, j: int) -> tuple[list[Any], Ints]:
        """Return a column's distinct values, and each row's place among them."""
        if j not in self.known_factors:
            is_array = isinstance(self.whole, np.ndarray)
            native: Any = None if is_array else self.whole[:, j].to_native()
            if str(getattr(native, "dtype", None)) == "category":  # pandas has numbered it
                used, places = encode(native.array.codes)
                known = native.array.categories[used[used >= 0]]
                distinct = [None] * (len(used) - len(known)) + known.tolist()
            elif hasattr(native, "factorize"):
                places, values = native.factorize()  # a gap's place is −1
                distinct = [*values.tolist(), None]
            elif is_array and self.whole.dtype.kind in "biuf":
                values, places = encode(np.ascontiguousarray(self.whole[:, j]))
                distinct = values.tolist()
            else:
                items = self.values(j).tolist() if is_array else self.whole[:, j].to_list()
                numbers = {item: place for place, item in enumerate(dict.fromkeys(items))}
                distinct = list(numbers)
                places = np.fromiter(map(numbers.get, items), int, len(items))
            self.known_factors[j] = distinct, places
        return self.known_factors[j]

    def values(self, j: int) -> np.ndarray:
        """Return a column as an array."""
        if isinstance(self.whole, np.ndarray):
            return self.whole[:, j]
        return self.whole[:, j].to_numpy()


def open_table(X: Any, name: str) -> Table:
    """Return a container of two dimensions as a table. Messages call it `name`."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return Table(X, None, True, {})
    if is_dask(X):
        return open_table(X.compute(), name)
    if sparse.issparse(X):
        return Table(_canonical(X, name), None, True, {})
    if nw.dependencies.is_into_dataframe(X) and all(X.shape):
        frame = nw.from_native(X, eager_only=True)
        names = tuple(frame.columns) if all(isinstance(c, str) for c in frame.columns) else None
        dtypes = frame.schema.dtypes()
        if not all(d.is_numeric() or d in (nw.Boolean, nw.Unknown) for d in dtypes):
            return Table(frame, names, False, {})
        X = check_array(X, True, dtype=None, ensure_all_finite=False, input_name=name)
        return open_table(X, name)._replace(names=names)
    if np.ma.is_masked(X):
        X = X.astype(np.float64).filled(np.nan)
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name=name)
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.array(X, object)  # NumPy has turned the numbers beside the text into text too
    return Table(array, None, array.dtype.kind in "biuf", {})


def refuse_sparse(table: Table, name: str) -> None:
    """Raise TypeError if a table that has category columns is sparse."""
    if sparse.issparse(table.whole):
        raise TypeError(f"Sparse {name} can't hold category columns. Pass an array or a frame.")


def _holds_categories(table: Table, j: int) -> bool:
    """Return whether a column's dtype is a category's, or it holds only text and gaps.

    An array turns numbers beside text into text, so there such a column is refused as ambiguous.
    """
    is_array = isinstance(table.whole, np.ndarray)
    dtype = table.whole[:, j].dtype
    if not is_array and dtype in _CATEGORY_DTYPES:
        return True
    may_be_text = dtype.kind in "OU" if is_array else dtype in (nw.String, nw.Object)
    if not may_be_text:
        return False
    values = table.whole[:, j]
    if not isinstance(next((value for value in values if not is_missing(value)), None), str):
        return False
    items = table.factors(j)[0]
    texts = [item for item in items if isinstance(item, str)]
    if not texts or not all(isinstance(item, str) or is_missing(item) for item in items):
        return False
    with suppress(ValueError):
        return not (is_array and np.array(texts, float).size)
    return True


def category_columns(table: Table, chosen: Any) -> Sequence[int]:
    """Return the numbers of the columns that a `categorical_features` parameter chooses."""
    n_columns = table.whole.shape[1]
    if chosen is True or (isinstance(chosen, str) and chosen == "from_dtype"):
        return [
            j for j in range(0 if table.is_numeric else n_columns) if _holds_categories(table, j)
        ]
    if chosen is None or chosen is False or isinstance(chosen, str):
        return range(n_columns if chosen == "all" else 0)
    items = np.array(list(chosen), object).tolist()
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise ValueError(
                f"categorical_features has {len(items)} flags for {n_columns} columns."
            )
        return np.flatnonzero(items).tolist()
    places = {
        key: j for keys in (range(n_columns), table.names or ()) for j, key in enumerate(keys)
    }
    for item in items:
        if not isinstance(item, str | Integral) or item not in places:
            raise ValueError(f"categorical_features names {item!r}, which is not a column of X.")
    return sorted({places[item] for item in items})
