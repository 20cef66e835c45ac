"""The forward-backward algorithm with scaling factors (Rabiner, 1989).

With the transition matrix A and the emission weights bₜ of step t:

    forward     predictedₜ = αₜ₋₁·A      cₜ = Σⱼ predictedₜ[j]·bₜ[j]      αₜ = predictedₜ ⊙ bₜ / cₜ
    backward    βₜ = A·wₜ₊₁              wₜ = βₜ ⊙ bₜ / cₜ
    posteriors  γₜ = αₜ ⊙ βₜ             ξₜ[i, j] = αₜ₋₁[i]·A[i, j]·wₜ[j]

The scaling factor cₜ makes αₜ sum to 1, and the log-likelihood is Σₜ ln cₜ. γₜ is the posterior of
the state at step t, and ξₜ that of the transition into it. w is `weighted_beta` in the code.

Scaling does not stop one state's α from underflowing beside the others, and that state may later
turn out to be the only possible one. But whatever underflows is far below `MIN_PREDICTED`, so it
cannot matter while every predicted probability is at least that. A segment where this fails is left
to `log_forward_backward.py`. `reference/chain.py` has the plain recursion.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.chain.model import (
    Chain,
    EmissionTable,
    Segments,
    row_of,
    unsigned,
)
from fastml_kernels.linalg.transpose import add_tile
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    TILE_ROWS,
    Vector,
    bits,
    exp2_nonpositive,
    fma,
    lane_max,
    lane_sum,
    lanes,
    load,
    load_column,
    store,
    strip_lanes,
    where,
    zeros,
)

# Dividing by a smaller scaling factor could lift what has underflowed close to `MIN_PREDICTED`.
MIN_SCALE = 1e-60
# The scaling factors are multiplied together, and a logarithm is taken only when their product
# leaves this range. A wider range takes fewer logarithms, but one more factor must still fit.
MIN_SCALE_PRODUCT, MAX_SCALE_PRODUCT = 1e-200, 1e200
# The steps whose ξ are summed at once. Fewer stay in the L1 cache, and more store less often.
STEPS_PER_CHUNK = 64


class ScaledWorkspace(NamedTuple):
    """The tables of the scaled recursion, with a row for each step."""

    alpha: Floats  # cₜ·αₜ; the backward pass divides it by cₜ, except at a segment's last step
    weighted_beta: Floats  # wₜ
    inverse_scales: Floats  # 1/cₜ


@kernel
def forward_backward(
    chain: Chain,
    emissions: EmissionTable,
    segments: Segments,
    workspace: ScaledWorkspace,
    last_posterior: Floats,
    posteriors: Floats,
    transition_sums: Floats,
) -> int:
    """Write the segments' log-likelihoods and posteriors γ, and sum their expected transitions.

    `posteriors` is (n_steps, n_padded_states), or empty to run only the forward pass.
    Σₜ αₜ₋₁[i]·wₜ[j] is added to `transition_sums[i, j]`, which times A[i, j] is Σₜ ξₜ[i, j].
    `last_posterior` is empty, or γ of the last step if the sequence goes on after the segment.

    A segment that cannot be scaled safely gets a log-likelihood of NaN and nothing else. The
    number of such segments is returned.
    """
    # Each forward step writes probabilities to this buffer. Their logarithms are taken at the end.
    predicted = segments.next_log_start
    n_failed = 0
    for s in range(len(segments.bounds) - 1):
        start, end = segments.bounds[s], segments.bounds[s + 1]
        tables = _steps_of(workspace, start, end)
        log_likelihood = forward(chain, emissions, segments, start, end, tables, predicted)
        segments.log_likelihoods[s] = log_likelihood
        if math.isnan(log_likelihood):
            n_failed += 1
            _fill_zeros(tables.alpha)
            _fill_zeros(tables.weighted_beta)
        elif len(posteriors):
            gamma = posteriors[start:end]
            _initial_backward_step(tables, predicted, last_posterior, gamma)
            backward(chain, emissions, start, tables, gamma)
            _fill_zeros(tables.weighted_beta[:1])  # no transition leads to the first step
    _add_transition_sums(workspace, len(posteriors), chain.n_states, transition_sums)
    for j in range(len(predicted)):
        segments.next_log_start[j] = math.log(predicted[j])
    return n_failed


@inline
def _steps_of(workspace: ScaledWorkspace, start: int, end: int) -> ScaledWorkspace:
    return ScaledWorkspace(
        alpha=workspace.alpha[start:end],
        weighted_beta=workspace.weighted_beta[start:end],
        inverse_scales=workspace.inverse_scales[start:end],
    )


@inline
def _fill_zeros(table: Floats) -> None:
    n_lanes = lanes(table)
    for t in range(len(table)):
        for j in range(0, table.shape[1], n_lanes):
            store(table, (t, j), zeros(table, n_lanes))


@inline
def forward(
    chain: Chain,
    emissions: EmissionTable,
    segments: Segments,
    start: int,
    end: int,
    workspace: ScaledWorkspace,
    predicted: Floats,
) -> float:
    """Run the forward pass over the steps start:end, and return Σₜ ln cₜ, or NaN if it is unsafe.

    The shifts that were taken out of the transitions and the emissions are added back.
    """
    alpha, inverse_scales = workspace.alpha, workspace.inverse_scales
    log_emission = emissions.log_emission[row_of(emissions, start)]
    scale, start_shift = _initial_forward_step(segments.log_start, log_emission, alpha[0])
    log_likelihood = start_shift + emissions.shifts[row_of(emissions, start)]
    scale_product = 1.0
    for t in range(1, end - start):
        inverse_scale = 1 / scale
        inverse_scales[unsigned(t - 1)] = inverse_scale
        scale_product *= scale
        if not MIN_SCALE_PRODUCT < scale_product < MAX_SCALE_PRODUCT:
            log_likelihood += math.log(scale_product)
            scale_product = 1.0
        emission = emissions.emission[row_of(emissions, start + t)]
        scale = forward_step(
            chain, alpha[unsigned(t - 1)], inverse_scale, emission, predicted, alpha[unsigned(t)]
        )
        log_likelihood += emissions.shifts[row_of(emissions, start + t)] + chain.transition_shift
        if not scale >= MIN_SCALE:  # NaN fails this too
            return np.nan
    if scale == 0:
        return np.nan
    inverse_scales[end - start - 1] = 1 / scale
    last_shift = emissions.shifts[row_of(emissions, end - 1)]
    segments.next_offset[0] = log_likelihood + math.log(scale_product) - last_shift
    return log_likelihood + math.log(scale_product * scale)


@inline
def backward(
    chain: Chain, emissions: EmissionTable, start: int, workspace: ScaledWorkspace, gamma: Floats
) -> None:
    """Run the backward pass over a segment from its last w, and write its posteriors `gamma`."""
    for t in range(len(gamma) - 2, -1, -1):
        backward_step(
            chain,
            emissions.emission[row_of(emissions, start + t)],
            workspace,
            t,
            gamma[unsigned(t)],
        )


@inline
def _initial_forward_step(
    log_start: Floats, log_emission: Floats, alpha: Floats
) -> tuple[float, float]:
    """Write alpha = exp(log_start + log_emission − shift), and return its sum and the shift."""
    n_lanes = lanes(alpha)
    shift = -np.inf
    for j in range(0, len(alpha), n_lanes):
        shift = max(shift, lane_max(load(log_start, j, n_lanes) + load(log_emission, j, n_lanes)))
    total = zeros(alpha, n_lanes)
    for j in range(0, len(alpha), n_lanes):
        log_alpha = load(log_start, j, n_lanes) + load(log_emission, j, n_lanes) - shift
        values = exp2_nonpositive(log_alpha * LOG2_E)  # exp(log_alpha)
        store(alpha, j, values)
        total += values
    return lane_sum(total), shift


@inline
def forward_step(
    chain: Chain,
    previous: Floats,
    inverse_scale: float,
    emission: Floats,
    predicted: Floats,
    alpha: Floats,
) -> float:
    """Write predictedₜ = αₜ₋₁·A and alpha = predictedₜ ⊙ bₜ, and return cₜ, or NaN if it is unsafe.

    αₜ₋₁ is `previous`·`inverse_scale`. Dividing one step late lets the product with A start before
    the division has finished. The states are taken a strip (two SIMD vectors) at a time, and then
    one vector may remain.
    """
    strip = zeros(alpha, strip_lanes(alpha))
    n_in_strips = len(alpha) // lanes(strip) * lanes(strip)
    scale = 0.0
    for j in range(0, n_in_strips, lanes(strip)):
        scale += _forward_lanes(
            chain, previous, inverse_scale, emission, predicted, alpha, j, strip
        )
    if n_in_strips < len(alpha):
        vector = zeros(alpha, lanes(alpha))
        scale += _forward_lanes(
            chain, previous, inverse_scale, emission, predicted, alpha, n_in_strips, vector
        )
    return scale


@inline
def _forward_lanes(
    chain: Chain,
    previous: Floats,
    inverse_scale: float,
    emission: Floats,
    predicted: Floats,
    alpha: Floats,
    j: int,
    zero: Vector,
) -> float:
    """Do `forward_step` for as many states from j as `zero` has lanes."""
    n_lanes = lanes(zero)
    predicted_j = _vector_times_matrix(previous, chain.transition, chain.n_states, j, zero)
    predicted_j = predicted_j * inverse_scale
    alpha_j = predicted_j * load(emission, j, n_lanes)
    store(alpha, j, alpha_j)
    store(predicted, j, predicted_j)
    is_unsafe = bits(predicted_j < load(chain.min_predicted, j, n_lanes))
    return np.nan if is_unsafe else lane_sum(alpha_j)


@inline
def _initial_backward_step(
    workspace: ScaledWorkspace, predicted: Floats, last_posterior: Floats, gamma: Floats
) -> None:
    """Write γ and w of a segment's last step. In general w = γ / predicted.

    At the end of a sequence β = 1, so γ = α. Otherwise γ is the given `last_posterior`.
    """
    last = len(gamma) - 1
    n_lanes = lanes(gamma)
    for j in range(0, len(predicted), n_lanes):
        if len(last_posterior):
            gamma_j = load(last_posterior, j, n_lanes)
        else:
            gamma_j = load(workspace.alpha, (last, j), n_lanes) * workspace.inverse_scales[last]
        predicted_j = load(predicted, j, n_lanes)
        store(gamma, (last, j), gamma_j)
        store(workspace.weighted_beta, (last, j), where(predicted_j > 0, gamma_j / predicted_j, 0))


@inline
def backward_step(
    chain: Chain, emission: Floats, workspace: ScaledWorkspace, t: int, gamma: Floats
) -> None:
    """With βₜ = A·wₜ₊₁, write wₜ = βₜ ⊙ bₜ / cₜ and gamma = αₜ ⊙ βₜ, and divide alpha[t] by cₜ."""
    strip = zeros(gamma, strip_lanes(gamma))
    n_in_strips = len(gamma) // lanes(strip) * lanes(strip)
    for i in range(0, n_in_strips, lanes(strip)):
        _backward_lanes(chain, emission, workspace, t, gamma, i, strip)
    if n_in_strips < len(gamma):
        vector = zeros(gamma, lanes(gamma))
        _backward_lanes(chain, emission, workspace, t, gamma, n_in_strips, vector)


@inline
def _backward_lanes(
    chain: Chain,
    emission: Floats,
    workspace: ScaledWorkspace,
    t: int,
    gamma: Floats,
    i: int,
    zero: Vector,
) -> None:
    """Do `backward_step` for as many states from i as `zero` has lanes."""
    n_lanes = lanes(zero)
    inverse_scale = workspace.inverse_scales[unsigned(t)]
    next_w = workspace.weighted_beta[unsigned(t + 1)]
    beta = _vector_times_matrix(next_w, chain.transition_transposed, chain.n_states, i, zero)
    store(
        workspace.weighted_beta[unsigned(t)], i, beta * (load(emission, i, n_lanes) * inverse_scale)
    )
    alpha = load(workspace.alpha[unsigned(t)], i, n_lanes) * inverse_scale
    store(workspace.alpha[unsigned(t)], i, alpha)
    store(gamma, i, alpha * beta)


@inline
def _vector_times_matrix(
    vector: Floats, matrix: Floats, n_states: int, j: int, zero: Vector
) -> Vector:
    """Return (vector @ matrix)[j:], for as many columns as `zero` has lanes.

    Four partial sums that do not wait for each other keep the multipliers busy.
    """
    n_lanes = lanes(zero)
    sum_0 = sum_1 = sum_2 = sum_3 = zero
    for group in range((n_states + 3) // 4):
        i = 4 * group
        sum_0 = fma(load(vector, i, 1), load(matrix, (i, j), n_lanes), sum_0)
        sum_1 = fma(load(vector, i + 1, 1), load(matrix, (i + 1, j), n_lanes), sum_1)
        sum_2 = fma(load(vector, i + 2, 1), load(matrix, (i + 2, j), n_lanes), sum_2)
        sum_3 = fma(load(vector, i + 3, 1), load(matrix, (i + 3, j), n_lanes), sum_3)
    return (sum_0 + sum_1) + (sum_2 + sum_3)


@inline
def _add_transition_sums(
    workspace: ScaledWorkspace, n_steps: int, n_states: int, sums: Floats
) -> None:
    """Add Σₜ αₜ[i]·wₜ₊₁[j] to sums[i, j]. It is a matrix product, taken in register tiles."""
    strip, vector = zeros(sums, strip_lanes(sums)), zeros(sums, lanes(sums))
    n_in_strips = sums.shape[1] // lanes(strip) * lanes(strip)
    for first in range(0, n_steps - 1, STEPS_PER_CHUNK):
        end = min(first + STEPS_PER_CHUNK, n_steps - 1)
        for i in range(0, n_states, TILE_ROWS):
            for j in range(0, n_in_strips, lanes(strip)):
                add_tile(sums, i, j, _transition_tile(workspace, first, end, i, j, strip))
            if n_in_strips < n_states:
                j = n_in_strips
                add_tile(sums, i, j, _transition_tile(workspace, first, end, i, j, vector))


@inline
def _transition_tile(
    workspace: ScaledWorkspace, first: int, end: int, i: int, j: int, like: Vector
) -> Vector:
    """Return Σₜ αₜ[i:]·wₜ₊₁[j:]ᵀ over first ≤ t < end, for as many j as `like` has lanes."""
    n_lanes = lanes(like)
    n_padded = workspace.alpha.shape[1]
    # In this one-column view, αₜ[i:] starts at row t·n_padded + i.
    alpha, w = workspace.alpha.reshape(-1, 1), workspace.weighted_beta
    tile = load_column(alpha, first * n_padded + i, 0) * load(w, (first + 1, j), n_lanes)
    for t in range(first + 1, end):
        tile = fma(load_column(alpha, t * n_padded + i, 0), load(w, (t + 1, j), n_lanes), tile)
    return tile
