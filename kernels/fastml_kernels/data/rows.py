"""The row source: data as drivers see it.

A driver never holds the whole matrix. It makes passes over the rows, gets back sums that were added
in a fixed order, and updates its model. What it remembers of each row stays where the row is. So
one driver serves any source that can do these things, in memory or not.

There are two kinds of pass. In `sum_chunks` the function gets a few large blocks in turn, and its
kernel shares each among threads: use that for hot loops. In `map` and `total`, threads run
the Python function on small blocks.
"""

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from scipy import sparse

from fastml_kernels.data.chunks import Chunks, chunks_of
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen, is_mapped, working_dtype
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    check_interrupt,
    parallel_map,
    spans,
    thread_count,
)

Result = TypeVar("Result")

# Small blocks divide evenly among threads and stay in cache; large ones spend less time in Python.
# With b blocks a pass costs size/b + b·BLOCK_COST, which is least at b = √(size/BLOCK_COST).
BLOCK_COST, PREFERRED_BLOCKS = 2**15, 8
MAX_BLOCK_VALUES, MAX_BLOCK_ROWS = 2**22, 2**16
# Values that stay in cache, so that a second read of them is nearly free.
CACHED_VALUES = 2**18
# A job of more passes than this keeps its converted blocks. More passes spare more jobs the memory.
PASSES_WITHOUT_COPY = 2
# Fetching a value from a scattered row takes as long as so many multiply-adds.
GATHER_COST = 16
# The most rows in a block of `sum_chunks`, which is also the length of the shared weights of 1.
MAX_CALL_ROWS = 2**20


class RowState:
    """The arrays with an item for each of some consecutive rows, which their blocks share."""

    def __init__(self, start: int, n_rows: int) -> None:
        self.start, self.n_rows = start, n_rows
        self.arrays: dict[Any, Floats] = {}


@dataclass
class Block:
    """Consecutive rows: C-ordered and read-only if dense, and in the source's dtype."""

    start: int
    X: Matrix
    sample_weight: Floats  # float64
    state: dict[str, Any]  # the driver's own, kept for the next pass that has the same blocks
    row_state: RowState | None = None

    def per_row(self, name: Any, dtype: Any = np.float64, *shape: int) -> Floats:
        """Return the block's part of an array of all the rows, which passes of any kind share.

        It is allocated, as zeros, when it is first asked for.
        """
        shared = self.row_state
        assert shared is not None
        if name not in shared.arrays:
            shared.arrays.setdefault(name, np.zeros((shared.n_rows, *shape), dtype))
        first = self.start - shared.start
        return shared.arrays[name][first : first + len(self.sample_weight)]

    @property
    def span(self) -> slice:
        """The block's slice of all the rows."""
        return slice(self.start, self.start + len(self.sample_weight))


class _LazyBlock(Block):
    """A block whose rows are converted only if the pass reads them."""

    def __init__(self, block: Block, read: Callable[[Block], Matrix]) -> None:
        self.start, self.sample_weight, self.state = block.start, block.sample_weight, block.state
        self.row_state = block.row_state
        self._read = partial(read, block)

    @lazy
    def X(self) -> Matrix:
        return self._read()


class RowSource(Protocol):
    """What a driver may ask of its data. `work` is the multiply-adds of a whole pass."""

    shape: tuple[int, int]
    dtype: Any  # float32 or float64
    is_sparse: bool
    size: int  # stored values

    def map(self, function: Callable[[Block], Result], work: float) -> list[Result]:
        """Return the function's result for each block, in order."""

    def total(self, function: Callable[[Block], Result], work: float) -> Result:
        """Return the sum of the results, in order. Tuples add field by field."""

    def sum_chunks(
        self, function: Callable[[Block, Chunks], object], n_sums: int, work: float
    ) -> Floats:
        """Return the `n_sums` sums of a pass whose function calls a kernel on each large block.

        The kernel hands the `Chunks` to `sum_over_chunks`. Blocks are short enough for Ctrl-C, and
        how they are cut changes no bit of the sums.
        """

    def in_one_block(self, n_sums: int, work: float) -> tuple[Block, Chunks] | None:
        """Return all the rows and the chunks of `sum_chunks`, for a kernel that makes many passes.

        Return None if the rows are elsewhere, or would have to be copied and may not be.
        """

    def pop_per_row(self, name: Any) -> Floats:
        """Return the whole of an array that blocks made with `per_row`, and forget it."""

    def forget_per_row(self, *names: Any) -> None:
        """Free these arrays of `Block.per_row`, if they exist."""

    def take(self, rows: Ints) -> Matrix:
        """Return a few rows."""

    def part(self, rows: Ints, weights: Floats) -> "RowSource":
        """Return a source of a copy of a few rows, with these weights."""

    def beside(self, values: Ints) -> Any:
        """Return an array of all the rows in a form that blocks may slice, wherever they run."""

    def sample_if_remote(self, size: int, rng: np.random.Generator) -> tuple[Ints, Any] | None:
        """Return about `size` random rows' indices and weights, or None if the rows are at hand.

        Passes over rows on other machines are too slow for a driver that makes very many.
        """


