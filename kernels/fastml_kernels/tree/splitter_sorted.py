"""The split search on sorted samples: move them to the left child in order, and score each split.

`scan_sorted` is the textbook's method for one feature. For a small node, `search_by_sorting` sorts
all the lanes at once with a sorting network, and where it can it scans them at once too.
"""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    fma,
    full_like,
    highest_bit,
    lane_max,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    take,
    where,
    zeros,
)
from fastml_kernels.tree.criteria import (
    FIRST_SLOT,
    MIN_WEIGHT_FRACTION,
    N_BASE_SUMS,
    SQUARES,
    WEIGHT,
    NodeStatistics,
    add_sample,
    child_scores,
    clear,
    is_valid_split,
)
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import (
    BALANCING_DEPTH,
    EQUAL_BALANCE_RATIO,
    Node,
    is_better_split,
    set_best_split,
)
from fastml_kernels.tree.packing import entry_key, entry_position, make_entry
from fastml_kernels.tree.sorting import (
    LANES,
    lane_entry_key,
    lane_entry_position,
    make_lane_entry,
    sort_lanes,
)
from fastml_kernels.tree.splitter_workspace import (
    MAX_KEY,
    MIN_KEY,
    SCAN,
    SIGN,
    SplitWorkspace,
    key_range,
)

# Multiplying by this gives the next float down, which turns a test of ≥ into one of >.
JUST_BELOW_ONE = 1 - 2.0**-53


@inline
def evaluate_split(
    stats: NodeStatistics, limits: Limits, node: Node, left: Floats, scan: int, sign: int, key: int
) -> tuple[float, float]:
    """Score the split at `key` whose left child has these sums, and keep it if it is the best yet.

    Return the `child_scores`.
    """
    left_score, right_score = child_scores(stats, left)
    gain = left_score + right_score - node.score
    is_better = is_better_split(node, gain, left[WEIGHT], scan, key)
    if is_better and is_valid_split(stats, limits, node, left, sign):
        set_best_split(node, gain, left[WEIGHT], scan, key)
    return left_score, right_score


@subroutine
def scan_sorted(
    stats: NodeStatistics,
    limits: Limits,
    node: Node,
    entries: Ints,
    left: Floats,
    scan: int,
    sign: int,
) -> None:
    """Add sorted samples to the sums `left` one by one, and evaluate a split after each key."""
    for i in range(len(entries)):
        key = entry_key(entries[i])
        add_sample(stats, entry_position(entries[i]), left, 0, len(left))
        if i + 1 == len(entries) or entry_key(entries[i + 1]) != key:
            evaluate_split(stats, limits, node, left, scan, sign, key)


