"""The schema: what a model knows of its columns, and how any container becomes one matrix.

The matrix is a numeric array, in whatever dtype and order it came, or a canonical CSR array.
A category column holds codes. They are positions in the schema's own sorted values, so they don't
depend on how a frame happens to code them.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils import check_array

from fastml._base.dask_input import is_dask
from fastml._base.encoding import encode
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.spread import Spread

MISSING, UNSEEN = np.nan, -1
MOST_SPARSE_COLUMNS = np.iinfo(np.int32).max
_CATEGORY_DTYPES = (nw.Categorical, nw.Enum)


class Schema(NamedTuple):
    """Columns are numeric unless `categories` holds their values."""

    n_columns: int
    names: tuple[str, ...] | None
    categories: dict[int, list[Any]]

    def column(self, j: int | np.integer) -> str:
        """Return the words for a column in a message."""
        return f"column {self.names[j]!r}" if self.names else f"column {j}"

    @property
    def n_categories(self) -> dict[int, int]:
        """The number of values of each category column."""
        return {j: len(values) for j, values in self.categories.items()}

    @property
    def keys(self) -> Sequence[Any]:
        """The columns' names, or else their numbers."""
        return self.names or range(self.n_columns)

    @property
    def named_categories(self) -> dict[Any, list[Any]]:
        """Each category column's values, by its key."""
        return {self.keys[j]: list(values) for j, values in self.categories.items()}

    def subset(self, columns: Sequence[int]) -> "Schema":
        """Return the schema of these columns alone. Repeated columns have no names."""
        is_named = self.names and len(set(columns)) == len(columns)
        names = tuple(self.names[j] for j in columns) if self.names and is_named else None
        pairs = ((place, self.categories.get(j)) for place, j in enumerate(columns))
        return Schema(len(columns), names, {p: values for p, values in pairs if values is not None})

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
    if isinstance(value, str):
        return False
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


def _sorted_categories(distinct: list[Any]) -> list[Any]:
    """Return the values that are not missing: numbers in order, then text in order."""
    present = {v.item() if isinstance(v, np.generic) else v for v in distinct}
    return sorted((v for v in present if not _is_missing(v)), key=lambda v: (isinstance(v, str), v))


def _codes(distinct: list[Any], categories: list[Any], place: str) -> Floats:
    codes = {value: code for code, value in enumerate(categories)}
    given = {isinstance(value, str) for value in distinct if not _is_missing(value)}
    if given and categories and not given & {isinstance(categories[i], str) for i in (0, -1)}:
        raise ValueError(
            f"{place} holds {'text' if True in given else 'numbers'}, "
            f"but its categories are such as {categories[0]!r}."
        )
    return np.array([MISSING if _is_missing(v) else codes.get(v, UNSEEN) for v in distinct], float)


class _Table(NamedTuple):
    """A container, taken apart only if it must be converted column by column."""

    whole: Any
    names: tuple[str, ...] | None
    is_numeric: bool
    known_factors: dict[int, tuple[list[Any], Ints]]

    def factors(self, j: int) -> tuple[list[Any], Ints]:
        """Return a column's distinct values, and each row's place among them."""
        if j not in self.known_factors:
            native = None if isinstance(self.whole, np.ndarray) else self.whole[:, j].to_native()
            if native is not None and hasattr(native, "factorize"):
                places, values = native.factorize()  # a gap's place is −1
                distinct = [*values.tolist(), None]
            elif native is None and self.whole.dtype.kind in "biuf":
                values, places = encode(np.ascontiguousarray(self.whole[:, j]))
                distinct = values.tolist()
            else:
                items = self.values(j).tolist() if native is None else self.whole[:, j].to_list()
                numbers = {item: place for place, item in enumerate(dict.fromkeys(items))}
                distinct, places = (
                    list(numbers),
                    np.fromiter(map(numbers.get, items), int, len(items)),
                )
            self.known_factors[j] = distinct, places
        return self.known_factors[j]

    def values(self, j: int) -> np.ndarray:
        if isinstance(self.whole, np.ndarray):
            return self.whole[:, j]
        return self.whole[:, j].to_numpy()


def _open(X: Any, name: str) -> _Table:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return _Table(X, None, True, {})
    if is_dask(X):
        return _open(X.compute(), name)
    if sparse.issparse(X):
        return _Table(_canonical(X, name), None, True, {})
    if nw.dependencies.is_into_dataframe(X) and all(X.shape):
        frame = nw.from_native(X, eager_only=True)
        names = tuple(frame.columns) if all(isinstance(c, str) for c in frame.columns) else None
        dtypes = frame.schema.dtypes()
        if not all(d.is_numeric() or d in (nw.Boolean, nw.Unknown) for d in dtypes):
            return _Table(frame, names, False, {})
        X = check_array(X, True, dtype=None, ensure_all_finite=False, input_name=name)
        return _open(X, name)._replace(names=names)
    if np.ma.is_masked(X):
        X = X.astype(np.float64).filled(np.nan)
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name=name)
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.array(X, object)  # NumPy has turned the numbers beside the text into text too
    return _Table(array, None, array.dtype.kind in "biuf", {})


def _matrix(table: _Table, schema: Schema, name: str) -> Matrix:
    if table.is_numeric and not schema.categories:
        return table.whole
    _refuse_sparse(table, name)
    matrix = np.empty(table.whole.shape, order="F")
    for j in range(matrix.shape[1]):
        place = f"In {name}, {schema.column(j)}"
        if j in schema.categories:
            distinct, places = table.factors(j)
            matrix[:, j] = _codes(distinct, schema.categories[j], place)[places]
        else:
            matrix[:, j] = _numbers(table.values(j), place)
    return matrix


