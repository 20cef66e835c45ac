"""The objective of multinomial logistic regression: softmax cross-entropy plus an L2 penalty.

Its unknowns are a flattened (n_classes, n_features + 1) matrix: each class's coefficients, and then
its output at the rows' mean. Below, u is a row less the origin, followed by a 1, and a row's
*residual* for class k is pₖ − [y = k]. A *cluster* of classes has the sum of theirs, and a *group*
is a class or a cluster.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import CentredRows, shifted_chunks
from fastml_kernels.data.chunks import Chunks, chunks_of, sum_over_chunks
from fastml_kernels.data.distributed import per_row
from fastml_kernels.data.rows import Block
from fastml_kernels.linalg.matmul import NOT_TRANSPOSED, PADDING, add_product
from fastml_kernels.linalg.transpose import transpose_rows
from fastml_kernels.losses.softmax import softmax_terms, write_softmax_terms
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    convert,
    lanes,
    load,
    load_masked,
    store,
    strip_lanes,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# The most outputs that are held at a time. A sparse product has a high fixed cost.
MAX_OUTPUTS = 2**20
# Dense rows go through both products in batches that stay in cache, within these numbers of rows.
BATCH_VALUES, MIN_BATCH_ROWS, MAX_BATCH_ROWS = 2**14, 32, 128
# Tiles do so many multiply-adds in the time of one elsewhere. Counting their work so makes a chunk
# long enough to repay its own copy of the gradient.
TILE_SPEED = 8
# Weights are raised to this before they divide, so that a row with none has residuals of zero.
MIN_WEIGHT = 1e-300


class SoftmaxRows(NamedTuple):
    """Dense rows with their labels."""

    X: Floats
    origin: Floats
    labels: Floats
    sample_weight: Floats


class SoftmaxWorkspace(NamedTuple):
    """Each thread's buffers for a batch of rows. Groups are padded to whole tiles."""

    batch: Floats  # u, (n_threads, batch_rows, padded width)
    by_row: Floats  # (n_threads, batch_rows, n_groups)
    scores: Floats  # (n_threads, n_groups, batch_rows)
    squared_norms: Floats  # like `scores`


class LeveragePass(NamedTuple):
    """What a pass for `Curvature` needs and writes. All are empty in a pass for the gradient."""

    clusters: Floats  # (n_clusters, n_classes): 1 for a member
    scales: Floats  # (n_features + 1, padded n_groups)
    residuals: Floats
    leverages: Floats


GRADIENT_PASS = LeveragePass(*np.empty((len(LeveragePass._fields), 0, 0)))


class Curvature(NamedTuple):
    """Sums over some rows, with each group's weights h = sample_weight·p·(1 − p)."""

    first: Floats  # Σ h·u, (n_groups, n_features + 1)
    second: Floats  # Σ h·u², likewise
    residuals: Floats  # (n_groups, n_rows)
    leverages: Floats  # h·Σ scale·u², likewise, for given scales of the unknowns


@inline
def variance_of(residual: Floats) -> Floats:
    """Return p·(1 − p), given the residual p − [y = k]."""
    return np.abs(residual) * np.maximum(1 - np.abs(residual), 0)


@inline
def _square(matrix: Floats, n_columns: int) -> None:
    """Square the entries of the first columns, padded to whole vectors."""
    width = lanes(matrix)
    for i in range(len(matrix)):
        for j in range(0, n_columns, width):
            values = load(matrix, (i, j), width)
            store(matrix, (i, j), values * values)


@inline
def _shift_rows(rows: SoftmaxRows, first: int, batch: Floats) -> None:
    """Write u for the rows from `first` on."""
    width, n_features = strip_lanes(batch), len(rows.origin)
    end = n_features - (n_features & (width - 1))
    for i in range(len(batch)):
        for j in range(0, end, width):
            x = convert(load(rows.X, (first + i, j), width), batch)
            store(batch, (i, j), x - load(rows.origin, j, width))
        x = convert(load_masked(rows.X, (first + i, end), width, n_features - end), batch)
        store(batch, (i, end), x - load_masked(rows.origin, end, width, n_features - end))
        batch[i, n_features] = 1


@subroutine
def _transposed_product(batch: Floats, B: Floats, n: int, by_row: Floats, out: Floats) -> None:
    """Write (batch·B)ᵀ to `out`, for the first n columns of B. Its other rows become zeros."""
    width, product = lanes(by_row), by_row[: len(batch)]
    for i in range(len(product)):
        for k in range(0, len(out), width):
            store(product, (i, k), zeros(product, width))
    add_product(batch, NOT_TRANSPOSED, B, product, n)
    transpose_rows(product, 0, len(product), out)


