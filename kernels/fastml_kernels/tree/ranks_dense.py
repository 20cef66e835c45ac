"""The ranks of a matrix as the split search reads them: in a dense row for each sample."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Ints, Matrix, aligned_empty, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import bits, load
from fastml_kernels.tree.criteria import N_BASE_SUMS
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
from fastml_kernels.tree.partition import partition_samples
from fastml_kernels.tree.ranks import rank_columns
from fastml_kernels.tree.ranks_binary import BinaryFeatures, pack_bits
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter_binary import (
    LOW_RANK,
    WORD_BITS,
    bit_of,
    find_varying_bits,
    search_binary_features,
    word_of,
    words_to_ranks,
)
from fastml_kernels.tree.splitter_keys import KeyRange, category_keys, missing_left_keys
from fastml_kernels.tree.splitter_lanes import partition_by_ranks, search_ranked_features
from fastml_kernels.tree.splitter_workspace import (
    FEATURE,
    MIN_KEY,
    N_LANE_FIELDS,
    SCAN,
    SIGN,
    SplitWorkspace,
    lane_feature,
)
from fastml_kernels.tree.thread_buffers import empty_per_thread, zeros_per_thread


@strategy
class DenseRanks(NamedTuple):
    """The ranks of a matrix.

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
    binary_lanes: Ints  # a second lane table, for the binary features

    def with_buffers(self, n_threads: int) -> "DenseRanks":
        """Return the same source, with any buffers that each thread needs. Python calls this."""
        n_words = self.matrix.shape[1] - self.first_word
        binary_lanes = empty_per_thread(n_threads, (N_LANE_FIELDS, LANES), np.int32)
        binary_lanes[:] = 0
        return self._replace(
            varying_bits=zeros_per_thread(n_threads, n_words + LANES, np.int32),
            lane_columns=zeros_per_thread(n_threads, LANES, np.int32),
            binary_lanes=binary_lanes,
        )

    def for_thread(self, thread: int) -> "DenseRanks":
        """Return the source with one thread's buffers, which the other methods need."""
        return DenseRanks(
            matrix=self.matrix,
            columns=self.columns,
            first_word=self.first_word,
            varying_bits=self.varying_bits[thread],
            lane_columns=self.lane_columns[thread],
            binary_lanes=self.binary_lanes[thread],
        )

    def begin_node(self, samples: Ints, max_features: int) -> None:
        """Prepare to read about `max_features` features of these samples."""
        find_varying_bits(self.matrix, self.first_word, samples, self.varying_bits)

    def search_without_lane(
        self, context: Any, node: Node, feature: int, scan: int, sign: int
    ) -> int:
        """Search one feature by itself, if that is quicker than in a lane. Return its status."""
        if not self.is_binary(feature):
            return CONSTANT if is_known_constant(node, feature) else UNKNOWN
        is_varying = bit_of(self.varying_bits[np.uint64(word_of(feature))], feature)
        return NOT_CONSTANT if is_varying else CONSTANT

    def search_features(
        self, context: Any, node: Node, samples: Ints, n_lanes: int, max_searched: int
    ) -> int:
        """Search up to `max_searched` of the lanes' features that are not constant. Count them."""
        lane_table = context.workspace.lane_table
        n_binary = 0
        has_one_slot = node.n_sums == N_BASE_SUMS and context.splitter.uses_sums()
        if has_one_slot and self.has_bits() and n_lanes <= max_searched:
            for lane in range(n_lanes):  # the binary features move to lanes of their own
                is_binary = self.is_binary(lane_feature(lane_table, lane))
                _copy_lane(lane_table, lane, self.binary_lanes, n_binary)
                _copy_lane(lane_table, lane, lane_table, lane - n_binary)
                n_binary += is_binary
        if n_binary > 0:
            search_binary_features(
                self.matrix, self.first_word, context, node, samples, self.binary_lanes, n_binary
            )
        if n_binary == n_lanes:
            return n_binary
        n_others = n_lanes - n_binary
        return n_binary + search_ranked_features(
            self, context, node, samples, n_others, max_searched
        )

    def partition_node(self, context: Any, node: Node, samples: Ints) -> int:
        """Partition the samples by the best split, and return how many categories that has."""
        feature = context.features.chosen[node.feature]
        if not self.is_binary(feature):
            return partition_by_ranks(self, context, node, samples)
        ranks = context.workspace.feature_ranks
        self.gather_feature(feature, samples, ranks)
        partition_samples(node, samples, ranks, LOW_RANK, context.workspace.entries)
        node.sample_below, node.sample_above = samples[0], samples[-1]
        return 0

    def compute_keys(
        self, context: Any, node: Node, feature: int, scan: int, ranks: Ints
    ) -> KeyRange:
        """Write the workspace's `feature_keys`, given the node's part of its `feature_ranks`."""
        if context.features.n_categories[feature] > 0:
            return category_keys(context, node, scan, len(ranks))
        return missing_left_keys(context.features, feature, ranks, context.workspace.feature_keys)

    def has_bits(self) -> bool:
        """Return whether any feature is stored as a bit."""
        return self.first_word < self.matrix.shape[1]

    def is_binary(self, feature: int) -> bool:
        """Return whether the feature is stored as a bit."""
        return self.columns[np.uint32(feature)] >= self.first_word

    def gather_feature(self, feature: int, samples: Ints, out: Ints) -> None:
        """Write one feature's rank for each of the node's samples."""
        column = np.uint32(self.columns[feature])
        if self.is_binary(feature):
            for i in range(len(samples)):
                out[i] = LOW_RANK + bit_of(self.matrix[samples[i], column], feature)
        else:
            for i in range(len(samples)):
                out[i] = self.matrix[samples[i], column]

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
        is_binary = load(columns, 0, LANES) >= self.first_word
        if bits(is_binary):
            words_to_ranks(is_binary, workspace, len(samples))

    def unpacked(self) -> Ints:
        """Return the ranks as (n_samples, n_features). Python calls this."""
        if not self.has_bits():
            return self.matrix
        ranks = self.matrix.take(self.columns, axis=1)
        for j in np.flatnonzero(self.columns >= self.first_word).tolist():
            ranks[:, j] = LOW_RANK + ((ranks[:, j] >> (j % WORD_BITS)) & 1)
        return frozen(ranks)


