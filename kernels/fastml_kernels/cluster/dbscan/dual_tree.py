"""DBSCAN on dense points, by three dual-tree traversals of a KD-tree.

They find the core points, merge neighbouring core points with union-find, and label the border
points. No neighbourhood is stored. `definitions.py` gives the terms.
"""

import numpy as np

from fastml_kernels.cluster.dbscan.definitions import NOISE, DBSCANResult, DBSCANSettings
from fastml_kernels.cluster.dbscan.traversal import traverse
from fastml_kernels.cluster.dbscan.visitors import (
    NO_CORE_POINT,
    FindCorePoints,
    LabelBorderPoints,
    MergeCorePoints,
    merge_within_leaves,
    update_representatives,
)
from fastml_kernels.distance.bit_masks import first_bits, has_bit
from fastml_kernels.distance.kd_tree import FAN_OUT, LEAF_SIZE, build_kd_tree, widest_features
from fastml_kernels.distance.metrics import Metric, max_rdist_within
from fastml_kernels.distance.union_find import find
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import thread_count


@kernel
def _label_core_points(core_masks: Ints, parents: Ints, indices: Ints, labels: Ints) -> None:
    """Label each core point with the lowest sample index in its union-find set.

    `parents`, `indices` and `labels` are by position in the tree. `labels` comes filled with
    n_samples, which the other points keep.
    """
    for position in range(len(indices)):
        if has_bit(core_masks[position // LEAF_SIZE], position % LEAF_SIZE):
            root = find(parents, position)
            parents[position] = root
            labels[root] = min(labels[root], indices[position])
    for position in range(len(indices)):
        labels[position] = labels[parents[position]]


@kernel
def _number_clusters(
    core_masks: Ints, labels: Ints, indices: Ints, cluster_numbers: Ints, result: DBSCANResult
) -> None:
    """Write the result in the order of the samples, with the clusters numbered from zero.

    `labels` holds, by position in the tree, the first core point of each point's cluster, or
    n_samples for noise. `cluster_numbers` is a workspace of (n_samples + 1,).
    """
    n_samples = len(indices)
    for position in range(n_samples):
        i = indices[position]
        result.labels[i] = labels[position]
        result.is_core[i] = has_bit(core_masks[position // LEAF_SIZE], position % LEAF_SIZE)
    n_clusters = 0
    for i in range(n_samples):
        cluster_numbers[i] = n_clusters
        if result.labels[i] == i:
            n_clusters += 1
    cluster_numbers[n_samples] = NOISE
    for i in range(n_samples):
        result.labels[i] = cluster_numbers[result.labels[i]]


def dbscan_by_tree(
    metric: Metric, X: Floats, settings: DBSCANSettings, n_jobs: int | None = None, verbose: int = 0
) -> DBSCANResult:
    """Return the clusters of dense points that have been prepared for the metric."""
    n_samples, n_features = X.shape
    max_rdist = max_rdist_within(metric, settings.eps)
    n_threads = thread_count(n_jobs, X.size * min(n_samples, 4 ** min(n_features + 2, 20)))
    tree = build_kd_tree(X, n_threads, widest_features(X))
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
        traverse(metric, tree, find_cores, max_rdist, levels, n_threads, advance)
        del find_cores  # frees the counts

        merge_cores = MergeCorePoints(
            core_masks=core_masks,
            leaf_neighbours=leaf_neighbours,
            parents=np.arange(n_samples + 1),
            representatives=np.full(tree.min_indices.size, NO_CORE_POINT),
            first_leaf=FAN_OUT * int(tree.level_starts[-1]),
        )
        merge_within_leaves(merge_cores)
        # From the bottom level up, so that whole subtrees are known to be merged and are pruned.
        for level in reversed(levels):
            update_representatives(merge_cores, tree.level_starts)
            one_level = range(level, level + 1)
            traverse(metric, tree, merge_cores, max_rdist, one_level, n_threads, advance)

        labels = np.full(n_samples, n_samples)
        _label_core_points(core_masks, merge_cores.parents, indices, labels)
        label_borders = LabelBorderPoints(
            candidate_masks=has_neighbour_masks & ~core_masks,
            core_masks=core_masks,
            representatives=merge_cores.representatives,
            labels=labels,
        )
        traverse(metric, tree, label_borders, max_rdist, levels, n_threads, advance)
    result = DBSCANResult(np.empty(n_samples, np.intp), np.empty(n_samples, bool))
    _number_clusters(core_masks, labels, indices, merge_cores.parents, result)
    return result
