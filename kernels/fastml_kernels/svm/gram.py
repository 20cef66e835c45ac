"""The Gram matrix K[i, j] = K(xᵢ, xⱼ), as kernel machines see it: a few rows at a time.

No machine holds the matrix. It picks some columns, and asks for rows of them to be poured into a
`Sink`, which adds them up with weights and may keep some. Dense, sparse and given matrices differ
only in how they compute those rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    load,
    load_some,
    store_some,
    strip_lanes,
    zeros,
)

# Kernel values beyond this leave no room to square their weighted sums.
LARGEST_VALUE = 1e140
# Rows that are added up in registers at once. More save stores; fewer suit the prefetcher.
ROWS_AT_ONCE = 8


class Sink(NamedTuple):
    """sums += weights[r]·row r, and kept[slots[r]] = row r unless the slot is negative."""

    weights: Floats
    sums: Floats
    slots: Ints
    kept: Floats


def summing(weights: Floats, sums: Floats, dtype: Any) -> Sink:
    """Return the sink that keeps no row."""
    return Sink(weights, sums, np.full(len(weights), -1), np.empty((0, 0), dtype))


def keeping(out: Floats, n_columns: int) -> Sink:
    """Return the sink that writes every row to the first columns of `out`."""
    return Sink(np.zeros(len(out)), np.zeros(n_columns), np.arange(len(out)), out)


# Pours these rows of some columns into a sink, on this many threads.
Columns: TypeAlias = Callable[[Ints, Sink, int], None]


class Costs(NamedTuple):
    """A weighted sum of r rows costs sweep + r·value multiply-adds for each column."""

    sweep: float
    value: float


class Gram(Protocol):
    """A kernel function on some rows."""

    dtype: Any  # of the values
    costs: Costs
    is_thread_safe: bool
    is_worth_keeping: bool  # reading a row from a cache is quicker than getting it again

    @property
    def error(self) -> float:
        """Return how far rounding may take a value."""

    def columns(self, chosen: Ints, others: Matrix | None = None) -> Columns:
        """Return the columns of the chosen rows: of these same rows, or of `others`."""

    def rough(self) -> "Gram | None":
        """Return the same matrix in float32, if that is quicker and close."""


@inline
def padded(count: int) -> int:
    """Return the length that holds `count` values in whole strips."""
    return count + -count % WIDEST_STRIP


def product(gram: Gram, rows: Ints, weights: Floats, columns: Ints, n_threads: int) -> Floats:
    """Return weights @ K[rows, columns]."""
    sums, used = np.zeros(len(columns)), np.flatnonzero(weights)
    if len(used):
        gram.columns(columns)(rows[used], summing(weights[used], sums, gram.dtype), n_threads)
    return sums


def check_size(largest: float) -> float:
    """Return the size of the largest kernel value, unless it is too large to work with."""
    if not largest <= LARGEST_VALUE:
        raise ValueError(
            f"The kernel overflows: its values reach {largest:.3g}, too large for float64. "
            "Scale the columns, as StandardScaler does, or lower gamma or degree."
        )
    return largest


@kernel
def add_kept(sink: Sink, span: tuple[int, int]) -> None:
    """Add Σ weights[r]·kept[slots[r]] to a span of the sums."""
    weights, sums, slots, kept = sink
    width = strip_lanes(kept)
    for first in range(0, len(slots), ROWS_AT_ONCE):
        for j in range(span[0], span[1], width):
            total, count = zeros(kept, width), span[1] - j
            for r in range(first, min(first + ROWS_AT_ONCE, len(slots))):
                row = load_some(kept, (slots[r], j), width, count)
                total = fma(row, convert(load(weights, r, 1), kept), total)
            store_some(sums, j, load_some(sums, j, width, count) + convert(total, sums), count)
