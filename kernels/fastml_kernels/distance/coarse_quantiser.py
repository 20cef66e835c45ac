"""The centres of an inverted file: k-means on a sample, which splits its large cells as it goes.

This is the method of Linde, Buzo and Gray (1980). Splitting keeps the cells of about one size,
where Lloyd's rounds alone would leave many clusters to share one centre.
"""

from collections.abc import Callable

import numpy as np

from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.inverted_file import InvertedFile
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import fma, lane_sum, lanes, load_masked, zeros
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count

# More sampled points and more rounds give rounder cells, and so fewer probes, for a longer fit.
SAMPLES_PER_CELL = 32
N_ROUNDS = 6
# The first round has this fraction of the centres. The other centres come from splits.
FIRST_FRACTION = 1 / 4
# A cell is split if it has more than this multiple of its share of the sample.
MAX_LOAD = 1.4
# The values in a batch of queries. More spend less time in Python, and fewer stay in cache.
VALUES_PER_BATCH = 2**17
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 512, 2048


def max_batch_size(n_features: int) -> int:
    """Return the most queries that are worth answering at once."""
    return min(max(VALUES_PER_BATCH // n_features, MIN_BATCH_SIZE), MAX_BATCH_SIZE)


class Quantiser:
    """Finds the nearest centre, exactly. The centres are the points of one cell."""

    def __init__(self, centres: Floats) -> None:
        origin, labels = sample_median(centres)[None], np.zeros(len(centres), np.int64)
        self._centres = InvertedFile(TileIndex(Euclidean(), centres), origin, labels, n_threads=1)
        self._plan = self._centres.exact_plan(1)

    def homes(self, points: Callable[[slice], Floats], count: int, n_jobs: int | None) -> Ints:
        """Return the nearest centre of `count` points, the first of equals, a span at a time."""
        centres, homes = self._centres.X, np.zeros(count, np.int64)

        def assign(span: slice) -> None:
            homes[span] = self._centres.search(points(span), homes[span], self._plan).rows[:, 0]

        n_threads = thread_count(n_jobs, count * (centres.size + 2000))
        batches = even_spans(count, max_batch_size(centres.shape[1]), n_threads)
        parallel_map(assign, batches, n_threads)
        return homes


@kernel
def _sum_halves(
    X: Floats, labels: Ints, centres: Floats, normals: Floats, sums: Floats, counts: Ints
) -> None:
    """Add each x − c, where c is its centre, to row 2·label + side of `sums`, and count it.

    The side is 1 if (x − c)·normal > 0, for its cell's normal, and else 0.
    """
    width, n_features = lanes(X), X.shape[1]
    for i in range(len(X)):
        x, centre, normal = X[i], centres[labels[i]], normals[labels[i]]
        products = zeros(X, width)
        for j in range(0, n_features, width):
            offset = load_masked(x, j, width, n_features - j)
            offset -= load_masked(centre, j, width, n_features - j)
            products = fma(offset, load_masked(normal, j, width, n_features - j), products)
        half = 2 * labels[i] + (lane_sum(products) > 0)
        counts[half] += 1
        total = sums[half]
        for j in range(n_features):
            total[j] += x[j] - centre[j]


def _next_centres(sample: Floats, labels: Ints, centres: Floats, max_size: float) -> Floats:
    """Return the mean of each cell, or of each half of one that is larger than `max_size`."""
    occupied, first_members, sizes = np.unique(labels, return_index=True, return_counts=True)
    is_large = sizes > max_size
    # The sample is shuffled, so its first member gives a random direction within the cell.
    normals = np.zeros_like(centres)
    normals[occupied[is_large]] = sample[first_members[is_large]] - centres[occupied[is_large]]
    sums, counts = np.zeros((2 * len(centres), sample.shape[1])), np.zeros(2 * len(centres), int)
    _sum_halves(sample, labels, centres, normals, sums, counts)
    halves = np.flatnonzero(counts)
    return centres[halves // 2] + sums[halves] / counts[halves, None]


def train_centres(X: Floats, n_cells: int, n_jobs: int | None) -> Floats:
    """Return about `n_cells` centres. The same X always gives the same ones."""
    n_sampled = min(len(X), SAMPLES_PER_CELL * n_cells)
    sample = frozen(X[stream(0).choice(len(X), n_sampled, replace=False)], np.float64)
    centres = sample[: 1 + int(FIRST_FRACTION * n_cells)].copy()
    for rounds_left in reversed(range(N_ROUNDS)):
        labels = Quantiser(centres).homes(sample.__getitem__, n_sampled, n_jobs)
        max_size = MAX_LOAD * n_sampled / n_cells if rounds_left else np.inf
        centres = _next_centres(sample, labels, centres, max_size)
    return centres
