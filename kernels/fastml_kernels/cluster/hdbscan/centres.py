"""The centres of clusters whose samples have weights. A sample with a negative label is in none."""

import numpy as np
from scipy import sparse

from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import parallel_map, spans

# A block of distances within a cluster has this many rows. More spread the cost of packing its
# columns, and take more memory.
ROWS_PER_BLOCK = 64


def _memberships(labels: Ints, weights: Floats) -> Matrix:
    """Return the CSR matrix, (n_clusters, n_samples), of the weights of each cluster's samples."""
    members = np.flatnonzero(labels >= 0)
    shape = labels.max(initial=-1) + 1, len(labels)
    return sparse.csr_array((weights[members], (labels[members], members)), shape)


def centroids(X: Matrix, labels: Ints, weights: Floats) -> Floats:
    """Return the weighted mean of each cluster."""
    memberships = _memberships(labels, weights)
    return dense(memberships @ X) / memberships.sum(axis=1)[:, None]


def medoids(space: Space, labels: Ints, weights: Floats, verbose: int = 0) -> Ints:
    """Return each cluster's sample of the least weighted sum of distances to the others."""
    memberships = _memberships(labels, weights)
    clusters = np.split(memberships.indices.astype(np.int64), memberships.indptr[1:])[:-1]
    totals = np.empty(len(labels))

    def add_up(block: tuple[Ints, Ints]) -> None:
        rows, members = block
        totals[rows] = np.einsum("ij,j->i", space.between(rows, members), weights[members])
        advance(len(rows))

    blocks = [
        (members[span], members)
        for members in clusters
        for span in spans(len(members), ROWS_PER_BLOCK)
    ]
    with progress("medoids", memberships.nnz, verbose, "sample") as advance:
        parallel_map(add_up, blocks, space.threads(sum(len(members) ** 2 for members in clusters)))
    return np.array([members[totals[members].argmin()] for members in clusters], np.int64)
