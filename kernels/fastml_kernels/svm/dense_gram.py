"""The Gram matrix of dense data, computed by the distance tiles of `distance/tiles.py`.

The RBF kernel expands −½·|x − y|² = x·y − ½·|x|² − ½·|y|² about the middle of the data, which is
half the work of taking differences. The expansion's rounding error grows with γ·|x|², so data
beyond `MAX_RBF_SPREAD` takes differences after all.
"""

import copy
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access, access
from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.metrics import Product
from fastml_kernels.distance.tiles import (
    WIDEST_STRIP,
    Points,
    gather,
    new_panel,
    padded_rows,
    sweep_strips,
)
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    aligned_empty,
    dense,
    frozen,
    round_up,
    working,
)
from fastml_kernels.runtime.compilation import inline, kernel, strategy, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    fma,
    fold_rows,
    full_like,
    lanes,
    load,
    load_masked,
    prefetch,
    store_masked,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count
from fastml_kernels.svm.functions import KernelFunction, KernelTransform
from fastml_kernels.svm.gram import (
    NO_SLOT,
    GramColumns,
    RowCosts,
    RowOutput,
    check_kernel_magnitude,
    output_for_rows,
    task_count,
    task_span,
    team_for,
)

# The largest γ·|x − origin|² at which the expansion keeps about twelve digits in float64, and four
# or five in float32.
MAX_RBF_SPREAD = 2.0**11
MAX_RBF_SPREAD_FLOAT32 = 2.0**7
# The largest |y − origin|² of a new sample in float32, as a multiple of the data's own.
MAX_SQUARED_NORM_FLOAT32 = 1e24
# Transforming a sum costs as much as this many features, and packing a strip as this many rows.
TRANSFORM_COST = 12
PACKING_COST = 16
# The size of a block of rows. Larger blocks spread the cost of packing; smaller ones stay in cache.
MIN_BLOCK_ROWS = 256
BLOCK_VALUES = 2**15
# Packing one feature of a scattered row takes as long as this many multiply-adds of the tiles.
GATHER_COST = 200

# Kernels call the tiles' loop in this form, which is compiled only as a part of its caller.
sweep_tiles = subroutine(sweep_strips.py_func)  # type: ignore[attr-defined]


@inline
def select_points(points: Points, X: Floats, indices: Ints) -> Points:
    """Return these rows of X, centred and scaled as `points` are."""
    return Points(
        X=X, chosen=indices, origin=points.origin, scale=points.scale, shrink=points.shrink
    )


@inline
def _output_tile_row(
    sums: Vector, values: Vector, r: int, context: tuple[RowOutput, int, int]
) -> Vector:
    """Store row r of a tile of kernel values if it has a slot, and return sums + weight·values."""
    output, first_row, first_column = context
    row = first_row + r
    if row >= len(output.slots):  # the row only pads the tile
        return sums
    if output.slots[row] != NO_SLOT:
        index = (output.slots[row], first_column)
        n_left = len(output.sums) - first_column
        store_masked(output.stored, index, convert(values, output.stored), n_left)
        # Each strip writes to many rows, which are too many streams for the CPU to foresee.
        prefetch(output.stored, (output.slots[row], first_column + 2 * lanes(values)))
    return fma(values, convert(load(output.weights, row, 1), values), sums)


@strategy
class KernelRowReduction(NamedTuple):
    """The reduction for `sweep_strips` that turns tiles into kernel values and outputs them.

    Its state is the weighted sum of the rows so far, in one strip of columns. That is in float64,
    so its rounding error does not grow with the number of rows.
    """

    transform: KernelTransform
    output: RowOutput

    def open(self, start: Vector) -> Any:
        return convert(full_like(start, 0), self.output.sums)

    def take(self, state: Any, tile: Vector, row: int, first: int) -> Any:
        values = self.transform.kernel_values(tile)
        zero = full_like(convert(state, values), 0)
        sums = fold_rows(_output_tile_row, zero, values, (self.output, row, first))
        return state + convert(sums, state)

    def close(self, state: Any, start: Vector, first: int) -> None:
        sums = self.output.sums
        n_left = len(sums) - first
        total = load_masked(sums, first, lanes(start), n_left) + state
        store_masked(sums, first, total, n_left)


