"""Mini-batch k-means (Sculley, 2010): a centre is the running mean of the samples assigned to it.

For a batch, with counts n_c of the weight that each centre has seen so far,

    n_c ← n_c + Σ w        c ← c + Σ w·(x − c) / n_c,    over the batch's samples nearest to c
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import assignment_workspace, pack_centres
from fastml_kernels.cluster.kmeans.centres import (
    FIRST_STEP_FRACTION,
    SparseCentres,
    assign_and_sum,
    assignment_work,
    check_inertia,
)
from fastml_kernels.cluster.kmeans.lloyd import mean_variance
from fastml_kernels.cluster.kmeans.running_means import (
    MINI_BATCH_STATUS,
    MiniBatchRule,
    RunningMeans,
    count_step,
    mini_batch_steps,
    update_running_means,
)
from fastml_kernels.cluster.kmeans.sampling import weighted_indices
from fastml_kernels.cluster.kmeans.statistics import ClusterSums, n_cluster_sums
from fastml_kernels.data.chunks import chunks_of
from fastml_kernels.data.origin import sample_median
from fastml_kernels.data.rows import ArrayRows, RowSource, all_weights
from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows, dense, sparse_rows
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, thread_count

# The batches that are drawn for one call. More spend less time in Python, and more on unused draws.
MAX_STEPS_PER_CALL = 32
# A sparse batch of fewer multiply-adds is read in place: copying it for threads would cost more.
MAX_SERIAL_WORK = 2**23


class MiniBatchState(NamedTuple):
    """The model between two steps."""

    centres: Floats  # float64, so that small shifts add up far from the origin
    counts: Floats  # the weight that each centre has seen
    n_since_reassignment: int = 0  # in samples


class MiniBatchSettings(NamedTuple):
    """The settings of a run, with the meanings that they have in `MiniBatchKMeans`."""

    batch_size: int
    max_steps: int
    tol: float
    max_no_improvement: int | None
    reassignment_ratio: float


class MiniBatchResult(NamedTuple):
    """The result of a run."""

    state: MiniBatchState
    mean_inertia: float  # estimated from the last batches, for a total weight of 1
    n_steps: int
    converged: bool


def _running_means(state: MiniBatchState, reassignment_ratio: float) -> tuple[RunningMeans, Any]:
    """Return a copy of the model as the kernels take it, and its `MINI_BATCH_STATUS`."""
    means = RunningMeans(
        centres=np.array(state.centres, np.float64, order="C"),
        counts=np.array(state.counts, np.float64),
        reassignment_ratio=float(reassignment_ratio),
        to_move=np.empty(len(state.counts), np.int64),
        is_listed=np.empty(len(state.counts), bool),
    )
    status = np.zeros(1, (np.record, MINI_BATCH_STATUS))[0]
    status.n_since_reassignment = state.n_since_reassignment
    return means, status


def _state_of(means: RunningMeans, status: Any) -> MiniBatchState:
    return MiniBatchState(means.centres, means.counts, int(status.n_since_reassignment))


def _update(
    means: RunningMeans,
    status: Any,
    sums: ClusterSums,
    source: RowSource,
    candidates: Ints,
    n_samples: int,
) -> None:
    """Take the step of a batch's sums. Reassigned centres go to the first of the `candidates`.

    Those are the batch's samples that have weight, in random order, as rows of `source`.
    """
    check_inertia(sums.inertias.sum())
    if n_moved := update_running_means(means, status, sums, n_samples, len(candidates)):
        moved, samples = means.to_move[:n_moved], dense(source.take(candidates[:n_moved]))
        status.squared_shift += np.square(samples - means.centres[moved]).sum()
        means.centres[moved] = samples


def mini_batch_step(
    batch: RowSource, state: MiniBatchState, reassignment_ratio: float, rng: np.random.Generator
) -> MiniBatchState:
    """Return the model after one float64 batch."""
    means, status = _running_means(state, reassignment_ratio)
    candidates = rng.permutation(np.flatnonzero(all_weights(batch)))
    _update(means, status, assign_and_sum(batch, means.centres), batch, candidates, batch.shape[0])
    return _state_of(means, status)


def mini_batch_kmeans(
    source: RowSource,
    state: MiniBatchState,
    settings: MiniBatchSettings,
    rng: np.random.Generator,
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> MiniBatchResult:
    """Take steps from the given model until the centres or the smoothed inertia stop changing.

    Dense samples in memory take many steps in one call, if a step is short.
    """
    batch_size, patience = settings.batch_size, settings.max_no_improvement
    n_clusters, n_features = state.centres.shape
    means, status = _running_means(state, settings.reassignment_ratio)
    rule = MiniBatchRule(
        tol=float(settings.tol),
        total_variance=float(mean_variance(source)) if settings.tol else 0.0,
        patience=np.inf if patience is None else float(patience),
        # The average remembers about one pass through the data.
        smoothing=min(1.0, 2 * batch_size / (source.shape[0] + 1)),
    )
    draw = weighted_indices(source, rng)
    work = FIRST_STEP_FRACTION * assignment_work(source, n_clusters) * batch_size / source.shape[0]
    steps_per_call = min(MAX_STEPS_PER_CALL, int(WORK_PER_CALL / work))
    whole = source.in_one_block(0, 0) if steps_per_call else None
    X = None
    if whole is not None:
        X = sparse_rows(whole[0].X) if source.is_sparse else whole[0].X

    def steps_in_one_call(X: Floats, count: int) -> None:
        n_sums = n_cluster_sums(n_clusters, n_features) + 1  # as in `DenseCentres.assign`
        chunks = chunks_of(batch_size, n_sums, work, thread_count(n_jobs))
        batches = draw(count * batch_size).reshape(count, batch_size)
        centres = pack_centres(means.centres, source.dtype, wants_filter=True)
        centres = centres._replace(origin=sample_median(X))  # most centres may be on outliers
        workspace = assignment_workspace(chunks.team.n_threads, n_features)
        workspace.change_weights[:] = 1
        mini_batch_steps(chunks, X, batches, means, status, rule, centres, workspace)

    def one_step() -> None:
        indices = draw(batch_size)
        if isinstance(X, SparseRows) and work < MAX_SERIAL_WORK:
            sums = SparseCentres(means.centres, np.float64).sum_batch(X, indices)
        else:
            batch = ArrayRows(source.take(indices), None, n_jobs, np.float64)
            sums = assign_and_sum(batch, means.centres)
        _update(means, status, sums, source, indices, batch_size)
        count_step(status, rule, n_clusters, n_features)

    while (n_steps := int(status.n_steps)) < settings.max_steps and not status.has_converged:
        check_interrupt()
        if isinstance(X, np.ndarray):
            steps_in_one_call(X, min(steps_per_call, settings.max_steps - n_steps))
        else:
            one_step()
        advance(int(status.n_steps) - n_steps)
    return MiniBatchResult(
        state=_state_of(means, status),
        mean_inertia=check_inertia(status.average),
        n_steps=n_steps,
        converged=bool(status.has_converged),
    )
