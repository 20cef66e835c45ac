"""Initial centres by greedy k-means++ (Arthur and Vassilvitskii, 2007), or at random.

D² is a sample's squared distance to its nearest centre so far, and the *potential* is Σ w·D². For
each new centre, a few candidates are drawn with probability ∝ w·D², and the one of the largest
*gain*, which lowers the potential most, is kept.

Taken literally, each centre costs a pass over the data. Here one pass serves several. It takes a
*pool* of candidates that were drawn in advance, and lists the samples whose D² each could lower. A
candidate that was drawn under an older D² is accepted with probability new D² / old D². By
rejection sampling, it is then an exact draw under the new one.

The lists hold lower bounds of the distances, which give upper bounds of the gains. Only candidates
that could be the best have their gain computed exactly.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import ROUNDING_TOLERANCE
from fastml_kernels.cluster.kmeans.centres import (
    Centres,
    all_indices,
    assignment_work,
    centres_for,
    check_inertia,
)
from fastml_kernels.data.rows import Block, RowSource, all_weights
from fastml_kernels.distance.neighbour_lists import NeighbourLists
from fastml_kernels.runtime.arrays import Floats, Ints, dense, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent

# With t centres, a candidate is nearest to about 1/t of the data. So a pool of this many candidates
# for each centre lists about that many entries for each sample. Larger pools take fewer passes,
# and more memory.
POOL_SIZE_PER_CENTRE = 5
MAX_POOL_SIZE = 256
MAX_POOL_VALUES = 2**22
POOL_MULTIPLE = 8  # whole tiles on every CPU
# The last pool draws this multiple of the candidates that are still needed, as some are rejected.
OVERSAMPLING = 1.3
# Gains this close differ only by the order of their sums. Two near samples often gain the same.
GAIN_TIE_TOLERANCE = 1e-14


class Seeds(NamedTuple):
    """The centres that k-means++ chose."""

    centres: Floats
    indices: Ints  # of the samples that are the centres
    candidates: list[Ints]  # for each centre after the first, the samples it was chosen from


class _Draws(NamedTuple):
    indices: Ints
    min_squares: Floats  # the D² of those samples


@kernel
def _upper_bound_gains(
    lists: NeighbourLists, candidates: Ints, min_squares: Floats, sample_weight: Floats, out: Floats
) -> None:
    """Write out[t] = Σ w·max(0, D² − listed lower bound), over the list of `candidates[t]`.

    `min_squares`, which is D², and `sample_weight` are (n_samples,).
    """
    for t in range(len(candidates)):
        entries = slice(lists.starts[candidates[t]], lists.starts[candidates[t] + 1])
        indices, lower_bounds = lists.indices[entries], lists.distances[entries]
        gain = 0.0
        for i in range(len(indices)):
            index = np.uint64(indices[i])
            gain += sample_weight[index] * max(min_squares[index] - lower_bounds[i], 0.0)
        out[t] = gain


@kernel
def _exact_gain(
    indices: Ints, min_squares: Floats, sample_weight: Floats, squares: Floats
) -> float:
    """Return a candidate's gain Σ w·(D² − new D²), where new D² = min(D², squares).

    `squares[i]` comes as the squared distance to sample `indices[i]`, and is set to its new D².
    """
    gain = 0.0
    for i in range(len(indices)):
        index = np.uint64(indices[i])
        squares[i] = min(squares[i], min_squares[index])
        gain += sample_weight[index] * (min_squares[index] - squares[i])
    return gain


def _d2_sampling(source: RowSource, count: int, rng: np.random.Generator) -> _Draws | None:
    """Draw samples with probability ∝ w·D², or return None if the potential is zero.

    It inverts the cumulative distribution: first over the blocks, and then within each.
    """
    work = 40 * source.shape[0]

    def start_and_potential(block: Block) -> tuple[int, float]:
        return block.start, np.einsum("i,i->", block.weights, block.state["min_squares"])

    starts, potentials = map(np.array, zip(*source.map(start_and_potential, work), strict=True))
    cumulative = potentials.cumsum()
    if check_inertia(cumulative[-1]) == 0:
        return None
    targets = rng.random(count) * cumulative[-1]
    last_block = np.flatnonzero(potentials)[-1]  # rounding may carry a target beyond the end
    blocks = np.minimum(np.searchsorted(cumulative, targets, "right"), last_block)
    targets -= np.append(0, cumulative)[blocks]

    def draw_in_block(block: Block) -> tuple[Ints, Ints, Floats]:
        draws = np.flatnonzero(starts[blocks] == block.start)
        min_squares = block.state["min_squares"]
        within = (block.weights * min_squares).cumsum()
        last_sample = np.searchsorted(within, within[-1])
        indices = np.minimum(np.searchsorted(within, targets[draws], "right"), last_sample)
        return draws, block.start + indices, min_squares[indices]

    by_block = source.map(draw_in_block, work)
    draws, indices, min_squares = map(np.concatenate, zip(*by_block, strict=True))
    order = draws.argsort()
    return _Draws(indices[order], min_squares[order])


def _weighted_sampling(source: RowSource, count: int, rng: np.random.Generator) -> Ints:
    """Draw samples with probability ∝ w. It resets every D² to 1."""
    source.map(lambda block: block.state.update(min_squares=np.ones(len(block.weights))), 0)
    draws = _d2_sampling(source, count, rng)
    assert draws is not None
    return draws.indices


class _CandidatePool:
    """Candidates drawn in advance. Each block's state lists the samples that each could improve."""

    def __init__(self, source: RowSource, draws: _Draws, rng: np.random.Generator) -> None:
        size = len(draws.indices)
        self.indices = draws.indices
        self._source = source
        self._X = source.take(draws.indices)
        self._as_centres = centres_for(source, dense(self._X))
        self._min_squares = draws.min_squares
        # A candidate is accepted while its current D² is above this.
        self._rejection_thresholds = rng.random(size) * draws.min_squares
        self._first_unused = 0

        def list_samples(block: Block) -> int:
            block.state.pop("lists", None)  # free the last pool's lists before making new ones
            lists = self._as_centres.samples_within(block.X, block.state["min_squares"])
            block.state["lists"] = lists
            return len(lists.indices)

        self._mean_list_length = sum(source.map(list_samples, assignment_work(source, size))) / size

    def next_candidates(self, count: int) -> Ints | None:
        """Return the pool's next candidates that are not rejected, or None if too few are left."""
        accepted = np.flatnonzero(self._min_squares > self._rejection_thresholds)
        candidates = accepted[accepted >= self._first_unused][:count]
        if len(candidates) < count:
            return None
        self._first_unused = candidates[-1] + 1
        return candidates

    def _gain_bounds(self, candidates: Ints, block: Block) -> Floats:
        bounds = np.empty(len(candidates))
        lists, min_squares = block.state["lists"], block.state["min_squares"]
        _upper_bound_gains(lists, candidates, min_squares, block.weights, bounds)
        return bounds

    def _gain(self, candidate: int, block: Block) -> float:
        """Return a candidate's exact gain, and leave in the block the D² that it would give."""
        lists = block.state["lists"]
        indices = lists.indices[lists.starts[candidate] : lists.starts[candidate + 1]]
        labels = np.full(len(indices), candidate, np.int32)
        squares = self._as_centres.squared_residuals(block.X, indices, labels)
        block.state.setdefault("updates", {})[candidate] = indices, squares
        min_squares = block.state["min_squares"]
        return _exact_gain(frozen(indices, np.int64), min_squares, block.weights, squares)

    def add_best(self, candidates: Ints) -> int:
        """Make the first candidate of the largest gain a centre, and return its sample's index."""
        work = 20 * self._mean_list_length
        bounds = self._source.total(
            functools.partial(self._gain_bounds, candidates), work * len(candidates)
        )
        gain_work = work * (4 + self._source.shape[1] / 4)
        gains = np.full(len(candidates), -1.0)
        for t in np.argsort(-bounds):
            if bounds[t] >= gains.max() * (1 - ROUNDING_TOLERANCE):
                gains[t] = self._source.total(
                    functools.partial(self._gain, candidates[t]), gain_work
                )
        best = candidates[np.argmax(gains >= gains.max() * (1 - GAIN_TIE_TOLERANCE))]

        def update_min_squares(block: Block) -> None:
            indices, squares = block.state.pop("updates")[best]
            block.state["min_squares"][indices] = squares

        self._source.map(update_min_squares, work)
        size = len(self.indices)
        to_best = self._as_centres.squared_residuals(self._X, np.arange(size), np.full(size, best))
        self._min_squares = np.minimum(self._min_squares, to_best)
        return int(self.indices[best])


