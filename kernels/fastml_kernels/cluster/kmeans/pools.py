"""The pools of k-means++: a block of samples X, and room for the candidates that it is tried on.

`DensePool` and `SparsePool` have the same methods:

    for_thread(thread)                       the pool of a thread that claims a run
    load_samples(indices, max_square)        takes `X[indices]`, whose largest D² is given, as the
                                             candidates, and returns a scale that suits float32
    write_lower_bounds(start, stop, ...)     bounds[c, i] ≤ scale²·|X[start + i] − candidate c|²
    squared_distance_to(index, candidate)    the exact value
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import new_panels, sweep_all, write_filter_references
from fastml_kernels.cluster.kmeans.potential import BATCH_SIZE
from fastml_kernels.cluster.kmeans.side_by_side import RunPlan, thread_rows
from fastml_kernels.cluster.kmeans.statistics import prefetch_sample, squared_residual
from fastml_kernels.data.origin import ORIGIN_SAMPLE, sample_median
from fastml_kernels.data.rows import RowSource
from fastml_kernels.distance.float32_filter import (
    ABSOLUTE_ERROR,
    FLOAT32_ROUND_UP,
    SCALED_EXPONENT,
    max_scale_exponent,
    relative_error_of,
)
from fastml_kernels.distance.metrics import Product
from fastml_kernels.distance.reductions import StoreDistances
from fastml_kernels.distance.sparse_dense import (
    accurate_squared_distance,
    all_squared_distances,
    compensated_squared_norms,
)
from fastml_kernels.distance.tiles import Points
from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows, round_up
from fastml_kernels.runtime.compilation import kernel, strategy
from fastml_kernels.runtime.simd import TILE_ROWS


@strategy
class DensePool(NamedTuple):
    """Dense samples, and the candidates with their copy for the float32 filter."""

    X: Floats
    candidates: Floats  # `capacity` rows for each thread that claims runs, like `references`
    references: Floats
    capacity: int
    origin: Floats
    max_exponent: int  # of the scale
    relative_error: float
    batch_offsets: Ints  # 0, 1, ..., BATCH_SIZE − 1; writable, to share the assignment's code
    panels: Floats  # a workspace for each thread

    def for_thread(self, thread: int) -> "DensePool":
        return DensePool(
            X=self.X,
            candidates=self.candidates[thread * self.capacity :],
            references=self.references[thread * self.capacity :],
            capacity=self.capacity,
            origin=self.origin,
            max_exponent=self.max_exponent,
            relative_error=self.relative_error,
            batch_offsets=self.batch_offsets,
            panels=self.panels,
        )

    def load_samples(self, indices: Ints, max_square: float) -> float:
        X, candidates = self.X, self.candidates[: len(indices)]
        max_offset = 0.0
        for c in range(len(indices)):
            for j in range(X.shape[1]):
                candidates[c, j] = X[indices[c], j]
                max_offset = max(max_offset, abs(candidates[c, j] - self.origin[j]))
        exponent = min(SCALED_EXPONENT - math.frexp(max_offset)[1], self.max_exponent)
        scale = math.ldexp(1.0, exponent)
        write_filter_references(
            candidates, self.origin, scale, self.relative_error, self.references
        )
        return scale

    def write_lower_bounds(
        self, start: int, stop: int, thread: int, scale: float, bounds: Floats
    ) -> None:
        samples = Points(
            X=self.X[start:stop],
            chosen=self.batch_offsets[: stop - start],
            origin=self.origin,
            scale=scale,
            shrink=1 - self.relative_error,
        )
        references = self.references[: len(bounds) + -len(bounds) % TILE_ROWS]
        store = StoreDistances(out=bounds, first_column=0, take_sqrt=False)
        sweep_all(Product(power=1.0), store, samples, references, self.panels[thread])

    def prefetch_sample(self, index: int) -> None:
        prefetch_sample(self.X, index)

    def squared_distance_to(self, index: int, candidate: int) -> float:
        return squared_residual(self.X, index, self.candidates, candidate)


@strategy
class SparsePool(NamedTuple):
    """Sparse samples, and the candidates as `DenseReferences` holds them. Runs go in turn."""

    X: SparseRows
    candidates: Floats
    transposed: Floats  # flat, since its shape depends on the number of candidates
    norms: Floats
    indices: Ints  # a workspace with a row for each thread, like the next
    squares: Floats

    def for_thread(self, thread: int) -> "SparsePool":
        return self

    def load_samples(self, indices: Ints, max_square: float) -> float:
        X, size, n_features = self.X, len(indices), self.candidates.shape[1]
        values = self.candidates.reshape(-1)
        for i in range(size * n_features):
            values[i] = self.transposed[i] = 0
        for c in range(size):
            for position in range(X.starts[indices[c]], X.starts[indices[c] + 1]):
                j = X.columns[position]
                self.candidates[c, j] = self.transposed[j * size + c] = X.values[position]
        compensated_squared_norms(self.candidates[:size], self.norms)
        return 1 / math.sqrt(max(max_square, 1e-300))

    def write_lower_bounds(
        self, start: int, stop: int, thread: int, scale: float, bounds: Floats
    ) -> None:
        size, n_features = len(bounds), self.candidates.shape[1]
        candidates = self.candidates[:size]
        transposed = self.transposed[: n_features * size].reshape(n_features, size)
        index, squares = self.indices[thread][:1], self.squares[thread : thread + 1]
        factor = scale * scale / FLOAT32_ROUND_UP
        for i in range(stop - start):
            index[0] = start + i
            all_squared_distances(self.X, index, candidates, transposed, self.norms, squares)
            for c in range(size):
                bounds[c, i] = squares[0, c] * factor - ABSOLUTE_ERROR

    def prefetch_sample(self, index: int) -> None:
        pass

    def squared_distance_to(self, index: int, candidate: int) -> float:
        return accurate_squared_distance(self.X, index, self.candidates, self.norms, candidate)


@kernel
def load_pool(pool: Any, indices: Ints, max_square: float) -> float:
    """Make the samples `pool.X[indices]` the candidates, and return the scale of the bounds."""
    return pool.load_samples(indices, max_square)


def new_pool(source: RowSource, capacity: int, plan: RunPlan) -> Any:
    """Return room for so many candidates of each run that is under way. Its X is yet to be set."""
    n_samples, n_features = source.shape
    no_samples: Any = None
    if source.is_sparse:
        return SparsePool(
            X=no_samples,
            candidates=np.empty((capacity, n_features)),
            transposed=np.empty(capacity * n_features),
            norms=np.empty((3, capacity)),
            indices=thread_rows(plan.n_threads, 1, np.int64),
            squares=thread_rows(plan.n_threads, capacity),
        )
    capacity = round_up(capacity, TILE_ROWS)
    n_rows = plan.team.n_threads * capacity
    few_samples = source.take(np.arange(0, n_samples, -(-n_samples // ORIGIN_SAMPLE)))
    return DensePool(
        X=no_samples,
        candidates=np.empty((n_rows, n_features)),
        references=np.zeros((n_rows, n_features + 1), np.float32),
        capacity=capacity,
        origin=sample_median(few_samples),
        max_exponent=max_scale_exponent(source.dtype),
        relative_error=relative_error_of(n_features),
        batch_offsets=np.arange(BATCH_SIZE),
        panels=new_panels(plan.n_threads, n_features, np.float32),
    )
