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
from fastml_kernels.runtime.simd import Vector, bits, full_like, load, load_masked, store, where
from fastml_kernels.runtime.threads import even_spans, parallel_map, spans, thread_count
from fastml_kernels.tree.branch_free import MAX_INT64, add_if
from fastml_kernels.tree.features import (
    CONSTANT,
    MAX_SAMPLES,
    NOT_CONSTANT,
    UNKNOWN,
    Encoded,
    all_features,
)
from fastml_kernels.tree.gathering import gather_lanes
from fastml_kernels.tree.node import Node, is_known_constant
from fastml_kernels.tree.ranks_binary import WORD_BITS, BinaryFeatures, pack_bits
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter_lanes import partition_by_ranks, search_ranked_features
from fastml_kernels.tree.splitter_workspace import FEATURE, MAX_KEY, MIN_KEY, SplitWorkspace
from fastml_kernels.tree.thread_buffers import zeros_per_thread

# Features are ranked in groups, which are transposed together. A group has at least one feature for
# each thread. Beyond that it has enough to use whole cache lines of X, within these limits on its
# values: the lower repays a hand-off, and the upper bounds the memory.
GROUP_FEATURES = 8
MIN_GROUP_VALUES = 2**18
MAX_GROUP_VALUES = 2**23
# This many values can be transposed, or ranked, within the cache.
BLOCK_VALUES = 2**16
# The work of ranking one value, for `thread_count`.
RANKING_COST = 200
# Insertion sort mends a nearly sorted order if that takes at most this many moves for each value.
MAX_MOVES_PER_VALUE = 4
# A binary feature's bit in its word is `feature & BIT_MASK`.
BIT_MASK = WORD_BITS - 1


@strategy
class DenseRanks(NamedTuple):
    """The ranks of a matrix, with a row for each sample.

    They are stored by sample because most nodes are small: all that a subtree reads stays in cache.
    A row ends with the bits of the binary features (`ranks_binary.py`), so that a row of one-hot
    columns is short, and one pass finds all those that are constant in a node.
    """

    matrix: Ints
    columns: Ints  # for each feature: the column of `matrix` that holds its rank or its bit
    first_word: int  # the first column of bits
    # A thread's buffers:
    varying_bits: Ints  # for each column of bits: those that differ among the node's samples
    lane_columns: Ints  # for each lane: its feature's column

    def with_buffers(self, n_threads: int) -> "DenseRanks":
        """Return the same source, with any buffers that each thread needs. Python calls this."""
        n_words = self.matrix.shape[1] - self.first_word
        return self._replace(
            varying_bits=zeros_per_thread(n_threads, n_words + LANES, np.int32),
            lane_columns=zeros_per_thread(n_threads, LANES, np.int32),
        )

    def for_thread(self, thread: int) -> "DenseRanks":
        """Return the source with one thread's buffers, which the other methods need."""
        return DenseRanks(
            matrix=self.matrix,
            columns=self.columns,
            first_word=self.first_word,
            varying_bits=self.varying_bits[thread],
            lane_columns=self.lane_columns[thread],
        )

    def begin_node(self, samples: Ints, max_features: int) -> None:
        """Prepare to read about `max_features` features of these samples."""
        n_columns = self.matrix.shape[1]
        for column in range(self.first_word, n_columns, LANES):
            in_any = in_all = load_masked(
                self.matrix, (samples[0], column), LANES, n_columns - column
            )
            for i in range(len(samples)):
                words = load_masked(self.matrix, (samples[i], column), LANES, n_columns - column)
                in_any = in_any | words
                in_all = in_all & words
            store(self.varying_bits, column - self.first_word, in_any - in_all)

    def search_without_lane(
        self, context: Any, node: Node, feature: int, scan: int, sign: int
    ) -> int:
        """Search one feature by itself, if that is quicker than in a lane. Return its status."""
        word = self.columns[np.uint64(feature)] - self.first_word
        if word < 0:
            return CONSTANT if is_known_constant(node, feature) else UNKNOWN
        is_varying = (self.varying_bits[np.uint64(word)] >> (feature & BIT_MASK)) & 1
        return NOT_CONSTANT if is_varying else CONSTANT

    def search_features(
        self, context: Any, node: Node, samples: Ints, n_lanes: int, max_searched: int
    ) -> int:
        """Search up to `max_searched` of the lanes' features that are not constant. Count them."""
        return search_ranked_features(self, context, node, samples, n_lanes, max_searched)

    def partition_node(self, context: Any, node: Node, samples: Ints) -> int:
        """Partition the samples by the best split, and return how many categories that has."""
        return partition_by_ranks(self, context, node, samples)

    def gather_feature(self, feature: int, samples: Ints, out: Ints) -> None:
        """Write one feature's rank for each of the node's samples."""
        column = np.uint32(self.columns[feature])
        if column < self.first_word:
            for i in range(len(samples)):
                out[i] = self.matrix[samples[i], column]
        else:
            for i in range(len(samples)):
                out[i] = ((self.matrix[samples[i], column] >> (feature & BIT_MASK)) & 1) + 1

    def gather_ranks(self, samples: Ints, workspace: SplitWorkspace, n_lanes: int) -> None:
        """Write each lane's ranks to `workspace.keys`, and their range to the lane table."""
        lane_table = workspace.lane_table
        columns = self.lane_columns
        for lane in range(n_lanes):
            columns[lane] = self.columns[np.uint32(lane_table[FEATURE, lane])]
        ranges = lane_table[MIN_KEY:]  # MAX_KEY is the next row
        gather_lanes(
            self.matrix, samples, columns, n_lanes, workspace.keys, ranges, MAX_SAMPLES + 1
        )
        is_bit = load(columns, 0, LANES) >= self.first_word
        if bits(is_bit):
            _bits_to_ranks(is_bit, workspace, len(samples))

    def unpacked(self) -> Ints:
        """Return the ranks as (n_samples, n_features). Python calls this."""
        if self.first_word == self.matrix.shape[1]:
            return self.matrix
        ranks = self.matrix.take(self.columns, axis=1)
        for j in np.flatnonzero(self.columns >= self.first_word).tolist():
            ranks[:, j] = ((ranks[:, j] >> (j & BIT_MASK)) & 1) + 1
        return frozen(ranks)


