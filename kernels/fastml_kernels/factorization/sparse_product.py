"""The product of sparse rows with a dense matrix of a few columns, whose sums stay in registers."""

from collections.abc import Iterator

import numpy as np

from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    SparseRows,
    aligned_empty,
    frozen,
    round_up,
    sparse_rows,
)
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import VECTOR_BYTES, Vector, fma, lanes, load, store, zeros
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count

# A factor's rows are padded with zeros to a multiple of this: whole vectors of either dtype.
PADDING = max(8, VECTOR_BYTES // 4)
TWO_PADDINGS, FOUR_PADDINGS = 2 * PADDING, 4 * PADDING
# Multiply-adds in a task. Fewer divide more evenly among threads; more spend less on claiming.
TASK_WORK = 2**16
# Starting on a row takes as long as so many stored values.
ROW_COST = 4


def padded(factor: Floats) -> Floats:
    """Return a copy in float64, with columns of zeros up to a multiple of `PADDING`."""
    n_rows, n_columns = factor.shape
    out = aligned_empty((n_rows, round_up(n_columns, PADDING)), np.float64)
    out[:, :n_columns] = factor
    out[:, n_columns:] = 0
    return out


@inline
def _combine_strip(
    columns: Ints, weights: Floats, B: Floats, first: int, total: Vector, out: Floats
) -> int:
    for position in range(len(columns)):
        total = fma(load(B, (columns[position], first), lanes(total)), weights[position], total)
    store(out, first, total)
    return first + lanes(total)


@subroutine
def combine_rows(columns: Ints, weights: Floats, B: Floats, out: Floats) -> None:
    """Write Σₚ weights[p]·B[columns[p]] to `out`, which is as long as B's padded rows."""
    first = 0
    while first + FOUR_PADDINGS <= len(out):
        first = _combine_strip(columns, weights, B, first, zeros(out, FOUR_PADDINGS), out)
    if first + TWO_PADDINGS <= len(out):
        first = _combine_strip(columns, weights, B, first, zeros(out, TWO_PADDINGS), out)
    if first < len(out):
        _combine_strip(columns, weights, B, first, zeros(out, PADDING), out)


@inline
def _multiply_rows(
    index: int, thread: int, bounds: Ints, rows: SparseRows, B: Floats, out: Floats
) -> None:
    for i in range(bounds[index], bounds[index + 1]):
        start, stop = rows.starts[i], rows.starts[i + 1]
        combine_rows(rows.columns[start:stop], rows.values[start:stop], B, out[i])


@kernel
def _multiply(team: Team, bounds: Ints, rows: SparseRows, B: Floats, out: Floats) -> None:
    """Write out[i] = Σⱼ X[i, j]·B[j]. Task t takes the rows `bounds[t]:bounds[t + 1]`."""
    parallel_for(team, len(bounds) - 1, _multiply_rows, (bounds, rows, B, out))


class SparseTasks:
    """CSR rows, cut into tasks of equal work for a factor of this width.

    Equal numbers of rows would not do: a few words of a corpus hold much of its transpose.
    """

    def __init__(self, X: Matrix, width: int, n_jobs: int | None) -> None:
        self.rows = sparse_rows(X)
        n_rows = X.shape[0]
        work_before = (self.rows.starts + ROW_COST * np.arange(n_rows + 1)) * width
        firsts = work_before.searchsorted(np.arange(0, work_before[-1], TASK_WORK))
        self._bounds = frozen(np.unique(np.append(firsts, n_rows)), np.int64)
        self.team = team_of(thread_count(n_jobs, 8 * work_before[-1]))

    def calls(self) -> Iterator[Ints]:
        """Yield the bounds of the tasks of each call of a kernel."""
        for tasks in spans(len(self._bounds) - 1, WORK_PER_CALL / TASK_WORK):
            check_interrupt()
            yield self._bounds[tasks.start : tasks.stop + 1]

    def multiply(self, B: Floats, out: Floats) -> None:
        """Write X·B to `out`. Both are `padded`."""
        for bounds in self.calls():
            _multiply(self.team, bounds, self.rows, frozen(B), out)
