"""Missing values in a matrix of numbers: dense, sparse or distributed."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.categories import EXACT_INTEGERS, is_nan
from fastml._base.checks import check_finite
from fastml._base.schema import Schema
from fastml_kernels.preprocessing.imputation import column_statistics, is_marked, median, mode
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix


def numeric_marker(missing_values: Any, X: Matrix, schema: Schema, n_jobs: int | None) -> Any:
    """Return the number that marks a missing value in X. If it is not NaN, X may hold no NaN."""
    if is_nan(missing_values):
        return np.nan
    check_finite(X, schema, n_jobs)
    if not isinstance(missing_values, Real):
        raise ValueError(
            f"X holds numbers, but missing_values is {missing_values!r}: their types are expected "
            "to be both numerical."
        )
    if sparse.issparse(X) and missing_values == 0:
        raise ValueError(
            "With missing_values=0, sparse rows would be filled whole. Provide a dense array."
        )
    return X.dtype.type(missing_values) if X.dtype.kind == "f" else missing_values


def order_statistics(
    X: Matrix, strategy: str, marker: Any, n_present: Floats, n_jobs: int | None
) -> np.ndarray:
    """Return each column's median or mode: as floats, or as objects if those would round ids."""
    columns = np.arange(X.shape[1])
    if sparse.issparse(X):
        # Both are zero where most values are. So the columns that are made dense are half full.
        is_counted = (X.data != 0) & ~is_marked(X.data, marker)
        n_nonzero = np.bincount(X.indices[is_counted], minlength=X.shape[1])
        columns = columns[2 * n_nonzero >= n_present]
    found = column_statistics(X, columns, median if strategy == "median" else mode, marker, n_jobs)
    has_ids = any(type(value) is int and abs(value) > EXACT_INTEGERS for value in found)
    statistics = np.zeros(X.shape[1], object if has_ids else np.float64)
    statistics[columns] = found
    return statistics


def fill_sparse(X: Matrix, marker: Any, fills: Floats) -> None:
    """Put `fills[j]` in place of the missing values of column j of a CSC matrix."""
    places = np.flatnonzero(is_marked(X.data, marker))
    X.data[places] = fills[np.searchsorted(X.indptr, places, "right") - 1]


def indicators(X: Matrix, marker: Any, columns: Ints) -> Matrix | None:
    """Return where some columns of a dense or CSC matrix have missing values, or None for none."""
    if not len(columns):
        return None
    chosen = X[:, columns]
    if not sparse.issparse(X):
        return is_marked(chosen, marker)
    chosen.data = is_marked(chosen.data, marker)
    chosen.eliminate_zeros()
    return chosen
