"""The histograms that nodes keep, and how a column histogram becomes those of two siblings.

A numeric feature's sums are *cumulative*: item b has the rows in the bins up to b, which are the
left child's at that threshold. Histogram subtraction (a child's sums are its parent's less its
sibling's) holds for those too, so only the smaller child's bins are ever added up in turn.

A threshold that leaves too few rows on a side of a node does so in all its descendants. So a node
keeps only the *live* range of each feature's thresholds, and its children work within that.

A categorical feature has each bin's own sums, the missing values' last, and is always live.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.nodes import count_of, sum_hessians_of, unpack_count, unpack_hessians
from fastml_kernels.data.binning import Bins
from fastml_kernels.runtime.arrays import Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import VECTOR_BYTES, load, store, zeros

# Live ranges are whole vectors of so many sums. Past a feature's last bin, its last sums repeat.
LANES = VECTOR_BYTES // 8
GRADIENTS, HESSIANS_AND_COUNT = 0, 1
# What a node keeps for each feature: the live range, and the sums of the missing values.
FIRST, END, MISSING_GRADIENTS, MISSING_HESSIANS_AND_COUNT, N_SUMMARY_FIELDS = range(5)


class HistogramPool(NamedTuple):
    """The histograms of the nodes that may yet be split. Each has a slot."""

    bin_starts: Ints  # where each feature's sums begin, followed by the length of all
    sums: Ints  # (n_slots, 2, length): `GRADIENTS` and `HESSIANS_AND_COUNT`
    summaries: Ints  # (n_slots, n_features, N_SUMMARY_FIELDS)


class FeatureHistogram(NamedTuple):
    """One feature's live sums in one node. Their number is a multiple of `LANES`."""

    first: int  # the bin of the first
    gradients: Ints
    hessians_and_count: Ints
    missing_gradients: int
    missing_hessians_and_count: int


def empty_pool(bins: Bins) -> HistogramPool:
    """Return a pool with no slots. Sparse rows have no radices, and keep their sums elsewhere."""
    n_sums = (bins.n_bins + (bins.category_starts >= 0))[: len(bins.radices)]
    bin_starts = np.append(0, (n_sums + -n_sums % LANES).cumsum())
    return HistogramPool(
        bin_starts=bin_starts,
        sums=np.empty((0, 2, bin_starts[-1]), int),
        summaries=np.empty((0, len(n_sums), N_SUMMARY_FIELDS), int),
    )


def with_slots(pool: HistogramPool, n_slots: int) -> HistogramPool:
    """Return the pool enlarged to so many slots."""
    sums = aligned_empty((n_slots, *pool.sums.shape[1:]), np.int64)
    summaries = aligned_empty((n_slots, *pool.summaries.shape[1:]), np.int64)
    sums[: len(pool.sums)] = pool.sums
    summaries[: len(pool.sums)] = pool.summaries
    return pool._replace(sums=sums, summaries=summaries)


@inline
def feature_histogram(pool: HistogramPool, slot: int, feature: int) -> FeatureHistogram:
    """Return a view of one feature's live sums."""
    summary = pool.summaries[slot, feature]
    start = pool.bin_starts[feature] + summary[FIRST]
    end = pool.bin_starts[feature] + summary[END]
    return FeatureHistogram(
        summary[FIRST],
        pool.sums[slot, GRADIENTS, start:end],
        pool.sums[slot, HESSIANS_AND_COUNT, start:end],
        summary[MISSING_GRADIENTS],
        summary[MISSING_HESSIANS_AND_COUNT],
    )


@inline
def move_sums(source: Ints, target: Ints) -> None:
    """Add one thread's sums of a column to another's, and clear them."""
    for k in range(len(source)):
        target[k] += source[k]
        source[k] = 0


@inline
def take_highest_digit(column_sums: Ints, multiplier: int, radix: int, out: Ints) -> None:
    """Sum a bundle's pairs over its lower digits to `out`, and over its highest digit in place.

    out[d] = Σᵥ column_sums[d · multiplier + v]; column_sums[v] = Σ_d of the same
    """
    for digit in range(radix):
        total = zeros(column_sums, 2)
        for value in range(multiplier):
            pair = load(column_sums, 2 * (digit * multiplier + value), 2)
            total += pair
            if digit:
                store(column_sums, 2 * value, load(column_sums, 2 * value, 2) + pair)
        store(out, 2 * digit, total)


