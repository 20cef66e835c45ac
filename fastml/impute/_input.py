"""Reading an imputer's input: as a matrix of numbers, or as objects if any column holds those."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._base.assembly import learn_numbers
from fastml._base.columns import Coded, Columns, open_columns
from fastml._base.quantities import read_quantities
from fastml._base.schema import Schema
from fastml_kernels.data.distributed import DistributedArray

NOT_A_FLOAT = "could not convert string to float"  # as `as_numbers` says it


class Rows(NamedTuple):
    """X is a matrix of numbers. If they `are_objects`, it is `Columns`, or distributed parts."""

    X: Any
    schema: Schema
    are_objects: bool
    time_unit: np.ndarray | None = None  # as in `Quantities`


def _holds_objects(X: Columns) -> bool:
    """Return whether one array of these columns would be of objects. Refuse fixed-width text."""
    if X.matrix is not None:
        return False
    dtypes = {(c.values if isinstance(c, Coded) else c).dtype for c in X.columns}
    if any(dtype.kind == "O" for dtype in dtypes):
        return True
    if others := [dtype for dtype in dtypes if dtype.kind in "UST"]:
        raise ValueError(
            f"SimpleImputer does not support data with dtype {others[0]}, which can neither hold "
            "NaN nor a longer text. Convert it with astype(object)."
        )
    return False


def _describe_part(part: Any) -> tuple[bool, Schema]:
    columns = open_columns(part)
    return _holds_objects(columns), columns.schema


def is_object_matrix(X: Any) -> bool:
    """Return whether this is a plain, non-empty matrix of objects."""
    return type(X) is np.ndarray and X.dtype == object and X.ndim == 2 and X.size > 0


def _uncoded(X: np.ndarray) -> Columns:
    """Return objects as they are. Finding the equal ones would take longer than filling them."""
    codes = np.arange(len(X), dtype=np.int32)
    return Columns([Coded(values, codes) for values in X.T], None, len(X))


def read_values(X: Any, as_objects: bool, n_jobs: int | None) -> Rows:
    """Return rows whose text stays text. With `as_objects`, dense numbers are objects too."""
    if isinstance(X, DistributedArray):
        parts = X.each(_describe_part)
        if any(holds_objects for holds_objects, _ in parts):
            return Rows(X, parts[0][1], True)
    elif not sparse.issparse(X):
        X = _uncoded(X) if is_object_matrix(X) else open_columns(X, n_jobs)
        if _holds_objects(X) or as_objects:
            return Rows(X, X.schema, True)
    return Rows(*learn_numbers(X, n_jobs), False)


def read_numbers(X: Any, strategy: Any, time_unit: np.ndarray | None, n_jobs: int | None) -> Rows:
    """Return rows for a strategy that does arithmetic."""
    try:
        matrix, schema, time_unit = read_quantities(X, time_unit, n_jobs)
    except ValueError as error:
        place, is_text, _ = str(error).partition(f": {NOT_A_FLOAT}")
        if not is_text:
            raise
        raise ValueError(
            f"Cannot use {strategy} strategy with non-numeric data:\n{NOT_A_FLOAT}: "
            f'{place}. Use strategy="most_frequent" or "constant".'
        ) from None
    return Rows(matrix, schema, False, time_unit)
