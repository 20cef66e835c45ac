"""X as a linear map: its products with thin matrices. Use it inside `single_threaded_blas`."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.factorization.sparse_product import PADDING, SparseTasks, padded
from fastml_kernels.runtime.arrays import Floats, Matrix, aligned_empty
from fastml_kernels.runtime.lazy import lazy

# Dense float32 rows are multiplied in float32, at twice the speed, if they have at least so many
# values, and if the largest is within this factor of 1, so that no product leaves float32's range.
MIN_NARROW_VALUES, MAX_NARROW_MAGNITUDE = 2**16, 1e10
# Sparse rows are cut into tasks as for a factor of this width.
TYPICAL_WIDTH = 4 * PADDING


class Products:
    """X·B and Xᵀ·B, for dense or CSR rows whose largest absolute value is `max_abs`.

    Sparse rows are transposed once, so that each row of either product is one thread's own sum.
    """

    def __init__(self, X: Matrix, max_abs: float, n_jobs: int | None) -> None:
        self.X, self.shape, self.max_abs, self.n_jobs = X, X.shape, max_abs, n_jobs
        self.is_sparse = sparse.issparse(X)
        self.is_narrow = (
            not self.is_sparse
            and X.dtype.type is np.float32
            and X.size >= MIN_NARROW_VALUES
            and 1 / MAX_NARROW_MAGNITUDE < max_abs < MAX_NARROW_MAGNITUDE
        )
        self.source = ArrayRows(X, None, n_jobs, np.float32 if self.is_narrow else np.float64)

    def widen(self) -> None:
        """Multiply in float64 from here on."""
        self.source, self.is_narrow = self.source.astype(np.float64), False

    @lazy
    def by_rows(self) -> SparseTasks:
        """A sparse X."""
        return SparseTasks(self.X, TYPICAL_WIDTH, self.n_jobs)

    @lazy
    def by_columns(self) -> SparseTasks:
        """The transpose of a sparse X."""
        return SparseTasks(self.X.T.tocsr(), TYPICAL_WIDTH, self.n_jobs)

    def _work(self, B: Floats) -> float:
        return self.X.size * (8 + B.shape[1])

    def matmul(self, B: Floats, out: Floats | None = None) -> Floats:
        """Return X·B in float64. `out` may be given if B is `padded`."""
        if self.is_sparse:
            return _sparse_product(self.by_rows, self.shape[0], B, out)
        product = np.empty((self.shape[0], B.shape[1])) if out is None else out
        right = np.ascontiguousarray(B, self.source.dtype)

        def write(block: Block) -> None:
            np.matmul(block.X, right, out=product[block.span])

        self.source.map(write, self._work(B))
        return product

    def transposed_matmul(self, B: Floats, out: Floats | None = None) -> Floats:
        """Return Xᵀ·B in float64. `out` may be given if B is `padded`."""
        if self.is_sparse:
            return _sparse_product(self.by_columns, self.shape[1], B, out)

        def of_block(block: Block) -> Any:
            left = B[block.span].astype(self.source.dtype, copy=False)
            return (left.T @ block.X).astype(float, copy=False)

        product = np.empty((self.shape[1], B.shape[1])) if out is None else out
        product[:] = self.source.total(of_block, self._work(B)).T
        return product

    def sum_of_powers(self, power: float) -> float:
        """Return Σ xᵖ over the values, of which zeros count only if the power is positive."""

        def of_block(block: Block) -> float:
            values = (block.X.data if self.is_sparse else block.X).reshape(-1)
            if power == 2:
                return float(np.einsum("i,i", values, values, dtype=float))
            return float((values if power == 1 else values.astype(float) ** power).sum(dtype=float))

        return self.source.total(of_block, 8 * self.X.size)


def _sparse_product(tasks: SparseTasks, n_rows: int, B: Floats, out: Floats | None) -> Floats:
    width = B.shape[1]
    if width % PADDING or not B.flags.c_contiguous:
        B = padded(B)
    if out is None:
        out = aligned_empty((n_rows, B.shape[1]), np.float64)
    tasks.multiply(B, out)
    return out[:, :width]
