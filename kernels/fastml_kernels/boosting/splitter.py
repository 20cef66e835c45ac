"""The split search: the best split of a node, from its histogram.

For rows with sum_gradients G and sum_hessians H, the best leaf value is −G/(H + λ), and the *score*
is G²/(H + λ), twice the fall of the loss's second-order expansion (Chen and Guestrin, 2016). Then

    gain = score(left) + score(right) − score(node)

`reference/boosting.py` has the plain scan of every threshold. Here the search has two stages.
`score_features` scores every threshold with SIMD vectors, on any number of threads, and keeps each
feature's highest score. That is an upper bound, since it ignores monotonic constraints.
`find_best_split` then scans only the features whose bounds can win.

A feature is scanned in up to two *directions*. For a numeric one, missing values go right in
direction 0 and left in direction 1. For a categorical one, the left child takes the lowest
categories of their order in direction 0, and the highest in direction 1 (see `categories`).

All sums are in the histogram's fixed point.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.categories import category_at, category_smoothing, sort_categories
from fastml_kernels.boosting.histograms import feature_starts_of, n_bins_of, read_bin
from fastml_kernels.boosting.nodes import (
    SplitRules,
    count_of,
    is_left_larger,
    non_literal,
    sum_hessians_of,
    unpack_count,
    unpack_hessians,
)
from fastml_kernels.data.binning import BYTE_VALUES, Bins
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    convert,
    lane_max,
    lanes,
    load,
    maximum,
    minimum,
    store,
    where,
    zeros,
)

# A split must raise the score by this fraction. A smaller gain may be the rounding of fixed point.
MIN_RELATIVE_GAIN = 2.0**-36
NO_THRESHOLD = -1
# The rows of a thread's scan buffer: a categorical feature's sorted bins, and for each threshold
# the left child's `sum_gradients` and `hessians_and_count`.
CATEGORY_ORDER, LEFT_GRADIENTS, LEFT_HESSIANS_AND_COUNT, N_BUFFER_ROWS = range(4)


class HistogramSplitter(NamedTuple):
    """The layout of a histogram, and the workspace to search two siblings' histograms."""

    feature_starts: Ints  # feature j is `histogram[feature_starts[j] : feature_starts[j + 1]]`
    is_categorical: Ints
    count_bits: int
    is_on_path: Ints  # the workspace of `draw_features`
    score_bounds: Floats  # (2, n_features): for the left and the right sibling
    scan_buffers: Ints  # (n_threads, N_BUFFER_ROWS, n_thresholds)
    scores: Floats  # (n_threads, n_thresholds). It also holds the keys that sort categories.


def new_splitter(bins: Bins, count_bits: int, n_threads: int) -> HistogramSplitter:
    """Return a splitter for histograms of these bins."""
    n_features = len(bins.n_bins)
    n_numeric_bins = bins.n_bins[bins.category_starts < 0].max(initial=0)
    n_thresholds = max(BYTE_VALUES, n_numeric_bins) + 16  # a vector may start at the last bin
    return HistogramSplitter(
        feature_starts=feature_starts_of(bins),
        is_categorical=bins.category_starts >= 0,
        count_bits=count_bits,
        is_on_path=np.empty(n_features, int),
        score_bounds=np.empty((2, n_features)),
        scan_buffers=aligned_empty((n_threads, N_BUFFER_ROWS, n_thresholds), np.int64),
        scores=aligned_empty((n_threads, n_thresholds), np.float64),
    )


@inline
def value_and_score(node: Any, sum_gradients: float, denominator: float) -> tuple[float, float]:
    """Return the best leaf value within the node's bounds, and its score, for G and H + λ."""
    value = min(max(-sum_gradients / denominator, node.lower_bound), node.upper_bound)
    return value, -value * (2 * sum_gradients + denominator * value)


@inline
def _accumulate_numeric(bins: Ints, missing_go_left: int, buffer: Ints) -> int:
    """Write the left child's sums for each threshold of a numeric feature, and count them."""
    missing_bin = n_bins_of(bins) - 1
    sum_gradients = 0
    hessians_and_count = 0
    if missing_go_left:
        sum_gradients, hessians_and_count = read_bin(bins, missing_bin)
    for b in range(missing_bin):
        bin_gradients, bin_hessians_and_count = read_bin(bins, b)
        sum_gradients += bin_gradients
        hessians_and_count += bin_hessians_and_count
        buffer[LEFT_GRADIENTS, b] = sum_gradients
        buffer[LEFT_HESSIANS_AND_COUNT, b] = hessians_and_count
    return missing_bin


