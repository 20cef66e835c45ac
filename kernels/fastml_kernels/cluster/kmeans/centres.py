"""A set of centres, with the operations of k-means on dense or sparse samples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import (
    PackedCentres,
    assign_sparse_samples,
    assignment_step,
    assignment_workspace,
    pack_centres,
)
from fastml_kernels.cluster.kmeans.hamerly import Assignment, changes_of, samples_to_assign
from fastml_kernels.cluster.kmeans.statistics import (
    ClusterSums,
    Members,
    add_members,
    add_sparse_members,
    cluster_sums_in,
    empty_cluster_sums,
    n_cluster_sums,
    squared_residuals,
)
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.pairwise import new_matrix, pairwise
from fastml_kernels.distance.sparse_dense import DenseReferences
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, SparseRows, frozen, sparse_rows
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# The names of the arrays that the assignment step keeps beside the rows.
LABELS, MARGINS = "k-means labels", "k-means margins"
# Hamerly's decrements in the first assignment step, when there are no bounds yet.
NO_BOUNDS = np.empty(0)
# Below this many multiply-adds, setting up the float32 filter costs more than it saves.
MIN_WORK_TO_FILTER = 2**20
# With the filter, a step takes about as long as this fraction of its multiply-adds would, and with
# Hamerly's test too, the second. Chunks are cut for that, so their sums stay a small part of it.
FIRST_STEP_FRACTION, LATER_STEP_FRACTION = 1 / 4, 1 / 16
# Centres of more values than this take a larger fraction, so that a chunk answers Ctrl-C in time.
MAX_CENTRE_VALUES = 2**24
# The distances that are held at once, where a matrix of them is needed. They should stay in cache.
DISTANCES_PER_CHUNK = 2**17


def stored_assignment(block: Block) -> Assignment:
    """Return the block's labels and margins from the last assignment step."""
    return Assignment(block.per_row(LABELS, np.int32), block.per_row(MARGINS))


class Centres(ABC):
    """Centres, as the float64 `array` of their values when rounded to the samples' dtype."""

    def __init__(self, centres: Floats, sample_dtype: Any) -> None:
        self.array = np.array(centres.astype(sample_dtype, copy=False), np.float64, order="C")

    @abstractmethod
    def squared_distances(self, X: Matrix) -> Floats:
        """Return |x − c|² as (n_samples, n_clusters)."""

    @abstractmethod
    def nearest_labels(self, source: RowSource) -> Ints:
        """Return the nearest centre of each sample, or −1 for a dense one that is not finite."""

    @abstractmethod
    def assign(self, source: RowSource, decrements: Floats = NO_BOUNDS) -> tuple[ClusterSums, int]:
        """Update the stored assignment, given Hamerly's decrements of the margins.

        Return the change of the partial sums, and the number of changes of membership.
        """

    @abstractmethod
    def squared_residuals(self, X: Matrix, indices: Ints, labels: Ints) -> Floats:
        """Return the squared distance from each `X[indices[i]]` to centre `labels[i]`."""

    @abstractmethod
    def partial_sums(self, X: Matrix, members: Members) -> ClusterSums:
        """Return one block's sums. Add up those of all the blocks, and call `finish_sums`."""

    def finish_sums(self, sums: ClusterSums) -> ClusterSums:
        """Return the total of the blocks' partial sums in its final form."""
        return sums


class DenseCentres(Centres):
    """Centres for dense samples."""

    def packed_for(self, source: RowSource) -> PackedCentres:
        """Return the centres as the kernels take them, with the float32 filter if it saves time."""
        wants_filter = assignment_work(source, len(self.array)) >= MIN_WORK_TO_FILTER
        return pack_centres(self.array, source.dtype, wants_filter)

    def sums_and_work(self, source: RowSource, is_first: bool) -> tuple[int, float]:
        """Return the number of sums and the work by which an assignment step is cut into chunks."""
        typical = FIRST_STEP_FRACTION if is_first else LATER_STEP_FRACTION
        fraction = min(1.0, max(typical, self.array.size / MAX_CENTRE_VALUES))
        work = fraction * assignment_work(source, len(self.array))
        return n_cluster_sums(*self.array.shape) + 1, work

    def _run_step(self, source: RowSource, decrements: Floats, n_sums: int, work: float) -> Floats:
        packed = self.packed_for(source)
        uses_filter = len(packed.filter_references) > 0

        def assign_block(block: Block, chunks: Chunks) -> None:
            margins = block.per_row(MARGINS) if n_sums else np.empty(0)
            stored = Assignment(block.per_row(LABELS, np.int32), margins)
            workspace = assignment_workspace(chunks.team.n_threads, block.X.shape[1])
            assignment_step(
                chunks,
                block.X,
                block.sample_weight,
                packed,
                uses_filter,
                decrements,
                stored,
                workspace,
                0,
            )

        return source.sum_chunks(assign_block, n_sums, work)

    def nearest_labels(self, source: RowSource) -> Ints:
        _, work = self.sums_and_work(source, is_first=True)
        self._run_step(source, NO_BOUNDS, 0, work)
        return source.pop_per_row(LABELS)

    def assign(self, source: RowSource, decrements: Floats = NO_BOUNDS) -> tuple[ClusterSums, int]:
        n_sums, work = self.sums_and_work(source, is_first=len(decrements) == 0)
        totals = self._run_step(source, decrements, n_sums, work)
        return cluster_sums_in(totals, *self.array.shape), int(totals[-1])

    def squared_distances(self, X: Floats) -> Floats:
        return pairwise(Euclidean(power=1.0), X, self.array)

    def squared_residuals(self, X: Floats, indices: Ints, labels: Ints) -> Floats:
        out = np.empty(len(indices))
        squared_residuals(X, frozen(indices, np.int64), frozen(labels, np.int32), self.array, out)
        return out

    def partial_sums(self, X: Floats, members: Members) -> ClusterSums:
        sums = empty_cluster_sums(*self.array.shape)
        add_members(X, members, self.array, sums)
        return sums


