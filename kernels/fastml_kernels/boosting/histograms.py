"""Building the histogram of a node: for each feature and bin, the sums of the bin's rows.

    for each row i of the node, and each feature j:
        histogram[j][bin of X[i, j]] += (gradient[i], hessian[i], 1)

`reference/boosting.py` has just those loops. Here a histogram is a flat array with two fixed-point
integers for each bin, `sum_gradients` and `hessians_and_count` (see `nodes`). Integers add up
exactly in any order, so the bits do not depend on the threads or machines that take part, and
histogram subtraction (a child's is its parent's less its sibling's) is exact.

A binned row is a few bytes, which are read four at a time as 32-bit *words* (see `data/binning`). A
thread first adds rows to its *byte histogram*, which has a bin for each value of each byte.
Features that are bundled in a byte then cost one addition together. From time to time that is
flushed to the features' histogram. A *wide* feature has too many bins for a byte, and is added
directly. So are all the features of a small node, for which a flush would cost more than its rows.

With quantised gradients (see `quantisation`), a bin of the byte histogram is a single integer, and
a row's gradient and hessian travel with its index, in its *entry*. So they need not be looked up.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.quantisation import N_LEVELS, FixedPoint
from fastml_kernels.data.binning import BYTE_VALUES, WORD_BYTES, Bins, Bundles, bundles_of
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import load, load_masked, prefetch, store

# Rows that are added at a time, while the next so many are prefetched. They stay in the L1 cache.
CHUNK_ROWS = 256
# A workspace has two halves, each with two integers for every row of a chunk, and some to spare
# for reading ahead.
HALF_WORKSPACE = 2 * CHUNK_ROWS + 8
# The words of a row that one pass over a chunk adds. The bins of more would not stay in cache.
WORDS_PER_PASS = 4
# Bins from one byte to the next in a byte histogram. At a power of two, all the bytes would
# compete for a few cache sets.
BYTE_STRIDE = BYTE_VALUES + 8
# The cost of flushing one value of a byte, in direct additions: if the byte holds one feature, and
# for each feature if it holds several.
FLUSH_COST, BUNDLED_FLUSH_COST = 0.75, 2.0
# A quantised bin holds, from high bits to low, sum_gradients, sum_hessians and count.
GRADIENT_SHIFT, HESSIAN_SHIFT = 38, 13
# It must be flushed before it has more rows than this, or the fields would overflow.
MAX_QUANTISED_COUNT = 2**HESSIAN_SHIFT - 1
# An entry holds 16 bits of quantised gradient, 16 of quantised hessian, and 32 of row index.
ENTRY_GRADIENT_SHIFT, ENTRY_HESSIAN_SHIFT = 48, 32
# 2³² over the golden ratio. Its multiples, modulo 2³², are spread evenly.
GOLDEN_MULTIPLIER = 0x9E3779B1


class HistogramInput(NamedTuple):
    """The binned rows, and the gradients that one tree is fitted to."""

    words: Ints  # (n_samples, n_words): the binned rows as uint32
    bundles: Bundles
    feature_starts: Ints  # feature j is `histogram[feature_starts[j] : feature_starts[j + 1]]`
    count_bits: int
    max_direct_rows: int  # a node of no more rows does without the byte histogram
    gradient_pairs: Floats  # (2 · n_samples,): each row's gradient and then its hessian
    gradient_scale: float = 1.0
    hessian_scale: float = 1.0
    is_quantised: bool = False


def feature_starts_of(bins: Bins) -> Ints:
    """Return where each feature starts in a histogram, followed by the histogram's length."""
    return np.append(0, 2 * (bins.n_bins + 1).cumsum())


def new_input(bins: Bins, X_binned: Ints, count_bits: int) -> HistogramInput:
    """Return the input of these rows, with no gradients yet."""
    bundles = bundles_of(bins)
    n_bundled = np.diff(bundles.feature_starts)
    cost_per_value = np.where(n_bundled > 1, BUNDLED_FLUSH_COST * n_bundled, FLUSH_COST)
    flush_cost = (bundles.n_values * cost_per_value).sum()
    return HistogramInput(
        words=X_binned.view(np.uint32),
        bundles=bundles,
        feature_starts=feature_starts_of(bins),
        count_bits=count_bits,
        max_direct_rows=int(flush_cost / max(1, len(bundles.features))),
        gradient_pairs=np.empty(0),
    )


