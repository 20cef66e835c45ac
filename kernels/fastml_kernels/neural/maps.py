"""Kohonen's self-organising map. A unit r away on the grid shares exp(−r² / 2σ²) of a move."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.centres import all_rows, centres_for, sweep_work
from fastml_kernels.cluster.tally import Members, add_members, empty_tally
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen, padded
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.crew import await_parts, claim, join_turn, report, with_crew
from fastml_kernels.runtime.rows import CACHED_VALUES, Block, RowSource
from fastml_kernels.runtime.simd import (
    LOG2_E,
    STRIP_BYTES,
    Vector,
    bits,
    decay,
    fma,
    lane_min,
    lanes,
    load,
    lowest_bit,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, checkpoint, spans, thread_count

STRIP = STRIP_BYTES // 8
# Units further than so many σ from the winner stay where they are.
REACH = 4.0
# Weights that repay a thread's hand-off after every row.
SHARE = 2**13


class Pace(NamedTuple):
    """The first and last rate and σ. Between them they fall geometrically."""

    rates: tuple[float, float]
    sigmas: tuple[float, float]
    n_epochs: int


def _between(ends: tuple[float, float], shares: Any) -> Any:
    return ends[0] * np.exp(np.log(ends[1] / ends[0]) * shares)


def grid(shape: Sequence[int], is_hexagonal: bool) -> Floats:
    """Return the units' places, row by row, as (x, y). Neighbours are 1 apart."""
    y, x = np.indices(shape).reshape(2, -1)
    return np.column_stack([x + y % 2 / 2, y * 0.75**0.5] if is_hexagonal else [x, 1.0 * y])


class _Board(NamedTuple):
    """The units, and what each thread has found in its strips."""

    strips: Floats  # (strips, columns, lanes)
    places: Floats  # x, y, and infinity in the spare lanes
    found: Floats  # a cache line for each thread's least distance and its unit, and for the winner


@inline
def _pull_and_measure(
    board: _Board, s: int, last: Floats, x: Floats, rate: float, sigma: float
) -> Vector:
    """Pull a strip towards the last row, and return its squared distances to the next."""
    strips, places, width = board.strips, board.places, strip_lanes(board.strips)
    winner = int(board.found[-1, 1])
    across = load(places, (0, s * width), width) - places[0, winner]
    down = load(places, (1, s * width), width) - places[1, winner]
    squares = fma(across, across, down * down) * (1 / sigma**2)
    even, odd = load(places, (2, s * width), width), zeros(strips, width)
    if not bits(squares <= REACH**2):
        for j in range(len(x)):  # two sums, so that neither waits for itself
            gap = load(strips, (s, j, 0), width) - x[j]
            even, odd = odd, fma(gap, gap, even)
        return even + odd
    pull = where(squares <= REACH**2, decay(squares * (-LOG2_E / 2)), 0) * rate
    for j in range(len(x)):
        w = load(strips, (s, j, 0), width)
        w = fma(pull, last[j] - w, w)
        gap = w - x[j]
        store(strips, (s, j, 0), w)
        even, odd = odd, fma(gap, gap, even)
    return even + odd


