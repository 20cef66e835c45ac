"""A set of points with the distances among them, for methods that compare all pairs.

DBSCAN, the hierarchies and the silhouette ask for one block of the distance matrix at a time. So
they work with any metric and container, and none of those needs the whole matrix in memory.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.distance.metrics import Cosine, Metric, prepare_references, rdist_to_distance
from fastml_kernels.distance.pairwise import fill_pairwise
from fastml_kernels.distance.sparse import InvertedRows, prepare
from fastml_kernels.distance.tiles import exact_points, listed_rdists, new_panel
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

Columns: TypeAlias = Ints | slice  # of the distance matrix
# More distances in a block spend less time in Python, and fewer stay in cache.
DISTANCES_PER_BLOCK = 2**18


class Space(NamedTuple):
    """A square matrix of distances D, whose blocks are computed on demand.

    If there is a `metric`, then X holds dense points, and kernels may compute on them directly.
    """

    n_rows: int
    fill_block: Callable[[Ints, Columns, Floats], object]  # writes D[rows][:, columns] to `out`
    work_per_pair: float  # in multiply-adds
    n_jobs: int | None
    metric: Metric | None = None
    X: Floats = np.empty((0, 0))

    def between(
        self, rows: Ints, columns: Columns = slice(None), check_finite: bool = True
    ) -> Floats:
        """Return the block `D[rows][:, columns]`."""
        n_columns = len(range(self.n_rows)[columns] if isinstance(columns, slice) else columns)
        return self.write(rows, columns, np.empty((len(rows), n_columns)), check_finite)

    def write(self, rows: Ints, columns: Columns, out: Floats, check_finite: bool = True) -> Floats:
        """Write the block `D[rows][:, columns]` to the C-ordered `out`, and return it."""
        self.fill_block(rows, columns, out)
        if check_finite and not self.metric and not np.isfinite(out).all():
            i, j = np.argwhere(~np.isfinite(out))[0]
            raise ValueError(
                f"The distance between rows {rows[i]} and {np.arange(self.n_rows)[columns][j]} "
                f"is {out[i, j]}. Every distance must be finite."
            )
        return out

    def edge_lengths(self, indptr: Ints, indices: Ints) -> Floats:
        """Return D[i, j] for each edge (i, j) of a graph in CSR form."""
        lengths = np.empty(len(indices))
        if not self.metric:
            for i in np.flatnonzero(np.diff(indptr)):
                edges = slice(indptr[i], indptr[i + 1])
                lengths[edges] = self.between(np.array([i]), indices[edges])[0]
            return lengths
        X = frozen(self.prepared_points(), np.float64)
        indptr = indptr.astype(np.int64)
        neighbours = exact_points(X, indices)
        panel = new_panel(X.shape[1], np.float64)
        for span in spans(len(X), DISTANCES_PER_BLOCK / X.shape[1]):
            check_interrupt()
            starts = indptr[span.start : span.stop + 1]
            listed_rdists(self.metric, X[span], starts, neighbours, panel, lengths)
        return rdist_to_distance(self.metric, lengths)

    def part(self, indices: Ints) -> "Space":
        """Return the space of a subset of the points."""
        if self.metric:
            return dense_space(self.metric, self.X[indices], self.n_jobs)

        def fill_block(rows: Ints, columns: Columns, out: Floats) -> None:
            self.fill_block(indices[rows], indices[columns], out)

        return self._replace(n_rows=len(indices), fill_block=fill_block)

    def prepared_points(self) -> Floats:
        """Return X as the metric takes it."""
        assert self.metric
        return prepare_references(self.metric, self.X)

    def threads(self, n_pairs: float) -> int:
        """Return how many threads should compute this many distances."""
        return thread_count(self.n_jobs, n_pairs * self.work_per_pair)

    def row_chunks(self, rows: Ints) -> list[Ints]:
        """Divide the rows into chunks whose distances to all the points make about one block."""
        return [rows[span] for span in spans(len(rows), DISTANCES_PER_BLOCK / self.n_rows)]


def callable_space(
    distance_function: Callable[[Matrix, Matrix], Floats], X: Matrix, n_jobs: int | None
) -> Space:
    """Return the space in which a function of two sets of points gives D. Its diagonal is zero."""
    indices = np.arange(X.shape[0])

    def fill_block(rows: Ints, columns: Columns, out: Floats) -> None:
        out[:] = distance_function(X[rows], X[columns])
        out[rows[:, None] == indices[columns]] = 0

    return Space(X.shape[0], fill_block, work_per_pair=16 * X.shape[1], n_jobs=n_jobs)


def dense_space(metric: Metric, X: Floats, n_jobs: int | None = None) -> Space:
    """Return the space of dense points under a compiled metric."""
    if isinstance(metric, Cosine) and not X.any(axis=1).all():
        # Two zero vectors are at distance 1, which one array of prepared points cannot express.
        return callable_space(
            lambda A, B: fill_pairwise(metric, A, B, np.empty((len(A), len(B))), 1), X, n_jobs
        )

    def fill_block(rows: Ints, columns: Columns, out: Floats) -> None:
        fill_pairwise(metric, X[rows], X[columns], out, 1)

    return Space(
        len(X), fill_block, work_per_pair=8 + X.shape[1], n_jobs=n_jobs, metric=metric, X=X
    )


def sparse_space(metric: Metric, X: Matrix, n_jobs: int | None = None) -> Space:
    """Return the space of CSR points under a compiled metric."""
    points = prepare(metric, X)
    inverted = InvertedRows(metric, points)

    def fill_block(rows: Ints, columns: Columns, out: Floats) -> None:
        rdists = inverted.rdists(points.part(rows))
        rdists[np.arange(len(rows)), rows] = 0
        out[:] = rdist_to_distance(metric, rdists[:, columns])

    return Space(X.shape[0], fill_block, work_per_pair=50, n_jobs=n_jobs)


def precomputed_space(distances: Matrix, n_jobs: int | None = None) -> Space:
    """Return the space of a given square matrix. What a sparse one leaves out is zero."""

    def fill_block(rows: Ints, columns: Columns, out: Floats) -> None:
        block = distances[rows][:, columns]
        out[:] = block if isinstance(block, np.ndarray) else block.toarray()

    return Space(distances.shape[0], fill_block, work_per_pair=30, n_jobs=n_jobs)


def upper_triangle_space(distances: Floats, n_samples: int, n_jobs: int | None = None) -> Space:
    """Return the space of a matrix's upper triangle, or of SciPy's condensed form of it."""
    indices = np.arange(n_samples)
    # In the condensed form, D[i, j] for i < j is at `offsets[i] + j`.
    offsets = indices * (2 * n_samples - indices - 3) // 2 - 1

    def fill_block(rows: Ints, columns: Columns, out: Floats) -> None:
        i = np.minimum(rows[:, None], indices[columns])
        j = np.maximum(rows[:, None], indices[columns])
        out[:] = distances[i, j] if distances.ndim == 2 else distances[offsets[i] + j]
        out[i == j] = 0

    return Space(n_samples, fill_block, work_per_pair=100, n_jobs=n_jobs)