@inline
def _pack_task(task: int, thread: int, n_tasks: int, points: Points, packed: Floats) -> None:
    start, stop = task_span((0, len(points.chosen)), task, n_tasks)
    gather(select_points(points, points.X, points.chosen[start:stop]), 1.0, 0.0, packed[start:stop])


@kernel
def _pack_points(team: Team, points: Points, packed: Floats) -> None:
    """Write the points to `packed`, of shape (whole tiles, n_features + 1), as `gather` does."""
    n_tasks = task_count(team, (0, len(points.chosen)))
    parallel_for(team, n_tasks, _pack_task, (n_tasks, points, packed))


@inline
def _sweep_task(
    task: int,
    thread: int,
    n_tasks: int,
    metric: Any,
    reduction: KernelRowReduction,
    columns: Points,
    span: tuple[int, int],
    packed: Floats,
    panels: Floats,
) -> None:
    own_span = task_span(span, task, n_tasks)
    sweep_tiles(metric, reduction, columns, own_span, packed, 0, panels[thread])


@kernel
def _compute_kernel_rows(
    team: Team,
    metric: Any,
    reduction: KernelRowReduction,
    columns: Points,
    span: tuple[int, int],
    packed: Floats,
    panels: Floats,
) -> None:
    """Pass K(x, y) to the reduction's output, for each packed row x and each column y in the span.

    The threads take different columns, and `panels` has a workspace for each.
    """
    n_tasks = task_count(team, span)
    arguments = n_tasks, metric, reduction, columns, span, packed, panels
    parallel_for(team, n_tasks, _sweep_task, arguments)


@kernel
def _add_weighted_samples(samples: Access, rows: Ints, weights: Floats, total: Floats) -> None:
    """Add Σᵣ weights[r]·X[rows[r]] to `total`, of shape (n_features,)."""
    for r, i in enumerate(rows):
        samples.add(i, weights[r], total)


@functools.lru_cache(16)
def _panel_shape(n_features: int, dtype: Any) -> tuple[int, ...]:
    return new_panel(n_features, dtype).shape


