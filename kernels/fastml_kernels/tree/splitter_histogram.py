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

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import add_at, bits, convert, fma, load, store, where, zeros
from fastml_kernels.tree.criteria import (
    COUNT,
    FIRST_SLOT,
    MAX_SCORE,
    N_BASE_SUMS,
    SQUARES,
    WEIGHT,
    NodeStatistics,
    clear,
)
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import Node
from fastml_kernels.tree.packing import make_entry
from fastml_kernels.tree.sorting import LANES, sort_entries
from fastml_kernels.tree.splitter_sorted import evaluate_split, scan_sorted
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
BINS_PER_SQRT_SAMPLES = 4.0
# The cursor of a bin that cannot hold the best threshold.
SKIPPED = -1


@inline
def _choose_bins(workspace: SplitWorkspace, n_sums: int, n_samples: int) -> int:
    """Lay out an empty histogram for each lane. Return the last searched lane's number plus 1."""
    lane_table = workspace.lane_table
    capacity = (len(workspace.sums) // n_sums - 1) // LANES  # one vector is kept for the left child
    max_bins = min(int(BINS_PER_SQRT_SAMPLES * math.sqrt(n_samples)) + 2, MAX_BINS, capacity)
    n_bins = n_lanes = 0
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
    clear(workspace.bin_cursors, n_bins)
    return n_lanes


@inline
def _build_histograms(
    stats: NodeStatistics, workspace: SplitWorkspace, n_sums: int, n_samples: int, n_lanes: int
) -> None:
    """Add each sample's sums to the bin of its key, in each of the first `n_lanes` histograms."""
    lane_table = workspace.lane_table
    histograms = workspace.sums
    min_keys = load(lane_table, (MIN_KEY, 0), LANES)
    shifts = load(lane_table, (BIN_SHIFT, 0), LANES)
    first_bins = load(lane_table, (FIRST_BIN, 0), LANES)
    is_searched = min_keys < load(lane_table, (MAX_KEY, 0), LANES)
    for i in range(n_samples):
        keys = load(workspace.keys, (i, 0), LANES)
        bins = first_bins + where(is_searched, (keys - min_keys) >> shifts, 0)
        starts = bins * n_sums
        add_at(histograms, starts, load(stats.base_sums, (i, 0), N_BASE_SUMS), n_lanes)
        if n_sums > N_BASE_SUMS:
            for output in range(stats.slots.shape[1]):
                amount = load(stats.amounts, (i, output), 1)
                add_at(histograms, starts + stats.slots[i, output], amount, n_lanes)


@inline
def _build_two_key_histograms(
    stats: NodeStatistics, workspace: SplitWorkspace, n_samples: int
) -> None:
    """Fill the first bin of each lane, where there is one slot and no lane has over two keys.

    That bin is the only possible left child. It is summed in registers, because with two bins in
    memory each sample would wait for the store of the one before.
    """
    base_sums = stats.base_sums
    histograms = workspace.sums
    upper_keys = load(workspace.lane_table, (MIN_KEY, 0), LANES) + 1
    weight = count = slot_sum = zeros(histograms, LANES)
    for i in range(n_samples):
        is_left = convert(upper_keys - load(workspace.keys, (i, 0), LANES), histograms)  # 1 or 0
        weight = fma(is_left, base_sums[i, WEIGHT], weight)
        count = count + is_left
        slot_sum = fma(is_left, base_sums[i, FIRST_SLOT], slot_sum)

    by_lane = workspace.gain_bounds  # free at this point: vectors are indexed through memory
    store(by_lane, WEIGHT * LANES, weight)
    store(by_lane, COUNT * LANES, count)
    store(by_lane, FIRST_SLOT * LANES, slot_sum)
    for lane in range(LANES):
        first_bin = histograms[workspace.lane_table[FIRST_BIN, lane] * N_BASE_SUMS :]
        first_bin[WEIGHT] = by_lane[WEIGHT * LANES + lane]
        first_bin[COUNT] = by_lane[COUNT * LANES + lane]
        first_bin[FIRST_SLOT] = by_lane[FIRST_SLOT * LANES + lane]


@inline
def _max_gain_within_bin(bin_sums: Floats, before: float, weight: float) -> float:
    """Return `within` of this module's header, given the weights before the bin and in all."""
    inside = bin_sums[WEIGHT]
    after = max(0, weight - before - inside)
    scaled_squares = bin_sums[MAX_SCORE] * inside  # becomes V·B
    for k in range(FIRST_SLOT, len(bin_sums)):
        scaled_squares -= bin_sums[np.uint32(k)] ** 2
    denominator = (before + inside) * (after + inside) + 3 * before * after
    return max(0, scaled_squares) * weight / denominator


@inline
def _scan_bin_edges(
    stats: NodeStatistics, limits: Limits, node: Node, workspace: SplitWorkspace, lane: int
) -> None:
    """Evaluate the thresholds between a lane's bins, and bound the gain inside each bin.

    Each bin's sums are replaced by those of all the bins before it. A bin that may have a threshold
    inside it gets its bound in `gain_bounds`, and its count in `bin_cursors`.
    """
    lane_table = workspace.lane_table
    n_sums = node.n_sums
    first_bin = lane_table[FIRST_BIN, lane]
    min_key = lane_table[MIN_KEY, lane]
    shift = lane_table[BIN_SHIFT, lane]
    has_wide_bins = shift > 0
    left = workspace.sums[-n_sums:]
    clear(left, n_sums)
    previous_score = 0.0
    for b in range((key_range(lane_table, lane) >> shift) + 1):
        bin_sums = workspace.sums[(first_bin + b) * n_sums : (first_bin + b + 1) * n_sums]
        count = bin_sums[COUNT]
        if count == 0:
            continue
        within = bin_sums[MAX_SCORE]
        if has_wide_bins and stats.criterion == SQUARES:
            within = _max_gain_within_bin(bin_sums, left[WEIGHT], stats.total[WEIGHT])
        for k in range(n_sums):
            sum_before = left[k]
            left[k] = sum_before + bin_sums[k]
            bin_sums[k] = sum_before

        last_key = min_key + ((b + 1) << shift) - 1
        left_score, right_score = evaluate_split(
            stats, limits, node, left, lane_table[SCAN, lane], lane_table[SIGN, lane], last_key
        )
        if has_wide_bins and count > 1:
            if stats.criterion == SQUARES:  # whose left "score" is the gain
                edge_gain = max(previous_score, left_score)
                bound = edge_gain + within + 2 * math.sqrt(edge_gain * within)
            else:
                bound = previous_score + within + right_score - node.score
            workspace.gain_bounds[first_bin + b] = bound
            workspace.bin_cursors[first_bin + b] = int(count)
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
    end_bin = first_bin + (key_range(lane_table, lane) >> shift) + 1
    cursors = workspace.bin_cursors

    # A counting sort groups those samples by bin. First each count becomes its group's start.
    n_entries = 0
    for b in range(first_bin, end_bin):
        count = cursors[b]
        if count > 0 and _may_reach_best(node, workspace.gain_bounds[b]):
            cursors[b] = n_entries
            n_entries += count
        else:
            cursors[b] = SKIPPED
    if n_entries == 0:
        return
    lane_cursors = cursors[first_bin:]
    for i in range(n_samples):
        key = workspace.keys[i, lane]
        lane_bin = np.uint32((key - min_key) >> shift)
        if lane_cursors[lane_bin] >= 0:
            workspace.entries[lane_cursors[lane_bin]] = make_entry(key, i)
            lane_cursors[lane_bin] += 1

    start = 0
    for b in range(first_bin, end_bin):
        if cursors[b] == SKIPPED:
            continue
        entries = workspace.entries[start : cursors[b]]
        start = cursors[b]
        if _may_reach_best(node, workspace.gain_bounds[b]):  # the best gain may have risen
            sort_entries(entries, workspace.sort_buffer)
            left = workspace.sums[b * node.n_sums : (b + 1) * node.n_sums]
            scan_sorted(
                stats, limits, node, entries, left, lane_table[SCAN, lane], lane_table[SIGN, lane]
            )


@inline
def search_by_histogram(
    stats: NodeStatistics, limits: Limits, node: Node, workspace: SplitWorkspace, n_samples: int
) -> None:
    """Search every lane of a node of any size."""
    lane_table = workspace.lane_table
    n_lanes = _choose_bins(workspace, node.n_sums, n_samples)
    key_ranges = load(lane_table, (MAX_KEY, 0), LANES) - load(lane_table, (MIN_KEY, 0), LANES)
    if node.n_sums == N_BASE_SUMS and not bits(key_ranges > 1):
        _build_two_key_histograms(stats, workspace, n_samples)
    else:
        _build_histograms(stats, workspace, node.n_sums, n_samples, n_lanes)
    # All the edges go first: the higher the best gain, the fewer bins need sorting.
    for lane in range(n_lanes):
        if key_range(lane_table, lane) > 0:
            _scan_bin_edges(stats, limits, node, workspace, lane)
    for lane in range(n_lanes):
        _scan_inside_bins(stats, limits, node, workspace, lane, n_samples)
