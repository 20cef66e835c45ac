"""Euclidean and cosine distances from dot products, which take under half the time of differences.

    |x − y|² = |x|² + |y|² − 2·x·y

The points are first centred on their median. Where the sum still cancels, the distance is computed
again from differences. The others are right to about 12 digits, but equal distances need not tie
unless the values are whole numbers. So no neighbour search compares them.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.bit_masks import first_bits, without_lowest_bit
from fastml_kernels.distance.metrics import (
    Cosine,
    Euclidean,
    Metric,
    Product,
    prepare_queries,
    prepare_references,
)
from fastml_kernels.distance.pairwise import new_matrix, pairwise
from fastml_kernels.distance.reductions import StoreDistances
from fastml_kernels.distance.tiles import Points, exact_points, gather, padded_rows, reduce_tiles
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

# A distance below this fraction of |x| has lost too many digits to cancellation.
CANCELLATION_RATIO = 1 / 32
# With fewer features, dot products save less than the check for cancellation costs.
MIN_PRODUCT_FEATURES = 6
# The number of distances that are checked for cancellation in one vector.
CHECK_WIDTH = 32
# BLAS beats the tiles from this many features, if both sets have samples enough to repay centring.
MIN_BLAS_FEATURES = 80
MIN_BLAS_SAMPLES = 48
# One call of BLAS computes a square block of the result. Larger blocks run nearer to its peak
# speed, and smaller ones answer Ctrl-C sooner.
WORK_PER_BLAS_CALL = 2**30
MIN_BLOCK_SIDE, MAX_BLOCK_SIDE = 32, 1024


@inline
def _squared_distance(X: Floats, i: int, Y: Floats, k: int) -> float:
    """Return Σ_j (X[i, j] − Y[k, j])², from the differences."""
    width = lanes(np.float64)
    n_features = X.shape[1]
    squares = zeros(np.float64, width)
    for j in range(0, n_features, width):
        x = convert(load_masked(X, (i, j), width, n_features - j), np.float64)
        difference = x - convert(load_masked(Y, (k, j), width, n_features - j), np.float64)
        squares = fma(difference, difference, squares)
    return lane_sum(squares)


@kernel
def _recompute_cancelled(X: Floats, Y: Floats, packed_X: Floats, out: Floats) -> None:
    """Recompute from differences each `out[i, k]` that is below CANCELLATION_RATIO·|X[i]|.

    `out` is (len(X), len(Y)). The last column of `packed_X` holds the centred |X[i]|².
    """
    for i in range(len(X)):
        threshold = CANCELLATION_RATIO * np.sqrt(packed_X[i, X.shape[1]])
        for first in range(0, len(Y), CHECK_WIDTH):
            count = min(len(Y) - first, CHECK_WIDTH)
            # A square that rounded below zero has NaN for its root, and so fails the comparison.
            if count == CHECK_WIDTH:
                accurate = bits(load(out, (i, first), CHECK_WIDTH) >= threshold)
            else:
                accurate = bits(load_masked(out, (i, first), CHECK_WIDTH, count) >= threshold)
            cancelled = ~accurate & first_bits(count)
            while cancelled:
                k = first + lowest_bit(cancelled)
                cancelled = without_lowest_bit(cancelled)
                out[i, k] = np.sqrt(_squared_distance(X, i, Y, k))


def fill_by_products(X: Floats, Y: Floats, out: Floats) -> None:
    """Write the Euclidean distance between X[i] and Y[k] to `out[i, k]`, by tiles of products."""
    X, Y = frozen(X, np.float64), frozen(Y, np.float64)
    origin = sample_median(X)

    def centred(Z: Floats) -> Points:
        return exact_points(Z)._replace(origin=origin, shrink=1.0)

    packed_X = padded_rows(X.shape, np.float64)
    gather(centred(X), -2.0, 0.0, packed_X)
    reduction = StoreDistances(out, first_column=0, take_sqrt=True)
    reduce_tiles(Product(), reduction, centred(Y), packed_X)
    _recompute_cancelled(X, Y, packed_X, out)


def _block_side(n_features: int) -> int:
    """Return the side of the square block of a result that one call of BLAS should compute."""
    return int(np.clip(math.sqrt(WORK_PER_BLAS_CALL / n_features), MIN_BLOCK_SIDE, MAX_BLOCK_SIDE))


def dot_products(X: Floats, Y: Floats, dtype: Any, n_jobs: int | None = None) -> Floats:
    """Return X @ Y.T for dense rows. With no reduction to fuse, BLAS is quicker than the tiles."""
    out = new_matrix(len(X), len(Y), dtype)
    Y = frozen(Y, dtype)
    side = _block_side(X.shape[1])

    def fill(block: tuple[slice, slice]) -> None:
        x_span, y_span = block
        with np.errstate(over="ignore", invalid="ignore"):
            np.matmul(frozen(X[x_span], dtype), Y[y_span].T, out=out[block])

    x_spans = spans(len(X), side * max(1, side // len(Y)))
    y_spans = spans(len(Y), side * side / x_spans[0].stop)
    blocks = list(itertools.product(x_spans, y_spans))
    with single_threaded_blas:
        parallel_map(fill, blocks, thread_count(n_jobs, out.size * (X.shape[1] + 16)))
    return out


@kernel
def _products_to_distances(
    X: Floats, x_squares: Floats, Y: Floats, y_squares: Floats, take_sqrt: bool, block: Floats
) -> None:
    """Overwrite the dot products in `block` with |x|² + |y|² − 2·x·y, or with its square root.

    `block` is (len(X), len(Y)). It and the squared norms are those of the centred points. X and Y
    are not centred, and serve to recompute the entries that cancel.
    """
    for i in range(len(X)):
        row = block[i]
        has_cancelled = False
        for k in range(len(Y)):
            both_squares = x_squares[i] + y_squares[k]
            row[k] = both_squares - 2 * row[k]
            # With no branch, this loop is vectorised. `not >=` is true of NaN too.
            has_cancelled |= not row[k] >= CANCELLATION_RATIO**2 * both_squares
        if has_cancelled:
            for k in range(len(Y)):
                if not row[k] >= CANCELLATION_RATIO**2 * (x_squares[i] + y_squares[k]):
                    row[k] = _squared_distance(X, i, Y, k)
        if take_sqrt:
            for k in range(len(Y)):
                row[k] = math.sqrt(row[k])


class _CentredPoints(NamedTuple):
    points: Floats
    centred: Floats
    squared_norms: Floats  # of the centred points


def _centre(metric: Metric, points: Floats, origin: Floats) -> _CentredPoints:
    points = frozen(points)
    if isinstance(metric, Cosine):  # without centring, orthogonal points are at exactly 1
        return _CentredPoints(points, points, frozen(np.full(len(points), 0.5)))
    with np.errstate(invalid="ignore"):
        centred = points - origin
    return _CentredPoints(points, centred, frozen(np.einsum("ij,ij->i", centred, centred)))


def _fill_by_blas(metric: Metric, X: Floats, Y: Floats, out: Floats, n_threads: int) -> None:
    """Write the distances a block at a time. Y is centred whole, so it should be the smaller."""
    origin = sample_median(Y).astype(float)
    side = min(_block_side(X.shape[1]), -(-len(X) // 4))
    is_symmetric = X is Y
    take_sqrt = metric.power == 2
    y_spans = spans(len(Y), side)
    y_parts = parallel_map(
        lambda span: _centre(metric, prepare_references(metric, Y[span]), origin),
        y_spans,
        n_threads,
    )

    def fill(x_span: slice) -> None:
        if is_symmetric and not isinstance(metric, Cosine):
            x = y_parts[y_spans.index(x_span)]
        else:
            x = _centre(metric, prepare_queries(metric, X[x_span]), origin)
        for y_span, y in zip(y_spans, y_parts, strict=True):
            if is_symmetric and y_span.start < x_span.start:
                continue
            check_interrupt()
            with np.errstate(over="ignore", invalid="ignore"):
                block = x.centred @ y.centred.T
            _products_to_distances(
                x.points, x.squared_norms, y.points, y.squared_norms, take_sqrt, block
            )
            if is_symmetric and y_span == x_span:  # BLAS may round the two triangles differently
                block = np.where(np.tri(len(block), dtype=bool), block, block.T)
            out[x_span, y_span] = block
            if is_symmetric and y_span != x_span:
                out[y_span, x_span] = block.T

    with single_threaded_blas:
        parallel_map(fill, spans(len(X), side), n_threads)


def pairwise_by_blas_if_wide(
    metric: Metric, X: Matrix, Y: Matrix, dtype: Any = np.float64, n_jobs: int | None = None
) -> Floats:
    """Return the matrix of `pairwise`, from BLAS's dot products if there are many features."""
    is_wide = X.shape[1] >= MIN_BLAS_FEATURES and min(X.shape[0], Y.shape[0]) >= MIN_BLAS_SAMPLES
    if not (is_wide and isinstance(metric, Euclidean | Cosine) and isinstance(X, np.ndarray)):
        return pairwise(metric, X, Y, dtype, n_jobs)
    out = new_matrix(len(X), len(Y), dtype)
    n_threads = thread_count(n_jobs, X.size * len(Y))
    if len(X) >= len(Y):
        _fill_by_blas(metric, X, Y, out, n_threads)
    else:
        _fill_by_blas(metric, Y, X, out.T, n_threads)
    return out
