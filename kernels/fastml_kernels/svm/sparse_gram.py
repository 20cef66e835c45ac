"""The Gram matrix of CSR data, computed through an inverted index of the selected columns."""

import numpy as np
from scipy import sparse

from fastml_kernels.distance.sparse import InvertedRows, SparsePoints, prepare
from fastml_kernels.runtime.arrays import Ints, Matrix, csr_of, shifted, sparse_origin
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.svm.blockwise_gram import (
    VALUE_COST,
    BlockwiseColumns,
    BlockwiseGram,
    output_block,
)
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import GramColumns, RowCosts, RowOutput, check_kernel_magnitude

# The cost of one feature that two samples both store, in multiply-adds of the distance tiles.
SHARED_FEATURE_COST = 20.0


class SparseGram(BlockwiseGram):
    """The `Gram` of CSR data. With `centre`, the linear kernel is that of X − `origin`."""

    def __init__(self, function: KernelFunction, X: Matrix, centre: bool = False) -> None:
        n_samples, n_features = X.shape
        self.function = function
        self.is_linear = function.name == "linear"
        self._X = X

        # Between training samples, the empty features can be dropped and the rest centred.
        used_features, indices = np.unique(X.indices, return_inverse=True)
        shape = (n_samples, max(1, len(used_features)))
        compact = sparse.csr_array((X.data, indices, X.indptr), shape, float)
        if function.is_radial or (centre and self.is_linear):
            origin = sparse_origin(compact)
        else:
            origin = np.zeros(compact.shape[1])
        self.compact_X = shifted(compact, origin)
        with np.errstate(over="ignore"):
            max_squared_norm = self.compact_X.power(2).sum(axis=1).max()
            self.max_value = check_kernel_magnitude(function.max_value(max_squared_norm))

        if self.is_linear:
            self.origin = np.zeros(n_features)
            self.origin[used_features] = origin[: len(used_features)]
            self.costs = RowCosts(SHARED_FEATURE_COST * X.nnz / n_samples, 0.0)
            self.is_worth_caching = False
        else:
            self.origin = np.zeros(0)  # only the linear kernel's values depend on it
            mean_shared_features = float(np.square(np.bincount(indices) / n_samples).sum())
            self.costs = RowCosts(0.0, VALUE_COST + SHARED_FEATURE_COST * mean_shared_features)

    @lazy
    def _compact_samples(self) -> SparsePoints:
        return prepare(self.function.metric, self.compact_X)

    @lazy
    def _original_samples(self) -> SparsePoints:
        return prepare(self.function.metric, self._X)

    def select_columns(self, columns: Ints, Y: Matrix | None = None) -> GramColumns:
        samples = self._compact_samples if Y is None else self._original_samples
        return _SparseColumns(self, samples, columns, Y)


class _SparseColumns(BlockwiseColumns):
    """Columns of a `SparseGram`. `samples` are the training samples, in the same features as Y."""

    def __init__(
        self, gram: SparseGram, samples: SparsePoints, columns: Ints, Y: Matrix | None
    ) -> None:
        self.n_columns = len(columns)
        self._gram = gram
        self._samples = samples
        self._columns = columns
        self._Y = Y
        self._transform = gram.function.transform
        self._index: InvertedRows | None = None

    @lazy
    def _column_samples(self) -> Matrix:
        return self._gram.compact_X[self._columns]

    def _build_index(self) -> InvertedRows:
        if self._Y is None:
            return InvertedRows(self._gram.function.metric, self._samples.part(self._columns))
        return InvertedRows(self._gram.function.metric, csr_of(self._Y[self._columns]))

    def compute_rows(self, rows: Ints, output: RowOutput, n_threads: int) -> None:
        if self._gram.is_linear and self._Y is None and not output.stored.size:
            # Σ wᵣ·(xᵣ·y) = (Σ wᵣ·xᵣ)·y, so no kernel row is needed.
            weighted_sum = output.weights @ self._gram.compact_X[rows]
            np.add(output.sums, self._column_samples @ weighted_sum, out=output.sums)
            return
        if self._index is None:  # built here, before the threads need it
            self._index = self._build_index()
        super().compute_rows(rows, output, n_threads)

    def compute_block(self, rows: Ints, output: RowOutput) -> None:
        assert self._index is not None
        output_block(self._transform, self._index.rdists(self._samples.part(rows)), output)