@inline
def _bits_to_ranks(is_bit: Vector, workspace: SplitWorkspace, n_samples: int) -> None:
    """Replace the words in some lanes of the keys by their features' ranks, which are 1 and 2."""
    lane_table = workspace.lane_table
    features = load(lane_table, (FEATURE, 0), LANES)
    shifts = where(is_bit, features & BIT_MASK, 0)
    offsets = where(is_bit, full_like(features, 1), 0)
    masks = where(is_bit, offsets, -1)
    for i in range(n_samples):
        words = load(workspace.keys, (i, 0), LANES)
        store(workspace.keys, (i, 0), ((words >> shifts) & masks) + offsets)
    store(lane_table, (MIN_KEY, 0), where(is_bit, 1, load(lane_table, (MIN_KEY, 0), LANES)))
    store(lane_table, (MAX_KEY, 0), where(is_bit, 2, load(lane_table, (MAX_KEY, 0), LANES)))


@inline
def _as_ordered_integer(float_bits: int) -> int:
    """Return an int64 that sorts like the float64 of these bits: a negative one is reflected."""
    return float_bits ^ ((float_bits >> 63) & MAX_INT64)


@kernel
def _tag_with_indices(values: Floats, index_bits: int, tagged: Ints) -> None:
    """Write integers that sort like the values, but have their index in the lowest `index_bits`.

    Both arrays are (n_features, n_samples). Each NaN in `values` becomes ∞.
    """
    for j in range(len(values)):
        row = values[j]
        for i in range(len(row)):
            row[i] = row[i] if row[i] == row[i] else np.inf
        float_bits = row.view(np.int64)
        for i in range(len(row)):
            tagged[j, i] = (_as_ordered_integer(float_bits[i]) >> index_bits << index_bits) + i