class DenseGram:
    """The `Gram` of dense data. With `centre`, the linear kernel is that of X − `origin`."""

    is_thread_safe = True

    def __init__(self, function: KernelFunction, X: Floats, centre: bool = False) -> None:
        n_samples, n_features = X.shape
        self.dtype: Any = np.float64
        self.metric = function.metric
        self.transform = function.transform
        self.is_linear = function.name == "linear"
        self.is_worth_caching = not self.is_linear
        value_cost = float(n_features + TRANSFORM_COST)
        self.costs = RowCosts(PACKING_COST * value_cost, 0.0 if self.is_linear else value_cost)

        is_rbf = function.name == "rbf"
        is_centred = is_rbf or (centre and self.is_linear)
        self.origin = sample_median(X).astype(np.float64) if is_centred else np.zeros(n_features)
        self._points = Points(
            X=working(X),
            chosen=frozen(np.arange(n_samples)),
            origin=self.origin,
            scale=1.0,
            shrink=0.0,
        )
        max_squared_norm = gather(self._points, 1.0, 0.0, np.empty((0, 0)))
        self.max_value = check_kernel_magnitude(function.max_value(max_squared_norm))
        self._rbf_spread = function.gamma * max_squared_norm if is_rbf else np.inf
        if self._rbf_spread <= MAX_RBF_SPREAD:
            self._expand_rbf(max_squared_norm)
        elif function.is_radial:  # differences are exact without centring
            self._points = self._points._replace(origin=np.zeros(n_features))

    def _expand_rbf(self, max_squared_norm: float) -> None:
        """Switch from |x − y|² to x·y − ½·|x|² − ½·|y|², scaled so that float32 holds any unit."""
        _, exponent = math.frexp(max_squared_norm)
        scale = 2.0 ** -(exponent // 2)
        self._points = self._points._replace(scale=scale, shrink=-0.5)
        self.metric = Product()
        self.transform = self.transform._replace(factor=-2 * self.transform.factor / scale / scale)

    @property
    def rounding_error(self) -> float:
        if self._rbf_spread <= MAX_RBF_SPREAD:
            amplification = 1 + 2 * self._rbf_spread
        else:
            amplification = max(1, self.transform.degree)
        unit_roundoff = float(np.finfo(self.dtype).eps) / 2
        return (math.sqrt(len(self.origin)) + 4) * amplification * self.max_value * unit_roundoff

    def in_float32(self) -> "DenseGram | None":
        if self._rbf_spread > MAX_RBF_SPREAD_FLOAT32:
            return None
        other = copy.copy(self)
        other.dtype = np.float32
        return other

    def is_in_float32_range(self, Y: Floats) -> bool:
        """Return whether the rows of Y are near enough to the data for `in_float32` to take."""
        points = self.points(np.arange(len(Y)), working(Y))
        return gather(points, 1.0, 0.0, np.empty((0, 0))) <= MAX_SQUARED_NORM_FLOAT32

    def points(self, indices: Ints, Y: Floats | None = None) -> Points:
        """Return these training samples, or these rows of Y, in the form that the tiles take."""
        return select_points(self._points, self._points.X if Y is None else Y, frozen(indices))

    def pack_rows(self, rows: Ints, n_threads: int) -> Floats:
        """Return these training samples as the rows of whole tiles."""
        packed = padded_rows((len(rows), len(self.origin)), self.dtype)
        if thread_count(n_threads, GATHER_COST * packed.size) == 1:
            gather(self.points(rows), 1.0, 0.0, packed)
        else:
            _pack_points(team_for(n_threads, GATHER_COST * packed.size), self.points(rows), packed)
        return packed

    def pack_weighted_sum(self, rows: Ints, weights: Floats) -> Floats:
        """Return Σᵣ weights[r]·(X[rows[r]] − origin) as the only row of a tile."""
        total = np.zeros(len(self.origin))
        samples = access(self._points.X, self.origin)
        _add_weighted_samples(samples, frozen(rows), frozen(weights), total)
        packed = padded_rows((1, len(total)), self.dtype)
        packed[0, :-1] = total
        packed[0, -1] = 0  # the value from which the row's sums start
        return packed

    def select_columns(self, columns: Ints, Y: Matrix | None = None) -> GramColumns:
        return _DenseColumns(self, self.points(columns, None if Y is None else working(dense(Y))))


class _DenseColumns(GramColumns):
    """Columns of a `DenseGram`. Threads take different columns."""

    def __init__(self, gram: DenseGram, points: Points) -> None:
        self.n_columns = len(points.chosen)
        self.dtype = gram.dtype
        self._gram = gram
        self._points = points
        self._n_features = points.X.shape[1]

    def compute_rows(self, rows: Ints, output: RowOutput, n_threads: int) -> None:
        if self._gram.is_linear and not output.stored.size:
            # Σ wᵣ·(xᵣ·y) = (Σ wᵣ·xᵣ)·y, so one kernel row does for them all.
            packed = self._gram.pack_weighted_sum(rows, output.weights)
            one_row = output._replace(weights=np.ones(1), slots=output.slots[:1])
            self._compute_packed_rows(packed, one_row, n_threads)
            return
        for block in spans(len(rows), max(MIN_BLOCK_ROWS, BLOCK_VALUES // self._n_features)):
            packed = self._gram.pack_rows(rows[block], n_threads)
            self._compute_packed_rows(packed, output_for_rows(output, block), n_threads)

    def _compute_packed_rows(self, packed: Floats, output: RowOutput, n_threads: int) -> None:
        reduction = KernelRowReduction(self._gram.transform, output)
        column_work = (len(packed) + PACKING_COST) * (self._n_features + TRANSFORM_COST)
        team = team_for(n_threads, column_work * self.n_columns)
        panel_shape = _panel_shape(self._n_features, self.dtype)
        panels = aligned_empty((team.n_threads, *panel_shape), self.dtype)
        columns_per_thread = round_up(1 + WORK_PER_CALL // column_work, WIDEST_STRIP)
        for span in spans(self.n_columns, team.n_threads * columns_per_thread):
            check_interrupt()
            bounds = span.start, span.stop
            _compute_kernel_rows(
                team, self._gram.metric, reduction, self._points, bounds, packed, panels
            )
