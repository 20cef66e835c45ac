"""Elman's network: h(t) = f(Wᵀ·[x(t), h(t − 1)] + b), and an output layer on h(t).

Each lane of a batch walks a *track* of whole sequences. A step is a pass through an ordinary
two-layer network, whose inputs end with the last step's hidden units.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.matmul import PADDING, gather
from fastml_kernels.neural.batches import CALL_WORK, NO_STEP
from fastml_kernels.neural.layers import backward, clear, forward
from fastml_kernels.neural.losses import judge
from fastml_kernels.neural.network import Network, Room, Samples
from fastml_kernels.neural.updates import Step, update
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.compilation import kernel, subroutine
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count


class Tracks(NamedTuple):
    """Lane j walks `order[ends[j]:ends[j + 1]]`. The longest track is first."""

    order: Ints
    ends: Ints
    goes_on: Ints  # for each row: whether it follows another of its sequence
    rows: Ints  # room for the row of each step and lane of a window
    memory: Floats  # each lane's last hidden units


def _tracks(lengths: Ints, n_lanes: int, seed: int | None, window: int, memory: Floats) -> Tracks:
    """Share out the sequences, shuffled if there is a seed, in tracks of about one length."""
    starts, chosen = lengths.cumsum() - lengths, np.flatnonzero(lengths)
    goes_on = np.ones(lengths.sum(), bool)
    goes_on[starts[chosen]] = False
    if seed is not None:
        shuffle(chosen, seed)
    lane = (lengths[chosen].cumsum() - lengths[chosen]) * n_lanes // len(goes_on)
    totals = np.bincount(lane, lengths[chosen], n_lanes).astype(int)
    ranked = np.argsort(-totals, kind="stable")
    chosen = chosen[np.argsort(ranked.argsort()[lane], kind="stable")]
    own = lengths[chosen]
    order = np.arange(len(goes_on)) + np.repeat(starts[chosen] - own.cumsum() + own, own)
    ends, rows = np.append(0, totals[ranked].cumsum()), np.zeros((window, n_lanes), int)
    return Tracks(frozen(order), frozen(ends), frozen(goes_on), rows, memory)


@subroutine
def _advance(
    net: Network, weights: Floats, data: Samples, tracks: Tracks, t: int, room: Room
) -> int:
    """Take step t of every track that has one, and return how many do."""
    rows, n, hidden = tracks.rows[t % len(tracks.rows)], 0, net.layers[0].target
    while n < len(rows) and tracks.ends[n] + t < tracks.ends[n + 1]:
        rows[n] = tracks.order[tracks.ends[n] + t]
        n += 1
    gather(data.X, rows[:n], room.values)
    for u in range(len(tracks.memory)):
        for j in range(n):
            room.values[data.X.shape[1] + u, j] = tracks.memory[u, j] * tracks.goes_on[rows[j]]
    forward(net, weights, data.sparse, rows[:n], room)
    for u in range(len(tracks.memory)):
        for j in range(n):
            tracks.memory[u, j] = room.values[hidden + u, j]
    return n


@kernel
def _learn_windows(
    net: Network,
    weights: Floats,
    moments: Floats,
    gradients: Floats,
    data: Samples,
    tracks: Tracks,
    rooms: Room,
    counts: Ints,
    step: Step,
    limit: float,
    places: tuple[int, int, int],
) -> tuple[float, int]:
    """Back-propagate through each window from `first` to `last`, and step if there is a rate.

    A gradient longer than `limit` is shortened. Return the total loss, and Adam's new count.
    """
    (first, last, number), total, hidden = places, 0.0, net.layers[0].target
    for start in range(first, last, len(counts)):
        n_steps, weight = min(len(counts), last - start), 0.0
        for t in range(n_steps):
            room = Room(rooms.values[t], rooms.deltas[t], rooms.turned, rooms.targets, rooms.ones)
            counts[t] = _advance(net, weights, data, tracks, start + t, room)
        clear(gradients, len(weights))
        for t in range(n_steps - 1, -1, -1):
            room = Room(rooms.values[t], rooms.deltas[t], rooms.turned, rooms.targets, rooms.ones)
            rows = tracks.rows[t, : counts[t]]
            clear(room.deltas, len(rows))
            for u in range(len(tracks.memory)):
                for j in range(counts[t + 1] if t + 1 < n_steps else 0):
                    later = rooms.deltas[t + 1, data.X.shape[1] + u, j]
                    room.deltas[hidden + u, j] = later * tracks.goes_on[tracks.rows[t + 1, j]]
            total += judge(net, data.targets, rows, room)
            backward(net, weights, gradients[0], data.sparse, rows, room, 0)
            for row in rows:
                weight += data.targets[row, -1]
        if weight > 0 and step.rate > 0:
            squares, number = 0.0, number + 1
            for slope in gradients[0]:
                squares += float(slope) ** 2
            share, cut = min(1 / weight, limit / math.sqrt(squares)), (0, len(weights), net.n_coefs)
            total += update(step, number, weights, moments, gradients, cut, share)
    return total, number


def _memory(net: Network, n_lanes: int, dtype: np.dtype) -> Floats:
    return np.zeros((net.layers["units"][0], n_lanes), dtype)


class ThroughTime:
    """Truncated back-propagation through time: errors go back no further than their window."""

    def __init__(
        self, net: Network, data: Samples, lengths: Ints, n_lanes: int, window: int, limit: float
    ) -> None:
        self.rows, self._net, self._data, self._limit = np.arange(len(data.X)), net, data, limit
        self._lengths, self._n_lanes = lengths, min(n_lanes, int(np.count_nonzero(lengths)))
        self._window = min(window, len(data.X) // self._n_lanes + lengths.max())
        self._rooms = net.new_room(round_up(self._n_lanes, PADDING), data.X.dtype, self._window)
        self._gradients = net.new_weights(data.X.dtype)[None]

    def epoch(
        self, weights: Floats, moments: Floats, step: Step, n_before: int, seed: int | None
    ) -> tuple[float, int]:
        memory, total, number = _memory(self._net, self._n_lanes, weights.dtype), 0.0, n_before
        tracks = _tracks(self._lengths, self._n_lanes, seed, self._window, memory)
        given = self._net, weights, moments, self._gradients, self._data, tracks, self._rooms
        at_once = CALL_WORK // (4 * self._net.row_work * round_up(self._n_lanes, PADDING))
        for cut in spans(tracks.ends[1], round_up(1 + at_once, self._window)):
            check_interrupt()
            places, counts = (cut.start, int(cut.stop), number), np.empty(self._window, int)
            loss, number = _learn_windows(*given, counts, step, self._limit, places)
            total += loss
        return total / self._data.targets[:, -1].sum(dtype=float), number - n_before

    def evaluate(self, weights: Floats, alpha: float) -> tuple[float, Floats]:
        """Return the mean loss without its penalty, and the gradient of its last window."""
        loss = self.epoch(weights, weights[None], NO_STEP, 0, None)[0]
        return loss, self._gradients[0] / self._data.targets[:, -1].sum(dtype=float)


@kernel
def _walk(
    net: Network,
    weights: Floats,
    data: Samples,
    tracks: Tracks,
    room: Room,
    cut: tuple[int, int],
    out: Floats,
) -> None:
    for t in range(cut[0], cut[1]):
        for j in range(_advance(net, weights, data, tracks, t, room)):
            for u in range(out.shape[1]):
                out[tracks.rows[0, j], u] = room.values[net.layers[-1].target + u, j]


def outputs_in_time(
    net: Network, weights: Floats, data: Samples, lengths: Ints, n_jobs: int | None
) -> Floats:
    """Return the output layer's sums at every step."""
    n_threads, width = thread_count(n_jobs, len(data.X) * net.row_work), 2 * PADDING
    whole = _tracks(lengths, width * n_threads, None, 1, weights)
    out = np.empty((len(data.X), net.layers["size"][-1]), weights.dtype)

    def walk(part: int) -> None:
        ends, memory = whole.ends[part * width :][: width + 1], _memory(net, width, weights.dtype)
        tracks = whole._replace(ends=ends, rows=np.zeros((1, width), int), memory=memory)
        room = net.new_room(width, weights.dtype)
        for cut in spans(int(ends[1] - ends[0]), CALL_WORK / (4 * width * net.row_work)):
            check_interrupt()
            _walk(net, weights, data, tracks, room, (cut.start, cut.stop), out)

    parallel_map(walk, range(n_threads), n_threads)
    return out
