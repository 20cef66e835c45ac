"""Targets, labels and weights, from any container, as NumPy arrays."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array


def refuse_masked(values: Any, name: str) -> None:
    """Raise ValueError for a masked array that hides a value."""
    if np.ma.is_masked(values):
        row = np.nonzero(np.ma.getmask(values))[0][0]
        raise ValueError(f"Input {name} has masked values, first in row {row}.")


def _exact_integers(values: Any) -> np.ndarray | None:
    """Return a series or a frame of integers, none missing, as an array of their own type."""
    if hasattr(values, "isna") and not hasattr(values, "iloc"):  # an array or an index of pandas
        is_exact = values.dtype.kind in "iu" and not values.isna().any()
        return np.asarray(values) if is_exact else None
    if nw.dependencies.is_into_series(values):
        columns = [values]
    elif nw.dependencies.is_pandas_like_dataframe(values):
        columns = [column for _, column in values.items()]
    elif nw.dependencies.is_into_dataframe(values):
        columns = [
            column.to_native() for column in nw.from_native(values, eager_only=True).iter_columns()
        ]
    else:
        return None
    arrays = []
    for column in columns:
        series = nw.from_native(column, series_only=True)
        if not (series.dtype.is_integer() or series.dtype == nw.Categorical) or series.null_count():
            return None
        arrays.append(np.asarray(column) if series.dtype == nw.Categorical else series.to_numpy())
    if not arrays or np.result_type(*arrays).kind not in "iu":
        return None
    return arrays[0] if nw.dependencies.is_into_series(values) else np.column_stack(arrays)


def as_array(values: Any, name: str, **options: Any) -> np.ndarray:
    """Return targets, labels or weights as an array. Masked values stay masked.

    scikit-learn reads nullable integers as floats, in which 64-bit ids would merge.
    """
    if np.ma.is_masked(values):
        return values
    if type(values) is not np.ndarray and (integers := _exact_integers(values)) is not None:
        values = integers
    settings = {"dtype": None, "ensure_2d": False, "ensure_all_finite": False, **options}
    return check_array(values, input_name=name, **settings)
