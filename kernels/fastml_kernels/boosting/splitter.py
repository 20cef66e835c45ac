"""The split search: the best split of a node, from its histogram.

Take rows with sum_gradients G and sum_hessians H, and let T be G soft-thresholded by the L1
penalty. Their best leaf value is −T/(H + λ), and their *score* is T²/(H + λ), twice the fall of the
penalised loss's second-order expansion (Chen and Guestrin, 2016). Then

    gain = score(left) + score(right) − score(node)

`reference/boosting.py` has the plain scan of every threshold. Here the search has two stages. First
`search_feature` scores every live threshold with SIMD vectors, on any number of threads, and each
feature's highest score is kept. That is an upper bound, since it ignores monotonic constraints.
`find_best_split` then scans only the features whose bounds can win.

A feature is scanned in up to two *directions*. For a numeric one, missing values go right in
direction 0 and left in direction 1. For a categorical one, the left child takes the lowest
categories of their order in direction 0, and the highest in direction 1 (see `categories`).

All sums are in the tree's fixed point.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.categories import category_at, category_smoothing, sort_categories
from fastml_kernels.boosting.cumulative import (
    LANES,
    FeatureHistogram,
    HistogramPool,
    feature_histogram,
)
from fastml_kernels.boosting.nodes import (
    SplitRules,
    count_of,
    is_left_larger,
    soft_threshold,
    sum_hessians_of,
    unpack_count,
    unpack_hessians,
)
from fastml_kernels.boosting.quantisation import FIXED_POINT_DTYPE
from fastml_kernels.data.binning import BYTE_VALUES, Bins
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    fma,
    lane_max,
    load,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    store,
    where,
    zeros,
)

# A split must raise the score by this fraction. A smaller gain may be the rounding of fixed point.
MIN_RELATIVE_GAIN = 2.0**-36
NO_THRESHOLD = -1
# An integer below 2⁵¹ that is added to this number's bits is added to the number, which is a quick
# way to convert it.
MAGIC, MAGIC_BITS = 1.5 * 2.0**52, 0x4338 << 48
# The rows of a thread's scan buffer: a categorical feature's sorted bins, and for each subset of
# them the left child's `sum_gradients` and `hessians_and_count`. The last is for unbundling.
CATEGORY_ORDER, LEFT_GRADIENTS, LEFT_HESSIANS_AND_COUNT, DIGIT_SUMS, N_BUFFER_ROWS = range(5)


class HistogramSplitter(NamedTuple):
    """What the search knows of the features and of the tree, and its workspace for two siblings."""

    n_bins: Ints
    is_categorical: Ints
    count_bits: int
    fixed_point: Any  # one record of `FIXED_POINT_DTYPE`
    is_in_tree: Ints  # whether the tree has drawn each feature
    is_on_path: Ints  # the workspace of `draw_features`
    score_bounds: Floats  # (2, n_features): for the left and the right sibling
    scan_buffers: Ints  # (n_threads, N_BUFFER_ROWS, 2 · BYTE_VALUES)
    scores: Floats  # (n_threads, n_thresholds). It also holds the keys that sort categories.


def new_splitter(bins: Bins, count_bits: int, n_threads: int) -> HistogramSplitter:
    """Return a splitter for histograms of these bins."""
    n_features = len(bins.n_bins)
    is_categorical = bins.category_starts >= 0
    n_thresholds = bins.n_bins.max(where=~is_categorical, initial=BYTE_VALUES)
    return HistogramSplitter(
        n_bins=frozen(bins.n_bins),
        is_categorical=is_categorical,
        count_bits=count_bits,
        fixed_point=np.zeros(1, FIXED_POINT_DTYPE),
        is_in_tree=np.ones(n_features, int),
        is_on_path=np.empty(n_features, int),
        score_bounds=np.empty((2, n_features)),
        scan_buffers=aligned_empty((n_threads, N_BUFFER_ROWS, 2 * BYTE_VALUES), np.int64),
        scores=aligned_empty((n_threads, round_up(int(n_thresholds), 16)), np.float64),
    )


@inline
def value_and_score(
    node: Any, sum_gradients: float, l1: float, denominator: float
) -> tuple[float, float]:
    """Return the best leaf value within the node's bounds, and its score, for G and H + λ."""
    value = -soft_threshold(sum_gradients, l1) / denominator
    value = min(max(value, node.lower_bound), node.upper_bound)
    return value, -value * (2 * sum_gradients + denominator * value) - 2 * l1 * abs(value)


