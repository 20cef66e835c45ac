"""DIANA: splitting every cluster in two, until single rows are left.

The row that is furthest from the others, on average, starts a splinter group. Then the row that is
most nearer to that group than to the rest, on average, joins it, for as long as any is nearer. The
split's height is the cluster's diameter. Ties go to the lowest row.

A step reads one row's distances to its cluster. The parts inherit their sums of distances, and each
row's furthest distance stays an upper bound, so peeling off a few rows costs only a few steps.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.condensed import AHEAD, Triangle, triangle
from fastml_kernels.cluster.hierarchy.dendrogram import Merges, linkage_matrix, room_for_merges
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.simd import prefetch
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

ADVICE = "AgglomerativeClustering with the linkage 'single' or 'ward' needs no such matrix."
# Inherited sums are differences. They are taken afresh when the diameter has shrunk this much.
SHRINKAGE = 2.0**-10
# Multiply-adds that take as long as one distance in a step.
STEP_WORK = 16


class _Rows(NamedTuple):
    """Each cluster is a run of `order`. The other arrays are by row."""

    order: Ints
    starts: Ints  # of the row's cluster
    sums: Floats  # of the distances to the row's cluster
    scales: Floats  # the row's furthest distance when its sum was last taken afresh
    furthest: Floats  # exact while the partner is in the same cluster
    partners: Ints
    pulls: Floats  # the sum of the distances to the splinter group
    has_left: Ints
    line: Floats
    spare: Ints


@subroutine
def _read(matrix: Triangle, row: int, members: Ints, line: Floats) -> None:
    for k in range(len(members)):
        ahead = members[min(k + AHEAD, len(members) - 1)]
        prefetch(matrix.values, matrix.starts[max(row, ahead)] + min(row, ahead))
        other = members[k]
        distance = matrix.values[matrix.starts[max(row, other)] + min(row, other)]
        line[k] = distance if other != row else 0.0


@inline
def _in_doubt(rows: _Rows, members: Ints) -> tuple[int, float]:
    """Return a row whose distances must be read before the split, or −1, and the diameter."""
    widest = stalest = members[0]
    for row in members:
        if rows.furthest[row] > rows.furthest[widest]:
            widest = row
        if rows.scales[row] > rows.scales[stalest]:
            stalest = row
    diameter, partner = rows.furthest[widest], rows.partners[widest]
    if partner < 0 or rows.starts[partner] != rows.starts[widest]:
        return widest, diameter
    return stalest if diameter < SHRINKAGE * rows.scales[stalest] else -1, diameter


@inline
def _survey(rows: _Rows, row: int, members: Ints) -> None:
    total, best = 0.0, 0
    for k in range(len(members)):
        total += rows.line[k]
        if rows.line[k] > rows.line[best] or members[best] == row:
            best = k
    rows.sums[row], rows.partners[row] = total, members[best]
    rows.furthest[row] = rows.scales[row] = rows.line[best]


@inline
def _next_to_leave(rows: _Rows, members: Ints, n_left: int) -> int:
    """Return the row that joins the splinter group next, or −1."""
    n_others = len(members) - n_left - 1
    chosen, best = -1, 0.0 if n_left else -np.inf
    for row in members[: len(members) * (n_others > 0)]:
        # The difference of the two means, times both counts.
        gain = (rows.sums[row] - rows.pulls[row]) * max(n_left, 1) - rows.pulls[row] * n_others
        if gain > best and not rows.has_left[row]:
            chosen, best = row, gain
    return chosen


@inline
def _separate(rows: _Rows, members: Ints, start: int, n_left: int) -> None:
    """Move the splinter group to the front, keeping the order within both parts."""
    gone, stayed = 0, n_left
    for row in members:
        if rows.has_left[row]:
            rows.spare[gone], rows.sums[row], gone = row, rows.pulls[row], gone + 1
        else:
            rows.spare[stayed], rows.starts[row], stayed = row, start + n_left, stayed + 1
            rows.sums[row] -= rows.pulls[row]
        rows.pulls[row], rows.has_left[row] = 0, False
    for k in range(len(members)):
        members[k] = rows.spare[k]


@kernel
def _divide(
    matrix: Triangle, rows: _Rows, stops: Ints, splits: Merges, place: tuple[int, int, int]
) -> tuple[int, int, int]:
    """Take some steps. `place` is the splits made, the cluster's start and the splinter's size."""
    (made, start, n_left), work = place, 0
    while made < len(splits.heights) and work < WORK_PER_CALL:
        members = rows.order[start : stops[start]]
        work += STEP_WORK * len(members)
        if len(members) == 1:
            start += 1
            continue
        if n_left == 0:
            row, splits.heights[made] = _in_doubt(rows, members)
            if row >= 0:
                _read(matrix, row, members, rows.line)
                _survey(rows, row, members)
                continue
        row = _next_to_leave(rows, members, n_left)
        if row >= 0:
            _read(matrix, row, members, rows.line)
            for k in range(len(members)):
                rows.pulls[members[k]] += rows.line[k]
            rows.has_left[row], n_left = True, n_left + 1
        else:
            _separate(rows, members, start, n_left)
            splits.pairs[made, 0], splits.pairs[made, 1] = members[0], members[n_left]
            stops[start + n_left], stops[start] = stops[start], start + n_left
            made, n_left = made + 1, 0
    return made, start, n_left


def divide(space: Space, verbose: int = 0) -> Floats:
    """Return the linkage matrix, in which each split is a merge."""
    n, matrix = space.n_rows, triangle(space, ADVICE, verbose)
    sums, scales, pulls, line = np.zeros((4, n))
    starts, spare = np.zeros((2, n), np.int64)
    unknown = np.full(n, np.inf), np.full(n, -1)
    rows = _Rows(
        np.arange(n), starts, sums, scales, *unknown, pulls, np.zeros(n, bool), line, spare
    )
    splits, stops, place = room_for_merges(n), np.full(n, n), (0, 0, 0)
    with progress("splits", n - 1, verbose, "split") as advance:
        while (made := place[0]) < n - 1:
            check_interrupt()
            place = _divide(matrix, rows, stops, splits, place)
            advance(place[0] - made)
    return linkage_matrix(Merges(splits.pairs[::-1], splits.heights[::-1]).by_height(), n)
