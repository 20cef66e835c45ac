"""The ranks of a sparse matrix, and a split search whose cost follows the number of non-zeros.

Only a feature's non-zero values are sorted. The sums of its zeros are what is left of the node's.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import inline, strategy, subroutine
from fastml_kernels.tree.branch_free import add_if
from fastml_kernels.tree.criteria import N_BASE_SUMS, add_sample, clear
from fastml_kernels.tree.features import CONSTANT, NOT_CONSTANT, SEARCHED, Encoded, all_features
from fastml_kernels.tree.node import Node
from fastml_kernels.tree.packing import entry_key, entry_position, make_entry
from fastml_kernels.tree.random_draws import random_threshold
from fastml_kernels.tree.ranks import compute_ranks
from fastml_kernels.tree.sorting import sort_entries
from fastml_kernels.tree.splitter_keys import (
    KeyRange,
    key_under_threshold,
    missing_left_keys,
    random_threshold_keys,
)
from fastml_kernels.tree.splitter_lanes import partition_by_ranks, search_ranked_features
from fastml_kernels.tree.splitter_sorted import evaluate_split, scan_sorted
from fastml_kernels.tree.splitter_workspace import MAX_KEY, MIN_KEY, SplitWorkspace, lane_feature
from fastml_kernels.tree.thread_buffers import empty_per_thread, zeros_per_thread

# The items of `SparseRanks.state`.
NODE_STAMP, USES_LISTS = range(2)
# The columns of `SparseRanks.links`.
ENTRY, NEXT_LINK = range(2)
END_OF_LIST = -1


class CompressedRanks(NamedTuple):
    """Ranks in CSR or CSC form: row or column i is `indptr[i]:indptr[i + 1]` of the other two."""

    indptr: Ints
    indices: Ints
    ranks: Ints


@inline
def _stamped(stamp: int, index: int) -> int:
    """Return an index that is valid only at the node with this stamp, so it needs no clearing."""
    return make_entry(stamp, index)


@inline
def _is_current(stamped: int, stamp: int) -> bool:
    """Return whether a stamped index was written at the node with this stamp."""
    return entry_key(stamped) == stamp


@inline
def _first_link(list_heads: Ints, feature: int, stamp: int) -> int:
    """Return the first link of a feature's list at the node with this stamp, or `END_OF_LIST`."""
    head = list_heads[feature]
    return entry_position(head) if _is_current(head, stamp) else END_OF_LIST


@subroutine
def _list_nonzeros(ranks: "SparseRanks", feature: int, entries: Ints) -> int:
    """Write an entry (rank, position) for each of the node's non-zeros in a feature.

    Return their number.
    """
    stamp = ranks.state[NODE_STAMP]
    count = 0
    if ranks.state[USES_LISTS]:
        link = _first_link(ranks.list_heads, feature, stamp)
        while link >= 0:
            entry = ranks.links[link, ENTRY]
            link = ranks.links[link, NEXT_LINK]
            entries[count] = entry
            count += 1
        return count
    csc = ranks.csc
    for k in range(csc.indptr[feature], csc.indptr[feature + 1]):
        # Every entry is written, and the next overwrites it unless its sample is in the node.
        stamped = ranks.positions[csc.indices[k]]
        entries[count] = make_entry(csc.ranks[k], entry_position(stamped))
        count = add_if(count, 1, _is_current(stamped, stamp))
    return count


@inline
def _scan_nonzeros(
    context: Any, node: Node, entries: Ints, zero_key: int, scan: int, sign: int
) -> None:
    """Evaluate the thresholds among the negatives, after the zeros, and among the positives."""
    stats = context.stats
    n_sums = node.n_sums
    sort_entries(entries, context.workspace.sort_buffer)
    n_negative = 0
    while n_negative < len(entries) and entry_key(entries[n_negative]) < zero_key:
        n_negative += 1
    positive = entries[n_negative:]
    left = context.workspace.sums[:n_sums]
    clear(left, n_sums)
    if n_negative > 0:
        scan_sorted(stats, context.limits, node, entries[:n_negative], left, scan, sign)
        clear(left, n_sums)
    if len(positive) > 0:
        # The negative values and the zeros are the whole node less the positive values.
        for entry in positive:
            add_sample(stats, entry_position(entry), left, 0, max(N_BASE_SUMS, n_sums))
        for k in range(n_sums):
            left[k] = stats.total[k] - left[k]
        evaluate_split(stats, context.limits, node, left, scan, sign, zero_key)
        scan_sorted(stats, context.limits, node, positive, left, scan, sign)


