"""Weighted, centred rows and targets, without a copy of the whole matrix.

Least squares, PCA and their relatives work on

    Z = √sample_weight·(X − mean)      and      T = √sample_weight·(Y − y_mean)

The mean is held in two parts: an `origin` amid the rows, which is subtracted from each value as it
is read, and the small `offset` from there to the mean, which is subtracted from sums. So columns
far from zero keep their digits, and sparse rows stay sparse.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.origin import ORIGIN_SAMPLE, sample_median
from fastml_kernels.data.rows import Block, RowSource, row_range
from fastml_kernels.runtime.arrays import Floats, Matrix, dense, shifted
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt, spans

# Values that are shifted at a time. More spend less time in Python; fewer stay in cache for the
# products that follow. A chunk of very long rows still has the second number of them.
CHUNK_VALUES, MIN_CHUNK_ROWS = 2**16, 64


def origin_of(source: RowSource) -> Floats:
    """Return a point amid the rows: the median of a few.

    For sparse rows it is zero in each column that has a zero, so that they stay sparse about it.
    """
    n_samples, n_features = source.shape
    stride = -(-n_samples // ORIGIN_SAMPLE)
    sample = source.take(np.arange(0, n_samples, stride))
    if not source.is_sparse:
        return sample_median(sample).astype(np.float64)
    origin = np.zeros(n_features)
    may_be_full = np.bincount(sample.indices) == sample.shape[0]
    if may_be_full.any():
        counts = source.total(
            lambda block: np.bincount(block.X.indices, minlength=n_features), source.size
        )
        is_full = counts == n_samples
        origin[is_full] = sample_median(sample[:, is_full].toarray())
    return origin


def shifted_chunks(
    block: Block, origin: Floats, chunk_rows: float | None = None
) -> Iterator[tuple[slice, Matrix]]:
    """Yield a block's rows less the origin, in float64, as (their span in the block, the rows).

    By default a dense chunk fits in cache, and a sparse block is one chunk.
    """
    n_rows = block.X.shape[0]
    if not chunk_rows:
        is_dense = isinstance(block.X, np.ndarray)
        chunk_rows = max(MIN_CHUNK_ROWS, CHUNK_VALUES / len(origin)) if is_dense else n_rows
    for span in spans(n_rows, chunk_rows):
        check_interrupt()
        rows = row_range(block.X, span)
        needs_copy = rows.dtype != float or origin.any()
        yield span, shifted(rows, origin) if needs_copy else rows


class ResidualProducts(NamedTuple):
    """Products of a residual matrix E, which is (n_samples, n_targets)."""

    correlations: Floats  # Zᵀ·E, (n_features, n_targets)
    squared_norms: Floats  # of E's columns


class CentredRows:
    """The matrices Z and T of a row source. Without `with_mean`, they are weighted but not centred.

    X need not be known to be finite. `check_finite` raises the error if it is not, and is called
    unless a pass has shown that it is. Use this class inside `single_threaded_blas`.
    """

    def __init__(
        self,
        source: RowSource,
        Y: Floats | None = None,
        with_mean: bool = True,
        check_finite: Callable[[], object] = lambda: None,
        advance: Advance = silent,
        n_jobs: int | None = 1,
    ) -> None:
        n_samples, n_features = source.shape
        self.source = source
        self.with_mean = with_mean
        self.check_finite = functools.cache(check_finite)
        self.advance = advance  # takes the number of rows that the main pass has just read
        self.n_jobs = n_jobs  # for work on a copy of the rows
        if source.is_sparse:
            self.check_finite()
        self.Y = np.empty((n_samples, 0)) if Y is None else Y
        self.origin = origin_of(source) if with_mean else np.zeros(n_features)
        self.total_weight = float(source.total(lambda block: block.sample_weight.sum(), 0))
        self.y_mean = np.zeros(self.Y.shape[1])
        if with_mean and self.Y.size:
            for _ in range(2):  # the second pass corrects the first one's rounding
                self.y_mean = self.y_mean + self._mean_of_targets()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the callbacks, which another process cannot use."""
        state = {**vars(self), "advance": silent}
        del state["check_finite"]
        return state

    def targets(self, block: Block) -> Floats:
        """Return a block's rows of Y − y_mean, unweighted."""
        return self.Y[block.span] - self.y_mean

    def _mean_of_targets(self) -> Floats:
        sums = self.source.total(
            lambda block: block.sample_weight @ self.targets(block), self.Y.size
        )
        return sums / self.total_weight

    @lazy
    def offset(self) -> Floats:
        """The mean less the origin. Kept apart, the two have more digits than their sum."""

        def column_sums(block: Block) -> Any:
            chunks = shifted_chunks(block, self.origin)
            return sum(block.sample_weight[span] @ rows for span, rows in chunks)

        self.check_finite()
        if not self.with_mean:
            return self.origin
        return self.source.total(column_sums, 8 * self.source.size) / self.total_weight

    def set_offset(self, column_sums: Floats) -> None:
        """Take the offset from Σ sample_weight·(x − origin), which another pass has found."""
        self.offset = column_sums / self.total_weight if self.with_mean else self.origin

    @property
    def mean(self) -> Floats:
        """The point about which the rows are centred: zero without `with_mean`."""
        return self.origin + self.offset

    def dense_chunks(self, block: Block, chunk_rows: float) -> Iterator[Floats]:
        """Yield a block's rows of the dense matrix [Z, T], `chunk_rows` at a time."""
        targets = self.targets(block)
        n_features = len(self.origin)
        root_weights = np.sqrt(block.sample_weight)[:, None]
        for span, rows in shifted_chunks(block, self.origin, chunk_rows):
            chunk = np.empty((rows.shape[0], n_features + targets.shape[1]))
            np.subtract(dense(rows), self.offset, out=chunk[:, :n_features])
            chunk[:, n_features:] = targets[span]
            yield np.multiply(chunk, root_weights[span], out=chunk)

    def to_dense(self) -> Floats:
        """Return a copy of [Z, T], which is (n_samples, n_features + n_targets)."""
        n_samples = self.source.shape[0]
        n_features = len(self.offset)  # finding the offset is a pass, which no block may start
        require_memory(
            32 * n_samples * n_features, f"Factorising {n_samples:,} rows of {n_features:,} columns"
        )

        def of_block(block: Block) -> list[Floats]:
            self.advance(len(block.sample_weight))
            return list(self.dense_chunks(block, max(1, CHUNK_VALUES // n_features)))

        return np.vstack(self.source.total(of_block, 8 * self.source.size))

    def residual_products(self, coef: Floats, with_targets: bool = True) -> ResidualProducts:
        """Return the products of E = T − Z·coef or, without targets, of E = Z·coef."""
        n_targets = coef.shape[1]
        mean_outputs = self.offset @ coef

        def of_block(block: Block) -> ResidualProducts:
            targets = self.targets(block)
            correlations = np.zeros(coef.shape)
            squared_norms = np.zeros(n_targets)
            for span, rows in shifted_chunks(block, self.origin):
                outputs = rows @ coef - mean_outputs
                residuals = targets[span] - outputs if with_targets else outputs
                weighted = residuals * block.sample_weight[span, None]
                correlations += rows.T @ weighted - np.outer(self.offset, weighted.sum(axis=0))
                squared_norms += (residuals * weighted).sum(axis=0)
            return ResidualProducts(correlations, squared_norms)

        return self.source.total(of_block, self.source.size * (16 + 2 * n_targets))
