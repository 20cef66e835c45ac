"""Binning sparse rows: a row becomes the list of its bins that do not hold zero.

The features' bins are numbered one after another, so a stored value is one integer whichever its
feature. Mutually exclusive features are thereby bundled (Ke et al., 2017) with no conflict: a
group of one-hot columns costs each row one integer and one addition to a histogram.

The edges are those of the same rows made dense, less the ones that no split could use because one
side of them has fewer than `min_samples_leaf` rows. A feature that keeps no edge is left out.

The other features lie in *blocks* of consecutive ones, each with its own lists and its own
numbers of bins. A block's histogram fits in cache, and is one thread's task.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.bin_edges import ROWS_AT_ONCE, VALUE_COST, draw_sample, sample_size
from fastml_kernels.data.binning import Bins, weights_for_edges
from fastml_kernels.data.quantiles import (
    DistinctValues,
    concatenated,
    distinct_values,
    quantile_edges,
    search_sorted,
    with_unsampled,
)
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import parallel_map, thread_count

# The most memory that binning takes for each stored value, in bytes.
BYTES_PER_VALUE = 40
# With shorter columns than this, finding edges is mostly Python, for which threads take turns.
MIN_THREADED_COLUMN = 2_000
# The stored values in one thread's task of binning.
VALUES_PER_TASK = 2**18
# More blocks keep histograms in cache and more threads busy, but every row costs a little in each.
# So a block aims at this many bins, if it then has between these many values of a row.
BLOCK_BINS, MIN_BLOCK_VALUES, MAX_BLOCK_VALUES = 2**13, 2, 8
# In dividing the features evenly, a bin counts as this many stored values. It is visited in more
# nodes of a tree.
BIN_COST = 8
# Rows are read this many values at a time, so the lists end with as many spare ones.
VECTOR_VALUES = 16

FEATURE_DTYPE = np.dtype(
    [
        ("index", "i8"),  # its column in X
        ("first_bin", "i8"),  # this and the next two are by the numbers of its block
        ("zero_bin", "i8"),
        ("missing_bin", "i8"),  # its last
    ]
)


class SparseBinned(NamedTuple):
    """Binned sparse rows.

    In block k, row i has `stored_bins[value_starts[k] :][row_starts[k, i] : row_starts[k, i + 1]]`,
    in ascending order.
    """

    features: np.ndarray  # of `FEATURE_DTYPE`: those that can be split
    feature_starts: Ints  # block k has `features[feature_starts[k] : feature_starts[k + 1]]`
    value_starts: Ints
    row_starts: Ints  # (n_blocks, n_samples + 1)
    stored_bins: Ints


class _Columns(NamedTuple):
    """A CSC matrix: column k is `starts[k]:starts[k + 1]` of the other two."""

    starts: Ints
    rows: Ints
    values: Floats


class _BinnedColumns(NamedTuple):
    """What `_bin_columns` writes. All but the first have an item for each column."""

    bins: Ints  # of each stored value
    first_edges: Ints  # the first of the column's edges that is kept
    n_bins: Ints  # without the bin of missing values
    zero_bins: Ints
    n_stored: Ints  # the values that are not in the bin of zero


class _EdgeLearner:
    """Finds for a sparse column the edges that `bin_edges.learn_edges` finds for a dense one."""

    def __init__(self, sample_weight: Floats, max_bins: int) -> None:
        self._max_bins = max_bins
        self._weights = sample_weights = weights_for_edges(sample_weight)
        self._total_weight = self._weights.sum()
        self._is_drawn = None
        if len(sample_weight) > sample_size(max_bins):
            self._is_drawn = np.zeros(len(sample_weight), bool)
            self._is_drawn[draw_sample(len(sample_weight), max_bins)] = True
            sample_weights = sample_weights[self._is_drawn]
        self._n_drawn = len(sample_weights)
        self._drawn_weight = sample_weights.sum()
        self._are_weights_equal = not np.ptp(sample_weights)
        unit = sample_weights[0] if self._are_weights_equal else 1.0
        self._unsampled_scale = self._n_drawn / len(sample_weight) / unit

    def _drawn_values(self, rows: Ints, values: Floats) -> DistinctValues:
        if self._are_weights_equal:
            return distinct_values(values, None, self._n_drawn - len(rows))
        weights = self._weights[rows]
        return distinct_values(values, weights, self._drawn_weight - weights.sum())

    def _distinct_values(self, rows: Ints, values: Floats) -> DistinctValues:
        if self._is_drawn is None:
            return self._drawn_values(rows, values)
        is_drawn = self._is_drawn[rows]
        distinct = self._drawn_values(rows[is_drawn], values[is_drawn])
        if len(distinct.values) >= self._max_bins:
            return distinct
        weights = self._weights[rows]
        zero_weight = 0.0
        if len(rows) < len(self._weights) and 0 not in distinct.values:
            zero_weight = self._total_weight - weights.sum()
        is_new = ~np.isin(values, distinct.values)
        added = distinct_values(values[is_new], weights[is_new], zero_weight)
        return with_unsampled(distinct, added, self._unsampled_scale)

    def learn(self, columns: _Columns, n_jobs: int | None) -> list[Floats]:
        """Return the upper bin edges of each column."""
        starts = columns.starts.tolist()
        n_columns = len(starts) - 1
        has_infinity = np.zeros((n_columns, 2), bool)
        positions = np.flatnonzero(np.isinf(columns.values))
        is_positive = (columns.values[positions] > 0).astype(int)
        has_infinity[columns.starts.searchsorted(positions, "right") - 1, is_positive] = True
        infinities = has_infinity.tolist()

        def learn_column(k: int) -> Floats:
            span = slice(starts[k], starts[k + 1])
            distinct = self._distinct_values(columns.rows[span], columns.values[span])
            return quantile_edges(distinct, self._max_bins, *infinities[k])

        n_threads = 1
        if starts[-1] >= MIN_THREADED_COLUMN * n_columns:
            n_threads = thread_count(n_jobs, VALUE_COST * starts[-1])
        return parallel_map(learn_column, range(n_columns), n_threads)


@kernel
def _bin_columns(
    columns: _Columns,
    edges: Floats,
    edge_starts: Ints,
    first_column: int,
    end_column: int,
    n_samples: int,
    min_samples_leaf: int,
    binned: _BinnedColumns,
    counts: Ints,
) -> None:
    """Bin these columns' stored values, and merge the bins at each end that no split can separate.

    An edge is kept if each side of it has `min_samples_leaf` rows, counting the missing values on
    both. `counts` is a workspace with an integer for each bin of any column.
    """
    for k in range(first_column, end_column):
        ascending = edges[edge_starts[k] : edge_starts[k + 1]]
        values = columns.values[columns.starts[k] : columns.starts[k + 1]]
        bins = binned.bins[columns.starts[k] : columns.starts[k + 1]]
        for start in range(0, len(values), ROWS_AT_ONCE):
            block = values[start : start + ROWS_AT_ONCE]
            search_sorted(ascending, block[:, None], 0, bins[start:])
        zero_bin = 0
        for b in range(len(ascending)):
            zero_bin += ascending[b] < 0
            counts[b] = 0
        counts[zero_bin] = n_samples - len(values)
        n_missing = 0
        for i in range(len(values)):
            n_missing += np.isnan(values[i])
            counts[bins[i]] += not np.isnan(values[i])

        low = 0
        high = len(ascending) - 1
        n_beyond = n_missing + counts[low]
        while low < high and n_beyond < min_samples_leaf:
            low += 1
            n_beyond += counts[low]
        n_beyond = n_missing + counts[high]
        while low < high and n_beyond < min_samples_leaf:
            high -= 1
            n_beyond += counts[high]

        n_bins = high - low + 1
        zero_bin = min(max(zero_bin, low), high) - low
        n_stored = 0
        for i in range(len(values)):
            b = n_bins if np.isnan(values[i]) else min(max(np.int64(bins[i]), low), high) - low
            bins[i] = b
            n_stored += b != zero_bin
        binned.first_edges[k] = edge_starts[k] + low
        binned.n_bins[k] = n_bins
        binned.zero_bins[k] = zero_bin
        binned.n_stored[k] = n_stored


@kernel
def _transpose_block(
    columns: _Columns,
    binned: _BinnedColumns,
    chosen: Ints,
    first_bins: Ints,
    row_starts: Ints,
    stored_bins: Ints,
) -> None:
    """Write the lists of the block of these `chosen` columns, by a counting sort on the rows.

    `row_starts` is (n_samples + 1,) and starts as zeros.
    """
    for k in chosen:
        for position in range(columns.starts[k], columns.starts[k + 1]):
            row_starts[columns.rows[position]] += binned.bins[position] != binned.zero_bins[k]
    for i in range(1, len(row_starts)):
        row_starts[i] += row_starts[i - 1]
    # Each row is filled from its end, which leaves its start.
    for c in range(len(chosen) - 1, -1, -1):
        k = chosen[c]
        for position in range(columns.starts[k], columns.starts[k + 1]):
            if binned.bins[position] != binned.zero_bins[k]:
                row = columns.rows[position]
                row_starts[row] -= 1
                stored_bins[row_starts[row]] = first_bins[c] + binned.bins[position]


def _even_cuts(costs: Ints, n_parts: int) -> Ints:
    """Return where to cut items into at most so many runs of similar cost. There is one or more."""
    before = costs.cumsum() - costs
    parts = before * n_parts // max(1, costs.sum())
    return np.concatenate([[0], 1 + np.flatnonzero(np.diff(parts)), [len(costs)]])


def _frequent_columns(X: Matrix, rows: Ints, min_samples_leaf: int) -> tuple[Ints, _Columns]:
    """Return the features that have enough stored values for a leaf, and their columns."""
    if len(rows) < X.shape[0]:
        X = X[rows]
    is_frequent = np.bincount(X.indices, minlength=X.shape[1]) >= min_samples_leaf
    features = np.flatnonzero(is_frequent)
    by_column = (X if is_frequent.all() else X[:, features]).tocsc()
    return features, _Columns(
        starts=frozen(by_column.indptr, int),
        rows=frozen(by_column.indices, np.int32),
        values=frozen(by_column.data, float),
    )


def _bins_of(
    n_features: int, features: Ints, edges: Floats, first_edges: Ints, n_bins: Ints
) -> Bins:
    """Return the bins in which these features keep runs of the edges. The others have one bin.

    The fields that lay out a dense row's bytes are empty.
    """
    ends = 1 + n_bins.cumsum()  # the first edge is the ∞ of the other features
    kept = np.full(1 + n_bins.sum(), np.inf)
    kept[1:] = edges[np.arange(1, len(kept)) + np.repeat(first_edges - (ends - n_bins), n_bins)]
    kept[ends - 1] = np.inf
    edge_starts = np.zeros(n_features, int)
    edge_starts[features] = ends - n_bins
    all_n_bins = np.ones(n_features, int)
    all_n_bins[features] = n_bins
    zeros = frozen(np.zeros(n_features, int))
    return Bins(
        edges=frozen(kept),
        edge_starts=frozen(edge_starts),
        n_bins=frozen(all_n_bins),
        category_starts=frozen(np.full(n_features, -1)),
        n_categories=zeros,
        category_bins=zeros[:0],
        byte_offsets=zeros[:0],
        multipliers=zeros[:0],
        radices=zeros[:0],
    )


def _block_count(n_samples: int, n_values: int, n_bins: int) -> int:
    """Return the number of blocks to aim at. Each has fewer values than 32 bits can count."""
    values_per_row = n_values / n_samples
    n_blocks = max(n_bins / BLOCK_BINS, values_per_row / MAX_BLOCK_VALUES)
    return max(1 + n_values // 2**27, round(min(n_blocks, values_per_row / MIN_BLOCK_VALUES)))


def _lists_of_rows(
    columns: _Columns,
    binned: _BinnedColumns,
    chosen: Ints,
    indices: Ints,
    n_samples: int,
    n_threads: int,
) -> SparseBinned:
    """Return the binned rows of the `chosen` columns, which have these `indices` in X."""
    n_stored = binned.n_stored[chosen]
    lengths = binned.n_bins[chosen] + 1
    n_blocks = _block_count(n_samples, int(n_stored.sum()), int(lengths.sum()))
    feature_starts = _even_cuts(n_stored + BIN_COST * lengths, n_blocks)
    bin_starts = np.append(0, lengths.cumsum())
    first_bins = bin_starts[:-1] - np.repeat(
        bin_starts[feature_starts[:-1]], np.diff(feature_starts)
    )
    features = np.empty(len(chosen), FEATURE_DTYPE)
    features["index"] = indices
    features["first_bin"] = first_bins
    features["zero_bin"] = first_bins + binned.zero_bins[chosen]
    features["missing_bin"] = first_bins + binned.n_bins[chosen]

    value_starts = np.append(0, n_stored.cumsum())[feature_starts]
    row_starts = np.zeros((len(feature_starts) - 1, n_samples + 1), np.uint32)
    stored_bins = np.zeros(value_starts[-1] + VECTOR_VALUES, np.int32)

    def transpose(block: int) -> None:
        span = slice(feature_starts[block], feature_starts[block + 1])
        out = stored_bins[value_starts[block] :]
        _transpose_block(columns, binned, chosen[span], first_bins[span], row_starts[block], out)

    parallel_map(transpose, range(len(row_starts)), n_threads)
    return SparseBinned(features, feature_starts, value_starts, row_starts, stored_bins)


def bin_sparse_rows(
    X: Matrix,
    rows: Ints,
    sample_weight: Floats,
    max_bins: int,
    min_samples_leaf: int,
    n_jobs: int | None = None,
) -> tuple[Bins, SparseBinned]:
    """Return the bins of these sorted rows of a CSR matrix, and the rows binned.

    `sample_weight` has an item for each of the `rows`.
    """
    require_memory(BYTES_PER_VALUE * X.nnz, "Binning X")
    features, columns = _frequent_columns(X, rows, min_samples_leaf)
    edges, edge_starts = concatenated(_EdgeLearner(sample_weight, max_bins).learn(columns, n_jobs))
    n_values = len(columns.values)
    binned = _BinnedColumns(np.empty(n_values, np.uint32), *np.empty((4, len(features)), int))

    def bin_span(span: tuple[int, int]) -> None:
        counts = np.empty(np.diff(edge_starts[span[0] : span[1] + 1]).max(initial=0), int)
        _bin_columns(
            columns, edges, edge_starts, *span, len(rows), min_samples_leaf, binned, counts
        )

    n_threads = thread_count(n_jobs, VALUE_COST * n_values)
    cuts = _even_cuts(np.diff(columns.starts), 1 + n_values // VALUES_PER_TASK)
    parallel_map(bin_span, list(pairwise(cuts.tolist())), n_threads)
    chosen = np.flatnonzero(binned.n_stored >= min_samples_leaf)
    indices = features[chosen]
    bins = _bins_of(X.shape[1], indices, edges, binned.first_edges[chosen], binned.n_bins[chosen])
    return bins, _lists_of_rows(columns, binned, chosen, indices, len(rows), n_threads)
