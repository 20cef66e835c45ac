"""The trellis of the two log-space recursions, Viterbi and the log-space forward algorithm.

Each fills a table with a row for each time step and a column for each state:

    log_predicted[t] = the previous row, carried through the transitions
    scores[t]        = log_predicted[t] + log_emission[t]

The scores are the logarithms of the textbook's δ for Viterbi, and of its α for the forward
algorithm. They would grow with the length of the sequence and lose their digits, so an offset is
split off and kept as a scalar.

An observation that no state can emit makes the offset −∞. The scores pass over it as if it were
missing, so that the other steps still get posteriors and a path.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.chain.model import EmissionTable, Segments, row_of, unsigned, vector_max
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import Vector, bits, lanes, load, maximum, store

# A row of scores is recentred when its maximum is this far from zero. A lower limit keeps more
# digits and recentres more often.
MAX_DRIFT = 256.0


class Trellis(NamedTuple):
    """The tables of a log-space recursion. The first two are (n_steps, n_padded_states)."""

    log_predicted: Floats  # Viterbi may have a single row, which each step overwrites
    scores: Floats
    offsets: Floats  # offsets[t] was subtracted from log_predicted[t]


@inline
def step_index(stack: Floats, t: int) -> int:
    """Return where step t's item is, in a stack with one for each step or a single one for all."""
    return unsigned(t if len(stack) > 1 else 0)


@inline
def scores_via(previous: Floats, log_transition: Floats, i: int, j: int, like: Vector) -> Vector:
    """Return previous[i] + log_transition[i, j:], for as many states as `like` has lanes."""
    return load(previous, i, 1) + load(log_transition, (i, j), lanes(like))


@inline
def max_plus_product(
    previous: Floats, log_transition: Floats, n_states: int, j: int, like: Vector
) -> Vector:
    """Return maxᵢ (previous[i] + log_transition[i, j:]), for as many states as `like` has lanes.

    Four states i are taken at a time, into two running maxima that do not wait for each other.
    """
    max_a = like - np.inf
    max_b = like - np.inf
    for group in range((n_states + 3) // 4):
        i = 4 * group
        via_0 = scores_via(previous, log_transition, i, j, like)
        via_1 = scores_via(previous, log_transition, i + 1, j, like)
        via_2 = scores_via(previous, log_transition, i + 2, j, like)
        via_3 = scores_via(previous, log_transition, i + 3, j, like)
        max_a = maximum(max_a, maximum(via_0, via_1))
        max_b = maximum(max_b, maximum(via_2, via_3))
    return maximum(max_a, max_b)


@inline
def store_scores(trellis: Trellis, t: int, j: int, predicted: Vector, log_emission: Floats) -> None:
    """Write log_predicted[t, j:] = predicted, and scores[t, j:] = predicted + log_emission[j:]."""
    store(trellis.log_predicted[step_index(trellis.log_predicted, t)], j, predicted)
    store(trellis.scores[unsigned(t)], j, predicted + load(log_emission, j, lanes(predicted)))


@inline
def initial_step(log_start: Floats, log_emission: Floats, trellis: Trellis, t: int) -> None:
    """Write scores[t] = log_start + log_emission, for the first step of a segment."""
    n_lanes = lanes(log_start)
    for j in range(0, len(log_start), n_lanes):
        store_scores(trellis, t, j, load(log_start, j, n_lanes), log_emission)


@subroutine
def _recentre(log_predicted: Floats, scores: Floats, n_states: int) -> float:
    """Subtract the maximum from a row of scores, and return it."""
    max_predicted = -np.inf
    max_score = -np.inf
    for j in range(n_states):
        max_predicted = max(max_predicted, log_predicted[j])
        max_score = max(max_score, scores[j])
    for j in range(n_states):
        if max_score > -np.inf:
            scores[j] -= max_score
        elif max_predicted > -np.inf:  # the observation is impossible, so it is ignored
            scores[j] = log_predicted[j] - max_predicted
        else:  # no state can be reached, so all start afresh
            scores[j] = 0.0
    return max_score


@inline
def update_offset(
    trellis: Trellis, emissions: EmissionTable, n_states: int, t: int, offset: float
) -> float:
    """Return the offset of scores[t], given that of the previous step, and recentre if needed."""
    trellis.offsets[unsigned(t)] = offset
    offset += emissions.shifts[row_of(emissions, t)]
    scores = trellis.scores[unsigned(t)]
    largest = vector_max(scores)
    if bits(largest > MAX_DRIFT) or not bits(largest > -MAX_DRIFT):
        offset += _recentre(
            trellis.log_predicted[step_index(trellis.log_predicted, t)], scores, n_states
        )
    return offset


@inline
def write_next_start(trellis: Trellis, last: int, segments: Segments) -> None:
    """Hand the predicted weights of a segment's last step on to the part that follows."""
    log_predicted = trellis.log_predicted[step_index(trellis.log_predicted, last)]
    for j in range(len(log_predicted)):
        segments.next_log_start[j] = log_predicted[j]
    segments.next_offset[0] = trellis.offsets[last]