@kernel
def _present(
    signals: Ints, own: int, X: Floats, board: _Board, rates: Floats, sigmas: Floats
) -> None:
    """For each row: find the nearest unit, the first of equals, and pull its neighbours along."""
    turn, found, n_strips = 0, board.found, len(board.strips)
    while True:
        turn, end = join_turn(signals, own, turn)
        if turn > len(X) + 1:
            return
        i, x = max(0, turn - 2), X[min(turn, len(X)) - 1]
        for part in range(own, end):
            if not claim(signals, part, turn):
                continue
            record, best = np.inf, 0
            for s in range(part * n_strips // len(signals), (part + 1) * n_strips // len(signals)):
                totals = _pull_and_measure(board, s, X[i], x, rates[i] * (turn > 1), sigmas[i])
                if lane_min(totals) < record:
                    record = lane_min(totals)
                    best = s * lanes(totals) + lowest_bit(bits(totals == record))
            found[part, 0], found[part, 1] = record, best
            report(signals, part, turn)
        if own == 0:
            await_parts(signals, turn)
            found[-1, 0] = np.inf
            for part in range(len(signals)):
                if found[part, 0] < found[-1, 0]:
                    found[-1, 0], found[-1, 1] = found[part, 0], found[part, 1]


def learn_online(
    X: Floats,
    order: Ints,
    units: Floats,
    places: Floats,
    pace: Pace,
    epoch: int,
    n_jobs: int | None,
) -> None:
    """Move the units after each row of the order. They are measured from the first unit."""
    (k, d), origin = units.shape, units[0].copy()
    table = np.zeros((padded(k, STRIP), d + 3))
    table[:k, :-1], table[k:, -1] = np.hstack([units - origin, places]), np.inf
    strips = aligned_empty((len(table) // STRIP, d, STRIP), float)
    strips[...] = table[:, :d].reshape(-1, STRIP, d).mT
    n_threads = thread_count(n_jobs, len(order) * strips.size)
    n_threads = max(1, min(n_threads, len(strips), strips.size // SHARE))
    board = _Board(strips, frozen(table[:, d:].T), np.zeros((n_threads + 1, 2 * CACHE_LINE // 8)))
    for cut in spans(len(order), min(WORK_PER_CALL / strips.size, CACHED_VALUES / d)):
        checkpoint()
        shares = (epoch + np.arange(cut.start, cut.stop) / len(order)) / pace.n_epochs
        rows = frozen(np.subtract(X[order[cut]], origin, dtype=float))
        given = rows, board, _between(pace.rates, shares), _between(pace.sigmas, shares)
        with_crew(_present, n_threads, *given)
    units[...] = strips.mT.reshape(-1, d)[:k] + origin


def learn_batch(source: RowSource, units: Floats, places: Floats, pace: Pace, epoch: int) -> None:
    """Move each unit to the mean of the rows, each weighed by its winner's nearness on the grid."""
    centres, origin = centres_for(source, units), units[0].copy()
    sigma = _between(pace.sigmas, epoch / (pace.n_epochs - 1) if pace.n_epochs > 1 else 1)

    def tally(block: Block) -> tuple[Floats, Floats]:
        rows, sums = all_rows(block), empty_tally(*units.shape)
        add_members(
            block.X,
            Members(rows, centres.nearest(block.X, rows)[0], block.weights),
            centres.array,
            sums,
        )
        return sums.residuals, sums.weights

    residuals, counts = source.total(tally, sweep_work(source, len(units)))
    sums = np.column_stack([residuals + counts[:, None] * (centres.array - origin), counts])
    for cut in spans(len(units), CACHED_VALUES / len(units)):
        squares = sum(np.subtract.outer(axis[cut], axis) ** 2 for axis in places.T) / sigma**2
        with single_threaded_blas:
            pulled = np.where(squares <= REACH**2, np.exp(-squares / 2), 0) @ sums
        has_rows = pulled[:, -1] > 0
        units[cut][has_rows] = origin + pulled[has_rows, :-1] / pulled[has_rows, -1:]


def u_matrix(units: Floats, shape: Sequence[int], is_hexagonal: bool) -> Floats:
    """Return each unit's mean distance to those that share a side with it."""
    places, numbers = grid(shape, is_hexagonal), np.arange(len(units))
    sums, counts = np.zeros((2, len(units)))
    for offset in {1, shape[1] - 1, shape[1], shape[1] + 1} - {0}:
        first = numbers[: max(0, len(units) - offset)]
        first = first[np.square(places[first] - places[first + offset]).sum(axis=1) < 1.5]
        gaps = np.linalg.norm(units[first] - units[first + offset], axis=1)
        for ends in (first, first + offset):
            sums[ends], counts[ends] = sums[ends] + gaps, counts[ends] + 1
    return (sums / np.maximum(1, counts)).reshape(shape)
