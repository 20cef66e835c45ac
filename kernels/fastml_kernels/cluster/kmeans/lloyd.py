"""k-means by Lloyd's algorithm, which lowers the inertia Σ w·|x − centre(x)|² in two steps.

    assignment step   label each sample with its nearest centre            (`assignment.py`)
    update step       move each centre to the weighted mean of its samples  (`statistics.py`)

Hamerly's bounds (`hamerly.py`) skip the samples whose label cannot have changed, and the clusters'
sums are updated only for those whose label did. The result is that of the plain iteration, which
is `reference.cluster.lloyd`.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import (
    AssignmentWorkspace,
    PackedCentres,
    assignment_step,
    assignment_workspace,
    repack_centres,
)
from fastml_kernels.cluster.kmeans.centres import (
    LABELS,
    MARGINS,
    NO_BOUNDS,
    DenseCentres,
    all_indices,
    assignment_work,
    centres_for,
    check_inertia,
    stored_assignment,
)
from fastml_kernels.cluster.kmeans.hamerly import Assignment, changes_of, shifts_to_decrements
from fastml_kernels.cluster.kmeans.sampling import farthest_samples
from fastml_kernels.cluster.kmeans.statistics import (
    ClusterSums,
    Members,
    cluster_sums_in,
    move_centres_to_means,
    n_cluster_sums,
    needs_repair,
)
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.runtime.arrays import Floats, Ints, dense
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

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


class _Iterations(NamedTuple):
    """How many iterations were made, and the outcome of the last."""

    n_iter: int
    squared_shift: float  # summed over the centres
    n_changes: int  # of membership


@kernel
def _lloyd_iterations(
    chunks: Chunks,
    X: Floats,
    sample_weight: Floats,
    centres: PackedCentres,
    sum_values: Floats,
    stored: Assignment,
    workspace: AssignmentWorkspace,
    rounded: Floats,
    shifts: Floats,
    max_iter: int,
    min_squared_shift: float,
) -> tuple[int, float, int]:
    """Repeat the update step and then the assignment step, and return the fields of `_Iterations`.

    It stops early if the run may have converged, or if the sums need repair. It updates `centres`,
    `stored`, and the `ClusterSums` in `sum_values`. `rounded` and `shifts` are workspaces.
    """
    n_clusters, n_features = centres.centres.shape
    sums = cluster_sums_in(sum_values, n_clusters, n_features)
    n_iter = 0
    while True:
        squared_shift = move_centres_to_means(centres.centres, sums, rounded, shifts)
        n_iter += 1
        if squared_shift == 0:
            return n_iter, squared_shift, 0
        shifts_to_decrements(shifts)
        uses_filter = repack_centres(centres)
        for i in range(len(chunks.total)):
            chunks.total[i] = 0
        assignment_step(chunks, X, sample_weight, centres, uses_filter, shifts, stored, workspace)
        for i in range(len(sum_values)):
            sum_values[i] += chunks.total[i]
        n_changes = int(chunks.total[-1])
        may_have_converged = n_changes == 0 or squared_shift <= min_squared_shift
        if may_have_converged or n_iter == max_iter or needs_repair(sums):
            return n_iter, squared_shift, n_changes


class _LloydState:
    """The centres and cluster sums of one run. Labels and margins stay beside the rows."""

    def __init__(self, source: RowSource, init: Floats) -> None:
        self.source = source
        self.centres = centres_for(source, init)
        self._sum_values = np.zeros(n_cluster_sums(*init.shape))

    @property
    def sums(self) -> ClusterSums:
        return cluster_sums_in(self._sum_values, *self.centres.array.shape)

    def assignment_step(self, decrements: Floats = NO_BOUNDS) -> int:
        """Label each sample with its nearest centre, and return how many memberships changed."""
        partial_sums, n_changes = self.centres.assign(self.source, decrements)
        self._add_to_sums(partial_sums)
        self.recompute_inaccurate_sums()
        return n_changes

    def iterate(self, max_iter: int, min_squared_shift: float) -> _Iterations:
        """Make an update step and an assignment step, or several in one call if they are short."""
        if not isinstance(self.centres, DenseCentres):
            return self._iterate_once()
        n_sums, work = self.centres.sums_and_work(self.source, is_first=False)
        whole = self.source.in_one_block(n_sums, work)
        if whole is None:
            return self._iterate_once()
        block, chunks = whole
        max_iter = min(max_iter, int(WORK_PER_CALL * chunks.team.n_threads / 2 / work))
        if max_iter == 0:
            return self._iterate_once()
        n_clusters, n_features = self.centres.array.shape
        iterations = _lloyd_iterations(
            chunks,
            block.X,
            block.sample_weight,
            self.centres.packed_for(self.source),
            self._sum_values,
            stored_assignment(block),
            assignment_workspace(chunks.team.n_threads, n_features),
            np.empty(n_features, self.source.dtype),
            np.empty(n_clusters),
            max_iter,
            min_squared_shift,
        )
        self._check_sums()
        self.recompute_inaccurate_sums()
        return _Iterations(*iterations)

    def _iterate_once(self) -> _Iterations:
        centres = self.centres.array.copy()
        rounded, shifts = np.empty(centres.shape[1], self.source.dtype), np.empty(len(centres))
        squared_shift = move_centres_to_means(centres, self.sums, rounded, shifts)
        if squared_shift == 0:
            self.recompute_inaccurate_sums()
            return _Iterations(n_iter=1, squared_shift=0.0, n_changes=0)
        self.centres = centres_for(self.source, centres)
        shifts_to_decrements(shifts)
        n_changes = self.assignment_step(shifts)
        return _Iterations(n_iter=1, squared_shift=squared_shift, n_changes=n_changes)

    def _check_sums(self) -> None:
        check_inertia(self.sums.abs_inertias.sum())

    def _add_to_sums(self, partial_sums: ClusterSums) -> None:
        for total, term in zip(self.sums, self.centres.finish_sums(partial_sums), strict=True):
            total += term
        self._check_sums()

    def recompute_inaccurate_sums(self) -> None:
        """Sum from scratch the clusters whose running sums have lost too many digits."""
        is_inaccurate = self.sums.is_inaccurate()
        if not is_inaccurate.any():
            return

        def sum_block(block: Block) -> ClusterSums:
            labels = stored_assignment(block).labels
            indices = np.flatnonzero(is_inaccurate[labels])
            members = Members(indices, labels[indices], block.sample_weight[indices])
            return self.centres.partial_sums(block.X, members)

        for field in self.sums:
            field[is_inaccurate] = 0
        self._add_to_sums(self.source.total(sum_block, assignment_work(self.source, 0)))

    def _squared_residuals(self, block: Block) -> Floats:
        return self.centres.squared_residuals(
            block.X, all_indices(block), stored_assignment(block).labels
        )

    def relocate_empty_clusters(self) -> int:
        """Give each empty cluster one of the farthest samples, and return how many got one."""
        empty = np.flatnonzero(self.sums.weights == 0).astype(np.int32)
        if len(empty) == 0:
            return 0
        work = assignment_work(self.source, 0)
        farthest = farthest_samples(self.source, self._squared_residuals, len(empty), work).indices

        def relabel_block(block: Block) -> ClusterSums:
            in_block = np.flatnonzero((farthest >= block.start) & (farthest < block.span.stop))
            # With no margin, these samples are assigned again in the next iteration.
            assignment = Assignment(labels=empty[in_block], margins=np.zeros(len(in_block)))
            indices = farthest[in_block] - block.start
            changes = changes_of(indices, assignment, stored_assignment(block), block.sample_weight)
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
    n_changes = state.assignment_step()
    n_iter = 0
    converged = False
    total_variance = 0.0
    while n_iter < max_iter and not converged:
        check_interrupt()
        converged = n_changes + state.relocate_empty_clusters() == 0
        # The first iteration stands alone, since `tol` is relative to the variance that it finds.
        n_allowed = 1 if converged or n_iter == 0 else int(max_iter) - n_iter
        n_made, squared_shift, n_changes = state.iterate(n_allowed, float(tol * total_variance))
        if n_iter == 0:
            total_variance = state.total_variance()
        n_iter += n_made
        if not converged and squared_shift <= tol * total_variance:
            scale = variance_for_tol(total_variance, state.within_cluster_variance(), *init.shape)
            converged = squared_shift <= tol * scale
        advance(n_made)
    source.forget_per_row(MARGINS)
    return KMeansResult(
        centres=state.centres.array.astype(source.dtype),
        labels=source.pop_per_row(LABELS),
        inertia=float(state.sums.inertias.sum()),
        n_iter=n_iter,
        converged=converged or n_changes == 0,
    )


def mean_variance(source: RowSource) -> float:
    """Return the mean of the features' weighted variances, from the inertia of one cluster."""
    inertia = lloyd(source, dense(source.take(np.array([0]))), max_iter=2, tol=0).inertia
    return inertia / source.total(lambda block: block.sample_weight.sum(), 0) / source.shape[1]
