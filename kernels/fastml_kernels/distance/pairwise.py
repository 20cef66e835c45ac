"""The whole matrix of distances between two sets of points."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import row_range
from fastml_kernels.distance.metrics import (
    Metric,
    prepare_queries,
    prepare_references,
    rdist_to_distance,
)
from fastml_kernels.distance.reductions import StoreDistances
from fastml_kernels.distance.sparse import InvertedRows
from fastml_kernels.distance.tiles import (
    WIDEST_STRIP,
    exact_points,
    exact_references,
    reduce_tiles,
)
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count

# The rows of X that use each packed strip of Y. More spread the cost of packing, and fewer keep in
# cache the rows of the result that are being written.
ROWS_PER_SWEEP = 128
# Values that are converted to float64 at once. More spend less time in Python, and more memory.
VALUES_PER_CHUNK = 2**20


def new_matrix(n_rows: int, n_columns: int, dtype: Any) -> Floats:
    """Return an uninitialised matrix, or refuse at once if it cannot fit in memory."""
    n_bytes = n_rows * n_columns * np.dtype(dtype).itemsize
    require_memory(n_bytes, f"A matrix of {n_rows:,} by {n_columns:,} values")
    return np.empty((n_rows, n_columns), dtype)


def pairwise(
    metric: Metric, X: Matrix, Y: Matrix, dtype: Any = np.float64, n_jobs: int | None = None
) -> Floats:
    """Return the distance from each row of X to each row of Y. Both are dense, or both CSR."""
    return fill_pairwise(metric, X, Y, new_matrix(X.shape[0], Y.shape[0], dtype), n_jobs)


def fill_pairwise(metric: Metric, X: Matrix, Y: Matrix, out: Floats, n_jobs: int | None) -> Floats:
    """Write the distance between X[i] and Y[k] to the C-ordered `out[i, k]`, and return `out`."""
    n_threads = thread_count(n_jobs, X.size * Y.shape[0] + 8 * out.size)
    if sparse.issparse(X):
        _fill_sparse(metric, X, Y, out, n_threads)
    else:
        _fill_dense(metric, X, Y, out, n_threads)
    return out


def _fill_sparse(metric: Metric, X: Matrix, Y: Matrix, out: Floats, n_threads: int) -> None:
    inverted = InvertedRows(metric, Y)

    def fill(span: slice) -> None:
        out[span] = rdist_to_distance(metric, inverted.rdists(row_range(X, span)))

    parallel_map(fill, even_spans(len(out), VALUES_PER_CHUNK / Y.shape[0], n_threads), n_threads)


def _fill_dense(metric: Metric, X: Floats, Y: Floats, out: Floats, n_threads: int) -> None:
    # The threads divide the rows of X between them or, if those are too few, the rows of Y.
    x_threads = n_threads if len(X) >= min(len(Y), ROWS_PER_SWEEP * n_threads) else 1
    y_threads = n_threads // x_threads
    y_chunk_size = VALUES_PER_CHUNK / X.shape[1]
    x_chunk_size = max(ROWS_PER_SWEEP, min(y_chunk_size, VALUES_PER_CHUNK / len(Y)) / 8)
    x_spans = even_spans(len(X), x_chunk_size, x_threads, TILE_ROWS)
    take_sqrt = metric.power == 2

    # Y lies along the vector lanes, so that a tile's rows are contiguous in `out`.
    def fill_columns(y_span: slice) -> None:
        y_points = exact_points(frozen(prepare_references(metric, Y[y_span]), np.float64))

        def fill(x_span: slice) -> None:
            packed_X = exact_references(prepare_queries(metric, X[x_span]))
            reduction = StoreDistances(out[x_span], y_span.start, take_sqrt)
            reduce_tiles(metric, reduction, y_points, packed_X)
            if not take_sqrt:
                rdist_to_distance(metric, out[x_span, y_span])

        parallel_map(fill, x_spans, x_threads)

    parallel_map(fill_columns, even_spans(len(Y), y_chunk_size, y_threads, WIDEST_STRIP), y_threads)
