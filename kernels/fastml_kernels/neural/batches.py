"""Back-propagation over batches of rows, and prediction.

A batch is cut into fixed pieces, each with its own gradient. A crew works the pieces in one turn,
and slices of the weights in the next, so that many steps run in one call.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.rows import row_range
from fastml_kernels.linalg.matmul import PADDING, gather
from fastml_kernels.neural.layers import backward, clear, forward
from fastml_kernels.neural.losses import LINEAR, judge
from fastml_kernels.neural.network import DENSE, Layer, Network, Room, Samples, samples_of, wire
from fastml_kernels.neural.updates import Step, update
from fastml_kernels.runtime.arrays import (
    CACHE_LINE,
    Floats,
    Ints,
    Matrix,
    aligned_empty,
    frozen,
    round_up,
)
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.crew import await_parts, claim, join_turn, report, with_crew
from fastml_kernels.runtime.simd import prefetch
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    check_interrupt,
    even_spans,
    parallel_map,
    spans,
    thread_count,
)

MOST_PIECES = 8
# A piece has at least so many rows and multiply-adds, to repay adding its gradient to the others.
PIECE_ROWS, PIECE_WORK = 32, 100_000
# Weights in a slice: enough to repay handing it to another thread.
SLICE_WEIGHTS = 4096
# These tiles are quick, and a call costs a crew's hand-off.
CALL_WORK = 4 * WORK_PER_CALL
NO_STEP = Step(False, False, *[0.0] * 6)


class Batches(NamedTuple):
    """Batch t is `size` rows of the order. Its share is one over their weight."""

    order: Ints
    size: int
    shares: Floats
    n_before: int  # the steps that Adam has taken
    begins: bool  # False where a large batch goes on from the last call
    ends: bool


class Tallies(NamedTuple):
    """What the pieces and slices write. Each has a cache line of `losses`."""

    gradients: Floats
    losses: Floats


@inline
def _add_piece(
    net: Network, weights: Floats, gradient: Floats, data: Samples, order: Ints, n: int, room: Room
) -> float:
    """Add the gradient of the first n rows of the order, and return their loss."""
    loss, lowest, width = 0.0, net.layers[0].target, room.values.shape[1]
    for first in range(0, n, width):
        rows = order[first : min(n, first + width)]
        gather(data.X, rows, room.values)
        for coming in order[first + len(rows) :][:width]:
            prefetch(data.targets, (coming, 0))
            for j in range(0, min(data.X.shape[1], 64), CACHE_LINE // data.X.itemsize):
                prefetch(data.X, (coming, j))
        forward(net, weights, data.sparse, rows, room)
        clear(room.deltas[lowest:], len(rows))
        loss += judge(net, data.targets, rows, room)
        backward(net, weights, gradient, data.sparse, rows, room, lowest)
    return loss


@inline
def _cut(length: int, part: int, n_parts: int) -> tuple[int, int]:
    n_wholes = (length + PADDING - 1) // PADDING
    return part * n_wholes // n_parts * PADDING, min(
        length, (part + 1) * n_wholes // n_parts * PADDING
    )


@kernel
def _steps(
    signals: Ints,
    own: int,
    room: Room,
    net: Network,
    weights: Floats,
    moments: Floats,
    data: Samples,
    batches: Batches,
    step: Step,
    tallies: Tallies,
) -> None:
    """Take a step for each batch, and add share·rows·(loss + penalty) of each to the losses."""
    gradients, losses = tallies
    n_slices, turn = max(1, min(MOST_PIECES, len(weights) // SLICE_WEIGHTS)), 0
    while True:
        turn, end = join_turn(signals, own, turn)
        if turn >= 2 * len(batches.shares) + batches.ends:
            return
        t = (turn - 1) // 2
        order, share = batches.order[t * batches.size :], batches.shares[t]
        n = min(batches.size, len(order))
        for part in range(own, end):
            if not claim(signals, part, turn):
                continue
            for i in range(part, len(gradients) if turn % 2 else n_slices, len(signals)):
                if turn % 2:
                    clear(gradients[i : i + batches.begins], len(weights))
                    first, last = _cut(n, i, len(gradients))
                    loss = _add_piece(
                        net, weights, gradients[i], data, order[first:], last - first, room
                    )
                else:
                    first, last = _cut(len(weights), i, n_slices)
                    number, cut = batches.n_before + t + 1, (first, last, net.n_coefs)
                    loss = update(step, number, weights, moments, gradients, cut, share)
                losses[i, 0] += loss * share
            report(signals, part, turn)
        if own == 0:
            await_parts(signals, turn)


class Backpropagation:
    """A network with its training rows. Those of no weight are left out of `rows`."""

    def __init__(
        self, net: Network, data: Samples, rows: Ints, batch_size: int, n_jobs: int | None
    ) -> None:
        self.net, self.data, self.rows = net, data, rows
        self.dtype, self._size, work = data.X.dtype, min(batch_size, len(rows)), net.row_work
        if net.is_sparse:
            stored, first = len(data.sparse.values) / len(data.targets), net.layers[0]
            work -= int(first["units"] * (first["fan_in"] - 4 * stored))
        least = max(PIECE_ROWS, PIECE_WORK / work, PIECE_ROWS * net.n_weights / work)
        n_pieces = min(MOST_PIECES, 1 << max(0, int(self._size / least).bit_length() - 1))
        self._row_work = 3 * work * round_up(self._size, PADDING) / self._size
        self._row_work += 32 * net.n_weights / self._size
        n_threads = thread_count(n_jobs, self._row_work * len(rows))
        n_threads = min(n_threads, max(n_pieces, net.n_weights // SLICE_WEIGHTS), MOST_PIECES)
        width = net.room_width(-(-self._size // n_pieces) + PADDING * (n_pieces > 1), self.dtype)
        self._rooms = [net.new_room(width, self.dtype) for _ in range(n_threads)]
        gradients = aligned_empty((n_pieces, net.n_weights), self.dtype)
        self._tallies = Tallies(gradients, np.zeros((MOST_PIECES, 2 * CACHE_LINE // 8)))

    def _run(self, weights: Floats, moments: Floats, batches: Batches, step: Step) -> float:
        check_interrupt()
        self._tallies.losses.fill(0)
        given = self.net, weights, moments, self.data, batches, step, self._tallies
        with_crew(
            lambda signals, own: _steps(signals, own, self._rooms[own], *given), len(self._rooms)
        )
        return float(self._tallies.losses.sum())

    def _one_batch(
        self, weights: Floats, moments: Floats, rows: Ints, share: float, step: Step, n_before: int
    ) -> float:
        shares, loss = frozen([share]), 0.0
        for cut in spans(len(rows), round_up(1 + int(CALL_WORK / self._row_work), 256)):
            ends = cut.stop == len(rows) and step is not NO_STEP
            batches = Batches(frozen(rows[cut]), len(rows), shares, n_before, cut.start == 0, ends)
            loss += self._run(weights, moments, batches, step)
        return loss

    def evaluate(
        self, weights: Floats, alpha: float, rows: Ints | None = None
    ) -> tuple[float, Floats]:
        """Return the mean loss with its penalty, and the gradient of that."""
        rows, weights = self.rows if rows is None else rows, np.array(weights, self.dtype)
        share = 1 / self.data.targets[rows, -1].sum(dtype=float)
        loss = self._one_batch(weights, weights[None], rows, share, NO_STEP, 0)
        gradient = self._tallies.gradients.sum(axis=0, dtype=float)
        coefs = weights[: self.net.n_coefs]
        gradient[: len(coefs)] += np.multiply(coefs, alpha, dtype=float)
        with np.errstate(over="ignore"):  # the caller reports an infinite loss
            squares = np.square(coefs, dtype=float).sum()
        return loss + alpha / 2 * share * squares, gradient * share

    def epoch(
        self, weights: Floats, moments: Floats, step: Step, n_before: int, seed: int | None
    ) -> tuple[float, int]:
        """Pass over the rows, shuffled if there is a seed. Return the mean loss and the steps."""
        order, size = self.rows.copy(), self._size
        if seed is not None and size < len(order):
            shuffle(order, seed)
        starts = np.arange(0, len(order), size)
        shares = frozen(1 / np.add.reduceat(self.data.targets[order, -1], starts, dtype=float))
        n_full, at_once, total = len(order) // size, CALL_WORK / (self._row_work * size), 0.0
        for cut in [*spans(n_full, at_once), *[slice(n_full, n_full + 1)] * (len(starts) - n_full)]:
            rows, done = frozen(order[cut.start * size : cut.stop * size]), n_before + cut.start
            if at_once < 1:
                loss = self._one_batch(weights, moments, rows, shares[cut.start], step, done)
            else:
                loss = self._run(
                    weights, moments, Batches(rows, size, shares[cut], done, True, True), step
                )
            total += loss * min(size, len(rows))
        return total / len(order), len(starts)


@kernel
def _predict(
    net: Network, weights: Floats, data: Samples, order: Ints, room: Room, out: Floats
) -> None:
    width, outputs = room.values.shape[1], room.values[net.layers[-1].target :]
    for first in range(0, len(order), width):
        rows = order[first : first + width]
        gather(data.X, rows, room.values)
        forward(net, weights, data.sparse, rows, room)
        for i in range(len(rows)):
            for u in range(out.shape[1]):
                out[first + i, u] = outputs[u, i]


def outputs(
    net: Network, weights: Floats, X: Matrix, n_jobs: int | None, prepare: Any = lambda X: X
) -> Floats:
    """Return the last layer's outputs for each row. `prepare` turns a block of rows into inputs."""
    n, k, dtype = X.shape[0], int(net.layers[-1]["size"]), weights.dtype
    require_memory(n * k * dtype.itemsize, f"The outputs for {n:,} rows")
    out, n_threads = np.empty((n, k), dtype), thread_count(n_jobs, n * net.row_work / 4)

    def predict(cut: slice) -> None:
        data, count = samples_of(prepare(row_range(X, cut)), dtype), cut.stop - cut.start
        room = net.new_room(net.room_width(count, dtype), dtype)
        _predict(net, weights, data, frozen(np.arange(count)), room, out[cut])

    largest = max(256, min(CALL_WORK / net.row_work, 2**20 / net.n_units))
    parallel_map(predict, even_spans(n, largest, n_threads, PADDING), n_threads)
    return out


def layer_outputs(
    X: Matrix, W: Floats, b: Floats, activation: int, dtype: type, n_jobs: int | None
) -> Floats:
    """Return activation(X·W + b)."""
    layers = (Layer(DENSE, len(b), activation),)
    net = wire((1, 1, X.shape[1]), layers, LINEAR, not isinstance(X, np.ndarray))
    return outputs(net, net.packed([W], [b], dtype), X, n_jobs)
