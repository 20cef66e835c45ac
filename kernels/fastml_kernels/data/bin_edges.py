"""The edges of numeric columns' bins: weighted quantiles of a fixed sample of the rows.

A sample may miss a rare value. So where it shows fewer distinct values than there are bins, as in
a flag or a nearly empty column, all the rows are searched for others.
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

# Rows that each column takes in turn, while they are in cache.
ROWS_AT_ONCE = 128
SAMPLE_ROWS, VALUES_AT_ONCE, VALUE_COST = 200_000, 2**18, 100


class Population(NamedTuple):
    """The rows that a sample was drawn from, in one part or many."""

    n_rows: int
    each: Callable[[Callable[[Floats, Floats], Any]], list[Any]]  # maps f(X, sample_weight)


class Sampled(NamedTuple):
    """The distinct values that a sample has in some columns."""

    columns: Ints
    n_values: Ints
    values: Floats  # (columns, a power of two): sorted, and then infinite


class Unsampled(NamedTuple):
    """The values in those columns that the sample lacks, with an item for each occurrence."""

    columns: Ints
    values: Floats
    weights: Floats


def _distinct(values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the distinct known values in order, and the weight of each."""
    order = slice(None) if weights is None else values.argsort()
    ordered = np.sort(values) if weights is None else values[order]
    ordered = ordered[: ordered.searchsorted(np.nan)]
    if not len(ordered):
        return ordered, np.empty(0)
    firsts = np.append(0, 1 + np.flatnonzero(ordered[1:] != ordered[:-1]))
    distinct = ordered if len(firsts) == len(ordered) else ordered[firsts]
    if weights is None:
        return distinct, np.diff(firsts, append=len(ordered)).astype(float)
    return distinct, np.add.reduceat(weights[order][: len(ordered)], firsts)


def _edges_between(distinct: Floats, masses: Floats, max_bins: int) -> Floats:
    if len(distinct) <= max_bins:
        return midpoints(distinct[:-1].astype(float), distinct[1:].astype(float))
    while masses.max() > 1.001 * (full := masses.sum() / max_bins):
        heavy = masses > full
        masses = np.minimum(masses, masses[~heavy].sum() / max(1, max_bins - heavy.sum()))
    held = masses.cumsum()
    chosen = (held - masses / 2).searchsorted(held[-1] * np.arange(max_bins) / max_bins)
    firsts = np.unique(np.minimum(chosen, len(distinct) - 1))[1:]
    return midpoints(distinct[firsts - 1].astype(float), distinct[firsts].astype(float))


def quantile_edges(values: Floats, weights: Floats | None, max_bins: int) -> Floats:
    """Return midpoints that cut the known values into bins of about equal weight.

    A value that is heavier than a bin counts as just one, which leaves more for the others.
    """
    return _edges_between(*_distinct(values, weights), max_bins)


@inline
def count_below(ordered: Floats, n: int, X: Floats, j: int, found: Ints) -> None:
    """Count the n ordered numbers below each value of column j. Infinities follow those numbers.

    The rows' binary searches step together, so that none waits for its own last step.
    """
    for i in range(len(X)):
        found[i] = 0
    for level in range(highest_bit(n), -1, -1):
        upper = ordered[(1 << level) - 1 :]
        for i in range(len(X)):
            found[i] += int(upper[found[i]] < X[i, j]) << level


@kernel
def _mark_unsampled(
    sampled: Sampled, X: Floats, is_unsampled: Ints, has_missing: Ints, found: Ints
) -> None:
    """Set `is_unsampled[c, i]` where row i has a new value in the c-th column, and note NaN."""
    for first in range(0, len(X), ROWS_AT_ONCE):
        block = X[first : first + ROWS_AT_ONCE]
        for c, j in enumerate(sampled.columns):
            values, n_matches = sampled.values[c], 0
            count_below(values, max(0, sampled.n_values[c] - 1), block, j, found)
            for i in range(len(block)):
                n_matches += values[found[i]] == block[i, j]
            if n_matches == len(block):
                continue
            for i in range(len(block)):
                if np.isnan(block[i, j]):
                    has_missing[c] = True
                elif values[found[i]] != block[i, j]:
                    is_unsampled[c, first + i] = True


