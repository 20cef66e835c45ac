"""Features as ranks: integers in the order of the values, computed once for all a fit's trees.

Ranks count from 1, equal values have equal ranks, and a missing value has the highest rank of its
feature. The rank of a category is its code + 1.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import load, maximum, minimum, prefetch, store, take
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count
from fastml_kernels.tree.branch_free import MAX_INT64, add_if
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import Node
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter_workspace import FEATURE, MAX_KEY, MIN_KEY, SplitWorkspace

# What `search_without_lane` found out about a feature in a node. The first two need a lane.
UNKNOWN, NOT_CONSTANT, CONSTANT, SEARCHED = range(4)
# Sample indices, ranks and node numbers must all fit in 32 bits.
MAX_SAMPLES = 2**30
# Features that are ranked together read each cache line of X once, but each needs buffers.
MAX_BLOCK_FEATURES = 8
MAX_BLOCK_VALUES = 2**23
# This many rows of such a block can be transposed within the cache.
TRANSPOSED_ROWS = 2**13
# How many samples ahead the ranks are prefetched: enough to hide a read from memory.
PREFETCH_DISTANCE = 16
# The work of ranking one value, for `thread_count`.
RANKING_COST = 200


class TreeFeatures(NamedTuple):
    """The features that a tree may split on, and what is known of all the features of X."""

    chosen: Ints  # the tree's feature j is column `chosen[j]` of X
    signs: Ints  # the monotonic constraint on the tree's feature j: 1, −1 or 0
    missing_ranks: Ints  # for each column of X: the rank of a missing value
    n_categories: Ints  # for each column of X; 0 if it is numeric
    value_starts: Ints  # for each column of X: rank r is `rank_values[value_starts[column] + r]`
    rank_values: Floats  # needed only for random thresholds


class Encoded(NamedTuple):
    """A training matrix with its ranks, ready for growing trees."""

    X: Matrix
    ranks: Any  # `DenseRanks` or `SparseRanks`
    features: TreeFeatures
    features_with_missing: list[int]
    extra_ranks: Any = None  # further columns of dense ranks, which the caller writes


@strategy
class DenseRanks(NamedTuple):
    """The ranks of a dense matrix, as (n_samples, n_features).

    They are stored by sample because most nodes are small: all that a subtree reads stays in cache.
    """

    matrix: Ints

    def for_one_thread(self) -> "DenseRanks":
        """Return the same ranks, with any buffers that one thread needs to itself."""
        return self

    def begin_node(self, samples: Ints, max_features: int) -> None:
        """Prepare to read about `max_features` features of these samples."""

    def search_without_lane(
        self, context: Any, node: Node, feature: int, scan: int, sign: int
    ) -> int:
        """Search one feature by itself, if that is quicker than in a lane. Return its status."""
        return UNKNOWN

    def gather_feature(self, feature: int, samples: Ints, out: Ints) -> None:
        """Write one feature's rank for each of the node's samples."""
        for i in range(len(samples)):
            out[i] = self.matrix[samples[i], np.uint32(feature)]

    def gather_lanes(self, samples: Ints, workspace: SplitWorkspace) -> None:
        """Write each lane's ranks to `workspace.keys`, and their range to `workspace.lanes`."""
        lanes = workspace.lanes
        features = load(lanes, (FEATURE, 0), LANES)
        first_feature = lanes[FEATURE, 0]
        last_feature = lanes[FEATURE, LANES - 1]
        min_ranks = max_ranks = take(self.matrix[samples[0]], features)
        for i in range(len(samples)):
            upcoming = samples[np.uint32(min(i + PREFETCH_DISTANCE, len(samples) - 1))]
            prefetch(self.matrix, (upcoming, first_feature))
            prefetch(self.matrix, (upcoming, last_feature))
            ranks = take(self.matrix[samples[i]], features)
            store(workspace.keys, (i, 0), ranks)
            min_ranks = minimum(min_ranks, ranks)
            max_ranks = maximum(max_ranks, ranks)
        store(lanes, (MIN_KEY, 0), min_ranks)
        store(lanes, (MAX_KEY, 0), max_ranks)


@inline
def _as_ordered_integer(float_bits: int) -> int:
    """Return an int64 that sorts like the float64 of these bits: a negative one is reflected."""
    return float_bits ^ ((float_bits >> 63) & MAX_INT64)


@kernel
def _tag_with_indices(float_bits: Ints, index_bits: int, tagged: Ints) -> None:
    """Write integers that sort like the floats, but have their index in the lowest `index_bits`.

    Both arrays are (n_values,).
    """
    for i in range(len(float_bits)):
        tagged[i] = (_as_ordered_integer(float_bits[i]) >> index_bits << index_bits) + i