@inline
def start_search(splitter: HistogramSplitter, node: Any) -> None:
    """Write a node's own score, and the gain that its split has to beat."""
    fixed_point = splitter.fixed_point[0]
    denominator = sum_hessians_of(node, splitter.count_bits) + fixed_point.l2_regularization
    l1 = fixed_point.l1_regularization
    _, node.score = value_and_score(node, float(node.sum_gradients), l1, denominator)
    node.gain = fixed_point.min_split_gain


@inline
def _accumulate_categories(
    histogram: FeatureHistogram, n_sorted: int, direction: int, buffer: Ints
) -> FeatureHistogram:
    """Return the left child's sums for each subset of up to half the categories."""
    order = buffer[CATEGORY_ORDER]
    n_subsets = (n_sorted + 1) // 2
    sum_gradients = 0
    hessians_and_count = 0
    for k in range(n_subsets):
        b = category_at(order, n_sorted, direction, k)
        sum_gradients += histogram.gradients[b]
        hessians_and_count += histogram.hessians_and_count[b]
        buffer[LEFT_GRADIENTS, k] = sum_gradients
        buffer[LEFT_HESSIANS_AND_COUNT, k] = hessians_and_count
    # The lanes past the last subset get no rows, and so score 0.
    store(buffer, (LEFT_HESSIANS_AND_COUNT, n_subsets), zeros(buffer, LANES))
    end = n_subsets + -n_subsets % LANES
    return FeatureHistogram(
        first=0,
        gradients=buffer[LEFT_GRADIENTS, :end],
        hessians_and_count=buffer[LEFT_HESSIANS_AND_COUNT, :end],
        missing_gradients=0,
        missing_hessians_and_count=0,
    )


@inline
def _with_missing(histogram: FeatureHistogram, missing_go_left: int) -> FeatureHistogram:
    """Return the histogram with the sums of those missing values that go left: all or none."""
    return FeatureHistogram(
        histogram.first,
        histogram.gradients,
        histogram.hessians_and_count,
        missing_go_left * histogram.missing_gradients,
        missing_go_left * histogram.missing_hessians_and_count,
    )


@inline
def _split_scores(left_g: Any, left_h: Any, right_g: Any, right_h: Any) -> Any:
    """Return left_g²/left_h + right_g²/right_h, over one denominator since division is slow."""
    return fma(left_g * left_g, right_h, right_g * right_g * left_h) / (left_h * right_h)


@subroutine
def _highest_inner_score(
    left: FeatureHistogram, count_bits: int, node_g: float, node_h: float, l2: float, is_small: bool
) -> float:
    """Return the highest score in all vectors of thresholds but the first and the last.

    They must all be allowed, with no L1 penalty. `is_small` says that gradients sum to under 2⁵¹.
    """
    highest = convert(zeros(left.gradients, LANES), np.float64)
    for b in range(LANES, len(left.gradients) - LANES, LANES):
        packed = load(left.hessians_and_count, b, LANES) + left.missing_hessians_and_count
        # The mask changes nothing, but lets the compiler use AVX2's unsigned shift.
        hessians = unpack_hessians(packed & (2**63 - 1), count_bits)
        left_h = reinterpret(hessians + MAGIC_BITS) - MAGIC
        gradients = load(left.gradients, b, LANES) + left.missing_gradients
        if is_small:
            left_g = reinterpret(gradients + MAGIC_BITS) - MAGIC
        else:
            left_g = convert(gradients, highest)
        score = _split_scores(left_g, left_h + l2, node_g - left_g, node_h - left_h + l2)
        highest = maximum(score, highest)
    return lane_max(highest)


@inline
def _are_inner_allowed(
    min_samples_leaf: int, splitter: HistogramSplitter, node: Any, left: FeatureHistogram
) -> bool:
    """Return whether there are thresholds between the first and the last vector, all allowed."""
    if len(left.gradients) <= 2 * LANES:
        return False
    lowest = left.hessians_and_count[LANES] + left.missing_hessians_and_count
    highest = left.hessians_and_count[len(left.gradients) - LANES - 1]
    least_right = node.hessians_and_count - highest - left.missing_hessians_and_count
    count_bits = splitter.count_bits
    count = min(unpack_count(lowest, count_bits), unpack_count(least_right, count_bits))
    sum_hessians = unpack_hessians(min(lowest, least_right), count_bits)
    return count >= min_samples_leaf and sum_hessians >= splitter.fixed_point[0].min_child_weight


