"""The schema: what a model knows of its columns, and how any container becomes one matrix.

The matrix is a numeric array, in whatever dtype and order it came, or a canonical CSR array.
A category column holds codes. They are positions in the schema's own sorted values, so they don't
depend on how a frame happens to code them.
"""

import struct
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import get_config

from fastml._base.categories import UNSEEN, category_codes, codes_of_known_text, sorted_categories
from fastml._base.tables import (
    Table,
    as_numbers,
    category_columns,
    cells_by_column,
    factorize,
    open_table,
    refuse_sparse,
)
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.threads import spans

# So many objects stay in cache between being listed and being read.
CACHED_OBJECTS = 2**12


class Schema(NamedTuple):
    """Columns are numeric unless `categories` holds their values."""

    n_features: int
    names: tuple[str, ...] | None
    categories: dict[int, list[Any]]

    def column(self, j: int | np.integer) -> str:
        """Return how a message names a column."""
        return f"column {self.names[j]!r}" if self.names else f"column {j}"

    @property
    def n_categories(self) -> dict[int, int]:
        """The number of values of each category column."""
        return {j: len(values) for j, values in self.categories.items()}

    @property
    def keys(self) -> Sequence[Any]:
        """The columns' names, or else their numbers."""
        return self.names or range(self.n_features)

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
        return {"n_columns": self.n_features, "names": names, "categories": categories}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Schema":
        """Return the schema that `to_json` described."""
        n_features, names = int(value["n_columns"]), value["names"]
        categories = {int(j): list(values) for j, values in value["categories"]}
        if (names and len(names) != n_features) or not all(0 <= j < n_features for j in categories):
            raise ValueError(f"The schema does not describe {n_features} columns.")
        return cls(n_features, tuple(names) if names else None, categories)


def _floats_of_objects(objects: np.ndarray) -> Floats | None:
    """Return a vector or a matrix of objects as float64, or None unless all are numbers."""
    out = np.empty(objects.shape)
    for rows in spans(len(objects), CACHED_OBJECTS / objects[:1].size):
        items = objects[rows].ravel().tolist()
        try:  # unlike NumPy, it parses no text
            struct.pack_into(f"{len(items)}d", out[rows].data, 0, *items)
        except struct.error:
            return None
    return out


def numeric_column(values: np.ndarray, place: str) -> np.ndarray:
    """Return what `as_numbers` would, but ten times as soon for objects that are all numbers."""
    if values.dtype == object and (floats := _floats_of_objects(values)) is not None:
        return floats
    return as_numbers(values, place)


def _matrix(table: Table, schema: Schema, name: str) -> Matrix:
    if table.is_numeric and not schema.categories:
        return table.whole
    refuse_sparse(table, name)
    may_be_numbers = table.frame is None and table.whole.dtype == object and not schema.categories
    if may_be_numbers and (floats := _floats_of_objects(table.whole)) is not None:
        return floats
    matrix = np.empty(table.whole.shape, order="F")
    for j in range(matrix.shape[1]):
        place = f"In {name}, {schema.column(j)}"
        if j in schema.categories:
            distinct, indices = table.factors(j)
            codes = category_codes(distinct, schema.categories[j], place)
            # The mode "raise" would write a copy first.
            np.take(codes, indices, out=matrix[:, j], mode="wrap")
        else:
            matrix[:, j] = numeric_column(table.values(j), place)
    return matrix


def _matrix_of_cells(columns: Sequence[Sequence[Any]], schema: Schema) -> Matrix | None:
    """Return what `_matrix` would, or None unless all cells are plain numbers, text or missing."""
    encoded: list[Any] = []
    for j, cells in enumerate(columns):
        is_category = j in schema.categories
        if is_category and (codes := codes_of_known_text(cells, schema.categories[j])):
            encoded.append(codes)
            continue
        # As Python's, a float no longer says whether it was a float32, which categories must know.
        plain = (str, int, bool) if is_category else (float, int, bool)
        if not all(type(cell) in plain or _is_plain_missing(cell) for cell in cells):
            return None
        if is_category:
            encoded.append(category_codes(cells, schema.categories[j], f"In X, {schema.column(j)}"))
        else:
            encoded.append(cells)
    try:
        return np.array(encoded, np.float64).T
    except OverflowError:  # `_matrix` names the column
        return None


def _is_plain_missing(cell: Any) -> bool:
    return cell is None or (type(cell) is float and cell != cell)


def _merged(parts: Sequence[Schema]) -> Schema:
    """Return the schema of rows that lie in parts. An empty column follows the other parts'."""
    categories = {}
    for j in sorted({j for part in parts for j in part.categories}):
        values = [value for part in parts for value in part.categories.get(j, ())]
        if values or all(j in part.categories for part in parts):
            categories[j] = sorted_categories(values)
    return parts[0]._replace(categories=categories)


