"""Growing an ID3 or C4.5 tree, depth first.

A sample with a missing value is divided among all the children, so a node holds sample indices and
the fraction of each. Those of the nodes that wait on the stack are kept end to end, in its order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.thresholds import midpoints
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt
from fastml_kernels.tree.buffers import INITIAL_CAPACITY, enlarged
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.features import Encoded
from fastml_kernels.tree.grower import safe_scale
from fastml_kernels.tree.grower_loop import SEARCH_OVERHEAD
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.multiway import MAX_BRANCHES, MultiwayTree, branch_counts
from fastml_kernels.tree.multiway_splitter import (
    COUNT_TOLERANCE,
    MULTIWAY_NODE,
    MultiwayData,
    MultiwayWorkspace,
    SelectionRule,
    find_best_multiway_split,
    new_multiway_workspace,
)
from fastml_kernels.tree.packing import entry_key, entry_position, make_entry
from fastml_kernels.tree.sorting import sort_entries
from fastml_kernels.tree.structure import LEAF, Nodes, equalise_ties

# The values (samples × features) that one call of the kernel searches, so that Ctrl-C is answered.
WORK_PER_CALL = 2**20
# The key that sorts missing values after every branch.
MISSING_BRANCH = MAX_BRANCHES
# The items of `PartialMultiwayTree.counters`.
N_NODES = 0
N_STACKED = 1
N_SAMPLES_NEEDED = 2  # the length of `samples` that the last partition asked for
N_SAMPLES_DONE = 3  # samples that have reached their leaves, for the progress bar
N_FEATURES_SCORED = 4  # of the node on top of the stack, if it is too large for one call
N_COUNTERS = 5


class PartialMultiwayTree(NamedTuple):
    """A multiway tree that is being grown."""

    nodes: Any  # records of `MULTIWAY_NODE` that have been searched, in preorder
    values: Floats  # (capacity, n_classes)
    stack: Any  # records that wait to be searched
    samples: Ints  # the indices of the waiting nodes' samples
    fractions: Floats
    counters: Ints


@inline
def _push_children(
    data: MultiwayData, workspace: MultiwayWorkspace, tree: PartialMultiwayTree, index: int
) -> bool:
    """Partition a node's samples among its children, and stack them with the first on top.

    Return False, and stack nothing, if `tree.samples` is too short for them.
    """
    node = tree.nodes[index]
    feature = node.feature
    n = node.end - node.start
    entries = workspace.entries[:n]
    n_known = 0
    known_weight = 0.0
    for i in range(n):
        sample = workspace.samples[i]
        rank = data.ranks[sample, feature]
        if rank == data.missing_ranks[feature]:
            branch = MISSING_BRANCH
        else:
            n_known += 1
            known_weight += workspace.effective_weight[sample]
            if data.n_categories[feature] > 0:
                branch = rank - 1
            else:
                branch = 1 if rank > data.ranks[node.sample_below, feature] else 0
        entries[i] = make_entry(branch, i)
    sort_entries(entries, workspace.sort_buffer)

    n_children = 1
    for k in range(1, n_known):
        if entry_key(entries[k]) != entry_key(entries[k - 1]):
            n_children += 1
    tree.counters[N_SAMPLES_NEEDED] = node.start + n_known + n_children * (n - n_known)
    if tree.counters[N_SAMPLES_NEEDED] > len(tree.samples):
        return False

    n_written = node.start  # the children's samples replace the node's
    branch_end = n_known
    while branch_end > 0:
        branch = entry_key(entries[branch_end - 1])
        branch_start = branch_end
        branch_weight = 0.0
        while branch_start > 0 and entry_key(entries[branch_start - 1]) == branch:
            branch_start -= 1
            sample = workspace.samples[entry_position(entries[branch_start])]
            branch_weight += workspace.effective_weight[sample]

        child = tree.stack[tree.counters[N_STACKED]]
        tree.counters[N_STACKED] += 1
        child.parent = index
        child.branch = branch
        child.depth = node.depth + 1
        child.start = n_written
        for k in range(branch_start, branch_end):
            i = entry_position(entries[k])
            tree.samples[n_written] = workspace.samples[i]
            tree.fractions[n_written] = workspace.fractions[i]
            n_written += 1
        for k in range(n_known, n):  # every child gets its part of the samples with missing values
            i = entry_position(entries[k])
            tree.samples[n_written] = workspace.samples[i]
            tree.fractions[n_written] = workspace.fractions[i] * (branch_weight / known_weight)
            n_written += 1
        child.end = n_written
        branch_end = branch_start
    return True


@kernel
def _grow_nodes(
    data: MultiwayData,
    workspace: MultiwayWorkspace,
    limits: Limits,
    rule: SelectionRule,
    tree: PartialMultiwayTree,
) -> None:
    """Run the loop of ID3 on `tree`, in place: pop a node, find its best split, push its children.

    It returns when the stack is empty, after `WORK_PER_CALL`, or when an array may be too short.
    """
    counters = tree.counters
    work = 0
    while counters[N_STACKED] > 0 and work < WORK_PER_CALL:
        index = counters[N_NODES]
        if index >= len(tree.nodes) or counters[N_STACKED] + MAX_BRANCHES > len(tree.stack):
            return
        counters[N_STACKED] -= 1
        tree.nodes[index] = tree.stack[counters[N_STACKED]]
        node = tree.nodes[index]
        for i in range(node.end - node.start):
            sample = tree.samples[node.start + i]
            fraction = tree.fractions[node.start + i]
            workspace.samples[i] = sample
            workspace.fractions[i] = fraction
            workspace.effective_weight[sample] = data.sample_weight[sample] * fraction

        first = counters[N_FEATURES_SCORED]
        end = min(first + 1 + WORK_PER_CALL // max(1, node.end - node.start), len(workspace.scores))
        value = tree.values[index]
        if not find_best_multiway_split(data, workspace, limits, rule, node, value, first, end):
            counters[N_FEATURES_SCORED] = end
            counters[N_STACKED] += 1
            return
        counters[N_FEATURES_SCORED] = 0
        if node.feature == LEAF:
            counters[N_SAMPLES_DONE] += int(node.n_samples)
        elif not _push_children(data, workspace, tree, index):
            counters[N_STACKED] += 1  # it is searched again once there is space
            return
        counters[N_NODES] += 1
        work += (node.end - node.start + SEARCH_OVERHEAD) * len(workspace.scores)


def _root_only(samples: Ints, n_classes: int) -> PartialMultiwayTree:
    """Return a tree whose root waits on the stack."""
    stack = np.zeros(1, MULTIWAY_NODE)
    stack["parent"] = -1
    stack["end"] = len(samples)
    counters = np.zeros(N_COUNTERS, int)
    counters[N_STACKED] = 1
    return PartialMultiwayTree(
        nodes=np.empty(1, MULTIWAY_NODE),
        values=np.empty((1, n_classes)),
        stack=stack,
        samples=samples.astype(np.uint32),
        fractions=np.ones(len(samples)),
        counters=counters,
    )


def _with_space(tree: PartialMultiwayTree) -> PartialMultiwayTree:
    """Return the tree with any array that could stop the kernel enlarged."""
    counters = tree.counters
    if counters[N_NODES] == len(tree.nodes):
        length = INITIAL_CAPACITY + 2 * len(tree.nodes)
        tree = tree._replace(
            nodes=enlarged(tree.nodes, length), values=enlarged(tree.values, length)
        )
    if counters[N_STACKED] + MAX_BRANCHES > len(tree.stack):
        tree = tree._replace(stack=enlarged(tree.stack, 2 * (len(tree.stack) + MAX_BRANCHES)))
    if counters[N_SAMPLES_NEEDED] > len(tree.samples):
        length = 2 * counters[N_SAMPLES_NEEDED]
        tree = tree._replace(
            samples=enlarged(tree.samples, length), fractions=enlarged(tree.fractions, length)
        )
    return tree


def _assemble(
    tree: PartialMultiwayTree, encoded: Encoded, targets: Targets, weight_scale: float
) -> MultiwayTree:
    """Return the stored form of a finished tree, with entropies in bits."""
    records = tree.nodes[: tree.counters[N_NODES]]
    features = records["feature"].copy()
    n_categories = encoded.features.n_categories
    is_numeric = (features != LEAF) & (n_categories[features] == 0)
    below = encoded.X[records["sample_below"][is_numeric], features[is_numeric]]
    above = encoded.X[records["sample_above"][is_numeric], features[is_numeric]]
    thresholds = np.full(len(records), np.nan)
    thresholds[is_numeric] = midpoints(below.astype(float), above.astype(float))
    nodes = Nodes(
        parents=records["parent"].copy(),
        n_samples=records["n_samples"].copy(),
        weights=records["weight"] * weight_scale,
        impurities=records["weighted_impurity"] / records["weight"] / math.log(2),
        values=equalise_ties(tree.values[: len(records)].copy(), targets.class_ends),
        n_branches=branch_counts(features, n_categories),
    )
    return MultiwayTree(
        nodes=nodes, branches=records["branch"].copy(), features=features, thresholds=thresholds
    )


def grow_multiway(
    encoded: Encoded,
    targets: Targets,
    sample_weight: Floats,
    limits: Limits,
    rule: SelectionRule,
    report: Advance = silent,
) -> MultiwayTree:
    """Grow a tree on the samples of positive weight. X is dense, and the criterion is ENTROPY."""
    weight_scale = safe_scale(sample_weight)
    targets = Targets(frozen(targets.y, float), frozen(targets.class_ends, int), targets.criterion)
    data = MultiwayData(
        ranks=encoded.source.unpacked(),
        missing_ranks=encoded.features.missing_ranks,
        n_categories=encoded.features.n_categories,
        targets=targets,
        sample_weight=sample_weight / weight_scale,
    )
    limits = limits._replace(
        min_samples_leaf=limits.min_samples_leaf - COUNT_TOLERANCE,
        min_weight_leaf=float(limits.min_weight_leaf * data.sample_weight.sum()),
    )
    workspace = new_multiway_workspace(encoded, targets)
    tree = _root_only(np.flatnonzero(data.sample_weight), targets.n_values)
    while tree.counters[N_STACKED]:
        check_interrupt()
        tree = _with_space(tree)
        _grow_nodes(data, workspace, limits, rule, tree)
        report(int(tree.counters[N_SAMPLES_DONE]))
        tree.counters[N_SAMPLES_DONE] = 0
    return _assemble(tree, encoded, targets, weight_scale)
