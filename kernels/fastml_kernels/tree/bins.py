"""The exact best cut of many rows, with few of them sorted.

Keys are tallied in coarse bins, and the cuts between bins are tried. A bin's sums bound the gain of
any cut inside it, and only the bins whose bound reaches the best gain are sorted.

Scores are convex and grow in proportion, so no cut in a bin beats separating all its rows:

    gain ≤ score(bins before) + perfect(bin) + score(bins after) − score(node)

For SQUARES there is a closer bound. √gain is the length of the targets' projection on the cut's
indicator. Split the targets into their bins' means and the rest. The means gain most at one of the
bin's ends. By Cauchy and Schwarz, the rest gains at most

    within = V·B·W / ((P + B)·(N + B) + 3·P·N)

where V is the bin's sum of squares about its mean, and P, B, N and W are the weights before, in,
after the bin and in all. So √gain ≤ √(the greater gain at the ends) + √within.
"""

import math

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import add_at, bits, convert, fma, load, store, where, zeros
from fastml_kernels.tree.criteria import (
    COUNT,
    FIRST_SLOT,
    NARROW,
    PERFECT,
    SQUARES,
    WEIGHT,
    Sums,
    clear,
)
from fastml_kernels.tree.cuts import offer, scan
from fastml_kernels.tree.grower_records import (
    FIRST,
    HIGH,
    LOW,
    SHIFT,
    SIGN,
    TURN,
    Limits,
    Node,
    Room,
)
from fastml_kernels.tree.sorting import LANES, sort

# A lane has up to BINS_PER_ROOT·√rows bins. More cost more to try; fewer leave more to sort.
BINS_PER_ROOT, FEWEST_BINS, MOST_BINS = 2.0, 32, 512


def bin_room(width: int) -> int:
    """Return the length of `Room.bins` for sums of this width."""
    return LANES * max(2 * MOST_BINS * NARROW, FEWEST_BINS * width) + width


@inline
def _within(sums: Sums, inside: Floats, before: float) -> float:
    spread, weight, whole = inside[PERFECT], inside[WEIGHT], sums.total[WEIGHT]
    spread *= weight
    for k in range(FIRST_SLOT, len(inside)):
        spread -= inside[np.uint32(k)] ** 2
    after = max(0, whole - before - weight)
    return max(0, spread) * whole / ((before + weight) * (after + weight) + 3 * before * after)


@inline
def _try_ends(sums: Sums, limits: Limits, node: Node, room: Room, lane: int, first: int) -> None:
    """Offer the cuts between a lane's bins, and write each one's bound and the sums before it."""
    lanes, width = room.lanes, node.width
    left, low, shift = room.bins[-width:], lanes[LOW, lane], lanes[SHIFT, lane]
    clear(left, width)
    earlier = 0.0
    for b in range((lanes[HIGH, lane] - low >> shift) + 1):
        inside = room.bins[(first + b) * width : (first + b + 1) * width]
        if not inside[COUNT]:
            continue
        slack = inside[PERFECT]
        if shift and sums.kind == SQUARES:
            slack = _within(sums, inside, left[WEIGHT])
        count = inside[COUNT]
        for k in range(width):
            inside[k], left[k] = left[k], left[k] + inside[k]
        end = low + (b + 1 << shift) - 1
        here, there = offer(sums, limits, node, left, lanes[TURN, lane], lanes[SIGN, lane], end)
        if shift and count > 1:
            bound = earlier + slack + there - node.base
            if sums.kind == SQUARES:
                ends = max(earlier, here)
                bound = ends + slack + 2 * math.sqrt(ends * slack)
            room.bounds[first + b], room.cursors[first + b] = bound, int(count)
        earlier = here


