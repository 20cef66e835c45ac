"""Building the histogram of a node: for each feature and bin, the sums of the bin's rows.

    for each row i of the node, and each feature j:
        histogram[j][bin of X[i, j]] += (gradient[i], hessian[i], 1)

`reference/boosting.py` has just those loops. Here rows are added to a *column histogram*, which has
a bin for each value of each column (see `columns`), so features that are bundled in a byte cost one
addition together. A bin is two fixed-point integers, `sum_gradients` and `hessians_and_count` (see
`nodes`), which are added as one vector. `cumulative` turns the result into the features' sums.

With quantised gradients (see `quantisation`), the bytes of a large node go first to a *packed
histogram*, whose bins are single integers. From time to time that is flushed to the other.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.columns import BYTE_STRIDE, Columns, sums_span
from fastml_kernels.boosting.quantisation import N_LEVELS
from fastml_kernels.data.binning import BYTE_VALUES, WORD_BYTES
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.byte_shuffle import CAN_SHUFFLE, shuffle_bytes
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import load, prefetch, store

# Rows that are added at a time, while the next so many are prefetched. They stay in the L1 cache.
CHUNK_ROWS = 256
# The bytes of a row that one pass over a chunk adds. The bins of more would not stay in cache.
BYTES_PER_PASS = 16
# A pass copies each row's bytes to so many integers, which leaves room for a whole vector more.
INTS_PER_COPY = 4
# A workspace holds a chunk's increments, and then its copies with one to spare for reading ahead.
COPIES_START = 2 * CHUNK_ROWS
WORKSPACE_LENGTH = COPIES_START + INTS_PER_COPY * (CHUNK_ROWS + 1)
# A packed bin holds, from high bits to low, sum_gradients, sum_hessians and count.
GRADIENT_SHIFT, HESSIAN_SHIFT = 38, 13
# It must be flushed before it has more rows than this, or the fields would overflow.
MAX_PACKED_ROWS = 2**HESSIAN_SHIFT - 1
# For fewer rows than this, a flush would cost more than packed bins save.
MIN_PACKED_ROWS = 512
# 2³² over the golden ratio. Its multiples, modulo 2³², are spread evenly.
GOLDEN_MULTIPLIER = 0x9E3779B1


class TreeGradients(NamedTuple):
    """What one tree is fitted to, and its fixed point."""

    pairs: Floats  # (2 · n_samples,): each row's gradient and then its hessian
    quantised: Ints  # (n_samples,) of int32: gradient · 2¹⁶ + hessian, if `is_quantised`
    is_quantised: bool
    gradient_scale: float
    hessian_scale: float
    count_bits: int


class _Upcoming(NamedTuple):
    """What a pass over a chunk prefetches for the next chunk."""

    rows: Ints
    X_binned: Ints
    byte: int  # of each row
    quantised: Ints  # if the bins are packed
    pairs: Floats  # if they are not


@inline
def quantise(gradients: TreeGradients, first_row: int, end_row: int) -> None:
    """Write the quantised gradients and hessians of a range of rows.

    Gradients are dithered: a fraction that is fixed by the row's index, and is spread evenly over
    the rows, is added before rounding down. So small ones still add up to about the right sum.
    Hessians are rounded up, so that no sum of them is zero.
    """
    pairs = gradients.pairs[2 * first_row :]
    out = gradients.quantised[first_row:end_row]
    offset = N_LEVELS + 1  # it makes every gradient positive, so that truncation rounds down
    for i in range(len(out)):
        dither = np.int32(np.uint32((first_row + i) * GOLDEN_MULTIPLIER) >> 16) / 2**16
        gradient = np.int32(pairs[2 * i] * gradients.gradient_scale + offset + dither) - offset
        hessian = np.int32(pairs[2 * i + 1] * gradients.hessian_scale) + 1
        out[i] = (gradient << 16) + hessian


@subroutine
def write_increments(gradients: TreeGradients, rows: Ints, increments: Ints) -> None:
    """Write two integers for each of the uint32 `rows`: the bin that holds just that row."""
    shift = gradients.count_bits & 63  # the mask spares a check of the shift's range
    if gradients.is_quantised:
        for i in range(len(rows)):
            both = np.int64(gradients.quantised[rows[i]])
            increments[2 * i] = both >> 16
            increments[2 * i + 1] = ((both & 0xFFFF) << shift) + 1
        return
    for i in range(len(rows)):
        row = np.int64(rows[i])
        gradient = int(gradients.pairs[2 * row] * gradients.gradient_scale)
        hessian = int(gradients.pairs[2 * row + 1] * gradients.hessian_scale) + 1  # rounded up
        increments[2 * i] = gradient
        increments[2 * i + 1] = (hessian << shift) + 1


@inline
def _write_packed_increments(quantised: Ints, rows: Ints, increments: Ints) -> None:
    """Write the packed bin that holds just each row."""
    for i in range(len(rows)):
        increments[i] = quantised[rows[i]]
    for i in range(len(rows)):
        hessian = increments[i] & 0xFFFF
        gradient = (increments[i] - hessian) << (GRADIENT_SHIFT - 16)
        increments[i] = gradient + (hessian << HESSIAN_SHIFT) + 1


@subroutine
def _copy_window(
    source: Ints, rows: Ints, n_bytes: int, is_far_from_end: bool, order: Ints, copies: Ints
) -> None:
    """Copy the bytes that `order` picks from the first vector of each row of `n_bytes`."""
    picks = load(order, 0, BYTES_PER_PASS)
    if is_far_from_end:
        for i in range(len(rows)):
            window = load(source, np.int64(rows[i]) * n_bytes, BYTES_PER_PASS)
            store(copies, 8 * INTS_PER_COPY * i, shuffle_bytes(window, picks))
        return
    for i in range(len(rows)):
        rest = source[np.int64(rows[i]) * n_bytes :]
        if len(rest) >= BYTES_PER_PASS:
            window = load(rest, 0, BYTES_PER_PASS)
            store(copies, 8 * INTS_PER_COPY * i, shuffle_bytes(window, picks))
        else:
            for k in range(BYTES_PER_PASS):
                copies[8 * INTS_PER_COPY * i + k] = rest[order[k]]


@inline
def _copy_bytes(X_binned: Ints, rows: Ints, byte_offsets: Ints, drawn: Ints, copies: Ints) -> None:
    """Copy each row's bytes of these columns side by side, all that one vector holds at a time."""
    n_samples, n_bytes = X_binned.shape
    source = X_binned.reshape(-1)
    last_row = rows[0]
    for i in range(len(rows)):
        last_row = max(last_row, rows[i])
    is_far_from_end = (n_samples - 1 - last_row) * n_bytes >= BYTES_PER_PASS
    order = copies[8 * INTS_PER_COPY * CHUNK_ROWS :]  # in the copy that is to spare
    first = 0
    while first < len(drawn):
        start = byte_offsets[drawn[first]]
        for k in range(BYTES_PER_PASS):
            order[k] = 0
        n_picked = 0
        for column in drawn[first:]:
            lane = byte_offsets[column] - start
            if lane >= BYTES_PER_PASS or (lane != n_picked and not CAN_SHUFFLE):
                break
            order[n_picked] = lane
            n_picked += 1
        _copy_window(source[start:], rows, n_bytes, is_far_from_end, order, copies[first:])
        first += n_picked


