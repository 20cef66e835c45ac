"""The loss of many classes, Σ weightᵢ·(ln Σₖ exp fᵢₖ − fᵢ,label).

A point has a line for each class: its w, and its output at the rows' mean.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.distributed import per_row
from fastml_kernels.data.rows import Block, add_results
from fastml_kernels.linalg.matmul import NOT_TRANSPOSED, PADDING, add_product, fill
from fastml_kernels.linalg.transpose import transpose_rows
from fastml_kernels.linear.centred import Centred, pieces
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    convert,
    exp2_nonpositive,
    fma,
    lane_sum,
    lanes,
    load,
    load_masked,
    log,
    maximum,
    store,
    store_masked,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# Outputs that are worked on at a time. A sparse product has a high fixed cost.
PIECE_VALUES = 2**20
# Dense rows go through both products in chunks that stay in cache, within these numbers of rows.
CHUNK_VALUES, FEWEST_ROWS, MOST_ROWS = 2**14, 32, 128


class Sums(NamedTuple):
    """Σ f·u for each class, where u is a row less the origin, and then a 1.

    The factor f is the weighted slope. If curvatures are asked for, it is the curvature instead.
    """

    loss: float
    firsts: Floats
    seconds: Floats  # with curvatures: Σ f·u²
    slopes: Floats  # with curvatures: each class's, in each row, unweighted


@inline
def curvature_at(slope: Floats) -> Floats:
    """Return p·(1 − p), given p − [is the label]."""
    return np.abs(slope) * np.maximum(1 - np.abs(slope), 0)


@kernel
def soften(table: Floats, labels: Floats, weights: Floats) -> float:
    """Turn (classes, rows) outputs into weight·(probability − [is the label]). Return the loss."""
    width = lanes(table)
    loss = zeros(table, width)
    for i in range(0, len(labels), width):
        count = len(labels) - i
        label, weight = load_masked(labels, i, width, count), load_masked(weights, i, width, count)
        top = own = load_masked(table, (0, i), width, count)
        for k in range(1, len(table)):
            output = load_masked(table, (k, i), width, count)
            top, own = maximum(top, output), where(label == k, output, own)
        others = zeros(table, width)  # apart, so that a row that is nearly right keeps its digits
        for k in range(len(table)):
            odds = exp2_nonpositive((load_masked(table, (k, i), width, count) - top) * LOG2_E)
            store_masked(table, (k, i), odds, count)
            others += where(label == k, 0, odds)
        total = others + exp2_nonpositive((own - top) * LOG2_E)
        lost = where(own == top, (others - (total - 1)) / total, 0)
        loss, share = fma(top - own + log(total) + lost, weight, loss), weight / total
        for k in range(len(table)):
            odds = load_masked(table, (k, i), width, count)
            store_masked(table, (k, i), where(label == k, -others, odds) * share, count)
    return lane_sum(loss)


@kernel
def _add_dense(
    X: Floats,
    origin: Floats,
    point: tuple[Floats, Floats],
    labels: Floats,
    weights: Floats,
    sums: Sums,
    room: tuple[Floats, Floats, Floats],
) -> float:
    """Add the rows' sums for the point (W, the outputs at the origin), and return their loss."""
    (lines, turned, table), (W, levels) = room, point
    loss, d, width = 0.0, len(origin), lanes(origin)
    for first in range(0, len(X), len(lines)):
        n = min(len(lines), len(X) - first)
        for i in range(n):
            for j in range(0, d + 1, width):
                x = convert(load_masked(X, (first + i, j), width, d - j), origin)
                store(lines, (i, j), x - load_masked(origin, j, width, d - j))
        transpose_rows(lines[:n], 0, n, turned)
        fill(table, levels, n)
        add_product(W, NOT_TRANSPOSED, turned[:d], table, n)
        loss += soften(table, labels[first : first + n], weights[first:])
        for i in range(n):
            lines[i, d] = 1
        for k in range(len(sums.slopes)):
            for i in range(n):
                sums.slopes[k, first + i] = slope = table[k, i] / max(weights[first + i], 1e-300)
                table[k, i] = weights[first + i] * curvature_at(slope)
        add_product(table, NOT_TRANSPOSED, lines[:n], sums.firsts, d + 1)
        if len(sums.seconds):
            for i in range(n):
                for j in range(0, d, width):
                    store(lines, (i, j), load(lines, (i, j), width) * load(lines, (i, j), width))
            add_product(table, NOT_TRANSPOSED, lines[:n], sums.seconds, d + 1)
    return loss


