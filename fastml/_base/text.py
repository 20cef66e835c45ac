"""Reading a column of text or categories as a small table of values, and a code for each row.

Long columns are coded from their own buffers, so that only distinct values become Python objects.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fastml._base.categories import EXACT_INTEGERS
from fastml_kernels.data.dictionary import (
    BLOCK_ROWS,
    MISSING_LENGTH,
    ByteStrings,
    dictionary_encode,
    fixed_width_blocks,
)
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.threads import check_interrupt, spans

# Below so many rows, Python has read a column before the kernel's buffers are ready.
MIN_KERNEL_ROWS = 512


class Coded(NamedTuple):
    """A column whose row i holds `values[codes[i]]`. The codes are int32, and never negative.

    The values are what an array of the column would hold, missing ones too. Some may repeat, and
    some may belong to no row.
    """

    values: np.ndarray
    codes: Ints


def _row_by_row(vector: np.ndarray) -> Coded:
    return Coded(vector, np.arange(len(vector), dtype=np.int32))


def _by_hash(vector: np.ndarray) -> Coded:
    """Code a vector with a dict. pandas would end each string at its first NUL, and merge them."""
    code_of: dict[Any, int] = defaultdict(itertools.count().__next__)
    codes = np.empty(len(vector), np.int32)
    for span in spans(len(vector), BLOCK_ROWS):
        check_interrupt()
        items = vector[span].tolist()
        try:
            codes[span] = np.fromiter(map(code_of.__getitem__, items), np.int32, len(items))
        except TypeError:  # cells such as lists have no hash
            return _row_by_row(vector)
    values = np.fromiter(code_of, object, len(code_of))
    return Coded(values.astype(vector.dtype, copy=False), codes)


def _by_bytes(vector: np.ndarray) -> Coded:
    first_rows, codes = dictionary_encode(fixed_width_blocks(vector), len(vector))
    return Coded(vector[first_rows], codes)


def _read_integers(vector: np.ndarray) -> Coded:
    """Code integers that lie close together by their distance from the least, with no hash."""
    low, high = int(vector.min()), int(vector.max())
    if high - low >= len(vector) // 8 or max(-low, high) >= 2**31:
        return _by_bytes(vector)
    codes = np.subtract(vector, low, dtype=np.int32, casting="unsafe")
    return Coded(np.arange(low, high + 1).astype(vector.dtype), codes)


def _shares_objects(vector: np.ndarray) -> bool:
    """Return whether most rows hold the very object of another row, as parsers leave them."""
    sample = vector[:MIN_KERNEL_ROWS].tolist()
    return len(set(map(id, sample))) < len(sample) // 2


def _read_vector(vector: np.ndarray) -> Coded:
    kind = vector.dtype.kind
    if len(vector) < MIN_KERNEL_ROWS:
        return _by_hash(vector) if kind in "OUST" else _row_by_row(vector)
    if kind in "iu":
        return _read_integers(vector)
    if kind not in "OT":
        return _by_bytes(vector)
    if kind == "O" and _shares_objects(vector):
        objects, codes = _by_bytes(vector)
        values, merged = _by_hash(objects)
        return Coded(values, codes if len(values) == len(objects) else merged[codes])
    return _by_hash(vector)


def _polars_blocks(strings: Any) -> Iterator[ByteStrings]:
    """Yield a polars series of strings, which lie apart, joined end to end."""
    for span in spans(len(strings), BLOCK_ROWS):
        block = strings[span]
        lengths = block.str.len_bytes().fill_null(0).to_numpy().astype(np.int64)
        starts = lengths.cumsum() - lengths
        if block.null_count():
            lengths[block.is_null().to_numpy()] = MISSING_LENGTH
        data = block.str.join("").cast(bytes).item()
        yield ByteStrings(np.frombuffer(data, np.uint8), starts, lengths)


def _exact(values: np.ndarray, source: Any) -> np.ndarray:
    """Return the values, as objects if a missing one has made floats of the source's long ids."""
    if values.dtype.kind == "f" and (np.abs(values) >= EXACT_INTEGERS).any():
        items = list(source)
        if any(isinstance(item, int | np.integer) for item in items):
            pairs = zip(items, np.isnan(values), strict=True)
            return np.array([np.nan if is_nan else int(item) for item, is_nan in pairs], object)
    return values


def _read_pandas(column: Any) -> Coded:
    array, dtype = column.array, column.dtype
    if isinstance(dtype, np.dtype):
        return _read_vector(column.to_numpy())
    if dtype.name == "category" and len(dtype.categories) <= len(array):
        codes, table = array.codes.astype(np.int32), np.arange(len(dtype.categories))
        if (is_missing := codes < 0).any():
            codes[is_missing], table = len(table), np.append(table, -1)
        distinct = array.from_codes(table, dtype=dtype)
    elif is_text_series(column) and (dtype.storage == "python" or len(array) < MIN_KERNEL_ROWS):
        return _read_vector(np.asarray(array))
    else:  # for text, this is Arrow's own dictionary encoding
        codes, distinct = column.factorize(use_na_sentinel=False)
    return Coded(_exact(np.asarray(distinct), distinct), codes.astype(np.int32, copy=False))


def _read_polars(column: Any) -> Coded:
    if len(column) < MIN_KERNEL_ROWS or not is_text_series(column):
        return _read_vector(_exact(column.to_numpy(), column))
    if str(column.dtype) == "String":
        blocks = _polars_blocks(column)
    else:
        blocks = fixed_width_blocks(column.to_physical().to_numpy())
    first_rows, codes = dictionary_encode(blocks, len(column))
    return Coded(column.gather(first_rows).to_numpy(), codes)


def is_text_series(column: Any) -> bool:
    """Return whether this is a series of pandas' strings or objects, or of polars' text types.

    `read_text` gives each value of such a series once, and none that it lacks.
    """
    if nw.dependencies.is_polars_series(column):
        return column.dtype.base_type().__name__ in ("String", "Categorical", "Enum")
    if not nw.dependencies.is_pandas_series(column):
        return False
    if hasattr(column.dtype, "pyarrow_dtype"):
        return str(column.dtype.pyarrow_dtype) in ("string", "large_string")
    return column.dtype.name in ("object", "str", "string")


def read_text(column: Any) -> Coded:
    """Return a pandas or polars series, or a vector, as codes. It may be of any type."""
    if nw.dependencies.is_pandas_series(column):
        return _read_pandas(column)
    if nw.dependencies.is_polars_series(column):
        return _read_polars(column)
    return _read_vector(np.asarray(column))