def with_gradients(
    data: HistogramInput, gradient_pairs: Floats, fixed_point: FixedPoint
) -> HistogramInput:
    """Return the input with a tree's (n_samples, 2) gradients and hessians."""
    return data._replace(
        gradient_pairs=gradient_pairs.reshape(-1),
        gradient_scale=fixed_point.gradient_scale,
        hessian_scale=fixed_point.hessian_scale,
        is_quantised=fixed_point.is_quantised,
    )


@inline
def n_bins_of(histogram: Ints) -> int:
    """Return the number of bins in one feature's histogram. The last is for missing values."""
    return len(histogram) // 2


@inline
def read_bin(histogram: Ints, b: int) -> tuple[int, int]:
    """Return the `sum_gradients` and the `hessians_and_count` of bin b."""
    return histogram[2 * b], histogram[2 * b + 1]


@inline
def _add_to_bin(histogram: Ints, start: int, b: int, gradients: int, hessians_count: int) -> None:
    """Add to bin b of the feature that begins at `start`."""
    index = np.uint64(start + 2 * b)  # unsigned, which spares the check for a negative index
    histogram[index] += gradients
    histogram[index + np.uint64(1)] += hessians_count


@inline
def entry_row(entry: int) -> int:
    """Return the index of an entry's row."""
    return entry & (2**ENTRY_HESSIAN_SHIFT - 1)


@inline
def write_entries(data: HistogramInput, first_row: int, entries: Ints) -> None:
    """Write the entries of consecutive rows, and quantise their gradients if the tree does.

    Gradients are dithered: a fraction that is fixed by the row's index, and is spread evenly over
    the rows, is added before rounding down. So small ones still add up to about the right sum.
    Hessians are rounded up, so that no sum of them is zero.
    """
    if not data.is_quantised:
        for i in range(len(entries)):
            entries[i] = first_row + i
        return
    pairs = data.gradient_pairs[2 * first_row :]
    gradient_scale = data.gradient_scale
    hessian_scale = data.hessian_scale
    offset = N_LEVELS + 1  # it makes every gradient positive, so that truncation rounds down
    for i in range(len(entries)):
        row = first_row + i
        dither = np.int32((row * GOLDEN_MULTIPLIER >> 16) & 0xFFFF) / 2**16
        gradient = np.int32(pairs[2 * i] * gradient_scale + offset + dither) - offset
        hessian = np.int32(pairs[2 * i + 1] * hessian_scale) + 1
        entries[i] = (gradient << ENTRY_GRADIENT_SHIFT) + (hessian << ENTRY_HESSIAN_SHIFT) + row


@inline
def _quantised_bin_of(entry: int) -> int:
    """Return the quantised bin that holds just this entry's row."""
    gradient = entry >> ENTRY_GRADIENT_SHIFT
    hessian = (entry >> ENTRY_HESSIAN_SHIFT) & 0xFFFF
    return (gradient << GRADIENT_SHIFT) + (hessian << HESSIAN_SHIFT) + 1


@inline
def _unpack_quantised_bin(quantised: int, count_bits: int) -> tuple[int, int]:
    """Return the `sum_gradients` and the `hessians_and_count` of a quantised bin."""
    sum_hessians = (quantised & (2**GRADIENT_SHIFT - 1)) >> HESSIAN_SHIFT
    count = quantised & MAX_QUANTISED_COUNT
    return quantised >> GRADIENT_SHIFT, (sum_hessians << count_bits) + count


@inline
def _add_word(bins: Ints, word: int, quantised: int, full: Any, ints_per_bin: int) -> None:
    """Add a row's `quantised` integer, or its `full` vector of two, to the bins of four bytes."""
    for byte in range(WORD_BYTES):
        b = byte * BYTE_STRIDE + ((word >> 8 * byte) & (BYTE_VALUES - 1))
        if ints_per_bin == 1:
            bins[np.uint64(b)] += quantised
        else:
            store(bins, 2 * b, load(bins, 2 * b, 2) + full)


