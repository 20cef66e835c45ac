"""A linear model's outputs for new rows."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.data.access import DenseAccess
from fastml_kernels.data.rows import row_range
from fastml_kernels.runtime.arrays import DECADES, Floats, Matrix, dense, frozen, working
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    convert,
    fma,
    lane_sum,
    load_some,
    store,
    strip_lanes,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Values of X and of the outputs in one product, which keeps them in cache.
VALUES_AT_ONCE = 2**18
# More outputs than the first number, or fewer columns than the second, go faster by BLAS.
FEW_OUTPUTS, FEWEST_COLUMNS = 4, 8
ROWS_AHEAD, ROWS_AT_ONCE = 8, 1024

Check: TypeAlias = Callable[[], object]
Outputs: TypeAlias = Callable[[slice], Floats]


@kernel
def _dots(rows: DenseAccess, W: Floats, out: Floats) -> float:
    """Write W @ rows.T, and return the sum of X's squares, which shows any wild value."""
    width, (n_rows, n_columns) = strip_lanes(W), rows.X.shape
    squares = zeros(W, width)
    for i in range(n_rows):
        rows.expect(min(i + ROWS_AHEAD, n_rows - 1))
        for j in range(0, n_columns, width):
            x = convert(load_some(rows.X, (i, j), width, n_columns - j), W)
            squares = fma(x, x, squares)
        for t in range(len(W)):
            out[t, i] = rows.dot(i, W[t])
    return lane_sum(squares)


@kernel
def _dots_by_columns(
    columns: Floats, start: int, origin: Floats, W: Floats, out: Floats, parts: Floats
) -> float:
    """Do the same for the rows of `columns.T` from `start` on, and add in the same order.

    Each line of `parts` stands for a lane of `_dots`.
    """
    width, size = strip_lanes(W), parts.shape[1]
    squares = zeros(W, width)
    for first in range(0, out.shape[1], size):
        count = min(size, out.shape[1] - first)
        for t in range(len(W)):
            for lane in range(width):
                for i in range(0, count, width):
                    total = own = zeros(W, width)
                    for j in range(lane, len(columns), width):
                        x = convert(load_some(columns, (j, start + first + i), width, count - i), W)
                        total, own = fma(x - origin[j], W[t, j], total), fma(x, x, own)
                    store(parts, (lane, i), total)
                    squares += own
            half = width // 2
            while half:
                for lane in range(half):
                    for i in range(count):
                        parts[lane, i] += parts[lane + half, i]
                half //= 2
            for i in range(count):
                out[t, first + i] = parts[0, i]
    return lane_sum(squares)


def _by_kernels(X: Floats, W: Floats, origin: Floats | None, check: Check) -> Outputs:
    W, origin = frozen(W, float), frozen(np.zeros(W.shape[1]) if origin is None else origin, float)
    is_by_columns = X.flags.f_contiguous and len(X) >= ROWS_AT_ONCE and X.dtype == float
    columns = frozen(X.T) if is_by_columns else X

    def outputs(cut: slice) -> Floats:
        out = np.empty((len(W), cut.stop - cut.start))
        if is_by_columns:
            parts = np.empty((STRIP_BYTES // 8, ROWS_AT_ONCE))
            squares = _dots_by_columns(columns, cut.start, origin, W, out, parts)
        else:
            squares = _dots(DenseAccess(working(X[cut]), origin), W, out)
        if not squares < 10.0**DECADES:
            check()
        return out

    return outputs


def _by_products(X: Matrix, W: Matrix, origin: Floats | None) -> Outputs:
    columns = W.T.tocsr().astype(float) if sparse.issparse(W) else np.asarray(W.T, float, "C")

    def outputs(cut: slice) -> Floats:
        rows = row_range(X, cut) if sparse.issparse(X) else working(X[cut])
        if origin is None:
            return dense(rows @ columns).T
        if sparse.issparse(rows):
            return (rows @ columns - origin @ columns).T
        return ((rows - origin) @ columns).T

    return outputs


def linear_outputs(
    X: Matrix,
    weights: Matrix,
    read: Callable[[Floats], np.ndarray],
    n_jobs: int | None = None,
    origin: Floats | None = None,
    check: Check = lambda: None,
) -> np.ndarray:
    """Return, joined, what `read` makes of `weights @ rows.T` for each few rows of X.

    Given an origin, the rows are taken about it, which keeps the digits of those far from zero.
    `check` raises the error if X is not finite, and is called unless the pass shows that it is.
    """
    (n_rows, n_columns), n_outputs = X.shape, weights.shape[0]
    if weights.shape[1] != n_columns or (origin is not None and len(origin) != n_columns):
        raise ValueError(f"X has {n_columns} columns, but the weights have {weights.shape[1]}.")
    is_dense = not (sparse.issparse(X) or sparse.issparse(weights))
    if is_dense and n_outputs <= FEW_OUTPUTS and n_columns >= FEWEST_COLUMNS:
        outputs = _by_kernels(X, weights, origin, functools.cache(check))
    else:
        check()
        outputs = _by_products(X, weights, origin)

    def run(cut: slice) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return read(outputs(cut))

    cuts = spans(n_rows, VALUES_AT_ONCE / (X.size / n_rows + n_outputs))
    n_threads = thread_count(n_jobs, X.size * (4 + n_outputs))
    with single_threaded_blas:
        return np.concatenate(parallel_map(run, cuts, n_threads))
