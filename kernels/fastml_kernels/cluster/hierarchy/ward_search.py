"""The nearest neighbours of many clusters under Ward's cost, by brute force on threads.

This is filter and refine, as in `distance/tile_index.py`. The float32 filter's bounds of |a − b|²
give lower bounds of the costs, and propose a few candidates, which exact costs rank. A query whose
answer the bounds do not certify is searched again by exact costs alone.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.ward_cost import SIZE_FEATURE, WardCost
from fastml_kernels.distance.collectors import NO_INDEX, NeighbourHeaps
from fastml_kernels.distance.float32_filter import ABSOLUTE_ERROR, FLOAT32_ROUND_UP, Float32Filter
from fastml_kernels.distance.metrics import Product
from fastml_kernels.distance.neighbour_lists import ranks_after
from fastml_kernels.distance.reductions import PushCandidates
from fastml_kernels.distance.search import nearest
from fastml_kernels.distance.tile_index import MIN_CHUNK_SIZE, VALUES_PER_CHUNK, TileIndex
from fastml_kernels.distance.tiles import (
    WIDEST_STRIP,
    Points,
    exact_points,
    gather,
    listed_rdists,
    new_panel,
    sweep_strips,
)
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    TILE_ROWS,
    Vector,
    bits,
    column_min,
    fma,
    lanes,
    load,
    load_column,
    minimum,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count

# Thresholds are capped at this, so that multiplying them by a divisor cannot overflow float32.
MAX_THRESHOLD = 1e37
MAX_FLOAT32 = float(np.finfo(np.float32).max)
# The filter's candidates for a query, which is itself one of them. More certify more answers, and
# cost more updates of the heaps.
N_CANDIDATES = 4
# The queries in a task. More reuse each chunk of clusters in cache, and fewer even out the threads.
MAX_BATCH_SIZE = 256
BATCHES_PER_THREAD = 8
CLUSTERS_PER_TASK = 256  # when they are packed
UNCERTIFIED = -1


@strategy
class PushWardCosts(NamedTuple):
    """Turn the float32 filter's bounds of |a − b|² into bounds of costs, and push those."""

    push_candidates: PushCandidates
    reference_inverse_sizes: Floats  # (n_references, 1)
    query_inverse_sizes: Floats

    def open(self, start: Vector) -> Any:
        return 0

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        width = lanes(tile)
        divisors = load_column(self.reference_inverse_sizes, row, 0)
        divisors = divisors + load(self.query_inverse_sizes, first, width)
        thresholds = load(self.push_candidates.collector.thresholds, first, width)
        # Testing tile ≤ threshold·divisor rejects most tiles without a division.
        excess = fma(divisors, -minimum(thresholds, MAX_THRESHOLD), tile)
        if bits(column_min(excess) <= 0):
            self.push_candidates.take(state, tile / divisors, row, first)
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


class _FilteredClusters(NamedTuple):
    points: Points  # the centroids with their SIZE_FEATURE, unchanged
    sizes: Floats
    centroids: Points  # in the filter's units
    references: Floats  # the same, packed
    inverse_sizes: Floats  # (n_clusters and padding, 1), float32, rounded up
    chunk_size: int


class _SearchWorkspace(NamedTuple):
    """The buffers for a batch of queries. The first axis of each is the thread."""

    thresholds: Floats  # this and the next two are the fields of `NeighbourHeaps`
    bounds: Floats
    candidates: Ints
    inverse_sizes: Floats
    tile_buffers: Floats  # this and the next are those of `PushCandidates`
    candidate_cells: Ints
    query: Floats  # (n_threads, 1, n_features + 1)
    float32_panels: Floats
    float64_panels: Floats
    one_list: Ints  # [0, N_CANDIDATES], for all the threads