@inline
def _add_increments(
    data: HistogramInput,
    byte_histogram: Ints,
    entries: Ints,
    upcoming: Ints,
    workspace: Ints,
    ints_per_bin: int,
) -> None:
    """Add each row's increment to the bin of each of its bytes. This is the innermost loop.

    The increments are in the first half of the workspace. A pass copies its words of the rows to
    the second half, and reads them one row ahead, since a load may have to wait for every store
    before it. Meanwhile it prefetches the `upcoming` rows.
    """
    n_words = data.words.shape[1]
    n_narrow_words = n_words - len(data.bundles.wide_features)
    words = data.words.reshape(-1)
    increments = workspace[:HALF_WORKSPACE]
    copies = workspace[HALF_WORKSPACE:]  # each integer holds two words
    word_stride = ints_per_bin * WORD_BYTES * BYTE_STRIDE
    for first_word in range(0, n_narrow_words, WORDS_PER_PASS):
        n_remaining = n_narrow_words - first_word
        bins = byte_histogram[first_word * word_stride :]
        for i in range(len(entries)):
            start = entry_row(entries[np.uint64(i)]) * n_words + first_word
            row_words = load_masked(words, start, WORDS_PER_PASS, n_remaining)
            store(copies.view(np.uint32), WORDS_PER_PASS * i, row_words)
        next_low = copies[0]
        next_high = copies[1]
        for i in range(len(entries)):
            if i < len(upcoming):
                start = entry_row(upcoming[np.uint64(i)]) * n_words + first_word
                prefetch(words, start)
                prefetch(words, start + min(n_remaining, WORDS_PER_PASS) - 1)
            low = next_low
            high = next_high
            # Only one of these two is used, by `ints_per_bin`. The compiler drops the other.
            quantised = increments[np.uint64(i)]
            full = load(increments, ints_per_bin * i, 2)
            next_low = copies[np.uint64(2 * i + 2)]
            next_high = copies[np.uint64(2 * i + 3)]
            _add_word(bins, low, quantised, full, ints_per_bin)
            if n_remaining > 1:
                _add_word(bins[word_stride:], low >> 32, quantised, full, ints_per_bin)
            if n_remaining > 2:
                _add_word(bins[2 * word_stride :], high, quantised, full, ints_per_bin)
            if n_remaining > 3:
                _add_word(bins[3 * word_stride :], high >> 32, quantised, full, ints_per_bin)


@subroutine
def _write_increments(data: HistogramInput, entries: Ints, workspace: Ints) -> None:
    """Write the increments of up to `CHUNK_ROWS` rows to the start of `workspace`.

    A row's increment is the bin that holds just that row: one integer if quantised, else two.
    """
    if data.is_quantised:
        for i in range(len(entries)):
            workspace[i] = _quantised_bin_of(entries[i])
        return
    pairs = workspace[HALF_WORKSPACE:].view(np.float64)
    for i in range(len(entries)):
        store(pairs, 2 * i, load(data.gradient_pairs, 2 * entry_row(entries[i]), 2))
    for i in range(len(entries)):
        workspace[2 * i] = int(pairs[2 * i] * data.gradient_scale)
        hessian = int(pairs[2 * i + 1] * data.hessian_scale) + 1  # rounded up
        workspace[2 * i + 1] = (hessian << data.count_bits) + 1


@subroutine
def _add_to_byte_histogram(
    data: HistogramInput, byte_histogram: Ints, entries: Ints, upcoming: Ints, workspace: Ints
) -> None:
    """Add a chunk's increments to a byte histogram, by a loop that is compiled for their size."""
    if data.is_quantised:
        _add_increments(data, byte_histogram, entries, upcoming, workspace, 1)
    else:
        _add_increments(data, byte_histogram, entries, upcoming, workspace, 2)


