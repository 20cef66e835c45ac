"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000), from a graph of neighbours.

With N(p) for the k nearest training rows of p, and k-distance(o) for the distance from o to its
k-th nearest,

    reach(p, o) = max(d(p, o), k-distance(o))
    lrd(p) = 1 / mean of reach(p, o) over N(p)       the local reachability density
    LOF(p) = mean of lrd(o) / lrd(p) over N(p)

A row with k or more duplicates has a k-distance of 0, and an infinite density. As the paper
suggests, it takes its *k-distinct distance* instead: that to the k-th nearest other location.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.distance.search import Neighbours
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# scikit-learn adds this to each mean reachability distance. So do we, for the same scores, unless
# some k-distance is so small that it would tell.
SMOOTHING, MIN_SMOOTHED_DISTANCE = 1e-10, 1e-6
# The neighbours that stay in cache between the steps of a formula, and the work of each.
NEIGHBOURS_PER_BLOCK, NEIGHBOUR_COST = 2**16, 30
NO_ROW = np.iinfo(np.int64).max

# From some training rows, some others and n: the n nearest among the others, by their positions.
# A distance that is not known is infinite.
NearestAmong: TypeAlias = Callable[[Ints, Ints, int], Neighbours]


class Densities(NamedTuple):
    """All that a factor needs to know of the training rows."""

    k_distances: Floats
    densities: Floats  # lrd
    smoothing: float


def _by_blocks(
    function: Callable[[Floats, Ints], Floats], graph: Neighbours, n_jobs: int | None
) -> Floats:
    """Return `function(distances, rows)`, which has a number for each query."""
    n_queries, k = graph.rows.shape
    out = np.empty(n_queries)

    def run(block: slice) -> None:
        out[block] = function(graph.distances[block], graph.rows[block])

    n_threads = thread_count(n_jobs, NEIGHBOUR_COST * n_queries * k)
    parallel_map(run, spans(n_queries, NEIGHBOURS_PER_BLOCK / k), n_threads)
    return out


def _row_means(values: Floats) -> Floats:
    return np.einsum("ij->i", values) / values.shape[1]  # for short rows, quicker than `mean`


def reachability_densities(
    graph: Neighbours, k_distances: Floats, smoothing: float, n_jobs: int | None
) -> Floats:
    """Return lrd of each query."""

    def of_block(distances: Floats, rows: Ints) -> Floats:
        return 1 / (_row_means(np.maximum(distances, k_distances.take(rows))) + smoothing)

    return _by_blocks(of_block, graph, n_jobs)


def training_densities(graph: Neighbours, k_distances: Floats, n_jobs: int | None) -> Densities:
    """Return the densities of the training rows, from their own graph."""
    smoothing = 0.0 if 0 < k_distances.min() < MIN_SMOOTHED_DISTANCE else SMOOTHING
    densities = reachability_densities(graph, k_distances, smoothing, n_jobs)
    return Densities(k_distances, densities, smoothing)


def outlier_factors(
    graph: Neighbours, densities: Floats, training: Densities, n_jobs: int | None
) -> Floats:
    """Return LOF of each query, given its own density."""
    around = _by_blocks(lambda _, rows: _row_means(training.densities.take(rows)), graph, n_jobs)
    return around / densities


def _first_duplicates(graph: Neighbours, resolution: float) -> Ints:
    """Return the lowest row among each query's duplicates, or `NO_ROW`."""
    return graph.rows.min(axis=1, where=graph.distances <= resolution, initial=NO_ROW)


def _nearest_locations(
    graph: Neighbours, is_repeated: Ints, nearest_among: NearestAmong, resolution: float
) -> tuple[Floats, Ints]:
    """Return the distances from each repeated row's location to the k + 1 nearest locations.

    A row's *location* is the first of its duplicates. The distances have a row for each location
    of repeated rows, and the second result says which is each repeated row's.
    """
    n_samples, k = graph.rows.shape
    locations = np.minimum(np.arange(n_samples), _first_duplicates(graph, resolution))
    # A graph whose ties are not exact, as under the cosine, leaves a location in several parts.
    while True:  # each round follows the links twice as far, or joins parts
        if not np.array_equal(locations, further := locations[locations]):
            locations = further
            continue
        distinct = np.flatnonzero(locations == np.arange(n_samples))
        repeated, positions = np.unique(locations[is_repeated], return_inverse=True)
        found = nearest_among(repeated, distinct, min(k + 1, len(distinct)))
        firsts = _first_duplicates(Neighbours(found.distances, distinct[found.rows]), resolution)
        if (firsts >= repeated).all():
            return found.distances, positions
        locations[repeated] = np.minimum(repeated, firsts)


def k_distances_of(graph: Neighbours, nearest_among: NearestAmong, resolution: float) -> Floats:
    """Return each training row's k-distance, or its k-distinct distance if that would be 0.

    Rows are duplicates if their distance is at most `resolution`. With fewer than k other
    locations, the m rows of one are taken to be spread evenly along the way to the nearest, so that
    their k-distance is k/m of that way. It is 0 only if all the rows are equal.
    """
    k = graph.rows.shape[1]
    k_distances = graph.distances[:, -1].copy()
    is_repeated = k_distances <= resolution
    if not is_repeated.any():
        return k_distances
    distances, positions = _nearest_locations(graph, is_repeated, nearest_among, resolution)
    is_other = (distances > resolution) & (distances < np.inf)
    nearest = distances.min(axis=1, where=is_other, initial=np.inf)
    spread = nearest * np.minimum(1, k / np.bincount(positions))
    has_k = (distances.shape[1] > k) & is_other[:, -1]
    k_distances[is_repeated] = np.where(has_k, distances[:, -1], spread)[positions]
    # A sparse graph may hold nothing but a row's duplicates. The row is then as dense as any.
    least = k_distances.min()
    k_distances[k_distances == np.inf] = least if least < np.inf else 0
    return k_distances
