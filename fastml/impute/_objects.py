"""Missing values in columns of text, or of any other objects.

Such a column is a small table of values and a code for each row, and only the table is looked at.
"""

from collections import Counter
from typing import Any

import numpy as np

from fastml._base.categories import is_missing, items_of
from fastml._base.columns import Coded, Columns
from fastml._base.encoding import encode
from fastml._base.tables import FEW_ROWS


def is_pandas_na(value: Any) -> bool:
    """Return whether this is pandas' NA, without importing pandas."""
    return type(value).__name__ == "NAType"


def is_nan(value: Any) -> bool:
    """Return whether this is NaN, NaT or pandas' NA. As in scikit-learn, None is none of them."""
    return type(value) is not str and value is not None and bool(is_missing(value))


def _as_objects(column: Any) -> Coded:
    if isinstance(column, Coded):
        if column.values.dtype.kind == "O":
            return column
        values, codes = column
    elif len(column) <= FEW_ROWS:
        values, codes = column, np.arange(len(column), dtype=np.int32)
    else:
        values, codes = encode(np.ascontiguousarray(column))
    if values.dtype.kind in "mM":  # `astype` would turn nanoseconds into integers
        values = np.fromiter(items_of(values), object, len(values))
    return Coded(values.astype(object, copy=False), codes.astype(np.int32, copy=False))


def marked_objects(X: Columns, marker: Any) -> list[tuple[Coded, list[bool]]]:
    """Return each column as coded objects, and which values of its table are the marker."""
    takes_any, takes_nan = is_pandas_na(marker), is_nan(marker)
    found = []
    for j, column in enumerate(map(_as_objects, X.columns)):
        items = column.values.tolist()
        marks = list(map(is_nan, items))
        if takes_any:
            marks = [mark or item is None for item, mark in zip(items, marks, strict=True)]
        elif not takes_nan:
            if any(marks) and (rows := np.take(marks, column.codes)).any():
                raise ValueError(
                    f"Input X contains NaN, first in {X.schema.column(j)}, row {rows.argmax()}, "
                    f"but missing_values is {marker!r}."
                )
            pairs = zip(items, marks, strict=True)
            marks = [not is_other and bool(item == marker) for item, is_other in pairs]
        found.append((column, marks))
    return found


def count_values(X: Columns, marker: Any) -> list[Counter[Any]]:
    """Return how often each value that is not missing occurs, for each column."""
    counters = []
    for column, marks in marked_objects(X, marker):
        counts = np.bincount(column.codes, minlength=len(marks)).tolist()
        counter = Counter[Any]()
        for item, count, is_marked in zip(column.values.tolist(), counts, marks, strict=True):
            if count and not is_marked:
                counter[item] += count
        counters.append(counter)
    return counters


def most_frequent(counts: Counter[Any]) -> Any:
    """Return the most frequent value, and of several the least. Without values it is NaN."""
    if not counts:
        return np.nan
    highest = max(counts.values())
    tied = [item for item, count in counts.items() if count == highest]
    try:
        return min(tied)
    except TypeError:  # values of several types have no order of their own
        return min(tied, key=lambda item: (str(type(item)), str(item)))


def filled(column: Coded, marks: list[bool], fill: Any) -> Coded:
    """Return the column with `fill` for its marked values."""
    if not any(marks):
        return column
    pairs = zip(column.values.tolist(), marks, strict=True)
    items = [fill if is_marked else item for item, is_marked in pairs]
    return Coded(np.fromiter(items, object, len(items)), column.codes)