@kernel
def _assign_ranks(values: Floats, tagged: Ints, index_bits: int, ranks: Ints) -> int:
    """Write each value's rank, visiting the values in the order of the indices in `tagged`.

    Return the highest rank, or 0 if that order was not ascending. All arrays are (n_values,).
    """
    index_mask = (1 << index_bits) - 1
    rank = 0
    previous = -np.inf
    is_sorted = True
    for item in tagged:
        i = np.uint64(item & index_mask)
        value = values[i]
        rank = add_if(rank, 1, value > previous)
        is_sorted &= value >= previous
        ranks[i] = rank
        previous = value
    return rank if is_sorted else 0


def compute_ranks(values: Floats, ranks: Ints) -> int:
    """Write the ranks of float64 values. Return the rank of NaN, whether or not there is one.

    Sorting values that are tagged with their indices is several times quicker than `argsort`. It
    fails only for values that differ in no more than the bits which the indices replace.
    """
    has_missing = bool(np.isnan(values.max()))
    values = frozen(np.where(np.isnan(values), np.inf, values) if has_missing else values)
    index_bits = len(values).bit_length()
    tagged = np.empty(len(values), np.int64)
    _tag_with_indices(values.view(np.int64), index_bits, tagged)
    tagged.sort()
    max_rank = _assign_ranks(values, tagged, index_bits, ranks)
    if max_rank == 0:
        max_rank = _assign_ranks(values, values.argsort(), index_bits, ranks)
    return max_rank if has_missing else max_rank + 1


def values_by_rank(values: Floats, ranks: Ints, missing_rank: int) -> Floats:
    """Return the value of each rank, from the unused 0 up to that of a missing value."""
    table = np.zeros(missing_rank + 1)
    table[ranks] = values
    return table


def all_features(
    missing_ranks: Ints, n_categories: Ints, value_starts: Ints, rank_values: Floats
) -> TreeFeatures:
    """Return the features of a tree that may split on any of them, with no constraints."""
    n_features = len(missing_ranks)
    return TreeFeatures(
        chosen=frozen(np.arange(n_features), np.int64),
        signs=frozen(np.zeros(n_features), np.int64),
        missing_ranks=frozen(missing_ranks, np.int64),
        n_categories=frozen(n_categories, np.int64),
        value_starts=frozen(value_starts, np.int64),
        rank_values=frozen(rank_values),
    )


def encode_dense(
    X: Floats, n_categories: Mapping[int, int], limits: Limits, n_jobs: int | None, n_extra: int
) -> Encoded:
    """Rank a dense matrix, and leave `n_extra` more columns of ranks for the caller to write.

    `n_categories` has an item for each feature that holds the codes of categories.
    """
    n_samples, n_features = X.shape
    require_memory(4 * X.size, f"Ranking {n_samples:,} rows of {n_features:,} columns")
    ranks = aligned_empty((n_samples, n_features + n_extra), np.int32)
    value_tables = [np.empty(0)] * n_features
    missing_ranks, category_counts, max_ranks = np.zeros((3, n_features + n_extra), int)
    missing_ranks[n_features:] = n_samples + 1
    category_counts[list(n_categories)] = [max(1, count) for count in n_categories.values()]

    def encode_block(block: slice) -> None:
        features = range(block.start, block.stop)
        block_values = np.empty((len(features), n_samples))
        block_ranks: Ints = np.empty(block_values.shape, np.int32)
        for rows in spans(n_samples, TRANSPOSED_ROWS):
            block_values[:, rows] = X[rows, block].T
        for j, values, feature_ranks in zip(features, block_values, block_ranks, strict=True):
            check_interrupt()
            if category_counts[j]:
                feature_ranks[:] = np.where(values >= 0, values, category_counts[j]) + 1
                missing_ranks[j] = category_counts[j] + 1
            else:
                missing_ranks[j] = compute_ranks(values, feature_ranks)
                if limits.random_thresholds:
                    value_tables[j] = values_by_rank(values, feature_ranks, missing_ranks[j])
        ranks[:, block] = block_ranks.T
        max_ranks[block] = block_ranks.max(axis=1)

    n_threads = thread_count(n_jobs, RANKING_COST * X.size)
    features_per_thread = math.ceil(n_features / n_threads)
    block_size = min(MAX_BLOCK_FEATURES, MAX_BLOCK_VALUES / n_samples, features_per_thread)
    parallel_map(encode_block, spans(n_features, block_size), n_threads)
    value_starts = np.cumsum([0, *map(len, value_tables)])
    rank_values = np.concatenate(value_tables)
    return Encoded(
        X=X,
        ranks=DenseRanks(frozen(ranks)),
        features=all_features(missing_ranks, category_counts, value_starts, rank_values),
        features_with_missing=np.flatnonzero(max_ranks == missing_ranks).tolist(),
        extra_ranks=ranks[:, n_features:],
    )
