"""Entries for contingency tables and the largest absolute value."""

from typing import Any

import numpy as np

from fastml_kernels.data import contingency, extremes
from fastml_kernels.reference import data as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import thread_count

# The last column serves as the class, where one is needed.
CARDINALITIES = np.array([2, 3, 1, 2, 5, 2, 11])
FIXED_COLUMNS = [4, 1]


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


ENTRIES = [
    Entry("max_abs", _values, _max_abs, _reference_max_abs),
    Entry("bayes.counts", _few_columns, _tables, _reference_tables),
    Entry("bayes.counts.large", _many_distinct_rows, _tables, _reference_tables, is_variant=True),
]