@inline
def _tagged_index(item: int, index_bits: int) -> Any:
    return np.uint64(item & ((1 << index_bits) - 1))


@inline
def _rank_in_order(values: Floats, tagged: Ints, index_bits: int, ranks: Ints) -> int:
    """Write the ranks in the order of `tagged`. Return the highest, or 0 if that was not sorted."""
    rank = 0
    previous = -np.inf
    is_sorted = True
    for item in tagged:
        i = _tagged_index(item, index_bits)
        value = values[i]
        rank = add_if(rank, 1, value > previous)
        is_sorted &= value >= previous
        ranks[i] = rank
        previous = value
    return rank if is_sorted else 0


@inline
def _mend_order(values: Floats, tagged: Ints, index_bits: int) -> None:
    """Sort by insertion the items that tie but for their indices, unless that takes too long."""
    n_moves = 0
    for k in range(1, len(tagged)):
        item = tagged[k]
        hole = k
        while hole > 0 and tagged[hole - 1] >> index_bits == item >> index_bits:
            before = _tagged_index(tagged[hole - 1], index_bits)
            if values[before] <= values[_tagged_index(item, index_bits)]:
                break
            tagged[hole] = tagged[hole - 1]
            hole -= 1
        tagged[hole] = item
        n_moves += k - hole
        if n_moves > MAX_MOVES_PER_VALUE * k + MAX_MOVES_PER_VALUE**2:
            return


@kernel
def _assign_ranks(
    values: Floats, tagged: Ints, index_bits: int, ranks: Ints, max_ranks: Ints
) -> None:
    """Write each value's rank, given the sorted `tagged`. All are (n_features, n_samples).

    `max_ranks` gets each feature's highest rank, or 0 if its order was too far from ascending.
    """
    for j in range(len(values)):
        max_ranks[j] = _rank_in_order(values[j], tagged[j], index_bits, ranks[j])
        if max_ranks[j] == 0:
            _mend_order(values[j], tagged[j], index_bits)
            max_ranks[j] = _rank_in_order(values[j], tagged[j], index_bits, ranks[j])


def _rank_rows(values: Floats, ranks: Ints) -> tuple[Ints, Ints]:
    """Write the ranks within each row of a float64 matrix, whose NaNs become ∞.

    Return each row's rank of NaN, and whether it has any.

    Sorting values that are tagged with their indices is several times quicker than `argsort`. It
    fails only for many values that differ in no more than the bits which the indices replace.
    """
    index_bits = values.shape[1].bit_length()
    tagged = np.empty(values.shape, np.int64)
    max_ranks = np.empty(len(values), int)
    _tag_with_indices(values, index_bits, tagged)
    tagged.sort(axis=1)
    _assign_ranks(values, tagged, index_bits, ranks, max_ranks)
    for j in np.flatnonzero(max_ranks == 0):
        row = slice(j, j + 1)
        _assign_ranks(values[row], values[row].argsort(), index_bits, ranks[row], max_ranks[row])
    has_missing = values.max(axis=1) == np.inf
    return np.where(has_missing, max_ranks, max_ranks + 1), has_missing


def compute_ranks(values: Floats, ranks: Ints) -> int:
    """Write the ranks of some values. Return the rank of NaN, whether or not there is one."""
    missing_ranks, _ = _rank_rows(np.array(values[None], float, order="C"), ranks[None])
    return int(missing_ranks[0])


