"""A model's input in a graph: columns that may differ in dtype, and the matrix made of them."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import get_tags

from fastml._base.categories import UNSEEN, category_codes, is_missing, items_of
from fastml._onnx.answers import name_of, refuse
from fastml._onnx.functions import hstack, look_up, where
from fastml._onnx.graph import TEXT, Tensor

# Text that stands for a missing value, unless it is a category. A tensor of strings has no null,
# and onnxruntime turns Python's into the last three.
MISSING_TEXTS = ("", "nan", "None", "<NA>")


class Column(NamedTuple):
    """A column of a matrix of the graph."""

    matrix: Tensor | None  # None if no tensor can hold the column
    position: int
    width: int  # of the matrix
    place: str  # how a message names the column
    missing: Any = np.nan  # what missing text stands for: None, NaN, or an imputer's fill value

    @property
    def source(self) -> Tensor:
        """The matrix, which must exist."""
        if self.matrix is None:
            advice = "Convert it to one of them, and fit again."
            refuse(f"The model's {self.place}", "it holds neither numbers nor text alone", advice)
        return self.matrix

    @property
    def is_text(self) -> bool:
        return self.source.dtype == TEXT

    def values(self) -> Tensor:
        """Return the column as (n_samples, 1)."""
        return self.source if self.width == 1 else self.source.take([self.position], axis=1)

    def holding(self, values: Tensor) -> "Column":
        """Return the column with other values, (n_samples, 1)."""
        return self._replace(matrix=values, position=0, width=1)


class Table(NamedTuple):
    """Columns in order. They have `names` while they are a frame's own."""

    columns: list[Column]
    names: list[str] | None = None

    @classmethod
    def of(cls, matrix: Tensor, width: int) -> "Table":
        """Return all the columns of a matrix."""
        return cls([Column(matrix, j, width, f"column {j}") for j in range(width)])

    @classmethod
    def joined(cls, tables: Iterable["Table"]) -> "Table":
        """Return the tables side by side."""
        return cls([column for table in tables for column in table.columns])

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def float_dtype(self) -> type:
        """The dtype in which scikit-learn's transformers compute on these columns."""
        common = np.result_type(*{column.source.dtype for column in self.columns})
        return np.float32 if common == np.float32 else np.float64

    def select(self, indices: Any) -> "Table":
        """Return the columns at these positions."""
        names = self.names and [self.names[j] for j in indices]
        return Table([self.columns[j] for j in indices], names)

    def numbers(self, dtype: Any = np.float64) -> Tensor:
        """Return the columns as one matrix."""
        parts = []
        for source, group in itertools.groupby(self.columns, lambda column: column.source):
            run = list(group)
            if run[0].is_text:
                advice = "Encode it with OneHotEncoder, OrdinalEncoder or TargetEncoder."
                refuse(f"The model's {run[0].place}", "it is text where numbers are needed", advice)
            positions = [column.position for column in run]
            is_whole = positions == list(range(run[0].width))
            parts.append((source if is_whole else source.take(positions, axis=1)).astype(dtype))
        return hstack(parts)


def _keys(column: Column, categories: Iterable[Any]) -> np.ndarray:
    """Return the values of the column's dtype that may stand for a category."""
    dtype = column.source.dtype
    texts = [value for value in categories if isinstance(value, str)]
    numbers = [value for value in categories if not isinstance(value, str)]
    if column.is_text:
        return np.array(texts, TEXT)
    if texts and not numbers:
        cause = f"its categories are text, such as {texts[0]!r}, but in X_sample it is {dtype}"
        refuse(f"The model's {column.place}", cause, "Pass a sample that has some text there.")
    if dtype.kind == "f":
        return np.unique(np.array(numbers, dtype))
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.unique(np.array([int(value) for value in numbers if low <= value <= high], dtype))


def _encode(column: Column, keys: np.ndarray, codes: Any, missing_code: int) -> Tensor:
    """Return the code of the key that each value equals, or `UNSEEN`, as (n_samples, 1)."""
    values = column.values()
    if column.is_text:
        mapping = dict.fromkeys(MISSING_TEXTS, missing_code) | dict(zip(keys, codes, strict=True))
        return look_up(values, np.array(list(mapping), TEXT), list(mapping.values()), UNSEEN)
    if values.dtype.kind != "f":
        return look_up(values.astype(np.int64), keys.astype(np.int64), codes, UNSEEN)
    values = values.astype(float)
    return where(values.is_nan(), missing_code, look_up(values, keys.astype(float), codes, UNSEEN))


def exact_codes(column: Column, codes: Mapping[Any, int], missing_code: int) -> Tensor:
    """Return the code of the category that each value equals, or `UNSEEN`, as (n_samples, 1)."""
    keys = _keys(column, [value for value in codes if not is_missing(value)])
    return _encode(column, keys, [codes.get(key, UNSEEN) for key in keys.tolist()], missing_code)


def _schema_codes(column: Column, categories: list[Any]) -> Tensor:
    """Return what `category_codes` gives, but `UNSEEN` for a missing value, as models treat it."""

    def encode(column: Column, keys: np.ndarray) -> Tensor:
        codes = category_codes([*items_of(keys), column.missing], categories, column.place)
        *codes_of_keys, missing_code = np.nan_to_num(codes, nan=UNSEEN).astype(int).tolist()
        return _encode(column, keys, codes_of_keys, missing_code)

    keys = _keys(column, categories)
    if keys.dtype != np.float64:
        return encode(column, keys)
    # A category also matches its own rounding to float32, and a fraction that rounds to it.
    with np.errstate(over="ignore"):
        rounded = keys.astype(np.float32).astype(float)
    distinct, counts = np.unique(rounded, return_counts=True)
    codes = encode(column, np.union1d(keys, distinct[counts == 1]))
    values = column.values()
    is_fraction = ~values.apply("Floor").equals(values)
    narrowed = column.holding(values.astype(np.float32).astype(float))
    return where(is_fraction & (codes < 0), encode(narrowed, keys[keys == rounded]), codes)


def checked(model: Any, X: Tensor, takes_nan: bool) -> Tensor:
    """Return the matrix, on which a run fails where the model would raise an error."""
    name = name_of(model)
    if takes_nan:
        return X.graph.unless(abs(X).equals(np.inf), f"{name} takes no infinity", X)
    return X.graph.unless(~(abs(X) < np.inf), f"{name} takes no NaN or infinity", X)


def encoded(model: Any, table: Table) -> Tensor:
    """Return the matrix of float64 that one of our models reads, with codes for its categories."""
    columns = list(table.columns)
    for j, categories in model._schema.categories.items():
        columns[j] = columns[j].holding(_schema_codes(columns[j], categories))
    return Table(columns).numbers()


def conformed(model: Any, table: Table) -> Tensor:
    """Return the `encoded` matrix, `checked` for the values that the model refuses."""
    return checked(model, encoded(model, table), get_tags(model).input_tags.allow_nan)
