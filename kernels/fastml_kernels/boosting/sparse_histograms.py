"""The histograms of sparse rows, whose cost follows a node's stored values and occupied bins.

For each block of features (see `data/sparse_binning`), a node has a list of its *live* features:
those that have `min_samples_leaf` rows outside the bin of zero. No other can be split there, or in
any descendant. A live feature has an *item* for each occupied bin, with the cumulative sums of
`cumulative`. It also has one for its first bin, at which missing values alone may go left.

A split adds the smaller child's stored values to a thread's *bin sums*, which have two integers for
every bin of a block. The bin of zero gets the rest of the child's sums. The larger child takes over
its parent's list, by histogram subtraction, and the smaller gets a new one after all that are in
use. `splitter` then searches the items as it would a dense feature's bins.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.cumulative import LANES, FeatureHistogram
from fastml_kernels.boosting.nodes import count_of, unpack_count
from fastml_kernels.data.sparse_binning import VECTOR_VALUES
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import full_like, load, prefetch, store, where

# A row's values are prefetched this many rows ahead, and where they start twice as far.
ROWS_AHEAD = 8

LIVE_FEATURE_DTYPE = np.dtype(
    [
        ("position", "i8"),  # among the features of `SparseBinned`
        ("start", "i8"),  # of its items. They are whole vectors, in which the last sums repeat.
        ("end", "i8"),
        ("n_stored", "i8"),  # the rows outside the bin of zero
        ("missing_gradients", "i8"),
        ("missing_hessians_and_count", "i8"),
        ("score_bound", "f8"),
    ],
    align=True,
)


class Items(NamedTuple):
    """Occupied bins in ascending order, and the sums of the rows up to each."""

    bins: Ints
    gradients: Ints
    hessians_and_count: Ints


@inline
def slice_items(items: Items, start: int, end: int) -> Items:
    """Return a view of some items."""
    return Items(
        items.bins[start:end], items.gradients[start:end], items.hessians_and_count[start:end]
    )


@inline
def histogram_of(
    items: Items, live: Any, node: Any, count_bits: int, min_samples_leaf: int
) -> FeatureHistogram:
    """Return a live feature's sums for the splitter. Its thresholds are positions among `items`.

    The vectors of thresholds that leave a side too few rows are left out, as in `cumulative`.
    """
    left = items.hessians_and_count
    min_left = min_samples_leaf - unpack_count(live.missing_hessians_and_count, count_bits)
    max_left = count_of(node, count_bits) - min_samples_leaf
    start = live.start
    end = live.end
    while start < end and unpack_count(left[np.uint64(start + LANES - 1)], count_bits) < min_left:
        start += LANES
    while start < end and unpack_count(left[np.uint64(end - LANES)], count_bits) > max_left:
        end -= LANES
    return FeatureHistogram(
        start,
        items.gradients[start:end],
        left[start:end],
        live.missing_gradients,
        live.missing_hessians_and_count,
    )


@inline
def add_listed(bins: Ints, owners: Ints, increments: Ints, bin_sums: Ints) -> None:
    """Add to each of the `bins` the increment of the row that it is from."""
    for k in range(len(bins)):
        index = 2 * np.int64(bins[k])
        increment = load(increments, 2 * np.int64(owners[k]), 2)
        store(bin_sums, index, load(bin_sums, index, 2) + increment)


@subroutine
def add_rows(
    row_starts: Ints,
    stored_bins: Ints,
    rows: Ints,
    n_rows: Ints,
    increments: Ints,
    listed: Ints,
    bin_sums: Ints,
) -> int:
    """Add the stored values that some rows have in one block to its bin sums, and count them.

    for each row i, and each bin b that it stores: bin_sums[b] += increments[i]

    The rows are `rows[shard, : n_rows[shard]]`, and `increments` has two integers for each item of
    `rows`. A loop over one row's few values would end unpredictably. So they are first copied, a
    vector at a time, to `listed[0]`, with their rows' positions in `listed[1]`. If all the values
    fit there with a vector to spare, they are left there.
    """
    bins = listed[0]
    owners = listed[1]
    capacity = len(bins) - VECTOR_VALUES
    n_listed = 0
    n_added = 0
    for shard in range(len(rows)):
        own_rows = rows[shard]
        first_owner = shard * len(own_rows)
        last = n_rows[shard] - 1
        for i in range(last + 1):
            prefetch(row_starts, own_rows[np.uint64(min(i + 2 * ROWS_AHEAD, last))])
            prefetch(stored_bins, row_starts[own_rows[np.uint64(min(i + ROWS_AHEAD, last))]])
            start: Any = np.int64(row_starts[own_rows[i]])
            end: Any = np.int64(row_starts[own_rows[i] + np.uint32(1)])
            while True:
                vector = load(stored_bins, start, VECTOR_VALUES)
                store(bins, n_listed, vector)
                store(owners, n_listed, full_like(vector, first_owner + i))
                n_listed += min(VECTOR_VALUES, end - start)
                if n_listed > capacity:
                    add_listed(bins[:n_listed], owners, increments, bin_sums)
                    n_added += n_listed
                    n_listed = 0
                start += VECTOR_VALUES
                if start >= end:
                    break
    add_listed(bins[:n_listed], owners, increments, bin_sums)
    return n_added + n_listed


@inline
def clear_bin_sums(n_values: int, listed: Ints, bin_sums: Ints) -> None:
    """Undo the `add_rows` that counted so many values."""
    if n_values > listed.shape[1] - VECTOR_VALUES:
        for k in range(len(bin_sums)):
            bin_sums[k] = 0
    else:
        for b in listed[0, :n_values]:
            bin_sums[np.uint64(2 * b)] = 0
            bin_sums[np.uint64(2 * b + 1)] = 0


@inline
def cumulate_stored(bin_sums: Ints, items: Items) -> tuple[int, int]:
    """Write the items' cumulative sums of the stored values alone, and return their totals."""
    sum_gradients = 0
    hessians_and_count = 0
    for first in range(0, len(items.bins), LANES):
        for lane in range(LANES):
            k = np.uint64(first + lane)
            index = np.uint64(2 * np.int64(items.bins[k]))
            sum_gradients += bin_sums[index]
            hessians_and_count += bin_sums[index + np.uint64(1)]
            items.gradients[k] = sum_gradients
            items.hessians_and_count[k] = hessians_and_count
    return sum_gradients, hessians_and_count


