"""Telling whether a chunk that was computed again has the same rows, in the same order."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from scipy import sparse

# A checksum adds up the words that lie this far apart, at the speed of memory. It is a prime, so
# that a value which moves to another row lands in another sum.
PERIOD = 8191


class RowsChangedError(RuntimeError):
    """Rows were computed again, and may no longer match their labels or their state."""


def _checksum(array: np.ndarray) -> int:
    if array.dtype.hasobject:
        return zlib.crc32(repr(array.tolist()).encode())
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    n_summed = len(content) - len(content) % (8 * PERIOD)
    sums = content[:n_summed].view(np.uint64).reshape(-1, PERIOD).sum(axis=0)
    return zlib.crc32(content[n_summed:].data, zlib.crc32(sums.data))


def _hashes(values: Any) -> np.ndarray:
    """Return a number for each item of a pandas series or index."""
    from pandas.util import hash_pandas_object

    if isinstance(values.dtype, np.dtype) and not values.dtype.hasobject:
        return values.to_numpy()
    if values.dtype == object and values.ndim == 1 and not hasattr(values, "levels"):
        values = values.map(repr)  # its items may be lists or dicts
    return hash_pandas_object(values, index=False).to_numpy()


def fingerprint(chunk: Any) -> int:
    """Return a number that depends on the values of an array, a series or a frame, in order."""
    if hasattr(chunk, "columns"):
        arrays = [_hashes(column) for _, column in chunk.items()]
    elif hasattr(chunk, "to_numpy"):
        arrays = [_hashes(chunk)]
    elif sparse.issparse(chunk):
        rows = chunk.tocsr()
        arrays = [rows.data, rows.indices, rows.indptr]
    elif np.ma.isMaskedArray(chunk):
        arrays = [chunk.filled(), np.ma.getmaskarray(chunk)]
    else:
        arrays = [np.asarray(chunk)]
    return zlib.crc32(np.array([*chunk.shape, *map(_checksum, arrays)], np.int64).data)


class Summary(NamedTuple):
    """What the client knows of a chunk."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # object, unless the chunk is a plain array
    is_sparse: bool
    fingerprint: int
    index_order: int | None  # a fingerprint of a frame's index
    index_content: int | None  # the same in any order


def layout_of(chunk: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return a chunk's shape, and its dtype, which is object unless it is a plain array."""
    is_plain = isinstance(chunk, np.ndarray) and not np.ma.isMaskedArray(chunk)
    return chunk.shape, chunk.dtype if is_plain else np.dtype(object)


class ComputedChunk:
    """One computation of a chunk, with its summary."""

    def __init__(self, chunk: Any) -> None:
        order = content = None
        if hasattr(chunk, "iloc"):
            labels = _hashes(chunk.index)
            order, content = _checksum(labels), _checksum(np.sort(labels))
        self.chunk = chunk
        self.summary = Summary(
            *layout_of(chunk), sparse.issparse(chunk), fingerprint(chunk), order, content
        )

    def __sizeof__(self) -> int:
        return sizeof(self.chunk)


def summary_of(computed: ComputedChunk) -> Summary:
    """Return the summary alone."""
    return computed.summary


def verified_chunk(computed: ComputedChunk, expected: int) -> Any:
    """Return the chunk, if it has the fingerprint of its first computation."""
    if computed.summary.fingerprint != expected:
        raise RowsChangedError("A chunk of the Dask collection changed when it was computed again.")
    return computed.chunk
