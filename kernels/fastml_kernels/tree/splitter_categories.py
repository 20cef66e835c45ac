"""Ordering a categorical feature's categories at a node, so that a subset becomes a threshold.

Missing values count as one more category. For one output or two classes, the best subset is a
prefix of the order by mean (Breiman et al., 1984). For more, a few categories are ordered with the
best of all subsets first. Many are ordered along the first principal component of their means
(Coppersmith, Hong and Hosking, 1999).
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import lowest_bit
from fastml_kernels.tree.criteria import (
    FIRST_SLOT,
    N_BASE_SUMS,
    WEIGHT,
    NodeStatistics,
    add_sample,
    child_scores,
    clear,
    is_valid_split,
)
from fastml_kernels.tree.features import TreeFeatures
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import Node
from fastml_kernels.tree.packing import entry_position, make_entry
from fastml_kernels.tree.random_draws import draw_for_category, draw_for_threshold
from fastml_kernels.tree.sorting import sort_entries
from fastml_kernels.tree.splitter_workspace import SplitWorkspace
from fastml_kernels.tree.thread_buffers import empty_per_thread, zeros_per_thread

# All subsets of up to this many categories are tried: 511 splits.
MAX_ENUMERATED_CATEGORIES = 10
# The order needs only a rough principal component.
N_POWER_ITERATIONS = 4
# Keeps the power iteration from dividing by zero when all the categories have the same mean.
MIN_AXIS_NORM = 2.0**-500
# The values that order the categories are scaled to integers up to this, for the radix sort.
SORT_RESOLUTION = 2**30


class NodeCategories(NamedTuple):
    """The categories of one feature that are present in a node, indexed in order of appearance."""

    index_of_rank: Ints  # never cleared: an item is valid only if `ranks` points back to it
    ranks: Ints
    keys: Ints  # each category's place in the order
    sums: Floats  # their vectors of sums, end to end
    sort_values: Floats  # what they are ordered by


def new_node_categories(
    features: TreeFeatures, n_samples: int, max_sums: int, n_threads: int
) -> NodeCategories:
    """Return each thread's buffers, which can hold the feature with the most categories."""
    max_categories = int(features.n_categories.max())
    n_ranks = max_categories + 2  # ranks count from 1, and missing values have one too
    max_present = min(n_ranks, n_samples)
    require_memory(8 * max_present * max_sums, f"Counting {max_categories:,} categories by class")
    return NodeCategories(
        index_of_rank=zeros_per_thread(n_threads, n_ranks, np.uint32),
        ranks=zeros_per_thread(n_threads, max_present, np.int32),
        keys=zeros_per_thread(n_threads, max_present, np.int32),
        sums=empty_per_thread(n_threads, (max_present * max_sums,), float),
        sort_values=empty_per_thread(n_threads, (max_present,), float),
    )


@inline
def categories_for_thread(categories: NodeCategories, thread: int) -> NodeCategories:
    """Return one thread's part of `new_node_categories`."""
    return NodeCategories(
        index_of_rank=categories.index_of_rank[thread],
        ranks=categories.ranks[thread],
        keys=categories.keys[thread],
        sums=categories.sums[thread],
        sort_values=categories.sort_values[thread],
    )


@inline
def sum_by_category(
    categories: NodeCategories, stats: NodeStatistics, n_sums: int, sample_ranks: Ints
) -> int:
    """Find the categories of a node's samples, write each one's sums, and return their number."""
    index_of_rank = categories.index_of_rank
    n_present = 0
    for i in range(len(sample_ranks)):
        rank = np.uint32(sample_ranks[i])
        if index_of_rank[rank] >= n_present or categories.ranks[index_of_rank[rank]] != rank:
            clear(categories.sums[n_present * n_sums :], n_sums)
            index_of_rank[rank] = n_present
            categories.ranks[n_present] = rank
            n_present += 1
        add_sample(stats, i, categories.sums, index_of_rank[rank] * n_sums, n_sums)
    return n_present


@inline
def _is_in_subset(subset: int, category: int) -> bool:
    """Return whether a subset, which has one bit for each category, holds this one."""
    return (subset >> category) & 1 == 1