@inline
def add_zeros_and_subtract(
    child: Items, parent: Items, zero_bin: int, zero_gradients: int, zero_hessians_and_count: int
) -> None:
    """Add the bin of zero to a child's sums, and turn its parent's into those of its sibling."""
    for k in range(0, len(child.bins), LANES):
        has_zeros = load(child.bins, k, LANES) >= zero_bin
        gradients = load(child.gradients, k, LANES)
        gradients = where(has_zeros, gradients + zero_gradients, gradients)
        store(child.gradients, k, gradients)
        store(parent.gradients, k, load(parent.gradients, k, LANES) - gradients)
        packed = load(child.hessians_and_count, k, LANES)
        packed = where(has_zeros, packed + zero_hessians_and_count, packed)
        store(child.hessians_and_count, k, packed)
        store(parent.hessians_and_count, k, load(parent.hessians_and_count, k, LANES) - packed)


@subroutine
def keep_occupied(source: Items, empty_bin: int, target: Items) -> int:
    """Copy the first item and those of occupied bins, and return the padded length.

    The target may be the source, or begin before it. The padding has `empty_bin`, which is above
    every bin and whose bin sums stay zero.
    """
    n_kept = 0
    gradients = 0
    previous = -1
    for k in range(len(source.bins)):
        b = source.bins[k]
        gradients = source.gradients[k]
        hessians_and_count = source.hessians_and_count[k]
        target.bins[np.uint64(n_kept)] = b
        target.gradients[np.uint64(n_kept)] = gradients
        target.hessians_and_count[np.uint64(n_kept)] = hessians_and_count
        n_kept += hessians_and_count != previous
        previous = hessians_and_count
    length = n_kept + -n_kept % LANES
    for k in range(n_kept, length):
        target.bins[k] = empty_bin
        target.gradients[k] = gradients
        target.hessians_and_count[k] = previous
    return length