@inline
def _accumulate_categories(bins: Ints, n_sorted: int, direction: int, buffer: Ints) -> int:
    """Write the left child's sums for each subset of up to half the categories, and count them."""
    order = buffer[CATEGORY_ORDER]
    n_subsets = (n_sorted + 1) // 2
    sum_gradients = 0
    hessians_and_count = 0
    for k in range(n_subsets):
        b = category_at(order, n_sorted, direction, k)
        bin_gradients, bin_hessians_and_count = read_bin(bins, b)
        sum_gradients += bin_gradients
        hessians_and_count += bin_hessians_and_count
        buffer[LEFT_GRADIENTS, k] = sum_gradients
        buffer[LEFT_HESSIANS_AND_COUNT, k] = hessians_and_count
    return n_subsets


@inline
def _score_thresholds(
    rules: SplitRules,
    count_bits: int,
    node: Any,
    buffer: Ints,
    n_thresholds: int,
    l2: float,
    scores: Floats,
) -> float:
    """Write score(left) + score(right) for each threshold, and return the highest.

    A threshold scores 0 if it leaves a child too few rows, or too small a sum of hessians.
    """
    width = lanes(scores)
    highest = zeros(scores, width)
    node_g = float(node.sum_gradients)
    node_h = float(sum_hessians_of(node, count_bits))
    max_left_count = count_of(node, count_bits) - rules.min_samples_leaf
    # The lanes past the last threshold get no rows, and so score 0.
    store(buffer, (LEFT_HESSIANS_AND_COUNT, n_thresholds), zeros(buffer, width))
    for b in range(0, n_thresholds, width):
        hessians_and_count = load(buffer, (LEFT_HESSIANS_AND_COUNT, b), width)
        left_count = unpack_count(hessians_and_count, count_bits)
        left_g = convert(load(buffer, (LEFT_GRADIENTS, b), width), highest)
        left_h = convert(unpack_hessians(hessians_and_count, count_bits), highest)
        right_g = node_g - left_g
        right_h = node_h - left_h
        # The two fractions are put over one denominator, because division is slow.
        numerator = left_g * left_g * (right_h + l2) + right_g * right_g * (left_h + l2)
        score = numerator / ((left_h + l2) * (right_h + l2))
        has_samples = (left_count >= rules.min_samples_leaf) & (left_count <= max_left_count)
        has_hessians = minimum(left_h, right_h) >= rules.min_leaf_hessian
        score = where(has_samples & has_hessians, score, 0)
        store(scores, b, score)
        highest = maximum(score, highest)
    return lane_max(highest)


@inline
def _best_threshold(
    count_bits: int,
    node: Any,
    buffer: Ints,
    scores: Floats,
    l2: float,
    monotonic_cst: int,
    min_score: float,
) -> int:
    """Return the best threshold that beats the node's split so far, or `NO_THRESHOLD`.

    Thresholds whose `scores` exceed `min_score` are scored again, within the node's bounds and
    under the feature's monotonic constraint. The best one's gain and sums are written to the node.
    """
    score_to_beat = (node.score + node.gain) * (1 + MIN_RELATIVE_GAIN)
    best = NO_THRESHOLD
    for b in range(len(scores)):
        if scores[b] <= max(score_to_beat, min_score):
            continue
        left_gradients = buffer[LEFT_GRADIENTS, b]
        left_hessians_and_count = buffer[LEFT_HESSIANS_AND_COUNT, b]
        right_gradients = node.sum_gradients - left_gradients
        left_hessians = unpack_hessians(left_hessians_and_count, count_bits)
        right_hessians = sum_hessians_of(node, count_bits) - left_hessians
        left_value, left_score = value_and_score(node, float(left_gradients), left_hessians + l2)
        right_value, right_score = value_and_score(
            node, float(right_gradients), right_hessians + l2
        )
        score = left_score + right_score
        if score > score_to_beat and monotonic_cst * (right_value - left_value) >= 0:
            score_to_beat = score * (1 + MIN_RELATIVE_GAIN)
            best = b
            node.gain = score - node.score
            node.left_sum_gradients = left_gradients
            node.left_hessians_and_count = left_hessians_and_count
            node.middle_value = (left_value + right_value) / 2
    return best


