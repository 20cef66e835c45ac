"""Exact decision stumps by Gini impurity, for many sets of weights on the same rows.

These are the trees of depth 1 that CART grows, and AdaBoost's default members. Only the weights
change between rounds, so each feature is sorted once, and cut into bins of about equal count. A
stump then costs one addition for each value:

1. Build each feature's histogram, which is the weight of each class in each bin.
2. Evaluate the thresholds between bins.
3. Scan the sorted rows of the few bins inside which a threshold might do as well as the best.

With class weights left[k] and fractions p[k] in the whole, and total weights L, R and W,

    gain = Σₖ excess[k]² · W / (L·R)        where excess[k] = left[k] − L·p[k]

A bin's own class weights bound how far each excess can move inside it, and L·R is least at one of
its edges. That bounds the gain for step 3. Ties go to the first feature and the lowest threshold.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.nodes import LEFT, NO_FEATURE, RIGHT, non_literal
from fastml_kernels.data.thresholds import midpoints
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.threads import parallel_map, thread_count
from fastml_kernels.tree.criteria import MIN_WEIGHT_FRACTION
from fastml_kernels.tree.node_statistics import gain_tolerance
from fastml_kernels.tree.packing import pack_split
from fastml_kernels.tree.ranks import compute_ranks
from fastml_kernels.tree.structure import LEAF, Tree, equalise_ties

# A feature has up to √n_samples bins, but no more than this. More bins leave fewer rows to scan,
# but cost more to evaluate, and their histograms leave the cache.
MAX_BINS = 256
# A feature's histogram has a cell for each bin and class, and a cell's number is a uint16.
MAX_CELLS = 2**16
# With more classes, too few bins are left. With more values, a round would not answer Ctrl-C.
MAX_CLASSES, MAX_VALUES = 2**8, 2**29
# A task adds this many features together, so that a run of equal cells does not hold it up.
GROUP_FEATURES = 4
# A task takes at least so many rows for each cell of its histograms, and so many in all. There
# are no more such blocks of rows than make this many tasks.
MIN_ROWS_PER_CELL, MIN_BLOCK_ROWS, PREFERRED_TASKS = 8, 2**12, 64
# With fewer values than this, a round is too short for threads.
MIN_PARALLEL_VALUES = 2**15
# A sorted row, whether a threshold follows it, and its cell.
BYTES_PER_VALUE = 7
# The work of sorting one value, in the multiply-adds by which `thread_count` sizes a job.
SORTING_COST = 200
# A bin is scanned in stretches of this many rows, each of which gets a bound of its own.
STRETCH_ROWS = 32
# A bound allows for this error in an excess, as a fraction of the total weight. It is not used for
# a bin that has less than the second fraction on one side, where the error of L·R would matter.
EXCESS_ROUNDING, MIN_BOUNDED_FRACTION = 2.0**-36, 2.0**-16
# The rows of a thread's workspace, each with an item for each class.
BEFORE_BIN, BEFORE_STRETCH, IN_STRETCH, N_WORKSPACE_ROWS = range(4)

Candidate = tuple[float, int]  # a threshold's gain, and the number of rows below it


class SortedFeatures(NamedTuple):
    """The rows in the order of each feature. A *position* is an index into such an order."""

    labels: Ints  # (n_samples,)
    rows: Ints  # (n_features, n_samples): the row at each position
    ends_run: Ints  # the same shape: whether a position is followed by a greater value
    cells: Ints  # (n_features in whole groups, n_samples): bin · n_classes + label, by row
    n_bins: Ints  # (n_features,)
    bin_starts: Ints  # (n_features, max_bins + 1): positions
    last_run_starts: Ints  # (n_features, max_bins): where each bin's greatest value starts


class _Search(NamedTuple):
    """What the search for one stump writes."""

    histograms: Floats  # (n_blocks, n_features in whole groups, max_bins · n_classes)
    class_weights: Floats  # (n_classes,): of all the rows
    gains: Floats  # (n_features,): of each feature's best threshold
    n_left: Ints  # (n_features,): the number of rows below it
    workspaces: Floats  # (n_threads, N_WORKSPACE_ROWS, at least n_classes)


@kernel
def _sort_feature(
    features: SortedFeatures, j: int, ranks: Ints, n_classes: int, ends: Ints
) -> None:
    """Sort the rows by feature j with a counting sort of its (n_samples,) ranks, and cut its bins.

    A bin ends with the first run of equal values that fills it. The workspace `ends` has a zero for
    each rank.
    """
    n_samples = len(ranks)
    rows = features.rows[j]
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
    for k in range(len(flat)):
        flat[k] = 0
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
    right_weight = total - left_weight
    if min(left_weight, right_weight) <= MIN_WEIGHT_FRACTION * total:
        return -np.inf
    left_fraction = left_weight / total
    sum_excess = 0.0
    sum_squares = 0.0
    for k in range(len(class_weights)):
        if k != majority:
            excess = left[k] - left_fraction * class_weights[k]
            sum_excess += excess
            sum_squares += excess * excess
    return (sum_squares + sum_excess * sum_excess) / (left_fraction * right_weight)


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
        for k in range(len(class_weights)):
            inside[k] = 0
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
    search: _Search,
    min_bound: float,
) -> None:
    """Write feature j's best threshold between bins, or inside those whose bound is that high."""
    class_weights = search.class_weights
    n_classes = len(class_weights)
    summary = _summarise(class_weights, len(sample_weight))
    total, majority, tolerance = summary
    workspace = search.workspaces[thread]
    before = workspace[BEFORE_BIN]
    for k in range(n_classes):
        before[k] = 0
    best = (-np.inf, non_literal(0))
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
    j: int, thread: int, features: SortedFeatures, sample_weight: Floats, search: _Search
) -> None:
    """Add feature j's histograms of all the blocks to the first, and scan between its bins."""
    histogram = search.histograms[0, j]
    for block in range(1, len(search.histograms)):
        addend = search.histograms[block, j]
        for cell in range(len(histogram)):
            histogram[cell] += addend[cell]
    _scan_feature(j, thread, features, sample_weight, search, np.inf)


