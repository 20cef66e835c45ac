"""Prediction by small trees: every split is applied to a whole block of samples, in SIMD vectors.

Each sample holds the first leaf that it may still reach. When the splits are taken in preorder, a
sample is at a split exactly if it holds that split's first leaf. If it goes right, it takes the
right child's first leaf. A tree of 31 leaves costs 30 such steps for a whole vector of samples,
which is less than a traversal by each sample.

The steps work on bytes, so that a vector holds more samples. A value's *bin* is the number of its
feature's thresholds that it exceeds, so it exceeds the threshold of rank r exactly if its bin is
above r. A feature with more thresholds than a byte can count has several *groups* of them.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    full_like,
    load,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.tree.packing import split_feature, split_missing_go_to_left
from fastml_kernels.tree.predictor_layout import (
    CATEGORY_BITS,
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_CATEGORY_BITS,
    N_FIELDS,
    PACKED_SPLIT,
    RIGHT_CHILD,
    LinkedTrees,
    category_bit,
    child_as_leaf,
    child_of,
)

# A longer block spreads the cost of each tree and feature, and a shorter one stays in cache.
BLOCK_SIZE = 256
# The samples that go through a tree together. Their leaves stay in registers.
LEAF_LANES = 128
# This beats traversal given enough samples to fill a block, and enough trees to repay binning it.
MIN_SAMPLES = 128
MIN_TREES = 4
# A tree's leaves are numbered in a byte, and so are a group's bins.
MAX_TREE_LEAVES = 256
MAX_GROUP_THRESHOLDS = 255
# Bins and ranks count from the lowest signed byte, because x86 compares only signed ones.
LOWEST_BIN, HIGHEST_BIN = -128, 127
# The first rows of the bins are for one tree's category splits, which each fill their own.
N_CATEGORY_ROWS = MAX_TREE_LEAVES - 1
CATEGORY_LANES = 8

BLOCK_SPLIT = np.dtype(
    [
        ("number", "i4"),  # in the `LinkedTrees`
        ("feature_row", "i4"),  # the index of its feature in `used_features`
        ("bin_row", "i4"),
        ("rank", "i1"),  # of its threshold
        ("first_leaf", "u1"),  # the leftmost below it, counting from its tree's first
        ("right_leaf", "u1"),  # the same for its right child
    ],
    align=True,
)


class BlockLayout(NamedTuple):
    """Some of the `LinkedTrees`, as prediction by blocks reads them."""

    used_features: Ints  # those that any split tests
    thresholds: Floats  # each feature's, distinct and sorted, rounded down to the dtype of X
    group_starts: Ints  # (n_groups + 1,): in `thresholds`
    group_feature_rows: Ints  # (n_groups,): in `used_features`
    splits: np.ndarray  # records of `BLOCK_SPLIT`, tree by tree in preorder
    tree_starts: Ints  # (n_trees + 1,): in `splits`
    first_leaves: Ints  # (n_trees,): in the `LinkedTrees`


@inline
def _bin_row(group: Any, missing_go_to_left: Any) -> Any:
    """Return the row of a group's bins in which missing values go to this side of every split."""
    return N_CATEGORY_ROWS + 2 * group + missing_go_to_left


def _rounded_down(exact: Floats, dtype: np.dtype) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        nearest = exact.astype(dtype)
        return np.where(nearest > exact, np.nextafter(nearest, dtype.type(-np.inf)), nearest)