@inline
def _add_to_bin(bins: Ints, word: int, byte: int, increment: Any, ints_per_bin: int) -> None:
    """Add a row's `increment`, which is (packed integer, vector of two), to one byte's bin."""
    b = byte * BYTE_STRIDE + ((word >> 8 * (byte % 8)) & (BYTE_VALUES - 1))
    # The compiler keeps only one of these, and only that form of the increment.
    if ints_per_bin == 1:
        bins[np.uint64(b)] += increment[0]
    else:
        store(bins, 2 * b, load(bins, 2 * b, 2) + increment[1])


@inline
def _add_to_four(
    bins: Ints, word: int, first: int, end: int, increment: Any, ints_per_bin: int
) -> None:
    """Add a row to the bins of four bytes from `first` on, or of those that are before `end`."""
    _add_to_bin(bins, word, first, increment, ints_per_bin)
    if end >= first + 4:
        _add_to_bin(bins, word, first + 1, increment, ints_per_bin)
        _add_to_bin(bins, word, first + 2, increment, ints_per_bin)
        _add_to_bin(bins, word, first + 3, increment, ints_per_bin)
    elif end > first + 1:
        _add_to_bin(bins, word, first + 1, increment, ints_per_bin)
        if end > first + 2:
            _add_to_bin(bins, word, first + 2, increment, ints_per_bin)


