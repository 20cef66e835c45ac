"""Histograms of gradients.

A bin is two integers: the gradients' sum, and the Hessians' sum above the count. Both are in fixed
point. Integers add up exactly in any order, so the histograms of blocks, threads or machines do,
and a sibling's is just the parent's less the child's.

A thread adds rows to its *tray*, which has a bin for each value of each byte of a row. Where
twelve bits of each gradient are enough, a tray's bin is *packed* in one integer, and is emptied
into the histogram before it can overflow. Those bits travel with the row's number, in its *entry*.
Wide columns have no place in the tray, and are added to the histogram itself.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.binning import BYTE, WORD, Bundles
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import load, load_masked, prefetch, store

# Rows that are added at a time, while as many more are fetched.
CHUNK = 256
ROOM = 2 * CHUNK + 8
# Bins from one byte to the next in a tray. At a power of two, all would share a few cache sets.
STRIDE = BYTE + 8
WIDE_BITS = 61
# A packed bin is (gradients, Hessians, count), from these bits up.
G_BIT, H_BIT = 38, 13
LEVELS, MOST_PACKED = 2**12 - 2, 2**H_BIT - 1
# Packing needs so many rows, of which none is more than so many times as steep as the mean.
FEWEST_PACKED, MOST_SKEW = 2**13, 32


class Source(NamedTuple):
    """The binned rows and their derivatives."""

    words: Ints  # (rows, words)
    bundles: Bundles
    starts: Ints  # column j of a histogram is `starts[j]:starts[j + 1]`
    count_bits: int
    pairs: Floats  # each row's gradient and Hessian, in turn
    g_scale: float = 1.0
    h_scale: float = 1.0
    is_packed: bool = False


def scaled(
    source: Source, pairs: Floats, totals: Floats, peaks: Floats, n_rows: int, may_pack: bool
) -> Source:
    """Return the source with these pairs, whose absolute values have these sums and maxima."""
    steepness, curvature = (max(1e-280, t) for t in totals.tolist())
    scales = 2.0**WIDE_BITS / steepness, 2.0 ** (WIDE_BITS - source.count_bits) / curvature
    g, h = (max(1e-280, peak) for peak in peaks.tolist())
    is_even = max(g / steepness, h / curvature) * n_rows <= MOST_SKEW
    is_packed = may_pack and is_even and n_rows >= FEWEST_PACKED and LEVELS / h <= scales[1]
    if is_packed:
        scales = LEVELS / g, LEVELS / h
    return Source(*source[:4], pairs.reshape(-1), *scales, is_packed)


@inline
def row_of(entry: int) -> int:
    """An entry is 16 bits of gradient, 16 of Hessian, and the row."""
    return entry & 2**32 - 1


@inline
def write_entries(source: Source, first: int, entries: Ints) -> None:
    """Write the entries of consecutive rows. Gradients are dithered, so small ones add up too."""
    pairs, g_scale, h_scale = source.pairs[2 * first :], source.g_scale, source.h_scale
    for i in range(len(entries)):
        if not source.is_packed:
            entries[i] = first + i
            continue
        dither = np.int32((first + i) * 0x9E3779B1 >> 16 & 0xFFFF) / 2**16
        g = np.int32(pairs[2 * i] * g_scale + (LEVELS + 1) + dither) - (LEVELS + 1)
        h = np.int32(pairs[2 * i + 1] * h_scale) + 1
        entries[i] = (g << 48) + (h << 32) + first + i


@inline
def _add_word(bins: Ints, word: int, packed: int, wide: Any, n: int) -> None:
    for j in range(WORD):
        place = j * STRIDE + (word >> 8 * j & BYTE - 1)
        if n == 1:
            bins[np.uint64(place)] += packed
        else:
            store(bins, 2 * place, load(bins, 2 * place, 2) + wide)


@inline
def _spread(source: Source, tray: Ints, entries: Ints, upcoming: Ints, room: Ints, n: int) -> None:
    """Add each row's n amounts to its bins, and meanwhile start to fetch the upcoming rows.

    A pass takes four words: more would not keep their bins in the first cache. It copies them out
    first and reads a row ahead, since a load may have to wait for every store before it.
    """
    n_words, line = source.words.shape[1], source.words.reshape(-1)
    n_narrow = n_words - len(source.bundles.wide_columns)
    amounts, copies = room[:ROOM], room[ROOM:]
    for first in range(0, n_narrow, 4):
        count, bins = n_narrow - first, tray[n * first * WORD * STRIDE :]
        for i in range(len(entries)):
            some = load_masked(line, row_of(entries[np.uint64(i)]) * n_words + first, 4, count)
            store(copies.view(np.uint32), 4 * i, some)
        next_low, next_high, step = copies[0], copies[1], n * WORD * STRIDE
        for i in range(len(entries)):
            if i < len(upcoming):
                start = row_of(upcoming[np.uint64(i)]) * n_words + first
                prefetch(line, start)
                prefetch(line, start + min(count, 4) - 1)
            low = next_low
            high = next_high
            packed = amounts[np.uint64(i)]
            wide = load(amounts, n * i, 2)
            next_low, next_high = copies[np.uint64(2 * i + 2)], copies[np.uint64(2 * i + 3)]
            _add_word(bins, low, packed, wide, n)
            if count > 1:
                _add_word(bins[step:], low >> 32, packed, wide, n)
            if count > 2:
                _add_word(bins[2 * step :], high, packed, wide, n)
            if count > 3:
                _add_word(bins[3 * step :], high >> 32, packed, wide, n)


@subroutine
def add_rows(source: Source, tray: Ints, entries: Ints, upcoming: Ints, room: Ints) -> None:
    """Add up to `CHUNK` rows to a tray, with room for twice `ROOM` numbers."""
    if source.is_packed:
        for i in range(len(entries)):
            room[i] = (entries[i] >> 48 << G_BIT) + ((entries[i] >> 32 & 0xFFFF) << H_BIT) + 1
        _spread(source, tray, entries, upcoming, room, 1)
        return
    pairs = room[ROOM:].view(np.float64)
    for i in range(len(entries)):
        store(pairs, 2 * i, load(source.pairs, 2 * row_of(entries[i]), 2))
    for i in range(len(entries)):
        room[2 * i] = int(pairs[2 * i] * source.g_scale)
        room[2 * i + 1] = (int(pairs[2 * i + 1] * source.h_scale) + 1 << source.count_bits) + 1
    _spread(source, tray, entries, upcoming, room, 2)


@inline
def _unpacked(packed: int, count_bits: int) -> tuple[int, int]:
    hessians = (packed & 2**G_BIT - 1) >> H_BIT
    return packed >> G_BIT, (hessians << count_bits) + (packed & MOST_PACKED)


@subroutine
def add_wide_columns(source: Source, entries: Ints, amounts: Ints, histogram: Ints) -> None:
    """Add the rows to the wide columns' bins. `add_rows` has left their `amounts` in its room."""
    columns = source.bundles.wide_columns
    first_word = source.words.shape[1] - len(columns)
    for i in range(len(entries)):
        if source.is_packed:
            g, h = _unpacked(amounts[i], source.count_bits)
        else:
            g, h = amounts[2 * i], amounts[2 * i + 1]
        for k, j in enumerate(columns):
            b = np.int64(source.words[row_of(entries[i]), first_word + k])
            histogram[source.starts[j] + 2 * b] += g
            histogram[source.starts[j] + 2 * b + 1] += h


