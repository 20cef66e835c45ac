"""Agglomerative clustering in which only clusters that share an edge of a graph may merge.

As in scikit-learn, a distance between clusters comes from the edges between them alone. Where both
parts of a merge have an edge to a third cluster, the two combine by the linkage's formula. Where
one has, its edge stays as it is. Ward's distances come from the centroids. Heights may fall as well
as rise, so each step takes the shortest edge from a priority queue.

Edge e has the *half-edges* 2e and 2e + 1. Each is in the adjacency list of the cluster at its end.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.cluster.hierarchy.dendrogram import Merges, empty_merges
from fastml_kernels.cluster.hierarchy.nn_chain import AVERAGE, WARD
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, measured_from_range
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

NO_EDGE = -1
ROOT = 1  # of the tournament tree, in which node i has the children 2i and 2i + 1


class _ClusterGraph(NamedTuple):
    """The clusters, with linked adjacency lists, and a tournament tree as the priority queue."""

    endpoints: Ints  # the cluster of each half-edge
    next_halves: Ints  # the next half-edge in the same adjacency list
    first_halves: Ints  # the head of each cluster's adjacency list
    lengths: Floats  # of the edges; infinite once an edge is removed
    tournament: Ints  # each node holds the shortest edge below it, the lowest among equals
    edge_to: Ints  # during a merge, the new cluster's edge to each neighbour
    sizes: Floats
    centroids: Floats  # with no columns, unless the linkage is Ward's


def connecting_edges(space: Space, components: Ints) -> Ints:
    """Return the closest pair of samples between every two connected components, as edges."""
    sizes = np.bincount(components)
    require_memory(64 * len(sizes) ** 2, f"Joining {len(sizes):,} components of the graph")
    # Each component is compared with the larger ones, so the largest is never compared with itself.
    ranks = np.argsort(np.argsort(sizes, kind="stable"))[components]
    order = np.argsort(ranks, kind="stable")
    ends = np.sort(sizes).cumsum()
    edges = []
    for rank, (start, stop) in enumerate(zip([0, *ends], ends[:-1], strict=False)):
        others = order[stop:]
        min_distances = np.full(len(others), np.inf)
        nearest_members = np.empty_like(others)
        for members in space.row_chunks(order[start:stop]):
            block = space.between(members, others)
            distances = block.min(axis=0)
            is_nearer = distances < min_distances
            min_distances[is_nearer] = distances[is_nearer]
            nearest_members[is_nearer] = members[block[:, is_nearer].argmin(axis=0)]
        # Sorted by component and then by distance, each component's closest sample is its first.
        closest = np.lexsort((min_distances, ranks[others]))[ends[rank:-1] - stop]
        edges.append(np.stack([nearest_members[closest], others[closest]], axis=1))
    return np.concatenate(edges)


def weighted_edges(space: Space, pairs: Ints) -> Merges:
    """Return each distinct pair of different samples once, with its distance as its height."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    lower_triangle = pairs.max(axis=1), pairs.min(axis=1)
    shape = space.n_rows, space.n_rows
    graph: Matrix = sparse.csr_array((np.ones(len(pairs), bool), lower_triangle), shape)
    lengths = space.edge_lengths(graph.indptr, graph.indices)
    return Merges(np.stack(graph.nonzero(), axis=1).astype(np.int64), lengths)


@inline
def _neighbour(graph: _ClusterGraph, half: int) -> int:
    """Return the cluster at the other end of a half-edge."""
    return graph.endpoints[half ^ 1]


@subroutine
def _set_length(graph: _ClusterGraph, edge: int, length: float) -> None:
    """Change an edge's length, and update the tournament tree above it."""
    lengths, tournament = graph.lengths, graph.tournament
    lengths[edge] = length
    node = (len(lengths) + edge) // 2
    while node >= ROOT:
        left, right = tournament[2 * node], tournament[2 * node + 1]
        shortest = right if lengths[right] < lengths[left] else left
        if shortest == tournament[node] and shortest != edge:
            return
        tournament[node] = shortest
        node //= 2


@inline
def _merge_adjacency_lists(graph: _ClusterGraph, linkage: int, a: int, b: int) -> int:
    """Give cluster a the edges of b, one for each neighbour, and return how many were examined."""
    lengths = graph.lengths
    size_a, size_b = graph.sizes[a], graph.sizes[b]
    first_half = NO_EDGE
    n_examined = 0
    for cluster in (a, b):
        next_half = graph.first_halves[cluster]
        while next_half != NO_EDGE:
            half = next_half
            next_half = graph.next_halves[half]
            n_examined += 1
            edge, neighbour = half // 2, _neighbour(graph, half)
            if lengths[edge] == np.inf:
                continue
            edge_from_a = graph.edge_to[neighbour]
            if edge_from_a == NO_EDGE:  # the first edge to this neighbour goes into the new list
                graph.endpoints[half] = a
                graph.edge_to[neighbour] = edge
                graph.next_halves[half] = first_half
                first_half = half
                continue
            if linkage == AVERAGE:
                length = (size_a * lengths[edge_from_a] + size_b * lengths[edge]) / (
                    size_a + size_b
                )
            else:  # complete linkage; the caller computes Ward's lengths afresh
                length = max(lengths[edge_from_a], lengths[edge])
            _set_length(graph, edge_from_a, length)
            _set_length(graph, edge, np.inf)
    graph.first_halves[a] = first_half
    return n_examined


