"""Sequential Monte Carlo (importance sampling with resampling), with mini-buckets as the proposal.

Particles draw the variables in the reverse of the elimination order, each from its bucket's tables.
The tables of a partitioned bucket do not sum to 1 over its variable, and their sum multiplies the
particle's importance weight. So the weighted particles follow the model itself, and give its modes
the right probabilities even where no Markov chain could move between them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.minibuckets import log_divide, log_sum_exp
from fastml_kernels.graphical.parities import Parity
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import check_interrupt

# Particles are resampled when their effective sample size falls below this fraction of them. Doing
# so more often keeps the weights even, but loses more of the early variables' diversity.
RESAMPLING_THRESHOLD = 0.5


class Particles(NamedTuple):
    """Assignments of equal weight. Those with a common ancestor are adjacent."""

    states: Ints  # (n_variables, n_particles)
    effective_sample_size: float  # of their first ancestors


def systematic_resample(weights: Floats, n: int, rng: np.random.Generator) -> Ints:
    """Return n sorted indices. Each occurs in proportion to its weight, to within one."""
    cumulative = weights.cumsum()
    points = (np.arange(n) + rng.random()) / n * cumulative[-1]
    last_possible = np.flatnonzero(weights)[-1]  # rounding may put a point past the end
    return np.minimum(cumulative.searchsorted(points, "right"), last_possible)


def _effective_sample_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _proposal_logits(bucket: Sequence[Factor], states: Ints) -> Floats:
    """Return the log-product of a bucket's tables, as (its variable's states, n_particles)."""
    cardinality = len(bucket[0].log_values)
    n_particles = states.shape[1]
    logits = np.zeros((cardinality, n_particles))
    for scope, table in bucket:
        configurations = np.zeros(n_particles, np.int32)
        for v, n_states in zip(scope[1:], table.shape[1:], strict=True):
            configurations *= n_states
            configurations += states[v]
        logits += table.reshape(cardinality, -1).take(configurations, axis=1)
    return logits


def _last_uses(buckets: Sequence[Sequence[Factor]], determined: Mapping[int, Parity]) -> Ints:
    """Return, for each variable, the last variable whose draw depends on it, or else itself."""
    last_use = np.arange(len(buckets))
    for v, bucket in enumerate(buckets):
        for factor in bucket:
            last_use[list(factor.scope)] = v
        if v in determined:
            last_use[list(determined[v].variables)] = v
    return last_use


def _trace_ancestry(states: Ints, last_use: Ints, resamplings: Mapping[int, Ints]) -> Ints:
    """Apply to each variable the resamplings that it missed. Return the particles' first ancestors.

    `resamplings[v]` was made just before v was drawn. A variable has followed those up to its own
    draw, and those before its last use.
    """
    n_variables, n_particles = states.shape
    first_missed = np.maximum(last_use, np.arange(n_variables) + 1)
    ancestors = np.arange(n_particles)
    next_resampling = n_variables
    for v in sorted(resamplings, reverse=True):
        stale = np.flatnonzero((v < first_missed) & (first_missed <= next_resampling))
        states[stale] = states[stale].take(ancestors, axis=1)
        ancestors = resamplings[v][ancestors]
        next_resampling = v
    stale = np.flatnonzero(first_missed <= next_resampling)
    states[stale] = states[stale].take(ancestors, axis=1)
    return ancestors


def sequential_monte_carlo(
    buckets: Sequence[Sequence[Factor]],
    determined: Mapping[int, Parity],
    n_particles: int,
    rng: np.random.Generator,
) -> Particles | None:
    """Return particles of equal weight, or None if every weight became zero.

    Variable v is drawn from `buckets[v]`, whose tables have v's axis first and otherwise only
    earlier variables. One that is `determined` by a parity constraint takes the state that it must.
    """
    n_variables = len(buckets)
    last_use = _last_uses(buckets, determined)
    max_cardinality = max(len(bucket[0].log_values) for bucket in buckets)
    states = np.empty((n_variables, n_particles), np.min_scalar_type(-max_cardinality))
    log_weights = np.zeros(n_particles)
    resamplings = {}
    for v, bucket in enumerate(buckets):
        check_interrupt()
        logits = _proposal_logits(bucket, states)
        if v in determined:
            earlier, constant = determined[v]
            required_state = np.bitwise_xor.reduce(states[list(earlier)], axis=0) ^ constant
            logits[1 - required_state, np.arange(n_particles)] = -np.inf
        log_normalisers = log_sum_exp(logits)
        log_weights += log_normalisers
        if log_weights.max() == -np.inf:
            return None
        log_weights -= log_weights.max()
        probabilities = np.exp(log_divide(logits, log_normalisers))
        weights = np.exp(log_weights)
        is_last = v == n_variables - 1
        if is_last or _effective_sample_size(weights) < RESAMPLING_THRESHOLD * n_particles:
            resamplings[v] = survivors = systematic_resample(weights, n_particles, rng)
            # Variables that no later bucket reads wait until the end, to keep the cost linear.
            needed = np.flatnonzero(last_use[:v] > v)
            states[needed] = states[needed].take(survivors, axis=1)
            probabilities = probabilities.take(survivors, axis=1)
            log_weights = np.zeros(n_particles)
        cumulative = probabilities.cumsum(axis=0)
        states[v] = (cumulative[:-1] <= rng.random(n_particles) * cumulative[-1]).sum(axis=0)
    ancestors = _trace_ancestry(states, last_use, resamplings)
    return Particles(states, _effective_sample_size(np.bincount(ancestors).astype(float)))
