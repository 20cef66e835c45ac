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
from fastml_kernels.tree.branch_free import add_if, last_at_most
from fastml_kernels.tree.features import TreeFeatures
from fastml_kernels.tree.node import Node, has_missing_on_left
from fastml_kernels.tree.random_draws import random_threshold
from fastml_kernels.tree.splitter_categories import (
    NodeCategories,
    categories_for_thread,
    order_categories,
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
    return min(BELOW, missing_key), max_key


@strategy
class NumericKeyEncoder(NamedTuple):
    """Computes keys where no feature is categorical, which spares compiling the code for those."""

    categories: NodeCategories

    def for_thread(self, thread: int) -> "NumericKeyEncoder":
        """Return the encoder with one thread's buffers."""
        return NumericKeyEncoder(categories_for_thread(self.categories, thread))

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

    def for_thread(self, thread: int) -> "MixedKeyEncoder":
        return MixedKeyEncoder(categories_for_thread(self.categories, thread))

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
