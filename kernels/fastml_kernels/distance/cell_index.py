"""Approximate neighbour search, in an inverted file that is tuned to a recall.

The *recall* is the fraction of the true k nearest that a search finds. The exact neighbours of a
sample of the points show which reach each of them needs. The search takes the least reach that
gives the wanted recall with confidence, or is exact if that would be as fast.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.coarse_quantiser import Quantiser, max_batch_size, train_centres
from fastml_kernels.distance.float32_filter import MAX_FILTER_FEATURES
from fastml_kernels.distance.inverted_file import (
    Answer,
    InvertedFile,
    ProbePlan,
    order_by_cell,
)
from fastml_kernels.distance.metrics import (
    Cosine,
    Euclidean,
    Metric,
    prepare_queries,
    rdist_to_distance,
)
from fastml_kernels.distance.search import NEIGHBOURS_PER_BATCH, Neighbours
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count

# With fewer points, brute force is as fast. With fewer features, a KD-tree is.
MIN_POINTS = 5000
MIN_FEATURES = 6
# Brute force takes about half as long for a pair, so it wins if a query probes more than this.
MAX_PROBED_FRACTION = 0.5
# A search that would save less of its comparisons by missing neighbours misses none.
MIN_SAVED_FRACTION = 0.2
# There are this many times √n cells. More make fewer pairs to compare, and take longer to choose.
CELLS_PER_ROOT = 1.0
# The sample has this many queries, or enough that this many would miss a single neighbour.
MIN_SAMPLE_SIZE, MIN_MISSES = 512, 25
# The sample's recall must pass the wanted one by this many standard errors.
STANDARD_ERRORS = 3.0
# With fewer queries that need a second probe, the sample says too little about such queries.
MIN_HARD_QUERIES = 32


class Tuning(NamedTuple):
    """The reach that gives a recall, and what it costs."""

    reach: float
    n_pairs: float  # the points that a query is compared with, on average


def suits_cells(metric: Metric | None, X: Matrix) -> bool:
    """Return whether a search in cells can serve these points, and would beat an exact one."""
    if not (isinstance(metric, Euclidean | Cosine) and isinstance(X, np.ndarray)):
        return False
    if len(X) < MIN_POINTS or X.shape[1] > MAX_FILTER_FEATURES:
        return False
    return isinstance(metric, Cosine) or X.shape[1] >= MIN_FEATURES


def least_reach(needed: Floats, recall: float, n_features: int) -> float:
    """Return the reach for this recall, given the one that each sampled query's neighbours need.

    Only the *hard* queries count: those that their first probes do not answer in full. So many
    easy ones, such as duplicates or tight clusters, cannot hide a low recall of the others.
    """
    hard = needed[needed.any(axis=1)]
    if len(hard) < MIN_HARD_QUERIES:
        # A random step of length r goes about r / √d towards a given plane.
        return min(1.0, max(hard.max(initial=0), 3 / math.sqrt(n_features)))

    def is_enough(reach: float) -> bool:
        recalls = (hard <= reach).mean(axis=1)
        return bool(recalls.mean() - STANDARD_ERRORS * recalls.std() / len(hard) ** 0.5 >= recall)

    reaches = np.unique(hard)
    return min(1.0, float(reaches[bisect.bisect_left(reaches, True, key=is_enough)]))


class CellIndex:
    """Dense points in cells, under the Euclidean or the cosine metric.

    `approximate` searches the cells, and `exact` is an index of the same points for brute force.
    """

    def __init__(self, metric: Metric, X: Floats, n_jobs: int | None = None) -> None:
        self._metric, self.exact = metric, TileIndex(metric, X)
        self._X = points = self.exact.points
        centres = train_centres(points, math.ceil(CELLS_PER_ROOT * math.sqrt(len(X))), n_jobs)
        labels = Quantiser(centres).homes(points.__getitem__, len(X), n_jobs)
        is_occupied = np.bincount(labels, minlength=len(centres)) > 0
        centres, labels = centres[is_occupied], (is_occupied.cumsum() - 1)[labels]
        self._quantiser = Quantiser(centres)
        self.file = InvertedFile(self.exact, centres, labels, thread_count(n_jobs, 50 * X.size))
        self._tunings: dict[tuple[int, float], Tuning] = {}

    def _batches(self, n_queries: int, k: int, n_threads: int) -> list[slice]:
        max_size = min(max_batch_size(self._X.shape[1]), 1 + NEIGHBOURS_PER_BATCH // k)
        return even_spans(n_queries, max_size, n_threads)

    def _needed_reaches(self, rows: Ints, exact: Answer, plan: ProbePlan) -> Floats:
        """Return the least reach that finds each true neighbour of these points, but the nearest.

        The nearest is the point itself. The reach is zero for those that the first probes find.
        """
        file, n_cells = self.file, len(plan.sizes)
        cells = file.labels[exact.rows[:, 1:]]
        pairs, inverse = np.unique(rows[:, None] * n_cells + cells, return_inverse=True)
        queries, others = np.divmod(pairs, n_cells)
        homes = file.labels[queries]
        distances = np.maximum(file.bisector_distances(queries, others), 0)
        first_homes = np.repeat(np.arange(n_cells), np.diff(plan.first_starts))
        distances[np.isin(homes * n_cells + others, first_homes * n_cells + plan.first_cells)] = 0
        return distances[inverse].reshape(cells.shape) / exact.radii[:, None]

    def _sample(self, recall: float) -> Ints:
        """Return the distinct points that the search is tuned on, in the order of their cells."""
        distinct = np.flatnonzero(self.file.n_earlier_copies == 0)
        size = MIN_SAMPLE_SIZE
        if recall < 1:
            size = max(size, math.ceil(MIN_MISSES / (1 - recall)))
        sample = distinct[stream(1).choice(len(distinct), min(size, len(distinct)), replace=False)]
        return sample[order_by_cell(self.file.labels[sample])]

    def _tune(self, k: int, recall: float, n_jobs: int | None) -> Tuning:
        """Return how a point finds this fraction of the k nearest others."""
        if k >= len(self._X):
            return Tuning(1.0, len(self._X))
        file, sample, n_features = self.file, self._sample(recall), self._X.shape[1]
        plan, n_cells = file.exact_plan(k + 1), len(file.cells.centres)
        n_threads = thread_count(n_jobs, len(sample) * self._X.size)
        batches = [sample[span] for span in self._batches(len(sample), k, n_threads)]

        def search_exactly(rows: Ints) -> tuple[Floats, int]:
            answer = file.search(self._X[rows], file.labels[rows], plan)
            return self._needed_reaches(rows, answer, plan), answer.n_pairs

        def count_pairs(rows: Ints) -> int:
            return file.search(self._X[rows], file.labels[rows], plan._replace(reach=reach)).n_pairs

        needed, n_pairs = zip(*parallel_map(search_exactly, batches, n_threads), strict=True)
        exact = Tuning(1.0, sum(n_pairs) / len(sample))
        if recall == 1:
            return exact
        reach = least_reach(np.concatenate(needed), recall, n_features)
        tuned = Tuning(reach, sum(parallel_map(count_pairs, batches, n_threads)) / len(sample))
        saved = (exact.n_pairs - tuned.n_pairs) / (exact.n_pairs + n_cells)
        return tuned if saved > MIN_SAVED_FRACTION else exact

    def tuning(self, k: int, recall: float, n_jobs: int | None = None) -> Tuning:
        """Return the tuning for k neighbours, which is made when it is first needed."""
        if (k, recall) not in self._tunings:
            self._tunings[k, recall] = self._tune(k, recall, n_jobs)
        return self._tunings[k, recall]

    def beats_brute_force(self, k: int, recall: float, n_jobs: int | None = None) -> bool:
        """Return whether `approximate` is the faster. It is not on noise in many dimensions."""
        return self.tuning(k, recall, n_jobs).n_pairs <= MAX_PROBED_FRACTION * len(self._X)

    def _search(self, queries: Floats, homes: Ints, plan: ProbePlan) -> Neighbours:
        """Return the neighbours of a batch of prepared queries."""
        if isinstance(self._metric, Cosine) and (is_zero := queries[:, -2:].any(axis=1)).any():
            # A zero vector is at distance 1 from all the points, so the first k are its nearest.
            distances = np.ones((len(queries), plan.k))
            rows = np.tile(np.arange(plan.k), (len(queries), 1))
            others = ~is_zero
            distances[others], rows[others] = self._search(queries[others], homes[others], plan)
            return Neighbours(distances, rows)
        answer = self.file.search(queries, homes, plan)
        return Neighbours(rdist_to_distance(self._metric, answer.rdists), answer.rows)

    def approximate(
        self,
        queries: Matrix | None,
        k: int,
        recall: float,
        n_jobs: int | None = None,
        advance: Advance = silent,
    ) -> Neighbours:
        """Return k near points for each query, of which `recall` are among the k nearest.

        Without queries, each of the points is one, and is not its own neighbour.
        """
        n_queries = len(self._X) if queries is None else queries.shape[0]
        require_memory(16 * n_queries * k, f"A table of {k:,} neighbours for {n_queries:,} queries")
        n_searched = k + 1 if queries is None else k
        reach = self.tuning(k, recall, n_jobs).reach
        plan = self.file.exact_plan(n_searched)._replace(reach=reach)

        def prepared(rows: Ints | slice) -> Floats:
            if queries is None:
                return self._X[rows]
            return prepare_queries(self._metric, dense(queries[rows]))

        if queries is None:
            homes, order = self.file.labels, self.file.order
        else:
            homes = self._quantiser.homes(prepared, n_queries, n_jobs)
            order = order_by_cell(homes)
        distances, rows = np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)

        def search_batch(span: slice) -> None:
            batch = order[span]
            found = self._search(prepared(batch), homes[batch], plan)
            if queries is None:
                found = found.without_rows(batch)
            distances[batch], rows[batch] = found
            advance(len(batch))

        n_threads = thread_count(n_jobs, n_queries * (4 * self.file.cells.centres.size + 500 * k))
        parallel_map(search_batch, self._batches(n_queries, k, n_threads), n_threads)
        return Neighbours(distances, rows)