@inline
def write_cumulative(
    pairs: Ints, n_bins: int, pool: HistogramPool, slot: int, feature: int
) -> None:
    """Write a numeric feature's live sums, from a pair of integers for each bin that it uses."""
    histogram = feature_histogram(pool, slot, feature)
    sum_gradients = 0
    hessians_and_count = 0
    for b in range(histogram.first):
        sum_gradients += pairs[2 * b]
        hessians_and_count += pairs[2 * b + 1]
    live = pairs[2 * histogram.first :]
    n_live_bins = min(len(histogram.gradients), n_bins - histogram.first)
    for b in range(n_live_bins):
        sum_gradients += live[2 * b]
        hessians_and_count += live[2 * b + 1]
        histogram.gradients[b] = sum_gradients
        histogram.hessians_and_count[b] = hessians_and_count
    for b in range(n_live_bins, len(histogram.gradients)):
        histogram.gradients[b] = sum_gradients
        histogram.hessians_and_count[b] = hessians_and_count
    if len(pairs) > 2 * n_bins:
        pool.summaries[slot, feature, MISSING_GRADIENTS] = pairs[2 * n_bins]
        pool.summaries[slot, feature, MISSING_HESSIANS_AND_COUNT] = pairs[2 * n_bins + 1]


@inline
def write_categories(pairs: Ints, pool: HistogramPool, slot: int, feature: int) -> None:
    """Write a categorical feature's sums, from a pair of integers for each bin that it uses."""
    histogram = feature_histogram(pool, slot, feature)
    for b in range(len(histogram.gradients)):
        is_used = 2 * b < len(pairs)
        histogram.gradients[b] = pairs[2 * b] if is_used else 0
        histogram.hessians_and_count[b] = pairs[2 * b + 1] if is_used else 0


@inline
def set_live_range(pool: HistogramPool, slot: int, feature: int, first: int, end: int) -> None:
    """Begin a feature's histogram in a new node, with no missing values."""
    summary = pool.summaries[slot, feature]
    summary[FIRST] = first
    summary[END] = end
    summary[MISSING_GRADIENTS] = 0
    summary[MISSING_HESSIANS_AND_COUNT] = 0


@inline
def subtract_histogram(pool: HistogramPool, parent: int, child: int, feature: int) -> None:
    """Turn a feature's sums in the slot `parent` into those of the child's sibling."""
    summary = pool.summaries[parent, feature]
    start = pool.bin_starts[feature]
    sums = pool.sums
    for b in range(start + summary[FIRST], start + summary[END], LANES):
        for row in range(2):
            difference = load(sums, (parent, row, b), LANES) - load(sums, (child, row, b), LANES)
            store(sums, (parent, row, b), difference)
    summary[MISSING_GRADIENTS] -= pool.summaries[child, feature, MISSING_GRADIENTS]
    missing = pool.summaries[child, feature, MISSING_HESSIANS_AND_COUNT]
    summary[MISSING_HESSIANS_AND_COUNT] -= missing


@inline
def narrow_live_range(
    pool: HistogramPool,
    node: Any,
    feature: int,
    count_bits: int,
    min_samples_leaf: int,
    min_child_weight: float,
) -> None:
    """Drop the vectors of thresholds that leave a side too small, wherever missing values go."""
    summary = pool.summaries[node.histogram_slot, feature]
    sums = pool.sums[node.histogram_slot, HESSIANS_AND_COUNT, pool.bin_starts[feature] :]
    first = summary[FIRST]
    end = summary[END]
    while first < end:
        left = sums[np.uint64(first + LANES - 1)] + summary[MISSING_HESSIANS_AND_COUNT]
        has_samples = unpack_count(left, count_bits) >= min_samples_leaf
        if has_samples and unpack_hessians(left, count_bits) >= min_child_weight:
            break
        first += LANES
    while first < end:
        left = sums[np.uint64(end - LANES)]
        right_count = count_of(node, count_bits) - unpack_count(left, count_bits)
        right_hessians = sum_hessians_of(node, count_bits) - unpack_hessians(left, count_bits)
        if right_count >= min_samples_leaf and right_hessians >= min_child_weight:
            break
        end -= LANES
    summary[FIRST] = first
    summary[END] = end
