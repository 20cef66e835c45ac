"""Dividing a node's samples between its children."""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.tree.node import NO_SAMPLE, Node
from fastml_kernels.tree.packing import entry_position, make_entry


@inline
def partition_samples(
    node: Node, samples: Ints, keys: Any, threshold: Any, right_buffer: Ints
) -> None:
    """Move the samples with `keys[i]` ≤ `threshold` to the front, and keep the order of each side.

    Write to the node where the right child starts, and that missing values follow the larger child.
    The loop has no branch on a sample's side.
    """
    n_samples = len(samples)
    n_left: Any = 0
    upcoming = samples[0], keys[0]
    for i in range(n_samples):
        sample, key = upcoming
        j = np.uint64(min(i + 1, n_samples - 1))
        upcoming = samples[j], keys[j]  # read before the stores, which loads may wait for
        # The sample is written to both children, and the wrong copy is overwritten later.
        samples[np.uint64(n_left)] = sample
        right_buffer[np.uint64(i - n_left)] = sample
        n_left += np.int64(key <= threshold)
    for i in range(n_samples - n_left):
        samples[np.uint64(n_left + i)] = right_buffer[i]
    node.right_start = node.start + n_left
    node.missing_go_to_left = 2 * n_left > n_samples


@inline
def _find_nearest_samples(node: Node, samples: Ints, keys: Ints) -> None:
    """Write to the node the samples whose keys are nearest to its threshold on each side.

    Measured from the first key on the right and taken as unsigned, the keys on the left come after
    all those on the right. So the two samples have the greatest and the least such key.
    """
    first_on_right = node.threshold_key + 1
    lowest = highest = np.uint64(make_entry(keys[0] - first_on_right, samples[0]))
    for i in range(len(samples)):
        entry = np.uint64(make_entry(keys[i] - first_on_right, samples[i]))
        lowest = min(lowest, entry)
        highest = max(highest, entry)
    node.sample_below = entry_position(np.int64(highest))
    node.sample_above = entry_position(np.int64(lowest))


@inline
def partition_by_keys(context: Any, node: Node, samples: Ints, feature: int, keys: Ints) -> None:
    """Partition a node by its `threshold_key`, given the feature's ranks in the workspace.

    Write to the node where missing values go, and the samples that its threshold lies between.
    """
    _find_nearest_samples(node, samples, keys)
    partition_samples(node, samples, keys, node.threshold_key, context.workspace.entries)
    if not context.features.has_missing[feature]:
        return
    ranks = context.workspace.feature_ranks
    missing_rank = context.features.missing_ranks[feature]
    n_missing = n_missing_on_left = 0
    for i in range(len(samples)):
        is_missing = ranks[i] == missing_rank
        n_missing += is_missing
        n_missing_on_left += is_missing & (keys[i] <= node.threshold_key)
    if n_missing > 0:
        node.missing_go_to_left = n_missing_on_left > 0
    if n_missing_on_left == node.right_start - node.start:
        node.sample_below = NO_SAMPLE
    if n_missing - n_missing_on_left == node.end - node.right_start:
        node.sample_above = NO_SAMPLE
