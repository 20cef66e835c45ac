"""Features as ranks: integers in the order of the values, computed once for all a fit's trees.

Ranks count from 1, equal values have equal ranks, and a missing value has the highest rank of its
feature. The rank of a category is its code + 1.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import even_spans, parallel_map, spans, thread_count
from fastml_kernels.tree.branch_free import MAX_INT64, add_if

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


@inline
def _as_ordered_integer(value: float) -> Any:
    """Return an int64 that sorts like the value: its bits, reflected if it is negative."""
    float_bits = np.float64(value).view(np.int64)
    return float_bits ^ ((float_bits >> 63) & MAX_INT64)


@kernel
def _tag_with_indices(values: Floats, index_bits: int, tagged: Ints) -> None:
    """Write integers that sort like the values, but have their index in the lowest `index_bits`.

    Both arrays are (n_features, n_samples). Each NaN in `values` becomes ∞.
    """
    for j in range(len(values)):
        row = values[j]
        for i in range(len(row)):
            value = row[i] if row[i] == row[i] else np.inf
            row[i] = value
            tagged[j, i] = (_as_ordered_integer(value) >> index_bits << index_bits) + i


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

    `max_ranks` gets each feature's highest rank, or 0 if its values were not quite in order.
    """
    for j in range(len(values)):
        max_ranks[j] = _rank_in_order(values[j], tagged[j], index_bits, ranks[j])


@kernel
def _mend_ranks(
    values: Floats, tagged: Ints, index_bits: int, ranks: Ints, max_ranks: Ints
) -> None:
    """Rank again the features that `_assign_ranks` left at 0. They stay so if far from in order.

    This is a kernel of its own so that a small table, which seldom needs it, compiles less.
    """
    for j in range(len(values)):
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
    if not max_ranks.all():
        _mend_ranks(values, tagged, index_bits, ranks, max_ranks)
    for j in np.flatnonzero(max_ranks == 0):
        row = slice(j, j + 1)
        _assign_ranks(values[row], values[row].argsort(), index_bits, ranks[row], max_ranks[row])
    has_missing = values.max(axis=1) == np.inf
    return np.where(has_missing, max_ranks, max_ranks + 1), has_missing


def compute_ranks(values: Floats, ranks: Ints) -> int:
    """Write the ranks of some values. Return the rank of NaN, whether or not there is one."""
    missing_ranks, _ = _rank_rows(np.array(values[None], float, order="C"), ranks[None])
    return int(missing_ranks[0])


def rank_columns(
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
