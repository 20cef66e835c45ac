"""Euclidean and cosine distances from dot products, which take under half the time of differences.

|x − y|² = |x|² + |y|² − 2·x·y, about the middle of the rows. Where that cancels, the distance is
taken again from differences. The rest are right to about 12 digits, but equal ones need not tie
unless the rows are whole numbers. So no search compares them.
"""

import itertools
import math
from typing import Any

import numpy as np

from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.metrics import Cosine, Euclidean, Metric, Product, prepared
from fastml_kernels.distance.pairwise import new_matrix, pairwise
from fastml_kernels.distance.reductions import Store
from fastml_kernels.distance.tiles import Points, exact_points, gather, padded_rows, sweep
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    fma,
    lane_sum,
    lanes,
    load,
    load_masked,
    lowest_bit,
    zeros,
)
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# A distance below this share of |x| has lost too many digits.
CANCELLED = 1 / 32
# With fewer columns, products save less than the search for those costs.
FEWEST_COLUMNS = 6
# Distances that are looked at together.
RUN = 32
# BLAS beats the tiles from so many columns, if each side has rows enough to repay preparing.
WIDE_COLUMNS, FEWEST_ROWS = 80, 48
# The multiply-adds of one call of BLAS, and the longest side of its square of the result.
WORK_PER_PRODUCT, LARGEST_SIDE = 2**30, 1024


@inline
def _from_differences(X: Floats, i: int, Y: Floats, k: int) -> float:
    width, n_columns = lanes(np.float64), X.shape[1]
    squares = zeros(np.float64, width)
    for j in range(0, n_columns, width):
        x = convert(load_masked(X, (i, j), width, n_columns - j), np.float64)
        difference = x - convert(load_masked(Y, (k, j), width, n_columns - j), np.float64)
        squares = fma(difference, difference, squares)
    return lane_sum(squares)


@kernel
def _mend(X: Floats, Y: Floats, rows: Floats, out: Floats) -> None:
    for i in range(len(X)):
        least = CANCELLED * np.sqrt(rows[i, X.shape[1]])
        for first in range(0, len(Y), RUN):
            count = min(len(Y) - first, RUN)
            # A total that rounded below zero has NaN for its root.
            if count == RUN:
                is_sound = bits(load(out, (i, first), RUN) >= least)
            else:
                is_sound = bits(load_masked(out, (i, first), RUN, count) >= least)
            cancelled = ~is_sound & ((1 << count) - 1)
            while cancelled:
                k, cancelled = first + lowest_bit(cancelled), cancelled & (cancelled - 1)
                out[i, k] = np.sqrt(_from_differences(X, i, Y, k))


def fill_by_products(X: Floats, Y: Floats, out: Floats) -> None:
    """Write the distance from each row of X to each row of Y."""
    X, Y = frozen(X, np.float64), frozen(Y, np.float64)
    origin, rows = sample_median(X), padded_rows(X.shape, np.float64)

    def centred(Z: Floats) -> Points:
        return exact_points(Z)._replace(origin=origin, shrink=1.0)

    gather(centred(X), -2.0, 0.0, rows)
    sweep(Product(), Store(out, 0, True), centred(Y), rows)
    _mend(X, Y, rows, out)


def _product_side(n_columns: int) -> int:
    """Return the side of the square of a result that one call of BLAS should give."""
    return int(np.clip(math.sqrt(WORK_PER_PRODUCT / n_columns), 32, LARGEST_SIDE))


