"""Naive Bayes on counts of words, or on their presence: sums by class, and linear scores.

With a `threshold`, a value counts as 1 if it is above that, and as 0 if not. NaN means none.
"""

import numpy as np

from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.mixture.loglinear import LogLinear
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    Scratch,
    SparseRows,
    frozen,
    sparse_rows,
)
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    full_like,
    lane_max,
    lane_min,
    lanes,
    load_masked,
    maximum,
    minimum,
    store_masked,
    where,
    zeros,
)


@kernel
def _add_dense(
    X: Floats, labels: Ints, weights: Floats, threshold: float, sums: Floats
) -> tuple[float, float]:
    """Add rows to (classes, columns) sums. Return the least value, and the greatest or infinity."""
    n_columns, width = X.shape[1], lanes(sums)
    least = greatest = zeros(sums, width)
    for i in range(len(X)):
        own, weight = sums[np.uint64(labels[i])], weights[i]
        for j in range(0, n_columns, width):
            x = convert(load_masked(X, (i, j), width, n_columns - j), sums)
            least, greatest = minimum(x, least), maximum(where(x == x, x, np.inf), greatest)
            if threshold == threshold:
                x = where(x > threshold, full_like(x, 1), 0)
            so_far = load_masked(own, j, width, n_columns - j)
            store_masked(own, j, fma(x, weight, so_far), n_columns - j)
    return lane_min(least), lane_max(greatest)


@kernel
def _add_sparse(
    X: SparseRows, labels: Ints, weights: Floats, threshold: float, sums: Floats
) -> tuple[float, float]:
    least = greatest = 0.0
    for i in range(len(labels)):
        own, weight, first = sums[np.uint64(labels[i])], weights[i], X.starts[i]
        columns, values = X.columns[first : X.starts[i + 1]], X.values[first:]
        for k in range(len(columns)):
            x = values[k]
            least, greatest = min(least, x), max(greatest, x if x == x else np.inf)
            own[np.uint32(columns[k])] += weight * (x > threshold if threshold == threshold else x)
    return least, greatest


def class_sums(
    source: RowSource, labels: Ints, k: int, threshold: float, advance: Advance = silent
) -> tuple[Floats, Floats, float, float]:
    """Return each class's weight and column sums, and the range of the values and zero."""

    def start() -> tuple[Floats, Floats, list[tuple[float, float]]]:
        return np.zeros(k), np.zeros((k, source.shape[1])), []

    def add(block: Block, sums: tuple[Floats, Floats, list[tuple[float, float]]]) -> None:
        rest = frozen(labels[block.cut], int), block.weights, threshold, sums[1]
        sums[0][:] += np.bincount(rest[0], block.weights, k)
        if source.is_sparse:
            sums[2].append(_add_sparse(sparse_rows(block.X), *rest))
        else:
            sums[2].append(_add_dense(block.X, *rest))
        advance(len(block.weights))

    totals, sums, ranges = source.fold(start, add, k * source.shape[1], 8 * source.size)
    return totals, sums, float(np.min(ranges)), float(np.max(ranges))


class Words(LogLinear):
    """The classes as a mixture's components, for rows of about `row_size` stored values."""

    def __init__(
        self, present: Floats, absent: Floats | None, threshold: float, row_size: float
    ) -> None:
        super().__init__(present, absent)
        self._threshold, self.row_cost = threshold, (4 + len(present)) * (32 + 2 * row_size)

    def weigh(self, X: Matrix, scratch: Scratch) -> Floats:
        """Return ln P(x | class) as (classes, rows padded to strips)."""
        is_counted = np.isnan(self._threshold)
        return super().weigh(X if is_counted else np.float64(self._threshold) < X, scratch)