def block_layout(
    trees: LinkedTrees, first_leaves: Ints, chosen: slice, dtype: np.dtype
) -> BlockLayout:
    """Return the layout of the chosen trees, for samples of this dtype.

    `first_leaves` is (n_trees + 1,), for all the trees.
    """
    n_splits = np.diff(first_leaves)[chosen] - 1
    origins = first_leaves[:-1][chosen]
    tree_starts = np.append(0, n_splits.cumsum())
    offsets = np.repeat(trees.roots[chosen] - tree_starts[:-1], n_splits)
    numbers = np.arange(tree_starts[-1]) + offsets
    fields = trees.fields.reshape(-1, N_FIELDS)[numbers]
    features = split_feature(fields[:, PACKED_SPLIT])
    used_features, feature_rows = np.unique(features, return_inverse=True)

    # In preorder, a split's first leaf is the next left child that is a leaf.
    left, right = fields[:, LEFT_CHILD], fields[:, RIGHT_CHILD]
    left_leaves = np.where(left < 0, child_as_leaf(left), np.iinfo(np.int32).max)
    first_leaf = np.minimum.accumulate(left_leaves[::-1])[::-1]
    right_leaf = child_as_leaf(right)
    right_leaf[right >= 0] = first_leaf[(right - offsets)[right >= 0]]

    thresholds = _rounded_down(trees.thresholds[FLOATS_PER_SPLIT * numbers], dtype)
    is_numeric = ~np.isnan(thresholds)
    values, value_ranks = np.unique(thresholds[is_numeric], return_inverse=True)
    pairs = feature_rows[is_numeric] * len(values) + value_ranks
    pairs, pair_of_split = np.unique(pairs, return_inverse=True)
    pair_rows, pair_values = np.divmod(pairs, max(1, len(values)))
    ranks = (np.arange(len(pairs)) - pair_rows.searchsorted(pair_rows)) % MAX_GROUP_THRESHOLDS
    group_starts = np.flatnonzero(ranks == 0)
    groups = (ranks == 0).cumsum() - 1

    splits = np.empty(len(numbers), BLOCK_SPLIT)
    splits["number"] = numbers
    splits["feature_row"] = feature_rows
    splits["first_leaf"] = first_leaf - np.repeat(origins, n_splits)
    splits["right_leaf"] = right_leaf - np.repeat(origins, n_splits)
    splits["bin_row"] = np.arange(len(splits)) - np.repeat(tree_starts[:-1], n_splits)
    splits["rank"] = LOWEST_BIN
    missing_go_to_left = split_missing_go_to_left(fields[is_numeric, PACKED_SPLIT])
    splits["bin_row"][is_numeric] = _bin_row(groups[pair_of_split], missing_go_to_left)
    splits["rank"][is_numeric] = LOWEST_BIN + ranks[pair_of_split]
    return BlockLayout(
        used_features=frozen(used_features, int),
        thresholds=frozen(values[pair_values]),
        group_starts=frozen(np.append(group_starts, len(pairs)), int),
        group_feature_rows=frozen(pair_rows[group_starts], int),
        splits=splits,
        tree_starts=frozen(tree_starts, int),
        first_leaves=frozen(origins, int),
    )


@inline
def _find_bins(layout: BlockLayout, group: int, block: Floats, bins: Ints) -> None:
    """Write a group's two rows of bins, which differ only for missing values."""
    width = strip_lanes(block)
    thresholds = layout.thresholds[layout.group_starts[group] : layout.group_starts[group + 1]]
    for i in range(0, BLOCK_SIZE, width):
        x = load(block, (layout.group_feature_rows[group], i), width)
        count = full_like(reinterpret(x), LOWEST_BIN)
        for k in range(len(thresholds)):
            count = where(x > thresholds[k], count + 1, count)
        # It is no higher, but without this LLVM counts in bytes, and packs every comparison.
        count = minimum(count, HIGHEST_BIN)
        store(bins, (_bin_row(group, 1), i), convert(count, bins))
        store(bins, (_bin_row(group, 0), i), convert(where(x != x, HIGHEST_BIN, count), bins))


