"""From a sample of rows to the inputs of a graph, and to the arrays that feed them."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from fastml._base.categories import is_missing
from fastml._base.tables import as_numbers, open_table
from fastml._dask import is_dask
from fastml._onnx.answers import refuse
from fastml._onnx.graph import TEXT, Graph
from fastml._onnx.tables import MISSING_TEXTS, Column, Table
from fastml_kernels.runtime.arrays import Ints, dense

ROWS = "n_samples"
# The most rows on which a graph is checked, their most values, and the most values that the graph
# may go through for them.
MAX_ROWS = 1000
MAX_VALUES = 2**22
MAX_WORK = 2**27


class Sample(NamedTuple):
    """The rows on which a graph is checked."""

    X: Any  # in the user's container
    feeds: dict[str, np.ndarray]  # by the graph's inputs
    table: Table

    def thinned(self, values_per_row: int) -> "Sample":
        """Return as few of the rows as a graph that does this much work can run in a second."""
        n_rows = len(next(iter(self.feeds.values())))
        rows = _spaced_rows(n_rows, MAX_WORK // max(1, values_per_row))
        feeds = {name: feed[rows] for name, feed in self.feeds.items()}
        return self._replace(X=_safe_indexing(self.X, rows), feeds=feeds)


def _spaced_rows(n_rows: int, most: int) -> Ints:
    count = max(1, min(n_rows, most))
    return np.arange(count) * n_rows // count


def _for_tensor(array: np.ndarray) -> np.ndarray:
    """Return numbers in the machine's byte order. ONNX has no long double."""
    dtype = np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("=")
    return np.ascontiguousarray(array, dtype)


def _values_of(series: Any) -> np.ndarray:
    values = series.to_numpy()
    # In an array, the nulls of Arrow's category columns would turn into categories.
    return np.fromiter(series.to_list(), object) if values.dtype == object else values


def _feed(values: np.ndarray) -> np.ndarray | None:
    """Return a column as a vector that a tensor can hold, if there is one."""
    if values.dtype.kind in "biuf":
        return _for_tensor(values)
    if values.dtype.kind not in "OUT":
        return None
    items = values.tolist()
    present = [item for item in items if not is_missing(item)]
    if all(isinstance(item, str) for item in present):
        return np.array([MISSING_TEXTS[-1] if is_missing(item) else item for item in items], TEXT)
    if not all(isinstance(item, int | float | np.number | np.bool_) for item in present):
        return None
    return np.array(items) if len(present) == len(items) else as_numbers(values, "X_sample")


def _missing_value(values: np.ndarray, default: Any) -> Any:
    """Return the Python value that marks a missing one in a column."""
    return next(filter(is_missing, values), default) if values.dtype == object else default


def read_sample(graph: Graph, X: Any) -> Sample:
    """Add the inputs that take rows like these, and return some of the rows, evenly spaced."""
    if is_dask(X):
        raise TypeError("X_sample must be in memory. Compute a few rows of the Dask collection.")
    if len(X.shape if hasattr(X, "shape") else np.shape(X)) != 2:
        raise ValueError(
            "X_sample must be a matrix or a frame, with a row for each sample. "
            "For documents, export the steps that follow the vectorizer."
        )
    opened = open_table(X, "X_sample")
    n_rows, width = opened.whole.shape
    rows = _spaced_rows(n_rows, min(MAX_ROWS, MAX_VALUES // width))
    X_rows = _safe_indexing(opened.whole if sparse.issparse(X) else X, rows)
    if opened.frame is None and opened.is_numeric:
        matrix = _for_tensor(dense(opened.whole[rows]))
        tensor = graph.input("X", matrix.dtype, [ROWS, width])
        return Sample(X_rows, {"X": matrix}, Table.of(tensor, width))

    if opened.frame is None:
        arrays = {f"x{j}": opened.whole[:, j] for j in range(width)}
    else:
        arrays = {str(series.name): _values_of(series) for series in opened.frame.iter_columns()}
    if "" in arrays:
        refuse("The model", "a column's name is empty", "Name it, and fit again.")
    vectors = {name: _feed(values) for name, values in arrays.items()}
    feeds = {name: vector[rows] for name, vector in vectors.items() if vector is not None}
    inputs = {name: graph.input(name, feed.dtype, [ROWS]) for name, feed in feeds.items()}
    has_nulls = opened.frame is not None and not nw.dependencies.is_pandas_like_dataframe(X)
    columns = [
        Column(
            matrix=inputs[name].expand_dims(1) if name in inputs else None,
            position=0,
            width=1,
            place=f"column {name!r}",
            missing=_missing_value(values, None if has_nulls else np.nan),
        )
        for name, values in arrays.items()
    ]
    return Sample(X_rows, feeds, Table(columns, list(arrays) if opened.names else None))
