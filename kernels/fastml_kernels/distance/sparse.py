"""Euclidean, Manhattan and cosine totals, and dot products, between sparse rows.

Two rows that share no column are their own two totals apart. An inverted index visits only the
shared columns and corrects for those. Where that correction cancels most of the sum, the two rows
are walked side by side instead.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.metrics import Cosine, Manhattan, Metric, Product
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, SparseRows, frozen, sparse_rows
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import bits, fma, lanes, load_masked, lowest_bit, store_masked
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# A total that is less than this share of its terms has lost too many digits.
CANCELLED = 1e-4


class Prepared(NamedTuple):
    """The chosen rows of X as a metric takes them, and each one's total to a row of zeros."""

    X: SparseRows
    chosen: Ints
    own: Floats
    n_columns: int

    def part(self, which: Ints | slice) -> "Prepared":
        """Return some of these rows."""
        return Prepared(self.X, frozen(self.chosen[which]), frozen(self.own[which]), self.n_columns)


@inline
def _term(difference: float, squared: bool) -> float:
    return difference * difference if squared else abs(difference)


@inline
def _walk(A: SparseRows, a: int, B: SparseRows, b: int, squared: bool) -> float:
    """Return the total between two rows, column by column."""
    i, i_end, j, j_end = A.starts[a], A.starts[a + 1], B.starts[b], B.starts[b + 1]
    total = 0.0
    while i < i_end or j < j_end:
        in_a = j == j_end or (i < i_end and A.columns[i] <= B.columns[j])
        in_b = i == i_end or (j < j_end and B.columns[j] <= A.columns[i])
        total += _term((A.values[i] if in_a else 0) - (B.values[j] if in_b else 0), squared)
        i, j = i + in_a, j + in_b
    return total


@kernel
def _invert(X: SparseRows, chosen: Ints, inverted: SparseRows) -> None:
    """List, for each column, the places of the chosen rows that store it. `starts` is zeros."""
    starts = inverted.starts
    for row in chosen:
        for column in X.columns[X.starts[row] : X.starts[row + 1]]:
            starts[np.uint32(column)] += 1
    for column in range(1, len(starts)):
        starts[column] += starts[column - 1]
    for place in range(len(chosen) - 1, -1, -1):
        for i in range(X.starts[chosen[place]], X.starts[chosen[place] + 1]):
            starts[X.columns[i]] = at = starts[X.columns[i]] - 1
            inverted.columns[at], inverted.values[at] = place, X.values[i]


@kernel
def _fill(
    queries: Prepared, rows: Prepared, inverted: SparseRows, form: tuple[bool, bool], out: Floats
) -> None:
    """Write the totals between the chosen queries and the chosen rows."""
    A, B, (squared, is_product) = queries.X, rows.X, form
    for place, a in enumerate(queries.chosen):
        shared = out[place]
        for b in range(len(shared)):
            shared[b] = 0
        for i in range(A.starts[a], A.starts[a + 1]):
            x, column = A.values[i], A.columns[i]
            holders = inverted.columns[inverted.starts[column] : inverted.starts[column + 1]]
            values = inverted.values[inverted.starts[column] : inverted.starts[column + 1]]
            for j in range(len(holders)):
                y = values[j]
                overlap = x * y if squared else min(abs(x), abs(y)) * ((x > 0) == (y > 0))
                shared[np.uint32(holders[j])] += overlap
        if is_product:
            continue
        width = lanes(out)
        for first in range(0, len(shared), width):
            count = len(shared) - first
            apart = load_masked(rows.own, first, width, count) + queries.own[place]
            totals = fma(load_masked(shared, first, width, count), -2, apart)
            store_masked(shared, first, totals, count)
            cancelled = bits(totals < CANCELLED * apart)
            while cancelled:
                b, cancelled = first + lowest_bit(cancelled), cancelled & (cancelled - 1)
                shared[b] = _walk(A, a, B, rows.chosen[b], squared)


def _row_sums(X: SparseRows, values: Floats, combine: np.ufunc = np.add) -> Floats:
    filled = np.diff(X.starts) > 0
    sums = np.zeros(len(filled))
    sums[filled] = combine.reduceat(values, X.starts[:-1][filled])
    return sums


def prepare(metric: Metric, matrix: Matrix) -> Prepared:
    """Return all the rows of a canonical CSR matrix."""
    X = sparse_rows(matrix)
    if isinstance(metric, Cosine):
        lengths = np.diff(X.starts)
        peaks = _row_sums(X, np.abs(X.values), np.maximum)
        values = X.values / np.repeat(np.where(peaks > 0, peaks, 1), lengths)
        values /= np.repeat(np.sqrt(2 * np.maximum(_row_sums(X, values**2), 1)), lengths)
        X, own = X._replace(values=frozen(values)), np.full(len(lengths), 0.5)
    else:
        own = _row_sums(X, np.abs(X.values) if isinstance(metric, Manhattan) else X.values**2)
    return Prepared(X, frozen(np.arange(len(own))), frozen(own), matrix.shape[1])


class InvertedRows:
    """Rows, canonical CSR or already prepared, indexed by column."""

    def __init__(self, metric: Metric, Y: Matrix | Prepared) -> None:
        self._metric = metric
        self._rows = X, chosen, _, n_columns = self._prepared(Y)
        size = (X.starts[chosen + 1] - X.starts[chosen]).sum()
        self._inverted = SparseRows(
            np.zeros(n_columns + 1, int), np.empty(size, "i4"), np.empty(size)
        )
        _invert(X, chosen, self._inverted)

    def _prepared(self, X: Matrix | Prepared) -> Prepared:
        return X if isinstance(X, Prepared) else prepare(self._metric, X)

    def totals(self, X: Matrix | Prepared) -> Floats:
        """Return the total from each row of X to each of these rows."""
        queries = self._prepared(X)
        out = np.empty((len(queries.own), len(self._rows.own)))
        form = not isinstance(self._metric, Manhattan), isinstance(self._metric, Product)
        row_size = len(queries.X.values) / len(queries.X.starts)
        most_work = len(self._inverted.values) + out.shape[1] * (1 + row_size)
        for span in spans(len(out), WORK_PER_CALL / most_work):
            check_interrupt()
            _fill(queries.part(span), self._rows, self._inverted, form, out[span])
        return out
