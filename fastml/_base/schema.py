"""The schema: what a model knows of its columns, and how any container becomes one matrix.

The matrix is a numeric array, in whatever dtype and order it came, or a canonical CSR array.
A category column holds codes. They are positions in the schema's own sorted values, so they don't
depend on how a frame happens to code them.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils import check_array

from fastml_kernels.runtime.arrays import Floats, Matrix

MISSING, UNSEEN = np.nan, -1
MOST_SPARSE_COLUMNS = np.iinfo(np.int32).max
_TEXT = (nw.String, nw.Categorical, nw.Enum, nw.Object)


class Schema(NamedTuple):
    """Columns are numeric unless `categories` holds their values."""

    n_columns: int
    names: tuple[str, ...] | None
    categories: dict[int, list[Any]]

    def column(self, j: int) -> str:
        """Return the words for a column in a message."""
        return f"column {self.names[j]!r}" if self.names else f"column {j}"

    def to_json(self) -> dict[str, Any]:
        """Return the schema as JSON values."""
        names = self.names and list(self.names)
        categories = [[j, values] for j, values in self.categories.items()]
        return {"n_columns": self.n_columns, "names": names, "categories": categories}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Schema":
        """Return the schema that `to_json` described."""
        n_columns, names = int(value["n_columns"]), value["names"]
        categories = {int(j): list(values) for j, values in value["categories"]}
        if (names and len(names) != n_columns) or not all(0 <= j < n_columns for j in categories):
            raise ValueError(f"The schema does not describe {n_columns} columns.")
        return cls(n_columns, tuple(names) if names else None, categories)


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


def _is_missing(value: Any) -> Any:
    # pandas' NA is not unequal to itself: the comparison gives NA again.
    return value is None or type(value).__name__ == "NAType" or np.all(value != value)


def _numbers(values: np.ndarray, place: str) -> Floats:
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
        return np.array([np.nan if _is_missing(item) else float(item) for item in items])
    except (TypeError, OverflowError) as error:
        raise TypeError(f"{place} is not numeric: {error}") from None


def _distinct(values: np.ndarray) -> list[Any]:
    """Return the values that occur: numbers in order, then text in order."""
    present = {v.item() if isinstance(v, np.generic) else v for v in set(values.tolist())}
    return sorted((v for v in present if not _is_missing(v)), key=lambda v: (isinstance(v, str), v))


def _codes(values: np.ndarray, categories: list[Any]) -> Floats:
    items = values.tolist()
    codes: dict[Any, float] = {v: MISSING if _is_missing(v) else UNSEEN for v in set(items)}
    codes.update((value, code) for code, value in enumerate(categories))
    return np.fromiter(map(codes.__getitem__, items), np.float64, len(items))


class _Table(NamedTuple):
    """A container, taken apart only if it must be converted column by column."""

    whole: Any
    names: tuple[str, ...] | None
    text: list[int]  # the columns whose dtype says that they hold categories
    is_numeric: bool

    def values(self, j: int) -> np.ndarray:
        if isinstance(self.whole, np.ndarray):
            return self.whole[:, j]
        return self.whole[:, j].to_numpy()


def _open(X: Any, name: str) -> _Table:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return _Table(X, None, [], True)
    if sparse.issparse(X):
        return _Table(_canonical(X, name), None, [], True)
    if nw.dependencies.is_into_dataframe(X) and all(X.shape):
        frame = nw.from_native(X, eager_only=True)
        names = tuple(frame.columns) if all(isinstance(c, str) for c in frame.columns) else None
        dtypes = frame.schema.dtypes()
        if not all(d.is_numeric() or d in (nw.Boolean, nw.Unknown) for d in dtypes):
            return _Table(frame, names, [j for j, d in enumerate(dtypes) if d in _TEXT], False)
        X = check_array(X, True, dtype=None, ensure_all_finite=False, input_name=name)
        return _open(X, name)._replace(names=names)
    if np.ma.is_masked(X):
        X = X.astype(np.float64).filled(np.nan)
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name=name)
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.array(X, object)  # NumPy has turned the numbers beside the text into text too
    return _Table(array, None, [], array.dtype.kind in "biuf")


def _matrix(table: _Table, schema: Schema, name: str) -> Matrix:
    if table.is_numeric and not schema.categories:
        return table.whole
    if sparse.issparse(table.whole):
        raise TypeError(f"Sparse {name} can't hold category columns. Pass an array or a frame.")
    matrix = np.empty(table.whole.shape, order="F")
    for j in range(matrix.shape[1]):
        if j in schema.categories:
            matrix[:, j] = _codes(table.values(j), schema.categories[j])
        else:
            matrix[:, j] = _numbers(table.values(j), f"In {name}, {schema.column(j)}")
    return matrix


def learn(
    X: Any, categorical: Collection[int] | bool = False, name: str = "X"
) -> tuple[Matrix, Schema]:
    """Return the data as a matrix, and its schema.

    `categorical` lists the category columns. True takes a frame's text and category dtypes.
    """
    table = _open(X, name)
    columns: Sequence[int] = table.text if categorical is True else sorted(categorical or ())
    categories = {j: _distinct(table.values(j)) for j in columns}
    schema = Schema(table.whole.shape[1], table.names, categories)
    return _matrix(table, schema, name), schema


def conform(X: Any, schema: Schema, owner: str) -> Matrix:
    """Return the data as a matrix of the schema's columns."""
    table = _open(X, "X")
    if table.whole.shape[1] != schema.n_columns:
        raise ValueError(
            f"X has {table.whole.shape[1]} features, "
            f"but {owner} is expecting {schema.n_columns} features as input."
        )
    return _matrix(table, schema, "X")


def for_users(X: Matrix) -> Matrix:
    """Return a sparse result as the kind of CSR that scikit-learn is set to give. Arrays pass."""
    if not sparse.issparse(X):
        return X
    return (
        sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    )(X)
