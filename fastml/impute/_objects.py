"""Missing values in columns of text, or of any other objects.

Such a column is a small table of values and a code for each row, and only the table is looked at.
"""

from collections import Counter
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from fastml._base.categories import is_nan, is_pandas_na, items_of
from fastml._base.columns import Coded, Columns, are_measurements
from fastml._base.encoding import encode
from fastml._base.tables import FEW_ROWS
from fastml_kernels.runtime.arrays import Ints

Marks: TypeAlias = list[bool] | np.ndarray  # for a short table, a list is quicker


def _as_objects(column: Any) -> Coded:
    if isinstance(column, Coded):
        if column.values.dtype.kind == "O":
            return column
        values, codes = column
    elif len(column) <= FEW_ROWS or are_measurements(column):
        values, codes = column, np.arange(len(column), dtype=np.int32)
    else:
        values, codes = encode(np.ascontiguousarray(column))
    if values.dtype.kind in "mM":  # `astype` would turn nanoseconds into integers
        values = np.fromiter(items_of(values), object, len(values))
    return Coded(values.astype(object, copy=False), codes.astype(np.int32, copy=False))


def as_objects(X: Columns) -> Columns:
    """Return the columns as coded objects."""
    return X._replace(columns=[_as_objects(column) for column in X.columns])


def has_none(X: Columns) -> bool:
    """Return whether some value is None."""
    for values, codes in map(_as_objects, X.columns):
        marks = [item is None for item in values.tolist()]
        if True in marks and np.take(marks, codes).any():
            return True
    return False


def _nan_marks(values: np.ndarray) -> Marks:
    if len(values) > FEW_ROWS:
        with suppress(TypeError):  # pandas' NA has no truth value
            return values != values
    return list(map(is_nan, values.tolist()))


def marked_objects(X: Columns, marker: Any, keeps_none: bool = False) -> list[tuple[Coded, Marks]]:
    """Return each column as coded objects, and which values of its table are the marker.

    The marker NaN matches None too, unless it `keeps_none`, as scikit-learn does.
    """
    takes_nan = is_nan(marker)
    takes_any = is_pandas_na(marker) or (takes_nan and not keeps_none)
    found = []
    for j, column in enumerate(map(_as_objects, X.columns)):
        marks = _nan_marks(column.values)
        if takes_any:
            marks = np.logical_or(marks, [item is None for item in column.values.tolist()])
        elif not takes_nan:
            if True in marks and (rows := np.take(marks, column.codes)).any():
                raise ValueError(
                    f"Input X contains NaN, first in {X.schema.column(j)}, row {rows.argmax()}, "
                    f"but missing_values is {marker!r}."
                )
            unmarked = np.logical_not(marks)
            marks = np.equal(column.values, marker, out=np.zeros_like(unmarked), where=unmarked)
        found.append((column, marks))
    return found


def count_present(X: Columns, marker: Any) -> Ints:
    """Return how many values of each column are not missing."""
    n_missing = [
        np.count_nonzero(np.take(marks, column.codes)) if True in marks else 0
        for column, marks in marked_objects(X, marker)
    ]
    return X.n_rows - np.array(n_missing)


def count_values(X: Columns, marker: Any) -> list[Counter[Any]]:
    """Return how often each value that is not missing occurs, for each column."""
    counters = []
    for (values, codes), marks in marked_objects(X, marker):
        counts = np.bincount(codes, minlength=len(values))
        counts[marks] = 0
        counter = Counter(values[counts > 0].tolist())  # the table may hold a value twice
        repeated = counts > 1
        for item, count in zip(values[repeated].tolist(), counts[repeated].tolist(), strict=True):
            counter[item] += count - 1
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


def filled(column: Coded, marks: Marks, fill: Any) -> Coded:
    """Return the column with `fill` for its marked values."""
    if True not in marks:
        return column
    values = column.values.copy()
    values[marks] = np.fromiter([fill], object)
    return Coded(values, column.codes)
