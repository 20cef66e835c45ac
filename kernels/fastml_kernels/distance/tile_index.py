"""Exact search by comparing every query with every row.

Euclidean and cosine searches go through a screen. It proposes a few more rows than are wanted, and
exact totals rank them. The answer is proved if no row left out can be as near as the last one kept.
Queries without that proof go on from the 16-bit grid to float32, and then to exact totals alone.
"""

from typing import Any

import numpy as np

from fastml_kernels.distance.collectors import (
    KNearest,
    Lists,
    as_lists,
    collect_within,
    grouped,
    k_nearest,
    sort_lists,
)
from fastml_kernels.distance.grid import Grid, PairProduct, suits_grid
from fastml_kernels.distance.metrics import (
    Cosine,
    Euclidean,
    Metric,
    Product,
    prepared,
    to_distances,
)
from fastml_kernels.distance.reductions import offer_to
from fastml_kernels.distance.screen import Screen
from fastml_kernels.distance.search import Index, Neighbours, inside, total_limits
from fastml_kernels.distance.tiles import (
    WIDEST_STRIP,
    exact_points,
    exact_rows,
    new_panel,
    recheck,
    sweep,
)
from fastml_kernels.runtime.arrays import Floats, frozen, round_up, working_dtype
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import spans

# A chunk of rows stays in the second-level cache while a batch of queries passes, unless that
# leaves so few rows that packing the queries would take most of the time.
CHUNK_VALUES, FEWEST_CHUNK_ROWS = 2**16, 1024
# The screen proposes this many rows beyond k, and a share of k. More prove more answers at once.
SPARE_ROWS, SPARE_SHARE = 3, 1 / 8
# The screen pays for its rechecks when there are this many rows for each that it proposes.
ROWS_PER_PROPOSAL = 40
GRID, SCREEN = range(2)
# The grid is given up once it leaves this share of a batch unproved. It is too coarse for the data.
MOST_UNPROVED = 1 / 3


def _tiles_of(rows: Floats, chunk: slice) -> Floats:
    return rows[chunk.start : round_up(chunk.stop, TILE_ROWS)]


