"""Criteria that depend only on sums over the rows of each side.

A set of rows has the sums (weight, count, perfect, slot, slot, ...). A *slot* is a class's weight,
or an output's Σ w·(y − the node's mean). Each criterion gives a set a convex `score`:

    SQUARES   Σ slot²/weight                      Gini, squared error
    ENTROPY   Σ slot·ln(slot/weight)
    ERROR     the largest slot of each output
    POISSON   Σ total·ln(total/expected)          total = slot + expected, expected = weight·mean

A cut's gain is score(left) + score(right) − score(node). `perfect` is the sum of each row's own
score, so perfect − score is weight × impurity.

Only the classes that a node holds get slots. One output, or Gini of two classes, needs just one,
and then a row's sums fill one vector: the node is *narrow*.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import load, store
from fastml_kernels.tree.grower_records import Limits, Node

SQUARES, ENTROPY, ERROR, POISSON, MEDIANS = range(5)
WEIGHT, COUNT, PERFECT, FIRST_SLOT, NARROW = 0, 1, 2, 3, 4
# A side with less than this share of the weight is lost in the rounding of the other.
LEAST_SHARE = 2.0**-48
# Rounding of a gain, for each row in it up to a limit, as a share of the sums behind it.
ROUNDING, MOST_ROUNDED = 2.0**-51, 2**14
# A class with less than this share of two is summed, not found by subtraction.
LOPSIDED = 1 / 64
TABULATED = 2**13


class Targets(NamedTuple):
    """What a tree learns. Classes are numbered through all the outputs."""

    y: Floats  # (rows, outputs)
    ends: Ints  # where each output's classes end; empty for regression
    kind: int

    @property
    def n_values(self) -> int:
        """The length of a node's value."""
        return int(self.ends[-1]) if len(self.ends) else self.y.shape[1]


class Sums(NamedTuple):
    """The sums of one node, and of each of its rows by their place in it."""

    kind: int
    heads: Floats  # each row's first four sums
    slots: Ints  # unless narrow: where each of its amounts goes
    amounts: Floats
    total: Floats
    means: Floats  # slot/weight over the node
    centres: Floats  # what was taken from each slot's targets
    ends: Ints  # where each output's slots end
    slot_of: Ints  # for each class
    x_log_x: Floats


@functools.cache
def _x_log_x_table() -> Floats:
    x = np.arange(TABULATED)
    return frozen(x * np.log(np.maximum(1, x)))


def new_sums(targets: Targets, n_rows: int) -> Sums:
    """Return room for the sums of up to `n_rows`."""
    n_outputs, width = targets.y.shape[1], NARROW + targets.n_values
    slots, amounts = (np.empty((n_rows, n_outputs), dtype) for dtype in (np.uint32, float))
    total, means, centres = np.zeros((3, width))
    ends, slot_of = np.zeros(n_outputs, int), np.zeros(width, int)
    kind = SQUARES if targets.kind == MEDIANS else targets.kind
    heads = aligned_empty((n_rows, NARROW), float)
    return Sums(kind, heads, slots, amounts, total, means, centres, ends, slot_of, _x_log_x_table())


@inline
def clear(values: Floats, length: int) -> None:
    """Write zeros to the first values."""
    for k in range(length):
        values[k] = 0


@inline
def add(sums: Sums, width: int, place: int, side: Floats, at: int) -> None:
    """Add one row to the sums that begin at `side[at]`."""
    store(side, at, load(side, at, NARROW) + load(sums.heads, (place, 0), NARROW))
    if width > NARROW:
        for o in range(sums.slots.shape[1]):
            row = np.uint64(place)
            side[np.uint64(at + sums.slots[row, o])] += sums.amounts[row, o]


@inline
def _x_log_x(table: Floats, x: float) -> float:
    if 0 <= x < TABULATED and int(x) == x:
        return table[np.uint32(int(x))]
    return x * math.log(x) if x > 0 else 0.0


@inline
def _deviance(x: float) -> float:
    """Return (1 + x)·ln(1 + x) − x, which cancels near 0."""
    if abs(x) < 2.0**-8:
        return x * x * (1 / 2 - x * (1 / 6 - x * (1 / 12 - x * (1 / 20 - x * (1 / 30 - x / 42)))))
    return (1 + x) * math.log1p(x) - x if x > -1 else 1.0


