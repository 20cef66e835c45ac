"""Ward's cost as a metric, so that the tree and the tiles can search for the cheapest merge.

Merging A and B adds |a − b|² / (1/|A| + 1/|B|) to the sum of squares. A cluster is its centroid
and one more column: its size if it is a query, but 1 / size if it is a row that is searched. So a
query lies above every box in that column, and is measured against the box's smallest cluster, as a
lower bound must be.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.reductions import Offer, offer_to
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


@strategy
class WardCost(NamedTuple):
    """The cost of a merge."""

    last_column: int
    power: float = 1.0

    def step(self, total: Vector, a: Vector, b: Vector, j: int) -> Vector:
        if j == self.last_column:
            return total / (1 / maximum(a, b) + minimum(a, b))
        difference = a - b
        return fma(difference, difference, total)


@strategy
class OfferCosts(NamedTuple):
    """Offer the screen's totals as costs. Most tiles are passed over without a division."""

    plain: Offer
    of_rows: Floats  # (n_rows, 1): 1 / size
    of_queries: Floats

    def open(self, start: Vector) -> Any:
        return 0

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        width = lanes(tile)
        divisors = load_column(self.of_rows, row, 0) + load(self.of_queries, first, width)
        limits = minimum(load(self.plain.collector.limits, first, width), 1e37)  # no overflow
        if bits(column_min(fma(divisors, -limits, tile)) <= 0):
            self.plain.take(state, tile / divisors, row, first)
        return state

    def close(self, state: Any, start: Vector, first: int) -> None:
        pass


def _rounded_up(values: Floats) -> Floats:
    """Return padded float32 divisors, a little too large, so that costs stay lower bounds."""
    divisors = np.ones(len(values) + WIDEST_STRIP, np.float32)
    divisors[: len(values)] = values * (1 + 1e-6)
    return divisors


class WardTiles(TileIndex):
    """Clusters, searched by tiles. The screen sees their centroids."""

    def __init__(self, clusters: Floats) -> None:
        metric: Any = WardCost(clusters.shape[1] - 1)
        super().__init__(metric, clusters)
        self._screens, self._screened_columns = True, slice(-1)
        self._inverse_sizes = _rounded_up(clusters[:, -1])[:, None]

    def _screened_offers(self, queries: Floats, collector: Any) -> Any:
        return OfferCosts(offer_to(collector), self._inverse_sizes, _rounded_up(1 / queries[:, -1]))
