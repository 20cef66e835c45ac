"""Sorting samples by integer keys: a radix sort of one list, or a sorting network on all lanes."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Ints, frozen
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import highest_bit, load, maximum, minimum, store
from fastml_kernels.tree.packing import entry_key

# The number of features that are searched side by side, one in each lane of a SIMD vector.
LANES = 8
# A network sorts up to this many samples. Its cost per sample grows as log² n, while that of a
# histogram falls.
NETWORK_BITS = 7
MAX_NETWORK_SIZE = 2**NETWORK_BITS
# A network sorts int32 values, in which this range is left for the keys.
MAX_NETWORK_KEY = 2 ** (31 - NETWORK_BITS)
# Up to this length, insertion sort is quicker than clearing and summing a radix sort's counts.
MAX_INSERTION_SORT = 20
# Wider digits take fewer passes, but their counts leave the first-level cache.
MAX_DIGIT_BITS = 11


def sort_buffer_length(n_entries: int) -> int:
    """Return the length of the buffer that `sort_entries` needs for this many entries."""
    return n_entries + 2**MAX_DIGIT_BITS


@inline
def _digit(entry: int, min_key: int, shift: int, n_digits: int) -> int:
    """Return the digit of key − min_key that begins at bit `shift`. `n_digits` is a power of 2."""
    return ((entry_key(entry) - min_key) >> shift) & (n_digits - 1)


@subroutine
def sort_entries(entries: Ints, buffer: Ints) -> None:
    """Sort entries stably by key: a few by insertion, and more by radix, lowest digit first."""
    n = len(entries)
    if n <= MAX_INSERTION_SORT:
        for i in range(1, n):
            entry = entries[i]
            j = i
            while j > 0 and entry_key(entries[j - 1]) > entry_key(entry):
                entries[j] = entries[j - 1]
                j -= 1
            entries[j] = entry
        return

    min_key = max_key = entry_key(entries[0])
    for i in range(n):
        min_key = min(min_key, entry_key(entries[i]))
        max_key = max(max_key, entry_key(entries[i]))
    key_bits = highest_bit(max_key - min_key) + 1
    max_digit_bits = min(MAX_DIGIT_BITS, highest_bit(n) + 1)
    n_passes = (key_bits + max_digit_bits - 1) // max_digit_bits
    digit_bits = (key_bits + n_passes - 1) // max(1, n_passes)
    n_digits = 1 << digit_bits
    counts = buffer[n : n + n_digits]
    for pass_number in range(n_passes):
        shift = pass_number * digit_bits
        for digit in range(n_digits):
            counts[digit] = 0
        for i in range(n):
            buffer[i] = entries[i]
            counts[_digit(entries[i], min_key, shift, n_digits)] += 1
        start = 0
        for digit in range(n_digits):  # each count becomes the start of its digit's entries
            count = counts[digit]
            counts[digit] = start
            start += count
        for i in range(n):
            digit = _digit(buffer[i], min_key, shift, n_digits)
            entries[np.uint64(counts[digit])] = buffer[i]
            counts[digit] += 1


class SortingNetworks(NamedTuple):
    """A sorting network for each size n: `comparators[starts[n]:starts[n + 1]]`, taken in pairs.

    A pair holds the offsets of two rows of a flattened (n, LANES) array.
    """

    starts: Ints
    comparators: Ints


def _odd_even_merge_network(size: int) -> Ints:
    """Return the pairs of Batcher's odd-even merge sort, for a size that is a power of two."""
    layers = [np.empty((0, 2), int)]
    lower = np.arange(size)
    for run in 2 ** np.arange(size.bit_length() - 1):  # merge sorted runs of this length
        for stride in run >> np.arange(int(run).bit_length()):
            parity = 0 if stride == run else 1
            is_in_one_merge = lower // (2 * run) == (lower + stride) // (2 * run)
            compared = lower[(lower // stride % 2 == parity) & is_in_one_merge]
            layers.append(np.column_stack([compared, compared + stride]))
    return np.concatenate(layers).astype(np.uint16)


@functools.cache
def sorting_networks() -> SortingNetworks:
    """Return a network for each size up to `MAX_NETWORK_SIZE`.

    Each comes from the next power of two. Absent items act as infinite, so their pairs drop out.
    """
    full_networks = [_odd_even_merge_network(2**bits) for bits in range(NETWORK_BITS + 1)]
    networks = []
    for n in range(MAX_NETWORK_SIZE + 1):
        pairs = full_networks[max(0, n - 1).bit_length()]
        networks.append(pairs.compress(pairs[:, 1] < n, axis=0).ravel())
    starts = np.cumsum([0, *map(len, networks)])
    return SortingNetworks(frozen(starts), frozen(LANES * np.concatenate(networks)))


@inline
def make_lane_entry(key: Any, position: int) -> Any:
    """Return the int32 form of an entry, which a network sorts. The key may be a vector."""
    return (key << NETWORK_BITS) + position


@inline
def lane_entry_key(lane_entry: Any) -> Any:
    """Return the key of a lane entry."""
    return lane_entry >> NETWORK_BITS


@inline
def lane_entry_position(lane_entry: Any) -> Any:
    """Return the position of a lane entry's sample in its node."""
    return lane_entry & (MAX_NETWORK_SIZE - 1)


@inline
def sort_lanes(flat: Ints, n: int, networks: SortingNetworks) -> None:
    """Sort each column of a flattened (n, LANES) array, with no branch on the values."""
    comparators = networks.comparators[networks.starts[n] : networks.starts[n + 1]]
    for step in range(0, len(comparators), 2):
        lower = comparators[np.uint64(step)]
        upper = comparators[np.uint64(step + 1)]
        a = load(flat, lower, LANES)
        b = load(flat, upper, LANES)
        store(flat, lower, minimum(a, b))
        store(flat, upper, maximum(a, b))
