"""The whole matrix of distances between two sets of rows."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import row_range
from fastml_kernels.distance.metrics import Metric, prepared, to_distances
from fastml_kernels.distance.reductions import Store
from fastml_kernels.distance.sparse import InvertedRows
from fastml_kernels.distance.tiles import WIDEST_STRIP, exact_points, exact_rows, sweep
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count

# Rows that share each packed strip. More spread the cost of packing; fewer keep the lines of the
# result that are being written in cache.
ROWS_PER_SWEEP = 128
# Values that are converted to float64 at once.
VALUES_PER_PIECE = 2**20


def new_matrix(n_rows: int, n_columns: int, dtype: Any) -> Floats:
    """Return room for a matrix, or refuse at once."""
    size = n_rows * n_columns * np.dtype(dtype).itemsize
    require_memory(size, f"A matrix of {n_rows:,} by {n_columns:,} values")
    return np.empty((n_rows, n_columns), dtype)


def pairwise(
    metric: Metric, X: Matrix, Y: Matrix, dtype: Any = np.float64, n_jobs: int | None = None
) -> Floats:
    """Return the distance from each row of X to each row of Y. Both are dense, or both CSR."""
    return fill_pairwise(metric, X, Y, new_matrix(X.shape[0], Y.shape[0], dtype), n_jobs)


def fill_pairwise(metric: Metric, X: Matrix, Y: Matrix, out: Floats, n_jobs: int | None) -> Floats:
    """Write the distances to a C-ordered matrix, and return it."""
    n_threads = thread_count(n_jobs, X.size * Y.shape[0] + 8 * out.size)
    if sparse.issparse(X):
        _fill_sparse(metric, X, Y, out, n_threads)
    else:
        _fill_dense(metric, X, Y, out, n_threads)
    return out


def _fill_sparse(metric: Metric, X: Matrix, Y: Matrix, out: Floats, n_threads: int) -> None:
    inverted = InvertedRows(metric, Y)

    def fill(cut: slice) -> None:
        out[cut] = to_distances(metric, inverted.totals(row_range(X, cut)))

    parallel_map(fill, even_spans(len(out), VALUES_PER_PIECE / Y.shape[0], n_threads), n_threads)


def _fill_dense(metric: Metric, X: Floats, Y: Floats, out: Floats, n_threads: int) -> None:
    piece = VALUES_PER_PIECE / X.shape[1]
    # Threads share the rows of X, unless there are too few.
    x_threads = n_threads if len(X) >= min(len(Y), ROWS_PER_SWEEP * n_threads) else 1
    tall = max(ROWS_PER_SWEEP, min(piece, VALUES_PER_PIECE / len(Y)) / 8)
    x_cuts = even_spans(len(X), tall, x_threads, TILE_ROWS)
    root = metric.power == 2

    def fill_columns(y_cut: slice) -> None:
        points = exact_points(frozen(prepared(metric, Y[y_cut], 1), np.float64))

        def fill(x_cut: slice) -> None:
            rows = exact_rows(prepared(metric, X[x_cut], 0))
            sweep(metric, Store(out[x_cut], y_cut.start, root), points, rows)
            if not root:
                to_distances(metric, out[x_cut, y_cut])

        parallel_map(fill, x_cuts, x_threads)

    y_threads = n_threads // x_threads
    parallel_map(fill_columns, even_spans(len(Y), piece, y_threads, WIDEST_STRIP), y_threads)
