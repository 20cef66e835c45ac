"""Agglomerative clustering (AGNES): the choice of an algorithm for each linkage."""

import numpy as np

from fastml_kernels.cluster.hierarchy.condensed import condensed_matrix
from fastml_kernels.cluster.hierarchy.constrained import constrained_linkage, weighted_edges
from fastml_kernels.cluster.hierarchy.dendrogram import Merges, linkage_matrix
from fastml_kernels.cluster.hierarchy.nn_chain import AVERAGE, COMPLETE, WARD, nn_chain_linkage
from fastml_kernels.cluster.hierarchy.single_linkage import single_linkage
from fastml_kernels.cluster.hierarchy.ward import ward_linkage
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints

LANCE_WILLIAMS_LINKAGES = {"complete": COMPLETE, "average": AVERAGE, "ward": WARD}
LINKAGES = ("single", *LANCE_WILLIAMS_LINKAGES)
# With fewer features than this, searching the centroids is quick however few the samples are.
MIN_WIDE_FEATURES = 128
MEMORY_ADVICE = (
    "The linkages 'single' and 'ward' need no such matrix, nor does any with a connectivity."
)


def _is_wide(X: Floats) -> bool:
    """Return whether the condensed matrix is no larger than X, and so quicker than centroids."""
    return X.shape[1] >= max(MIN_WIDE_FEATURES, len(X) / 2)


def _find_merges(space: Space, linkage: str, connectivity: Ints | None, verbose: int) -> Merges:
    if connectivity is not None:
        edges = weighted_edges(space, connectivity)
        if linkage == "single":  # Kruskal's algorithm: `linkage_matrix` skips edges in a cycle
            return edges.sorted_by_height()
        return constrained_linkage(space, edges, LANCE_WILLIAMS_LINKAGES[linkage], verbose)
    if linkage == "single":
        return single_linkage(space, verbose)
    if linkage == "ward" and isinstance(space.metric, Euclidean) and not _is_wide(space.X):
        return ward_linkage(space.X, space.n_jobs, verbose)
    matrix = condensed_matrix(space, MEMORY_ADVICE, verbose)
    if linkage != "ward":
        return nn_chain_linkage(matrix, LANCE_WILLIAMS_LINKAGES[linkage], verbose)
    np.square(matrix.values, out=matrix.values)  # Ward's update is linear in the squares
    merges = nn_chain_linkage(matrix, WARD, verbose)
    return merges._replace(heights=np.sqrt(merges.heights))


def agglomerate(
    space: Space, linkage: str, connectivity: Ints | None = None, verbose: int = 0
) -> Floats:
    """Return the linkage matrix of merging the two nearest clusters, until one is left.

    `connectivity` is the edges (n_edges, 2) of a connected graph. If it is given, only clusters
    that share an edge may merge.
    """
    return linkage_matrix(_find_merges(space, linkage, connectivity, verbose), space.n_rows)
