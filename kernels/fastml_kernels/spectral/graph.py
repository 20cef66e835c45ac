"""An undirected weighted graph, dense or sparse, in the one form that this package's kernels take.

Its matrix of weights W is symmetric, and the diagonal is ignored. A node's degree is dᵢ = Σⱼ wᵢⱼ,
and the Laplacian is L = D − W.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import (
    convert,
    lane_max,
    lane_min,
    lane_sum,
    lanes,
    load_masked,
    maximum,
    minimum,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans

# The edges of one task. Fewer even out the threads, and more outweigh claiming the task.
EDGES_PER_TASK = 2**13
# The neighbours that a thread sorts at a time. More spend less time in Python.
NEIGHBOURS_PER_SORT = 2**15


class Graph(NamedTuple):
    """Node i has the weights `weights[starts[i]:starts[i + 1]]`. Read them with `edges_of`."""

    starts: Ints
    neighbours: Ints  # one for each weight or, in a dense graph, one row that all the nodes share
    weights: Floats
    dense_width: int  # the nodes of a dense graph, and 0 in a sparse one
    nodes_per_task: int


class Degrees(NamedTuple):
    """The sum, the largest and the least of each node's weights. The last two include zero."""

    total: Floats
    heaviest: Floats
    lightest: Floats


def graph_of(W: Matrix) -> Graph:
    """Return a dense or CSR matrix as a graph, which shares its weights."""
    n_nodes = W.shape[0]
    width = 0 if sparse.issparse(W) else n_nodes
    if width:
        starts, neighbours = n_nodes * np.arange(n_nodes + 1), np.arange(n_nodes)
        weights = frozen(W).ravel()
    else:
        starts, neighbours, weights = W.indptr, W.indices, frozen(W.data)
    nodes_per_task = max(1, EDGES_PER_TASK * n_nodes // (len(weights) + 4 * n_nodes))
    return Graph(
        frozen(starts, np.int64), frozen(neighbours, np.int32), weights, width, nodes_per_task
    )


def csr_from(weights: Floats, neighbours: Ints, starts: Ints) -> Matrix:
    """Return a square CSR array of these parts, with 32-bit indices if they can hold it."""
    dtype = np.int32 if len(weights) < 2**31 else np.int64
    indices = neighbours.astype(dtype, copy=False), starts.astype(dtype, copy=False)
    return sparse.csr_array((weights, *indices), shape=(len(starts) - 1,) * 2)


def undirected_neighbours(nearest: Ints, n_threads: int) -> Matrix:
    """Return ½·(A + Aᵀ) in canonical CSR, where A[i, j] is 1 for each j in `nearest[i]`."""
    n_rows, n_neighbors = nearest.shape
    ascending = np.empty(nearest.shape, np.int32)

    def sort(rows: slice) -> None:
        ascending[rows] = nearest[rows]
        ascending[rows].sort(axis=1)

    parallel_map(sort, spans(n_rows, NEIGHBOURS_PER_SORT / n_neighbors), n_threads)
    starts = n_neighbors * np.arange(n_rows + 1)
    A = csr_from(np.ones(nearest.size, np.int8), ascending.ravel(), starts)
    counts = A + A.T
    return csr_from(0.5 * counts.data, counts.indices, counts.indptr)


def team_for(graph: Graph, n_threads: int) -> Team:
    """Return the threads for passes over the edges: no more than there are pairs of tasks."""
    return team_of(max(1, min(n_threads, count_tasks(graph) // 2)))


@inline
def count_tasks(graph: Graph) -> int:
    """Return the number of tasks in a pass over the nodes."""
    return -(-(len(graph.starts) - 1) // graph.nodes_per_task)


@inline
def nodes_of(graph: Graph, task: int) -> range:
    """Return the nodes of one task."""
    first = task * graph.nodes_per_task
    return range(first, min(first + graph.nodes_per_task, len(graph.starts) - 1))


@inline
def edges_of(graph: Graph, node: int) -> range:
    """Return the places of a node's weights. They may include zeros, and an edge to itself."""
    return range(np.uint64(graph.starts[node]), np.uint64(graph.starts[node + 1]))


@inline
def neighbour_of(graph: Graph, node: int, edge: int) -> Any:
    """Return the other end of one of a node's edges. Unsigned indices need no test for wrapping."""
    return np.uint32(graph.neighbours[np.uint64(np.int64(edge) - node * graph.dense_width)])


@inline
def _degrees_task(task: int, thread: int, graph: Graph, out: Degrees) -> None:
    width = lanes(out.total)
    for i in nodes_of(graph, task):
        stop, offset = graph.starts[i + 1], i * graph.dense_width
        total = heaviest = lightest = zeros(out.total, width)
        for e in range(graph.starts[i], stop, width):
            others = convert(load_masked(graph.neighbours, e - offset, width, stop - e), total)
            weight = convert(load_masked(graph.weights, e, width, stop - e), total)
            weight = where(others == float(i), 0.0, weight)
            total = total + weight
            heaviest, lightest = maximum(heaviest, weight), minimum(lightest, weight)
        out.total[i] = lane_sum(total)
        out.heaviest[i], out.lightest[i] = lane_max(heaviest), lane_min(lightest)


@kernel
def _write_degrees(team: Team, graph: Graph, out: Degrees) -> None:
    """Write Σⱼ wᵢⱼ, maxⱼ wᵢⱼ and minⱼ wᵢⱼ of each node i, with zero in place of wᵢᵢ."""
    parallel_for(team, count_tasks(graph), _degrees_task, (graph, out))


def degrees_of(graph: Graph, team: Team) -> Degrees:
    """Return the nodes' degrees, and the range of their weights."""
    degrees = Degrees(*(np.empty(len(graph.starts) - 1) for _ in Degrees._fields))
    _write_degrees(team, graph, degrees)
    return degrees
