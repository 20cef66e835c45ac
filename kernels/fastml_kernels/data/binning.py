"""Columns as bytes. A column's missing values have the bin after its last.

Columns of few bins share a byte, as the digits of one number: eight yes-or-no columns cost one.
A *wide* column has more bins than a byte can tell apart. It takes a word, after all the bytes.
"""

from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.bin_edges import (
    ROWS_AT_ONCE,
    VALUE_COST,
    VALUES_AT_ONCE,
    Population,
    count_below,
    learn_edges,
)
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, working
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Rows are padded to whole words of this many columns.
WORD, BYTE = 4, 256
# Among more than `max_bins` categories, one needs so many rows for a bin of its own. Fewer would
# learn more of rare ids, and more of the noise in a column that says nothing.
MIN_ROWS_OF_BIN = 7
# In choosing edges a row counts as at least this fraction of the mean weight, so that a light
# group has bins of its own.
MIN_RELATIVE_WEIGHT = 0.25


class Bins(NamedTuple):
    """Numeric bin b holds edges[b − 1] < x ≤ edges[b]. The last edges are infinite."""

    edges: Floats  # (columns, BYTE)
    n_bins: Ints  # without the missing values'
    starts: Ints  # category c of column j is in bin `of_codes[starts[j] + c]`; −1 if numeric
    n_codes: Ints
    of_codes: Ints
    bytes: Ints  # the column's byte in a row, or the first of its word
    units: Ints  # what its bin is multiplied by there
    sizes: Ints  # its bins, with the missing values' unless it is known to have none


class Bundles(NamedTuple):
    """Byte b holds `columns[firsts[b]:firsts[b + 1]]`. Its value v is column j's `bins[j, v]`."""

    firsts: Ints
    columns: Ints
    n_values: Ints
    bytes: Ints  # of each column
    bins: Ints
    wide_columns: Ints  # those in a row's last words


def _share_bytes(sizes: list[int]) -> tuple[Ints, Ints]:
    """Return each column's byte and unit. The largest left starts a byte; the smallest fill it."""
    waiting, n_bytes = deque(np.argsort(sizes, kind="stable").tolist()), 0
    places, units = np.empty(len(sizes), int), np.empty(len(sizes), int)
    while waiting:
        unit = 1
        while waiting and unit * sizes[waiting[0]] <= BYTE:
            j = waiting.pop() if unit == 1 else waiting.popleft()
            places[j], units[j], unit = n_bytes, unit, unit * sizes[j]
        n_bytes += 1
    return places, units


