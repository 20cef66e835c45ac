"""Prediction by a kernel machine: the kernel expansion Σᵢ dual_coef[i, output]·K(xᵢ, x)."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.data.origin import sample_median
from fastml_kernels.data.rows import row_range
from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import (
    CACHE_LINE,
    Floats,
    Ints,
    Matrix,
    SparseRows,
    aligned_empty,
    dense,
    shifted,
    sparse_origin,
    sparse_rows,
)
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import TILE_ROWS, Vector, fma, lanes, load, store, strip_lanes
from fastml_kernels.runtime.threads import even_spans, parallel_map, spans, thread_count
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import Gram, GramColumns, padded_to_strips
from fastml_kernels.svm.sparse_gram import SparseGram

# Turns a block's outputs, of shape (n_outputs, n_samples), into an array with an item per sample.
# Applying it block by block saves holding all the outputs.
Postprocess: TypeAlias = Callable[[Floats], np.ndarray]

# Limits on a block of samples: its length, and the size of its features or outputs. Larger blocks
# read the support vectors less often, and take more memory.
MAX_BLOCK_SAMPLES = 1024
MAX_BLOCK_VALUES = 2**21
# Kernel values that are kept in cache while they are added to several outputs.
BUFFERED_KERNEL_VALUES = 2**17
# Screening in float32 is for jobs of so many kernel values, and errors well within an SVM's margin.
MIN_SCREENED_VALUES = 2**20
MAX_SCREEN_ERROR = 0.25


def gram_of(function: KernelFunction, X: Matrix, centre: bool = False) -> DenseGram | SparseGram:
    """Return the Gram matrix of dense or CSR data."""
    if sparse.issparse(X):
        return SparseGram(function, X, centre)
    return DenseGram(function, X, centre)


def primal_coef(support_vectors: Matrix, dual_coef: Matrix, sums_to_zero: bool) -> Matrix:
    """Return the linear kernel's w = Σᵢ dual_coef[i]·xᵢ, of shape (n_outputs, n_features).

    If each output's coefficients sum to zero, centring the vectors leaves w the same, and saves
    its digits when they are far from the origin.
    """
    if sums_to_zero and support_vectors.shape[0]:
        find_origin = sparse_origin if sparse.issparse(support_vectors) else sample_median
        support_vectors = shifted(support_vectors, find_origin(support_vectors))
    return dual_coef.T.tocsr() @ support_vectors


@inline
def _add_rows(
    sums: Vector, K: Floats, coef: SparseRows, entries: tuple[int, int], first_vector: int, j: int
) -> Vector:
    """Return sums + Σ coefficient·K[its row], from column j on, over some of `coef`'s entries."""
    for k in range(entries[0], entries[1]):
        values = load(K, (coef.columns[k] - first_vector, j), lanes(sums))
        sums = fma(values, load(coef.values, k, 1), sums)
    return sums


@kernel
def _add_to_outputs(
    K: Floats, coef: SparseRows, first_vector: int, n_samples: int, cursors: Ints, outputs: Floats
) -> None:
    """Add Σᵣ coef[o, first_vector + r]·K[r] to each `outputs[o]`, over the stored coefficients.

    K is (n_rows, n_samples padded) and `outputs` is (n_outputs, n_samples padded). `cursors[o]` is
    the place of the first coefficient that has not been added, and moves past those of these rows.
    """
    n_wide = n_samples - n_samples % WIDEST_STRIP
    for o, start in enumerate(cursors):
        stop = start
        while stop < coef.starts[o + 1] and coef.columns[stop] < first_vector + len(K):
            stop += 1
        if stop == start:
            continue
        cursors[o] = stop
        for j in range(0, n_wide, WIDEST_STRIP):
            sums = load(outputs, (o, j), WIDEST_STRIP)
            store(outputs, (o, j), _add_rows(sums, K, coef, (start, stop), first_vector, j))
        for j in range(n_wide, n_samples, strip_lanes(outputs)):
            last = load(outputs, (o, j), strip_lanes(outputs))
            store(outputs, (o, j), _add_rows(last, K, coef, (start, stop), first_vector, j))


def _single_output(columns: GramColumns, dual_coef: Floats) -> Floats:
    """Return dual_coef @ K, of shape (1, n_samples)."""
    sums = np.zeros(columns.n_columns)
    columns.add_rows(np.arange(len(dual_coef)), dual_coef, sums, n_threads=1)
    return sums[None]


