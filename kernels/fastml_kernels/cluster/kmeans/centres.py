"""A set of centres, with the operations of k-means on one block of dense or sparse samples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import (
    ROUNDING_TOLERANCE,
    Assignment,
    PackedCentres,
    assign_from_distances,
    assign_to_nearest_centre,
)
from fastml_kernels.cluster.kmeans.statistics import (
    ClusterSums,
    Members,
    add_members,
    add_sparse_members,
    empty_cluster_sums,
    squared_residuals,
)
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.distance.collectors import collect_pairs
from fastml_kernels.distance.float32_filter import FLOAT32_ROUND_UP
from fastml_kernels.distance.metrics import Euclidean, Product
from fastml_kernels.distance.neighbour_lists import NeighbourLists, group_by_key
from fastml_kernels.distance.pairwise import new_matrix, pairwise
from fastml_kernels.distance.reductions import push_to
from fastml_kernels.distance.sparse_dense import DenseReferences
from fastml_kernels.distance.tiles import reduce_tiles
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen, sparse_rows
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# The distances that are held at once, where a matrix of them is needed. They should stay in cache.
DISTANCES_PER_CHUNK = 2**17


class Centres(ABC):
    """Centres, as the float64 `array` of their values when rounded to the samples' dtype."""

    def __init__(self, centres: Floats, sample_dtype: Any) -> None:
        self.array = frozen(centres.astype(sample_dtype, copy=False), np.float64)

    @abstractmethod
    def squared_distances(self, X: Matrix) -> Floats:
        """Return |x − c|² as (n_samples, n_clusters)."""

    @abstractmethod
    def nearest(self, X: Matrix, indices: Ints) -> Assignment:
        """Return the assignment of the samples `X[indices]` to their nearest centres."""

    @abstractmethod
    def squared_residuals(self, X: Matrix, indices: Ints, labels: Ints) -> Floats:
        """Return the squared distance from each `X[indices[i]]` to centre `labels[i]`."""

    @abstractmethod
    def partial_sums(self, X: Matrix, members: Members) -> ClusterSums:
        """Return one block's sums. Add up those of all the blocks, and call `finish_sums`."""

    def finish_sums(self, sums: ClusterSums) -> ClusterSums:
        """Return the total of the blocks' partial sums in its final form."""
        return sums

    def samples_within(self, X: Matrix, thresholds: Floats) -> NeighbourLists:
        """List, for each centre, the samples i whose squared distance may be ≤ `thresholds[i]`.

        The lists hold lower bounds of the squared distances.
        """
        bounds = self.squared_distances(X).T * (1 - ROUNDING_TOLERANCE)
        centres, samples = np.nonzero(bounds <= thresholds)
        starts = np.searchsorted(centres, np.arange(len(bounds) + 1))
        return NeighbourLists(starts, samples.astype(np.int32), bounds[centres, samples])


class DenseCentres(Centres):
    """Centres for dense samples."""

    def __init__(self, centres: Floats, sample_dtype: Any) -> None:
        super().__init__(centres, sample_dtype)
        self._packed = PackedCentres(self.array, sample_dtype)

    def squared_distances(self, X: Floats) -> Floats:
        return pairwise(Euclidean(power=1.0), X, self.array)

    def nearest(self, X: Floats, indices: Ints) -> Assignment:
        return assign_to_nearest_centre(X, indices, self._packed)

    def squared_residuals(self, X: Floats, indices: Ints, labels: Ints) -> Floats:
        out = np.empty(len(indices))
        squared_residuals(X, frozen(indices, np.int64), frozen(labels, np.int32), self.array, out)
        return out

    def partial_sums(self, X: Floats, members: Members) -> ClusterSums:
        sums = empty_cluster_sums(*self.array.shape)
        add_members(X, Members(*map(frozen, members)), self.array, sums)
        return sums

    def samples_within(self, X: Floats, thresholds: Floats) -> NeighbourLists:
        if not self._packed.is_worth_filtering(len(X)):
            return super().samples_within(X, thresholds)
        float32_filter = self._packed.float32_filter
        # If the filter covers every threshold, a sample that overflows it is rightly left out.
        if not float32_filter.covers_distance(thresholds.max()):
            return super().samples_within(X, thresholds)
        squared_scale = float32_filter.scale**2
        samples = float32_filter.scaled_points(X, np.arange(len(X)))
        pairs = collect_pairs(
            thresholds * (squared_scale * FLOAT32_ROUND_UP),
            lambda found: reduce_tiles(
                Product(), push_to(found), samples, float32_filter.references
            ),
            capacity=8 * len(X),
            dtype=np.float32,
        )
        pairs.rdists[:] /= squared_scale
        return group_by_key(pairs.indices, pairs.queries, pairs.rdists, len(self.array))


