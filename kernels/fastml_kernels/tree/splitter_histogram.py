"""The exact split search for a large node, which sorts few of its samples.

The samples are summed in a coarse histogram of their keys, and the thresholds between its bins are
evaluated. A bin's sums bound the gain of any threshold inside it, and only the bins whose bound
reaches the best gain are sorted and scanned.

Scores are convex and homogeneous, so no threshold in a bin beats separating all its samples:

    gain ≤ score(bins before) + max_score(bin) + score(bins after) − score(node)

For SQUARES there is a tighter bound. √gain is the length of the targets' projection on the split's
indicator. Write the targets as their bins' means plus residuals. The means gain most at one of the
bin's edges. By the Cauchy–Schwarz inequality, the residuals gain at most

    within = V·B·W / ((P + B)·(N + B) + 3·P·N)

where V is the bin's sum of squares about its mean, and P, B, N and W are the weights before, in,
after the bin and in all. So √gain ≤ √(the greater gain at the edges) + √within.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    Vector,
    add_at,
    bits,
    convert,
    fma,
    full_like,
    lane_max,
    lanes,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    take,
    where,
    zeros,
)
from fastml_kernels.tree.criteria import (
    COUNT,
    MAX_SCORE,
    MIN_WEIGHT_FRACTION,
    N_BASE_SUMS,
    SQUARES,
    WEIGHT,
    NodeStatistics,
    clear,
    first_used_slot,
    gain_of_excess,
)
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import Node
from fastml_kernels.tree.packing import make_entry
from fastml_kernels.tree.sorting import LANES, sort_entries
from fastml_kernels.tree.splitter_sorted import evaluate_split, scan_sorted
from fastml_kernels.tree.splitter_vectors import (
    can_compare_vectors,
    count_margin,
    keep_better,
    no_splits,
    offer_best,
    split_rule,
)
from fastml_kernels.tree.splitter_workspace import (
    BIN_SHIFT,
    FIRST_BIN,
    MAX_BINS,
    MAX_KEY,
    MIN_KEY,
    SCAN,
    SIGN,
    SplitWorkspace,
    key_range,
)

# A lane has up to this many bins times √n_samples. More cost more to scan, and fewer leave more
# samples to sort.
BINS_PER_SQRT_SAMPLES = 5.0
# The cursor of a bin that cannot hold the best threshold.
SKIPPED = -1
# This bin comes before the lanes' histograms, and is read in place of those that a lane lacks.
EMPTY_BIN = 0


class BinLayout(NamedTuple):
    """The rows of the lane table that give a key's bin."""

    min_keys: Vector
    shifts: Vector
    first_bins: Vector
    is_searched: Vector


