"""k-nearest-neighbour and radius queries, on any index.

An index answers one batch of queries. The drivers here divide the queries into batches, hand
those to threads, and join the answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import row_range
from fastml_kernels.distance.neighbour_lists import NeighbourLists, sort_by_distance
from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count

# The neighbours that one batch holds. More spend less time in Python, and fewer stay in cache.
NEIGHBOURS_PER_BATCH = 2**17
# The queries that are answered first, to estimate how many neighbours a radius contains.
N_PILOT_QUERIES = 64
# This is added to that estimate, so that a batch seldom overflows its buffer and is repeated.
SPARE_NEIGHBOURS = 16.0


class Neighbours(NamedTuple):
    """The k nearest reference points of each query, by distance, and equal distances by index."""

    distances: Floats  # (n_queries, k)
    rows: Ints  # (n_queries, k): the neighbours' rows in the matrix of reference points

    def without_rows(self, own_rows: Ints) -> "Neighbours":
        """Drop one neighbour of each query: its own row if that is there, or else the last."""
        keep = self.rows != own_rows[:, None]
        keep[keep.all(axis=1), -1] = False
        return Neighbours(*(array[keep].reshape(len(keep), -1) for array in self))


class Index(ABC):
    """Reference points that can be searched."""

    n_references: int
    max_batch_size: float  # the most queries that are worth answering at once
    work_per_query: float  # in multiply-adds

    @abstractmethod
    def nearest(self, queries: Matrix, k: int) -> Neighbours:
        """Return the k nearest reference points of each query."""

    @abstractmethod
    def within_radius(self, queries: Matrix, radii: Floats, capacity: int) -> NeighbourLists:
        """Return the reference points within each query's radius, in any order.

        `capacity` is a guess at their total number. One that is too low only costs time.
        """

    def query_order(self, queries: Matrix, n_threads: int) -> Ints | None:
        """Return the order in which the queries are answered fastest, or None if any will do."""
        return None


class ConvertingIndex(Index):
    """An index whose queries are first made dense, or sparse, a batch at a time."""

    def __init__(self, index: Index, convert: Callable[[Matrix], Matrix]) -> None:
        self._index = index
        self._convert = convert
        self.n_references = index.n_references
        self.max_batch_size = index.max_batch_size
        self.work_per_query = index.work_per_query

    def nearest(self, queries: Matrix, k: int) -> Neighbours:
        return self._index.nearest(self._convert(queries), k)

    def within_radius(self, queries: Matrix, radii: Floats, capacity: int) -> NeighbourLists:
        return self._index.within_radius(self._convert(queries), radii, capacity)


def nearest(
    index: Index, queries: Matrix, k: int, n_jobs: int | None = None, advance: Advance = silent
) -> Neighbours:
    """Return the k nearest reference points of each query."""
    n_queries = queries.shape[0]
    require_memory(16 * n_queries * k, f"A table of {k:,} neighbours for {n_queries:,} queries")
    distances = np.empty((n_queries, k))
    indices = np.empty((n_queries, k), np.int64)
    n_threads = thread_count(n_jobs, n_queries * (index.work_per_query + 500 * k))
    order = index.query_order(queries, n_threads)

    def search_batch(span: slice) -> None:
        if order is None:
            distances[span], indices[span] = index.nearest(row_range(queries, span), k)
        else:
            batch = order[span]
            distances[batch], indices[batch] = index.nearest(queries.take(batch, axis=0), k)
        advance(span.stop - span.start)

    batch_size = min(index.max_batch_size, max(WIDEST_STRIP, NEIGHBOURS_PER_BATCH / k))
    multiple = WIDEST_STRIP if batch_size >= WIDEST_STRIP else 1
    parallel_map(search_batch, even_spans(n_queries, batch_size, n_threads, multiple), n_threads)
    return Neighbours(distances, indices)


def _expected_neighbours(index: Index, queries: Matrix, radii: Floats) -> float:
    """Estimate the neighbours of a query, and refuse a result that cannot fit in memory."""
    n_queries = queries.shape[0]
    if n_queries <= 4 * N_PILOT_QUERIES:
        return SPARE_NEIGHBOURS
    n_pilots = int(min(N_PILOT_QUERIES, index.max_batch_size + 1))
    pilots = np.linspace(0, n_queries - 1, n_pilots, dtype=int)
    counts = np.diff(index.within_radius(queries[pilots], radii[pilots], 2**16).starts)
    n_pairs = np.median(counts) * n_queries
    require_memory(16 * n_pairs, f"A list of about {n_pairs:,.0f} neighbours")
    return float(SPARE_NEIGHBOURS + counts.mean())


def radius_neighbours(
    index: Index,
    queries: Matrix,
    radii: Floats,
    sort_results: bool = False,
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> NeighbourLists:
    """Return the reference points within each query's radius, the boundary included.

    Each list is in the order of the distances if `sort_results`, and else of the indices.
    """
    n_queries = queries.shape[0]
    expected = _expected_neighbours(index, queries, radii)
    n_threads = thread_count(n_jobs, n_queries * (index.work_per_query + 100 * expected))
    batch_counts: list[int] = []

    def search_batch(span: slice) -> NeighbourLists:
        capacity = int(2 * expected * (span.stop - span.start))
        lists = index.within_radius(row_range(queries, span), radii[span], capacity)
        batch_counts.append(len(lists.indices))
        n_pairs = sum(batch_counts)
        require_memory(32 * n_pairs, f"A list of over {n_pairs:,} neighbours")
        if sort_results:
            sort_by_distance(lists)
        else:
            lists = lists.sorted_by_index()
        advance(span.stop - span.start)
        return lists

    batch_size = min(index.max_batch_size, max(WIDEST_STRIP, 4 * NEIGHBOURS_PER_BATCH / expected))
    batches = parallel_map(search_batch, even_spans(n_queries, batch_size, n_threads), n_threads)
    return NeighbourLists(
        starts=np.concatenate([[0], *(np.diff(batch.starts) for batch in batches)]).cumsum(),
        indices=np.concatenate([batch.indices for batch in batches]),
        distances=np.concatenate([batch.distances for batch in batches]),
    )