@inline
def _scan_inside_bins(
    j: int,
    thread: int,
    features: SortedFeatures,
    sample_weight: Floats,
    search: _Search,
    min_bound: float,
) -> None:
    _scan_feature(j, thread, features, sample_weight, search, min_bound)


@kernel
def find_best_stump(
    team: Team, features: SortedFeatures, sample_weight: Floats, search: _Search, children: Floats
) -> tuple[int, int]:
    """Return the feature of the highest Gini gain, and the number of rows that go left.

    Write the (2, n_classes) class weights of the `children`. If there is no split, the feature is
    `NO_FEATURE`, and only `search.class_weights` is written.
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
        return NO_FEATURE, 0

    parallel_for(team, n_features, _scan_bin_edges, (features, sample_weight, search))
    min_bound = -np.inf
    for gain in search.gains:
        min_bound = max(min_bound, gain - 2 * tolerance)
    parallel_for(team, n_features, _scan_inside_bins, (features, sample_weight, search, min_bound))
    best = NO_FEATURE
    best_gain = -np.inf
    for j in range(n_features):
        if search.gains[j] > best_gain + tolerance:
            best = j
            best_gain = search.gains[j]
    if best == NO_FEATURE:
        return NO_FEATURE, 0
    _sum_children(features, best, search.n_left[best], sample_weight, histograms[0, best], children)
    return best, search.n_left[best]


@inline
def _bin_at(features: SortedFeatures, j: int, position: int) -> int:
    b = 0
    while features.bin_starts[j, b + 1] <= position:
        b += 1
    return b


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
    for k in range(n_classes):
        children[LEFT, k] = 0
        children[RIGHT, k] = 0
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


@inline
def _mark_block(
    block: int,
    thread: int,
    cells: Ints,
    labels: Ints,
    first_right_cell: int,
    predictions: tuple[int, int],
    is_wrong: Ints,
) -> None:
    start = block * MIN_BLOCK_ROWS
    out = is_wrong[start : start + MIN_BLOCK_ROWS]
    cells = cells[start:]
    labels = labels[start:]
    left_class, right_class = np.uint16(predictions[LEFT]), np.uint16(predictions[RIGHT])
    for i in range(len(out)):
        out[i] = labels[i] != (left_class if cells[i] < first_right_cell else right_class)


@kernel
def _mark_errors(
    team: Team,
    features: SortedFeatures,
    j: int,
    n_left: int,
    n_classes: int,
    predictions: tuple[int, int],
    is_wrong: Ints,
) -> None:
    """Write whether each row's label differs from the class that its side of a stump predicts.

    The rows of the bin that holds the threshold are first all taken to go right.
    """
    b = _bin_at(features, j, n_left)
    arguments = (features.cells[j], features.labels, b * n_classes, predictions, is_wrong)
    parallel_for(team, -(-len(is_wrong) // MIN_BLOCK_ROWS), _mark_block, arguments)
    for row in features.rows[j, features.bin_starts[j, b] : n_left]:
        is_wrong[row] = features.labels[row] != predictions[LEFT]


def _gini_impurity(class_weights: list[float]) -> float:
    """Return 1 − Σ p², as Σ p·(1 − p) with no cancellation for the majority class."""
    total = sum(class_weights)
    *others, majority = sorted(class_weights)
    pairs = majority * sum(others) + sum(weight * (total - weight) for weight in others)
    return pairs / total / total


class StumpGrower:
    """Grows stumps on a dense X whose values are all known and numeric."""

    def __init__(self, X: Floats, labels: Ints, n_classes: int, n_jobs: int | None = None) -> None:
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
            n_ranks = compute_ranks(X[:, j].astype(float), ranks)
            _sort_feature(features, j, ranks, n_classes, np.zeros(n_ranks, np.uint32))

        parallel_map(sort_feature, range(n_features), thread_count(n_jobs, SORTING_COST * X.size))

        n_cells = max_bins * n_classes
        max_blocks = n_samples // max(MIN_BLOCK_ROWS, MIN_ROWS_PER_CELL * n_cells)
        n_blocks = max(1, min(max_blocks, PREFERRED_TASKS * GROUP_FEATURES // n_padded))
        self._team = team_of(thread_count(n_jobs) if X.size >= MIN_PARALLEL_VALUES else 1)
        # The padding keeps two threads from writing to one cache line.
        workspace_shape = (self._team.n_threads, N_WORKSPACE_ROWS, n_classes + 16)
        self._search = _Search(
            histograms=np.empty((n_blocks, n_padded, n_cells)),
            class_weights=np.empty(n_classes),
            gains=np.empty(n_features),
            n_left=np.empty(n_features, int),
            workspaces=np.empty(workspace_shape),
        )
        self._X = X
        self._features = features
        self._class_ends = np.array([n_classes])

    def grow(self, sample_weight: Floats) -> tuple[Tree, Ints]:
        """Return the best stump under positive weights, and whether it misclassifies each row."""
        features = self._features
        n_samples = len(sample_weight)
        class_weights = self._search.class_weights
        n_classes = len(class_weights)
        leaves = np.empty((2, n_classes))
        j, n_left = find_best_stump(
            self._team, features, frozen(sample_weight), self._search, leaves
        )
        if j == NO_FEATURE:
            leaves = class_weights[None]
            splits: list[Any] = [LEAF]
            thresholds = np.empty(0)
            sizes = [n_samples]
            nodes = leaves.tolist()
        else:
            splits = [pack_split(j, 2 * n_left > n_samples), LEAF, LEAF]
            nearest = self._X[features.rows[j, n_left - 1 : n_left + 1], j].astype(float)
            thresholds = midpoints(nearest[:1], nearest[1:])
            sizes = [n_left, n_samples - n_left]
            nodes = [class_weights.tolist(), *leaves.tolist()]
        weights = leaves.sum(axis=1)
        tree = Tree(
            packed_splits=np.array(splits, np.int32),
            impurities=np.array([_gini_impurity(node) for node in nodes]),
            thresholds=thresholds,
            categories=np.empty(0, int),
            sizes=np.array(sizes, np.int32),
            weights=weights,
            values=equalise_ties(leaves / weights[:, None], self._class_ends),
            inner_values=np.empty((0, n_classes)),
        )

        predictions = tree.values.argmax(axis=1).tolist()
        if j == NO_FEATURE:
            return tree, features.labels != predictions[0]
        is_wrong = np.empty(n_samples, bool)
        _mark_errors(self._team, features, j, n_left, n_classes, tuple(predictions), is_wrong)
        return tree, is_wrong
