"""The nodes of a histogram tree while it grows, and the rules that limit it.

A node and a histogram bin both sum their rows in two fixed-point integers: `sum_gradients`, and
`hessians_and_count`, which is sum_hessians · 2^count_bits + count. One addition thus updates both
the hessians and the count. The accessors below take them apart.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline

# The value of a limit that is not set. No fit has more rows.
NO_LIMIT = 2**30
NO_PARENT = NO_FEATURE = -1
LEFT, RIGHT = 0, 1

NODE_DTYPE = np.dtype(
    [
        ("sum_gradients", "i8"),
        ("hessians_and_count", "i8"),
        ("left_sum_gradients", "i8"),  # of the left child of the best split so far
        ("left_hessians_and_count", "i8"),
        ("score", "f8"),  # see `splitter`. It is less if a bound holds the node's value back.
        ("gain", "f8"),  # of the best split so far
        ("lower_bound", "f8"),  # on the node's value, from monotonic constraints
        ("upper_bound", "f8"),
        ("middle_value", "f8"),  # the mean of the children's values, which may bound them
        ("parent", "i8"),
        ("depth", "i8"),
        ("left_child", "i8"),  # 0 for a leaf. The right child is the next node.
        ("histogram_slot", "i8"),  # the node's row in the pool of histograms
        ("feature", "i8"),  # of the best split so far
        ("last_left", "i8"),  # the position of the last bin that goes left, in the scan's order
        ("direction", "i8"),  # which of the feature's two scans found the split
        ("missing_go_left", "i8"),
    ],
    align=True,
)


class SplitRules(NamedTuple):
    """The limits on a tree and on its splits."""

    max_leaf_nodes: int
    max_depth: int
    min_samples_leaf: int
    feature_fraction: float  # of the allowed features, drawn at each node
    max_interacting: int  # distinct features on a path from the root
    interaction_groups: Ints  # (n_groups, n_features) of 0 or 1; empty if all may interact
    monotonic_cst: Ints  # 1, −1 or 0 for each feature
    subsample: float = 1.0  # the probability that a row is drawn for a tree
    tree_feature_fraction: float = 1.0  # of all the features, drawn for each tree
    l1_regularization: float = 0.0
    l2_regularization: float = 0.0
    min_split_gain: float = 0.0
    min_child_weight: float = 0.0  # the least sum of hessians in a leaf, as the user sets it
    min_leaf_hessian: float = 0.0  # and as the loss needs it
    min_row_hessian: float = 0.0  # the scale of the lightest row's hessian
    typical_row_hessian: float = 0.0


@inline
def soft_threshold(sum_gradients: float, l1: float) -> float:
    """Return the sum of gradients moved towards zero by the L1 penalty, but not past it."""
    return sum_gradients - min(max(sum_gradients, -l1), l1)


@inline
def unpack_count(hessians_and_count: Any, count_bits: int) -> Any:
    """Return the count of an integer, or of each lane of a vector."""
    return hessians_and_count & ((1 << count_bits) - 1)


@inline
def unpack_hessians(hessians_and_count: Any, count_bits: int) -> Any:
    """Return the sum of hessians of an integer, or of each lane of a vector."""
    return hessians_and_count >> count_bits


@inline
def count_of(node: Any, count_bits: int) -> int:
    """Return the number of rows in a node."""
    return unpack_count(node.hessians_and_count, count_bits)


@inline
def sum_hessians_of(node: Any, count_bits: int) -> int:
    """Return the sum of the hessians of a node's rows."""
    return unpack_hessians(node.hessians_and_count, count_bits)


@inline
def is_left_larger(node: Any, count_bits: int) -> bool:
    """Return whether the node's split sends more than half of its rows left."""
    return 2 * unpack_count(node.left_hessians_and_count, count_bits) > count_of(node, count_bits)


@inline
def max_nodes(rules: SplitRules) -> int:
    """Return the number of nodes of a tree that has all the leaves it may have."""
    return 2 * rules.max_leaf_nodes - 1