def find_unsampled(
    sampled: Sampled, X: Floats, sample_weight: Floats, n_jobs: int | None = None
) -> tuple[Unsampled, Ints]:
    """Return the new values in rows of any weight, and whether each column has a missing value."""

    def search(cut: slice) -> tuple[Unsampled, Ints]:
        block, n_columns = working(X[cut]), len(sampled.columns)
        is_unsampled = np.zeros((n_columns, len(block)), bool)
        has_missing = np.zeros(n_columns, bool)
        _mark_unsampled(
            sampled, block, is_unsampled, has_missing, np.empty(ROWS_AT_ONCE, np.uint32)
        )
        places, rows = np.divmod(np.flatnonzero(is_unsampled), len(block))
        has_weight = sample_weight[cut][rows] > 0
        columns, rows = sampled.columns[places[has_weight]], rows[has_weight]
        return Unsampled(columns, block[rows, columns], sample_weight[cut][rows]), has_missing

    n_threads = thread_count(n_jobs, VALUE_COST * len(X) * len(sampled.columns))
    return _joined(parallel_map(search, spans(len(X), VALUES_AT_ONCE / X.shape[1]), n_threads))


def _joined(results: list[tuple[Unsampled, Ints]]) -> tuple[Unsampled, Ints]:
    unsampled, has_missing = zip(*results, strict=True)
    fields = map(np.concatenate, zip(*unsampled, strict=True))
    return Unsampled(*fields), np.any(has_missing, axis=0)


def sampled_values(distinct: dict[int, Floats]) -> Sampled:
    """Return the table of these columns' sorted values."""
    n_values = np.array([len(values) for values in distinct.values()])
    table = np.full((len(distinct), 1 << int(n_values.max()).bit_length()), np.inf)
    for line, values in zip(table, distinct.values(), strict=True):
        line[: len(values)] = values
    return Sampled(frozen(np.array(list(distinct)), int), frozen(n_values, int), frozen(table))


def _sample_of(X: Floats, rows: Ints, weights: Floats) -> tuple[Ints, Floats, Population]:
    def each(function: Callable[[Floats, Floats], Any]) -> list[Any]:
        return [function(X, np.bincount(rows, weights, len(X)))]

    places = np.sort(stream(0).choice(len(rows), SAMPLE_ROWS, replace=False, shuffle=False))
    return rows[places], weights[places], Population(len(rows), each)


def learn_edges(
    X: Floats,
    rows: Ints,
    weights: Floats,
    columns: list[int],
    max_bins: int,
    n_jobs: int | None = None,
    population: Population | None = None,
) -> tuple[dict[int, Floats], dict[int, bool]]:
    """Return these columns' edges, and whether each may have a missing value.

    `weights` has an item for each of the `rows`. Give the `population` if X is itself a sample.
    """
    if population is None and len(rows) > SAMPLE_ROWS:
        rows, weights, population = _sample_of(X, rows, weights)
    masses = weights if np.ptp(weights) else None
    edges: dict[int, Floats] = {}
    may_be_missing = dict.fromkeys(columns, True)

    def learn(j: int) -> Floats | None:
        """Return the distinct values, if others should be searched for."""
        values = working(X[:, j][rows])
        distinct, totals = _distinct(values, masses)
        edges[j] = _edges_between(distinct, totals, max_bins)
        if population is None:
            may_be_missing[j] = bool(np.isnan(values.min()))
        return distinct if len(distinct) < max_bins else None

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * len(columns))
    found = zip(columns, parallel_map(learn, columns, n_threads), strict=True)
    distinct = {j: values for j, values in found if values is not None}
    if population is None or not distinct:
        return edges, may_be_missing
    search = partial(find_unsampled, sampled_values(distinct), n_jobs=n_jobs)
    unsampled, has_missing = _joined(population.each(search))
    may_be_missing.update(zip(distinct, has_missing.tolist(), strict=True))
    order = unsampled.columns.argsort(kind="stable")
    grown, firsts = np.unique(unsampled.columns[order], return_index=True)
    for j, own in zip(grown.tolist(), np.split(order, firsts[1:]), strict=False):
        values = np.append(working(X[:, j][rows]), unsampled.values[own])
        added_weights = unsampled.weights[own] * (len(rows) / population.n_rows)
        edges[j] = quantile_edges(values, np.append(weights, added_weights), max_bins)
    return edges, may_be_missing