def learn(X: Any, categorical: Any = False, name: str = "X") -> tuple[Matrix, Schema]:
    """Return the data as a matrix, and its schema.

    `categorical` gives the category columns by number, name or flags, or is "all". True and
    "from_dtype" take those of a category dtype or of text.
    """
    if isinstance(X, DistributedArray):
        schema = _merged(X.each(lambda part: learn(part, categorical)[1]))
        return conform(X, schema, ""), schema
    table = open_table(X, name)
    if columns := category_columns(table, categorical):
        refuse_sparse(table, name)
    categories = {j: sorted_categories(table.factors(j)[0]) for j in columns}
    schema = Schema(table.whole.shape[1], table.names, categories)
    return _matrix(table, schema, name), schema


def _open_like(X: Any, schema: Schema, owner: str) -> Table:
    table = open_table(X, "X")
    if table.whole.shape[1] != schema.n_features:
        raise ValueError(
            f"X has {table.whole.shape[1]} features, "
            f"but {owner} is expecting {schema.n_features} features as input."
        )
    return table


def conform(X: Any, schema: Schema, owner: str) -> Matrix:
    """Return the data as a matrix of the schema's columns."""
    if isinstance(X, DistributedArray):
        is_ready = (
            X.dtype.kind in "biuf" and not schema.categories and X.shape[1] == schema.n_features
        )
        if is_ready:
            return X
        return X.mapped(lambda part: np.ascontiguousarray(conform(part, schema, owner)))
    columns = cells_by_column(X) if schema.categories else None
    if columns is not None and len(columns) == schema.n_features:
        matrix = _matrix_of_cells(columns, schema)
        if matrix is not None:
            return matrix
    return _matrix(_open_like(X, schema, owner), schema, "X")


def factorized(X: Any) -> dict[Any, tuple[list[Any], Ints]]:
    """Return each column's sorted values, and each row's index among them, or −1 if missing.

    X may also map names to columns. Other than text names are kept.
    """
    if isinstance(X, Mapping):
        found = {name: factorized(_one_column(column))[0] for name, column in X.items()}
        if len({len(indices) for _, indices in found.values()}) != 1:
            raise ValueError("X needs at least one column, and all of the same length.")
        return found
    if nw.dependencies.is_into_dataframe(X) and all(X.shape):  # each column keeps its dtype
        frame = nw.from_native(X, eager_only=True)
        table, names = Table(frame, None, False, frame), frame.columns
    else:
        refuse_sparse(table := open_table(X, "X"), "X")
        names = list(range(table.whole.shape[1]))

    def column(j: int) -> tuple[list[Any], Ints]:
        distinct, indices = factorize(table.column(j))  # each is needed once, so none is kept
        codes = category_codes(distinct, values := sorted_categories(distinct), "")
        return values, np.nan_to_num(codes, nan=-1).astype(np.int32)[indices]

    return {name: column(j) for j, name in enumerate(names)}


def _one_column(values: Any) -> np.ndarray:
    return (values if isinstance(values, np.ndarray) else np.array(list(values), object))[:, None]


def widened(X: Any, schema: Schema, owner: str) -> tuple[Matrix, Schema]:
    """Like `conform`, but new categories join the schema."""
    if isinstance(X, DistributedArray):
        wider = schema
        if schema.categories:
            wider = _merged(X.each(lambda part: widened(part, schema, owner)[1]))
        return conform(X, wider, owner), wider
    table, categories = _open_like(X, schema, owner), {}
    for j, known in schema.categories.items():
        refuse_sparse(table, "X")
        distinct, place = table.factors(j)[0], f"In X, {schema.column(j)}"
        is_new = category_codes(distinct, known, place) == UNSEEN
        new = sorted_categories(compress(distinct, is_new))
        if not known and any(isinstance(value, float) and not value.is_integer() for value in new):
            raise ValueError(
                f"{place} holds fractions, but it was empty in the first fit, and taken for "
                "categories. Give it a numeric dtype there."
            )
        categories[j] = sorted_categories([*known, *new])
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
    table = open_table(X, "X") if schema is None else _open_like(X, schema, owner)
    whole = X if nw.dependencies.is_into_dataframe(X) else table.whole
    if sparse.issparse(X):
        whole = X if X.format == "csc" else X.tocsr()
    return whole, Schema(table.whole.shape[1], table.names, {})


def csr_class() -> Any:
    """Return the kind of CSR that scikit-learn is set to give."""
    return sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix


def for_users(X: Matrix) -> Matrix:
    """Return a sparse result as the kind of CSR that scikit-learn is set to give. Arrays pass."""
    return csr_class()(X) if sparse.issparse(X) else X