@strategy
class SparseRanks(NamedTuple):
    """One ranking of all the values of a sparse matrix. The methods are those of `DenseRanks`.

    A large node reads the CSC column of each feature that it searches. A small one reads its
    samples' CSR rows once, and puts their non-zeros in a linked list for each feature.
    """

    csr: CompressedRanks
    csc: CompressedRanks
    zero_rank: int
    # A thread's buffers:
    state: Ints  # the current node's stamp, and whether it uses linked lists
    positions: Ints  # for each sample: its stamped position in the node
    list_heads: Ints  # for each feature: the stamped first link of its list
    links: Ints  # (n_nonzeros, 2): an entry, and the next link
    entries: Ints

    def with_buffers(self, n_threads: int) -> "SparseRanks":
        n_samples = len(self.csr.indptr) - 1
        n_features = len(self.csc.indptr) - 1
        return self._replace(
            state=zeros_per_thread(n_threads, 2, int),
            positions=zeros_per_thread(n_threads, n_samples, int),
            list_heads=zeros_per_thread(n_threads, n_features, int),
            links=empty_per_thread(n_threads, (len(self.csr.ranks), 2), int),
            entries=empty_per_thread(n_threads, (n_samples + 1,), int),
        )

    def for_thread(self, thread: int) -> "SparseRanks":
        return SparseRanks(
            csr=self.csr,
            csc=self.csc,
            zero_rank=self.zero_rank,
            state=self.state[thread],
            positions=self.positions[thread][: len(self.csr.indptr) - 1],
            list_heads=self.list_heads[thread][: len(self.csc.indptr) - 1],
            links=self.links[thread],
            entries=self.entries[thread],
        )

    def begin_node(self, samples: Ints, max_features: int) -> None:
        stamp = self.state[NODE_STAMP] + 1
        # The node's rows or the searched columns, whichever are the smaller part of the matrix.
        uses_lists = len(samples) * len(self.list_heads) < max_features * len(self.positions)
        self.state[NODE_STAMP] = stamp
        self.state[USES_LISTS] = uses_lists
        if not uses_lists:
            for i in range(len(samples)):
                self.positions[samples[i]] = _stamped(stamp, i)
            return
        csr = self.csr
        n_links = 0
        for i in range(len(samples)):
            for k in range(csr.indptr[samples[i]], csr.indptr[np.int64(samples[i]) + 1]):
                feature = csr.indices[k]
                next_link = _first_link(self.list_heads, feature, stamp)
                self.links[n_links, ENTRY] = make_entry(csr.ranks[k], i)
                self.links[n_links, NEXT_LINK] = next_link
                self.list_heads[feature] = _stamped(stamp, n_links)
                n_links += 1

    def search_without_lane(
        self, context: Any, node: Node, feature: int, scan: int, sign: int
    ) -> int:
        stamp = self.state[NODE_STAMP]
        if self.state[USES_LISTS] and not _is_current(self.list_heads[feature], stamp):
            return CONSTANT
        entries = self.entries[: _list_nonzeros(self, feature, self.entries)]
        has_zeros = len(entries) < node.end - node.start
        min_rank = max_rank = self.zero_rank if has_zeros else entry_key(entries[0])
        for entry in entries:
            min_rank = min(min_rank, entry_key(entry))
            max_rank = max(max_rank, entry_key(entry))
        if min_rank == max_rank:
            return CONSTANT
        has_missing = max_rank == context.features.missing_ranks[feature]
        if has_missing or not context.splitter.uses_sums():
            return NOT_CONSTANT

        zero_key = self.zero_rank
        if context.limits.random_thresholds:
            values = context.features.rank_values
            threshold = random_threshold(node.seed, scan, values[min_rank], values[max_rank])
            for i in range(len(entries)):
                key = key_under_threshold(values[entry_key(entries[i])] > threshold)
                entries[i] = make_entry(key, entry_position(entries[i]))
            zero_key = key_under_threshold(threshold < 0)
            count = 0
            for entry in entries:  # drop those on the side of the zeros, to be counted with them
                entries[count] = entry
                count = add_if(count, 1, entry_key(entry) != zero_key)
            entries = entries[:count]
        _scan_nonzeros(context, node, entries, zero_key, scan, sign)
        return SEARCHED

    def search_features(
        self, context: Any, node: Node, samples: Ints, n_lanes: int, max_searched: int
    ) -> int:
        return search_ranked_features(self, context, node, samples, n_lanes, max_searched)

    def partition_node(self, context: Any, node: Node, samples: Ints) -> int:
        return partition_by_ranks(self, context, node, samples)

    def compute_keys(
        self, context: Any, node: Node, feature: int, scan: int, ranks: Ints
    ) -> KeyRange:
        keys = context.workspace.feature_keys
        if context.limits.random_thresholds:
            return random_threshold_keys(context.features, node, feature, scan, ranks, keys)
        return missing_left_keys(context.features, feature, ranks, keys)

    def gather_feature(self, feature: int, samples: Ints, out: Ints) -> None:
        for i in range(len(samples)):
            out[i] = self.zero_rank
        for entry in self.entries[: _list_nonzeros(self, feature, self.entries)]:
            out[entry_position(entry)] = entry_key(entry)

    def gather_ranks(self, samples: Ints, workspace: SplitWorkspace, n_lanes: int) -> None:
        ranks = workspace.feature_ranks
        for lane in range(n_lanes):
            self.gather_feature(lane_feature(workspace.lane_table, lane), samples, ranks)
            min_rank = max_rank = ranks[0]
            for i in range(len(samples)):
                workspace.keys[i, lane] = ranks[i]
                min_rank = min(min_rank, ranks[i])
                max_rank = max(max_rank, ranks[i])
            workspace.lane_table[MIN_KEY, lane] = min_rank
            workspace.lane_table[MAX_KEY, lane] = max_rank


