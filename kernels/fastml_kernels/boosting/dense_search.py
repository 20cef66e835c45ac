"""Scoring the features of the newest nodes, from the column histogram of the smaller one.

Each column is taken through every stage while it is in cache: the threads' sums are added up, its
features are unbundled, the siblings' cumulative sums are written, and their thresholds are scored.
"""

from typing import Any

import numpy as np

from fastml_kernels.boosting.columns import Columns, feature_span, sums_span
from fastml_kernels.boosting.cumulative import (
    END,
    FIRST,
    feature_histogram,
    move_sums,
    narrow_live_range,
    set_live_range,
    subtract_histogram,
    take_highest_digit,
    write_categories,
    write_cumulative,
)
from fastml_kernels.boosting.feature_sampling import EXCLUDED
from fastml_kernels.boosting.leafwise_steps import N_NODES, LeafwiseTree
from fastml_kernels.boosting.nodes import LEFT, RIGHT, SplitRules
from fastml_kernels.boosting.requests import HISTOGRAM_SIDE, LEFT_CHILD, NODE, START_ROOT
from fastml_kernels.boosting.splitter import DIGIT_SUMS, HistogramSplitter, search_feature
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, subroutine


@inline
def _sum_root(root: Any, column_sums: Ints) -> None:
    """Write the root's sums, which are those of any column. So all threads write the same."""
    sum_gradients = 0
    hessians_and_count = 0
    for value in range(len(column_sums) // 2):
        sum_gradients += column_sums[2 * value]
        hessians_and_count += column_sums[2 * value + 1]
    root.sum_gradients = sum_gradients
    root.hessians_and_count = hessians_and_count


@inline
def _score_feature(
    rules: SplitRules,
    splitter: HistogramSplitter,
    tree: LeafwiseTree,
    thread: int,
    feature: int,
    pairs: Ints,
) -> None:
    """Complete the newest nodes' histograms of one feature, and write its score bounds.

    `pairs` has the two sums of each of the feature's bins, in the smaller child or the root.
    """
    pool = tree.pool
    left_child = tree.request[LEFT_CHILD]
    side = tree.request[HISTOGRAM_SIDE]
    is_root = tree.request[NODE] == START_ROOT
    is_categorical = splitter.is_categorical[feature]
    smaller = tree.nodes[left_child + side].histogram_slot
    larger = smaller if is_root else tree.nodes[left_child + 1 - side].histogram_slot
    first = 0
    end = pool.bin_starts[feature + 1] - pool.bin_starts[feature] if len(pairs) > 2 else 0
    if not is_root:  # the larger child has inherited its parent's histogram
        first = pool.summaries[larger, feature, FIRST]
        end = pool.summaries[larger, feature, END]
    set_live_range(pool, smaller, feature, first, end)
    if first == end:
        splitter.score_bounds[LEFT, feature] = EXCLUDED
        splitter.score_bounds[RIGHT, feature] = EXCLUDED
        return
    if is_categorical:
        write_categories(pairs, pool, smaller, feature)
    else:
        write_cumulative(pairs, splitter.n_bins[feature], pool, smaller, feature)
    if not is_root:
        subtract_histogram(pool, larger, smaller, feature)
    min_child_weight = splitter.fixed_point[0].min_child_weight
    for index in range(left_child, tree.counters[N_NODES]):
        if splitter.score_bounds[index - left_child, feature] == EXCLUDED:
            continue
        node = tree.nodes[index]
        if not is_categorical:
            narrow_live_range(
                pool, node, feature, splitter.count_bits, rules.min_samples_leaf, min_child_weight
            )
        histogram = feature_histogram(pool, node.histogram_slot, feature)
        bound = search_feature(rules, splitter, thread, node, feature, histogram, np.inf)
        splitter.score_bounds[index - left_child, feature] = bound


@subroutine
def score_children(
    rules: SplitRules,
    columns: Columns,
    splitter: HistogramSplitter,
    tree: LeafwiseTree,
    column_histograms: Ints,
    n_sources: int,
    thread: int,
    positions: tuple[int, int],
) -> None:
    """Score the newest nodes' features in a range of the drawn columns.

    The requested histogram is the sum of the thread's own column histogram and the first
    `n_sources`. These columns of them are cleared.
    """
    own = thread % len(column_histograms)
    drawn = tree.drawn_columns
    first, end = positions
    for position in range(first, end):
        span = sums_span(columns, drawn, position)
        sums = column_histograms[own][span]
        for source in range(n_sources):
            if source != own:
                move_sums(column_histograms[source][span], sums)
        if tree.request[NODE] == START_ROOT and position == first:
            _sum_root(tree.nodes[0], sums)
        for j in columns.features[feature_span(columns, drawn[position])]:
            radix = columns.radices[j]
            pairs = sums[: 2 * radix]
            if columns.multipliers[j] > 1:
                pairs = splitter.scan_buffers[thread, DIGIT_SUMS, : 2 * radix]
                take_highest_digit(sums, columns.multipliers[j], radix, pairs)
            if splitter.is_in_tree[j]:
                _score_feature(rules, splitter, tree, thread, j, pairs)
        for k in range(len(sums)):
            sums[k] = 0
