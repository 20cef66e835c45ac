"""Neighbour search in distances that are given, or that a function computes a batch at a time."""

from collections.abc import Callable

import numpy as np

from fastml_kernels.distance.collectors import NeighbourHeaps, empty_heaps, heaps_as_lists
from fastml_kernels.distance.metrics import Metric, rdist_to_distance
from fastml_kernels.distance.neighbour_lists import NeighbourLists, lists_of_graph, sort_by_distance
from fastml_kernels.distance.search import Index, Neighbours
from fastml_kernels.distance.sparse import InvertedRows
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.compilation import kernel

# Larger batches spend less time in Python, and take more memory.
DISTANCES_PER_BATCH = 2**20


@kernel
def _select_k_smallest(distances: Floats, heaps: NeighbourHeaps) -> None:
    """Push each row of `distances`, (n_queries, n_references), to its query's empty heap.

    NaN and infinity count as the largest finite number.
    """
    for q in range(len(distances)):
        max_finite = heaps.thresholds[q]
        row = distances[q]
        for index in range(len(row)):
            if not row[index] > heaps.thresholds[q] or heaps.thresholds[q] == max_finite:
                heaps.push(q, index, row[index] if row[index] < max_finite else max_finite)


class MatrixIndex(Index):
    """Reference points that are known only by `distances_from(queries)`, a dense matrix."""

    def __init__(
        self, distances_from: Callable[[Matrix], Floats], n_references: int, work_per_query: float
    ) -> None:
        self._distances_from = distances_from
        self.n_references = n_references
        self.work_per_query = work_per_query
        self.max_batch_size = DISTANCES_PER_BATCH / n_references

    def nearest(self, queries: Matrix, k: int) -> Neighbours:
        distances = frozen(self._distances_from(queries), np.float64)
        heaps = empty_heaps(len(distances), k)
        _select_k_smallest(distances, heaps)
        sort_by_distance(heaps_as_lists(heaps))
        return Neighbours(np.take_along_axis(distances, heaps.indices, axis=1), heaps.indices)

    def within_radius(self, queries: Matrix, radii: Floats, capacity: int) -> NeighbourLists:
        distances = np.asarray(self._distances_from(queries), np.float64)
        is_near = distances <= radii[:, None]
        starts = np.concatenate([[0], np.count_nonzero(is_near, axis=1).cumsum()])
        indices = np.flatnonzero(is_near) % self.n_references
        return NeighbourLists(starts, indices, distances[is_near])


class GraphIndex(Index):
    """A precomputed sparse graph: each CSR query stores its distances to some reference points."""

    max_batch_size = 2**13
    work_per_query = 1000

    def __init__(self, n_references: int) -> None:
        self.n_references = n_references

    def nearest(self, queries: Matrix, k: int) -> Neighbours:
        lists = lists_of_graph(queries)
        min_stored = np.diff(lists.starts).min()
        if min_stored < k:
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {min_stored} "
                "in the precomputed graph. Store more distances, or lower n_neighbors."
            )
        sort_by_distance(lists)
        first_k = lists.starts[:-1, None] + np.arange(k)
        return Neighbours(lists.distances[first_k], lists.indices[first_k])

    def within_radius(self, queries: Matrix, radii: Floats, capacity: int) -> NeighbourLists:
        return lists_of_graph(queries).within_radii(radii)


def sparse_index(metric: Metric, X: Matrix) -> MatrixIndex:
    """Return an index of CSR reference points, for CSR queries."""
    inverted = InvertedRows(metric, X)

    def distances_from(queries: Matrix) -> Floats:
        return rdist_to_distance(metric, inverted.rdists(queries))

    return MatrixIndex(distances_from, X.shape[0], work_per_query=50 * X.shape[0])
