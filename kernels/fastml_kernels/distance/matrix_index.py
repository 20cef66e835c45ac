"""Search in distances that something else computes, a few queries at a time."""

from collections.abc import Callable

import numpy as np

from fastml_kernels.distance.collectors import KNearest, Lists, as_lists, k_nearest, sort_lists
from fastml_kernels.distance.metrics import Metric, to_distances
from fastml_kernels.distance.search import Index, Neighbours, inside
from fastml_kernels.distance.sparse import InvertedRows
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.compilation import kernel

DISTANCES_PER_BATCH = 2**20


@kernel
def _offer_all(distances: Floats, found: KNearest) -> None:
    """Offer every distance. NaN and infinity count as the largest finite number."""
    for q in range(len(distances)):
        far, line = found.limits[q], distances[q]
        for row in range(len(line)):
            if not line[row] > found.limits[q] or found.limits[q] == far:
                found.offer(q, row, line[row] if line[row] < far else far)


class MatrixIndex(Index):
    """Rows known only through `measure(queries)`, which returns the distances to them all."""

    def __init__(self, measure: Callable[[Matrix], Floats], n_rows: int, work: float) -> None:
        self._measure, self.n_rows, self.work = measure, n_rows, work
        self.batch = DISTANCES_PER_BATCH / n_rows

    def nearest(self, queries: Matrix, k: int) -> Neighbours:
        distances = frozen(self._measure(queries), np.float64)
        found = k_nearest(len(distances), k)
        _offer_all(distances, found)
        sort_lists(as_lists(found))
        return Neighbours(np.take_along_axis(distances, found.rows, axis=1), found.rows)

    def within(self, queries: Matrix, radii: Floats, expected: int) -> Lists:
        distances = np.asarray(self._measure(queries), np.float64)
        near = distances <= radii[:, None]
        starts = np.concatenate([[0], np.count_nonzero(near, axis=1).cumsum()])
        return Lists(starts, np.flatnonzero(near) % self.n_rows, distances[near])


class GraphIndex(Index):
    """Rows known only through CSR queries, which store their distances to some of them."""

    batch, work = 2**13, 1000

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    @staticmethod
    def _lists(queries: Matrix) -> Lists:
        starts, rows = queries.indptr.astype(np.int64), queries.indices.astype(np.int64)
        return Lists(starts, rows, queries.data.astype(np.float64))

    def nearest(self, queries: Matrix, k: int) -> Neighbours:
        lists = self._lists(queries)
        if (fewest := np.diff(lists.starts).min()) < k:
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {fewest} "
                "in the precomputed graph. Store more distances, or lower n_neighbors."
            )
        sort_lists(lists)
        first = lists.starts[:-1, None] + np.arange(k)
        return Neighbours(lists.values[first], lists.rows[first])

    def within(self, queries: Matrix, radii: Floats, expected: int) -> Lists:
        return inside(self._lists(queries), radii)


def sparse_index(metric: Metric, X: Matrix) -> MatrixIndex:
    """Return an index of CSR rows, for CSR queries."""
    inverted = InvertedRows(metric, X)
    return MatrixIndex(
        lambda queries: to_distances(metric, inverted.totals(queries)), X.shape[0], 50 * X.shape[0]
    )
