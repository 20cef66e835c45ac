"""The row source of a Dask array or frame."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._dask._arrays import Parts
from fastml._dask._passes import Passes
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working_dtype


class DaskRows:
    """Runs a function on blocks of rows where they lie, and brings back only what it returns.

    A block has the number `start` of its first row, and its rows `X` and their `sample_weight`.
    Its `dtype` is by default float32 if that holds X exactly.
    """

    is_sparse, is_remote = False, True

    def __init__(self, X: Parts, weights: Any = None, dtype: Any = None) -> None:
        self._X = X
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
        """Send each block its rows of an array, which it finds as `[block.span]` of the result."""
        return self._X.beside(values, "labels")

    def sample_if_remote(self, size: int, rng: np.random.Generator) -> tuple[Ints, Any]:
        """Return about `size` random rows' indices, and their weights or None."""
        return self._X.sample(size, rng, self._weights)
