"""A set of rows and the distances among them, for methods that compare every row with every other.

They ask for one block of distances at a time, so no metric or container needs the whole matrix.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.distance.metrics import Cosine, Metric, prepared, to_distances
from fastml_kernels.distance.pairwise import fill_pairwise
from fastml_kernels.distance.sparse import InvertedRows, prepare
from fastml_kernels.distance.tiles import exact_points, new_panel, recheck
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

Others: TypeAlias = Ints | slice
# Distances in one block. More spend less time in Python; fewer stay in cache.
BLOCK = 2**18


class Space(NamedTuple):
    """`fill(rows, others, out)` writes distances. Kernels can measure X if there is a `metric`."""

    n_rows: int
    fill: Callable[[Ints, Others, Floats], object]
    pair_work: float  # multiply-adds for one distance
    n_jobs: int | None
    metric: Metric | None = None
    X: Floats = np.empty((0, 0))

    def between(self, rows: Ints, others: Others = slice(None), finite: bool = True) -> Floats:
        """Return the distance from each of some rows to each of the others."""
        n_others = len(range(self.n_rows)[others] if isinstance(others, slice) else others)
        return self.write(rows, others, np.empty((len(rows), n_others)), finite)

    def write(self, rows: Ints, others: Others, out: Floats, finite: bool = True) -> Floats:
        """Like `between`, into a C-ordered matrix."""
        self.fill(rows, others, out)
        if finite and not self.metric and not np.isfinite(out).all():
            i, j = np.argwhere(~np.isfinite(out))[0]
            raise ValueError(
                f"The distance between rows {rows[i]} and {np.arange(self.n_rows)[others][j]} "
                f"is {out[i, j]}. Every distance must be finite."
            )
        return out

    def along(self, starts: Ints, others: Ints) -> Floats:
        """Return the distances from each row i to `others[starts[i]:starts[i + 1]]`."""
        found = np.empty(len(others))
        if not self.metric:
            for i in np.flatnonzero(np.diff(starts)):
                own = slice(starts[i], starts[i + 1])
                found[own] = self.between(np.array([i]), others[own])[0]
            return found
        X, starts = frozen(self.rows(), np.float64), starts.astype(np.int64)
        points, panel = exact_points(X, others), new_panel(X.shape[1], np.float64)
        for cut in spans(len(X), BLOCK / X.shape[1]):
            check_interrupt()
            recheck(self.metric, X[cut], starts[cut.start : cut.stop + 1], points, panel, found)
        return to_distances(self.metric, found)

    def part(self, chosen: Ints) -> "Space":
        """Return the space of some of the rows."""
        if self.metric:
            return dense_space(self.metric, self.X[chosen], self.n_jobs)

        def fill(rows: Ints, others: Others, out: Floats) -> None:
            self.fill(chosen[rows], chosen[others], out)

        return self._replace(n_rows=len(chosen), fill=fill)

    def rows(self) -> Floats:
        """Return X as the metric takes it."""
        assert self.metric
        return prepared(self.metric, self.X, 1)

    def threads(self, n_pairs: float) -> int:
        """Return how many threads should measure so many pairs."""
        return thread_count(self.n_jobs, n_pairs * self.pair_work)

    def strips(self, rows: Ints) -> list[Ints]:
        """Cut rows into pieces whose distances to all the rows make about one block."""
        return [rows[cut] for cut in spans(len(rows), BLOCK / self.n_rows)]


def measured_space(
    measure: Callable[[Matrix, Matrix], Floats], X: Matrix, n_jobs: int | None
) -> Space:
    """Return rows that a function of two sets of rows measures. Each is at zero from itself."""
    numbers = np.arange(X.shape[0])

    def fill(rows: Ints, others: Others, out: Floats) -> None:
        out[:] = measure(X[rows], X[others])
        out[rows[:, None] == numbers[others]] = 0

    return Space(X.shape[0], fill, 16 * X.shape[1], n_jobs)


def dense_space(metric: Metric, X: Floats, n_jobs: int | None = None) -> Space:
    """Return dense rows that kernels measure."""
    if isinstance(metric, Cosine) and not X.any(axis=1).all():
        # Rows of zeros are at 1 from each other, which no one table of prepared rows can say.
        return measured_space(
            lambda A, B: fill_pairwise(metric, A, B, np.empty((len(A), len(B))), 1), X, n_jobs
        )

    def fill(rows: Ints, others: Others, out: Floats) -> None:
        fill_pairwise(metric, X[rows], X[others], out, 1)

    return Space(len(X), fill, 8 + X.shape[1], n_jobs, metric, X)


def sparse_space(metric: Metric, X: Matrix, n_jobs: int | None = None) -> Space:
    """Return CSR rows that kernels measure."""
    ready = prepare(metric, X)
    inverted = InvertedRows(metric, ready)

    def fill(rows: Ints, others: Others, out: Floats) -> None:
        totals = inverted.totals(ready.part(rows))
        totals[np.arange(len(rows)), rows] = 0
        out[:] = to_distances(metric, totals[:, others])

    return Space(X.shape[0], fill, 50, n_jobs)


def given_space(distances: Matrix, n_jobs: int | None = None) -> Space:
    """Return rows that are known by a square matrix. What a sparse one leaves out is zero."""

    def fill(rows: Ints, others: Others, out: Floats) -> None:
        block = distances[rows][:, others]
        out[:] = block if isinstance(block, np.ndarray) else block.toarray()

    return Space(distances.shape[0], fill, 30, n_jobs)


def triangle_space(distances: Floats, n_rows: int, n_jobs: int | None = None) -> Space:
    """Return rows known by a matrix's upper triangle, or by SciPy's condensed form of it."""
    numbers = np.arange(n_rows)
    starts = numbers * (2 * n_rows - numbers - 3) // 2 - 1

    def fill(rows: Ints, others: Others, out: Floats) -> None:
        low, high = (pick(rows[:, None], numbers[others]) for pick in (np.minimum, np.maximum))
        out[:] = distances[low, high] if distances.ndim == 2 else distances[starts[low] + high]
        out[low == high] = 0

    return Space(n_rows, fill, 100, n_jobs)