@inline
def _add_softmax_sums(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    rows: SoftmaxRows,
    params: Floats,
    n_classes: int,
    extra: LeveragePass,
    workspace: SoftmaxWorkspace,
) -> None:
    by_row, scores = workspace.by_row[thread], workspace.scores[thread]
    norms, class_scores = workspace.squared_norms[thread], scores[:n_classes]
    width, n_groups = len(params), len(extra.residuals)
    size = len(scores) * width
    for first in range(start, stop, len(by_row)):
        count = min(len(by_row), stop - first)
        batch = workspace.batch[thread][:count]
        _shift_rows(rows, first, batch)
        _transposed_product(batch, params, n_classes, by_row, scores)
        labels, weights = rows.labels[first : first + count], rows.sample_weight[first:]
        sums[0] += softmax_terms(class_scores, labels, weights, class_scores, scores[:0])
        if n_groups:
            cluster_scores = scores[n_classes:n_groups]
            add_product(extra.clusters, NOT_TRANSPOSED, class_scores, cluster_scores, count)
            for k in range(n_groups):
                residuals = extra.residuals[k, first:]
                for i in range(count):
                    residuals[i] = scores[k, i] / max(weights[i], MIN_WEIGHT)
                    scores[k, i] = weights[i] * variance_of(residuals[i])
        first_moments = sums[1 : 1 + size].reshape(len(scores), width)
        add_product(scores, NOT_TRANSPOSED, batch, first_moments, width)
        if n_groups:
            _square(batch, width)
            second_moments = sums[1 + size :].reshape(len(scores), width)
            add_product(scores, NOT_TRANSPOSED, batch, second_moments, width)
            _transposed_product(batch, extra.scales, n_groups, by_row, norms)
            for k in range(n_groups):
                leverages = extra.leverages[k, first:]
                for i in range(count):
                    leverages[i] = scores[k, i] * norms[k, i]


@kernel
def softmax_loss_and_gradient(
    chunks: Chunks,
    rows: SoftmaxRows,
    params: Floats,
    n_classes: int,
    extra: LeveragePass,
    workspace: SoftmaxWorkspace,
) -> None:
    """Add up the softmax cross-entropy of a linear model and its gradient, in one pass.

    p = softmax(paramsᵀ·u),      params is (n_features + 1, padded n_classes)

    The sums are the loss, and then Σ sample_weight·residual·uᵀ, padded to whole tiles of classes
    and flattened. Unless `extra` is empty, the loss is followed by the two moments of `Curvature`
    instead, and each row's residuals and leverages are written to `extra`.
    """
    sum_over_chunks(chunks, _add_softmax_sums, (rows, params, n_classes, extra, workspace))


def _padded_transpose(by_group: Floats) -> Floats:
    """Return the transpose, with rows that zeros pad to whole vectors."""
    n_groups, width = by_group.shape
    transposed = aligned_empty((width, round_up(n_groups, PADDING)), np.float64)
    transposed[:, :n_groups], transposed[:, n_groups:] = by_group.T, 0
    return transposed


def _products_with_ones(factors: Floats, rows: Matrix) -> Floats:
    """Return Σ factor·uᵀ for each class, given (n_classes, n_rows) factors."""
    return np.column_stack([factors @ rows, factors.sum(axis=1)])


