"""Binning the columns of a sparse matrix, in time that follows their stored values.

The edges are those of the same rows made dense, less the ones that no split could use because one
side of them has fewer than `min_samples_leaf` rows. A column too rare to be split is left out.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.bin_edges import (
    ROWS_AT_ONCE,
    VALUE_COST,
    VALUES_AT_ONCE,
    draw_sample,
    sample_size,
)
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
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import parallel_map, thread_count

# With shorter columns than this, finding edges is mostly Python, for which threads take turns.
MIN_THREADED_COLUMN = 2_000


class _Columns(NamedTuple):
    """A CSC matrix: column k is `starts[k]:starts[k + 1]` of the other two."""

    starts: Ints
    rows: Ints
    values: Floats


class BinnedColumns(NamedTuple):
    """A CSC matrix of bins: column k is `starts[k]:starts[k + 1]` of `rows` and `bins`."""

    starts: Ints
    rows: Ints
    bins: Ints
    # The rest have an item for each column.
    features: Ints  # its index in X
    first_edges: Ints  # the position of the first of its edges that is kept
    n_bins: Ints  # without the bin of missing values
    zero_bins: Ints
    n_stored: Ints  # its values that are not in the bin of zero
    n_missing: Ints


class _EdgeLearner:
    """Finds for a sparse column the edges that `bin_edges.learn_edges` finds for a dense one."""

    def __init__(self, sample_weight: Floats, max_bins: int) -> None:
        self._max_bins = max_bins
        self._weights = weights_for_edges(sample_weight)
        drawn_weights = self._weights
        self._total_weight = self._weights.sum()
        self._is_drawn = None
        if len(sample_weight) > sample_size(max_bins):
            self._is_drawn = np.zeros(len(sample_weight), bool)
            self._is_drawn[draw_sample(len(sample_weight), max_bins)] = True
            drawn_weights = drawn_weights[self._is_drawn]
        self._n_drawn = len(drawn_weights)
        self._drawn_weight = drawn_weights.sum()
        self._are_weights_equal = not np.ptp(drawn_weights)
        unit = drawn_weights[0] if self._are_weights_equal else 1.0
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
    binned: BinnedColumns,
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
            unmerged: Any = np.int64(bins[i])
            b = n_bins if np.isnan(values[i]) else min(max(unmerged, low), high) - low
            bins[i] = b
            n_stored += b != zero_bin
        binned.first_edges[k] = edge_starts[k] + low
        binned.n_bins[k] = n_bins
        binned.zero_bins[k] = zero_bin
        binned.n_stored[k] = n_stored
        binned.n_missing[k] = n_missing


def even_cuts(costs: Ints, n_parts: int) -> Ints:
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
    """Return the bins in which these features keep runs of the edges. The others have one bin."""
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


def bin_columns(
    X: Matrix,
    rows: Ints,
    sample_weight: Floats,
    max_bins: int,
    min_samples_leaf: int,
    n_jobs: int | None = None,
) -> tuple[Bins, BinnedColumns, Ints]:
    """Return the bins of these rows of a CSR matrix, its binned columns, and which can be split.

    The fields of the bins that lay out a row's bytes are empty.
    """
    features, columns = _frequent_columns(X, rows, min_samples_leaf)
    edges, edge_starts = concatenated(_EdgeLearner(sample_weight, max_bins).learn(columns, n_jobs))
    n_values = len(columns.values)
    value_bins = np.empty(n_values, np.uint32)
    outputs = np.empty((5, len(features)), int)
    binned = BinnedColumns(columns.starts, columns.rows, value_bins, features, *outputs)

    def bin_span(span: tuple[int, int]) -> None:
        first, end = span
        counts = np.empty(np.diff(edge_starts[first : end + 1]).max(initial=0), int)
        _bin_columns(
            columns, edges, edge_starts, first, end, len(rows), min_samples_leaf, binned, counts
        )

    cuts = even_cuts(np.diff(columns.starts), 1 + n_values // VALUES_AT_ONCE)
    n_threads = thread_count(n_jobs, VALUE_COST * n_values)
    parallel_map(bin_span, list(pairwise(cuts.tolist())), n_threads)
    chosen = np.flatnonzero(binned.n_stored >= min_samples_leaf)
    first_edges = binned.first_edges[chosen]
    bins = _bins_of(X.shape[1], features[chosen], edges, first_edges, binned.n_bins[chosen])
    return bins, binned, chosen