@inline
def _choose_bins(workspace: SplitWorkspace, n_sums: int, n_samples: int) -> int:
    """Lay out an empty histogram for each lane. Return the last searched lane's number plus 1."""
    lane_table = workspace.lane_table
    # One vector of sums is kept for the empty bin, and one for the left child.
    capacity = (len(workspace.sums) // n_sums - 2) // LANES
    max_bins = min(int(BINS_PER_SQRT_SAMPLES * math.sqrt(n_samples)) + 2, MAX_BINS, capacity)
    n_bins = EMPTY_BIN + 1
    n_lanes = 0
    for lane in range(LANES):
        span = key_range(lane_table, lane)
        shift = 0
        while span >> shift >= max_bins:
            shift += 1
        lane_table[BIN_SHIFT, lane] = shift
        lane_table[FIRST_BIN, lane] = n_bins
        n_bins += (span >> shift) + 1
        if span > 0:
            n_lanes = lane + 1
    clear(workspace.sums, n_bins * n_sums)
    return n_lanes


@inline
def _bin_starts(keys: Ints, i: int, layout: BinLayout, n_sums: int) -> Vector:
    """Return where the sums of sample i's bin start, in each lane's histogram."""
    bins = (load(keys, (i, 0), LANES) - layout.min_keys) >> layout.shifts
    return (layout.first_bins + where(layout.is_searched, bins, 0)) * n_sums


@inline
def _build_histograms(
    stats: NodeStatistics, workspace: SplitWorkspace, n_sums: int, n_samples: int, n_lanes: int
) -> None:
    """Add each sample's sums to the bin of its key, in each of the first `n_lanes` histograms.

    On many CPUs, a load waits until the addresses of all the stores before it are known. So the
    bins are found three samples ahead, in a queue that three steps fill before the first sample.
    """
    lane_table = workspace.lane_table
    histograms = workspace.sums
    min_keys = load(lane_table, (MIN_KEY, 0), LANES)
    layout = BinLayout(
        min_keys=min_keys,
        shifts=load(lane_table, (BIN_SHIFT, 0), LANES),
        first_bins=load(lane_table, (FIRST_BIN, 0), LANES),
        is_searched=min_keys < load(lane_table, (MAX_KEY, 0), LANES),
    )
    first = second = third = min_keys
    for i in range(-3, n_samples):
        ahead = min(i + 3, n_samples - 1)
        starts, first, second = first, second, third
        third = _bin_starts(workspace.keys, ahead, layout, n_sums)
        if i >= 0:
            add_at(histograms, starts, load(stats.base_sums, (i, 0), N_BASE_SUMS), n_lanes)
    if n_sums == N_BASE_SUMS:
        return
    for output in range(stats.slots.shape[1]):
        for i in range(-3, n_samples):
            ahead = min(i + 3, n_samples - 1)
            starts, first, second = first, second, third
            slot = stats.slots[np.uint64(ahead), output]
            third = _bin_starts(workspace.keys, ahead, layout, n_sums) + slot
            if i >= 0:
                add_at(histograms, starts, load(stats.amounts, (i, output), 1), n_lanes)


@inline
def _squares_bound(
    edge_gain: Vector, scaled_squares: Vector, before: Vector, inside: Vector, weight: float
) -> Vector:
    """Return the bound of this module's header, given V·B and the weights P, B and W."""
    after = maximum(weight - before - inside, 0.0)
    denominator = (before + inside) * (after + inside) + 3 * before * after
    within = maximum(scaled_squares, 0.0) * weight / denominator
    return edge_gain + within + 2 * sqrt(edge_gain * within)


@inline
def _scan_bin_edges_in_lanes(
    stats: NodeStatistics, limits: Limits, node: Node, workspace: SplitWorkspace, first: int
) -> None:
    """Do what `_scan_bin_edges` does in a register's width of lanes, for SQUARES.

    The variables of the loop are vectors, with one item for each lane from `first` on. Under
    monotonic constraints, only the bounds are written.
    """
    lane_table = workspace.lane_table
    histograms = workspace.sums
    left = workspace.lane_sums
    width = lanes(histograms)
    n_sums = node.n_sums
    n_samples = node.end - node.start
    rule = split_rule(limits, node)
    first_bins = load(lane_table, (FIRST_BIN, first), width)
    shifts = load(lane_table, (BIN_SHIFT, first), width)
    spans = load(lane_table, (MAX_KEY, first), width) - load(lane_table, (MIN_KEY, first), width)
    n_bins = where(spans > 0, (spans >> shifts) + 1, 0)
    has_wide_bins = bits(shifts > 0) != 0

    zero = left_weight = left_count = gain = zeros(histograms, width)
    for k in range(first_used_slot(n_sums), n_sums):
        store(left, k * LANES, zero)
    best = no_splits(zero)
    for b in range(lane_max(n_bins)):
        starts = where(n_bins > b, first_bins + b, EMPTY_BIN) * n_sums
        previous_gain = gain
        before = left_weight
        inside = take(histograms[WEIGHT:], starts)
        left_weight = before + inside
        left_count = left_count + take(histograms[COUNT:], starts)
        squared_excess = squared_slots = zero
        for k in range(first_used_slot(n_sums), n_sums):
            slot = take(histograms, starts + k)
            left_slot = load(left, k * LANES, width) + slot
            store(left, k * LANES, left_slot)
            excess = fma(left_weight, -stats.slot_means[k], left_slot)
            squared_excess = fma(excess, excess, squared_excess)
            squared_slots = fma(slot, slot, squared_slots)
        weight_margin = minimum(left_weight, rule.weight * (1 - MIN_WEIGHT_FRACTION) - left_weight)
        gain = where(
            weight_margin > 0, gain_of_excess(squared_excess, left_weight, rule.weight), 0.0
        )

        last_key = convert((full_like(shifts, b + 1) << shifts) - 1, histograms)
        margin = count_margin(limits, left_count, n_samples)
        best = keep_better(best, rule, gain, last_key, left_weight, margin)
        if has_wide_bins:
            scaled_squares = take(histograms[MAX_SCORE:], starts) * inside - squared_slots
            edge_gain = maximum(previous_gain, gain)
            bound = _squares_bound(edge_gain, scaled_squares, before, inside, rule.weight)
            store(workspace.gain_bounds, b * LANES + first, bound)
    if can_compare_vectors(stats, limits):
        offer_best(best, node, workspace, first)


@inline
def _add_bin(workspace: SplitWorkspace, index: int, left: Floats) -> None:
    """Add the sums of the bin with this index among those of all the lanes to `left`."""
    start = index * len(left)
    base_sums = load(workspace.sums, start, N_BASE_SUMS)
    store(left, 0, load(left, 0, N_BASE_SUMS) + base_sums)
    for k in range(N_BASE_SUMS, len(left)):
        left[k] += workspace.sums[np.uint64(start + k)]


@inline
def _bin_count(workspace: SplitWorkspace, index: int, n_sums: int) -> int:
    """Return the number of samples in the bin with this index among those of all the lanes."""
    return int(workspace.sums[np.uint64(index * n_sums + COUNT)])


@inline
def _scan_bin_edges(
    stats: NodeStatistics, limits: Limits, node: Node, workspace: SplitWorkspace, lane: int
) -> None:
    """Evaluate the thresholds between a lane's bins, and write each bin's bound on the gain inside.

    The bounds of SQUARES are left to `_scan_bin_edges_in_lanes`.
    """
    lane_table = workspace.lane_table
    n_sums = node.n_sums
    first_bin = lane_table[FIRST_BIN, lane]
    min_key = lane_table[MIN_KEY, lane]
    shift = lane_table[BIN_SHIFT, lane]
    left = workspace.sums[-n_sums:]
    clear(left, n_sums)
    previous_score = 0.0
    for b in range((key_range(lane_table, lane) >> shift) + 1):
        if _bin_count(workspace, first_bin + b, n_sums) == 0:
            continue
        _add_bin(workspace, first_bin + b, left)
        last_key = min_key + ((b + 1) << shift) - 1
        left_score, right_score = evaluate_split(
            stats, limits, node, left, lane_table[SCAN, lane], lane_table[SIGN, lane], last_key
        )
        if stats.criterion != SQUARES:
            max_score = workspace.sums[(first_bin + b) * n_sums + MAX_SCORE]
            bound = previous_score + max_score + right_score - node.score
            workspace.gain_bounds[b * LANES + lane] = bound
        previous_score = left_score


@inline
def _may_reach_best(node: Node, gain_bound: float) -> bool:
    """Return whether a gain up to this bound could beat or tie with the node's best."""
    return gain_bound >= node.gain - 2 * node.tolerance


@inline
def _scan_inside_bins(
    stats: NodeStatistics,
    limits: Limits,
    node: Node,
    workspace: SplitWorkspace,
    lane: int,
    n_samples: int,
) -> None:
    """Sort and scan the samples of those bins of a lane that may hold the best threshold."""
    lane_table = workspace.lane_table
    min_key = lane_table[MIN_KEY, lane]
    shift = lane_table[BIN_SHIFT, lane]
    first_bin = lane_table[FIRST_BIN, lane]
    n_sums = node.n_sums
    cursors = workspace.bin_cursors
    bounds = workspace.gain_bounds[lane:]

    # A counting sort groups those samples by bin. Each cursor begins at its group's start.
    n_entries = n_bins = 0
    for b in range((key_range(lane_table, lane) >> shift) + 1):
        cursors[b] = SKIPPED
        if _may_reach_best(node, bounds[b * LANES]):
            count = _bin_count(workspace, first_bin + b, n_sums)
            if count > 1:
                cursors[b] = n_entries
                n_entries += count
                n_bins = b + 1
    if n_entries == 0:
        return
    for i in range(n_samples):
        key = workspace.keys[i, lane]
        own_bin = np.uint32((key - min_key) >> shift)
        if cursors[own_bin] >= 0:
            workspace.entries[cursors[own_bin]] = make_entry(key, i)
            cursors[own_bin] += 1

    left = workspace.sums[-n_sums:]
    clear(left, n_sums)
    start = 0
    for b in range(n_bins):
        # The best gain may have risen since the bin was chosen.
        if cursors[b] != SKIPPED and _may_reach_best(node, bounds[b * LANES]):
            entries = workspace.entries[start : cursors[b]]
            sort_entries(entries, workspace.sort_buffer)
            scan_sorted(
                stats, limits, node, entries, left, lane_table[SCAN, lane], lane_table[SIGN, lane]
            )
        else:
            _add_bin(workspace, first_bin + b, left)
        start = max(start, cursors[b])


@subroutine
def search_by_histogram(
    stats: NodeStatistics, limits: Limits, node: Node, workspace: SplitWorkspace, n_samples: int
) -> None:
    """Search every lane of a node of any size."""
    lane_table = workspace.lane_table
    n_lanes = _choose_bins(workspace, node.n_sums, n_samples)
    _build_histograms(stats, workspace, node.n_sums, n_samples, n_lanes)
    # All the edges go first: the higher the best gain, the fewer bins need sorting.
    if stats.criterion == SQUARES:
        for first in range(0, n_lanes, lanes(workspace.sums)):
            _scan_bin_edges_in_lanes(stats, limits, node, workspace, first)
    if not can_compare_vectors(stats, limits):
        for lane in range(n_lanes):
            if key_range(lane_table, lane) > 0:
                _scan_bin_edges(stats, limits, node, workspace, lane)
    for lane in range(n_lanes):
        if lane_table[BIN_SHIFT, lane] > 0:
            _scan_inside_bins(stats, limits, node, workspace, lane, n_samples)