class TileIndex(Index):
    """Dense rows, searched by tiles."""

    def __init__(self, metric: Metric, X: Floats) -> None:
        X = prepared(metric, X, 1)
        self._metric, self._X = metric, frozen(X, working_dtype(X.dtype))
        self.n_rows, self.work = len(X), X.size
        self.batch = max(256, min(2**17 / X.shape[1], 2**27 / X.size), 2**10 * (X.shape[1] < 128))
        self._screens = isinstance(metric, Euclidean | Cosine)
        self._tries_grid = self._screens and suits_grid(X.shape[1])
        self._screened_columns = slice(None)
        chunk = max(FEWEST_CHUNK_ROWS, CHUNK_VALUES // X.shape[1]) // TILE_ROWS * TILE_ROWS
        self._chunks = spans(len(X), chunk)
        # In sorted data, each row in turn would be the best so far.
        self._shuffled = [self._chunks[i] for i in stream(0).permutation(len(self._chunks))]

    @lazy
    def _grid(self) -> Grid:
        return Grid(self._X)

    @lazy
    def _screen(self) -> Screen:
        return Screen(self._X[:, self._screened_columns], np.float64)

    def _screened_offers(self, queries: Floats, collector: Any) -> Any:
        return offer_to(collector)

    def _offer_exact(self, queries: Floats, collector: Any, chunks: list[slice]) -> None:
        points, reduction = exact_points(queries), offer_to(collector)
        for chunk in chunks:
            sweep(self._metric, reduction, points, exact_rows(self._X[chunk]), chunk.start)

    def _offer_screened(self, queries: Floats, collector: Any, chunks: list[slice]) -> None:
        points = self._screen.points(queries[:, self._screened_columns], np.arange(len(queries)))
        reduction = self._screened_offers(queries, collector)
        for chunk in chunks:
            sweep(Product(), reduction, points, _tiles_of(self._screen.rows, chunk), chunk.start)

    def _recheck(self, queries: Floats, lists: Lists) -> None:
        points, panel = exact_points(self._X, lists.rows), new_panel(queries.shape[1], np.float64)
        recheck(self._metric, queries, lists.starts, points, panel, lists.values)

    def _nearest_exact(self, queries: Floats, k: int) -> KNearest:
        found = k_nearest(len(queries), k)
        self._offer_exact(queries, found, self._shuffled)
        sort_lists(as_lists(found))
        return found

    def _proposed_by_grid(self, queries: Floats, count: int) -> tuple[KNearest, Floats]:
        """Return so many rows for each query, and a total that no other row is below."""
        found = k_nearest(len(queries), count, np.int32)
        (points, halves), reduction = self._grid.points(queries), offer_to(found)
        for chunk in self._shuffled:
            sweep(PairProduct(), reduction, points, _tiles_of(self._grid.rows, chunk), chunk.start)
        return found, self._grid.bounds(found.totals[:, 0] + halves)

    def _proposed_by_screen(self, queries: Floats, count: int) -> tuple[KNearest, Floats]:
        found = k_nearest(len(queries), count, np.float32)
        self._offer_screened(queries, found, self._shuffled)
        return found, found.totals[:, 0] / self._screen.scale**2

    def _nearest(self, queries: Floats, k: int, stage: int) -> KNearest:
        """Search by the first stage from this one on that suits, and leave the rest to the next."""
        queries, count = frozen(queries, np.float64), k + SPARE_ROWS + int(k * SPARE_SHARE)
        pays = self._screens and count * ROWS_PER_PROPOSAL <= self.n_rows
        if pays and stage == GRID and self._tries_grid:
            found, left_out = self._proposed_by_grid(queries, count + SPARE_ROWS)
        elif pays and stage <= SCREEN and self._screen.covers(queries[:, self._screened_columns]):
            (found, left_out), stage = self._proposed_by_screen(queries, count), SCREEN
        else:
            return self._nearest_exact(queries, k)
        self._recheck(queries, as_lists(found))
        sort_lists(as_lists(found))
        totals, rows = found.totals[:, :k], found.rows[:, :k]
        unproved = np.flatnonzero(totals[:, -1] >= left_out)
        if stage == GRID and len(unproved) > WIDEST_STRIP + MOST_UNPROVED * len(queries):
            self._tries_grid = False
        if len(unproved):
            _, totals[unproved], rows[unproved] = self._nearest(queries[unproved], k, stage + 1)
        return found._replace(totals=totals, rows=rows)

    def nearest(self, queries: Floats, k: int) -> Neighbours:
        found = self._nearest(prepared(self._metric, queries, 0), k, GRID)
        return Neighbours(to_distances(self._metric, found.totals), found.rows)

    def _screened_limits(self, queries: Floats, limits: Floats) -> Floats | None:
        """Return the limits in the screen's units, or None if it would let too much through."""
        if not (self._screens and self._screen.covers(queries)):
            return None
        centred = queries - self._screen.origin
        blur = self._screen.error * np.einsum("ij,ij->i", centred, centred)
        with np.errstate(over="ignore"):
            scaled = limits * self._screen.scale**2 * (1 + 1e-6)
        return scaled if (8 * blur <= limits).mean() > 0.99 else None

    def within(self, queries: Floats, radii: Floats, expected: int) -> Lists:
        queries = frozen(prepared(self._metric, queries, 0), np.float64)
        exact = total_limits(self._metric.power, radii)
        screened = self._screened_limits(queries, exact)
        limits, offer, dtype = (
            (exact, self._offer_exact, np.float64)
            if screened is None
            else (screened, self._offer_screened, np.float32)
        )
        found = collect_within(limits, lambda c: offer(queries, c, self._chunks), expected, dtype)
        lists = grouped(found.queries, found.rows, found.totals, len(queries))
        if screened is not None:
            self._recheck(queries, lists)
        to_distances(self._metric, lists.values)
        return inside(lists, radii)
