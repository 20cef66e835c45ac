"""The centroids of given clusters, and how much the clusters overlap."""

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.space import dense_space
from fastml_kernels.runtime.arrays import Floats, Ints, measured_from_range
from fastml_kernels.runtime.threads import parallel_map


def centroids(X: Floats, codes: Ints, n_jobs: int | None = None) -> tuple[Floats, Floats]:
    """Return the centroids, less some common point, and each row's distance to its own."""
    members = np.empty(codes.max() + 1, np.intp)
    members[codes] = np.arange(len(codes))
    # Sums are taken from a member of each cluster, so that rows far from zero lose no digits.
    anchors, source = X[members].astype(np.float64), ArrayRows(X, n_jobs=n_jobs)

    def offsets(block: Block) -> Floats:
        return block.X - anchors[codes[block.cut]]

    def add(block: Block) -> Floats:
        n = len(block.weights)
        belongs = block.weights, codes[block.cut], np.arange(n + 1)
        return sparse.csc_array(belongs, (len(anchors), n)) @ offsets(block)

    def measure(block: Block) -> Floats:
        differences = offsets(block) - means[codes[block.cut]]
        return np.sqrt(np.einsum("ij,ij->i", differences, differences))

    means = source.total(add, 8 * X.size) / np.bincount(codes)[:, None]
    distances = np.concatenate(source.map(measure, 8 * X.size))
    return measured_from_range(anchors) + means, distances


def worst_overlaps(centres: Floats, spreads: Floats, n_jobs: int | None = None) -> Floats:
    """Return each cluster's largest (sᵢ + sⱼ) / |cᵢ − cⱼ|, among those with other centres."""
    space, k = dense_space(Euclidean(), centres, n_jobs), len(centres)

    def worst(rows: Ints) -> Floats:
        apart = space.between(rows)
        return ((spreads[rows, None] + spreads) / np.where(apart > 0, apart, np.inf)).max(axis=1)

    return np.concatenate(parallel_map(worst, space.strips(np.arange(k)), space.threads(k * k)))
