"""Exact brute-force neighbour search, which compares every query with every reference point.

Euclidean and cosine searches use filter and refine. A filter of cheap lower bounds proposes a few
more candidates than k, and exact distances rank them. The answer is *certified* if the bound of
every other point is beyond the k-th exact distance. Queries that are not certified go on from the
int16 filter to the float32 filter, and from that to exact distances alone.
"""

from typing import Any

import numpy as np

from fastml_kernels.distance.collectors import (
    NeighbourHeaps,
    collect_pairs,
    empty_heaps,
    heaps_as_lists,
)
from fastml_kernels.distance.float32_filter import ABSOLUTE_ERROR, FLOAT32_ROUND_UP, Float32Filter
from fastml_kernels.distance.int16_filter import Int16Filter, Int16Product, suits_int16
from fastml_kernels.distance.metrics import (
    Cosine,
    Euclidean,
    Metric,
    Product,
    prepare_queries,
    prepare_references,
    rdist_thresholds,
    rdist_to_distance,
)
from fastml_kernels.distance.neighbour_lists import NeighbourLists, group_by_key, sort_by_distance
from fastml_kernels.distance.reductions import push_to
from fastml_kernels.distance.search import Index, Neighbours
from fastml_kernels.distance.tiles import (
    WIDEST_STRIP,
    exact_points,
    exact_references,
    listed_rdists,
    new_panel,
    reduce_tiles,
)
from fastml_kernels.runtime.arrays import Floats, frozen, round_up, working_dtype
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import spans

# A chunk of reference points stays in the second-level cache while a batch of queries passes,
# unless that leaves so few points that packing the queries would take most of the time.
VALUES_PER_CHUNK = 2**16
MIN_CHUNK_SIZE = 1024
# A filter proposes this many candidates beyond k, plus this fraction of k. More candidates certify
# more answers at the first attempt, and cost more exact distances.
EXTRA_CANDIDATES = 3
EXTRA_CANDIDATE_FRACTION = 1 / 8
# Filtering repays its exact distances if there are this many reference points for each candidate.
MIN_REFERENCES_PER_CANDIDATE = 40
# The int16 filter is given up as too coarse once it fails to certify this fraction of a batch.
MAX_UNCERTIFIED_FRACTION = 1 / 3
# The stages of a k-nearest search, from the cheapest to the most exact.
INT16_STAGE, FLOAT32_STAGE = range(2)


def _whole_tiles(references: Floats, chunk: slice) -> Floats:
    return references[chunk.start : round_up(chunk.stop, TILE_ROWS)]


def _max_batch_size(X: Floats) -> float:
    """Return a number of queries that stay in cache, and that are answered in a short time."""
    n_features = X.shape[1]
    min_size = 1024 if n_features < 128 else 256
    return max(min_size, min(2**17 / n_features, 2**27 / X.size))


