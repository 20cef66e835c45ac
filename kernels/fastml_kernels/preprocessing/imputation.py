"""Medians and modes of columns, and filling in their missing values.

A value is missing if it equals the `marker`, which may be NaN. These passes are NumPy's own
vectorised selection, sorting and copying, on pieces that threads share.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.distributed import DistributedArray, by_part
from fastml_kernels.data.rows import CACHED_VALUES, MAX_BLOCK_VALUES
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

Statistic = Callable[[np.ndarray], Any]  # of a column's values, which it may reorder

# Columns are copied in groups. So many make full use of each cache line that is read, but a group
# is no more than this fraction of a matrix that does not fit in cache.
GROUP_COLUMNS, MAX_GROUP_FRACTION = 8, 1 / 6
# A value takes as long as so many multiply-adds to select from, and to copy to fresh memory.
SELECTION_COST, COPY_COST = 64, 16


def is_marked(values: np.ndarray, marker: Any) -> np.ndarray:
    """Return which numbers are missing."""
    return values == marker if marker == marker else values != values


def median(values: np.ndarray) -> float:
    """Return the middle value, or the mean of the middle two. Without values it is NaN."""
    if not len(values):
        return np.nan
    middle = len(values) // 2
    values.partition(middle)
    upper = float(values[middle])
    if len(values) % 2:
        return upper
    return float(values[:middle].max()) / 2 + upper / 2  # the sum itself could overflow


def mode(values: np.ndarray) -> Any:
    """Return the most frequent value, and of several the least. Without values it is NaN."""
    if not len(values):
        return np.nan
    values.sort()
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
    return values[starts[(starts[1:] - starts[:-1]).argmax()]].item()


def _transposed(columns: Ints, X: Matrix) -> np.ndarray:
    """Return a copy of some columns, as rows."""
    if sparse.issparse(X):
        return X[:, columns].T.toarray()
    X = np.asarray(X)
    out = np.empty((len(columns), len(X)), X.dtype.newbyteorder("="))
    is_range = columns[-1] - columns[0] == len(columns) - 1
    chosen = slice(columns[0], columns[-1] + 1) if is_range else columns
    for rows in spans(len(X), CACHED_VALUES / GROUP_COLUMNS / len(columns)):
        check_interrupt()
        out[:, rows] = X[rows, chosen].T
    return out


def column_statistics(
    X: Matrix, columns: Ints, statistic: Statistic, marker: Any, n_jobs: int | None = None
) -> list[Any]:
    """Return the statistic of the values that are not missing, for each of the sorted columns.

    Only a few columns are in memory at a time, whether X is an array, a memory map, sparse or
    distributed.
    """
    n_samples, n_features = X.shape
    group_size = max(min(GROUP_COLUMNS, MAX_GROUP_FRACTION * n_features), CACHED_VALUES / n_samples)
    if isinstance(X, DistributedArray):  # each group costs a pass over the parts
        group_size, n_jobs = max(group_size, MAX_BLOCK_VALUES / n_samples), 1
    elif sparse.issparse(X):
        X = X.tocsc()

    def of_group(group: slice) -> list[Any]:
        parts = by_part(partial(_transposed, columns[group]), X)
        found = []
        for values in np.hstack(parts) if len(parts) > 1 else parts[0]:
            is_missing = is_marked(values, marker)
            found.append(statistic(values[~is_missing] if is_missing.any() else values))
        return found

    n_threads = thread_count(n_jobs, SELECTION_COST * n_samples * len(columns))
    groups = parallel_map(of_group, spans(len(columns), group_size), n_threads)
    return [value for group in groups for value in group]


def fill_missing(
    X: np.ndarray, marker: Any, fills: Floats, out: np.ndarray, n_jobs: int | None = None
) -> None:
    """Copy X to `out`, which may be X, with `fills[j]` for the missing values of column j."""
    n_samples, n_features = X.shape

    def fill_rows(rows: slice) -> None:
        block = out[rows]
        if out is not X:
            block[...] = X[rows]
        i, j = np.divmod(np.flatnonzero(is_marked(block, marker)), n_features)
        block[i, j] = fills[j]

    blocks = spans(n_samples, CACHED_VALUES / n_features)
    parallel_map(fill_rows, blocks, thread_count(n_jobs, COPY_COST * X.size))
