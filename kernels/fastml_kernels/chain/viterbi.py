"""The Viterbi algorithm (Viterbi, 1967): the most probable state sequence, by dynamic programming.

δ[t, j] is the log-probability of the best path that ends in state j at step t. It is the logarithm
of the textbook's δ, which other modules therefore write as ln δ:

    δ[0, j] = log_start[j] + log_emission[0, j]
    δ[t, j] = maxᵢ (δ[t − 1, i] + log_transition[i, j]) + log_emission[t, j]

The best path ends in the state with the highest final δ, and is recovered backwards:

    path[t − 1] = argmaxᵢ (δ[t − 1, i] + log_transition[i, path[t]])

The textbook stores that argmax for every state, as back-pointers. Only one of them is used at each
step, so it is cheaper to keep δ and compute that one while backtracking. `reference/chain.py` has
the textbook's version.
"""

import numpy as np

from fastml_kernels.chain.model import EmissionTable, Segments, row_of, unsigned, vector_max
from fastml_kernels.chain.trellis import (
    Trellis,
    initial_step,
    max_plus_product,
    step_index,
    store_scores,
    update_offset,
    write_next_start,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    bits,
    lane_max,
    lanes,
    load,
    lowest_bit,
    maximum,
    strip_lanes,
    zeros,
)

# The `last_state` of a path that may end in any state.
ANY_STATE = -1
# Each step of backtracking waits for the one before, so this many segments are interleaved. More
# hide more of that latency, but idle longer where the lengths differ.
INTERLEAVED_SEGMENTS = 4


@kernel
def viterbi(
    n_states: int,
    log_transitions: Floats,
    log_transitions_transposed: Floats,
    emissions: EmissionTable,
    segments: Segments,
    trellis: Trellis,
    last_state: int,
    path: Ints,
) -> None:
    """Write each segment's most probable states to `path`, and their log-probability to `segments`.

        δ[t, j] = maxᵢ (δ[t − 1, i] + log_transition[i, j]) + log_emission[t, j]

    `log_transitions` is a stack of padded matrices: one for all the steps, or one for each. δ is
    written to `trellis.scores`, less an offset that keeps it near zero. `path` is (n_steps,), or
    empty if only δ is wanted. It ends in `last_state`, unless that is `ANY_STATE`. Ties go to the
    lowest state.
    """
    delta = trellis.scores
    for s in range(len(segments.bounds) - 1):
        first, last = segments.bounds[s], segments.bounds[s + 1] - 1
        initial_step(
            segments.log_start, emissions.log_emission[row_of(emissions, first)], trellis, first
        )
        offset = update_offset(trellis, emissions, n_states, first, 0.0)
        for t in range(first + 1, last + 1):
            log_transition = log_transitions[step_index(log_transitions, t)]
            max_plus_step(
                n_states, log_transition, emissions.log_emission[row_of(emissions, t)], trellis, t
            )
            offset = update_offset(trellis, emissions, n_states, t, offset)
        segments.log_likelihoods[s] = offset + lane_max(vector_max(delta[last]))
    write_next_start(trellis, len(delta) - 1, segments)
    if len(path):
        backtrack(delta, log_transitions_transposed, segments.bounds, last_state, path)


@inline
def max_plus_step(
    n_states: int, log_transition: Floats, log_emission: Floats, trellis: Trellis, t: int
) -> None:
    """Write δ[t, j] = maxᵢ (δ[t − 1, i] + log_transition[i, j]) + log_emission[j] for every j.

    The states j are taken a strip (two SIMD vectors) at a time, and then one vector may remain.
    """
    previous = trellis.scores[unsigned(t - 1)]
    strip = zeros(previous, strip_lanes(previous))
    n_in_strips = len(previous) // lanes(strip) * lanes(strip)
    for j in range(0, n_in_strips, lanes(strip)):
        best = max_plus_product(previous, log_transition, n_states, j, strip)
        store_scores(trellis, t, j, best, log_emission)
    if n_in_strips < len(previous):
        vector = zeros(previous, lanes(previous))
        best_of_rest = max_plus_product(previous, log_transition, n_states, n_in_strips, vector)
        store_scores(trellis, t, n_in_strips, best_of_rest, log_emission)


@inline
def backtrack(
    delta: Floats, log_transitions_transposed: Floats, bounds: Ints, last_state: int, path: Ints
) -> None:
    """Write path[t − 1] = argmaxᵢ (δ[t − 1, i] + log_transition[i, path[t]]) for each segment."""
    n_segments = len(bounds) - 1
    for batch_start in range(0, n_segments, INTERLEAVED_SEGMENTS):
        batch_end = min(batch_start + INTERLEAVED_SEGMENTS, n_segments)
        max_transitions = 0
        for s in range(batch_start, batch_end):
            last = bounds[s + 1] - 1
            if last_state == ANY_STATE:
                path[last] = _argmax_of_sum(delta[last], delta[last])  # 2·δ has the argmax of δ
            else:
                path[last] = last_state
            max_transitions = max(max_transitions, last - bounds[s])
        for steps_back in range(max_transitions):
            for s in range(batch_start, batch_end):
                t = bounds[unsigned(s + 1)] - 1 - steps_back
                if t > bounds[unsigned(s)]:
                    matrix = step_index(log_transitions_transposed, t)
                    into_state = log_transitions_transposed[matrix, unsigned(path[unsigned(t)])]
                    path[unsigned(t - 1)] = _argmax_of_sum(delta[unsigned(t - 1)], into_state)


@inline
def _argmax_of_sum(a: Floats, b: Floats) -> int:
    """Return the lowest index at which a + b is greatest, for two padded rows.

    It takes two SIMD vectors at a time. If only one is left, that one serves as both.
    """
    n_lanes = lanes(a)
    best_index = 0
    best_sum = -np.inf
    j = 0
    while j < len(a):
        k = min(j + n_lanes, len(a) - n_lanes)
        low = load(a, j, n_lanes) + load(b, j, n_lanes)
        high = load(a, k, n_lanes) + load(b, k, n_lanes)
        largest = lane_max(maximum(low, high))
        lanes_at_max = bits(low == largest) | (bits(high == largest) << n_lanes)
        best_index = _later_index_if(largest > best_sum, j + lowest_bit(lanes_at_max), best_index)
        best_sum = max(best_sum, largest)
        j = k + n_lanes
    return best_index


@inline
def _later_index_if(condition: bool, later: int, earlier: int) -> int:
    """Return `later if condition else earlier` without a branch, which would be unpredictable.

    It needs 0 ≤ earlier ≤ later.
    """
    return max(earlier, later * condition)
