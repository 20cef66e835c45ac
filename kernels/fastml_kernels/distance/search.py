"""Nearest-neighbour and radius queries, on any index.

An index answers for one batch of queries. The drivers here cut the batches, share them among
threads, and put the answers together.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import row_range
from fastml_kernels.distance.collectors import Lists, sort_lists
from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count

# Neighbours that one batch holds. Its heaps should stay in cache.
NEIGHBOURS_PER_BATCH = 2**17
# Queries that are tried first, to learn how many neighbours a radius takes in.
TRIAL_QUERIES = 64


class Neighbours(NamedTuple):
    """The k nearest rows of each query, nearest first, and equal distances by row."""

    distances: Floats
    rows: Ints

    def without_selves(self) -> "Neighbours":
        """Drop one neighbour of each query i: row i if it is there, or else the last."""
        keep = self.rows != np.arange(len(self.rows))[:, None]
        keep[keep.all(axis=1), -1] = False
        return Neighbours(*(array[keep].reshape(len(array), -1) for array in self))


class Index(ABC):
    """Rows that can be searched."""

    n_rows: int
    batch: float  # the most queries that are worth answering at once
    work: float  # multiply-adds for one query

    @abstractmethod
    def nearest(self, queries: Matrix, k: int) -> Neighbours:
        """Return the k nearest rows of each query."""

    @abstractmethod
    def within(self, queries: Matrix, radii: Floats, expected: int) -> Lists:
        """Return the rows within each query's radius, and their distances: about `expected`."""

    def order(self, queries: Matrix, n_threads: int) -> Ints | None:
        """Return the order in which the queries are answered fastest, if it matters."""
        return None


class Converting(Index):
    """An index whose queries are made dense, or sparse, a batch at a time."""

    def __init__(self, index: Index, convert: Callable[[Matrix], Matrix]) -> None:
        self._index, self._convert = index, convert
        self.n_rows, self.batch, self.work = index.n_rows, index.batch, index.work

    def nearest(self, queries: Matrix, k: int) -> Neighbours:
        return self._index.nearest(self._convert(queries), k)

    def within(self, queries: Matrix, radii: Floats, expected: int) -> Lists:
        return self._index.within(self._convert(queries), radii, expected)


def nearest(
    index: Index, queries: Matrix, k: int, n_jobs: int | None = None, advance: Advance = silent
) -> Neighbours:
    """Return the k nearest rows of each query."""
    n_queries = queries.shape[0]
    require_memory(16 * n_queries * k, f"A table of {k:,} neighbours for {n_queries:,} queries")
    distances, rows = np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)
    n_threads = thread_count(n_jobs, n_queries * (index.work + 500 * k))
    order = index.order(queries, n_threads)

    def answer(cut: slice) -> None:
        if order is None:
            distances[cut], rows[cut] = index.nearest(row_range(queries, cut), k)
        else:
            which = order[cut]
            distances[which], rows[which] = index.nearest(queries.take(which, axis=0), k)
        advance(cut.stop - cut.start)

    batch = min(index.batch, max(WIDEST_STRIP, NEIGHBOURS_PER_BATCH / k))
    multiple = WIDEST_STRIP if batch >= WIDEST_STRIP else 1
    parallel_map(answer, even_spans(n_queries, batch, n_threads, multiple), n_threads)
    return Neighbours(distances, rows)


def within(
    index: Index,
    queries: Matrix,
    radii: Floats,
    sort: bool = False,
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> Lists:
    """Return the rows within each query's radius, the boundary included."""
    n_queries = queries.shape[0]
    each = 16.0
    if n_queries > 4 * TRIAL_QUERIES:
        trial = np.linspace(0, n_queries - 1, int(min(TRIAL_QUERIES, index.batch + 1)), dtype=int)
        counts = np.diff(index.within(queries[trial], radii[trial], 2**16).starts)
        each += counts.mean()
        pairs = np.median(counts) * n_queries
        require_memory(16 * pairs, f"A list of about {pairs:,.0f} neighbours")
    n_threads = thread_count(n_jobs, n_queries * (index.work + 100 * each))
    sizes: list[int] = []

    def answer(cut: slice) -> Lists:
        expected = int(2 * each * (cut.stop - cut.start))
        found = index.within(row_range(queries, cut), radii[cut], expected)
        sizes.append(len(found.rows))
        require_memory(32 * sum(sizes), f"A list of over {sum(sizes):,} neighbours")
        if sort:
            sort_lists(found)
        else:
            found = found.by_row()
        advance(cut.stop - cut.start)
        return found

    batch = min(index.batch, max(WIDEST_STRIP, 4 * NEIGHBOURS_PER_BATCH / each))
    parts = parallel_map(answer, even_spans(n_queries, batch, n_threads), n_threads)
    starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
    rows = np.concatenate([part.rows for part in parts])
    return Lists(starts, rows, np.concatenate([part.values for part in parts]))


def total_limits(power: float, radii: Floats) -> Floats:
    """Return totals that no distance within the radii exceeds, whatever the rounding."""
    with np.errstate(over="ignore"):
        return radii**power * (1 + 1e-12)


def inside(lists: Lists, radii: Floats) -> Lists:
    """Return the entries whose distance, as it is reported, is within the radius."""
    return lists.where(lists.values <= np.repeat(radii, np.diff(lists.starts)))
