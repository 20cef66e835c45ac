"""A linear model's outputs for new rows."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import sparse

from fastml_kernels.distance.metrics import DECADES
from fastml_kernels.linear.access import DenseAccess
from fastml_kernels.runtime.arrays import Floats, Matrix, dense, frozen, working
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.rows import row_range
from fastml_kernels.runtime.simd import convert, fma, lane_sum, load_some, strip_lanes, zeros
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Values of X and of the outputs in one product, which keeps them in cache.
VALUES_AT_ONCE = 2**18
# More outputs than this go faster by BLAS.
FEW_OUTPUTS = 4
ROWS_AHEAD = 8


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


def _by_rows(
    W: Floats, origin: Floats | None, check: Callable[[], object]
) -> Callable[..., Floats]:
    W, origin = frozen(W, float), frozen(np.zeros(W.shape[1]) if origin is None else origin, float)

    def outputs(X: Floats) -> Floats:
        out = np.empty((len(W), len(X)))
        if not _dots(DenseAccess(working(X), origin), W, out) < 10.0**DECADES:
            check()
        return out

    return outputs


def _by_products(W: Matrix, origin: Floats | None) -> Callable[..., Floats]:
    columns = W.T.tocsr().astype(float) if sparse.issparse(W) else np.asarray(W.T, float, "C")

    def outputs(X: Matrix) -> Floats:
        X = X if sparse.issparse(X) else working(X)
        if origin is None:
            return dense(X @ columns).T
        return (X @ columns - origin @ columns if sparse.issparse(X) else (X - origin) @ columns).T

    return outputs


def linear_outputs(
    X: Matrix,
    weights: Matrix,
    read: Callable[[Floats], np.ndarray],
    n_jobs: int | None = None,
    origin: Floats | None = None,
    check: Callable[[], object] = lambda: None,
) -> np.ndarray:
    """Return, joined, what `read` makes of `weights @ rows.T` for each few rows of X.

    Given an origin, the rows are taken about it, which keeps the digits of those far from zero.
    `check` raises the error if X is not finite, and is called unless the pass shows that it is.
    """
    (n_rows, n_columns), n_outputs = X.shape, weights.shape[0]
    if weights.shape[1] != n_columns or (origin is not None and len(origin) != n_columns):
        raise ValueError(f"X has {n_columns} columns, but the weights have {weights.shape[1]}.")
    if n_outputs > FEW_OUTPUTS or sparse.issparse(X) or sparse.issparse(weights):
        check()
        outputs = _by_products(weights, origin)
    else:
        outputs = _by_rows(weights, origin, functools.cache(check))

    def run(cut: slice) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return read(outputs(row_range(X, cut)))

    cuts = spans(n_rows, VALUES_AT_ONCE / (X.size / n_rows + n_outputs))
    n_threads = thread_count(n_jobs, X.size * (4 + n_outputs))
    with single_threaded_blas:
        return np.concatenate(parallel_map(run, cuts, n_threads))
