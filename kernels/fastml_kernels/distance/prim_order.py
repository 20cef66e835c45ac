"""Prim's algorithm on a sparse graph, which puts a minimum spanning tree in a standard order."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.boruvka import Edges
from fastml_kernels.distance.neighbour_lists import (
    NeighbourLists,
    group_by_key,
    ranks_after,
    sift_down,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import check_interrupt, spans

NO_SOURCE, IN_TREE = -1, -2
# The edges that one call adds. Fewer answer Ctrl-C sooner.
EDGES_PER_CALL = 2**18


class _Frontier(NamedTuple):
    """The lightest edge from the tree to each point, and a heap of those points.

    The heap keeps its largest (weight, point) first, so it holds both negated.
    """

    sources: Ints  # the edge's end in the tree, or NO_SOURCE, or IN_TREE
    weights: Floats
    heap_weights: Floats
    heap_points: Ints


@inline
def _push(frontier: _Frontier, size: int, weight: float, point: int) -> None:
    """Add a point to a heap of `size` entries."""
    weights, points = frontier.heap_weights, frontier.heap_points
    position = size
    while position > 0:
        parent = (position - 1) >> 1
        if not ranks_after(-weight, -point, weights[parent], points[parent]):
            break
        weights[position], points[position] = weights[parent], points[parent]
        position = parent
    weights[position], points[position] = -weight, -point


@kernel
def _grow_tree(
    graph: NeighbourLists, frontier: _Frontier, size: int, tree: Edges, first: int, end: int
) -> int:
    """Write the tree's edges in `range(first, end)`, and return the heap's new size."""
    weights, points = frontier.heap_weights, frontier.heap_points
    newest = tree.pairs[first - 1, 1] if first > 0 else 0
    for e in range(first, end):
        frontier.sources[newest] = IN_TREE
        for i in range(graph.starts[newest], graph.starts[newest + 1]):
            point, weight = graph.indices[i], graph.distances[i]
            source = frontier.sources[point]
            if source == NO_SOURCE or (source != IN_TREE and weight < frontier.weights[point]):
                frontier.sources[point], frontier.weights[point] = newest, weight
                _push(frontier, size, weight, point)
                size += 1
        while frontier.sources[newest] == IN_TREE:  # a point may be in the heap several times
            newest = -points[0]
            size -= 1
            sift_down(weights, points, 0, size, weights[size], points[size])
        tree.pairs[e, 0], tree.pairs[e, 1] = frontier.sources[newest], newest
        tree.weights[e] = frontier.weights[newest]
    return size


def in_prim_order(edges: Edges, n_samples: int) -> Edges:
    """Return a minimum spanning tree of a connected graph, in the order of its growth from point 0.

    Each edge leads from the tree to the nearest point outside it: the lowest among equals.
    """
    graph = group_by_key(
        keys=edges.pairs.ravel().astype(np.int32),
        indices=edges.pairs[:, ::-1].flatten(),
        distances=edges.weights.repeat(2),
        n_keys=n_samples,
    )
    frontier = _Frontier(
        sources=np.full(n_samples, NO_SOURCE),
        weights=np.empty(n_samples),
        heap_weights=np.empty(len(edges.weights)),
        heap_points=np.empty(len(edges.weights), np.int64),
    )
    tree = Edges(np.empty((n_samples - 1, 2), np.int64), np.empty(n_samples - 1))
    size = 0
    for span in spans(n_samples - 1, EDGES_PER_CALL):
        check_interrupt()
        size = _grow_tree(graph, frontier, size, tree, span.start, span.stop)
    return tree
