"""Forward-backward and Viterbi on many short sequences, in kernel calls that threads share.

A thread claims a *task* of consecutive sequences, and takes a *batch* of them at a time. A batch's
emissions, trellis and posteriors stay in cache until they are added to the statistics. Tasks and
batches depend only on the lengths, so the results do not depend on the number of threads.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.chain.forward_backward import ScaledWorkspace, forward_backward
from fastml_kernels.chain.log_forward_backward import log_backward, log_forward
from fastml_kernels.chain.model import (
    SPARE_STEPS,
    Chain,
    CompiledObservationModel,
    EmissionBuffers,
    Segments,
)
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.chain.trellis import Trellis
from fastml_kernels.chain.viterbi import ANY_STATE, viterbi
from fastml_kernels.data.chunks import Chunks, chunks_of, sum_over_chunks
from fastml_kernels.data.rows import MAX_BLOCK_VALUES
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count

# The values in each table of a batch, unless one sequence has more. Smaller batches stay in a
# nearer cache. Viterbi has one table in place of five, and backtracks several sequences at once.
FORWARD_BACKWARD_BATCH_VALUES, VITERBI_BATCH_VALUES = 2**12, 2**15
# Tasks are planned for this fraction of the multiply-adds, since these run at the full rate of the
# SIMD units, and adding up the tasks' sums does not.
PLANNED_WORK_FRACTION = 1 / 4
# The multiply-adds of a task. More spend less on a large model's sums, and keep Ctrl-C waiting.
MAX_TASK_WORK = 4 * WORK_PER_CALL
_NO_POSTERIOR = frozen(np.empty(0))


class ChainSums(NamedTuple):
    """The sums of the E-step, as views of one flat vector. The states are padded."""

    scaled_transitions: Floats  # Σ ξ / A, from the scaled recursion
    transitions: Floats  # Σ ξ from the log-space recursion, as a stack of one matrix
    starts: Floats  # Σ γ₀
    statistics: Floats  # the observation model's
    log_likelihood: Floats  # one value


class _SequenceTasks(NamedTuple):
    """The tasks of one kernel call. Task i has the sequences sequences[i]:sequences[i + 1]."""

    sequences: Ints
    bounds: Ints  # sequence s has the steps bounds[s]:bounds[s + 1]
    first_step: int  # of this call, which the observation model's source numbers zero
    batch_steps: int


class _ChainWorkspace(NamedTuple):
    """The buffers of a batch. All but the first have a leading axis of threads."""

    step_numbers: Ints
    bounds: Ints
    failed: Ints
    log_likelihoods: Floats
    next_start: Floats  # `next_log_start`, and then `next_offset`
    log_emission: Floats
    emission: Floats
    shifts: Floats
    first_table: Floats
    second_table: Floats
    step_values: Floats
    posteriors: Floats


def _new_workspace(plan: SequencePlan, n_threads: int, batch_steps: int) -> _ChainWorkspace:
    line = CACHE_LINE // 8  # no two threads write to one cache line
    n_steps = round_up(max(min(batch_steps, plan.n_steps), plan.max_length) + SPARE_STEPS, line)
    vectors = plan.scratch("batch_vectors", 5, n_threads, n_steps)
    tables = plan.scratch("batch_chain_tables", 5, n_threads, n_steps, plan.n_padded)
    return _ChainWorkspace(
        step_numbers=frozen(np.arange(n_steps)),
        bounds=vectors[0].view(int),
        failed=vectors[1].view(int),
        log_likelihoods=vectors[2],
        shifts=vectors[3],
        step_values=vectors[4],
        next_start=plan.scratch("batch_next", n_threads, round_up(plan.n_padded + 1, 2 * line)),
        log_emission=tables[0],
        emission=tables[1],
        first_table=tables[2],
        second_table=tables[3],
        posteriors=tables[4],
    )


@inline
def _chain_sums_in(sums: Floats, n_padded: int) -> ChainSums:
    size = n_padded * n_padded
    return ChainSums(
        scaled_transitions=sums[:size].reshape(n_padded, n_padded),
        transitions=sums[size : 2 * size].reshape(1, n_padded, n_padded),
        starts=sums[2 * size : 2 * size + n_padded],
        statistics=sums[2 * size + n_padded : -1],
        log_likelihood=sums[-1:],
    )


@inline
def _next_batch(
    tasks: _SequenceTasks,
    first: int,
    end: int,
    log_start: Floats,
    workspace: _ChainWorkspace,
    thread: int,
) -> Segments:
    """Return as many of the sequences first:end as fit in a batch, and at least one."""
    bounds = workspace.bounds[thread]
    bounds[0] = 0
    n_segments = 0
    for s in range(first, end):
        n_steps = tasks.bounds[s + 1] - tasks.bounds[first]
        if n_segments and n_steps > tasks.batch_steps:
            break
        n_segments += 1
        bounds[n_segments] = n_steps
    next_start = workspace.next_start[thread]
    return Segments(
        bounds=bounds[: n_segments + 1],
        log_start=log_start,
        log_likelihoods=workspace.log_likelihoods[thread][:n_segments],
        next_log_start=next_start[: len(log_start)],
        next_offset=next_start[len(log_start) :],
    )


@inline
def _emission_buffers(
    workspace: _ChainWorkspace, thread: int, n_steps: int, needs_exp: bool
) -> EmissionBuffers:
    return EmissionBuffers(
        step_numbers=workspace.step_numbers[:n_steps],
        log_emission=workspace.log_emission[thread][: n_steps + SPARE_STEPS],
        emission=workspace.emission[thread][: n_steps if needs_exp else 0],
        shifts=workspace.shifts[thread][:n_steps],
    )


@inline
def _list_failed(log_likelihoods: Floats, failed: Ints) -> None:
    n_failed = 0
    for s in range(len(log_likelihoods)):
        if math.isnan(log_likelihoods[s]):
            failed[n_failed] = s
            n_failed += 1


class _ForwardBackwardJob(NamedTuple):
    chain: Chain
    log_transitions: Floats  # the chain's, as a stack of one matrix
    no_posterior: Floats  # empty: no sequence goes on after its segment
    forward_only: bool
    out: Floats  # (n_steps, n_states) posteriors, or empty to add them to the statistics


@inline
def _forward_backward_task(
    index: int,
    stop: int,
    thread: int,
    flat_sums: Floats,
    tasks: _SequenceTasks,
    source: Any,
    workspace: _ChainWorkspace,
    job: _ForwardBackwardJob,
) -> None:
    chain, n_states, no_posterior = job.chain, job.chain.n_states, job.no_posterior
    sums = _chain_sums_in(flat_sums, len(chain.log_start))
    sequence, end = tasks.sequences[index], tasks.sequences[stop]
    while sequence < end:
        segments = _next_batch(tasks, sequence, end, chain.log_start, workspace, thread)
        first, n_steps = tasks.bounds[sequence], segments.bounds[-1]
        sequence += len(segments.log_likelihoods)
        buffers = _emission_buffers(workspace, thread, n_steps, needs_exp=True)
        emissions = source.emission_table(first - tasks.first_step, buffers, thread)
        tables = (
            workspace.first_table[thread][:n_steps],
            workspace.second_table[thread][:n_steps],
            workspace.step_values[thread][:n_steps],
        )
        gamma = workspace.posteriors[thread][: 0 if job.forward_only else n_steps]
        scaled = ScaledWorkspace(*tables)
        n_failed = forward_backward(
            chain, emissions, segments, scaled, no_posterior, gamma, sums.scaled_transitions
        )
        if n_failed:
            failed, trellis = workspace.failed[thread][:n_failed], Trellis(*tables)
            log_a, xi = job.log_transitions, sums.transitions
            _list_failed(segments.log_likelihoods, failed)
            log_forward(n_states, log_a, emissions, segments, failed, trellis)
            if not job.forward_only:
                log_backward(n_states, log_a, segments, failed, trellis, no_posterior, gamma, xi)

        for log_likelihood in segments.log_likelihoods:
            sums.log_likelihood[0] += log_likelihood
        if len(job.out):
            for t in range(n_steps):
                for j in range(n_states):
                    job.out[first + t, j] = gamma[t, j]
        elif not job.forward_only:
            for t in segments.bounds[:-1]:
                for j in range(n_states):
                    sums.starts[j] += gamma[t, j]
            source.add_statistics(first - tasks.first_step, gamma, sums.statistics, thread)


@kernel
def _forward_backward_pass(
    chunks: Chunks,
    tasks: _SequenceTasks,
    source: Any,
    workspace: _ChainWorkspace,
    job: _ForwardBackwardJob,
) -> None:
    """Run forward-backward on the tasks' sequences, and add their `ChainSums` to `chunks.total`.

    Each chunk is one task. A sequence that cannot be scaled safely runs again in log space.
    """
    sum_over_chunks(chunks, _forward_backward_task, (tasks, source, workspace, job))


class _ViterbiJob(NamedTuple):
    chain: Chain
    log_transitions: Floats  # the chain's, as a stack of one matrix
    log_transitions_transposed: Floats
    path: Ints  # (n_steps,)


@inline
def _viterbi_task(
    index: int,
    stop: int,
    thread: int,
    sums: Floats,
    tasks: _SequenceTasks,
    source: Any,
    workspace: _ChainWorkspace,
    job: _ViterbiJob,
) -> None:
    sequence, end = tasks.sequences[index], tasks.sequences[stop]
    while sequence < end:
        segments = _next_batch(tasks, sequence, end, job.chain.log_start, workspace, thread)
        first, n_steps = tasks.bounds[sequence], segments.bounds[-1]
        sequence += len(segments.log_likelihoods)
        buffers = _emission_buffers(workspace, thread, n_steps, needs_exp=False)
        trellis = Trellis(
            log_predicted=workspace.first_table[thread][:1],
            scores=workspace.second_table[thread][:n_steps],
            offsets=workspace.step_values[thread][:n_steps],
        )
        viterbi(
            job.chain.n_states,
            job.log_transitions,
            job.log_transitions_transposed,
            source.emission_table(first - tasks.first_step, buffers, thread),
            segments,
            trellis,
            ANY_STATE,
            job.path[first : first + n_steps],
        )
        for log_probability in segments.log_likelihoods:
            sums[0] += log_probability


@kernel
def _viterbi_pass(
    chunks: Chunks, tasks: _SequenceTasks, source: Any, workspace: _ChainWorkspace, job: _ViterbiJob
) -> None:
    """Write the tasks' best paths, and add their log-probabilities to `chunks.total[0]`."""
    sum_over_chunks(chunks, _viterbi_task, (tasks, source, workspace, job))


