"""The exact search for the stump of the highest Gini gain, on features that are sorted and binned.

A stump costs one addition for each value:

1. Build each feature's histogram, which is the weight of each class in each bin.
2. Evaluate the thresholds between bins.
3. Scan the sorted rows of the few bins inside which a threshold might do as well as the best.

With class weights left[k] and fractions p[k] in the whole, and total weights L, R and W,

    gain = Σₖ excess[k]² · W / (L·R)        where excess[k] = left[k] − L·p[k]

A bin's own class weights bound how far each excess can move inside it, and L·R is least at one of
its edges. That bounds the gain for step 3. Ties go to the first feature and the lowest threshold.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.boosting.stump_bins import GROUP_FEATURES, SortedFeatures
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.tree.criteria import clear, gain_of_excess, is_lost_in_rounding
from fastml_kernels.tree.node_statistics import gain_tolerance
from fastml_kernels.tree.structure import LEAF
from fastml_kernels.tree.thread_buffers import empty_per_thread

# A task takes at least so many rows for each cell of its histograms, and so many in all. There
# are no more such blocks of rows than make this many tasks.
MIN_ROWS_PER_CELL, MIN_BLOCK_ROWS, PREFERRED_TASKS = 8, 2**12, 64
# A bin is scanned in stretches of this many rows, each of which gets a bound of its own.
STRETCH_ROWS = 32
# A bound allows for this error in an excess, as a fraction of the total weight. It is not used for
# a bin that has less than the second fraction on one side, where the error of L·R would matter.
EXCESS_ROUNDING, MIN_BOUNDED_FRACTION = 2.0**-36, 2.0**-16
# The rows of a thread's workspace, each with an item for each class.
BEFORE_BIN, BEFORE_STRETCH, IN_STRETCH, N_WORKSPACE_ROWS = range(4)
LEFT, RIGHT = 0, 1

Candidate = tuple[float, int]  # a threshold's gain, and the number of rows below it


class StumpSearch(NamedTuple):
    """What the search for one stump writes."""

    histograms: Floats  # (n_blocks, n_features in whole groups, max_bins · n_classes)
    class_weights: Floats  # (n_classes,): of all the rows
    gains: Floats  # (n_features,): of each feature's best threshold
    n_left: Ints  # (n_features,): the number of rows below it
    workspaces: Floats  # (n_threads, at least N_WORKSPACE_ROWS, n_classes)


def new_stump_search(features: SortedFeatures, n_classes: int, n_threads: int) -> StumpSearch:
    """Return the buffers of a search. The blocks of rows depend only on the shape of the data."""
    n_features, max_bins = features.last_run_starts.shape
    n_padded, n_samples = features.cells.shape
    n_cells = max_bins * n_classes
    max_blocks = n_samples // max(MIN_BLOCK_ROWS, MIN_ROWS_PER_CELL * n_cells)
    n_blocks = max(1, min(max_blocks, PREFERRED_TASKS * GROUP_FEATURES // n_padded))
    return StumpSearch(
        histograms=np.empty((n_blocks, n_padded, n_cells)),
        class_weights=np.empty(n_classes),
        gains=np.empty(n_features),
        n_left=np.empty(n_features, int),
        workspaces=empty_per_thread(n_threads, (N_WORKSPACE_ROWS, n_classes), float),
    )


@inline
def _build_histograms(
    task: int, thread: int, cells: Ints, sample_weight: Floats, histograms: Floats
) -> None:
    """Sum the weights in each cell, for one block of rows and one group of features."""
    n_blocks = len(histograms)
    j = task // n_blocks * GROUP_FEATURES
    block = task % n_blocks
    start = block * len(sample_weight) // n_blocks
    weights = sample_weight[start : (block + 1) * len(sample_weight) // n_blocks]
    group = histograms[block, j : j + GROUP_FEATURES]
    flat = group.reshape(-1)
    clear(flat, len(flat))
    cells_0, cells_1 = cells[j, start:], cells[j + 1, start:]
    cells_2, cells_3 = cells[j + 2, start:], cells[j + 3, start:]
    for i in range(len(weights)):
        # All the loads come first, since a load may have to wait for every store before it.
        weight = weights[i]
        cell_0, cell_1, cell_2, cell_3 = cells_0[i], cells_1[i], cells_2[i], cells_3[i]
        group[0, cell_0] += weight
        group[1, cell_1] += weight
        group[2, cell_2] += weight
        group[3, cell_3] += weight


@inline
def _gini_gain(left: Floats, class_weights: Floats, total: float, majority: int) -> float:
    """Return the gain of a left child with these class weights, or −∞ if a child is too light.

    The excesses sum to 0. The majority's is found so, which keeps a light class's digits.
    """
    left_weight = 0.0
    for k in range(len(class_weights)):
        left_weight += left[k]
    if is_lost_in_rounding(min(left_weight, total - left_weight), total):
        return -np.inf
    left_fraction = left_weight / total
    sum_excess = 0.0
    sum_squares = 0.0
    for k in range(len(class_weights)):
        if k != majority:
            excess = left[k] - left_fraction * class_weights[k]
            sum_excess += excess
            sum_squares += excess * excess
    return gain_of_excess(sum_squares + sum_excess * sum_excess, left_weight, total)


@inline
def _gain_bound(before: Floats, inside: Floats, class_weights: Floats, total: float) -> float:
    """Return a bound on the gain inside a bin, from the class weights before it and inside it."""
    weight_before = 0.0
    weight_inside = 0.0
    for k in range(len(class_weights)):
        weight_before += before[k]
        weight_inside += inside[k]
    weight_after = total - weight_before - weight_inside
    min_product = min(
        weight_before * (weight_inside + weight_after),
        (weight_before + weight_inside) * weight_after,
    )
    if min(weight_before, weight_after) <= MIN_BOUNDED_FRACTION * total:
        return np.inf
    sum_squares = 0.0
    for k in range(len(class_weights)):
        fraction = class_weights[k] / total
        excess = before[k] - weight_before * fraction
        highest = excess + inside[k] * (1 - fraction)  # only this class goes left
        lowest = excess - (weight_inside - inside[k]) * fraction  # only the others do
        sum_squares += (max(highest, -lowest) + EXCESS_ROUNDING * total) ** 2
    return sum_squares * total / min_product


@inline
def _summarise(class_weights: Floats, n_samples: int) -> tuple[float, int, float]:
    """Return the total weight, the majority class, and the difference within which gains tie."""
    majority = 0
    for k in range(len(class_weights)):
        if class_weights[k] > class_weights[majority]:
            majority = k
    minority_weight = 0.0
    for k in range(len(class_weights)):
        if k != majority:
            minority_weight += class_weights[k]
    total = minority_weight + class_weights[majority]
    return total, majority, gain_tolerance(2 * minority_weight, n_samples)


@inline
def _better(best: Candidate, gain: float, n_left: int, tolerance: float) -> Candidate:
    best_gain, _ = best
    return (gain, n_left) if gain > best_gain + tolerance else best


@inline
def _scan_bin(
    j: int,
    b: int,
    features: SortedFeatures,
    sample_weight: Floats,
    class_weights: Floats,
    workspace: Floats,
    summary: tuple[float, int, float],
    min_bound: float,
    best: Candidate,
) -> Candidate:
    """Return `best` or a better threshold inside a bin. Skip stretches of too low a bound."""
    total, majority, tolerance = summary
    left = workspace[BEFORE_STRETCH]
    inside = workspace[IN_STRETCH]
    for k in range(len(class_weights)):
        left[k] = workspace[BEFORE_BIN, k]
    stop = features.last_run_starts[j, b]
    for start in range(features.bin_starts[j, b], stop, STRETCH_ROWS):
        rows = features.rows[j, start : min(start + STRETCH_ROWS, stop)]
        clear(inside, len(class_weights))
        for row in rows:
            inside[features.labels[row]] += sample_weight[row]
        if _gain_bound(left, inside, class_weights, total) < min_bound:
            for k in range(len(class_weights)):
                left[k] += inside[k]
            continue
        for i, row in enumerate(rows):
            left[features.labels[row]] += sample_weight[row]
            if features.ends_run[j, start + i]:
                gain = _gini_gain(left, class_weights, total, majority)
                best = _better(best, gain, start + i + 1, tolerance)
    return best


@subroutine
def _scan_feature(
    j: int,
    thread: int,
    features: SortedFeatures,
    sample_weight: Floats,
    search: StumpSearch,
    min_bound: float,
) -> None:
    """Write feature j's best threshold between bins, or inside those whose bound is that high."""
    class_weights = search.class_weights
    n_classes = len(class_weights)
    summary = _summarise(class_weights, len(sample_weight))
    total, majority, tolerance = summary
    workspace = search.workspaces[thread]
    before = workspace[BEFORE_BIN]
    clear(before, n_classes)
    best: Candidate = (-np.inf, 0)
    for b in range(features.n_bins[j]):
        inside = search.histograms[0, j, b * n_classes :]
        has_thresholds = features.bin_starts[j, b] < features.last_run_starts[j, b]
        may_scan = has_thresholds and min_bound < np.inf
        if may_scan and _gain_bound(before, inside, class_weights, total) >= min_bound:
            best = _scan_bin(
                j, b, features, sample_weight, class_weights, workspace, summary, min_bound, best
            )
        for k in range(n_classes):
            before[k] += inside[k]
        if b + 1 < features.n_bins[j]:
            gain = _gini_gain(before, class_weights, total, majority)
            best = _better(best, gain, features.bin_starts[j, b + 1], tolerance)
    search.gains[j], search.n_left[j] = best


