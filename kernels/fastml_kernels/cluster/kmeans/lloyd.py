"""k-means by Lloyd's algorithm, which lowers the inertia Σ w·|x − centre(x)|² in two steps.

    assignment step   label each sample with its nearest centre            (`assignment.py`)
    update step       move each centre to the weighted mean of its samples  (`statistics.py`)

Hamerly's bounds (`hamerly.py`) skip the samples whose label cannot have changed, and the clusters'
sums are updated only for those whose label did. The result is that of the plain iteration, which
is `reference.cluster.lloyd`.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import Assignment
from fastml_kernels.cluster.kmeans.centres import (
    all_indices,
    assignment_work,
    centres_for,
    check_inertia,
)
from fastml_kernels.cluster.kmeans.hamerly import (
    UNASSIGNED,
    margin_decrements,
    store_assignment,
    update_bounds,
)
from fastml_kernels.cluster.kmeans.sampling import farthest_samples
from fastml_kernels.cluster.kmeans.statistics import ClusterSums, Members, empty_cluster_sums
from fastml_kernels.data.rows import Block, RowSource, gather
from fastml_kernels.runtime.arrays import Floats, Ints, dense
from fastml_kernels.runtime.progress import Advance, silent

# A variance this many times that of adjacent clusters comes from outliers or distant groups.
# A lower value makes more runs take more iterations.
MAX_VARIANCE_INFLATION = 100


class KMeansResult(NamedTuple):
    """The result of one run of Lloyd's algorithm."""

    centres: Floats
    labels: Ints
    inertia: float
    n_iter: int
    converged: bool


def _stored_assignment(block: Block) -> Assignment:
    return Assignment(block.state["labels"], block.state["margins"])


class _LloydState:
    """The centres and cluster sums of one run. Labels and margins stay in the blocks' states."""

    def __init__(self, source: RowSource, init: Floats) -> None:
        self.source = source
        self.centres = centres_for(source, init)
        self.sums = empty_cluster_sums(*init.shape)
        self._margin_decrements: Floats | None = None  # None before the first update step

    def assignment_step(self) -> int:
        """Label each sample with its nearest centre, and return how many memberships changed."""

        def assign_block(block: Block) -> tuple[ClusterSums, int]:
            indices = self._samples_to_assign(block)
            assignment = self.centres.nearest(block.X, indices)
            changes = store_assignment(
                indices, assignment, _stored_assignment(block), block.weights
            )
            return self.centres.partial_sums(block.X, changes), len(changes.indices)

        work = assignment_work(self.source, len(self.centres.array))
        partial_sums, n_changes = self.source.total(assign_block, work)
        self._add_to_sums(partial_sums)
        self.recompute_inaccurate_sums()
        return n_changes

    def update_step(self) -> float:
        """Move each centre to its cluster's mean, and return the sum of the squared shifts."""
        old_centres = self.centres.array
        self.centres = centres_for(self.source, old_centres + self.sums.mean_residuals())
        shifts = self.centres.array - old_centres  # after rounding to the samples' dtype
        self.sums = self.sums.recentred(shifts)
        squared_shifts = np.einsum("ij,ij->i", shifts, shifts)
        self._margin_decrements = margin_decrements(np.sqrt(squared_shifts))
        return float(squared_shifts.sum())

    def _samples_to_assign(self, block: Block) -> Ints:
        """Return the block's samples that fail Hamerly's test: in the first iteration, all."""
        if self._margin_decrements is not None:
            return update_bounds(_stored_assignment(block), self._margin_decrements)
        n_samples = len(block.weights)
        block.state["labels"] = np.full(n_samples, UNASSIGNED, np.int32)
        block.state["margins"] = np.empty(n_samples)
        return all_indices(block)

    def _add_to_sums(self, partial_sums: ClusterSums) -> None:
        self.sums = ClusterSums(*map(np.add, self.sums, self.centres.finish_sums(partial_sums)))
        check_inertia(self.sums.abs_inertias.sum())

    def recompute_inaccurate_sums(self) -> None:
        """Sum from scratch the clusters whose running sums have lost too many digits."""
        is_inaccurate = self.sums.is_inaccurate()
        if not is_inaccurate.any():
            return

        def sum_block(block: Block) -> ClusterSums:
            labels = block.state["labels"]
            indices = np.flatnonzero(is_inaccurate[labels])
            members = Members(indices, labels[indices], block.weights[indices])
            return self.centres.partial_sums(block.X, members)

        for field in self.sums:
            field[is_inaccurate] = 0
        self._add_to_sums(self.source.total(sum_block, assignment_work(self.source, 0)))

    def _squared_residuals(self, block: Block) -> Floats:
        return self.centres.squared_residuals(block.X, all_indices(block), block.state["labels"])

    def relocate_empty_clusters(self) -> int:
        """Give each empty cluster one of the farthest samples, and return how many got one."""
        empty = np.flatnonzero(self.sums.weights == 0).astype(np.int32)
        if len(empty) == 0:
            return 0
        work = assignment_work(self.source, 0)
        farthest = farthest_samples(self.source, self._squared_residuals, len(empty), work).indices

        def relabel_block(block: Block) -> ClusterSums:
            in_block = np.flatnonzero((farthest >= block.start) & (farthest < block.cut.stop))
            # With no margin, these samples are assigned again in the next iteration.
            assignment = Assignment(labels=empty[in_block], margins=np.zeros(len(in_block)))
            indices = farthest[in_block] - block.start
            changes = store_assignment(
                indices, assignment, _stored_assignment(block), block.weights
            )
            return self.centres.partial_sums(block.X, changes)

        self._add_to_sums(self.source.total(relabel_block, 0))
        self.recompute_inaccurate_sums()
        return len(farthest)

    def within_cluster_variance(self) -> float:
        """Return the variance within clusters, averaged over the features."""
        n_features = self.centres.array.shape[1]
        return float(self.sums.inertias.sum() / self.sums.weights.sum() / n_features)

    def total_variance(self) -> float:
        """Return the variance of all the samples, averaged over the features."""
        proportions = self.sums.weights / self.sums.weights.sum()
        # Taking the heaviest centre as the origin keeps the digits of data far from zero.
        centres = self.centres.array - self.centres.array[proportions.argmax()]
        grand_mean = np.einsum("i,ij->j", proportions, centres + self.sums.mean_residuals())
        inertias = self.sums.recentred(grand_mean - centres).inertias
        return float(inertias.sum() / self.sums.weights.sum() / centres.shape[1])