@inline
def _add_copies(
    upcoming: _Upcoming, workspace: Ints, n_bytes: int, bins: Ints, ints_per_bin: int
) -> None:
    """Add each row's increment to the bin of each of its copied bytes. This is the innermost loop.

    It reads the copies one row ahead, since a load may have to wait for every store before it.
    Meanwhile it prefetches as many `upcoming` rows.
    """
    copies = workspace[COPIES_START:]
    next_low = copies[0]
    next_high = copies[1]
    for i in range(len(upcoming.rows)):
        row = np.int64(upcoming.rows[i])
        prefetch(upcoming.X_binned, (row, upcoming.byte))
        if ints_per_bin == 1:
            prefetch(upcoming.quantised, row)
        else:
            prefetch(upcoming.pairs, 2 * row)
        low = next_low
        high = next_high
        increment = (workspace[i], load(workspace, 2 * i, 2))
        next_low = copies[np.uint64(INTS_PER_COPY * (i + 1))]
        next_high = copies[np.uint64(INTS_PER_COPY * (i + 1) + 1)]
        _add_to_four(bins, low, 0, n_bytes, increment, ints_per_bin)
        if n_bytes > 4:
            _add_to_four(bins, low, 4, n_bytes, increment, ints_per_bin)
        if n_bytes > 8:
            _add_to_four(bins, high, 8, n_bytes, increment, ints_per_bin)
        if n_bytes > 12:
            _add_to_four(bins, high, 12, n_bytes, increment, ints_per_bin)


@inline
def _add_copies_by_width(
    upcoming: _Upcoming, workspace: Ints, n_bytes: int, bins: Ints, ints_per_bin: int
) -> None:
    """Call `_add_copies`. The branches are alike, but each compiles to a loop of fewer tests."""
    if n_bytes == BYTES_PER_PASS:  # noqa: SIM114
        _add_copies(upcoming, workspace, n_bytes, bins, ints_per_bin)
    elif n_bytes > 8:  # noqa: SIM114
        _add_copies(upcoming, workspace, n_bytes, bins, ints_per_bin)
    elif n_bytes == 8:
        _add_copies(upcoming, workspace, n_bytes, bins, ints_per_bin)
    else:
        _add_copies(upcoming, workspace, n_bytes, bins, ints_per_bin)


@subroutine
def _add_pass(
    rows: Ints,
    upcoming: _Upcoming,
    byte_offsets: Ints,
    drawn: Ints,
    workspace: Ints,
    bins: Ints,
    is_packed: bool,
) -> None:
    """Add a chunk's increments to the `drawn` bytes, by a loop that is compiled for their size."""
    copies = workspace[COPIES_START:].view(np.uint8)
    _copy_bytes(upcoming.X_binned, rows, byte_offsets, drawn, copies)
    n_bytes = len(drawn)
    if is_packed:
        _add_copies_by_width(upcoming, workspace, n_bytes, bins, 1)
    else:
        _add_copies_by_width(upcoming, workspace, n_bytes, bins, 2)


@inline
def _add_word(words: Ints, word: int, rows: Ints, increments: Ints, sums: Ints) -> None:
    """Add each row's increment to its bin of a wide feature. Bins are read one row ahead."""
    next_value = words[rows[0], word]
    for i in range(len(rows)):
        index = 2 * np.int64(next_value)
        next_value = words[rows[min(i + 1, len(rows) - 1)], word]
        store(sums, index, load(sums, index, 2) + load(increments, 2 * i, 2))