def _initialise_min_squares(first_centre: Centres, block: Block) -> None:
    indices = all_indices(block)
    labels = np.zeros(len(indices), np.int32)
    block.state["min_squares"] = first_centre.squared_residuals(block.X, indices, labels)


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
    source = source.for_seeding(n_clusters, rng)
    n_local_trials = n_local_trials or 2 + int(np.log(n_clusters))
    chosen = _weighted_sampling(source, 1, rng).tolist()
    first_centre = centres_for(source, dense(source.take(np.array(chosen))))
    source.map(functools.partial(_initialise_min_squares, first_centre), assignment_work(source, 0))
    advance(1)
    all_candidates = []
    while len(chosen) < n_clusters:
        size = _pool_size(len(chosen), n_clusters, n_local_trials, source.shape[1])
        draws = _d2_sampling(source, size, rng)
        if draws is None:  # every sample coincides with a centre
            chosen += _weighted_sampling(source, n_clusters - len(chosen), rng).tolist()
            break
        pool = _CandidatePool(source, draws, rng)
        while len(chosen) < n_clusters:
            candidates = pool.next_candidates(n_local_trials)
            if candidates is None:
                break
            chosen.append(pool.add_best(candidates))
            all_candidates.append(pool.indices[candidates])
            advance(1)
    source.map(lambda block: block.state.clear(), 0)
    indices = np.array(chosen)
    return Seeds(dense(source.take(indices)).copy(), indices, all_candidates)


def random_rows(source: RowSource, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Return samples drawn without replacement, in proportion to their weights, as centres."""
    source = source.for_seeding(n_clusters, rng)
    # The largest keys w / Exp(1) are such a draw (Efraimidis and Spirakis).
    keys = all_weights(source) / rng.exponential(size=source.shape[0])
    return dense(source.take(np.sort(np.argpartition(-keys, n_clusters - 1)[:n_clusters])))


plus_plus = kmeans_plusplus  # TRANSITIONAL