def variance_for_tol(
    total_variance: float, within_variance: float, n_clusters: int, n_features: int
) -> float:
    """Return what `tol` is relative to: the total variance, unless outliers have inflated it.

    If k clusters lie side by side in d dimensions, their total variance is about k^(2/d) times
    that within them. One outlier can make it so much larger that every shift would seem small.
    """
    if_adjacent = max(0.0, within_variance) * float(n_clusters ** (2 / n_features))
    return total_variance if total_variance <= MAX_VARIANCE_INFLATION * if_adjacent else if_adjacent


def lloyd(
    source: RowSource, init: Floats, max_iter: int, tol: float, advance: Advance = silent
) -> KMeansResult:
    """Run Lloyd's algorithm from the centres `init`, which are (n_clusters, n_features).

    It stops when no label changes, or when the centres' squared shifts add up to at most `tol`
    times `variance_for_tol`.
    """
    state = _LloydState(source, init)
    n_iter = 0
    converged = False
    squared_shift = total_variance = 0.0
    while n_iter < max_iter and not converged:
        n_changes = state.assignment_step()
        n_changes += state.relocate_empty_clusters()
        squared_shift = state.update_step()
        if n_iter == 0:
            state.recompute_inaccurate_sums()
            total_variance = state.total_variance()
        n_iter += 1
        converged = n_changes == 0
        if not converged and squared_shift <= tol * total_variance:
            state.recompute_inaccurate_sums()
            scale = variance_for_tol(total_variance, state.within_cluster_variance(), *init.shape)
            converged = squared_shift <= tol * scale
        advance(1)
    if squared_shift > 0:  # the labels must be those of the final centres
        converged |= state.assignment_step() == 0
    source.map(lambda block: block.state.pop("margins").size, 0)
    return KMeansResult(
        centres=state.centres.array.astype(source.dtype),
        labels=gather(source, "labels"),
        inertia=float(state.sums.inertias.sum()),
        n_iter=n_iter,
        converged=converged,
    )


def mean_variance(source: RowSource) -> float:
    """Return the mean of the features' weighted variances, from the inertia of one cluster."""
    inertia = lloyd(source, dense(source.take(np.array([0]))), max_iter=2, tol=0).inertia
    return inertia / source.total(lambda block: block.weights.sum(), 0) / source.shape[1]
