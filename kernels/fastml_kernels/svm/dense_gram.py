"""The Gram matrix of dense rows, on the distance tiles.

The RBF kernel takes −½·|x − y|² = x·y − ½·|x|² − ½·|y|² about the middle of the rows, which is half
the work of differences. Its rounding grows with γ·|x|², so rows that reach further than
`FARTHEST` take differences after all.
"""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access, access
from fastml_kernels.data.origin import middle
from fastml_kernels.distance.metrics import Product
from fastml_kernels.distance.tiles import (
    WIDEST_STRIP,
    Points,
    gather,
    new_panel,
    padded_rows,
    sweep_strips,
)
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    fma,
    fold_rows,
    full_like,
    lanes,
    load,
    load_some,
    store_some,
)
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    even_spans,
    parallel_map,
    spans,
    thread_count,
)
from fastml_kernels.svm.functions import Finish, KernelFunction
from fastml_kernels.svm.gram import Columns, Costs, Sink, check_size

# The largest γ·|x − origin|² at which dot products keep about twelve digits in float64, and four
# or five in float32.
FARTHEST, FARTHEST_IN_FLOAT32 = 2.0**11, 2.0**7
# Finishing a value costs as much as this many columns, and packing a strip as this many rows.
FINISH_COST, PACKING_COST = 12, 16
# Rows that meet each packed strip. More spread the cost of packing; fewer stay in cache.
FEWEST_ROWS, VALUES_AT_ONCE = 256, 2**15


@inline
def _pour_row(sums: Vector, values: Vector, r: int, place: tuple[Sink, int, int]) -> Vector:
    sink, row, first = place
    if row + r >= len(sink.slots):
        return sums
    if sink.slots[row + r] >= 0:
        at = (sink.slots[row + r], first)
        store_some(sink.kept, at, convert(values, sink.kept), len(sink.sums) - first)
    return fma(values, convert(load(sink.weights, row + r, 1), values), sums)


@strategy
class Pour(NamedTuple):
    """The reduction that finishes each tile of totals, and pours it into a sink."""

    finish: Finish
    sink: Sink

    def open(self, start: Vector) -> Any:
        return full_like(start, 0)

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        return fold_rows(_pour_row, state, self.finish.of(tile), (self.sink, row, first))

    def close(self, state: Any, start: Vector, first: int) -> None:
        sums, count = self.sink.sums, len(self.sink.sums) - first
        total = load_some(sums, first, lanes(start), count) + convert(state, sums)
        store_some(sums, first, total, count)


@kernel
def _combine(rows: Access, chosen: Ints, weights: Floats, total: Floats) -> None:
    """Add Σ weights[r]·x to the total, over the chosen rows."""
    for r, i in enumerate(chosen):
        rows.add(i, weights[r], total)


class DenseGram:
    """The `Gram` of dense rows. With `centre`, the linear kernel is about `origin`."""

    is_thread_safe = True

    def __init__(self, function: KernelFunction, X: Floats, centre: bool = False) -> None:
        self.dtype: Any = np.float64
        self.is_linear = function.name == "linear"
        self.is_worth_keeping, cost = not self.is_linear, float(X.shape[1] + FINISH_COST)
        self.costs = Costs(PACKING_COST * cost, 0.0 if self.is_linear else cost)
        self.metric, self.finish = function.metric, function.finish
        shifts = function.name == "rbf" or (centre and self.is_linear)
        self.origin = middle(X).astype(np.float64) if shifts else np.zeros(X.shape[1])
        self._points = Points(working(X), frozen(np.arange(len(X))), self.origin, 1.0, 0.0)
        square = gather(self._points, 1.0, 0.0, np.empty((0, 0)))
        self.largest = check_size(function.largest(square))
        self._reach = function.gamma * square if function.name == "rbf" else np.inf
        if self._reach <= FARTHEST:
            scale = 2.0 ** -(math.frexp(square)[1] // 2)  # so that float32 holds any unit
            self._points = self._points._replace(scale=scale, shrink=-0.5)
            self.metric = Product()
            self.finish = self.finish._replace(factor=-2 * self.finish.factor / scale / scale)
        elif function.is_radial:
            self._points = self._points._replace(origin=np.zeros(X.shape[1]))

    @property
    def error(self) -> float:
        growth = 1 + 2 * self._reach if self._reach <= FARTHEST else max(1, self.finish.degree)
        return (math.sqrt(len(self.origin)) + 4) * growth * self.largest * _roundoff(self.dtype)

    def rough(self) -> "DenseGram | None":
        if self._reach > FARTHEST_IN_FLOAT32:
            return None
        other = copy.copy(self)
        other.dtype = np.float32
        return other

    def points(self, chosen: Ints, others: Matrix | None = None) -> Points:
        """Return the chosen rows, of these or of others, as the tiles take them."""
        X = self._points.X if others is None else others
        return Points(X, frozen(chosen), *self._points[2:])

    def _rows(self, chosen: Ints) -> Floats:
        rows = padded_rows((len(chosen), len(self.origin)), self.dtype)
        gather(self.points(chosen), 1.0, 0.0, rows)
        return rows

    def columns(self, chosen: Ints, others: Matrix | None = None) -> Columns:
        points = self.points(chosen, None if others is None else working(dense(others)))
        X = points.X

        def sweep(rows: Floats, sink: Sink, n_threads: int) -> None:
            pour = Pour(self.finish, sink)
            work = (len(rows) + PACKING_COST) * (X.shape[1] + FINISH_COST)
            n_threads = thread_count(n_threads, work * len(chosen))

            def run(cut: slice) -> None:
                panel = new_panel(X.shape[1], self.dtype)
                sweep_strips(self.metric, pour, points, (cut.start, cut.stop), rows, 0, panel)

            cuts = even_spans(len(chosen), WORK_PER_CALL / work, n_threads, WIDEST_STRIP)
            parallel_map(run, cuts, n_threads)

        def pour_rows(which: Ints, sink: Sink, n_threads: int) -> None:
            if self.is_linear and not sink.kept.size:
                rows = padded_rows((1, X.shape[1]), self.dtype)
                total = np.zeros(X.shape[1])
                _combine(
                    access(self._points.X, self.origin), frozen(which), frozen(sink.weights), total
                )
                rows[0, :-1], rows[0, -1] = total, 0
                return sweep(
                    rows, Sink(np.ones(1), sink.sums, sink.slots[:1], sink.kept), n_threads
                )
            for cut in spans(len(which), max(FEWEST_ROWS, VALUES_AT_ONCE // X.shape[1])):
                part = Sink(sink.weights[cut], sink.sums, sink.slots[cut], sink.kept)
                sweep(self._rows(which[cut]), part, n_threads)
            return None

        return pour_rows


def _roundoff(dtype: Any) -> float:
    return float(np.finfo(dtype).eps) / 2
