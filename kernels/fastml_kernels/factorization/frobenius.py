"""NMF under the Frobenius norm, whose updates need only X·Hᵀ, Xᵀ·W and two small Gram matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.factorization.divergence import DenseDivergence
from fastml_kernels.factorization.panel_product import TILE_HEIGHT
from fastml_kernels.factorization.problem import FactorPenalty, Objective
from fastml_kernels.factorization.products import Products
from fastml_kernels.factorization.sparse_product import padded
from fastml_kernels.factorization.sweeps import (
    CROSS_TERM,
    N_BUFFERS,
    N_SCALARS,
    PANEL_HEIGHT,
    SWEPT_ROWS,
    VIOLATION,
    HalfStep,
    end_of_gram,
    update_dense_factor,
    update_factor,
)
from fastml_kernels.runtime.arrays import Floats, aligned_empty
from fastml_kernels.runtime.threads import WORK_PER_CALL, thread_count

# Both dense products share one pass while H has at most so many bytes, and so stays in cache.
# Beyond that, BLAS's packing is worth its cost.
MAX_FUSED_BYTES = 2**19
# Tiles do so many multiply-adds in the time of one elsewhere. Counting so makes chunks longer,
# which matters because a chunk's first panel is not prefetched, and its sums are as large as H.
TILE_SPEED = 8
# |X − W·H|² comes from the Gram matrices, as a difference. Below the first fraction of |X|² it
# needs products in float64, and below the second it is added up entry by entry.
MIN_NARROW_RESIDUAL, MIN_GRAM_RESIDUAL = 1e-4, 1e-9


def _repeated_pass(
    source: ArrayRows,
    kernel: Callable[..., None],
    arguments_of: Callable[[Block], tuple[Any, ...]],
    n_sums: int,
    work: float,
) -> Callable[[], Floats]:
    """Return a pass that calls `kernel(chunks, *arguments_of(block))`, and returns the sums.

    A short one is prepared once, and overwrites its sums each time.
    """

    def on_block(block: Block, chunks: Chunks) -> None:
        kernel(chunks, *arguments_of(block))

    whole = source.in_one_block(n_sums, work) if work <= WORK_PER_CALL else None
    if whole is None:
        return partial(source.sum_chunks, on_block, n_sums, work)
    block, chunks = whole
    call, sums = partial(kernel, chunks, *arguments_of(block)), chunks.total

    def run() -> Floats:
        sums.fill(0)
        call()
        return sums

    return run


class Factor:
    """W or Hᵀ, with the products P that its rows are fitted to, and the step that updates them."""

    def __init__(
        self, start: Floats, penalty: FactorPenalty, is_multiplicative: bool, n_jobs: int | None
    ) -> None:
        self.rows = padded(start)
        self.unpadded = self.rows[:, : start.shape[1]]
        n_rows, width = self.rows.shape
        self.products = aligned_empty((n_rows, width), np.float64)
        self.violations = np.empty(n_rows)
        order = np.arange(start.shape[1], dtype=np.int64)
        self.step = HalfStep(np.zeros((width, width)), order, *penalty, is_multiplicative, 1)
        self._n_jobs = n_jobs
        i, j = np.indices((width, width), sparse=True)
        self._gram_places = N_SCALARS + np.maximum(i, j) * width + np.minimum(i, j)
        shape = thread_count(n_jobs), N_BUFFERS, width, SWEPT_ROWS
        self._workspace = aligned_empty(shape, np.float64)
        self._workspace.fill(0)  # the lanes beyond the last row are computed too

    def take_gram(self, sums: Floats) -> None:
        """Take the step's Gram matrix from the lower triangle in the other factor's sums."""
        sums.take(self._gram_places, out=self.step.gram, mode="clip")

    def given_products(self) -> Callable[[], Floats]:
        """Return a pass that updates the rows from `products`, and returns its sums."""

        def arguments_of(block: Block) -> tuple[Any, ...]:
            span = block.span
            rows, products = self.rows[span], self.products[span]
            return self.step, rows, products, self.violations[span], self._workspace

        width = self.rows.shape[1]
        work = self.rows.size * (16 + width * (1 + self.step.n_sweeps) / TILE_SPEED)
        source = ArrayRows(self.rows, None, self._n_jobs)
        return _repeated_pass(source, update_factor, arguments_of, end_of_gram(width), work)

    def given_rows(self, source: ArrayRows, B: Floats) -> Callable[[], Floats]:
        """Return a pass that updates the rows from a dense X, and whose sums end with Xᵀ·rows."""
        n_features, width = B.shape
        narrow_shape = len(self._workspace), PANEL_HEIGHT + n_features + TILE_HEIGHT, width
        workspaces = self._workspace, aligned_empty(narrow_shape, source.dtype)

        def arguments_of(block: Block) -> tuple[Any, ...]:
            span = block.span
            return block.X, B, self.step, self.rows[span], self.violations[span], *workspaces

        work = self.rows.size * (16 + 2 * (n_features + width) / TILE_SPEED)
        n_sums = end_of_gram(width) + B.size
        return _repeated_pass(source, update_dense_factor, arguments_of, n_sums, work)


class Frobenius:
    """An `Alternation` by coordinate descent (HALS) or by multiplicative updates.

    Given `rng`, each sweep takes the components in a random order.
    """

    def __init__(
        self,
        data: Products,
        W: Floats,
        H: Floats,
        objective: Objective,
        is_multiplicative: bool,
        rng: np.random.RandomState | None = None,
    ) -> None:
        self._data, self._rng = data, rng
        self._factor_W = Factor(W, objective.on_W, is_multiplicative, data.n_jobs)
        self._factor_H = Factor(H.T, objective.on_H, is_multiplicative, data.n_jobs)
        self.W, self.H = self._factor_W.unpadded, self._factor_H.unpadded.T
        self._factor_W.step.gram[:] = self._factor_H.rows.T @ self._factor_H.rows
        self._update_H = self._factor_H.given_products()
        self._plan_update_of_W()
        self.squared_norm = data.sum_of_powers(2)
        self.violation = np.inf  # Σ |projected gradient| in the last iteration
        self._squared_error: float | None = None

    def _plan_update_of_W(self) -> None:
        data, other = self._data, self._factor_H.rows
        n_bytes = other.size * data.source.dtype.itemsize
        self._is_fused = not data.is_sparse and n_bytes <= MAX_FUSED_BYTES
        if self._is_fused:
            self._Ht = aligned_empty(other.shape, np.float32) if data.is_narrow else other
            self._update_W = self._factor_W.given_rows(data.source, self._Ht)
        else:
            self._update_W = self._factor_W.given_products()

    def iterate(self) -> None:
        data, W, H = self._data, self._factor_W, self._factor_H
        if self._rng is not None:
            W.step.order[:] = self._rng.permutation(len(self.H))
            H.step.order[:] = self._rng.permutation(len(self.H))
        if self._is_fused:
            if data.is_narrow:
                self._Ht[:] = H.rows
            of_W = self._update_W()
            H.products.ravel()[:] = of_W[-H.products.size :]
        else:
            data.matmul(H.rows, out=W.products)
            of_W = self._update_W()
            data.transposed_matmul(W.rows, out=H.products)
        H.take_gram(of_W)
        of_H = self._update_H()
        W.take_gram(of_H)
        self.violation = of_W.item(VIOLATION) + of_H.item(VIOLATION)
        self._squared_error = self._residual(of_H.item(CROSS_TERM), H.step.gram)
        if data.is_narrow and self._squared_error < MIN_NARROW_RESIDUAL * self.squared_norm:
            data.widen()
            self._plan_update_of_W()
            self._squared_error = None

    def _residual(self, cross_term: float, gram_of_W: Floats) -> float:
        """Return |X − W·H|² = |X|² − 2·Σ X∘(W·H) + Σ (Wᵀ·W)∘(H·Hᵀ)."""
        squared_fit = float(np.vdot(gram_of_W, self._factor_W.step.gram))
        return self.squared_norm - 2 * cross_term + squared_fit

    def error(self) -> float:
        if self._squared_error is None:
            W = self._factor_W.rows
            cross_term = float(np.vdot(W, self._data.matmul(self._factor_H.rows)))
            self._squared_error = self._residual(cross_term, W.T @ W)
        return max(self._squared_error, 0) ** 0.5

    def exact_error(self) -> float:
        """Return the error with all its digits, even if the fit is nearly exact."""
        if self.error() ** 2 >= MIN_GRAM_RESIDUAL * self.squared_norm:
            return self.error()
        return DenseDivergence(self._data, self.W, self.H, Objective(beta=2)).error()
