"""The split search of ID3 and C4.5 (Quinlan, 1986 and 1993; Zhou, 4.2 and 4.4).

    information gain = ρ·(entropy(known) − Σ_branch p·entropy(branch))
    intrinsic value  = −Σ_branch p·log p
    gain ratio       = information gain / intrinsic value

where only the samples whose value of the feature is known are counted, ρ is their fraction of the
node's weight, and p is a branch's fraction of theirs. Entropies here are in nats.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.tree.branch_free import add_if
from fastml_kernels.tree.criteria import (
    COUNT,
    WEIGHT,
    NodeStatistics,
    Targets,
    child_scores,
    clear,
    new_node_statistics,
    statistics_for_thread,
)
from fastml_kernels.tree.features import Encoded
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import NO_SCAN, NODE, Node
from fastml_kernels.tree.node_statistics import PURE, summarise_node
from fastml_kernels.tree.packing import entry_key, entry_position, make_entry
from fastml_kernels.tree.sorting import sort_buffer_length, sort_entries
from fastml_kernels.tree.splitter_categories import (
    NodeCategories,
    categories_for_thread,
    new_node_categories,
    sum_by_category,
)
from fastml_kernels.tree.splitter_sorted import scan_sorted
from fastml_kernels.tree.structure import LEAF

# Fractions that add up to a whole number of samples may fall this short of it by rounding.
COUNT_TOLERANCE = 1e-9
# The columns of `MultiwayWorkspace.scores`, and of `MultiwayWorkspace.neighbours`.
GAIN, INTRINSIC_VALUE = range(2)
SAMPLE_BELOW, SAMPLE_ABOVE = range(2)

MULTIWAY_NODE = np.dtype(
    [
        ("n_samples", "f8"),  # the sum of the samples' fractions
        ("weight", "f8"),
        ("weighted_impurity", "f8"),
        ("parent", "i8"),
        ("branch", "i8"),
        ("depth", "i8"),
        ("start", "i8"),  # where its samples and their fractions are, until it is split
        ("end", "i8"),
        ("feature", "i8"),  # or `LEAF`
        ("sample_below", "i8"),  # the samples nearest to a threshold on each side
        ("sample_above", "i8"),
    ]
)


class SelectionRule(NamedTuple):
    """How a node's feature is chosen. The defaults are ID3's."""

    min_gain: float = 0.0  # in bits
    use_gain_ratio: bool = False
    average_gain_filter: bool = False  # only features of at least the average gain compete


class MultiwayData(NamedTuple):
    """The training set."""

    ranks: Ints  # (n_samples, n_features)
    missing_ranks: Ints
    n_categories: Ints
    targets: Targets
    sample_weight: Floats


class MultiwayWorkspace(NamedTuple):
    """The buffers for searching one node."""

    stats: NodeStatistics
    categories: NodeCategories
    summary: Any  # one record of `NODE`, for the samples that `stats` describes
    effective_weight: Floats  # by sample index: its weight times its fraction in the node
    samples: Ints  # the indices of the node's samples
    fractions: Floats
    known_samples: Ints  # those whose value of one feature is known
    known_fractions: Floats
    known_ranks: Ints
    entries: Ints
    sort_buffer: Ints
    sums: Floats  # one vector of sums
    scores: Floats  # (n_features, 2): information gain and intrinsic value
    neighbours: Ints  # (n_features, 2): the samples on each side of the best threshold


def new_multiway_workspace(encoded: Encoded, targets: Targets) -> MultiwayWorkspace:
    """Return buffers that are large enough for the root."""
    n_samples, n_features = encoded.X.shape
    categories = new_node_categories(encoded.features, n_samples, targets.max_sums, 1)
    return MultiwayWorkspace(
        stats=statistics_for_thread(new_node_statistics(targets, n_samples, 1), 0),
        categories=categories_for_thread(categories, 0),
        summary=np.zeros(1, NODE),
        effective_weight=np.empty(n_samples),
        samples=np.empty(n_samples, np.uint32),
        fractions=np.empty(n_samples),
        known_samples=np.empty(n_samples, np.uint32),
        known_fractions=np.empty(n_samples),
        known_ranks=np.empty(n_samples, np.int32),
        entries=np.empty(n_samples, int),
        sort_buffer=np.empty(sort_buffer_length(n_samples), int),
        sums=np.empty(targets.max_sums),
        scores=np.empty((n_features, 2)),
        neighbours=np.zeros((n_features, 2), int),
    )


@subroutine
def _summarise_fractions(
    targets: Targets, workspace: MultiwayWorkspace, samples: Ints, fractions: Floats, value: Floats
) -> None:
    """Do what `summarise_node` does, but count each sample by its fraction."""
    stats = workspace.stats
    summarise_node(stats, targets, workspace.effective_weight, samples, workspace.summary[0], value)
    stats.total[COUNT] = 0
    for i in range(len(samples)):
        stats.base_sums[i, COUNT] = fractions[i]
        stats.total[COUNT] += fractions[i]


@inline
def _gather_known(data: MultiwayData, workspace: MultiwayWorkspace, n: int, feature: int) -> int:
    """List those of the node's n samples whose value of a feature is known, and count them."""
    n_known = 0
    for i in range(n):
        sample = workspace.samples[i]
        fraction = workspace.fractions[i]
        rank = data.ranks[sample, feature]
        # Every sample is written, and the next overwrites it if its value is missing.
        workspace.known_samples[n_known] = sample
        workspace.known_fractions[n_known] = fraction
        workspace.known_ranks[n_known] = rank
        n_known = add_if(n_known, 1, rank != data.missing_ranks[feature])
    return n_known


@inline
def _entropy_term(p: float) -> float:
    """Return −p·ln p, which is 0 at 0."""
    return -p * math.log(p) if p > 0 else 0.0


