"""Euclidean, Manhattan and cosine distances, and dot products, between sparse points.

With |x| for the reduced distance from x to the origin,

    rdist(x, y) = |x| + |y| − 2·Σ_j overlap(x_j, y_j)

The overlap is x_j·y_j for the squared metrics. For the Manhattan metric it is min(|x_j|, |y_j|)
where the signs agree. It is zero unless both points store feature j, so an inverted index visits
only those features. Where the sum cancels, the distance is computed again from the differences.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import without_lowest_bit
from fastml_kernels.distance.metrics import Cosine, Manhattan, Metric, Product
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, SparseRows, frozen, sparse_rows
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import bits, fma, lanes, load_masked, lowest_bit, store_masked
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# A sum that is less than this fraction of its terms has lost too many digits to cancellation.
CANCELLATION_RATIO = 1e-4


class SparsePoints(NamedTuple):
    """The sparse points `X[indices]`, as a metric takes them."""

    X: SparseRows
    indices: Ints
    origin_rdists: Floats  # the reduced distance from each of those points to the origin
    n_features: int

    def part(self, selection: Ints | slice) -> "SparsePoints":
        """Return a subset of these points."""
        return SparsePoints(
            X=self.X,
            indices=frozen(self.indices[selection]),
            origin_rdists=frozen(self.origin_rdists[selection]),
            n_features=self.n_features,
        )


@inline
def _rdist_from_differences(A: SparseRows, a: int, B: SparseRows, b: int, squared: bool) -> float:
    """Return the reduced distance between A[a] and B[b], by merging their sorted columns."""
    i, i_end = A.starts[a], A.starts[a + 1]
    j, j_end = B.starts[b], B.starts[b + 1]
    rdist = 0.0
    while i < i_end or j < j_end:
        in_a = j == j_end or (i < i_end and A.columns[i] <= B.columns[j])
        in_b = i == i_end or (j < j_end and B.columns[j] <= A.columns[i])
        difference = (A.values[i] if in_a else 0) - (B.values[j] if in_b else 0)
        rdist += difference * difference if squared else abs(difference)
        if in_a:
            i += 1
        if in_b:
            j += 1
    return rdist


@inline
def _overlap(x: float, y: float, squared: bool) -> float:
    """Return one feature's overlap. Signs are unpredictable, so their agreement is a factor."""
    return x * y if squared else min(abs(x), abs(y)) * ((x > 0) == (y > 0))


@kernel
def _build_inverted_index(X: SparseRows, indices: Ints, inverted: SparseRows) -> None:
    """Write the transpose of `X[indices]` to `inverted`, by a counting sort on the columns.

    `inverted.starts` comes as n_features + 1 zeros.
    """
    starts = inverted.starts
    for row in indices:
        for column in X.columns[X.starts[row] : X.starts[row + 1]]:
            starts[np.uint32(column)] += 1
    for column in range(1, len(starts)):
        starts[column] += starts[column - 1]
    # Each column is filled backwards from its end, which leaves `starts` at its start.
    for point in range(len(indices) - 1, -1, -1):
        for i in range(X.starts[indices[point]], X.starts[indices[point] + 1]):
            position = starts[X.columns[i]] - 1
            starts[X.columns[i]] = position
            inverted.columns[position] = point
            inverted.values[position] = X.values[i]


