"""Lower bounds of Euclidean distances, from points that are quantised to 16-bit integers.

This filter is coarser than the float32 one, and its products take half the time. Points are
centred, projected onto a ball if they lie outside it, and rounded to an integer grid. The
projection takes no two points further apart, and rounding moves each by at most √d / 2 steps of
the grid. So for the quantised points x̂ and ŷ, in steps,

    |x − y| ≥ |x̂ − ŷ| − √d

A tile holds the whole number ⌊|ŷ|² / 2⌋ − x̂·ŷ, which has no rounding error of its own.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.float32_filter import MAX_FILTER_FEATURES
from fastml_kernels.distance.metrics import row_norms
from fastml_kernels.distance.tiles import Points, exact_points
from fastml_kernels.runtime.arrays import Floats, Ints, round_up
from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import HAS_AVX2, TILE_ROWS, Vector, pair_products
from fastml_kernels.runtime.threads import check_interrupt, spans

# The ball's radius in steps. Coordinates then fit in int16, and their sums of products in int32.
RADIUS_IN_STEPS = 32_600
# The radius is a multiple of a quantile of the norms of a sample. A larger ball clips fewer
# points, and a smaller one has finer steps. Outliers then cost the other points no resolution.
RADIUS_MULTIPLE = 1.25
RADIUS_QUANTILE = 0.99
RADIUS_SAMPLE_SIZE = 512
MIN_RADIUS = 1e-140  # its square does not underflow
# With fewer features, the products are too small a part of the work.
MIN_INT16_FEATURES = 16
# Values that are quantised at once. More spend less time in Python, and fewer stay in cache.
VALUES_PER_CHUNK = 2**15


@strategy
class Int16Product(NamedTuple):
    """The dot product Σ a·b, where each int32 column holds two int16 features."""

    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        return total + pair_products(a, b)


def suits_int16(n_features: int) -> bool:
    """Return whether this filter is faster than float32. It needs AVX2's products of pairs."""
    return HAS_AVX2 and MIN_INT16_FEATURES <= n_features <= MAX_FILTER_FEATURES


class Int16Filter:
    """Quantised reference points, for tiles of `Int16Product`."""

    def __init__(self, X: Floats) -> None:
        self._origin = sample_median(X).astype(np.float64)
        stride = -(-len(X) // RADIUS_SAMPLE_SIZE)
        norms = np.sort(row_norms(X[::stride] - self._origin))
        quantile = norms[int(RADIUS_QUANTILE * (len(norms) - 1))]
        self._radius = max(RADIUS_MULTIPLE * quantile, MIN_RADIUS)
        self.references = self._quantise(X, sign=1)

    def _quantise(self, X: Floats, sign: int) -> Ints:
        """Return sign·x̂ and then ⌊|x̂|² / 2⌋ for each point, padded to whole tiles."""
        n_samples, n_features = X.shape
        packed = np.zeros((round_up(n_samples, TILE_ROWS), (n_features + 1) // 2 + 1), np.int32)
        packed[n_samples:, -1] = np.iinfo(np.int32).max
        for span in spans(n_samples, VALUES_PER_CHUNK / n_features):
            check_interrupt()
            y = X[span] - self._origin
            y *= (sign * RADIUS_IN_STEPS / np.maximum(row_norms(y), self._radius))[:, None]
            packed.view(np.int16)[span, :n_features] = np.rint(y, out=y)
            packed[span, -1] = np.einsum("ij,ij->i", y, y) // 2
        return packed

    def quantise_queries(self, X: Floats) -> tuple[Points, Ints]:
        """Return the queries as the tiles take them, and ⌊|x̂|² / 2⌋ for each."""
        packed = self._quantise(X, sign=-1)[: len(X)]
        return exact_points(packed[:, :-1]), packed[:, -1]

    def lower_bounds(self, half_squares: Floats) -> Floats:
        """Return lower bounds of |x − y|², given a tile's values plus the queries' ⌊|x̂|² / 2⌋."""
        steps = np.sqrt(2 * np.maximum(half_squares, 0)) - np.sqrt(len(self._origin) + 1)
        return np.square(np.maximum(steps, 0) * (self._radius / RADIUS_IN_STEPS))
