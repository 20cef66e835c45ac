"""Ward's merge cost as a metric, so that neighbour searches can find the cheapest merge.

Merging clusters A and B, with centroids a and b, adds this much to the inertia:

    cost(A, B) = |a − b|² / (1/|A| + 1/|B|)

A cluster is a point: its centroid, and one more feature. That is its size if it is a query, but
1 / size if it is a reference point. So a query lies above every bounding box in that feature, and
is measured against the box's smallest cluster, which gives a lower bound of the costs in the box.
"""

from typing import NamedTuple

from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import Vector, fma, maximum, minimum

SIZE_FEATURE = -1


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
