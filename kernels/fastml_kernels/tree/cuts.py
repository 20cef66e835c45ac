"""Trying every cut of rows that are sorted by key."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    fma,
    full_like,
    lane_min,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    take,
    where,
    zeros,
)
from fastml_kernels.tree.criteria import (
    FIRST_SLOT,
    LEAST_SHARE,
    NARROW,
    SQUARES,
    WEIGHT,
    Sums,
    add,
    clear,
    is_allowed,
    scores,
)
from fastml_kernels.tree.grower_records import (
    BALANCING_DEPTH,
    EQUAL_BALANCE,
    HIGH,
    LOW,
    SIGN,
    TURN,
    Limits,
    Node,
    Room,
    adopt,
    beats,
)
from fastml_kernels.tree.sorting import LANES, NETWORK_BITS, NETWORK_ROWS, PLACE, sort_lanes


@inline
def offer(
    sums: Sums, limits: Limits, node: Node, left: Floats, turn: int, sign: int, low: int
) -> tuple[float, float]:
    """Keep the cut with these left sums if it is the best so far. Return its `scores`."""
    first, second = scores(sums, left)
    gain = first + second - node.base
    if beats(node, gain, left[WEIGHT], turn, low) and is_allowed(sums, limits, node, left, sign):
        adopt(node, gain, left[WEIGHT], turn, low)
    return first, second


@subroutine
def scan(
    sums: Sums, limits: Limits, node: Node, entries: Ints, left: Floats, turn: int, sign: int
) -> None:
    """Move sorted entries to the left one by one, and offer a cut after each key."""
    for i in range(len(entries)):
        add(sums, len(left), entries[i] & PLACE, left, 0)
        if i + 1 == len(entries) or entries[i + 1] >> 32 != entries[i] >> 32:
            offer(sums, limits, node, left, turn, sign, entries[i] >> 32)


@inline
def _scan_lanes(sums: Sums, limits: Limits, node: Node, room: Room, n: int) -> None:
    """Do what `scan` does, in all the lanes at once, for SQUARES in a narrow node."""
    keys, heads = room.keys, sums.heads.reshape(-1)
    whole, mean = sums.total[WEIGHT], sums.means[FIRST_SLOT]
    least = max(limits.min_weight_leaf * (1 - 2.0**-53), LEAST_SHARE * whole)
    weight = amount = balances = zeros(heads, LANES)
    best = lows = full_like(weight, -np.inf)
    most_balance = full_like(weight, np.inf if node.depth >= BALANCING_DEPTH else 0.0)
    tolerance = full_like(weight, node.tolerance)
    following = convert(load(keys, (0, 0), LANES) >> NETWORK_BITS, heads)
    fewest = int(limits.min_rows_leaf)
    for i in range(1, n + 1 - fewest):
        key, following = following, convert(load(keys, (i, 0), LANES) >> NETWORK_BITS, heads)
        at = (load(keys, (i - 1, 0), LANES) & (NETWORK_ROWS - 1)) * NARROW
        weight, amount = weight + take(heads, at), amount + take(heads[FIRST_SLOT:], at)
        if i >= fewest:
            excess, rest = fma(weight, -mean, amount), whole - weight
            gain = excess * excess * whole / (weight * rest)
            lighter = minimum(weight, rest)
            balance = minimum(lighter, most_balance)
            lead = where(
                balance * (1 / EQUAL_BALANCE) > balances, gain + tolerance, gain - tolerance
            )
            # One test of the least margin is quicker than three masks.
            is_better = minimum(minimum(lighter - least, following - key), lead - best) > 0
            best, lows = where(is_better, maximum(gain, best), best), where(is_better, key, lows)
            balances = where(is_better, balance, balances)
    gain = -lane_min(-best)
    balances = where(best >= gain - node.tolerance, balances, full_like(weight, -1.0))
    greatest = -lane_min(-balances)
    lane = lowest_bit(bits(balances * EQUAL_BALANCE >= greatest))
    store(room.bins, 0, lows)
    if gain > -np.inf:
        turn, low = room.lanes[TURN, lane], room.lanes[LOW, lane] + int(room.bins[lane])
        if beats(node, gain, greatest, turn, low):  # either side's weight gives the balance
            adopt(node, gain, greatest, turn, low)


@inline
def search_few(sums: Sums, limits: Limits, node: Node, room: Room, n: int) -> None:
    """Find the best cut of a few rows' keys, in every lane. The keys are lost."""
    keys, lanes = room.keys, room.lanes
    low = load(lanes, (LOW, 0), LANES)
    is_used = low < load(lanes, (HIGH, 0), LANES)
    for i in range(n):
        key = where(is_used, load(keys, (i, 0), LANES) - low, 0)
        store(keys, (i, 0), (key << NETWORK_BITS) + i)
    sort_lanes(keys, n, room.network)
    if node.width == NARROW and sums.kind == SQUARES and not limits.is_constrained:
        _scan_lanes(sums, limits, node, room, n)
        return
    entries, left = room.entries[:n], room.bins[: node.width]
    for lane in range(LANES):
        if lanes[LOW, lane] < lanes[HIGH, lane]:
            for i in range(n):
                key_and_place = keys[i, lane]
                entries[i] = (key_and_place >> NETWORK_BITS) + lanes[LOW, lane] << 32
                entries[i] += key_and_place & (NETWORK_ROWS - 1)
            clear(left, len(left))
            scan(sums, limits, node, entries, left, lanes[TURN, lane], lanes[SIGN, lane])
