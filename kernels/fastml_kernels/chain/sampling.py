"""Sampling the states and the symbols of an HMM, by inverting cumulative distributions."""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import check_interrupt, spans

# The draws in one call of the kernel. Fewer answer Ctrl-C sooner, and more spend less in Python.
DRAWS_PER_CALL = 2**20


@inline
def _binary_search(cumulative: Floats, uniform: float) -> int:
    """Return the first index whose cumulative probability exceeds `uniform`.

    The comparison is multiplied in, because a branch on a random number is unpredictable.
    """
    low = 0
    size = len(cumulative)
    while size > 1:
        half = size // 2
        low += half * (cumulative[low + half - 1] <= uniform)
        size -= half
    return low


@kernel
def _inverse_transform(cumulative: Floats, states: Ints, uniforms: Floats, out: Ints) -> None:
    """Write the outcome that uniforms[t] selects from the distribution cumulative[states[t]].

    `cumulative` is (n_states, n_outcomes). The steps are taken in order, so `out` may be a view of
    `states` that is one step ahead.
    """
    for t in range(len(uniforms)):
        out[t] = _binary_search(cumulative[states[t]], uniforms[t])


def sample_given_states(probabilities: Floats, states: Ints, rng: Any, out: Ints) -> None:
    """Write a draw from the distribution probabilities[states[t]] to each out[t]."""
    cumulative = probabilities.cumsum(axis=1)
    cumulative = frozen(cumulative / cumulative[:, -1:])
    for steps in spans(len(out), DRAWS_PER_CALL):
        check_interrupt()
        uniforms = frozen(rng.random(steps.stop - steps.start))
        _inverse_transform(cumulative, frozen(states[steps]), uniforms, out[steps])


def sample_states(start: Floats, transition: Floats, n_steps: int, rng: Any) -> Ints:
    """Return a random path of a Markov chain."""
    # The path begins in an extra state, whose transition probabilities are the start probabilities.
    extra_state = len(transition)
    path = np.full(n_steps + 1, extra_state)
    sample_given_states(np.vstack([transition, start]), path[:-1], rng, path[1:])
    return path[1:]
