"""The bin edges of one numeric feature: weighted quantiles of its distinct values.

Bins have about equal weight. A value that is heavier than a bin takes just one, which leaves more
bins for the others. −∞ and +∞ each have a bin of their own.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working_dtype
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import highest_bit

# The edge below the bin of +∞, so that every finite value stays out of that bin.
LARGEST_FLOAT = float(np.finfo(float).max)
# A value may be this many times as heavy as a bin before it is capped.
MAX_RELATIVE_WEIGHT = 1.001
_EQUAL_WEIGHTS = np.empty(0)


class DistinctValues(NamedTuple):
    """The distinct finite values of a feature in ascending order, and the total weight of each."""

    values: Floats
    weights: Floats
    has_missing: bool


@kernel
def _merge_runs(
    ordered: Floats, sample_weight: Floats, zero_weight: float, values: Floats, weights: Floats
) -> int:
    """Write the distinct finite `values` of `ordered` and their `weights`, and return how many.

    An empty `sample_weight` stands for ones. Zero is added with `zero_weight`, if that is positive.
    The outputs have one item more than `ordered`.
    """
    n_distinct = 0
    end = 0
    while end < len(ordered):
        start = end
        x = ordered[np.uint64(start)]
        end += 1
        while end < len(ordered) and ordered[np.uint64(end)] == x:
            end += 1
        if not abs(x) <= LARGEST_FLOAT:
            continue
        weight = float(end - start)
        if len(sample_weight):
            weight = 0.0
            for i in range(start, end):
                weight += sample_weight[i]
        if zero_weight > 0 and x >= 0:
            if x == 0:
                weight += zero_weight
            else:
                values[n_distinct] = 0.0
                weights[n_distinct] = zero_weight
                n_distinct += 1
            zero_weight = 0.0
        values[np.uint64(n_distinct)] = x
        weights[np.uint64(n_distinct)] = weight
        n_distinct += 1
    if zero_weight > 0:
        values[n_distinct] = 0.0
        weights[n_distinct] = zero_weight
        n_distinct += 1
    return n_distinct


def distinct_values(
    values: Floats, sample_weight: Floats | None, zero_weight: float = 0.0
) -> DistinctValues:
    """Return the distinct values of a column. `zero_weight` is that of the zeros it leaves out."""
    if sample_weight is None:
        ordered = values.astype(working_dtype(values.dtype))
        ordered.sort()
        ordered_weight = _EQUAL_WEIGHTS
    else:
        order = values.argsort()
        ordered = values[order]
        ordered_weight = sample_weight[order].astype(float, copy=False)
    ordered = ordered.astype(float, copy=False)
    distinct = np.empty(len(values) + 1)
    weights = np.empty(len(values) + 1)
    n_distinct = _merge_runs(ordered, ordered_weight, float(zero_weight), distinct, weights)
    has_missing = len(ordered) > 0 and bool(ordered[-1] != ordered[-1])  # NaN sorts last
    return DistinctValues(distinct[:n_distinct], weights[:n_distinct], has_missing)


def with_unsampled(
    sampled: DistinctValues, unsampled: DistinctValues, scale: float
) -> DistinctValues:
    """Return a sample's values with those that it lacks, whose weights are times `scale`."""
    values = np.append(sampled.values, unsampled.values)
    return distinct_values(values, np.append(sampled.weights, scale * unsampled.weights))


@inline
def _cap_weights(weights: Floats, max_bins: int) -> tuple[float, float]:
    """Return the cap at which no value is heavier than a bin, and the sum of the capped weights.

    Capping heavy values lowers the weight of a bin, which may make further values heavy.
    """
    cap = 0.0
    total = 0.0
    for weight in weights:
        cap = max(cap, weight)
        total += weight
    while cap > MAX_RELATIVE_WEIGHT * (total / max_bins):
        bin_weight = total / max_bins
        n_heavy = 0
        light_total = 0.0
        for weight in weights:
            if weight > bin_weight:
                n_heavy += 1
            else:
                light_total += weight
        cap = light_total / max(1, max_bins - n_heavy)
        total = 0.0
        for weight in weights:
            total += min(weight, cap)
    return cap, total


@inline
def _midpoint(below: float, above: float) -> float:
    """Return the edge between two values. Between neighbouring floats it is the lower one."""
    middle = below / 2 + above / 2  # the sum itself could overflow
    return middle if below <= middle < above else below


@kernel
def _write_quantiles(values: Floats, weights: Floats, max_bins: int, edges: Floats) -> int:
    """Write the edges between up to `max_bins` bins of distinct values, and return their number.

    Bin k starts at the first value whose middle has k / max_bins of the capped weight below it.
    """
    if len(values) <= max_bins:
        for i in range(1, len(values)):
            edges[i - 1] = _midpoint(values[i - 1], values[i])
        return max(0, len(values) - 1)
    cap, total = _cap_weights(weights, max_bins)
    n_edges = 0
    k = 1
    quantile = total / max_bins
    cumulative = 0.0
    for i in range(len(values)):
        weight = min(weights[i], cap)
        cumulative += weight
        middle = cumulative - weight / 2
        if middle < quantile and i < len(values) - 1:
            continue
        if i > 0:
            edges[n_edges] = _midpoint(values[i - 1], values[i])
            n_edges += 1
        while k < max_bins and quantile <= middle:
            k += 1
            quantile = total * k / max_bins
        if k == max_bins:
            break
    return n_edges


def quantile_edges(
    distinct: DistinctValues,
    max_bins: int,
    has_minus_infinity: bool = False,
    has_plus_infinity: bool = False,
) -> Floats:
    """Return the upper edge of each bin. The last is ∞.

    The bins of infinities count towards `max_bins`, unless that would leave fewer than two.
    """
    n_finite_bins = int(max(min(max_bins, 2), max_bins - has_minus_infinity - has_plus_infinity))
    edges = np.empty(min(len(distinct.values), n_finite_bins) + 3)
    edges[0] = -np.inf
    n_edges = int(has_minus_infinity)
    n_edges += _write_quantiles(distinct.values, distinct.weights, n_finite_bins, edges[n_edges:])
    if has_plus_infinity:
        edges[n_edges] = LARGEST_FLOAT
        n_edges += 1
    edges[n_edges] = np.inf
    return edges[: n_edges + 1]


def concatenated(ascending: list[Floats]) -> tuple[Floats, Ints]:
    """Return several arrays as one, and where each starts, followed by the whole length."""
    starts = np.cumsum([0, *map(len, ascending)])
    return frozen(np.concatenate([np.empty(0), *ascending])), frozen(starts, int)


@inline
def search_sorted(ascending: Floats, X: Floats, j: int, positions: Ints) -> None:
    """Write to `positions[i]` how many of `ascending`, which ends with ∞, are below X[i, j].

    All the rows' binary searches advance together and without branches, so that none waits for its
    own previous step. The first step leaves a power of two of positions to choose from.
    """
    n_levels = highest_bit(len(ascending))
    n_extra = len(ascending) - (1 << n_levels)
    pivot = ascending[n_extra - 1]
    for i in range(len(X)):
        positions[i] = n_extra * (pivot < X[i, j])
    for level in range(n_levels - 1, -1, -1):
        pivots = ascending[(1 << level) - 1 :]
        for i in range(len(X)):
            positions[i] += int(pivots[positions[i]] < X[i, j]) << level
