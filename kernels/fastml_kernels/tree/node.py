"""The record of a node while its tree grows, and the rule that chooses between two splits.

A *key* is a small integer that orders a node's samples along one feature: usually the rank of the
sample's value. Every split sends the samples with key ≤ `threshold_key` to the left, whatever the
kind of its feature (see `splitter_keys.py`).

A *scan* tries the thresholds of one feature. A feature that has missing values is scanned twice,
with them on the right and then on the left. Scans are numbered in the order of the search.

Equal gains go to the first scan and its lowest threshold, as in the textbook. Where many splits
tie, that alone would split off one sample at each level, in time n². So from `BALANCING_DEPTH` on,
ties go first to the split of the greatest *balance*: the weight of its lighter child.
"""

from typing import Any, TypeAlias

import numpy as np

from fastml_kernels.runtime.compilation import inline
from fastml_kernels.tree.packing import make_entry

# Shallower nodes break ties as the textbook does, which may cost a pass that halves nothing.
BALANCING_DEPTH = 6
# Balances within this ratio differ only by rounding.
EQUAL_BALANCE_RATIO = 1 + 2.0**-32
NO_SCAN = -1
NO_SAMPLE = -1
# A node remembers which of the first so many features are constant.
N_FEATURE_BITS = 64

Node: TypeAlias = Any  # a record of `NODE`
NODE = np.dtype(
    [
        ("seed", "u8"),  # of all the random numbers of the node and its descendants
        ("constant_features", "i8"),  # a bit for each that it or an ancestor has found constant
        ("weight", "f8"),
        ("weighted_impurity", "f8"),  # weight × impurity, summed over the outputs
        ("tolerance", "f8"),  # gains that differ by less are equal
        ("score", "f8"),  # of the unsplit node: see `criteria.py`
        ("lower_bound", "f8"),  # the range that monotonic constraints allow the node's value
        ("upper_bound", "f8"),
        ("start", "i4"),  # the node's samples are `sample_indices[start:end]`
        ("end", "i4"),
        ("depth", "i4"),
        ("n_sums", "i4"),  # the length of the node's vector of sums, or 0 if the node is pure
        # The best split so far:
        ("gain", "f8"),  # the decrease in weight × impurity
        ("balance", "f8"),
        ("scan", "i4"),
        ("threshold_key", "i4"),
        ("feature", "i4"),  # as an index into the features that this tree may use
        # Written when the split is applied:
        ("left_child", "i4"),  # the right child is the next node; 0 in a leaf
        ("right_start", "i4"),  # where the right child's samples start
        ("missing_go_to_left", "i4"),
        ("sample_below", "i4"),  # the samples on each side of the threshold, or NO_SAMPLE
        ("sample_above", "i4"),
        ("random_threshold", "f8"),
        ("middle_value", "f8"),  # halfway between the children's values, under constraints
    ],
    align=True,
)


@inline
def first_scan(search_position: int) -> int:
    """Return the number of a feature's first scan. Its second is the next number."""
    return 2 * search_position


@inline
def search_position_of(scan: int) -> int:
    """Return how many features are searched before the feature of this scan."""
    return scan >> 1


@inline
def has_missing_on_left(scan: int) -> bool:
    """Return whether this is a feature's second scan, which puts missing values on the left."""
    return scan & 1 == 1


@inline
def mark_constant(node: Node, feature: int) -> None:
    """Remember that a feature is constant in the node, and so in its descendants."""
    if feature < N_FEATURE_BITS:
        node.constant_features |= 1 << feature


@inline
def is_known_constant(node: Node, feature: int) -> bool:
    """Return whether the feature is marked as constant."""
    return feature < N_FEATURE_BITS and (node.constant_features >> feature) & 1 == 1


@inline
def _balance(node: Node, left_weight: float) -> float:
    """Return the weight of a split's lighter child, or 0 at a depth where that breaks no tie."""
    if node.depth < BALANCING_DEPTH:
        return 0.0
    return min(left_weight, node.weight - left_weight)


@inline
def is_better_split(node: Node, gain: float, left_weight: float, scan: int, key: int) -> bool:
    """Return whether a split beats the node's best: by gain, then balance, scan and threshold."""
    if not gain >= node.gain - node.tolerance:  # which also rejects NaN
        return False
    balance = _balance(node, left_weight)
    if gain > node.gain + node.tolerance or balance > node.balance * EQUAL_BALANCE_RATIO:
        return True
    is_earlier = make_entry(scan, key) < make_entry(node.scan, node.threshold_key)
    return is_earlier and balance * EQUAL_BALANCE_RATIO >= node.balance


@inline
def set_best_split(node: Node, gain: float, left_weight: float, scan: int, key: int) -> None:
    """Make a split the node's best. The gain never falls, so a run of ties cannot drift down."""
    node.gain = max(gain, node.gain)
    node.balance = _balance(node, left_weight)
    node.scan = scan
    node.threshold_key = key
