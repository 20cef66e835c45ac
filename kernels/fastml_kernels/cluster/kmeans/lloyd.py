"""k-means by Lloyd's algorithm, which lowers the inertia Σ w·|x − centre(x)|² in two steps.

    assignment step   label each sample with its nearest centre            (`assignment.py`)
    update step       move each centre to the weighted mean of its samples  (`statistics.py`)

Hamerly's bounds (`hamerly.py`) skip the samples whose label cannot have changed, and the clusters'
sums are updated only for those whose label did. The result is that of the plain iteration, which
is `reference.cluster.lloyd`.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import (
    LABELS,
    MARGINS,
    NO_BOUNDS,
    Centres,
    all_indices,
    assignment_work,
    centres_for,
    check_inertia,
    stored_assignment,
)
from fastml_kernels.cluster.kmeans.convergence import StoppingRule, close_step
from fastml_kernels.cluster.kmeans.hamerly import Assignment, changes_of
from fastml_kernels.cluster.kmeans.iterations import (
    CompiledIterations,
    Runs,
    compiled_iterations,
    new_runs,
    update_step,
)
from fastml_kernels.cluster.kmeans.sampling import farthest_samples
from fastml_kernels.cluster.kmeans.statistics import (
    ClusterSums,
    Members,
    cluster_sums_in,
)
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.runtime.arrays import Floats, Ints, dense
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt


class KMeansResult(NamedTuple):
    """The result of one run of Lloyd's algorithm."""

    centres: Floats
    labels: Ints
    inertia: float
    n_iter: int
    converged: bool


class _Run:
    """One of some `Runs`, with the steps that take passes over any source.

    `stored_in(block)` returns the run's labels and margins for a block.
    """

    def __init__(
        self, source: RowSource, runs: Runs, number: int, stored_in: Callable[[Block], Assignment]
    ) -> None:
        self.source, self._stored_in = source, stored_in
        self._array = runs.centres[number]
        self.centres: Centres = centres_for(source, self._array)
        self.sums = cluster_sums_in(runs.sum_values[number], *self._array.shape)
        self.status = runs.statuses[number]

    def step(self) -> None:
        """Make the update step, unless no sample has a label yet, and then the assignment step."""
        status, decrements = self.status, NO_BOUNDS
        if status.n_steps > 0:
            n_clusters, n_features = self._array.shape
            rounded, decrements = np.empty(n_features, self.source.dtype), np.empty(n_clusters)
            update_step(status, self._array, self.sums, rounded, decrements)
            if status.squared_shift == 0:
                status.n_changes = 0
                return
            self.centres = centres_for(self.source, self._array)
        partial_sums, status.n_changes = self.centres.assign(self.source, decrements)
        self._add_to_sums(partial_sums)

    def repair_and_close_step(self, rule: StoppingRule) -> None:
        """Make the sums accurate, test for convergence, and fill any empty clusters."""
        check_inertia(self.sums.abs_inertias.sum())
        self.recompute_inaccurate_sums()
        close_step(self.status, self._array, self.sums, rule)
        if not self.status.is_finished:
            self.status.n_changes += self.relocate_empty_clusters()

    def _add_to_sums(self, partial_sums: ClusterSums) -> None:
        for total, term in zip(self.sums, self.centres.finish_sums(partial_sums), strict=True):
            total += term
        check_inertia(self.sums.abs_inertias.sum())

    def recompute_inaccurate_sums(self) -> None:
        """Sum from scratch the clusters whose running sums have lost too many digits."""
        is_inaccurate = self.sums.is_inaccurate()
        if not is_inaccurate.any():
            return

        def sum_block(block: Block) -> ClusterSums:
            labels = self._stored_in(block).labels
            indices = np.flatnonzero(is_inaccurate[labels])
            members = Members(indices, labels[indices], block.sample_weight[indices])
            return self.centres.partial_sums(block.X, members)

        for field in self.sums:
            field[is_inaccurate] = 0
        self._add_to_sums(self.source.total(sum_block, assignment_work(self.source, 0)))

    def _squared_residuals(self, block: Block) -> Floats:
        return self.centres.squared_residuals(
            block.X, all_indices(block), self._stored_in(block).labels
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
            changes = changes_of(indices, assignment, self._stored_in(block), block.sample_weight)
            return self.centres.partial_sums(block.X, changes)

        self._add_to_sums(self.source.total(relabel_block, 0))
        self.recompute_inaccurate_sums()
        return len(farthest)


def _iterate_in_python(source: RowSource, run: _Run, rule: StoppingRule, advance: Advance) -> Ints:
    """Finish a run, and return its labels, which stay beside the rows meanwhile."""
    while not run.status.is_finished:
        check_interrupt()
        run.step()
        advance(int(run.status.n_steps > 0))
        run.repair_and_close_step(rule)
    source.forget_per_row(MARGINS)
    return source.pop_per_row(LABELS)


def _iterate_compiled(
    source: RowSource,
    runs: Runs,
    iterations: CompiledIterations,
    rule: StoppingRule,
    advance: Advance,
) -> None:
    """Finish all the runs. Python makes only the repairs."""
    n_shown = len(runs.centres)  # a run's first step is no iteration
    while len(unfinished := np.flatnonzero(~runs.statuses["is_finished"])):
        check_interrupt()
        iterations.continue_runs(unfinished, rule)
        for number in np.flatnonzero(runs.statuses["is_step_open"]).tolist():
            stored_in = partial(iterations.stored_assignment, number)
            _Run(source, runs, number, stored_in).repair_and_close_step(rule)
        n_steps = int(runs.statuses["n_steps"].sum())
        advance(n_steps - n_shown)
        n_shown = n_steps


def lloyd_runs(
    source: RowSource, inits: Floats, rule: StoppingRule, advance: Advance = silent
) -> list[KMeansResult]:
    """Run Lloyd's algorithm from each of the `inits`, which are (n_runs, n_clusters, n_features).

    A run stops when no label changes, or when the centres' squared shifts add up to at most `tol`
    times `variance_for_tol`.
    """
    runs = new_runs(inits, source.dtype)
    rule = StoppingRule(min(int(rule.max_iter), sys.maxsize), float(rule.tol))
    if iterations := compiled_iterations(source, runs):
        _iterate_compiled(source, runs, iterations, rule, advance)
        labels = list(iterations.labels)
    else:
        each_run = (_Run(source, runs, number, stored_assignment) for number in range(len(inits)))
        labels = [_iterate_in_python(source, run, rule, advance) for run in each_run]
    n_steps, has_converged = runs.statuses["n_steps"], runs.statuses["has_converged"]
    return [
        KMeansResult(
            centres=centres.astype(source.dtype),
            labels=labels[number],
            inertia=float(cluster_sums_in(runs.sum_values[number], *centres.shape).inertias.sum()),
            n_iter=int(n_steps[number]) - 1,
            converged=bool(has_converged[number]),
        )
        for number, centres in enumerate(runs.centres)
    ]


def lloyd(
    source: RowSource, init: Floats, max_iter: int, tol: float, advance: Advance = silent
) -> KMeansResult:
    """Return one of the `lloyd_runs`, from the centres `init`, (n_clusters, n_features)."""
    return lloyd_runs(source, init[None], StoppingRule(max_iter, tol), advance)[0]


def mean_variance(source: RowSource) -> float:
    """Return the mean of the features' weighted variances, from the inertia of one cluster."""
    inertia = lloyd(source, dense(source.take(np.array([0]))), max_iter=2, tol=0).inertia
    return inertia / source.total(lambda block: block.sample_weight.sum(), 0) / source.shape[1]