@inline
def _first_wide(columns: Columns, drawn: Ints, positions: tuple[int, int]) -> int:
    """Return where the bytes end and the wide columns begin, in a range of positions."""
    first, end = positions
    while end > first and drawn[end - 1] >= columns.n_bytes:
        end -= 1
    return end


@subroutine
def flush_packed(
    columns: Columns,
    drawn: Ints,
    positions: tuple[int, int],
    count_bits: int,
    packed_histogram: Ints,
    column_histogram: Ints,
) -> None:
    """Add a packed histogram to a column histogram, and clear it, in a range of positions."""
    for position in range(positions[0], _first_wide(columns, drawn, positions)):
        packed = packed_histogram[BYTE_STRIDE * position :][: columns.n_values[drawn[position]]]
        sums = column_histogram[2 * BYTE_STRIDE * position :]
        for b in range(len(packed)):
            sum_hessians = (packed[b] & (2**GRADIENT_SHIFT - 1)) >> HESSIAN_SHIFT
            hessians_and_count = (sum_hessians << (count_bits & 63)) + (packed[b] & MAX_PACKED_ROWS)
            sums[2 * b] += packed[b] >> GRADIENT_SHIFT
            sums[2 * b + 1] += hessians_and_count
        for b in range(len(packed)):
            packed[b] = 0


@inline
def build_histogram(
    X_binned: Ints,
    columns: Columns,
    drawn: Ints,
    positions: tuple[int, int],
    gradients: TreeGradients,
    rows: Ints,
    n_rows: int,
    workspace: Ints,
    packed_histogram: Ints,
    column_histogram: Ints,
    n_packed: int,
) -> int:
    """Add `rows[:n_rows]` to a column histogram, for the `drawn` columns in a range of positions.

    `rows` has `CHUNK_ROWS` more items of any value. `n_packed` is the number of rows that the
    packed histogram holds, and the new number is returned: if there are any after the node's last
    rows, the caller must `flush_packed`.
    """
    first, end = positions
    first_wide = _first_wide(columns, drawn, positions)
    is_packed = gradients.is_quantised and n_packed + n_rows >= MIN_PACKED_ROWS
    for start in range(0, n_rows, CHUNK_ROWS):
        chunk = rows[start : min(start + CHUNK_ROWS, n_rows)]
        next_rows = rows[start + CHUNK_ROWS :][: len(chunk)]
        if not is_packed or first_wide < end:
            write_increments(gradients, chunk, workspace)
        for position in range(first_wide, end):
            word = columns.byte_offsets[drawn[position]] // WORD_BYTES
            sums = column_histogram[sums_span(columns, drawn, position)]
            _add_word(X_binned.view(np.uint32), word, chunk, workspace, sums)
        if is_packed:
            if n_packed + len(chunk) > MAX_PACKED_ROWS:
                count_bits = gradients.count_bits
                flush_packed(
                    columns, drawn, positions, count_bits, packed_histogram, column_histogram
                )
                n_packed = 0
            n_packed += len(chunk)
            _write_packed_increments(gradients.quantised, chunk, workspace)
        for position in range(first, first_wide, BYTES_PER_PASS):
            in_pass = drawn[position : min(position + BYTES_PER_PASS, first_wide)]
            # The first pass fetches the start of a row, and each other its own end.
            byte = columns.byte_offsets[in_pass[0 if position == first else len(in_pass) - 1]]
            if is_packed:
                bins = packed_histogram[BYTE_STRIDE * position :]
            else:
                bins = column_histogram[2 * BYTE_STRIDE * position :]
            upcoming = _Upcoming(next_rows, X_binned, byte, gradients.quantised, gradients.pairs)
            _add_pass(chunk, upcoming, columns.byte_offsets, in_pass, workspace, bins, is_packed)
    return n_packed
