"""The rows sorted by each feature and cut into bins, once for all the stumps of a fit."""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import parallel_map, thread_count
from fastml_kernels.tree.criteria import clear
from fastml_kernels.tree.ranks import RANKING_COST, compute_ranks

# A feature has up to √n_samples bins, but no more than this. More bins leave fewer rows to scan,
# but cost more to evaluate, and their histograms leave the cache.
MAX_BINS = 256
# A feature's histogram has a cell for each bin and class, and a cell's number is a uint16.
MAX_CELLS = 2**16
# This many histograms are built together, so that a run of equal cells does not hold the loop up.
GROUP_FEATURES = 4
# A sorted row, whether a threshold follows it, and its cell.
BYTES_PER_VALUE = 7


class SortedFeatures(NamedTuple):
    """The rows in the order of each feature. A *position* is an index into such an order."""

    labels: Ints  # (n_samples,)
    rows: Ints  # (n_features, n_samples): the row at each position
    ends_run: Ints  # the same shape: whether a position is followed by a greater value
    cells: Ints  # (n_features in whole groups, n_samples): bin · n_classes + label, by row
    n_bins: Ints  # (n_features,)
    bin_starts: Ints  # (n_features, max_bins + 1): positions
    last_run_starts: Ints  # (n_features, max_bins): where each bin's greatest value starts


@kernel
def _sort_feature(
    features: SortedFeatures, j: int, ranks: Ints, n_classes: int, ends: Ints
) -> None:
    """Sort the rows by feature j with a counting sort of its (n_samples,) ranks, and cut its bins.

    A bin ends with the first run of equal values that fills it. The workspace `ends` has an item
    for each rank.
    """
    n_samples = len(ranks)
    rows = features.rows[j]
    clear(ends, len(ends))
    for rank in ranks:
        ends[np.uint32(rank)] += 1
    bin_size = -(-n_samples // features.last_run_starts.shape[1])
    bin_starts = features.bin_starts[j]
    bin_starts[0] = 0
    n_bins = 0
    position = 0
    for rank in range(len(ends)):
        run_start = position
        position += ends[rank]
        ends[rank] = run_start
        if position == run_start:
            continue
        features.ends_run[j, position - 1] = position < n_samples
        if position - bin_starts[n_bins] >= bin_size or position == n_samples:
            features.last_run_starts[j, n_bins] = run_start
            n_bins += 1
            bin_starts[n_bins] = position
    features.n_bins[j] = n_bins

    for i in range(n_samples):
        rank = np.uint32(ranks[i])
        rows[ends[rank]] = i
        ends[rank] += 1
    cells = features.cells[j]
    for b in range(n_bins):
        for row in rows[bin_starts[b] : bin_starts[b + 1]]:
            cells[row] = b * n_classes + features.labels[row]


@inline
def bin_at(features: SortedFeatures, j: int, position: int) -> int:
    """Return the bin of feature j that holds this position."""
    b = 0
    while features.bin_starts[j, b + 1] <= position:
        b += 1
    return b


def sort_features(X: Floats, labels: Ints, n_classes: int, n_jobs: int | None) -> SortedFeatures:
    """Sort a dense X whose values are all known, and cut bins of about equal count."""
    n_samples, n_features = X.shape
    require_memory(BYTES_PER_VALUE * X.size, f"Sorting {n_samples:,} rows by each feature")
    max_bins = min(MAX_BINS, MAX_CELLS // n_classes, math.isqrt(n_samples))
    n_padded = round_up(n_features, GROUP_FEATURES)
    features = SortedFeatures(
        labels=frozen(labels, np.uint16),
        rows=np.empty((n_features, n_samples), np.uint32),
        ends_run=np.zeros((n_features, n_samples), bool),
        cells=np.zeros((n_padded, n_samples), np.uint16),
        n_bins=np.empty(n_features, int),
        bin_starts=np.empty((n_features, max_bins + 1), int),
        last_run_starts=np.empty((n_features, max_bins), int),
    )

    def sort_feature(j: int) -> None:
        ranks = np.empty(n_samples, np.int32)
        n_ranks = compute_ranks(X[:, j], ranks)
        _sort_feature(features, j, ranks, n_classes, np.empty(n_ranks, np.uint32))

    parallel_map(sort_feature, range(n_features), thread_count(n_jobs, RANKING_COST * X.size))
    return features
