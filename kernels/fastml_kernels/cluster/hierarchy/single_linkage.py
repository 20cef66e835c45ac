"""Single linkage, which is a minimum spanning tree, by Prim's method.

The rows outside the tree keep their distance to it, and the nearest joins next: the lowest of
equals. It is merged with the row that joined before it, which is in the right cluster by then.
A KD-tree spares the leaves whose rows the newcomer cannot bring any nearer.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.dendrogram import Merges, room_for_merges
from fastml_kernels.distance.collectors import NO_ROW
from fastml_kernels.distance.kd_tree import (
    FAN,
    LEAF,
    Tree,
    box_totals,
    build,
    leaf_totals,
    lifetime,
    places_of,
    widest_columns,
)
from fastml_kernels.distance.metrics import to_distances
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.simd import (
    bits,
    count_bits,
    full_like,
    lane_max,
    lane_min,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt


class _Outside(NamedTuple):
    """The rows outside the spanning tree, by the leaves of a KD-tree."""

    totals: Floats  # (n_leaves, LEAF): to the spanning tree; NaN for a place without such a row
    greatest: Floats  # for each leaf
    least: Floats
    nearest: Floats  # the row that has the least, as a float so that masks of totals can choose it
    places: Ints
    newest: Floats  # the row that joined last


@subroutine
def _sum_up(tree: Tree, outside: _Outside, leaf: int) -> None:
    totals = load(outside.totals, (leaf, 0), LEAF)
    outside.greatest[leaf] = lane_max(maximum(totals, -np.inf))
    outside.least[leaf] = least = lane_min(minimum(totals, np.inf))
    ties, row = bits(totals == least), NO_ROW
    while ties:
        row, ties = min(row, tree.rows[leaf, lowest_bit(ties)]), ties & (ties - 1)
    outside.nearest[leaf] = row


@inline
def _nearest(outside: _Outside) -> tuple[float, int]:
    least = load(outside.least, 0, FAN)
    for first in range(FAN, len(outside.least), FAN):
        least = minimum(load(outside.least, first, FAN), least)
    total, rows = lane_min(least), full_like(least, np.inf)
    for first in range(0, len(outside.least), FAN):
        ties = load(outside.least, first, FAN) == total
        if bits(ties):
            rows = minimum(where(ties, load(outside.nearest, first, FAN), np.inf), rows)
    return total, int(lane_min(rows))


@kernel
def _grow(metric: Any, tree: Tree, outside: _Outside, joined: Ints, heights: Floats, m: int) -> int:
    """Let some more rows join, and return how many have."""
    n_leaves, newest, work = len(tree.leaves), outside.newest, 0
    if m == 0:
        for leaf in range(n_leaves):
            _sum_up(tree, outside, leaf)
    while m < len(joined) and work < WORK_PER_CALL:
        for first in range(0, n_leaves, FAN):
            bounds = box_totals(metric, tree, tree.level_starts[-1] + first // FAN, newest)
            waiting = bits(bounds < load(outside.greatest, first, FAN))
            work += (FAN + LEAF * count_bits(waiting)) * (4 + len(newest))
            while waiting:
                leaf, waiting = first + lowest_bit(waiting), waiting & (waiting - 1)
                new = leaf_totals(metric, tree, leaf, newest)
                old = load(outside.totals, (leaf, 0), LEAF)
                if bits(new < old):
                    store(outside.totals, (leaf, 0), minimum(new, old))
                    _sum_up(tree, outside, leaf)
        heights[m], joined[m] = _nearest(outside)
        leaf, lane = divmod(outside.places[joined[m]], LEAF)
        for j in range(len(newest)):
            newest[j] = tree.leaves[leaf, j, lane]
        outside.totals[leaf, lane], m = np.nan, m + 1
        _sum_up(tree, outside, leaf)
    return m


def _by_kernel(space: Space, merges: Merges, advance: Advance) -> None:
    assert space.metric
    X, made = space.rows(), 0
    rows, totals, newest = np.arange(1, len(X)), np.full(len(X) - 1, np.inf), X[0].astype(float)
    while n := len(rows):
        tree = build(X[rows], space.threads(100 * n), widest_columns(X))
        greatest, least, nearest = np.full(
            (3, round_up(len(tree.leaves), FAN)), [[-np.inf], [np.inf], [np.inf]]
        )
        by_place, places = np.full(tree.rows.size, np.nan), places_of(tree, n)
        by_place[places] = totals
        outside = _Outside(by_place.reshape(-1, LEAF), greatest, least, nearest, places, newest)
        joined, done = np.empty(lifetime(n), np.int64), 0
        while (before := done) < len(joined):
            check_interrupt()
            done = _grow(space.metric, tree, outside, joined, merges.heights[made:], done)
            advance(done - before)
        merges.pairs[made : made + done, 1], made = rows[joined], made + done
        rows, totals = np.delete(rows, joined), np.delete(by_place[places], joined)
        del tree
    merges.pairs[:, 0] = np.r_[0, merges.pairs[:-1, 1]]
    to_distances(space.metric, merges.heights)


def _by_measuring(space: Space, merges: Merges, advance: Advance) -> None:
    newest, outside = 0, np.arange(1, space.n_rows)
    distances = np.full(len(outside), np.inf)
    for m in range(space.n_rows - 1):
        distances = np.minimum(distances, space.between(np.array([newest]), outside)[0])
        place = distances.argmin()
        merges.pairs[m], merges.heights[m] = (newest, outside[place]), distances[place]
        newest, outside = outside[place], np.delete(outside, place)
        distances = np.delete(distances, place)
        advance(1)


def spanning_merges(space: Space, verbose: int = 0) -> Merges:
    """Return the merges of single linkage, lowest first."""
    merges = room_for_merges(space.n_rows)
    with progress("merges", space.n_rows - 1, verbose, "merge") as advance:
        (_by_kernel if space.metric else _by_measuring)(space, merges, advance)
    return merges.by_height()
