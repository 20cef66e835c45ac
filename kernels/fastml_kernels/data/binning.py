"""Binning: each feature's value becomes a small integer, so that a row is a few bytes.

A feature's missing values have the bin after its last. Features of few bins are *bundled* in one
byte, as the digits of a mixed-radix number, so eight binary features cost as much as one. A *wide*
feature has more bins than a byte can tell apart. It takes a 32-bit word, after all the bytes.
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
    learn_edges,
)
from fastml_kernels.data.quantiles import concatenated, search_sorted
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, working
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import bits, count_bits, load
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

BYTE_VALUES = 256
# The limit on `max_bins`. With the bin of missing values, a feature's bins then fit in 16 bits.
MAX_BINS = 2**16 - 1
# A value is compared with this many edges at once: to find its group of bins, and then its bin.
GROUP_BINS = 16
# Among no more bins than this, a binary search is quicker.
MAX_BISECTED_BINS = 7
# A binned row is padded to whole words of this many bytes.
WORD_BYTES = 4
# Among more than `max_bins` categories, one needs this many rows for a bin of its own. Fewer would
# learn more about rare ids, and more of the noise in an uninformative feature.
MIN_SAMPLES_PER_BIN = 7
# In choosing edges a row counts as at least this fraction of the mean weight, so that a group of
# light rows has bins of its own.
MIN_RELATIVE_WEIGHT = 0.25
# Those weights keep this many bits of the heaviest. Their sums are then exact in any order, so that
# sparse rows, whose zeros are weighed together, get the edges of dense ones.
WEIGHT_BITS = 28


class Bins(NamedTuple):
    """The map from values to bins, and where each feature's bin is stored in a binned row.

    Bin b of a numeric feature j holds upper_edge(j, b − 1) < x ≤ upper_edge(j, b), and the last
    edge is ∞. Category c of a categorical one is in bin `category_bins[category_starts[j] + c]`.
    The fields other than `edges` and `category_bins` have an item for each feature.
    """

    edges: Floats
    edge_starts: Ints
    n_bins: Ints  # without the bin of missing values
    category_starts: Ints  # −1 for a numeric feature
    n_categories: Ints
    category_bins: Ints
    byte_offsets: Ints  # the feature's byte in a row, or the first byte of its word
    multipliers: Ints  # the place value of the feature's digit in that byte
    radices: Ints  # `n_bins`, and one more if the feature may have missing values


@inline
def upper_edge(bins: Bins, feature: int, b: int) -> float:
    """Return the highest value in bin b of a numeric feature."""
    return bins.edges[bins.edge_starts[feature] + b]


def edges_of(bins: Bins, feature: int) -> Floats:
    """Return the upper edges of all of a numeric feature's bins."""
    start = bins.edge_starts[feature]
    return bins.edges[start : start + bins.n_bins[feature]]


def _bundle(radices: list[int]) -> tuple[Ints, Ints]:
    """Return each feature's byte and multiplier, by greedy bin packing.

    The feature with the most bins starts a byte, and those with the fewest fill it.
    """
    remaining = deque(np.argsort(radices, kind="stable").tolist())
    byte_offsets = np.empty(len(radices), int)
    multipliers = np.empty(len(radices), int)
    n_bytes = 0
    while remaining:
        multiplier = 1
        while remaining and multiplier * radices[remaining[0]] <= BYTE_VALUES:
            j = remaining.pop() if multiplier == 1 else remaining.popleft()
            byte_offsets[j] = n_bytes
            multipliers[j] = multiplier
            multiplier *= radices[j]
        n_bytes += 1
    return byte_offsets, multipliers


def row_layout(radices: Ints) -> tuple[Ints, Ints]:
    """Return the byte offset and the multiplier of every feature, wide or not."""
    is_wide = radices > BYTE_VALUES
    byte_offsets = np.zeros_like(radices)
    multipliers = np.ones_like(radices)
    byte_offsets[~is_wide], multipliers[~is_wide] = _bundle(radices[~is_wide].tolist())
    first_wide_word = byte_offsets.max() // WORD_BYTES + 1
    byte_offsets[is_wide] = WORD_BYTES * (first_wide_word + np.arange(is_wide.sum()))
    return byte_offsets, multipliers


