"""An online map's steps for wide rows: the same steps, with the weights read once for a group.

A group's distances are taken before any of its moves, and then corrected for each. Its moves are
made together. Both are matrix products.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.neural.map_steps import REACH, apart, in_strips, nearness
from fastml_kernels.runtime.arrays import Floats, Ints, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.crew import await_parts, claim, join_turn, report
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    Vector,
    bits,
    fma,
    fold_rows,
    lane_min,
    lane_sum,
    lanes,
    load,
    load_column,
    load_spaced,
    lowest_bit,
    minimum,
    store,
    store_rows,
    strip_lanes,
    zero_tile,
    zeros,
)

# Rows in a group. More read the weights less often, and have more distances to correct.
GROUP = 2 * TILE_ROWS
# A distance under this share of the squared lengths has lost too many digits to their difference.
LEAST_SHARE = 2.0**-16


class GroupBoard(NamedTuple):
    """The units, and their state in this group."""

    strips: Floats  # (strips, columns, lanes)
    places: Floats  # (strips, x and y, lanes)
    squares: Floats  # (strips, GROUP, lanes): the squared distances to the group's rows
    pulls: Floats  # the same shape: the share of the way to each row
    gaps: Floats  # the squared distances from one of the rows to the later ones
    lengths: Floats  # (threads, GROUP): the rows' squared lengths
    origin: Floats  # zeros


def new_board(units: Floats, places: Floats, n_threads: int) -> GroupBoard:
    """Return the board of these units, with their columns padded to whole tiles."""
    strips = in_strips(units, round_up(units.shape[1], TILE_ROWS))
    squares, pulls = (in_strips(np.zeros((len(units), 1)), GROUP) for _ in range(2))
    room = np.empty(GROUP), np.empty((n_threads, GROUP)), np.zeros(strips.shape[1])
    return GroupBoard(strips, in_strips(places, 2), squares, pulls, *room)


@inline
def _blend(j: int, row: Vector, r: int, place: tuple[Floats, Vector]) -> int:
    strip, kept = place
    store(strip, (j + r, 0), fma(kept, load(strip, (j + r, 0), lanes(row)), row))
    return j


@inline
def _move(strip: Floats, pulls: Floats, rows: Floats) -> None:
    """Pull units towards each row in turn, as one blend: w = kept·w + Σ share·row."""
    width = strip_lanes(strip)
    kept = zeros(strip, width) + 1
    for t in range(GROUP - 1, -1, -1):
        pull = load(pulls, (t, 0), width)
        store(pulls, (t, 0), pull * kept)
        kept = kept * (1 - pull)
    for j in range(0, len(strip) if bits(kept < 1) else 0, TILE_ROWS):
        tile = zero_tile(strip)
        for t in range(GROUP):
            tile = fma(load_spaced(rows[t], j, 1), load(pulls, (t, 0), width), tile)
        fold_rows(_blend, j, tile, (strip, kept))


@inline
def _measure(strip: Floats, rows: Floats, lengths: Floats, squares: Floats) -> None:
    """Write |w|² − 2·w·x + |x|², or the sum of squared differences where that cancels."""
    width = strip_lanes(strip)
    for first in range(0, GROUP, TILE_ROWS):
        tile, own = zero_tile(strip), zeros(strip, width)
        for j in range(len(strip)):
            w = load(strip, (j, 0), width)
            tile, own = fma(load_column(rows, first, j), w, tile), fma(w, w, own)
        store_rows(squares, first, 0, tile)
        for t in range(first, first + TILE_ROWS):
            found = fma(load(squares, (t, 0), width), -2, own + lengths[t])
            if bits(found < (own + lengths[t]) * LEAST_SHARE):
                found = zeros(strip, width)
                for j in range(len(strip)):
                    gap = load(strip, (j, 0), width) - rows[t, j]
                    found = fma(gap, gap, found)
            store(squares, (t, 0), found)


@inline
def _winner(board: GroupBoard, t: int) -> tuple[float, float]:
    """Return the place of the unit that is nearest to row t, the first of equals."""
    squares, width = board.squares, strip_lanes(board.squares)
    least = load(squares, (0, t, 0), width)
    for s in range(1, len(squares)):
        least = minimum(load(squares, (s, t, 0), width), least)
    record, s = lane_min(least), 0
    while s + 1 < len(squares) and not bits(load(squares, (s, t, 0), width) == record):
        s += 1
    lane = lowest_bit(bits(load(squares, (s, t, 0), width) == record)) % width
    return board.places[s, 0, lane], board.places[s, 1, lane]


@inline
def _squared_gap(a: Floats, b: Floats) -> float:
    total = zeros(a, lanes(a))
    for j in range(0, len(a), lanes(a)):
        gap = load(a, j, lanes(a)) - load(b, j, lanes(a))
        total = fma(gap, gap, total)
    return lane_sum(total)


@inline
def _compete(board: GroupBoard, rows: Floats, t: int, rate: float, sigma: float) -> None:
    """Write row t's pulls, and the distances that they will leave to the later rows.

    By Stewart's theorem, |w + p·(x − w) − y|² = (1 − p)·(|w − y|² − p·|w − x|²) + p·|x − y|².
    """
    x, y = _winner(board, t)
    width = strip_lanes(board.squares)
    for later in range(t + 1, GROUP):
        board.gaps[later] = _squared_gap(rows[t], rows[later])
    for s in range(len(board.strips)):
        away, pull = apart(board.places[s], x, y, sigma), zeros(rows, width)
        if bits(away <= REACH**2):
            pull = nearness(away) * rate
            closed = pull * load(board.squares, (s, t, 0), width)
            for later in range(t + 1, GROUP):
                rest = load(board.squares, (s, later, 0), width) - closed
                store(board.squares, (s, later, 0), fma(1 - pull, rest, pull * board.gaps[later]))
        store(board.pulls, (s, t, 0), pull)


@kernel
def present(
    signals: Ints, own: int, X: Floats, board: GroupBoard, rates: Floats, sigmas: Floats
) -> None:
    """For each row: find the nearest unit, and pull it and its neighbours along.

    In a turn, the crew makes the last group's moves and measures the next group, whose rows then
    compete one by one. X is whole groups, and the rates of the last must be zero.
    """
    turn, n_strips = 0, len(board.strips)
    while True:
        turn, end = join_turn(signals, own, turn)
        if turn > len(X) // GROUP:
            return
        last, rows = X[max(0, turn - 2) * GROUP :], X[(turn - 1) * GROUP :]
        for part in range(own, end):
            if not claim(signals, part, turn):
                continue
            lengths = board.lengths[part]
            for t in range(GROUP):
                lengths[t] = _squared_gap(rows[t], board.origin)
            for s in range(part * n_strips // len(signals), (part + 1) * n_strips // len(signals)):
                _move(board.strips[s], board.pulls[s], last)
                _measure(board.strips[s], rows, lengths, board.squares[s])
            report(signals, part, turn)
        if own == 0:
            await_parts(signals, turn)
            for t in range(GROUP):
                i = (turn - 1) * GROUP + t
                _compete(board, rows, t, rates[i], sigmas[i])
