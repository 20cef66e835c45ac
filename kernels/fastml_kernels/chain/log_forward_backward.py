"""The forward-backward algorithm in log space, where nothing underflows.

It needs an exponential for every pair of states, so it serves only where the scaled version in
`forward_backward.py` cannot: where scaling is unsafe, and where the transitions vary by step.

    forward     ln predictedₜ[j] = ln Σᵢ exp(ln αₜ₋₁[i] + log_transition[i, j])
                ln αₜ[j] = ln predictedₜ[j] + log_emission[t, j]
    backward    ξₜ[i, j] = αₜ₋₁[i]·transition[i, j] / predictedₜ[j] · γₜ[j]
                γₜ₋₁[i] = Σⱼ ξₜ[i, j]

The backward pass recurses on the posteriors γ themselves, so it needs neither β nor the emissions.
`log_transitions` is a stack of padded matrices: one for all the steps, or one for each.
"""

import math

from fastml_kernels.chain.model import EmissionTable, Segments, row_of, unsigned, vector_max
from fastml_kernels.chain.trellis import (
    Trellis,
    initial_step,
    max_plus_product,
    scores_via,
    step_index,
    store_scores,
    update_offset,
    write_next_start,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    Vector,
    exp2_nonpositive,
    lane_max,
    lane_sum,
    lanes,
    load,
    log,
    store,
    strip_lanes,
    zeros,
)


@kernel
def log_forward(
    n_states: int,
    log_transitions: Floats,
    emissions: EmissionTable,
    segments: Segments,
    selected: Ints,
    trellis: Trellis,
) -> None:
    """Run the forward algorithm on the `selected` segments, and write their log-likelihoods.

        ln α[t, j] = ln Σᵢ exp(ln α[t − 1, i] + log_transition[i, j]) + log_emission[t, j]

    ln α is written to `trellis.scores`, less an offset that keeps it near zero.
    """
    log_alpha = trellis.scores
    for s in selected:
        first, last = segments.bounds[s], segments.bounds[s + 1] - 1
        initial_step(
            segments.log_start, emissions.log_emission[row_of(emissions, first)], trellis, first
        )
        offset = update_offset(trellis, emissions, n_states, first, 0.0)
        for t in range(first + 1, last + 1):
            log_transition = log_transitions[step_index(log_transitions, t)]
            log_forward_step(
                n_states, log_transition, emissions.log_emission[row_of(emissions, t)], trellis, t
            )
            offset = update_offset(trellis, emissions, n_states, t, offset)
        largest = lane_max(vector_max(log_alpha[last]))
        total = 0.0
        for j in range(n_states):
            total += math.exp(log_alpha[last, j] - largest)
        segments.log_likelihoods[s] = offset + largest + math.log(total)
        write_next_start(trellis, last, segments)


@kernel
def log_backward(
    n_states: int,
    log_transitions: Floats,
    segments: Segments,
    selected: Ints,
    trellis: Trellis,
    last_posterior: Floats,
    posteriors: Floats,
    pair_posteriors: Floats,
) -> None:
    """After `log_forward`, write γ of the `selected` segments, and add their ξ.

    `posteriors` is (n_steps, n_padded_states). `pair_posteriors` has one matrix for each step, or a
    single one that receives the sum. `last_posterior` is empty, or γ of the last step if the
    sequence goes on after the segment.
    """
    log_alpha = trellis.scores
    for s in selected:
        first, last = segments.bounds[s], segments.bounds[s + 1] - 1
        largest = lane_max(vector_max(log_alpha[last]))
        for j in range(posteriors.shape[1]):
            if len(last_posterior):
                posteriors[last, j] = last_posterior[j]
            else:
                posteriors[last, j] = math.exp(log_alpha[last, j] - largest)
        _normalise(posteriors[last], n_states)
        for t in range(last, first, -1):
            xi = pair_posteriors[step_index(pair_posteriors, t)]
            log_backward_step(
                n_states,
                log_transitions[step_index(log_transitions, t)],
                trellis,
                t,
                posteriors,
                xi,
            )
            _normalise(posteriors[t - 1], n_states)  # so that rounding does not build up


@inline
def log_forward_step(
    n_states: int, log_transition: Floats, log_emission: Floats, trellis: Trellis, t: int
) -> None:
    """Write ln predictedₜ and ln αₜ, from ln αₜ₋₁.

    The states are taken a strip (two SIMD vectors) at a time, and then one vector may remain.
    """
    previous = trellis.scores[unsigned(t - 1)]
    strip = zeros(previous, strip_lanes(previous))
    n_in_strips = len(previous) // lanes(strip) * lanes(strip)
    for j in range(0, n_in_strips, lanes(strip)):
        log_predicted = _log_sum_exp_product(previous, log_transition, n_states, j, strip)
        store_scores(trellis, t, j, log_predicted, log_emission)
    if n_in_strips < len(previous):
        vector = zeros(previous, lanes(previous))
        rest = _log_sum_exp_product(previous, log_transition, n_states, n_in_strips, vector)
        store_scores(trellis, t, n_in_strips, rest, log_emission)


@inline
def _log_sum_exp_product(
    previous: Floats, log_transition: Floats, n_states: int, j: int, zero: Vector
) -> Vector:
    """Return ln Σᵢ exp(previous[i] + log_transition[i, j:]), for as many states as `zero` has."""
    largest = max_plus_product(previous, log_transition, n_states, j, zero)
    total = zero
    for i in range(n_states):
        total += exp2_nonpositive(
            (scores_via(previous, log_transition, i, j, zero) - largest) * LOG2_E
        )
    return largest + log(total)


@inline
def log_backward_step(
    n_states: int, log_transition: Floats, trellis: Trellis, t: int, gamma: Floats, xi_sums: Floats
) -> None:
    """Add ξₜ to `xi_sums`, and write γₜ₋₁[i] = Σⱼ ξₜ[i, j]."""
    n_lanes = lanes(gamma)
    n_padded = gamma.shape[1]
    previous = trellis.scores[unsigned(t - 1)]
    for i in range(n_states):
        total = zeros(gamma, n_lanes)
        for j in range(0, n_padded, n_lanes):
            # The probability of state i at t − 1, given state j at t and the observations before t.
            log_joint = scores_via(previous, log_transition, i, j, total)
            log_conditional = log_joint - load(trellis.log_predicted, (t, j), n_lanes)
            xi = exp2_nonpositive(log_conditional * LOG2_E) * load(gamma, (t, j), n_lanes)
            store(xi_sums, (i, j), load(xi_sums, (i, j), n_lanes) + xi)
            total += xi
        gamma[t - 1, i] = lane_sum(total)
    for i in range(n_states, n_padded):
        gamma[t - 1, i] = 0.0


@inline
def _normalise(probabilities: Floats, n_states: int) -> None:
    total = 0.0
    for j in range(n_states):
        total += probabilities[j]
    for j in range(len(probabilities)):
        probabilities[j] /= total
