"""From the spanning tree to the hierarchy, with its ties, and from that to DBSCAN's clusters.

Merges of one height arise in two ways.

- One pair of points gives a core distance, which is then the weight of several edges. That happens
  in any data. These merges are made one by one in scikit-learn's order, so that a point between two
  clusters joins the same one as there.
- Different pairs are equally far apart, as in whole numbers or duplicate rows. Such a height is
  *tied*, and its merges count as one, as in the paper. Any order of them would make up clusters
  that exist at no radius, and could part equal rows.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.dbscan.definitions import NOISE
from fastml_kernels.cluster.hierarchy.dendrogram import HEIGHT, Merges, children_of, linkage_matrix
from fastml_kernels.distance.spanning_tree import ReachabilityTree
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel


class Hierarchy(NamedTuple):
    """A linkage matrix, and whether the height of each of its merges is tied."""

    matrix: Floats
    is_tied: Ints


def _tied_heights(tree: ReachabilityTree) -> Floats:
    """Return, in order, the heights that more than one pair of points give, and 0 and infinity."""
    (pairs, weights), cores, neighbours = tree
    points = np.arange(len(cores))
    is_second_of_pair = (neighbours[neighbours] == points) & (neighbours < points)
    is_second_of_pair &= cores[neighbours] == cores
    is_own_length = weights != np.maximum(cores[pairs[:, 0]], cores[pairs[:, 1]])
    lengths = np.sort(np.concatenate([cores[~is_second_of_pair], weights[is_own_length]]))
    return np.concatenate([[0], lengths[1:][lengths[1:] == lengths[:-1]], [np.inf]])


def hierarchy_of(tree: ReachabilityTree, as_path: bool = False) -> Hierarchy:
    """Return the merges of the tree's edges, from the lightest up.

    With `as_path`, edges in Prim's order each start from the point that was added before, as in
    scikit-learn's brute force. That changes only the merges of equal heights.
    """
    pairs, weights = tree.edges
    if as_path:
        pairs = np.column_stack([np.r_[0, pairs[:-1, 1]], pairs[:, 1]])
    order = np.argsort(weights)  # not the stable sort, which orders equals unlike scikit-learn
    merges = Merges(pairs.take(order, axis=0), weights[order])
    tied = _tied_heights(tree)
    is_tied = tied[np.searchsorted(tied, merges.heights)] == merges.heights
    return Hierarchy(linkage_matrix(merges, len(tree.cores), keeps_sides=True), is_tied)


@kernel
def _find_representatives(children: Ints, n_samples: int, ranks: Ints, out: Ints) -> None:
    """Write to `out`, (n_nodes,), one point of each node's cluster once these merges are made.

    It is the root that union by rank would give. `ranks` comes as zeros, and `out` as `arange`.
    """
    for m in range(len(children)):
        left, right = children[m, 0], children[m, 1]
        left_rank = max(ranks[left], 1)
        out[n_samples + m] = out[left] if left_rank > ranks[right] else out[right]
        ranks[n_samples + m] = max(left_rank, ranks[right]) + (left_rank == ranks[right])
    for m in range(len(children) - 1, -1, -1):
        out[children[m, 0]] = out[children[m, 1]] = out[n_samples + m]


def labels_at_distance(matrix: Floats, distance: float, min_cluster_size: int) -> Ints:
    """Return the clusters of the merges below a distance, numbered as in scikit-learn."""
    n_samples = len(matrix) + 1
    children = frozen(children_of(matrix[: np.searchsorted(matrix[:, HEIGHT], distance)]))
    representatives = np.arange(n_samples + len(children))
    _find_representatives(children, n_samples, np.zeros_like(representatives), representatives)
    representatives = representatives[:n_samples]
    is_cluster = np.bincount(representatives) >= max(min_cluster_size, 1)
    return np.where(is_cluster, is_cluster.cumsum() - 1, NOISE)[representatives]
