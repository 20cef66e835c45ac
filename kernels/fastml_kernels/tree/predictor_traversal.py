"""Prediction by traversal: routing samples from root to leaf, in binary trees of any size.

Each round moves all the unfinished paths down one level (`predictor_lanes.py`), and then drops
those that have reached a leaf. The paths may be many samples in one tree, or one sample in many.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import highest_bit, load
from fastml_kernels.tree.packing import split_feature
from fastml_kernels.tree.predictor_lanes import (
    LANES,
    MASK_BITS,
    finished_paths,
    packed_splits_at,
    step_lanes,
)
from fastml_kernels.tree.predictor_layout import LinkedTrees, child_as_leaf

# The paths that advance together. More hide the wait for each split, and fewer keep their samples
# in cache.
PATH_BITS = 10
MAX_PATHS = 2**PATH_BITS
# With up to this many values in a leaf, the loop over the samples is the inner one.
MAX_SHORT_LEAF = 3
# The rows of the workspace. The first two have an item for each unfinished path.
NODES = 0  # where the path is
TAGS = 1  # which path it is
LEAVES = 2  # by the path's number: the leaf that it has reached
SPARE = 3  # for `step_lanes`
N_WORKSPACE_ROWS = 4


@inline
def _make_tag(path: int, sample: int) -> int:
    """Return the number of a path and the index of its sample in one int32."""
    return (path << PATH_BITS) + sample


@inline
def _tag_path(tag: int) -> int:
    return tag >> PATH_BITS


@inline
def _tag_sample(tag: Any) -> Any:
    return tag & (MAX_PATHS - 1)


@inline
def _drop_finished(workspace: Ints, n_paths: int) -> int:
    """Record the leaves of the paths that have reached one, and return how many paths remain.

    The last path fills each hole, so a path that goes on costs only a test of its node's sign.
    """
    nodes = workspace[NODES]
    tags = workspace[TAGS]
    n_remaining = n_paths
    for first in range((n_paths - 1) // MASK_BITS * MASK_BITS, -1, -MASK_BITS):
        finished = finished_paths(nodes, first, n_paths)
        while finished:
            bit = highest_bit(finished)
            finished ^= 1 << bit
            hole = np.uint64(first + bit)
            n_remaining -= 1
            workspace[LEAVES, np.uint32(_tag_path(tags[hole]))] = child_as_leaf(nodes[hole])
            last = np.uint64(n_remaining)
            last_tag = tags[last]
            nodes[hole] = nodes[last]
            tags[hole] = last_tag
    return n_remaining


@inline
def _descend_one_level(
    trees: LinkedTrees, flat_X: Floats, n_features: int, workspace: Ints, n_paths: int
) -> None:
    """Move each unfinished path to a child."""
    nodes = workspace[NODES]
    tags = workspace[TAGS]
    spare = workspace[SPARE]
    first_node = nodes[0]
    first_tag = tags[0]
    for k in range(n_paths, n_paths + LANES):  # copies of the first path fill the last vector
        nodes[k] = first_node
        tags[k] = first_tag
    for k in range(0, n_paths, LANES):
        split = load(nodes, k, LANES)
        sample = _tag_sample(load(tags, k, LANES))
        packed_split = packed_splits_at(trees, split)
        indices = sample * n_features + split_feature(packed_split)
        step_lanes(trees, split, packed_split, flat_X, indices, nodes, k, spare)


@inline
def _add_leaf_values(values: Floats, leaves: Ints, sums: Floats) -> None:
    """Add `values[leaves[i]]` to each `sums[i]`."""
    if sums.shape[1] > MAX_SHORT_LEAF:
        for i in range(len(sums)):
            leaf_values = values[np.uint32(leaves[i])]
            sample_sums = sums[i]
            for k in range(len(sample_sums)):
                sample_sums[k] += leaf_values[k]
    else:
        for k in range(sums.shape[1]):
            for i in range(len(sums)):
                sums[i, k] += values[np.uint32(leaves[i]), k]


@kernel
def _traverse(
    trees: LinkedTrees,
    X: Floats,
    flat_X: Floats,
    values: Floats,
    sums: Floats,
    leaves: Ints,
    workspace: Ints,
) -> None:
    """Route each sample to its leaf in each tree. See `traverse` for the shapes and the outputs.

    All the samples go down a tree while it is in cache. If they are few, they take several trees
    at once. `flat_X` is the memory of X, since `reshape` in a kernel is slow to compile.
    """
    n_features = X.shape[1]
    trees_at_once = max(1, MAX_PATHS // len(X))
    for first_tree in range(0, len(trees.roots), trees_at_once):
        roots = trees.roots[first_tree : first_tree + trees_at_once]
        for start in range(0, len(X), MAX_PATHS):
            end = min(start + MAX_PATHS, len(X))
            n_samples = end - start
            for t in range(len(roots)):
                first_path = t * n_samples
                nodes = workspace[NODES, first_path:]
                tags = workspace[TAGS, first_path:]
                for i in range(n_samples):
                    nodes[i] = roots[t]
                    tags[i] = _make_tag(first_path + i, i)

            n_paths = _drop_finished(workspace, len(roots) * n_samples)
            while n_paths > 0:
                _descend_one_level(
                    trees, flat_X[start * n_features :], n_features, workspace, n_paths
                )
                n_paths = _drop_finished(workspace, n_paths)

            for t in range(len(roots)):
                reached = workspace[LEAVES, t * n_samples :]
                if len(leaves) > 0:
                    for i in range(n_samples):
                        leaves[start + i, first_tree + t] = reached[i]
                _add_leaf_values(values, reached, sums[start:end])


def traverse(trees: LinkedTrees, X: Floats, values: Floats, sums: Floats, leaves: Ints) -> None:
    """Write each sample's `leaves`, and add their `values` to its `sums` in the trees' order.

    `values` is (n_leaves, n_values), `sums` is (n_samples, n_values), and `leaves` is
    (n_samples, n_trees). Either output may be empty.
    """
    workspace = np.empty((N_WORKSPACE_ROWS, MAX_PATHS + MASK_BITS), np.int32)
    _traverse(trees, X, X.reshape(-1), values, sums, leaves, workspace)
