"""Writing transformers' columns side by side into one output, a block of rows at a time."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastml._base.columns import Coded, Columns, OneHot
from fastml._base.schema import Schema, csr_class, learn, numeric_column
from fastml_kernels.runtime.arrays import Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Some columns of the output: a matrix, a coded column or a one-hot block.
Piece: TypeAlias = np.ndarray | Coded | OneHot

# A block has about so many values, which stay in cache while each piece adds its own. It has at
# least so many rows, which outweigh the Python that a piece costs.
BLOCK_VALUES, MIN_BLOCK_ROWS = 2**17, 2**12
# Writing a value to fresh memory takes as long as so many multiply-adds.
VALUE_COST = 16


def _pieces(parts: Sequence[Columns]) -> list[Piece]:
    pieces: list[Piece] = []
    for part in parts:
        if (matrix := part.matrix) is not None:
            pieces.append(matrix)
        else:
            pieces += [c[:, None] if isinstance(c, np.ndarray) else c for c in part.columns]
    return pieces


def _width(piece: Piece) -> int:
    if isinstance(piece, np.ndarray):
        return piece.shape[1]
    return piece.width if isinstance(piece, OneHot) else 1


def _common_dtype(pieces: Sequence[Piece]) -> np.dtype[Any]:
    dtypes = {piece.values.dtype if isinstance(piece, Coded) else piece.dtype for piece in pieces}
    return np.result_type(*dtypes or [np.float64])


def _by_blocks(write: Callable[[slice], None], out: np.ndarray, n_jobs: int | None) -> None:
    blocks = spans(len(out), max(MIN_BLOCK_ROWS, BLOCK_VALUES / max(1, out.shape[1])))
    parallel_map(write, blocks, thread_count(n_jobs, VALUE_COST * out.size))


def _single_row(pieces: Sequence[Piece], dtype: Any) -> np.ndarray:
    """Return the one row of a served request. Cell by cell is quicker than NumPy's calls."""
    widths = list(map(_width, pieces))
    row, start = np.zeros(sum(widths), dtype), 0
    for piece, width in zip(pieces, widths, strict=True):
        if isinstance(piece, np.ndarray):
            row[start : start + width] = piece
        elif isinstance(piece, Coded):
            row[start] = piece.values[piece.codes.item()]
        elif (place := piece.places.item(piece.codes.item())) >= 0:
            row[start + place] = 1
        start += width
    return row


def _csr(data: np.ndarray, indices: Ints, starts: Ints, n_columns: int) -> Matrix:
    """Return CSR rows of the kind that scikit-learn is set to give. Their columns are in order."""
    out = csr_class()((data, indices, starts), (len(starts) - 1, n_columns))
    out.has_canonical_format = True
    return out


def _dense(pieces: Sequence[Piece], n_rows: int, dtype: Any, n_jobs: int | None) -> np.ndarray:
    if n_rows == 1:
        return _single_row(pieces, dtype)[None]
    n_columns = sum(map(_width, pieces))
    require_memory(
        n_rows * n_columns * np.dtype(dtype).itemsize,
        f"A dense output of {n_rows:,} rows and {n_columns:,} columns",
        "Ask for a sparse one, or for fewer categories.",
    )
    out = np.zeros((n_rows, n_columns), dtype)

    def write(rows: slice) -> None:
        block, start = out[rows], 0
        cells, row_starts = block.reshape(-1), np.arange(len(block)) * n_columns
        for piece in pieces:
            if isinstance(piece, np.ndarray):
                block[:, start : start + piece.shape[1]] = piece[rows]
            elif isinstance(piece, Coded):
                block[:, start] = piece.values.take(piece.codes[rows])
            else:
                places = piece.places.take(piece.codes[rows])
                cells[start:][(row_starts + places)[places >= 0]] = 1
            start += _width(piece)

    _by_blocks(write, out, n_jobs)
    return out


