"""Supervision: the intersection of the rows' fuzzy graph with what their targets say."""

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.umap.fuzzy_graph import heads_of, symmetrised

UNLABELLED = -1
# An edge is multiplied by exp(−distance) between its ends' labels. These are umap-learn's values.
UNLABELLED_DISTANCE = 1.0
CLASS_DISTANCE = 2.5  # over 1 − target_weight
# At this distance an edge is as good as gone, but a row with no other edge can get it back.
MAX_CLASS_DISTANCE = 40.0
# An edge that one graph lacks has half of that graph's least weight there, within these limits.
MIN_ABSENT_WEIGHT, MAX_ABSENT_TARGET_WEIGHT = 1e-8, 1e-4


def _renormalised(graph: Matrix, weights: Floats, n_jobs: int | None) -> Matrix:
    """Return a graph with these weights, after each point has regained an edge of weight 1."""
    degrees = np.diff(graph.indptr)
    heaviest = np.maximum.reduceat(weights, graph.indptr[:-1][degrees > 0])
    scaled = (weights / heaviest.repeat(degrees[degrees > 0])).astype(np.float32)
    directed = sparse.csr_array((scaled, graph.indices, graph.indptr), graph.shape)
    return symmetrised(directed, 1.0, n_jobs)


def with_labels(graph: Matrix, labels: Ints, target_weight: float, n_jobs: int | None) -> Matrix:
    """Return the graph with weaker edges between classes, and at `UNLABELLED` points."""
    far = CLASS_DISTANCE / max(1 - target_weight, CLASS_DISTANCE / MAX_CLASS_DISTANCE)
    heads, tails = labels.repeat(np.diff(graph.indptr)), labels[graph.indices]
    factors = np.where(heads == tails, 1, np.exp(-far))
    factors[(heads == UNLABELLED) | (tails == UNLABELLED)] = np.exp(-UNLABELLED_DISTANCE)
    return _renormalised(graph, graph.data * factors, n_jobs)


def _weights_at(graph: Matrix, heads: Ints, tails: Ints, max_absent: float) -> Floats:
    absent = np.clip(graph.data.min(initial=1) / 2, MIN_ABSENT_WEIGHT, max_absent)
    return np.maximum(graph[heads, tails], absent, dtype=float)


def with_target_graph(
    graph: Matrix, target_graph: Matrix, values: Ints, target_weight: float, n_jobs: int | None
) -> Matrix:
    """Return the weighted product of the graph and the directed graph of the targets' neighbours.

    Points with equal `values` have equal targets. They are all each other's neighbours by target,
    so `target_graph` holds no edge between them: a few chosen ones would become hubs.
    """
    union = graph + target_graph
    if not union.nnz:
        return graph
    heads, tails = heads_of(union), union.indices
    by_rows = _weights_at(graph, heads, tails, 1.0)
    by_targets = _weights_at(target_graph, heads, tails, MAX_ABSENT_TARGET_WEIGHT)
    by_targets[values[heads] == values[tails]] = 1
    larger = max(target_weight, 1 - target_weight)
    weights = by_rows ** ((1 - target_weight) / larger) * by_targets ** (target_weight / larger)
    return _renormalised(union, weights, n_jobs)
