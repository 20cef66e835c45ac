"""How far each row is from its own cluster and from the others, with no matrix of distances.

The rows are sorted by cluster and meet the others in that order, a block at a time. So a row only
carries its sum over one unfinished cluster.

A kernel's distances are symmetric, and block (I, J) serves the rows of both I and J. The blocks of
one I + J share no rows, so threads take them together, and each row still meets all in order.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.dot_products import FEWEST_COLUMNS, fill_by_products
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    full_like,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_masked,
    maximum,
    minimum,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans

# The side of a block. It is no power of two, so that a column spreads over the cache.
SIDE = 736


class Separation(NamedTuple):
    """Four distances for each row."""

    own_mean: Floats  # to the other rows of its cluster; zero if there are none
    own_furthest: Floats
    other_mean: Floats  # to the rows of the other cluster where this is least
    other_nearest: Floats


class _Tally(NamedTuple):
    """Rows by their places in the sorted order. Cluster c is `runs[c]:runs[c + 1]`."""

    codes: Ints
    runs: Ints
    carried: Floats
    found: Separation


@inline
def _take(tally: _Tally, i: int, c: int, last: int, part: tuple[float, float, float]) -> None:
    """Take in the sum, least and greatest of row i's distances to cluster c, up to row `last`."""
    (total, low, high), found = part, tally.found
    is_own, size = c == tally.codes[i], tally.runs[c + 1] - tally.runs[c]
    total += tally.carried[i]
    if is_own:
        found.own_furthest[i] = max(found.own_furthest[i], high)
    else:
        found.other_nearest[i] = min(found.other_nearest[i], low)
    if tally.runs[c + 1] > last:
        tally.carried[i] = total
        return
    tally.carried[i] = 0
    if is_own:
        found.own_mean[i] = total / max(size - 1, 1)
    else:
        found.other_mean[i] = min(found.other_mean[i], total / size)


@kernel
def _across(block: Floats, top: int, left: int, tally: _Tally) -> None:
    """Tally each row of a block whose first distance is between the rows `top` and `left`."""
    width, last, runs = lanes(block), left + block.shape[1], tally.runs
    for i in range(len(block)):
        for c in range(tally.codes[left], tally.codes[last - 1] + 1):
            part = block[i][max(runs[c] - left, 0) : runs[c + 1] - left]
            whole = len(part) - len(part) % width
            total = high = load_masked(part, whole, width, len(part) - whole)
            low = where(lane_numbers(total) < len(part) - whole, total, np.inf)
            for j in range(0, whole, width):
                more = load(part, j, width)
                total, low, high = total + more, minimum(more, low), maximum(more, high)
            _take(tally, top + i, c, last, (lane_sum(total), lane_min(low), lane_max(high)))


@kernel
def _down(block: Floats, top: int, left: int, tally: _Tally, sums: Floats) -> None:
    """Like `_across`, for each column. `sums` is scratch: three lines of whole strips."""
    width, last, runs, n = strip_lanes(block), top + len(block), tally.runs, block.shape[1]
    for c in range(tally.codes[top], tally.codes[last - 1] + 1):
        part = block[max(runs[c] - top, 0) : runs[c + 1] - top]
        for j in range(0, n, width):
            total = high = zeros(block, width)
            low = full_like(total, np.inf)
            for i in range(len(part)):
                is_whole = j + width <= n
                more = (
                    load(part, (i, j), width)
                    if is_whole
                    else load_masked(part, (i, j), width, n - j)
                )
                total, low, high = total + more, minimum(more, low), maximum(more, high)
            store(sums, (0, j), total)
            store(sums, (1, j), low)
            store(sums, (2, j), high)
        for j in range(n):
            _take(tally, left + j, c, last, (sums[0, j], sums[1, j], sums[2, j]))


def _by_halves(space: Space, order: Ints, tally: _Tally) -> None:
    cuts, scratch, X = spans(len(order), SIDE), Scratch(), space.X
    is_plain = isinstance(space.metric, Euclidean) and space.metric.power == 2
    has_products = is_plain and X.shape[1] >= FEWEST_COLUMNS

    def meet(pair: tuple[slice, slice]) -> None:
        (rows, others), corner = (order[cut] for cut in pair), (pair[0].start, pair[1].start)
        block = scratch("distances", len(rows), len(others))
        if has_products:
            fill_by_products(X.take(rows, axis=0), X.take(others, axis=0), block)
        else:
            space.write(rows, others, block)
        _across(block, *corner, tally)
        if pair[0] != pair[1]:
            _down(block, *corner, tally, scratch("sums", 3, SIDE))

    for wave in range(2 * len(cuts) - 1):
        firsts = range(max(0, wave - len(cuts) + 1), wave // 2 + 1)
        pairs = [(cuts[first], cuts[wave - first]) for first in firsts]
        parallel_map(meet, pairs, space.threads(len(order) ** 2))


def separation(space: Space, codes: Ints) -> Separation:
    """Return the distances of rows whose clusters are numbered from zero, with none empty."""
    n, order = space.n_rows, np.argsort(codes, kind="stable")
    found = Separation(np.zeros(n), np.zeros(n), np.full(n, np.inf), np.full(n, np.inf))
    runs = np.r_[0, np.bincount(codes).cumsum()]
    tally = _Tally(codes[order].astype(np.int64), runs, np.zeros(n), found)

    def meet_all(places: Ints) -> None:
        _across(space.between(order[places], order), int(places[0]), 0, tally)

    if space.metric:
        _by_halves(space, order, tally)
    else:
        parallel_map(meet_all, space.strips(np.arange(n)), space.threads(n * n))
    for distances in found:
        distances[order] = distances.copy()
    return found
