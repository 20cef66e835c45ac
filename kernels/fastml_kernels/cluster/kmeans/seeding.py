"""Greedy k-means++: draw a few rows with probability ∝ w·D², and keep the one that helps most.

D² is a row's total to its nearest centre so far. Taken literally, each centre costs a pass over
the data. Here one pass serves several: it measures a *pool* of rows drawn in advance, and lists
the rows that each could improve. A row drawn under an older D² is used with probability
new D² / old D², which makes it an exact draw under the new one.

The lists hold lower bounds of totals. They bound each trial's gain, and only trials that could
be the best are measured exactly.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import (
    ROUNDING,
    Centres,
    all_rows,
    centres_for,
    finite_inertia,
    sweep_work,
)
from fastml_kernels.data.rows import Block, RowSource, all_weights
from fastml_kernels.distance.collectors import Lists
from fastml_kernels.runtime.arrays import Floats, Ints, dense, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent

# With t centres, a row improves about 1/t of the data. So a pool of this many rows for each
# centre lists about that many entries for each row of data. Larger pools take fewer passes.
POOL_PER_CENTRE = 5
LARGEST_POOL, POOL_VALUES = 256, 2**22
POOL_MULTIPLE = 8  # whole tiles on every target
# Gains this close differ only by the order of their sums. Two near rows often gain just the same.
EQUAL_GAINS = 1e-14


class Seeds(NamedTuple):
    """The chosen rows, their numbers, and the trials from which each after the first was chosen."""

    centres: Floats
    rows: Ints
    trials: list[Ints]


@kernel
def _bound_gains(
    lists: Lists, trials: Ints, nearest: Floats, weights: Floats, gains: Floats
) -> None:
    """Write Σ w·max(0, nearest − listed total) for each trial."""
    for t in range(len(trials)):
        listed = slice(lists.starts[trials[t]], lists.starts[trials[t] + 1])
        rows, totals = lists.rows[listed], lists.values[listed]
        gain = 0.0
        for i in range(len(rows)):
            row = np.uint64(rows[i])
            gain += weights[row] * max(nearest[row] - totals[i], 0.0)
        gains[t] = gain


@kernel
def _lower(rows: Ints, nearest: Floats, weights: Floats, totals: Floats) -> float:
    """Lower the rows' totals to their nearest so far, and return the gain on that."""
    gain = 0.0
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        totals[i] = min(totals[i], nearest[row])
        gain += weights[row] * (nearest[row] - totals[i])
    return gain


def _draw(source: RowSource, count: int, random: np.random.Generator) -> tuple[Ints, Floats] | None:
    """Return rows drawn with probability ∝ w·D², and their D². None if that is zero for all."""
    work = 40 * source.shape[0]

    def mass(block: Block) -> tuple[int, float]:
        return block.start, np.einsum("i,i->", block.weights, block.state["nearest"])

    starts, masses = map(np.array, zip(*source.map(mass, work), strict=True))
    ends = masses.cumsum()
    if finite_inertia(ends[-1]) == 0:
        return None
    targets = random.random(count) * ends[-1]
    owners = np.minimum(np.searchsorted(ends, targets, "right"), np.flatnonzero(masses)[-1])
    targets -= np.append(0, ends)[owners]

    def find(block: Block) -> tuple[Ints, Ints, Floats]:
        draws, nearest = np.flatnonzero(starts[owners] == block.start), block.state["nearest"]
        running = (block.weights * nearest).cumsum()
        last = np.searchsorted(running, running[-1])
        rows = np.minimum(np.searchsorted(running, targets[draws], "right"), last)
        return draws, block.start + rows, nearest[rows]

    draws, rows, nearest = map(np.concatenate, zip(*source.map(find, work), strict=True))
    return rows[draws.argsort()], nearest[draws.argsort()]


def _draw_by_weight(source: RowSource, count: int, random: np.random.Generator) -> Ints:
    source.map(lambda block: block.state.update(nearest=np.ones(len(block.weights))), 0)
    drawn = _draw(source, count, random)
    assert drawn is not None
    return drawn[0]


