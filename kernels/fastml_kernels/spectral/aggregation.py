"""Coarsening a graph by aggregation (Vaněk, Mandel and Brezina, 1996). No weight may be negative.

An edge is *strong* for a node if it has a good fraction of the weight of that node's heaviest. Each
node but a root joins its aggregate by an edge that is strong for it. So no aggregate spans a weak
cut, however widely the weights range, and the vectors that are constant on the aggregates come
close to every vector of low energy xᵀ·L·x.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.distance.union_find import find, union
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import prefetch
from fastml_kernels.spectral.graph import (
    Graph,
    count_tasks,
    csr_from,
    edges_of,
    neighbour_of,
    nodes_of,
)
from fastml_kernels.spectral.products import Groups

# The fraction that makes an edge strong. More gives smaller aggregates: better and dearer cycles.
STRONG_FRACTION = 0.45
FREE = -1
# Spare items that keep two threads' workspaces off one cache line.
PADDING = 16
# With more nodes, their labels outgrow the second-level cache.
CACHED_NODES = 2**16


def groups_of(labels: Ints) -> Groups:
    """Return the partition whose groups are numbered by `labels`, from zero."""
    n_nodes = len(labels)
    membership = sparse.csr_array((np.ones(n_nodes, bool), labels, np.arange(n_nodes + 1))).tocsc()
    parts = labels, membership.indptr, membership.indices
    return Groups(*(part.astype(np.int32, copy=False) for part in parts))


@inline
def _can_be_root(graph: Graph, thresholds: Floats, roots: Ints, i: int) -> bool:
    """Return whether all of a node's strong neighbours are free, and one of them would join it."""
    has_follower = False
    for e in edges_of(graph, i):
        j = neighbour_of(graph, i, e)
        if graph.weights[e] > thresholds[i] and j != i:
            if roots[j] != FREE:
                return False
            has_follower |= graph.weights[e] > thresholds[j]
    return has_follower


@inline
def _host_of(graph: Graph, threshold: float, roots: Ints, i: int) -> int:
    """Return the root of a node's heaviest strong neighbour that has one, or else the heaviest."""
    host, host_weight, heaviest, heaviest_weight = FREE, threshold, FREE, threshold
    for e in edges_of(graph, i):
        j, weight = neighbour_of(graph, i, e), graph.weights[e]
        if weight > host_weight and roots[j] != FREE:
            host, host_weight = roots[j], weight
        if weight > heaviest_weight and j != i:
            heaviest, heaviest_weight = j, weight
    return heaviest if host == FREE else host


@kernel
def _choose_roots(graph: Graph, thresholds: Floats, roots: Ints) -> None:
    """Take roots greedily, and write each to `roots` for itself and the neighbours that join it.

    An edge is strong for node i if its weight is above `thresholds[i]`. `roots` starts as `FREE`.
    """
    for i in range(len(roots)):
        if roots[i] == FREE and _can_be_root(graph, thresholds, roots, i):
            roots[i] = i
            for e in edges_of(graph, i):
                j = neighbour_of(graph, i, e)
                if graph.weights[e] > thresholds[j] and roots[j] == FREE:
                    roots[j] = i


@inline
def _join_task(
    task: int, thread: int, graph: Graph, thresholds: Floats, roots: Ints, parents: Ints
) -> None:
    for i in nodes_of(graph, task):
        host = _host_of(graph, thresholds[i], roots, i) if roots[i] == FREE else roots[i]
        union(parents, i, len(roots) if host == FREE else host)


@kernel
def _join(team: Team, graph: Graph, thresholds: Floats, roots: Ints, parents: Ints) -> None:
    """Unite each node with its root or its host, and write its set's highest node to `roots`.

    `parents` is a union-find forest with one spare item, which gathers the nodes without edges.
    """
    parallel_for(team, count_tasks(graph), _join_task, (graph, thresholds, roots, parents))
    for i in range(len(roots)):
        roots[i] = find(parents, i)


