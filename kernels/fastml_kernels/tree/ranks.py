"""Columns as ranks, which keep the order of the values as given and are made once for all trees.

Ranks count from 1, and a missing value has the highest. A category's rank is its code + 1.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel, strategy
from fastml_kernels.runtime.simd import load, maximum, minimum, prefetch, store, take
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count
from fastml_kernels.tree.grower_records import COLUMN, HIGH, LOW, Limits, Node, Room
from fastml_kernels.tree.sorting import LANES

# What a layout knows of a column before it has a lane.
UNKNOWN, CONSTANT, SEARCHED, NEEDS_LANE = range(4)
MOST_ROWS = 2**30
# Columns that are ranked together share the cache lines of X, but each needs scratch space.
COLUMNS_AT_ONCE, VALUES_AT_ONCE = 8, 2**23
ROWS_AHEAD, SORTING_COST = 16, 200


class Columns(NamedTuple):
    """The columns that a tree may test, and what is known of all."""

    chosen: Ints  # the tree's own columns are places in this list
    signs: Ints  # of the monotonic constraints, for each place
    missing: Ints  # for each column: the rank of a missing value
    n_categories: Ints  # or 0
    starts: Ints  # for random cuts: rank r stands for `values[starts[column] + r]`
    values: Floats


class Encoded(NamedTuple):
    """A training matrix, ready for growing trees."""

    X: Matrix
    ranks: Any  # `DenseRanks` or `SparseRanks`
    columns: Columns
    gappy: list[int]  # the columns that have missing values
    spare: Any = None  # further columns of ranks, for the caller to write


@strategy
class DenseRanks(NamedTuple):
    """Row by row, because most nodes are small: all that a subtree reads then stays in cache."""

    ranks: Ints

    def private(self) -> "DenseRanks":
        """Return the ranks for another thread's use."""
        return self

    def enter(self, rows: Ints, n_tried: int) -> None:
        """Prepare to search a node."""

    def search_alone(self, job: Any, node: Node, column: int, turn: int, sign: int) -> int:
        """Search a column without a lane, if that is quicker."""
        return UNKNOWN

    def line(self, column: int, rows: Ints, keys: Ints) -> None:
        """Write one column's ranks."""
        for i in range(len(rows)):
            keys[i] = self.ranks[rows[i], np.uint32(column)]

    def fill(self, rows: Ints, room: Room) -> None:
        """Write each lane's ranks to the keys, and their range to the lanes."""
        columns = load(room.lanes, (COLUMN, 0), LANES)
        low = high = take(self.ranks[rows[0]], columns)
        first, last = room.lanes[COLUMN, 0], room.lanes[COLUMN, LANES - 1]
        for i in range(len(rows)):
            ahead = rows[np.uint32(min(i + ROWS_AHEAD, len(rows) - 1))]
            prefetch(self.ranks, (ahead, first))
            prefetch(self.ranks, (ahead, last))
            keys = take(self.ranks[rows[i]], columns)
            store(room.keys, (i, 0), keys)
            low, high = minimum(low, keys), maximum(high, keys)
        store(room.lanes, (LOW, 0), low)
        store(room.lanes, (HIGH, 0), high)


@kernel
def _label(bits: Ints, n_bits: int, labelled: Ints) -> None:
    """Write integers that sort like the floats of these bits, but end in their row's number."""
    for i in range(len(bits)):
        ordered = bits[i] ^ (bits[i] >> 63 & 2**63 - 1)
        labelled[i] = (ordered >> n_bits << n_bits) + i


@kernel
def _count_up(values: Floats, order: Ints, n_bits: int, ranks: Ints) -> int:
    """Write the ranks and return the highest, or 0 if the order is not sorted after all."""
    rank, last, is_sorted = 0, -np.inf, True
    for labelled in order:
        row = np.uint64(labelled & (1 << n_bits) - 1)
        rank, is_sorted = rank + (values[row] > last), is_sorted & (values[row] >= last)
        ranks[row], last = rank, values[row]
    return rank if is_sorted else 0


def rank(values: Floats, ranks: Ints) -> int:
    """Write the ranks of float64 values, and return that of NaN, whether or not there is one.

    Sorting labelled values is several times quicker than `argsort`. It fails only for values that
    differ in no more than the bits which the labels take.
    """
    has_gaps = bool(np.isnan(values.max()))
    values = frozen(np.where(np.isnan(values), np.inf, values) if has_gaps else values)
    order, n_bits = np.empty(len(values), np.int64), len(values).bit_length()
    _label(values.view(np.int64), n_bits, order)
    order.sort()
    if not (highest := _count_up(values, order, n_bits, ranks)):
        highest = _count_up(values, values.argsort(), n_bits, ranks)
    return highest + (not has_gaps)


def values_by_rank(values: Floats, ranks: Ints, missing: int) -> Floats:
    """Return the value of each rank, from the unused 0 to the missing."""
    table = np.zeros(missing + 1)
    table[ranks] = values
    return table


def all_columns(missing: Ints, n_categories: Ints, starts: Ints, values: Floats) -> Columns:
    """Return the columns for a tree that may test them all, with no constraints."""
    numbers = np.arange(len(missing)), np.zeros(len(missing)), missing, n_categories, starts
    chosen, signs, missing, n_categories, starts = (frozen(array, np.int64) for array in numbers)
    return Columns(chosen, signs, missing, n_categories, starts, frozen(values))


def encode_dense(
    X: Floats, n_categories: Mapping[int, int], limits: Limits, n_jobs: int | None, n_spare: int
) -> Encoded:
    """Return the ranks of dense rows. `n_categories` is for the columns that hold codes."""
    n_rows, n_columns = X.shape
    require_memory(4 * X.size, f"Ranking {n_rows:,} rows of {n_columns:,} columns")
    ranks = aligned_empty((n_rows, n_columns + n_spare), np.int32)
    tables = [np.empty(0)] * n_columns
    missing, counts, highest = np.zeros((3, n_columns + n_spare), int)
    missing[n_columns:] = n_rows + 1
    counts[list(n_categories)] = [max(1, count) for count in n_categories.values()]

    def encode(cut: slice) -> None:
        block = np.empty((cut.stop - cut.start, n_rows))
        lines: Ints = np.empty(block.shape, np.int32)
        for rows in spans(n_rows, 2**13):  # a transpose that fits in cache
            block[:, rows] = X[rows, cut].T
        for j, values, line in zip(range(cut.start, cut.stop), block, lines, strict=True):
            check_interrupt()
            if counts[j]:
                line[:], missing[j] = np.where(values >= 0, values, counts[j]) + 1, counts[j] + 1
            else:
                missing[j] = rank(values, line)
                if limits.is_random:
                    tables[j] = values_by_rank(values, line, missing[j])
        ranks[:, cut], highest[cut] = lines.T, lines.max(axis=1)

    n_threads = thread_count(n_jobs, SORTING_COST * X.size)
    size = min(COLUMNS_AT_ONCE, VALUES_AT_ONCE / n_rows, -(-n_columns // n_threads))
    parallel_map(encode, spans(n_columns, size), n_threads)
    starts = np.cumsum([0, *map(len, tables)])
    columns = all_columns(missing, counts, starts, np.concatenate(tables))
    return Encoded(
        X,
        DenseRanks(frozen(ranks)),
        columns,
        np.flatnonzero(highest == missing).tolist(),
        ranks[:, n_columns:],
    )
