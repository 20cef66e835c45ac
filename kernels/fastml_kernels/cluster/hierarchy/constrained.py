"""AGNES where only clusters that share an edge of a graph may merge.

As in scikit-learn, a distance between clusters is made of the edges between them alone. Where both
parts of a merge have an edge to a third cluster, the two combine by the linkage's rule; where one
has, its edge stands. Ward's costs come from the centroids. Heights may fall as well as rise.

Edge e has the halves 2e and 2e + 1, each in the linked list of the cluster at its end.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.cluster.hierarchy.dendrogram import Merges, room_for_merges
from fastml_kernels.cluster.hierarchy.matrix_chain import AVERAGE, WARD
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, measured_from_range
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

NONE = -1


class _Graph(NamedTuple):
    ends: Ints  # the cluster of each half
    following: Ints
    heads: Ints
    costs: Floats  # infinite once an edge is gone
    winners: Ints  # a tournament of the edges: the cheapest, and lowest of equals, is at 1
    marks: Ints  # during a merge, the edge to each neighbour
    sizes: Floats
    centres: Floats


def bridges(space: Space, components: Ints) -> Ints:
    """Return the closest two rows of every two components, as pairs."""
    sizes = np.bincount(components)
    require_memory(64 * len(sizes) ** 2, f"Joining {len(sizes):,} components of the graph")
    ranks = np.argsort(np.argsort(sizes, kind="stable"))[components]  # the largest never asks
    order, ends = np.argsort(ranks, kind="stable"), np.sort(sizes).cumsum()
    pairs = []
    for rank, (start, stop) in enumerate(zip([0, *ends], ends[:-1], strict=False)):
        others = order[stop:]
        least, partners = np.full(len(others), np.inf), np.empty_like(others)
        for rows in space.strips(order[start:stop]):
            block = space.between(rows, others)
            is_nearer = (nearest := block.min(axis=0)) < least
            least[is_nearer] = nearest[is_nearer]
            partners[is_nearer] = rows[block[:, is_nearer].argmin(axis=0)]
        best = np.lexsort((least, ranks[others]))[ends[rank:-1] - stop]
        pairs.append(np.stack([partners[best], others[best]], axis=1))
    return np.concatenate(pairs)


def edges(space: Space, pairs: Ints) -> Merges:
    """Return each distinct pair of rows once, with its distance."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    ends, shape = (pairs.max(axis=1), pairs.min(axis=1)), (space.n_rows, space.n_rows)
    graph: Matrix = sparse.csr_array((np.ones(len(pairs), bool), ends), shape)
    distances = space.along(graph.indptr, graph.indices)
    return Merges(np.stack(graph.nonzero(), axis=1).astype(np.int64), distances)


@subroutine
def _set_cost(graph: _Graph, edge: int, cost: float) -> None:
    costs, winners = graph.costs, graph.winners
    costs[edge], match = cost, (len(costs) + edge) // 2
    while match:
        left, right = winners[2 * match], winners[2 * match + 1]
        winner = right if costs[right] < costs[left] else left
        if winner == winners[match] and winner != edge:
            return
        winners[match], match = winner, match // 2


@inline
def _take_edges(graph: _Graph, rule: int, a: int, b: int) -> int:
    """Give cluster a the edges of b, one for each neighbour. Return how many were looked at."""
    costs, size_a, size_b, head, count = graph.costs, graph.sizes[a], graph.sizes[b], NONE, 0
    for owner in (a, b):
        upcoming = graph.heads[owner]
        while upcoming != NONE:
            half, upcoming, count = upcoming, graph.following[upcoming], count + 1
            edge, neighbour = half // 2, graph.ends[half ^ 1]
            if costs[edge] == np.inf:
                continue
            twin = graph.marks[neighbour]
            if twin == NONE:
                graph.ends[half], graph.marks[neighbour] = a, edge
                graph.following[half], head = head, half
                continue
            mean = (size_a * costs[twin] + size_b * costs[edge]) / (size_a + size_b)
            _set_cost(graph, twin, mean if rule == AVERAGE else max(costs[twin], costs[edge]))
            _set_cost(graph, edge, np.inf)
    graph.heads[a] = head
    return count


@kernel
def _merge_cheapest(graph: _Graph, rule: int, merges: Merges, made: int) -> int:
    """Make some more merges, and return how many there are."""
    sizes, centres, work = graph.sizes, graph.centres, 0
    while made < len(merges.heights) and work < WORK_PER_CALL:
        edge = graph.winners[1]
        a, b = graph.ends[2 * edge], graph.ends[2 * edge + 1]
        merges.pairs[made, 0], merges.pairs[made, 1], merges.heights[made] = a, b, graph.costs[edge]
        _set_cost(graph, edge, np.inf)
        work += _take_edges(graph, rule, a, b) * (200 + 4 * centres.shape[1])
        sizes[a] += sizes[b]
        for j in range(centres.shape[1]):
            centres[a, j] += sizes[b] / sizes[a] * (centres[b, j] - centres[a, j])
        half, made = graph.heads[a], made + 1
        while half != NONE:
            other = graph.ends[half ^ 1]
            graph.marks[other] = NONE
            if rule == WARD:
                square = 0.0
                for j in range(centres.shape[1]):
                    square += (centres[a, j] - centres[other, j]) ** 2
                cost = np.sqrt(2 * square / (1 / sizes[a] + 1 / sizes[other]))
                _set_cost(graph, half // 2, cost)
            half = graph.following[half]
    return made


def _graph(links: Merges, n: int, centres: Floats) -> _Graph:
    ends = links.pairs.reshape(-1).copy()
    order = np.argsort(ends, kind="stable")
    following, heads = np.full(len(ends), NONE), np.full(n, NONE)
    is_same = ends[order[1:]] == ends[order[:-1]]
    following[order[:-1][is_same]] = order[1:][is_same]
    firsts = order[np.r_[True, ~is_same]]
    heads[ends[firsts]] = firsts
    size = 1 << (len(links.heights) - 1).bit_length()
    costs = np.pad(links.heights, (0, size - len(links.heights)), constant_values=np.inf)
    winners = np.tile(np.arange(size), 2)
    while size := size // 2:
        left, right = winners[2 * size : 4 * size].reshape(-1, 2).T
        winners[size : 2 * size] = np.where(costs[right] < costs[left], right, left)
    return _Graph(ends, following, heads, costs, winners, np.full(n, NONE), np.ones(n), centres)


def constrained_merges(space: Space, links: Merges, rule: int, verbose: int = 0) -> Merges:
    """Return the merges in the order that they are made. The edges connect all the rows."""
    n = space.n_rows
    graph = _graph(links, n, measured_from_range(space.X) if rule == WARD else np.empty((n, 0)))
    merges, made = room_for_merges(n), 0
    with progress("merges", n - 1, verbose, "merge") as advance:
        while (before := made) < n - 1:
            check_interrupt()
            made = _merge_cheapest(graph, rule, merges, made)
            advance(made - before)
    return merges
