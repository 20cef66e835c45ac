"""The bin edges of dense numeric features: `quantiles` of a fixed sample of the rows.

A sample may miss a rare value. So where it has fewer distinct values than there are bins, as for a
binary or a nearly empty feature, all the rows are searched for values that it lacks. They are
always searched for infinities.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.quantiles import (
    DistinctValues,
    concatenated,
    distinct_values,
    quantile_edges,
    search_sorted,
    with_unsampled,
)
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# The size of the sample. A larger one gives more exact quantiles, and takes longer to sort.
SAMPLE_ROWS = 200_000
# Beyond so many bins the sample grows in proportion, so that each bin has 100 of its rows.
BINS_PER_SAMPLE = 2_000
# Kernels take this many rows through every feature in turn, so that the rows stay in cache.
ROWS_AT_ONCE = 128
# The values in one thread's task. Smaller tasks balance better, and spend more time in Python.
VALUES_AT_ONCE = 2**18
# The work of binning one value, and of testing it, in the multiply-adds of `thread_count`.
VALUE_COST, TEST_COST = 100, 4


class Population(NamedTuple):
    """All the rows that a sample was drawn from, which may lie in several parts."""

    n_samples: int
    map_parts: Callable[[Callable[[Floats, Floats], Any]], list[Any]]  # of f(X, sample_weight)


class SampledValues(NamedTuple):
    """The distinct finite values that the sample has in some features."""

    features: Ints
    values: Floats  # `features[k]` has `values[starts[k] : starts[k + 1]]`: sorted, and then ∞
    starts: Ints


class UnsampledValues(NamedTuple):
    """The values that the sample lacks. Each array has an item for each occurrence of one."""

    features: Ints
    values: Floats
    sample_weight: Floats


def sample_size(max_bins: int) -> int:
    """Return the number of rows that edges are learned from, if there are more."""
    return SAMPLE_ROWS * max(int(max_bins), BINS_PER_SAMPLE) // BINS_PER_SAMPLE


def draw_sample(n_samples: int, max_bins: int) -> Ints:
    """Return the sorted indices of the sample, among more than `sample_size` rows."""
    return np.sort(stream(0).choice(n_samples, sample_size(max_bins), replace=False, shuffle=False))


def find_infinities(X: Floats, sample_weight: Floats, n_jobs: int | None = None) -> Ints:
    """Return whether each feature has −∞ and +∞, as (n_features, 2), in rows that have weight."""
    found = np.zeros((X.shape[1], 2), bool)

    def search_block(span: slice) -> None:
        is_infinite = np.isinf(X[span])
        if is_infinite.any():
            rows, features = np.nonzero(is_infinite & (sample_weight[span, None] > 0))
            found[features, (X[span][rows, features] > 0).astype(int)] = True

    if X.dtype.kind == "f":
        blocks = spans(len(X), VALUES_AT_ONCE / X.shape[1])
        parallel_map(search_block, blocks, thread_count(n_jobs, TEST_COST * X.size))
    return found


@kernel
def _mark_unsampled(
    sampled: SampledValues, X: Floats, is_unsampled: Ints, has_missing: Ints, positions: Ints
) -> None:
    """Find the finite values of X that the sample lacks, by binary search.

    For the feature j = `sampled.features[k]`, set `is_unsampled[k, i]` if X[i, j] is such a value,
    and `has_missing[k]` if it is NaN. `positions` is a workspace of `ROWS_AT_ONCE` integers.
    """
    for start in range(0, len(X), ROWS_AT_ONCE):
        block = X[start : start + ROWS_AT_ONCE]
        for k, j in enumerate(sampled.features):
            values = sampled.values[sampled.starts[k] : sampled.starts[k + 1]]
            search_sorted(values, block, j, positions)
            # Nearly every block has nothing new, which a count shows without any branch.
            n_matches = 0
            for i in range(len(block)):
                n_matches += values[positions[i]] == block[i, j]
            if n_matches == len(block):
                continue
            for i in range(len(block)):
                if np.isnan(block[i, j]):
                    has_missing[k] = True
                elif values[positions[i]] != block[i, j] and np.isfinite(block[i, j]):
                    is_unsampled[k, start + i] = True


def find_unsampled(
    sampled: SampledValues, X: Floats, sample_weight: Floats, n_jobs: int | None = None
) -> tuple[UnsampledValues, Ints]:
    """Return the values that the sample lacks, and whether each feature has a missing value.

    Values in rows of zero weight are left out.
    """
    n_features = len(sampled.features)

    def search_block(span: slice) -> tuple[UnsampledValues, Ints]:
        block = working(X[span])
        block_weight = sample_weight[span]
        is_unsampled = np.zeros((n_features, len(block)), bool)
        has_missing = np.zeros(n_features, bool)
        positions = np.empty(ROWS_AT_ONCE, np.uint32)
        _mark_unsampled(sampled, block, is_unsampled, has_missing, positions)
        indices, rows = np.divmod(np.flatnonzero(is_unsampled), len(block))
        has_weight = block_weight[rows] > 0
        features = sampled.features[indices[has_weight]]
        rows = rows[has_weight]
        return UnsampledValues(features, block[rows, features], block_weight[rows]), has_missing

    n_threads = thread_count(n_jobs, VALUE_COST * len(X) * n_features)
    blocks = spans(len(X), VALUES_AT_ONCE / X.shape[1])
    return _concatenate(parallel_map(search_block, blocks, n_threads))


def _concatenate(results: list[tuple[UnsampledValues, Ints]]) -> tuple[UnsampledValues, Ints]:
    """Join the results of `find_unsampled` for several blocks of rows."""
    unsampled, has_missing = zip(*results, strict=True)
    fields = map(np.concatenate, zip(*unsampled, strict=True))
    return UnsampledValues._make(fields), np.any(has_missing, axis=0)


def sampled_values(distinct: dict[int, Floats]) -> SampledValues:
    """Return the table of some features' values, given the sorted values of each."""
    values, starts = concatenated([np.append(each, np.inf) for each in distinct.values()])
    return SampledValues(frozen(np.array(list(distinct)), int), values, starts)