@inline
def _score_thresholds(
    min_samples_leaf: int,
    splitter: HistogramSplitter,
    node: Any,
    left: FeatureHistogram,
    l2: float,
    scores: Floats,
    needs_scores: bool,
) -> float:
    """Write score(left) + score(right) for each threshold, and return the highest.

    A threshold scores 0 if it leaves a child too few rows, or too small a sum of hessians. Unless
    the caller `needs_scores`, most may go unwritten.
    """
    count_bits = splitter.count_bits
    l1 = splitter.fixed_point[0].l1_regularization
    min_child_weight = splitter.fixed_point[0].min_child_weight
    hessian_unit = 1 / (1 << count_bits)
    node_g = float(node.sum_gradients)
    node_h = float(sum_hessians_of(node, count_bits))
    max_left_count = count_of(node, count_bits) - min_samples_leaf
    highest = zeros(scores, LANES)
    step = LANES
    if not needs_scores and not l1 and _are_inner_allowed(min_samples_leaf, splitter, node, left):
        is_small = splitter.fixed_point[0].is_quantised != 0
        highest += _highest_inner_score(left, count_bits, node_g, node_h, l2, is_small)
        step = len(left.gradients) - LANES
    b = 0
    while b < len(left.gradients):
        packed = load(left.hessians_and_count, b, LANES) + left.missing_hessians_and_count
        left_count = unpack_count(packed, count_bits)
        left_h = convert(packed - left_count, highest) * hessian_unit  # AVX2 lacks the shift
        left_g = convert(load(left.gradients, b, LANES) + left.missing_gradients, highest)
        right_g = node_g - left_g
        right_h = node_h - left_h
        has_samples = (left_count >= min_samples_leaf) & (left_count <= max_left_count)
        has_hessians = minimum(left_h, right_h) >= min_child_weight
        if l1:
            left_g = maximum(abs(left_g) - l1, 0)
            right_g = maximum(abs(right_g) - l1, 0)
        score = _split_scores(left_g, left_h + l2, right_g, right_h + l2)
        score = where(has_samples & has_hessians, score, 0)
        store(scores, b, score)
        highest = maximum(score, highest)
        b += step
    return lane_max(highest)


@inline
def _with_margin(score: float) -> float:
    """Return what must be exceeded to beat a score, which a node's bounds can make negative."""
    return score + MIN_RELATIVE_GAIN * abs(score)


@inline
def _best_threshold(
    splitter: HistogramSplitter,
    node: Any,
    left: FeatureHistogram,
    scores: Floats,
    l2: float,
    monotonic_cst: int,
    min_score: float,
) -> int:
    """Return the best threshold that beats the node's split so far, or `NO_THRESHOLD`.

    Thresholds whose `scores` exceed `min_score` are scored again, within the node's bounds and
    under the feature's monotonic constraint. The best one's gain and sums are written to the node.
    """
    count_bits = splitter.count_bits
    l1 = splitter.fixed_point[0].l1_regularization
    score_to_beat = _with_margin(node.score + node.gain)
    best = NO_THRESHOLD
    for start in range(0, len(left.gradients), LANES):
        promising = bits(load(scores, start, LANES) > max(score_to_beat, min_score))
        while promising:
            b = start + lowest_bit(promising)
            promising &= promising - 1
            left_g = left.gradients[b] + left.missing_gradients
            packed = left.hessians_and_count[b] + left.missing_hessians_and_count
            right_g = node.sum_gradients - left_g
            left_h = unpack_hessians(packed, count_bits)
            right_h = sum_hessians_of(node, count_bits) - left_h
            left_value, left_score = value_and_score(node, float(left_g), l1, left_h + l2)
            right_value, right_score = value_and_score(node, float(right_g), l1, right_h + l2)
            score = left_score + right_score
            is_better = min(score, scores[b]) > score_to_beat
            if is_better and monotonic_cst * (right_value - left_value) >= 0:
                score_to_beat = _with_margin(score)
                best = left.first + b
                node.gain = score - node.score
                node.left_sum_gradients = left_g
                node.left_hessians_and_count = packed
                node.middle_value = (left_value + right_value) / 2
    return best


