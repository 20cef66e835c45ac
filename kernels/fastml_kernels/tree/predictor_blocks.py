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
    convert,
    full_like,
    load,
    minimum,
    reinterpret,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.tree.packing import (
    category_code,
    category_split,
    split_feature,
    split_missing_go_to_left,
)
from fastml_kernels.tree.predictor_layout import (
    CATEGORY_BITS,
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_FIELDS,
    PACKED_SPLIT,
    RIGHT_CHILD,
    LinkedTrees,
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
CATEGORY_LANES = 32
# A category whose code is below this has a bit, and the others need a search.
N_CODE_BITS = 64

BLOCK_SPLIT = np.dtype(
    [
        ("listed_bits", "i8"),  # of a category split: those of its listed categories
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
    category_feature_rows: Ints  # the categorical ones among `used_features`
    splits: np.ndarray  # records of `BLOCK_SPLIT`, tree by tree in preorder
    tree_starts: Ints  # (n_trees + 1,): in `splits`
    first_leaves: Ints  # (n_trees,): in the `LinkedTrees`


class _Workspace(NamedTuple):
    """The state of one block. Each row has BLOCK_SIZE items."""

    block: Floats  # the samples, with a row for each used feature
    category_bits: Ints  # likewise
    has_high_code: Ints  # (n_used_features,)
    bins: Ints  # the rows of `_bin_row`
    leaves: Ints  # one row
    sums: Floats  # a row for each of a leaf's values


@inline
def _bin_row(group: Any, missing_go_to_left: Any) -> Any:
    """Return the row of a group's bins in which missing values go to this side of every split."""
    return N_CATEGORY_ROWS + 2 * group + missing_go_to_left


def _rounded_down(exact: Floats, dtype: np.dtype) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        nearest = exact.astype(dtype)
        return np.where(nearest > exact, np.nextafter(nearest, dtype.type(-np.inf)), nearest)


def _listed_bits(trees: LinkedTrees, numbers: Ints) -> Ints:
    """Return the bits of the categories that each split lists, for ascending numbers of splits."""
    bits = trees.fields[N_FIELDS * numbers + CATEGORY_BITS].astype(np.uint32).astype(np.int64)
    listed = trees.high_categories[category_code(trees.high_categories) < N_CODE_BITS]
    listed = listed[np.isin(category_split(listed), numbers)]
    np.bitwise_or.at(bits, numbers.searchsorted(category_split(listed)), 1 << category_code(listed))
    return bits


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
    splits["listed_bits"] = _listed_bits(trees, numbers)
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
        category_feature_rows=frozen(np.unique(feature_rows[~is_numeric]), int),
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
def _find_category_bits(x: Floats, bits: Ints) -> bool:
    """Write the bit of each sample's category, or 0. Return whether a code is too high for one."""
    has_high_code = False
    for i in range(BLOCK_SIZE):
        has_high_code |= x[i] >= N_CODE_BITS
        bits[i] = 1 << int(x[i]) if 0 <= x[i] < N_CODE_BITS else 0
    return has_high_code


@inline
def _find_category_bins(trees: LinkedTrees, split: Any, work: _Workspace) -> None:
    """Write the lowest bin for each sample that a category split sends left, else the highest."""
    fields = trees.fields[N_FIELDS * split.number :]
    bins, bits = work.bins[split.bin_row], work.category_bits[split.feature_row]
    missing_go_to_left = split_missing_go_to_left(fields[PACKED_SPLIT])
    unlisted = zeros(bins, CATEGORY_LANES) + (LOWEST_BIN if missing_go_to_left else HIGHEST_BIN)
    listed = HIGHEST_BIN if missing_go_to_left else LOWEST_BIN
    for i in range(0, BLOCK_SIZE, CATEGORY_LANES):
        is_unlisted = load(bits, i, CATEGORY_LANES) & split.listed_bits == 0
        store(bins, i, where(is_unlisted, unlisted, listed))
    if work.has_high_code[split.feature_row]:
        x = work.block[split.feature_row]
        for i in range(BLOCK_SIZE):
            if x[i] >= N_CODE_BITS:
                is_right = child_of(trees, split.number, x[i]) == fields[RIGHT_CHILD]
                bins[i] = HIGHEST_BIN if is_right else LOWEST_BIN


@inline
def _find_leaves(trees: LinkedTrees, splits: np.ndarray, work: _Workspace) -> None:
    """Write each sample's leaf in the tree of these splits, counting from the tree's first."""
    bins, leaves = work.bins, work.leaves
    for k in range(len(splits)):
        if splits[k].bin_row < N_CATEGORY_ROWS:
            _find_category_bins(trees, splits[k], work)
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
    work: _Workspace,
) -> None:
    """Add Σₜ values[leaf of sample i in tree t] to sums[i], for one block of samples at a time.

    `values` is (n_leaves, n_values) and `sums` is (n_samples, n_values).
    """
    block, leaves, block_sums = work.block, work.leaves, work.sums
    n_values = len(block_sums)
    for start in range(0, len(X), BLOCK_SIZE):
        samples = X[start : start + BLOCK_SIZE]
        for row, feature in enumerate(layout.used_features):
            for i in range(len(samples)):
                block[row, i] = samples[i, np.uint64(feature)]
        for group in range(len(layout.group_feature_rows)):
            _find_bins(layout, group, block, work.bins)
        for row in layout.category_feature_rows:
            work.has_high_code[row] = _find_category_bits(block[row], work.category_bits[row])
        for k in range(n_values):
            for i in range(len(samples)):
                block_sums[k, i] = sums[start + i, k]
        for t in range(len(layout.first_leaves)):
            splits = layout.splits[layout.tree_starts[t] : layout.tree_starts[t + 1]]
            _find_leaves(trees, splits, work)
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
    """Add each sample's leaves' values to its `sums`, in the trees' order."""
    n_features, n_groups = len(layout.used_features), len(layout.group_feature_rows)
    work = _Workspace(
        block=aligned_empty((n_features, BLOCK_SIZE), X.dtype),
        category_bits=aligned_empty((n_features, BLOCK_SIZE), np.int64),
        has_high_code=np.empty(n_features, bool),
        bins=aligned_empty((_bin_row(n_groups, 0), BLOCK_SIZE), np.int8),
        leaves=aligned_empty((BLOCK_SIZE,), np.uint8),
        sums=aligned_empty((values.shape[1], BLOCK_SIZE), np.float64),
    )
    work.block[:, len(X) :] = 0
    work.sums[:, len(X) :] = 0
    _predict_blocks(trees, layout, X, values, sums, work)