def _refuse_sparse(table: _Table, name: str) -> None:
    if sparse.issparse(table.whole):
        raise TypeError(f"Sparse {name} can't hold category columns. Pass an array or a frame.")


def _holds_categories(table: _Table, j: int) -> bool:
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
    if not isinstance(next((value for value in values if not _is_missing(value)), None), str):
        return False
    items = table.factors(j)[0]
    texts = [item for item in items if isinstance(item, str)]
    if not texts or not all(isinstance(item, str) or _is_missing(item) for item in items):
        return False
    with suppress(ValueError):
        return not (is_array and np.array(texts, float).size)
    return True


def _category_columns(table: _Table, chosen: Any) -> Sequence[int]:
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


def learn(X: Any, categorical: Any = False, name: str = "X") -> tuple[Matrix, Schema]:
    """Return the data as a matrix, and its schema.

    `categorical` gives the category columns by number, name or flags, or is "all". True and
    "from_dtype" take those of a category dtype or of text.
    """
    if isinstance(X, Spread):
        first, *_ = schemas = X.each(lambda part: learn(part, categorical)[1])
        values = {
            j: [v for own in schemas for v in own.categories.get(j, ())]
            for own in schemas
            for j in own.categories
        }
        schema = first._replace(
            categories={j: _sorted_categories(values[j]) for j in sorted(values)}
        )
        return conform(X, schema, ""), schema
    table = _open(X, name)
    if columns := _category_columns(table, categorical):
        _refuse_sparse(table, name)
    categories = {j: _sorted_categories(table.factors(j)[0]) for j in columns}
    schema = Schema(table.whole.shape[1], table.names, categories)
    return _matrix(table, schema, name), schema


def _open_like(X: Any, schema: Schema, owner: str) -> _Table:
    table = _open(X, "X")
    if table.whole.shape[1] != schema.n_columns:
        raise ValueError(
            f"X has {table.whole.shape[1]} features, "
            f"but {owner} is expecting {schema.n_columns} features as input."
        )
    return table


def conform(X: Any, schema: Schema, owner: str) -> Matrix:
    """Return the data as a matrix of the schema's columns."""
    if isinstance(X, Spread):
        is_ready = (
            X.dtype.kind in "biuf" and not schema.categories and X.shape[1] == schema.n_columns
        )
        return (
            X
            if is_ready
            else X.mapped(lambda part: np.ascontiguousarray(conform(part, schema, owner)))
        )
    return _matrix(_open_like(X, schema, owner), schema, "X")


def factorized(X: Any) -> dict[Any, tuple[list[Any], Ints]]:
    """Return each column's sorted values, and each row's place among them, or −1 at a gap.

    X may also map names to columns. Other than text names are kept.
    """
    if isinstance(X, Mapping):
        found = {name: factorized(_one_column(column))[0] for name, column in X.items()}
        if len({len(places) for _, places in found.values()}) != 1:
            raise ValueError("X needs at least one column, and all of the same length.")
        return found
    if nw.dependencies.is_into_dataframe(X) and all(X.shape):  # each column keeps its dtype
        frame = nw.from_native(X, eager_only=True)
        table, names = _Table(frame, None, False, {}), frame.columns
    else:
        _refuse_sparse(table := _open(X, "X"), "X")
        names = list(range(table.whole.shape[1]))

    def column(j: int) -> tuple[list[Any], Ints]:
        distinct, places = table.factors(j)
        codes = _codes(distinct, values := _sorted_categories(distinct), "")
        return values, np.nan_to_num(codes, nan=-1).astype(np.int32)[places]

    return {name: column(j) for j, name in enumerate(names)}


def _one_column(values: Any) -> np.ndarray:
    return (values if isinstance(values, np.ndarray) else np.array(list(values), object))[:, None]


def widened(X: Any, schema: Schema, owner: str) -> tuple[Matrix, Schema]:
    """Like `conform`, but new categories join the schema."""
    table, categories = _open_like(X, schema, owner), {}
    for j, known in schema.categories.items():
        _refuse_sparse(table, "X")
        _codes(distinct := table.factors(j)[0], known, f"In X, {schema.column(j)}")
        categories[j] = _sorted_categories([*known, *distinct])
    schema = schema._replace(categories=categories)
    return _matrix(table, schema, "X"), schema


def decoded(matrix: Matrix, schema: Schema) -> Any:
    """Return a dense matrix with its categories' values in place of their codes."""
    if not schema.categories:
        return matrix
    table = matrix.astype(object)
    for j, values in schema.categories.items():
        table[:, j] = np.array([*values, None], object)[
            np.nan_to_num(matrix[:, j], nan=-1).astype(int)
        ]
    return table


def unconverted(X: Any, schema: Schema | None = None, owner: str = "") -> tuple[Any, Schema]:
    """Return a frame, CSR or CSC as it is, and anything else as a matrix, for others to read."""
    table = _open(X, "X") if schema is None else _open_like(X, schema, owner)
    whole = X if nw.dependencies.is_into_dataframe(X) else table.whole
    if sparse.issparse(X):
        whole = X if X.format == "csc" else X.tocsr()
    return whole, Schema(table.whole.shape[1], table.names, {})


def for_users(X: Matrix) -> Matrix:
    """Return a sparse result as the kind of CSR that scikit-learn is set to give. Arrays pass."""
    if not sparse.issparse(X):
        return X
    return (
        sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    )(X)