@inline
def _tally_lowest(sums: Sums, room: Room, n: int) -> None:
    """Fill each lane's first bin, in registers: adding to two bins, each row waits for the last."""
    heads, bins, low = sums.heads, room.bins, load(room.lanes, (LOW, 0), LANES)
    weight = count = amount = zeros(bins, LANES)
    for i in range(n):
        is_lowest = convert(low + 1 - load(room.keys, (i, 0), LANES), bins)
        weight, count = fma(is_lowest, heads[i, WEIGHT], weight), count + is_lowest
        amount = fma(is_lowest, heads[i, FIRST_SLOT], amount)
    store(room.bounds, 0, weight)
    store(room.bounds, LANES, count)
    store(room.bounds, 2 * LANES, amount)
    for lane in range(LANES):
        first, sides = bins[room.lanes[FIRST, lane] * NARROW :], room.bounds[lane:]
        first[WEIGHT], first[COUNT], first[FIRST_SLOT] = sides[0], sides[LANES], sides[2 * LANES]


@inline
def search_many(sums: Sums, limits: Limits, node: Node, room: Room, n: int) -> None:
    """Find the best cut of many rows' keys, in every lane."""
    keys, lanes, bins, cursors, width = room.keys, room.lanes, room.bins, room.cursors, node.width
    most = min(int(BINS_PER_ROOT * math.sqrt(n)) + 2, MOST_BINS, (len(bins) // width - 1) // LANES)
    n_bins = n_lanes = 0
    for lane in range(LANES):
        span, shift = lanes[HIGH, lane] - lanes[LOW, lane], 0
        while span >> shift >= most:
            shift += 1
        lanes[SHIFT, lane], lanes[FIRST, lane] = shift, n_bins
        n_bins, n_lanes = n_bins + (span >> shift) + 1, lane + 1 if span else n_lanes
    clear(bins, n_bins * width)
    clear(cursors, n_bins)

    low, shifts = load(lanes, (LOW, 0), LANES), load(lanes, (SHIFT, 0), LANES)
    firsts, is_used = load(lanes, (FIRST, 0), LANES), low < load(lanes, (HIGH, 0), LANES)
    has_two_keys = width == NARROW and not bits(load(lanes, (HIGH, 0), LANES) - low > 1)
    if has_two_keys:
        _tally_lowest(sums, room, n)
    for i in range(0 if has_two_keys else n):
        at = where(is_used, load(keys, (i, 0), LANES) - low >> shifts, 0) + firsts
        add_at(bins, at * width, load(sums.heads, (i, 0), NARROW), n_lanes)
        for o in range(sums.slots.shape[1] if width > NARROW else 0):
            add_at(bins, at * width + sums.slots[i, o], load(sums.amounts, (i, o), 1), n_lanes)
    for lane in range(n_lanes):
        if lanes[LOW, lane] < lanes[HIGH, lane]:
            _try_ends(sums, limits, node, room, lane, lanes[FIRST, lane])

    for lane in range(n_lanes):
        first, start, shift = lanes[FIRST, lane], lanes[LOW, lane], lanes[SHIFT, lane]
        last, count = first + (lanes[HIGH, lane] - start >> shift), 0
        for b in range(first, last + 1):  # counts become places in the list, or −1
            is_live = cursors[b] > 0 and room.bounds[b] >= node.gain - 2 * node.tolerance
            cursors[b], count = count if is_live else -1, count + cursors[b] * is_live
        if not count:
            continue
        own = cursors[first:]
        for i in range(n):
            key = keys[i, lane]
            which = np.uint32(key - start >> shift)
            if own[which] >= 0:
                room.entries[own[which]] = (np.int64(key) << 32) + i
                own[which] += 1
        count = 0
        for b in range(first, last + 1):
            if cursors[b] >= 0:
                entries, count = room.entries[count : cursors[b]], cursors[b]
                if room.bounds[b] >= node.gain - 2 * node.tolerance:
                    sort(entries, room.spare)
                    left = bins[b * width : (b + 1) * width]
                    scan(sums, limits, node, entries, left, lanes[TURN, lane], lanes[SIGN, lane])
