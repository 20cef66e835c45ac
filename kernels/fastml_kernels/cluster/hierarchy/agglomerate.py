"""AGNES: choosing the method for a linkage."""

import numpy as np

from fastml_kernels.cluster.hierarchy.condensed import triangle
from fastml_kernels.cluster.hierarchy.constrained import constrained_merges, edges
from fastml_kernels.cluster.hierarchy.dendrogram import Merges, linkage_matrix
from fastml_kernels.cluster.hierarchy.matrix_chain import AVERAGE, COMPLETE, WARD, chain_merges
from fastml_kernels.cluster.hierarchy.single_linkage import spanning_merges
from fastml_kernels.cluster.hierarchy.ward import ward_merges
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints

RULES = {"complete": COMPLETE, "average": AVERAGE, "ward": WARD}
LINKAGES = ("single", *RULES)
ADVICE = "The linkages 'single' and 'ward' need no such matrix, nor does any with a connectivity."


def _merges(space: Space, linkage: str, pairs: Ints | None, verbose: int) -> Merges:
    if pairs is not None:
        links = edges(space, pairs)
        if linkage == "single":  # Kruskal's method
            return links.by_height()
        return constrained_merges(space, links, RULES[linkage], verbose)
    if linkage == "single":
        return spanning_merges(space, verbose)
    if linkage == "ward" and isinstance(space.metric, Euclidean):
        return ward_merges(space.X, space.n_jobs, verbose)
    matrix = triangle(space, ADVICE, verbose)
    if linkage != "ward":
        return chain_merges(matrix, RULES[linkage], verbose)
    np.square(matrix.values, out=matrix.values)
    merges = chain_merges(matrix, WARD, verbose)
    return merges._replace(heights=np.sqrt(merges.heights))


def agglomerate(space: Space, linkage: str, pairs: Ints | None = None, verbose: int = 0) -> Floats:
    """Return the linkage matrix. `pairs` are the edges of a connected graph that merges follow."""
    return linkage_matrix(_merges(space, linkage, pairs, verbose), space.n_rows)