def block_spans(n_rows: int, size: int) -> list[slice]:
    """Cut rows into blocks. The cuts depend on the shape alone, never on the threads."""
    row_size = max(1.0, size / max(1, n_rows))
    largest = min(MAX_BLOCK_ROWS, MAX_BLOCK_VALUES / row_size)
    n_blocks = max(n_rows / largest, min(PREFERRED_BLOCKS, math.isqrt(size // BLOCK_COST)))
    n_blocks = 1 if n_blocks < 2 and n_rows <= largest else 2 * int(np.ceil(n_blocks / 2))
    return spans(n_rows, -(-n_rows // n_blocks))


def _is_in_order(X: Matrix) -> bool:
    return sparse.issparse(X) or (X.flags.c_contiguous and X.flags.aligned)


def _may_be_copied(X: Matrix) -> bool:
    is_plain = X.dtype in (np.float32, np.float64) and _is_in_order(X)
    return not (is_plain or is_mapped(X))


@functools.cache
def _shared_ones(length: int) -> Floats:
    return frozen(np.ones(length))


def _ones(length: int) -> Floats:
    """Return read-only weights of 1. Fresh memory would cost a short job a fault for each page."""
    if length > MAX_CALL_ROWS:
        return frozen(np.ones(length))
    return _shared_ones(1 << (length - 1).bit_length())[:length]


class ArrayRows:
    """Rows of anything that can be sliced: an array, a memory map or a CSR matrix.

    A block in another dtype or order is converted when it is used. A job of many passes keeps the
    result, unless X is mapped from a file or is already C-ordered floats.
    """

    def __init__(
        self, X: Matrix, weights: Floats | None = None, n_jobs: int | None = None, dtype: Any = None
    ) -> None:
        self.shape, self.size, self.is_sparse = X.shape, X.size, sparse.issparse(X)
        self.dtype = np.dtype(dtype or working_dtype(X.dtype))
        self._X, self._n_jobs, self._n_reads = X, n_jobs, Counter[int]()
        self._cached: dict[int, Matrix] = {}
        self._is_ready = X.dtype == self.dtype and _is_in_order(X)
        self._weights = None if weights is None else frozen(weights, float)
        self._row_state = RowState(0, X.shape[0])
        self._states: dict[Any, dict[str, Any]] = {}  # of the blocks, by their first and last rows
        self._large_blocks: dict[tuple[int, int], Block] = {}
        self._n_chunked_passes = 0

    def _block(self, rows: slice, X: Matrix) -> Block:
        weights = _ones(X.shape[0]) if self._weights is None else self._weights[rows]
        state = self._states.setdefault((rows.start, rows.stop), {})
        return Block(self._row_state.start + rows.start, X, weights, state, self._row_state)

    @lazy
    def _small_blocks(self) -> tuple[list[Block], bool]:
        """The blocks, and whether they are converted. Another thread may convert X meanwhile."""
        is_ready = self._is_ready
        parts = [(rows, row_range(self._X, rows)) for rows in block_spans(self.shape[0], self.size)]
        blocks = [self._block(rows, self._converted(X) if is_ready else X) for rows, X in parts]
        return blocks, is_ready

    def _large_block(self, rows: slice) -> Block:
        if not self._is_ready:
            return self._block(rows, self._converted_by_threads(row_range(self._X, rows)))
        key = rows.start, rows.stop
        if key not in self._large_blocks:
            self._large_blocks[key] = self._block(rows, self._converted(row_range(self._X, rows)))
        return self._large_blocks[key]

    def _converted_by_threads(self, X: Matrix) -> Matrix:
        if self.is_sparse:
            return self._converted(X)
        out = np.empty(X.shape, self.dtype)
        parallel_map(
            lambda rows: np.copyto(out[rows], X[rows], "unsafe"),
            spans(len(X), CACHED_VALUES / 4 / max(1, X.shape[1])),
            thread_count(self._n_jobs, 16 * X.size),
        )
        return frozen(out)

    def _convert_all(self) -> None:
        """Keep a converted copy of X in its place, if that is allowed."""
        if not self._is_ready and _may_be_copied(self._X):
            self._cached = {}
            self._X, self._is_ready = self._converted_by_threads(self._X), True
            vars(self).pop("_small_blocks", None)

    def _converted(self, X: Matrix) -> Matrix:
        return X.astype(self.dtype, copy=False) if self.is_sparse else frozen(X, self.dtype)

    def _read(self, block: Block) -> Matrix:
        if (X := self._cached.get(block.start)) is None:
            X = self._converted(block.X)
            self._n_reads[block.start] += 1
            if self._n_reads[block.start] > PASSES_WITHOUT_COPY and _may_be_copied(self._X):
                self._cached[block.start] = X
        return X

    def _on_blocks(
        self, function: Callable[[Block], Result]
    ) -> tuple[Callable[[Block], Result], list[Block]]:
        blocks, are_converted = self._small_blocks
        if are_converted:
            return function, blocks
        return lambda block: function(_LazyBlock(block, self._read)), blocks

    def map(self, function: Callable[[Block], Result], work: float) -> list[Result]:
        return parallel_map(*self._on_blocks(function), thread_count(self._n_jobs, work))

    def total(self, function: Callable[[Block], Result], work: float) -> Result:
        return ordered_total(*self._on_blocks(function), thread_count(self._n_jobs, work))

    def sum_chunks(
        self, function: Callable[[Block, Chunks], object], n_sums: int, work: float
    ) -> Floats:
        self._n_chunked_passes += 1
        if self._n_chunked_passes > PASSES_WITHOUT_COPY:
            self._convert_all()
        n_rows = self.shape[0]
        chunks = chunks_of(n_rows, n_sums, work, thread_count(self._n_jobs))
        n_threads = chunks.team.n_threads
        call_rows = min(MAX_CALL_ROWS, n_rows * WORK_PER_CALL * n_threads / max(1.0, work))
        if not self._is_ready:  # the block is a copy, which should be small beside X
            call_rows = min(call_rows, n_rows * MAX_BLOCK_VALUES / 4 / max(1, self.size))
        chunks_per_call = max(1, int(call_rows / chunks.chunk_rows / n_threads)) * n_threads
        for rows in spans(n_rows, chunks_per_call * chunks.chunk_rows):
            check_interrupt()
            function(self._large_block(rows), chunks._replace(n_rows=rows.stop - rows.start))
        return chunks.total

    def in_one_block(self, n_sums: int, work: float) -> tuple[Block, Chunks] | None:
        self._convert_all()
        if not self._is_ready:
            return None
        chunks = chunks_of(self.shape[0], n_sums, work, thread_count(self._n_jobs))
        return self._large_block(slice(0, self.shape[0])), chunks

    def pop_per_row(self, name: Any) -> Floats:
        return self._row_state.arrays.pop(name)

    def forget_per_row(self, *names: Any) -> None:
        for name in names:
            self._row_state.arrays.pop(name, None)

    def take(self, rows: Ints) -> Matrix:
        n_values = len(rows) * self.shape[1]
        n_threads = thread_count(self._n_jobs, GATHER_COST * n_values)
        if self.is_sparse or n_threads == 1:
            return self._converted(self._X[rows])
        out = np.empty((len(rows), self.shape[1]), self.dtype)
        parallel_map(
            lambda span: np.copyto(out[span], self._X[rows[span]], "unsafe"),
            spans(len(rows), CACHED_VALUES / 4 / self.shape[1]),
            n_threads,
        )
        return frozen(out)

    def part(self, rows: Ints, weights: Floats) -> "ArrayRows":
        return ArrayRows(self.take(rows), weights, self._n_jobs)

    def beside(self, values: Ints) -> Ints:
        return values

    def sample_if_remote(self, size: int, rng: np.random.Generator) -> None:
        return None

    def within(self, start: int, states: dict[Any, Any]) -> "ArrayRows":
        """Become a larger source's rows from `start` on, whose blocks keep their states here."""
        self._row_state = states.setdefault("rows", RowState(start, self.shape[0]))
        self._states = states.setdefault("blocks", {})
        return self

    def astype(self, dtype: Any) -> "ArrayRows":
        """Return the same rows, handed out in another dtype."""
        other = copy.copy(self)
        other.dtype, other._cached = np.dtype(dtype), {}
        other._is_ready = self._is_ready and other.dtype == self.dtype
        other._large_blocks = {}
        vars(other).pop("_small_blocks", None)
        return other


def rows_of(X: Matrix, weights: Any = None, n_jobs: int | None = None, dtype: Any = None) -> Any:
    """Return the row source of a matrix, in memory or distributed."""
    return (
        X.source(weights, dtype)
        if isinstance(X, DistributedArray)
        else ArrayRows(X, weights, n_jobs, dtype)
    )


def row_range(X: Matrix, cut: slice) -> Matrix:
    """Return `X[cut]` as a view, which SciPy's own slicing does not."""
    if not sparse.issparse(X):
        return X[cut]
    starts = X.indptr[cut.start : cut.stop + 1]
    part = sparse.csr_array((cut.stop - cut.start, X.shape[1]), dtype=X.dtype)
    stored = slice(starts[0], starts[-1])
    part.data, part.indices, part.indptr = X.data[stored], X.indices[stored], starts - starts[0]
    return part


def all_weights(source: RowSource) -> Floats:
    """Return the weight of every row."""
    return np.concatenate(source.map(lambda block: block.sample_weight, 0))


def variance(source: RowSource) -> float:
    """Return the variance of all the values together, a sparse matrix's zeros among them."""
    count = source.shape[0] * source.shape[1]

    def stored(block: Block) -> Floats:
        return block.X.data if source.is_sparse else block.X

    mean = source.total(lambda block: stored(block).sum(dtype=float), source.size) / count

    def squares(block: Block) -> float:
        values = stored(block).reshape(-1)
        pieces = (values[cut] - mean for cut in spans(len(values), CACHED_VALUES // 4))
        return sum(np.square(piece, out=piece).sum() for piece in pieces)

    return float(source.total(squares, source.size) + (count - source.size) * mean**2) / count
