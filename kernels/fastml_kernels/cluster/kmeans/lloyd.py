"""k-means by Lloyd's rounds: give each row its nearest centre, move each centre to its rows' mean.

Each row remembers a *gap*: every other centre is at least that much further than its own. A round
narrows it by at most its centre's step plus the longest other step, so only rows whose gap has
closed are measured again (Hamerly's bounds). The result is that of measuring them all.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import all_rows, centres_for, finite_inertia, sweep_work
from fastml_kernels.cluster.kmeans.statistics import Members, Tally, empty_tally
from fastml_kernels.data.rows import Block, RowSource, gather
from fastml_kernels.runtime.arrays import Floats, Ints, dense
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import bits, load_masked, lowest_bit, store_masked, take

# Gaps in a vector, and those whose bits are gathered in one integer before any row is listed.
LANES, RUN = 8, 56
# A variance this many times that of clusters side by side comes from outliers or distant groups.
# Less makes more runs go on for longer.
MOST_INFLATION = 100


class Clustering(NamedTuple):
    """Centres, each row's nearest, and the weighted sum of squared distances to them."""

    centres: Floats
    labels: Ints
    inertia: float
    n_iter: int
    converged: bool


@kernel
def _narrow_gaps(labels: Ints, gaps: Floats, narrowing: Floats, closed: Ints) -> int:
    """Narrow each row's gap by its label's amount. List the rows left with none, and count them."""
    count = 0
    for first in range(0, len(labels), RUN):
        n_rows, are_open = min(RUN, len(labels) - first), 0
        for i in range(0, n_rows, LANES):
            steps = take(narrowing, load_masked(labels, first + i, LANES, n_rows - i))
            left = load_masked(gaps, first + i, LANES, n_rows - i) - steps
            store_masked(gaps, first + i, left, n_rows - i)
            are_open |= bits(left > 0) << i
        rest = ~are_open & ((1 << n_rows) - 1)
        while rest:
            closed[np.uint64(count)] = first + lowest_bit(rest)
            count, rest = count + 1, rest & (rest - 1)
    return count


@kernel
def _record(
    rows: Ints,
    found: tuple[Ints, Floats],
    kept: tuple[Ints, Floats],
    weights: Floats,
    moves: Members,
) -> int:
    """Keep the labels and gaps found for these rows. List and count their joins and leaves."""
    (new_labels, new_gaps), (labels, gaps) = found, kept
    count = 0
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        old, new = labels[row], new_labels[i]
        labels[row], gaps[row] = new, new_gaps[i]
        if old != new:
            for label, weight in ((new, weights[row]), (old, -weights[row])):
                moves.rows[count], moves.labels[count], moves.weights[count] = row, label, weight
                count += label >= 0
    return count


def _moves(block: Block, rows: Ints, found: tuple[Ints, Floats]) -> Members:
    room = Members(*(np.empty(2 * len(rows), dtype) for dtype in (np.int64, np.int32, np.float64)))
    count = _record(rows, found, (block.state["labels"], block.state["gaps"]), block.weights, room)
    return Members(*(array[:count] for array in room))