@inline
def _scan_lanes(
    stats: NodeStatistics,
    limits: Limits,
    node: Node,
    workspace: SplitWorkspace,
    n_samples: int,
    first: int,
) -> None:
    """Do what `scan_sorted` does in a register's width of lanes, for SQUARES with one slot.

    gain = (left_sum − left_weight·mean)² · weight / (left_weight·right_weight)

    The variables of the loop are vectors, with one item for each lane from `first` on.
    """
    entries = workspace.keys
    base_sums = stats.flat_base_sums
    width = lanes(base_sums)
    weight = stats.total[WEIGHT]
    mean = stats.slot_means[FIRST_SLOT]
    min_samples = int(limits.min_samples_leaf)
    min_weight = max(limits.min_weight_leaf * JUST_BELOW_ONE, MIN_WEIGHT_FRACTION * weight)

    left_weight = left_sum = best_balance = zeros(base_sums, width)
    best_gain = best_key = full_like(left_weight, -np.inf)
    max_balance = full_like(left_weight, np.inf if node.depth >= BALANCING_DEPTH else 0.0)
    tolerance = full_like(left_weight, node.tolerance)
    next_key = convert(lane_entry_key(load(entries, (0, first), width)), base_sums)
    for n_left in range(1, n_samples + 1 - min_samples):
        key = next_key
        next_key = convert(lane_entry_key(load(entries, (n_left, first), width)), base_sums)
        offset = lane_entry_position(load(entries, (n_left - 1, first), width)) * N_BASE_SUMS
        left_weight = left_weight + take(base_sums[WEIGHT:], offset)
        left_sum = left_sum + take(base_sums[FIRST_SLOT:], offset)
        if n_left >= min_samples:
            right_weight = weight - left_weight
            excess = fma(left_weight, -mean, left_sum)
            gain = excess * excess * weight / (left_weight * right_weight)

            # The rule of `is_better_split`: a split of greater balance needs only to tie.
            lighter_weight = minimum(left_weight, right_weight)
            balance = minimum(lighter_weight, max_balance)
            wins_ties = balance * (1 / EQUAL_BALANCE_RATIO) > best_balance
            gain_margin = where(wins_ties, gain + tolerance, gain - tolerance) - best_gain
            # The children must be heavy enough, the keys distinct, and the gain higher. One test
            # of the least of the three margins is quicker than three masks.
            validity_margin = minimum(lighter_weight - min_weight, next_key - key)
            is_better = minimum(validity_margin, gain_margin) > 0
            best_gain = where(is_better, maximum(gain, best_gain), best_gain)
            best_key = where(is_better, key, best_key)
            best_balance = where(is_better, balance, best_balance)

    # The best lane is the first of the greatest balance among those of the greatest gain.
    top_gain = lane_max(best_gain)
    if top_gain == -np.inf or top_gain < node.gain - node.tolerance:
        return
    is_tied = best_gain >= top_gain - node.tolerance
    tied_balance = where(is_tied, best_balance, full_like(left_weight, -1.0))
    top_balance = lane_max(tied_balance)
    lane = lowest_bit(bits(tied_balance * EQUAL_BALANCE_RATIO >= top_balance))
    store(workspace.sums, 0, best_key)  # a vector is indexed through memory
    scan = workspace.lane_table[SCAN, first + lane]
    threshold_key = workspace.lane_table[MIN_KEY, first + lane] + int(workspace.sums[lane])
    # The balance is the weight of one child, and either child's weight will do here.
    if is_better_split(node, top_gain, top_balance, scan, threshold_key):
        set_best_split(node, top_gain, top_balance, scan, threshold_key)


@inline
def search_by_sorting(
    stats: NodeStatistics, limits: Limits, node: Node, workspace: SplitWorkspace, n_samples: int
) -> None:
    """Search every lane of a node of up to `MAX_NETWORK_SIZE` samples.

    This overwrites `workspace.keys` with sorted lane entries, whose keys count from MIN_KEY.
    """
    keys = workspace.keys
    lane_table = workspace.lane_table
    min_keys = load(lane_table, (MIN_KEY, 0), LANES)
    is_searched = min_keys < load(lane_table, (MAX_KEY, 0), LANES)
    for i in range(n_samples):
        relative_keys = where(is_searched, load(keys, (i, 0), LANES) - min_keys, 0)
        store(keys, (i, 0), make_lane_entry(relative_keys, i))
    sort_lanes(workspace.flat_keys, n_samples, workspace.networks)

    if node.n_sums == N_BASE_SUMS and stats.criterion == SQUARES and not limits.has_monotonic_cst:
        last_searched = highest_bit(bits(is_searched))
        for first in range(0, last_searched + 1, lanes(stats.total)):
            _scan_lanes(stats, limits, node, workspace, n_samples, first)
        return
    entries = workspace.entries[:n_samples]
    left = workspace.sums[: node.n_sums]
    for lane in range(LANES):
        if key_range(lane_table, lane) > 0:
            for i in range(n_samples):
                key = lane_entry_key(keys[i, lane]) + lane_table[MIN_KEY, lane]
                entries[i] = make_entry(key, lane_entry_position(keys[i, lane]))
            clear(left, len(left))
            scan_sorted(
                stats, limits, node, entries, left, lane_table[SCAN, lane], lane_table[SIGN, lane]
            )
