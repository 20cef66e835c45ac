"""Lloyd's iterations for dense samples in memory: many steps of many runs in one kernel call."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import (
    AssignmentWorkspace,
    PackedCentres,
    assignment_step,
    assignment_workspace,
    repack_centres,
)
from fastml_kernels.cluster.kmeans.centres import DenseCentres
from fastml_kernels.cluster.kmeans.convergence import RUN_STATUS, StoppingRule, close_step
from fastml_kernels.cluster.kmeans.hamerly import Assignment, shifts_to_decrements
from fastml_kernels.cluster.kmeans.side_by_side import (
    RunPlan,
    chunks_of_run,
    plan_runs,
    thread_rows,
)
from fastml_kernels.cluster.kmeans.statistics import (
    ClusterSums,
    cluster_sums_in,
    move_centres_to_means,
    n_cluster_sums,
    needs_repair,
)
from fastml_kernels.data.chunks import rows_per_chunk
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import parallel_for
from fastml_kernels.runtime.threads import WORK_PER_CALL

# Each thread's work in one call, in the units of `DenseCentres.sums_and_work`.
WORK_PER_THREAD = WORK_PER_CALL / 2


class Runs(NamedTuple):
    """The state of some runs. The first axis of each array is the run."""

    centres: Floats  # float64
    sum_values: Floats  # the `ClusterSums`, as `cluster_sums_in` reads them
    statuses: np.ndarray  # records of `RUN_STATUS`


def new_runs(inits: Floats, sample_dtype: Any) -> Runs:
    """Return runs before their first step, from centres (n_runs, n_clusters, n_features)."""
    n_runs, n_clusters, n_features = inits.shape
    return Runs(
        centres=np.array(inits.astype(sample_dtype, copy=False), np.float64, order="C"),
        sum_values=np.zeros((n_runs, n_cluster_sums(n_clusters, n_features))),
        statuses=np.zeros(n_runs, (np.record, RUN_STATUS)),
    )


class _Samples(NamedTuple):
    X: Floats
    sample_weight: Floats
    labels: Ints  # (n_runs, n_samples), like the margins
    margins: Floats
    first_chunk_rows: int  # the first step skips no sample, so its chunks are shorter


class _RunWorkspace(NamedTuple):
    """The first axis of each array is the thread that claims a run."""

    exact_references: Floats
    filter_references: Floats
    rounded: Floats
    shifts: Floats


@kernel
def update_step(
    status: Any, centres: Floats, sums: ClusterSums, rounded: Floats, decrements: Floats
) -> None:
    """Move the centres to their means, and note in the `RUN_STATUS` record how far they went.

    It writes Hamerly's `decrements`, (n_clusters,). `rounded` is a workspace, (n_features,), in the
    samples' dtype.
    """
    status.was_stable = status.n_changes == 0
    status.squared_shift = move_centres_to_means(centres, sums, rounded, decrements)
    shifts_to_decrements(decrements)


@inline
def _continue_run(
    task: int,
    thread: int,
    unfinished: Ints,
    runs: Runs,
    rule: StoppingRule,
    max_steps: int,
    plan: RunPlan,
    samples: _Samples,
    units: PackedCentres,
    own: _RunWorkspace,
    workspace: AssignmentWorkspace,
) -> None:
    run = unfinished[task]
    status, sum_values = runs.statuses[run], runs.sum_values[run]
    centres = PackedCentres(
        centres=runs.centres[run],
        exact_references=own.exact_references[thread],
        zeros=units.zeros,
        filter_references=own.filter_references[thread],
        origin=units.origin,
        scale=units.scale,
        relative_error=units.relative_error,
    )
    n_clusters, n_features = centres.centres.shape
    sums = cluster_sums_in(sum_values, n_clusters, n_features)
    stored = Assignment(samples.labels[run], samples.margins[run])
    X, sample_weight = samples.X, samples.sample_weight
    for _ in range(max_steps):
        is_first = status.n_steps == 0
        shifts = own.shifts[thread][: 0 if is_first else n_clusters]
        if not is_first:
            update_step(status, centres.centres, sums, own.rounded[thread], shifts)
        status.n_changes = 0
        if is_first or status.squared_shift > 0:
            uses_filter = repack_centres(centres)
            chunk_rows = samples.first_chunk_rows if is_first else plan.chunks.chunk_rows
            chunks = chunks_of_run(plan, thread, chunk_rows)
            for i in range(len(chunks.total)):
                chunks.total[i] = 0
            assignment_step(
                chunks, X, sample_weight, centres, uses_filter, shifts, stored, workspace, thread
            )
            for i in range(len(sum_values)):
                sum_values[i] += chunks.total[i]
            status.n_changes = int(chunks.total[-1])
        if needs_repair(sums):
            status.is_step_open = True
            return
        close_step(status, centres.centres, sums, rule)
        if status.is_finished:
            return


@kernel
def _lloyd_iterations(
    unfinished: Ints,
    runs: Runs,
    rule: StoppingRule,
    max_steps: int,
    plan: RunPlan,
    samples: _Samples,
    units: PackedCentres,
    own: _RunWorkspace,
    workspace: AssignmentWorkspace,
) -> None:
    """Repeat the update step and then the assignment step, `max_steps` times for each listed run.

    A run stops sooner if it is finished. If its sums need repair, it stops with its step open.
    `units` gives only the origin, the scale and the error of the float32 filter.
    """
    arguments = unfinished, runs, rule, max_steps, plan, samples, units, own, workspace
    parallel_for(plan.team, len(unfinished), _continue_run, arguments)


class CompiledIterations:
    """The labels and margins of some runs, and the calls that continue them."""

    def __init__(self, source: RowSource, block: Block, runs: Runs, plan: RunPlan) -> None:
        X, weights = block.X, block.sample_weight
        n_runs, _, n_features = runs.centres.shape
        centres = DenseCentres(runs.centres[0], source.dtype)
        self._source, self._runs, self._plan = source, runs, plan
        _, self._step_work = centres.sums_and_work(source, is_first=False)
        self.labels = np.empty((n_runs, len(X)), np.int32)
        self.margins = np.empty((n_runs, len(X)))
        first_chunk_rows = rows_per_chunk(len(X), *centres.sums_and_work(source, is_first=True))
        self._samples = _Samples(X, weights, self.labels, self.margins, first_chunk_rows)
        self._workspace = assignment_workspace(plan.n_threads, n_features)

    def stored_assignment(self, run: int, block: Block) -> Assignment:
        """Return one run's labels and margins for a block."""
        return Assignment(self.labels[run, block.span], self.margins[run, block.span])

    def continue_runs(self, unfinished: Ints, rule: StoppingRule) -> None:
        """Make as many steps of these runs as fit in one call."""
        runs, plan, dtype = self._runs, self._plan, self._source.dtype
        _, n_clusters, n_features = runs.centres.shape
        n_threads = plan.team.n_threads
        units = DenseCentres(runs.centres[unfinished[0]], dtype).packed_for(self._source)
        own = _RunWorkspace(
            exact_references=units.exact_references[None].repeat(n_threads, axis=0),
            filter_references=units.filter_references[None].repeat(n_threads, axis=0),
            rounded=thread_rows(n_threads, n_features, dtype),
            shifts=thread_rows(n_threads, n_clusters),
        )
        runs_per_thread = -(-len(unfinished) // n_threads)
        work_per_run = WORK_PER_THREAD * plan.chunks.team.n_threads / runs_per_thread
        max_steps = max(1, int(work_per_run / self._step_work))
        _lloyd_iterations(
            unfinished, runs, rule, max_steps, plan, self._samples, units, own, self._workspace
        )


def compiled_iterations(source: RowSource, runs: Runs) -> CompiledIterations | None:
    """Return None if the samples are sparse or not at hand, or a step is too long for one call."""
    if source.is_sparse:
        return None
    centres, n_runs = DenseCentres(runs.centres[0], source.dtype), len(runs.centres)
    n_sums, first_work = centres.sums_and_work(source, is_first=True)
    whole = source.in_one_block(n_sums, first_work)
    if whole is None:
        return None
    block, chunks = whole
    _, work = centres.sums_and_work(source, is_first=False)
    chunks = chunks._replace(chunk_rows=rows_per_chunk(chunks.n_rows, n_sums, work))
    plan = plan_runs(source, chunks, n_runs)
    if work > WORK_PER_THREAD * plan.chunks.team.n_threads:
        return None
    return CompiledIterations(source, block, runs, plan)
