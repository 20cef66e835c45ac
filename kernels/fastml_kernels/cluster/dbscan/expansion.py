"""DBSCAN as the textbook gives it: expand a cluster from each core point that has none yet.

This serves the distances that a KD-tree cannot search, or not quickly. They need not be symmetric:
the neighbourhood of point i is read from row i of the distance matrix.
"""

import threading
from typing import Any

import numpy as np

from fastml_kernels.cluster.dbscan.definitions import NOISE, DBSCANResult, DBSCANSettings
from fastml_kernels.distance.choice import suits_tree
from fastml_kernels.distance.kd_tree import MAX_SPLIT_FEATURES
from fastml_kernels.distance.metrics import Cosine, Euclidean
from fastml_kernels.distance.neighbour_lists import NeighbourLists
from fastml_kernels.distance.search import N_PILOT_QUERIES, SPARE_NEIGHBOURS
from fastml_kernels.distance.space import Space
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.threads import even_spans, parallel_map, spans

# Neighbourhoods are stored while their mean size is at most this, which keeps the memory linear.
# Beyond it, a method that stores none takes over.
MAX_MEAN_NEIGHBOURS = 128
# The radius queries in one batch. More reuse the cache, and fewer list fewer neighbours at once.
QUERIES_PER_BATCH = 256
# A pilot query is exact and on one thread, so there is at most one for so many samples.
SAMPLES_PER_PILOT = 128


@kernel
def _expand_clusters(starts: Ints, neighbours: Ints, result: DBSCANResult, stack: Ints) -> None:
    """Label all that is density-reachable from each unlabelled core point, by depth-first search.

    The neighbourhood of point i is `neighbours[starts[i]:starts[i + 1]]`. `result.labels` comes
    filled with NOISE, and `stack` is a workspace of (n_samples,).
    """
    labels, is_core = result
    n_clusters = 0
    for seed in range(len(labels)):
        if labels[seed] != NOISE or not is_core[seed]:
            continue
        labels[seed] = n_clusters
        stack[0] = seed
        stack_size = 1
        while stack_size > 0:
            stack_size -= 1
            core = stack[stack_size]
            for point in neighbours[starts[core] : starts[core + 1]]:
                if labels[point] == NOISE:
                    labels[point] = n_clusters
                    if is_core[point]:
                        stack[stack_size] = point
                        stack_size += 1
        n_clusters += 1


def _expand_from_lists(starts: Ints, neighbours: Ints, is_core: Ints) -> DBSCANResult:
    result = DBSCANResult(np.full(len(is_core), NOISE, np.intp), is_core)
    stack = np.empty(len(is_core), np.int64)
    _expand_clusters(frozen(starts, np.int64), frozen(neighbours, np.int32), result, stack)
    return result


def dbscan_of_graph(graph: Matrix, settings: DBSCANSettings) -> DBSCANResult:
    """Return the clusters of a CSR matrix of distances. Only stored pairs can be neighbours.

    A diagonal entry that is not stored is zero.
    """
    n_samples = graph.shape[0]
    eps = np.float64(settings.eps)  # a Python float would be rounded to the graph's dtype
    lists = NeighbourLists(graph.indptr, graph.indices, graph.data).where(graph.data <= eps)
    sample_weight = np.ones(n_samples) if settings.sample_weight is None else settings.sample_weight
    queries = np.repeat(np.arange(n_samples), np.diff(lists.starts))
    weight_of_others = sample_weight[lists.indices] * (lists.indices != queries)
    own_weight = sample_weight * (graph.diagonal() <= eps)
    counts = np.bincount(queries, weight_of_others, n_samples) + own_weight
    return _expand_from_lists(lists.starts, lists.indices, counts >= settings.min_samples)


def _expand_by_recomputing(
    space: Space, eps: float, is_core: Ints, advance: Advance
) -> DBSCANResult:
    """Expand the clusters by breadth-first search, computing each neighbourhood again."""

    def neighbours_of(points: Ints) -> Any:
        is_neighbour = (space.between(points, check_finite=False) <= eps).any(axis=0)
        advance(len(points))
        return is_neighbour

    labels = np.full(space.n_rows, NOISE, np.intp)
    n_clusters = 0
    for seed in np.flatnonzero(is_core):
        if labels[seed] != NOISE:
            continue
        labels[seed] = n_clusters
        frontier = np.array([seed])
        while len(frontier) and (labels == NOISE).any():
            chunks = space.row_chunks(frontier)
            n_threads = space.threads(len(frontier) * len(labels))
            is_reached = np.zeros(len(labels), bool)
            for span in spans(len(chunks), 16 * n_threads):  # only a few masks exist at once
                is_reached |= np.any(parallel_map(neighbours_of, chunks[span], n_threads), axis=0)
            is_reached &= labels == NOISE
            labels[is_reached] = n_clusters
            frontier = np.flatnonzero(is_reached & is_core)
        n_clusters += 1
    return DBSCANResult(labels, is_core)


