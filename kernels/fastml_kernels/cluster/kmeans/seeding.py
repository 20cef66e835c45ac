"""Initial centres by greedy k-means++ (Arthur and Vassilvitskii, 2007), or at random.

D² is a sample's squared distance to its nearest centre so far, and the *potential* is Σ w·D². For
each new centre, a few candidates are drawn with probability ∝ w·D², and the one of the largest
*gain*, which lowers the potential most, is kept.

Taken literally, each centre costs a pass over the data. Here one pass serves several. It takes a
*pool* of candidates that were drawn in advance, and lists the samples whose D² each could lower. A
candidate that was drawn under an older D² is accepted with probability new D² / old D². By
rejection sampling, it is then an exact draw under the new one.

The lists hold lower bounds of the distances, which give upper bounds of the gains. Only candidates
that could be the best have their gain computed exactly. `potential.py` has the passes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import ROUNDING_TOLERANCE, new_panels
from fastml_kernels.cluster.kmeans.centres import (
    SparseCentres,
    all_indices,
    assignment_work,
    centres_for,
    check_inertia,
)
from fastml_kernels.cluster.kmeans.potential import (
    BATCH_SIZE,
    BOUNDS_ROW_LENGTH,
    MASK_WIDTH,
    CandidateLists,
    DensePool,
    ListingWorkspace,
    Potential,
    SparsePool,
    batch_starts,
    bound_gains,
    d2_sampling,
    exact_gain,
    list_samples,
    lower_min_squares,
)
from fastml_kernels.cluster.kmeans.sampling import rows_for_seeding
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import Block, RowSource, all_weights
from fastml_kernels.distance.float32_filter import Float32Filter
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, dense, frozen, sparse_rows
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.progress import Advance, silent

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
# With more values than this, a pool's steps could take too long for Ctrl-C, and Python is cheap.
MAX_VALUES_IN_ONE_CALL = 2**22
# Gains this close differ only by the order of their sums. Two near samples often gain the same.
GAIN_TIE_TOLERANCE = 1e-14


class Seeds(NamedTuple):
    """The centres that k-means++ chose."""

    centres: Floats
    indices: Ints  # of the samples that are the centres
    candidates: list[Ints]  # for each centre after the first, the samples it was chosen from


class _Choice(NamedTuple):
    """A pool's candidates, the buffers for one centre's trials, and the centres chosen."""

    indices: Ints  # of the samples that are the candidates
    rejection_thresholds: Floats  # a candidate is accepted while its current D² is above this
    trials: Ints  # (n_local_trials,), like the next two: the accepted candidates
    bounds: Floats  # upper bounds of their gains; −∞ once the gain is known
    gains: Floats
    chosen: Ints  # (max_centres, 1 + n_local_trials): the samples of the winner and the trials


@inline
def _argmax(values: Floats) -> int:
    best = 0
    for i in range(len(values)):
        if values[i] > values[best]:
            best = i
    return best


@inline
def _best_trial(evaluator: Any, choice: _Choice) -> int:
    """Return the first trial of the largest gain. Its gain is the last that is computed."""
    trials, bounds, gains = choice.trials, choice.bounds, choice.gains
    max_gain = -1.0
    t = last = _argmax(bounds)
    while bounds[t] >= max_gain * (1 - ROUNDING_TOLERANCE):
        gains[t] = evaluator.gain_of(trials[t])
        max_gain = max(max_gain, gains[t])
        bounds[t] = -np.inf
        last, t = t, _argmax(bounds)
    best = 0
    while gains[best] < max_gain * (1 - GAIN_TIE_TOLERANCE):
        best += 1
    if best != last:
        evaluator.gain_of(trials[best])
    return trials[best]


@inline
def _choose_centres(
    evaluator: Any, chunks: Chunks, potential: Potential, lists: CandidateLists, choice: _Choice
) -> int:
    """Fill `choice.chosen` until too few candidates are left, and return the number of centres.

    `evaluator.gain_of(candidate)` gives an exact gain. This runs compiled, or as plain Python.
    """
    n_trials = len(choice.trials)
    candidate = 0
    for n_chosen in range(len(choice.chosen)):
        n_accepted = 0
        while n_accepted < n_trials:
            if candidate == len(choice.indices):
                return n_chosen
            index = choice.indices[candidate]
            if potential.min_squares[index] > choice.rejection_thresholds[candidate]:
                choice.trials[n_accepted] = candidate
                choice.chosen[n_chosen, 1 + n_accepted] = index
                n_accepted += 1
            candidate += 1
        for t in range(n_trials):
            chunks.total[t] = 0
        bound_gains(chunks, potential, lists, choice.trials)
        for t in range(n_trials):
            choice.bounds[t], choice.gains[t] = chunks.total[t], -1.0
        best = _best_trial(evaluator, choice)
        lower_min_squares(chunks, potential, lists, best)
        choice.chosen[n_chosen, 0] = choice.indices[best]
    return len(choice.chosen)


@strategy
class _GainsInOneBlock(NamedTuple):
    """The arguments of `exact_gain`, for samples that are all in one block."""

    chunks: Chunks
    pool: Any
    potential: Potential
    lists: CandidateLists

    def gain_of(self, candidate: int) -> float:
        self.chunks.total[0] = 0
        exact_gain(self.chunks, 0, self.pool, self.potential, self.lists, candidate)
        return self.chunks.total[0]


@kernel
def _choose_centres_in_one_call(gains: _GainsInOneBlock, choice: _Choice) -> int:
    """Make greedy k-means++ steps from one pool: write `choice.chosen`, and lower D² to match."""
    return _choose_centres(gains, gains.chunks, gains.potential, gains.lists, choice)


class _SeedingState:
    """The samples' D², and the arrays that every pool uses in turn."""

    def __init__(self, source: RowSource, n_local_trials: int) -> None:
        self.source = source
        n_samples = source.shape[0]
        self._pass_size = n_local_trials, assignment_work(source, 0) / 2  # its sums, and its work
        self._sparse_blocks: dict[tuple[int, int], Any] = {}
        seen: list[Chunks] = []
        self.sum_blocks(lambda block, chunks: seen.append(chunks))
        # For the passes that do not read X. All passes have the same chunks.
        self.chunks = seen[0]._replace(n_rows=n_samples)
        # The samples of a short job, whose steps are made in one call for each pool.
        is_short = source.size <= MAX_VALUES_IN_ONE_CALL
        whole = source.in_one_block(*self._pass_size) if is_short else None
        self.whole_X = self.samples_of(whole[0]) if whole else None
        self.potential = Potential(
            sample_weight=all_weights(source),
            min_squares=np.empty(n_samples),
            new_min_squares=np.empty(n_samples),
            chunk_rows=self.chunks.chunk_rows,
        )
        self.batch_starts = batch_starts(n_samples, self.chunks.chunk_rows)
        self.reserve_lists(LIST_CAPACITY * n_samples)

    def sum_blocks(self, function: Any) -> Floats:
        """Make a pass over X, and return its sums: one for each local trial."""
        return self.source.sum_chunks(function, *self._pass_size)

    def samples_of(self, block: Block) -> Any:
        """Return a block's samples as the kernels take them."""
        if not self.source.is_sparse:
            return block.X
        key = block.start, len(block.sample_weight)
        if key not in self._sparse_blocks:
            self._sparse_blocks[key] = sparse_rows(block.X)
        return self._sparse_blocks[key]

    def reserve_lists(self, capacity: int) -> None:
        require_memory(6 * capacity, f"A list of {capacity:,} distances for k-means++")
        self.offsets = np.empty(capacity, np.uint16)
        self.lower_bounds = np.empty(capacity, np.float32)

    def draw(self, count: int, rng: np.random.Generator) -> Ints | None:
        """Draw samples with probability ∝ w·D², or return None if the potential is zero."""
        indices = np.empty(count, np.int64)
        cumulative = np.empty(len(self.batch_starts) - 1)
        total = d2_sampling(
            self.chunks, self.potential, self.batch_starts, rng.random(count), cumulative, indices
        )
        return indices if check_inertia(total) > 0 else None

    def draw_by_weight(self, count: int, rng: np.random.Generator) -> list[int]:
        """Draw samples with probability ∝ w. It resets every D² to 1."""
        self.potential.min_squares[:] = 1
        indices = self.draw(count, rng)
        assert indices is not None
        return indices.tolist()

    def set_first_centre(self, index: int) -> None:
        """Set each D² to the squared distance from this sample."""
        centre = centres_for(self.source, dense(self.source.take(np.array([index]))))

        def measure_block(block: Block) -> None:
            labels = np.zeros(len(block.sample_weight), np.int32)
            squares = centre.squared_residuals(block.X, all_indices(block), labels)
            self.potential.min_squares[block.span] = squares

        self.source.map(measure_block, assignment_work(self.source, 0))


