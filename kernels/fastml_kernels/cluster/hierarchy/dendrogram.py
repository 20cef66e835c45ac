"""From a list of merges to SciPy's linkage matrix, and from that to flat clusters.

Row m of the matrix makes node n + m. It holds the two nodes that merge, the lower first, the height
and the number of rows below. Nodes under n are the rows themselves.
"""

import heapq
from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.union_find import root
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel


class Merges(NamedTuple):
    """Merge m joins the clusters of the two rows `pairs[m]`."""

    pairs: Ints
    heights: Floats

    def by_height(self) -> "Merges":
        """Return the merges from the lowest up. Equal ones stay in their order."""
        order = np.argsort(self.heights, kind="stable")
        return Merges(self.pairs[order], self.heights[order])


def room_for_merges(n_rows: int) -> Merges:
    """Return room for a whole tree."""
    return Merges(np.empty((n_rows - 1, 2), np.int64), np.empty(n_rows - 1))


@kernel
def _name_nodes(pairs: Ints, heights: Floats, parents: Ints, matrix: Floats) -> None:
    n, made = len(matrix) + 1, 0
    for m in range(len(pairs)):
        a, b = root(parents, pairs[m, 0]), root(parents, pairs[m, 1])
        if a != b:
            parents[a] = parents[b] = n + made
            size = (1.0 if a < n else matrix[a - n, 3]) + (1.0 if b < n else matrix[b - n, 3])
            matrix[made, 0], matrix[made, 1] = min(a, b), max(a, b)
            matrix[made, 2], matrix[made, 3] = heights[m], size
            made += 1


def linkage_matrix(merges: Merges, n_rows: int) -> Floats:
    """Return the matrix of merges that connect all the rows. Any within one cluster is left out."""
    matrix = np.empty((n_rows - 1, 4))
    pairs, heights = frozen(merges.pairs, np.int64), frozen(merges.heights, np.float64)
    _name_nodes(pairs, heights, np.arange(2 * n_rows - 1), matrix)
    return matrix


@kernel
def _hand_down(children: Ints, n_rows: int, labels: Ints) -> None:
    for m in range(len(children) - 1, -1, -1):
        labels[children[m, 0]] = labels[children[m, 1]] = labels[n_rows + m]


def cut(matrix: Floats, n_clusters: int, by_node: bool = False) -> Ints:
    """Return each row's cluster when the last `n_clusters − 1` merges are undone.

    As in scikit-learn, the clusters are numbered by their places in a heap that has the newest node
    on top or, with `by_node`, from the oldest node on.
    """
    n, children = len(matrix) + 1, matrix[:, :2].astype(np.int64)
    negated = [2 - 2 * n]
    for left, right in children[n - n_clusters :][::-1].tolist():
        heapq.heappush(negated, -left)
        heapq.heapreplace(negated, -right)
    heads, labels = np.negative(negated), np.empty(2 * n - 1, np.int64)
    labels[np.sort(heads) if by_node else heads] = np.arange(n_clusters)
    _hand_down(children[: n - n_clusters], n, labels)
    return labels[:n].astype(np.intp)
