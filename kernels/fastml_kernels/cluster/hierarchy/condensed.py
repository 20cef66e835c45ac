"""The condensed matrix: each row's distances to the rows before it."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import parallel_map, spans

# Rows that are stored as one rectangle, so that tiles can write them in place.
BAND = 64
# Distances down a column are a cache line each. So many are asked for ahead of their use.
AHEAD = 48


class Triangle(NamedTuple):
    """The distance between rows i and j < i is `values[starts[i] + j]`."""

    values: Floats
    starts: Ints


def triangle(space: Space, advice: str, verbose: int = 0) -> Triangle:
    """Return all the distances, or refuse at once with the advice."""
    n = space.n_rows
    require_memory(4 * n * (n + 2 * BAND), f"The matrix of distances between {n:,} rows", advice)
    # A width of an odd number of cache lines spreads a column over all the cache's sets.
    widths = np.minimum((np.arange(n) // BAND + 1) * BAND + 8, n)
    starts = widths.cumsum() - widths
    values = np.empty(widths.sum())

    def fill(band: slice) -> None:
        rows, width = np.arange(band.start, band.stop), widths[band.start]
        out = values[starts[band.start] :][: len(rows) * width].reshape(-1, width)
        space.write(rows, slice(0, width), out)
        advance(out.size)

    with progress("distances", len(values), verbose, "pair") as advance:
        parallel_map(fill, spans(n, BAND)[::-1], space.threads(len(values)))
    return Triangle(values, starts)