def _run_pass(
    pass_kernel: Callable[..., None],
    job: Any,
    model: CompiledObservationModel,
    plan: SequencePlan,
    n_sums: int,
    batch_values: int,
) -> Floats:
    """Return the sums of a pass, made in calls that are short enough for Ctrl-C."""
    work = PLANNED_WORK_FRACTION * plan.work
    chunks = chunks_of(plan.n_steps, n_sums, work, thread_count(plan.n_jobs))
    n_threads = chunks.team.n_threads
    cost_per_step = plan.work / plan.n_steps
    batch_steps = max(1, batch_values // plan.n_padded)
    task_steps = max(chunks.chunk_rows, batch_steps)
    task_steps = max(1, min(task_steps, int(MAX_TASK_WORK / cost_per_step)))
    # A task has the sequences that start in its range of steps.
    range_starts = np.arange(0, plan.n_steps + task_steps, task_steps).clip(max=plan.n_steps)
    sequences = np.unique(plan.bounds.searchsorted(range_starts))
    n_tasks = len(sequences) - 1

    # A source may convert the observations of a call, which bounds its length too.
    thread_steps = min(WORK_PER_CALL / cost_per_step, MAX_BLOCK_VALUES / plan.values_per_step)
    tasks_per_call = max(1, int(thread_steps * n_tasks / plan.n_steps)) * n_threads
    workspace = _new_workspace(plan, n_threads, batch_steps)
    for call in spans(n_tasks, tasks_per_call):
        check_interrupt()
        own = sequences[call.start : call.stop + 1]
        steps = slice(int(plan.bounds[own[0]]), int(plan.bounds[own[-1]]))
        tasks = _SequenceTasks(
            sequences=own, bounds=plan.bounds, first_step=steps.start, batch_steps=batch_steps
        )
        source = model.source(steps, plan.scratch, n_threads)
        pass_kernel(
            chunks._replace(n_rows=len(own) - 1, chunk_rows=1), tasks, source, workspace, job
        )
    return chunks.total


def forward_backward_sums(
    chain: Chain,
    model: CompiledObservationModel,
    plan: SequencePlan,
    forward_only: bool = False,
    out: Floats | None = None,
) -> ChainSums:
    """Return the sums of the E-step, or with `forward_only` just the log-likelihood.

    If `out` is given, the posteriors are written to it, and no starts or statistics are summed.
    """
    job = _ForwardBackwardJob(
        chain=chain,
        log_transitions=frozen(chain.log_transition[None]),
        no_posterior=_NO_POSTERIOR,
        forward_only=forward_only,
        out=np.empty((0, 0)) if out is None else out,
    )
    n_statistics = model.n_sums if out is None and not forward_only else 0
    n_sums = (2 * plan.n_padded + 1) * plan.n_padded + n_statistics + 1
    sums = _run_pass(
        _forward_backward_pass, job, model, plan, n_sums, FORWARD_BACKWARD_BATCH_VALUES
    )
    return _chain_sums_in(sums, plan.n_padded)


def write_best_paths(
    chain: Chain, model: CompiledObservationModel, plan: SequencePlan, path: Ints
) -> float:
    """Write Viterbi's states to `path`, and return the summed log-probabilities of the paths."""
    log_transitions = frozen(chain.log_transition[None])
    job = _ViterbiJob(
        chain=chain,
        log_transitions=log_transitions,
        log_transitions_transposed=frozen(log_transitions.mT),
        path=path,
    )
    (total,) = _run_pass(_viterbi_pass, job, model, plan, 1, VITERBI_BATCH_VALUES)
    return float(total)
