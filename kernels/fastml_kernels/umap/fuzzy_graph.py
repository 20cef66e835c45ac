"""Graphs whose weights are memberships of fuzzy sets. They are float32 CSR arrays."""

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import row_range
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Threads take pieces of about so many edges. Larger ones spend less time in Python.
EDGES_PER_PIECE = 2**17
WORK_PER_EDGE = 100


def directed_graph(neighbours: Ints, weights: Floats, n_jobs: int | None) -> Matrix:
    """Return the graph of each point's edges to its neighbours. Both arrays are (n_points, k)."""
    n_points, k = neighbours.shape
    index_dtype = sparse.get_index_dtype(maxval=2 * neighbours.size)
    tails, values = np.empty(neighbours.shape, index_dtype), np.empty(neighbours.shape, np.float32)

    def sort_by_tail(span: slice) -> None:
        order = neighbours[span].argsort(axis=1)
        tails[span] = np.take_along_axis(neighbours[span], order, axis=1)
        values[span] = np.take_along_axis(weights[span], order, axis=1)

    n_threads = thread_count(n_jobs, WORK_PER_EDGE * neighbours.size)
    parallel_map(sort_by_tail, spans(n_points, EDGES_PER_PIECE / k), n_threads)
    starts = np.arange(0, neighbours.size + 1, k, dtype=index_dtype)
    return sparse.csr_array((values.ravel(), tails.ravel(), starts), (n_points, n_points))


def symmetrised(graph: Matrix, set_op_mix_ratio: float, n_jobs: int | None) -> Matrix:
    """Return a mix of the fuzzy union, P + Pᵀ − P∘Pᵀ, and the fuzzy intersection, P∘Pᵀ."""
    reverse, ratio = graph.T.tocsr(), float(set_op_mix_ratio)

    def combine(span: slice) -> Matrix:
        forward, backward = row_range(graph, span), row_range(reverse, span)
        mixed = ratio * (forward + backward) + (1 - 2 * ratio) * forward.multiply(backward)
        np.minimum(mixed.data, 1, out=mixed.data)  # which rounding may pass
        return mixed

    n_points = graph.shape[0]
    pieces = spans(n_points, n_points * EDGES_PER_PIECE / max(1, graph.nnz))
    n_threads = thread_count(n_jobs, WORK_PER_EDGE * graph.nnz)
    return sparse.vstack(parallel_map(combine, pieces, n_threads), format="csr")


def heads_of(graph: Matrix) -> Ints:
    """Return the row of each stored edge."""
    return np.repeat(np.arange(graph.shape[0], dtype=graph.indices.dtype), np.diff(graph.indptr))


def with_links(graph: Matrix, heads: Ints, tails: Ints, weight: float) -> Matrix:
    """Return a symmetric graph, in which these pairs are joined by at least this weight."""
    if not len(heads):
        return graph
    pairs = heads.astype(graph.indices.dtype), tails.astype(graph.indices.dtype)
    links = sparse.csr_array((np.full(len(heads), weight, np.float32), pairs), graph.shape)
    return graph.maximum(links.maximum(links.T))


def pruned(graph: Matrix, nearest: Ints, min_fraction: float) -> Matrix:
    """Return a graph without the edges below this fraction of the heaviest.

    A point that is left with none would never move, so it is joined to its `nearest` neighbour.
    """
    heaviest = graph.data.max(initial=0) or 1.0
    kept = graph.copy()
    kept.data[kept.data < min_fraction * heaviest] = 0
    kept.eliminate_zeros()
    isolated = np.flatnonzero(np.diff(kept.indptr) == 0)
    return with_links(kept, isolated, nearest[isolated], heaviest)


def over_all_rows(graph: Matrix, vertices: Ints, originals: Ints) -> Matrix:
    """Return a graph of some rows, the `vertices`, as one of all: a copy hangs on its original."""
    n_rows = len(originals)
    if len(vertices) == n_rows:
        return graph
    degrees = np.zeros(n_rows + 1, graph.indptr.dtype)
    degrees[vertices + 1] = np.diff(graph.indptr)
    tails, starts = (
        vertices.astype(degrees.dtype)[graph.indices],
        degrees.cumsum(dtype=degrees.dtype),
    )
    widened = sparse.csr_array((graph.data, tails, starts), (n_rows, n_rows))
    copies = np.flatnonzero(originals != np.arange(n_rows))
    return with_links(widened, copies, originals[copies], 1.0)
