"""The Gram (kernel) matrix K[i, j] = K(xᵢ, xⱼ), computed a few kernel rows at a time.

The whole matrix is never held. A caller selects some columns, and then asks for rows of them:

    block = gram.select_columns(columns)
    block.write_rows(rows, out, n_threads)          # out = K[rows, columns]
    block.add_rows(rows, weights, sums, n_threads)  # sums += weights @ K[rows, columns]

Both are cases of `compute_rows`, which adds rows up and stores some of them in the same pass, as a
gradient update with a cache needs. `DenseGram`, `SparseGram`, `PrecomputedGram` and `CallableGram`
differ only in how they compute the rows.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.parallel import Team, team_of
from fastml_kernels.runtime.threads import thread_count

# With larger kernel values, the squares of their weighted sums could overflow.
MAX_KERNEL_VALUE = 1e140
# A compiled loop's hand-off is about this many times cheaper than `thread_count` assumes.
HAND_OFF_SAVING = 8
# Several tasks for each thread even out their speeds.
TASKS_PER_THREAD = 4
# The slot of a row that is not stored.
NO_SLOT = -1


class RowOutput(NamedTuple):
    """Where computed kernel rows go. For the r-th row:

    sums += weights[r]·row,   and   stored[slots[r]] = row   unless slots[r] is `NO_SLOT`
    """

    weights: Floats  # (n_rows,)
    sums: Floats  # (n_columns,)
    slots: Ints  # (n_rows,)
    stored: Floats  # (n_slots, at least n_columns)


@inline
def output_for_rows(output: RowOutput, span: slice) -> RowOutput:
    """Return the output for a span of its rows. It has the same sums and storage."""
    return RowOutput(
        weights=output.weights[span],
        sums=output.sums,
        slots=output.slots[span],
        stored=output.stored,
    )


class GramColumns:
    """Some columns of a Gram matrix, whose rows are computed on demand."""

    n_columns: int
    dtype: Any = np.float64

    def compute_rows(self, rows: Ints, output: RowOutput, n_threads: int) -> None:
        """Compute these kernel rows, and add up or store them as `output` says."""
        raise NotImplementedError

    def write_rows(self, rows: Ints, out: Floats, n_threads: int) -> None:
        """Write these kernel rows to the first columns of `out`."""
        output = RowOutput(
            weights=np.zeros(len(out)),
            sums=np.zeros(self.n_columns),
            slots=np.arange(len(out)),
            stored=out,
        )
        self.compute_rows(rows, output, n_threads)

    def add_rows(self, rows: Ints, weights: Floats, sums: Floats, n_threads: int) -> None:
        """Add the weighted sum of these kernel rows to `sums`."""
        output = RowOutput(
            weights=weights,
            sums=sums,
            slots=np.full(len(weights), NO_SLOT),
            stored=np.empty((0, 0), self.dtype),
        )
        self.compute_rows(rows, output, n_threads)


class RowCosts(NamedTuple):
    """A weighted sum of r kernel rows takes per_call + r·per_row multiply-adds for each column."""

    per_call: float
    per_row: float


class Gram(Protocol):
    """The Gram matrix of a kernel function on some training samples."""

    dtype: Any  # of the kernel values
    costs: RowCosts
    max_value: float  # a bound on their magnitude
    is_thread_safe: bool
    is_worth_caching: bool  # whether reading a row from a cache is quicker than computing it

    @property
    def rounding_error(self) -> float:
        """Return a bound on the rounding error of one kernel value."""

    def select_columns(self, columns: Ints, Y: Matrix | None = None) -> GramColumns:
        """Return the columns for these training samples or, if Y is given, for these rows of Y."""

    def in_float32(self) -> "Gram | None":
        """Return the same matrix in float32, or None unless that is quicker and accurate enough."""


@inline
def padded_to_strips(length: int) -> int:
    """Round a length up to whole SIMD strips."""
    return length + -length % WIDEST_STRIP


def team_for(n_threads: int, work: float) -> Team:
    """Return the team, of at most `n_threads`, for a loop of about `work` multiply-adds."""
    return team_of(thread_count(n_threads, HAND_OFF_SAVING * work))


@inline
def task_count(team: Team, span: tuple[int, int]) -> int:
    """Return the number of tasks into which to cut a range of rows or columns."""
    if team.n_threads == 1:
        return 1
    return min(
        TASKS_PER_THREAD * team.n_threads, padded_to_strips(span[1] - span[0]) // WIDEST_STRIP
    )


@inline
def task_span(span: tuple[int, int], task: int, n_tasks: int) -> tuple[int, int]:
    """Return one of `n_tasks` even parts of a range, cut at whole strips."""
    start, stop = span
    n_strips = padded_to_strips(stop - start) // WIDEST_STRIP
    first, last = task * n_strips // n_tasks, (task + 1) * n_strips // n_tasks
    return start + first * WIDEST_STRIP, min(stop, start + last * WIDEST_STRIP)


def kernel_block(gram: Gram, rows: Ints, columns: Ints, n_threads: int) -> Floats:
    """Return K[rows, columns]."""
    out = np.empty((len(rows), len(columns)))
    gram.select_columns(columns).write_rows(rows, out, n_threads)
    return out


def weighted_row_sum(
    gram: Gram, rows: Ints, weights: Floats, columns: Ints, n_threads: int
) -> Floats:
    """Return weights @ K[rows, columns], skipping the rows whose weight is zero."""
    sums = np.zeros(len(columns))
    nonzero = np.flatnonzero(weights)
    if len(nonzero):
        gram.select_columns(columns).add_rows(rows[nonzero], weights[nonzero], sums, n_threads)
    return sums


def check_kernel_magnitude(largest: float) -> float:
    """Return the largest absolute kernel value, or raise ValueError if it risks overflow."""
    if not largest <= MAX_KERNEL_VALUE:
        raise ValueError(
            f"The kernel overflows: its values reach {largest:.3g}, too large for float64. "
            "Scale the columns, as StandardScaler does, or lower gamma or degree."
        )
    return largest
