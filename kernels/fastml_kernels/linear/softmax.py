"""The loss of many classes, Σ weightᵢ·(ln Σₖ exp fᵢₖ − fᵢ,label).

A point has a line for each class: its w, and its output at the rows' mean.
"""

from collections.abc import Iterator

import numpy as np

from fastml_kernels.linear.centred import Centred, pieces
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.rows import Block
from fastml_kernels.runtime.simd import (
    LOG2_E,
    decay,
    fma,
    lane_sum,
    lanes,
    load_some,
    log,
    maximum,
    store_some,
    where,
    zeros,
)
from fastml_kernels.runtime.spread import per_row

# Outputs, or dense values, that are worked on at a time. A sparse product has a high fixed cost.
DENSE_VALUES, SPARSE_VALUES = 2**16, 2**20


@kernel
def soften(table: Floats, labels: Floats, weights: Floats) -> float:
    """Turn (classes, rows) outputs into weight·(probability − [is the label]). Return the loss."""
    width = lanes(table)
    loss = zeros(table, width)
    for i in range(0, len(labels), width):
        count = len(labels) - i
        label, weight = load_some(labels, i, width, count), load_some(weights, i, width, count)
        top = own = load_some(table, (0, i), width, count)
        for k in range(1, len(table)):
            output = load_some(table, (k, i), width, count)
            top, own = maximum(top, output), where(label == k, output, own)
        others = zeros(
            table, width
        )  # summed apart, so that a row that is nearly right keeps its digits
        for k in range(len(table)):
            odds = decay((load_some(table, (k, i), width, count) - top) * LOG2_E)
            store_some(table, (k, i), odds, count)
            others += where(label == k, 0, odds)
        total = others + decay((own - top) * LOG2_E)
        lost = where(own == top, (others - (total - 1)) / total, 0)
        loss, share = fma(top - own + log(total) + lost, weight, loss), weight / total
        for k in range(len(table)):
            odds = load_some(table, (k, i), width, count)
            store_some(table, (k, i), where(label == k, -others, odds) * share, count)
    return lane_sum(loss)


class Softmax:
    """The loss plus ½·l2·|W|². Use it inside `single_threaded_blas`."""

    def __init__(self, rows: Centred, codes: Ints, n_classes: int, l2: float) -> None:
        self.rows = rows
        self._labels = per_row(lambda own: frozen(own, float), codes)
        source = rows.source
        self.shape = k, width = n_classes, len(rows.offset) + 1
        self.ridges = np.append(np.full(width - 1, l2), 0)
        self.work = source.size * (16 + 2 * k) + 40 * k * source.shape[0]
        self._n_rows = (
            SPARSE_VALUES / k if source.is_sparse else max(64, DENSE_VALUES / max(k, width))
        )

    def tables(self, block: Block, x: Floats) -> Iterator[tuple[slice, Matrix, float, Floats]]:
        """Yield a few rows at a time: their places, themselves, their loss and their slopes."""
        point, labels = x.reshape(self.shape), frozen(self._labels[block.cut])
        columns = np.ascontiguousarray(point[:, :-1].T)
        levels = (point[:, -1] - self.rows.offset @ columns)[:, None]
        for cut, rows in pieces(block, self.rows.origin, self._n_rows):
            table = np.add((rows @ columns).T, levels, order="C")
            yield cut, rows, soften(table, labels[cut], block.weights[cut]), table

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        k, width = self.shape

        def of_block(block: Block) -> tuple[float, Floats, Floats]:
            value, gradient, totals = 0.0, np.zeros((width - 1, k)), np.zeros(k)
            for _, rows, loss, table in self.tables(block, x):
                value, totals = value + loss, totals + table.sum(axis=1)
                gradient += rows.T @ table.T
            return value, gradient, totals

        value, gradient, totals = self.rows.source.total(of_block, self.work)
        slopes = x.reshape(self.shape) * self.ridges
        value += float(np.vdot(slopes, x)) / 2
        slopes[:, :-1] += gradient.T - np.outer(totals, self.rows.offset)
        slopes[:, -1] = totals * self.rows.has_mean
        return value, slopes.reshape(-1)