@inline
def _scan_bin_edges(
    j: int, thread: int, features: SortedFeatures, sample_weight: Floats, search: StumpSearch
) -> None:
    """Add feature j's histograms of all the blocks to the first, and scan between its bins."""
    histogram = search.histograms[0, j]
    for block in range(1, len(search.histograms)):
        addend = search.histograms[block, j]
        for cell in range(len(histogram)):
            histogram[cell] += addend[cell]
    _scan_feature(j, thread, features, sample_weight, search, np.inf)


@inline
def find_best_stump(
    team: Team,
    features: SortedFeatures,
    sample_weight: Floats,
    search: StumpSearch,
    children: Floats,
) -> tuple[int, int]:
    """Return the feature of the highest Gini gain, and the number of rows that go left.

    Write the (2, n_classes) class weights of the `children`. If there is no split, the feature is
    `LEAF`, and only `search.class_weights` is written.
    """
    n_features = len(features.rows)
    n_classes = len(search.class_weights)
    histograms = search.histograms
    n_tasks = len(histograms) * len(features.cells) // GROUP_FEATURES
    parallel_for(team, n_tasks, _build_histograms, (features.cells, sample_weight, histograms))
    for k in range(n_classes):
        class_weight = 0.0
        for block in range(len(histograms)):
            for b in range(features.n_bins[0]):
                class_weight += histograms[block, 0, b * n_classes + k]
        search.class_weights[k] = class_weight
    _, _, tolerance = _summarise(search.class_weights, len(sample_weight))
    if tolerance == 0:  # there is one class
        return LEAF, 0

    parallel_for(team, n_features, _scan_bin_edges, (features, sample_weight, search))
    min_bound = -np.inf
    for gain in search.gains:
        min_bound = max(min_bound, gain - 2 * tolerance)
    parallel_for(team, n_features, _scan_feature, (features, sample_weight, search, min_bound))
    best = LEAF
    best_gain = -np.inf
    for j in range(n_features):
        if search.gains[j] > best_gain + tolerance:
            best = j
            best_gain = search.gains[j]
    if best == LEAF:
        return LEAF, 0
    _sum_children(features, best, search.n_left[best], sample_weight, histograms[0, best], children)
    return best, search.n_left[best]


@inline
def _sum_children(
    features: SortedFeatures,
    j: int,
    n_left: int,
    sample_weight: Floats,
    histogram: Floats,
    children: Floats,
) -> None:
    """Write both children's class weights. Neither is a difference, so a light one is accurate."""
    n_classes = children.shape[1]
    clear(children[LEFT], n_classes)
    clear(children[RIGHT], n_classes)
    for b in range(features.n_bins[j]):
        start = features.bin_starts[j, b]
        stop = features.bin_starts[j, b + 1]
        if start < n_left < stop:
            for position in range(start, stop):
                row = features.rows[j, position]
                side = LEFT if position < n_left else RIGHT
                children[side, features.labels[row]] += sample_weight[row]
        else:
            side = LEFT if start < n_left else RIGHT
            for k in range(n_classes):
                children[side, k] += histogram[b * n_classes + k]
