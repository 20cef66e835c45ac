"""Contingency tables: the total sample weight of each combination of some columns' categories.

The input is an (n_samples, n_columns) matrix of category codes, where −1 is a missing value. A
column's *cardinality* is its number of categories. Structure search and semi-naive Bayes need the
table of a few columns with each other column in turn, and get them all from one pass over the rows.

Two things shorten that pass. Columns of low cardinality are packed into a *bundle*, as the digits
of one mixed-radix number, so that one addition counts several of them. And identical rows are
merged, and counted once with the sum of their weights.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.streams import draw
from fastml_kernels.runtime.threads import check_interrupt, spans

# A bundle may take one value for so many rows, up to a limit. Larger bundles need fewer additions
# for each row, but their tables take longer to clear and to unpack.
ROWS_PER_BUNDLE_VALUE = 512
MAX_BUNDLE_CARDINALITY = 128
# More additions in one kernel call spend less time in Python, but answer Ctrl-C later.
ADDITIONS_PER_CALL = 2**20
# Flat indices are computed for so many rows at a time, which keeps them in cache.
ROWS_PER_BATCH = 2**10
# 2⁶⁴ divided by the golden ratio, as in Fibonacci hashing.
HASH_MULTIPLIER = 0x9E3779B97F4A7C15


class BundleLayout(NamedTuple):
    """How columns are packed into bundles. The first three arrays have an entry for each column.

    Column j adds (code + shifts[j]) · place_values[j] to the value of bundle `bundle_of[j]`. If
    that bundle has the value v, the column's code is `decoded[decoded_offsets[j] + v]`.
    """

    bundle_of: Ints
    place_values: Ints
    shifts: Ints  # 1 if the column has missing values, so that their digit is 0
    decoded_offsets: Ints  # (n_columns + 1,)
    decoded: Ints
    bundle_offsets: Ints  # (n_bundles + 1,): where each bundle's values start in a table


def _plan_bundles(cardinalities: Ints, has_missing: Ints, max_cardinality: int) -> BundleLayout:
    """Pack the columns greedily, smallest first, into bundles of up to `max_cardinality` values."""
    shifts = has_missing.astype(int)
    radices = np.maximum(1, cardinalities + shifts).tolist()
    bundle_of = [0] * len(radices)
    place_values = [1] * len(radices)
    bundle_cardinalities: list[int] = []
    for j in np.argsort(radices, kind="stable"):
        if not bundle_cardinalities or bundle_cardinalities[-1] * radices[j] > max_cardinality:
            bundle_cardinalities.append(1)
        bundle_of[j] = len(bundle_cardinalities) - 1
        place_values[j] = bundle_cardinalities[-1]
        bundle_cardinalities[-1] *= radices[j]
    decoded = [
        np.arange(bundle_cardinalities[bundle_of[j]]) // place_values[j] % radices[j] - shifts[j]
        for j in range(len(radices))
    ]
    return BundleLayout(
        bundle_of=frozen(bundle_of, int),
        place_values=frozen(place_values, int),
        shifts=frozen(shifts),
        decoded_offsets=frozen(np.cumsum([0, *map(len, decoded)]), int),
        decoded=frozen(np.concatenate(decoded), int),
        bundle_offsets=frozen(np.cumsum([0, *bundle_cardinalities]), int),
    )


@inline
def _are_equal(first: Ints, second: Ints) -> bool:
    """Compare two rows. There is no early exit, so that the loop is vectorised."""
    difference = 0
    for b in range(len(second)):
        difference |= first[b] ^ second[b]
    return difference == 0


@kernel
def _bundle_and_merge_rows(
    layout: BundleLayout,
    codes: Ints,
    sample_weight: Floats,
    hash_table: Ints,
    distinct_rows: Ints,
    distinct_weight: Floats,
    n_distinct: int,
) -> int:
    """Pack rows of `codes` into bundles, merge the identical ones, and return the new `n_distinct`.

    A new row is appended to `distinct_rows`, which is (capacity, n_bundles), and every row's weight
    is added to its entry of `distinct_weight`. `hash_table` holds indices of distinct rows, or −1.
    It uses linear probing, and its length is a power of two.
    """
    for i in range(len(codes)):
        row = distinct_rows[n_distinct]
        for b in range(len(row)):
            row[b] = 0
        for j in range(codes.shape[1]):
            digit = codes[i, j] + layout.shifts[j]
            row[np.uint64(layout.bundle_of[j])] += digit * layout.place_values[j]
        row_hash = np.uint64(0)
        for value in row:
            row_hash = row_hash * np.uint64(HASH_MULTIPLIER) + np.uint64(value)
        slot = np.int64(draw(row_hash, 1) >> np.uint64(20))  # SplitMix64 scrambles the bits
        while True:
            slot &= len(hash_table) - 1
            if hash_table[slot] < 0:
                hash_table[slot] = n_distinct
                distinct_weight[n_distinct] = 0
                n_distinct += 1
            if _are_equal(distinct_rows[hash_table[slot]], row):
                break
            slot += 1
        distinct_weight[hash_table[slot]] += sample_weight[i]
    return n_distinct


@inline
def _append_digit(index: int, code: int, cardinality: int) -> int:
    """Return index · cardinality + code, or −1 if either is −1.

    Missing values are unpredictable, so the sign bit is spread into a mask in place of a branch.
    """
    return (index * cardinality + code) | ((index | code) >> 63)


@inline
def _ravel_rows(
    layout: BundleLayout, rows: Ints, columns: Ints, cardinalities: Ints, indices: Ints
) -> None:
    """Write each row's flat index in the C-ordered table of `columns`, as `ravel_multi_index` does.

    `rows` is (n_rows, n_bundles), and `indices` is (n_rows,). A row in which one of the columns is
    missing gets −1.
    """
    for i in range(len(indices)):
        indices[i] = 0
    for j in columns:
        decoded = layout.decoded[layout.decoded_offsets[j] :]
        bundle = np.uint64(layout.bundle_of[j])
        cardinality = cardinalities[j]
        for i in range(len(indices)):
            indices[i] = _append_digit(indices[i], decoded[np.uint32(rows[i, bundle])], cardinality)


@kernel
def _ravel_codes(
    layout: BundleLayout, rows: Ints, columns: Ints, cardinalities: Ints, indices: Ints
) -> None:
    """Write the flat index of each of the (n_rows, n_bundles) rows, as `_ravel_rows` does."""
    _ravel_rows(layout, rows, columns, cardinalities, indices)


@inline
def _add_rows(
    rows: Ints, indices: Ints, sample_weight: Floats, offsets: Ints, counts: Floats
) -> None:
    """Add each row's weight to its index's table, once for each bundle. The index −1 is skipped.

    Two rows are taken at a time, since the loop over one row's few bundles is mostly overhead.
    """
    table_size = offsets[-1]
    n_bundles = rows.shape[1]
    for i in range(0, len(indices), 2):
        k = min(i + 1, len(indices) - 1)
        first_row = rows[np.uint64(i)]
        second_row = rows[np.uint64(k)]
        first_index = indices[np.uint64(i)]
        second_index = indices[np.uint64(k)] if k > i else -1
        # A skipped row adds zero to the first table, which needs no branch.
        first_weight = sample_weight[np.uint64(i)] if first_index >= 0 else 0.0
        second_weight = sample_weight[np.uint64(k)] if second_index >= 0 else 0.0
        first_table = max(0, first_index) * table_size
        second_table = max(0, second_index) * table_size
        for b in range(n_bundles):
            offset = offsets[b]
            counts[np.uint64(first_table + offset + first_row[b])] += first_weight
            counts[np.uint64(second_table + offset + second_row[b])] += second_weight


@inline
def _count_chunk(
    start: int,
    stop: int,
    thread: int,
    counts: Floats,
    layout: BundleLayout,
    rows: Ints,
    sample_weight: Floats,
    columns: Ints,
    cardinalities: Ints,
    workspace: Ints,
) -> None:
    for first in range(start, stop, ROWS_PER_BATCH):
        indices = workspace[thread, : min(ROWS_PER_BATCH, stop - first)]
        batch = rows[first:]
        _ravel_rows(layout, batch, columns, cardinalities, indices)
        _add_rows(batch, indices, sample_weight[first:], layout.bundle_offsets, counts)


@kernel
def _count_bundles(
    chunks: Chunks,
    layout: BundleLayout,
    rows: Ints,
    sample_weight: Floats,
    columns: Ints,
    cardinalities: Ints,
    workspace: Ints,
) -> None:
    """Add rows to the contingency tables of `columns` against each bundle, in the chunks' total.

    counts[the flat index of row i's `columns`, bundle_offsets[b] + rows[i, b]] += sample_weight[i]

    `rows` is (n_rows, n_bundles), and `workspace` is (n_threads, ROWS_PER_BATCH). A row in which
    one of the columns is missing is skipped.
    """
    arguments = layout, rows, sample_weight, columns, cardinalities, workspace
    sum_over_chunks(chunks, _count_chunk, arguments)


@kernel
def _unbundle_counts(
    layout: BundleLayout, bundle_counts: Floats, offsets: Ints, counts: Floats
) -> None:
    """Marginalise the counts of bundles into those of their columns, and add them to `counts`.

    counts[index, offsets[j] + c] += Σ bundle_counts[index, v], over the values v of column j's
    bundle in which it has the code c. Both arrays have one row for each index.
    """
    for index in range(len(bundle_counts)):
        for j in range(len(layout.bundle_of)):
            decoded = layout.decoded[layout.decoded_offsets[j] : layout.decoded_offsets[j + 1]]
            source = bundle_counts[index, layout.bundle_offsets[layout.bundle_of[j]] :]
            target = counts[index, offsets[j] :]
            for value in range(len(decoded)):
                if source[value] != 0 and decoded[value] >= 0:
                    target[np.uint64(decoded[value])] += source[value]


class ContingencyCounter:
    """Holds the distinct rows of a matrix of codes, and computes contingency tables from them.

    Attributes
    ----------
    cardinalities, has_missing : ndarray of shape (n_columns,)
    offsets : ndarray of shape (n_columns + 1,)
        Where each column's categories start on the last axis of `tables_with_each_column`.
    sample_weight : ndarray of shape (n_distinct_rows,)
    """

    def __init__(
        self,
        codes: Ints,
        cardinalities: Ints,
        sample_weight: Floats | None = None,
        n_jobs: int | None = None,
    ) -> None:
        n_samples, n_columns = codes.shape
        self.cardinalities = frozen(cardinalities, int)
        self.offsets = frozen(np.append(0, self.cardinalities.cumsum()))
        self.has_missing: Ints = np.zeros(n_columns, bool)
        if codes.min(initial=0) < 0:  # much quicker than the minimum of each column
            self.has_missing = codes.min(axis=0) < 0
        max_cardinality = min(MAX_BUNDLE_CARDINALITY, n_samples // ROWS_PER_BUNDLE_VALUE)
        self._layout = _plan_bundles(self.cardinalities, self.has_missing, max_cardinality)
        if sample_weight is None:
            sample_weight = np.ones(n_samples)

        n_bundles = len(self._layout.bundle_offsets) - 1
        distinct_rows = np.empty((n_samples, n_bundles), np.int32)
        hash_table = np.full(2 << n_samples.bit_length(), -1)  # at most half full
        distinct_weight = np.empty(n_samples)
        n_distinct = 0
        for rows in spans(n_samples, ADDITIONS_PER_CALL / n_columns):
            check_interrupt()
            n_distinct = _bundle_and_merge_rows(
                self._layout,
                frozen(codes[rows], np.int32),
                frozen(sample_weight[rows], float),
                hash_table,
                distinct_rows,
                distinct_weight,
                n_distinct,
            )
        self._rows = frozen(distinct_rows[:n_distinct])
        self.sample_weight = frozen(distinct_weight[:n_distinct])
        self._source = ArrayRows(self._rows, self.sample_weight, n_jobs, np.int32)

    @property
    def n_bundle_values(self) -> int:
        """The entries that `tables_with_each_column` needs for each combination of its columns."""
        return int(self._layout.bundle_offsets[-1])

    def flat_indices(self, columns: Sequence[int]) -> Ints:
        """Return each distinct row's index in the table of `columns`, or −1 if one is missing."""
        indices = np.empty(len(self._rows), int)
        _ravel_codes(self._layout, self._rows, frozen(columns, int), self.cardinalities, indices)
        return indices

    def table(self, columns: Sequence[int]) -> Floats:
        """Return the contingency table of `columns`, from the rows in which none is missing."""
        shape = self.cardinalities[list(columns)].tolist()
        # Entry 0 collects the rows that have a missing value.
        counts = np.bincount(
            self.flat_indices(columns) + 1, self.sample_weight, math.prod(shape) + 1
        )
        return counts[1:].reshape(shape)

    def tables_with_each_column(self, columns: Sequence[int]) -> Floats:
        """Return `table([*columns, j])` for every column j, concatenated along the last axis."""
        shape = self.cardinalities[list(columns)].tolist()
        n_indices = math.prod(shape)
        n_entries = n_indices * self.n_bundle_values
        require_memory(24 * n_entries, "A table of counts", "Some column has too many categories.")
        if n_indices == 0:
            return np.zeros((*shape, self.offsets[-1]))
        fixed = frozen(columns, int)

        def count_block(block: Block, chunks: Chunks) -> None:
            workspace = np.empty((chunks.team.n_threads, ROWS_PER_BATCH), int)
            _count_bundles(
                chunks,
                self._layout,
                block.X,
                block.sample_weight,
                fixed,
                self.cardinalities,
                workspace,
            )

        # An addition counts as one multiply-add, though it takes longer. That makes chunks large
        # beside their own tables, which are fresh memory.
        sums = self._source.sum_chunks(count_block, n_entries, self._rows.size)
        bundle_counts = sums.reshape(n_indices, self.n_bundle_values)
        counts = np.zeros((n_indices, self.offsets[-1]))
        _unbundle_counts(self._layout, bundle_counts, self.offsets, counts)
        return counts.reshape(*shape, self.offsets[-1])