def _row_layout(sizes: Ints) -> tuple[Ints, Ints]:
    """Return the byte and the unit of every column, wide or not."""
    is_wide, places, units = sizes > BYTE, np.zeros_like(sizes), np.ones_like(sizes)
    places[~is_wide], units[~is_wide] = _share_bytes(sizes[~is_wide].tolist())
    places[is_wide] = WORD * (places.max() // WORD + 1 + np.arange(is_wide.sum()))
    return places, units


def bundles_of(bins: Bins) -> Bundles:
    """Return the way back from bytes to bins."""
    is_wide = bins.sizes > BYTE
    columns = bins.bytes.argsort(kind="stable")[: np.count_nonzero(~is_wide)]
    firsts = np.append(0, np.bincount(bins.bytes[columns]).cumsum())
    digits = (np.arange(BYTE) // bins.units[:, None] % bins.sizes[:, None]).astype(np.uint8)
    n_values = np.multiply.reduceat(bins.sizes[columns], firsts[:-1])
    fields = firsts, columns, n_values, bins.bytes, digits, np.flatnonzero(is_wide)
    return Bundles(*map(frozen, fields))


def _count_categories(codes: Floats, n_categories: int) -> Ints:
    """Return the number of rows of each category and, last, of those that have none."""
    places = np.where(codes >= 0, codes, n_categories).astype(int)
    return np.bincount(places, minlength=n_categories + 1)


def _count_in_part(n_categories: Mapping[int, int], X: Floats, weights: Floats) -> dict[int, Ints]:
    return {j: _count_categories(X[:, j][weights > 0], n) for j, n in n_categories.items()}


def category_bins(counts: Ints, n_missing: int, max_bins: int, min_rows: int) -> tuple[Ints, int]:
    """Return each category's bin, and their number. The absent are missing.

    Among more than `max_bins` categories, those of too few rows share a bin. If no value is missing
    it is the missing values', so that an unseen category is taken for a rare one.
    """
    n_bins, ranks = int(np.count_nonzero(counts)), np.empty(len(counts), int)
    ranks[np.argsort(-counts, kind="stable")] = np.arange(len(counts))
    n_frequent = int(np.count_nonzero(counts >= min_rows))
    if n_bins > max(max_bins, n_frequent):
        ranks, n_bins = np.minimum(ranks, n_frequent), n_frequent + 1 if n_missing else n_frequent
    return np.where(counts > 0, ranks, n_bins), n_bins


def learn_bins(
    X: Floats,
    rows: Ints,
    weights: Floats,
    n_categories: Mapping[int, int],
    max_bins: int,
    n_jobs: int | None = None,
    min_category_rows: int = MIN_ROWS_OF_BIN,
    population: Population | None = None,
) -> Bins:
    """Return the bins of these rows, or of the `population` that X is a sample of."""
    n_columns = X.shape[1]
    edges, n_bins = np.full((n_columns, BYTE), np.inf), np.empty(n_columns, int)
    numeric = [j for j in range(n_columns) if j not in n_categories]
    masses = np.maximum(weights, MIN_RELATIVE_WEIGHT * weights.mean())
    found, may_be_missing = learn_edges(X, rows, masses, numeric, max_bins, n_jobs, population)
    for j, own in found.items():
        edges[j, : len(own)], n_bins[j] = own, len(own) + 1

    parts, tables = [], [np.empty(0, int)] * n_columns
    if population is not None and n_categories:
        parts = population.each(partial(_count_in_part, n_categories))

    def learn_categories(j: int) -> None:
        if parts:
            counts = np.sum([part[j] for part in parts], axis=0)
        else:
            counts = _count_categories(X[:, j][rows], n_categories[j])
        counts, n_missing = counts[:-1], counts[-1]
        tables[j], n_bins[j] = category_bins(counts, n_missing, max_bins, min_category_rows)
        are_all_kept = n_bins[j] == np.count_nonzero(counts)
        may_be_missing[j] = n_missing > 0 or not are_all_kept or n_bins[j] >= BYTE

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * len(n_categories))
    parallel_map(learn_categories, list(n_categories), n_threads)
    n_codes = np.array([len(table) for table in tables])
    starts = n_codes.cumsum() - n_codes
    starts[numeric] = -1
    sizes = n_bins + [may_be_missing[j] for j in range(n_columns)]
    fields = edges, n_bins, starts, n_codes, np.concatenate(tables), *_row_layout(sizes), sizes
    return Bins(*map(frozen, fields))


@kernel
def _bin(bins: Bins, X: Floats, out: Ints, words: Ints, found: Ints) -> None:
    """`words` is the same memory as `out`."""
    for first in range(0, len(X), ROWS_AT_ONCE):
        block, own = X[first : first + ROWS_AT_ONCE], out[first:]
        for j in range(X.shape[1]):
            start, missing = bins.starts[j], bins.n_bins[j]
            byte, unit = np.uint64(bins.bytes[j]), bins.units[j]
            if start < 0:
                count_below(bins.edges[j], missing - 1, block, j, found)
            else:
                for i in range(len(block)):
                    code = block[i, j]
                    found[i] = bins.of_codes[start + int(code)] if code >= 0 else missing
            if bins.sizes[j] > BYTE:
                for i in range(len(block)):
                    words[first + i, bins.bytes[j] // WORD] = found[i]
            else:
                for i in range(len(block)):
                    x, b = block[i, j], int(found[i])
                    own[i, byte] += unit * (b if x == x else missing)


def binned(bins: Bins, X: Floats, rows: Ints, n_jobs: int | None = None) -> Ints:
    """Return the bytes of these rows, which are in order and those that the bins came from."""
    shape = len(rows), (int(bins.bytes.max()) // WORD + 1) * WORD
    require_memory(shape[0] * shape[1], "Binning X")
    out = aligned_empty(shape, np.uint8)

    def run(cut: slice) -> None:
        out[cut] = 0
        _bin(
            bins,
            working(X[cut if len(rows) == len(X) else rows[cut]]),
            out[cut],
            out[cut].view(np.uint32),
            np.empty(ROWS_AT_ONCE, np.uint32),
        )

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * X.shape[1])
    parallel_map(run, spans(len(rows), VALUES_AT_ONCE / X.shape[1]), n_threads)
    return frozen(out)
