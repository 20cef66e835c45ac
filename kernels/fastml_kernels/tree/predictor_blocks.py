"""Prediction by small trees: every split is applied to a whole block of samples, in SIMD vectors.

Each sample holds the first leaf that it may still reach. When the splits are taken in preorder, a
sample is at a split exactly if it holds that split's first leaf. If it goes right, it takes the
right child's first leaf. A tree of 31 leaves costs 30 such steps for a whole vector of samples,
which is less than a traversal by each sample.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import full_like, load, store, strip_lanes, where
from fastml_kernels.tree.packing import split_feature, split_missing_go_to_left
from fastml_kernels.tree.predictor_layout import (
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_FIELDS,
    PACKED_SPLIT,
    RIGHT_CHILD,
    LinkedTrees,
    child_as_leaf,
    child_of,
)

# A longer block spreads the cost of reading each split, and a shorter one stays in cache.
BLOCK_SIZE = 256
# This beats traversal for trees of up to MAX_MEAN_LEAVES, given enough samples to fill a block and
# enough trees to repay transposing it.
MAX_MEAN_LEAVES = 80
MIN_SAMPLES = 128
MIN_TREES = 4
# Leaves are numbered in the dtype of X, and float32 counts exactly up to this.
MAX_TOTAL_LEAVES = 2**24


class BlockLayout(NamedTuple):
    """What prediction by blocks needs besides the `LinkedTrees`."""

    used_features: Ints  # those that any split tests
    feature_rows: Ints  # (n_splits,): the index of the split's feature among them
    first_leaves: Ints  # (n_splits,): the leftmost leaf below the split
    thresholds: Floats  # (n_splits,): rounded down to the dtype of X


def block_layout(trees: LinkedTrees, dtype: np.dtype) -> BlockLayout:
    """Return the layout for samples of this dtype."""
    fields = trees.fields.reshape(-1, N_FIELDS)
    features = split_feature(fields[:, PACKED_SPLIT])
    used_features, feature_rows = np.unique(features, return_inverse=True)
    # In preorder, a split's first leaf is the next left child that is a leaf.
    left = fields[:, LEFT_CHILD]
    left_leaves = np.where(left < 0, child_as_leaf(left), np.iinfo(np.int32).max)
    first_leaves = np.minimum.accumulate(left_leaves[::-1])[::-1]
    exact = trees.thresholds[::FLOATS_PER_SPLIT]
    with np.errstate(over="ignore", under="ignore"):
        nearest = exact.astype(dtype)
        thresholds = np.where(nearest > exact, np.nextafter(nearest, dtype.type(-np.inf)), nearest)
    return BlockLayout(
        used_features=frozen(used_features, int),
        feature_rows=frozen(feature_rows, int),
        first_leaves=frozen(first_leaves, int),
        thresholds=frozen(thresholds),
    )


@inline
def _first_leaf(layout: BlockLayout, node: int) -> int:
    """Return the leftmost leaf of a root's or a child's subtree."""
    return layout.first_leaves[node] if node >= 0 else child_as_leaf(node)


@inline
def _find_leaves(
    trees: LinkedTrees, layout: BlockLayout, root: int, block: Floats, n_samples: int, held: Floats
) -> None:
    """Write each sample's leaf in one tree to `held`, counting from the tree's first leaf."""
    width = strip_lanes(block)
    origin = _first_leaf(layout, root)
    for i in range(BLOCK_SIZE):
        held[i] = 0
    split = root
    n_pending = 1 if root >= 0 else 0  # splits that are known of but not yet applied
    while n_pending > 0:
        left = trees.fields[N_FIELDS * split + LEFT_CHILD]
        right = trees.fields[N_FIELDS * split + RIGHT_CHILD]
        missing_go_to_left = split_missing_go_to_left(trees.fields[N_FIELDS * split + PACKED_SPLIT])
        split_leaf = layout.first_leaves[split] - origin
        right_leaf = _first_leaf(layout, right) - origin
        x = block[layout.feature_rows[split]]
        threshold = layout.thresholds[split]
        if threshold != threshold:  # a categorical feature
            for i in range(n_samples):
                if held[i] == split_leaf and child_of(trees, split, x[i]) == right:
                    held[i] = right_leaf
        else:
            for i in range(0, BLOCK_SIZE, width):
                leaves = load(held, i, width)
                values = load(x, i, width)
                step = where(leaves == split_leaf, full_like(leaves, right_leaf - split_leaf), 0)
                if missing_go_to_left:  # either comparison is false for a missing value
                    step = where(values > threshold, step, 0)
                else:
                    step = where(values <= threshold, 0, step)
                store(held, i, leaves + step)
        split += 1
        n_pending -= 1
        if left >= 0:
            n_pending += 1
        if right >= 0:
            n_pending += 1


@kernel
def _predict_blocks(
    trees: LinkedTrees,
    layout: BlockLayout,
    X: Floats,
    values: Floats,
    sums: Floats,
    block: Floats,
    block_sums: Floats,
) -> None:
    """Write sums[i] = Σₜ values[leaf of sample i in tree t], for one block of samples at a time.

    `values` is (n_leaves, n_values) and `sums` is (n_samples, n_values). The workspace `block` has
    a row of BLOCK_SIZE for each used feature and one for the leaves. The workspace `block_sums`
    has one for each value.
    """
    held = block[len(layout.used_features)]
    n_values = len(block_sums)
    for start in range(0, len(X), BLOCK_SIZE):
        samples = X[start : start + BLOCK_SIZE]
        for row, feature in enumerate(layout.used_features):
            for i in range(len(samples)):
                block[row, i] = samples[i, np.uint64(feature)]
        for k in range(n_values):
            for i in range(BLOCK_SIZE):
                block_sums[k, i] = 0
        for root in trees.roots:
            tree_values = values[_first_leaf(layout, root) :]
            _find_leaves(trees, layout, root, block, len(samples), held)
            for k in range(n_values):
                for i in range(len(samples)):
                    block_sums[k, i] += tree_values[np.uint32(np.int32(held[i])), k]
        for k in range(n_values):
            for i in range(len(samples)):
                sums[start + i, k] = block_sums[k, i]


def predict_blocks(
    trees: LinkedTrees, layout: BlockLayout, X: Floats, values: Floats, sums: Floats
) -> None:
    """Write the sum of each sample's leaves' values, added in the trees' order."""
    block = aligned_empty((len(layout.used_features) + 1, BLOCK_SIZE), X.dtype)
    block[:, len(X) :] = 0
    block_sums = np.empty((values.shape[1], BLOCK_SIZE))
    _predict_blocks(trees, layout, X, values, sums, block, block_sums)
