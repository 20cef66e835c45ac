"""The row source of a Dask array or frame."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastml._dask._arrays import Parts, parts_of
from fastml._dask._passes import Passes
from fastml._dask._schedulers import active_scheduler
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import CACHED_VALUES, ArrayRows, Block
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working_dtype
from fastml_kernels.runtime.threads import spans

# Seeding looks at so many values, but at least so many rows for each centre.
SAMPLED_VALUES, ROWS_PER_CENTRE = 2**22, 64
# Each block adds at most so many rows that lie beyond all of that sample.
FAR_ROWS = 16


def _squared_distances(X: Floats, point: Floats) -> Floats:
    distances = np.empty(len(X))
    for cut in spans(len(X), CACHED_VALUES / 4 / X.shape[1]):
        offsets = X[cut] - point
        distances[cut] = np.einsum("ij,ij->i", offsets, offsets)
    return distances


def _far_rows(centre: Floats, squared_radius: float, block: Block) -> tuple[Floats, Floats, float]:
    """Return a block's farthest rows outside a ball, their weights, and the block's weight."""
    distances = _squared_distances(block.X, centre)
    outside = np.flatnonzero((distances > squared_radius) & (block.weights > 0))
    farthest = outside[np.argsort(-distances[outside], kind="stable")[:FAR_ROWS]]
    return block.X[farthest], block.weights[farthest], float(block.weights.sum())


class DaskRows:
    """Runs a function on blocks of rows where they lie, and brings back only what it returns.

    A block has the number `start` of its first row, and its rows `X` and their `weights`.
    Its `dtype` is by default float32 if that holds X exactly.
    """

    is_sparse, is_remote = False, True

    def __init__(self, X: Any, weights: Any = None, dtype: Any = None) -> None:
        self._X = X = X if isinstance(X, Parts) else parts_of({"X": X}, active_scheduler())["X"]
        is_ready = weights is None or isinstance(weights, Parts)
        self._weights = weights if is_ready else X.beside(weights, "weights")
        self.shape = X.shape
        self.size = X.size
        self.dtype = np.dtype(dtype or working_dtype(X.dtype))
        self._passes = Passes(X)

    def _total(self, work: Callable[[ArrayRows], Any]) -> Any:
        dtype = self.dtype

        def of_part(state: dict[str, Any], start: int, X: Floats, weights: Floats | None) -> Any:
            return work(ArrayRows(X, weights, 1, dtype).within(start, state))

        return self._passes.total(of_part, self._X, self._weights)

    def map(self, function: Callable[[Block], Any], work: float = 0) -> list[Any]:
        """Return the function's result for each block, in order."""
        return self._total(lambda rows: rows.map(function, 0))

    def total(self, function: Callable[[Block], Any], work: float = 0) -> Any:
        """Return the sum of the results, in order. Tuples add field by field."""
        return self._total(lambda rows: rows.total(function, 0))

    def fold(
        self, start: Callable[[], Any], add: Callable[[Block, Any], None], size: int, work: float
    ) -> Any:
        """Like `total`, where blocks add to the sums that `start` makes."""
        return self._total(lambda rows: rows.fold(start, add, size, 0))

    def sum_chunks(
        self, function: Callable[[Block, Chunks], object], n_sums: int, work: float
    ) -> Floats:
        """Return the sums of a pass in which a kernel takes each partition."""
        work_per_row = work / self.shape[0]
        return self._total(
            lambda rows: rows.sum_chunks(function, n_sums, work_per_row * rows.shape[0])
        )

    def in_one_block(self, n_sums: int, work: float) -> None:
        """The rows are elsewhere."""

    def pop_per_row(self, name: Any) -> Floats:
        """Bring back an array that blocks made with `per_row`."""
        return np.concatenate(self._total(lambda rows: [rows.pop_per_row(name)]))

    def forget_per_row(self, *names: Any) -> None:
        """Free these arrays of `Block.per_row`, if they exist."""
        self._total(lambda rows: rows.forget_per_row(*names))

    def take(self, rows: Ints) -> Floats:
        """Return a few rows."""
        return frozen(self._X[rows], self.dtype)

    def part(self, rows: Ints, weights: Floats | None) -> ArrayRows:
        """Return a source in memory of a few rows, with these weights."""
        return ArrayRows(self.take(rows), weights)

    def beside(self, values: Ints) -> Any:
        """Send each block its rows of an array, which it finds as `[block.cut]` of the result."""
        return self._X.beside(values, "labels")

    def for_seeding(self, k: int, random: np.random.Generator) -> ArrayRows:
        """Return a bounded sample in memory, to choose k rows from.

        A small distant group may have no row in a random sample. So the rows that are farther from
        the sample's mean than any of its own join it, with their weights.
        """
        size = max(SAMPLED_VALUES // self.shape[1], ROWS_PER_CENTRE * k)
        rows, weights = self._X.sample(size, random, self._weights)
        X = self.take(rows)
        if len(rows) == self.shape[0]:
            return ArrayRows(X, weights)
        mean = X.mean(axis=0, dtype=float).astype(self.dtype)
        find = partial(_far_rows, mean, _squared_distances(X, mean).max())
        far, far_weights, totals = zip(*self.map(find), strict=True)
        weights = np.ones(len(X)) if weights is None else weights
        scaled = np.concatenate(far_weights) * (weights.sum() / sum(totals))
        return ArrayRows(np.concatenate([X, *far]), np.concatenate([weights, scaled]))
