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

    def mean_residuals(self) -> Floats:
        """Return each cluster's mean minus its centre, or zeros if the cluster is empty."""
        return self.residuals / np.where(self.weights > 0, self.weights, np.inf)[:, None]

    def recentred(self, shifts: Floats) -> "ClusterSums":
        """Return the sums of the same samples about the centres c + shift."""
        residuals = self.residuals - self.weights[:, None] * shifts
        inertias = self.inertias - np.einsum("ij,ij->i", shifts, self.residuals + residuals)
        return self._replace(residuals=residuals, inertias=inertias)


def empty_cluster_sums(n_clusters: int, n_features: int) -> ClusterSums:
    """Return the sums of no samples."""
    return ClusterSums(
        residuals=np.zeros((n_clusters, n_features)),
        weights=np.zeros(n_clusters),
        inertias=np.zeros(n_clusters),
        abs_weights=np.zeros(n_clusters),
        abs_inertias=np.zeros(n_clusters),
    )


@inline
def _prefetch_sample(X: Floats, indices: Ints, i: int) -> None:
    """Start to load the sample that is needed `PREFETCH_DISTANCE` steps after step i."""
    per_cache_line = CACHE_LINE // X.itemsize
    upcoming = indices[min(i + PREFETCH_DISTANCE, len(indices) - 1)]
    for j in range(0, min(X.shape[1], PREFETCHED_CACHE_LINES * per_cache_line), per_cache_line):
        prefetch(X, (upcoming, j))


@kernel
def add_members(X: Floats, members: Members, centres: Floats, sums: ClusterSums) -> None:
    """Add w·(x − c), w and w·|x − c|² of each member to its cluster's entries of `sums`.

    X is (n_samples, n_features), and `centres` is (n_clusters, n_features).
    """
    n_features = X.shape[1]
    width = lanes(centres)
    for i in range(len(members.indices)):
        _prefetch_sample(X, members.indices, i)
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
    n_features = X.shape[1]
    width = lanes(centres)
    for i in range(len(indices)):
        _prefetch_sample(X, indices, i)
        squares = zeros(centres, width)
        for j in range(0, n_features, width):
            x = convert(load_masked(X, (indices[i], j), width, n_features - j), centres)
            residual = x - load_masked(centres, (labels[i], j), width, n_features - j)
            squares = fma(residual, residual, squares)
        out[i] = lane_sum(squares)


empty_tally = empty_cluster_sums  # TRANSITIONAL
