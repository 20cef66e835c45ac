"""The Gram matrix among the rows of one problem, with rows named by their place in the problem.

`Square` works on any Gram matrix and on several threads. `TileSquare` does the same inside a
kernel, so that many small problems can run side by side without waiting for Python.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.tiles import WIDEST_STRIP, Points, gather, new_panel, sweep_strips
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import TILE_ROWS
from fastml_kernels.runtime.threads import checkpoint, even_spans, parallel_map, thread_count
from fastml_kernels.svm.dense_gram import FEWEST_ROWS, DenseGram, Pour
from fastml_kernels.svm.functions import Finish
from fastml_kernels.svm.gram import Costs, Gram, Sink, add_kept, keeping
from fastml_kernels.svm.row_cache import READ_COST


class Square:
    """K[rows, rows]."""

    def __init__(self, gram: Gram, rows: Ints, n_threads: int) -> None:
        self.costs, self._gram, self._rows, self._n_threads = gram.costs, gram, rows, n_threads
        self._columns = gram.columns(rows)

    def block(self, members: Ints, out: Floats) -> None:
        """Write the square among the members to the first columns of `out`."""
        checkpoint()
        rows = self._rows[members]
        self._gram.columns(rows)(rows, keeping(out, len(rows)), self._n_threads)

    def pour(self, which: Ints, sink: Sink) -> None:
        """Pour whole rows into the sink."""
        self._columns(self._rows[which], sink, self._n_threads)

    def add_kept(self, sink: Sink) -> None:
        """Add the rows that are already in the sink's slots to its sums."""
        n = len(sink.sums)
        n_threads = thread_count(self._n_threads, READ_COST * len(sink.slots) * n)
        cuts = even_spans(n, n, n_threads, WIDEST_STRIP)
        parallel_map(lambda cut: add_kept(sink, (cut.start, cut.stop)), cuts, n_threads)


@inline
def _pour(square: Any, which: Ints, columns: Points, sink: Sink) -> None:
    X, everyone, origin, scale, shrink = square.points
    for first in range(0, len(which), FEWEST_ROWS):
        count = min(FEWEST_ROWS, len(which) - first)
        for place in range(count):
            square.picks[0, place] = everyone[which[first + place]]
        rows, cut = square.rows[: count + -count % TILE_ROWS], slice(first, first + count)
        gather(Points(X, square.picked[0, :count], origin, scale, shrink), 1.0, 0.0, rows)
        pour = Pour(square.finish, Sink(sink.weights[cut], sink.sums, sink.slots[cut], sink.kept))
        sweep_strips(square.metric, pour, columns, (0, len(sink.sums)), rows, 0, square.panel)


@strategy
class TileSquare(NamedTuple):
    """A `Square` of dense rows. The fields after `points` are scratch space."""

    costs: Costs
    metric: Any
    finish: Finish
    points: Points
    picks: Ints  # rows, and columns of a block
    picked: Ints  # the same memory, read-only as `Points` has it
    places: Ints  # 0, 1, 2, ...
    nothing: Floats  # zeros
    rows: Floats
    panel: Floats

    def block(self, members: Ints, out: Floats) -> None:
        X, everyone, origin, scale, shrink = self.points
        count = len(members)
        for place in range(count):
            self.picks[1, place] = everyone[members[place]]
        columns = Points(X, self.picked[1, :count], origin, scale, shrink)
        sink = Sink(self.nothing[0, :count], self.nothing[1, :count], self.places[:count], out)
        _pour(self, members, columns, sink)

    def pour(self, which: Ints, sink: Sink) -> None:
        _pour(self, which, self.points, sink)

    def add_kept(self, sink: Sink) -> None:
        add_kept(sink, (0, len(sink.sums)))


def tile_square(gram: DenseGram, rows: Ints) -> TileSquare:
    """Return K[rows, rows] for a kernel."""
    picks, n_columns = np.empty((2, len(rows)), np.int64), len(gram.origin)
    return TileSquare(
        gram.costs,
        gram.metric,
        gram.finish,
        gram.points(rows),
        picks,
        frozen(picks),
        np.arange(len(rows)),
        np.zeros((2, len(rows))),
        np.zeros((FEWEST_ROWS, n_columns + 1), gram.dtype),
        new_panel(n_columns, gram.dtype),
    )
