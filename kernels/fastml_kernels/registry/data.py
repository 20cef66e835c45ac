"""Entries for binning, contingency tables and the largest absolute value."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data import contingency, extremes
from fastml_kernels.data.bin_edges import find_unsampled, sampled_values
from fastml_kernels.data.binning import (
    BYTE_VALUES,
    WORD_BYTES,
    Bins,
    bin_rows,
    edges_of,
    learn_bins,
)
from fastml_kernels.data.quantiles import distinct_values, quantile_edges
from fastml_kernels.data.sparse_binning import SparseBinned, bin_sparse_rows
from fastml_kernels.reference import data as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.threads import thread_count

# The last column serves as the class, where one is needed.
CARDINALITIES = np.array([2, 3, 1, 2, 5, 2, 11])
FIXED_COLUMNS = [4, 1]
# Enough bins for a feature to be wide.
MAX_BINS = 300
MIN_SAMPLES_LEAF = 4


def sample_codes(rng: np.random.Generator, size: int, _: Any) -> tuple[Ints, Floats]:
    """Return rows of codes with the `CARDINALITIES`, and their sample weights."""
    codes = rng.binomial(CARDINALITIES - 1, 0.4, (size, len(CARDINALITIES)))
    return codes.astype(np.int32), rng.random(size)


def sample_incomplete_codes(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Ints, Floats]:
    """Return the same, with a tenth of the values missing from some of the columns."""
    codes, sample_weight = sample_codes(rng, size, dtype)
    incomplete = codes[:, 1:-2]
    incomplete[rng.random(incomplete.shape) < 0.1] = -1
    return codes, sample_weight


def _few_columns(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    codes, sample_weight = sample_incomplete_codes(rng, size, dtype)
    return codes, CARDINALITIES, sample_weight


def _many_distinct_rows(rng: np.random.Generator, size: int, _: Any) -> tuple[Any, ...]:
    """Return enough rows for the largest bundles, and for several calls and chunks."""
    cardinalities = np.append(CARDINALITIES, [70] * 9)
    n_samples = size + contingency.MAX_BUNDLE_CARDINALITY * contingency.ROWS_PER_BUNDLE_VALUE
    codes = rng.integers(-1, cardinalities, (n_samples, len(cardinalities)), np.int32)
    return codes, cardinalities, rng.random(n_samples)


def _tables(codes: Ints, cardinalities: Ints, sample_weight: Floats) -> Floats:
    counter = contingency.ContingencyCounter(codes, cardinalities, sample_weight)
    return counter.tables_with_each_column(FIXED_COLUMNS)


def _reference_tables(codes: Ints, cardinalities: Ints, sample_weight: Floats) -> Floats:
    return np.dstack(
        [
            reference.contingency_table(codes, cardinalities, sample_weight, [*FIXED_COLUMNS, j])
            for j in range(len(cardinalities))
        ]
    )


def _values(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    """Return enough values for several tasks, of which one is NaN."""
    values = rng.normal(size=2 * extremes.TASK_VALUES + size).astype(dtype)
    values[rng.integers(len(values))] *= 1e3
    values[rng.integers(len(values))] = np.nan
    return (values,)


def _max_abs(values: Floats) -> tuple[Any, ...]:
    n_threads = thread_count(None)
    has_nan = np.isnan(extremes.max_abs_of_vector(values, n_threads, skip_nan=False))
    return extremes.max_abs_of_vector(values, n_threads, skip_nan=True), has_nan


def _reference_max_abs(values: Floats) -> tuple[Any, ...]:
    return reference.max_abs(values), np.isnan(values).any()


def _weighted_column(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return values of which a few are heavy, their weights, and a number of bins."""
    x = (rng.standard_cauchy(size) * rng.choice([1, 100], size)).round().astype(dtype)
    return x, rng.uniform(0.5, 2, size), int(rng.integers(2, 40))


def _quantile_edges(x: Floats, sample_weight: Floats, max_bins: int) -> Floats:
    """Return the inner edges. The zeros are given by their weight alone, as for a sparse column."""
    distinct = distinct_values(x[x != 0], sample_weight[x != 0], sample_weight[x == 0].sum())
    return quantile_edges(distinct, max_bins)[:-1]


def _raw_rows(rng: np.random.Generator, size: int, dtype: Any) -> Floats:
    """Return columns of two to very many values, of which some are missing or infinite."""
    X = rng.normal(size=(size, 8)) * [0.3, 0.5, 1, 3, 20, 30, 1e3, 1e6]
    incomplete = X[:, 1::2]
    is_replaced = rng.random(incomplete.shape) < 0.1
    incomplete[is_replaced] = rng.choice([np.nan, -np.inf, np.inf], is_replaced.sum())
    X = X.round()
    X[:, 3] += 2**24  # in float32 some of its edges are equal
    X[:, 4] += 2**23 + X[:, 4] // 2  # they stay distinct, but some are rounded to a value
    return X.astype(dtype)