class SoftmaxLoss:
    """The function that returns the objective and its gradient, for `optimize/descent.py`.

    Use it inside `single_threaded_blas`.
    """

    def __init__(self, rows: CentredRows, codes: Ints, n_classes: int, l2: float) -> None:
        source = rows.source
        n_features = len(rows.offset)
        self.rows = rows
        self.shape = n_classes, n_features + 1
        self.l2 = np.append(np.full(n_features, l2), 0)  # for each of a class's unknowns
        self.work = source.size * (16 + 2 * n_classes) + 40 * n_classes * source.shape[0]
        self._labels = per_row(lambda part: frozen(part, float), codes)

    def _about_origin(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients, and the outputs at the origin."""
        params = x.reshape(self.shape)
        coef = np.array(params[:, :-1], order="C")
        return coef, params[:, -1] - coef @ self.rows.offset

    def _dense_pass(
        self, chunks: Chunks, block: Block, span: slice, x: Floats, extra: LeveragePass
    ) -> None:
        n_classes, width = self.shape
        n_groups = round_up(n_classes + len(extra.clusters), TILE_ROWS)
        batch_rows = min(max(BATCH_VALUES // (width + n_groups), MIN_BATCH_ROWS), MAX_BATCH_ROWS)
        batch_rows, n_threads = round_up(batch_rows, MIN_BATCH_ROWS), chunks.team.n_threads
        workspace = SoftmaxWorkspace(
            batch=aligned_empty((n_threads, batch_rows, round_up(width, PADDING)), np.float64),
            by_row=aligned_empty((n_threads, batch_rows, n_groups), np.float64),
            scores=aligned_empty((n_threads, n_groups, batch_rows), np.float64),
            squared_norms=np.empty((n_threads, n_groups, batch_rows)),
        )
        rows = SoftmaxRows(
            X=block.X[span],
            origin=frozen(self.rows.origin),
            labels=frozen(self._labels[block.span][span]),
            sample_weight=block.sample_weight[span],
        )
        params = _padded_transpose(np.column_stack(self._about_origin(x)))
        softmax_loss_and_gradient(chunks, rows, params, n_classes, extra, workspace)

    def _sparse_gradients(
        self, block: Block, x: Floats
    ) -> Iterator[tuple[float, Floats, Matrix, Floats]]:
        """Yield the loss, sample_weight·residual, rows and weights of each part of a block."""
        coef, outputs_at_origin = self._about_origin(x)
        coef_by_feature, labels = np.ascontiguousarray(coef.T), frozen(self._labels[block.span])
        for span, rows in shifted_chunks(block, self.rows.origin, MAX_OUTPUTS / len(coef)):
            scores = np.add((rows @ coef_by_feature).T, outputs_at_origin[:, None], order="C")
            weights = block.sample_weight[span]
            loss = write_softmax_terms(scores, labels[span], weights, scores, scores[:0])
            yield loss, scores, rows, weights

    def curvature(
        self, block: Block, x: Floats, clusters: Floats, scales: Floats
    ) -> Iterator[Curvature]:
        """Yield the curvature of each consecutive part of a block.

        `clusters` is as in `LeveragePass`, and `scales` is (n_groups, n_features + 1).
        """
        if self.rows.source.is_sparse:
            for _, gradients, rows, weights in self._sparse_gradients(block, x):
                residuals = np.vstack([gradients, clusters @ gradients]) / np.maximum(
                    weights, MIN_WEIGHT
                )
                hessians = weights * variance_of(residuals)
                squares = rows * rows
                yield Curvature(
                    first=_products_with_ones(hessians, rows),
                    second=_products_with_ones(hessians, squares),
                    residuals=residuals,
                    leverages=hessians * (squares @ scales[:, :-1].T + scales[:, -1]).T,
                )
            return
        n_groups, width = scales.shape
        padded_scales, n_padded = _padded_transpose(scales), round_up(n_groups, TILE_ROWS)
        max_rows = max(MIN_BATCH_ROWS, min(MAX_OUTPUTS, WORK_PER_CALL / width) / n_groups)
        for span in spans(len(block.sample_weight), max_rows):
            check_interrupt()
            n_rows = span.stop - span.start
            extra = LeveragePass(
                clusters=clusters,
                scales=padded_scales,
                residuals=np.empty((n_groups, n_rows)),
                leverages=np.empty((n_groups, n_rows)),
            )
            chunks = chunks_of(n_rows, 1 + 2 * n_padded * width, work=0, n_threads=1)
            self._dense_pass(chunks, block, span, x, extra)
            first, second = chunks.total[1:].reshape(2, n_padded, width)[:, :n_groups]
            yield Curvature(
                first=first, second=second, residuals=extra.residuals, leverages=extra.leverages
            )

    def _data_term(self, x: Floats) -> tuple[float, Floats]:
        """Return the loss, and Σ sample_weight·residual·uᵀ."""
        source = self.rows.source
        if not source.is_sparse:
            n_classes, width = self.shape
            sums = source.sum_chunks(
                lambda block, chunks: self._dense_pass(
                    chunks, block, slice(None), x, GRADIENT_PASS
                ),
                1 + round_up(n_classes, TILE_ROWS) * width,
                self.work / TILE_SPEED,
            )
            return float(sums[0]), sums[1 : 1 + x.size].reshape(self.shape)

        def of_block(block: Block) -> tuple[float, Floats]:
            total_loss, gradient = 0.0, np.zeros(self.shape)
            for loss, gradients, rows, _ in self._sparse_gradients(block, x):
                total_loss += loss
                gradient[:, :-1] += gradients @ rows
                gradient[:, -1] += gradients.sum(axis=1)
            return total_loss, gradient

        return source.total(of_block, self.work)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        loss, about_origin = self._data_term(x)
        intercept_gradients = about_origin[:, -1]
        gradient = x.reshape(self.shape) * self.l2
        value = loss + float(np.vdot(gradient, x)) / 2
        gradient[:, :-1] += about_origin[:, :-1] - np.outer(intercept_gradients, self.rows.offset)
        if self.rows.with_mean:
            gradient[:, -1] = intercept_gradients
        return value, gradient.reshape(-1)