@subroutine
def _scores(
    kind: int, left: Floats, total: Floats, centres: Floats, ends: Ints, table: Floats
) -> tuple[float, float]:
    here, there = left[WEIGHT], total[WEIGHT] - left[WEIGHT]
    first = second = 0.0
    start = NARROW if len(left) > NARROW else FIRST_SLOT
    if kind == ENTROPY:
        first, second = -len(ends) * _x_log_x(table, here), -len(ends) * _x_log_x(table, there)
        for k in range(start, len(left)):
            first += _x_log_x(table, left[k])
            second += _x_log_x(table, total[k] - left[k])
    elif kind == ERROR:
        for o in range(len(ends)):
            most = rest = 0.0
            for k in range(start, ends[o]):
                most, rest = max(most, left[k]), max(rest, total[k] - left[k])
            first, second, start = first + most, second + rest, ends[o]
    else:
        for k in range(start, len(left)):
            if here * centres[k] > 0:
                first += here * centres[k] * _deviance(left[k] / (here * centres[k]))
            if there * centres[k] > 0:
                second += there * centres[k] * _deviance((total[k] - left[k]) / there / centres[k])
    return first, second


@inline
def scores(sums: Sums, left: Floats) -> tuple[float, float]:
    """Return the scores of these sums and of the rest. For SQUARES, the gain and 0."""
    if sums.kind != SQUARES:
        return _scores(sums.kind, left, sums.total, sums.centres, sums.ends, sums.x_log_x)
    # About the node's mean, the two sides' slots are opposite, and nothing cancels.
    here, whole, square = left[WEIGHT], sums.total[WEIGHT], 0.0
    for k in range(FIRST_SLOT, len(left)):
        square += (left[np.uint32(k)] - here * sums.means[np.uint32(k)]) ** 2
    is_cut = here > 0 and whole - here > LEAST_SHARE * whole
    return square * whole / (here * (whole - here)) if is_cut else 0.0, 0.0


@inline
def is_large_enough(limits: Limits, total: Floats, weight: float, count: float) -> bool:
    """Return whether a left side of this weight and count leaves two sides within the limits."""
    rest = total[WEIGHT] - weight
    return (
        min(count, total[COUNT] - count) >= limits.min_rows_leaf
        and min(weight, rest) >= limits.min_weight_leaf
        and min(weight, rest) > LEAST_SHARE * total[WEIGHT]
    )


@inline
def is_monotonic(node: Node, sign: int, first: float, second: float) -> bool:
    """Return whether the children's values are within the node's bounds, and in order.

    If so, the node keeps the value `between` them.
    """
    is_within = node.lower <= min(first, second) and max(first, second) <= node.upper
    if not (is_within and sign * (second - first) >= 0):
        return False
    node.between = (first + second) / 2
    return True


@inline
def is_allowed(sums: Sums, limits: Limits, node: Node, left: Floats, sign: int) -> bool:
    """Return whether the limits and constraints allow a cut."""
    if not is_large_enough(limits, sums.total, left[WEIGHT], left[COUNT]):
        return False
    first = second = 0.0
    if sums.kind == POISSON or limits.is_constrained:
        for k in range(NARROW if len(left) > NARROW else FIRST_SLOT, len(left)):
            first = sums.centres[k] + left[k] / left[WEIGHT]
            second = (sums.total[k] - left[k]) / (sums.total[WEIGHT] - left[WEIGHT])
            second += sums.centres[k]
            # A mean of zero would make any later count impossible.
            if sums.kind == POISSON and min(first, second) < 2.0**-36 * sums.centres[k]:
                return False
    return not limits.is_constrained or is_monotonic(node, sign, first, second)