def aggregate(graph: Graph, heaviest: Floats, team: Team) -> Groups:
    """Return aggregates of two or more connected nodes, and a last one of any isolated nodes."""
    n_nodes, thresholds = len(heaviest), STRONG_FRACTION * heaviest
    roots = np.full(n_nodes, FREE, np.int32)
    _choose_roots(graph, thresholds, roots)
    _join(team, graph, thresholds, roots, np.arange(n_nodes + 1))
    is_used = np.zeros(n_nodes + 1, bool)
    is_used[roots] = True
    return groups_of((is_used.cumsum() - 1)[roots])


class Contraction(NamedTuple):
    """The CSR arrays of a coarse graph, and each thread's workspace for one of its rows."""

    starts: Ints
    neighbours: Ints
    weights: Floats
    sums: Floats  # (n_threads, n_groups): zeros between rows
    met: Ints  # (n_threads, n_groups): the groups whose sums are not zero


@inline
def _sum_edges(graph: Graph, groups: Groups, group: int, sums: Floats, met: Ints) -> int:
    """Add up a group's weights to each group, and return how many it meets."""
    members = groups.members[groups.starts[group] : groups.starts[group + 1]]
    if len(groups.labels) > CACHED_NODES:
        # The stores below depend on the data, so each miss of the cache would be waited for alone.
        for i in members:
            prefetch(graph.neighbours, graph.starts[i])
            prefetch(graph.weights, graph.starts[i])
        for i in members:
            for e in edges_of(graph, i):
                prefetch(groups.labels, neighbour_of(graph, i, e))
    n_met = 0
    for i in members:
        for e in edges_of(graph, i):
            other = np.uint32(groups.labels[neighbour_of(graph, i, e)])
            if sums[other] == 0 and graph.weights[e] > 0:
                met[n_met] = other
                n_met += 1
            sums[other] += graph.weights[e]
    return n_met


@inline
def _contract_task(
    task: int, thread: int, size: int, graph: Graph, groups: Groups, counts: bool, out: Contraction
) -> None:
    sums, met = out.sums[thread], out.met[thread]
    for group in range(task * size, min((task + 1) * size, len(groups.starts) - 1)):
        length = 0
        for other in met[: _sum_edges(graph, groups, group, sums, met)]:
            if other != group:
                if not counts:
                    e = out.starts[group] + length
                    out.neighbours[e], out.weights[e] = other, sums[other]
                length += 1
            sums[other] = 0
        if counts:
            out.starts[group + 1] = length


@kernel
def _contract(team: Team, graph: Graph, groups: Groups, counts: bool, out: Contraction) -> None:
    """Write the weights between groups or, if `counts`, row g's length to `out.starts[g + 1]`."""
    n_groups = len(groups.starts) - 1
    size = max(1, n_groups // count_tasks(graph))
    parallel_for(team, -(-n_groups // size), _contract_task, (size, graph, groups, counts, out))


def contract(graph: Graph, groups: Groups, team: Team) -> Matrix:
    """Return the CSR matrix of the total weight between each two groups. Its diagonal is empty."""
    n_groups, dtype = len(groups.starts) - 1, graph.weights.dtype
    out = Contraction(
        starts=np.zeros(n_groups + 1, np.int64),
        neighbours=np.empty(0, np.int32),
        weights=np.empty(0, dtype),
        sums=np.zeros((team.n_threads, n_groups + PADDING)),
        met=np.empty((team.n_threads, n_groups + PADDING), np.int32),
    )
    _contract(team, graph, groups, True, out)
    n_edges = out.starts.cumsum(out=out.starts)[-1]
    out = out._replace(neighbours=np.empty(n_edges, np.int32), weights=np.empty(n_edges, dtype))
    _contract(team, graph, groups, False, out)
    return csr_from(out.weights, out.neighbours, out.starts)
