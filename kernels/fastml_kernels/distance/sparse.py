"""Euclidean, Manhattan and cosine totals between sparse rows.

Two rows that share no column are their own two totals apart. An inverted index visits only the
shared columns and corrects for those. Where that correction cancels most of the sum, the two rows
are walked side by side instead.
"""

import numpy as np

from fastml_kernels.distance.metrics import Cosine, Manhattan, Metric
from fastml_kernels.runtime.arrays import Floats, Matrix, SparseRows, frozen, sparse_rows
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import WORK_PER_CALL, checkpoint, spans

# A total that is less than this share of its terms has lost too many digits.
CANCELLED = 1e-4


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
def _fill(
    queries: tuple[SparseRows, Floats],
    rows: tuple[SparseRows, Floats],
    inverted: SparseRows,
    squared: bool,
    span: tuple[int, int],
    out: Floats,
) -> None:
    """Write the totals of a span of the queries. Each matrix comes with its rows' own totals."""
    (A, own_a), (B, own_b) = queries, rows
    for a in range(span[0], span[1]):
        shared = out[a]
        for b in range(len(shared)):
            shared[b] = 0
        for i in range(A.starts[a], A.starts[a + 1]):
            x, column = A.values[i], A.columns[i]
            holders = inverted.columns[inverted.starts[column] : inverted.starts[column + 1]]
            values = inverted.values[inverted.starts[column] : inverted.starts[column + 1]]
            for j in range(len(holders)):
                y = values[j]
                overlap = 2 * x * y if squared else abs(x) + abs(y) - abs(x - y)
                shared[np.uint32(holders[j])] += overlap
        for b in range(len(shared)):
            apart = own_a[a] + own_b[b]
            shared[b] = apart - shared[b]
            if shared[b] < CANCELLED * apart:
                shared[b] = _walk(A, a, B, b, squared)


def _row_sums(X: SparseRows, values: Floats, combine: np.ufunc = np.add) -> Floats:
    filled = np.diff(X.starts) > 0
    sums = np.zeros(len(filled))
    sums[filled] = combine.reduceat(values, X.starts[:-1][filled])
    return sums


def _with_own_totals(metric: Metric, matrix: Matrix) -> tuple[SparseRows, Floats]:
    """Return rows as the metric takes them, and each one's total to a row of zeros."""
    X = sparse_rows(matrix)
    if not isinstance(metric, Cosine):
        return X, _row_sums(X, np.abs(X.values) if isinstance(metric, Manhattan) else X.values**2)
    lengths = np.diff(X.starts)
    peaks = _row_sums(X, np.abs(X.values), np.maximum)
    values = X.values / np.repeat(np.where(peaks > 0, peaks, 1), lengths)
    values /= np.repeat(np.sqrt(2 * np.maximum(_row_sums(X, values**2), 1)), lengths)
    return X._replace(values=frozen(values)), np.full(len(lengths), 0.5)


class InvertedRows:
    """Canonical CSR rows, indexed by column."""

    def __init__(self, metric: Metric, Y: Matrix) -> None:
        self._metric = metric
        self._rows = _with_own_totals(metric, Y)
        scaled = type(Y)((self._rows[0].values, Y.indices, Y.indptr), shape=Y.shape)
        self._inverted = sparse_rows(scaled.tocsc())

    def totals(self, X: Matrix) -> Floats:
        """Return the total from each row of X to each of these rows."""
        queries = _with_own_totals(self._metric, X)
        out = np.empty((X.shape[0], len(self._rows[1])))
        squared = not isinstance(self._metric, Manhattan)
        most_work = len(self._inverted.values) + out.shape[1] * (1 + X.size / len(out))
        for span in spans(len(out), WORK_PER_CALL / most_work):
            checkpoint()
            _fill(queries, self._rows, self._inverted, squared, (span.start, span.stop), out)
        return out
