"""The points that may be among each query's k nearest, judged by cheap bounds alone.

A *bound* b is a lower bound of a squared distance, as in `float32_filter.py`. The distance is at
most (b + slack)·(1 + 5·ε), where the *slack* is 7·ε·|x|² for the centred query x. So the k-th
smallest bound gives a *threshold* that the k-th squared distance cannot exceed, and every point
whose bound is within it is a candidate.

Candidates are appended to a buffer, which costs a tenth of a push to a heap. When the buffer fills,
the threshold is tightened and those beyond it are dropped.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import first_bits, without_lowest_bit
from fastml_kernels.distance.float32_filter import ABSOLUTE_ERROR
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    bits,
    count_bits,
    full_like,
    lane_max,
    lane_min,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
    zeros,
)

# The bounds that are compared with a threshold at once. A buffer always has room for them all.
MASK_LANES = 32
# Coordinates are clipped to this, so that no square overflows. That lengthens no distance, so the
# lower bounds hold. The upper bounds hold up to MAX_THRESHOLD, which no clipped point is within.
MAX_COORDINATE = 2.0**50
MAX_THRESHOLD = 2.0**70
# Thresholds that accept every point but padding, and none. The second marks a full buffer.
UNLIMITED = float(np.finfo(np.float32).max)
OVERFLOWED = -np.inf
# A buffer that is fuller than this after tightening would be tightened too often.
MAX_LOAD = 0.75


class Candidates(NamedTuple):
    """The candidates of query q are the first `counts[q]` of its bounds and slots."""

    k: int
    capacity: int  # a buffer with more is tightened
    relative_error: float  # ε
    bounds: Floats  # (n_queries, over capacity + 2·MASK_LANES)
    slots: Ints  # of the same shape: the points' places in the panels
    counts: Ints
    thresholds: Floats
    slacks: Floats  # the largest of any cell that the query has probed


def no_candidates(n_queries: int, k: int, capacity: int, relative_error: float) -> Candidates:
    """Return empty buffers."""
    shape = n_queries, round_up(capacity, MASK_LANES) + 2 * MASK_LANES
    return Candidates(
        k=k,
        capacity=capacity,
        relative_error=relative_error,
        bounds=aligned_empty(shape, np.float32),
        slots=np.empty(shape, np.int32),
        counts=np.zeros(n_queries, np.int64),
        thresholds=np.full(n_queries, UNLIMITED, np.float32),
        slacks=np.zeros(n_queries),
    )


@subroutine
def _kth_smallest(values: Floats, count: int, k: int) -> float:
    """Return the k-th smallest of `count` values, by bisection on their range.

    Infinity pads them to a whole vector. Counting takes no branch, so this beats quickselect.
    """
    width = lanes(values)
    infinity = full_like(zeros(values, width), np.inf)
    smallest, largest = infinity, -infinity
    for i in range(0, count, width):
        x = load(values, i, width)
        smallest, largest = minimum(x, smallest), maximum(where(x < infinity, x, largest), largest)
    low, high = lane_min(smallest), lane_max(largest)
    while k > 1 and low < high:
        pivot = low + (high - low) * np.float32(0.5)
        if pivot >= high:
            pivot = low
        n_below, below, above = 0, -infinity, infinity
        for i in range(0, count, width):
            x = load(values, i, width)
            is_below = x <= pivot
            n_below += count_bits(bits(is_below))
            below = maximum(where(is_below, x, -infinity), below)
            above = minimum(where(is_below, infinity, x), above)
        if n_below == k:
            return lane_max(below)
        low = lane_min(above) if n_below < k else low
        high = lane_max(below) if n_below > k else high
    return low


@inline
def _lower_threshold(found: Candidates, q: int, bounds: Floats, count: int) -> None:
    """Lower the threshold to what the k-th smallest of these bounds allows."""
    upper_bound = _kth_smallest(bounds, count, found.k) + found.slacks[q]
    threshold = upper_bound * (1 + 5 * found.relative_error) + 2 * ABSOLUTE_ERROR
    if threshold < min(found.thresholds[q], MAX_THRESHOLD):
        found.thresholds[q] = threshold


@subroutine
def _tighten(found: Candidates, q: int) -> None:
    """Lower the query's threshold, and drop the candidates that are beyond it."""
    bounds, slots, count = found.bounds[q], found.slots[q], found.counts[q]
    if count < found.k:
        return
    store(bounds, count, full_like(zeros(bounds, lanes(bounds)), np.inf))
    _lower_threshold(found, q, bounds, count)
    threshold, n_kept = found.thresholds[q], np.uint64(0)
    for first in range(0, count, MASK_LANES):
        kept = bits(load(bounds, first, MASK_LANES) <= threshold)
        kept &= first_bits(min(count - first, MASK_LANES))
        while kept:
            i = np.uint64(first + lowest_bit(kept))
            bounds[n_kept], slots[n_kept] = bounds[i], slots[i]
            n_kept += np.uint64(1)
            kept = without_lowest_bit(kept)
    found.counts[q] = n_kept


@inline
def collect(found: Candidates, q: int, new_bounds: Floats, count: int, first_slot: int) -> None:
    """Add those of `count` consecutive points whose bounds are within query q's threshold.

    Infinity pads `new_bounds` to a multiple of MASK_LANES.
    """
    if found.thresholds[q] == UNLIMITED and count >= found.k:
        _lower_threshold(found, q, new_bounds, count)
    bounds, slots = found.bounds[q], found.slots[q]
    threshold, end = found.thresholds[q], np.uint64(found.counts[q])
    for first in range(0, count, MASK_LANES):
        within = bits(load(new_bounds, first, MASK_LANES) <= threshold)
        while within:
            i = first + lowest_bit(within)
            bounds[end], slots[end] = new_bounds[np.uint64(i)], first_slot + i
            end += np.uint64(1)
            within = without_lowest_bit(within)
        if end > np.uint64(found.capacity):
            found.counts[q] = end
            _tighten(found, q)
            if found.counts[q] > MAX_LOAD * found.capacity:
                found.thresholds[q], found.counts[q] = OVERFLOWED, 0
            threshold, end = found.thresholds[q], np.uint64(found.counts[q])
    found.counts[q] = end


@kernel
def tighten_all(found: Candidates) -> None:
    """Lower each threshold to what the query's k-th smallest bound allows, and drop the rest."""
    for q in range(len(found.counts)):
        _tighten(found, q)


@kernel
def list_candidates(found: Candidates, slot_rows: Ints, out: Ints) -> None:
    """Write the candidates' rows to `out`, one query after another."""
    end = 0
    for q in range(len(found.counts)):
        for i in range(found.counts[q]):
            out[end + i] = slot_rows[np.uint64(found.slots[q, i])]
        end += found.counts[q]
