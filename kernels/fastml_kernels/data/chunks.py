"""Passes over rows inside one kernel call, with the same bits for any number of threads.

Rows are cut into *chunks*, by the shape of the job alone, and threads claim chunks. Each chunk adds
its rows to a zeroed vector of sums, and these are added to the total in the chunks' order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of

# A chunk has at least so many multiply-adds, about 10 µs, which outweigh claiming it. It also has
# at least so many for each of its sums, which outweigh zeroing and adding them.
MIN_CHUNK_WORK, WORK_PER_SUM = 2**17, 128
# Chunks grow past that while there are more than this: enough for 64 threads to end together.
PREFERRED_CHUNKS = 512
# They do not grow past so many multiply-adds, so that a call can stay short, or so many rows.
MAX_CHUNK_WORK, MAX_CHUNK_ROWS = 2**24, 2**14
# Chunks start at multiples of this, so that no two write to one cache line of a per-row array.
CHUNK_ALIGNMENT = 16
# Sums that wait to be added: at most so many bytes for each thread, but two chunks' in any case.
PENDING_BYTES = 2**20
# One task adds so many columns of the chunks' sums.
COLUMNS_PER_TASK = 256


class Chunks(NamedTuple):
    """How a kernel shares out `n_rows` rows, and where their sums go."""

    team: Team
    n_rows: int
    chunk_rows: int
    total: Floats  # (n_sums,): `sum_over_chunks` adds to it
    pending: Floats  # workspace: the sums of some chunks, a row for each


def rows_per_chunk(n_rows: int, n_sums: int, work: float) -> int:
    """Return the rows of a chunk, for a pass of `work` multiply-adds and `n_sums` sums."""
    chunk_work = min(max(MIN_CHUNK_WORK, work / PREFERRED_CHUNKS), MAX_CHUNK_WORK)
    rows = min(n_rows * chunk_work / max(1.0, work), MAX_CHUNK_ROWS)
    rows = max(rows, n_rows * WORK_PER_SUM * n_sums / max(1.0, work))
    n_chunks = max(1, int(n_rows / max(1.0, rows)))
    if n_chunks > 2:
        n_chunks -= n_chunks % 2  # an even number, for the commonest teams
    return round_up(max(1, math.ceil(n_rows / n_chunks)), CHUNK_ALIGNMENT)


def chunks_of(n_rows: int, n_sums: int, work: float, n_threads: int) -> Chunks:
    """Return the chunks of a pass over all the rows, with a total of zeros.

    `n_threads` is `thread_count(n_jobs)`. A pass of few chunks takes fewer.
    """
    chunk_rows = rows_per_chunk(n_rows, n_sums, work)
    n_chunks = max(1, -(-n_rows // chunk_rows))
    team = team_of(min(n_threads, n_chunks))
    width = round_up(n_sums, CACHE_LINE // 8)
    per_thread = max(2, PENDING_BYTES // (8 * max(1, width)))
    n_pending = min(n_chunks, per_thread * team.n_threads)
    pending = aligned_empty((n_pending, width), np.float64)
    return Chunks(team, n_rows, chunk_rows, np.zeros(n_sums), pending)


@inline
def _run_chunk(
    index: int, thread: int, chunks: Chunks, first: int, task: Any, arguments: tuple[Any, ...]
) -> None:
    sums = chunks.pending[index, : len(chunks.total)]
    for j in range(len(sums)):
        sums[j] = 0
    start = (first + index) * chunks.chunk_rows
    task(start, min(start + chunks.chunk_rows, chunks.n_rows), thread, sums, *arguments)


@inline
def _add_columns(index: int, thread: int, pending: Floats, total: Floats) -> None:
    first = index * COLUMNS_PER_TASK
    columns = total[first : first + COLUMNS_PER_TASK]
    for i in range(len(pending)):
        sums = pending[i, first:]
        for j in range(len(columns)):
            columns[j] += sums[j]


@subroutine
def _add_pending(chunks: Chunks, count: int) -> None:
    """Add the first `count` rows of pending sums to the total, in order."""
    n_tasks = -(-len(chunks.total) // COLUMNS_PER_TASK)
    parallel_for(chunks.team, n_tasks, _add_columns, (chunks.pending[:count], chunks.total))


@inline
def sum_over_chunks(chunks: Chunks, task: Any, arguments: tuple[Any, ...]) -> None:
    """Run `task(start, stop, thread, sums, *arguments)` on each chunk, and add up the `sums`.

    The `@inline` task adds rows `start:stop` to `sums`, which is zeros like `chunks.total`, and may
    write to those rows of other arrays. A pass that only does the latter has no sums.
    """
    n_chunks, n_pending = -(-chunks.n_rows // chunks.chunk_rows), len(chunks.pending)
    for first in range(0, n_chunks, n_pending):
        count = min(n_pending, n_chunks - first)
        parallel_for(chunks.team, count, _run_chunk, (chunks, first, task, arguments))
        _add_pending(chunks, count)