class TileIndex(Index):
    """Dense reference points, searched by brute force.

    `points`, and the queries of `refine` and `nearest_exact`, are as the metric takes them.
    """

    def __init__(self, metric: Metric, X: Floats) -> None:
        X = prepare_references(metric, X)
        self._metric = metric
        self.points = frozen(X, working_dtype(X.dtype))
        self.n_references = len(X)
        self.work_per_query = X.size
        self.max_batch_size = _max_batch_size(X)
        self._can_filter = isinstance(metric, Euclidean | Cosine)
        self._uses_int16 = self._can_filter and suits_int16(X.shape[1])
        chunk_size = max(MIN_CHUNK_SIZE, VALUES_PER_CHUNK // X.shape[1]) // TILE_ROWS * TILE_ROWS
        self._chunks = spans(len(X), chunk_size)
        # In sorted data, each point in turn would be the nearest so far, and be pushed to a heap.
        self._shuffled_chunks = [self._chunks[i] for i in stream(0).permutation(len(self._chunks))]

    @lazy
    def _int16_filter(self) -> Int16Filter:
        return Int16Filter(self.points)

    @lazy
    def _float32_filter(self) -> Float32Filter:
        return Float32Filter(self.points, np.float64)

    def _search_exact(self, queries: Floats, collector: Any, chunks: list[slice]) -> None:
        points = exact_points(queries)
        reduction = push_to(collector)
        for chunk in chunks:
            references = exact_references(self.points[chunk])
            reduce_tiles(self._metric, reduction, points, references, chunk.start)
            del references  # so that only one converted chunk is ever in memory

    def _search_float32(self, queries: Floats, collector: Any, chunks: list[slice]) -> None:
        points = self._float32_filter.scaled_points(queries, np.arange(len(queries)))
        reduction = push_to(collector)
        for chunk in chunks:
            references = _whole_tiles(self._float32_filter.references, chunk)
            reduce_tiles(Product(), reduction, points, references, chunk.start)

    def refine(self, queries: Floats, candidates: NeighbourLists) -> None:
        """Overwrite the candidates' lower bounds with their exact reduced distances."""
        points = exact_points(self.points, candidates.indices)
        panel = new_panel(queries.shape[1], np.float64)
        listed_rdists(self._metric, queries, candidates.starts, points, panel, candidates.distances)

    def nearest_exact(self, queries: Floats, k: int) -> NeighbourHeaps:
        """Return the k nearest in order, by exact distances alone."""
        heaps = empty_heaps(len(queries), k)
        self._search_exact(queries, heaps, self._shuffled_chunks)
        sort_by_distance(heaps_as_lists(heaps))
        return heaps

    def _int16_candidates(self, queries: Floats, count: int) -> tuple[NeighbourHeaps, Floats]:
        """Return `count` candidates for each query, and a lower bound for all the other points."""
        heaps = empty_heaps(len(queries), count, np.int32)
        points, half_squares = self._int16_filter.quantise_queries(queries)
        reduction = push_to(heaps)
        for chunk in self._shuffled_chunks:
            references = _whole_tiles(self._int16_filter.references, chunk)
            reduce_tiles(Int16Product(), reduction, points, references, chunk.start)
        return heaps, self._int16_filter.lower_bounds(heaps.rdists[:, 0] + half_squares)

    def _float32_candidates(self, queries: Floats, count: int) -> tuple[NeighbourHeaps, Floats]:
        """Return `count` candidates for each query, and a lower bound for all the other points."""
        heaps = empty_heaps(len(queries), count, np.float32)
        self._search_float32(queries, heaps, self._shuffled_chunks)
        return heaps, heaps.rdists[:, 0] / self._float32_filter.scale**2

    def _nearest_from_stage(self, queries: Floats, k: int, stage: int) -> NeighbourHeaps:
        """Return the sorted neighbours, by the first stage from this one on that can be used."""
        queries = frozen(queries, np.float64)
        count = k + EXTRA_CANDIDATES + int(k * EXTRA_CANDIDATE_FRACTION)
        if not self._can_filter or count * MIN_REFERENCES_PER_CANDIDATE > self.n_references:
            return self.nearest_exact(queries, k)
        if stage == INT16_STAGE and self._uses_int16:
            heaps, others_bound = self._int16_candidates(queries, count + EXTRA_CANDIDATES)
        elif stage <= FLOAT32_STAGE and self._float32_filter.covers_queries(queries):
            stage = FLOAT32_STAGE
            heaps, others_bound = self._float32_candidates(queries, count)
        else:
            return self.nearest_exact(queries, k)

        self.refine(queries, heaps_as_lists(heaps))
        sort_by_distance(heaps_as_lists(heaps))
        rdists, indices = heaps.rdists[:, :k], heaps.indices[:, :k]
        uncertified = np.flatnonzero(rdists[:, -1] >= others_bound)
        max_uncertified = WIDEST_STRIP + MAX_UNCERTIFIED_FRACTION * len(queries)
        if stage == INT16_STAGE and len(uncertified) > max_uncertified:
            self._uses_int16 = False
        if len(uncertified):
            retried = self._nearest_from_stage(queries[uncertified], k, stage + 1)
            rdists[uncertified], indices[uncertified] = retried.rdists, retried.indices
        return heaps._replace(rdists=rdists, indices=indices)

    def nearest(self, queries: Floats, k: int) -> Neighbours:
        heaps = self._nearest_from_stage(prepare_queries(self._metric, queries), k, INT16_STAGE)
        return Neighbours(rdist_to_distance(self._metric, heaps.rdists), heaps.indices)

    def _float32_errors(self, queries: Floats, thresholds: Floats) -> Floats | None:
        """Return the filter's ε·|x|² of each query, or None if it would pass too many points."""
        if not (self._can_filter and self._float32_filter.covers_queries(queries)):
            return None
        centred = queries - self._float32_filter.origin
        errors = self._float32_filter.relative_error * np.einsum("ij,ij->i", centred, centred)
        is_resolved = 8 * errors <= thresholds
        return errors if is_resolved.mean() > 0.99 else None

    def _is_surely_within(self, lists: NeighbourLists, errors: Floats, thresholds: Floats) -> Any:
        """Return where the filter's upper bound is within the threshold.

        That bound has |y|² ≤ 2·|x|² + 2·|x − y|² in place of the reference point's |y|².
        """
        error, scale = self._float32_filter.relative_error, self._float32_filter.scale
        limits = thresholds * (1 - 5 * error) - 7 * errors
        bounds = (lists.distances + 2 * ABSOLUTE_ERROR) / scale / scale
        return bounds < np.repeat(limits, np.diff(lists.starts))

    def within_radius(
        self, queries: Floats, radii: Floats, capacity: int, needs_distances: bool = True
    ) -> NeighbourLists:
        """Return the points within the radii. Without `needs_distances`, some are left as zero."""
        queries = frozen(prepare_queries(self._metric, queries), np.float64)
        thresholds = rdist_thresholds(self._metric, radii)
        errors = self._float32_errors(queries, thresholds)
        if errors is None:
            pairs = collect_pairs(
                thresholds, lambda found: self._search_exact(queries, found, self._chunks), capacity
            )
        else:
            with np.errstate(over="ignore"):
                filter_thresholds = thresholds * self._float32_filter.scale**2 * FLOAT32_ROUND_UP
            pairs = collect_pairs(
                filter_thresholds,
                lambda found: self._search_float32(queries, found, self._chunks),
                capacity,
                np.float32,
            )
        lists = group_by_key(pairs.queries, pairs.indices, pairs.rdists, len(queries))
        if errors is not None and needs_distances:
            self.refine(queries, lists)
        elif errors is not None:
            is_open = ~self._is_surely_within(lists, errors, thresholds)
            open_lists = lists.where(is_open)
            self.refine(queries, open_lists)
            lists.distances[is_open] = open_lists.distances
            lists.distances[~is_open] = 0
        rdist_to_distance(self._metric, lists.distances)
        return lists.within_radii(radii)
