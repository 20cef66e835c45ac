"""Binning sparse rows, to bytes or to lists of bins, whichever is quicker to add to a histogram.

Rows of few features, such as one-hot columns beside numbers, become the bundled bytes of
`binning`, which are then no longer than a few for each stored value.

Any other row becomes the list of its bins that do not hold zero. The features' bins are numbered
one after another, so a stored value is one integer whichever its feature. Mutually exclusive
features are thereby bundled (Ke et al., 2017) with no conflict: any number of one-hot columns cost
each row one integer and one addition to a histogram. The features lie in *blocks* of consecutive
ones, each with its own lists and its own numbers of bins. A block is one thread's task.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.bin_edges import VALUE_COST
from fastml_kernels.data.binning import BYTE_VALUES, WORD_BYTES, Bins, row_bytes, row_layout
from fastml_kernels.data.sparse_columns import BinnedColumns, bin_columns, even_cuts
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen, round_up
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import parallel_map, thread_count

# The most memory that binning takes for each stored value, in bytes.
BYTES_PER_VALUE = 40
# A listed value costs a tree about as much as this many bytes of a row.
MAX_BYTES_PER_VALUE = 6
# A block has about this many of a row's values. More blocks have histograms that fit in cache
# better, but every row costs a little in each.
BLOCK_VALUES = 8
# Blocks aim at no more values than this. With one column beyond that, 32 bits still count them.
MAX_BLOCK_VALUES = 2**27
# In dividing the features evenly, a bin and a feature count as so many stored values.
BIN_COST, FEATURE_COST = 8, 100
# Rows are read this many values at a time, so the lists end with as many spare ones.
VECTOR_VALUES = 16

FEATURE_DTYPE = np.dtype(
    [
        ("index", "i8"),  # its column in X
        ("first_bin", "i8"),  # this and the next two are by the numbers of its block
        ("zero_bin", "i8"),
        ("missing_bin", "i8"),  # its last
    ]
)


class SparseBinned(NamedTuple):
    """Binned sparse rows.

    In block k, row i has `stored_bins[value_starts[k] :][row_starts[k, i] : row_starts[k, i + 1]]`,
    in ascending order.
    """

    features: np.ndarray  # of `FEATURE_DTYPE`: those that can be split
    feature_starts: Ints  # block k has `features[feature_starts[k] : feature_starts[k + 1]]`
    value_starts: Ints
    row_starts: Ints  # (n_blocks, n_samples + 1)
    stored_bins: Ints


@kernel
def _transpose_block(
    columns: BinnedColumns,
    chosen: Ints,
    first_bins: Ints,
    row_starts: Ints,
    stored_bins: Ints,
) -> None:
    """Write the lists of the block of these `chosen` columns, by a counting sort on the rows.

    `row_starts` is (n_samples + 1,) and starts as zeros.
    """
    for k in chosen:
        for position in range(columns.starts[k], columns.starts[k + 1]):
            row_starts[columns.rows[position]] += columns.bins[position] != columns.zero_bins[k]
    for i in range(1, len(row_starts)):
        row_starts[i] += row_starts[i - 1]
    # Each row is filled from its end, which leaves its start.
    for c in range(len(chosen) - 1, -1, -1):
        k = chosen[c]
        for position in range(columns.starts[k], columns.starts[k + 1]):
            if columns.bins[position] != columns.zero_bins[k]:
                row = columns.rows[position]
                row_starts[row] -= 1
                stored_bins[row_starts[row]] = first_bins[c] + columns.bins[position]


def _block_count(n_samples: int, n_values: int, n_threads: int) -> int:
    """Return the number of blocks to aim at. The trees do not depend on it."""
    values_per_row = n_values / n_samples
    n_parts = max(1, min(n_threads, round(values_per_row)))
    n_blocks = round_up(max(1, round(values_per_row / BLOCK_VALUES)), n_parts)
    return max(n_blocks, 1 + n_values // MAX_BLOCK_VALUES)


def _as_lists(columns: BinnedColumns, chosen: Ints, n_samples: int, n_threads: int) -> SparseBinned:
    """Return the rows of the `chosen` columns as lists of bins."""
    n_stored = columns.n_stored[chosen]
    lengths = columns.n_bins[chosen] + 1
    n_blocks = _block_count(n_samples, int(n_stored.sum()), n_threads)
    feature_starts = even_cuts(n_stored + BIN_COST * lengths + FEATURE_COST, n_blocks)
    bin_starts = np.append(0, lengths.cumsum())
    first_bins = bin_starts[:-1] - np.repeat(
        bin_starts[feature_starts[:-1]], np.diff(feature_starts)
    )
    features = np.empty(len(chosen), FEATURE_DTYPE)
    features["index"] = columns.features[chosen]
    features["first_bin"] = first_bins
    features["zero_bin"] = first_bins + columns.zero_bins[chosen]
    features["missing_bin"] = first_bins + columns.n_bins[chosen]

    value_starts = np.append(0, n_stored.cumsum())[feature_starts]
    row_starts = np.zeros((len(feature_starts) - 1, n_samples + 1), np.uint32)
    stored_bins = np.zeros(value_starts[-1] + VECTOR_VALUES, np.int32)

    def transpose(block: int) -> None:
        span = slice(feature_starts[block], feature_starts[block + 1])
        out = stored_bins[value_starts[block] :]
        _transpose_block(columns, chosen[span], first_bins[span], row_starts[block], out)

    parallel_map(transpose, range(len(row_starts)), n_threads)
    return SparseBinned(features, feature_starts, value_starts, row_starts, stored_bins)


@kernel
def _write_digits(bins: Bins, columns: BinnedColumns, k: int, X_binned: Ints, words: Ints) -> None:
    """Write the bins of column k's stored values to rows that have its bin of zero.

    X_binned[i, byte_offsets[j]] += multipliers[j] · (bin(X[i, j]) − bin(0))

    `words` is the same memory as uint32, where wide features go.
    """
    j = columns.features[k]
    byte = bins.byte_offsets[j]
    for position in range(columns.starts[k], columns.starts[k + 1]):
        row = columns.rows[position]
        if bins.radices[j] > BYTE_VALUES:
            words[row, byte // WORD_BYTES] = columns.bins[position]
        else:
            change = np.int64(columns.bins[position]) - columns.zero_bins[k]
            X_binned[row, byte] += bins.multipliers[j] * change


def _with_layout(bins: Bins, columns: BinnedColumns, chosen: Ints) -> Bins:
    """Return the bins with a place for each feature in a row of bytes."""
    has_missing_bin = bins.n_bins >= BYTE_VALUES
    has_missing_bin[columns.features[chosen]] |= columns.n_missing[chosen] > 0
    radices = bins.n_bins + has_missing_bin
    byte_offsets, multipliers = row_layout(radices)
    return bins._replace(
        byte_offsets=frozen(byte_offsets), multipliers=frozen(multipliers), radices=frozen(radices)
    )


def _as_bytes(bins: Bins, columns: BinnedColumns, chosen: Ints, n_samples: int) -> Ints:
    """Return the rows of the `chosen` columns as `binning.bin_rows` would."""
    features = columns.features[chosen]
    offsets = bins.byte_offsets[features]
    digits = bins.multipliers[features] * columns.zero_bins[chosen]
    is_wide = bins.radices[features] > BYTE_VALUES
    n_bytes = row_bytes(bins.byte_offsets)
    row_of_zeros = np.bincount(offsets[~is_wide], digits[~is_wide], n_bytes).astype(np.uint8)
    row_of_zeros.view(np.uint32)[offsets[is_wide] // WORD_BYTES] = digits[is_wide]
    X_binned = aligned_empty((n_samples, n_bytes), np.uint8)
    X_binned[:] = row_of_zeros
    for k in chosen.tolist():
        _write_digits(bins, columns, k, X_binned, X_binned.view(np.uint32))
    return frozen(X_binned)


def bin_sparse_rows(
    X: Matrix,
    rows: Ints,
    sample_weight: Floats,
    max_bins: int,
    min_samples_leaf: int,
    n_jobs: int | None = None,
) -> tuple[Bins, Ints | SparseBinned]:
    """Return the bins of these sorted rows of a CSR matrix, and the rows as bytes or as lists.

    `sample_weight` has an item for each of the `rows`.
    """
    require_memory(BYTES_PER_VALUE * X.nnz, "Binning X")
    bins, columns, chosen = bin_columns(X, rows, sample_weight, max_bins, min_samples_leaf, n_jobs)
    n_values = int(columns.n_stored[chosen].sum())
    max_bytes = MAX_BYTES_PER_VALUE * n_values / len(rows)
    if X.shape[1] <= 8 * max_bytes:  # a feature that cannot be split costs about as much as a bit
        laid_out = _with_layout(bins, columns, chosen)
        if row_bytes(laid_out.byte_offsets) <= max_bytes:
            return laid_out, _as_bytes(laid_out, columns, chosen, len(rows))
    return bins, _as_lists(columns, chosen, len(rows), thread_count(n_jobs, VALUE_COST * n_values))