def _population_of(X: Floats, rows: Ints, sample_weight: Floats, n_jobs: int | None) -> Population:
    """Return these rows as a population of one part, in which the other rows have no weight."""
    weight_of_row = sample_weight
    if len(rows) < len(X):
        weight_of_row = np.zeros(len(X))

        def spread(span: slice) -> None:
            weight_of_row[rows[span]] = sample_weight[span]

        n_threads = thread_count(n_jobs, TEST_COST * len(rows))
        parallel_map(spread, spans(len(rows), VALUES_AT_ONCE), n_threads)
    return Population(len(rows), lambda function: [function(X, weight_of_row)])


def learn_edges(
    X: Floats,
    rows: Ints,
    sample_weight: Floats,
    features: list[int],
    max_bins: int,
    n_jobs: int | None = None,
    population: Population | None = None,
) -> tuple[dict[int, Floats], dict[int, bool]]:
    """Return the upper bin edges of these features, and whether each may have a missing value.

    `sample_weight` has an item for each of the sorted `rows`. Give the `population` if X is itself
    a sample.
    """
    is_sample = population is not None or len(rows) > sample_size(max_bins)
    if population is None:
        population = _population_of(X, rows, sample_weight, n_jobs)
        if is_sample:
            drawn = draw_sample(len(rows), max_bins)
            rows = rows[drawn]
            sample_weight = sample_weight[drawn]
    search_infinities = partial(find_infinities, n_jobs=n_jobs)
    infinities = np.any(population.map_parts(search_infinities), axis=0).tolist()
    unequal_weights = sample_weight if np.ptp(sample_weight) else None
    edges: dict[int, Floats] = {}
    may_be_missing: dict[int, bool] = {}

    def learn_feature(j: int) -> DistinctValues | None:
        """Store the feature's edges. Return its values if the sample leaves it bins to spare."""
        column = X[:, j] if len(rows) == len(X) else X[:, j][rows]
        distinct = distinct_values(column, unequal_weights)
        edges[j] = quantile_edges(distinct, max_bins, *infinities[j])
        may_be_missing[j] = is_sample or distinct.has_missing
        if not is_sample or len(distinct.values) >= max_bins:
            return None
        # Copies, since these are views of arrays as long as the sample.
        return distinct._replace(values=distinct.values.copy(), weights=distinct.weights.copy())

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * len(features))
    results = zip(features, parallel_map(learn_feature, features, n_threads), strict=True)
    few_valued = {j: distinct for j, distinct in results if distinct is not None}
    if not few_valued:
        return edges, may_be_missing

    sampled = sampled_values({j: distinct.values for j, distinct in few_valued.items()})
    search = partial(find_unsampled, sampled, n_jobs=n_jobs)
    unsampled, has_missing = _concatenate(population.map_parts(search))
    may_be_missing.update(zip(few_valued, has_missing.tolist(), strict=True))
    order = unsampled.features.argsort(kind="stable")
    incomplete, starts = np.unique(unsampled.features[order], return_index=True)
    unit = sample_weight[0] if unequal_weights is None else 1.0  # of the sample's weights
    for j, occurrences in zip(incomplete.tolist(), np.split(order, starts[1:]), strict=False):
        added = distinct_values(unsampled.values[occurrences], unsampled.sample_weight[occurrences])
        distinct = with_unsampled(few_valued[j], added, len(rows) / population.n_samples / unit)
        edges[j] = quantile_edges(distinct, max_bins, *infinities[j])
    return edges, may_be_missing