@kernel
def _sparse_rdists(
    queries: SparsePoints,
    references: SparsePoints,
    inverted: SparseRows,
    squared: bool,
    products_only: bool,
    out: Floats,
) -> None:
    """Write |x| + |y| − 2·Σ overlap to `out`, (n_queries, n_references), by the inverted index.

    With `products_only`, write the sum of the overlaps, which is the dot product.
    """
    A, B = queries.X, references.X
    for q, a in enumerate(queries.indices):
        row = out[q]
        for b in range(len(row)):
            row[b] = 0
        for i in range(A.starts[a], A.starts[a + 1]):
            x, column = A.values[i], A.columns[i]
            postings = inverted.columns[inverted.starts[column] : inverted.starts[column + 1]]
            values = inverted.values[inverted.starts[column] : inverted.starts[column + 1]]
            for j in range(len(postings)):
                row[np.uint32(postings[j])] += _overlap(x, values[j], squared)
        if products_only:
            continue
        width = lanes(out)
        for first in range(0, len(row), width):
            count = len(row) - first
            if_disjoint = load_masked(references.origin_rdists, first, width, count)
            if_disjoint = if_disjoint + queries.origin_rdists[q]
            rdists = fma(load_masked(row, first, width, count), -2, if_disjoint)
            store_masked(row, first, rdists, count)
            cancelled = bits(rdists < CANCELLATION_RATIO * if_disjoint)
            while cancelled:
                b = first + lowest_bit(cancelled)
                cancelled = without_lowest_bit(cancelled)
                row[b] = _rdist_from_differences(A, a, B, references.indices[b], squared)


def _reduce_rows(X: SparseRows, values: Floats, operation: np.ufunc = np.add) -> Floats:
    """Reduce `values`, which has one for each stored entry of X, by row. An empty row gives 0."""
    has_entries = np.diff(X.starts) > 0
    result = np.zeros(len(has_entries))
    result[has_entries] = operation.reduceat(values, X.starts[:-1][has_entries])
    return result


def prepare(metric: Metric, matrix: Matrix) -> SparsePoints:
    """Return all the rows of a canonical CSR matrix, as the metric takes them."""
    X = sparse_rows(matrix)
    n_samples, n_features = matrix.shape
    if isinstance(metric, Cosine):  # scale each point to norm √½
        n_stored = np.diff(X.starts)
        max_abs = _reduce_rows(X, np.abs(X.values), np.maximum)
        values = X.values / np.repeat(np.where(max_abs > 0, max_abs, 1), n_stored)
        values /= np.repeat(np.sqrt(2 * np.maximum(_reduce_rows(X, values**2), 1)), n_stored)
        X = X._replace(values=frozen(values))
        origin_rdists = np.full(n_samples, 0.5)
    elif isinstance(metric, Manhattan):
        origin_rdists = _reduce_rows(X, np.abs(X.values))
    else:
        origin_rdists = _reduce_rows(X, X.values**2)
    return SparsePoints(
        X=X,
        indices=frozen(np.arange(n_samples)),
        origin_rdists=frozen(origin_rdists),
        n_features=n_features,
    )


class InvertedRows:
    """An inverted index: for each feature, the sparse reference points that store it."""

    def __init__(self, metric: Metric, Y: Matrix | SparsePoints) -> None:
        self._metric = metric
        self._references = self._prepare(Y)
        X, indices = self._references.X, self._references.indices
        n_stored = (X.starts[indices + 1] - X.starts[indices]).sum()
        self._inverted = SparseRows(
            starts=np.zeros(self._references.n_features + 1, np.int64),
            columns=np.empty(n_stored, np.int32),
            values=np.empty(n_stored),
        )
        _build_inverted_index(X, indices, self._inverted)

    def _prepare(self, X: Matrix | SparsePoints) -> SparsePoints:
        return X if isinstance(X, SparsePoints) else prepare(self._metric, X)

    def rdists(self, X: Matrix | SparsePoints) -> Floats:
        """Return the reduced distance from each query in X to each reference point."""
        queries, references = self._prepare(X), self._references
        out = np.empty((len(queries.indices), len(references.indices)))
        squared = not isinstance(self._metric, Manhattan)
        products_only = isinstance(self._metric, Product)
        mean_stored = len(queries.X.values) / len(queries.X.starts)
        max_work_per_query = len(self._inverted.values) + out.shape[1] * (1 + mean_stored)
        for span in spans(len(out), WORK_PER_CALL / max_work_per_query):
            check_interrupt()
            _sparse_rdists(
                queries.part(span), references, self._inverted, squared, products_only, out[span]
            )
        return out
