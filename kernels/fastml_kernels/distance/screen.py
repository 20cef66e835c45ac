"""A fast lower bound of squared Euclidean distances, which spares most exact ones.

|x − y|² = |x|² + |y|² − 2·x·y takes one float32 multiply-add for each column: a quarter of the
exact cost. It cancels badly far from the origin, so rows are centred first, and what rounding
remains is bounded by ε·(|x|² + |y|²). That much is taken off in advance:

    screened ≤ |x − y|² ≤ screened + 2·ε·(|x|² + |y|²) + 2·FLOOR

Callers settle with exact totals whatever these bounds leave open.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.tiles import Points, gather, padded_rows
from fastml_kernels.runtime.arrays import Floats, Ints, frozen

# Rows are scaled to about 2²⁰, so that neither their squares nor far queries' leave float32.
SCALED_EXPONENT = 20
FARTHEST_QUERY = 2.0**50
FLOOR = 2.0**-100  # covers products that underflow
# With more columns than this the bounds are too loose to settle anything.
MOST_COLUMNS = 50_000


class Screen:
    """Rows made ready to be screened against points of the given dtype."""

    def __init__(self, X: Floats, dtype: Any) -> None:
        self.error = (3 * X.shape[1] + 16) * 2.0**-24
        limits = np.finfo(dtype)
        self.origin = np.clip(sample_median(X).astype(np.float64), limits.min, limits.max).astype(
            dtype
        )
        origin = self.origin.astype(np.float64)
        reach = max((X.max(axis=0) - origin).max(), (origin - X.min(axis=0)).max())
        exponent = SCALED_EXPONENT - math.frexp(reach)[1]
        self.scale = 2.0 ** min(exponent, limits.maxexp // 2 - 2)
        self.usable = X.shape[1] <= MOST_COLUMNS and exponent > limits.minexp
        self.rows = padded_rows(X.shape, np.float32)
        gather(self.points(X, np.arange(len(X)))._replace(origin=origin), -2.0, FLOOR, self.rows)

    def points(self, X: Floats, chosen: Ints) -> Points:
        """Return the rows `X[chosen]` in the screen's units."""
        return Points(frozen(X), frozen(chosen, np.int64), self.origin, self.scale, 1 - self.error)

    def covers(self, X: Floats) -> bool:
        """Return whether the bounds hold for these points, none being so far as to overflow."""
        farthest = gather(self.points(X, np.arange(len(X))), 0.0, 0.0, self.rows[:0])
        return self.usable and farthest < FARTHEST_QUERY**2

    def holds(self, total: float) -> bool:
        """Return whether the bounds hold for every point that is within this total of a row."""
        return self.usable and math.sqrt(total) < FARTHEST_QUERY / self.scale
