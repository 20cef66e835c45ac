"""Lower bounds of squared Euclidean distances in float32, which spare most of the exact ones.

|x − y|² = |x|² + |y|² − 2·x·y takes one float32 multiply-add for each feature: a quarter of the
exact cost. It cancels badly far from the origin, so the points are centred first, and the rounding
error that remains is at most ε·(|x|² + |y|²). That much is subtracted in advance:

    bound ≤ |x − y|² ≤ bound + 2·ε·(|x|² + |y|²) + 2·ABSOLUTE_ERROR

This is the filter step of filter and refine. Callers compute exact distances wherever these bounds
leave the answer open.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.tiles import Points, gather, padded_rows
from fastml_kernels.runtime.arrays import Floats, Ints, frozen

# Reference points are scaled to about 2²⁰, so that neither their squares nor those of queries up
# to MAX_QUERY_NORM leave the range of float32.
SCALED_EXPONENT = 20
MAX_QUERY_NORM = 2.0**50
ABSOLUTE_ERROR = 2.0**-100  # covers the products that underflow
# With more features than this, the bounds are too loose to exclude anything.
MAX_FILTER_FEATURES = 50_000
# A threshold is multiplied by this, so that rounding it to float32 cannot lower it.
FLOAT32_ROUND_UP = 1 + 1e-6


def relative_error_of(n_features: int) -> float:
    """Return ε."""
    return (3 * n_features + 16) * 2.0**-24


def max_scale_exponent(dtype: Any) -> int:
    """Return the exponent of the largest scale whose square this dtype holds."""
    return int(np.finfo(dtype).maxexp) // 2 - 2


class Float32Filter:
    """Centred and scaled reference points, for tiles of `Product` with queries of one dtype.

    The tiles' bounds are of squared distances that have been multiplied by `scale`².
    """

    def __init__(self, X: Floats, dtype: Any) -> None:
        self.relative_error = relative_error_of(X.shape[1])
        info = np.finfo(dtype)
        self.origin = np.clip(sample_median(X).astype(np.float64), info.min, info.max).astype(dtype)
        origin = self.origin.astype(np.float64)
        max_offset = max((X.max(axis=0) - origin).max(), (origin - X.min(axis=0)).max())
        exponent = SCALED_EXPONENT - math.frexp(max_offset)[1]
        self.scale = 2.0 ** min(exponent, max_scale_exponent(dtype))
        self.is_usable = X.shape[1] <= MAX_FILTER_FEATURES and exponent > info.minexp
        self.references = padded_rows(X.shape, np.float32)
        points = self.scaled_points(X, np.arange(len(X)))._replace(origin=origin)
        gather(points, -2.0, ABSOLUTE_ERROR, self.references)

    def scaled_points(self, X: Floats, indices: Ints) -> Points:
        """Return the points `X[indices]` in the filter's units."""
        return Points(
            X=frozen(X),
            chosen=frozen(indices, np.int64),
            origin=self.origin,
            scale=self.scale,
            shrink=1 - self.relative_error,
        )

    def covers_queries(self, X: Floats) -> bool:
        """Return whether the bounds hold for these queries: none is so far as to overflow."""
        points = self.scaled_points(X, np.arange(len(X)))
        max_squared_norm = gather(points, 0.0, 0.0, self.references[:0])
        return self.is_usable and max_squared_norm < MAX_QUERY_NORM**2