@subroutine
def collect(source: Source, tray: Ints, histogram: Ints) -> None:
    """Empty a tray into a histogram."""
    bundles, bits, n = source.bundles, source.count_bits, 2 - source.is_packed
    for byte in range(len(bundles.n_values)):
        columns = bundles.columns[bundles.firsts[byte] : bundles.firsts[byte + 1]]
        sums = tray[n * STRIDE * byte :][: n * bundles.n_values[byte]]
        own = histogram[source.starts[columns[0]] :]
        if len(columns) == 1 and n == 2:
            for k in range(len(sums)):
                own[k] += sums[k]
        elif len(columns) == 1:
            for k in range(len(sums)):
                g, h = _unpacked(sums[k], bits)
                own[2 * k], own[2 * k + 1] = own[2 * k] + g, own[2 * k + 1] + h
        else:
            for k in range(bundles.n_values[byte]):
                g, h = _unpacked(sums[k], bits) if n == 1 else (sums[2 * k], sums[2 * k + 1])
                for j in columns[: len(columns) * (h > 0)]:
                    place = np.uint64(source.starts[j] + 2 * np.int64(bundles.bins[j, k]))
                    histogram[place] += g
                    histogram[place + np.uint64(1)] += h
        for k in range(len(sums)):
            sums[k] = 0
