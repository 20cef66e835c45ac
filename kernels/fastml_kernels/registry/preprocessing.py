"""Entries for the statistics of columns, rescaling and imputation."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.preprocessing.imputation import column_statistics, fill_missing, median
from fastml_kernels.preprocessing.rescaling import Rescaling, rescale
from fastml_kernels.preprocessing.summary import ColumnSummary, summarise_columns
from fastml_kernels.reference import preprocessing as reference
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Matrix

N_FEATURES = 19


def _with_missing(rng: np.random.Generator, X: Floats) -> Floats:
    X[1:][rng.random(X[1:].shape) < 0.1] = np.nan
    return X


def _dense_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    return _with_missing(rng, blobs(rng, size, N_FEATURES, dtype)), rng.random(size)


def _sparse_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return rows whose first column is full and far from zero, which takes a second pass."""
    X = mostly_zeros(rng, size, N_FEATURES, dtype)
    X[:, 0] += 100
    return sparse.csr_array(_with_missing(rng, X)), rng.random(size)


def _summarise(X: Matrix, sample_weight: Floats) -> ColumnSummary:
    return summarise_columns(ArrayRows(X, sample_weight))


def _rows_and_rescaling(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    origin, divisor, factor, offset = rng.uniform(0.5, 2, (4, N_FEATURES))
    return blobs(rng, size, N_FEATURES, dtype), Rescaling(origin, divisor, factor, offset, -2, 3)


def _rescale(X: Floats, rescaling: Rescaling) -> Floats:
    rescale(X, rescaling, out := np.empty_like(X))
    return out


def _impute_medians(X: Floats) -> Floats:
    medians = column_statistics(X, np.arange(X.shape[1]), median, np.nan)
    fill_missing(X, np.nan, np.array(medians), out := np.empty_like(X))
    return out


ENTRIES = [
    Entry("preprocessing.summary", _dense_rows, _summarise, reference.summarise_columns),
    Entry(
        "preprocessing.sparse_summary",
        _sparse_rows,
        _summarise,
        lambda X, sample_weight: reference.summarise_columns(X.toarray(), sample_weight),
    ),
    Entry("preprocessing.rescale", _rows_and_rescaling, _rescale, reference.rescale),
    Entry(
        "preprocessing.impute_medians",
        lambda rng, size, dtype: _dense_rows(rng, size, dtype)[:1],
        _impute_medians,
        reference.impute_medians,
    ),
]
