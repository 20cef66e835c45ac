"""The parts of the Davies-Bouldin index: the clusters' centroids, and their similarities."""

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.space import dense_space
from fastml_kernels.runtime.arrays import Floats, Ints, measured_from_range
from fastml_kernels.runtime.threads import parallel_map


def centroids(X: Floats, labels: Ints, n_jobs: int | None = None) -> tuple[Floats, Floats]:
    """Return the centroids, relative to a common origin, and each sample's distance to its own."""
    members = np.empty(labels.max() + 1, np.intp)
    members[labels] = np.arange(len(labels))
    # Sums are taken about a member of each cluster, so that samples far from zero lose no digits.
    anchors = X[members].astype(np.float64)
    source = ArrayRows(X, n_jobs=n_jobs)

    def offsets(block: Block) -> Floats:
        return block.X - anchors[labels[block.span]]

    def cluster_sums(block: Block) -> Floats:
        n_samples = len(block.sample_weight)
        membership = block.sample_weight, labels[block.span], np.arange(n_samples + 1)
        return sparse.csc_array(membership, (len(anchors), n_samples)) @ offsets(block)

    def distances_to_centroids(block: Block) -> Floats:
        residuals = offsets(block) - mean_offsets[labels[block.span]]
        return np.sqrt(np.einsum("ij,ij->i", residuals, residuals))

    mean_offsets = source.total(cluster_sums, 8 * X.size) / np.bincount(labels)[:, None]
    distances = np.concatenate(source.map(distances_to_centroids, 8 * X.size))
    return measured_from_range(anchors) + mean_offsets, distances


def max_similarities(centres: Floats, spreads: Floats, n_jobs: int | None = None) -> Floats:
    """Return maxⱼ (sᵢ + sⱼ) / |cᵢ − cⱼ| for each cluster i, over the j with a different centre."""
    space = dense_space(Euclidean(), centres, n_jobs)
    n_clusters = len(centres)

    def row_maxima(rows: Ints) -> Floats:
        distances = space.between(rows)
        similarities = (spreads[rows, None] + spreads) / np.where(distances > 0, distances, np.inf)
        return similarities.max(axis=1)

    row_chunks = space.row_chunks(np.arange(n_clusters))
    return np.concatenate(parallel_map(row_maxima, row_chunks, space.threads(n_clusters**2)))