def row_bytes(byte_offsets: Ints) -> int:
    """Return the length of a binned row."""
    return (int(byte_offsets.max()) // WORD_BYTES + 1) * WORD_BYTES


def _count_categories(codes: Floats, n_categories: int) -> Ints:
    """Return the number of rows of each category, followed by the number of missing values."""
    indices = np.where(codes >= 0, codes, n_categories).astype(int)
    return np.bincount(indices, minlength=n_categories + 1)


def _count_categories_in_part(
    n_categories: Mapping[int, int], X: Floats, sample_weight: Floats
) -> dict[int, Ints]:
    return {j: _count_categories(X[:, j][sample_weight > 0], n) for j, n in n_categories.items()}


def _bin_categories(
    counts: Ints, n_missing: int, max_bins: int, min_samples: int
) -> tuple[Ints, int]:
    """Return each category's bin, and the number of bins. A category with no rows is missing.

    Among more than `max_bins` categories, those with fewer than `min_samples` rows have one bin
    together. If no value is missing, that is the bin of missing values, so that an unseen category
    is treated as a rare one.
    """
    n_bins = int(np.count_nonzero(counts))
    ranks = np.empty(len(counts), int)
    ranks[np.argsort(-counts, kind="stable")] = np.arange(len(counts))
    n_frequent = int(np.count_nonzero(counts >= min_samples))
    if n_bins > max(max_bins, n_frequent):
        ranks = np.minimum(ranks, n_frequent)
        n_bins = n_frequent + 1 if n_missing else n_frequent
    return np.where(counts > 0, ranks, n_bins), n_bins


def weights_for_edges(sample_weight: Floats) -> Floats:
    """Return what each row counts for in choosing edges."""
    heaviest = sample_weight.max()
    if sample_weight.min() == heaviest:
        return sample_weight
    raised = np.maximum(sample_weight, MIN_RELATIVE_WEIGHT * sample_weight.mean(), dtype=float)
    unit = np.ldexp(1.0, np.frexp(heaviest)[1] - WEIGHT_BITS)
    raised /= unit
    np.ceil(raised, out=raised)
    raised *= unit
    return raised


def learn_bins(
    X: Floats,
    rows: Ints,
    sample_weight: Floats,
    n_categories: Mapping[int, int],
    max_bins: int,
    n_jobs: int | None = None,
    min_samples_per_bin: int = MIN_SAMPLES_PER_BIN,
    population: Population | None = None,
) -> Bins:
    """Return the bins of these rows, or of the `population` that X is a sample of.

    `sample_weight` has an item for each of the `rows`, and `n_categories` one for each categorical
    feature.
    """
    n_features = X.shape[1]
    numeric = [j for j in range(n_features) if j not in n_categories]
    numeric_edges, may_be_missing = learn_edges(
        X, rows, weights_for_edges(sample_weight), numeric, max_bins, n_jobs, population
    )
    no_edges = np.array([np.inf])
    edges, edge_starts = concatenated([numeric_edges.get(j, no_edges) for j in range(n_features)])
    n_bins = np.diff(edge_starts)

    category_bins = [np.empty(0, int)] * n_features
    counts_by_part = []
    if population is not None and n_categories:
        counts_by_part = population.map_parts(partial(_count_categories_in_part, n_categories))

    def learn_categories(j: int) -> None:
        if counts_by_part:
            counts = np.sum([part[j] for part in counts_by_part], axis=0)
        else:
            counts = _count_categories(X[:, j][rows], n_categories[j])
        counts, n_missing = counts[:-1], counts[-1]
        category_bins[j], n_bins[j] = _bin_categories(
            counts, n_missing, min(max_bins, BYTE_VALUES - 1), min_samples_per_bin
        )
        are_some_merged = n_bins[j] != np.count_nonzero(counts)
        may_be_missing[j] = n_missing > 0 or are_some_merged

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * len(n_categories))
    parallel_map(learn_categories, list(n_categories), n_threads)
    table_lengths = np.array([len(table) for table in category_bins])
    category_starts = table_lengths.cumsum() - table_lengths
    category_starts[numeric] = -1
    has_missing_bin = np.array([may_be_missing[j] for j in range(n_features)])
    radices = n_bins + (has_missing_bin | (n_bins >= BYTE_VALUES))
    byte_offsets, multipliers = row_layout(radices)
    return Bins(
        edges=edges,
        edge_starts=edge_starts[:-1],
        n_bins=frozen(n_bins),
        category_starts=frozen(category_starts),
        n_categories=frozen(table_lengths),
        category_bins=frozen(np.concatenate(category_bins)),
        byte_offsets=frozen(byte_offsets),
        multipliers=frozen(multipliers),
        radices=frozen(radices),
    )


class _GroupedEdges(NamedTuple):
    """The features' edges rounded to float32, of which a vector holds twice as many."""

    is_usable: Ints  # whether the feature has a suitable number of edges, and they stay distinct
    last_of_groups: Floats  # (n_features, GROUP_BINS)
    edges: Floats  # (n_features, BYTE_VALUES), padded with ∞