@subroutine
def _search_features(
    rules: SplitRules,
    splitter: HistogramSplitter,
    thread: int,
    node: Any,
    histogram: Ints,
    score_bounds: Floats,
    feature_range: tuple[int, int],
    min_score: float,
) -> None:
    """Score each feature of the range whose bound reaches `min_score`, and update that bound.

    If any threshold scores more than `min_score`, the best becomes the node's split.
    """
    count_bits = splitter.count_bits
    buffer = splitter.scan_buffers[thread]
    scores = splitter.scores[thread]
    first_feature, end_feature = feature_range
    for j in range(first_feature, end_feature):
        if score_bounds[j] < max(min_score, node.score + node.gain):
            continue
        score_bounds[j] = 0
        bins = histogram[splitter.feature_starts[j] : splitter.feature_starts[j + 1]]
        is_categorical = splitter.is_categorical[j]
        _, missing_hessians_and_count = read_bin(bins, n_bins_of(bins) - 1)
        has_missing = missing_hessians_and_count > 0
        l2 = rules.l2_regularization
        n_sorted = non_literal(0)
        if is_categorical:
            smoothing = category_smoothing(rules, count_bits, node, bins)
            order = buffer[CATEGORY_ORDER]
            n_sorted = sort_categories(rules, count_bits, smoothing, bins, order, scores)
            l2 += smoothing
        n_directions = 2 if has_missing or is_categorical else 1
        for direction in range(n_directions):
            if is_categorical:
                n_thresholds = _accumulate_categories(bins, n_sorted, direction, buffer)
            else:
                n_thresholds = _accumulate_numeric(bins, direction, buffer)
            highest = _score_thresholds(rules, count_bits, node, buffer, n_thresholds, l2, scores)
            score_bounds[j] = max(score_bounds[j], highest)
            if highest <= min_score:
                continue
            constraint = rules.monotonic_cst[j]
            threshold = _best_threshold(
                count_bits, node, buffer, scores[:n_thresholds], l2, constraint, min_score
            )
            if threshold == NO_THRESHOLD:
                continue
            node.feature = j
            node.last_left = threshold
            node.direction = direction
            if has_missing:
                node.missing_go_left = direction
            else:
                node.missing_go_left = is_left_larger(node, count_bits)


@inline
def score_features(
    rules: SplitRules,
    splitter: HistogramSplitter,
    thread: int,
    node: Any,
    histogram: Ints,
    score_bounds: Floats,
    feature_range: tuple[int, int],
) -> None:
    """Write the score bound of each drawn feature in the range. The node is not changed."""
    _search_features(rules, splitter, thread, node, histogram, score_bounds, feature_range, np.inf)


@inline
def find_best_split(
    rules: SplitRules, splitter: HistogramSplitter, node: Any, histogram: Ints, score_bounds: Floats
) -> None:
    """Write the split of highest gain to a node, after `score_features` has seen every feature.

    Ties go to the first feature and the lowest threshold. If no split gains anything, the node
    keeps `NO_FEATURE`.
    """
    min_score = 0.0
    if node.lower_bound == -np.inf and node.upper_bound == np.inf:
        for j in range(len(score_bounds)):
            if not rules.monotonic_cst[j]:  # with no constraint, the feature attains its bound
                min_score = max(min_score, score_bounds[j] * (1 - MIN_RELATIVE_GAIN))
    zero = non_literal(0)
    all_features = (zero, len(score_bounds))
    _search_features(rules, splitter, zero, node, histogram, score_bounds, all_features, min_score)


@inline
def mark_right_bins(
    rules: SplitRules,
    splitter: HistogramSplitter,
    node: Any,
    histogram: Ints,
    bin_goes_right: Ints,
    left_categories: Ints,
) -> None:
    """Write whether the node's split sends each bin right, and list the categories that go left."""
    starts = splitter.feature_starts
    bins = histogram[starts[node.feature] : starts[node.feature + 1]]
    missing_bin = n_bins_of(bins) - 1
    is_categorical = splitter.is_categorical[node.feature]
    for b in range(missing_bin + 1):
        bin_goes_right[b] = is_categorical or b > node.last_left
    if is_categorical:
        count_bits = splitter.count_bits
        order = splitter.scan_buffers[0, CATEGORY_ORDER]
        smoothing = category_smoothing(rules, count_bits, node, bins)
        n_sorted = sort_categories(rules, count_bits, smoothing, bins, order, splitter.scores[0])
        for k in range(node.last_left + 1):
            left_categories[k] = category_at(order, n_sorted, node.direction, k)
            bin_goes_right[left_categories[k]] = False
        node.missing_go_left = not bin_goes_right[missing_bin]
    bin_goes_right[missing_bin] = not node.missing_go_left
