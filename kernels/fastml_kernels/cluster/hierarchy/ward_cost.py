"""Ward's merge cost as a metric, so that neighbour searches can find the cheapest merge.

Merging clusters A and B, with centroids a and b, adds this much to the inertia:

    cost(A, B) = |a − b|² / (1/|A| + 1/|B|)

A cluster is a point: its centroid, and one more feature. That is its size if it is a query, but
1 / size if it is a reference point. So a query lies above every bounding box in that feature, and
is measured against the box's smallest cluster, which gives a lower bound of the costs in the box.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.float32_filter import FLOAT32_ROUND_UP
from fastml_kernels.distance.reductions import PushCandidates, push_to
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import (
    Vector,
    bits,
    column_min,
    fma,
    lanes,
    load,
    load_column,
    maximum,
    minimum,
)

SIZE_FEATURE = -1
# Thresholds are capped at this, so that multiplying them by a divisor cannot overflow float32.
MAX_THRESHOLD = 1e37


@strategy
class WardCost(NamedTuple):
    """|a − b|² / (1/|A| + 1/|B|)."""

    last_feature: int
    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        if j == self.last_feature:  # the larger is the query's size, and the smaller is 1 / size
            return total / (1 / maximum(a, b) + minimum(a, b))
        difference = a - b
        return fma(difference, difference, total)


@strategy
class PushWardCosts(NamedTuple):
    """Turn the float32 filter's bounds of |a − b|² into bounds of costs, and push those."""

    push_candidates: PushCandidates
    reference_inverse_sizes: Floats  # (n_references, 1)
    query_inverse_sizes: Floats

    def open(self, start: Vector) -> Any:
        return 0

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        width = lanes(tile)
        divisors = load_column(self.reference_inverse_sizes, row, 0)
        divisors = divisors + load(self.query_inverse_sizes, first, width)
        thresholds = load(self.push_candidates.collector.thresholds, first, width)
        # Testing tile ≤ threshold·divisor rejects most tiles without a division.
        excess = fma(divisors, -minimum(thresholds, MAX_THRESHOLD), tile)
        if bits(column_min(excess) <= 0):
            self.push_candidates.take(state, tile / divisors, row, first)
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


def _float32_divisors(inverse_sizes: Floats) -> Floats:
    """Return the values padded to whole strips, and rounded up so that costs stay lower bounds."""
    divisors = np.ones(len(inverse_sizes) + WIDEST_STRIP, np.float32)
    divisors[: len(inverse_sizes)] = inverse_sizes * FLOAT32_ROUND_UP
    return divisors


class WardIndex(TileIndex):
    """Clusters that are searched by brute force. The float32 filter sees only their centroids."""

    def __init__(self, points: Floats) -> None:
        metric: Any = WardCost(last_feature=points.shape[1] - 1)
        super().__init__(metric, points, filtered_features=slice(None, SIZE_FEATURE))
        self._inverse_sizes = _float32_divisors(points[:, SIZE_FEATURE])[:, None]

    def _float32_reduction(self, queries: Floats, collector: Any) -> Any:
        query_inverse_sizes = _float32_divisors(1 / queries[:, SIZE_FEATURE])
        return PushWardCosts(push_to(collector), self._inverse_sizes, query_inverse_sizes)
