"""Searching ranked features in the lanes of a vector, and applying the split that is found."""

from typing import Any

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.tree.node import Node, has_missing_on_left, mark_constant
from fastml_kernels.tree.partition import partition_by_keys
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter_workspace import (
    MAX_KEY,
    MIN_KEY,
    SCAN,
    has_lane,
    key_range,
    lane_feature,
    with_lane,
)


@subroutine
def search_ranked_features(
    source: Any, context: Any, node: Node, samples: Ints, n_lanes: int, max_searched: int
) -> int:
    """Search the features of the first `n_lanes` lanes, and return how many were searched.

    Constant features are skipped, and so are any after the first `max_searched` others.
    """
    workspace = context.workspace
    lane_table = workspace.lane_table
    n_samples = len(samples)
    source.gather_ranks(samples, workspace, n_lanes)

    # The ranks are now the keys, except for categories and random thresholds.
    n_searched = lanes_with_missing = 0
    for lane in range(LANES):
        feature = lane_feature(lane_table, lane)
        is_constant = lane < n_lanes and key_range(lane_table, lane) == 0
        if is_constant:
            mark_constant(node, feature)
        if lane >= n_lanes or is_constant or n_searched >= max_searched:
            lane_table[MAX_KEY, lane] = lane_table[MIN_KEY, lane]
            continue
        n_searched += 1
        is_categorical = context.features.n_categories[feature] > 0
        if (
            not is_categorical
            and lane_table[MAX_KEY, lane] == context.features.missing_ranks[feature]
        ):
            lanes_with_missing = with_lane(lanes_with_missing, lane)
        if is_categorical or context.limits.random_thresholds:
            for i in range(n_samples):
                workspace.feature_ranks[i] = workspace.keys[i, lane]
            _write_lane_keys(source, context, node, lane, n_samples)
    if n_searched == 0:
        return 0

    # The first scan has missing values on the right, and the second on the left. They share a loop
    # because `search_lanes` is long, and each call of it is compiled inline.
    while True:
        context.splitter.search_lanes(context, node, n_samples)
        if not lanes_with_missing:
            return n_searched
        for lane in range(LANES):
            if has_lane(lanes_with_missing, lane):
                lane_table[SCAN, lane] += 1
                # The first scan may have overwritten the keys, so the ranks are read again.
                source.gather_feature(
                    lane_feature(lane_table, lane), samples, workspace.feature_ranks
                )
                _write_lane_keys(source, context, node, lane, n_samples)
            else:
                lane_table[MAX_KEY, lane] = lane_table[MIN_KEY, lane]
        lanes_with_missing = 0


@inline
def _write_lane_keys(source: Any, context: Any, node: Node, lane: int, n_samples: int) -> None:
    """Compute a lane's keys from `workspace.feature_ranks`, and write them to the lane."""
    workspace = context.workspace
    lane_table = workspace.lane_table
    feature = lane_feature(lane_table, lane)
    ranks = workspace.feature_ranks[:n_samples]
    found = source.compute_keys(context, node, feature, lane_table[SCAN, lane], ranks)
    lane_table[MIN_KEY, lane] = found.lowest
    lane_table[MAX_KEY, lane] = found.highest
    for i in range(n_samples):
        workspace.keys[i, lane] = workspace.feature_keys[i]


@subroutine
def partition_by_ranks(source: Any, context: Any, node: Node, samples: Ints) -> int:
    """Partition a node's samples by its best split, and return how many categories that has."""
    workspace = context.workspace
    feature = context.features.chosen[node.feature]
    source.gather_feature(feature, samples, workspace.feature_ranks)
    keys = workspace.feature_ranks
    n_present = 0
    is_categorical = context.features.n_categories[feature] > 0
    if is_categorical or context.limits.random_thresholds or has_missing_on_left(node.scan):
        keys = workspace.feature_keys
        ranks = workspace.feature_ranks[: len(samples)]
        n_present = source.compute_keys(context, node, feature, node.scan, ranks).n_categories
    partition_by_keys(context, node, samples, feature, keys)
    return n_present
