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
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.tree.branch_free import add_if, last_at_most
from fastml_kernels.tree.features import TreeFeatures
from fastml_kernels.tree.node import Node, has_missing_on_left
from fastml_kernels.tree.random_draws import random_threshold
from fastml_kernels.tree.splitter_categories import (
    order_categories,
)

# The keys under a random threshold.
MISSING_LEFT, BELOW, ABOVE, MISSING_RIGHT = range(4)
# In a node of up to this many samples, each looks up its value and compares it with the threshold.
# In a larger one it is quicker to find the threshold's rank by binary search, and compare ranks.
MAX_VALUE_LOOKUPS = 48


class KeyRange(NamedTuple):
    """What is known of one feature's keys in a node, once they are written."""

    lowest: int
    highest: int
    n_categories: int  # those that are present in the node; 0 for a numeric feature


@inline
def key_under_threshold(is_above: bool) -> int:
    """Return `ABOVE` or `BELOW`."""
    return add_if(BELOW, ABOVE - BELOW, is_above)


@inline
def _rank_range(ranks: Ints, missing_rank: int) -> tuple[int, int, int]:
    """Return the lowest rank, the highest, and the highest of a value that is not missing."""
    min_rank = max_rank = ranks[0]
    max_known_rank = 0
    for i in range(len(ranks)):
        min_rank = min(min_rank, ranks[i])
        max_rank = max(max_rank, ranks[i])
        max_known_rank = max(max_known_rank, add_if(0, ranks[i], ranks[i] != missing_rank))
    return min_rank, max_rank, max_known_rank


@subroutine
def missing_left_keys(features: TreeFeatures, feature: int, ranks: Ints, keys: Ints) -> KeyRange:
    """Write the keys of a numeric feature's second scan, in which missing values come first."""
    missing_rank = features.missing_ranks[feature]
    min_rank, _, max_known_rank = _rank_range(ranks, missing_rank)
    for i in range(len(ranks)):
        keys[i] = min_rank - 1 if ranks[i] == missing_rank else ranks[i]
    return KeyRange(lowest=min_rank - 1, highest=max_known_rank, n_categories=0)


@subroutine
def random_threshold_keys(
    features: TreeFeatures, node: Node, feature: int, scan: int, ranks: Ints, keys: Ints
) -> KeyRange:
    """Draw a threshold among `features.rank_values`. Write it to the node, and write its keys."""
    missing_rank = features.missing_ranks[feature]
    min_rank, max_rank, max_known_rank = _rank_range(ranks, missing_rank)
    values = features.rank_values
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
    return KeyRange(lowest=min(BELOW, missing_key), highest=max_key, n_categories=0)


@inline
def category_keys(context: Any, node: Node, scan: int, n_samples: int) -> KeyRange:
    """Order the categories of the workspace's `feature_ranks`, and write its `feature_keys`."""
    categories = context.categories
    workspace = context.workspace
    n_present = order_categories(
        categories, context.stats, context.limits, node, workspace, scan, n_samples
    )
    for i in range(n_samples):
        category = categories.index_of_rank[np.uint32(workspace.feature_ranks[i])]
        workspace.feature_keys[i] = categories.keys[category]
    max_key = 1 if context.limits.random_thresholds else n_present - 1
    return KeyRange(lowest=0, highest=max_key, n_categories=n_present)
