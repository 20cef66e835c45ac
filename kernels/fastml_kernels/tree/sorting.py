"""Sorting rows by integer keys: a list by radix, or a few rows in all lanes at once."""

import functools
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Ints, frozen
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import highest_bit, load, maximum, minimum, store

# The columns that are searched side by side.
LANES = 8
# A network sorts up to this many rows. Its cost per row grows as log², and a histogram's falls.
NETWORK_BITS = 8
NETWORK_ROWS = 2**NETWORK_BITS
# An entry of a list is key·2³² + the row's place in its node.
PLACE = 2**32 - 1
MOST_INSERTED, DIGIT_BITS = 20, 11


@subroutine
def sort(entries: Ints, spare: Ints) -> None:
    """Sort entries by key, stably. `spare` holds 2**DIGIT_BITS more numbers than there are."""
    n = len(entries)
    if n <= MOST_INSERTED:
        for i in range(1, n):
            entry, j = entries[i], i
            while j and entries[j - 1] >> 32 > entry >> 32:
                entries[j], j = entries[j - 1], j - 1
            entries[j] = entry
        return
    low = high = entries[0] >> 32
    for i in range(n):
        low, high = min(low, entries[i] >> 32), max(high, entries[i] >> 32)
    n_bits, most = highest_bit(high - low) + 1, min(DIGIT_BITS, highest_bit(n) + 1)
    n_passes = (n_bits + most - 1) // most
    width = (n_bits + n_passes - 1) // max(1, n_passes)
    counts, mask = spare[n : n + (1 << width)], (1 << width) - 1
    for turn in range(n_passes):
        for digit in range(len(counts)):
            counts[digit] = 0
        for i in range(n):
            spare[i] = entries[i]
            counts[((entries[i] >> 32) - low) >> turn * width & mask] += 1
        start = 0
        for digit in range(len(counts)):
            counts[digit], start = start, start + counts[digit]
        for i in range(n):
            digit = ((spare[i] >> 32) - low) >> turn * width & mask
            entries[np.uint64(counts[digit])] = spare[i]
            counts[digit] += 1


class Networks(NamedTuple):
    """Where pairs of rows begin. Ordering those of `places[starts[n]:starts[n + 1]]` sorts n."""

    starts: Ints
    places: Ints


def _odd_even_merges(size: int) -> Ints:
    """Return Batcher's network for a power of two."""
    layers, lower = [np.empty((0, 2), int)], np.arange(size)
    for run in 2 ** np.arange(size.bit_length() - 1):
        for gap in run >> np.arange(int(run).bit_length()):
            is_first = (lower // gap % 2 == 0) if gap == run else (lower // gap % 2 == 1)
            chosen = lower[is_first & (lower // (2 * run) == (lower + gap) // (2 * run))]
            layers.append(np.column_stack([chosen, chosen + gap]))
    return np.concatenate(layers).astype(np.uint16)


@functools.cache
def networks() -> Networks:
    """Return a network for each size. Absent rows act as infinite, so their pairs drop out."""
    whole = [_odd_even_merges(2**bits) for bits in range(NETWORK_BITS + 1)]
    cut = [whole[max(0, n - 1).bit_length()] for n in range(NETWORK_ROWS + 1)]
    cut = [pairs.compress(pairs[:, 1] < n, axis=0).ravel() for n, pairs in enumerate(cut)]
    return Networks(frozen(np.cumsum([0, *map(len, cut)])), frozen(LANES * np.concatenate(cut)))


@inline
def sort_lanes(keys: Ints, n: int, network: Networks) -> None:
    """Sort each of the `LANES` columns of `keys[:n]`, with no branch that depends on them."""
    flat, places = keys.reshape(-1), network.places[network.starts[n] : network.starts[n + 1]]
    for step in range(0, len(places), 2):
        first, second = places[np.uint64(step)], places[np.uint64(step + 1)]
        a, b = load(flat, first, LANES), load(flat, second, LANES)
        store(flat, first, minimum(a, b))
        store(flat, second, maximum(a, b))
