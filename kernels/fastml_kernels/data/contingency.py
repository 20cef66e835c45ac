"""The contingency counter: a few columns against each of the others, in one pass.

Narrow columns are *bundled* as the digits of one number, so that one addition counts several of
them. Rows that are alike are counted once, with their joint weight.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.streams import draw
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

# A bundle has a value for so many rows, up to a limit. Wider ones add less often, to larger tables.
ROWS_PER_VALUE, WIDEST_BUNDLE = 512, 128
# Additions in one call of the kernel, and what each costs in multiply-adds.
ADDITIONS_AT_ONCE, ADDITION_COST = 2**20, 16
# Rows whose keys stay in cache.
KEYS_AT_ONCE = 2**16


@kernel
def add_rows(values: Ints, keys: Ints, weights: Floats, starts: Ints, table: Floats) -> None:
    """Add each row's weight to `table[key, starts[j] + value j]`, unless its key is negative."""
    for i in range(len(keys)):
        if keys[i] >= 0:
            line, row, weight = table[keys[i]], values[i], weights[i]
            for j in range(len(row)):
                line[np.uint64(starts[j] + row[j])] += weight


def count_by_class(codes: Ints, labels: Ints, weights: Floats, k: int, sizes: Ints) -> Floats:
    """Return (classes, all the columns' codes end to end) weights. Gaps are left out."""
    starts = frozen((sizes + 1).cumsum() - sizes)
    table = np.zeros((k, int(sizes.sum()) + len(sizes)))
    add_rows(frozen(codes), frozen(labels, int), weights, starts, table)
    return np.delete(table, starts - 1, axis=1)


class Digits(NamedTuple):
    """Column j is in `bundles[j]`. At that one's value v, its code is `codes[firsts[j] + v]`."""

    bundles: Ints
    units: Ints  # what its digit is multiplied by
    shifts: Ints  # 1 if it has gaps, whose digit is 0
    firsts: Ints
    codes: Ints
    starts: Ints  # of each bundle's values, end to end, and their total


def _digits(sizes: Ints, has_gaps: Ints, widest: int) -> Digits:
    radices = np.maximum(1, sizes + has_gaps).tolist()
    bundles, units, widths = [0] * len(radices), [1] * len(radices), [widest + 1]
    for j in np.argsort(radices, kind="stable"):
        if widths[-1] * radices[j] > widest:
            widths.append(1)
        bundles[j], units[j] = len(widths) - 2, widths[-1]
        widths[-1] *= radices[j]
    codes = [
        np.arange(widths[b + 1]) // unit % radix - shift
        for b, unit, radix, shift in zip(bundles, units, radices, has_gaps, strict=True)
    ]
    firsts, starts = np.cumsum([0, *map(len, codes)]), np.cumsum([0, *widths[1:]])
    parts = bundles, units, has_gaps, firsts, np.concatenate(codes), starts
    return Digits(*(frozen(part, int) for part in parts))


@kernel
def _bundle(
    digits: Digits, codes: Ints, weights: Floats, slots: Ints, rows: Ints, masses: Floats, n: int
) -> int:
    """Add rows to the `n` distinct ones, which `slots` finds by hash. Return their new number."""
    for i in range(len(codes)):
        row, mixed = rows[n], np.uint64(0)
        for b in range(len(row)):
            row[b] = 0
        for j in range(codes.shape[1]):
            row[np.uint64(digits.bundles[j])] += (codes[i, j] + digits.shifts[j]) * digits.units[j]
        for value in row:
            mixed = mixed * np.uint64(0x9E3779B97F4A7C15) + np.uint64(value)
        slot = np.int64(draw(mixed, 1) >> np.uint64(20))
        while True:
            slot &= len(slots) - 1
            if slots[slot] < 0:
                slots[slot], masses[n], n = n, 0, n + 1
            other, difference = rows[slots[slot]], 0
            for b in range(len(row)):
                difference |= other[b] ^ row[b]
            if difference == 0:
                break
            slot += 1
        masses[slots[slot]] += weights[i]
    return n


