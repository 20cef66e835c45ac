"""A set of centres, and what k-means asks of it about one block of dense or sparse rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml_kernels.cluster.kmeans.statistics import (
    Members,
    Tally,
    add_members,
    add_stored,
    empty_tally,
    own_squares,
)
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.distance.collectors import Lists, collect_within, grouped
from fastml_kernels.distance.metrics import Euclidean, Product
from fastml_kernels.distance.pairwise import new_matrix, pairwise
from fastml_kernels.distance.reductions import TwoNearest, offer_to
from fastml_kernels.distance.screen import FLOOR, Screen
from fastml_kernels.distance.sparse_dense import DenseRows
from fastml_kernels.distance.tiles import exact_points, exact_rows, sweep
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen, sparse_rows
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# The share by which totals that were summed in different orders may differ.
ROUNDING = 1e-10
# Totals that are held at once, where a matrix of them is needed.
TOTALS_PER_PIECE = 2**17
# Below this many multiply-adds, setting the screen up costs more than it saves. Each pair of a
# row and a centre costs the second number besides.
SCREENED_WORK, PAIR_COST = 2**20, 16


class Centres(ABC):
    """Centres rounded to the dtype of the rows. *Totals* are squared distances."""

    def __init__(self, centres: Floats, dtype: Any) -> None:
        self.dtype = dtype
        self.array = frozen(centres.astype(dtype, copy=False), np.float64)

    @abstractmethod
    def totals(self, X: Matrix) -> Floats:
        """Return the total from each row to each centre."""

    @abstractmethod
    def nearest(self, X: Matrix, rows: Ints) -> tuple[Ints, Floats]:
        """Return the nearest centre of each of `X[rows]`, and a gap that all others are beyond.

        Ties go to the first centre.
        """

    @abstractmethod
    def own_totals(self, X: Matrix, rows: Ints, labels: Ints) -> Floats:
        """Return the total from each of `X[rows]` to the centre of its label."""

    @abstractmethod
    def tally(self, X: Matrix, members: Members) -> Tally:
        """Return the members' sums. Add those of all blocks, then pass them to `completed`."""

    def completed(self, tally: Tally) -> Tally:
        """Return a sum of tallies in its final form."""
        return tally

    def nearer_than(self, X: Matrix, limits: Floats) -> Lists:
        """Return, for each centre, the rows that may be within their limits, with lower bounds."""
        totals = self.totals(X).T * (1 - ROUNDING)
        centres, rows = np.nonzero(totals <= limits)
        starts = np.searchsorted(centres, np.arange(len(totals) + 1))
        return Lists(starts, rows.astype(np.int32), totals[centres, rows])


class DenseCentres(Centres):
    """Centres for dense rows: the screen settles most rows, and exact tiles the rest."""

    @lazy
    def _screen(self) -> Screen:
        return Screen(self.array, self.dtype)

    @lazy
    def _exact_rows(self) -> Floats:
        return exact_rows(self.array)

    def _screens(self, n_rows: int) -> bool:
        work = n_rows * (self.array.size + PAIR_COST * len(self.array))
        return work >= SCREENED_WORK and self._screen.usable

    def totals(self, X: Floats) -> Floats:
        return pairwise(Euclidean(1.0), X, self.array)

    def _nearest_exact(self, X: Floats, rows: Ints) -> tuple[Ints, Floats]:
        found = TwoNearest(np.empty(len(rows), np.int32), np.empty(len(rows)), ROUNDING, 0.0, 1.0)
        sweep(Euclidean(), found, exact_points(X, rows), self._exact_rows)
        return found.labels, found.gaps

    def nearest(self, X: Floats, rows: Ints) -> tuple[Ints, Floats]:
        if not self._screens(len(rows)):
            return self._nearest_exact(X, rows)
        screen, labels, gaps = self._screen, np.empty(len(rows), np.int32), np.empty(len(rows))
        found = TwoNearest(labels, gaps, screen.error, FLOOR, 1 / screen.scale)
        sweep(Product(), found, screen.points(X, rows), screen.rows)
        in_doubt = np.flatnonzero(~(gaps > 0))  # NaN too: a row so far that float32 overflowed
        if len(in_doubt):
            labels[in_doubt], gaps[in_doubt] = self._nearest_exact(X, rows[in_doubt])
        return labels, gaps

    def own_totals(self, X: Floats, rows: Ints, labels: Ints) -> Floats:
        totals = np.empty(len(rows))
        own_squares(X, frozen(rows, np.int64), frozen(labels, np.int32), self.array, totals)
        return totals

    def tally(self, X: Floats, members: Members) -> Tally:
        tally = empty_tally(*self.array.shape)
        add_members(X, Members(*map(frozen, members)), self.array, tally)
        return tally

    def nearer_than(self, X: Floats, limits: Floats) -> Lists:
        # A row too far for the screen is beyond a limit that the screen can hold.
        if not (self._screens(len(X)) and self._screen.holds(limits.max())):
            return super().nearer_than(X, limits)
        screen, squared_scale = self._screen, self._screen.scale**2
        points = screen.points(X, np.arange(len(X)))
        found = collect_within(
            limits * (squared_scale * (1 + 1e-6)),
            lambda collector: sweep(Product(), offer_to(collector), points, screen.rows),
            8 * len(X),
            np.float32,
        )
        found.totals[:] /= squared_scale
        return grouped(found.rows, found.queries, found.totals, len(self.array))


