"""The split search of extremely randomised trees on dense data (Geurts, Ernst and Wehenkel, 2006).

Each feature gets one threshold, uniform between its least and greatest values in the node. That
needs no order, so this search reads X itself and nothing is ranked. One pass over the samples finds
the ranges of `LANES` features, and a second sums the left child of each.

A categorical feature gets a random subset. The splits are named by the scans and keys of
`splitter_keys.py`, so the tree is the one that a sparse matrix of the same values gives.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, working
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import convert, fma, full_like, load, store, where, zeros
from fastml_kernels.tree.criteria import (
    COUNT,
    FIRST_SLOT,
    MAX_SCORE,
    N_BASE_SUMS,
    WEIGHT,
    first_used_slot,
    gain_of_excess,
)
from fastml_kernels.tree.features import UNKNOWN, Encoded, all_features
from fastml_kernels.tree.gathering import HIGHEST, LOWEST, gather_lanes
from fastml_kernels.tree.node import Node, has_missing_on_left, search_position_of
from fastml_kernels.tree.partition import partition_by_keys, partition_samples
from fastml_kernels.tree.random_draws import random_threshold
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter_keys import ABOVE, BELOW, MISSING_LEFT, category_keys
from fastml_kernels.tree.splitter_sorted import evaluate_split
from fastml_kernels.tree.splitter_vectors import (
    can_compare_vectors,
    count_margin,
    keep_better,
    no_splits,
    offer_best,
    split_rule,
)
from fastml_kernels.tree.splitter_workspace import (
    FEATURE,
    MAX_KEY,
    MIN_KEY,
    SCAN,
    SIGN,
    has_lane,
    key_range,
    lane_feature,
    with_lane,
)
from fastml_kernels.tree.thread_buffers import empty_per_thread, zeros_per_thread

NO_LANE = -1
# What goes left in each round of a search. Only lanes with missing values go past the first.
VALUES_BELOW, KNOWN_VALUES, MISSING_AND_BELOW, MISSING_VALUES = range(4)


@inline
def search_thresholds_by_sums(
    context: Any, node: Node, values: Floats, thresholds: Floats, n_samples: int
) -> None:
    """Evaluate the split values[i, lane] ≤ thresholds[lane] of each searched lane, as its MIN_KEY.

    The left children of all the lanes are summed at once: sum k of them is one vector.
    """
    stats = context.stats
    lane_table = context.workspace.lane_table
    sums = context.workspace.lane_sums
    n_sums = node.n_sums
    lane_thresholds = load(thresholds, 0, LANES)
    zero = zeros(sums, LANES)
    one = full_like(zero, 1.0)
    for k in range(MAX_SCORE, n_sums):
        store(sums, k * LANES, zero)
    weight = count = slot_sum = zero
    for i in range(n_samples):
        is_left = where(convert(load(values, (i, 0), LANES), sums) <= lane_thresholds, one, zero)
        weight = fma(is_left, stats.base_sums[i, WEIGHT], weight)
        count = count + is_left
        if n_sums == N_BASE_SUMS:
            slot_sum = fma(is_left, stats.base_sums[i, FIRST_SLOT], slot_sum)
        else:
            for output in range(stats.slots.shape[1]):
                start = stats.slots[i, output] * LANES
                store(sums, start, fma(is_left, stats.amounts[i, output], load(sums, start, LANES)))
    store(sums, WEIGHT * LANES, weight)
    store(sums, COUNT * LANES, count)
    store(sums, FIRST_SLOT * LANES, slot_sum)

    if can_compare_vectors(stats, context.limits):
        squared_excess = zero
        for k in range(first_used_slot(n_sums), n_sums):
            excess = fma(weight, -stats.slot_means[k], load(sums, k * LANES, LANES))
            squared_excess = fma(excess, excess, squared_excess)
        rule = split_rule(context.limits, node)
        gain = gain_of_excess(squared_excess, weight, rule.weight)
        is_searched = load(lane_table, (MIN_KEY, 0), LANES) < load(lane_table, (MAX_KEY, 0), LANES)
        margin = where(is_searched, count_margin(context.limits, count, n_samples), 0.0)
        best = keep_better(no_splits(zero), rule, gain, zero, weight, margin)
        offer_best(best, node, context.workspace, 0)
        return
    left = context.workspace.sums[:n_sums]
    for lane in range(LANES):
        if key_range(lane_table, lane) > 0:
            for k in range(n_sums):
                left[k] = sums[np.uint64(k * LANES + lane)]
            scan, sign, key = (
                lane_table[SCAN, lane],
                lane_table[SIGN, lane],
                lane_table[MIN_KEY, lane],
            )
            evaluate_split(stats, context.limits, node, left, scan, sign, key)


@inline
def _draw_subset(context: Any, node: Node, feature: int, scan: int, codes: Floats) -> int:
    """Draw a subset of a feature's categories, and return how many are present.

    The samples' ranks and keys go to the workspace. Those of the subset have the key 0.
    """
    missing_rank = context.features.missing_ranks[feature]
    for i in range(len(codes)):
        context.workspace.feature_ranks[i] = int(codes[i]) + 1 if codes[i] >= 0 else missing_rank
    return category_keys(context, node, scan, len(codes)).n_categories


@inline
def _any_missing(values: Floats) -> bool:
    n_missing = 0
    for i in range(len(values)):
        n_missing += values[i] != values[i]
    return n_missing > 0


@inline
def _send_missing_left(values: Floats) -> None:
    """Replace each missing value by −∞, which X never holds."""
    for i in range(len(values)):
        values[i] = values[i] if values[i] == values[i] else -np.inf


@inline
def _set_lane_key(lane_table: Ints, lane: int, key: int) -> None:
    """Mark a lane as searched, with this key on the left of its split."""
    lane_table[MIN_KEY, lane] = key
    lane_table[MAX_KEY, lane] = key + 1


@inline
def _begin_round(
    source: "DenseValues", lane_table: Ints, lanes_with_missing: int, left_side: int, n_samples: int
) -> None:
    """Set the lanes that have missing values to their next split, and leave the others idle."""
    thresholds = source.thresholds
    for lane in range(LANES):
        if not has_lane(lanes_with_missing, lane):
            lane_table[MAX_KEY, lane] = lane_table[MIN_KEY, lane]
        elif left_side == KNOWN_VALUES:
            thresholds[LANES + lane] = thresholds[lane]
            thresholds[lane] = np.inf
            _set_lane_key(lane_table, lane, ABOVE)
        elif left_side == MISSING_AND_BELOW:
            _send_missing_left(source.values[:n_samples, lane])
            lane_table[SCAN, lane] += 1
            thresholds[lane] = thresholds[LANES + lane]
            _set_lane_key(lane_table, lane, BELOW)
        else:
            thresholds[lane] = -np.inf
            _set_lane_key(lane_table, lane, MISSING_LEFT)


@strategy
class DenseValues(NamedTuple):
    """A dense matrix that is searched at random thresholds. Its methods are `DenseRanks`' too."""

    X: Floats
    # A thread's buffers:
    values: Floats  # (n_samples, LANES)
    ranges: Floats  # (2, LANES)
    thresholds: Floats  # (2·LANES,): those of the current round, and then those that were drawn
    best_lane: Ints  # (1,): the lane of `values` that holds the best split's feature, or `NO_LANE`

    def with_buffers(self, n_threads: int) -> "DenseValues":
        return DenseValues(
            X=self.X,
            values=empty_per_thread(n_threads, (len(self.X), LANES), self.X.dtype),
            ranges=empty_per_thread(n_threads, (2, LANES), self.X.dtype),
            thresholds=zeros_per_thread(n_threads, 2 * LANES, float),
            best_lane=zeros_per_thread(n_threads, 1, int),
        )

    def for_thread(self, thread: int) -> "DenseValues":
        return DenseValues(
            X=self.X,
            values=self.values[thread],
            ranges=self.ranges[thread],
            thresholds=self.thresholds[thread],
            best_lane=self.best_lane[thread],
        )

    def begin_node(self, samples: Ints, max_features: int) -> None:
        self.best_lane[0] = NO_LANE

    def search_without_lane(
        self, context: Any, node: Node, feature: int, scan: int, sign: int
    ) -> int:
        return UNKNOWN

    def search_features(
        self, context: Any, node: Node, samples: Ints, n_lanes: int, max_searched: int
    ) -> int:
        features = context.features
        lane_table = context.workspace.lane_table
        n_samples = len(samples)
        gather_lanes(
            self.X, samples, lane_table[FEATURE], n_lanes, self.values, self.ranges, np.inf
        )
        self.best_lane[0] = NO_LANE

        n_searched = lanes_with_missing = 0
        for lane in range(LANES):
            lane_table[MIN_KEY, lane] = lane_table[MAX_KEY, lane] = 0
        for lane in range(n_lanes):
            if n_searched >= max_searched:
                break
            feature = lane_feature(lane_table, lane)
            scan = lane_table[SCAN, lane]
            values = self.values[:n_samples, lane]
            lowest = np.float64(self.ranges[LOWEST, lane])
            highest = np.float64(self.ranges[HIGHEST, lane])
            if features.n_categories[feature] > 0:
                if _draw_subset(context, node, feature, scan, values) < 2:
                    continue
                for i in range(n_samples):
                    values[i] = context.workspace.feature_keys[i]
                self.thresholds[lane] = 0
                _set_lane_key(lane_table, lane, 0)
            else:
                has_missing = features.has_missing[feature] and _any_missing(values)
                if lowest < highest:
                    self.thresholds[lane] = random_threshold(node.seed, scan, lowest, highest)
                elif lowest == highest and has_missing:
                    self.thresholds[lane] = np.inf
                else:
                    continue
                if has_missing:
                    lanes_with_missing = with_lane(lanes_with_missing, lane)
                _set_lane_key(lane_table, lane, BELOW)
            n_searched += 1
        if n_searched == 0:
            return 0

        # The last round mirrors the second, so only a monotonic constraint can prefer it.
        last_round = MISSING_VALUES if context.limits.has_monotonic_cst else MISSING_AND_BELOW
        left_side = VALUES_BELOW
        while True:
            context.splitter.search_thresholds(
                context, node, self.values, self.thresholds, n_samples
            )
            lane = search_position_of(node.scan) - search_position_of(lane_table[SCAN, 0])
            is_best_here = 0 <= lane < n_lanes and key_range(lane_table, lane) > 0
            if is_best_here and lane_table[SCAN, lane] == node.scan:
                self.best_lane[0] = lane
                if lane_table[MIN_KEY, lane] == node.threshold_key:
                    node.random_threshold = self.thresholds[lane]
            if not lanes_with_missing or left_side == last_round:
                return n_searched
            left_side += 1
            _begin_round(self, lane_table, lanes_with_missing, left_side, n_samples)

    def partition_node(self, context: Any, node: Node, samples: Ints) -> int:
        features = context.features
        feature = features.chosen[node.feature]
        is_categorical = features.n_categories[feature] > 0
        lane = self.best_lane[0]
        values = self.values[: len(samples), max(0, lane)]
        if lane == NO_LANE or is_categorical or features.has_missing[feature]:
            for i in range(len(samples)):
                values[i] = self.X[samples[i], np.uint32(feature)]
        if is_categorical:
            n_present = _draw_subset(context, node, feature, node.scan, values)
            partition_by_keys(context, node, samples, feature, context.workspace.feature_keys)
            return n_present

        has_missing = features.has_missing[feature] and _any_missing(values)
        if has_missing_on_left(node.scan):
            _send_missing_left(values)
        partition_samples(node, samples, values, node.random_threshold, context.workspace.entries)
        if has_missing:
            node.missing_go_to_left = has_missing_on_left(node.scan)
        node.sample_below = node.sample_above = samples[0]  # the threshold does not need them
        return 0


def encode_values(X: Floats, n_categories: Mapping[int, int]) -> Encoded:
    """Return a dense matrix for a search at random thresholds. See `encode_dense`."""
    X = working(X)
    n_samples, n_features = X.shape
    category_counts = np.zeros(n_features, int)
    category_counts[list(n_categories)] = [max(1, count) for count in n_categories.values()]
    has_missing = np.zeros(n_features, bool)
    if n_categories or np.isnan(X.min()):
        minima = X.min(axis=0)
        has_missing = np.isnan(minima) | ((category_counts > 0) & (minima < 0))
    # A numeric feature has no ranks, so this is only a bound on the number of its values.
    missing_ranks = np.where(category_counts > 0, category_counts, n_samples) + 1
    unallocated = np.empty(0)
    source = DenseValues(
        X=X, values=unallocated, ranges=unallocated, thresholds=unallocated, best_lane=unallocated
    )
    features = all_features(has_missing, missing_ranks, category_counts)
    return Encoded(X=X, source=source, features=features)