@kernel
def _keys(digits: Digits, rows: Ints, columns: Ints, sizes: Ints, keys: Ints) -> None:
    """Write these columns' codes as one number, or a negative one if any is a gap."""
    for i in range(len(keys)):
        keys[i] = 0
    for j in columns:
        codes, b, size = digits.codes[digits.firsts[j] :], np.uint64(digits.bundles[j]), sizes[j]
        for i in range(len(keys)):
            code = codes[np.uint32(rows[i, b])]
            keys[i] = (keys[i] * size + code) | ((keys[i] | code) >> 63)


@kernel
def _unbundle(digits: Digits, table: Floats, starts: Ints, out: Floats) -> None:
    for key in range(len(table)):
        for j in range(len(digits.bundles)):
            codes = digits.codes[digits.firsts[j] : digits.firsts[j + 1]]
            found, own = table[key, digits.starts[digits.bundles[j]] :], out[key, starts[j] :]
            for value in range(len(codes)):
                if found[value] != 0 and codes[value] >= 0:
                    own[np.uint64(codes[value])] += found[value]


class Counter:
    """Column j's codes take the places from `starts[j]` on the last axis of `beside`."""

    def __init__(
        self, codes: Ints, sizes: Ints, weights: Floats | None = None, n_jobs: int | None = None
    ) -> None:
        n_rows, self.sizes, self._n_jobs = len(codes), frozen(sizes, int), n_jobs
        self.starts = frozen(np.append(0, self.sizes.cumsum()))
        has_gaps = (codes.min(axis=0) < 0) if codes.min(initial=0) < 0 else 0 * self.sizes
        self.has_missing = has_gaps.astype(bool)
        widest = min(WIDEST_BUNDLE, n_rows // ROWS_PER_VALUE)
        self._digits = _digits(self.sizes, has_gaps.astype(int), widest)
        weights, n = np.ones(n_rows) if weights is None else weights, 0
        rows = np.empty((n_rows, len(self._digits.starts) - 1), np.int32)
        slots, masses = np.full(2 << n_rows.bit_length(), -1), np.empty(n_rows)
        for cut in spans(n_rows, ADDITIONS_AT_ONCE / codes.shape[1]):
            check_interrupt()
            part = frozen(codes[cut], np.int32), frozen(weights[cut], float)
            n = _bundle(self._digits, *part, slots, rows, masses, n)
        self._rows, self.weights = frozen(rows[:n]), frozen(masses[:n])

    @property
    def width(self) -> int:
        """The entries that `beside` needs for each combination of its columns' codes."""
        return int(self._digits.starts[-1])

    def keys(self, columns: Sequence[int], cut: slice = slice(None)) -> Ints:
        """Return each distinct row's place in a table of these columns, or −1 at a gap."""
        keys = np.empty(len(rows := self._rows[cut]), int)
        _keys(self._digits, rows, frozen(columns, int), self.sizes, keys)
        return keys

    def table(self, columns: Sequence[int]) -> Floats:
        """Return the weights of the rows that have these columns, with an axis for each."""
        shape = self.sizes[list(columns)].tolist()
        found = np.bincount(self.keys(columns) + 1, self.weights, math.prod(shape) + 1)
        return found[1:].reshape(shape)

    def beside(self, columns: Sequence[int]) -> Floats:
        """Return the tables of these columns and each column in turn, joined on the last axis."""
        shape = self.sizes[list(columns)].tolist()
        size = (n_keys := math.prod(shape)) * self.width
        require_memory(24 * size, "A table of counts", "Some column has too many categories.")

        def count(span: slice) -> Floats:
            table = np.zeros((n_keys, self.width))
            for part in spans(span.stop - span.start, KEYS_AT_ONCE):
                check_interrupt()
                cut = slice(span.start + part.start, span.start + part.stop)
                keys = frozen(self.keys(columns, cut))
                add_rows(self._rows[cut], keys, self.weights[cut], self._digits.starts, table)
            return table

        cuts = spans(len(self._rows), max(ADDITIONS_AT_ONCE, 32 * size) / self._rows.shape[1])
        n_threads = thread_count(self._n_jobs, ADDITION_COST * self._rows.size)
        out = np.zeros((n_keys, self.starts[-1]))
        _unbundle(self._digits, ordered_total(count, cuts, n_threads), self.starts, out)
        return out.reshape(*shape, self.starts[-1])
