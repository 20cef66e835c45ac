"""Drawing from a categorical distribution inside a kernel, by inverse transform sampling."""

import math

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline


@inline
def inverse_cdf(cumulative: Floats, point: float) -> int:
    """Return the first state whose cumulative weight exceeds `point`, or else the last state.

    The point is random, so a search that stops would be mispredicted. This counts comparisons.
    """
    state = 0
    for s in range(len(cumulative) - 1):
        state += cumulative[s] <= point
    return state


@inline
def sample_from_logits(logits: Floats, u: float) -> int:
    """Return a state drawn from softmax(logits), given u in [0, 1). `logits` is overwritten."""
    max_logit = -np.inf
    for s in range(len(logits)):
        max_logit = max(max_logit, logits[s])
    total = 0.0
    for s in range(len(logits)):
        total += math.exp(logits[s] - max_logit)
        logits[s] = total
    return inverse_cdf(logits, u * total)
