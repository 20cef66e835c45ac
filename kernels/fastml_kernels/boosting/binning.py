"""Columns as bytes. A column's missing values have the bin after its last.

Columns of few bins share a byte, as the digits of one number: eight yes-or-no columns cost one.
"""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, working
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import highest_bit
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.tree.nodes import midpoints

# Rows are padded to whole words of this many columns.
WORD, BYTE = 4, 256
# Rows that each column takes in turn, while they are in cache.
ROWS_AT_ONCE = 128
SAMPLE_ROWS, VALUES_AT_ONCE, VALUE_COST = 200_000, 2**18, 100


class Bins(NamedTuple):
    """Numeric bin b holds edges[b − 1] < x ≤ edges[b]. The last edges are infinite."""

    edges: Floats  # (columns, BYTE)
    n_bins: Ints  # without the missing values'
    starts: Ints  # category c of column j is in bin `of_codes[starts[j] + c]`; −1 if numeric
    n_codes: Ints
    of_codes: Ints
    bytes: Ints  # the column's byte in a row
    units: Ints  # what its bin is multiplied by there
    sizes: Ints  # its bins, with the missing values' unless it is known to have none


class Bundles(NamedTuple):
    """Byte b holds `columns[firsts[b]:firsts[b + 1]]`. Its value v is column j's `bins[j, v]`."""

    firsts: Ints
    columns: Ints
    n_values: Ints
    bytes: Ints  # of each column
    bins: Ints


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


def bundles_of(bins: Bins) -> Bundles:
    """Return the way back from bytes to bins."""
    columns = bins.bytes.argsort(kind="stable")
    firsts = np.append(0, np.bincount(bins.bytes).cumsum())
    digits = np.arange(BYTE) // bins.units[:, None] % bins.sizes[:, None]
    n_values = np.multiply.reduceat(bins.sizes[columns], firsts[:-1])
    return Bundles(*map(frozen, (firsts, columns, n_values, bins.bytes, digits.astype(np.uint8))))


def quantile_edges(values: Floats, weights: Floats | None, max_bins: int) -> Floats:
    """Return midpoints that cut the known values into bins of about equal weight.

    A value that is heavier than a bin counts as just one, which leaves more for the others.
    """
    order = slice(None) if weights is None else values.argsort()
    ordered = np.sort(values) if weights is None else values[order]
    ordered = ordered[: ordered.searchsorted(np.nan)]
    firsts = np.append(0, 1 + np.flatnonzero(ordered[1:] != ordered[:-1]))
    if len(firsts) > max_bins:
        masses = np.diff(firsts, append=len(ordered)).astype(float)
        if weights is not None:
            masses = np.add.reduceat(weights[order][: len(ordered)], firsts)
        while masses.max() > 1.001 * (full := masses.sum() / max_bins):
            heavy = masses > full
            masses = np.minimum(masses, masses[~heavy].sum() / max(1, max_bins - heavy.sum()))
        held = masses.cumsum()
        chosen = (held - masses / 2).searchsorted(held[-1] * np.arange(max_bins) / max_bins)
        firsts = firsts[np.unique(np.minimum(chosen, len(firsts) - 1))]
    return midpoints(ordered[firsts[1:] - 1].astype(float), ordered[firsts[1:]].astype(float))


def category_bins(codes: Floats, n_categories: int, max_bins: int) -> tuple[Ints, int]:
    """Return each code's bin, and their number. The rarest share one; the absent are missing."""
    counts = np.bincount(codes[codes >= 0].astype(int), minlength=n_categories)
    n_bins, places = min(max_bins, int(np.count_nonzero(counts))), np.empty(len(counts), int)
    places[np.argsort(-counts, kind="stable")] = np.arange(len(counts))
    return np.where(counts > 0, np.minimum(places, n_bins - 1), n_bins), n_bins


def learn_bins(
    X: Floats,
    rows: Ints,
    weights: Floats,
    n_categories: Mapping[int, int],
    max_bins: int,
    n_jobs: int | None = None,
    has_more: bool = False,
) -> Bins:
    """Return the bins of these rows. Edges come from a fixed sample, if they are many.

    `has_more` says that other rows will be binned too.
    """
    n_columns, places = X.shape[1], np.arange(len(rows))
    if len(rows) > SAMPLE_ROWS:
        places = np.sort(stream(0).choice(len(rows), SAMPLE_ROWS, replace=False, shuffle=False))
    sample, masses = rows[places], weights[places] if np.ptp(weights) else None
    edges, n_bins = np.full((n_columns, BYTE), np.inf), np.empty(n_columns, int)
    may_lack = np.full(n_columns, has_more or len(sample) < len(rows))

    def learn(j: int) -> Ints:
        values = working(X[:, j][rows if j in n_categories else sample])
        may_lack[j] |= not values.min() >= (0 if j in n_categories else -np.inf)
        if j in n_categories:
            of_codes, n_bins[j] = category_bins(values, n_categories[j], max_bins)
            return of_codes
        own = quantile_edges(values, masses, max_bins)
        edges[j, : len(own)], n_bins[j] = own, len(own) + 1
        return np.empty(0, int)

    n_threads = thread_count(n_jobs, VALUE_COST * len(sample) * n_columns)
    tables = parallel_map(learn, range(n_columns), n_threads)
    n_codes = np.array([len(table) for table in tables])
    starts = n_codes.cumsum() - n_codes
    starts[[j not in n_categories for j in range(n_columns)]] = -1
    shared = *_share_bytes((n_bins + may_lack).tolist()), n_bins + may_lack
    return Bins(*map(frozen, (edges, n_bins, starts, n_codes, np.concatenate(tables), *shared)))


@kernel
def _bin(bins: Bins, X: Floats, out: Ints, found: Ints) -> None:
    for first in range(0, len(X), ROWS_AT_ONCE):
        block, own = X[first : first + ROWS_AT_ONCE], out[first:]
        for j in range(X.shape[1]):
            edges, start, missing = bins.edges[j], bins.starts[j], bins.n_bins[j]
            byte, unit = np.uint64(bins.bytes[j]), bins.units[j]
            for i in range(len(block)):
                found[i] = 0
            # The rows' binary searches step together, so that none waits for its own last step.
            for level in range(highest_bit(missing - 1) if start < 0 else -1, -1, -1):
                upper = edges[(1 << level) - 1 :]
                for i in range(len(block)):
                    found[i] += int(upper[found[i]] < block[i, j]) << level
            for i in range(len(block)):
                x, b = block[i, j], int(found[i])
                if start >= 0:
                    b = bins.of_codes[start + int(x)] if x >= 0 else missing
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
            np.empty(ROWS_AT_ONCE, np.uint32),
        )

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * X.shape[1])
    parallel_map(run, spans(len(rows), VALUES_AT_ONCE / X.shape[1]), n_threads)
    return frozen(out)