class Softmax:
    """The loss plus ½·l2·|W|². Use it inside `single_threaded_blas`."""

    def __init__(self, rows: Centred, codes: Ints, n_classes: int, l2: float) -> None:
        self.rows = rows
        self._labels = per_row(lambda own: frozen(own, float), codes)
        source = rows.source
        self.shape = k, width = n_classes, len(rows.offset) + 1
        self.ridges = np.append(np.full(width - 1, l2), 0)
        self.work = source.size * (16 + 2 * k) + 40 * k * source.shape[0]

    def _dense(self, block: Block, W: Floats, levels: Floats, is_curved: bool) -> Iterator[Sums]:
        (k, width), labels = self.shape, frozen(self._labels[block.cut])
        size = round_up(min(max(CHUNK_VALUES // width, FEWEST_ROWS), MOST_ROWS), FEWEST_ROWS)
        shapes = (size, round_up(width, PADDING)), (round_up(width, PADDING), size), (k, size)
        lines, turned, table = (aligned_empty(shape, np.float64) for shape in shapes)
        lines[:, width:] = 0
        point, origin = (np.array(W, order="C"), levels), frozen(self.rows.origin)
        for cut in spans(len(labels), max(size, min(PIECE_VALUES, WORK_PER_CALL / width) / k)):
            check_interrupt()
            slopes = np.empty((k * is_curved, cut.stop - cut.start))
            sums = Sums(0.0, np.zeros((k, width)), np.zeros((len(slopes), width)), slopes)
            rows = block.X[cut], origin, point, labels[cut], block.weights[cut]
            yield sums._replace(loss=_add_dense(*rows, sums, (lines, turned, table)))

    def _sparse(self, block: Block, W: Floats, levels: Floats, is_curved: bool) -> Iterator[Sums]:
        columns, labels = np.ascontiguousarray(W.T), frozen(self._labels[block.cut])
        for cut, rows in pieces(block, self.rows.origin, PIECE_VALUES / len(W)):
            table = np.add((rows @ columns).T, levels[:, None], order="C")
            weights = block.weights[cut]
            loss, seconds, slopes = soften(table, labels[cut], weights), table[:0], table[:0]
            if is_curved:
                table = weights * curvature_at(slopes := table / np.maximum(weights, 1e-300))
                seconds = np.column_stack([table @ (rows * rows), table.sum(axis=1)])
            yield Sums(loss, np.column_stack([table @ rows, table.sum(axis=1)]), seconds, slopes)

    def sums(self, block: Block, x: Floats, is_curved: bool = False) -> Iterator[Sums]:
        """Yield the sums of a block's rows, a piece at a time."""
        point = x.reshape(self.shape)
        levels = point[:, -1] - point[:, :-1] @ self.rows.offset
        of_rows = self._sparse if self.rows.source.is_sparse else self._dense
        return of_rows(block, point[:, :-1], levels, is_curved)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        def of_block(block: Block) -> tuple[float, Floats]:
            return reduce(add_results, (sums[:2] for sums in self.sums(block, x)))

        value, gradient = self.rows.source.total(of_block, self.work)
        slopes, totals = x.reshape(self.shape) * self.ridges, gradient[:, -1]
        value += float(np.vdot(slopes, x)) / 2
        slopes[:, :-1] += gradient[:, :-1] - np.outer(totals, self.rows.offset)
        slopes[:, -1] = totals * self.rows.has_mean
        return value, slopes.reshape(-1)