def dot_products(X: Floats, Y: Floats, dtype: Any, n_jobs: int | None = None) -> Floats:
    """Return X @ Y.T for dense rows. With nothing to fuse it with, BLAS is quicker than tiles."""
    out, Y, side = new_matrix(len(X), len(Y), dtype), frozen(Y, dtype), _product_side(X.shape[1])

    def fill(cuts: tuple[slice, slice]) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            np.matmul(frozen(X[cuts[0]], dtype), Y[cuts[1]].T, out=out[cuts])

    rows = spans(len(X), side * max(1, side // len(Y)))
    pieces = list(itertools.product(rows, spans(len(Y), side * side / rows[0].stop)))
    with single_threaded_blas:
        parallel_map(fill, pieces, thread_count(n_jobs, out.size * (X.shape[1] + 16)))
    return out


@kernel
def _expand(
    X: Floats, x_squares: Floats, Y: Floats, y_squares: Floats, root: bool, block: Floats
) -> None:
    """Turn centred rows' products into squared distances, or their roots. X and Y are as given."""
    for i in range(len(X)):
        line, has_cancelled = block[i], False
        for k in range(len(Y)):
            both = x_squares[i] + y_squares[k]
            line[k] = both - 2 * line[k]
            has_cancelled |= not line[k] >= CANCELLED**2 * both
        for k in range(len(Y) * has_cancelled):
            if not line[k] >= CANCELLED**2 * (x_squares[i] + y_squares[k]):
                line[k] = _from_differences(X, i, Y, k)
        for k in range(len(Y) * root):
            line[k] = math.sqrt(line[k])


def _fill_wide(metric: Metric, X: Floats, Y: Floats, out: Floats, n_threads: int) -> None:
    """Write the distances a square at a time. Y is prepared whole: it should be the smaller."""
    origin, side = sample_median(Y).astype(float), min(_product_side(X.shape[1]), -(-len(X) // 4))

    def ready(Z: Floats, which: int) -> tuple[Floats, Floats, Floats]:
        rows = frozen(prepared(metric, Z, which))
        if isinstance(metric, Cosine):  # uncentred, rows with nothing in common are at just 1
            return rows, rows, frozen(np.full(len(rows), 0.5))
        with np.errstate(invalid="ignore"):
            centred = rows - origin
        return rows, centred, frozen(np.einsum("ij,ij->i", centred, centred))

    cuts = spans(len(Y), side)
    others = parallel_map(lambda cut: ready(Y[cut], 1), cuts, n_threads)

    def fill(x_cut: slice) -> None:
        is_known = X is Y and not isinstance(metric, Cosine)
        rows, centred, squares = others[cuts.index(x_cut)] if is_known else ready(X[x_cut], 0)
        for y_cut, (y_rows, y_centred, y_squares) in zip(cuts, others, strict=True):
            if X is Y and y_cut.start < x_cut.start:
                continue
            check_interrupt()
            with np.errstate(over="ignore", invalid="ignore"):
                block = centred @ y_centred.T
            _expand(rows, squares, y_rows, y_squares, metric.power == 2, block)
            if X is Y and y_cut == x_cut:  # BLAS may round the two halves differently
                block = np.where(np.tri(len(block), dtype=bool), block, block.T)
            out[x_cut, y_cut] = block
            if X is Y and y_cut != x_cut:
                out[y_cut, x_cut] = block.T

    with single_threaded_blas:
        parallel_map(fill, spans(len(X), side), n_threads)


def quick_pairwise(
    metric: Metric, X: Matrix, Y: Matrix, dtype: Any = np.float64, n_jobs: int | None = None
) -> Floats:
    """Like `pairwise`, but by products where the rows are dense and wide."""
    is_wide = X.shape[1] >= WIDE_COLUMNS and min(X.shape[0], Y.shape[0]) >= FEWEST_ROWS
    if not (is_wide and isinstance(metric, Euclidean | Cosine) and isinstance(X, np.ndarray)):
        return pairwise(metric, X, Y, dtype, n_jobs)
    out = new_matrix(len(X), len(Y), dtype)
    n_threads = thread_count(n_jobs, X.size * len(Y))
    if len(X) >= len(Y):
        _fill_wide(metric, X, Y, out, n_threads)
    else:
        _fill_wide(metric, Y, X, out.T, n_threads)
    return out