@kernel
def _merge_shortest_edges(graph: _ClusterGraph, linkage: int, merges: Merges, n_merges: int) -> int:
    """Contract the shortest edge again and again, and write the merges from number `n_merges` on.

    Ward's distance is √(2·|a − b|² / (1/|A| + 1/|B|)), for centroids a and b. It returns the
    number of merges so far after WORK_PER_CALL.
    """
    sizes, centroids = graph.sizes, graph.centroids
    n_features = centroids.shape[1]
    work = 0
    while n_merges < len(merges.heights) and work < WORK_PER_CALL:
        edge = graph.tournament[ROOT]
        a, b = graph.endpoints[2 * edge], graph.endpoints[2 * edge + 1]
        merges.pairs[n_merges, 0], merges.pairs[n_merges, 1] = a, b
        merges.heights[n_merges] = graph.lengths[edge]
        n_merges += 1
        _set_length(graph, edge, np.inf)
        work += _merge_adjacency_lists(graph, linkage, a, b) * (200 + 4 * n_features)
        sizes[a] += sizes[b]
        for j in range(n_features):
            centroids[a, j] += sizes[b] / sizes[a] * (centroids[b, j] - centroids[a, j])
        half = graph.first_halves[a]
        while half != NO_EDGE:
            neighbour = _neighbour(graph, half)
            graph.edge_to[neighbour] = NO_EDGE
            if linkage == WARD:
                square = 0.0
                for j in range(n_features):
                    square += (centroids[a, j] - centroids[neighbour, j]) ** 2
                length = np.sqrt(2 * square / (1 / sizes[a] + 1 / sizes[neighbour]))
                _set_length(graph, half // 2, length)
            half = graph.next_halves[half]
    return n_merges


def _adjacency_lists(endpoints: Ints, n_samples: int) -> tuple[Ints, Ints]:
    """Return each sample's first half-edge, and each half-edge's next."""
    order = np.argsort(endpoints, kind="stable")
    continues_list = endpoints[order[1:]] == endpoints[order[:-1]]
    next_halves = np.full(len(endpoints), NO_EDGE)
    next_halves[order[:-1][continues_list]] = order[1:][continues_list]
    heads = order[np.r_[True, ~continues_list]]
    first_halves = np.full(n_samples, NO_EDGE)
    first_halves[endpoints[heads]] = heads
    return first_halves, next_halves


def _tournament_tree(lengths: Floats) -> Ints:
    """Return the tree over edges whose number is a power of two. Its second half is the leaves."""
    tournament = np.tile(np.arange(len(lengths)), 2)
    level_size = len(lengths) // 2
    while level_size > 0:
        left, right = tournament[2 * level_size : 4 * level_size].reshape(-1, 2).T
        shortest = np.where(lengths[right] < lengths[left], right, left)
        tournament[level_size : 2 * level_size] = shortest
        level_size //= 2
    return tournament


def _singleton_graph(edges: Merges, centroids: Floats) -> _ClusterGraph:
    n_samples, n_edges = len(centroids), len(edges.heights)
    endpoints = edges.pairs.reshape(-1).copy()
    first_halves, next_halves = _adjacency_lists(endpoints, n_samples)
    n_leaves = 1 << (n_edges - 1).bit_length()
    lengths = np.pad(edges.heights, (0, n_leaves - n_edges), constant_values=np.inf)
    return _ClusterGraph(
        endpoints=endpoints,
        next_halves=next_halves,
        first_halves=first_halves,
        lengths=lengths,
        tournament=_tournament_tree(lengths),
        edge_to=np.full(n_samples, NO_EDGE),
        sizes=np.ones(n_samples),
        centroids=centroids,
    )


def constrained_linkage(space: Space, edges: Merges, linkage: int, verbose: int = 0) -> Merges:
    """Return the merges in the order that they are made. The edges must connect all the samples."""
    n_samples = space.n_rows
    centroids = measured_from_range(space.X) if linkage == WARD else np.empty((n_samples, 0))
    graph = _singleton_graph(edges, centroids)
    merges = empty_merges(n_samples - 1)
    n_merges = 0
    with progress("merges", n_samples - 1, verbose, "merge") as advance:
        while n_merges < n_samples - 1:
            check_interrupt()
            n_before = n_merges
            n_merges = _merge_shortest_edges(graph, linkage, merges, n_merges)
            advance(n_merges - n_before)
    return merges
