"""Collectors keep the neighbours that a search finds: the k nearest, or all within a radius.

Every collector has the same interface, so one search loop serves both kinds of query:

    thresholds[q]                 the largest reduced distance that query q could still accept
    may_accept(q, index, rdist)   whether query q would keep this reference point
    push(q, index, rdist)         hands over a reference point that is within the threshold
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.neighbour_lists import (
    MAX_INSERTION_LENGTH,
    NeighbourLists,
    ranks_after,
    sift_down,
)
from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import strategy

# The index of an empty slot. It ranks after that of every real point.
NO_INDEX = np.iinfo(np.int64).max
# A pair takes 20 bytes in the collector, and 16 more when it is grouped by its query.
BYTES_PER_PAIR = 36


@strategy
class NeighbourHeaps(NamedTuple):
    """The k nearest points so far of each query, in a max-heap: the farthest is at position 0.

    A short heap is kept fully sorted, in descending order.
    """

    thresholds: Floats
    rdists: Floats  # (n_queries, k)
    indices: Ints  # (n_queries, k)

    def may_accept(self, q: int, index: int, rdist: float) -> bool:
        return ranks_after(self.rdists[q, 0], self.indices[q, 0], rdist, index)

    def push(self, q: int, index: int, rdist: float) -> None:
        rdists, indices = self.rdists[q], self.indices[q]
        if not ranks_after(rdists[0], indices[0], rdist, index):
            return
        if len(indices) > MAX_INSERTION_LENGTH:
            sift_down(rdists, indices, 0, len(indices), rdist, index)
        else:
            i = 1
            while i < len(indices) and ranks_after(rdists[i], indices[i], rdist, index):
                rdists[i - 1], indices[i - 1] = rdists[i], indices[i]
                i += 1
            rdists[i - 1], indices[i - 1] = rdist, index
        self.thresholds[q] = rdists[0]


@strategy
class RadiusPairs(NamedTuple):
    """Every (query, reference point) pair that is pushed, in that order."""

    thresholds: Floats
    queries: Ints
    indices: Ints
    rdists: Floats
    n_pushed: Ints  # (1,): it goes on counting when the arrays are full

    def may_accept(self, q: int, index: int, rdist: float) -> bool:
        return rdist <= self.thresholds[q]

    def push(self, q: int, index: int, rdist: float) -> None:
        position = np.uint64(self.n_pushed[0])
        if position < len(self.indices):
            self.queries[position] = q
            self.indices[position] = index
            self.rdists[position] = rdist
        self.n_pushed[0] += 1


def _threshold_range(dtype: Any) -> tuple[float, float]:
    """Return a threshold that accepts nothing, and one that accepts everything but padding."""
    if np.issubdtype(dtype, np.integer):
        return np.iinfo(dtype).min, np.iinfo(dtype).max - 1.0
    return -np.inf, float(np.finfo(dtype).max)


def _padded_thresholds(thresholds: Any, n_queries: int, dtype: Any) -> Floats:
    """Return finite thresholds in whole strips, so that no padding point is ever pushed."""
    lowest, highest = _threshold_range(dtype)
    padded = np.full(n_queries + WIDEST_STRIP, lowest, dtype)
    padded[:n_queries] = np.minimum(thresholds, highest)
    return padded


def empty_heaps(n_queries: int, k: int, dtype: Any = np.float64) -> NeighbourHeaps:
    """Return empty heaps, for a search whose reduced distances have this dtype."""
    _, highest = _threshold_range(dtype)
    return NeighbourHeaps(
        thresholds=_padded_thresholds(highest, n_queries, dtype),
        rdists=np.full((n_queries, k), highest),
        indices=np.full((n_queries, k), NO_INDEX),
    )


def heaps_as_lists(heaps: NeighbourHeaps) -> NeighbourLists:
    """Return a view of the heaps as one list for each query."""
    starts = np.arange(0, heaps.indices.size + 1, heaps.indices.shape[1])
    return NeighbourLists(starts, heaps.indices.reshape(-1), heaps.rdists.reshape(-1))


def collect_pairs(
    thresholds: Floats,
    search: Callable[[RadiusPairs], object],
    capacity: int,
    dtype: Any = np.float64,
) -> RadiusPairs:
    """Return the pairs that a search pushes. It is run again if they exceed `capacity`."""
    padded = _padded_thresholds(thresholds, len(thresholds), dtype)
    while True:
        require_memory(BYTES_PER_PAIR * capacity, f"A list of {capacity:,} neighbours")
        pairs = RadiusPairs(
            thresholds=padded,
            queries=np.empty(capacity, np.int32),
            indices=np.empty(capacity, np.int64),
            rdists=np.empty(capacity, np.float64),
            n_pushed=np.zeros(1, np.int64),
        )
        search(pairs)
        count = int(pairs.n_pushed[0])
        if count <= capacity:
            return pairs._replace(
                queries=pairs.queries[:count],
                indices=pairs.indices[:count],
                rdists=pairs.rdists[:count],
            )
        capacity = count
