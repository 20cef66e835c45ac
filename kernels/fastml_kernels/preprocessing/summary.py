"""Each column's weight, mean, variance and range, without its missing values.

With d = x − origin, one pass adds up W = Σ w, S = Σ w·d and Q = Σ w·d² in float64. Then

    mean = origin + S/W      and      variance = Q/W − (S/W)²

The origin is a value amid the rows, so the difference keeps its digits however far the column is
from zero. Where it proves to be far from the mean, the pass is made again about that mean.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import origin_of
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.runtime.arrays import Floats, SparseRows, frozen, round_up, sparse_rows
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    full_like,
    lanes,
    load,
    load_masked,
    maximum,
    minimum,
    prefetch,
    store,
    where,
)

# The rows of a table of sums. The first three are W, S and Q.
WEIGHT, TOTAL, SQUARES, LOW, HIGH = range(5)
# A multiple of the lanes of float64 on any CPU.
PADDING = 8
# Rows that are added in registers. More load the sums less often; fewer read memory in order.
TILE_HEIGHT = 16
# The most that (mean − origin)² may be, in variances. More saves passes, and loses digits.
MAX_SQUARED_OFFSET = 64
# Each pass brings the origin about 15 digits nearer, so these cover the whole range of float64.
MAX_PASSES = 24
# Summing a value takes as long as so many multiply-adds.
VALUE_COST = 16


class ColumnSummary(NamedTuple):
    """A vector of each statistic. A column of no weight has NaN for its mean and its variance.

    The range is that of all the rows, whatever their weight. Without any it is from ∞ to −∞.
    """

    weight: Floats
    mean: Floats
    variance: Floats
    low: Floats
    high: Floats


@kernel
def _add_dense_rows(
    X: Floats, sample_weight: Floats, marker: float, origin: Floats, sums: Floats
) -> None:
    """Add the values of X that are neither NaN nor `marker` to `sums`, which is (5, padded)."""
    n_samples, n_features = X.shape
    width = lanes(sums)
    for first in range(0, n_samples, TILE_HEIGHT):
        for j in range(0, n_features, width):
            centre = load(origin, j, width)
            weight = load(sums, (WEIGHT, j), width)
            total = load(sums, (TOTAL, j), width)
            squares = load(sums, (SQUARES, j), width)
            low = load(sums, (LOW, j), width)
            high = load(sums, (HIGH, j), width)
            for i in range(first, min(first + TILE_HEIGHT, n_samples)):
                prefetch(X, (i + TILE_HEIGHT, j))
                x = convert(load_masked(X, (i, j), width, n_features - j), sums)
                x = where(x == marker, np.nan, x)
                w = where(x == x, full_like(x, sample_weight[i]), 0)
                deviation = where(x == x, x - centre, 0)
                weight = weight + w
                total = fma(w, deviation, total)
                squares = fma(w * deviation, deviation, squares)
                low = minimum(x, low)  # which ignores NaN
                high = maximum(x, high)
            store(sums, (WEIGHT, j), weight)
            store(sums, (TOTAL, j), total)
            store(sums, (SQUARES, j), squares)
            store(sums, (LOW, j), low)
            store(sums, (HIGH, j), high)


@kernel
def _add_sparse_rows(
    X: SparseRows,
    sample_weight: Floats,
    marker: float,
    origin: Floats,
    stored_weight: Floats,
    sums: Floats,
) -> None:
    """Do the same for CSR rows and the zeros that they leave out. `sums` is (n_features, 5).

    `stored_weight` is a workspace of zeros. It is added up in the order of the rows' whole weight,
    so exactly none is left for the zeros of a full column.
    """
    whole_weight = 0.0
    for i in range(len(sample_weight)):
        w = sample_weight[i]
        whole_weight += w
        for k in range(X.starts[i], X.starts[i + 1]):
            j, x = X.columns[k], X.values[k]
            stored_weight[j] += w
            if x == x and x != marker:
                deviation = x - origin[j]
                sums[j, WEIGHT] += w
                sums[j, TOTAL] += w * deviation
                sums[j, SQUARES] += w * deviation * deviation
                sums[j, LOW] = min(sums[j, LOW], x)
                sums[j, HIGH] = max(sums[j, HIGH], x)
    for j in range(len(sums)):
        w = whole_weight - stored_weight[j]
        if w > 0:
            sums[j, WEIGHT] += w
            sums[j, TOTAL] -= w * origin[j]
            sums[j, SQUARES] += w * origin[j] * origin[j]
            sums[j, LOW] = min(sums[j, LOW], 0.0)
            sums[j, HIGH] = max(sums[j, HIGH], 0.0)


@dataclass
class _Sums:
    """The table of sums of some rows, (5, n_features). `+` gives that of both sets of rows."""

    table: Floats

    def __add__(self, other: "_Sums") -> "_Sums":
        with np.errstate(over="ignore", invalid="ignore"):
            table = self.table + other.table
        np.minimum(self.table[LOW], other.table[LOW], out=table[LOW])
        np.maximum(self.table[HIGH], other.table[HIGH], out=table[HIGH])
        return _Sums(table)


def _sums_of_block(marker: float, origin: Floats, advance: Advance, block: Block) -> _Sums:
    X, weights = block.X, frozen(block.sample_weight)
    n_features = len(origin)
    advance(len(weights))
    if isinstance(X, np.ndarray):
        table = np.zeros((5, round_up(n_features, PADDING)))
        table[LOW], table[HIGH] = np.inf, -np.inf
        padded = np.zeros(table.shape[1])
        padded[:n_features] = origin
        _add_dense_rows(X, weights, marker, padded, table)
        return _Sums(table[:, :n_features])
    table = np.zeros((n_features, 5))
    table[:, LOW], table[:, HIGH] = np.inf, -np.inf
    _add_sparse_rows(sparse_rows(X), weights, marker, frozen(origin), np.zeros(n_features), table)
    return _Sums(table.T)


def summarise_columns(
    source: RowSource, marker: float = np.nan, advance: Advance = silent
) -> ColumnSummary:
    """Return the statistics of the values that are neither NaN nor `marker`.

    An infinite value shows in the range, and leaves its column's mean and variance undefined.
    `advance` takes the number of rows that the first pass has reached.
    """
    origin = np.zeros(source.shape[1]) if source.is_sparse else origin_of(source)
    origin = np.where(np.isfinite(origin) & (origin != marker), origin, 0)
    for _ in range(MAX_PASSES):
        of_block = partial(_sums_of_block, float(marker), origin, advance)
        weight, total, squares, low, high = source.total(of_block, VALUE_COST * source.size).table
        with np.errstate(all="ignore"):
            offset = total / weight
            mean = origin + offset
            variance = np.maximum(squares / weight - offset**2, 0)
            is_near = offset**2 <= MAX_SQUARED_OFFSET * variance
        moves = ~is_near & np.isfinite(mean) & (mean != origin)
        if not moves.any():
            break
        origin, advance = np.where(moves, mean, origin), silent
    return ColumnSummary(weight.copy(), mean, variance, low.copy(), high.copy())
