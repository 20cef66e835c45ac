"""The whole matrix of a kernel function between two sets of rows."""

from typing import Any

import numpy as np

from fastml_kernels.distance.pairwise import ROWS_PER_SWEEP, new_matrix
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.expansion import gram_of
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import keeping

# Values of the result in one piece of work, if that is more rows than one sweep takes.
VALUES_PER_PIECE = 2**17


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