@inline
def _tally_classes(sums: Sums, targets: Targets, weights: Floats, rows: Ints, value: Floats) -> int:
    y, heads, total, n_outputs = targets.y, sums.heads, sums.total, len(targets.ends)
    clear(value, len(value))
    # Fetching has a loop of its own: a store to a place that it decides would hold up the next.
    weight = second = 0.0
    for i in range(len(rows)):
        heads[i, WEIGHT], sums.slots[i, 0] = weights[rows[i]], int(y[rows[i], 0])
        weight, second = weight + weights[rows[i]], second + weights[rows[i]] * y[rows[i], 0]
    for o in range(1, n_outputs):
        for i in range(len(rows)):
            sums.slots[i, o] = int(y[rows[i], o])
    if len(value) == 2 and n_outputs == 1 and LOPSIDED * weight < weight - second:
        value[0], value[1] = weight - second, second
    else:
        for o in range(n_outputs):
            for i in range(len(rows)):
                value[sums.slots[i, o]] += heads[i, WEIGHT]
    width, first = NARROW, 0
    for o in range(n_outputs):
        for k in range(first, targets.ends[o]):
            sums.slot_of[k], total[width] = width, value[k]
            value[k], width = value[k] / weight, width + (value[k] > 0)
        sums.ends[o], first = width, targets.ends[o]
    own = 0.0 if sums.kind == ENTROPY else float(n_outputs)
    total[WEIGHT], total[PERFECT], total[FIRST_SLOT] = weight, own * weight, 0
    if width == NARROW + n_outputs:
        return 0
    if sums.kind == SQUARES and width == NARROW + 2:
        # Gini is twice the variance of the second class's indicator: see `doubling`.
        total[PERFECT] = total[FIRST_SLOT] = total[NARROW + 1]
        for i in range(len(rows)):
            amount = heads[i, WEIGHT] * (sums.slot_of[sums.slots[i, 0]] - NARROW)
            heads[i, COUNT], heads[i, PERFECT], heads[i, FIRST_SLOT] = 1, amount, amount
        return NARROW
    for i in range(len(rows)):
        heads[i, COUNT], heads[i, PERFECT], heads[i, FIRST_SLOT] = 1, own * heads[i, WEIGHT], 0
        for o in range(n_outputs):
            sums.slots[i, o], sums.amounts[i, o] = sums.slot_of[sums.slots[i, o]], heads[i, WEIGHT]
    return width


@inline
def _centre_values(sums: Sums, y: Floats, weights: Floats, rows: Ints, value: Floats) -> int:
    heads, total, n_outputs = sums.heads, sums.total, y.shape[1]
    is_pure, perfect = True, 0.0
    total[FIRST_SLOT] = 0
    for o in range(n_outputs):
        origin, weight, offset = y[rows[0], o], 0.0, 0.0
        for i in range(len(rows)):
            w, amount = weights[rows[i]], y[rows[i], o] - origin
            heads[i, WEIGHT], sums.amounts[i, o], is_pure = w, amount, is_pure & (amount == 0)
            weight, offset = weight + w, offset + w * amount
        k, offset, residue = NARROW + o - (n_outputs == 1), offset / weight, 0.0
        value[o] = mean = origin + offset
        for i in range(len(rows)):
            w, r = heads[i, WEIGHT], sums.amounts[i, o] - offset
            own = w * r * r
            if sums.kind == POISSON:
                own = w * mean * _deviance(r / mean) if mean > 0 else 0.0
            heads[i, COUNT], heads[i, PERFECT] = 1, own + heads[i, PERFECT] if o else own
            heads[i, FIRST_SLOT], residue, perfect = w * r, residue + w * r, perfect + own
            if n_outputs > 1:
                heads[i, FIRST_SLOT], sums.slots[i, o], sums.amounts[i, o] = 0, k, w * r
        total[WEIGHT], total[k], sums.centres[k] = weight, residue, mean
    total[PERFECT] = perfect
    return 0 if is_pure else NARROW + (n_outputs > 1) * n_outputs


@inline
def summarise(
    sums: Sums, targets: Targets, weights: Floats, rows: Ints, node: Node, value: Floats
) -> None:
    """Fill the sums for a node's rows, write its value, weight and cost, and forget its cut."""
    is_classes, total = len(targets.ends) > 0, sums.total
    if is_classes:
        width = _tally_classes(sums, targets, weights, rows, value)
    else:
        width = _centre_values(sums, targets.y, weights, rows, value)
    total[COUNT], node.weight, node.width = len(rows), total[WEIGHT], width
    node.gain, node.turn, node.low, node.base, node.cost = -np.inf, -1, 0, 0, total[PERFECT]
    node.balance = 0
    for k in range(FIRST_SLOT, width):
        sums.means[k] = total[k] / total[WEIGHT]
        if sums.kind == SQUARES:
            node.cost -= total[k] * sums.means[k]
    scale = total[PERFECT]
    if width and is_classes and sums.kind != SQUARES:
        node.base = scores(sums, total[:width])[0]
        node.cost -= node.base
        scale = total[WEIGHT] * len(targets.ends)
        if sums.kind == ENTROPY:
            scale *= 1 + abs(math.log(total[WEIGHT]))
    node.cost = max(0, node.cost) * doubling(targets, width) if width else 0
    node.tolerance = scale * ROUNDING * min(len(rows) + 8, MOST_ROUNDED)


@inline
def doubling(targets: Targets, width: int) -> int:
    """Return what a node's gains must be multiplied by: 2 for narrow Gini."""
    return 2 if len(targets.ends) and width == NARROW else 1