class SparseCentres(Centres):
    """Centres for CSR samples."""

    @lazy
    def references(self) -> DenseReferences:
        return DenseReferences(self.array)

    def _short_spans(self, X: SparseRows, n_samples: int) -> Iterator[slice]:
        work_per_sample = len(self.array) * (1 + len(X.values) / (len(X.starts) - 1))
        for span in spans(n_samples, WORK_PER_CALL / work_per_sample):
            check_interrupt()
            yield span

    def squared_distances(self, X: Matrix) -> Floats:
        samples, indices = sparse_rows(X), np.arange(X.shape[0])
        parts = self._short_spans(samples, len(indices))
        return np.concatenate(
            [self.references.squared_distances(samples, indices[span]) for span in parts]
        )

    def _nearest(self, X: SparseRows, indices: Ints) -> Assignment:
        labels, margins = np.empty(len(indices), np.int32), np.empty(len(indices))
        Y, transposed, norms = (
            self.references.Y,
            self.references.Y_transposed,
            self.references.norms,
        )
        squares = np.empty((1, len(Y)))
        for span in self._short_spans(X, len(indices)):
            out = Assignment(labels[span], margins[span])
            assign_sparse_samples(X, frozen(indices[span]), Y, transposed, norms, squares, out)
        return Assignment(labels, margins)

    def sum_batch(self, X: SparseRows, indices: Ints) -> ClusterSums:
        """Return the sums of the samples `X[indices]` that are nearest to each centre."""
        members = Members(indices, self._nearest(X, indices).labels, np.ones(len(indices)))
        return self.finish_sums(self._sum_members(X, members))

    def nearest_labels(self, source: RowSource) -> Ints:
        def label_block(block: Block) -> Ints:
            return self._nearest(sparse_rows(block.X), all_indices(block)).labels

        return np.concatenate(source.map(label_block, assignment_work(source, len(self.array))))

    def assign(self, source: RowSource, decrements: Floats = NO_BOUNDS) -> tuple[ClusterSums, int]:
        def assign_block(block: Block) -> tuple[ClusterSums, int]:
            stored = stored_assignment(block)
            indices = np.empty(len(block.sample_weight), np.int64)
            indices = indices[: samples_to_assign(stored, 0, len(indices), decrements, indices)]
            X = sparse_rows(block.X)
            changes = changes_of(indices, self._nearest(X, indices), stored, block.sample_weight)
            return self._sum_members(X, changes), len(changes.indices)

        return source.total(assign_block, assignment_work(source, len(self.array)))

    def squared_residuals(self, X: Matrix, indices: Ints, labels: Ints) -> Floats:
        return self.references.paired_squared_distances(sparse_rows(X), indices, labels)

    def partial_sums(self, X: Matrix, members: Members) -> ClusterSums:
        """Return one block's sums, in which `residuals` is only a list of the block's members.

        A dense array for each block would be mostly zeros. Adding the blocks' sums joins the
        lists, and `finish_sums` makes one array from them all.
        """
        return self._sum_members(sparse_rows(X), members)

    def _sum_members(self, X: SparseRows, members: Members) -> ClusterSums:
        def sum_by_cluster(terms: Floats) -> Floats:
            return np.bincount(members.labels, terms, len(self.array)).astype(float)

        squares = self.references.paired_squared_distances(X, members.indices, members.labels)
        inertias = members.weights * squares
        deferred: Any = [(X, Members(*map(frozen, members)))]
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
    return np.arange(len(block.sample_weight))


def nearest_labels(source: RowSource, centres: Floats) -> Ints:
    """Return the nearest centre of each sample."""
    return centres_for(source, centres).nearest_labels(source)


def labels_and_inertia(source: RowSource, centres: Floats) -> tuple[Ints, float]:
    """Return the nearest centre of each sample, and the inertia Σ w·|x − that centre|²."""
    sums, _ = centres_for(source, centres).assign(source)
    source.forget_per_row(MARGINS)
    return source.pop_per_row(LABELS), check_inertia(sums.inertias.sum())


def assign_and_sum(source: RowSource, centres: Floats) -> ClusterSums:
    """Return the sums of the samples that are nearest to each centre."""
    prepared = centres_for(source, centres)
    sums, _ = prepared.assign(source)
    source.forget_per_row(LABELS, MARGINS)
    return prepared.finish_sums(sums)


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
        block_out = out[block.span]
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