class _Rounds:
    """The centres and tally of one run. Labels and gaps stay in the blocks."""

    def __init__(self, source: RowSource, start: Floats) -> None:
        self.source, self.centres = source, centres_for(source, start)
        self.tally = empty_tally(*start.shape)
        self._narrowing: Floats | None = None  # of each label's gaps; None before the first round

    def _add(self, sums: Tally) -> None:
        self.tally = Tally(*map(np.add, self.tally, self.centres.completed(sums)))
        finite_inertia(self.tally.square_flux.sum())

    def _rows_to_measure(self, block: Block) -> Ints:
        n_rows = len(block.weights)
        if self._narrowing is None:
            block.state.update(labels=np.full(n_rows, -1, np.int32), gaps=np.empty(n_rows))
            return all_rows(block)
        rows = np.empty(n_rows, np.int64)
        count = _narrow_gaps(block.state["labels"], block.state["gaps"], self._narrowing, rows)
        return rows[:count]

    def relabel(self) -> int:
        """Give each row its nearest centre, and return how many joins and leaves that took."""

        def relabel_block(block: Block) -> tuple[Tally, int]:
            rows = self._rows_to_measure(block)
            moves = _moves(block, rows, self.centres.nearest(block.X, rows))
            return self.centres.tally(block.X, moves), len(moves.rows)

        work = sweep_work(self.source, len(self.tally.weights))
        sums, n_moves = self.source.total(relabel_block, work)
        self._add(sums)
        self.recount()
        return n_moves

    def recount(self) -> None:
        """Sum afresh the clusters whose sums have lost digits."""
        worn = self.tally.worn()

        def count(block: Block) -> Tally:
            labels = block.state["labels"]
            rows = np.flatnonzero(worn[labels])
            return self.centres.tally(block.X, Members(rows, labels[rows], block.weights[rows]))

        if worn.any():
            for sums in self.tally:
                sums[worn] = 0
            self._add(self.source.total(count, sweep_work(self.source, 0)))

    def _farthest_rows(self, count: int) -> Ints:
        """Return the rows furthest from their centres: none on its centre, or without weight."""

        def farthest(block: Block) -> tuple[Ints, Floats]:
            totals = self.centres.own_totals(block.X, all_rows(block), block.state["labels"])
            totals *= block.weights > 0
            least = np.partition(totals, max(0, len(totals) - count))[max(0, len(totals) - count)]
            rows = np.flatnonzero((totals >= least) & (totals > 0))
            return block.start + rows, totals[rows]

        parts = self.source.map(farthest, sweep_work(self.source, 0))
        rows, totals = map(np.concatenate, zip(*parts, strict=True))
        return rows[np.argsort(-totals, kind="stable")[:count]]

    def fill_empty_clusters(self) -> int:
        """Give each empty cluster one of the farthest rows, and return how many got one."""
        empty = np.flatnonzero(self.tally.weights == 0).astype(np.int32)
        if len(empty) == 0:
            return 0
        rows = self._farthest_rows(len(empty))

        def move(block: Block) -> Tally:
            here = np.flatnonzero((rows >= block.start) & (rows < block.start + len(block.weights)))
            moves = _moves(block, rows[here] - block.start, (empty[here], np.zeros(len(here))))
            return self.centres.tally(block.X, moves)

        self._add(self.source.total(move, 0))
        self.recount()
        return len(rows)

    def move_centres(self) -> float:
        """Move the centres to their clusters' means, and return the sum of the squared steps."""
        old = self.centres.array
        self.centres = centres_for(self.source, old + self.tally.steps())
        steps = self.centres.array - old
        self.tally = self.tally.shifted(steps)
        squares = np.einsum("ij,ij->i", steps, steps)
        lengths = np.sqrt(squares)
        second, longest = np.sort(np.append(lengths, 0))[-2:]
        self._narrowing = lengths + np.where(lengths == longest, second, longest)
        return float(squares.sum())

    def within_variance(self) -> float:
        """Return the mean of the columns' variances within clusters."""
        n_columns = self.centres.array.shape[1]
        return float(self.tally.squares.sum() / self.tally.weights.sum() / n_columns)

    def mean_variance(self) -> float:
        """Return the mean of the columns' variances: that within clusters plus that between."""
        shares = self.tally.weights / self.tally.weights.sum()
        centres = self.centres.array - self.centres.array[shares.argmax()]
        steps = np.einsum("i,ij->j", shares, centres + self.tally.steps()) - centres
        squares = self.tally.shifted(steps).squares
        return float(squares.sum() / self.tally.weights.sum() / steps.shape[1])


def variance_for_tol(variance: float, within: float, shape: tuple[int, ...]) -> float:
    """Return what `tol` is relative to: the columns' mean variance, unless it is inflated.

    Side by side, k clusters in d columns have k^(2/d) times the variance `within` them. One outlier
    can give so much more that every step would seem small.
    """
    n_clusters, n_columns = shape
    side_by_side = max(0.0, within) * float(n_clusters ** (2 / n_columns))
    return variance if variance <= MOST_INFLATION * side_by_side else side_by_side


def lloyd(
    source: RowSource, start: Floats, max_iter: int, tol: float, advance: Advance = silent
) -> Clustering:
    """Run k-means from the given centres.

    It stops when no label changes, or when the centres' squared steps add up to at most `tol`
    times `variance_for_tol`.
    """
    rounds = _Rounds(source, start)
    n_iter, converged, shift, variance = 0, False, 0.0, 0.0
    while n_iter < max_iter and not converged:
        n_moves = rounds.relabel() + rounds.fill_empty_clusters()
        shift = rounds.move_centres()
        if n_iter == 0:
            rounds.recount()
            variance = rounds.mean_variance()
        n_iter += 1
        converged = n_moves == 0
        if not converged and shift <= tol * variance:
            rounds.recount()
            scale = variance_for_tol(variance, rounds.within_variance(), start.shape)
            converged = shift <= tol * scale
        advance(1)
    if shift > 0:
        converged |= rounds.relabel() == 0
    source.map(lambda block: block.state.pop("gaps").size, 0)
    centres, inertia = rounds.centres.array.astype(source.dtype), float(rounds.tally.squares.sum())
    return Clustering(centres, gather(source, "labels"), inertia, n_iter, converged)


def mean_variance(source: RowSource) -> float:
    """Return the mean of the columns' weighted variances."""
    inertia = lloyd(source, dense(source.take(np.array([0]))), 2, 0).inertia
    return inertia / source.total(lambda block: block.weights.sum(), 0) / source.shape[1]
