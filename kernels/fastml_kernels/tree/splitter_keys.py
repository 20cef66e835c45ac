"""The keys that turn every kind of split into "key ≤ threshold_key goes left".

- A numeric feature's keys are its ranks. Missing values have the highest rank, and so go right.
  The feature's second scan gives them the lowest key instead.
- A random threshold leaves only the keys `BELOW` and `ABOVE`, and one for missing values.
- A categorical feature's keys are the places of its categories in an order that is chosen at each
  node: see `splitter_categories.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, strategy, subroutine
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    full_like,
    lane_numbers,
    load,
    store,
    take,
    where,
)
from fastml_kernels.tree.branch_free import add_if, last_at_most
from fastml_kernels.tree.node import Node, has_missing_on_left
from fastml_kernels.tree.random_draws import random_threshold
from fastml_kernels.tree.ranks import TreeFeatures
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter_categories import NodeCategories, order_categories
from fastml_kernels.tree.splitter_workspace import (
    FEATURE,
    MAX_KEY,
    MIN_KEY,
    SCAN,
    SplitWorkspace,
    has_lane,
)

# The keys under a random threshold.
MISSING_LEFT, BELOW, ABOVE, MISSING_RIGHT = range(4)
# In a node of up to this many samples, each looks up its value and compares it with the threshold.
# In a larger one it is quicker to find the threshold's rank by binary search, and compare ranks.
MAX_VALUE_LOOKUPS = 48


@inline
def key_under_threshold(is_above: bool) -> int:
    """Return `ABOVE` or `BELOW`."""
    return add_if(BELOW, ABOVE - BELOW, is_above)


@inline
def _lane_mask(lane_set: int, like: Any) -> Any:
    """Return an integer vector that has all its bits set in the lanes of the set, and else 0."""
    return -((full_like(like, lane_set) >> lane_numbers(like)) & 1)


@inline
def _blend(mask: Any, chosen: Any, others: Any) -> Any:
    """Return `chosen` in the lanes of a `_lane_mask`, and `others` in the rest."""
    return others + ((chosen - others) & mask)


@inline
def apply_random_thresholds(
    features: TreeFeatures, node: Node, workspace: SplitWorkspace, n_samples: int, lane_set: int
) -> None:
    """Draw a threshold for each lane of the set, and turn its ranks into `BELOW` or `ABOVE`.

    These lanes hold numeric features that have no missing value in the node.
    """
    lanes = workspace.lanes
    values = features.rank_values
    # Two buffers that are free before the search gather the lanes' scalars into vectors.
    lane_thresholds = workspace.sums
    lane_starts = workspace.bin_cursors
    for lane in range(LANES):
        lane_starts[lane] = 0
        if has_lane(lane_set, lane):
            start = features.value_starts[lanes[FEATURE, lane]]
            min_value = values[start + lanes[MIN_KEY, lane]]
            max_value = values[start + lanes[MAX_KEY, lane]]
            scan = lanes[SCAN, lane]
            lane_starts[lane] = start
            lane_thresholds[lane] = random_threshold(node.seed, scan, min_value, max_value)
    starts = load(lane_starts, 0, LANES)
    thresholds = load(lane_thresholds, 0, LANES)
    min_ranks = load(lanes, (MIN_KEY, 0), LANES)
    max_ranks = load(lanes, (MAX_KEY, 0), LANES)
    mask = _lane_mask(lane_set, min_ranks)  # the other lanes look up rank 0, and keep their keys

    compares_ranks = n_samples > MAX_VALUE_LOOKUPS
    threshold_ranks = min_ranks & mask
    sizes = (max_ranks - min_ranks) & mask
    while compares_ranks and bits(sizes > 1):  # `last_at_most`, in all the lanes at once
        middles = threshold_ranks + (sizes >> 1)
        sizes = sizes - (sizes >> 1)
        middle_values = take(values, starts + convert(middles, starts))
        threshold_ranks = where(middle_values <= thresholds, middles, threshold_ranks)

    below = full_like(min_ranks, BELOW)
    for i in range(n_samples):
        ranks = load(workspace.keys, (i, 0), LANES)
        if compares_ranks:
            keys = where(ranks > threshold_ranks, ABOVE, below)
        else:
            sample_values = take(values, starts + convert(ranks & mask, starts))
            keys = where(sample_values > thresholds, ABOVE, below)
        store(workspace.keys, (i, 0), _blend(mask, keys, ranks))
    store(lanes, (MIN_KEY, 0), _blend(mask, below, min_ranks))
    store(lanes, (MAX_KEY, 0), _blend(mask, full_like(below, ABOVE), max_ranks))


@subroutine
def _numeric_keys(
    features: TreeFeatures,
    is_random: bool,
    node: Node,
    feature: int,
    scan: int,
    ranks: Ints,
    keys: Ints,
) -> tuple[int, int]:
    """Write a numeric feature's keys, and return the lowest and the highest.

    They are for a random threshold, which is written to the node, or else for the second scan.
    """
    missing_rank = features.missing_ranks[feature]
    min_rank = max_rank = ranks[0]
    max_known_rank = 0
    for i in range(len(ranks)):
        min_rank = min(min_rank, ranks[i])
        max_rank = max(max_rank, ranks[i])
        max_known_rank = max(max_known_rank, add_if(0, ranks[i], ranks[i] != missing_rank))
    if not is_random:
        for i in range(len(ranks)):
            keys[i] = min_rank - 1 if ranks[i] == missing_rank else ranks[i]
        return min_rank - 1, max_known_rank

    values = features.rank_values[features.value_starts[feature] :]
    threshold = random_threshold(node.seed, scan, values[min_rank], values[max_known_rank])
    node.random_threshold = threshold
    n_candidates = max_known_rank - min_rank
    compares_ranks = len(ranks) > MAX_VALUE_LOOKUPS or n_candidates <= 1
    threshold_rank = int(min_rank)
    if compares_ranks:
        threshold_rank = last_at_most(values, threshold_rank, n_candidates, threshold)
    missing_key = MISSING_LEFT if has_missing_on_left(scan) else MISSING_RIGHT
    for i in range(len(ranks)):
        rank = ranks[i]
        is_above = rank > threshold_rank if compares_ranks else values[np.uint32(rank)] > threshold
        keys[i] = missing_key if rank == missing_rank else key_under_threshold(is_above)
    max_key = max(ABOVE, missing_key) if max_rank == missing_rank else ABOVE
    return min(BELOW, missing_key), max_key


@strategy
class NumericKeyEncoder(NamedTuple):
    """Computes keys where no feature is categorical, which spares compiling the code for those."""

    categories: NodeCategories

    def compute_keys(
        self, context: Any, node: Node, feature: int, scan: int, n_samples: int
    ) -> tuple[int, int, int]:
        """Turn the workspace's `feature_ranks` into its `feature_keys`.

        Return the lowest key, the highest key, and the number of categories that are present.
        """
        ranks = context.workspace.feature_ranks[:n_samples]
        keys = context.workspace.feature_keys
        is_random = context.limits.random_thresholds
        min_key, max_key = _numeric_keys(
            context.features, is_random, node, feature, scan, ranks, keys
        )
        return min_key, max_key, 0


@strategy
class MixedKeyEncoder(NamedTuple):
    """Computes keys for numeric and categorical features. See `NumericKeyEncoder`."""

    categories: NodeCategories

    def compute_keys(
        self, context: Any, node: Node, feature: int, scan: int, n_samples: int
    ) -> tuple[int, int, int]:
        categories = self.categories
        if context.features.n_categories[feature] == 0:
            numeric = NumericKeyEncoder(categories)
            return numeric.compute_keys(context, node, feature, scan, n_samples)
        workspace = context.workspace
        n_present = order_categories(
            categories, context.stats, context.limits, node, workspace, scan, n_samples
        )
        for i in range(n_samples):
            category = categories.index_of_rank[np.uint32(workspace.feature_ranks[i])]
            workspace.feature_keys[i] = categories.keys[category]
        max_key = 1 if context.limits.random_thresholds else n_present - 1
        return 0, max_key, n_present
