"""DBSCAN as the textbook gives it: grow a cluster from each core that has none yet.

This serves distances that a tree cannot search, or not well. They need not be symmetric: a core
reaches the rows that are within `eps` in its own line of the matrix.
"""

import itertools
import threading
from typing import Any

import numpy as np

from fastml_kernels.cluster.dbscan.dual_tree import NOISE, Clusters, Density
from fastml_kernels.distance.choice import suits_tree
from fastml_kernels.distance.collectors import Lists
from fastml_kernels.distance.kd_tree import SPLIT_COLUMNS
from fastml_kernels.distance.metrics import Cosine, Euclidean
from fastml_kernels.distance.search import TRIAL_QUERIES
from fastml_kernels.distance.space import Space
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.threads import even_spans, parallel_map, spans

# Neighbours that may be kept, for each row on average. With more, another method takes over.
KEPT_NEIGHBOURS = 128
# Rows that pass the screen together. More reuse its cache; fewer list fewer neighbours at once.
SCREENED_QUERIES = 256


@kernel
def _expand(starts: Ints, neighbours: Ints, found: Clusters, queue: Ints) -> None:
    labels, n_clusters = found.labels, 0
    for seed in range(len(labels)):
        if labels[seed] != NOISE or not found.is_core[seed]:
            continue
        labels[seed], queue[0], length = n_clusters, seed, 1
        while length:
            length -= 1
            core = queue[length]
            for row in neighbours[starts[core] : starts[core + 1]]:
                if labels[row] == NOISE:
                    labels[row], queue[length] = n_clusters, row
                    length += found.is_core[row]
        n_clusters += 1


def _expanded(starts: Ints, neighbours: Ints, is_core: Ints) -> Clusters:
    found = Clusters(np.full(len(is_core), NOISE, np.intp), is_core)
    queue = np.empty(len(is_core), np.int64)
    _expand(frozen(starts, np.int64), frozen(neighbours, np.int32), found, queue)
    return found


def dbscan_of_graph(graph: Matrix, density: Density) -> Clusters:
    """Return the clusters, where only stored distances count. A row is at zero from itself."""
    n = graph.shape[0]
    near = Lists(graph.indptr, graph.indices, graph.data)
    near = near.where(near.values <= np.float64(density.eps))
    weights = np.ones(n) if density.weights is None else density.weights
    owners = np.repeat(np.arange(n), np.diff(near.starts))
    counts = np.bincount(owners, weights[near.rows] * (near.rows != owners), n)
    counts = counts + weights * (graph.diagonal() <= np.float64(density.eps))
    return _expanded(near.starts, near.rows, counts >= density.min_samples)


def _expanded_by_measuring(space: Space, eps: float, is_core: Ints, advance: Advance) -> Clusters:
    def reach(rows: Ints) -> Any:
        reached = (space.between(rows, finite=False) <= eps).any(axis=0)
        advance(len(rows))
        return reached

    labels, numbers = np.full(space.n_rows, NOISE, np.intp), itertools.count()
    for seed in (seed for seed in np.flatnonzero(is_core) if labels[seed] == NOISE):
        labels[seed] = number = next(numbers)
        frontier = np.array([seed])
        while len(frontier) and (labels == NOISE).any():
            strips, n_threads = space.strips(frontier), space.threads(len(frontier) * len(labels))
            reached = np.zeros(len(labels), bool)
            for wave in spans(len(strips), 16 * n_threads):
                reached |= np.any(parallel_map(reach, strips[wave], n_threads), axis=0)
            reached &= labels == NOISE
            labels[reached], frontier = number, np.flatnonzero(reached & is_core)
    return Clusters(labels, is_core)


class _Survey:
    """Finds the cores from any thread, and keeps their neighbours for as long as they are few."""

    def __init__(self, n_rows: int, density: Density) -> None:
        self.is_core, self._sizes = np.empty(n_rows, bool), np.zeros(n_rows + 1, np.int64)
        self._density, self._room = density, KEPT_NEIGHBOURS * n_rows
        self._kept: dict[int, Ints] = {}
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def take(self, first: int, counts: Ints, neighbours: Ints) -> None:
        """Take the neighbours of the rows from `first` on."""
        weights, totals, stop = self._density.weights, counts, first + len(counts)
        if weights is not None:
            owners = np.repeat(np.arange(len(counts)), counts)
            totals = np.bincount(owners, weights[neighbours], len(counts))
        self.is_core[first:stop] = is_core = totals >= self._density.min_samples
        self._sizes[first + 1 : stop + 1] = sizes = counts * is_core
        with self._lock:
            self._room -= sizes.sum()
        if not self.is_full:
            self._kept[first] = neighbours[np.repeat(is_core, counts)].astype(np.int32)

    def clusters(self) -> Clusters:
        neighbours = np.concatenate([self._kept.pop(first) for first in sorted(self._kept)])
        return _expanded(self._sizes.cumsum(), neighbours, self.is_core)


def dbscan_of_space(space: Space, density: Density, verbose: int = 0) -> Clusters:
    """Return the clusters, from a block of distances at a time. Dense cores are measured twice."""
    n, survey = space.n_rows, _Survey(space.n_rows, density)

    def look(rows: Ints) -> None:
        near = space.between(rows, finite=False) <= density.eps
        survey.take(rows[0], np.count_nonzero(near, axis=1), np.flatnonzero(near) % n)
        advance(len(rows))

    with progress("DBSCAN", 2 * n, verbose, "row") as advance:
        parallel_map(look, space.strips(np.arange(n)), space.threads(n * n))
        if survey.is_full:
            return _expanded_by_measuring(space, density.eps, survey.is_core, advance)
    return survey.clusters()


def dbscan_by_screen(space: Space, density: Density, verbose: int = 0) -> Clusters | None:
    """Return the clusters of wide rows from the screen, or None if the tree would be faster.

    That is so for few columns, and for large neighbourhoods, most of which the tree never sees.
    """
    X, n, metric = space.X, space.n_rows, space.metric
    if not isinstance(metric, Euclidean | Cosine) or X.shape[1] <= SPLIT_COLUMNS or suits_tree(X):
        return None
    trial = space.strips(np.linspace(0, n - 1, min(n, TRIAL_QUERIES), dtype=int))
    each = np.mean([(space.between(rows) <= density.eps).mean() * n for rows in trial])
    if each > KEPT_NEIGHBOURS:
        return None
    index, survey, n_threads = TileIndex(metric, X), _Survey(n, density), space.threads(n * n)

    def look(cut: slice) -> None:
        if not survey.is_full:
            radii = np.full(cut.stop - cut.start, density.eps)
            lists = index.within(X[cut], radii, int(3 * (each + 16) * len(radii)))
            survey.take(cut.start, np.diff(lists.starts), lists.rows)
            advance(len(radii))

    with progress("DBSCAN", n, verbose, "row") as advance:
        parallel_map(look, even_spans(n, SCREENED_QUERIES, n_threads, WIDEST_STRIP), n_threads)
    return None if survey.is_full else survey.clusters()
