"""Linear SVMs by coordinate descent on the dual, one row at a time (Hsieh and others, 2008).

It needs no Hessian and touches only stored values, so it suits wide, well-scaled data such as text.
The intercept is the weight of a constant column.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel, strategy
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

ROWS_AHEAD = 4
# Multiply-adds of the tiles that take as long as one here.
SLOWNESS = 8
# The safe rows return when the others' violation has fallen to this share.
RETURN_GAIN = 0.01
# However few rows are left, this many sweeps count as a pass.
MOST_SWEEPS_PER_PASS = 50


@strategy
class TwoClasses(NamedTuple):
    """w = Σ α·y·x, with 0 ≤ α ≤ C for the hinge. The squared hinge adds α² / (4·C) instead."""

    signs: Floats
    limits: Floats  # each row's C
    is_squared: bool
    constant: float  # the square of the constant column
    alpha: Floats
    w: Floats
    b: Floats  # one number

    def visit(self, rows: Access, i: int, square: float) -> float:
        """Optimise one row's α. Return its KKT violation before: negative if it is safe."""
        ridge, top = (0.5 / self.limits[i], np.inf) if self.is_squared else (0.0, self.limits[i])
        alpha = self.alpha[i]
        slope = self.signs[i] * (rows.dot(i, self.w) + self.b[0]) - 1 + ridge * alpha
        violation = -slope if alpha == 0 else slope if alpha == top else abs(slope)
        if violation > 0:
            self.alpha[i] = min(max(alpha - slope / (square + self.constant + ridge), 0), top)
            rows.add(i, (self.alpha[i] - alpha) * self.signs[i], self.w)
            self.b[0] += (self.alpha[i] - alpha) * self.signs[i] * self.constant
        return violation


@strategy
class CrammerSinger(NamedTuple):
    """w[k] = Σ α[k]·x. A row's α sums to zero, and is at most C for its class, else 0."""

    labels: Ints
    limits: Floats
    slopes: Floats  # scratch, one for each class
    constant: float
    alpha: Floats
    w: Floats
    b: Floats

    def visit(self, rows: Access, i: int, square: float) -> float:
        alpha, slopes, label = self.alpha[i], self.slopes, self.labels[i]
        curvature, cheapest, dearest, at = square + self.constant, np.inf, -np.inf, 0
        for k in range(len(alpha)):
            slopes[k] = rows.dot(i, self.w[k]) + self.b[k] + (k != label)
            if alpha[k] < self.limits[i] * (k == label) and slopes[k] < cheapest:
                cheapest, at = slopes[k], k
        for k in range(len(alpha)):
            dearest = max(dearest, slopes[k] if k != at else -np.inf)
        if not (dearest > cheapest and curvature):
            return dearest - cheapest if curvature else -np.inf
        # The new α[k] is min(its bound, (level − slopes[k]) / curvature + α[k]). Find the level.
        for k in range(len(alpha)):
            slopes[k] += curvature * (self.limits[i] * (k == label) - alpha[k])
        level, before = -np.inf, 0
        for _ in range(len(alpha)):
            total, count = -curvature * self.limits[i], 0
            for slope in slopes:
                total, count = total + slope * (slope >= level), count + (slope >= level)
            if count in (0, before):
                break
            level, before = total / count, count
        for k in range(len(alpha)):
            new = self.limits[i] * (k == label) + min(0, (level - slopes[k]) / curvature)
            if new != alpha[k]:
                rows.add(i, new - alpha[k], self.w[k])
                self.b[k], alpha[k] = self.b[k] + (new - alpha[k]) * self.constant, new
        return dearest - cheapest


@kernel
def _square_lengths(rows: Access, out: Floats) -> None:
    for i in range(len(out)):
        start, end = rows.places(i)
        out[i] = 0
        for place in range(start, end):
            out[i] += rows.entry(i, place)[1] ** 2


@kernel
def _sweep(
    problem: Any, rows: Access, squares: Floats, order: Ints, safe: float
) -> tuple[int, float]:
    """Visit rows, and move to the front those that are not safe by more than `safe`.

    Return their number and the worst violation.
    """
    count, worst = 0, 0.0
    for place in range(len(order)):
        i = order[place]
        rows.expect(order[min(place + ROWS_AHEAD, len(order) - 1)])
        violation = problem.visit(rows, i, squares[i])
        worst = max(worst, violation)
        if violation > -safe:
            order[count], count = i, count + 1
    return count, worst


def descend(
    problem: TwoClasses | CrammerSinger,
    rows: Access,
    row_size: float,
    stopping: tuple[float, int],
    random: np.random.Generator,
    advance: Advance,
) -> tuple[int, bool]:
    """Sweep until no row is violated by over half of `tol`, or for `max_iter` passes' worth.

    `stopping` is (tol, max_iter). Safe rows are left out until the rest are done. Return the
    passes, and whether it converged.
    """
    (tol, max_iter), everyone = stopping, np.flatnonzero(problem.limits)
    squares = np.empty(len(problem.limits))
    size = WORK_PER_CALL / (SLOWNESS * row_size * len(problem.b))
    _square_lengths(rows, squares)
    order, safe, n_visits, n_passes, goal = everyone.copy(), np.inf, 0, 0, np.inf
    while n_visits < max_iter * len(everyone):
        is_whole, worst, kept = len(order) == len(everyone), 0.0, []
        shuffle(order, random.integers(2**63))
        for cut in spans(len(order), size):
            check_interrupt()
            count, violation = _sweep(problem, rows, squares, order[cut], safe)
            worst = max(worst, violation)
            kept.append(order[cut][:count])
        n_visits += max(len(order), len(everyone) // MOST_SWEEPS_PER_PASS, 1)
        advance((done := min(max_iter, -(-n_visits // len(everyone)))) - n_passes)
        n_passes, order, safe = done, np.concatenate(kept), worst
        if is_whole:
            if worst <= tol / 2:
                return n_passes, True
            goal = max(tol / 2, worst * RETURN_GAIN)
        elif worst <= goal:
            order = everyone.copy()
    return n_passes, False
