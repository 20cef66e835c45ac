"""The condensed distance matrix: the lower triangle, with a little padding after each row."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import parallel_map, spans

# A band of this many rows is stored as one rectangle, so that tiles can write it in place. Taller
# bands spend less time in Python, and waste more memory above the diagonal.
BAND_HEIGHT = 64
# Each distance down a column is in another cache line, so it is prefetched this many steps ahead.
PREFETCH_DISTANCE = 48


class CondensedMatrix(NamedTuple):
    """The distance between points i and j < i is `values[row_starts[i] + j]`."""

    values: Floats
    row_starts: Ints


def condensed_matrix(space: Space, memory_advice: str, verbose: int = 0) -> CondensedMatrix:
    """Return all the distances, or refuse at once with the advice if they cannot fit in memory."""
    n = space.n_rows
    purpose = f"The matrix of distances between {n:,} samples"
    require_memory(4 * n * (n + 2 * BAND_HEIGHT), purpose, memory_advice)
    # A width of an odd number of cache lines spreads a column over all the cache's sets.
    widths = np.minimum((np.arange(n) // BAND_HEIGHT + 1) * BAND_HEIGHT + 8, n)
    row_starts = widths.cumsum() - widths
    values = np.empty(widths.sum())

    def fill_band(band: slice) -> None:
        rows = np.arange(band.start, band.stop)
        width = widths[band.start]
        out = values[row_starts[band.start] :][: len(rows) * width].reshape(-1, width)
        space.write(rows, slice(0, width), out)
        advance(out.size)

    widest_first = spans(n, BAND_HEIGHT)[::-1]
    with progress("distances", len(values), verbose, "pair") as advance:
        parallel_map(fill_band, widest_first, space.threads(len(values)))
    return CondensedMatrix(values, row_starts)
