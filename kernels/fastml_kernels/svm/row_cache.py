"""Rows of the Gram matrix that are kept, within a bound on memory."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.svm.gram import Gram, Sink

# Reading a kept value from memory, in multiply-adds of the tiles.
READ_COST = 12


class RowCache(NamedTuple):
    """A hand goes round the slots, and gives away those that the last update did not need."""

    kept: Floats
    slot_of: Ints  # for each row, or −1
    owner: Ints  # for each slot, or −1
    used: Ints  # for each slot: the update that last needed it
    clock: Ints  # the number of updates, and where the hand is


class Changes(NamedTuple):
    """Changed variables, and room to sort them into those whose rows are kept and the rest."""

    which: Ints
    amounts: Floats
    keep: Ints  # whether the row is likely to be needed again
    missing: Ints
    weights: Floats
    slots: Ints


def new_memory(gram: Gram, n_rows: int, most_bytes: float) -> Floats:
    """Return the memory for the caches of one problem. The system lends pages only as they fill."""
    return np.empty(int(min(most_bytes / 8, n_rows**2)) if gram.is_worth_keeping else 0)


def new_cache(memory: Floats, n_rows: int, dtype: Any) -> RowCache:
    """Return an empty cache of a square matrix. Any other cache in this memory is lost."""
    values = memory.view(dtype)
    n_slots = min(n_rows, len(values) // n_rows)
    kept, (owner, used) = values[: n_slots * n_rows], np.full((2, n_slots), -1)
    return RowCache(kept.reshape(-1, n_rows), np.full(n_rows, -1), owner, used, np.zeros(2, int))


def new_changes(size: int) -> Changes:
    """Return room for this many changes."""
    which, keep, missing, slots = np.zeros((4, size), int)
    amounts, weights = np.empty((2, size))
    return Changes(which, amounts, keep, missing, weights, slots)


@kernel
def _look_up(cache: RowCache, changes: Changes, count: int) -> int:
    """List the slots and weights of the kept rows and then the rest. Count the kept."""
    now, hand, n_slots = cache.clock[0] + 1, cache.clock[1], len(cache.owner)
    n_hits = 0
    for place in range(count):
        slot = cache.slot_of[changes.which[place]]
        if slot >= 0:
            changes.slots[n_hits], changes.weights[n_hits] = slot, changes.amounts[place]
            cache.used[slot], n_hits = now, n_hits + 1
    end, turns = n_hits, n_slots
    for place in range(count):
        row, slot = changes.which[place], -1
        if cache.slot_of[row] >= 0:
            continue
        while changes.keep[place] and turns and slot < 0:
            if cache.used[hand] < now - 1:
                if cache.owner[hand] >= 0:
                    cache.slot_of[cache.owner[hand]] = -1
                cache.owner[hand], cache.used[hand] = row, now
                cache.slot_of[row] = slot = hand
            hand, turns = (hand + 1) % n_slots, turns - 1
        changes.missing[end], changes.slots[end] = row, slot
        changes.weights[end], end = changes.amounts[place], end + 1
    cache.clock[0], cache.clock[1] = now, hand
    return n_hits


@inline
def add_changes(square: Any, cache: RowCache, changes: Changes, count: int, sums: Floats) -> float:
    """Add Σ amount·K[which] of the first `count` changes to the sums, and return the cost."""
    n_hits = _look_up(cache, changes, count)
    cost = 1.0 * READ_COST * n_hits
    if n_hits:
        square.add_kept(Sink(changes.weights[:n_hits], sums, changes.slots[:n_hits], cache.kept))
    if n_hits < count:
        sink = Sink(changes.weights[n_hits:count], sums, changes.slots[n_hits:count], cache.kept)
        square.pour(changes.missing[n_hits:count], sink)
        cost += square.costs.sweep + square.costs.value * (count - n_hits)
    return cost * len(sums)
