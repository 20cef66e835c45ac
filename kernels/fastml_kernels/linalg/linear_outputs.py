"""A linear model's outputs coef·(x − origin) for new rows, a cache-sized chunk at a time.

With few outputs the product is bound by memory, so a kernel checks that X is finite in the same
pass. Otherwise BLAS, or SciPy's sparse product, follows a separate check.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.data.access import DenseAccess
from fastml_kernels.data.rows import row_range
from fastml_kernels.runtime.arrays import (
    MAX_DECIMAL_EXPONENT,
    Floats,
    Matrix,
    dense,
    frozen,
    working,
)
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    convert,
    fma,
    lane_sum,
    load_masked,
    store,
    strip_lanes,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Values of X and of the outputs in one chunk. More spend less time in Python; fewer stay in cache.
CHUNK_VALUES = 2**18
# With more outputs than the first number, or fewer features than the second, BLAS is faster.
MAX_KERNEL_OUTPUTS, MIN_KERNEL_FEATURES = 4, 8
# Rows are fetched this far ahead, which hides the wait for memory.
PREFETCH_DISTANCE = 8
# Rows of a column-major X in one tile. More read longer runs; fewer keep their sums in cache.
TILE_HEIGHT = 1024

Check: TypeAlias = Callable[[], object]
# Takes a span of rows, and returns their (n_outputs, n_rows) outputs.
ChunkOutputs: TypeAlias = Callable[[slice], Floats]


@kernel
def _dot_rows(rows: DenseAccess, coef: Floats, out: Floats) -> float:
    """Write the matrix product out[t, i] = coef[t]·(X[i] − origin), for a row-major X.

    `coef` is (n_outputs, n_features) and `out` is (n_outputs, n_rows). Return Σ X², which is finite
    only if X is.
    """
    width = strip_lanes(coef)
    n_rows, n_features = rows.X.shape
    squares = zeros(coef, width)
    for i in range(n_rows):
        rows.expect(min(i + PREFETCH_DISTANCE, n_rows - 1))
        for j in range(0, n_features, width):
            x = convert(load_masked(rows.X, (i, j), width, n_features - j), coef)
            squares = fma(x, x, squares)
        for t in range(len(coef)):
            out[t, i] = rows.dot(i, coef[t])
    return lane_sum(squares)


@kernel
def _dot_columns(
    columns: Floats, start: int, origin: Floats, coef: Floats, out: Floats, lane_sums: Floats
) -> float:
    """Do as `_dot_rows` does for the rows from `start` on of a column-major X, given as Xᵀ.

    The sums are made in the same order, so that the bits do not depend on X's layout. Row l of the
    workspace `lane_sums`, (n_lanes, TILE_HEIGHT), holds what SIMD lane l of `_dot_rows` adds up.
    """
    width = strip_lanes(coef)
    n_rows, tile_height = out.shape[1], lane_sums.shape[1]
    squares = zeros(coef, width)
    for first in range(0, n_rows, tile_height):
        count = min(tile_height, n_rows - first)
        for t in range(len(coef)):
            for lane in range(width):
                for i in range(0, count, width):
                    total = zeros(coef, width)
                    tile_squares = zeros(coef, width)
                    for j in range(lane, len(columns), width):
                        x = load_masked(columns, (j, start + first + i), width, count - i)
                        x = convert(x, coef)
                        total = fma(x - origin[j], coef[t, j], total)
                        tile_squares = fma(x, x, tile_squares)
                    store(lane_sums, (lane, i), total)
                    squares += tile_squares
            half = width // 2
            while half:  # the pairwise order of `lane_sum`
                for lane in range(half):
                    for i in range(count):
                        lane_sums[lane, i] += lane_sums[lane + half, i]
                half //= 2
            for i in range(count):
                out[t, first + i] = lane_sums[0, i]
    return lane_sum(squares)


def _by_kernels(X: Floats, coef: Floats, origin: Floats | None, check: Check) -> ChunkOutputs:
    """Return the product for dense rows and few outputs, which checks X as it goes."""
    coef = frozen(coef, float)
    origin = frozen(np.zeros(coef.shape[1]) if origin is None else origin, float)
    is_column_major = X.flags.f_contiguous and len(X) >= TILE_HEIGHT and X.dtype == float
    columns = frozen(X.T) if is_column_major else X

    def outputs(span: slice) -> Floats:
        out = np.empty((len(coef), span.stop - span.start))
        if is_column_major:
            lane_sums = np.empty((STRIP_BYTES // 8, TILE_HEIGHT))
            squares = _dot_columns(columns, span.start, origin, coef, out, lane_sums)
        else:
            squares = _dot_rows(DenseAccess(working(X[span]), origin), coef, out)
        if not squares < 10.0**MAX_DECIMAL_EXPONENT:
            check()
        return out

    return outputs


def _by_matmul(X: Matrix, coef: Matrix, origin: Floats | None) -> ChunkOutputs:
    """Return the product by BLAS or SciPy, for rows and coefficients of any kind."""
    right = (
        coef.T.tocsr().astype(float) if sparse.issparse(coef) else np.asarray(coef.T, float, "C")
    )

    def outputs(span: slice) -> Floats:
        rows = row_range(X, span) if sparse.issparse(X) else working(X[span])
        if origin is None:
            return dense(rows @ right).T
        if sparse.issparse(rows):
            return (rows @ right - origin @ right).T
        return ((rows - origin) @ right).T

    return outputs


def linear_outputs(
    X: Matrix,
    coef: Matrix,
    postprocess: Callable[[Floats], np.ndarray],
    n_jobs: int | None = None,
    origin: Floats | None = None,
    check: Check = lambda: None,
) -> np.ndarray:
    """Return `postprocess(coef @ rows.T)` for each chunk of X's rows, joined along the first axis.

    `coef` is (n_outputs, n_features). Given an origin, the rows are taken about it, which keeps the
    digits of those far from zero. `check` raises the error if X is not finite, and is called unless
    the pass shows that it is.
    """
    n_samples, n_features = X.shape
    n_outputs = coef.shape[0]
    if coef.shape[1] != n_features or (origin is not None and len(origin) != n_features):
        raise ValueError(f"X has {n_features} columns, but the coefficients have {coef.shape[1]}.")
    is_dense = not (sparse.issparse(X) or sparse.issparse(coef))
    if is_dense and n_outputs <= MAX_KERNEL_OUTPUTS and n_features >= MIN_KERNEL_FEATURES:
        outputs = _by_kernels(X, coef, origin, functools.cache(check))
    else:
        check()
        outputs = _by_matmul(X, coef, origin)

    def of_chunk(span: slice) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return postprocess(outputs(span))

    chunks = spans(n_samples, CHUNK_VALUES / (X.size / n_samples + n_outputs))
    n_threads = thread_count(n_jobs, X.size * (4 + n_outputs))
    with single_threaded_blas:
        return np.concatenate(parallel_map(of_chunk, chunks, n_threads))
