"""The bin edges of numeric features: weighted quantiles of a fixed sample of the rows.

A sample may miss a rare value. So where it has fewer distinct values than there are bins, as for a
binary or a nearly empty feature, all the rows are searched for values that it lacks.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.thresholds import midpoints
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import highest_bit
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# The size of the sample. A larger one gives more exact quantiles, and takes longer to sort.
SAMPLE_ROWS = 200_000
# Kernels take this many rows through every feature in turn, so that the rows stay in cache.
ROWS_AT_ONCE = 128
# The values in one thread's task. Smaller tasks balance better, and spend more time in Python.
VALUES_AT_ONCE = 2**18
# The work of binning one value, in the multiply-adds by which `thread_count` sizes a job.
VALUE_COST = 100


class Population(NamedTuple):
    """All the rows that a sample was drawn from, which may lie in several parts."""

    n_samples: int
    map_parts: Callable[[Callable[[Floats, Floats], Any]], list[Any]]  # of f(X, sample_weight)


class SampledValues(NamedTuple):
    """The distinct values that the sample has in some features."""

    features: Ints
    n_values: Ints  # of each of those features
    values: Floats  # (len(features), a power of two): sorted, and padded with infinity


class UnsampledValues(NamedTuple):
    """The values that the sample lacks. Each array has an item for each occurrence of one."""

    features: Ints
    values: Floats
    sample_weight: Floats


def _distinct_values(values: Floats, sample_weight: Floats | None) -> tuple[Floats, Floats]:
    """Return the sorted distinct values other than NaN, and the total weight of each."""
    if sample_weight is None:
        ordered = np.sort(values)
    else:
        order = values.argsort()
        ordered = values[order]
        sample_weight = sample_weight[order]
    ordered = ordered[: ordered.searchsorted(np.nan)]
    if not len(ordered):
        return ordered, np.empty(0)
    run_starts = np.append(0, 1 + np.flatnonzero(ordered[1:] != ordered[:-1]))
    distinct = ordered if len(run_starts) == len(ordered) else ordered[run_starts]
    if sample_weight is None:
        return distinct, np.diff(run_starts, append=len(ordered)).astype(float)
    return distinct, np.add.reduceat(sample_weight[: len(ordered)], run_starts)


def _edges_of_distinct(distinct: Floats, weights: Floats, max_bins: int) -> Floats:
    """Return the `quantile_edges` of sorted distinct values that have these total weights."""
    if len(distinct) <= max_bins:
        return midpoints(distinct[:-1].astype(float), distinct[1:].astype(float))
    # Capping heavy values lowers the weight of a bin, which may make further values heavy.
    bin_weight = weights.sum() / max_bins
    while weights.max() > 1.001 * bin_weight:
        is_heavy = weights > bin_weight
        n_other_bins = max(1, max_bins - is_heavy.sum())
        weights = np.minimum(weights, weights[~is_heavy].sum() / n_other_bins)
        bin_weight = weights.sum() / max_bins
    cumulative = weights.cumsum()
    quantiles = cumulative[-1] * np.arange(max_bins) / max_bins
    bin_starts = (cumulative - weights / 2).searchsorted(quantiles)
    bin_starts = np.unique(np.minimum(bin_starts, len(distinct) - 1))[1:]
    return midpoints(distinct[bin_starts - 1].astype(float), distinct[bin_starts].astype(float))


def quantile_edges(values: Floats, sample_weight: Floats | None, max_bins: int) -> Floats:
    """Return midpoints that divide the values other than NaN into bins of about equal weight.

    A value that is heavier than a bin takes just one, which leaves more bins for the others.
    """
    distinct, weights = _distinct_values(values, sample_weight)
    return _edges_of_distinct(distinct, weights, max_bins)


@inline
def search_sorted(ordered: Floats, n: int, X: Floats, j: int, positions: Ints) -> None:
    """Write to `positions[i]` how many of `ordered[:n]` are below X[i, j], by binary search.

    `ordered` is padded up to a power of two with numbers that need not be counted. All the rows'
    searches advance together and without branches, so that none waits for its own previous step.
    """
    for i in range(len(X)):
        positions[i] = 0
    for level in range(highest_bit(n), -1, -1):
        pivots = ordered[(1 << level) - 1 :]
        for i in range(len(X)):
            positions[i] += int(pivots[positions[i]] < X[i, j]) << level


@kernel
def _mark_unsampled(
    sampled: SampledValues, X: Floats, is_unsampled: Ints, has_missing: Ints, positions: Ints
) -> None:
    """Find the values of X that the sample lacks, by binary search.

    For the feature j = `sampled.features[k]`, set `is_unsampled[k, i]` if X[i, j] is such a value,
    and `has_missing[k]` if it is NaN. `positions` is a workspace of `ROWS_AT_ONCE` integers.
    """
    for start in range(0, len(X), ROWS_AT_ONCE):
        block = X[start : start + ROWS_AT_ONCE]
        for k, j in enumerate(sampled.features):
            values = sampled.values[k]
            search_sorted(values, max(0, sampled.n_values[k] - 1), block, j, positions)
            # Nearly every block has nothing new, which a count shows without any branch.
            n_matches = 0
            for i in range(len(block)):
                n_matches += values[positions[i]] == block[i, j]
            if n_matches == len(block):
                continue
            for i in range(len(block)):
                if np.isnan(block[i, j]):
                    has_missing[k] = True
                elif values[positions[i]] != block[i, j]:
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
    n_values = np.array([len(values) for values in distinct.values()])
    table = np.full((len(distinct), 1 << int(n_values.max()).bit_length()), np.inf)
    for row, values in zip(table, distinct.values(), strict=True):
        row[: len(values)] = values
    features = frozen(np.array(list(distinct)), int)
    return SampledValues(features, frozen(n_values, int), frozen(table))


def _draw_sample(X: Floats, rows: Ints, sample_weight: Floats) -> tuple[Ints, Floats, Population]:
    """Return `SAMPLE_ROWS` of the rows, their weights, and the population of all the rows."""

    def map_parts(function: Callable[[Floats, Floats], Any]) -> list[Any]:
        return [function(X, np.bincount(rows, sample_weight, len(X)))]

    drawn = np.sort(stream(0).choice(len(rows), SAMPLE_ROWS, replace=False, shuffle=False))
    return rows[drawn], sample_weight[drawn], Population(len(rows), map_parts)


def learn_edges(
    X: Floats,
    rows: Ints,
    sample_weight: Floats,
    features: list[int],
    max_bins: int,
    n_jobs: int | None = None,
    population: Population | None = None,
) -> tuple[dict[int, Floats], dict[int, bool]]:
    """Return the bin edges of these features, and whether each may have a missing value.

    `sample_weight` has an item for each of the `rows`. Give the `population` if X is itself a
    sample.
    """
    if population is None and len(rows) > SAMPLE_ROWS:
        rows, sample_weight, population = _draw_sample(X, rows, sample_weight)
    unequal_weights = sample_weight if np.ptp(sample_weight) else None
    edges: dict[int, Floats] = {}
    may_be_missing = dict.fromkeys(features, True)

    def learn_feature(j: int) -> Floats | None:
        """Store the feature's edges. Return its distinct values if it has bins to spare."""
        values = working(X[:, j][rows])
        distinct, weights = _distinct_values(values, unequal_weights)
        edges[j] = _edges_of_distinct(distinct, weights, max_bins)
        if population is None:
            may_be_missing[j] = bool(np.isnan(values.min()))
        return distinct if len(distinct) < max_bins else None

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * len(features))
    results = zip(features, parallel_map(learn_feature, features, n_threads), strict=True)
    few_valued = {j: distinct for j, distinct in results if distinct is not None}
    if population is None or not few_valued:
        return edges, may_be_missing

    search = partial(find_unsampled, sampled_values(few_valued), n_jobs=n_jobs)
    unsampled, has_missing = _concatenate(population.map_parts(search))
    may_be_missing.update(zip(few_valued, has_missing.tolist(), strict=True))
    order = unsampled.features.argsort(kind="stable")
    incomplete, starts = np.unique(unsampled.features[order], return_index=True)
    sampled_fraction = len(rows) / population.n_samples
    for j, occurrences in zip(incomplete.tolist(), np.split(order, starts[1:]), strict=False):
        values = np.append(working(X[:, j][rows]), unsampled.values[occurrences])
        added_weights = unsampled.sample_weight[occurrences] * sampled_fraction
        edges[j] = quantile_edges(values, np.append(sample_weight, added_weights), max_bins)
    return edges, may_be_missing
