"""Rows grouped into queries, the sharing of queries among threads, and the sort of one query.

A *query* is a set of rows that are ranked against each other. They need not be adjacent. One thread
does all of a query's work, so no result depends on the number of threads.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.parallel import Team, team_of
from fastml_kernels.runtime.simd import full_like, load, store, where, zeros
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, thread_count

# The rows whose places are counted together. Workspaces are padded to a multiple of it.
COUNTED_LANES = 16
# Runs of so many rows are sorted by counting, which is quadratic but has no branch, then merged.
RUN_LENGTH = 128
# A task is the queries that begin within so many rows. Fewer share the work more evenly.
ROWS_PER_TASK = 1024
# About the multiply-adds that take as long as sorting one row.
SORT_WORK = 200


class Queries(NamedTuple):
    """Query q has the rows `rows[starts[q]:starts[q + 1]]`, in increasing order. None is empty."""

    starts: Ints
    rows: Ints

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    def means(self, values: Floats) -> Floats:
        """Return each query's mean of its rows' values."""
        return np.add.reduceat(values[self.rows], self.starts[:-1]) / self.lengths


def group_rows(codes: Ints, is_kept: Ints | None = None) -> Queries:
    """Return the queries of the rows, or of those kept, in the order of their codes from 0 up."""
    # NumPy sorts 16-bit integers in linear time.
    rows = codes.astype(np.min_scalar_type(codes.max())).argsort(kind="stable")
    if is_kept is not None:
        rows = rows[is_kept[rows]]
        codes = codes[is_kept]
    counts = np.bincount(codes)
    starts = np.append(0, counts[counts > 0].cumsum())
    return Queries(frozen(starts, np.int64), frozen(rows, np.int64))


def equal_queries(n_queries: int, length: int) -> Queries:
    """Return the queries of a flattened matrix that has one in each of its rows."""
    starts = length * np.arange(n_queries + 1)
    return Queries(frozen(starts, np.int64), frozen(np.arange(starts[-1]), np.int64))


def _cut(starts: Ints, n_rows: int) -> Ints:
    """Return indices into `starts`, with its first and last, that lie about `n_rows` apart."""
    marks = np.append(np.arange(starts[0], starts[-1], n_rows), starts[-1])
    return np.unique(starts.searchsorted(marks))


class Ranking(NamedTuple):
    """A query's scores from the highest down, and their rows."""

    scores: Floats
    rows: Ints


class SortSpace(NamedTuple):
    """The workspaces of `rank_query`. Each array has a row for each thread."""

    ranked: Ranking
    spare: Ranking


class Schedule:
    """How passes over some queries are cut into calls and tasks, and the threads that run them."""

    def __init__(self, queries: Queries, work_per_row: int, n_jobs: int | None) -> None:
        n_rows = len(queries.rows)
        self.longest = int(queries.lengths.max())
        self.capacity = round_up(self.longest, COUNTED_LANES)
        # More threads would only wait for the longest query, each with a workspace of its length.
        self._n_threads = min(
            thread_count(n_jobs, n_rows * work_per_row), -(-n_rows // self.longest)
        )
        task_starts = _cut(queries.starts, ROWS_PER_TASK)
        rows_per_call = max(WORK_PER_CALL // work_per_row, self._n_threads * self.longest)
        call_starts = _cut(queries.starts[task_starts], rows_per_call)
        self._calls = [frozen(task_starts[a : b + 1]) for a, b in pairwise(call_starts)]
        self.sort_space = SortSpace(
            ranked=Ranking(self.workspace(np.float64), self.workspace(np.int64)),
            spare=Ranking(self.workspace(np.float64), self.workspace(np.int64)),
        )

    def workspace(self, dtype: type) -> Floats:
        """Return zeros for each thread: enough for the longest query, in whole vectors."""
        workspace = aligned_empty((self._n_threads, self.capacity), dtype)
        workspace[:] = 0
        return workspace

    def calls(self) -> Iterator[tuple[Team, Ints]]:
        """Yield each call's team and `task_starts`. Task t has the queries from item t to t + 1."""
        for task_starts in self._calls:
            check_interrupt()
            yield team_of(self._n_threads), task_starts


@inline
def _sort_run(scores: Floats, rows: Ints, out: Ranking, spare: Ranking) -> None:
    """Sort a few rows into `out`. A row's place is the number of higher scores and earlier ties."""
    n = len(rows)
    unsorted = spare.scores
    places = spare.rows
    for i in range(n):
        unsorted[i] = scores[rows[i]]
    for i in range(0, n, COUNTED_LANES):
        own = load(unsorted, i, COUNTED_LANES)
        n_higher = zeros(places, COUNTED_LANES)
        one = full_like(n_higher, 1)
        for j in range(n):
            n_higher += where(own < unsorted[j], one, 0)
        store(places, i, n_higher)
    n_tied = out.rows  # so far, by the number of higher scores
    for i in range(n):
        n_tied[i] = 0
    for i in range(n):
        first_place = places[i]
        places[i] += n_tied[first_place]
        n_tied[first_place] += 1
    for i in range(n):
        out.scores[places[i]] = unsorted[i]
        out.rows[places[i]] = rows[i]


@inline
def _merge_runs(scores: Floats, rows: Ints, middle: int, spare: Ranking) -> None:
    """Merge the sorted runs before and after `middle` in place. Ties go to the first run."""
    for rank in range(middle):
        spare.scores[rank] = scores[rank]
        spare.rows[rank] = rows[rank]
    left = 0
    right = middle
    while left < middle and right < len(rows):
        # There is no branch, since the order is unpredictable.
        i, j, place = np.uint64(left), np.uint64(right), np.uint64(left + right - middle)
        is_right_higher = int(scores[j] > spare.scores[i])
        rows[place] = spare.rows[i] + is_right_higher * (rows[j] - spare.rows[i])
        scores[place] = max(scores[j], spare.scores[i])
        left += 1 - is_right_higher
        right += is_right_higher
    for rest in range(left, middle):
        scores[rest + right - middle] = spare.scores[rest]
        rows[rest + right - middle] = spare.rows[rest]


@subroutine
def rank_query(scores: Floats, rows: Ints, space: SortSpace, thread: int) -> None:
    """Write a query's `rows` and their scores to the thread's row of `space.ranked`.

    It is a stable merge sort from the highest score down. `scores` is (n_samples,).
    """
    ranked = Ranking(space.ranked.scores[thread], space.ranked.rows[thread])
    spare = Ranking(space.spare.scores[thread], space.spare.rows[thread])
    n = len(rows)
    for start in range(0, n, RUN_LENGTH):
        out = Ranking(ranked.scores[start:], ranked.rows[start:])
        _sort_run(scores, rows[start : start + RUN_LENGTH], out, spare)
    length = RUN_LENGTH
    while length < n:
        for start in range(0, n - length, 2 * length):
            stop = min(start + 2 * length, n)
            _merge_runs(ranked.scores[start:stop], ranked.rows[start:stop], length, spare)
        length *= 2
