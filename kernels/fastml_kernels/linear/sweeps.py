"""Cyclic coordinate descent on the elastic net, under several penalties at once.

    wⱼ ← soft_threshold(zⱼ·(the residual without feature j), l1) / (‖zⱼ‖² + l2)

Each SIMD lane holds one penalty's coefficients, so one read of the data serves them all. Between
sweeps, Nesterov's momentum carries each lane on, and restarts if its objective has risen.

The *state* is (n_working + n_more, N_LANES): the coefficients of the working set, and then what a
sweep keeps up to date. All of it is affine in the coefficients, so momentum applies to all of it.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    Vector,
    fma,
    full_like,
    lane_max,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    strip_lanes,
    where,
    zeros,
)

N_LANES = STRIP_BYTES // 8
# Rows of a Gram matrix that are read together, whose sums fill the registers.
GROUP_ROWS = 4


class LanePenalties(NamedTuple):
    """A penalty for each lane."""

    l1: Floats
    l2: Floats
    lower_bound: float  # of every coefficient: zero, or minus infinity


@inline
def _row(matrix: Floats, i: int | np.int64) -> Vector:
    return load(matrix, (i, 0), strip_lanes(matrix))


@inline
def _update(
    coef: Floats, j: int, correlation: Vector, squares: float, penalties: LanePenalties
) -> Vector:
    """Move coefficient j to its minimum, given zⱼ·(the residual without it). Return the change."""
    width = strip_lanes(coef)
    l1, l2 = load(penalties.l1, 0, width), load(penalties.l2, 0, width)
    shrunk = correlation - minimum(maximum(correlation, -l1), l1)
    updated = maximum(shrunk / (l2 + squares), penalties.lower_bound)
    change = updated - _row(coef, j)
    store(coef, (j, 0), updated)
    return change


@strategy
class GramSweep(NamedTuple):
    """Covariance updates, which read the lower triangle of the working set's Gram matrix G once.

    After the coefficients, the state has the sums Σ G[k, j]·wₖ over k > j. The working set is
    padded to a multiple of `GROUP_ROWS`, with features that are orthogonal to all else.
    """

    lower: Floats  # at least (n_working, n_working)
    squares: Floats  # G's diagonal
    cross: Floats  # Zᵀ·t
    earlier: Floats  # workspace, (GROUP_ROWS, N_LANES): the sums over k < j

    def sweep(self, state: Floats, penalties: LanePenalties, moves: bool) -> tuple[Vector, Vector]:
        """Return Σ ‖zⱼ‖²·Δwⱼ², and then the loss, but for a constant.

        Without `moves`, it only completes the state.
        """
        n_working, earlier = len(self.squares), self.earlier
        coef, later = state[:n_working], state[n_working:]
        gain = loss = zero = zeros(state, strip_lanes(state))
        for first in range(0, n_working, GROUP_ROWS):
            row0, row1 = self.lower[first], self.lower[first + 1]
            row2, row3 = self.lower[first + 2], self.lower[first + 3]
            sum0 = sum1 = sum2 = sum3 = zero
            for k in range(first):
                w = _row(coef, k)
                sum0, sum1 = fma(w, row0[k], sum0), fma(w, row1[k], sum1)
                sum2, sum3 = fma(w, row2[k], sum2), fma(w, row3[k], sum3)
            store(earlier, (0, 0), sum0)
            store(earlier, (1, 0), sum1)
            store(earlier, (2, 0), sum2)
            store(earlier, (3, 0), sum3)

            for j in range(first, first + GROUP_ROWS):
                correlation = self.cross[j] - _row(earlier, j - first)
                for k in range(first, j):
                    correlation -= _row(coef, k) * self.lower[j, k]
                if moves:
                    change = _update(
                        coef, j, correlation - _row(later, j), self.squares[j], penalties
                    )
                    gain = fma(change * self.squares[j], change, gain)
                w = _row(coef, j)
                loss = fma(w, w * (self.squares[j] / 2) - correlation, loss)
                store(later, (j, 0), zero)
                for k in range(first, j):
                    store(later, (k, 0), fma(w, self.lower[j, k], _row(later, k)))

            w0, w1 = _row(coef, first), _row(coef, first + 1)
            w2, w3 = _row(coef, first + 2), _row(coef, first + 3)
            upcoming = self.lower[first + GROUP_ROWS :]
            for k in range(first):
                # A cache line of one of the next rows, in turn, keeps the memory busy meanwhile.
                prefetch(upcoming, (k % GROUP_ROWS, k))
                total = fma(w1, row1[k], fma(w0, row0[k], _row(later, k)))
                store(later, (k, 0), fma(w3, row3[k], fma(w2, row2[k], total)))
        return gain, loss


@strategy
class ColumnSweep(NamedTuple):
    """Residual updates, on sparse columns xⱼ = zⱼ + meanⱼ·√sample_weight.

    After the coefficients, the state has the uncentred residual r = t − X·w, and √sample_weight·r.
    """

    columns: SparseRows  # a row for each feature
    features: Ints  # the working set
    squares: Floats  # of the working set's zⱼ
    means: Floats
    total_weight: float

    def sweep(self, state: Floats, penalties: LanePenalties, moves: bool) -> tuple[Vector, Vector]:
        n_working, columns = len(self.squares), self.columns
        coef, residuals = state[:n_working], state[n_working:-1]
        total = _row(state, len(state) - 1)
        gain = zero = zeros(state, strip_lanes(state))
        for j in range(n_working if moves else 0):
            start, stop = columns.starts[self.features[j]], columns.starts[self.features[j] + 1]
            rows, values = columns.columns[start:stop], columns.values[start:stop]
            correlation = _row(coef, j) * self.squares[j] - total * self.means[j]
            for k in range(len(rows)):
                correlation = fma(_row(residuals, np.int64(rows[k])), values[k], correlation)
            change = _update(coef, j, correlation, self.squares[j], penalties)
            if lane_max(abs(change)):
                gain = fma(change * self.squares[j], change, gain)
                total -= change * (self.means[j] * self.total_weight)
                for k in range(len(rows)):
                    i = np.int64(rows[k])
                    store(residuals, (i, 0), fma(change, -values[k], _row(residuals, i)))
        store(state, (len(state) - 1, 0), total)
        squares = zero
        for k in range(len(residuals)):
            squares = fma(_row(residuals, k), _row(residuals, k), squares)
        return gain, (squares - total * total / self.total_weight) * 0.5


@kernel
def accelerated_sweeps(
    problem: GramSweep | ColumnSweep,
    penalties: LanePenalties,
    state: Floats,
    previous: Floats,
    max_gain: float,
    max_sweeps: int,
) -> tuple[int, float]:
    """Sweep until Σ ‖zⱼ‖²·Δwⱼ² is at most `max_gain` in every lane, and update the state.

    Return the number of sweeps, and the last one's largest such gain. The workspace `previous` has
    the state's shape. After s sweeps without a restart, the next starts from

    w + s / (s + 3)·(w − the w of the sweep before)
    """
    width = strip_lanes(state)
    l1, l2 = load(penalties.l1, 0, width), load(penalties.l2, 0, width)
    last_value, streak = full_like(l1, -np.inf), zeros(state, width)
    largest_gain = np.inf
    for n_sweeps in range(max_sweeps + 1):
        gain, value = problem.sweep(state, penalties, n_sweeps > 0)
        if n_sweeps:
            largest_gain = lane_max(gain)
            if not largest_gain > max_gain or n_sweeps == max_sweeps:
                return n_sweeps, largest_gain
        for j in range(len(problem.squares)):
            size = abs(_row(state, j))
            value = fma(size, fma(size * 0.5, l2, l1), value)
        streak = where(value < last_value, streak + 1, 0)
        last_value, momentum = value, streak / (streak + 3)
        for i in range(len(state)):
            current = _row(state, i)
            if n_sweeps:
                store(state, (i, 0), fma(current - _row(previous, i), momentum, current))
            store(previous, (i, 0), current)
    return 0, largest_gain


@kernel
def subtract_products(gram: Floats, features: Ints, coef: Floats, correlations: Floats) -> None:
    """Subtract gram[features, :]ᵀ·coef from the (n_features, N_LANES) `correlations`.

    The number of `features` is a multiple of `GROUP_ROWS`, and `coef` has a row for each.
    """
    for first in range(0, len(features), GROUP_ROWS):
        row0, row1 = gram[features[first]], gram[features[first + 1]]
        row2, row3 = gram[features[first + 2]], gram[features[first + 3]]
        w0, w1 = -_row(coef, first), -_row(coef, first + 1)
        w2, w3 = -_row(coef, first + 2), -_row(coef, first + 3)
        for k in range(len(correlations)):
            total = fma(w1, row1[k], fma(w0, row0[k], _row(correlations, k)))
            store(correlations, (k, 0), fma(w3, row3[k], fma(w2, row2[k], total)))