def _float32_screen(
    gram: Gram, dual_coef: Floats, threshold: float
) -> Callable[[Floats], Floats] | None:
    """Return a quicker `_single_output` of new samples, which is exact only near the threshold.

    Return None if the kernel has no float32 form, or if too many samples would be near.
    """
    single = gram.in_float32()
    if not isinstance(single, DenseGram):
        return None
    # New samples may be further out than the support vectors, which at most doubles a value's
    # error. The rows of a tile are also added up in float32.
    term_error = 2 * single.rounding_error + TILE_ROWS * float(np.finfo(np.float32).eps)
    max_error = term_error * np.abs(dual_coef).sum()
    if max_error > MAX_SCREEN_ERROR:
        return None

    def outputs_by(matrix: Gram, Y: Floats) -> Floats:
        return _single_output(matrix.select_columns(np.arange(len(Y)), Y), dual_coef)

    def screen(Y: Floats) -> Floats:
        if not single.is_in_float32_range(Y):
            return outputs_by(gram, Y)
        outputs = outputs_by(single, Y)
        is_near = np.abs(outputs[0] - threshold) <= max_error
        if is_near.any():
            outputs[:, is_near] = outputs_by(gram, Y[is_near])
        return outputs

    return screen


def _several_outputs(columns: GramColumns, coef: SparseRows, n_vectors: int) -> Floats:
    """Return coef @ K, of shape (n_outputs, n_samples). Each row of `coef` must be sorted."""
    n_samples = columns.n_columns
    cursors = coef.starts[:-1].copy()
    # With an odd number of cache lines in a row, a strip of one row does not evict the others'.
    width = padded_to_strips(n_samples) + CACHE_LINE // 8
    outputs = aligned_empty((len(cursors), width), float)
    outputs[:] = 0
    buffer = aligned_empty((min(n_vectors, BUFFERED_KERNEL_VALUES // width), width), float)
    buffer[:, n_samples:] = 0
    for vectors in spans(n_vectors, len(buffer)):
        K = buffer[: vectors.stop - vectors.start]
        columns.write_rows(np.arange(vectors.start, vectors.stop), K, n_threads=1)
        _add_to_outputs(K, coef, vectors.start, n_samples, cursors, outputs)
    return outputs[:, :n_samples]


def kernel_expansion(
    gram: Gram,
    dual_coef: Matrix,
    X: Matrix | None,
    postprocess: Postprocess = np.transpose,
    n_jobs: int | None = None,
    threshold: float | None = None,
) -> np.ndarray:
    """Return Σᵢ dual_coef[i]·K(xᵢ, x) for each row x of X, after `postprocess`.

    `gram` is that of the support vectors xᵢ, and `dual_coef` is sparse, and best CSC, of shape
    (n_vectors, n_outputs). If X is None, it is the support vectors themselves.

    A `threshold` says that all that matters is which side of it a single output is on. That is then
    found in float32 where rounding error cannot change it.
    """
    n_vectors, n_outputs = dual_coef.shape
    n_samples, n_features = (n_vectors, 1) if X is None else X.shape
    work = n_samples * (gram.costs.per_call + n_vectors * gram.costs.per_row)
    n_threads = thread_count(n_jobs, work) if gram.is_thread_safe else 1
    if isinstance(gram, DenseGram):
        block_size = min(MAX_BLOCK_SAMPLES, MAX_BLOCK_VALUES / max(n_outputs, n_features))
        blocks = even_spans(n_samples, block_size, n_threads, WIDEST_STRIP)
    else:  # the rounding of its sums depends on the block's size, so the threads must not set that
        blocks = spans(n_samples, min(MAX_BLOCK_SAMPLES, MAX_BLOCK_VALUES / n_outputs))
    coef: Any
    if n_outputs == 1:
        coef = dual_coef.toarray().reshape(-1)
    else:
        by_output = dual_coef.tocsc()
        by_output.sort_indices()
        coef = sparse_rows(by_output)
    screen = None
    if threshold is not None and n_outputs == 1 and n_samples * n_vectors >= MIN_SCREENED_VALUES:
        screen = _float32_screen(gram, coef, threshold)

    def predict_block(block: slice) -> np.ndarray:
        if screen is not None and X is not None:
            return postprocess(screen(dense(row_range(X, block))))
        if X is None:
            columns = gram.select_columns(np.arange(block.start, block.stop))
        else:
            columns = gram.select_columns(np.arange(block.stop - block.start), row_range(X, block))
        if isinstance(coef, SparseRows):
            return postprocess(_several_outputs(columns, coef, n_vectors))
        return postprocess(_single_output(columns, coef))

    return np.concatenate(parallel_map(predict_block, blocks, n_threads))
