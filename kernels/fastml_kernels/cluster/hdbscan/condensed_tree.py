"""The condensed tree: the hierarchy without the splits that only shed a few points."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.hdbscan.hierarchy import Hierarchy
from fastml_kernels.cluster.hierarchy.dendrogram import HEIGHT, LEFT, RIGHT, SIZE
from fastml_kernels.runtime.arrays import MAX_DECIMAL_EXPONENT, Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel

ROOT = 0
# The λ at which a node leaves its cluster, while it is still that cluster.
HAS_NOT_LEFT = -1.0
# Only a distance of zero has a higher λ than this, so that sums of the others are finite.
MAX_LAMBDA = 10.0**MAX_DECIMAL_EXPONENT


class CondensedTree(NamedTuple):
    """Clusters are numbered breadth first. Cluster 0 is the root, and its own parent."""

    parents: Ints
    births: Floats  # the λ at which each cluster splits from its parent
    sizes: Ints  # its points at that λ
    sample_clusters: Ints  # the last cluster that each point is in
    sample_lambdas: Floats  # the λ at which the point leaves it

    def deaths(self) -> Floats:
        """Return the λ at which each cluster splits, or loses its last point."""
        deaths = np.zeros(len(self.parents))
        np.maximum.at(deaths, self.sample_clusters, self.sample_lambdas)
        np.maximum.at(deaths, self.parents, self.births)
        return deaths

    def stabilities(self) -> Floats:
        """Return each cluster's excess of mass: Σ over its points of (λ at leaving − birth)."""
        parents, clusters = self.parents, self.sample_clusters
        of_points = np.bincount(clusters, self.sample_lambdas - self.births[clusters], len(parents))
        of_children = self.sizes * (self.births - self.births[parents])
        return of_points + np.bincount(parents, of_children, len(parents))


@inline
def _size_of(matrix: Floats, node: int) -> int:
    n_samples = len(matrix) + 1
    return 1 if node < n_samples else int(matrix[node - n_samples, SIZE])


@inline
def _is_same_split(hierarchy: Hierarchy, m: int, child: int) -> bool:
    """Return whether a child of merge m is another merge of the same tied height."""
    matrix = hierarchy.matrix
    below = child - (len(matrix) + 1)
    return hierarchy.is_tied[m] and below >= 0 and matrix[below, HEIGHT] == matrix[m, HEIGHT]


@kernel
def _condense(
    hierarchy: Hierarchy, min_cluster_size: int, n_large: Ints, queue: Ints, tree: CondensedTree
) -> int:
    """Write the tree, which comes with only its root, and return the number of its clusters.

    Its arrays by sample go on for the other nodes of the hierarchy. `n_large`, which comes as
    zeros, counts the parts of each merge that could be clusters. It and `queue` are (n_merges,).
    """
    matrix = hierarchy.matrix
    n_samples = len(matrix) + 1
    for m in range(len(matrix)):
        for side in range(LEFT, RIGHT + 1):
            child = int(matrix[m, side])
            if _is_same_split(hierarchy, m, child):
                n_large[m] += n_large[child - n_samples]
            elif _size_of(matrix, child) >= min_cluster_size:
                n_large[m] += 1
    queue[0] = len(matrix) - 1
    n_queued = n_clusters = 1
    for i in range(len(matrix)):
        m = queue[i]
        height = matrix[m, HEIGHT]
        density = min(1 / height, MAX_LAMBDA) if height > 0 else np.inf
        for side in range(LEFT, RIGHT + 1):
            child = int(matrix[m, side])
            cluster = tree.sample_clusters[n_samples + m]
            left_at = tree.sample_lambdas[n_samples + m]
            if _is_same_split(hierarchy, m, child):
                n_large[child - n_samples] = n_large[m]
            elif _size_of(matrix, child) < min_cluster_size:
                if left_at == HAS_NOT_LEFT:
                    left_at = density
            elif n_large[m] > 1:
                tree.parents[n_clusters], tree.births[n_clusters] = cluster, density
                tree.sizes[n_clusters] = _size_of(matrix, child)
                cluster = n_clusters
                n_clusters += 1
            tree.sample_clusters[child], tree.sample_lambdas[child] = cluster, left_at
            if child >= n_samples:
                queue[n_queued] = child - n_samples
                n_queued += 1
    return n_clusters


def condense(hierarchy: Hierarchy, min_cluster_size: int) -> CondensedTree:
    """Return the condensed tree. `min_cluster_size` is at least 2."""
    n_merges = len(hierarchy.matrix)
    n_samples = n_merges + 1
    min_cluster_size = int(min(min_cluster_size, n_samples))
    max_clusters = 2 * (n_samples // min_cluster_size)
    tree = CondensedTree(
        parents=np.full(max_clusters, ROOT),
        births=np.zeros(max_clusters),
        sizes=np.full(max_clusters, n_samples),
        sample_clusters=np.full(n_samples + n_merges, ROOT),
        sample_lambdas=np.full(n_samples + n_merges, HAS_NOT_LEFT),
    )
    hierarchy = Hierarchy(frozen(hierarchy.matrix), frozen(hierarchy.is_tied))
    n_large, queue = np.zeros(n_merges, np.int64), np.empty(n_merges, np.int64)
    n_clusters = _condense(hierarchy, min_cluster_size, n_large, queue, tree)
    return CondensedTree(
        parents=tree.parents[:n_clusters].copy(),
        births=tree.births[:n_clusters].copy(),
        sizes=tree.sizes[:n_clusters].copy(),
        sample_clusters=tree.sample_clusters[:n_samples].copy(),
        sample_lambdas=tree.sample_lambdas[:n_samples].copy(),
    )