class _CandidatePool:
    """Candidates drawn in advance, with the lists of the samples that each could improve."""

    def __init__(self, state: _SeedingState, indices: Ints, rng: np.random.Generator) -> None:
        self._indices = indices
        self._state = state
        self._X = state.source.take(indices)
        self._as_centres = centres_for(state.source, dense(self._X))
        self._min_squares = state.potential.min_squares[indices]
        self._rejection_thresholds = rng.random(len(indices)) * self._min_squares
        self._pool = self._packed()
        self._lists = self._list_samples()

    def _packed(self) -> Any:
        """Return the candidates as the kernels take them. Each block fills in its own X."""
        size, n_features = self._as_centres.array.shape
        n_threads = self._state.chunks.team.n_threads
        if isinstance(self._as_centres, SparseCentres):
            references = self._as_centres.references
            return SparsePool(
                X=sparse_rows(self._X),
                candidates=references.Y,
                transposed=references.Y_transposed,
                norms=references.norms,
                scale=1 / math.sqrt(max(self._min_squares.max(), 1e-300)),
                indices=np.empty((n_threads, 8), np.int64),
                squares=np.empty((n_threads, 1, size)),
            )
        float32_filter = Float32Filter(self._as_centres.array, self._state.source.dtype)
        return DensePool(
            X=self._X,
            candidates=self._as_centres.array,
            references=float32_filter.references,
            origin=float32_filter.origin,
            scale=float32_filter.scale,
            shrink=1 - float32_filter.relative_error,
            batch_offsets=frozen(np.arange(BATCH_SIZE)),
            panels=new_panels(n_threads, n_features, np.float32),
        )

    def _run(self, function: Any, *arguments: Any) -> Floats:
        """Run a kernel that reads the samples on every block, and return its sums."""
        state = self._state

        def run_block(block: Block, chunks: Chunks) -> None:
            pool = self._pool._replace(X=state.samples_of(block))
            chunks = chunks._replace(team=state.chunks.team)  # for which the workspaces were made
            function(chunks, block.start, pool, state.potential, *arguments)

        return state.sum_blocks(run_block)

    def _list_samples(self) -> CandidateLists:
        state, size = self._state, len(self._indices)
        n_threads = state.chunks.team.n_threads
        workspace = ListingWorkspace(
            bounds=aligned_empty((n_threads, size, BOUNDS_ROW_LENGTH), np.float32),
            thresholds=np.empty((n_threads, BATCH_SIZE), np.float32),
            masks=np.empty((n_threads, size, BATCH_SIZE // MASK_WIDTH), np.int64),
        )
        while True:
            lists = CandidateLists(
                starts=np.empty((len(state.batch_starts) - 1, size + 1), np.int64),
                offsets=state.offsets,
                lower_bounds=state.lower_bounds,
                n_entries=np.zeros(1, np.int64),
                squared_scale=self._pool.scale**2,
            )
            self._run(list_samples, lists, workspace)
            if lists.n_entries[0] <= len(lists.offsets):
                return lists
            state.reserve_lists(int(1.25 * lists.n_entries[0]))

    def gain_of(self, candidate: int) -> float:
        """Return a candidate's exact gain, from a pass over the blocks."""
        return float(self._run(exact_gain, self._lists, candidate)[0])

    def choose(self, max_centres: int) -> Ints:
        """Choose centres while candidates last, and return the samples of each one's trials.

        The result is (n_centres, 1 + n_local_trials): the winner, and then all the trials.
        """
        state, n_trials = self._state, len(self._state.chunks.total)
        max_centres = min(max_centres, len(self._indices) // n_trials)
        choice = _Choice(
            indices=self._indices,
            rejection_thresholds=self._rejection_thresholds,
            trials=np.empty(n_trials, np.int64),
            bounds=np.empty(n_trials),
            gains=np.empty(n_trials),
            chosen=np.empty((max_centres, 1 + n_trials), np.int64),
        )
        if state.whole_X is None:
            count = _choose_centres(self, state.chunks, state.potential, self._lists, choice)
        else:
            pool = self._pool._replace(X=state.whole_X)
            gains = _GainsInOneBlock(state.chunks, pool, state.potential, self._lists)
            count = _choose_centres_in_one_call(gains, choice)
        return choice.chosen[:count]


def _pool_size(n_chosen: int, n_clusters: int, n_local_trials: int, n_features: int) -> int:
    n_needed = OVERSAMPLING * n_local_trials * (n_clusters - n_chosen)
    size = min(
        POOL_SIZE_PER_CENTRE * n_chosen, n_needed, MAX_POOL_SIZE, MAX_POOL_VALUES / n_features
    )
    return max(n_local_trials, int(size) // POOL_MULTIPLE * POOL_MULTIPLE)


def kmeans_plusplus(
    source: RowSource,
    n_clusters: int,
    rng: np.random.Generator,
    n_local_trials: int | None = None,
    advance: Advance = silent,
) -> Seeds:
    """Choose centres by greedy k-means++. They repeat only if too few samples are distinct."""
    source = rows_for_seeding(source, n_clusters, rng)
    n_local_trials = int(n_local_trials or 2 + np.log(n_clusters))
    state = _SeedingState(source, n_local_trials)
    chosen = state.draw_by_weight(1, rng)
    state.set_first_centre(chosen[0])
    advance(1)
    all_candidates = []
    while len(chosen) < n_clusters:
        size = _pool_size(len(chosen), n_clusters, n_local_trials, source.shape[1])
        drawn = state.draw(size, rng)
        if drawn is None:  # every sample coincides with a centre
            chosen += state.draw_by_weight(n_clusters - len(chosen), rng)
            break
        steps = _CandidatePool(state, drawn, rng).choose(n_clusters - len(chosen))
        chosen += steps[:, 0].tolist()
        all_candidates += list(steps[:, 1:])
        advance(len(steps))
    indices = np.array(chosen)
    return Seeds(dense(source.take(indices)).copy(), indices, all_candidates)


def random_rows(source: RowSource, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Return samples drawn without replacement, in proportion to their weights, as centres."""
    source = rows_for_seeding(source, n_clusters, rng)
    # The largest keys w / Exp(1) are such a draw (Efraimidis and Spirakis).
    keys = all_weights(source) / rng.exponential(size=source.shape[0])
    return dense(source.take(np.sort(np.argpartition(-keys, n_clusters - 1)[:n_clusters])))
