"""The columns of the binned rows: the units in which rows are added to a histogram.

A *column* is a byte of a binned row, which holds one feature or a bundle of them, or the 32-bit
word of a *wide* feature (see `data/binning`). The bytes are numbered first.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.binning import BYTE_VALUES, Bins
from fastml_kernels.runtime.arrays import Ints, frozen
from fastml_kernels.runtime.compilation import inline

# Bins from one byte to the next in a column histogram. At a power of two, all the bytes would
# compete for a few cache sets.
BYTE_STRIDE = BYTE_VALUES + 8


class Columns(NamedTuple):
    """Where each column is in a binned row and in a column histogram, and which features it has."""

    n_bytes: int  # the columns that are not wide
    byte_offsets: Ints  # in a binned row
    n_values: Ints
    histogram_starts: Ints  # if all are drawn. The last item is the length of a column histogram.
    feature_starts: Ints  # column c holds `features[feature_starts[c] : feature_starts[c + 1]]`
    features: Ints  # in each column, from the highest digit to the lowest
    multipliers: Ints  # for each feature, as in `Bins`
    radices: Ints


def columns_of(bins: Bins) -> Columns:
    """Return the columns of rows that are binned by these bins."""
    features = np.lexsort((-bins.radices, -bins.multipliers, bins.byte_offsets))
    byte_offsets, feature_starts = np.unique(bins.byte_offsets[features], return_index=True)
    n_values = np.multiply.reduceat(bins.radices[features], feature_starts)
    is_wide = n_values > BYTE_VALUES
    lengths = 2 * np.where(is_wide, n_values, BYTE_STRIDE)
    return Columns(
        n_bytes=int(np.count_nonzero(~is_wide)),
        byte_offsets=frozen(byte_offsets),
        n_values=frozen(n_values),
        histogram_starts=frozen(np.append(0, lengths.cumsum())),
        feature_starts=frozen(np.append(feature_starts, len(features))),
        features=frozen(features),
        multipliers=frozen(bins.multipliers),
        radices=frozen(bins.radices),
    )


@inline
def feature_span(columns: Columns, column: int) -> slice:
    """Return where a column's features are in `columns.features`."""
    return slice(columns.feature_starts[column], columns.feature_starts[column + 1])


@inline
def sums_span(columns: Columns, drawn: Ints, position: int) -> slice:
    """Return the part of a column histogram that holds column `drawn[position]`.

    The bytes that a tree has drawn lie side by side, so that a loop over them has a fixed stride.
    """
    column = drawn[position]
    start = columns.histogram_starts[position if column < columns.n_bytes else column]
    return slice(start, start + 2 * columns.n_values[column])
