"""The data's part of a linear model's objective, Σ weightᵢ·loss(targetᵢ, w·xᵢ + b), block by block.

Rows are taken about an origin among them, so that columns far from zero lose no digits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.access import Access, access
from fastml_kernels.data.origin import ORIGIN_SAMPLE, sample_median
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.linalg.gram import mirrored, upper_products
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, csr_of, frozen, shifted
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.simd import (
    fma,
    lane_sum,
    lanes,
    load_masked,
    store,
    store_masked,
    zeros,
)

# Multiply-adds that take as long as fetching one value from memory, and as one row's loss.
FETCH_COST, LOSS_COST = 8, 32
# Passes that gathering every column, and working on the copy, would cost.
GATHER_COST = 50
# With so few rows, one product costs less than adding up a Hessian from each block. It is worth
# counting them from the second number of columns.
FEW_ROWS, MANY_COLUMNS = 2048, 192
ROWS_AHEAD = 8
# Rows whose losses are found together, and which then are still in the first cache.
ROWS_AT_ONCE = 32


class PerRow(NamedTuple):
    """What a block remembers of each row."""

    targets: Floats
    weights: Floats
    outputs: Floats  # at the last point that was evaluated
    before: Floats  # at the point that the step began from
    curvatures: Floats  # weighted, at the outputs
    counted: Floats  # the curvatures that the Hessian holds


class Slope(NamedTuple):
    """The loss, and its gradient in w, for rows about the origin, and in the intercept."""

    loss: float
    gradient: Floats
    total: float


@kernel
def _evaluate(
    loss: Any,
    rows: Access,
    state: PerRow,
    w: Floats,
    level: float,
    gradient: Floats,
    slopes: Floats,
) -> tuple[float, float]:
    width, n_rows = lanes(w), len(state.targets)
    value = total = zeros(w, width)
    for first in range(0, n_rows + ROWS_AT_ONCE, ROWS_AT_ONCE):
        end = min(first + ROWS_AT_ONCE, n_rows)
        for k in range(ROWS_AT_ONCE):  # the last few rows are added while the next are fetched
            row = first + k
            if row < end:
                rows.expect(min(row + ROWS_AHEAD, n_rows - 1))
                state.outputs[row] = rows.dot(row, w) + level
            if slopes[k] and row - ROWS_AT_ONCE < n_rows:
                rows.add(row - ROWS_AT_ONCE, slopes[k], gradient)
        for i in range(first, end, width):
            targets = load_masked(state.targets, i, width, end - i)
            weights = load_masked(state.weights, i, width, end - i)
            term, slope, curvature = loss.terms(
                targets, load_masked(state.outputs, i, width, end - i)
            )
            value, total = fma(weights, term, value), fma(weights, slope, total)
            store_masked(state.curvatures, i, weights * curvature, end - i)
            store(slopes, i - first, weights * slope)
    return lane_sum(value), lane_sum(total)


@kernel
def _along(loss: Any, state: PerRow, length: float) -> tuple[float, float]:
    width, n_rows = lanes(state.outputs), len(state.targets)
    first = second = zeros(state.outputs, width)
    for i in range(0, n_rows, width):
        before = load_masked(state.before, i, width, n_rows - i)
        change = load_masked(state.outputs, i, width, n_rows - i) - before
        targets = load_masked(state.targets, i, width, n_rows - i)
        _, slope, curvature = loss.terms(targets, fma(change, length, before))
        weighted = load_masked(state.weights, i, width, n_rows - i) * change
        first, second = fma(weighted, slope, first), fma(weighted * change, curvature, second)
    return lane_sum(first), lane_sum(second)


@kernel
def _add_moments(rows: Access, weights: Floats, sums: Floats, squares: Floats) -> None:
    for i, weight in enumerate(weights):
        if weight:
            rows.add(i, weight, sums)
            rows.add_squares(i, weight, squares)


@kernel
def _add_product(rows: Access, weights: Floats, v: Floats, level: float, out: Floats) -> None:
    for i, weight in enumerate(weights):
        rows.expect(min(i + ROWS_AHEAD, len(weights) - 1))
        if weight:
            rows.add(i, weight * (rows.dot(i, v) + level), out)


def _products(rows: Access, weights: Floats, n_columns: int) -> tuple[Floats, Floats, float]:
    """Return the upper triangle of Σ weight·x·xᵀ, Σ weight·x and Σ weight."""
    rising, falling = np.flatnonzero(weights > 0), np.flatnonzero(weights < 0)
    upper, sums = upper_products(rows, n_columns, rising, np.sqrt(weights[rising])[None])
    if len(falling):
        fallen = upper_products(rows, n_columns, falling, np.sqrt(-weights[falling])[None])
        upper -= fallen[0]
        sums -= fallen[1]
    return upper, sums[0], weights.sum()


def origin_of(source: RowSource) -> Floats:
    """Return a point amid the rows. For sparse rows, it is zero in each column that has a zero."""
    n_rows, n_columns = source.shape
    sample = source.take(np.arange(0, n_rows, -(-n_rows // ORIGIN_SAMPLE)))
    if not source.is_sparse:
        return sample_median(sample).astype(np.float64)
    origin, full = np.zeros(n_columns), np.bincount(sample.indices) == sample.shape[0]
    if full.any():
        counts = source.total(
            lambda block: np.bincount(block.X.indices, None, n_columns), source.size
        )
        origin[counts == n_rows] = sample_median(sample[:, counts == n_rows].toarray())
    return origin


class DataTerm:
    """One problem on a row source. Call it inside `single_threaded_blas`.

    `labelled` returns the targets and weights of a block.
    """

    def __init__(
        self, source: RowSource, origin: Floats, labelled: Callable[[Block], tuple[Floats, Floats]]
    ) -> None:
        self.source, self.origin, self._key = source, origin, f"problem {id(self)}"
        self.n_passes = 0.0  # what products and gathered columns have cost, for a caller to reset
        self.n_curved = source.shape[0]  # the rows in the last Hessian
        self._is_moved = not source.is_sparse or bool(origin.any())

        def start(block: Block) -> None:
            targets, weights = labelled(block)
            block.state[self._key] = PerRow(targets, frozen(weights), *np.zeros((4, len(targets))))

        source.map(start, 0)

    def close(self) -> None:
        """Forget the rows' state."""
        self.source.map(lambda block: block.state.pop(self._key), 0)

    def _rows(self, block: Block) -> Access:
        if not self.source.is_sparse:
            return access(block.X, self.origin)
        if "access" not in block.state:
            block.state["access"] = access(block.X, self.origin if self._is_moved else None)
        return block.state["access"]

    def _total(self, function: Callable[[Access, PerRow], Any], cost: float = FETCH_COST) -> Any:
        work = cost * self.source.size + LOSS_COST * self.source.shape[0]
        return self.source.total(lambda b: function(self._rows(b), b.state[self._key]), work)

    def each_state(self, function: Callable[[PerRow], Any]) -> list[Any]:
        """Return the function's result for each block's state."""
        work = LOSS_COST * self.source.shape[0]
        return self.source.map(lambda block: function(block.state[self._key]), work)

    def evaluate(self, loss: Any, w: Floats, b: float, starts_step: bool = False) -> Slope:
        """Return the loss and gradient. With `starts_step`, the last point began a step."""
        level = b + float(w @ self.origin)

        def run(rows: Access, state: PerRow) -> Slope:
            if starts_step:
                state.before[:] = state.outputs
            gradient = np.zeros(len(w))
            value, total = _evaluate(loss, rows, state, w, level, gradient, np.zeros(ROWS_AT_ONCE))
            return Slope(value, gradient, total)

        return self._total(run)

    def along(self, loss: Any, length: float) -> Floats:
        """Return the loss's first two derivatives, at this share of the last step."""
        return np.sum(self.each_state(lambda state: _along(loss, state, length)), axis=0)

    def new_products(self, afresh: bool) -> tuple[Floats, Floats, float]:
        """Return Σ h·x·xᵀ, Σ h·x and Σ h, for the curvatures h or their change of late."""
        d = len(self.origin)

        def changes(state: PerRow) -> Floats:
            return state.curvatures if afresh else state.curvatures - state.counted

        def n_changed(state: PerRow) -> Any:
            return np.count_nonzero(changes(state))

        def count(state: PerRow) -> Any:
            state.counted[:] = state.curvatures
            return np.count_nonzero(state.curvatures)

        def run(rows: Access, state: PerRow) -> tuple[Floats, Floats, float, Any]:
            return *_products(rows, changes(state), d), count(state)

        def listed(block: Block) -> tuple[list[Ints], list[Floats], Any]:
            rows = np.flatnonzero(weights := changes(state := block.state[self._key]))
            return [block.start + rows], [weights[rows]], count(state)

        if d >= MANY_COLUMNS and 0 < sum(self.each_state(n_changed)) <= FEW_ROWS:
            rows, weights, self.n_curved = self.source.total(listed, 0)
            taken = access(self.source.take(np.concatenate(rows)), self.origin)
            upper, sums, weight = _products(taken, np.concatenate(weights), d)
        else:
            cost = FETCH_COST + self.source.size / self.source.shape[0] / 2
            upper, sums, weight, self.n_curved = self._total(run, cost)
        return mirrored(upper), sums, weight

    def _moments(self, factors: Callable[[PerRow], Floats]) -> tuple[Floats, Floats, float]:
        def run(rows: Access, state: PerRow) -> tuple[Floats, Floats, float]:
            weights, (squares, sums) = frozen(factors(state)), np.zeros((2, len(self.origin)))
            _add_moments(rows, weights, sums, squares)
            return squares, sums, weights.sum()

        return self._total(run)

    def moments(self) -> tuple[Floats, Floats, float]:
        """Return Σ h·x², Σ h·x and Σ h, for the curvatures h."""
        return self._moments(lambda state: state.curvatures)

    @lazy
    def moments_of_weights(self) -> tuple[Floats, Floats, float]:
        """The same for the rows' weights."""
        return self._moments(lambda state: state.weights)

    def spread(self, has_mean: bool) -> tuple[Floats, Floats, float]:
        """Return the mean less the origin, each column's squares about it, and the weight."""
        squares, sums, weight = self.moments_of_weights
        offset = sums / weight * has_mean
        return offset, np.maximum(squares - offset * sums, 0), weight

    def times(self, v: Floats, level: float) -> Floats:
        """Return Σ h·x·(x·v + level)."""

        def run(rows: Access, state: PerRow) -> Floats:
            out = np.zeros(len(v))
            _add_product(rows, state.curvatures, v, level, out)
            return out

        self.n_passes += 1
        return self._total(run)

    def _over_columns(self, function: Callable[[Matrix, Floats], Any], columns: Ints) -> Any:
        """Add up the function of these raw columns of the rows with curvature, and of that."""

        def run(block: Block) -> Any:
            curvatures = block.state[self._key].curvatures
            rows, X = np.flatnonzero(curvatures), block.X
            part = X[:, columns] if self.source.is_sparse else X.take(columns, 1)
            return function(part if len(rows) == len(curvatures) else part[rows], curvatures[rows])

        self.n_passes += GATHER_COST * len(columns) / len(self.origin)
        return self.source.total(run, FETCH_COST * self.source.size)

    def curved_columns(self, columns: Ints, is_shifted: bool) -> tuple[Matrix, Floats]:
        """Return these columns of the rows with curvature h, times √h, as CSR; and √h."""
        origin = self.origin[columns] * is_shifted

        def scaled(X: Matrix, h: Floats) -> tuple[list[Matrix], list[Floats]]:
            X, roots = csr_of(shifted(X, origin) if origin.any() else X), np.sqrt(h)
            X.data = X.data * np.repeat(roots, np.diff(X.indptr))
            return [X], [roots]

        parts, roots = self._over_columns(scaled, columns)
        return sparse.vstack(parts, "csr"), np.concatenate(roots)

    def centred_products(self, columns: Ints) -> Floats:
        """Return the Hessian of these columns alone, about their weighted means."""
        origin = self.origin[columns]
        if not self.source.is_sparse and self.source.shape[0] <= FEW_ROWS:
            parts = self._over_columns(lambda X, h: ([X - origin], [h]), columns)
            Z, curvatures = map(np.concatenate, parts)
            Z -= curvatures @ Z / (curvatures.sum() or 1)
            Z *= np.sqrt(curvatures)[:, None]
            return Z.T @ Z
        upper, sums, weight = self._over_columns(
            lambda X, h: _products(access(X, origin if origin.any() else None), h, len(origin)),
            columns,
        )
        upper -= np.outer(sums / (weight or 1), sums)
        return mirrored(upper)
