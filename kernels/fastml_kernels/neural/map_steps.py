"""An online map's steps, one row at a time. The units lie across the lanes."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.crew import await_parts, claim, join_turn, report
from fastml_kernels.runtime.simd import (
    LOG2_E,
    STRIP_BYTES,
    Vector,
    bits,
    exp2_nonpositive,
    fma,
    lane_min,
    load,
    lowest_bit,
    store,
    strip_lanes,
    where,
    zeros,
)

STRIP = STRIP_BYTES // 8
# Units further than so many σ from the winner stay where they are.
REACH = 4.0


def in_strips(table: Floats, n_columns: int) -> Floats:
    """Return a line for each unit as (strips, columns, lanes).

    Further columns are zero. Spare lanes copy the last unit, which wins their ties.
    """
    strips = aligned_empty((round_up(len(table), STRIP) // STRIP, n_columns, STRIP), float)
    whole = table.take(np.arange(len(strips) * STRIP), axis=0, mode="clip")
    strips[:, : table.shape[1]] = whole.reshape(len(strips), STRIP, -1).mT
    strips[:, table.shape[1] :] = 0
    return strips


@inline
def apart(places: Floats, x: float, y: float, sigma: float) -> Vector:
    """Return (r / σ)² for a strip of units, where r is the way on the grid to (x, y)."""
    across = load(places, (0, 0), strip_lanes(places)) - x
    down = load(places, (1, 0), strip_lanes(places)) - y
    return fma(across, across, down * down) * (1 / sigma**2)


@inline
def nearness(squares: Vector) -> Vector:
    """Return the share of a move that units so far `apart` take."""
    return where(squares <= REACH**2, exp2_nonpositive(squares * (-LOG2_E / 2)), 0)


class Board(NamedTuple):
    """The units, and what each thread has found in its strips."""

    strips: Floats  # (strips, columns, lanes)
    places: Floats  # (strips, x and y, lanes)
    found: Floats  # a cache line for each thread's least distance and its place, and the winner's


def new_board(units: Floats, places: Floats, n_threads: int) -> Board:
    """Return the board of these units."""
    found = np.zeros((n_threads + 1, 2 * CACHE_LINE // 8))
    return Board(in_strips(units, units.shape[1]), in_strips(places, 2), found)


@inline
def _pull_and_measure(
    board: Board, s: int, last: Floats, x: Floats, rate: float, sigma: float
) -> Vector:
    """Pull a strip towards the last row, and return its squared distances to the next."""
    strips, width = board.strips, strip_lanes(board.strips)
    squares = apart(board.places[s], board.found[-1, 1], board.found[-1, 2], sigma)
    even = odd = zeros(strips, width)
    if not bits(squares <= REACH**2):
        for j in range(len(x)):  # two sums, so that neither waits for itself
            gap = load(strips, (s, j, 0), width) - x[j]
            even, odd = odd, fma(gap, gap, even)
        return even + odd
    pull = nearness(squares) * rate
    for j in range(len(x)):
        w = load(strips, (s, j, 0), width)
        w = fma(pull, last[j] - w, w)
        gap = w - x[j]
        store(strips, (s, j, 0), w)
        even, odd = odd, fma(gap, gap, even)
    return even + odd


@kernel
def present(
    signals: Ints, own: int, X: Floats, board: Board, rates: Floats, sigmas: Floats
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
            record, best, lane = np.inf, 0, 0
            for s in range(part * n_strips // len(signals), (part + 1) * n_strips // len(signals)):
                totals = _pull_and_measure(board, s, X[i], x, rates[i] * (turn > 1), sigmas[i])
                if lane_min(totals) < record:
                    record = lane_min(totals)
                    best, lane = s, lowest_bit(bits(totals == record))
            found[part, 0], found[part, 1] = record, board.places[best, 0, lane]
            found[part, 2] = board.places[best, 1, lane]
            report(signals, part, turn)
        if own == 0:
            await_parts(signals, turn)
            found[-1, 0] = np.inf
            for part in range(len(signals)):
                if found[part, 0] < found[-1, 0]:
                    for j in range(3):
                        found[-1, j] = found[part, j]