class _Pool:
    """Rows drawn in advance. Each block lists, in its state, the rows that they could improve."""

    def __init__(self, source: RowSource, rows: Ints, nearest: Floats, random: np.random.Generator):
        self.source, self.rows = source, rows
        self._X = source.take(rows)
        self._centres = centres_for(source, dense(self._X))
        self._nearest = nearest
        self._usable_above = random.random(len(rows)) * nearest
        self._next = 0

        def list_rows(block: Block) -> int:
            block.state.pop("lists", None)
            block.state["lists"] = self._centres.nearer_than(block.X, block.state["nearest"])
            return len(block.state["lists"].rows)

        self._list_length = sum(source.map(list_rows, sweep_work(source, len(rows)))) / len(rows)

    def trials(self, count: int) -> Ints | None:
        """Return the next members that are still fair draws, or None if too few are left."""
        fair = np.flatnonzero(self._nearest > self._usable_above)
        trials = fair[fair >= self._next][:count]
        if len(trials) < count:
            return None
        self._next = trials[-1] + 1
        return trials

    def _bounds(self, trials: Ints, block: Block) -> Floats:
        gains = np.empty(len(trials))
        _bound_gains(block.state["lists"], trials, block.state["nearest"], block.weights, gains)
        return gains

    def _gain(self, member: int, block: Block) -> float:
        """Return the member's exact gain, and leave the rows' new D² in the block."""
        lists, nearest = block.state["lists"], block.state["nearest"]
        rows = lists.rows[lists.starts[member] : lists.starts[member + 1]]
        new = self._centres.own_totals(block.X, rows, np.full(len(rows), member, np.int32))
        block.state.setdefault("improved", {})[member] = rows, new
        return _lower(frozen(rows, np.int64), nearest, block.weights, new)

    def choose(self, trials: Ints) -> int:
        """Make the best trial a centre, the first of equals, and return its row."""
        work = 20 * self._list_length
        bounds = self.source.total(functools.partial(self._bounds, trials), work * len(trials))
        gains = np.full(len(trials), -1.0)
        for t in np.argsort(-bounds):
            if bounds[t] >= gains.max() * (1 - ROUNDING):
                gain = functools.partial(self._gain, trials[t])
                gains[t] = self.source.total(gain, work * (4 + self._centres.array.shape[1] / 4))
        best = trials[np.argmax(gains >= gains.max() * (1 - EQUAL_GAINS))]

        def improve(block: Block) -> None:
            rows, totals = block.state.pop("improved")[best]
            block.state["nearest"][rows] = totals

        self.source.map(improve, work)
        members = np.arange(len(self.rows))
        to_best = self._centres.own_totals(self._X, members, np.full(len(members), best))
        self._nearest = np.minimum(self._nearest, to_best)
        return int(self.rows[best])


def _start_from(first: Centres, block: Block) -> None:
    rows = all_rows(block)
    block.state["nearest"] = first.own_totals(block.X, rows, np.zeros(len(rows), np.int32))


def plus_plus(
    source: RowSource,
    k: int,
    random: np.random.Generator,
    n_trials: int | None = None,
    advance: Advance = silent,
) -> Seeds:
    """Return k rows that are spread out. Rows repeat only if fewer than k are distinct."""
    source = source.for_seeding(k, random)
    n_trials = n_trials or 2 + int(np.log(k))
    chosen = _draw_by_weight(source, 1, random).tolist()
    first = centres_for(source, dense(source.take(np.array(chosen))))
    source.map(functools.partial(_start_from, first), sweep_work(source, 0))
    advance(1)
    tried = []
    while len(chosen) < k:
        needed = 1.3 * n_trials * (k - len(chosen))
        size = min(
            POOL_PER_CENTRE * len(chosen), needed, LARGEST_POOL, POOL_VALUES / source.shape[1]
        )
        drawn = _draw(source, max(n_trials, int(size) // POOL_MULTIPLE * POOL_MULTIPLE), random)
        if drawn is None:
            chosen += _draw_by_weight(source, k - len(chosen), random).tolist()
            break
        pool = _Pool(source, *drawn, random)
        while len(chosen) < k and (trials := pool.trials(n_trials)) is not None:
            chosen.append(pool.choose(trials))
            tried.append(pool.rows[trials])
            advance(1)
    source.map(lambda block: block.state.clear(), 0)
    return Seeds(dense(source.take(np.array(chosen))).copy(), np.array(chosen), tried)


def random_rows(source: RowSource, k: int, random: np.random.Generator) -> Floats:
    """Return k different rows, drawn in proportion to their weights."""
    source = source.for_seeding(k, random)
    keys = all_weights(source) / random.exponential(size=source.shape[0])
    return dense(source.take(np.sort(np.argpartition(-keys, k - 1)[:k])))
