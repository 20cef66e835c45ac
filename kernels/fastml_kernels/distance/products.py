"""Euclidean distances from dot products, which take under half the time of differences.

|x − y|² = |x|² + |y|² − 2·x·y, about the middle of the rows x. Where that cancels, the distance is
taken again from differences. The rest are right to about 12 digits, but equal ones may not tie: use
this for sums of distances, and not to compare them.
"""

import numpy as np

from fastml_kernels.distance.metrics import Product
from fastml_kernels.distance.reductions import Store
from fastml_kernels.distance.screen import middle
from fastml_kernels.distance.tiles import Points, exact_points, gather, padded_rows, sweep
from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    bits,
    fma,
    lane_sum,
    lanes,
    load,
    load_some,
    lowest_bit,
    zeros,
)

# A distance below this share of |x| has lost too many digits.
CANCELLED = 1 / 32
# With fewer columns, products save less than the search for those costs.
FEWEST_COLUMNS = 6
# Distances that are looked at together.
RUN = 32


@kernel
def _mend(X: Floats, Y: Floats, rows: Floats, out: Floats) -> None:
    width, n_columns = lanes(out), X.shape[1]
    for i in range(len(X)):
        least = CANCELLED * np.sqrt(rows[i, n_columns])
        for first in range(0, len(Y), RUN):
            count = min(len(Y) - first, RUN)
            # A total that rounded below zero has NaN for its root.
            if count == RUN:
                is_sound = bits(load(out, (i, first), RUN) >= least)
            else:
                is_sound = bits(load_some(out, (i, first), RUN, count) >= least)
            cancelled = ~is_sound & ((1 << count) - 1)
            while cancelled:
                k, cancelled = first + lowest_bit(cancelled), cancelled & (cancelled - 1)
                squares = zeros(out, width)
                for j in range(0, n_columns, width):
                    x = load_some(X, (i, j), width, n_columns - j)
                    difference = x - load_some(Y, (k, j), width, n_columns - j)
                    squares = fma(difference, difference, squares)
                out[i, k] = np.sqrt(lane_sum(squares))


def fill_by_products(X: Floats, Y: Floats, out: Floats) -> None:
    """Write the distance from each row of X to each row of Y."""
    X, Y = frozen(X, np.float64), frozen(Y, np.float64)
    origin, rows = middle(X), padded_rows(X.shape, np.float64)

    def centred(Z: Floats) -> Points:
        return exact_points(Z)._replace(origin=origin, shrink=1.0)

    gather(centred(X), -2.0, 0.0, rows)
    sweep(Product(), Store(out, 0, True), centred(Y), rows)
    _mend(X, Y, rows, out)