class _CoreNeighbourhoods:
    """Marks the core points from any thread, and stores their neighbourhoods while they fit."""

    def __init__(self, n_samples: int, settings: DBSCANSettings) -> None:
        self.is_core = np.empty(n_samples, bool)
        self._settings = settings
        self._sizes = np.zeros(n_samples + 1, np.int64)  # after a zero, to add up to CSR's starts
        self._batches: dict[int, Ints] = {}
        self._spare_capacity = MAX_MEAN_NEIGHBOURS * n_samples
        self._lock = threading.Lock()

    @property
    def has_overflowed(self) -> bool:
        return self._spare_capacity < 0

    def add_batch(self, first: int, sizes: Ints, neighbours: Ints) -> None:
        """Take the neighbourhoods of the points from `first` on: their sizes, and their points."""
        sample_weight = self._settings.sample_weight
        counts = sizes
        if sample_weight is not None:
            queries = np.repeat(np.arange(len(sizes)), sizes)
            counts = np.bincount(queries, sample_weight[neighbours], len(sizes))
        is_core = counts >= self._settings.min_samples
        stored_sizes = np.where(is_core, sizes, 0)
        stop = first + len(sizes)
        self.is_core[first:stop] = is_core
        self._sizes[first + 1 : stop + 1] = stored_sizes
        with self._lock:
            self._spare_capacity -= stored_sizes.sum()
        if not self.has_overflowed:
            self._batches[first] = neighbours[np.repeat(is_core, sizes)].astype(np.int32)

    def expand_clusters(self) -> DBSCANResult:
        neighbours = np.concatenate([self._batches.pop(first) for first in sorted(self._batches)])
        return _expand_from_lists(self._sizes.cumsum(), neighbours, self.is_core)


def dbscan_by_blocks(space: Space, settings: DBSCANSettings, verbose: int = 0) -> DBSCANResult:
    """Return the clusters, from one block of the distance matrix at a time.

    If the neighbourhoods are too large to store, the core points' distances are computed twice.
    """
    n_samples = space.n_rows
    neighbourhoods = _CoreNeighbourhoods(n_samples, settings)

    def search_chunk(points: Ints) -> None:
        is_near = space.between(points, check_finite=False) <= settings.eps
        sizes = np.count_nonzero(is_near, axis=1)
        neighbourhoods.add_batch(points[0], sizes, np.flatnonzero(is_near) % n_samples)
        advance(len(points))

    with progress("DBSCAN", 2 * n_samples, verbose, "sample") as advance:
        parallel_map(
            search_chunk, space.row_chunks(np.arange(n_samples)), space.threads(n_samples**2)
        )
        if neighbourhoods.has_overflowed:
            return _expand_by_recomputing(space, settings.eps, neighbourhoods.is_core, advance)
    return neighbourhoods.expand_clusters()


def dbscan_by_brute_force(
    space: Space, settings: DBSCANSettings, verbose: int = 0
) -> DBSCANResult | None:
    """Return the clusters from filtered radius queries, or None if the KD-tree would be faster.

    The tree is faster for few features, and for large neighbourhoods, most of which it prunes.
    """
    X, metric = space.X, space.metric
    if (
        not isinstance(metric, Euclidean | Cosine)
        or X.shape[1] <= MAX_SPLIT_FEATURES
        or suits_tree(X)
    ):
        return None
    n_samples = space.n_rows
    n_pilots = min(N_PILOT_QUERIES, 1 + n_samples // SAMPLES_PER_PILOT)
    pilots = np.linspace(0, n_samples - 1, n_pilots, dtype=int)
    mean_size = np.mean(
        [
            (space.between(chunk) <= settings.eps).mean() * n_samples
            for chunk in space.row_chunks(pilots)
        ]
    )
    if mean_size > MAX_MEAN_NEIGHBOURS:
        return None
    index = TileIndex(metric, X)
    neighbourhoods = _CoreNeighbourhoods(n_samples, settings)

    def search_batch(span: slice) -> None:
        if neighbourhoods.has_overflowed:
            return
        radii = np.full(span.stop - span.start, settings.eps)
        capacity = int(3 * (mean_size + SPARE_NEIGHBOURS) * len(radii))
        lists = index.within_radius(X[span], radii, capacity, needs_distances=False)
        neighbourhoods.add_batch(span.start, np.diff(lists.starts), lists.indices)
        advance(len(radii))

    n_threads = space.threads(n_samples**2)
    batches = even_spans(n_samples, QUERIES_PER_BATCH, n_threads, WIDEST_STRIP)
    with progress("DBSCAN", n_samples, verbose, "sample") as advance:
        parallel_map(search_batch, batches, n_threads)
    return None if neighbourhoods.has_overflowed else neighbourhoods.expand_clusters()