def _rank_columns(
    X: Floats, chosen: Ints, category_counts: Ints, ranks: Ints, n_jobs: int | None
) -> tuple[Ints, Ints]:
    """Write the ranks of the chosen columns of X to the first columns of `ranks`.

    Return each one's rank of a missing value, and whether it has any. `category_counts` has an
    item for each, which is 0 if it is numeric.
    """
    n_samples, n_chosen = len(X), len(chosen)
    has_missing = np.zeros(n_chosen, bool)
    missing_ranks = np.empty(n_chosen, int)
    n_threads = thread_count(n_jobs, RANKING_COST * n_samples * n_chosen)
    group_values = min(max(GROUP_FEATURES * n_samples, MIN_GROUP_VALUES), MAX_GROUP_VALUES)
    group_size = min(max(1, n_chosen), n_threads * math.ceil(group_values / n_samples / n_threads))
    group_X = np.empty((group_size, n_samples))
    group_ranks = np.empty((group_size, n_samples), np.int32)
    row_blocks = even_spans(n_samples, BLOCK_VALUES / group_size, n_threads)

    def encode_group(group: slice) -> None:
        n_in_group = group.stop - group.start
        counts = category_counts[group]
        columns = group if n_chosen == X.shape[1] else chosen[group]  # a slice copies nothing

        def transpose_values(rows: slice) -> None:
            group_X[:n_in_group, rows] = X[rows, columns].T

        def rank_block(block: slice) -> None:
            if not counts[block].all():
                found = _rank_rows(group_X[block], group_ranks[block])
                missing_ranks[group][block], has_missing[group][block] = found
            for j in block.start + np.flatnonzero(counts[block]):
                codes = group_X[j]
                is_known = (codes >= 0) & (codes < np.inf)
                group_ranks[j] = np.where(is_known, codes, counts[j]) + 1
                missing_ranks[group][j] = counts[j] + 1
                has_missing[group][j] = not is_known.all()

        def transpose_ranks(rows: slice) -> None:
            ranks[rows, group] = group_ranks[:n_in_group, rows].T

        feature_blocks = even_spans(n_in_group, BLOCK_VALUES / n_samples, n_threads)
        parallel_map(transpose_values, row_blocks, n_threads)
        parallel_map(rank_block, feature_blocks, n_threads)
        parallel_map(transpose_ranks, row_blocks, n_threads)

    for group in spans(n_chosen, group_size):
        encode_group(group)
    return missing_ranks, has_missing


def encode_dense(
    X: Matrix,
    n_categories: Mapping[int, int],
    binary: BinaryFeatures,
    n_jobs: int | None,
    n_extra: int,
) -> Encoded:
    """Rank a matrix, and leave `n_extra` more columns of ranks for the caller to write.

    `n_categories` has an item for each feature that holds the codes of categories. If X is sparse,
    the columns that are not `binary` are made dense.
    """
    n_samples, n_features = X.shape
    ranked = np.flatnonzero(~binary.is_binary)
    first_word = len(ranked) + n_extra
    shape = n_samples, first_word + binary.n_words
    require_memory(4 * math.prod(shape), f"Ranking {n_samples:,} rows of {n_features:,} columns")
    matrix = aligned_empty(shape, np.int32)
    has_missing = np.zeros(n_features + n_extra, bool)
    missing_ranks = np.append(2 + (binary.lowest < binary.highest), [n_samples + 1] * n_extra)
    category_counts = np.zeros(n_features + n_extra, int)
    category_counts[list(n_categories)] = [max(1, count) for count in n_categories.values()]
    columns = np.append(
        first_word + np.arange(n_features) // WORD_BITS, np.arange(len(ranked), first_word)
    )
    columns[ranked] = np.arange(len(ranked))

    values, chosen = X, ranked
    if not isinstance(X, np.ndarray):
        values, chosen = X[:, ranked].toarray(), np.arange(len(ranked))
    found = _rank_columns(values, chosen, category_counts[ranked], matrix, n_jobs)
    missing_ranks[ranked], has_missing[ranked] = found
    if binary.n_words:
        pack_bits(X, binary, matrix[:, first_word:], n_jobs)
    unallocated = np.empty(0)
    source = DenseRanks(
        matrix=frozen(matrix),
        columns=frozen(columns, np.int32),
        first_word=first_word,
        varying_bits=unallocated,
        lane_columns=unallocated,
    )
    return Encoded(
        X=X,
        source=source,
        features=all_features(has_missing, missing_ranks, category_counts),
        extra_ranks=matrix[:, len(ranked) : first_word],
    )
