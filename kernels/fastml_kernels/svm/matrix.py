"""The whole kernel matrix between two sets of samples, for `pairwise_kernels`."""

from typing import Any

import numpy as np

from fastml_kernels.distance.pairwise import ROWS_PER_SWEEP, new_matrix
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.expansion import gram_of
from fastml_kernels.svm.functions import KernelFunction

# The values in one thread's block of rows. Larger blocks spend less time in Python.
BLOCK_VALUES = 2**17


def kernel_matrix(
    function: KernelFunction,
    X: Matrix,
    Y: Matrix,
    dtype: Any = np.float64,
    n_jobs: int | None = None,
) -> Floats:
    """Return K(x, y) for each row x of X and y of Y. Both are dense, or both CSR."""
    n_rows = X.shape[0]
    n_columns = Y.shape[0]
    out = new_matrix(n_rows, n_columns, dtype)
    gram = gram_of(function, X)
    columns = gram.select_columns(np.arange(n_columns), Y)
    n_threads = thread_count(n_jobs, out.size * (X.size / n_rows + 16))

    def write_block(block: slice) -> None:
        columns.write_rows(np.arange(block.start, block.stop), out[block], n_threads)

    if isinstance(gram, DenseGram) and n_rows >= min(n_columns, ROWS_PER_SWEEP * n_threads):
        block_rows = max(ROWS_PER_SWEEP, BLOCK_VALUES / n_columns)
        blocks = even_spans(n_rows, block_rows, n_threads, TILE_ROWS)
    else:  # `write_rows` divides the work among the threads itself
        blocks = [slice(0, n_rows)]
    parallel_map(write_block, blocks, n_threads)
    return out
