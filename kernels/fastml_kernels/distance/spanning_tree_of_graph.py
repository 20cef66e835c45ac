"""The minimum spanning tree of mutual reachability, where only a sparse graph's edges count.

An edge that is not in the minimum spanning forest of some of the edges is not in that of all. So
the graph is read a band of rows at a time, and only the forest is kept between the bands.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fastml_kernels.distance.boruvka import Edges
from fastml_kernels.distance.neighbour_lists import lists_of_graph, sort_by_distance
from fastml_kernels.distance.spanning_tree import ReachabilityTree
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# The stored distances of a band. Fewer answer Ctrl-C sooner, and sort the forest more often.
ENTRIES_PER_BAND = 2**20
# Sorting a stored distance takes about as long as this many multiply-adds.
WORK_PER_ENTRY = 200
NEARLY_ZERO = np.finfo(np.float64).smallest_subnormal  # SciPy takes a zero for no edge


def bands_of(graph: Matrix) -> list[slice]:
    """Divide the rows of a CSR matrix into bands of about ENTRIES_PER_BAND stored values."""
    n_rows = graph.shape[0]
    return spans(n_rows, ENTRIES_PER_BAND * n_rows / max(graph.nnz, 1))


def _core_distances(graph: Matrix, k: int, n_jobs: int | None) -> tuple[Floats, Ints]:
    """Return each row's k-th least stored distance and its column, or infinity and the row."""
    cores, neighbours = np.full(graph.shape[0], np.inf), np.arange(graph.shape[0])

    def write(band: slice) -> None:
        lists = lists_of_graph(graph[band])
        sort_by_distance(lists)
        has_k = np.diff(lists.starts) >= k
        kth = lists.starts[:-1][has_k] + k - 1
        cores[band][has_k], neighbours[band][has_k] = lists.distances[kth], lists.indices[kth]

    parallel_map(write, bands_of(graph), thread_count(n_jobs, WORK_PER_ENTRY * graph.nnz))
    return cores, neighbours


def _reachabilities(
    graph: Matrix, band: slice, cores: Floats, alpha: float, max_distance: float
) -> Matrix:
    """Return a matrix of the graph's shape, with the weights of one band's edges."""
    first, end = graph.indptr[band.start], graph.indptr[band.stop]
    starts, columns = graph.indptr.clip(first, end) - first, graph.indices[first:end]
    weights = np.maximum(np.repeat(cores, np.diff(starts)), cores[columns])
    np.maximum(weights, graph.data[first:end] / np.float64(alpha), out=weights)
    weights[np.isinf(weights)] = max_distance
    return sparse.csr_array((np.maximum(weights, NEARLY_ZERO), columns, starts), graph.shape)


def reachability_tree_of_graph(
    graph: Matrix,
    k: int,
    alpha: float = 1.0,
    max_distance: float = np.inf,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> ReachabilityTree:
    """Return the tree of a symmetric CSR matrix of distances.

    An edge of a point that stores fewer than k weighs `max_distance`. Edges of infinite weight
    join the graph's pieces.
    """
    cores, core_neighbours = _core_distances(graph, k, n_jobs)
    forest = sparse.csr_array(graph.shape)
    with progress("spanning tree", graph.shape[0], verbose, "sample") as advance:
        for band in bands_of(graph):
            check_interrupt()
            candidates = forest + _reachabilities(graph, band, cores, alpha, max_distance)
            forest = csgraph.minimum_spanning_tree(candidates, overwrite=True)
            advance(band.stop - band.start)
    _, pieces = csgraph.connected_components(forest, directed=False)
    _, firsts = np.unique(pieces, return_index=True)
    edges = forest.tocoo()
    pairs = np.column_stack([np.r_[edges.row, firsts[:-1]], np.r_[edges.col, firsts[1:]]])
    weights = np.r_[edges.data, np.full(len(firsts) - 1, np.inf)]
    weights[weights == NEARLY_ZERO] = 0
    return ReachabilityTree(Edges(pairs, weights), cores, core_neighbours)
