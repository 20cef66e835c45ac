"""An inverted file: points in the cells of their nearest centres, and the search of some cells.

A query's *home* is the cell of its nearest centre. It first probes that cell and, if it is small,
the cells around it. The k-th distance r among their points bounds the true one. It then probes each
cell whose bisector with the home is within `reach`·r. A reach of 1 misses no neighbour.

The answer is the exact k nearest among the points of those cells. So it depends on neither the
other queries nor the threads. A query for which the tiles cannot tell many points apart, such as a
very distant one, is compared with all the points in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.candidates import (
    OVERFLOWED,
    UNLIMITED,
    Candidates,
    list_candidates,
    no_candidates,
    tighten_all,
)
from fastml_kernels.distance.cell_tiles import (
    PackedCells,
    no_probes,
    pack_points,
    probe_listed_cells,
    probe_near_cells,
    scan_cells,
)
from fastml_kernels.distance.float32_filter import max_scale_exponent
from fastml_kernels.distance.metrics import row_norms
from fastml_kernels.distance.neighbour_lists import NeighbourLists, sort_by_distance
from fastml_kernels.distance.panels import PANEL_LANES, empty_panels, new_block, product_error
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans

# The first probes hold at least this multiple of k points. More give a tighter r, so fewer probes.
FIRST_POINTS_PER_NEIGHBOUR = 2
# A buffer holds this multiple of k, and some more. Larger ones are tightened less often, and let
# more points in between. One that ties overflow is replaced by one that is GROWTH times as large.
CANDIDATES_PER_NEIGHBOUR, SPARE_CANDIDATES, GROWTH = 2, 32, 8
# What a candidate costs, in multiply-adds of brute force, which takes over where that is cheaper.
WORK_PER_CANDIDATE = 1000
# The candidates of all the queries that are answered at once. This bounds each thread's memory.
CANDIDATES_PER_BATCH = 2**19
# The points whose offsets from their centres set the scale.
SCALE_SAMPLE_SIZE = 256
# Offsets count as at least this fraction of the centres' spread. Those of duplicates are only the
# rounding of their centre, and a scale for them would clip all the other points.
MIN_RELATIVE_OFFSET = 2.0**-20
# Values that are worked on at once. More spend less time in Python; fewer stay in cache.
VALUES_PER_CHUNK = 2**16


class ProbePlan(NamedTuple):
    """How to search for k neighbours."""

    k: int
    reach: float
    sizes: Ints  # of the cells, less the copies of a point after the k-th, which are never nearest
    first_starts: Ints  # a home's first probes are `first_cells[first_starts[home]:...[home + 1]]`
    first_cells: Ints


class Answer(NamedTuple):
    """The nearest points in the probed cells, by distance, and equal distances by index."""

    rdists: Floats  # (n_queries, k)
    rows: Ints  # (n_queries, k)
    radii: Floats  # (n_queries,): r
    n_pairs: int  # that were compared


def _typical_size(offsets: Floats) -> float:
    """Return the median size of the rows that are not zero, or 0 if there is none."""
    sizes = np.abs(offsets).max(axis=1)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0


def _scale_of(X: Floats, centres: Floats, labels: Ints) -> float:
    """Return the power of two that brings a typical point's offset from its centre near 1."""
    sample = slice(None, None, -(-len(X) // SCALE_SAMPLE_SIZE))
    offset = _typical_size(X[sample] - centres[labels[sample]])
    spread = _typical_size(centres - sample_median(centres))
    exponent = math.frexp(max(offset, MIN_RELATIVE_OFFSET * spread))[1]
    return 2.0 ** min(-exponent, max_scale_exponent(np.float64))


def _count_earlier_copies(X: Floats, rows: Ints, keys: Floats) -> Ints:
    """Return how many of the points `X[rows]` before each are equal to it, or else too few.

    Equal points have equal keys. Others that share a key may hide some copies, which is harmless.
    """
    order = np.argsort(keys, kind="stable")
    tied = np.flatnonzero(np.diff(keys[order]) == 0) + 1
    if len(tied) == 0:
        return np.zeros(len(rows), np.int64)
    run_starts = np.arange(len(rows))
    for span in spans(len(tied), VALUES_PER_CHUNK / X.shape[1]):
        is_copy = (X[rows[order[tied[span]]]] == X[rows[order[tied[span] - 1]]]).all(axis=1)
        run_starts[tied[span][is_copy]] = 0
    counts = np.empty(len(rows), np.int64)
    counts[order] = np.arange(len(rows)) - np.maximum.accumulate(run_starts)
    return counts


class InvertedFile:
    """The points of an exact index, in cells, none of which is empty.

    `labels` has each point's nearest centre. Queries come as the metric takes them.
    """

    def __init__(self, exact: TileIndex, centres: Floats, labels: Ints, n_threads: int) -> None:
        X = exact.points
        self._exact, self.X, self.labels = exact, X, labels
        self._relative_error = product_error(X.shape[1])
        sizes = np.bincount(labels)
        slot_ends = (-(-sizes // PANEL_LANES) * PANEL_LANES).cumsum()
        n_slots = int(slot_ends[-1])
        require_memory(4 * n_slots * (X.shape[1] + 4), f"An index of {len(X):,} rows")
        columns = np.zeros((X.shape[1], round_up(len(centres), PANEL_LANES)))
        columns[:, : len(centres)] = centres.T
        self.cells = PackedCells(
            centres=frozen(centres, np.float64),
            centre_columns=columns,
            first_slots=np.append(0, slot_ends[:-1]),
            panels=empty_panels(n_slots, X.shape[1]),
            scale=_scale_of(X, centres, labels),
        )
        self._slot_rows = np.zeros(n_slots, np.int64)
        self.n_earlier_copies = np.zeros(len(X), np.int64)
        self._plans: dict[int, ProbePlan] = {}
        self.order = order_by_cell(labels)
        members = np.split(self.order, sizes.cumsum()[:-1])
        parallel_map(lambda cell: self._fill(cell, members[cell]), range(len(sizes)), n_threads)

    def _pack(self, cell: int, rows: Ints) -> Floats:
        """Write the points `X[rows]` to the cell's panels, and return a hash of each."""
        n_features, first_slot = self.X.shape[1], int(self.cells.first_slots[cell])
        block, keys, shrink = new_block(n_features), np.empty(len(rows)), 1 - self._relative_error
        self._slot_rows[first_slot : first_slot + len(rows)] = rows
        for span in spans(len(rows), round_up(1 + VALUES_PER_CHUNK // n_features, PANEL_LANES)):
            check_interrupt()
            points = frozen(self.X.take(rows[span], axis=0), np.float64)
            pack_points(
                self.cells, cell, points, first_slot + span.start, shrink, block, keys[span]
            )
        return keys

    def _fill(self, cell: int, rows: Ints) -> None:
        """Pack a cell: its distinct points first, then their second copies, and so on."""
        n_earlier_copies = _count_earlier_copies(self.X, rows, self._pack(cell, rows))
        if n_earlier_copies.any():
            self.n_earlier_copies[rows] = n_earlier_copies
            self._pack(cell, rows[np.argsort(n_earlier_copies, kind="stable")])

    def exact_plan(self, k: int) -> ProbePlan:
        """Return the plan of reach 1."""
        if k not in self._plans:
            self._plans[k] = self._new_plan(k)
        return self._plans[k]

    def _new_plan(self, k: int) -> ProbePlan:
        centres = self.cells.centres
        sizes = np.bincount(self.labels[self.n_earlier_copies < k])
        n_wanted = FIRST_POINTS_PER_NEIGHBOUR * k
        first_cells = list(np.arange(len(sizes))[:, None])
        for home in np.flatnonzero(sizes < n_wanted):
            by_gap = np.argsort(row_norms(centres - centres[home]), kind="stable")
            first_cells[home] = by_gap[: np.searchsorted(sizes[by_gap].cumsum(), n_wanted) + 1]
        first_starts = np.cumsum([0, *map(len, first_cells)])
        return ProbePlan(k, 1.0, sizes, first_starts, np.concatenate(first_cells))

    def bisector_distances(self, rows: Ints, others: Ints) -> Floats:
        """Return the distance from each point `X[rows]` to the bisector of its cell and another."""
        centres, distances = self.cells.centres, np.empty(len(rows))
        for span in spans(len(rows), VALUES_PER_CHUNK / self.X.shape[1]):
            own = centres[self.labels[rows[span]]]
            normals = own - centres[others[span]]
            gaps = row_norms(normals)
            normals /= np.where(gaps > 0, gaps, 1)[:, None]
            distances[span] = gaps / 2 + np.einsum("ij,ij->i", self.X[rows[span]] - own, normals)
        return distances

    def _scan(self, queries: Floats, probes: Ints, sizes: Ints, found: Candidates) -> int:
        """Collect the candidates in the probed cells, and return the pairs that were compared."""
        block, probes, total = new_block(queries.shape[1]), probes.copy(), 0
        while n_pairs := scan_cells(self.cells, sizes, queries, probes, block, found):
            check_interrupt()
            total += n_pairs
        tighten_all(found)
        return total

    def _near_probes(self, queries: Floats, homes: Ints, limits: Floats) -> Ints:
        n_cells, n_features = self.cells.centres.shape
        block = new_block(n_features, is_int16=False)
        panels = empty_panels(n_cells, n_features, is_int16=False)
        probes = no_probes(n_cells, len(queries))
        probe_near_cells(self.cells, queries, homes, limits, block, panels, probes)
        return probes

    def _refined(self, queries: Floats, found: Candidates) -> NeighbourLists:
        """Return the candidates with their exact reduced distances, in order."""
        starts = np.append(0, found.counts.cumsum())
        lists = NeighbourLists(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]))
        list_candidates(found, self._slot_rows, lists.indices)
        self._exact.refine(queries, lists)
        sort_by_distance(lists)
        return lists

    def _attempt(
        self, queries: Floats, homes: Ints, plan: ProbePlan, capacity: int
    ) -> tuple[Ints, Answer]:
        """Return the queries whose buffers did not overflow, and their answer."""
        found = no_candidates(len(queries), plan.k, capacity, self._relative_error)
        first_probes = no_probes(len(plan.sizes), len(queries))
        probe_listed_cells(plan.first_starts, plan.first_cells, homes, first_probes)
        n_pairs = self._scan(queries, first_probes, plan.sizes, found)
        radii = np.sqrt(np.maximum(found.thresholds, 0), dtype=np.float64)
        if len(plan.sizes) > 1:
            limits = np.where(found.thresholds == UNLIMITED, np.inf, plan.reach * radii)
            probes = self._near_probes(queries, homes, limits) & ~first_probes
            n_pairs += self._scan(queries, probes, plan.sizes, found)
        lists = self._refined(queries, found)
        answered = np.flatnonzero(found.thresholds != OVERFLOWED)
        nearest = lists.starts[answered, None] + np.arange(plan.k)
        rdists, rows = lists.distances.take(nearest), lists.indices.take(nearest)
        return answered, Answer(rdists, rows, radii[answered] / self.cells.scale, n_pairs)

    def search(self, queries: Floats, homes: Ints, plan: ProbePlan) -> Answer:
        """Return the answer for a batch of queries, which is fastest in the order of the homes."""
        rdists, radii = np.empty((len(queries), plan.k)), np.empty(len(queries))
        rows, n_pairs = np.empty(rdists.shape, np.int64), 0
        capacity = CANDIDATES_PER_NEIGHBOUR * plan.k + SPARE_CANDIDATES
        max_capacity = max(capacity, self.X.size / WORK_PER_CANDIDATE)
        is_open = np.ones(len(queries), bool)
        while is_open.any() and capacity <= max_capacity:
            unanswered = np.flatnonzero(is_open)
            for span in spans(len(unanswered), CANDIDATES_PER_BATCH / capacity):
                batch = unanswered[span]
                chosen = frozen(queries if len(batch) == len(queries) else queries[batch], float)
                answered, part = self._attempt(chosen, homes[batch], plan, capacity)
                done = batch[answered]
                rdists[done], rows[done], radii[done] = part.rdists, part.rows, part.radii
                is_open[done] = False
                n_pairs += part.n_pairs
            capacity *= GROWTH
        if is_open.any():
            heaps = self._exact.nearest_exact(frozen(queries[is_open], float), plan.k)
            rdists[is_open], rows[is_open], radii[is_open] = heaps.rdists, heaps.indices, np.inf
            n_pairs += len(heaps.rdists) * len(self.X)
        return Answer(rdists, rows, radii, n_pairs)


def order_by_cell(labels: Ints) -> Ints:
    """Return the stable order of the labels. NumPy sorts 16-bit keys by radix."""
    return np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
