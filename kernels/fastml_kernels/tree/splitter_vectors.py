"""Scoring and comparing splits as SIMD vectors, with one split of each lane's feature at a time.

These are `evaluate_split` and `is_better_split` with no branch, for the criterion SQUARES with no
monotonic constraint. A scan keeps the best split of each lane, and ends with `offer_best`.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import (
    Vector,
    bits,
    full_like,
    lane_max,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
)
from fastml_kernels.tree.criteria import MIN_WEIGHT_FRACTION, SQUARES, NodeStatistics
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import (
    BALANCING_DEPTH,
    EQUAL_BALANCE_RATIO,
    Node,
    is_better_split,
    set_best_split,
)
from fastml_kernels.tree.splitter_workspace import MIN_KEY, SCAN, SplitWorkspace

# Multiplying by this gives the next float down, which turns a test of ≥ into one of >.
JUST_BELOW_ONE = 1 - 2.0**-53


class SplitRule(NamedTuple):
    """What decides between a node's splits, in a form that stays in registers."""

    weight: float  # of the node
    min_weight: float  # each child must have more
    tolerance: float
    max_balance: float  # 0 at a depth where balance breaks no tie


class LaneSplits(NamedTuple):
    """The best split so far of each lane."""

    gain: Vector
    key: Vector  # counted from the lane's MIN_KEY
    balance: Vector


@inline
def can_compare_vectors(stats: NodeStatistics, limits: Limits) -> bool:
    """Return whether this module can choose a tree's splits."""
    return stats.criterion == SQUARES and not limits.has_monotonic_cst


@inline
def split_rule(limits: Limits, node: Node) -> SplitRule:
    """Return the rule of a node that has been summarised."""
    return SplitRule(
        weight=node.weight,
        min_weight=max(limits.min_weight_leaf * JUST_BELOW_ONE, MIN_WEIGHT_FRACTION * node.weight),
        tolerance=node.tolerance,
        max_balance=np.inf if node.depth >= BALANCING_DEPTH else 0.0,
    )


@inline
def no_splits(zero: Vector) -> LaneSplits:
    """Return the splits that any valid one beats, given a vector of zeros."""
    return LaneSplits(gain=full_like(zero, -np.inf), key=zero, balance=zero)


@inline
def count_margin(limits: Limits, left_count: Vector, n_samples: int) -> Vector:
    """Return a number that is positive in the lanes whose children meet `min_samples_leaf`."""
    return minimum(left_count, n_samples - left_count) - (limits.min_samples_leaf - 1)


@inline
def keep_better(
    best: LaneSplits,
    rule: SplitRule,
    gain: Vector,
    key: Vector,
    left_weight: Vector,
    margin: Vector,
) -> LaneSplits:
    """Return the better split in each lane. A new one is valid only if its `margin` is positive."""
    lighter_weight = minimum(left_weight, rule.weight - left_weight)
    balance = minimum(lighter_weight, rule.max_balance)
    wins_ties = balance * (1 / EQUAL_BALANCE_RATIO) > best.balance
    gain_margin = where(wins_ties, gain + rule.tolerance, gain - rule.tolerance) - best.gain
    # One test of the least of three margins is quicker than three masks.
    is_better = minimum(minimum(lighter_weight - rule.min_weight, margin), gain_margin) > 0
    return LaneSplits(
        gain=where(is_better, maximum(gain, best.gain), best.gain),
        key=where(is_better, key, best.key),
        balance=where(is_better, balance, best.balance),
    )


@inline
def offer_best(best: LaneSplits, node: Node, workspace: SplitWorkspace, first_lane: int) -> None:
    """Give the node the best split of the lanes from `first_lane` on, if it beats the node's own.

    That is the first of the greatest balance among those of the greatest gain.
    """
    top_gain = lane_max(best.gain)
    if top_gain == -np.inf or top_gain < node.gain - node.tolerance:
        return
    is_tied = best.gain >= top_gain - node.tolerance
    tied_balance = where(is_tied, best.balance, -1.0)
    top_balance = lane_max(tied_balance)
    offset = lowest_bit(bits(tied_balance * EQUAL_BALANCE_RATIO >= top_balance))
    store(workspace.lane_sums, 0, best.key)  # a vector is indexed through memory
    scan = workspace.lane_table[SCAN, first_lane + offset]
    key = workspace.lane_table[MIN_KEY, first_lane + offset] + int(workspace.lane_sums[offset])
    # The balance is the weight of one child, and either child's weight will do here.
    if is_better_split(node, top_gain, top_balance, scan, key):
        set_best_split(node, top_gain, top_balance, scan, key)