@inline
def _score_categorical(
    workspace: MultiwayWorkspace, limits: Limits, summary: Node, n_known: int
) -> tuple[float, float]:
    """Return weight × information gain, and the intrinsic value, of a branch for each category.

    The gain is −∞ unless at least two branches are large enough to be leaves.
    """
    n_sums = summary.n_sums
    categories = workspace.categories
    ranks = workspace.known_ranks[:n_known]
    gain = -summary.score
    intrinsic_value = 0.0
    n_large_branches = 0
    for c in range(sum_by_category(categories, workspace.stats, n_sums, ranks)):
        branch = categories.sums[c * n_sums : (c + 1) * n_sums]
        branch_score, _ = child_scores(workspace.stats, branch)
        gain += branch_score
        intrinsic_value += _entropy_term(branch[WEIGHT] / summary.weight)
        if branch[COUNT] >= limits.min_samples_leaf and branch[WEIGHT] >= limits.min_weight_leaf:
            n_large_branches += 1
    if n_large_branches < 2:
        gain = -np.inf
    return gain, intrinsic_value


@inline
def _score_numeric(
    workspace: MultiwayWorkspace, limits: Limits, summary: Node, n_known: int, neighbours: Ints
) -> tuple[float, float]:
    """Return the same for the threshold of greatest gain, and write the samples next to it."""
    entries = workspace.entries[:n_known]
    for i in range(n_known):
        entries[i] = make_entry(workspace.known_ranks[i], i)
    sort_entries(entries, workspace.sort_buffer)
    left = workspace.sums[: summary.n_sums]
    clear(left, len(left))
    summary.gain = -np.inf
    summary.scan = NO_SCAN
    scan_sorted(workspace.stats, limits, summary, entries, left, 0, 0)

    left_weight = 0.0
    for i in range(n_known - 1):
        if entry_key(entries[i]) <= summary.threshold_key:
            below = entry_position(entries[i])
            above = entry_position(entries[i + 1])
            left_weight += workspace.stats.base_sums[below, WEIGHT]
            neighbours[SAMPLE_BELOW] = workspace.known_samples[below]
            neighbours[SAMPLE_ABOVE] = workspace.known_samples[above]
    p_left = left_weight / summary.weight
    return summary.gain, _entropy_term(p_left) + _entropy_term(1 - p_left)


@inline
def _select_feature(scores: Floats, rule: SelectionRule, tolerance: float) -> int:
    """Return the feature of greatest gain or gain ratio, the first of equals, or else `LEAF`."""
    total_gain = 0.0
    n_candidates = 0
    for j in range(len(scores)):
        if scores[j, GAIN] > -np.inf:
            total_gain += scores[j, GAIN]
            n_candidates += 1
    min_gain = rule.min_gain * math.log(2)
    if rule.average_gain_filter and n_candidates > 0:
        min_gain = max(min_gain, total_gain / n_candidates)

    best_feature = LEAF
    best_score = -np.inf
    for j in range(len(scores)):
        gain = scores[j, GAIN]
        divisor = scores[j, INTRINSIC_VALUE] if rule.use_gain_ratio else 1.0
        if gain + tolerance >= min_gain and (gain - tolerance) / divisor > best_score:
            best_feature = j
            best_score = max(0, gain) / divisor
    return best_feature


@inline
def find_best_multiway_split(
    data: MultiwayData,
    workspace: MultiwayWorkspace,
    limits: Limits,
    rule: SelectionRule,
    node: Any,
    value: Floats,
    first_feature: int,
    end_feature: int,
) -> bool:
    """Write a node's size, impurity and best feature to its record, and its classes to `value`.

    The node's samples, fractions and effective weights must be in the workspace, and so must the
    scores of the features before the first. Return whether none is left to score.
    """
    n = node.end - node.start
    summary = workspace.summary[0]
    summary.depth = node.depth
    _summarise_fractions(data.targets, workspace, workspace.samples[:n], workspace.fractions, value)
    node.n_samples = workspace.stats.total[COUNT]
    node.weight = summary.weight
    node.weighted_impurity = summary.weighted_impurity
    node.feature = LEAF
    is_small = node.n_samples + COUNT_TOLERANCE < limits.min_samples_split
    if summary.n_sums == PURE or node.depth >= limits.max_depth or is_small:
        return True

    tolerance = summary.tolerance / summary.weight
    n_summarised = n
    for j in range(first_feature, end_feature):
        n_known = _gather_known(data, workspace, n, j)
        # The statistics are reused as long as features have no missing value in this node.
        if n_known > 1 and (n_known < n or n_summarised < n):
            known = workspace.known_samples[:n_known]
            unused_value = workspace.sums[: len(value)]
            _summarise_fractions(
                data.targets, workspace, known, workspace.known_fractions, unused_value
            )
            n_summarised = n_known
        if n_known < 2 or summary.n_sums == PURE:
            gain, intrinsic_value = -np.inf, 1.0
        elif data.n_categories[j] > 0:
            gain, intrinsic_value = _score_categorical(workspace, limits, summary, n_known)
        else:
            neighbours = workspace.neighbours[j]
            gain, intrinsic_value = _score_numeric(workspace, limits, summary, n_known, neighbours)
        workspace.scores[j, GAIN] = gain / node.weight  # not by the known weight, which applies ρ
        workspace.scores[j, INTRINSIC_VALUE] = intrinsic_value
    if end_feature < len(workspace.scores):
        return False

    node.feature = _select_feature(workspace.scores, rule, tolerance)
    if node.feature != LEAF:
        node.sample_below = workspace.neighbours[node.feature, SAMPLE_BELOW]
        node.sample_above = workspace.neighbours[node.feature, SAMPLE_ABOVE]
    return True