@inline
def _best_subset(
    stats: NodeStatistics, limits: Limits, node: Node, category_sums: Floats, left: Floats
) -> int:
    """Try every subset of the categories as the left child, and return the best.

    Subsets come in the order of the Gray code, so each step moves one category. The last category
    stays on the right, since a subset and its complement are the same split.
    """
    n_sums = len(left)
    n_present = len(category_sums) // n_sums
    subset = best_subset = 0
    best_score = -np.inf
    clear(left, n_sums)
    for step in range(1, 1 << (n_present - 1)):
        moved = lowest_bit(step)
        subset ^= 1 << moved
        direction = 1 if _is_in_subset(subset, moved) else -1
        for k in range(n_sums):
            left[k] += category_sums[moved * n_sums + k] * direction
        left_score, right_score = child_scores(stats, left)
        score = left_score + right_score
        if score > best_score + node.tolerance and is_valid_split(stats, limits, node, left, 0):
            best_score = score
            best_subset = subset
    return best_subset


@inline
def _project_on_principal_axis(
    node_means: Floats, category_sums: Floats, axis: Floats, projections: Floats
) -> None:
    """Write each category's coordinate along the first principal component of their means.

    The power iteration starts from the category that adds most to the variance between them.
    """
    n_sums = len(axis)
    n_present = len(projections)
    farthest = 0
    max_variance = -1.0
    for c in range(n_present):
        weight = category_sums[c * n_sums + WEIGHT]
        squared_excess = 0.0
        for k in range(FIRST_SLOT, n_sums):
            squared_excess += (category_sums[c * n_sums + k] - weight * node_means[k]) ** 2
        if squared_excess / weight > max_variance:
            farthest = c
            max_variance = squared_excess / weight
    clear(projections, n_present)
    projections[farthest] = 1

    for _ in range(N_POWER_ITERATIONS):
        # axis = Σ projection·weight·(category's mean − node's mean)
        clear(axis, n_sums)
        norm = MIN_AXIS_NORM
        for k in range(FIRST_SLOT, n_sums):
            for c in range(n_present):
                weight = category_sums[c * n_sums + WEIGHT]
                axis[k] += projections[c] * (category_sums[c * n_sums + k] - weight * node_means[k])
            norm = max(norm, abs(axis[k]))
        # projection = axis · (category's mean − node's mean)
        for c in range(n_present):
            projections[c] = 0
            for k in range(FIRST_SLOT, n_sums):
                mean = category_sums[c * n_sums + k] / category_sums[c * n_sums + WEIGHT]
                projections[c] += axis[k] / norm * (mean - node_means[k])


@subroutine
def order_categories(
    categories: NodeCategories,
    stats: NodeStatistics,
    limits: Limits,
    node: Node,
    workspace: SplitWorkspace,
    scan: int,
    n_samples: int,
) -> int:
    """Write the key of each category in `workspace.feature_ranks`, and return their number.

    With random thresholds, a random subset gets the key 0 and the others get 1.
    """
    n_sums = node.n_sums
    n_present = sum_by_category(categories, stats, n_sums, workspace.feature_ranks[:n_samples])
    sums = categories.sums[: n_present * n_sums]
    sort_values = categories.sort_values[:n_present]
    # Two regression outputs also have two slots, but their `slot_ends` are 0.
    has_two_classes = n_sums == N_BASE_SUMS + 2 and stats.slot_ends[0] == n_sums
    if limits.random_thresholds:
        for c in range(n_present):
            sort_values[c] = draw_for_category(node.seed, scan, categories.ranks[c])
    elif n_sums == N_BASE_SUMS or has_two_classes:
        last_slot = n_sums - 1
        for c in range(n_present):
            sort_values[c] = sums[c * n_sums + last_slot] / sums[c * n_sums + WEIGHT]
    elif n_present <= MAX_ENUMERATED_CATEGORIES:
        subset = _best_subset(stats, limits, node, sums, workspace.sums[:n_sums])
        for c in range(n_present):
            sort_values[c] = 0 if _is_in_subset(subset, c) else 1
    else:
        _project_on_principal_axis(stats.slot_means, sums, workspace.sums[:n_sums], sort_values)

    lowest = highest = sort_values[0]
    for value in sort_values:
        lowest = min(lowest, value)
        highest = max(highest, value)
    entries = workspace.entries[:n_present]
    for c in range(n_present):
        scaled = (sort_values[c] - lowest) / (highest - lowest) if highest > lowest else 0.0
        entries[c] = make_entry(int(scaled * SORT_RESOLUTION), c)
    sort_entries(entries, workspace.sort_buffer)

    last_on_left = int(draw_for_threshold(node.seed, scan) * (n_present - 1))
    for place in range(n_present):
        key = place
        if limits.random_thresholds:
            key = 0 if place <= last_on_left else 1
        categories.keys[entry_position(entries[place])] = key
    return n_present