@strategy
class PlainRanks(NamedTuple):
    """`DenseRanks` with no bits and no categories, whose search is quicker to compile."""

    matrix: Ints  # (n_samples, n_features)

    def for_thread(self, thread: int) -> "PlainRanks":
        return self

    def begin_node(self, samples: Ints, max_features: int) -> None:
        pass

    def search_without_lane(
        self, context: Any, node: Node, feature: int, scan: int, sign: int
    ) -> int:
        return CONSTANT if is_known_constant(node, feature) else UNKNOWN

    def search_features(
        self, context: Any, node: Node, samples: Ints, n_lanes: int, max_searched: int
    ) -> int:
        return search_ranked_features(self, context, node, samples, n_lanes, max_searched)

    def partition_node(self, context: Any, node: Node, samples: Ints) -> int:
        return partition_by_ranks(self, context, node, samples)

    def compute_keys(
        self, context: Any, node: Node, feature: int, scan: int, ranks: Ints
    ) -> KeyRange:
        return missing_left_keys(context.features, feature, ranks, context.workspace.feature_keys)

    def gather_feature(self, feature: int, samples: Ints, out: Ints) -> None:
        for i in range(len(samples)):
            out[i] = self.matrix[samples[i], np.uint32(feature)]

    def gather_ranks(self, samples: Ints, workspace: SplitWorkspace, n_lanes: int) -> None:
        features = workspace.lane_table[FEATURE]
        ranges = workspace.lane_table[MIN_KEY:]  # MAX_KEY is the next row
        gather_lanes(
            self.matrix, samples, features, n_lanes, workspace.keys, ranges, MAX_SAMPLES + 1
        )


@inline
def _copy_lane(source: Ints, lane: int, target: Ints, target_lane: int) -> None:
    """Give a lane of one lane table the feature of a lane of another."""
    target[FEATURE, target_lane] = source[FEATURE, lane]
    target[SCAN, target_lane] = source[SCAN, lane]
    target[SIGN, target_lane] = source[SIGN, lane]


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
    found = rank_columns(values, chosen, category_counts[ranked], matrix, n_jobs)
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
        binary_lanes=unallocated,
    )
    return Encoded(
        X=X,
        source=source,
        features=all_features(has_missing, missing_ranks, category_counts),
        extra_ranks=matrix[:, len(ranked) : first_word],
    )