@subroutine
def _add_directly(
    data: HistogramInput, entries: Ints, workspace: Ints, histogram: Ints, only_wide: bool
) -> None:
    """Add a chunk's increments to the bins of all features, or of the wide ones, one at a time."""
    bundles = data.bundles
    increments = workspace
    if data.is_quantised:
        increments = workspace[HALF_WORKSPACE:]
        for i in range(len(entries)):
            unpacked = _unpack_quantised_bin(workspace[i], data.count_bits)
            increments[2 * i], increments[2 * i + 1] = unpacked

    first_word = data.words.shape[1] - len(bundles.wide_features)
    for i in range(len(entries)):
        words = data.words[entry_row(entries[i])]
        increment = load(increments, 2 * i, 2)
        for k, j in enumerate(bundles.wide_features):
            index = data.feature_starts[j] + 2 * np.int64(words[first_word + k])
            store(histogram, index, load(histogram, index, 2) + increment)
        if only_wide:
            continue
        values = words.view(np.uint8)
        for feature in bundles.features:
            j = np.uint64(feature)
            b = bundles.bin_of_value[j, values[np.uint64(bundles.byte_offsets[j])]]
            index = data.feature_starts[j] + 2 * np.int64(b)
            store(histogram, index, load(histogram, index, 2) + increment)


@subroutine
def flush_byte_histogram(data: HistogramInput, byte_histogram: Ints, histogram: Ints) -> None:
    """Add a byte histogram to the features' histogram, and clear it."""
    bundles = data.bundles
    count_bits = data.count_bits
    is_quantised = data.is_quantised
    ints_per_bin = 1 if is_quantised else 2
    for byte in range(len(bundles.n_values)):
        features = bundles.features[bundles.feature_starts[byte] : bundles.feature_starts[byte + 1]]
        n_values = bundles.n_values[byte]
        bins = byte_histogram[ints_per_bin * BYTE_STRIDE * byte :][: ints_per_bin * n_values]
        # If the byte holds one feature, its values are that feature's bins.
        target = histogram[data.feature_starts[features[0]] :]
        if len(features) == 1 and not is_quantised:
            for k in range(len(bins)):
                target[k] += bins[k]
        elif len(features) == 1:
            for b in range(len(bins)):
                gradients, hessians_count = _unpack_quantised_bin(bins[b], count_bits)
                target[2 * b] += gradients
                target[2 * b + 1] += hessians_count
        else:
            for value in range(n_values):
                if is_quantised:
                    gradients, hessians_count = _unpack_quantised_bin(bins[value], count_bits)
                else:
                    gradients, hessians_count = read_bin(bins, value)
                if hessians_count <= 0:  # no row has this value
                    continue
                for j in features:
                    feature_bin: Any = np.int64(bundles.bin_of_value[j, value])
                    start = data.feature_starts[j]
                    _add_to_bin(histogram, start, feature_bin, gradients, hessians_count)
        for k in range(len(bins)):
            bins[k] = 0


@inline
def build_histogram(
    data: HistogramInput,
    entries: Ints,
    histogram: Ints,
    byte_histogram: Ints,
    workspace: Ints,
    n_unflushed: int,
    is_small: bool,
) -> int:
    """Add the rows of these entries to a histogram, by way of the byte histogram unless `is_small`.

    `n_unflushed` is the number of rows that the byte histogram holds, and the new number is
    returned. After the node's last rows, the caller must `flush_byte_histogram`.
    """
    for start in range(0, len(entries), CHUNK_ROWS):
        chunk = entries[start : start + CHUNK_ROWS]
        if data.is_quantised and n_unflushed + len(chunk) > MAX_QUANTISED_COUNT:
            flush_byte_histogram(data, byte_histogram, histogram)
            n_unflushed = 0
        _write_increments(data, chunk, workspace)
        if not is_small:
            upcoming = entries[start + CHUNK_ROWS :]
            _add_to_byte_histogram(data, byte_histogram, chunk, upcoming, workspace)
            n_unflushed += len(chunk)
        if is_small or len(data.bundles.wide_features):
            _add_directly(data, chunk, workspace, histogram, not is_small)
    return n_unflushed


@inline
def sum_histograms(partial_histograms: Ints, start: int, out: Ints) -> None:
    """Write the sum of the threads' partial histograms, from position `start` on, to `out`."""
    for thread in range(len(partial_histograms)):
        addend = partial_histograms[thread, start:]
        for k in range(len(out)):
            out[k] = addend[k] + (out[k] if thread else 0)


@inline
def subtract_histogram(parent: Ints, child: Ints) -> None:
    """Turn a parent's histogram into that of the child's sibling, by histogram subtraction."""
    for k in range(len(child)):
        parent[k] -= child[k]