def _compressed(matrix: Matrix) -> CompressedRanks:
    indices = frozen(matrix.indices, np.int32).view(np.uint32)
    return CompressedRanks(frozen(matrix.indptr, np.int64), indices, frozen(matrix.data))


def encode_sparse(X: Matrix) -> Encoded:
    """Rank a CSR matrix. All its features share one ranking, which includes zero."""
    n_features = X.shape[1]
    values = np.append(X.data.astype(float), 0)
    ranks = np.empty(len(values), np.int32)
    missing_rank = compute_ranks(values, ranks)
    nonzero_ranks = np.where(X.data != 0, ranks[:-1], 0)
    csr = sparse.csr_array((nonzero_ranks, X.indices, X.indptr), X.shape, copy=True)
    csr.eliminate_zeros()
    unallocated = np.empty(0)
    sparse_ranks = SparseRanks(
        csr=_compressed(csr),
        csc=_compressed(csr.tocsc()),
        zero_rank=int(ranks[-1]),
        state=unallocated,
        positions=unallocated,
        list_heads=unallocated,
        links=unallocated,
        entries=unallocated,
    )
    has_missing = np.zeros(n_features, bool)
    has_missing[X.indices[np.isnan(values[:-1])]] = True
    rank_values = np.zeros(missing_rank + 1)
    rank_values[ranks] = values
    features = all_features(
        has_missing=has_missing,
        missing_ranks=np.full(n_features, missing_rank),
        n_categories=np.zeros(n_features, int),
        rank_values=rank_values,
    )
    return Encoded(X=X, source=sparse_ranks, features=features)
