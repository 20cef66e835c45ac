"""Initial centres by greedy k-means++, whose loop is in `greedy.py`, or at random."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import assignment_work, check_inertia
from fastml_kernels.cluster.kmeans.greedy import (
    SEEDING_STATUS,
    GreedyWorkspace,
    Seedings,
    add_centres,
)
from fastml_kernels.cluster.kmeans.pools import load_pool, new_pool
from fastml_kernels.cluster.kmeans.potential import (
    BATCH_SIZE,
    BOUNDS_ROW_LENGTH,
    MASK_WIDTH,
    CandidateLists,
    ListingWorkspace,
    Potential,
    batch_starts,
    exact_gain,
    list_samples,
    set_min_squares,
)
from fastml_kernels.cluster.kmeans.sampling import rows_for_seeding
from fastml_kernels.cluster.kmeans.side_by_side import (
    RunPlan,
    chunks_of_run,
    plan_runs,
    thread_rows,
)
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import Block, RowSource, all_weights
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    aligned_empty,
    dense,
    frozen,
    sparse_rows,
)
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.parallel import parallel_for
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

# With t centres, a candidate is nearest to about 1/t of the data. So a pool of this many candidates
# for each centre lists about that many entries for each sample. Larger pools take fewer passes,
# and more memory.
POOL_SIZE_PER_CENTRE = 5
MAX_POOL_SIZE = 256
MAX_POOL_VALUES = 2**22
POOL_MULTIPLE = 8  # whole tiles on every CPU
# The entries for each sample that the lists can hold at first. More spare more passes a repeat.
LIST_CAPACITY = 7
# The last pool draws this multiple of the candidates that are still needed, as some are rejected.
OVERSAMPLING = 1.3
# With more values than this for each thread, one pool could take too long for Ctrl-C.
MAX_VALUES_IN_ONE_CALL = 2**22
# A call draws up to so many times the candidates that a run would need if none were rejected.
MAX_OVERDRAW = 3


class Seeds(NamedTuple):
    """The centres that k-means++ chose."""

    centres: Floats
    indices: Ints  # of the samples that are the centres
    candidates: Ints  # for each centre after the first, the samples it was chosen from


@strategy
class _PassesInOneBlock(NamedTuple):
    """The passes of `greedy.py`, for a kernel that has all the samples in a block from row 0."""

    chunks: Chunks
    pool: Any
    workspace: ListingWorkspace
    thread: int

    def load_candidates(self, indices: Ints, max_square: float) -> float:
        return load_pool(self.pool, indices, max_square)

    def measure_from_first(self, potential: Potential) -> None:
        set_min_squares(self.chunks, 0, self.pool, potential)

    def list_candidates(self, potential: Potential, lists: CandidateLists) -> None:
        list_samples(self.chunks, 0, self.pool, potential, lists, self.workspace, self.thread)

    def gain_of(self, potential: Potential, lists: CandidateLists, candidate: int) -> float:
        self.chunks.total[0] = 0
        exact_gain(self.chunks, 0, self.pool, potential, lists, candidate)
        return self.chunks.total[0]


@inline
def _seed_run(
    task: int,
    thread: int,
    unfinished: Ints,
    runs: Seedings,
    plan: RunPlan,
    pool: Any,
    listing: ListingWorkspace,
    workspace: GreedyWorkspace,
) -> None:
    chunks = chunks_of_run(plan, thread, plan.chunks.chunk_rows)
    passes = _PassesInOneBlock(chunks, pool.for_thread(thread), listing, thread)
    add_centres(passes, chunks, runs, unfinished[task], workspace, thread)


@kernel
def _seed_runs(
    unfinished: Ints,
    runs: Seedings,
    plan: RunPlan,
    pool: Any,
    listing: ListingWorkspace,
    workspace: GreedyWorkspace,
) -> None:
    """Make greedy k-means++ steps of each listed run, by `add_centres`. The pool has all of X."""
    arguments = unfinished, runs, plan, pool, listing, workspace
    parallel_for(plan.team, len(unfinished), _seed_run, arguments)


def _kernel_samples(X: Matrix) -> Any:
    return X if isinstance(X, np.ndarray) else sparse_rows(X)


def _pass_work(source: RowSource) -> float:
    return assignment_work(source, 0) / 2


class _PassesOverBlocks:
    """The passes of `greedy.py`, for any source."""

    def __init__(
        self, source: RowSource, chunks: Chunks, pool: Any, workspace: ListingWorkspace
    ) -> None:
        self._source, self._chunks, self._pool, self._workspace = source, chunks, pool, workspace
        self._sparse_blocks: dict[tuple[int, int], Any] = {}

    def _samples_of(self, block: Block) -> Any:
        if not self._source.is_sparse:
            return block.X
        key = block.start, len(block.sample_weight)
        if key not in self._sparse_blocks:
            self._sparse_blocks[key] = sparse_rows(block.X)
        return self._sparse_blocks[key]

    def _run(self, function: Any, *arguments: Any) -> Floats:
        """Run a kernel on every block, and return its sums."""

        def run_block(block: Block, chunks: Chunks) -> None:
            pool = self._pool._replace(X=self._samples_of(block))
            chunks = chunks._replace(team=self._chunks.team)  # for which the workspaces were made
            function(chunks, block.start, pool, *arguments)

        return self._source.sum_chunks(run_block, len(self._chunks.total), _pass_work(self._source))

    def load_candidates(self, indices: Ints, max_square: float) -> float:
        pool = self._pool._replace(X=_kernel_samples(self._source.take(indices)))
        return load_pool(pool, np.arange(len(indices)), max_square)

    def measure_from_first(self, potential: Potential) -> None:
        self._run(set_min_squares, potential)

    def list_candidates(self, potential: Potential, lists: CandidateLists) -> None:
        self._run(list_samples, potential, lists, self._workspace, 0)

    def gain_of(self, potential: Potential, lists: CandidateLists, candidate: int) -> float:
        return float(self._run(exact_gain, potential, lists, candidate)[0])


def _pool_sizes(n_clusters: int, n_local_trials: int, n_features: int) -> Ints:
    """Return the number of candidates to draw, for each number of centres so far."""
    n_chosen = np.arange(n_clusters)
    n_needed = OVERSAMPLING * n_local_trials * (n_clusters - n_chosen)
    sizes = np.minimum(POOL_SIZE_PER_CENTRE * n_chosen, n_needed)
    sizes = np.minimum(sizes, min(MAX_POOL_SIZE, MAX_POOL_VALUES / n_features)).astype(np.int64)
    sizes = np.maximum(n_local_trials, sizes // POOL_MULTIPLE * POOL_MULTIPLE)
    sizes[0] = 1
    return sizes


def _list_arrays(n_threads: int, capacity: int) -> dict[str, Floats]:
    require_memory(6 * n_threads * capacity, f"A list of {capacity:,} distances for k-means++")
    shape = n_threads, capacity
    return {"offsets": np.empty(shape, np.uint16), "lower_bounds": np.empty(shape, np.float32)}


def _greedy_workspace(runs: Seedings, n_threads: int) -> GreedyWorkspace:
    n_samples, n_batches = len(runs.sample_weight), len(runs.batch_starts) - 1
    capacity = int(runs.pool_sizes.max())  # which is at least the local trials, if any are made
    return GreedyWorkspace(
        indices=thread_rows(n_threads, capacity, np.int64),
        rejection_thresholds=thread_rows(n_threads, capacity),
        trials=thread_rows(n_threads, capacity, np.int64),
        bounds=thread_rows(n_threads, capacity),
        gains=thread_rows(n_threads, capacity),
        cumulative=thread_rows(n_threads, n_batches),
        new_min_squares=np.empty((n_threads, n_samples)),
        starts=np.empty((n_threads, n_batches, capacity + 1), np.int64),
        n_entries=thread_rows(n_threads, 1, np.int64),
        **_list_arrays(n_threads, LIST_CAPACITY * n_samples),
    )


class _Seeder:
    """Runs of greedy k-means++ on one source, with the buffers that they share."""

    def __init__(self, source: RowSource, n_runs: int, n_clusters: int, n_trials: int) -> None:
        n_samples, n_features = source.shape
        seen: list[Chunks] = []  # all the passes have the same chunks
        source.sum_chunks(lambda block, chunks: seen.append(chunks), n_trials, _pass_work(source))
        chunks = seen[0]._replace(n_rows=n_samples)
        is_short = source.size <= MAX_VALUES_IN_ONE_CALL * chunks.team.n_threads
        whole = source.in_one_block(0, 0) if is_short else None
        is_shared = whole is not None and not source.is_sparse
        self._plan = plan = plan_runs(source, chunks, n_runs if is_shared else 1)

        pool_sizes = _pool_sizes(n_clusters, n_trials, n_features)
        capacity = int(pool_sizes.max())
        # The supply of random numbers, two for each candidate, is what keeps a call short.
        work_per_candidate = assignment_work(source, 0) / 16 * n_runs / plan.n_threads
        n_candidates = min(WORK_PER_CALL / work_per_candidate, MAX_OVERDRAW * n_trials * n_clusters)
        self.runs = Seedings(
            chosen=np.empty((n_runs, n_clusters, 1 + n_trials), np.int64),
            min_squares=np.ones((n_runs, n_samples)),
            uniforms=np.empty((n_runs, 2 * (capacity + int(n_candidates)))),
            statuses=np.zeros(n_runs, (np.record, SEEDING_STATUS)),
            sample_weight=whole[0].sample_weight if whole else frozen(all_weights(source)),
            batch_starts=batch_starts(n_samples, chunks.chunk_rows),
            pool_sizes=pool_sizes,
        )
        self._workspace = _greedy_workspace(self.runs, plan.team.n_threads)
        self._listing = ListingWorkspace(
            bounds=aligned_empty((plan.n_threads, capacity, BOUNDS_ROW_LENGTH), np.float32),
            thresholds=np.empty((plan.n_threads, BATCH_SIZE), np.float32),
            masks=np.empty((plan.n_threads, capacity, BATCH_SIZE // MASK_WIDTH), np.int64),
        )
        pool = new_pool(source, capacity, plan)
        self._whole_pool = pool._replace(X=_kernel_samples(whole[0].X)) if whole else None
        self._passes = _PassesOverBlocks(source, chunks, pool, self._listing)

    def continue_runs(self, unfinished: Ints, rngs: list[np.random.Generator]) -> None:
        """Choose more centres of these runs. A stream advances only by the numbers that it used."""
        runs, plan, workspace = self.runs, self._plan, self._workspace
        for run in unfinished.tolist():
            rngs[run].random(out=runs.uniforms[run])
        if self._whole_pool is None:
            for run in unfinished.tolist():
                add_centres(self._passes, plan.chunks, runs, run, workspace, 0)
        else:
            _seed_runs(unfinished, runs, plan, self._whole_pool, self._listing, workspace)
        n_unused = (runs.uniforms.shape[1] - runs.statuses["n_uniforms_used"]).tolist()
        for run in unfinished.tolist():
            bit_generator: Any = rngs[run].bit_generator
            bit_generator.advance(-n_unused[run])
        check_inertia(runs.statuses["potential"].max())
        n_entries = runs.statuses["n_entries"].max()
        if n_entries > workspace.offsets.shape[1]:
            longer = _list_arrays(plan.team.n_threads, int(1.25 * n_entries))
            self._workspace = workspace._replace(**longer)


def _greedy_seeds(
    source: RowSource,
    n_clusters: int,
    rngs: list[np.random.Generator],
    n_local_trials: int | None,
    advance: Advance,
) -> list[Seeds]:
    n_local_trials = int(n_local_trials or 2 + np.log(n_clusters))
    seeder = _Seeder(source, len(rngs), int(n_clusters), n_local_trials)
    runs = seeder.runs
    n_chosen, potentials = runs.statuses["n_chosen"], runs.statuses["potential"]
    unfinished = np.arange(len(rngs))
    while len(unfinished):
        check_interrupt()
        n_before = n_chosen.sum()
        seeder.continue_runs(unfinished, rngs)
        advance(int(n_chosen.sum() - n_before))
        unfinished = np.flatnonzero((n_chosen < n_clusters) & (potentials > 0))
    indices = runs.chosen[:, :, 0].copy()
    for run in np.flatnonzero(n_chosen < n_clusters):  # every sample coincides with a centre
        fractions = runs.sample_weight / runs.sample_weight.sum()
        rest = indices[run, n_chosen[run] :]
        rest[:] = rngs[run].choice(len(fractions), len(rest), p=fractions)
    centres = dense(source.take(indices.reshape(-1))).copy().reshape(*indices.shape, -1)
    return [
        Seeds(centres[run], indices[run], runs.chosen[run, 1:count, 1:])
        for run, count in enumerate(n_chosen.tolist())
    ]


def kmeans_plusplus(
    source: RowSource,
    n_clusters: int,
    rng: np.random.Generator,
    n_local_trials: int | None = None,
    advance: Advance = silent,
) -> Seeds:
    """Choose centres by greedy k-means++. They repeat only if too few samples are distinct."""
    source = rows_for_seeding(source, n_clusters, rng)
    return _greedy_seeds(source, n_clusters, [rng], n_local_trials, advance)[0]


def kmeans_plusplus_runs(
    source: RowSource, n_clusters: int, rngs: list[np.random.Generator], advance: Advance = silent
) -> Floats:
    """Return the centres of `kmeans_plusplus` for each stream. Several need the samples at hand."""
    if len(rngs) == 1:
        return kmeans_plusplus(source, n_clusters, rngs[0], advance=advance).centres[None]
    return np.array([run.centres for run in _greedy_seeds(source, n_clusters, rngs, None, advance)])


def random_rows(source: RowSource, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Return samples drawn without replacement, in proportion to their weights, as centres."""
    source = rows_for_seeding(source, n_clusters, rng)
    # The largest keys w / Exp(1) are such a draw (Efraimidis and Spirakis).
    keys = all_weights(source) / rng.exponential(size=source.shape[0])
    return dense(source.take(np.sort(np.argpartition(-keys, n_clusters - 1)[:n_clusters])))
