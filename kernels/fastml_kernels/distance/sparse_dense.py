"""Squared Euclidean distances from sparse rows to a few dense ones.

|x − y|² = |y|² + Σ x·(x − 2y), over the columns that x stores. Where that cancels, the stored
columns' squares are taken from |y|² in twice the precision, and their differences added. Where
even that cancels, the other columns' squares are summed one by one.
"""

import numpy as np

from fastml_kernels.distance.sparse import CANCELLED
from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.simd import fma, load, load_masked, store_masked, strip_lanes, zeros

# Twice the precision keeps ten digits of a total that is this share of |y|².
CANCELLED_TWICE = 1e-20


@inline
def _add_exactly(high: float, low: float, term: float) -> tuple[float, float]:
    """Add to the sum high + low, where `low` gathers what `high` loses to rounding."""
    total = high + term
    taken = total - high
    return total, low + ((high - (total - taken)) + (term - taken))


@kernel
def _square_lengths(Y: Floats, squares: Floats) -> None:
    """Write each |y|² as two parts, and then its number of terms: `squares` is (3, n_rows)."""
    for i in range(len(Y)):
        high = low = n_terms = 0.0
        for y in Y[i]:
            if y:
                high, low = _add_exactly(high, low, y * y)
                n_terms += 1
        squares[0, i], squares[1, i], squares[2, i] = high, low, n_terms


@inline
def _other_squares(y: Floats, columns: Ints) -> float:
    """Return Σ y² outside the sorted columns."""
    total, place = 0.0, 0
    for j in range(len(y)):
        if place < len(columns) and columns[place] == j:
            place += 1
        else:
            total += y[j] * y[j]
    return total


@inline
def _careful_total(X: SparseRows, i: int, Y: Floats, squares: Floats, row: int) -> float:
    high, low, n_terms, stored = squares[0, row], squares[1, row], squares[2, row], 0.0
    for place in range(X.starts[i], X.starts[i + 1]):
        y = Y[row, X.columns[place]]
        high, low = _add_exactly(high, low, -(y * y))
        n_terms -= y != 0
        stored += (X.values[place] - y) ** 2
    if n_terms == 0:
        return stored
    if stored + (high + low) < CANCELLED_TWICE * squares[0, row]:
        return stored + _other_squares(Y[row], X.columns[X.starts[i] : X.starts[i + 1]])
    return stored + (high + low)


@kernel
def _paired_totals(
    X: SparseRows, chosen: Ints, Y: Floats, squares: Floats, rows: Ints, totals: Floats
) -> None:
    for i in range(len(rows)):
        totals[i] = _careful_total(X, chosen[i], Y, squares, rows[i])


@kernel
def _all_totals(
    X: SparseRows, chosen: Ints, Y: Floats, columns: Floats, squares: Floats, out: Floats
) -> None:
    """Write every total. `columns` is Y transposed."""
    width = strip_lanes(out)
    for i in range(len(out)):
        for first in range(0, len(Y), width):
            total = zeros(out, width)
            for place in range(X.starts[chosen[i]], X.starts[chosen[i] + 1]):
                x = load(X.values, place, 1)
                y = load_masked(columns, (X.columns[place], first), width, len(Y) - first)
                total = fma(x, fma(y, -2, x), total)
            total += load_masked(squares, (0, first), width, len(Y) - first)
            store_masked(out, (i, first), total, len(Y) - first)
        for row in range(len(Y)):
            if out[i, row] < CANCELLED * squares[0, row]:
                out[i, row] = _careful_total(X, chosen[i], Y, squares, row)


class DenseRows:
    """Dense rows, to be measured against CSR rows."""

    def __init__(self, Y: Floats) -> None:
        self._Y = frozen(Y, np.float64)
        self._squares = np.empty((3, len(Y)))
        _square_lengths(self._Y, self._squares)

    @lazy
    def _columns(self) -> Floats:
        return frozen(self._Y.T)

    def totals(self, X: SparseRows, chosen: Ints) -> Floats:
        """Return the total from each chosen row of X to each of these rows."""
        out = np.empty((len(chosen), len(self._Y)))
        _all_totals(X, frozen(chosen, np.int64), self._Y, self._columns, self._squares, out)
        return out

    def paired_totals(self, X: SparseRows, chosen: Ints, rows: Ints) -> Floats:
        """Return the total from row `chosen[i]` of X to row `rows[i]` of these."""
        totals, chosen, rows = np.empty(len(rows)), frozen(chosen, np.int64), frozen(rows, np.int32)
        _paired_totals(X, chosen, self._Y, self._squares, rows, totals)
        return totals
