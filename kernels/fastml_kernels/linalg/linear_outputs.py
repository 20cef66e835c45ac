"""A linear model's outputs coef·(x − origin) for new rows, in one pass that also checks them.

With few outputs the product is bound by memory, and threads share the rows inside a kernel.
Otherwise they take a cache-sized chunk each to BLAS, or to SciPy's sparse product.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.data.access import DenseAccess
from fastml_kernels.data.rows import row_range
from fastml_kernels.runtime.arrays import (
    MAX_DECIMAL_EXPONENT,
    Floats,
    Matrix,
    Scratch,
    dense,
    frozen,
    working,
)
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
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
# Values of X and of the outputs in one kernel call, and values of X in one of its tasks.
CALL_VALUES, TASK_VALUES = 2**24, 2**15
# With more outputs than the first number, or fewer features than the second, BLAS is faster.
MAX_KERNEL_OUTPUTS, MIN_KERNEL_FEATURES = 4, 8
# Short rows are shifted several at a time, so that a loop over them has at least so many values.
MIN_RUN = 256
# Multiply-adds that take as long as writing and postprocessing one output.
OUTPUT_COST = 8
# Rows are fetched this far ahead, which hides the wait for memory.
PREFETCH_DISTANCE = 8
# Rows of a column-major X in one tile. More read longer runs; fewer keep their sums in cache.
TILE_HEIGHT = 512

Check: TypeAlias = Callable[[], object]
# Takes a span of rows, and returns their (n_outputs, n_rows) outputs.
ChunkOutputs: TypeAlias = Callable[[slice], Floats]


@inline
def _dot_some_rows(
    index: int,
    thread: int,
    rows: DenseAccess,
    coef: Floats,
    task_rows: int,
    out: Floats,
    squares: Floats,
) -> None:
    width = strip_lanes(coef)
    n_rows, n_features = rows.X.shape
    total = zeros(coef, width)
    for i in range(index * task_rows, min((index + 1) * task_rows, n_rows)):
        rows.expect(min(i + PREFETCH_DISTANCE, n_rows - 1))
        for j in range(0, n_features, width):
            x = convert(load_masked(rows.X, (i, j), width, n_features - j), coef)
            total = fma(x, x, total)
        for t in range(len(coef)):
            out[t, i] = rows.dot(i, coef[t])
    squares[index] = lane_sum(total)


@kernel
def _dot_rows(
    team: Team, rows: DenseAccess, coef: Floats, task_rows: int, out: Floats, squares: Floats
) -> None:
    """Write the matrix product out[t, i] = coef[t]·(X[i] − origin), for a row-major X.

    `coef` is (n_outputs, n_features) and `out` is (n_outputs, n_rows). `squares` gets Σ X² for each
    run of `task_rows` rows, which is finite only if X is.
    """
    parallel_for(team, len(squares), _dot_some_rows, (rows, coef, task_rows, out, squares))


@inline
def _dot_tile(
    index: int,
    thread: int,
    columns: Floats,
    start: int,
    origin: Floats,
    coef: Floats,
    out: Floats,
    squares: Floats,
    workspace: Floats,
) -> None:
    width, lane_sums = strip_lanes(coef), workspace[thread]
    first = index * TILE_HEIGHT
    count = min(TILE_HEIGHT, out.shape[1] - first)
    all_squares = zeros(coef, width)
    for t in range(len(coef)):
        for lane in range(width):
            for i in range(0, count, width):
                total = zeros(coef, width)
                lane_squares = zeros(coef, width)
                for j in range(lane, len(columns), width):
                    x = load_masked(columns, (j, start + first + i), width, count - i)
                    x = convert(x, coef)
                    total = fma(x - origin[j], coef[t, j], total)
                    lane_squares = fma(x, x, lane_squares)
                store(lane_sums, (lane, i), total)
                all_squares += lane_squares
        half = width // 2
        while half:  # the pairwise order of `lane_sum`
            for lane in range(half):
                for i in range(count):
                    lane_sums[lane, i] += lane_sums[lane + half, i]
            half //= 2
        for i in range(count):
            out[t, first + i] = lane_sums[0, i]
    squares[index] = lane_sum(all_squares)


@kernel
def _dot_columns(
    team: Team,
    columns: Floats,
    start: int,
    origin: Floats,
    coef: Floats,
    out: Floats,
    squares: Floats,
    workspace: Floats,
) -> None:
    """Do as `_dot_rows` does for the rows from `start` on of a column-major X, given as Xᵀ.

    The sums are made in the same order, so that the bits do not depend on X's layout. `workspace`
    is (n_threads, n_lanes, TILE_HEIGHT), and holds what each SIMD lane of `_dot_rows` adds up.
    """
    arguments = columns, start, origin, coef, out, squares, workspace
    parallel_for(team, len(squares), _dot_tile, arguments)


@kernel
def _subtract_origin(values: Floats, origins: Floats, out: Floats) -> None:
    """Write X − origin, for a flattened X and `out`. `origins` is the origin, some times over."""
    for start in range(0, len(values), len(origins)):
        run, shifted = values[start : start + len(origins)], out[start:]
        for j in range(len(run)):
            shifted[j] = run[j] - origins[j]


def _is_column_major(X: Floats) -> bool:
    """Return whether `_dot_columns` reads X in place."""
    return X.flags.f_contiguous and X.flags.aligned and len(X) >= TILE_HEIGHT and X.dtype == float


def _is_row_major(X: Floats) -> bool:
    """Return whether `_dot_rows` reads X in place."""
    return X.flags.c_contiguous and X.flags.aligned and X.dtype in (np.float32, np.float64)


def _by_kernels(
    X: Floats, coef: Floats, origin: Floats | None, check: Check, n_threads: int
) -> ChunkOutputs:
    """Return the product for dense rows and few outputs."""
    coef = frozen(coef, float)
    origin = frozen(np.zeros(coef.shape[1]) if origin is None else origin, float)
    is_column_major = _is_column_major(X)
    task_rows = TILE_HEIGHT if is_column_major else -(-TASK_VALUES // X.shape[1])

    def outputs(span: slice) -> Floats:
        n_rows = span.stop - span.start
        out, squares = np.empty((len(coef), n_rows)), np.empty(-(-n_rows // task_rows))
        team = team_of(min(n_threads, len(squares)))
        if is_column_major:
            workspace = np.empty((team.n_threads, STRIP_BYTES // 8, TILE_HEIGHT))
            _dot_columns(team, frozen(X.T), span.start, origin, coef, out, squares, workspace)
        else:
            _dot_rows(team, DenseAccess(working(X[span]), origin), coef, task_rows, out, squares)
        if not squares.max() < 10.0**MAX_DECIMAL_EXPONENT:
            check()
        return out

    return outputs


def _by_blas(X: Floats, coef: Floats, origin: Floats | None, check: Check) -> ChunkOutputs:
    """Return the product for dense rows and many outputs or few features."""
    right = np.asarray(coef.T, float, "C")
    n_features = len(right)
    n_copies = -(-MIN_RUN // n_features)
    origins = frozen(np.tile(np.zeros(n_features) if origin is None else origin, n_copies), float)
    scratch = Scratch()

    def outputs(span: slice) -> Floats:
        rows = working(X[span])
        if origin is not None or rows.dtype != float:
            shifted = scratch("rows", rows.size)
            _subtract_origin(rows.reshape(-1), origins, shifted)
            rows = shifted.reshape(rows.shape)
        if not np.vdot(rows, rows) < 10.0**MAX_DECIMAL_EXPONENT:
            check()
        return (rows @ right).T

    return outputs


def _by_sparse_product(X: Matrix, coef: Matrix, origin: Floats | None) -> ChunkOutputs:
    """Return the product where the rows, the coefficients or both are sparse."""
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


def _joined(
    function: Callable[[slice], np.ndarray], chunks: list[slice], n_threads: int
) -> np.ndarray:
    """Return the concatenation of the chunks' results, which each thread copies while in cache."""
    if len(chunks) == 1:
        return function(chunks[0])
    wholes: dict[Any, np.ndarray] = {}  # one, unless the results differ in dtype or order

    def write(span: slice) -> np.ndarray:
        part = function(span)
        whole = np.empty_like(part, shape=(chunks[-1].stop, *part.shape[1:]))
        whole = wholes.setdefault((whole.dtype, whole.strides), whole)
        whole[span] = part
        return whole[span]

    parts = parallel_map(write, chunks, n_threads)
    return next(iter(wholes.values())) if len(wholes) == 1 else np.concatenate(parts)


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
    n_threads = thread_count(n_jobs, X.size * (4 + n_outputs) + OUTPUT_COST * n_samples * n_outputs)
    chunk_values = CHUNK_VALUES
    check = functools.cache(check)
    if sparse.issparse(X) or sparse.issparse(coef):
        check()
        outputs = _by_sparse_product(X, coef, origin)
    elif n_outputs > MAX_KERNEL_OUTPUTS or n_features < MIN_KERNEL_FEATURES:
        outputs = _by_blas(X, coef, origin, check)
    elif _is_row_major(X) or _is_column_major(X):
        outputs = _by_kernels(X, coef, origin, check, n_threads)
        n_threads, chunk_values = 1, CALL_VALUES
    else:  # each thread converts its own chunks
        outputs = _by_kernels(X, coef, origin, check, n_threads=1)

    def of_chunk(span: slice) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return postprocess(outputs(span))

    chunks = spans(n_samples, chunk_values / (X.size / n_samples + n_outputs))
    with single_threaded_blas:
        return _joined(of_chunk, chunks, n_threads)
