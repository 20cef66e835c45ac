"""Names for array types, and the forms in which arrays enter kernels."""

import math
import tempfile
import threading
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[Any]  # float32 or float64
Ints: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # two-dimensional: `Floats`, or a canonical SciPy CSR array

CACHE_LINE = 64


class SparseRows(NamedTuple):
    """A CSR matrix as kernels take it: row i is `starts[i]:starts[i + 1]` of the other two."""

    starts: Ints
    columns: Ints
    values: Floats


def frozen(array: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return a read-only C-ordered view, copying only to convert.

    Layout and writability are part of a Numba type. With every input in this one form, a kernel
    compiles once for each dtype.
    """
    view = np.asarray(array, dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def sparse_rows(X: Matrix) -> SparseRows:
    """Return a CSR matrix in the one form that sparse kernels are compiled for."""
    return SparseRows(
        frozen(X.indptr, np.int64), frozen(X.indices, np.int32), frozen(X.data, np.float64)
    )


def dense(X: Matrix) -> Floats:
    """Return a few rows, dense or sparse, as a dense array."""
    return X if isinstance(X, np.ndarray) else X.toarray()


def csr_of(X: Matrix) -> Matrix:
    """Return rows, dense or sparse, as a CSR array."""
    return X if sparse.issparse(X) else sparse.csr_array(np.asarray(X, np.float64))


def working_dtype(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """Return float32 if it holds every value of `dtype` exactly, else float64."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def working(X: Floats) -> Floats:
    """Return dense rows `frozen` in their working dtype."""
    return frozen(X, working_dtype(X.dtype))


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an empty array that starts on a cache line, so that no vector straddles two."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    raw = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % CACHE_LINE)


def is_mapped(X: Any) -> bool:
    """Return whether an array is a memory map, or a view of one."""
    return isinstance(X, np.ndarray) and (isinstance(X, np.memmap) or is_mapped(X.base))


def empty_or_mapped(X: Floats, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an empty array for data derived from X: in a temporary file if X is mapped."""
    if not (is_mapped(X) and all(shape)):
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.dtype(dtype), "w+", shape=shape))


def round_up(length: int, multiple: int) -> int:
    """Return the length rounded up to a multiple."""
    return length + -length % multiple


class Scratch(threading.local):
    """Each thread's reusable float64 arrays, by name. Fresh memory costs a fault for each page."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, ()

    def __call__(self, name: str, *shape: int) -> Floats:
        size, held = math.prod(shape), vars(self).get(name)
        if held is None or len(held) < size:
            held = vars(self)[name] = aligned_empty((size,), np.float64)
        return held[:size].reshape(shape)


def sparse_origin(X: Matrix) -> Floats:
    """Return a point near CSR rows that can be taken from them without storing more values.

    It is zero but in the columns that every row stores. No other column is far from zero.
    """
    is_full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    origin, first = np.zeros(X.shape[1]), slice(0, X.indptr[min(1, X.shape[0])])
    origin[X.indices[first]] = X.data[first] * is_full[X.indices[first]]
    return origin


def shifted(X: Matrix, origin: Floats) -> Matrix:
    """Return X − origin in float64. If X is sparse, the origin is zero where it stores nothing."""
    if not sparse.issparse(X):
        return X - origin
    return sparse.csr_array((X.data - origin[X.indices], X.indices, X.indptr), X.shape)


def measured_from_range(X: Floats, spare_columns: int = 0) -> Floats:
    """Return the rows in float64, less the point of their range that is nearest to zero.

    No value grows, so none loses digits, and means of time stamps keep all theirs. The spare
    columns that are appended hold 1.
    """
    rows = np.ones((len(X), X.shape[1] + spare_columns))
    np.subtract(X, np.clip(0, X.min(axis=0), X.max(axis=0)), rows[:, : X.shape[1]], dtype=float)
    return rows


# Totals stay within 10^±this, so that very many of them can be added without overflow.
MAX_DECIMAL_EXPONENT = 280
