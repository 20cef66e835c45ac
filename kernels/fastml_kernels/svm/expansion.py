"""A kernel machine's outputs for new rows: Σᵢ coefficients[i, output]·K(xᵢ, x)."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.data.origin import middle
from fastml_kernels.data.rows import row_range
from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import (
    CACHE_LINE,
    Floats,
    Ints,
    Matrix,
    SparseRows,
    aligned_empty,
    shifted,
    sparse_origin,
    sparse_rows,
)
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import fma, load, store, strip_lanes
from fastml_kernels.runtime.threads import even_spans, parallel_map, spans, thread_count
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import Gram, keeping, padded, summing
from fastml_kernels.svm.listed_gram import SparseGram

# Turns the outputs of some rows, as (n_outputs, n_rows), into an array with one item for each row.
Reading: TypeAlias = Callable[[Floats], np.ndarray]

# The most rows that meet the support vectors at once, and the most values of them or of outputs.
MOST_ROWS, MOST_VALUES = 1024, 2**21
# Kernel values that wait in cache to be spread over several outputs.
VALUES_AT_ONCE = 2**17


def gram_of(function: KernelFunction, X: Matrix, centre: bool = False) -> DenseGram | SparseGram:
    """Return the Gram matrix of dense or CSR rows."""
    return (SparseGram if sparse.issparse(X) else DenseGram)(function, X, centre)


def linear_weights(vectors: Matrix, coefficients: Matrix, is_balanced: bool) -> Matrix:
    """Return each output's w = Σ coefficient·x. If each sums to zero, any origin gives the same."""
    if is_balanced and vectors.shape[0]:
        origin = sparse_origin(vectors) if sparse.issparse(vectors) else middle(vectors)
        vectors = shifted(vectors, origin)
    return coefficients.T.tocsr() @ vectors


@kernel
def _spread(values: Floats, coefficients: SparseRows, first: int, n: int, outputs: Floats) -> None:
    """Add n values of each row to the outputs in which support vector `first` + row has a part."""
    width = strip_lanes(outputs)
    for j in range(0, n, width):
        for r in range(len(values)):
            strip = load(values, (r, j), width)
            for place in range(coefficients.starts[first + r], coefficients.starts[first + r + 1]):
                at = (np.int64(coefficients.columns[place]), j)
                weight = load(coefficients.values, place, 1)
                store(outputs, at, fma(strip, weight, load(outputs, at, width)))


def _outputs(
    gram: Gram, terms: Floats | SparseRows, n_outputs: int, chosen: Ints, others: Matrix | None
) -> Floats:
    """Return the outputs of the chosen rows. The coefficients of a single output are dense."""
    n_rows = len(chosen)
    columns = gram.columns(chosen, others)
    if not isinstance(terms, SparseRows):
        sink = summing(terms, np.zeros(n_rows), gram.dtype)
        columns(np.arange(len(terms)), sink, 1)
        return sink.sums[None]
    # Lines of an odd number of cache lines keep a strip of each from evicting the others.
    width, n_vectors = padded(n_rows) + CACHE_LINE // 8, len(terms.starts) - 1
    outputs, values = (
        aligned_empty((n, width), float)
        for n in (n_outputs, min(n_vectors, VALUES_AT_ONCE // width))
    )
    outputs[:] = values[:, n_rows:] = 0
    for cut in spans(n_vectors, len(values)):
        part = values[: cut.stop - cut.start]
        columns(np.arange(cut.start, cut.stop), keeping(part, n_rows), 1)
        _spread(part, terms, cut.start, n_rows, outputs)
    return outputs[:, :n_rows]


def expand(
    gram: Gram,
    coefficients: Matrix,
    X: Matrix | None,
    read: Reading = np.transpose,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return the reading of X's outputs. None is the Gram matrix's own rows.

    `coefficients` is CSR, with a row for each of those.
    """
    n_vectors, n_outputs = coefficients.shape
    n_rows, n_columns = (n_vectors, 1) if X is None else X.shape
    work = n_rows * (gram.costs.sweep + n_vectors * gram.costs.value)
    n_threads = thread_count(n_jobs, work if gram.is_thread_safe else 0)
    if isinstance(gram, DenseGram):
        size = min(MOST_ROWS, MOST_VALUES / max(n_outputs, n_columns))
        cuts = even_spans(n_rows, size, n_threads, WIDEST_STRIP)
    else:  # their sums depend on the number of columns
        cuts = spans(n_rows, min(MOST_ROWS, MOST_VALUES / n_outputs))

    terms = coefficients.toarray().reshape(-1) if n_outputs == 1 else sparse_rows(coefficients)

    def run(cut: slice) -> np.ndarray:
        chosen, others = np.arange(cut.start, cut.stop), None if X is None else row_range(X, cut)
        return read(
            _outputs(gram, terms, n_outputs, chosen if X is None else chosen - cut.start, others)
        )

    return np.concatenate(parallel_map(run, cuts, n_threads))