def _dense_bins(X: Floats) -> Bins:
    return learn_bins(X, np.arange(len(X)), np.ones(len(X)), {}, MAX_BINS)


def _binning_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Bins]:
    X = _raw_rows(rng, size, dtype)
    return X, _dense_bins(X)


def _unbundle(bins: Bins, X_binned: Ints) -> Ints:
    words = X_binned.view(np.uint32)[:, bins.byte_offsets // WORD_BYTES]
    digits = X_binned[:, bins.byte_offsets] // bins.multipliers % bins.radices
    return np.where(bins.radices > BYTE_VALUES, words, digits)


def _bin_and_unbundle(X: Floats, bins: Bins) -> Ints:
    return _unbundle(bins, bin_rows(bins, X, np.arange(len(X))))


def _reference_bins(X: Floats, bins: Bins) -> Ints:
    return reference.bin_values(X, [edges_of(bins, j) for j in range(X.shape[1])])


def _sparse_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    """Return rows whose columns range from full to empty."""
    X = np.hstack([_raw_rows(rng, size, dtype) for _ in range(5)])
    X[rng.random(X.shape) > np.repeat([1, 0.8, 0.3, 0.02, 0.001], 8)] = 0
    return (X,)


def _bins_of_lists(binned: SparseBinned, shape: tuple[int, ...]) -> Ints:
    """Return the bin of every value, from the lists of those that are not in the bin of zero."""
    bins = np.zeros(shape, int)
    for block, row_starts in enumerate(binned.row_starts):
        features = binned.features[binned.feature_starts[block] : binned.feature_starts[block + 1]]
        bins[:, features["index"]] = features["zero_bin"] - features["first_bin"]
        stored = binned.stored_bins[binned.value_starts[block] : binned.value_starts[block + 1]]
        owners = features[features["missing_bin"].searchsorted(stored)]
        rows = np.arange(len(bins)).repeat(np.diff(row_starts))
        bins[rows, owners["index"]] = stored - owners["first_bin"]
    return bins


def _with_empty_columns(X: Floats) -> Matrix:
    """Return sparse rows with so many more columns that they are binned to lists."""
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 50 * X.shape[1]))], "csr")


def _sparse_bins(X: Floats) -> tuple[Ints, ...]:
    """Return the bin of every value: from the rows as they are, and with many empty columns."""
    answers = []
    for matrix in (sparse.csr_array(X), _with_empty_columns(X)):
        rows = np.arange(len(X))
        bins, binned = bin_sparse_rows(matrix, rows, np.ones(len(X)), MAX_BINS, MIN_SAMPLES_LEAF)
        if isinstance(binned, SparseBinned):
            answers.append(_bins_of_lists(binned, X.shape))
        else:
            answers.append(_unbundle(bins, binned))
    return tuple(answers)


def _reference_sparse_bins(X: Floats) -> tuple[Ints, ...]:
    """Return the bins by the usable edges of the dense rows, and 0 if a feature cannot be split."""
    dense = _dense_bins(X)
    edges = [
        reference.usable_edges(x, edges_of(dense, j), MIN_SAMPLES_LEAF) for j, x in enumerate(X.T)
    ]
    bins = reference.bin_values(X, edges)
    n_stored = (bins != reference.bin_values(np.zeros_like(X), edges)).sum(axis=0)
    return (np.where(n_stored >= MIN_SAMPLES_LEAF, bins, 0),) * 2


def _unsampled_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
    X = _raw_rows(rng, size, dtype)
    return X, X[:20]


def _unsampled_values(X: Floats, sample: Floats) -> tuple[Floats, Ints]:
    distinct = {j: np.unique(x[np.isfinite(x)]) for j, x in enumerate(sample.T)}
    row_numbers = np.arange(1.0, len(X) + 1)  # they come back as the values' weights
    unsampled, has_missing = find_unsampled(sampled_values(distinct), X, row_numbers)
    values = np.zeros_like(X)
    values[unsampled.sample_weight.astype(int) - 1, unsampled.features] = unsampled.values
    return values, has_missing


ENTRIES = [
    Entry("quantiles", _weighted_column, _quantile_edges, reference.quantile_edges),
    Entry("binning", _binning_sample, _bin_and_unbundle, _reference_bins),
    Entry("binning.sparse", _sparse_sample, _sparse_bins, _reference_sparse_bins),
    Entry("unsampled", _unsampled_sample, _unsampled_values, reference.unsampled_values),
    Entry("max_abs", _values, _max_abs, _reference_max_abs),
    Entry("bayes.counts", _few_columns, _tables, _reference_tables),
    Entry("bayes.counts.large", _many_distinct_rows, _tables, _reference_tables, is_variant=True),
]
