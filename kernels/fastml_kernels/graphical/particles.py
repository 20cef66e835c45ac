"""Sequential Monte Carlo through the tables of mini-bucket elimination.

Particles draw the variables in the reverse of the order of elimination. A split bucket's tables do
not sum to 1 over its variable: their sum multiplies the particle's weight. So the weighted
particles follow the model itself, and their modes have the right masses though no chain could cross
between them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.minibuckets import log_ratio, log_sum
from fastml_kernels.graphical.parities import Parity
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import check_interrupt

# Particles are resampled when their effective number falls below this fraction of them.
RESAMPLE_BELOW = 0.5


class Particles(NamedTuple):
    """Assignments of equal weight. Those with a common ancestor are adjacent."""

    states: Ints  # (n_variables, n_particles)
    n_effective: float  # the effective number of their first ancestors


def systematic_sample(weights: Floats, n: int, random: np.random.Generator) -> Ints:
    """Return n sorted indices, each as often as its weight asks, to within one."""
    bounds = weights.cumsum()
    points = (np.arange(n) + random.random()) / n * bounds[-1]
    return np.minimum(bounds.searchsorted(points, "right"), np.flatnonzero(weights)[-1])


def _effective_number(weights: Floats) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _log_weights(bucket: Sequence[Factor], states: Ints) -> Floats:
    """Return the sum of a bucket's tables, as (its variable's states, n_particles)."""
    total = np.zeros((len(bucket[0].logs), states.shape[1]))
    for scope, logs in bucket:
        keys = np.zeros(states.shape[1], np.int32)
        for v, size in zip(scope[1:], logs.shape[1:], strict=True):
            keys *= size
            keys += states[v]
        total += logs.reshape(len(logs), -1).take(keys, axis=1)
    return total


def draw_particles(
    buckets: Sequence[Sequence[Factor]],
    determined: Mapping[int, Parity],
    n_particles: int,
    random: np.random.Generator,
) -> Particles | None:
    """Return particles, or None if all met a zero. Variable v is drawn from `buckets[v]`.

    A variable that earlier ones have `determined` takes no other state.
    """
    last_use = np.arange(len(buckets))
    for v, bucket in enumerate(buckets):
        for factor in bucket:
            last_use[list(factor.scope)] = v
        if v in determined:
            last_use[list(determined[v].variables)] = v
    most_states = max(len(bucket[0].logs) for bucket in buckets)
    states = np.empty((len(buckets), n_particles), np.min_scalar_type(-most_states))
    log_weights, resamplings = np.zeros(n_particles), {}
    for v, bucket in enumerate(buckets):
        check_interrupt()
        logs = _log_weights(bucket, states)
        if v in determined:
            earlier, constant = determined[v]
            forced = np.bitwise_xor.reduce(states[list(earlier)], axis=0) ^ constant
            logs[1 - forced, np.arange(n_particles)] = -np.inf
        totals = log_sum(logs)
        log_weights += totals
        if log_weights.max() == -np.inf:
            return None
        log_weights -= log_weights.max()
        probabilities, weights = np.exp(log_ratio(logs, totals)), np.exp(log_weights)
        if v == len(buckets) - 1 or _effective_number(weights) < RESAMPLE_BELOW * n_particles:
            resamplings[v] = chosen = systematic_sample(weights, n_particles, random)
            # Variables that no later bucket reads wait until the end, to keep the cost linear.
            needed = np.flatnonzero(last_use[:v] > v)
            states[needed] = states[needed].take(chosen, axis=1)
            probabilities, log_weights = probabilities.take(chosen, axis=1), np.zeros(n_particles)
        bounds = probabilities.cumsum(axis=0)
        states[v] = (bounds[:-1] <= random.random(n_particles) * bounds[-1]).sum(axis=0)
    # A variable has followed the resamplings up to its own turn, and those before its last use.
    first_missed = np.maximum(last_use, np.arange(len(buckets)) + 1)
    ancestors, later = np.arange(n_particles), len(buckets)
    for v in sorted(resamplings, reverse=True):
        waiting = np.flatnonzero((v < first_missed) & (first_missed <= later))
        states[waiting] = states[waiting].take(ancestors, axis=1)
        ancestors, later = resamplings[v][ancestors], v
    waiting = np.flatnonzero(first_missed <= later)
    states[waiting] = states[waiting].take(ancestors, axis=1)
    return Particles(states, _effective_number(np.bincount(ancestors).astype(float)))
