"""The input of the scalers and of the imputer's averages, which take more than a model does.

Besides numbers, they read a column of text that spells numbers, and a table of dates or of
durations. Times are counted in the unit of the training rows, whatever unit later rows have.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._base.assembly import learn_numbers, numbers_of
from fastml._base.categories import is_missing
from fastml._base.columns import Coded, Column, open_columns
from fastml._base.schema import Schema
from fastml._base.state import Array, Maybe
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats, Matrix

# The fitted state that holds a `Quantities.time_unit`.
TIME_STATE = {"_time_unit": Maybe(Array("mM", ("no rows",)))}


class Quantities(NamedTuple):
    """A matrix of numbers. If they count times, `time_unit` is an empty array of that dtype."""

    matrix: Matrix
    schema: Schema
    time_unit: np.ndarray | None = None


def _parsed(text: Any) -> Any:
    with suppress(TypeError, ValueError):
        return float(text)
    return text


def _converted(column: Any) -> Column:
    """Return text as the numbers that it spells, and pandas' time stamps as NumPy's, in UTC."""
    if not isinstance(column, Coded):
        return column
    items = column.values.tolist()
    if all(isinstance(item, str) or is_missing(item) for item in items):
        return column._replace(values=np.fromiter(map(_parsed, items), object, len(items)))
    if all(hasattr(item, "tz_convert") for item in items):
        stamps = [None if is_missing(item) else item.to_datetime64() for item in items]
        return np.array(stamps, "datetime64")[column.codes]
    return column


def _tick(times: np.ndarray) -> np.timedelta64:
    unit, count = np.datetime_data(times.dtype)
    return np.timedelta64(count, unit)  # type: ignore[call-overload]


def _counted(times: np.ndarray, time_unit: np.ndarray) -> Floats:
    counts = np.where(np.isnat(times), np.nan, times.astype(np.int64))
    return counts * (_tick(times) / _tick(time_unit))


def read_quantities(X: Any, time_unit: np.ndarray | None, n_jobs: int | None) -> Quantities:
    """Return any container as numbers. Without a `time_unit`, times keep their finest own."""
    try:
        return Quantities(*learn_numbers(X, n_jobs))
    except (TypeError, ValueError):  # what stays unreadable is refused again below
        if sparse.issparse(X) or isinstance(X, DistributedArray):
            raise
    X = open_columns(X, n_jobs)
    columns: list[Any] = list(map(_converted, X.columns))
    kinds = {"O" if isinstance(column, Coded) else column.dtype.kind for column in columns}
    if kinds not in ({"m"}, {"M"}):
        return Quantities(numbers_of(X._replace(columns=columns), n_jobs), X.schema)
    if time_unit is None:
        time_unit = np.empty(0, np.result_type(*columns))
    elif kinds != {time_unit.dtype.kind}:
        raise ValueError(
            f"In X, {X.schema.column(0)} is {columns[0].dtype}, but the training data was "
            f"{time_unit.dtype}. Dates and durations cannot stand for each other."
        )
    counts = [_counted(column, time_unit) for column in columns]
    return Quantities(np.column_stack(counts), X.schema, time_unit)
