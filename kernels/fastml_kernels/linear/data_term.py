"""The data's part of a linear model's objective, Σ weightᵢ·loss(targetᵢ, w·xᵢ + b), block by block.

Rows are taken about an origin among them, so that columns far from zero lose no digits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.distance.screen import ORIGIN_SAMPLE, middle
from fastml_kernels.linear.access import Access, DenseAccess, access
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, csr_of, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.rows import Block, RowSource
from fastml_kernels.runtime.threads import checkpoint, spans

# Values, and fewest rows, that are gathered for one matrix product.
GATHERED_VALUES, FEWEST_GATHERED = 2**15, 256
# Multiply-adds that take as long as fetching one value from memory, and as one row's loss.
FETCH_COST, LOSS_COST = 8, 32
ROWS_AHEAD = 4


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
    loss: Any, rows: Access, state: PerRow, w: Floats, level: float, gradient: Floats
) -> tuple[float, float]:
    value = total = 0.0
    for i in range(len(state.targets)):
        rows.expect(min(i + ROWS_AHEAD, len(state.targets) - 1))
        state.outputs[i] = output = rows.dot(i, w) + level
        term, slope, curvature = loss.terms(state.targets[i], output)
        weight = state.weights[i]
        value, total = value + weight * term, total + weight * slope
        state.curvatures[i] = weight * curvature
        if weight * slope:
            rows.add(i, weight * slope, gradient)
    return value, total


@kernel
def _along(loss: Any, state: PerRow, length: float) -> tuple[float, float]:
    first = second = 0.0
    for i in range(len(state.targets)):
        change = state.outputs[i] - state.before[i]
        _, slope, curvature = loss.terms(state.targets[i], state.before[i] + length * change)
        first += state.weights[i] * slope * change
        second += state.weights[i] * curvature * change * change
    return first, second


@kernel
def _gather(rows: Access, chosen: Ints, roots: Floats, out: Floats) -> None:
    """Add root·x to each line of `out`."""
    for k in range(len(chosen)):
        rows.expect(chosen[min(k + ROWS_AHEAD, len(chosen) - 1)])
        rows.add(chosen[k], roots[k], out[k])


@kernel
def _add_outer(rows: Access, chosen: Ints, weights: Floats, upper: Floats, sums: Floats) -> None:
    """Add weight·x·xᵀ to the upper triangle, and weight·x to the sums."""
    for i in chosen:
        start, end = rows.places(i)
        for first in range(start, end):
            j, x = rows.entry(i, first)
            sums[j] += weights[i] * x
            for second in range(first, end):
                k, y = rows.entry(i, second)
                upper[j, k] += weights[i] * x * y


@kernel
def _add_moments(rows: Access, weights: Floats, sums: Floats, squares: Floats) -> None:
    for i, weight in enumerate(weights):
        start, end = rows.places(i)
        for place in range(start, end if weight else start):
            j, x = rows.entry(i, place)
            sums[j], squares[j] = sums[j] + weight * x, squares[j] + weight * x * x


@kernel
def _add_product(rows: Access, weights: Floats, v: Floats, level: float, out: Floats) -> None:
    for i, weight in enumerate(weights):
        if weight:
            rows.add(i, weight * (rows.dot(i, v) + level), out)


def _products(rows: Access, weights: Floats, n_columns: int) -> tuple[Floats, Floats, float]:
    """Return Σ weight·x·xᵀ, Σ weight·x and Σ weight."""
    outer, sums = np.zeros((n_columns, n_columns)), np.zeros(n_columns)
    if not isinstance(rows, DenseAccess):
        _add_outer(rows, np.flatnonzero(weights), weights, outer, sums)
        return outer + np.triu(outer, 1).T, sums, weights.sum()
    for chosen, combine in [
        (np.flatnonzero(weights > 0), np.add),
        (np.flatnonzero(weights < 0), np.subtract),
    ]:
        roots = np.sqrt(np.abs(weights[chosen]))
        for cut in spans(len(chosen), max(FEWEST_GATHERED, GATHERED_VALUES // n_columns)):
            checkpoint()
            scaled = np.zeros((cut.stop - cut.start, n_columns))
            _gather(rows, chosen[cut], roots[cut], scaled)
            combine(outer, scaled.T @ scaled, out=outer)
            combine(sums, roots[cut] @ scaled, out=sums)
    return outer, sums, weights.sum()


def origin_of(source: RowSource) -> Floats:
    """Return a point amid the rows. For sparse rows, it is zero in each column that has a zero."""
    n_rows, n_columns = source.shape
    sample = source.take(np.arange(0, n_rows, -(-n_rows // ORIGIN_SAMPLE)))
    if not source.is_sparse:
        return middle(sample).astype(np.float64)
    origin, full = np.zeros(n_columns), np.bincount(sample.indices) == sample.shape[0]
    if full.any():
        counts = source.total(
            lambda block: np.bincount(block.X.indices, None, n_columns), source.size
        )
        origin[counts == n_rows] = sample[:1].toarray()[0, counts == n_rows]
    return origin


class DataTerm:
    """One problem on a row source. Call it inside `single_threaded_blas`.

    `labelled` returns the targets and weights of a block.
    """

    def __init__(
        self, source: RowSource, origin: Floats, labelled: Callable[[Block], tuple[Floats, Floats]]
    ) -> None:
        self.source, self.origin, self._key = source, origin, f"problem {id(self)}"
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
            value, total = _evaluate(loss, rows, state, w, level, gradient)
            return Slope(value, gradient, total)

        return self._total(run)

    def along(self, loss: Any, length: float) -> Floats:
        """Return the loss's first two derivatives, at this share of the last step."""
        return np.sum(self.each_state(lambda state: _along(loss, state, length)), axis=0)

    def new_products(self, afresh: bool) -> tuple[Floats, Floats, float]:
        """Return Σ h·x·xᵀ, Σ h·x and Σ h, for the curvatures h or their change of late."""

        def run(rows: Access, state: PerRow) -> tuple[Floats, Floats, float]:
            weights = state.curvatures - (0 if afresh else state.counted)
            state.counted[:] = state.curvatures
            return _products(rows, weights, len(self.origin))

        return self._total(run, FETCH_COST + self.source.size / self.source.shape[0] / 2)

    def moments(self, of_curvatures: bool = True) -> tuple[Floats, Floats, float]:
        """Return Σ h·x², Σ h·x and Σ h, where h is the curvatures or else the weights."""

        def run(rows: Access, state: PerRow) -> tuple[Floats, Floats, float]:
            weights = frozen(state.curvatures) if of_curvatures else state.weights
            squares, sums = np.zeros((2, len(self.origin)))
            _add_moments(rows, weights, sums, squares)
            return squares, sums, weights.sum()

        return self._total(run)

    def times(self, v: Floats, level: float) -> Floats:
        """Return Σ h·x·(x·v + level)."""

        def run(rows: Access, state: PerRow) -> Floats:
            out = np.zeros(len(v))
            _add_product(rows, state.curvatures, v, level, out)
            return out

        return self._total(run)

    def curved_columns(self, columns: Ints) -> tuple[Matrix, Floats]:
        """Return these raw columns of the rows with curvature, as CSC, and the curvatures."""

        def run(block: Block) -> tuple[Matrix, Floats]:
            curvatures = block.state[self._key].curvatures
            rows = np.flatnonzero(curvatures)
            part = (
                block.X[rows][:, columns]
                if self.source.is_sparse
                else block.X[np.ix_(rows, columns)]
            )
            return csr_of(part), curvatures[rows]

        parts, curvatures = zip(*self.source.map(run, FETCH_COST * self.source.size), strict=True)
        return sparse.vstack(parts, "csr").tocsc(), np.concatenate(curvatures)
