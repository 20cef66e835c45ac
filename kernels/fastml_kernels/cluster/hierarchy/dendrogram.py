"""From a list of merges to SciPy's linkage matrix, and from that to flat clusters.

The nodes below n_samples are the samples, and row m of the matrix makes node n_samples + m. The
row holds the two children, the lower first, the height of the merge, and the new cluster's size.
"""

import heapq
from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.union_find import find
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel

# The columns of a linkage matrix.
LEFT, RIGHT, HEIGHT, SIZE = range(4)


class Merges(NamedTuple):
    """Merge m joins the clusters that contain the two samples `pairs[m]`, at `heights[m]`."""

    pairs: Ints
    heights: Floats

    def sorted_by_height(self) -> "Merges":
        """Return the merges from the lowest up. Equal ones stay in their order."""
        order = np.argsort(self.heights, kind="stable")
        return Merges(self.pairs[order], self.heights[order])


def empty_merges(n_merges: int) -> Merges:
    """Return uninitialised merges."""
    return Merges(np.empty((n_merges, 2), np.int64), np.empty(n_merges))


@kernel
def _fill_linkage_matrix(
    pairs: Ints, heights: Floats, keeps_sides: bool, parents: Ints, matrix: Floats
) -> None:
    """Write the merges to `matrix`, (n_samples − 1, 4), with union-find to name their nodes.

    `parents` comes as `arange(2·n_samples − 1)`. A pair that is already in one cluster is skipped.
    """
    n_samples = len(matrix) + 1
    n_merges = 0
    for m in range(len(pairs)):
        a, b = find(parents, pairs[m, 0]), find(parents, pairs[m, 1])
        if a == b:
            continue
        parents[a] = parents[b] = n_samples + n_merges
        size_a = 1.0 if a < n_samples else matrix[a - n_samples, SIZE]
        size_b = 1.0 if b < n_samples else matrix[b - n_samples, SIZE]
        matrix[n_merges, LEFT] = a if keeps_sides else min(a, b)
        matrix[n_merges, RIGHT] = b if keeps_sides else max(a, b)
        matrix[n_merges, HEIGHT] = heights[m]
        matrix[n_merges, SIZE] = size_a + size_b
        n_merges += 1


def linkage_matrix(merges: Merges, n_samples: int, keeps_sides: bool = False) -> Floats:
    """Return the linkage matrix of merges that connect all the samples, in their given order.

    With `keeps_sides`, the left child is not the lower, but the one with the pair's first sample.
    """
    matrix = np.empty((n_samples - 1, 4))
    pairs, heights = frozen(merges.pairs, np.int64), frozen(merges.heights, np.float64)
    _fill_linkage_matrix(pairs, heights, keeps_sides, np.arange(2 * n_samples - 1), matrix)
    return matrix


def children_of(matrix: Floats) -> Ints:
    """Return the two children of each merge of a linkage matrix, as integers."""
    return matrix[:, LEFT : RIGHT + 1].astype(np.intp)


@kernel
def _propagate_labels(children: Ints, n_samples: int, labels: Ints) -> None:
    """Copy each node's entry of `labels`, (n_nodes,), to its two `children`, from the top down."""
    for m in range(len(children) - 1, -1, -1):
        labels[children[m, LEFT]] = labels[children[m, RIGHT]] = labels[n_samples + m]


def cut_tree(matrix: Floats, n_clusters: int, number_by_node: bool = False) -> Ints:
    """Return each sample's cluster when the last `n_clusters − 1` merges are undone.

    As in scikit-learn, the clusters are numbered by their positions in a max-heap of their nodes
    or, with `number_by_node`, in the order of their nodes.
    """
    n_samples = len(matrix) + 1
    n_nodes = 2 * n_samples - 1
    n_merges_kept = n_samples - n_clusters
    children = children_of(matrix)
    heap = [-(n_nodes - 1)]  # negated, since `heapq` is a min-heap
    for left, right in children[n_merges_kept:][::-1].tolist():
        heapq.heappush(heap, -left)
        heapq.heapreplace(heap, -right)  # pops the node that is split
    roots = np.negative(heap)
    labels = np.empty(n_nodes, np.int64)
    labels[np.sort(roots) if number_by_node else roots] = np.arange(n_clusters)
    _propagate_labels(children[:n_merges_kept], n_samples, labels)
    return labels[:n_samples].astype(np.intp)
