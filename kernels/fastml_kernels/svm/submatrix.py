"""The kernel matrix of one problem, K[rows, rows], indexed by position in `rows`.

`Submatrix` works on any Gram matrix and on several threads. `CompiledSubmatrix` has the same
methods for use inside a kernel, so that many small problems can run in parallel without the GIL.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.tiles import Points, gather, new_panel
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.threads import check_interrupt
from fastml_kernels.svm.dense_gram import (
    MIN_BLOCK_ROWS,
    DenseGram,
    KernelRowReduction,
    select_points,
    sweep_tiles,
)
from fastml_kernels.svm.functions import KernelTransform
from fastml_kernels.svm.gram import Gram, RowCosts, RowOutput, output_for_rows, team_for
from fastml_kernels.svm.row_cache import (
    CACHE_READ_COST,
    add_stored_rows,
    add_stored_rows_in_parallel,
)


class Submatrix:
    """K[rows, rows] of any Gram matrix."""

    def __init__(self, gram: Gram, rows: Ints, n_threads: int) -> None:
        self.costs = gram.costs
        self._gram = gram
        self._rows = rows
        self._n_threads = n_threads
        self._columns = gram.select_columns(rows)

    def write_block(self, positions: Ints, out: Floats) -> None:
        """Write the square block at these positions to the first columns of `out`."""
        check_interrupt()
        rows = self._rows[positions]
        self._gram.select_columns(rows).write_rows(rows, out, self._n_threads)

    def compute_rows(self, positions: Ints, output: RowOutput) -> None:
        """Compute the kernel rows at these positions, and pass them to `output`."""
        self._columns.compute_rows(self._rows[positions], output, self._n_threads)

    def add_cached_rows(self, output: RowOutput) -> None:
        """Add the rows that are already in the output's slots to its sums."""
        work = CACHE_READ_COST * len(output.slots) * len(output.sums)
        add_stored_rows_in_parallel(team_for(self._n_threads, work), output)


class _IndexBuffer(NamedTuple):
    """Two views of one array. `Points` must have read-only indices, or the tiles compile again."""

    writable: Ints
    read_only: Ints


def _new_index_buffer(size: int) -> _IndexBuffer:
    indices = np.empty(size, np.int64)
    return _IndexBuffer(indices, frozen(indices))


@inline
def _points_at(points: Points, positions: Ints, buffer: _IndexBuffer) -> Points:
    """Return the points at these positions, keeping their indices in `buffer`."""
    for k in range(len(positions)):
        buffer.writable[k] = points.chosen[positions[k]]
    return select_points(points, points.X, buffer.read_only[: len(positions)])


@inline
def _compute_rows(matrix: Any, positions: Ints, columns: Points, output: RowOutput) -> None:
    """Compute the kernel rows at these positions against `columns`, a block of rows at a time."""
    all_columns = (0, len(output.sums))
    for start in range(0, len(positions), MIN_BLOCK_ROWS):
        n_rows = min(MIN_BLOCK_ROWS, len(positions) - start)
        block = slice(start, start + n_rows)
        rows = matrix.packed_rows[: n_rows + -n_rows % TILE_ROWS]
        gather(_points_at(matrix.points, positions[block], matrix.row_indices), 1.0, 0.0, rows)
        reduction = KernelRowReduction(matrix.transform, output_for_rows(output, block))
        sweep_tiles(matrix.metric, reduction, columns, all_columns, rows, 0, matrix.panel)


@strategy
class CompiledSubmatrix(NamedTuple):
    """A `Submatrix` of dense data that kernels can call. The fields after `points` are buffers."""

    costs: RowCosts
    metric: Any
    transform: KernelTransform
    points: Points
    row_indices: _IndexBuffer
    column_indices: _IndexBuffer
    consecutive_slots: Ints  # 0, 1, 2, ...
    zero_weights: Floats
    unused_sums: Floats
    packed_rows: Floats
    panel: Floats

    def write_block(self, positions: Ints, out: Floats) -> None:
        size = len(positions)
        output = RowOutput(
            weights=self.zero_weights[:size],
            sums=self.unused_sums[:size],
            slots=self.consecutive_slots[:size],
            stored=out,
        )
        columns = _points_at(self.points, positions, self.column_indices)
        _compute_rows(self, positions, columns, output)

    def compute_rows(self, positions: Ints, output: RowOutput) -> None:
        _compute_rows(self, positions, self.points, output)

    def add_cached_rows(self, output: RowOutput) -> None:
        add_stored_rows(output, (0, len(output.sums)))


def new_compiled_submatrix(gram: DenseGram, rows: Ints) -> CompiledSubmatrix:
    """Return K[rows, rows] in the form that a kernel can take."""
    n_rows = len(rows)
    n_features = len(gram.origin)
    return CompiledSubmatrix(
        costs=gram.costs,
        metric=gram.metric,
        transform=gram.transform,
        points=gram.points(rows),
        row_indices=_new_index_buffer(n_rows),
        column_indices=_new_index_buffer(n_rows),
        consecutive_slots=np.arange(n_rows),
        zero_weights=np.zeros(n_rows),
        unused_sums=np.zeros(n_rows),
        packed_rows=np.zeros((MIN_BLOCK_ROWS, n_features + 1), gram.dtype),
        panel=new_panel(n_features, gram.dtype),
    )
