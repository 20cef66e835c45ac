"""DBSCAN on dense points, by three dual-tree traversals of a KD-tree.

They find the core points, merge neighbouring core points with union-find, and label the border
points. No neighbourhood is stored. `definitions.py` gives the terms.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.dbscan.definitions import NOISE, DBSCANResult, DBSCANSettings
from fastml_kernels.cluster.dbscan.traversal import traverse
from fastml_kernels.cluster.dbscan.visitors import (
    NO_CORE_POINT,
    FindCorePoints,
    LabelBorderPoints,
    MergeCorePoints,
    count_tasks,
    leaves_of_task,
    merge_within_leaves,
    update_representatives,
)
from fastml_kernels.distance.bit_masks import first_bits, has_bit, without_lowest_bit
from fastml_kernels.distance.kd_tree import (
    FAN_OUT,
    LEAF_SIZE,
    LEAVES_PER_TASK,
    build_kd_tree,
    widest_features,
)
from fastml_kernels.distance.metrics import Metric, max_rdist_within
from fastml_kernels.distance.union_find import find
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.atomics import atomic_load, compare_exchange
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.simd import lowest_bit
from fastml_kernels.runtime.threads import thread_count


class _Labelling(NamedTuple):
    """A cluster is labelled by the index of its first core point. Noise has the label n_samples."""

    core_masks: Ints
    parents: Ints  # by position in the tree, like the next two
    indices: Ints
    labels: Ints
    is_first: Ints  # by sample: whether it is the first core point of a cluster


@inline
def _label_roots(task: int, thread: int, labelling: _Labelling) -> None:
    for leaf in leaves_of_task(task, len(labelling.core_masks)):
        cores = labelling.core_masks[leaf]
        while cores:
            position = LEAF_SIZE * leaf + lowest_bit(cores)
            cores = without_lowest_bit(cores)
            index = labelling.indices[position]
            label = labelling.labels[find(labelling.parents, position) :]
            while True:  # an atomic minimum
                old = atomic_load(label)
                if old <= index or compare_exchange(label, old, index):
                    break


@inline
def _copy_root_labels(task: int, thread: int, labelling: _Labelling) -> None:
    for leaf in leaves_of_task(task, len(labelling.core_masks)):
        cores = labelling.core_masks[leaf]
        while cores:
            position = LEAF_SIZE * leaf + lowest_bit(cores)
            cores = without_lowest_bit(cores)
            root = find(labelling.parents, position)
            if root == position:
                labelling.is_first[labelling.labels[root]] = True
            else:
                labelling.labels[position] = labelling.labels[root]


@kernel
def _label_core_points(team: Team, labelling: _Labelling) -> None:
    """Label each core point with the lowest sample index in its union-find set, and mark those.

    `labelling.labels` comes as all noise, and `labelling.is_first` as all false.
    """
    n_tasks = count_tasks(len(labelling.core_masks))
    parallel_for(team, n_tasks, _label_roots, (labelling,))
    parallel_for(team, n_tasks, _copy_root_labels, (labelling,))


@inline
def _write_leaves(
    task: int, thread: int, labelling: _Labelling, cluster_numbers: Ints, result: DBSCANResult
) -> None:
    size = LEAF_SIZE * LEAVES_PER_TASK
    for position in range(size * task, min(size * (task + 1), len(labelling.labels))):
        i = labelling.indices[position]
        result.labels[i] = cluster_numbers[labelling.labels[position]]
        core_mask = labelling.core_masks[position // LEAF_SIZE]
        result.is_core[i] = has_bit(core_mask, position % LEAF_SIZE)


@kernel
def _write_result(
    team: Team, labelling: _Labelling, cluster_numbers: Ints, result: DBSCANResult
) -> None:
    """Write the result in the order of the samples, with each label as its cluster's number."""
    n_tasks = count_tasks(len(labelling.core_masks))
    parallel_for(team, n_tasks, _write_leaves, (labelling, cluster_numbers, result))


def dbscan_by_tree(
    metric: Metric, X: Floats, settings: DBSCANSettings, n_jobs: int | None = None, verbose: int = 0
) -> DBSCANResult:
    """Return the clusters of dense points that have been prepared for the metric."""
    n_samples, n_features = X.shape
    max_rdist = max_rdist_within(metric, settings.eps)
    n_threads = thread_count(n_jobs, X.size * min(n_samples, 4 ** min(n_features + 2, 20)))
    tree = build_kd_tree(X, n_threads, widest_features(X))
    team = team_of(n_threads)
    indices = tree.indices.reshape(-1)[:n_samples]
    n_leaves = len(tree.leaves)
    levels = range(len(tree.level_starts))
    occupied_masks = np.full(n_leaves, first_bits(LEAF_SIZE))
    occupied_masks[-1] = first_bits(n_samples - LEAF_SIZE * (n_leaves - 1))
    core_masks, has_neighbour_masks = np.zeros((2, n_leaves), np.int64)
    leaf_neighbours = np.empty(n_samples, np.uint32)
    sample_weight = (
        np.empty(0) if settings.sample_weight is None else settings.sample_weight[indices]
    )

    with progress("DBSCAN", (2 + len(levels)) * n_leaves, verbose, "leaf") as advance:
        find_cores = FindCorePoints(
            occupied_masks=occupied_masks,
            sample_weight=sample_weight,
            min_samples=float(settings.min_samples),
            counts=np.zeros(n_samples),
            core_masks=core_masks,
            has_neighbour_masks=has_neighbour_masks,
            leaf_neighbours=leaf_neighbours,
        )
        traverse(team, metric, tree, find_cores, max_rdist, levels, advance)
        del find_cores  # frees the counts

        merge_cores = MergeCorePoints(
            core_masks=core_masks,
            leaf_neighbours=leaf_neighbours,
            parents=np.empty(n_samples + 1, np.int64),
            representatives=np.full(tree.min_indices.size, NO_CORE_POINT),
            first_leaf=FAN_OUT * int(tree.level_starts[-1]),
        )
        merge_within_leaves(team, merge_cores)
        # From the bottom level up, so that whole subtrees are known to be merged and are pruned.
        for level in reversed(levels):
            update_representatives(team, merge_cores, tree.level_starts)
            one_level = range(level, level + 1)
            traverse(team, metric, tree, merge_cores, max_rdist, one_level, advance)

        labelling = _Labelling(
            core_masks=core_masks,
            parents=merge_cores.parents,
            indices=indices,
            labels=np.full(n_samples, n_samples),
            is_first=np.zeros(n_samples, bool),
        )
        _label_core_points(team, labelling)
        label_borders = LabelBorderPoints(
            candidate_masks=has_neighbour_masks & ~core_masks,
            core_masks=core_masks,
            representatives=merge_cores.representatives,
            labels=labelling.labels,
        )
        traverse(team, metric, tree, label_borders, max_rdist, levels, advance)
    result = DBSCANResult(np.empty(n_samples, np.intp), np.empty(n_samples, bool))
    first_cores = np.flatnonzero(labelling.is_first)
    cluster_numbers = merge_cores.parents  # the sets are no longer needed
    cluster_numbers[first_cores] = np.arange(len(first_cores))
    cluster_numbers[n_samples] = NOISE
    _write_result(team, labelling, cluster_numbers, result)
    return result
