"""How threads share several runs of k-means on the same samples, inside one kernel call.

Either the threads claim whole runs, or the runs go in turn and the threads claim their chunks of
samples. The chunks are the same in both cases, and so are the bits.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import assignment_work
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import RowSource
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, round_up
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.parallel import Team, team_of

# With more threads than this for each run, so many would be idle that dividing each run is faster.
MAX_THREADS_PER_RUN = 4
# Even a short run takes as long as so many plain passes over the samples.
PASSES_PER_RUN = 8


class RunPlan(NamedTuple):
    """At most one of the two teams has several threads."""

    team: Team  # claims runs
    chunks: Chunks  # of one run's pass over the samples
    totals: Floats  # this and the next are the arrays of `chunks`, for each thread of `team`
    pending: Floats

    @property
    def n_threads(self) -> int:
        """The threads that work at once."""
        return self.team.n_threads * self.chunks.team.n_threads


def thread_rows(n_threads: int, length: int, dtype: Any = np.float64) -> Floats:
    """Return zeroed rows of at least this length, padded so that no two share a cache line."""
    per_line = CACHE_LINE // np.dtype(dtype).itemsize
    return np.zeros((n_threads, round_up(length, per_line) + per_line), dtype)


def threads_for_runs(source: RowSource, n_runs: int) -> int:
    """Return how many threads could share the runs, or 0 if the samples are not at hand."""
    whole = source.in_one_block(0, n_runs * PASSES_PER_RUN * assignment_work(source, 0))
    return 0 if whole is None else whole[1].team.n_threads


def plan_runs(source: RowSource, chunks: Chunks, n_runs: int) -> RunPlan:
    """Return the plan for runs whose passes have these chunks."""
    if n_runs == 1 or chunks.team.n_threads > n_runs * MAX_THREADS_PER_RUN:
        return RunPlan(team_of(1), chunks, chunks.total[None], chunks.pending[None])
    team = team_of(min(threads_for_runs(source, n_runs), n_runs))
    n_pending = max(1, len(chunks.pending) // chunks.team.n_threads)
    return RunPlan(
        team=team,
        chunks=chunks._replace(team=team_of(1)),
        totals=thread_rows(team.n_threads, len(chunks.total)),
        pending=thread_rows(team.n_threads * n_pending, len(chunks.total)).reshape(
            team.n_threads, n_pending, -1
        ),
    )


@inline
def chunks_of_run(plan: RunPlan, thread: int, chunk_rows: int) -> Chunks:
    """Return the chunks of a pass of the run that this thread has claimed."""
    return Chunks(
        team=plan.chunks.team,
        n_rows=plan.chunks.n_rows,
        chunk_rows=chunk_rows,
        total=plan.totals[thread][: len(plan.chunks.total)],
        pending=plan.pending[thread],
    )
