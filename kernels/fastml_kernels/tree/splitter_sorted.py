"""The split search on sorted samples: move them to the left child in order, and score each split.

`scan_sorted` is the textbook's method for one feature. For a small node, `search_by_sorting` sorts
all the lanes at once with a sorting network, and where it can it scans them at once too.
"""

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    Vector,
    bits,
    convert,
    fma,
    highest_bit,
    lanes,
    load,
    store,
    take,
    where,
    zeros,
)
from fastml_kernels.tree.criteria import (
    FIRST_SLOT,
    N_BASE_SUMS,
    WEIGHT,
    NodeStatistics,
    add_sample,
    child_scores,
    clear,
    gain_of_excess,
    is_valid_split,
)
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import Node, is_better_split, set_best_split
from fastml_kernels.tree.packing import entry_key, entry_position, make_entry
from fastml_kernels.tree.sorting import (
    LANES,
    lane_entry_key,
    lane_entry_position,
    make_lane_entry,
    sort_lanes,
)
from fastml_kernels.tree.splitter_vectors import (
    can_compare_vectors,
    keep_better,
    no_splits,
    offer_best,
    split_rule,
)
from fastml_kernels.tree.splitter_workspace import (
    MAX_KEY,
    MIN_KEY,
    SCAN,
    SIGN,
    SplitWorkspace,
    key_range,
)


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
def _add_to_classes(
    left: Floats, means: Floats, slot: Vector, weight: Vector, left_weight: Vector
) -> Vector:
    """Add each lane's sample to its class's slot, and return Σₖ (left[k] − W_left·mean[k])²."""
    width = lanes(weight)
    squared_excess = zeros(left, width)
    slots_ahead = slot - N_BASE_SUMS
    for k in range(N_BASE_SUMS, len(means)):
        class_weight = load(left, k * LANES, width) + where(slots_ahead == 0, weight, 0.0)
        store(left, k * LANES, class_weight)
        excess = fma(left_weight, -means[k], class_weight)
        squared_excess = fma(excess, excess, squared_excess)
        slots_ahead = slots_ahead - 1
    return squared_excess


@inline
def _scan_lanes(
    stats: NodeStatistics,
    limits: Limits,
    node: Node,
    workspace: SplitWorkspace,
    n_samples: int,
    first: int,
) -> None:
    """Do what `scan_sorted` does in a register's width of lanes, for SQUARES with one output.

    The variables of the loop are vectors, with one item for each lane from `first` on.
    """
    entries = workspace.keys
    base_sums = stats.flat_base_sums
    width = lanes(base_sums)
    rule = split_rule(limits, node)
    mean = stats.slot_means[FIRST_SLOT]
    means = stats.slot_means[: node.n_sums]
    min_samples = int(limits.min_samples_leaf)

    left_weight = left_sum = zeros(base_sums, width)
    for k in range(N_BASE_SUMS, len(means)):
        store(workspace.lane_sums, k * LANES, left_sum)
    best = no_splits(left_sum)
    next_key = convert(lane_entry_key(load(entries, (0, first), width)), base_sums)
    for n_left in range(1, n_samples + 1 - min_samples):
        key = next_key
        next_key = convert(lane_entry_key(load(entries, (n_left, first), width)), base_sums)
        position = lane_entry_position(load(entries, (n_left - 1, first), width))
        weight = take(base_sums[WEIGHT:], position * N_BASE_SUMS)
        left_weight = left_weight + weight
        if len(means) == N_BASE_SUMS:
            left_sum = left_sum + take(base_sums[FIRST_SLOT:], position * N_BASE_SUMS)
            excess = fma(left_weight, -mean, left_sum)
            squared_excess = excess * excess
        else:
            slot = convert(take(stats.flat_slots, position), base_sums)
            squared_excess = _add_to_classes(workspace.lane_sums, means, slot, weight, left_weight)
        if n_left >= min_samples:
            gain = gain_of_excess(squared_excess, left_weight, rule.weight)
            best = keep_better(best, rule, gain, key, left_weight, next_key - key)
    offer_best(best, node, workspace, first)


@subroutine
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

    adds_to_one_slot = node.n_sums == N_BASE_SUMS or stats.slots.shape[1] == 1
    if adds_to_one_slot and can_compare_vectors(stats, limits):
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
