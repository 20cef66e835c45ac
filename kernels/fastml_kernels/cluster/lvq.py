"""Learning vector quantisation: each row pulls or pushes the prototype that is nearest to it."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    convert,
    fma,
    full_like,
    lane_min,
    lane_numbers,
    load,
    minimum,
    prefetch,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# Shuffled rows that are asked for ahead of their turn.
AHEAD = 8


class Prototypes(NamedTuple):
    """Points in float64, their classes, and how often each has been the nearest."""

    points: Floats
    codes: Ints
    wins: Floats


@kernel
def _present(
    X: Floats, codes: Ints, order: Ints, prototypes: Prototypes, rate: float, decays: bool
) -> None:
    """The prototypes' points are turned: (n_columns, whole strips), and padding is infinite."""
    points, n_columns = prototypes.points, X.shape[1]
    width = strip_lanes(points)
    for turn, row in enumerate(order):
        upcoming, x = order[min(turn + AHEAD, len(order) - 1)], X[row]
        prefetch(codes, upcoming)
        for j in range(0, min(n_columns, 64), 8):
            prefetch(X, (upcoming, j))
        least = full_like(zeros(points, width), np.inf)
        firsts = zeros(points, width)
        for first in range(0, points.shape[1], width):
            total = zeros(points, width)
            for j in range(n_columns):
                difference = load(points, (j, first), width) - x[j]
                total = fma(difference, difference, total)
            firsts, least = where(total < least, first, firsts), minimum(total, least)
        numbers = firsts + convert(lane_numbers(firsts), points)
        winner = int(lane_min(where(least == lane_min(least), numbers, np.inf)))
        step = rate / (1 + rate * prototypes.wins[winner]) if decays else rate
        step = step if prototypes.codes[winner] == codes[row] else -step
        prototypes.wins[winner] += 1
        for j in range(n_columns):
            points[j, winner] += step * (x[j] - points[j, winner])


def present(
    X: Floats, codes: Ints, order: Ints, prototypes: Prototypes, rate: float, decays: bool
) -> None:
    """Show the rows in this order: p ← p ± η·(x − p), towards a row of p's own class.

    Ties go to the first prototype. If it decays, η is rate / (1 + rate·wins).
    """
    codes, order = frozen(codes, np.int64), frozen(order, np.int64)
    (n, n_columns), points = prototypes.points.shape, prototypes.points
    turned = aligned_empty((n_columns, round_up(n, STRIP_BYTES // 8)), np.float64)
    turned[:, :n], turned[:, n:] = points.T, np.inf
    for cut in spans(len(order), WORK_PER_CALL / (2 * turned.size + 200)):
        check_interrupt()
        _present(
            X, codes, order[cut], prototypes._replace(points=turned), float(rate), bool(decays)
        )
    points[:] = turned[:, :n].T