@subroutine
def _order_categories(
    rules: SplitRules,
    splitter: HistogramSplitter,
    thread: int,
    node: Any,
    histogram: FeatureHistogram,
) -> tuple[int, float]:
    """Sort the categories in the thread's buffer, and return their number and their smoothing."""
    count_bits = splitter.count_bits
    smoothing = category_smoothing(splitter.fixed_point[0], count_bits, node, histogram)
    order = splitter.scan_buffers[thread, CATEGORY_ORDER]
    keys = splitter.scores[thread]
    n_sorted = sort_categories(
        rules.min_samples_leaf, count_bits, smoothing, histogram, order, keys
    )
    return n_sorted, smoothing


@inline
def search_feature(
    rules: SplitRules,
    splitter: HistogramSplitter,
    thread: int,
    node: Any,
    feature: int,
    histogram: FeatureHistogram,
    min_score: float,
) -> float:
    """Return the highest score of one feature's splits, if there were no bounds or constraints.

    If any scores more than `min_score` and beats the node's split, the best becomes that split. So
    at a `min_score` of infinity the node is not changed, and need not have had `start_search`.
    """
    scores = splitter.scores[thread]
    is_categorical = splitter.is_categorical[feature]
    has_missing = histogram.missing_hessians_and_count > 0
    l2 = splitter.fixed_point[0].l2_regularization
    n_sorted = 0
    if is_categorical:
        n_sorted, smoothing = _order_categories(rules, splitter, thread, node, histogram)
        l2 += smoothing
    score_bound = 0.0
    for direction in range(2 if has_missing or is_categorical else 1):
        if is_categorical:
            buffer = splitter.scan_buffers[thread]
            left = _accumulate_categories(histogram, n_sorted, direction, buffer)
        else:
            left = _with_missing(histogram, direction)
        highest = _score_thresholds(
            rules.min_samples_leaf, splitter, node, left, l2, scores, min_score < np.inf
        )
        score_bound = max(score_bound, highest)
        if not highest > min_score:
            continue
        constraint = rules.monotonic_cst[feature]
        threshold = _best_threshold(splitter, node, left, scores, l2, constraint, min_score)
        if threshold == NO_THRESHOLD:
            continue
        node.feature = feature
        node.last_left = threshold
        node.direction = direction
        if has_missing:
            node.missing_go_left = direction
        else:
            node.missing_go_left = is_left_larger(node, splitter.count_bits)
    return score_bound


@inline
def find_best_split(
    rules: SplitRules,
    splitter: HistogramSplitter,
    node: Any,
    pool: HistogramPool,
    score_bounds: Floats,
) -> None:
    """Write the split of highest gain to a node, given every feature's score bound.

    Ties go to the first feature and the lowest threshold. If no split gains more than
    `min_split_gain`, the node keeps `NO_FEATURE`.
    """
    start_search(splitter, node)
    min_score = 0.0
    if node.lower_bound == -np.inf and node.upper_bound == np.inf:
        for j in range(len(score_bounds)):
            if not rules.monotonic_cst[j]:  # with no constraint, the feature attains its bound
                min_score = max(min_score, score_bounds[j] * (1 - MIN_RELATIVE_GAIN))
    for j in range(len(score_bounds)):
        if score_bounds[j] > max(min_score, node.score + node.gain):
            histogram = feature_histogram(pool, node.histogram_slot, j)
            search_feature(rules, splitter, 0, node, j, histogram, min_score)


@inline
def list_left_categories(
    rules: SplitRules, splitter: HistogramSplitter, node: Any, pool: HistogramPool, out: Ints
) -> None:
    """Write the `node.last_left` + 1 bins that a categorical split sends left."""
    histogram = feature_histogram(pool, node.histogram_slot, node.feature)
    n_sorted, _ = _order_categories(rules, splitter, 0, node, histogram)
    order = splitter.scan_buffers[0, CATEGORY_ORDER]
    node.missing_go_left = False
    for k in range(node.last_left + 1):
        out[k] = category_at(order, n_sorted, node.direction, k)
        if out[k] == splitter.n_bins[node.feature]:
            node.missing_go_left = True
