"""The sufficient statistics of the k-means update step, taken about each cluster's own centre.

A sample joins a cluster with its weight and leaves it with the negative, so an iteration costs only
as much as the samples that change cluster. Subtraction can cancel digits. The sum of the absolute
values of all the terms bounds that error, and tells when a cluster must be summed from scratch.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, SparseRows
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    lane_sum,
    lanes,
    load_masked,
    prefetch,
    store_masked,
    zeros,
)

# A sum is trusted while its condition number Σ|term| / Σ term is at most this: twelve digits stay.
MAX_CONDITION_NUMBER = 1e4
# Scattered samples are prefetched this many samples ahead, and this many cache lines of each.
PREFETCH_DISTANCE = 8
PREFETCHED_CACHE_LINES = 4


class Members(NamedTuple):
    """Sample `indices[i]` joins cluster `labels[i]` with `weights[i]`, or leaves if that is < 0."""

    indices: Ints  # int64
    labels: Ints  # int32
    weights: Floats


class ClusterSums(NamedTuple):
    """Sums over the samples x of each cluster, with weights w and centre c."""

    residuals: Floats  # Σ w·(x − c), (n_clusters, n_features); the others are (n_clusters,)
    weights: Floats  # Σ w
    inertias: Floats  # Σ w·|x − c|²
    abs_weights: Floats  # Σ |term| over every term that `weights` has gained or lost
    abs_inertias: Floats  # the same for `inertias`

    def is_inaccurate(self) -> Ints:
        """Return the mask of the clusters whose sums have lost too many digits."""
        return (self.abs_weights / MAX_CONDITION_NUMBER > self.weights) | (
            self.abs_inertias / MAX_CONDITION_NUMBER > self.inertias
        )


def n_cluster_sums(n_clusters: int, n_features: int) -> int:
    """Return how many numbers a `ClusterSums` holds."""
    return n_clusters * (n_features + 4)


@inline
def cluster_sums_in(values: Floats, n_clusters: int, n_features: int) -> ClusterSums:
    """Return the sums as views of a vector, which has at least `n_cluster_sums` numbers."""
    k, size = n_clusters, n_clusters * n_features
    return ClusterSums(
        residuals=values[:size].reshape(k, n_features),
        weights=values[size : size + k],
        inertias=values[size + k : size + 2 * k],
        abs_weights=values[size + 2 * k : size + 3 * k],
        abs_inertias=values[size + 3 * k : size + 4 * k],
    )


def empty_cluster_sums(n_clusters: int, n_features: int) -> ClusterSums:
    """Return the sums of no samples."""
    return cluster_sums_in(np.zeros(n_cluster_sums(n_clusters, n_features)), n_clusters, n_features)


@inline
def needs_repair(sums: ClusterSums) -> bool:
    """Return whether any cluster is empty, or has sums that are inaccurate or have overflowed."""
    for c in range(len(sums.weights)):
        has_weight = sums.weights[c] > sums.abs_weights[c] / MAX_CONDITION_NUMBER
        has_inertia = sums.abs_inertias[c] / MAX_CONDITION_NUMBER <= sums.inertias[c] < np.inf
        if not (has_weight and has_inertia):
            return True
    return False


@inline
def prefetch_sample(X: Floats, index: int) -> None:
    """Start to load the first cache lines of a sample."""
    per_cache_line = CACHE_LINE // X.itemsize
    for j in range(0, min(X.shape[1], PREFETCHED_CACHE_LINES * per_cache_line), per_cache_line):
        prefetch(X, (index, j))


@inline
def _prefetch_ahead(X: Floats, indices: Ints, i: int) -> None:
    """Start to load the sample that is needed `PREFETCH_DISTANCE` steps after step i."""
    prefetch_sample(X, indices[min(i + PREFETCH_DISTANCE, len(indices) - 1)])


@inline
def squared_residual(X: Floats, index: int, centres: Floats, label: int) -> float:
    """Return |X[index] − centres[label]|², in float64."""
    n_features = X.shape[1]
    width = lanes(centres)
    squares = zeros(centres, width)
    for j in range(0, n_features, width):
        x = convert(load_masked(X, (index, j), width, n_features - j), centres)
        residual = x - load_masked(centres, (label, j), width, n_features - j)
        squares = fma(residual, residual, squares)
    return lane_sum(squares)


@kernel
def add_members(X: Floats, members: Members, centres: Floats, sums: ClusterSums) -> None:
    """Add w·(x − c), w and w·|x − c|² of each member to its cluster's entries of `sums`.

    X is (n_samples, n_features), and `centres` is (n_clusters, n_features).
    """
    n_features = X.shape[1]
    width = lanes(centres)
    for i in range(len(members.indices)):
        _prefetch_ahead(X, members.indices, i)
        row, c, weight = members.indices[i], np.uint32(members.labels[i]), members.weights[i]
        squares = zeros(centres, width)
        for j in range(0, n_features, width):
            count = n_features - j
            x = convert(load_masked(X, (row, j), width, count), centres)
            residual = x - load_masked(centres, (c, j), width, count)
            squares = fma(residual, residual, squares)
            residual_sum = load_masked(sums.residuals, (c, j), width, count)
            store_masked(sums.residuals, (c, j), fma(residual, weight, residual_sum), count)
        inertia = weight * lane_sum(squares)
        sums.weights[c] += weight
        sums.inertias[c] += inertia
        sums.abs_weights[c] += abs(weight)
        sums.abs_inertias[c] += abs(inertia)


@kernel
def add_sparse_members(X: SparseRows, members: Members, centres: Floats, sums: Floats) -> None:
    """For each stored x_j of each member, add w·(x_j − c_j) to `sums[c, 2j]` and w to the next.

    `sums` is (n_clusters, 2·n_features). Interleaving puts both additions in one cache line.
    """
    for i in range(len(members.indices)):
        row, c, weight = members.indices[i], members.labels[i], members.weights[i]
        for position in range(X.starts[row], X.starts[row + 1]):
            j = X.columns[position]
            sums[c, 2 * j] += weight * (X.values[position] - centres[c, j])
            sums[c, 2 * j + 1] += weight


@kernel
def squared_residuals(X: Floats, indices: Ints, labels: Ints, centres: Floats, out: Floats) -> None:
    """Write out[i] = |X[indices[i]] − centres[labels[i]]|². The three are (n_pairs,)."""
    for i in range(len(indices)):
        _prefetch_ahead(X, indices, i)
        out[i] = squared_residual(X, indices[i], centres, labels[i])


@inline
def move_centres_to_means(
    centres: Floats, sums: ClusterSums, rounded: Floats, shifts: Floats
) -> float:
    """The update step: c ← c + Σ w·(x − c) / Σ w. Return the sum of the squared shifts.

    `centres` is (n_clusters, n_features), and each is rounded to the dtype of the workspace
    `rounded`, (n_features,). It recentres `sums`, and writes how far each centre moved to `shifts`.
    """
    total = 0.0
    for c in range(len(centres)):
        centre, residuals, weight = centres[c], sums.residuals[c], sums.weights[c]
        squared_shift = inertia_drop = 0.0
        if weight > 0:
            for j in range(len(centre)):
                rounded[j] = centre[j] + residuals[j] / weight
            for j in range(len(centre)):
                shift = rounded[j] - centre[j]
                new_residual = residuals[j] - weight * shift
                squared_shift += shift * shift
                inertia_drop += shift * (residuals[j] + new_residual)
                centre[j], residuals[j] = rounded[j], new_residual
        sums.inertias[c] -= inertia_drop
        shifts[c] = np.sqrt(squared_shift)
        total += squared_shift
    return total
