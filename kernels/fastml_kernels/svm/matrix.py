"""The whole matrix of a kernel function between two sets of rows."""

import itertools
import math
from typing import Any

import numpy as np

from fastml_kernels.distance.pairwise import ROWS_PER_SWEEP, new_matrix
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.threads import even_spans, parallel_map, spans, thread_count
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.expansion import gram_of
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import keeping

# Values of the result in one piece of work, if that is more rows than one sweep takes.
VALUES_PER_PIECE = 2**17
# The multiply-adds of one call of BLAS, and the longest side of its square of the result.
WORK_PER_PRODUCT, LARGEST_SIDE = 2**30, 1024


def kernel_matrix(
    function: KernelFunction,
    X: Matrix,
    Y: Matrix,
    dtype: Any = np.float64,
    n_jobs: int | None = None,
) -> Floats:
    """Return K(x, y) for each row of X and of Y. Both are dense, or both CSR."""
    out, gram = new_matrix(X.shape[0], Y.shape[0], dtype), gram_of(function, X)
    columns, n_columns = gram.columns(np.arange(Y.shape[0]), Y), Y.shape[0]
    n_threads = thread_count(n_jobs, out.size * (X.size / len(out) + 16))
    # Threads share the rows of X, unless there are too few.
    by_rows = isinstance(gram, DenseGram) and len(out) >= min(n_columns, ROWS_PER_SWEEP * n_threads)

    def fill(cut: slice) -> None:
        columns(np.arange(cut.start, cut.stop), keeping(out[cut], n_columns), n_threads)

    size = max(ROWS_PER_SWEEP, VALUES_PER_PIECE / n_columns)
    cuts = even_spans(len(out), size, n_threads, TILE_ROWS) if by_rows else [slice(0, len(out))]
    parallel_map(fill, cuts, n_threads)
    return out


def dot_products(X: Floats, Y: Floats, dtype: Any, n_jobs: int | None = None) -> Floats:
    """Return X @ Y.T for dense rows. With nothing to fuse it with, BLAS is quicker than tiles."""
    out, Y = new_matrix(len(X), len(Y), dtype), frozen(Y, dtype)

    def fill(cuts: tuple[slice, slice]) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            np.matmul(frozen(X[cuts[0]], dtype), Y[cuts[1]].T, out=out[cuts])

    work = out.size * (X.shape[1] + 16)
    side = np.clip(math.sqrt(WORK_PER_PRODUCT / X.shape[1]), 32, LARGEST_SIDE)
    rows = spans(len(X), side * max(1, side // len(Y)))
    pieces = list(itertools.product(rows, spans(len(Y), side * side / rows[0].stop)))
    with single_threaded_blas:
        parallel_map(fill, pieces, thread_count(n_jobs, work))
    return out
