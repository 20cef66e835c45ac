"""Absolute error, whose best value for a set of rows is their weighted median.

It is no function of sums. A Fenwick tree over the order of the targets keeps the median and the
error of a growing set, at a cost of log n for each row.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, strategy, subroutine
from fastml_kernels.runtime.simd import highest_bit
from fastml_kernels.tree.criteria import (
    MOST_ROUNDED,
    ROUNDING,
    WEIGHT,
    clear,
    is_large_enough,
    is_monotonic,
)
from fastml_kernels.tree.grower_records import HIGH, LOW, SIGN, TURN, Node, adopt, beats
from fastml_kernels.tree.ranks import rank
from fastml_kernels.tree.sorting import LANES, PLACE, sort

# Weights within this share of a half count as a half: the median is then between two targets.
NEARLY = 2.0**-42


@subroutine
def _below(tree: Floats, n: int, weight: float) -> tuple[int, float, float]:
    """Return how many of the lowest targets hold less than this weight, and their two sums."""
    count, held, total = 0, 0.0, 0.0
    for level in range(highest_bit(n), -1, -1):
        at = count + (1 << level)
        if at < n and held + tree[2 * at] < weight:
            count, held, total = at, held + tree[2 * at], total + tree[2 * at + 1]
    return count, held, total


@inline
def _sweep(room: "Medians", job: Any, entries: Ints, o: int, side: int) -> None:
    """Add the error of the left (0) or right (1) side of each cut, and write its median."""
    n, tree, residuals = len(entries), room.tree, room.residuals[o]
    clear(tree, 2 * n + 2)
    weight = total = 0.0
    for step in range(n - 1):
        i = n - 1 - step if side else step
        position, w = room.positions[o, entries[i] & PLACE], job.sums.heads[entries[i] & PLACE, 0]
        amount, at = w * residuals[position], position + 1
        weight, total = weight + w, total + amount
        while at <= n:
            tree[2 * at] += w
            tree[2 * at + 1] += amount
            at += at & -at
        if entries[i - side] >> 32 != entries[i - side + 1] >> 32:
            count, held, lower = _below(tree, n, weight * (0.5 - NEARLY))
            room.errors[i - side] += total - 2 * lower - residuals[count] * (weight - 2 * held)
            if job.limits.is_constrained:
                other = _below(tree, n, weight * (0.5 + NEARLY))[0]
                room.medians[side, i - side] = (residuals[count] + residuals[other]) / 2


@strategy
class Medians(NamedTuple):
    """The finder of cuts for absolute error. The methods are those of `search.Additive`."""

    ranks: Ints  # of all the targets: (outputs, rows)
    positions: Ints  # of each of the node's rows, in the order of its targets
    residuals: Floats  # target − the node's median, in that order
    tree: Floats  # pairs of Σ w and Σ w·residual
    errors: Floats  # after each entry
    medians: Floats
    centre: Floats

    def is_additive(self) -> bool:
        return False

    def settle(self, job: Any, rows: Ints, node: Node, value: Floats) -> None:
        n, y, heads = len(rows), job.targets.y, job.sums.heads
        entries, node.cost = job.room.entries[:n], 0
        for o in range(len(value)):
            for i in range(n):
                entries[i] = (np.int64(self.ranks[o, rows[i]]) << 32) + i
            sort(entries, job.room.spare)
            held = lower = upper = 0.0
            for position in range(n):
                i = entries[position] & PLACE
                lower = y[rows[i], o] if held < node.weight * (0.5 - NEARLY) else lower
                upper = y[rows[i], o] if held < node.weight * (0.5 + NEARLY) else upper
                self.positions[o, i], held = position, held + heads[i, WEIGHT]
            value[o] = self.centre[0] = (lower + upper) / 2
            for i in range(n):
                self.residuals[o, self.positions[o, i]] = y[rows[i], o] - value[o]
                node.cost += heads[i, WEIGHT] * abs(y[rows[i], o] - value[o])
        node.tolerance = 4 * node.cost * ROUNDING * min(n + 8, MOST_ROUNDED)

    def search_lanes(self, job: Any, node: Node, n: int) -> None:
        room, limits, centre = job.room, job.limits, self.centre[0]
        lanes, entries = room.lanes, room.entries[:n]
        for lane in range(LANES):
            if lanes[LOW, lane] == lanes[HIGH, lane]:
                continue
            for i in range(n):
                entries[i], self.errors[i] = (np.int64(room.keys[i, lane]) << 32) + i, 0
            sort(entries, room.spare)
            for sweep in range(2 * len(self.ranks)):
                _sweep(self, job, entries, sweep // 2, sweep % 2)
            weight, turn = 0.0, lanes[TURN, lane]
            for i in range(n - 1):
                weight += job.sums.heads[entries[i] & PLACE, WEIGHT]
                gain, low = node.cost - self.errors[i], entries[i] >> 32
                if low == entries[i + 1] >> 32 or not beats(node, gain, weight, turn, low):
                    continue
                first, second = centre + self.medians[0, i], centre + self.medians[1, i]
                if is_large_enough(limits, job.sums.total, weight, i + 1.0) and (
                    not limits.is_constrained
                    or is_monotonic(node, lanes[SIGN, lane], first, second)
                ):
                    adopt(node, gain, weight, turn, low)


def target_ranks(y: Floats) -> Ints:
    """Return the `ranks` of `Medians`."""
    ranks = np.empty(y.T.shape, np.int32)
    for values, line in zip(y.T, ranks, strict=True):
        rank(values, line)
    return frozen(ranks)


def new_medians(ranks: Ints) -> Medians:
    """Return one thread's finder."""
    n = ranks.shape[1]
    floats = (np.zeros(shape) for shape in (ranks.shape, 2 * n + 2, n, (2, n), 1))
    return Medians(ranks, np.empty(ranks.shape, np.int32), *floats)