@inline
def _propose_candidates(
    clusters: _FilteredClusters, queried: Ints, workspace: _SearchWorkspace, thread: int
) -> NeighbourHeaps:
    """Return the clusters that have the lowest bounds of the cost, for each queried one."""
    heaps = NeighbourHeaps(
        thresholds=workspace.thresholds[thread],
        rdists=workspace.bounds[thread],
        indices=workspace.candidates[thread],
    )
    inverse_sizes = workspace.inverse_sizes[thread]
    for q in range(len(heaps.thresholds)):
        is_query = q < len(queried)  # the others pad the last strip
        heaps.thresholds[q] = MAX_FLOAT32 if is_query else -np.inf
        inverse_sizes[q] = clusters.inverse_sizes[queried[q], 0] if is_query else 1
        for i in range(N_CANDIDATES):
            heaps.rdists[q, i], heaps.indices[q, i] = MAX_FLOAT32, NO_INDEX
    push = PushCandidates(heaps, workspace.tile_buffers[thread], workspace.candidate_cells[thread])
    reduction = PushWardCosts(push, clusters.inverse_sizes, inverse_sizes)
    centroids = clusters.centroids
    queries = Points(
        X=centroids.X,
        chosen=queried,
        origin=centroids.origin,
        scale=centroids.scale,
        shrink=centroids.shrink,
    )
    size = clusters.chunk_size
    n_chunks = -(-len(clusters.references) // size)
    panel = workspace.float32_panels[thread]
    for i in range(n_chunks):
        # In sorted data, the queries' own chunk gives the tightest thresholds, so it comes first.
        first = (queried[0] // size + i) % n_chunks * size
        references = clusters.references[first : first + size]
        sweep_strips(Product(1.0), reduction, queries, (0, len(queried)), references, first, panel)
    return heaps


@inline
def _search_batch(
    batch: int,
    thread: int,
    clusters: _FilteredClusters,
    all_queried: Ints,
    workspace: _SearchWorkspace,
    neighbours: Ints,
    costs: Floats,
) -> None:
    batch_size = workspace.thresholds.shape[1]
    first = batch * batch_size
    queried = all_queried[first : first + batch_size]
    heaps = _propose_candidates(clusters, queried, workspace, thread)
    points, query = clusters.points, workspace.query[thread]
    metric = WardCost(points.X.shape[1] - 1, 1.0)
    for q, cluster in enumerate(queried):
        best, min_cost = NO_INDEX, np.inf
        others_bound = heaps.rdists[q, 0] / clusters.centroids.scale**2
        if heaps.indices[q, 0] != NO_INDEX:
            for j in range(query.shape[1]):
                query[0, j] = points.X[cluster, j]
            query[0, SIZE_FEATURE] = clusters.sizes[cluster]
            candidates = Points(
                X=points.X, chosen=heaps.indices[q], origin=points.origin, scale=1.0, shrink=0.0
            )
            exact, panel = heaps.rdists[q], workspace.float64_panels[thread]
            listed_rdists(metric, query, workspace.one_list, candidates, panel, exact)
            for i, other in enumerate(heaps.indices[q]):
                if other != cluster and ranks_after(min_cost, best, exact[i], other):
                    best, min_cost = other, exact[i]
        neighbours[first + q] = best if min_cost < others_bound else UNCERTIFIED
        costs[first + q] = min_cost


@kernel
def _filter_and_refine(
    team: Team,
    clusters: _FilteredClusters,
    queried: Ints,
    workspace: _SearchWorkspace,
    neighbours: Ints,
    costs: Floats,
) -> None:
    """Write argmin_B cost(A, B) over B ≠ A, and that cost, for each queried cluster A.

    Ties go to the lowest B. The neighbour is UNCERTIFIED where the filter's bounds leave it open.
    """
    n_batches = -(-len(queried) // workspace.thresholds.shape[1])
    parallel_for(team, n_batches, _search_batch, (clusters, queried, workspace, neighbours, costs))


@inline
def _pack_clusters(task: int, thread: int, clusters: _FilteredClusters, centroids: Floats) -> None:
    start, stop = task * CLUSTERS_PER_TASK, min((task + 1) * CLUSTERS_PER_TASK, len(centroids))
    points, scaled = clusters.points.X, clusters.centroids
    for i in range(start, stop):
        for j in range(centroids.shape[1]):
            centroids[i, j] = points[i, j]
        clusters.inverse_sizes[i, 0] = points[i, SIZE_FEATURE] * FLOAT32_ROUND_UP
    part = Points(
        X=scaled.X,
        chosen=scaled.chosen[start:stop],
        origin=scaled.origin,
        scale=scaled.scale,
        shrink=scaled.shrink,
    )
    gather(part, -2.0, ABSOLUTE_ERROR, clusters.references[start:stop])


@kernel
def _pack_all_clusters(team: Team, clusters: _FilteredClusters, centroids: Floats) -> None:
    """Fill the filter's arrays from `clusters.points`. `centroids` is `clusters.centroids.X`.

    The inverse sizes are rounded up, so that the costs stay lower bounds.
    """
    n_tasks = -(-len(centroids) // CLUSTERS_PER_TASK)
    parallel_for(team, n_tasks, _pack_clusters, (clusters, centroids))


def _new_workspace(n_threads: int, batch_size: int, n_columns: int) -> _SearchWorkspace:
    n_cells = TILE_ROWS * STRIP_BYTES // 4
    panels = aligned_empty((n_threads, *new_panel(n_columns, np.float64).shape), np.float64)
    return _SearchWorkspace(
        thresholds=np.empty((n_threads, batch_size), np.float32),
        bounds=np.empty((n_threads, batch_size, N_CANDIDATES)),
        candidates=np.empty((n_threads, batch_size, N_CANDIDATES), np.int64),
        inverse_sizes=np.empty((n_threads, batch_size), np.float32),
        tile_buffers=aligned_empty((n_threads, n_cells), np.float32),
        candidate_cells=np.empty((n_threads, n_cells), np.int32),
        query=np.empty((n_threads, 1, n_columns)),
        float32_panels=panels.view(np.float32),
        float64_panels=panels,
        one_list=np.array([0, N_CANDIDATES]),
    )


class WardSearch:
    """Searches in the rounds of one hierarchy.

    Centroids stay within the range of the samples, so the filter's units serve every round.
    Each round packs its clusters into the filter's array.
    """

    def __init__(self, points: Floats, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._filter = Float32Filter(points[:, :SIZE_FEATURE], np.float64)
        self._centroids = np.empty((len(points), points.shape[1] - 1))
        self._all_indices = np.arange(len(points))
        self._inverse_sizes = np.ones((len(self._filter.references), 1), np.float32)
        self._workspace_of = functools.lru_cache(1)(_new_workspace)

    def _filtered(self, team: Team, points: Floats, sizes: Floats) -> _FilteredClusters:
        n_clusters, n_columns = points.shape
        centroids, indices = self._centroids[:n_clusters], self._all_indices[:n_clusters]
        references = self._filter.references[: round_up(n_clusters, TILE_ROWS)]
        references[n_clusters:, -1] = np.inf  # padding
        clusters = _FilteredClusters(
            points=exact_points(points, indices),
            sizes=sizes,
            centroids=self._filter.scaled_points(centroids, indices),
            references=references,
            inverse_sizes=self._inverse_sizes[: len(references)],
            chunk_size=round_up(max(MIN_CHUNK_SIZE, VALUES_PER_CHUNK // n_columns), TILE_ROWS),
        )
        _pack_all_clusters(team, clusters, centroids)
        return clusters

    def _search_filtered(
        self, points: Floats, sizes: Floats, queried: Ints, neighbours: Ints, costs: Floats
    ) -> None:
        team = team_of(thread_count(self._n_jobs, 8 * len(queried) * points.size))
        clusters = self._filtered(team, points, sizes)
        n_queries = min(len(queried), 8 * WORK_PER_CALL * team.n_threads // points.size)
        batch_size = min(MAX_BATCH_SIZE, 1 + n_queries // (BATCHES_PER_THREAD * team.n_threads))
        batch_size = round_up(batch_size, WIDEST_STRIP)
        workspace = self._workspace_of(team.n_threads, batch_size, points.shape[1])
        for span in spans(len(queried), round_up(n_queries + 1, batch_size * team.n_threads)):
            check_interrupt()
            _filter_and_refine(
                team, clusters, frozen(queried[span]), workspace, neighbours[span], costs[span]
            )

    def nearest_clusters(self, points: Floats, sizes: Floats, queried: Ints) -> tuple[Ints, Floats]:
        """Return the nearest other cluster of each queried one, and the cost of merging the two."""
        neighbours, costs = np.full(len(queried), UNCERTIFIED), np.empty(len(queried))
        if self._filter.is_usable:
            self._search_filtered(points, sizes, queried, neighbours, costs)
        uncertified = np.flatnonzero(neighbours == UNCERTIFIED)
        metric: Any = WardCost(last_feature=points.shape[1] - 1)
        for span in spans(len(uncertified), max(512, 2**20 / points.shape[1])):
            positions = uncertified[span]
            queries = points[queried[positions]]
            queries[:, SIZE_FEATURE] = sizes[queried[positions]]
            found = nearest(TileIndex(metric, points), queries, 2, self._n_jobs)
            is_self_first = found.rows[:, 0] == queried[positions]
            first_other = np.arange(len(queries)), np.where(is_self_first, 1, 0)
            neighbours[positions] = found.rows[first_other]
            costs[positions] = found.distances[first_other]
        return neighbours, costs