class SparseCentres(Centres):
    """Centres for CSR samples."""

    @lazy
    def _references(self) -> DenseReferences:
        return DenseReferences(self.array)

    def _distance_chunks(self, X: Matrix, indices: Ints) -> Iterator[tuple[slice, Floats]]:
        """Yield spans of `indices`, each with its samples' squared distances to the centres."""
        n_clusters = len(self.array)
        work_per_sample = n_clusters * (1 + X.size / X.shape[0])
        chunk_size = min(DISTANCES_PER_CHUNK / n_clusters, WORK_PER_CALL / work_per_sample)
        samples = sparse_rows(X)
        for span in spans(len(indices), chunk_size):
            check_interrupt()
            yield span, self._references.squared_distances(samples, indices[span])

    def squared_distances(self, X: Matrix) -> Floats:
        chunks = self._distance_chunks(X, np.arange(X.shape[0]))
        return np.concatenate([chunk for _, chunk in chunks])

    def nearest(self, X: Matrix, indices: Ints) -> Assignment:
        labels, margins = np.empty(len(indices), np.int32), np.empty(len(indices))
        for span, chunk in self._distance_chunks(X, indices):
            labels[span], margins[span] = assign_from_distances(chunk)
        return Assignment(labels, margins)

    def squared_residuals(self, X: Matrix, indices: Ints, labels: Ints) -> Floats:
        return self._references.paired_squared_distances(sparse_rows(X), indices, labels)

    def partial_sums(self, X: Matrix, members: Members) -> ClusterSums:
        """Return one block's sums, in which `residuals` is only a list of the block's members.

        A dense array for each block would be mostly zeros. Adding the blocks' sums joins the
        lists, and `finish_sums` makes one array from them all.
        """

        def sum_by_cluster(terms: Floats) -> Floats:
            return np.bincount(members.labels, terms, len(self.array)).astype(float)

        inertias = members.weights * self.squared_residuals(X, members.indices, members.labels)
        deferred: Any = [(sparse_rows(X), Members(*map(frozen, members)))]
        return ClusterSums(
            residuals=deferred,
            weights=sum_by_cluster(members.weights),
            inertias=sum_by_cluster(inertias),
            abs_weights=sum_by_cluster(np.abs(members.weights)),
            abs_inertias=sum_by_cluster(np.abs(inertias)),
        )

    def finish_sums(self, sums: ClusterSums) -> ClusterSums:
        interleaved = np.zeros((len(self.array), 2 * self.array.shape[1]))
        for X, members in sums.residuals:
            check_interrupt()
            add_sparse_members(X, members, self.array, interleaved)
        stored_residuals, stored_weights = interleaved[:, 0::2], interleaved[:, 1::2]
        # Each value that is not stored is zero, so its residual is −c_j.
        unstored_weights = sums.weights[:, None] - stored_weights
        return sums._replace(residuals=stored_residuals - unstored_weights * self.array)


def centres_for(source: RowSource, centres: Floats) -> Centres:
    """Return the centres in the form that suits the source's samples."""
    if source.is_sparse:
        return SparseCentres(centres, source.dtype)
    return DenseCentres(centres, source.dtype)


def assignment_work(source: RowSource, n_clusters: int) -> float:
    """Return the multiply-adds of an assignment step. For 0 clusters, that is one plain pass."""
    return (source.size + 4 * source.shape[0]) * (n_clusters + 16) * (8 if source.is_sparse else 1)


def all_indices(block: Block) -> Ints:
    """Return the indices of all of a block's samples, from zero."""
    return np.arange(len(block.weights))


def nearest_labels(source: RowSource, centres: Floats) -> Ints:
    """Return the nearest centre of each sample."""
    prepared = centres_for(source, centres)
    labels = source.map(
        lambda block: prepared.nearest(block.X, all_indices(block)).labels,
        assignment_work(source, len(centres)),
    )
    return np.concatenate(labels)


def labels_and_inertia(source: RowSource, centres: Floats) -> tuple[Ints, float]:
    """Return the nearest centre of each sample, and the inertia Σ w·|x − that centre|²."""
    prepared = centres_for(source, centres)

    def assign_block(block: Block) -> tuple[Ints, float]:
        labels = prepared.nearest(block.X, all_indices(block)).labels
        squares = prepared.squared_residuals(block.X, all_indices(block), labels)
        return labels, float(np.einsum("i,i->", squares, block.weights))

    labels, inertias = zip(
        *source.map(assign_block, assignment_work(source, len(centres))), strict=True
    )
    return np.concatenate(labels), check_inertia(sum(inertias))


def distances_to(source: RowSource, centres: Floats) -> Floats:
    """Return the distances (n_samples, n_clusters), in the samples' dtype unless it overflows."""
    try:
        return _distances_in_dtype(source, centres, source.dtype)
    except FloatingPointError:
        return _distances_in_dtype(source, centres, float)


def _distances_in_dtype(source: RowSource, centres: Floats, dtype: Any) -> Floats:
    prepared = centres_for(source, centres)
    out = new_matrix(source.shape[0], len(centres), dtype)

    def fill(block: Block) -> None:
        block_out = out[block.cut]
        for span in spans(len(block_out), max(256, DISTANCES_PER_CHUNK / len(centres))):
            squares = prepared.squared_distances(block.X[span])
            with np.errstate(over="raise"):
                np.sqrt(squares, out=block_out[span])

    source.map(fill, 2 * assignment_work(source, len(centres)))
    return out


def check_inertia(inertia: float) -> float:
    """Return the inertia, or raise ValueError if it has overflowed."""
    if not np.isfinite(inertia):
        raise ValueError(
            "The weighted sum of squared distances overflows float64. "
            "Rescale the columns or sample_weight."
        )
    return float(inertia)


all_rows, sweep_work = all_indices, assignment_work  # TRANSITIONAL
