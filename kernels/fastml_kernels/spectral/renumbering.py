"""Subgraphs, and an order of the nodes in which a product finds its operands in the cache."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.spectral.aggregation import groups_of
from fastml_kernels.spectral.graph import Graph, csr_from
from fastml_kernels.spectral.multigrid import MAX_SMOOTHED_EDGES, Level
from fastml_kernels.spectral.products import ROWS_PER_TASK

# With more nodes, a block outgrows the caches, and a renumbered copy of the graph repays its cost.
MAX_UNORDERED_NODES = 2**14


def local_order(level: Level) -> Ints | None:
    """Return the nodes so that each aggregate, of each level, is a run. None if it gains little."""
    is_nearly_dense = len(level.graph.weights) > MAX_SMOOTHED_EDGES * level.n_nodes
    if level.n_nodes <= MAX_UNORDERED_NODES or is_nearly_dense:
        return None
    return _by_aggregate(level)


def _by_aggregate(level: Level) -> Ints:
    labels, coarser = level.aggregates.labels, level.coarser
    if coarser.n_nodes > ROWS_PER_TASK:
        labels = np.argsort(_by_aggregate(coarser))[labels]
    return groups_of(labels).members


@inline
def _copy_task(
    task: int, thread: int, graph: Graph, nodes: Ints, places: Ints, out: tuple[Ints, Ints, Floats]
) -> None:
    starts, neighbours, weights = out
    for i in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(nodes))):
        offset = graph.starts[nodes[i]] - starts[i]
        for e in range(starts[i], starts[i + 1]):
            neighbours[e] = places[graph.neighbours[e + offset]]
            weights[e] = graph.weights[e + offset]


@kernel
def _copy_rows(
    team: Team, graph: Graph, nodes: Ints, places: Ints, out: tuple[Ints, Ints, Floats]
) -> None:
    """Write the edges of `nodes[i]` to row i of the CSR arrays, with `places[j]` for each end j."""
    parallel_for(team, -(-len(nodes) // ROWS_PER_TASK), _copy_task, (graph, nodes, places, out))


def subgraph(graph: Graph, nodes: Ints, team: Team) -> Matrix:
    """Return the CSR weights among some whole components of a sparse graph, in the given order."""
    # A stored zero may point to another component. It is harmless wherever it points here.
    places = np.zeros(len(graph.starts) - 1, np.int32)
    places[nodes] = np.arange(len(nodes))
    starts = np.concatenate([[0], (graph.starts[nodes + 1] - graph.starts[nodes]).cumsum()])
    neighbours, weights = np.empty(starts[-1], np.int32), np.empty(starts[-1], graph.weights.dtype)
    _copy_rows(team, graph, nodes, places, (starts, neighbours, weights))
    return csr_from(weights, neighbours, starts)
