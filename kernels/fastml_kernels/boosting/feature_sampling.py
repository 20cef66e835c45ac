"""Which features a node may split on.

A tree draws its features. Interaction constraints allow some of those in a node, which draws again.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.boosting.nodes import NO_LIMIT, NO_PARENT, SplitRules
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.streams import uniform

# A feature's score bound before the search has computed it, and if the node may not use it.
NOT_YET_SCORED, EXCLUDED = np.inf, -1.0
# The number in a tree's random stream that its draws of features start from. A node's start from
# its index · 2³², which is less.
TREE_STREAM = 2**63 - 2**32


@inline
def draw_tree_features(fraction: float, seed: int, is_in_tree: Ints) -> None:
    """Mark this fraction of the features, rounded but at least one, by selection sampling."""
    n_features = len(is_in_tree)
    n_wanted = max(1, int(n_features * fraction + 0.5))
    for j in range(n_features):
        is_in_tree[j] = uniform(seed, TREE_STREAM + j) * (n_features - j) < n_wanted
        n_wanted -= is_in_tree[j]


@inline
def _mark_allowed_features(
    rules: SplitRules,
    nodes: Any,
    index: int,
    is_in_tree: Ints,
    is_on_path: Ints,
    is_allowed: Floats,
) -> int:
    """Mark the tree's features that may interact with those above a node, and count them."""
    n_features = len(is_on_path)
    for j in range(n_features):
        is_on_path[j] = 0
    n_on_path = 0
    ancestor = nodes[index].parent
    while ancestor != NO_PARENT:
        if not is_on_path[nodes[ancestor].feature]:
            is_on_path[nodes[ancestor].feature] = 1
            n_on_path += 1
        ancestor = nodes[ancestor].parent

    groups = rules.interaction_groups
    may_add_any = n_on_path < rules.max_interacting and not len(groups)
    for j in range(n_features):
        is_allowed[j] = is_on_path[j] or may_add_any
    for group in range(len(groups)):
        n_in_group = 0
        for j in range(n_features):
            n_in_group += is_on_path[j] & groups[group, j]
        if n_in_group == n_on_path:
            for j in range(n_features):
                is_allowed[j] += groups[group, j]

    n_allowed = 0
    for j in range(n_features):
        is_allowed[j] *= is_in_tree[j]
        if is_allowed[j] > 0:
            n_allowed += 1
    return n_allowed


@inline
def draws_every_feature(rules: SplitRules) -> bool:
    """Return whether every node may use all of its tree's features."""
    all_interact = rules.max_interacting == NO_LIMIT and not len(rules.interaction_groups)
    return all_interact and rules.feature_fraction == 1


@inline
def draw_features(
    rules: SplitRules,
    nodes: Any,
    index: int,
    seed: int,
    is_in_tree: Ints,
    is_on_path: Ints,
    score_bounds: Floats,
) -> None:
    """Draw `feature_fraction` of the features that a node may use, by selection sampling.

    `score_bounds[j]` becomes `NOT_YET_SCORED` if feature j is drawn, and `EXCLUDED` if not.
    `is_on_path` is a workspace with an integer for each feature.
    """
    if draws_every_feature(rules):
        for j in range(len(score_bounds)):
            score_bounds[j] = NOT_YET_SCORED if is_in_tree[j] else EXCLUDED
        return
    n_remaining = _mark_allowed_features(rules, nodes, index, is_in_tree, is_on_path, score_bounds)
    n_wanted = math.ceil(n_remaining * rules.feature_fraction)
    for j in range(len(score_bounds)):
        is_allowed = score_bounds[j] > 0
        score_bounds[j] = EXCLUDED
        if not is_allowed:
            continue
        if uniform(seed, (index << 32) + j) * n_remaining < n_wanted:
            score_bounds[j] = NOT_YET_SCORED
            n_wanted -= 1
        n_remaining -= 1