@inline
def _find_category_bins(trees: LinkedTrees, split: int, x: Floats, bins: Ints) -> None:
    """Write the lowest bin for each sample that a category split sends left, else the highest."""
    fields = trees.fields[N_FIELDS * split :]
    missing_go_to_left = split_missing_go_to_left(fields[PACKED_SPLIT])
    for i in range(0, BLOCK_SIZE, CATEGORY_LANES):
        values = load(x, i, CATEGORY_LANES)
        code = convert(where((values >= 0) & (values < N_CATEGORY_BITS), values, -1), fields)
        category_bits = where(code < 0, 0, full_like(code, fields[CATEGORY_BITS]))
        goes_right = category_bit(category_bits, maximum(code, 0)) == missing_go_to_left
        store(bins, i, where(goes_right, HIGHEST_BIN, zeros(bins, CATEGORY_LANES) + LOWEST_BIN))
        high_codes = bits(values >= N_CATEGORY_BITS)
        while high_codes:
            lane = lowest_bit(high_codes)
            high_codes ^= 1 << lane
            is_right = child_of(trees, split, x[i + lane]) == fields[RIGHT_CHILD]
            bins[i + lane] = HIGHEST_BIN if is_right else LOWEST_BIN


@inline
def _find_leaves(
    trees: LinkedTrees, splits: np.ndarray, block: Floats, bins: Ints, leaves: Ints
) -> None:
    """Write each sample's leaf in the tree of these splits, counting from the tree's first."""
    for k in range(len(splits)):
        split = splits[k]
        if split.bin_row < N_CATEGORY_ROWS:
            _find_category_bins(trees, split.number, block[split.feature_row], bins[split.bin_row])
    for i in range(0, BLOCK_SIZE, LEAF_LANES):
        held = zeros(leaves, LEAF_LANES)
        for k in range(len(splits)):
            split = splits[k]
            exceeds = load(bins, (split.bin_row, i), LEAF_LANES) > split.rank
            held = where((held == split.first_leaf) & exceeds, split.right_leaf, held)
        store(leaves, i, held)


@kernel
def _predict_blocks(
    trees: LinkedTrees,
    layout: BlockLayout,
    X: Floats,
    values: Floats,
    sums: Floats,
    block: Floats,
    bins: Ints,
    leaves: Ints,
    block_sums: Floats,
) -> None:
    """Write sums[i] = Σₜ values[leaf of sample i in tree t], for one block of samples at a time.

    `values` is (n_leaves, n_values) and `sums` is (n_samples, n_values). The workspaces have rows
    of BLOCK_SIZE: `block` one for each used feature, `bins` those of `_bin_row`, `leaves` one, and
    `block_sums` one for each value.
    """
    n_values = len(block_sums)
    for start in range(0, len(X), BLOCK_SIZE):
        samples = X[start : start + BLOCK_SIZE]
        for row, feature in enumerate(layout.used_features):
            for i in range(len(samples)):
                block[row, i] = samples[i, np.uint64(feature)]
        for group in range(len(layout.group_feature_rows)):
            _find_bins(layout, group, block, bins)
        for k in range(n_values):
            for i in range(BLOCK_SIZE):
                block_sums[k, i] = 0
        for t in range(len(layout.first_leaves)):
            splits = layout.splits[layout.tree_starts[t] : layout.tree_starts[t + 1]]
            _find_leaves(trees, splits, block, bins, leaves)
            tree_values = values[layout.first_leaves[t] :]
            for k in range(n_values):
                for i in range(BLOCK_SIZE):
                    block_sums[k, i] += tree_values[leaves[i], k]
        for k in range(n_values):
            for i in range(len(samples)):
                sums[start + i, k] = block_sums[k, i]


def predict_blocks(
    trees: LinkedTrees, layout: BlockLayout, X: Floats, values: Floats, sums: Floats
) -> None:
    """Write the sum of each sample's leaves' values, added in the trees' order."""
    block = aligned_empty((len(layout.used_features), BLOCK_SIZE), X.dtype)
    block[:, len(X) :] = 0
    n_groups = len(layout.group_feature_rows)
    bins = aligned_empty((_bin_row(n_groups, 0), BLOCK_SIZE), np.int8)
    leaves = aligned_empty((BLOCK_SIZE,), np.uint8)
    block_sums = aligned_empty((values.shape[1], BLOCK_SIZE), np.float64)
    _predict_blocks(trees, layout, X, values, sums, block, bins, leaves, block_sums)