class SparseCentres(Centres):
    """Centres for CSR rows."""

    @lazy
    def _dense(self) -> DenseRows:
        return DenseRows(self.array)

    def _pieces(self, X: Matrix, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        work, stored = len(self.array) * (1 + X.size / X.shape[0]), sparse_rows(X)
        for cut in spans(len(rows), min(TOTALS_PER_PIECE / len(self.array), WORK_PER_CALL / work)):
            check_interrupt()
            yield cut, self._dense.totals(stored, rows[cut])

    def totals(self, X: Matrix) -> Floats:
        return np.concatenate([totals for _, totals in self._pieces(X, np.arange(X.shape[0]))])

    def nearest(self, X: Matrix, rows: Ints) -> tuple[Ints, Floats]:
        labels, gaps = np.empty(len(rows), np.int32), np.empty(len(rows))
        for cut, totals in self._pieces(X, rows):
            labels[cut] = totals.argmin(axis=1)
            own = np.arange(len(totals)), labels[cut]
            best, totals[own] = totals[own], np.inf
            gaps[cut] = np.sqrt(totals.min(axis=1)) - np.sqrt(best * (1 + ROUNDING))
        return labels, gaps

    def own_totals(self, X: Matrix, rows: Ints, labels: Ints) -> Floats:
        return self._dense.paired_totals(sparse_rows(X), rows, labels)

    def tally(self, X: Matrix, members: Members) -> Tally:
        """The residuals only list the members. A block's own sums would be mostly zeros."""
        (rows, labels, weights), k = members, len(self.array)
        squares = weights * self.own_totals(X, rows, labels)
        terms = weights, squares, np.abs(weights), np.abs(squares)
        listed: Any = [(sparse_rows(X), Members(*map(frozen, members)))]
        return Tally(listed, *(np.bincount(labels, term, k).astype(float) for term in terms))

    def completed(self, tally: Tally) -> Tally:
        sums = np.zeros((*self.array.shape, 2))
        for X, members in tally.residuals:
            check_interrupt()
            add_stored(X, members, self.array, sums.reshape(len(sums), -1))
        absent = tally.weights[:, None] - sums[..., 1]
        return tally._replace(residuals=sums[..., 0] - absent * self.array)


def centres_for(source: RowSource, centres: Floats) -> Centres:
    """Return the centres in the form that suits the source's rows."""
    return (SparseCentres if source.is_sparse else DenseCentres)(centres, source.dtype)


def sweep_work(source: RowSource, k: int) -> float:
    """Return the multiply-adds that it takes to find each row's nearest centre."""
    return (source.size + 4 * source.shape[0]) * (k + 16) * (8 if source.is_sparse else 1)


def all_rows(block: Block) -> Ints:
    """Return the numbers of the block's rows, from zero."""
    return np.arange(len(block.weights))


def nearest_labels(source: RowSource, centres: Floats) -> Ints:
    """Return the nearest centre of each row."""
    prepared = centres_for(source, centres)
    parts = source.map(
        lambda block: prepared.nearest(block.X, all_rows(block))[0],
        sweep_work(source, len(centres)),
    )
    return np.concatenate(parts)


def labels_and_inertia(source: RowSource, centres: Floats) -> tuple[Ints, float]:
    """Return the nearest centre of each row, and the weighted sum of the totals to them."""
    prepared = centres_for(source, centres)

    def measure(block: Block) -> tuple[Ints, float]:
        labels = prepared.nearest(block.X, all_rows(block))[0]
        totals = prepared.own_totals(block.X, all_rows(block), labels)
        return labels, float(np.einsum("i,i->", totals, block.weights))

    labels, inertias = zip(*source.map(measure, sweep_work(source, len(centres))), strict=True)
    return np.concatenate(labels), finite_inertia(sum(inertias))


def distances_to(source: RowSource, centres: Floats) -> Floats:
    """Return the distance from each row to each centre, in the rows' dtype if that holds it."""
    try:
        return _distances_to(source, centres, source.dtype)
    except FloatingPointError:
        return _distances_to(source, centres, float)


def _distances_to(source: RowSource, centres: Floats, dtype: Any) -> Floats:
    prepared = centres_for(source, centres)
    out = new_matrix(source.shape[0], len(centres), dtype)

    def fill(block: Block) -> None:
        part = out[block.cut]
        for cut in spans(len(part), max(256, TOTALS_PER_PIECE / len(centres))):
            totals = prepared.totals(block.X[cut])
            with np.errstate(over="raise"):
                np.sqrt(totals, out=part[cut])

    source.map(fill, 2 * sweep_work(source, len(centres)))
    return out


def finite_inertia(inertia: float) -> float:
    """Return the inertia, or raise ValueError if it has overflowed."""
    if not np.isfinite(inertia):
        raise ValueError(
            "The weighted sum of squared distances overflows float64. "
            "Rescale the columns or sample_weight."
        )
    return float(inertia)