def _sparse(pieces: Sequence[Piece], n_rows: int, dtype: Any, n_jobs: int | None) -> Matrix:
    """Give each row a slot for each value that it may store, fill them, and drop the zeros."""
    if n_rows == 1:
        row = _single_row(pieces, dtype)
        stored = row.nonzero()[0].astype(np.int32)
        return _csr(row[stored], stored, np.array([0, len(stored)], np.int32), len(row))
    pieces = [piece for piece in pieces if _width(piece)]
    n_columns = sum(map(_width, pieces))
    n_slots = sum(piece.shape[1] if isinstance(piece, np.ndarray) else 1 for piece in pieces)
    is_long = max(n_rows * n_slots, n_columns) > np.iinfo(np.int32).max
    indices = np.empty((n_rows, n_slots), np.int64 if is_long else np.int32)
    data = np.empty((n_rows, n_slots), dtype)

    def write(rows: slice) -> None:
        values, columns = data[rows], indices[rows]
        slot = start = 0
        for piece in pieces:
            if isinstance(piece, np.ndarray):
                slots = slice(slot, slot + piece.shape[1])
                values[:, slots] = piece[rows]
                columns[:, slots] = np.arange(start, start + piece.shape[1], dtype=columns.dtype)
                slot = slots.stop - 1
            elif isinstance(piece, Coded):
                values[:, slot], columns[:, slot] = piece.values.take(piece.codes[rows]), start
            else:
                places = piece.places.take(piece.codes[rows])
                values[:, slot], columns[:, slot] = places >= 0, places + start
            slot, start = slot + 1, start + _width(piece)

    _by_blocks(write, data, n_jobs)
    starts = np.arange(n_rows + 1, dtype=indices.dtype) * n_slots
    out = _csr(data.ravel(), indices.ravel(), starts, n_columns)
    out.eliminate_zeros()
    return out


def assemble(
    parts: Sequence[Columns], as_sparse: bool | None = None, n_jobs: int | None = None
) -> Any:
    """Return the parts as one array or CSR matrix. By default it is sparse if all of them are."""
    pieces, n_rows = _pieces(parts), parts[0].n_rows
    dtype = _common_dtype(pieces)
    if not (all(part.is_sparse for part in parts) if as_sparse is None else as_sparse):
        return _dense(pieces, n_rows, dtype, n_jobs)
    try:
        return _sparse(pieces, n_rows, dtype if dtype.kind in "biuf" else np.float64, n_jobs)
    except ValueError as error:
        if dtype.kind in "biuf":
            raise
        raise ValueError(
            "For a sparse output, all columns should be numeric. Encode the others, or set "
            "sparse_threshold=0."
        ) from error


def n_stored(part: Columns) -> int:
    """Return how many values a part would store on its own."""
    if not part.is_sparse:
        return part.n_rows * part.shape[1]
    total: Any = 0
    for column in part.columns:
        is_partial = isinstance(column, OneHot) and (column.places < 0).any()
        total += np.count_nonzero(column.places[column.codes] >= 0) if is_partial else part.n_rows
    return int(total)


def numbers_of(X: Columns, n_jobs: int | None = None) -> np.ndarray:
    """Return columns as one matrix in their common dtype, or raise the error that names one."""
    if X.matrix is not None:
        return X.matrix
    pieces: list[Piece] = []
    for j, column in enumerate(X.columns):
        values = column.values if isinstance(column, Coded) else column
        if values.dtype.kind not in "biuf":
            values = numeric_column(values, f"In X, {X.schema.column(j)}")
        pieces.append(Coded(values, column.codes) if isinstance(column, Coded) else values[:, None])
    return _dense(pieces, X.n_rows, _common_dtype(pieces), n_jobs)


def learn_numbers(X: Any, n_jobs: int | None = None) -> tuple[Matrix, Schema]:
    """Return training data of numbers, which may be `Columns`, as a matrix and its schema."""
    return (numbers_of(X, n_jobs), X.schema) if isinstance(X, Columns) else learn(X)


def float_dtype(X: Matrix) -> np.dtype[Any]:
    """Return the dtype of a transformer's fractions: float32 for float32, and else float64."""
    return np.dtype(np.float32 if X.dtype.kind == "f" and X.dtype.itemsize == 4 else np.float64)


def is_writable_as(X: Any, dtype: np.dtype[Any]) -> bool:
    """Return whether `copy=False` may put a result of this dtype in the user's own container."""
    is_array = isinstance(X, np.ndarray) and not np.ma.isMaskedArray(X)
    return is_array and X.dtype == dtype and X.flags.writeable