def _grouped_edges(bins: Bins) -> _GroupedEdges:
    last_bins = np.where(bins.category_starts < 0, bins.n_bins - 1, 0)
    positions = np.minimum(np.arange(BYTE_VALUES), last_bins[:, None])
    edges = aligned_empty(positions.shape, np.float32)
    with np.errstate(over="ignore", under="ignore"):
        edges[:] = bins.edges[bins.edge_starts[:, None] + positions]
    are_distinct = np.count_nonzero(edges[:, 1:] > edges[:, :-1], axis=1) == last_bins
    is_usable = are_distinct & (last_bins >= MAX_BISECTED_BINS)
    return _GroupedEdges(is_usable, frozen(edges[:, GROUP_BINS - 1 :: GROUP_BINS]), frozen(edges))


@inline
def _search_groups(
    grouped: _GroupedEdges, ascending: Floats, X: Floats, j: int, positions: Ints
) -> None:
    """Write to `positions[i]` how many of feature j's `ascending` edges are below X[i, j].

    The search in float32 misses at most one edge, which rounds to the same number as the value.
    """
    last_of_groups = load(grouped.last_of_groups, (j, 0), GROUP_BINS)
    rounded = grouped.edges[j]
    for i in range(len(X)):
        positions[i] = GROUP_BINS * count_bits(bits(last_of_groups < X[i, j]))
    for i in range(len(X)):
        first = np.int64(positions[i])
        n_below = first + count_bits(bits(load(rounded, first, GROUP_BINS) < X[i, j]))
        positions[i] = n_below + (ascending[np.uint64(n_below)] < X[i, j])


@kernel
def _bin_block(
    bins: Bins, grouped: _GroupedEdges, X: Floats, X_binned: Ints, words: Ints, row_bins: Ints
) -> None:
    """Bin X, by a search among the edges for numbers and by a table for categories.

    X_binned[i, byte_offsets[j]] += multipliers[j] · bin(X[i, j])

    `X_binned` is (n_samples, n_bytes) and starts as zeros. `words` is the same memory as uint32,
    where wide features go. `row_bins` is a workspace of `ROWS_AT_ONCE` integers.
    """
    for start in range(0, len(X), ROWS_AT_ONCE):
        block = X[start : start + ROWS_AT_ONCE]
        out = X_binned[start:]
        for j in range(X.shape[1]):
            category_start = bins.category_starts[j]
            missing_bin = bins.n_bins[j]
            byte = np.uint64(bins.byte_offsets[j])
            multiplier = bins.multipliers[j]
            if category_start < 0:
                edges = bins.edges[bins.edge_starts[j] : bins.edge_starts[j] + missing_bin]
                if grouped.is_usable[j]:
                    _search_groups(grouped, edges, block, j, row_bins)
                else:
                    search_sorted(edges, block, j, row_bins)
            else:
                for i in range(len(block)):
                    code = block[i, j]
                    if code >= 0:
                        row_bins[i] = bins.category_bins[category_start + int(code)]
                    else:
                        row_bins[i] = missing_bin
            if bins.radices[j] > missing_bin:
                for i in range(len(block)):
                    row_bins[i] = missing_bin if np.isnan(block[i, j]) else row_bins[i]
            if bins.radices[j] > BYTE_VALUES:
                for i in range(len(block)):
                    words[start + i, bins.byte_offsets[j] // WORD_BYTES] = row_bins[i]
            else:
                for i in range(len(block)):
                    out[i, byte] += multiplier * row_bins[i]


def bin_rows(bins: Bins, X: Floats, rows: Ints, n_jobs: int | None = None) -> Ints:
    """Return these rows as (len(rows), n_bytes) bytes.

    `rows` is sorted, and holds only rows that the bins were learned from.
    """
    n_bytes = row_bytes(bins.byte_offsets)
    require_memory(len(rows) * n_bytes, "Binning X")
    X_binned = aligned_empty((len(rows), n_bytes), np.uint8)
    grouped = _grouped_edges(bins)

    def bin_span(span: slice) -> None:
        block = working(X[span if len(rows) == len(X) else rows[span]])
        out = X_binned[span]
        out[:] = 0
        row_bins = np.empty(ROWS_AT_ONCE, np.uint32)
        _bin_block(bins, grouped, block, out, out.view(np.uint32), row_bins)

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * X.shape[1])
    parallel_map(bin_span, spans(len(rows), VALUES_AT_ONCE / X.shape[1]), n_threads)
    return frozen(X_binned)
